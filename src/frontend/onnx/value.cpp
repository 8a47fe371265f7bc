#include "onnx/value.h"

#include <algorithm>

#include "onnx/evaluate.h"

namespace kiln::onnx {

void Origin::add(const Origin& other) {
  steps = std::max(steps, other.steps);
  inputs.insert(other.inputs.begin(), other.inputs.end());
  if (is_unknown()) inputs.clear();
}

Value folded(Value value) {
  constexpr std::int64_t kMaxFolded = 64;  // elements; shapes and paddings have fewer
  if (!value.origin.can_evaluate()) return value;
  if (const std::optional<Elements> elements = evaluate(value.tensor, kMaxFolded)) {
    value.tensor = tensor_of(*elements, value.tensor.shape(), value.tensor.type());
    value.origin = {};
  }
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
