#include "runtime/plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace kiln::runtime {
namespace {

std::string spell(DType type, bool is_unsigned) {
  std::string name(name_of(type));
  if (is_unsigned) name[0] = 'u';
  return name;
}

}  // namespace

std::int64_t evaluate(Instruction::Code code, std::int64_t lhs, std::int64_t rhs) {
  using enum Instruction::Code;
  if (lhs == kOverflow || rhs == kOverflow)
    return code == multiply && (lhs == 0 || rhs == 0) ? 0 : kOverflow;
  std::int64_t result = 0;
  switch (code) {
    case add: return __builtin_add_overflow(lhs, rhs, &result) ? kOverflow : result;
    case multiply: return __builtin_mul_overflow(lhs, rhs, &result) ? kOverflow : result;
    case min: return std::min(lhs, rhs);
    case max: return std::max(lhs, rhs);
    default: break;
  }
  if (rhs != 0) result = lhs / rhs;
  std::int64_t rest = lhs - result * rhs;
  if (rhs != 0 && rest != 0 && (rest < 0) != (rhs < 0)) {
    --result;
    rest += rhs;
  }
  return code == floordiv ? result : rest;
}

Error Assertion::failure(std::int64_t stray_index, std::int64_t size) const {
  return {Error::Kind::assertion,
          index ? fmt::format("{}: the index is {}, but the size is {}", message, stray_index, size)
                : message,
          location};
}

std::string describe(const Signature::Parameter& tensor) {
  std::vector<std::string_view> sizes;
  for (const Signature::Axis& axis : tensor.shape) sizes.push_back(axis.text);
  return fmt::format("{}[{}]", spell(tensor.type, tensor.is_unsigned), fmt::join(sizes, ", "));
}

std::string describe(DType type, const Extents& shape, bool is_unsigned) {
  return fmt::format("{}[{}]", spell(type, is_unsigned),
                     fmt::join(shape.begin(), shape.end(), ", "));
}

bool has_computed_shape(const Signature& signature) {
  return std::ranges::any_of(signature.outputs, [](const Signature::Parameter& output) {
    return std::ranges::any_of(output.shape, &Signature::Axis::is_computed);
  });
}

}  // namespace kiln::runtime
