// The few PyTorch kernels that really run, because programs and set-up code depend on their results.
#include <array>
#include <cstdlib>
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

// Object collectives compare, add up and concatenate their sizes on the device.
Task compare_integers(const Kernel&, dim3, void** arguments) {
  enum Relation { at_least, greater, at_most, less };
  return [count = argument<int>(arguments, 0), relation = argument<Relation>(arguments, 1),
          data = argument<std::array<void*, 3>>(arguments, 2)] {
    auto* output = reinterpret_cast<bool*>(reach(data[0], count));
    const auto* left = reinterpret_cast<const int64_t*>(reach(data[1], count * sizeof(int64_t)));
    const auto* right = reinterpret_cast<const int64_t*>(reach(data[2], count * sizeof(int64_t)));
    for (int index = 0; index < count; ++index) {
      const bool if_equal = relation == at_least || relation == at_most;
      output[index] =
          left[index] == right[index] ? if_equal : (left[index] > right[index]) == (relation <= greater);
    }
    return Step::done;
  };
}

Task adding(int count, void* output, const void* left, const void* right, uint64_t factor,
            uint64_t constant) {
  return [=] {
    const auto values = [&](const void* address) {
      return reinterpret_cast<uint64_t*>(reach(address, count * sizeof factor));
    };
    uint64_t* sums = values(output);
    const uint64_t* plain = left == nullptr ? nullptr : values(left);
    const uint64_t* scaled = right == nullptr ? nullptr : values(right);
    for (int index = 0; index < count; ++index) {
      sums[index] = (plain == nullptr ? constant : plain[index]) +
                    factor * (scaled == nullptr ? constant : scaled[index]);
    }
    return Step::done;
  };
}

Task add_integers(const Kernel&, dim3, void** arguments) {
  const auto [output, left, right] = argument<std::array<void*, 3>>(arguments, 2);
  return adding(argument<int>(arguments, 0), output, left, right, argument<uint64_t>(arguments, 1), 0);
}

Task add_integer_constant(const Kernel& kernel, dim3, void** arguments) {
  const auto [constant, factor] = argument<std::array<uint64_t, 2>>(arguments, 1);
  const auto [output, input] = argument<std::array<void*, 2>>(arguments, 2);
  const bool on_left = std::strstr(kernel.name, "OnSelf") != nullptr;
  return adding(argument<int>(arguments, 0), output, on_left ? input : nullptr, on_left ? nullptr : input,
                factor, constant);
}

template <int Operands>
struct OffsetCalculator {
  int dimensions;
  uint32_t dividers[25][3];
  uint32_t byte_strides[25][Operands];
};

// What the lambda in gpu_kernel_impl_nocast captures. Only integers are copied, since they may be indices.
struct StridedCopy {
  OffsetCalculator<2> offsets;
  char* output;
  const char* input;
};

template <class Integer>
Task copy_strided(const Kernel&, dim3, void** arguments) {
  return [count = argument<int>(arguments, 0), copy = argument<StridedCopy>(arguments, 1)] {
    for (int index = 0; index < count; ++index) {
      size_t to = 0;
      size_t from = 0;
      size_t rest = index;
      for (int dimension = 0; dimension < copy.offsets.dimensions; ++dimension) {
        const size_t size = copy.offsets.dividers[dimension][0];
        to += rest % size * copy.offsets.byte_strides[dimension][0];
        from += rest % size * copy.offsets.byte_strides[dimension][1];
        rest /= size;
      }
      std::memcpy(reach(copy.output + to, sizeof(Integer)), reach(copy.input + from, sizeof(Integer)),
                  sizeof(Integer));
    }
    return Step::done;
  };
}

Task count_up(const Kernel&, dim3, void** arguments) {
  struct Range {
    int64_t start, step;
  };
  return [count = argument<int>(arguments, 0), range = argument<Range>(arguments, 1),
          output = argument<void*>(arguments, 2)] {
    auto* values = reinterpret_cast<int64_t*>(reach(output, count * sizeof(int64_t)));
    for (int index = 0; index < count; ++index) values[index] = range.start + index * range.step;
    return Step::done;
  };
}

// The start of ReduceOp in ATen/native/cuda/Reduce.cuh.
struct IntegerReduction {
  int64_t functor, identity;
  int element_bytes, inputs, outputs, launch_shape[13];
  OffsetCalculator<1> input_offsets;
  OffsetCalculator<2> output_offsets;
  const char* input;
  void* output;
};

Task sum_integers(const Kernel&, dim3, void** arguments) {
  const auto sum = argument<IntegerReduction>(arguments, 0);
  if (sum.outputs != 1 || sum.input_offsets.dimensions > 1) return {};
  return [count = sum.inputs, stride = size_t{sum.input_offsets.byte_strides[0][0]}, input = sum.input,
          output = sum.output] {
    uint64_t total = 0;
    for (int index = 0; index < count; ++index)
      total += *reinterpret_cast<uint64_t*>(reach(input + index * stride, sizeof total));
    std::memcpy(reach(output, sizeof total), &total, sizeof total);
    return Step::done;
  };
}

// The start of CatArrInputTensorMetadata for contiguous inputs, in ATen/native/cuda/Shape.cu.
struct ConcatenatedInputs {
  static constexpr int kMost = 128;
  const void* data[kMost];
  uint32_t first_row[kMost];
  uint32_t rows[kMost];
  uint32_t elements[kMost];
};
constexpr std::string_view kOpaqueType = "10OpaqueTypeILj";

Task concatenate(const Kernel& kernel, dim3 grid, void** arguments) {
  if (argument<int>(arguments, 3) != 0) return {};
  const size_t width =
      std::strtoul(std::strstr(kernel.name, kOpaqueType.data()) + kOpaqueType.size(), nullptr, 10);
  return [width, count = grid.y, output = argument<char*>(arguments, 0),
          inputs = argument<ConcatenatedInputs>(arguments, 1)] {
    for (unsigned input = 0; input < count; ++input) {
      const size_t size = width * inputs.elements[input];
      if (size == 0) continue;
      std::memcpy(reach(output + size / inputs.rows[input] * inputs.first_row[input], size),
                  reach(inputs.data[input], size), size);
    }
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
  if (contiguous && has("14CompareFunctorIlEESt5arrayIPcLm3E")) return compare_integers;
  if (contiguous && has("CUDAFunctor_addIlE")) return add_integers;
  if (contiguous && (has("CUDAFunctorOnSelf_addIlE") || has("CUDAFunctorOnOther_addIlE")))
    return add_integer_constant;
  const bool strided_copy = has("gpu_kernel_impl_nocastIZZZNS0_23direct_copy_kernel_cuda");
  if (strided_copy && has("clEvEUllE_")) return copy_strided<int64_t>;
  if (strided_copy && has("clEvEUliE_")) return copy_strided<int32_t>;
  // The lambdas of a dtype switch are numbered, and int64's is the fourth.
  if (has("with_indexIiZZZN2at6native15arange_cuda_out") && has("UlvE2_clEv")) return count_up;
  if (has("reduce_kernel") && has("11sum_functorIlllE")) return sum_integers;
  if (has("CatArrayBatchedCopy") && has(kOpaqueType) && has("ELi128ELi1E")) return concatenate;
  return nullptr;
}

}  // namespace standin
