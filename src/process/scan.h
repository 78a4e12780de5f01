// Searches an argument that PyTorch has rejected for the values that it must have objected to.
// Each function fills in what the data shows, and leaves the operation and the place to its caller.
#pragma once

#include "process/tensor.h"

namespace guard {

using Scan = std::optional<Fault>;

Scan scan_range(const TensorData& data, int64_t min, int64_t max, std::optional<int64_t> ignored = {});
Scan scan_offsets(const TensorData& data, int64_t index_count);
Scan scan_unit_interval(const TensorData& data);
Scan scan_weights(const TensorData& data);
Scan scan_mask(const TensorData& data, int64_t copies, int64_t source_size);
Scan scan_repeats(const TensorData& data, std::optional<int64_t> output_size);
Scan scan_condition(const TensorData& data);

}  // namespace guard
