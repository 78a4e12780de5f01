// Stream capture and graphs.
#pragma once

#include "device/settings.h"

namespace standin {

struct CaptureInfo {
  cudaStreamCaptureStatus* status;
  unsigned long long* id = nullptr;
  cudaGraph_t* graph = nullptr;
  const cudaGraphNode_t** dependencies = nullptr;
  const cudaGraphEdgeData** edges = nullptr;
  size_t* dependency_count = nullptr;
};

Status begin_capture(cudaStream_t handle, cudaStreamCaptureMode mode);
Status end_capture(cudaStream_t handle, cudaGraph_t* graph);
Status capture_info(cudaStream_t handle, const CaptureInfo& info);
bool is_capturing(cudaStream_t handle);
Status exchange_capture_mode(cudaStreamCaptureMode* mode);

// Both invalidate the captures that forbid the call.
Status check_unsafe_call();
Status check_may_synchronize(cudaStream_t handle);

Status graph_nodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count);
Status instantiate_graph(cudaGraphExec_t* executable, cudaGraph_t graph);
Status launch_graph(cudaGraphExec_t executable, cudaStream_t handle);
Status destroy_graph(cudaGraph_t graph);
Status destroy_graph(cudaGraphExec_t executable);

}  // namespace standin
