// The few PyTorch kernels that really run, because programs and set-up code depend on their results.
#include <array>
#include <cstring>
#include <string_view>

#include "device/kernels.h"
#include "device/memory.h"

namespace standin {
namespace {

constexpr std::string_view kFillFunctor = "11FillFunctorI";

size_t mangled_type_width(std::string_view type) {
  constexpr std::pair<std::string_view, size_t> kWidths[] = {
      {"b", 1},
      {"a", 1},
      {"h", 1},
      {"s", 2},
      {"t", 2},
      {"i", 4},
      {"j", 4},
      {"f", 4},
      {"l", 8},
      {"m", 8},
      {"d", 8},
      {"N3c104Half", 2},
      {"N3c108BFloat16", 2},
      {"N3c107complexIf", 8},
      {"N3c107complexId", 16},
  };
  for (const auto& [code, width] : kWidths) {
    if (type.starts_with(code)) return width;
  }
  return 0;
}

// The contiguous elementwise kernels take a count, a functor, and an array of pointers with the output first.
Task fill(const Kernel& kernel, dim3, void** arguments) {
  const std::string_view name = kernel.name;
  const size_t width = mangled_type_width(name.substr(name.find(kFillFunctor) + kFillFunctor.size()));
  std::array<std::byte, 16> value{};
  std::memcpy(value.data(), arguments[1], width);
  return [value, width, count = argument<int>(arguments, 0), output = argument<void*>(arguments, 2)] {
    const size_t size = width * count;
    std::byte* bytes = reach(output, size);
    if (size > 0) std::memcpy(bytes, value.data(), width);
    for (size_t filled = width; filled < size; filled *= 2)
      std::memcpy(bytes + filled, bytes, std::min(filled, size - filled));
    return Step::done;
  };
}

}  // namespace

Model data_model(const char* name) {
  const auto has = [&](std::string_view part) {
    return std::string_view(name).find(part) != std::string_view::npos;
  };
  const bool contiguous =
      has("vectorized_elementwise_kernel") || (has("unrolled_elementwise_kernel") && has("StoreWithoutCast"));
  if (contiguous && has(kFillFunctor)) return fill;
  return nullptr;
}

}  // namespace standin
