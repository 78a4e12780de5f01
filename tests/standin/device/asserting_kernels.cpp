// PyTorch's kernels that assert on their input. Argument positions follow the mangled names in PyTorch 2.11.
#include <cxxabi.h>

#include <cstdlib>
#include <cstring>
#include <optional>
#include <string_view>

#include "device/kernels.h"
#include "device/memory.h"

namespace standin {
namespace {

struct IndexCheck {
  const char* place;
  const char* condition;
  const void* indices;
  size_t width;
  int64_t count;
  int64_t limit;
  std::optional<int64_t> ignored;
  int64_t lowest = 0;
  int64_t stride = 1;
  bool low_half_only = false;
};

int64_t index_at(const std::byte* bytes, size_t width) {
  if (width == 1) return std::to_integer<uint8_t>(*bytes);
  return width == 4 ? *reinterpret_cast<const int32_t*>(bytes) : *reinterpret_cast<const int64_t*>(bytes);
}

Task checking(const Kernel& kernel, const IndexCheck& check) {
  return [check, name = kernel.name] {
    if (check.count == 0) return Step::done;
    const std::byte* bytes = reach(check.indices, ((check.count - 1) * check.stride + 1) * check.width);
    std::string text;
    int lines = 0;
    for (int64_t position = 0; position < check.count && lines < 32; ++position) {
      int64_t index = index_at(bytes + position * check.stride * check.width, check.width);
      if (check.low_half_only) index = static_cast<uint32_t>(index);
      if (index == check.ignored || (index >= check.lowest && index < check.limit)) continue;
      text += assert_text(check.place, name, position % 32, check.condition);
      ++lines;
    }
    if (lines > 0) throw Fault{cudaErrorAssert, text};
    return Step::done;
  };
}

// Where the index type is the last template argument: h, i or l.
size_t last_template_width(std::string_view name) {
  const char code = name[name.find("EEv") - 1];
  return code == 'h' ? 1 : code == 'i' ? 4 : 8;
}

constexpr const char* kLabelCondition = "t >= 0 && t < n_classes";
constexpr const char* kUnreducedCondition = "cur_target >= 0 && cur_target < n_classes";

Task nll_loss_1d(const Kernel& kernel, dim3, void** arguments) {
  return checking(kernel, {"Loss.cu:191", kLabelCondition, argument<void*>(arguments, 3),
                           last_template_width(kernel.name), 1, argument<int64_t>(arguments, 6),
                           argument<int64_t>(arguments, 7)});
}

Task nll_loss_2d(const Kernel& kernel, dim3, void** arguments) {
  return checking(kernel, {"Loss.cu:245", kLabelCondition, argument<void*>(arguments, 3),
                           last_template_width(kernel.name), argument<int64_t>(arguments, 6),
                           argument<int64_t>(arguments, 8), argument<int64_t>(arguments, 9)});
}

Task nll_loss_unreduced(const Kernel& kernel, dim3, void** arguments) {
  return checking(kernel, {"Loss.cu:175", kUnreducedCondition, argument<void*>(arguments, 2),
                           last_template_width(kernel.name), argument<int64_t>(arguments, 0),
                           argument<int64_t>(arguments, 5), argument<int64_t>(arguments, 6)});
}

Task nll_loss_spatial(const Kernel& kernel, dim3 grid, void** arguments) {
  const int64_t samples = grid.x / argument<int>(arguments, 7);
  return checking(kernel, {"NLLLoss2d.cu:106", kLabelCondition, argument<void*>(arguments, 3), 8,
                           samples * argument<int>(arguments, 6), argument<int>(arguments, 5),
                           argument<int64_t>(arguments, 8)});
}

template <int Dimensions>
struct PackedAccessor {
  const int64_t* data;
  int64_t sizes[Dimensions];
  int64_t strides[Dimensions];
};

Task nll_loss_spatial_unreduced(const Kernel& kernel, dim3, void** arguments) {
  const auto labels = argument<PackedAccessor<3>>(arguments, 2);
  IndexCheck row{"NLLLoss2d.cu:73",
                 kUnreducedCondition,
                 nullptr,
                 8,
                 labels.sizes[2],
                 argument<PackedAccessor<4>>(arguments, 1).sizes[1],
                 argument<int64_t>(arguments, 5)};
  row.stride = labels.strides[2];
  return [&kernel, labels, row]() mutable {
    for (int64_t sample = 0; sample < labels.sizes[0]; ++sample) {
      for (int64_t line = 0; line < labels.sizes[1]; ++line) {
        row.indices = labels.data + sample * labels.strides[0] + line * labels.strides[1];
        checking(kernel, row)();
      }
    }
    return Step::done;
  };
}

Task row_gather(const Kernel& kernel, dim3, void** arguments) {
  IndexCheck check{"IndexKernelUtils.cu:16",
                   "ind >=0 && ind < ind_dim_size && \"vectorized gather kernel index out of bounds\"",
                   argument<void*>(arguments, 2),
                   last_template_width(kernel.name),
                   argument<int>(arguments, 3),
                   argument<int64_t>(arguments, 5)};
  if (argument<bool>(arguments, 8)) check.lowest = -check.limit;
  return checking(kernel, check);
}

struct TensorInfo {
  const void* data;
  uint32_t sizes[25];
  uint32_t strides[25];
  int dimensions;
};

Task select_few(const Kernel& kernel, dim3, void** arguments) {
  // The template arguments are the element type, the index type, and `j` for 32-bit offsets.
  const std::string_view name = kernel.name;
  const size_t offset_type = name.find("jLi", name.find("indexSelectSmallIndex"));
  if (offset_type == std::string_view::npos) return {};
  const auto indices = argument<TensorInfo>(arguments, 2);
  IndexCheck check{"Indexing.cu:1478", "srcIndex < srcSelectDimSize",
                   indices.data,       name[offset_type - 1] == 'i' ? 4U : 8U,
                   indices.sizes[0],   argument<int64_t>(arguments, 6)};
  check.stride = indices.strides[0];
  check.low_half_only = true;
  return checking(kernel, check);
}

}  // namespace

Model assert_model(const char* name) {
  constexpr std::pair<const char*, Model> kModels[] = {
      {"nll_loss_forward_reduce_cuda_kernel_1dI", nll_loss_1d},
      {"nll_loss_forward_reduce_cuda_kernel_2dI", nll_loss_2d},
      {"nll_loss_forward_no_reduce_cuda_kernelI", nll_loss_unreduced},
      {"nll_loss2d_forward_kernelI", nll_loss_spatial},
      {"nll_loss2d_forward_no_reduce_kernelI", nll_loss_spatial_unreduced},
      {"vectorized_gather_kernelI", row_gather},
      {"indexSelectSmallIndexI", select_few},
  };
  for (const auto& [part, model] : kModels) {
    if (std::strstr(name, part) != nullptr) return model;
  }
  return nullptr;
}

std::string assert_text(const char* place, const char* mangled_name, size_t thread, const char* condition) {
  char* demangled = abi::__cxa_demangle(mangled_name, nullptr, nullptr, nullptr);
  std::string function = demangled == nullptr ? mangled_name : demangled;
  std::free(demangled);
  function = function.substr(0, function.find('<'));
  function = function.substr(function.find_last_of(": ") + 1);
  return std::string(place) + ": " + function + ": block: [0,0,0], thread: [" + std::to_string(thread) +
         ",0,0] Assertion `" + condition + "` failed.\n";
}

}  // namespace standin
