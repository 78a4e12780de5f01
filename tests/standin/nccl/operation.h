#pragma once

#include <optional>
#include <span>

#include "nccl/communicator.h"

namespace standin {

enum class Kind {
  all_reduce,
  reduce,
  reduce_scatter,
  broadcast,
  all_gather,
  all_to_all,
  gather,
  scatter,
  send,
  receive
};

struct Operation {
  Kind kind;
  const void* input;
  void* output;
  size_t count;
  ncclDataType_t type;
  cudaStream_t stream;
  int root = 0;  // Or the peer.
  ncclRedOp_t reduction = ncclSum;
  std::optional<Scalar> factor;

  bool is_collective() const { return kind < Kind::send; }
  bool reduces() const { return kind <= Kind::reduce_scatter; }
};

std::string kernel_name(const Operation& operation);
// Collectives run in order. Sends and receives run beside them, and in order only for each peer.
Task kernel_task(const SharedCommunicator& communicator, const std::vector<Operation>& operations);

size_t width_of(ncclDataType_t type);
void scale(std::span<std::byte> values, const Scalar& factor);
void reduce_into(std::byte* output, const std::vector<const std::byte*>& inputs, const Operation& operation);

}  // namespace standin
