// Records what is launched on a GPU, and ties each launch to the operation in progress.
#pragma once

#include "journal/shared.h"
#include "journal/writer.h"
#include "monitor/gpu.h"
#include "process/cuda_layout.h"
#include "process/driver.h"
#include "process/recording.h"

namespace guard {

struct LaunchContext {
  uint64_t origin_serial;
  Origin origin;
  bool in_hook;          // a hook will record the launch in progress, so CUPTI must not
  uint32_t correlation;  // what CUPTI calls that launch
};

extern constinit thread_local LaunchContext launch_context;
extern std::atomic<int> open_captures;

// A launch blocks when the GPU's queue is full. With several threads this may be false while one is blocked.
extern std::atomic<bool> is_launching;

// Runs the launch that a hook is about to record.
template <class Run>
int run_launch(Run run) {
  launch_context.in_hook = true;
  is_launching.store(true, std::memory_order_relaxed);
  const int result = run();
  is_launching.store(false, std::memory_order_relaxed);
  launch_context.in_hook = false;
  return result;
}

inline bool is_captured(void* stream) {
  return open_captures.load(std::memory_order_relaxed) != 0 && driver::capture_of(stream);
}

// The default stream is a different one on each device, and may be on each thread.
uint64_t default_stream_key(uintptr_t handle);

inline uint64_t stream_key(void* stream) {
  const auto handle = reinterpret_cast<uintptr_t>(stream);
  if (handle <= cuda::kLegacyStream) return cuda::kLegacyStream | uint64_t(current_device) << 8;
  return handle == cuda::kPerThreadStream ? default_stream_key(handle) : handle;
}

inline Launch kernel_launch(cuda::Dim3 grid, cuda::Dim3 block, void* stream, bool captured) {
  return {.stream = stream_key(stream),
          .grid_x = grid.x,
          .grid_y = static_cast<uint16_t>(grid.y),
          .grid_z = static_cast<uint16_t>(grid.z),
          .block = {static_cast<uint16_t>(block.x), static_cast<uint16_t>(block.y),
                    static_cast<uint16_t>(block.z)},
          .kind = captured ? LaunchKind::kCaptured : LaunchKind::kKernel};
}

// Returns its serial.
[[gnu::always_inline]] inline uint64_t record_launch(Launch launch) {
  launch.device = static_cast<uint8_t>(current_device);
  if (launch.origin == Origin::kNone) {
    launch.origin = launch_context.origin;
    launch.origin_serial = launch_context.origin_serial;
  }
  const uint64_t serial = shared::add(own_journal().counters.launches, 1);
  // As shared::publish, which would first assemble the record in memory and then stall on reading it back.
  Launch& slot = own_journal().launches[serial % Journal::kLaunches];
  shared::store(slot.serial, 0);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  slot = launch;
  shared::store(slot.serial, serial);
  return serial;
}

// Launches are also the clock by which streams are followed. This is a moment later than all so far.
inline uint64_t take_tick() { return shared::add(own_journal().counters.launches, 1); }
inline uint64_t latest_tick() { return shared::load(own_journal().counters.launches); }

inline uint64_t begin_operation() { return shared::add(own_journal().counters.operations, 1); }

inline void record_operation(const DeviceOperation& operation) {
  shared::publish(own_journal().operations[operation.serial % Journal::kOperations], operation);
}

class OriginScope {
 public:
  OriginScope(Origin origin, uint64_t serial) : outer_(launch_context) {
    launch_context.origin = origin;
    launch_context.origin_serial = serial;
  }
  ~OriginScope() { launch_context = outer_; }
  OriginScope(const OriginScope&) = delete;
  OriginScope& operator=(const OriginScope&) = delete;

 private:
  LaunchContext outer_;
};

// Adds when a kernel ran, if its record is still there.
void time_launch(uint32_t correlation, Nanos start, Nanos end);

}  // namespace guard
