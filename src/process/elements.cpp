#include "process/elements.h"

#include <bit>
#include <cmath>

#include "journal/dtype.h"

namespace guard {
namespace {

template <class T>
T element_at(const TensorData& data, int64_t flat) {
  int64_t offset = 0;
  for (size_t dim = data.sizes.size(); dim-- > 1; flat /= data.sizes[dim])
    offset += flat % data.sizes[dim] * data.strides[dim];
  if (!data.sizes.empty()) offset += flat * data.strides[0];
  return static_cast<const T*>(data.start)[offset];
}

double from_float16(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  double magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 1024, exponent - 25);
  if (exponent == 31) magnitude = fraction == 0 ? HUGE_VAL : std::nan("");
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

}  // namespace

bool is_integer(uint8_t dtype) { return dtype <= kInt64 || dtype == kBool; }

bool is_real(uint8_t dtype) { return (dtype >= kFloat16 && dtype <= kFloat64) || dtype == kBfloat16; }

int64_t integer_at(const TensorData& data, int64_t flat) {
  switch (data.dtype) {
    case kInt64:
      return element_at<int64_t>(data, flat);
    case kInt32:
      return element_at<int32_t>(data, flat);
    case kInt16:
      return element_at<int16_t>(data, flat);
    case kInt8:
      return element_at<int8_t>(data, flat);
    default:
      return element_at<uint8_t>(data, flat);
  }
}

double real_at(const TensorData& data, int64_t flat) {
  switch (data.dtype) {
    case kFloat64:
      return element_at<double>(data, flat);
    case kFloat32:
      return element_at<float>(data, flat);
    case kBfloat16:
      return std::bit_cast<float>(uint32_t{element_at<uint16_t>(data, flat)} << 16);
    default:
      return from_float16(element_at<uint16_t>(data, flat));
  }
}

}  // namespace guard
