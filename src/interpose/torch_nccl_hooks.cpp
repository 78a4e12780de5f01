// ProcessGroupNCCL, which knows the shapes that never reach NCCL. See torch_nccl.h.
#include "interpose/torch_nccl.h"
#include "journal/hash.h"
#include "journal/system.h"
#include "monitor/communicators.h"
#include "monitor/gpu.h"
#include "monitor/index_ring.h"
#include "monitor/state.h"
#include "process/memory.h"
#include "process/torch_layout.h"

namespace guard {
namespace {

// Groups that are split from one parent at once may share a name, and differ only in their members.
constinit thread_local const std::vector<int>* split_members = nullptr;

template <class Function, class... Arguments>
Returned start_on_nccl(const Collective& collective, std::span<const Tensor> parts, Function* real,
                       void* self, Arguments&&... arguments) {
  const TorchNcclScope scope(self, with_options(collective, arguments...), parts);
  return real(self, arguments...);
}

template <class Function, class... Arguments>
Returned gather_on_nccl(const Collective& collective, std::span<const Tensor> outputs, int parts,
                        Function* real, void* self, Arguments&&... arguments) {
  const TorchNcclScope scope(self, with_options(collective, arguments...));
  return run_watched(
      [&] { return real(self, arguments...); },
      [&] {
        if (!is_awake() || !scope.was_rejected()) return;
        shielded([&] { explain_gather(self, collective.op, collective.tensors, outputs, parts); });
      });
}

Collective rooted_at(Op op, const Tensors& tensors, int64_t root) {
  return {.op = op, .tensors = first_of(tensors), .root = root};
}

template <class Stop>
void stop_backend(void* self, Stop stop) {
  std::optional<DeviceWait> wait;
  if (const LiveGroup* group = is_awake() ? find_group(self) : nullptr) {
    leave_group(*group);
    shielded([&] { wait.emplace(*group->record); });
  }
  stop(self);
}

template <class Destroy>
void destroy_nccl_backend(void* self, Destroy destroy) {
  stop_backend(self, destroy);
  if (is_awake()) end_group(self);
}

}  // namespace

#define TORCH_NCCL "_ZN4c10d16ProcessGroupNCCL"
#define STD_STRING "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
#define STORE_POINTER "N3c1013intrusive_ptrINS_5StoreENS1_6detail34intrusive_target_default_null_typeIS3_EEEE"

#define GUARD_NCCL_LIST_HOOK(name, op, symbol)                                                 \
  GUARD_HOOK(kNcclArea, name, TORCH_NCCL symbol, Returned, void* self, const Tensors& tensors, \
             const void* options) {                                                            \
    return start_on_nccl({op, tensors}, {}, GUARD_REAL(name), self, tensors, options);         \
  }

// `Operand` is a tensor or a list of them.
#define GUARD_NCCL_PAIR_HOOK(name, op, Operand, symbol)                                             \
  GUARD_HOOK(kNcclArea, name, TORCH_NCCL symbol, Returned, void* self, const Operand& output,       \
             const Operand& input, const void* options) {                                           \
    return start_on_nccl({op, as_list(input)}, {}, GUARD_REAL(name), self, output, input, options); \
  }

GUARD_NCCL_LIST_HOOK(nccl_all_reduce, Op::kAllReduce, "9allreduce" TENSORS "RKNS_16AllreduceOptionsE")
GUARD_NCCL_LIST_HOOK(nccl_all_reduce_coalesced, Op::kAllReduce,
                     "19allreduce_coalesced" TENSORS "RKNS_25AllreduceCoalescedOptionsE")
GUARD_NCCL_LIST_HOOK(nccl_broadcast, Op::kBroadcast, "9broadcast" TENSORS "RKNS_16BroadcastOptionsE")
GUARD_NCCL_LIST_HOOK(nccl_reduce, Op::kReduce, "6reduce" TENSORS "RKNS_13ReduceOptionsE")
GUARD_NCCL_PAIR_HOOK(nccl_all_gather_coalesced, Op::kAllGather, Tensors,
                     "31allgather_into_tensor_coalesced" TENSORS "S6_RKNS_16AllgatherOptionsE")
GUARD_NCCL_PAIR_HOOK(nccl_reduce_scatter_tensor, Op::kReduceScatter, Tensor,
                     "20_reduce_scatter_baseERN2at6TensorES3_RKNS_20ReduceScatterOptionsE")
GUARD_NCCL_PAIR_HOOK(nccl_reduce_scatter_coalesced, Op::kReduceScatter, Tensors,
                     "31reduce_scatter_tensor_coalesced" TENSORS "S6_RKNS_20ReduceScatterOptionsE")

GUARD_HOOK(kNcclArea, nccl_all_gather, TORCH_NCCL "9allgather" LISTS_AND_TENSORS "RKNS_16AllgatherOptionsE",
           Returned, void* self, const TensorLists& outputs, const Tensors& inputs, const void* options) {
  return start_on_nccl({Op::kAllGather, inputs}, first_list(outputs), GUARD_REAL(nccl_all_gather), self,
                       outputs, inputs, options);
}

GUARD_HOOK(kNcclArea, nccl_all_gather_into_tensor,
           TORCH_NCCL "15_allgather_baseERN2at6TensorES3_RKNS_16AllgatherOptionsE", Returned, void* self,
           const Tensor& output, const Tensor& input, const void* options) {
  return gather_on_nccl({Op::kAllGather, as_list(input)}, as_list(output), 0,
                        GUARD_REAL(nccl_all_gather_into_tensor), self, output, input, options);
}

GUARD_HOOK(kNcclArea, nccl_reduce_scatter,
           TORCH_NCCL "14reduce_scatter" TENSORS_AND_LISTS "RKNS_20ReduceScatterOptionsE", Returned,
           void* self, const Tensors& outputs, const TensorLists& inputs, const void* options) {
  return start_on_nccl({Op::kReduceScatter, first_list(inputs)}, first_list(inputs),
                       GUARD_REAL(nccl_reduce_scatter), self, outputs, inputs, options);
}

GUARD_HOOK(kNcclArea, nccl_gather, TORCH_NCCL "6gather" LISTS_AND_TENSORS "RKNS_13GatherOptionsE", Returned,
           void* self, const TensorLists& outputs, const Tensors& inputs, const void* options) {
  return gather_on_nccl(rooted_at(Op::kGather, inputs, field_at<int64_t>(options, torch_layout::kRoot)),
                        first_list(outputs), 1, GUARD_REAL(nccl_gather), self, outputs, inputs, options);
}

GUARD_HOOK(kNcclArea, nccl_scatter, TORCH_NCCL "7scatter" TENSORS_AND_LISTS "RKNS_14ScatterOptionsE",
           Returned, void* self, const Tensors& outputs, const TensorLists& inputs, const void* options) {
  return start_on_nccl(rooted_at(Op::kScatter, outputs, field_at<int64_t>(options, torch_layout::kRoot)), {},
                       GUARD_REAL(nccl_scatter), self, outputs, inputs, options);
}

GUARD_HOOK(kNcclArea, nccl_all_to_all_single,
           TORCH_NCCL "13alltoall_baseERN2at6TensorES3_RSt6vectorIlSaIlEES7_RKNS_15AllToAllOptionsE",
           Returned, void* self, const Tensor& output, const Tensor& input,
           const std::vector<int64_t>& output_splits, const std::vector<int64_t>& input_splits,
           const void* options) {
  return start_on_nccl({.op = Op::kAllToAll,
                        .tensors = as_list(input),
                        .splits = read_exchange(self, output, input, output_splits, input_splits)},
                       {}, GUARD_REAL(nccl_all_to_all_single), self, output, input, output_splits,
                       input_splits, options);
}

GUARD_HOOK(kNcclArea, nccl_all_to_all, TORCH_NCCL "8alltoall" TENSORS "S6_RKNS_15AllToAllOptionsE", Returned,
           void* self, const Tensors& outputs, const Tensors& inputs, const void* options) {
  return start_on_nccl(
      {.op = Op::kAllToAll, .tensors = inputs, .splits = read_exchange(self, outputs, inputs)}, {},
      GUARD_REAL(nccl_all_to_all), self, outputs, inputs, options);
}

GUARD_HOOK(kNcclArea, nccl_barrier, TORCH_NCCL "7barrierERKNS_14BarrierOptionsE", Returned, void* self,
           const void* options) {
  return start_on_nccl({Op::kBarrier}, {}, GUARD_REAL(nccl_barrier), self, options);
}

GUARD_HOOK(kNcclArea, nccl_send, TORCH_NCCL "4send" TENSORS "ii", Returned, void* self,
           const Tensors& tensors, int peer, int tag) {
  return start_on_nccl(rooted_at(Op::kSend, tensors, peer), {}, GUARD_REAL(nccl_send), self, tensors, peer,
                       tag);
}

GUARD_HOOK(kNcclArea, nccl_recv, TORCH_NCCL "4recv" TENSORS "ii", Returned, void* self,
           const Tensors& tensors, int peer, int tag) {
  return start_on_nccl(rooted_at(Op::kRecv, tensors, peer), {}, GUARD_REAL(nccl_recv), self, tensors, peer,
                       tag);
}

GUARD_HOOK(kNcclArea, nccl_make_group, TORCH_NCCL "C1E" STORE_POINTER "iiNS2_INS0_7OptionsENS5_IS8_EEEE",
           void, void* self, void* const* store, int rank, int size, void* const* options) {
  if (is_on_guard() && *options != nullptr) {
    shielded([&] {
      auto path = read_store_path(*store);
      if (!path) return;
      if (split_members != nullptr) {
        for (const int member : *split_members) path->prefixes = mix(path->prefixes, member);
      }
      begin_group(self, Backend::kNccl, *path, rank, size,
                  field_at<int64_t>(*options, torch_layout::kBackendOptionsTimeout));
    });
  }
  run_watched(
      [&] {
        GUARD_REAL(nccl_make_group)
        (self, store, rank, size, options);
      },
      [&] { end_group(self); });
}

GUARD_HOOK(kNcclArea, nccl_split_group,
           TORCH_NCCL "5splitERK" STORE_POINTER "RKSt6vectorIiSaIiEERKNS2_INS_7Backend7OptionsENS5_ISG_EEEE",
           Returned, void* self, const void* store, const std::vector<int>& members, const void* options) {
  const Current<const std::vector<int>> current(split_members, &members);
  return GUARD_REAL(nccl_split_group)(self, store, members, options);
}

GUARD_HOOK(kNcclArea, nccl_find_communicator, TORCH_NCCL "11getNCCLCommERK" STD_STRING, Returned, void* self,
           const std::string& key) {
  if (TorchNcclScope* scope = TorchNcclScope::current()) scope->note_communicator_key(key);
  return GUARD_REAL(nccl_find_communicator)(self, key);
}

GUARD_HOOK(kNcclArea, nccl_connect, TORCH_NCCL "12initNCCLCommERK" STD_STRING "RN3c106DeviceENS_6OpTypeEib",
           Returned, void* self, const void* key, void* device, uint8_t op, int pair_rank, bool to_self) {
  std::optional<ConnectScope> connect;
  const TorchNcclScope* scope = TorchNcclScope::current();
  if (LiveGroup* group = is_awake() && !to_self ? find_group(self) : nullptr)
    shielded([&] { connect.emplace(*group, scope != nullptr ? scope->pair_peer() : kNoPeer); });
  Returned communicator = GUARD_REAL(nccl_connect)(self, key, device, op, pair_rank, to_self);
  if (connect) connect->succeed();
  if (connect && uses_gpu()) shielded(prepare_index_ring);
  return communicator;
}

GUARD_HOOK(kNcclArea, nccl_wait, TORCH_NCCL "8WorkNCCL4waitENSt6chrono8durationIlSt5ratioILl1ELl1000EEEE",
           bool, void* self, int64_t timeout_ms) {
  const WorkWait wait(timeout_ms);
  return GUARD_REAL(nccl_wait)(self, timeout_ms);
}

GUARD_HOOK(kNcclArea, nccl_timeout,
           TORCH_NCCL "8WorkNCCL12checkTimeoutESt8optionalINSt6chrono8durationIlSt5ratioILl1ELl1000EEEEE",
           bool, void* self, std::optional<int64_t> timeout_ms) {
  const bool timed_out = GUARD_REAL(nccl_timeout)(self, timeout_ms);
  // A timeout given to one wait is the program's to catch.
  if (timed_out && !timeout_ms && is_awake()) shared::store(own_journal().vitals.timed_out, now());
  return timed_out;
}

GUARD_HOOK(kNcclArea, nccl_shutdown, TORCH_NCCL "8shutdownEv", void, void* self) {
  stop_backend(self, GUARD_REAL(nccl_shutdown));
}

GUARD_HOOK(kNcclArea, nccl_destroy_group, TORCH_NCCL "D1Ev", void, void* self) {
  destroy_nccl_backend(self, GUARD_REAL(nccl_destroy_group));
}

GUARD_HOOK(kNcclArea, nccl_delete_group, TORCH_NCCL "D0Ev", void, void* self) {
  destroy_nccl_backend(self, GUARD_REAL(nccl_delete_group));
}

}  // namespace guard
