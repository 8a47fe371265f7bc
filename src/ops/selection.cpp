// Operators that pick out some elements, so that the size of their result depends on the data.
#include <cmath>

#include "kiln/control.h"
#include "ops/common.h"

namespace kiln::ops {
namespace {

// The subscripts in `shape` of each row-major offset, along a first axis.
Tensor subscripts_of(const Tensor& offsets, const Shape& shape) {
  std::vector<Tensor> rows{fill({0, offsets.size(0)}, 0, i64)};
  Tensor rest = offsets;
  for (auto size = shape.rbegin(); size != shape.rend(); ++size) {
    const Index divisor = maximum(*size, 1);
    rows.insert(rows.begin(), unsqueeze(rest % divisor, {0}));
    rest /= divisor;
  }
  return concat(rows, 0);
}

// `items`, in the stable order of their keys. NaNs come last.
Tensor sorted_by(const Tensor& keys, const Tensor& items) {
  return sort({keys, items}, 0, [](std::span<const Scalar> a, std::span<const Scalar> b) {
    return a[0] < b[0] || (a[0] == a[0] && b[0] != b[0]);  // NOLINT: a test for NaN
  })[1];
}

// The permutation that undoes `order`.
Tensor inverse_of(const Tensor& order) {
  return scatter(fill(order.shape(), 0, i64), order, iota(order.size(0)), 0, OutOfRange::skip);
}

Scalar overlap_of(const Tensor& boxes, const Index& image, const Scalar& a, const Scalar& b) {
  Scalar shared = cast(1, boxes.type());
  Scalar areas[] = {shared, shared};
  for (const int axis : {0, 1}) {
    Scalar low[2];
    Scalar high[2];
    for (const int k : {0, 1}) {
      const auto corner = [&](int which) { return boxes.at_or({image, k == 0 ? a : b, which}, 0); };
      low[k] = minimum(corner(axis), corner(axis + 2));
      high[k] = maximum(corner(axis), corner(axis + 2));
      areas[k] *= high[k] - low[k];
    }
    shared *= maximum(minimum(high[0], high[1]) - maximum(low[0], low[1]), 0);
  }
  return shared / (areas[0] + areas[1] - shared);
}

}  // namespace

Tensor positions_of(Builder& builder, const Tensor& mask, Caller at) {
  const Call call("positions_of", at);
  expect_rank(mask, 1, "mask");
  const Tensor ones = cast(cast(mask, i1), i64);
  const Index count = maximum(builder.size_from(sum(ones, {0})), 0);
  const Tensor places = select(ones == 1, cumsum(ones, 0) - 1, -1);
  return scatter(fill({count}, 0, i64), places, iota(mask.size(0)), 0, OutOfRange::skip);
}

Tensor nonzero(Builder& builder, const Tensor& x, Caller at) {
  const Call call("nonzero", at);
  const Tensor flat = flattened(cast(x, i1));
  return subscripts_of(positions_of(builder, flat), x.shape());
}

Unique unique_rows(Builder& builder, const Tensor& rows, bool sorted, Caller at) {
  const Call call("unique_rows", at);
  expect_rank(rows, 2, "input");
  const Tensor keys = rows.type() == i1 ? cast(rows, i8) : widen(rows);
  const Index count = rows.size(0);
  const Index columns = rows.size(1);
  // A stable sort by each column, from the last to the first, orders whole rows.
  const Tensor order = for_loop(columns, {iota(count)}, [&](const Index& k, const Tensors& state) {
    const Tensor column =
        generic({count}, [&](Index i) { return keys.at_or({state[0](i), columns - 1 - k}, 0); });
    return Tensors{sorted_by(column, state[0])};
  })[0];
  const Tensor is_new =
      reduce(Combiner::bit_or, {count}, {columns}, iota(count) == 0, [&](Index i, Index j) {
        const Scalar a = keys.at_or({order(i), j}, 0);
        const Scalar b = keys.at_or({order.at_or({i - 1}, 0), j}, 0);
        return a != b && (a == a || b == b);  // NOLINT: NaNs are alike
      });
  const Tensor starts = positions_of(builder, is_new);
  const Tensor first = gather_or(order, starts, 0, 0);
  const Tensor inverse = gather_or(cumsum(cast(is_new, i64), 0) - 1, inverse_of(order), 0, 0);
  const Tensor counts =
      generic(starts.shape(), [&](Index i) { return starts.at_or({i + 1}, count) - starts(i); });
  if (sorted) return {first, inverse, counts};
  const Tensor by_first = sorted_by(first, iota(first.size(0)));
  return {gather_or(first, by_first, 0, 0), gather_or(inverse_of(by_first), inverse, 0, 0),
          gather_or(counts, by_first, 0, 0)};
}

// Each round keeps every class's best box, and strikes out those that it overlaps.
Tensor non_max_suppression(Builder& builder, const Tensor& boxes, const Tensor& scores,
                           const Index& most, const Scalar& overlap, Caller at) {
  const Call call("non_max_suppression", at);
  expect_rank(boxes, 3, "boxes");
  expect_rank(scores, 3, "scores");
  expect_floats(boxes, "boxes");
  expect_floats(scores, "scores");
  require(boxes.size(0) == scores.size(0), "the boxes and the scores must have one batch");
  require(boxes.size(1) == scores.size(2), "there must be a score for each box");
  require(boxes.size(2) == 4, "a box must have four coordinates");
  const Tensor corners = widen(boxes);
  const Shape shape = scores.shape();
  const Shape kept_shape = replaced(shape, 2, clamp(most, 0, shape[2]));

  // The state is the round, the scores that are left, and the boxes that are kept or else -1.
  const Tensor kept = while_loop(
      {fill({}, 0, i64), widen(scores), fill(kept_shape, -1, i64)},
      [&](const Tensors& state) {
        return state[0] < kept_shape[2] && max(state[1] > -INFINITY, {0, 1, 2});
      },
      [&](const Tensors& state) {
        const Tensor& left = state[1];
        const Tensor best = reduce(Combiner::argmax, {shape[0], shape[1]}, {shape[2]},
                                   [&](Indices loops) { return left(loops); });
        const Tensor next = generic(shape, [&](Index image, Index kind, Index box) {
          const Scalar winner = best(image, kind);
          const Scalar is_out = winner == box || overlap_of(corners, image, winner, box) >
                                                     cast(overlap, corners.type());
          return select(is_out, -INFINITY, left(image, kind, box));
        });
        return Tensors{state[0] + 1, next,
                       select(iota(kept_shape[2]) == state[0], unsqueeze(best, {2}), state[2])};
      })[2];

  const Tensor flat = flattened(kept);
  const Tensor offsets = positions_of(builder, flat >= 0);
  const Tensor owners = slice(subscripts_of(offsets, kept_shape), 0, 0, 2);
  return transpose(concat({owners, unsqueeze(gather_or(flat, offsets, 0, 0), {0})}, 0), {1, 0});
}

}  // namespace kiln::ops
