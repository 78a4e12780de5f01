#include <algorithm>

#include "device/memory.h"
#include "nccl/operation.h"

namespace standin {
namespace {

// Calls `visit` with a value of the type that is stored and one of the type that is computed in.
template <class Visit>
void with_types(ncclDataType_t type, const Visit& visit) {
  switch (type) {
    case ncclInt8:
      return visit(int8_t{}, uint64_t{});
    case ncclUint8:
      return visit(uint8_t{}, uint64_t{});
    case ncclInt32:
      return visit(int32_t{}, uint64_t{});
    case ncclUint32:
      return visit(uint32_t{}, uint64_t{});
    case ncclInt64:
      return visit(int64_t{}, uint64_t{});
    case ncclUint64:
      return visit(uint64_t{}, uint64_t{});
    case ncclFloat16:
      return visit(__half{}, float{});
    case ncclBfloat16:
      return visit(__nv_bfloat16{}, float{});
    case ncclFloat32:
      return visit(float{}, float{});
    case ncclFloat64:
      return visit(double{}, double{});
    default:
      die("cannot reduce", "8-bit floats");
  }
}

}  // namespace

size_t width_of(ncclDataType_t type) {
  constexpr size_t kWidths[ncclNumTypes] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
  return kWidths[type];
}

void scale(std::span<std::byte> values, const Scalar& factor) {
  const std::byte* bytes =
      factor.on_device == nullptr ? factor.immediate.data() : reach(factor.on_device, width_of(factor.type));
  with_types(factor.type, [&]<class Stored, class Wide>(Stored, Wide) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 is a number here.
    const auto by = static_cast<Wide>(*reinterpret_cast<const Stored*>(bytes));
    for (Stored& value :
         std::span(reinterpret_cast<Stored*>(values.data()), values.size() / sizeof(Stored))) {
      value = static_cast<Stored>(static_cast<Wide>(value) * by);
    }
  });
}

void reduce_into(std::byte* output, const std::vector<const std::byte*>& inputs, const Operation& operation) {
  with_types(operation.type, [&]<class Stored, class Wide>(Stored, Wide) {
    // Integers are summed unsigned, so that they wrap, but compared and divided with their sign.
    using Ordered = std::conditional_t<std::is_integral_v<Stored>, Stored, Wide>;
    const auto combine = [&](Wide left, Wide right) -> Wide {
      if (operation.reduction == ncclMax) return std::max<Ordered>(left, right);
      if (operation.reduction == ncclMin) return std::min<Ordered>(left, right);
      return operation.reduction == ncclProd ? left * right : left + right;
    };
    for (size_t index = 0; index < operation.count; ++index) {
      const auto at = [&](size_t rank) {
        return static_cast<Wide>(reinterpret_cast<const Stored*>(inputs[rank])[index]);
      };
      Wide total = at(0);
      for (size_t rank = 1; rank < inputs.size(); ++rank) total = combine(total, at(rank));
      if (operation.reduction == ncclAvg)
        total = static_cast<Ordered>(total) / static_cast<Ordered>(inputs.size());
      reinterpret_cast<Stored*>(output)[index] = static_cast<Stored>(total);
    }
  });
}

}  // namespace standin
