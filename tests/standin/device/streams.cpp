#include "device/streams.h"

#include <algorithm>

#include "device/calls.h"
#include "device/context.h"
#include "device/scheduler.h"

namespace standin {
namespace {

cudaStream_t new_stream(unsigned flags, int priority) {
  static uint32_t last_id = 6;
  auto* stream = new CUstream_st{{flags, priority, current_device(), ++last_id}};
  scheduler().streams.insert(stream);
  return stream;
}

// The legacy stream and the blocking streams of its device wait for each other.
std::vector<Marker> implicit_dependencies(cudaStream_t stream) {
  std::vector<Marker> markers;
  if (!stream->blocking()) return markers;
  for (cudaStream_t other : scheduler().busy) {
    if (other->blocking() && other->legacy != stream->legacy &&
        other->traits.device == stream->traits.device) {
      markers.push_back(other->tail());
    }
  }
  return markers;
}

std::vector<Marker> outstanding_work(cudaStream_t stream) {
  std::vector<Marker> markers = stream->legacy ? implicit_dependencies(stream) : std::vector<Marker>();
  markers.push_back(stream->tail());
  return markers;
}

}  // namespace

cudaStream_t find_stream(cudaStream_t handle) {
  if (handle == nullptr || handle == cudaStreamLegacy) {
    cudaStream_t& stream = scheduler().legacy_streams[current_device()];
    if (stream == nullptr) stream = new_stream(cudaStreamDefault, 0);
    stream->legacy = true;
    return stream;
  }
  if (handle == cudaStreamPerThread) {
    thread_local cudaStream_t own_streams[64] = {};
    cudaStream_t& stream = own_streams[current_device()];
    if (stream == nullptr) stream = new_stream(cudaStreamDefault, 0);
    return stream;
  }
  return scheduler().streams.contains(handle) ? handle : nullptr;
}

Status place(cudaStream_t stream, Work work, const Marker& after) {
  if (const Status status = refuse_if_implicitly_captured(stream)) return status;
  if (Capture* capture = stream->captured.capture.get()) {
    if (capture->invalidated) return cudaErrorStreamCaptureInvalidated;
    capture->graph->nodes.push_back(std::move(work));
    ++stream->captured.nodes_before[stream];
    return cudaSuccess;
  }
  std::vector<Marker> markers = implicit_dependencies(stream);
  if (!reached(after)) markers.push_back(after);
  enqueue(stream, std::move(work), std::move(markers));
  return cudaSuccess;
}

Status create_stream(cudaStream_t* handle, unsigned flags, int priority) {
  if (handle == nullptr || flags > cudaStreamNonBlocking) return cudaErrorInvalidValue;
  const Lock lock(scheduler().mutex);
  return answer(handle, new_stream(flags, priority));
}

Status destroy_stream(cudaStream_t handle) {
  const Lock lock(scheduler().mutex);
  return scheduler().streams.erase(handle) == 1 ? cudaSuccess : cudaErrorInvalidResourceHandle;
}

Status stream_traits(cudaStream_t handle, StreamTraits& traits) {
  const Lock lock(scheduler().mutex);
  cudaStream_t stream = find_stream(handle);
  return stream == nullptr ? cudaErrorInvalidResourceHandle : answer(&traits, stream->traits);
}

Status submit(cudaStream_t handle, Work work) {
  const Lock lock(scheduler().mutex);
  cudaStream_t stream = find_stream(handle);
  if (stream == nullptr || (work.kernel != nullptr && stream->traits.device != current_device())) {
    return cudaErrorInvalidResourceHandle;
  }
  return place(stream, std::move(work));
}

Status submit_host_function(cudaStream_t handle, std::function<void()> function) {
  return submit(handle, {[function = std::move(function)] {
                  running_callback() = Callback::host_function;
                  function();
                  running_callback() = Callback::none;
                  return Step::done;
                }});
}

Status query_stream(cudaStream_t handle) {
  const Lock lock(scheduler().mutex);
  cudaStream_t stream = find_stream(handle);
  if (const Status status = refuse_if_captured(stream)) return status;
  return std::ranges::all_of(outstanding_work(stream), reached) ? cudaSuccess : cudaErrorNotReady;
}

Status synchronize_stream(cudaStream_t handle) {
  Lock lock(scheduler().mutex);
  cudaStream_t stream = find_stream(handle);
  if (const Status status = refuse_if_captured(stream)) return status;
  return await(lock, outstanding_work(stream));
}

Status synchronize_device() {
  {
    const Lock lock(scheduler().mutex);
    Status status = cudaSuccess;
    for (const auto& capture : scheduler().captures) {
      if (capture->origin->traits.device == current_device())
        status = invalidate(*capture, cudaErrorStreamCaptureUnsupported);
    }
    if (status != cudaSuccess) return status;
  }
  return drain_device(current_device());
}

Status drain_device(int device) {
  Lock lock(scheduler().mutex);
  std::vector<Marker> markers;
  for (cudaStream_t stream : scheduler().busy) {
    if (stream->traits.device == device) markers.push_back(stream->tail());
  }
  return await(lock, markers);
}

Status drain_chain(const Marker& chain) {
  Lock lock(scheduler().mutex);
  return await(lock, {chain});
}

}  // namespace standin
