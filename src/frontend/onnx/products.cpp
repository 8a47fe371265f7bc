// Matrix products, and the determinant.
#include <cmath>

#include "kiln/control.h"
#include "onnx/operators.h"

namespace kiln::onnx {
namespace {

Tensor swap_last_axes(const Tensor& x) {
  Axes order = axes_from(0, x.rank());
  if (x.rank() >= 2) std::swap(order.end()[-1], order.end()[-2]);
  return transpose(x, order);
}

Tensor scaled(const Tensor& x, double factor) {
  if (factor == 1) return x;
  return is_float(x.type()) ? x * factor : cast(cast(x, f64) * factor, x.type());
}

}  // namespace

Values import_matmul(const Node& node) {
  check_same_types(node, 0, 2);
  const bool is_gemm = node.op == "Gemm";
  if (is_gemm) node.ranked(1, 2);
  const bool transposes[] = {node.flag("transA"), node.flag("transB")};
  const auto operand = [&](int k, const Tensor& x) {
    return transposes[k] ? swap_last_axes(x) : x;
  };

  Tensor y;
  const int rank = node[1].rank();
  const auto a = integer_operand(node.value(0), std::nullopt);
  const auto b = integer_operand(node.value(1), rank - (transposes[1] ? 2 : 1));
  if (a && b && node[0].rank() >= 2 && rank >= 2 && fits_in_i32(operand(1, node[1]).size(-2))) {
    const auto offset = [&](int k, ops::Offset x) {
      x.integers = operand(k, x.integers);
      if (x.zero_point) x.zero_point = operand(k, *x.zero_point);
      return x;
    };
    const Tensor sums = ops::integer_matmul(offset(0, a->offset), offset(1, b->offset));
    y = cast(sums, node[0].type()) * (a->scale * operand(1, b->scale));
  } else {
    y = matmul(operand(0, node[0]), operand(1, node[1]), node[0].type());
  }
  y = scaled(y, node.real("alpha", 1));
  const double beta = node.real("beta", 1);
  if (node.has(2) && beta != 0) y += broadcast_to(scaled(node[2], beta), y.shape());
  return {y};
}

Values import_einsum(const Node& node) {
  check_same_types(node, 0, node.count());
  const std::vector<std::string_view>& equation = node.attribute("equation").strings;
  if (equation.size() != 1) fail("'equation' must be one string");
  std::vector<Tensor> operands;
  for (int k = 0; k < node.count(); ++k) operands.push_back(node[k]);
  return {einsum(equation[0], operands, node[0].type())};
}

Values import_grouped_matmul(const Node& node) {
  const Tensor& x = node.ranked(0, 2);
  const Tensor weights =
      node.flag("transB") ? swap_last_axes(node.ranked(1, 3)) : node.ranked(1, 3);
  const Tensor& groups = node.ranked(2, 2);
  require(x.size(1) == weights.size(1), "the input's rows must be as long as the weights' columns");
  require(x.size(0) == groups.size(0), "each row must have its groups");
  const Tensor y = reduce(
      Combiner::add, {x.size(0), groups.size(1), weights.size(2)}, {x.size(1)},
      [&](Index m, Index s, Index n, Index k) { return x(m, k) * weights(groups(m, s), k, n); });
  return {node.has(3) ? y + gather(node.ranked(3, 2), groups, 0) : y};
}

// Gaussian elimination, with the largest entry of each column as its pivot.
Values import_det(const Node& node) {
  const Shape shape = node[0].shape();
  const Index n = node[0].size(-2);
  require(node[0].size(-1) == n, "the matrices must be square");
  const Shape batch(shape.begin(), shape.end() - 2);
  const Index count = count_elements(batch);
  const auto eliminate = [&](const Index& k, const Tensors& state) {
    const Tensor& a = state[0];
    const Tensor pivots =
        maximum(reduce(Combiner::argmax, {count}, {n},
                       [&](Index b, Index i) { return select(i >= k, abs(a(b, i, k)), -1); }),
                k);
    const auto swapped = [&](const Index& b, const Index& i, const Index& j) {
      return a.at_or({b, select(i == k, pivots(b), select(i == pivots(b), k, i)), j}, 0);
    };
    const Tensor next = generic(a.shape(), [&](Index b, Index i, Index j) {
      const Scalar pivot = swapped(b, k, k);
      return swapped(b, i, j) -
             select(i > k && pivot != 0, swapped(b, i, k) / pivot, 0) * swapped(b, k, j);
    });
    return Tensors{next, generic({count}, [&](Index b) {
                     const Scalar product = state[1](b) * swapped(b, k, k);
                     return select(pivots(b) == k, product, -product);
                   })};
  };
  const Tensors first{reshape(node[0], {count, n, n}), fill({count}, 1, node[0].type())};
  return {reshape(for_loop(n, first, eliminate)[1], batch)};
}

}  // namespace kiln::onnx
