// The library's `attention`, which is one op of the IR.
#include <fmt/core.h>

#include <cmath>

#include "frontend/builder/emitter.h"
#include "frontend/builder/nest.h"
#include "kiln/library.h"

namespace kiln {
namespace {

using frontend::fail;
using frontend::node_of;

// The sum over the last axis of q(row..., d) * k(key..., d).
Scalar query_times_key(const Tensor& q, const Shape& row, const Tensor& k, const Shape& key,
                       DType type) {
  frontend::Nodes operands{node_of(q), node_of(k)};
  for (const Shape* subscripts : {&row, &key}) {
    for (const Index& subscript : *subscripts) operands.push_back(node_of(subscript));
  }
  const auto emit = [type, count = row.size()](frontend::Emitter& out, const ir::Vals& values) {
    ir::Builder& b = out.ir;
    const auto product = [&](ir::Val step) {
      ir::Vals factors;
      for (const std::size_t side : {0, 1}) {
        std::vector<ir::Expr> at = ir::as_exprs(std::span(values).subspan(2 + side * count, count));
        at.emplace_back(step);
        factors.push_back(b.convert(ir::Opcode::fcast, b.read(values[side], at), type));
      }
      return ir::Vals{b.scalar(ir::Opcode::mul, factors)};
    };
    return b.lanes(values[0]->type.shape.back(), {ir::Opcode::add}, {b.real(type, 0)}, product)[0];
  };
  return Scalar(frontend::make_node(frontend::Kind::scalar, type, std::move(operands), emit));
}

// Where the keys or the values of the queries at `batch` lie.
Shape shared_position(const Tensor& q, const Tensor& x, const char* name, Shape batch) {
  for (int axis = 0; axis < std::ssize(batch); ++axis) {
    const Index size = x.size(axis);
    const auto heads = q.size(axis).as_constant();
    if (size.as_constant() == 1) {
      batch[axis] = 0;
    } else if (axis + 1 == std::ssize(batch) && heads && size.as_constant() > 0) {
      if (*heads % *size.as_constant() != 0) {
        fail(fmt::format("{} heads cannot share {} groups of {} equally", *heads,
                         *size.as_constant(), name));
      }
      batch[axis] = batch[axis] / std::max<std::int64_t>(*heads / *size.as_constant(), 1);
    } else {
      require(size == q.size(axis),
              fmt::format("axis {} of the {} must match that of the queries", axis, name));
    }
  }
  return batch;
}

Scalar scale_as(const Operand& scale, DType type) {
  if (!scale.node) return Scalar(frontend::node_as(scale, type));
  if (scale.node->kind == frontend::Kind::tensor)
    fail("the scale must be a number or a scalar, but is a tensor");
  return cast(Scalar(node_of(scale)), type);
}

Shape followed_by(Shape first, const Shape& rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

}  // namespace

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options,
                 Caller at) {
  const frontend::Call call("attention", at);
  if (q.rank() < 2 || k.rank() != q.rank() || v.rank() != q.rank()) {
    fail(fmt::format(
        "the queries, keys and values need one rank of 2 or more, but have {}, {} and {}", q.rank(),
        k.rank(), v.rank()));
  }
  DType wide = f32;
  for (const DType type : {q.type(), k.type(), v.type()}) {
    if (!is_float(type)) fail(fmt::format("not defined for {}", name_of(type)));
    if (type == f64) wide = f64;
  }
  require(q.size(-1) == k.size(-1), "the queries and the keys must have one depth");
  require(k.size(-2) == v.size(-2), "there must be as many values as keys");

  Shape shape = q.shape();
  shape.back() = v.size(-1);
  const frontend::Nest nest(frontend::sizes_of(shape), frontend::sizes_of({k.size(-2)}));
  const Shape loops = nest.indices(-1);
  const Shape batch(loops.begin(), loops.end() - 3);
  const Index& query = loops.end()[-3];
  const Index& column = loops.end()[-2];
  const Index& key = loops.back();
  const Shape position = followed_by(batch, {query, key});

  Scalar score = query_times_key(q, followed_by(batch, {query}), k,
                                 followed_by(shared_position(q, k, "keys", batch), {key}), wide);
  score *= options.scale ? scale_as(*options.scale, wide)
                         : cast(1 / sqrt(cast(Scalar(maximum(q.size(-1), 1)), f64)), wide);
  if (const auto& change = options.score) {
    if (change->indices >= 0 && change->indices != q.rank()) {
      fail(fmt::format("the lambda must take the score and {} indices, but takes {}", q.rank(),
                       change->indices));
    }
    score = Scalar(
        frontend::node_as(call.call_back([&] { return change->call(score, position); }), wide));
  }
  if (options.mask) {
    shape.back() = k.size(-2);
    const Scalar mask = broadcast_to(*options.mask, shape)(position);
    if (!is_float(mask.type()) && mask.type() != i1)
      fail(fmt::format("the mask must be i1 or a float, but is {}", name_of(mask.type())));
    score = mask.type() == i1 ? select(mask, score, -INFINITY) : score + cast(mask, wide);
  }
  if (options.causal) score = select(key <= query + (k.size(-2) - q.size(-2)), score, -INFINITY);

  const Scalar value = v(followed_by(shared_position(q, v, "values", batch), {key, column}));
  return cast(Tensor(nest.attention(node_of(score), node_of(cast(value, wide)))),
              options.type.value_or(q.type()));
}

}  // namespace kiln
