// libguard sleeps until PyTorch appears: until then it opens no file, starts no thread and takes no signal.
#pragma once

#include <atomic>

namespace guard {

enum class Phase { kAsleep, kAwake, kOff };

extern std::atomic<Phase> phase;

bool wake_up();

inline bool is_awake() { return phase.load(std::memory_order_acquire) == Phase::kAwake; }

// For hooks on PyTorch: false if they should only forward the call.
inline bool is_on_guard() { return is_awake() || wake_up(); }

}  // namespace guard
