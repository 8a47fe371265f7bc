// Operators that draw random numbers.
#include <cmath>

#include "onnx/operators.h"

namespace kiln::onnx {

Values import_random(const Node& node) {
  const bool is_like = node.op.ends_with("Like");
  const Integers sizes = is_like ? Integers() : node.attribute("shape").integers;
  const Shape shape = is_like ? node[0].shape() : Shape(sizes.begin(), sizes.end());
  const Type type = node.type("dtype", is_like ? node.value(0).type : Type::float32);
  if (node.op.starts_with("RandomNormal")) {
    const Tensor normal = ops::random_normal(shape, node.seed(), ops::wide_type(dtype_of(type)));
    return {{normal * node.real("scale", 1) + node.real("mean", 0), type}};
  }
  const Tensor uniform = ops::widen(ops::random_uniform(shape, node.seed(), dtype_of(type)));
  return {{uniform * (node.real("high", 1) - node.real("low", 0)) + node.real("low", 0), type}};
}

Values import_bernoulli(const Node& node) {
  return {{ops::random_uniform(node[0].shape(), node.seed(), node[0].type()) < node[0],
           node.type("dtype", node.value(0).type)}};
}

// The largest score wins, once each has Gumbel noise.
Values import_multinomial(const Node& node) {
  const Tensor scores = ops::unsqueeze(node.ranked(0, 2), {1});
  const Shape shape{scores.size(0), node.integer("sample_size", 1), scores.size(2)};
  const Tensor noise = -log(-log(ops::random_uniform(shape, node.seed(), scores.type())));
  return {{argmax(scores + noise, 2), node.type("dtype", Type::int32)}};
}

Values import_dropout(const Node& node) {
  const Tensor& x = node[0];
  const Type mask_type = node.version < 10 ? node.value(0).type : Type::boolean;
  if (!node.has(2) || node.known(2) == 0) return {x, {fill(x.shape(), true, i1), mask_type}};
  const Scalar ratio = node.has(1) ? cast(node.scalar(1), x.type()) : cast(0.5, x.type());
  const Scalar dropped = select(node.scalar(2), ratio, 0);
  const Tensor is_kept = ops::random_uniform(x.shape(), node.seed(), x.type()) >= dropped;
  return {select(is_kept, x / (1 - dropped), 0), is_kept};
}

}  // namespace kiln::onnx
