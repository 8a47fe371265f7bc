// Concatenation, padding, and axes of size 1.
#include <fmt/core.h>

#include <algorithm>

#include "ops/common.h"

namespace kiln::ops {
namespace {

// The element at `loops` of parts laid end to end from `start`. Halving keeps the selects shallow.
Scalar joined_element(std::span<const Tensor> parts, int axis, const Index& start, Indices loops) {
  if (parts.size() == 1) return parts[0](replaced(loops, axis, loops[axis] - start));
  const auto first = parts.first(parts.size() / 2);
  Index middle = start;
  for (const Tensor& part : first) middle += part.size(axis);
  return select(loops[axis] < middle, joined_element(first, axis, start, loops),
                joined_element(parts.subspan(first.size()), axis, middle, loops));
}

Shape padded_shape(const Tensor& x, const Shape& before, const Shape& after) {
  if (std::ssize(before) != x.rank() || std::ssize(after) != x.rank()) {
    fail(fmt::format("the paddings must have {} entries each, but have {} and {}", x.rank(),
                     before.size(), after.size()));
  }
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) shape[axis] += before[axis] + after[axis];
  return shape;
}

bool is_at_most(const Index& a, const Index& b) { return maximum(a - b, 0).as_constant() == 0; }

// The element of an axis that stands at `place`, which lies at most `reach` outside it.
Index fold_back(Index place, const Index& size, const Index& reach, Border border) {
  if (border == Border::edge) return clamp(place, 0, size - 1);
  if (border == Border::wrap) return place % maximum(size, 1);
  const Index period = 2 * size - 2;
  place = is_at_most(reach, size - 1) ? maximum(place, -place) : place % maximum(period, 1);
  return minimum(place, period - place);
}

}  // namespace

Tensor concat(const std::vector<Tensor>& parts, int axis, Caller at) {
  const Call call("concat", at);
  if (parts.empty()) fail("there is nothing to join");
  Shape shape = parts[0].shape();
  axis = resolve_axis(axis, parts[0].rank());
  shape[axis] = 0;
  std::vector<Tensor> filled;
  for (const Tensor& part : parts) {
    expect_rank(part, parts[0].rank(), "next part");
    if (part.type() != parts[0].type())
      fail(fmt::format("the parts are {} and {}", name_of(parts[0].type()), name_of(part.type())));
    for (int k = 0; k < part.rank(); ++k) {
      if (k == axis) continue;
      require(part.size(k) == shape[k], fmt::format("the parts must agree in axis {}", k));
      if (part.size(k).as_constant()) shape[k] = part.size(k);
    }
    shape[axis] += part.size(axis);
    if (part.size(axis).as_constant() != 0) filled.push_back(part);
  }
  if (filled.empty()) return parts[0];
  return generic(shape, [&](Indices loops) { return joined_element(filled, axis, 0, loops); });
}

Tensor flip(const Tensor& x, int axis, Caller at) {
  const Call call("flip", at);
  axis = resolve_axis(axis, x.rank());
  return generic(x.shape(), [&](Indices loops) {
    return x(replaced(loops, axis, x.size(axis) - 1 - loops[axis]));
  });
}

Tensor unsqueeze(const Tensor& x, const Axes& axes, Caller at) {
  const Call call("unsqueeze", at);
  const std::vector<bool> is_new =
      frontend::mark_axes(axes, x.rank() + static_cast<int>(axes.size()));
  Shape shape;
  int next = 0;
  for (const bool is_added : is_new) shape.push_back(is_added ? 1 : x.size(next++));
  return generic(shape, [&](Indices loops) {
    Shape subscripts;
    for (std::size_t axis = 0; axis < loops.size(); ++axis) {
      if (!is_new[axis]) subscripts.push_back(loops[axis]);
    }
    return x(subscripts);
  });
}

Tensor squeeze(const Tensor& x, const Axes& axes, Caller at) {
  const Call call("squeeze", at);
  const std::vector<bool> is_dropped = frontend::mark_axes(axes, x.rank());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!is_dropped[axis]) shape.push_back(x.size(axis));
    if (is_dropped[axis]) require(x.size(axis) == 1, fmt::format("axis {} must have size 1", axis));
  }
  return generic(shape, [&](Indices loops) {
    Shape subscripts;
    auto next = loops.begin();
    for (const bool is_gone : is_dropped) subscripts.push_back(is_gone ? 0 : *next++);
    return x(subscripts);
  });
}

Tensor pad(const Tensor& x, const Shape& before, const Shape& after, const Operand& value) {
  const Call call("pad", value.at);
  return generic(padded_shape(x, before, after), [&](Indices loops) {
    std::vector<Operand> subscripts;
    for (int axis = 0; axis < x.rank(); ++axis) subscripts.emplace_back(loops[axis] - before[axis]);
    return x.at_or(subscripts, value);
  });
}

Tensor pad(const Tensor& x, const Shape& before, const Shape& after, Border border, Caller at) {
  const Call call("pad", at);
  const Shape shape = padded_shape(x, before, after);
  Tensor result = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    // What a negative padding cuts off is not there to be repeated.
    const Index size = x.size(axis) - maximum(-before[axis], 0) - maximum(-after[axis], 0);
    const Index cut = maximum(-before[axis], 0);
    const Index reach = maximum(maximum(before[axis], after[axis]), 0);
    require(minimum(reach, 1) <= size, fmt::format("axis {} has no element to repeat", axis));
    // The inside has a read of its own, which vectorizes.
    result = generic(replaced(result.shape(), axis, shape[axis]), [&](Indices loops) {
      const Index place = loops[axis] - before[axis] - cut;
      const auto at = [&](const Index& k) { return result(replaced(loops, axis, cut + k)); };
      if (reach.as_constant() == 0) return at(place);
      const Shape inside = replaced(loops, axis, cut + place);
      return select(place >= 0 && place < size, result.at_or({inside.begin(), inside.end()}, 0),
                    at(fold_back(place, size, reach, border)));
    });
  }
  return result;
}

}  // namespace kiln::ops
