// Works out a small tensor while reading, as numbers and symbolic sizes.
//
// Exporters compute shapes with ordinary operators: Shape, Gather, Mul, Concat, Where. Evaluating
// what those built, rather than the operators themselves, means that each is written only once.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <utility>
#include <variant>
#include <vector>

#include "frontend/builder/node.h"
#include "ir/scalar.h"
#include "kiln/builder.h"

namespace kiln::onnx {

// Unknown, a number or, for an integer or an i1, a size.
using Element = std::variant<std::monostate, ir::Scalar, Index>;
using Elements = std::vector<Element>;
using Unknowns = std::set<frontend::NodeRef>;

struct Evaluation {
  bool is_complete() const;

  Elements elements;  // in row-major order

  // They are right only if each of these sizes is at most its limit in magnitude, since it passes
  // through an i32 or a float.
  std::vector<std::pair<Index, std::int64_t>> limits;
};

// None if the shape is not static, or has over `most` elements. It does not look into `unknowns`.
std::optional<Evaluation> evaluate(const Tensor& tensor, std::int64_t most,
                                   const Unknowns& unknowns = {});

// Whether the formula is short enough to build on.
bool is_short(const ir::Expr& size);

// `maximum` and `minimum` of two sizes, but just one of them where the requirements so far say
// which.
Index larger(const Index& a, const Index& b);
Index smaller(const Index& a, const Index& b);

Tensor tensor_of(const Elements& elements, const Shape& shape, DType type);

}  // namespace kiln::onnx
