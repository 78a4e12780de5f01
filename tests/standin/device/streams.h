// Streams and events. Work runs late and in order, on one worker thread.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "device/settings.h"

namespace standin {

struct Kernel;

// Thrown by a task. It ends all work in the process, and later calls report it.
struct Fault {
  Status status;
  std::string text;
};

enum class Step { done, advanced, blocked };
// Called until it is done. A graph keeps an unused copy, so a task holds its progress by value.
using Task = std::function<Step()>;

// The first `count` pieces of work of a stream.
struct Marker {
  cudaStream_t stream = nullptr;
  uint64_t count = 0;
};

struct Work {
  Task task;
  const Kernel* kernel = nullptr;
  dim3 grid, block;
  // Work that shares a chain runs in the order of submission, on whatever streams.
  std::shared_ptr<Marker> chain;
};

// The handle that a per-thread (_ptsz) entry point means.
inline cudaStream_t stream_meant(cudaStream_t stream, bool per_thread) {
  return per_thread && stream == nullptr ? cudaStreamPerThread : stream;
}

struct StreamTraits {
  unsigned flags;
  int priority;
  int device;
  uint32_t id;
};

Status create_stream(cudaStream_t* handle, unsigned flags, int priority);
Status destroy_stream(cudaStream_t handle);
Status submit(cudaStream_t handle, Work work);
Status submit_host_function(cudaStream_t handle, std::function<void()> function);
Status query_stream(cudaStream_t handle);
Status synchronize_stream(cudaStream_t handle);
Status synchronize_device();
Status drain_device(int device);
Status drain_chain(const Marker& chain);
Status stream_traits(cudaStream_t handle, StreamTraits& traits);

template <class Out, class Value>
Status stream_trait(cudaStream_t handle, Value StreamTraits::*trait, Out* out) {
  StreamTraits traits{};
  const Status status = out == nullptr ? cudaErrorInvalidValue : stream_traits(handle, traits);
  if (status == cudaSuccess) *out = traits.*trait;
  return status;
}

Status create_event(cudaEvent_t* event, unsigned flags);
Status destroy_event(cudaEvent_t event);
Status record_event(cudaEvent_t event, cudaStream_t handle, unsigned flags = 0);
Status wait_for_event(cudaStream_t handle, cudaEvent_t event, unsigned flags = 0);
Status query_event(cudaEvent_t event);
Status synchronize_event(cudaEvent_t event);
Status elapsed_time(float* milliseconds, cudaEvent_t start, cudaEvent_t end);

// The sticky error, if any. The first call that sees one prints its text.
Status notice_fault();

}  // namespace standin
