#include "device/capture.h"
#include "device/kernels.h"
#include "runtime/api.h"

namespace standin {
namespace {

Status instantiate_with_parameters(cudaGraphExec_t* executable, cudaGraph_t graph,
                                   cudaGraphInstantiateParams* parameters) {
  if (parameters == nullptr) return cudaErrorInvalidValue;
  const Status status = instantiate_graph(executable, graph);
  parameters->result_out = status == cudaSuccess ? cudaGraphInstantiateSuccess : cudaGraphInstantiateError;
  return status;
}

}  // namespace

RUNTIME(cudaStreamCreate, v3020, context, (cudaStream_t * stream), (stream), create_stream(stream, 0, 0))
RUNTIME(cudaStreamCreateWithFlags, v5000, context, (cudaStream_t * stream, unsigned flags), (stream, flags),
        create_stream(stream, flags, 0))
RUNTIME(cudaStreamCreateWithPriority, v5050, context, (cudaStream_t * stream, unsigned flags, int priority),
        (stream, flags, priority), create_stream(stream, flags, priority))
RUNTIME(cudaStreamDestroy, v5050, context, (cudaStream_t stream), (stream), destroy_stream(stream))
RUNTIME_TWINS(cudaStreamGetFlags, v5050, v7000, (cudaStream_t stream, unsigned* flags), (stream, flags),
              stream_trait(stream_meant(stream, per_thread), &StreamTraits::flags, flags))
RUNTIME_TWINS(cudaStreamGetPriority, v5050, v7000, (cudaStream_t stream, int* priority), (stream, priority),
              stream_trait(stream_meant(stream, per_thread), &StreamTraits::priority, priority))
RUNTIME_TWINS(cudaStreamQuery, v3020, v7000, (cudaStream_t stream), (stream),
              query_stream(stream_meant(stream, per_thread)))
RUNTIME_TWINS(cudaStreamSynchronize, v3020, v7000, (cudaStream_t stream), (stream),
              synchronize_stream(stream_meant(stream, per_thread)))
RUNTIME_TWINS(cudaStreamWaitEvent, v3020, v7000, (cudaStream_t stream, cudaEvent_t event, unsigned flags),
              (stream, event, flags), wait_for_event(stream_meant(stream, per_thread), event, flags))
RUNTIME_TWINS(cudaLaunchHostFunc, v10000, v10000, (cudaStream_t stream, cudaHostFn_t function, void* data),
              (stream, function, data),
              submit_host_function(stream_meant(stream, per_thread), [=] { function(data); }))

RUNTIME(cudaEventCreate, v3020, context, (cudaEvent_t * event), (event), create_event(event, 0))
RUNTIME(cudaEventCreateWithFlags, v3020, context, (cudaEvent_t * event, unsigned flags), (event, flags),
        create_event(event, flags))
RUNTIME(cudaEventDestroy, v3020, context, (cudaEvent_t event), (event), destroy_event(event))
RUNTIME_TWINS(cudaEventRecord, v3020, v7000, (cudaEvent_t event, cudaStream_t stream), (event, stream),
              record_event(event, stream_meant(stream, per_thread)))
RUNTIME_TWINS(cudaEventRecordWithFlags, v11010, v11010,
              (cudaEvent_t event, cudaStream_t stream, unsigned flags), (event, stream, flags),
              record_event(event, stream_meant(stream, per_thread), flags))
RUNTIME(cudaEventQuery, v3020, context, (cudaEvent_t event), (event), query_event(event))
RUNTIME(cudaEventSynchronize, v3020, context, (cudaEvent_t event), (event), synchronize_event(event))
RUNTIME(cudaEventElapsedTime, v12080, context, (float* milliseconds, cudaEvent_t start, cudaEvent_t end),
        (milliseconds, start, end), elapsed_time(milliseconds, start, end))

RUNTIME(cudaThreadExchangeStreamCaptureMode, v10010, driver, (cudaStreamCaptureMode * mode), (mode),
        exchange_capture_mode(mode))
RUNTIME_TWINS(cudaStreamBeginCapture, v10000, v10000, (cudaStream_t stream, cudaStreamCaptureMode mode),
              (stream, mode), begin_capture(stream_meant(stream, per_thread), mode))
RUNTIME_TWINS(cudaStreamEndCapture, v10000, v10000, (cudaStream_t stream, cudaGraph_t* graph),
              (stream, graph), end_capture(stream_meant(stream, per_thread), graph))
RUNTIME_TWINS(cudaStreamIsCapturing, v10000, v10000, (cudaStream_t stream, cudaStreamCaptureStatus* status),
              (stream, status), capture_info(stream_meant(stream, per_thread), {status}))
#if STANDIN_MAJOR >= 13
RUNTIME_TWINS(cudaStreamGetCaptureInfo, v12030, v12030,
              (cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
               cudaGraph_t* graph, const cudaGraphNode_t** nodes, const cudaGraphEdgeData** edges,
               size_t* count),
              (stream, status, id, graph, nodes, edges, count),
              capture_info(stream_meant(stream, per_thread), {status, id, graph, nodes, edges, count}))
#else
#define CAPTURE_INFO(name, per_thread)                                                                      \
  extern "C" cudaError_t name(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id, \
                              cudaGraph_t* graph, const cudaGraphNode_t** nodes, size_t* count) {           \
    return serve_runtime({STANDIN_SONAME, #name, __builtin_return_address(0)}, Needs::context, [&] {        \
      return capture_info(stream_meant(stream, per_thread), {status, id, graph, nodes, nullptr, count});    \
    });                                                                                                     \
  }
CAPTURE_INFO(cudaStreamGetCaptureInfo_v2, false)
CAPTURE_INFO(cudaStreamGetCaptureInfo_v2_ptsz, true)
#endif

RUNTIME(cudaGraphGetNodes, v10000, context, (cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count),
        (graph, nodes, count), graph_nodes(graph, nodes, count))
RUNTIME(cudaGraphInstantiate, v12000, context,
        (cudaGraphExec_t * executable, cudaGraph_t graph, unsigned long long flags),
        (executable, graph, flags), instantiate_graph(executable, graph))
RUNTIME(cudaGraphInstantiateWithFlags, v11040, context,
        (cudaGraphExec_t * executable, cudaGraph_t graph, unsigned long long flags),
        (executable, graph, flags), instantiate_graph(executable, graph))
RUNTIME_TWINS(cudaGraphInstantiateWithParams, v12000, v12000,
              (cudaGraphExec_t * executable, cudaGraph_t graph, cudaGraphInstantiateParams* how),
              (executable, graph, how), instantiate_with_parameters(executable, graph, how))
RUNTIME_TWINS(cudaGraphLaunch, v10000, v10000, (cudaGraphExec_t executable, cudaStream_t stream),
              (executable, stream), launch_graph_privately(executable, stream_meant(stream, per_thread)))
// PyTorch 2.15 ties each captured collective to its graph. Such an object is never released here.
RUNTIME(cudaUserObjectCreate, v11030, context,
        (cudaUserObject_t * object, void* data, cudaHostFn_t destroy, unsigned count, unsigned flags),
        (object, data, destroy, count, flags), answer(object, static_cast<cudaUserObject_t>(data)))
RUNTIME(cudaGraphRetainUserObject, v11030, context,
        (cudaGraph_t graph, cudaUserObject_t object, unsigned count, unsigned flags),
        (graph, object, count, flags), cudaSuccess)
RUNTIME(cudaGraphDestroy, v10000, context, (cudaGraph_t graph), (graph), destroy_graph(graph))
RUNTIME(cudaGraphExecDestroy, v10000, context, (cudaGraphExec_t executable), (executable),
        destroy_graph(executable))

}  // namespace standin
