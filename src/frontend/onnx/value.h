// What a name in a graph stands for.
#pragma once

#include <memory>
#include <set>
#include <vector>

#include "kiln/ops.h"
#include "onnx/types.h"

namespace kiln::onnx {

// What a value's elements depend on, beside constants and sizes.
struct Origin {
  static constexpr int kMaxSteps = 24;  // so that evaluating a long chain is not quadratic

  static Origin unknown() { return {.steps = kMaxSteps}; }
  bool is_unknown() const { return steps >= kMaxSteps; }
  bool can_evaluate() const { return inputs.empty() && !is_unknown(); }
  void add(const Origin& other);

  std::set<int> inputs = {};  // the model's, by position
  int steps = 0;              // operators since the last value that was evaluated
};

struct Dequantized {
  Tensor integers;
  ops::Quantization quantization;
};

struct Value {
  // An operator's result with no type gets that of its first input of the same `DType`.
  Value(Tensor tensor, Type type = Type::undefined) : tensor(std::move(tensor)), type(type) {}

  bool is_unsigned() const { return onnx::is_unsigned(type); }

  Tensor tensor;
  Type type;
  Origin origin;
  std::shared_ptr<const std::vector<Value>> items;  // of a sequence, which has no tensor
  std::shared_ptr<const Dequantized> dequantized;   // so that a product can use the integers
};

using Values = std::vector<Value>;

// Replaces a small value by its elements, if they can be worked out.
Value folded(Value value);

// The numbers in another type, as Cast gives them without saturating.
Tensor convert(const Value& value, Type type);

// Maps unsigned integers to signed ones in the same order, and back. It leaves other types.
Tensor ordered(const Tensor& tensor, Type type);
inline Tensor ordered(const Value& value) { return ordered(value.tensor, value.type); }

}  // namespace kiln::onnx
