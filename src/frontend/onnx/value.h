// What a name in a graph stands for.
#pragma once

#include <memory>
#include <set>
#include <vector>

#include "kiln/ops.h"
#include "onnx/evaluate.h"
#include "onnx/types.h"

namespace kiln::onnx {

// What a value's elements depend on, beside constants and sizes.
struct Origin {
  // Of a tensor that is not looked into: what most operators give, and the state of a loop.
  static Origin unknown(const Tensor& tensor) { return {.unknowns = {frontend::node_of(tensor)}}; }

  bool can_evaluate() const { return inputs.empty() && unknowns.empty(); }
  void add(const Origin& other);

  std::set<int> inputs = {};  // the model's, by position
  Unknowns unknowns = {};
  int steps = 0;  // operators since the last value that was evaluated, or is unknown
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

// Replaces a small value by its elements, if they can be worked out. At the end of a long chain it
// becomes unknown instead, so that evaluating a model is not quadratic.
Value folded(Value value);

// The numbers in another type, as Cast gives them without saturating.
Tensor convert(const Value& value, Type type);

// Maps unsigned integers to signed ones in the same order, and back. It leaves other types.
Tensor ordered(const Tensor& tensor, Type type);
inline Tensor ordered(const Value& value) { return ordered(value.tensor, value.type); }

}  // namespace kiln::onnx
