#include "device/capture.h"
#include "driver/api.h"

namespace standin {
namespace {

Status driver_capture_info(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id = nullptr,
                           CUgraph* graph = nullptr, const CUgraphNode** nodes = nullptr,
                           const CUgraphEdgeData** edges = nullptr, size_t* count = nullptr) {
  cudaStreamCaptureStatus found = cudaStreamCaptureStatusNone;
  unsigned long long found_id = 0;
  if (const Status error = capture_info(stream, {&found, &found_id, graph, nodes, nullptr, count}))
    return error;
  if (found == cudaStreamCaptureStatusActive) {
    answer(id, found_id);
    answer(edges, nullptr);
  }
  return answer(status, found);
}

Status exchange_driver_mode(CUstreamCaptureMode* mode) {
  if (mode == nullptr) return cudaErrorInvalidValue;
  auto exchanged = static_cast<cudaStreamCaptureMode>(*mode);
  if (const Status status = exchange_capture_mode(&exchanged)) return status;
  return answer(mode, exchanged);
}

}  // namespace

DRIVER(cuStreamCreate, context, (CUstream * stream, unsigned flags), (stream, flags),
       create_stream(stream, flags, 0))
DRIVER(cuStreamDestroy_v2, context, (CUstream stream), (stream), destroy_stream(stream))
DRIVER_TWINS(cuStreamGetFlags, (CUstream stream, unsigned* flags), (stream, flags),
             stream_trait(stream_meant(stream, per_thread), &StreamTraits::flags, flags))
DRIVER_TWINS(cuStreamGetId, (CUstream stream, unsigned long long* id), (stream, id),
             stream_trait(stream_meant(stream, per_thread), &StreamTraits::id, id))
DRIVER_TWINS(cuStreamQuery, (CUstream stream), (stream), query_stream(stream_meant(stream, per_thread)))
DRIVER_TWINS(cuStreamSynchronize, (CUstream stream), (stream),
             synchronize_stream(stream_meant(stream, per_thread)))
DRIVER_TWINS(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags), (stream, event, flags),
             wait_for_event(stream_meant(stream, per_thread), event, flags))
DRIVER_TWINS(cuLaunchHostFunc, (CUstream stream, CUhostFn function, void* data), (stream, function, data),
             submit_host_function(stream_meant(stream, per_thread), [=] { function(data); }))

DRIVER(cuEventCreate, context, (CUevent * event, unsigned flags), (event, flags), create_event(event, flags))
DRIVER(cuEventDestroy_v2, context, (CUevent event), (event), destroy_event(event))
DRIVER_TWINS(cuEventRecord, (CUevent event, CUstream stream), (event, stream),
             record_event(event, stream_meant(stream, per_thread)))
DRIVER(cuEventQuery, context, (CUevent event), (event), query_event(event))
DRIVER(cuEventSynchronize, context, (CUevent event), (event), synchronize_event(event))

DRIVER(cuThreadExchangeStreamCaptureMode, driver, (CUstreamCaptureMode * mode), (mode),
       exchange_driver_mode(mode))
DRIVER_TWINS(cuStreamBeginCapture_v2, (CUstream stream, CUstreamCaptureMode mode), (stream, mode),
             begin_capture(stream_meant(stream, per_thread), static_cast<cudaStreamCaptureMode>(mode)))
DRIVER_TWINS(cuStreamEndCapture, (CUstream stream, CUgraph* graph), (stream, graph),
             end_capture(stream_meant(stream, per_thread), graph))
DRIVER_TWINS(cuStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus* status), (stream, status),
             driver_capture_info(stream_meant(stream, per_thread), status))
DRIVER_TWINS(cuStreamGetCaptureInfo_v2,
             (CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
              const CUgraphNode** nodes, size_t* count),
             (stream, status, id, graph, nodes, count),
             driver_capture_info(stream_meant(stream, per_thread), status, id, graph, nodes, nullptr, count))
DRIVER_TWINS(cuStreamGetCaptureInfo_v3,
             (CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
              const CUgraphNode** nodes, const CUgraphEdgeData** edges, size_t* count),
             (stream, status, id, graph, nodes, edges, count),
             driver_capture_info(stream_meant(stream, per_thread), status, id, graph, nodes, edges, count))

DRIVER(cuGraphInstantiateWithFlags, context,
       (CUgraphExec * executable, CUgraph graph, unsigned long long flags), (executable, graph, flags),
       instantiate_graph(executable, graph))
DRIVER_TWINS(cuGraphLaunch, (CUgraphExec executable, CUstream stream), (executable, stream),
             launch_graph(executable, stream_meant(stream, per_thread)))
DRIVER(cuGraphDestroy, context, (CUgraph graph), (graph), destroy_graph(graph))
DRIVER(cuGraphExecDestroy, context, (CUgraphExec executable), (executable), destroy_graph(executable))

}  // namespace standin
