#include "onnx/value.h"

#include <algorithm>

namespace kiln::onnx {

void Origin::add(const Origin& other) {
  steps = std::max(steps, other.steps);
  inputs.insert(other.inputs.begin(), other.inputs.end());
  unknowns.insert(other.unknowns.begin(), other.unknowns.end());
}

Value folded(Value value) {
  constexpr std::int64_t kMaxFolded = 64;  // elements; shapes and paddings have fewer
  constexpr std::size_t kLongestChain = 32;
  Origin& origin = value.origin;
  if (origin.can_evaluate()) {
    const std::optional<Evaluation> found = evaluate(value.tensor, kMaxFolded);
    // A size that may wrap or round is good for a shape, but as data it keeps its own arithmetic.
    if (found && found->is_complete() && found->limits.empty()) {
      value.tensor = tensor_of(found->elements, value.tensor.shape(), value.tensor.type());
      origin = {};
    }
  }
  if (origin.steps + origin.unknowns.size() + origin.inputs.size() > kLongestChain)
    origin = Origin::unknown(value.tensor);
  return value;
}

Tensor convert(const Value& value, Type type) {
  const DType to = dtype_of(type);
  Tensor x = value.tensor;
  if (is_float(x.type()) && is_unsigned(type))
    x = to == i64 ? cast_unsigned(x, i64) : cast(x, to == i32 ? i64 : i32);
  x = value.is_unsigned() ? cast_unsigned(x, to) : cast(x, to);
  const int spare = 8 - bits_of(type);
  if (spare <= 0) return x;
  return is_unsigned(type) ? x & (0xFF >> spare) : x << spare >> spare;
}

Tensor ordered(const Tensor& tensor, Type type) {
  if (!is_unsigned(type)) return tensor;
  return tensor ^ (~std::int64_t{0} << (8 * size_of(tensor.type()) - 1));
}

}  // namespace kiln::onnx
