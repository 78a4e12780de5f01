// Compiles only if every offset and code that libguard assumes matches this PyTorch's headers.
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "journal/dtype.h"
#include "process/tensor.h"
#include "process/torch_layout.h"

using namespace c10d;
using namespace guard::torch_layout;

static_assert(offsetof(PrefixStore, prefix_) == kPrefixStorePrefix);
static_assert(offsetof(PrefixStore, store_) == kPrefixStoreInner);
static_assert(offsetof(TCPStore, addr_.host) == kTcpStoreHost);
static_assert(offsetof(TCPStore, addr_.port) == kTcpStorePort);
static_assert(offsetof(FileStore, path_) == kFileStorePath);
static_assert(offsetof(TCPStoreOptions, port) == kStoreOptionsPort);
static_assert(offsetof(TCPStoreOptions, isServer) == kStoreOptionsIsServer);
static_assert(offsetof(TCPStoreOptions, numWorkers) == kStoreOptionsWorkers);
static_assert(std::is_same_v<decltype(TCPStoreOptions::numWorkers), std::optional<size_t>>);
static_assert(offsetof(TCPStoreOptions, timeout) == kStoreOptionsTimeout);
static_assert(offsetof(Backend::Options, timeout) == kBackendOptionsTimeout);

static_assert(offsetof(AllreduceOptions, reduceOp.op_) == kReduction);
static_assert(offsetof(ReduceOptions, reduceOp.op_) == kReduction);
static_assert(offsetof(ReduceScatterOptions, reduceOp.op_) == kReduction);
static_assert(offsetof(BroadcastOptions, rootRank) == kRoot);
static_assert(offsetof(GatherOptions, rootRank) == kRoot);
static_assert(offsetof(ScatterOptions, rootRank) == kRoot);
static_assert(offsetof(ReduceOptions, rootRank) == kReduceRoot);
static_assert(offsetof(BroadcastOptions, timeout) == kBroadcastTimeout);
static_assert(offsetof(AllreduceOptions, timeout) == kAllReduceTimeout);
static_assert(offsetof(AllreduceCoalescedOptions, timeout) == kAllReduceTimeout);
static_assert(offsetof(ReduceScatterOptions, timeout) == kAllReduceTimeout);
static_assert(offsetof(ReduceOptions, timeout) == kReduceTimeout);
static_assert(offsetof(AllgatherOptions, timeout) == kAllGatherTimeout);
static_assert(offsetof(AllToAllOptions, timeout) == kAllGatherTimeout);
static_assert(offsetof(GatherOptions, timeout) == kGatherTimeout);
static_assert(offsetof(ScatterOptions, timeout) == kGatherTimeout);
static_assert(offsetof(BarrierOptions, timeout) == kBarrierTimeout);

static_assert(offsetof(AllreduceOptions, asyncOp) == async_flag_of(guard::Op::kAllReduce));
static_assert(offsetof(BroadcastOptions, asyncOp) == async_flag_of(guard::Op::kBroadcast));
static_assert(offsetof(ReduceOptions, asyncOp) == async_flag_of(guard::Op::kReduce));
static_assert(offsetof(AllgatherOptions, asyncOp) == async_flag_of(guard::Op::kAllGather));
static_assert(offsetof(GatherOptions, asyncOp) == async_flag_of(guard::Op::kGather));
static_assert(offsetof(ScatterOptions, asyncOp) == async_flag_of(guard::Op::kScatter));
static_assert(offsetof(ReduceScatterOptions, asyncOp) == async_flag_of(guard::Op::kReduceScatter));
static_assert(offsetof(AllToAllOptions, asyncOp) == async_flag_of(guard::Op::kAllToAll));
static_assert(offsetof(BarrierOptions, asyncOp) == async_flag_of(guard::Op::kBarrier));

static_assert(offsetof(c10::detail::ListImpl, list) == kListElements);
static_assert(sizeof(c10::IValue) == sizeof(IValue));
static_assert(offsetof(c10::IValue, tag) == offsetof(IValue, tag));
static_assert(static_cast<uint32_t>(c10::IValue::Tag::Tensor) == kTensorTag);
static_assert(sizeof(at::Tensor) == sizeof(guard::Tensor));
static_assert(static_cast<int>(c10::Layout::Strided) == 0 && static_cast<int>(c10::DeviceType::CPU) == 0);

constexpr bool has_name(c10::ScalarType type, std::string_view name) {
  return guard::dtype_of(static_cast<uint8_t>(type)).name == name;
}
static_assert(has_name(c10::kLong, "int64") && has_name(c10::kHalf, "float16") &&
              has_name(c10::kBool, "bool"));
static_assert(has_name(c10::kBFloat16, "bfloat16") && has_name(c10::kFloat8_e4m3fn, "float8_e4m3fn"));
static_assert(has_name(c10::kUInt64, "uint64") && has_name(c10::kFloat4_e2m1fn_x2, "float4_e2m1fn_x2"));
#define CHECK_WIDTH(type, name) \
  static_assert(guard::dtype_of(static_cast<uint8_t>(c10::ScalarType::name)).bytes == sizeof(type));
AT_FORALL_SCALAR_TYPES_WITH_COMPLEX(CHECK_WIDTH)
static_assert(guard::reduction_name(ReduceOp::AVG) == "AVG" &&
              guard::reduction_name(ReduceOp::BXOR) == "BXOR");
