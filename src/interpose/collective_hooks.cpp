// Gloo's collectives. See collective.h for how they are recorded.
#include "interpose/collective.h"
#include "monitor/state.h"
#include "process/memory.h"
#include "process/torch_layout.h"

namespace guard {

namespace {

using namespace torch_layout;

Collective plain(Op op, std::span<const Tensor> tensors, const void* options, size_t timeout_at) {
  return {op, tensors, field_at<int64_t>(options, timeout_at)};
}

Collective rooted(Op op, const Tensors& tensors, const void* options, size_t timeout_at) {
  return {op, first_of(tensors), field_at<int64_t>(options, timeout_at), field_at<int64_t>(options, kRoot)};
}

Collective reducing(Op op, std::span<const Tensor> tensors, const void* options) {
  return {op, tensors, field_at<int64_t>(options, kAllReduceTimeout), kNoPeer,
          field_at<uint8_t>(options, kReduction)};
}

template <class Function, class... Arguments>
Returned start_collective(const Collective& collective, Function* real, Arguments&&... arguments) {
  const CollectiveScope scope(with_options(collective, arguments...));
  return real(arguments...);
}

template <class Function, class... Arguments>
Returned start_gather(const Collective& collective, std::span<const Tensor> outputs, int parts,
                      Function* real, void* self, Arguments&&... arguments) {
  const CollectiveScope scope(with_options(collective, arguments...));
  return run_watched(
      [&] { return real(self, arguments...); },
      [&] {
        if (!is_awake() || !scope.was_rejected()) return;
        shielded([&] { explain_gather(self, collective.op, collective.tensors, outputs, parts); });
      });
}

}  // namespace

#define GLOO "_ZN4c10d16ProcessGroupGloo"

GUARD_HOOK("collectives", all_reduce, GLOO "9allreduce" TENSORS "RKNS_16AllreduceOptionsE", Returned,
           void* self, const Tensors& tensors, const void* options) {
  return start_collective(reducing(Op::kAllReduce, first_of(tensors), options), GUARD_REAL(all_reduce), self,
                          tensors, options);
}

GUARD_HOOK("collectives", all_reduce_coalesced,
           GLOO "19allreduce_coalesced" TENSORS "RKNS_25AllreduceCoalescedOptionsE", Returned, void* self,
           const Tensors& tensors, const void* options) {
  return start_collective(reducing(Op::kAllReduce, tensors, options), GUARD_REAL(all_reduce_coalesced), self,
                          tensors, options);
}

GUARD_HOOK("collectives", broadcast, GLOO "9broadcast" TENSORS "RKNS_16BroadcastOptionsE", Returned,
           void* self, const Tensors& tensors, const void* options) {
  return start_collective(rooted(Op::kBroadcast, tensors, options, kBroadcastTimeout), GUARD_REAL(broadcast),
                          self, tensors, options);
}

GUARD_HOOK("collectives", reduce, GLOO "6reduce" TENSORS "RKNS_13ReduceOptionsE", Returned, void* self,
           const Tensors& tensors, const void* options) {
  return start_collective({Op::kReduce, first_of(tensors), field_at<int64_t>(options, kReduceTimeout),
                           field_at<int64_t>(options, kReduceRoot), field_at<uint8_t>(options, kReduction)},
                          GUARD_REAL(reduce), self, tensors, options);
}

GUARD_HOOK("collectives", all_gather, GLOO "9allgather" LISTS_AND_TENSORS "RKNS_16AllgatherOptionsE",
           Returned, void* self, const TensorLists& outputs, const Tensors& inputs, const void* options) {
  return start_gather(plain(Op::kAllGather, inputs, options, kAllGatherTimeout), first_list(outputs), 1,
                      GUARD_REAL(all_gather), self, outputs, inputs, options);
}

GUARD_HOOK("collectives", all_gather_into_tensor,
           GLOO "15_allgather_baseERN2at6TensorES3_RKNS_16AllgatherOptionsE", Returned, void* self,
           const Tensor& output, const Tensor& input, const void* options) {
  return start_gather(plain(Op::kAllGather, {&input, 1}, options, kAllGatherTimeout), {&output, 1}, 0,
                      GUARD_REAL(all_gather_into_tensor), self, output, input, options);
}

GUARD_HOOK("collectives", all_gather_coalesced,
           GLOO "19allgather_coalesced" LISTS_AND_TENSORS "RKNS_16AllgatherOptionsE", Returned, void* self,
           const TensorLists& outputs, const Tensors& inputs, const void* options) {
  return start_collective(plain(Op::kAllGather, inputs, options, kAllGatherTimeout),
                          GUARD_REAL(all_gather_coalesced), self, outputs, inputs, options);
}

GUARD_HOOK("collectives", gather, GLOO "6gather" LISTS_AND_TENSORS "RKNS_13GatherOptionsE", Returned,
           void* self, const TensorLists& outputs, const Tensors& inputs, const void* options) {
  return start_gather(rooted(Op::kGather, inputs, options, kGatherTimeout), first_list(outputs), 1,
                      GUARD_REAL(gather), self, outputs, inputs, options);
}

GUARD_HOOK("collectives", scatter, GLOO "7scatter" TENSORS_AND_LISTS "RKNS_14ScatterOptionsE", Returned,
           void* self, const Tensors& outputs, const TensorLists& inputs, const void* options) {
  return start_collective(rooted(Op::kScatter, outputs, options, kGatherTimeout), GUARD_REAL(scatter), self,
                          outputs, inputs, options);
}

GUARD_HOOK("collectives", reduce_scatter,
           GLOO "14reduce_scatter" TENSORS_AND_LISTS "RKNS_20ReduceScatterOptionsE", Returned, void* self,
           const Tensors& outputs, const TensorLists& inputs, const void* options) {
  return start_collective(reducing(Op::kReduceScatter, first_list(inputs), options),
                          GUARD_REAL(reduce_scatter), self, outputs, inputs, options);
}

GUARD_HOOK("collectives", reduce_scatter_tensor,
           GLOO "31reduce_scatter_tensor_coalesced" TENSORS "S6_RKNS_20ReduceScatterOptionsE", Returned,
           void* self, const Tensors& outputs, const Tensors& inputs, const void* options) {
  return start_collective(reducing(Op::kReduceScatter, inputs, options), GUARD_REAL(reduce_scatter_tensor),
                          self, outputs, inputs, options);
}

GUARD_HOOK("collectives", all_to_all,
           GLOO "13alltoall_baseERN2at6TensorES3_RSt6vectorIlSaIlEES7_RKNS_15AllToAllOptionsE", Returned,
           void* self, const Tensor& output, const Tensor& input, const std::vector<int64_t>& output_splits,
           const std::vector<int64_t>& input_splits, const void* options) {
  Collective collective = plain(Op::kAllToAll, {&input, 1}, options, kAllGatherTimeout);
  collective.splits = read_exchange(self, output, input, output_splits, input_splits);
  return start_collective(collective, GUARD_REAL(all_to_all), self, output, input, output_splits,
                          input_splits, options);
}

GUARD_HOOK("collectives", barrier, GLOO "7barrierERKNS_14BarrierOptionsE", Returned, void* self,
           const void* options) {
  return start_collective(plain(Op::kBarrier, {}, options, kBarrierTimeout), GUARD_REAL(barrier), self,
                          options);
}

GUARD_HOOK("collectives", monitored_barrier, GLOO "16monitoredBarrierERKNS_14BarrierOptionsEb", void,
           void* self, const void* options, bool wait_for_all) {
  const CollectiveScope scope(plain(Op::kMonitoredBarrier, {}, options, kBarrierTimeout));
  run_watched(
      [&] {
        GUARD_REAL(monitored_barrier)
        (self, options, wait_for_all);
      },
      [&] { scope.finish(CallState::kFailed); });
  scope.finish(CallState::kFinished);
}

GUARD_HOOK("collectives", next_number, GLOO "7nextTagEv", uint32_t, void* self) {
  const uint32_t number = GUARD_REAL(next_number)(self);
  if (is_awake()) CollectiveScope::on_number(self, number);
  return number;
}

GUARD_HOOK(
    "collectives", enqueue,
    GLOO
    "7enqueueEN3c1013intrusive_ptrINS0_9AsyncWorkENS1_6detail34intrusive_target_default_null_typeIS3_EEEE",
    void, void* self, void* const* work) {
  if (is_awake()) CollectiveScope::on_enqueue(self, *work);
  GUARD_REAL(enqueue)(self, work);
}

}  // namespace guard
