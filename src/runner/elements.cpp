#include "runner/elements.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace kiln::runner {
namespace {

constexpr std::int64_t kPrintedInFull = 1000;
constexpr std::int64_t kEdge = 3;

// Of the floats that are narrower than f64.
struct FloatLayout {
  int fraction_bits;
  int bias;
};

FloatLayout layout_of(DType type) {
  switch (type) {
    case f16: return {10, 15};
    case bf16: return {7, 127};
    case f8E4M3FN: return {3, 7};
    case f8E4M3FNUZ: return {3, 8};
    case f8E5M2: return {2, 15};
    case f8E5M2FNUZ: return {2, 16};
    default: return {23, 127};
  }
}

std::uint64_t sign_bit(DType type) { return std::uint64_t{1} << (8 * size_of(type) - 1); }

// These use the bits of -0 for their one NaN.
bool has_one_zero(DType type) { return type == f8E4M3FNUZ || type == f8E5M2FNUZ; }

std::string format_element(const OwnedTensor& array, std::int64_t offset) {
  const DType type = array.type();
  std::uint64_t bits = 0;
  std::memcpy(&bits, array.data() + offset * size_of(type), size_of(type));
  if (type == i1) return bits != 0 ? "true" : "false";
  if (array.is_unsigned()) return std::to_string(bits);
  if (!is_float(type))
    return std::to_string(static_cast<std::int64_t>((bits ^ sign_bit(type)) - sign_bit(type)));
  const double value = float_from_bits(type, bits);
  return type == f64 ? fmt::to_string(value) : fmt::to_string(static_cast<float>(value));
}

// `position` is the row-major position of this part among those of its depth.
void format_part(const OwnedTensor& array, int axis, std::int64_t position, std::string& text) {
  const Extents& shape = array.shape();
  if (axis == shape.rank()) {
    text += format_element(array, position);
    return;
  }
  const std::int64_t size = shape[axis];
  const std::string separator =
      axis + 1 == shape.rank() ? ", " : ",\n" + std::string(axis + 1, ' ');
  text += '[';
  for (std::int64_t index = 0; index < size; ++index) {
    if (index > 0) text += separator;
    if (index == kEdge && size > 2 * kEdge && shape.count() > kPrintedInFull) {
      text += "..." + separator;
      index = size - kEdge;
    }
    format_part(array, axis + 1, position * size + index, text);
  }
  text += ']';
}

}  // namespace

double float_from_bits(DType type, std::uint64_t bits) {
  if (type == f64) return std::bit_cast<double>(bits);
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  const auto [fraction_bits, bias] = layout_of(type);
  const std::uint64_t magnitude = bits & (sign_bit(type) - 1);
  const std::uint64_t one = std::uint64_t{1} << fraction_bits;
  const double sign = magnitude == bits ? 1 : -1;
  if (has_one_zero(type)) {
    if (bits == sign_bit(type)) return kNan;
  } else if (type == f8E4M3FN) {
    if (magnitude == sign_bit(type) - 1) return kNan;
  } else if (const std::uint64_t infinity = sign_bit(type) - one; magnitude >= infinity) {
    return magnitude == infinity ? sign * std::numeric_limits<double>::infinity() : kNan;
  }
  const auto exponent = static_cast<int>(magnitude / one);
  const auto significand = static_cast<double>(magnitude % one + (exponent > 0 ? one : 0));
  return sign * std::ldexp(significand, std::max(exponent, 1) - bias - fraction_bits);
}

std::uint64_t fraction_to_bits(DType type, double value) {
  if (type == f64) return std::bit_cast<std::uint64_t>(value);
  const auto [fraction_bits, bias] = layout_of(type);
  const int exponent = std::max(std::ilogb(value), 1 - bias);
  // The leading 1 of a normal number carries into the exponent, as does rounding up.
  const std::uint64_t magnitude =
      (static_cast<std::uint64_t>(exponent + bias - 1) << fraction_bits) +
      std::llrint(std::ldexp(std::abs(value), fraction_bits - exponent));
  const bool is_negative = std::signbit(value) && (magnitude != 0 || !has_one_zero(type));
  return magnitude | (is_negative ? sign_bit(type) : 0);
}

std::string format_elements(const OwnedTensor& array) {
  if (array.bytes() == 0) return "[]";
  std::string text;
  format_part(array, 0, 0, text);
  return text;
}

}  // namespace kiln::runner
