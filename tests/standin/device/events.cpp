#include "device/context.h"
#include "device/scheduler.h"

struct CUevent_st {
  unsigned flags;
  int device;
  standin::Marker marker;
  std::shared_ptr<standin::Clock::time_point> time;
  standin::CapturePoint captured;
};

namespace standin {
namespace {

std::set<cudaEvent_t>& live_events() {
  static auto* events = new std::set<cudaEvent_t>;
  return *events;
}

Status check_observable(cudaEvent_t event) {
  if (!live_events().contains(event)) return cudaErrorInvalidResourceHandle;
  if (event->captured.capture) return invalidate(*event->captured.capture, cudaErrorCapturedEvent);
  return refuse_if_unsafe();
}

Status join_capture(cudaStream_t stream, const CapturePoint& point) {
  Capture& capture = *point.capture;
  if (capture.ended) return cudaErrorInvalidValue;
  if (capture.invalidated) return cudaErrorStreamCaptureInvalidated;
  if (stream->legacy) return invalidate(capture, cudaErrorStreamCaptureImplicit);
  if (stream->captured.capture && stream->captured.capture != point.capture) {
    return invalidate(capture, invalidate(*stream->captured.capture, cudaErrorStreamCaptureMerge));
  }
  stream->captured.capture = point.capture;
  for (const auto& [other, count] : point.nodes_before) {
    size_t& known = stream->captured.nodes_before[other];
    known = std::max(known, count);
  }
  return cudaSuccess;
}

}  // namespace

Status create_event(cudaEvent_t* event, unsigned flags) {
  if (event == nullptr) return cudaErrorInvalidValue;
  const Lock lock(scheduler().mutex);
  *event = new CUevent_st{flags, current_device()};
  live_events().insert(*event);
  return cudaSuccess;
}

Status destroy_event(cudaEvent_t event) {
  const Lock lock(scheduler().mutex);
  if (live_events().erase(event) == 0) return cudaErrorInvalidResourceHandle;
  delete event;
  return cudaSuccess;
}

Status record_event(cudaEvent_t event, cudaStream_t handle, unsigned flags) {
  const Lock lock(scheduler().mutex);
  cudaStream_t stream = find_stream(handle);
  if (stream == nullptr || !live_events().contains(event) || event->device != stream->traits.device) {
    return cudaErrorInvalidResourceHandle;
  }
  if (flags != cudaEventRecordDefault)
    return stream->captured.capture ? cudaErrorNotSupported : cudaErrorIllegalState;
  if (stream->captured.capture) {
    if (stream->captured.capture->invalidated) return cudaErrorStreamCaptureInvalidated;
    event->captured = stream->captured;
    return cudaSuccess;
  }
  auto time = std::make_shared<Clock::time_point>();
  const Task stamp = [time] {
    *time = Clock::now();
    return Step::done;
  };
  if (const Status status = place(stream, {stamp})) return status;
  event->marker = stream->tail();
  event->time = time;
  event->captured = {};
  return cudaSuccess;
}

Status wait_for_event(cudaStream_t handle, cudaEvent_t event, unsigned flags) {
  const Lock lock(scheduler().mutex);
  cudaStream_t stream = find_stream(handle);
  if (stream == nullptr || !live_events().contains(event)) return cudaErrorInvalidResourceHandle;
  if (flags != cudaEventWaitDefault)
    return stream->captured.capture ? cudaErrorNotSupported : cudaErrorIllegalState;
  if (event->captured.capture) return join_capture(stream, event->captured);
  if (event->marker.stream == nullptr) return cudaSuccess;
  if (stream->captured.capture) return invalidate(*stream->captured.capture, cudaErrorStreamCaptureIsolation);
  return place(stream, {}, event->marker);
}

Status query_event(cudaEvent_t event) {
  const Lock lock(scheduler().mutex);
  if (const Status status = check_observable(event)) return status;
  return reached(event->marker) ? cudaSuccess : cudaErrorNotReady;
}

Status synchronize_event(cudaEvent_t event) {
  Lock lock(scheduler().mutex);
  if (const Status status = check_observable(event)) return status;
  return await(lock, {event->marker});
}

Status elapsed_time(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const Lock lock(scheduler().mutex);
  for (cudaEvent_t event : {start, end}) {
    if (const Status status = check_observable(event)) return status;
    if (!event->time || (event->flags & cudaEventDisableTiming) != 0) return cudaErrorInvalidResourceHandle;
    if (!reached(event->marker)) return cudaErrorNotReady;
  }
  return answer(milliseconds, std::chrono::duration<float, std::milli>(*end->time - *start->time).count());
}

}  // namespace standin
