// Operations that check the values of a tensor.
#include <string_view>

#include "interpose/kernel.h"

namespace guard {
namespace {

Scan examine_binary_loss(const Tensor& input, const Tensor& target) {
  if (Scan fault = examine(input, &target, scan_unit_interval)) return fault;
  Scan fault = examine(target, &input, scan_unit_interval);
  if (fault) fault->role = FaultRole::kTarget;
  return fault;
}

// The mask is broadcast over the tensor, and selects that many times as much.
Scan examine_mask(const Tensor& target, const Tensor& mask, const Tensor& source) {
  const int64_t mask_size = describe(mask).numel;
  return mask_size == 0
             ? std::nullopt
             : examine(mask, &source, scan_mask, describe(target).numel / mask_size, describe(source).numel);
}

}  // namespace

GUARD_HOOK("values", binary_cross_entropy,
           "_ZN2at6native28binary_cross_entropy_out_cpuERKNS_6TensorES3_RKSt8optionalIS1_ElRS1_", void*,
           const Tensor& input, const Tensor& target, const void* weight, int64_t reduction, void* out) {
  return watch_kernel(
      "binary_cross_entropy", FaultRole::kPrediction, [&] { return examine_binary_loss(input, target); },
      GUARD_REAL(binary_cross_entropy), input, target, weight, reduction, out);
}

GUARD_HOOK("values", multinomial,
           "_ZN2at6native15multinomial_outERKNS_6TensorElbSt8optionalINS_9GeneratorEERS1_", void*,
           const Tensor& weights, int64_t count, bool replacement, void* generator, void* out) {
  return watch_kernel(
      "multinomial", FaultRole::kProbability, [&] { return examine(weights, nullptr, scan_weights); },
      GUARD_REAL(multinomial), weights, count, replacement, generator, out);
}

GUARD_HOOK("values", bernoulli, "_ZN2at6native10bernoulli_ERNS_6TensorERKS1_St8optionalINS_9GeneratorEE",
           void*, void* out, const Tensor& probabilities, void* generator) {
  return watch_kernel(
      "bernoulli", FaultRole::kProbability,
      [&] { return examine(probabilities, nullptr, scan_unit_interval); }, GUARD_REAL(bernoulli), out,
      probabilities, generator);
}

GUARD_HOOK("values", masked_scatter, "_ZN2at6native19masked_scatter__cpuERNS_6TensorERKS1_S4_", void*,
           const Tensor& target, const Tensor& mask, const Tensor& source) {
  return watch_kernel(
      "masked_scatter", FaultRole::kIndex, [&] { return examine_mask(target, mask, source); },
      GUARD_REAL(masked_scatter), target, mask, source);
}

GUARD_HOOK("values", repeat_interleave, "_ZN2at6native21repeat_interleave_cpuERKNS_6TensorESt8optionalIlE",
           Returned, const Tensor& repeats, std::optional<int64_t> output_size) {
  return watch_kernel(
      "repeat_interleave", FaultRole::kIndex,
      [&] { return examine(repeats, nullptr, scan_repeats, output_size); }, GUARD_REAL(repeat_interleave),
      repeats, output_size);
}

GUARD_HOOK("values", assert_async, "_ZN2at6native17_assert_async_cpuERKNS_6TensorE", void,
           const Tensor& condition) {
  watch_kernel(
      "_assert_async", FaultRole::kIndex, [&] { return examine(condition, nullptr, scan_condition); },
      GUARD_REAL(assert_async), condition);
}

GUARD_HOOK("values", assert_async_message,
           "_ZN2at6native21_assert_async_msg_cpuERKNS_6TensorESt17basic_string_viewIcSt11char_traitsIcEE",
           void, const Tensor& condition, std::string_view message) {
  watch_kernel(
      "_assert_async", FaultRole::kIndex, [&] { return examine(condition, nullptr, scan_condition); },
      GUARD_REAL(assert_async_message), condition, message);
}

}  // namespace guard
