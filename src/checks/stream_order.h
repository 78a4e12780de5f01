// What must happen before NCCL calls can end. A call runs only when all before it on its stream have ended,
// and so a rank that has made a call may still be unable to take part in it.
#pragma once

#include <span>

#include "checks/needs.h"

namespace guard {

struct DeviceNeed {
  Need need;
  const Call* call = nullptr;  // the earliest of the process's own that is held up, or else still open
};

DeviceNeed need_on_device(const Roster& roster, const Process& process, std::span<const uint64_t> serials);

// Two ranks whose open calls on two groups are in opposite orders. Empty if there are none.
Lines crossed_order_lines(const Roster& roster);

constexpr const char* kCrossedOrderAdvice =
    "ranks that share two NCCL groups must call them in the same order, even when the calls are "
    "asynchronous.";

}  // namespace guard
