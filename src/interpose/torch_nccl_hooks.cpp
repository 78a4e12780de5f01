// ProcessGroupNCCL, which knows the shapes that never reach NCCL. See torch_nccl.h.
//
// There are two classes of that name. The one in namespace nccl2 came in 2.14, is the default from 2.15, and
// is the only one from 2.16.
#include <mutex>
#include <unordered_set>

#include "interpose/torch_nccl.h"
#include "journal/hash.h"
#include "journal/system.h"
#include "monitor/communicators.h"
#include "monitor/gpu.h"
#include "monitor/index_ring.h"
#include "monitor/state.h"
#include "process/memory.h"
#include "process/store.h"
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

Collective transfer_with(Op op, const Tensors& tensors, int peer) {
  return {.op = op, .tensors = first_of(tensors), .root = peer};
}

template <class Run, class After>
auto run_then(Run run, After after) {
  if constexpr (std::is_void_v<std::invoke_result_t<Run>>) {
    run();
    after();
  } else {
    return [&] {
      Returned result = run();
      after();
      return result;
    }();
  }
}

template <class Function, class... Arguments>
auto connect_backend(bool is_with_peers, Function* real, void* self, Arguments... arguments) {
  std::optional<ConnectScope> connect;
  const TorchNcclScope* scope = TorchNcclScope::current();
  if (LiveGroup* group = is_awake() && is_with_peers ? find_group(self) : nullptr)
    shielded([&] { connect.emplace(*group, scope != nullptr ? scope->pair_peer() : kNoPeer); });
  const auto succeed = [&] {
    if (connect) connect->succeed();
    if (connect && uses_gpu()) shielded(prepare_index_ring);
  };
  return run_then([&] { return real(self, arguments...); }, succeed);
}

void note_communicator_key(const void* key) {
  if (TorchNcclScope* scope = TorchNcclScope::current()) scope->note_communicator_key(read_torch_string(key));
}

// Before 2.6 one method both looks a communicator up and makes it, so the first use of a key is the making.
bool is_first_use(const void* backend, const void* key) {
  struct Keys {
    std::mutex mutex;
    std::unordered_set<uint64_t> used;
  };
  static constinit std::atomic<Keys*> made = nullptr;
  bool is_first = false;
  if (const LiveGroup* group = is_awake() ? find_group(backend) : nullptr) {
    shielded([&] {
      Keys& keys = made_once(made);
      const std::lock_guard lock(keys.mutex);
      is_first = keys.used.insert(mix(group->record->key, read_torch_string(key))).second;
    });
  }
  return is_first;
}

template <class Stop, class... Arguments>
void stop_backend(void* self, Stop stop, Arguments... arguments) {
  std::optional<DeviceWait> wait;
  if (const LiveGroup* group = is_awake() ? find_group(self) : nullptr) {
    leave_group(*group);
    shielded([&] { wait.emplace(*group->record); });
  }
  stop(self, arguments...);
}

template <class Destroy>
void destroy_nccl_backend(void* self, Destroy destroy) {
  stop_backend(self, destroy);
  if (is_awake()) end_group(self);
}

}  // namespace

#define TORCH_NCCL "_ZN4c10d16ProcessGroupNCCL"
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
                     "20_reduce_scatter_base" TWO_TENSORS "RKNS_20ReduceScatterOptionsE")
GUARD_NCCL_PAIR_HOOK(nccl_reduce_scatter_coalesced, Op::kReduceScatter, Tensors,
                     "31reduce_scatter_tensor_coalesced" TENSORS "S6_RKNS_20ReduceScatterOptionsE")

GUARD_HOOK(kNcclArea, nccl_all_gather, TORCH_NCCL "9allgather" LISTS_AND_TENSORS "RKNS_16AllgatherOptionsE",
           Returned, void* self, const TensorLists& outputs, const Tensors& inputs, const void* options) {
  const std::span<const Tensor> parts = first_list(outputs);
  const TorchNcclScope scope(self, with_options({Op::kAllGather, inputs}, options), parts);
  // The parts may differ in size, so only the rank's own must be like the input.
  const auto explain = [&] {
    const LiveGroup* group = is_awake() && scope.was_rejected() ? find_group(self) : nullptr;
    if (group == nullptr || group->record->rank >= std::ssize(parts)) return;
    shielded([&] { explain_gather(self, Op::kAllGather, inputs, as_list(parts[group->record->rank]), 1); });
  };
  return run_watched([&] { return GUARD_REAL(nccl_all_gather)(self, outputs, inputs, options); }, explain);
}

GUARD_HOOK(kNcclArea, nccl_all_gather_into_tensor,
           TORCH_NCCL "15_allgather_base" TWO_TENSORS "RKNS_16AllgatherOptionsE", Returned, void* self,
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
  return gather_on_nccl({Op::kGather, first_of(inputs)}, first_list(outputs), 1, GUARD_REAL(nccl_gather),
                        self, outputs, inputs, options);
}

GUARD_HOOK(Area(kNcclArea, {2, 14}), nccl_gather_into_tensor,
           TORCH_NCCL "13gather_single" TWO_TENSORS "RKNS_13GatherOptionsE", Returned, void* self,
           const Tensor& output, const Tensor& input, const void* options) {
  return start_on_nccl({Op::kGather, as_list(input)}, {}, GUARD_REAL(nccl_gather_into_tensor), self, output,
                       input, options);
}

GUARD_HOOK(kNcclArea, nccl_scatter, TORCH_NCCL "7scatter" TENSORS_AND_LISTS "RKNS_14ScatterOptionsE",
           Returned, void* self, const Tensors& outputs, const TensorLists& inputs, const void* options) {
  return start_on_nccl({Op::kScatter, first_of(outputs)}, {}, GUARD_REAL(nccl_scatter), self, outputs, inputs,
                       options);
}

GUARD_HOOK(kNcclArea, nccl_all_to_all_single, TORCH_NCCL "13alltoall_base" EXCHANGE, Returned, void* self,
           const Tensor& output, const Tensor& input, const std::vector<int64_t>& output_splits,
           const std::vector<int64_t>& input_splits, const void* options) {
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
  return start_on_nccl(transfer_with(Op::kSend, tensors, peer), {}, GUARD_REAL(nccl_send), self, tensors,
                       peer, tag);
}

GUARD_HOOK(kNcclArea, nccl_recv, TORCH_NCCL "4recv" TENSORS "ii", Returned, void* self,
           const Tensors& tensors, int peer, int tag) {
  return start_on_nccl(transfer_with(Op::kRecv, tensors, peer), {}, GUARD_REAL(nccl_recv), self, tensors,
                       peer, tag);
}

GUARD_HOOK(kNcclArea, nccl_make_group, TORCH_NCCL "C1E" STORE_POINTER "iiNS2_INS0_7OptionsENS5_IS8_EEEE",
           void, void* self, void* const* store, int rank, int size, void* const* options) {
  // How an unknown version turns each method into NCCL's calls is unknown too, so those are taken as they
  // come.
  if (is_on_guard() && is_known_torch() && *options != nullptr) {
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

GUARD_HOOK(Area(kNcclArea, {2, 9}), nccl_split_group,
           TORCH_NCCL "5splitERK" STORE_POINTER "RKSt6vectorIiSaIiEERKNS2_INS_7Backend7OptionsENS5_ISG_EEEE",
           Returned, void* self, const void* store, const std::vector<int>& members, const void* options) {
  const Current<const std::vector<int>> current(split_members, &members);
  return GUARD_REAL(nccl_split_group)(self, store, members, options);
}

#define CONNECTION "RN3c106DeviceENS_6OpTypeEib"

GUARD_HOOK(Area(kNcclArea, {2, 6}, {2, 15}), nccl_find_communicator, TORCH_NCCL "11getNCCLCommERK" STD_STRING,
           Returned, void* self, const void* key) {
  note_communicator_key(key);
  return GUARD_REAL(nccl_find_communicator)(self, key);
}
GUARD_ALSO(nccl_find_communicator, old_string, TORCH_NCCL "11getNCCLCommERK" OLD_STRING)

GUARD_HOOK(kNcclArea, nccl_connect, TORCH_NCCL "12initNCCLCommERK" STD_STRING CONNECTION, Returned,
           void* self, const void* key, void* device, uint8_t op, int pair_rank, bool to_self) {
  return connect_backend(!to_self, GUARD_REAL(nccl_connect), self, key, device, op, pair_rank, to_self);
}
GUARD_ALSO(nccl_connect, old_string, TORCH_NCCL "12initNCCLCommERK" OLD_STRING CONNECTION)

GUARD_FORM(nccl_connect, if_needed, TORCH_NCCL "11getNCCLCommERK" STD_STRING CONNECTION, Returned, void* self,
           const void* key, void* device, uint8_t op, int pair_rank, bool to_self) {
  note_communicator_key(key);
  return connect_backend(!to_self && is_first_use(self, key), GUARD_REAL(nccl_connect_if_needed), self, key,
                         device, op, pair_rank, to_self);
}
GUARD_ALSO_FORM(nccl_connect, if_needed, old_string, TORCH_NCCL "11getNCCLCommERK" OLD_STRING CONNECTION)

GUARD_HOOK(Area(kNcclArea, {}, {2, 15}), nccl_wait,
           TORCH_NCCL "8WorkNCCL4waitENSt6chrono8durationIlSt5ratioILl1ELl1000EEEE", bool, void* self,
           int64_t timeout_ms) {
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

// Before 2.6.
GUARD_FORM(nccl_shutdown, with_reason, TORCH_NCCL "8shutdownESt8optionalI" STD_STRING "E", void, void* self,
           void* reason) {
  stop_backend(self, GUARD_REAL(nccl_shutdown_with_reason), reason);
}
GUARD_ALSO_FORM(nccl_shutdown, with_reason, old_string, TORCH_NCCL "8shutdownESt8optionalI" OLD_STRING "E")

GUARD_HOOK(kNcclArea, nccl_destroy_group, TORCH_NCCL "D1Ev", void, void* self) {
  destroy_nccl_backend(self, GUARD_REAL(nccl_destroy_group));
}

GUARD_HOOK(kNcclArea, nccl_delete_group, TORCH_NCCL "D0Ev", void, void* self) {
  destroy_nccl_backend(self, GUARD_REAL(nccl_delete_group));
}

// Before 2.6.
GUARD_ALSO(nccl_make_group, by_reference, TORCH_NCCL "C1ERK" STORE_POINTER "iiNS2_INS0_7OptionsENS5_ISA_EEEE")

// Their names from 2.14.
GUARD_ALSO(nccl_all_gather_into_tensor, single,
           TORCH_NCCL "17all_gather_single" TWO_TENSORS "RKNS_16AllgatherOptionsE")
GUARD_ALSO(nccl_all_gather_coalesced, single,
           TORCH_NCCL "27all_gather_single_coalesced" TENSORS "S6_RKNS_16AllgatherOptionsE")
GUARD_ALSO(nccl_reduce_scatter_tensor, single,
           TORCH_NCCL "21reduce_scatter_single" TWO_TENSORS "RKNS_20ReduceScatterOptionsE")
GUARD_ALSO(nccl_reduce_scatter_coalesced, single,
           TORCH_NCCL "31reduce_scatter_single_coalesced" TENSORS "S6_RKNS_20ReduceScatterOptionsE")
GUARD_ALSO(nccl_all_to_all_single, single, TORCH_NCCL "17all_to_all_single" EXCHANGE)

// In nccl2. The namespace moves each back-reference of a mangled name on by one.
#define NCCL2 "_ZN4c10d5nccl216ProcessGroupNCCL"
#define TENSORS2 "ERSt6vectorIN2at6TensorESaIS4_EE"
#define TWO_TENSORS2 "ERN2at6TensorES4_"
#define LISTS_AND_TENSORS2 "ERSt6vectorIS2_IN2at6TensorESaIS4_EESaIS6_EERS6_"
#define TENSORS_AND_LISTS2 TENSORS2 "RS2_IS6_SaIS6_EE"
#define STORE_POINTER2 \
  "N3c1013intrusive_ptrINS_5StoreENS2_6detail34intrusive_target_default_null_typeIS4_EEEE"
#define GUARD_IN_NCCL2(name, symbol) GUARD_ALSO(name, nccl2, NCCL2 symbol)

GUARD_IN_NCCL2(nccl_all_reduce, "9allreduce" TENSORS2 "RKNS_16AllreduceOptionsE")
GUARD_IN_NCCL2(nccl_all_reduce_coalesced,
               "19allreduce_coalesced" TENSORS2 "RKNS_25AllreduceCoalescedOptionsE")
GUARD_IN_NCCL2(nccl_broadcast, "9broadcast" TENSORS2 "RKNS_16BroadcastOptionsE")
GUARD_IN_NCCL2(nccl_reduce, "6reduce" TENSORS2 "RKNS_13ReduceOptionsE")
GUARD_IN_NCCL2(nccl_all_gather, "9allgather" LISTS_AND_TENSORS2 "RKNS_16AllgatherOptionsE")
GUARD_IN_NCCL2(nccl_all_gather_into_tensor, "15_allgather_base" TWO_TENSORS2 "RKNS_16AllgatherOptionsE")
GUARD_IN_NCCL2(nccl_all_gather_coalesced,
               "31allgather_into_tensor_coalesced" TENSORS2 "S7_RKNS_16AllgatherOptionsE")
GUARD_IN_NCCL2(nccl_reduce_scatter, "14reduce_scatter" TENSORS_AND_LISTS2 "RKNS_20ReduceScatterOptionsE")
GUARD_IN_NCCL2(nccl_reduce_scatter_tensor,
               "20_reduce_scatter_base" TWO_TENSORS2 "RKNS_20ReduceScatterOptionsE")
GUARD_IN_NCCL2(nccl_reduce_scatter_coalesced,
               "31reduce_scatter_tensor_coalesced" TENSORS2 "S7_RKNS_20ReduceScatterOptionsE")
GUARD_IN_NCCL2(nccl_gather, "6gather" LISTS_AND_TENSORS2 "RKNS_13GatherOptionsE")
GUARD_IN_NCCL2(nccl_gather_into_tensor, "13gather_single" TWO_TENSORS2 "RKNS_13GatherOptionsE")
GUARD_IN_NCCL2(nccl_scatter, "7scatter" TENSORS_AND_LISTS2 "RKNS_14ScatterOptionsE")
GUARD_IN_NCCL2(nccl_all_to_all_single,
               "13alltoall_base" TWO_TENSORS2 "RSt6vectorIlSaIlEES8_RKNS_15AllToAllOptionsE")
GUARD_IN_NCCL2(nccl_all_to_all, "8alltoall" TENSORS2 "S7_RKNS_15AllToAllOptionsE")
GUARD_IN_NCCL2(nccl_barrier, "7barrierERKNS_14BarrierOptionsE")
GUARD_IN_NCCL2(nccl_send, "4send" TENSORS2 "ii")
GUARD_IN_NCCL2(nccl_recv, "4recv" TENSORS2 "ii")
GUARD_IN_NCCL2(nccl_split_group,
               "5splitERK" STORE_POINTER2 "RKSt6vectorIiSaIiEERKNS3_INS_7Backend7OptionsENS6_ISH_EEEE")
GUARD_IN_NCCL2(nccl_shutdown, "8shutdownEv")
GUARD_IN_NCCL2(nccl_destroy_group, "D1Ev")
GUARD_IN_NCCL2(nccl_delete_group, "D0Ev")
GUARD_IN_NCCL2(nccl_make_group, "C1E" STORE_POINTER2 "iiNS3_INS_11NCCLOptionsENS6_IS9_EEEE")
GUARD_ALSO(nccl_make_group, nccl2_with_old_options,
           NCCL2 "C1E" STORE_POINTER2 "iiNS3_INS_16ProcessGroupNCCL7OptionsENS6_ISA_EEEE")

// A c10::Device is two bytes.
GUARD_FORM(nccl_connect, on_device, NCCL2 "4initEN3c106DeviceE", void, void* self, uint16_t device) {
  connect_backend(true, GUARD_REAL(nccl_connect_on_device), self, device);
}

// A split or a shrink makes the communicator first, and only then its group.
GUARD_HOOK(Area(kNcclArea, {2, 14}), nccl_take_communicator,
           NCCL2 "12initFromCommEP8ncclCommN3c106DeviceESt10shared_ptrINS0_7NcclApiEE", void, void* self,
           void* handle, uint16_t device, void* api) {
  if (is_awake() && find_group(self) != nullptr) shielded([&] { hand_over_communicator(handle, self); });
  GUARD_REAL(nccl_take_communicator)(self, handle, device, api);
}

// The group gets other members and ranks. Its new communicator is then watched as a group of its own.
GUARD_HOOK(Area(kNcclArea, {2, 14}), nccl_reconfigure, NCCL2 "11reconfigureERKNS_18ReconfigureOptionsE",
           Returned, void* self, const void* options) {
  if (is_awake()) end_group(self);
  return GUARD_REAL(nccl_reconfigure)(self, options);
}

// The reason starts with "error" or "timeout".
GUARD_FORM(nccl_timeout, in_watchdog, NCCL2 "21handleWatchdogFailureERK" STD_STRING, void, void* self,
           const void* reason) {
  if (is_awake() && is_known_torch() && read_torch_string(reason).starts_with("timeout"))
    shared::store(own_journal().vitals.timed_out, now());
  GUARD_REAL(nccl_timeout_in_watchdog)(self, reason);
}

}  // namespace guard
