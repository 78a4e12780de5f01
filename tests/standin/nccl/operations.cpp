// The entry points of collectives, sends and receives.
#include <cstring>

#include "nccl/group.h"

namespace standin {
namespace {

// Like the real handles, these mean nothing on another rank.
int first_scalar_handle(const Communicator& communicator) {
  return ncclNumOps + 4096 * (communicator.rank + 1);
}

ncclResult_t validate(ncclComm_t handle, const SharedCommunicator& communicator, Operation& operation) {
  if (const ncclResult_t result = check_ready(handle)) return result;
  if (operation.root < 0 || operation.root >= communicator->size) {
    return warn(ncclInvalidArgument, "invalid root " + std::to_string(operation.root) +
                                         " (root should be in the 0.." + std::to_string(communicator->size) +
                                         " range)");
  }
  if (operation.type >= ncclNumTypes)
    return warn(ncclInvalidArgument, "invalid type " + std::to_string(operation.type));
  if (operation.reduces() && operation.type >= ncclFloat8e4m3)
    return warn(ncclInvalidArgument, "the stand-in reduces no 8-bit floats");
  if (operation.reduction < ncclNumOps) return ncclSuccess;
  const auto scalar = communicator->scalars.find(operation.reduction);
  if (scalar == communicator->scalars.end())
    return warn(ncclInvalidArgument, "reduction operation " + std::to_string(operation.reduction) +
                                         " unknown to this communicator");
  if (scalar->second.type != operation.type)
    return warn(
        ncclInvalidArgument,
        "Data type supplied to user-created ncclRedOp_t does not match type given to reduction operation");
  operation.factor = scalar->second;
  operation.reduction = ncclSum;
  return ncclSuccess;
}

ncclResult_t issue(ncclComm_t handle, Operation operation) {
  const SharedCommunicator communicator = find_communicator(handle);
  if (!communicator) return reject(ncclInvalidArgument);
  if (communicator->revoked) return reject(warn(ncclInvalidUsage, "communicator was revoked"));
  if (const ncclResult_t result = validate(handle, communicator, operation)) {
    if (!communicator->blocking) communicator->state = result;
    return reject(result);
  }
  ncclResult_t result = add_to_group(communicator, operation);
  if (!communicator->blocking) ncclCommGetAsyncError(handle, &result);
  return result;
}

}  // namespace

NCCL_API(ncclResult_t, ncclAllReduce, const void* input, void* output, size_t count, ncclDataType_t type,
         ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  NCCL_CALL;
  return issue(handle, {Kind::all_reduce, input, output, count, type, stream, 0, reduction});
}

NCCL_API(ncclResult_t, ncclReduce, const void* input, void* output, size_t count, ncclDataType_t type,
         ncclRedOp_t reduction, int root, ncclComm_t handle, cudaStream_t stream) {
  NCCL_CALL;
  return issue(handle, {Kind::reduce, input, output, count, type, stream, root, reduction});
}

NCCL_API(ncclResult_t, ncclReduceScatter, const void* input, void* output, size_t count, ncclDataType_t type,
         ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  NCCL_CALL;
  return issue(handle, {Kind::reduce_scatter, input, output, count, type, stream, 0, reduction});
}

NCCL_API(ncclResult_t, ncclBroadcast, const void* input, void* output, size_t count, ncclDataType_t type,
         int root, ncclComm_t handle, cudaStream_t stream) {
  NCCL_CALL;
  return issue(handle, {Kind::broadcast, input, output, count, type, stream, root});
}

NCCL_API(ncclResult_t, ncclBcast, void* buffer, size_t count, ncclDataType_t type, int root,
         ncclComm_t handle, cudaStream_t stream) {
  NCCL_CALL;
  return ncclBroadcast(buffer, buffer, count, type, root, handle, stream);
}

NCCL_API(ncclResult_t, ncclAllGather, const void* input, void* output, size_t count, ncclDataType_t type,
         ncclComm_t handle, cudaStream_t stream) {
  NCCL_CALL;
  return issue(handle, {Kind::all_gather, input, output, count, type, stream});
}

NCCL_API(ncclResult_t, ncclAlltoAll, const void* input, void* output, size_t count, ncclDataType_t type,
         ncclComm_t handle, cudaStream_t stream) {
  NCCL_CALL;
  return issue(handle, {Kind::all_to_all, input, output, count, type, stream});
}

NCCL_API(ncclResult_t, ncclGather, const void* input, void* output, size_t count, ncclDataType_t type,
         int root, ncclComm_t handle, cudaStream_t stream) {
  NCCL_CALL;
  return issue(handle, {Kind::gather, input, output, count, type, stream, root});
}

NCCL_API(ncclResult_t, ncclScatter, const void* input, void* output, size_t count, ncclDataType_t type,
         int root, ncclComm_t handle, cudaStream_t stream) {
  NCCL_CALL;
  return issue(handle, {Kind::scatter, input, output, count, type, stream, root});
}

NCCL_API(ncclResult_t, ncclSend, const void* input, size_t count, ncclDataType_t type, int peer,
         ncclComm_t handle, cudaStream_t stream) {
  NCCL_CALL;
  return issue(handle, {Kind::send, input, nullptr, count, type, stream, peer});
}

NCCL_API(ncclResult_t, ncclRecv, void* output, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
         cudaStream_t stream) {
  NCCL_CALL;
  return issue(handle, {Kind::receive, nullptr, output, count, type, stream, peer});
}

NCCL_API(ncclResult_t, ncclRedOpCreatePreMulSum, ncclRedOp_t* reduction, void* value, ncclDataType_t type,
         ncclScalarResidence_t residence, ncclComm_t handle) {
  NCCL_CALL;
  const SharedCommunicator communicator = find_communicator(handle);
  if (const ncclResult_t result = check_ready(handle)) return result;
  if (reduction == nullptr || value == nullptr || type >= ncclNumTypes) return ncclInvalidArgument;
  Scalar scalar{type, residence == ncclScalarDevice ? value : nullptr};
  if (residence == ncclScalarHostImmediate) std::memcpy(scalar.immediate.data(), value, width_of(type));
  *reduction = static_cast<ncclRedOp_t>(first_scalar_handle(*communicator) + communicator->scalars_made++);
  communicator->scalars[*reduction] = scalar;
  return ncclSuccess;
}

NCCL_API(ncclResult_t, ncclRedOpDestroy, ncclRedOp_t reduction, ncclComm_t handle) {
  NCCL_CALL;
  const SharedCommunicator communicator = find_communicator(handle);
  if (communicator && communicator->scalars.erase(reduction) == 1) return ncclSuccess;
  return warn(ncclInvalidArgument, "ncclRedOpDestroy : operator unknown to this communicator.");
}

}  // namespace standin
