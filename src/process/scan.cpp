#include "process/scan.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "process/elements.h"

namespace guard {
namespace {

template <class Number>
Number number_at(const TensorData& data, int64_t flat) {
  if constexpr (std::is_same_v<Number, double>) {
    return real_at(data, flat);
  } else {
    return integer_at(data, flat);
  }
}

int64_t row_length(const TensorData& data) { return data.sizes.empty() ? 1 : data.sizes.back(); }

// `is_bad` gets each value and its flat position.
template <class Number, class Predicate>
Scan scan_elements(const TensorData& data, FaultRule rule, Predicate is_bad,
                   std::optional<Number> ignored = {}) {
  constexpr bool kReal = std::is_same_v<Number, double>;
  if (kReal ? !is_real(data.dtype) : !is_integer(data.dtype)) return std::nullopt;
  Fault fault{.rule = rule, .is_real = kReal};
  Number smallest = std::numeric_limits<Number>::max();
  Number largest = std::numeric_limits<Number>::lowest();
  for (int64_t flat = 0; flat < data.numel; ++flat) {
    const auto value = number_at<Number>(data, flat);
    if (value == ignored) continue;
    if (std::isnan(value)) {
      ++fault.nan_count;
    } else {
      smallest = std::min(smallest, value);
      largest = std::max(largest, value);
    }
    if (!is_bad(value, flat)) continue;
    if (fault.count++ == 0) {
      fault.flat_position = flat;
      fault.value = std::bit_cast<RawNumber>(value);
    }
    if (flat / row_length(data) == fault.flat_position / row_length(data)) ++fault.row_count;
  }
  if (fault.count == 0) return std::nullopt;
  fault.smallest = std::bit_cast<RawNumber>(smallest);
  fault.largest = std::bit_cast<RawNumber>(largest);
  fault.window_size = static_cast<uint8_t>(std::min<int64_t>(Fault::kWindow, data.numel));
  fault.window_start =
      std::clamp<int64_t>(fault.flat_position - Fault::kWindow / 2, 0, data.numel - fault.window_size);
  for (int i = 0; i < fault.window_size; ++i) {
    fault.window[i] = std::bit_cast<RawNumber>(number_at<Number>(data, fault.window_start + i));
  }
  return fault;
}

// A long run up to exactly one past the bound is not chance. Padding may come before it.
bool counts_up_to(const TensorData& data, const Fault& fault) {
  constexpr int64_t kConvincingRun = 6;
  if (fault.value <= fault.max || fault.value - 1 != fault.max ||
      fault.flat_position % row_length(data) < kConvincingRun)
    return false;
  for (int64_t back = 1; back <= kConvincingRun; ++back) {
    if (integer_at(data, fault.flat_position - back) != fault.value - back) return false;
  }
  return true;
}

// For Fault::count_start. Padding on the left may hold the value just below the first position, and so seem
// to be part of the count. Only its repetition gives it away, so a count from 1 is not clear.
uint8_t start_of_count(const TensorData& data, const Fault& fault) {
  const int64_t row_start = fault.flat_position - fault.flat_position % row_length(data);
  int64_t flat = fault.flat_position;
  int64_t first = fault.value;
  for (; flat > row_start && integer_at(data, flat - 1) == first - 1; --flat) --first;
  if (first == 1 && flat > row_start && integer_at(data, flat - 1) == 1) first = 2;
  // Any other start may be the continuation of a sequence.
  return first == 0 || first == 2 ? first + 1 : 0;
}

Fault fault_of_total(FaultRule rule, int64_t total, int64_t min, int64_t max) {
  return {.count = 1, .min = min, .max = max, .value = total, .rule = rule};
}

Scan scan_range(const TensorData& data, int64_t min, int64_t max, std::optional<int64_t> ignored) {
  Scan fault = scan_elements<int64_t>(
      data, FaultRule::kIndexRange,
      [&](int64_t value, int64_t /*flat*/) { return value < min || value > max; }, ignored);
  if (!fault) return fault;
  fault->min = min;
  fault->max = max;
  fault->has_ignore_index = ignored ? 1 : 0;
  fault->ignore_index = ignored.value_or(0);
  fault->counts_upwards = counts_up_to(data, *fault) ? 1 : 0;
  if (fault->counts_upwards != 0) fault->count_start = start_of_count(data, *fault);
  return fault;
}

// The kernel reads the offsets from `first_read` to just before `end_read`, and starts the first bag at 0.
Scan scan_offsets(const TensorData& data, int64_t first_read, int64_t end_read, int64_t index_count) {
  const auto least = [&](int64_t flat) {
    return flat <= first_read ? 0 : std::clamp<int64_t>(integer_at(data, flat - 1), 0, index_count);
  };
  const auto most = [&](int64_t flat) { return flat == 0 ? 0 : index_count; };
  Scan fault = scan_elements<int64_t>(data, FaultRule::kOffsetOrder, [&](int64_t value, int64_t flat) {
    return flat >= first_read && flat < end_read && (value < least(flat) || value > most(flat));
  });
  if (!fault) return fault;
  fault->min = least(fault->flat_position);
  fault->max = most(fault->flat_position);
  return fault;
}

Scan scan_unit_interval(const TensorData& data) {
  Scan fault = scan_elements<double>(data, FaultRule::kUnitInterval, [](double value, int64_t /*flat*/) {
    return std::isnan(value) || value < 0 || value > 1;
  });
  if (fault) fault->max = 1;
  return fault;
}

Scan scan_weights(const TensorData& data) {
  if (Scan fault = scan_elements<double>(data, FaultRule::kWeight, [](double value, int64_t /*flat*/) {
        return !std::isfinite(value) || value < 0;
      })) {
    return fault;
  }
  bool row_is_empty = false;
  return scan_elements<double>(data, FaultRule::kWeightSum, [&](double /*value*/, int64_t flat) {
    if (flat % row_length(data) == 0) {
      row_is_empty = true;
      for (int64_t i = 0; i < row_length(data) && row_is_empty; ++i)
        row_is_empty = real_at(data, flat + i) == 0;
    }
    return row_is_empty;
  });
}

Scan scan_mask(const TensorData& data, int64_t copies, int64_t source_size) {
  if (!is_integer(data.dtype)) return std::nullopt;
  int64_t selected = 0;
  for (int64_t flat = 0; flat < data.numel; ++flat) selected += integer_at(data, flat) != 0 ? copies : 0;
  if (selected <= source_size) return std::nullopt;
  return fault_of_total(FaultRule::kMaskCount, selected, 0, source_size);
}

Scan scan_repeats(const TensorData& data, std::optional<int64_t> output_size) {
  uint64_t total = 0;
  Scan fault = scan_elements<int64_t>(data, FaultRule::kNegativeRepeat, [&](int64_t value, int64_t /*flat*/) {
    total += value;
    return value < 0;
  });
  if (fault || !is_integer(data.dtype) || !output_size || static_cast<int64_t>(total) == *output_size)
    return fault;
  return fault_of_total(FaultRule::kRepeatSum, static_cast<int64_t>(total), *output_size, *output_size);
}

Scan scan_condition(const TensorData& data) {
  if (data.numel != 1) return std::nullopt;
  const bool is_zero =
      is_integer(data.dtype) ? integer_at(data, 0) == 0 : is_real(data.dtype) && real_at(data, 0) == 0;
  return is_zero ? Scan(fault_of_total(FaultRule::kAssertion, 0, 0, 0)) : std::nullopt;
}

Scan scan_by_rule(const Demand& demand, const TensorData& data) {
  switch (demand.rule) {
    case FaultRule::kOffsetOrder:
      return scan_offsets(data, demand.min, demand.special.value_or(data.numel), demand.max);
    case FaultRule::kUnitInterval:
      return scan_unit_interval(data);
    case FaultRule::kWeight:
      return scan_weights(data);
    case FaultRule::kMaskCount:
      return scan_mask(data, demand.min, demand.max);
    case FaultRule::kNegativeRepeat:
      return scan_repeats(data, demand.special);
    case FaultRule::kAssertion:
      return scan_condition(data);
    default:
      return scan_range(data, demand.min, demand.max, demand.special);
  }
}

}  // namespace

Scan scan(const Demand& demand, const TensorData& data) {
  Scan fault = scan_by_rule(demand, data);
  if (!fault) return fault;
  // With no bound given, as for one_hot, the largest value sets it.
  if (demand.max == INT64_MAX) fault->max = std::max<int64_t>(fault->largest, 0);
  fault->role = demand.role;
  fault->dim = demand.dim;
  fault->subject = demand.subject;
  fault->unflattened = demand.unflattened;
  fault->other = demand.other;
  return fault;
}

}  // namespace guard
