// Works out a small tensor while reading, as numbers and symbolic sizes.
//
// Exporters compute shapes with ordinary operators: Shape, Gather, Mul, Concat, Where. Evaluating
// what those built, rather than the operators themselves, means that each is written only once.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "ir/scalar.h"
#include "kiln/builder.h"

namespace kiln::onnx {

// An integer or an i1 may be a size.
using Element = std::variant<ir::Scalar, Index>;
using Elements = std::vector<Element>;

// The elements in row-major order. None if the shape is not static, if there are more than `most`,
// or if one cannot be worked out.
std::optional<Elements> evaluate(const Tensor& tensor, std::int64_t most);

// `maximum` and `minimum` of two sizes, but just one of them where the requirements so far say
// which.
Index larger(const Index& a, const Index& b);
Index smaller(const Index& a, const Index& b);

Tensor tensor_of(const Elements& elements, const Shape& shape, DType type);

}  // namespace kiln::onnx
