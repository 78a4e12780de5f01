// Every offset that libguard assumes in PyTorch's C++ objects. tests/layouts checks each against the headers.
#pragma once

#include <cstddef>
#include <cstdint>

#include "journal/events.h"

namespace guard::torch_layout {

constexpr size_t kPrefixStorePrefix = 24;
constexpr size_t kPrefixStoreInner = 56;
constexpr size_t kTcpStoreHost = 24;
constexpr size_t kTcpStorePort = 56;
constexpr size_t kFileStorePath = 24;
constexpr size_t kStoreOptionsPort = 0;
constexpr size_t kStoreOptionsIsServer = 2;
constexpr size_t kStoreOptionsWorkers = 8;
constexpr size_t kStoreOptionsTimeout = 32;
constexpr size_t kBackendOptionsTimeout = 16;

// In the options of each collective.
constexpr size_t kReduction = 16;
constexpr size_t kRoot = 0;  // broadcast, gather and scatter
constexpr size_t kReduceRoot = 32;
constexpr size_t kBroadcastTimeout = 16;
constexpr size_t kAllReduceTimeout = 32;  // reduce_scatter too
constexpr size_t kReduceTimeout = 48;
constexpr size_t kAllGatherTimeout = 0;  // all_to_all too
constexpr size_t kGatherTimeout = 8;     // scatter too
constexpr size_t kBarrierTimeout = 24;

// Of asyncOp, which follows the timeout, or in a barrier the device after it.
constexpr size_t async_flag_of(Op op) {
  constexpr auto kTimeouts =
      std::to_array({kAllReduceTimeout, kBroadcastTimeout, kReduceTimeout, kAllGatherTimeout, kGatherTimeout,
                     kGatherTimeout, kAllReduceTimeout, kAllGatherTimeout});
  return op < Op::kBarrier ? kTimeouts[static_cast<size_t>(op)] + 8 : kBarrierTimeout + 11;
}

// A c10::List points to an object that holds a vector of IValues.
constexpr size_t kListElements = 16;
constexpr uint32_t kTensorTag = 1;
struct IValue {
  void* payload;
  uint32_t tag;
};

}  // namespace guard::torch_layout
