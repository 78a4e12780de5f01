// The state behind streams.h and capture.h. Everything here needs Scheduler::mutex.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "device/streams.h"

struct CUgraph_st {
  std::vector<standin::Work> nodes;
};

namespace standin {

struct Capture {
  unsigned long long id;
  cudaStreamCaptureMode mode;
  cudaStream_t origin;
  std::thread::id thread;
  std::unique_ptr<CUgraph_st> graph;
  bool invalidated = false;
  bool ended = false;
};

// A point in a capture: how many nodes of each stream come before it.
struct CapturePoint {
  std::shared_ptr<Capture> capture;
  std::map<cudaStream_t, size_t> nodes_before;
};

struct Queued {
  Work work;
  std::vector<Marker> after;
  Clock::time_point due;
  uint32_t correlation = 0;
  std::optional<uint64_t> started;
};

}  // namespace standin

// Never freed, because markers outlive the handle.
struct CUstream_st {
  standin::StreamTraits traits;
  bool legacy = false;
  std::deque<standin::Queued> queue;
  uint64_t finished = 0;
  uint64_t hurried = 0;
  standin::CapturePoint captured;

  bool blocking() const { return (traits.flags & cudaStreamNonBlocking) == 0; }
  standin::Marker tail() { return {this, finished + queue.size()}; }
};

namespace standin {

using Lock = std::unique_lock<std::mutex>;

struct Scheduler {
  std::mutex mutex;
  std::condition_variable work_changed;
  std::condition_variable progressed;
  std::set<cudaStream_t> streams;
  std::vector<cudaStream_t> busy;
  std::map<int, cudaStream_t> legacy_streams;
  std::vector<std::shared_ptr<Capture>> captures;
};
Scheduler& scheduler();

inline bool reached(const Marker& marker) {
  return marker.stream == nullptr || marker.stream->finished >= marker.count;
}

// Null for a handle that names no stream.
cudaStream_t find_stream(cudaStream_t handle);
Status place(cudaStream_t stream, Work work, const Marker& after = {});
void enqueue(cudaStream_t stream, Work work, std::vector<Marker> after);
Status await(Lock& lock, const std::vector<Marker>& markers);

Status invalidate(Capture& capture, Status status);
Status refuse_if_unsafe();
Status refuse_if_implicitly_captured(cudaStream_t stream);
Status refuse_if_captured(cudaStream_t stream);

}  // namespace standin
