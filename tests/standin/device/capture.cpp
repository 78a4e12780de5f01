#include "device/capture.h"

#include "device/context.h"
#include "device/scheduler.h"

struct CUgraphExec_st {
  std::vector<standin::Work> nodes;
};

namespace standin {
namespace {

thread_local cudaStreamCaptureMode thread_capture_mode = cudaStreamCaptureModeGlobal;

bool forbids_unsafe_calls(const Capture& capture) {
  if (thread_capture_mode == cudaStreamCaptureModeRelaxed || capture.mode == cudaStreamCaptureModeRelaxed)
    return false;
  if (capture.thread == std::this_thread::get_id()) return true;
  return thread_capture_mode == cudaStreamCaptureModeGlobal && capture.mode == cudaStreamCaptureModeGlobal;
}

Capture* capture_that_blocks(cudaStream_t stream) {
  if (!stream->legacy || scheduler().captures.empty()) return nullptr;
  for (cudaStream_t other : scheduler().streams) {
    if (other->captured.capture && other->blocking() && other->traits.device == stream->traits.device) {
      return other->captured.capture.get();
    }
  }
  return nullptr;
}

// Returns whether the origin had waited for every node.
bool dissolve(const std::shared_ptr<Capture>& capture) {
  std::map<cudaStream_t, size_t> joined = capture->origin->captured.nodes_before;
  bool all_joined = true;
  for (cudaStream_t stream : scheduler().streams) {
    if (stream->captured.capture != capture) continue;
    all_joined &= stream->captured.nodes_before[stream] == joined[stream];
    stream->captured = {};
  }
  capture->ended = true;
  std::erase(scheduler().captures, capture);
  return all_joined;
}

}  // namespace

Status invalidate(Capture& capture, Status status) {
  capture.invalidated = true;
  return status;
}

Status refuse_if_unsafe() {
  Status status = cudaSuccess;
  for (const auto& capture : scheduler().captures) {
    if (forbids_unsafe_calls(*capture)) status = invalidate(*capture, cudaErrorStreamCaptureUnsupported);
  }
  return status;
}

Status refuse_if_implicitly_captured(cudaStream_t stream) {
  Capture* capture = capture_that_blocks(stream);
  return capture == nullptr ? cudaSuccess : invalidate(*capture, cudaErrorStreamCaptureImplicit);
}

Status refuse_if_captured(cudaStream_t stream) {
  if (stream == nullptr) return cudaErrorInvalidResourceHandle;
  if (stream->captured.capture)
    return invalidate(*stream->captured.capture, cudaErrorStreamCaptureUnsupported);
  if (const Status status = refuse_if_implicitly_captured(stream)) return status;
  return refuse_if_unsafe();
}

Status check_unsafe_call() {
  const Lock lock(scheduler().mutex);
  return refuse_if_unsafe();
}

Status check_may_synchronize(cudaStream_t handle) {
  const Lock lock(scheduler().mutex);
  return refuse_if_captured(find_stream(handle));
}

Status begin_capture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  static unsigned long long last_id = 0;
  const Lock lock(scheduler().mutex);
  cudaStream_t stream = find_stream(handle);
  if (stream == nullptr) return cudaErrorInvalidResourceHandle;
  if (stream->legacy) return cudaErrorStreamCaptureUnsupported;
  if (stream->captured.capture) return cudaErrorIllegalState;
  stream->captured.capture = std::make_shared<Capture>(
      Capture{++last_id, mode, stream, std::this_thread::get_id(), std::make_unique<CUgraph_st>()});
  scheduler().captures.push_back(stream->captured.capture);
  return cudaSuccess;
}

Status end_capture(cudaStream_t handle, cudaGraph_t* graph) {
  const Lock lock(scheduler().mutex);
  cudaStream_t stream = find_stream(handle);
  if (stream == nullptr) return cudaErrorInvalidResourceHandle;
  if (const Status status = answer(graph, nullptr)) return status;
  const std::shared_ptr<Capture> capture = stream->captured.capture;
  if (!capture) return cudaErrorIllegalState;
  if (capture->origin != stream) return invalidate(*capture, cudaErrorStreamCaptureUnmatched);
  if (capture->mode != cudaStreamCaptureModeRelaxed && capture->thread != std::this_thread::get_id()) {
    return invalidate(*capture, cudaErrorStreamCaptureWrongThread);
  }
  const bool all_joined = dissolve(capture);
  if (capture->invalidated) return cudaErrorStreamCaptureInvalidated;
  return all_joined ? answer(graph, capture->graph.release()) : cudaErrorStreamCaptureUnjoined;
}

Status capture_info(cudaStream_t handle, const CaptureInfo& info) {
  const Lock lock(scheduler().mutex);
  cudaStream_t stream = find_stream(handle);
  if (stream == nullptr) return cudaErrorInvalidResourceHandle;
  if (capture_that_blocks(stream) != nullptr) return cudaErrorStreamCaptureImplicit;
  const Capture* capture = stream->captured.capture.get();
  if (capture == nullptr) return answer(info.status, cudaStreamCaptureStatusNone);
  if (capture->invalidated) return answer(info.status, cudaStreamCaptureStatusInvalidated);
  answer(info.id, capture->id);
  answer(info.graph, capture->graph.get());
  answer(info.dependencies, nullptr);
  answer(info.edges, nullptr);
  answer(info.dependency_count, 0);
  return answer(info.status, cudaStreamCaptureStatusActive);
}

bool is_capturing(cudaStream_t handle) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  capture_info(handle, {&status});
  return status != cudaStreamCaptureStatusNone;
}

Status exchange_capture_mode(cudaStreamCaptureMode* mode) {
  if (mode == nullptr || *mode > cudaStreamCaptureModeRelaxed) return cudaErrorInvalidValue;
  std::swap(*mode, thread_capture_mode);
  return cudaSuccess;
}

Status graph_nodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  if (graph == nullptr) return cudaErrorInvalidValue;
  const Lock lock(scheduler().mutex);
  return nodes == nullptr ? answer(count, graph->nodes.size()) : cudaErrorNotSupported;
}

Status instantiate_graph(cudaGraphExec_t* executable, cudaGraph_t graph) {
  if (executable == nullptr || graph == nullptr) return cudaErrorInvalidValue;
  return answer(executable, new CUgraphExec_st{graph->nodes});
}

// The order of capture satisfies every edge, so the nodes replay one after another.
Status launch_graph(cudaGraphExec_t executable, cudaStream_t handle) {
  if (executable == nullptr) return cudaErrorInvalidValue;
  const Lock lock(scheduler().mutex);
  cudaStream_t stream = find_stream(handle);
  if (stream == nullptr) return cudaErrorInvalidResourceHandle;
  if (stream->captured.capture)
    return invalidate(*stream->captured.capture, cudaErrorStreamCaptureUnsupported);
  for (const Work& node : executable->nodes) {
    if (const Status status = place(stream, node)) return status;
  }
  return cudaSuccess;
}

Status destroy_graph(cudaGraph_t graph) {
  if (graph == nullptr) return cudaErrorInvalidValue;
  delete graph;
  return cudaSuccess;
}

Status destroy_graph(cudaGraphExec_t executable) {
  if (executable == nullptr) return cudaErrorInvalidValue;
  delete executable;
  return cudaSuccess;
}

}  // namespace standin
