// The library's functions that move or replace elements.
#include <fmt/core.h>

#include <algorithm>

#include "frontend/builder/axes.h"
#include "frontend/builder/call.h"
#include "kiln/library.h"

namespace kiln {
namespace {

using frontend::Call;
using frontend::count_elements;
using frontend::fail;
using frontend::mark_axes;
using frontend::resolve_axis;
using Indices = std::span<const Index>;

bool is_one(const Index& size) { return size.as_constant() == 1; }

// The shape of gather(x, indices, axis).
Shape gathered_shape(const Tensor& x, const Tensor& indices, int axis) {
  const Shape inserted = indices.shape();
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), inserted.begin(), inserted.end());
  return shape;
}

// Where in `x` a position of that lies.
std::vector<Scalar> gathered_place(const Tensor& indices, int axis, Indices loops) {
  std::vector<Scalar> subscripts(loops.begin(), loops.begin() + axis);
  subscripts.push_back(indices(loops.subspan(axis, indices.rank())));
  subscripts.insert(subscripts.end(), loops.begin() + axis + indices.rank(), loops.end());
  return subscripts;
}

Tensor scatter_along(const Tensor& x, const Tensor& indices, const Tensor& updates, int axis,
                     bool adds, OutOfRange outside) {
  axis = resolve_axis(axis, x.rank());
  const Shape shape = gathered_shape(x, indices, axis);
  const Tensor spread = fill(shape, updates, x.type());
  return scatter(
      x, shape, [&](Indices loops) { return gathered_place(indices, axis, loops); },
      [&](const Scalar& old, Indices loops) { return adds ? old + spread(loops) : spread(loops); },
      outside);
}

Scalar element_or(const Tensor& x, const std::vector<Scalar>& place, const Operand* fill) {
  return fill ? x.at_or({place.begin(), place.end()}, *fill) : x(place);
}

Tensor gather_along(const Tensor& x, const Tensor& indices, int axis, const Operand* fill) {
  axis = resolve_axis(axis, x.rank());
  return generic(gathered_shape(x, indices, axis), [&](Indices loops) {
    return element_or(x, gathered_place(indices, axis, loops), fill);
  });
}

Tensor take_along(const Tensor& x, const Tensor& indices, int axis, const Operand* fill) {
  axis = resolve_axis(axis, x.rank());
  if (indices.rank() != x.rank())
    fail(fmt::format("the indices must have rank {}, but have rank {}", x.rank(), indices.rank()));
  Shape shape = indices.shape();
  for (int k = 0; k < x.rank(); ++k) {
    if (k != axis && !is_one(x.size(k))) shape[k] = x.size(k);
  }
  const Tensor positions = broadcast_to(indices, shape);
  return generic(shape, [&](Indices loops) {
    std::vector<Scalar> subscripts;
    for (int k = 0; k < x.rank(); ++k) subscripts.emplace_back(is_one(x.size(k)) ? 0 : loops[k]);
    subscripts[axis] = positions(loops);
    return element_or(x, subscripts, fill);
  });
}

}  // namespace

Tensor gather(const Tensor& x, const Tensor& indices, int axis, Caller at) {
  const Call call("gather", at);
  return gather_along(x, indices, axis, nullptr);
}

Tensor gather_or(const Tensor& x, const Tensor& indices, int axis, const Operand& fill) {
  const Call call("gather_or", fill.at);
  return gather_along(x, indices, axis, &fill);
}

Tensor take_along_axis(const Tensor& x, const Tensor& indices, int axis, Caller at) {
  const Call call("take_along_axis", at);
  return take_along(x, indices, axis, nullptr);
}

Tensor take_along_axis_or(const Tensor& x, const Tensor& indices, int axis, const Operand& fill) {
  const Call call("take_along_axis_or", fill.at);
  return take_along(x, indices, axis, &fill);
}

Tensor transpose(const Tensor& x, const Axes& order, Caller at) {
  const Call call("transpose", at);
  if (std::ranges::count(mark_axes(order, x.rank()), false) > 0)
    fail(fmt::format("the order must name all {} axes, but names {}", x.rank(), order.size()));
  Shape shape;
  for (const int axis : order) shape.push_back(x.size(axis));
  return generic(shape, [&](Indices loops) {
    Shape subscripts(order.size());
    for (int k = 0; k < x.rank(); ++k) subscripts[resolve_axis(order[k], x.rank())] = loops[k];
    return x(subscripts);
  });
}

Tensor reshape(const Tensor& x, const Shape& shape, Caller at) {
  const Call call("reshape", at);
  const Index count = count_elements(x.shape());
  require(count_elements(shape) == count, "the new shape must keep the number of elements");
  if (std::ranges::equal(shape, x.shape(), frontend::is_same)) return x;
  if (count.as_constant() == 0) return fill(shape, 0, x.type());
  return generic(shape, [&](Indices loops) {
    Index offset = 0;
    for (std::size_t k = 0; k < shape.size(); ++k) offset = offset * shape[k] + loops[k];
    Shape subscripts(x.rank());
    for (int axis = x.rank() - 1; axis >= 0; --axis) {
      subscripts[axis] = axis == 0 ? offset : offset % x.size(axis);
      offset /= x.size(axis);
    }
    return x(subscripts);
  });
}

Tensor broadcast_to(const Tensor& x, const Shape& shape, Caller at) {
  const Call call("broadcast_to", at);
  return fill(shape, x, x.type());
}

Tensor slice(const Tensor& x, int axis, const Index& begin, const Index& end, std::int64_t step,
             Caller at) {
  const Call call("slice", at);
  axis = resolve_axis(axis, x.rank());
  if (step < 1) fail(fmt::format("the step must be positive, but got {}", step));
  Shape shape = x.shape();
  require(begin >= 0, fmt::format("the slice must begin inside axis {}", axis));
  require(begin <= end, "the slice must not begin after its end");
  require(end <= shape[axis], fmt::format("the slice must end inside axis {}", axis));
  shape[axis] = (end - begin + (step - 1)) / step;
  return generic(shape, [&](Indices loops) {
    Shape subscripts(loops.begin(), loops.end());
    subscripts[axis] = begin + loops[axis] * step;
    return x(subscripts);
  });
}

Tensor iota(const Index& size, DType type, Caller at) {
  const Call call("iota", at);
  return generic({size}, [&](const Index& i) { return cast(i, type); });
}

Tensor insert(const Tensor& x, const Tensor& part, int axis, const Index& begin, Caller at) {
  const Call call("insert", at);
  axis = resolve_axis(axis, x.rank());
  if (part.rank() != x.rank())
    fail(fmt::format("the part must have rank {}, but has rank {}", x.rank(), part.rank()));
  for (int k = 0; k < x.rank(); ++k) {
    if (k != axis) require(part.size(k) == x.size(k), fmt::format("the part must fill axis {}", k));
  }
  require(begin >= 0, fmt::format("the part must begin inside axis {}", axis));
  require(begin + part.size(axis) <= x.size(axis),
          fmt::format("the part must end inside axis {}", axis));
  const auto place = [&](Indices loops) {
    std::vector<Scalar> subscripts(loops.begin(), loops.end());
    subscripts[axis] = begin + loops[axis];
    return subscripts;
  };
  return scatter(x, part.shape(), place, [&](const Scalar&, Indices loops) { return part(loops); });
}

Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& updates, int axis, Caller at) {
  return scatter(x, indices, updates, axis, OutOfRange::error, at);
}

Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& updates, int axis,
               OutOfRange outside, Caller at) {
  const Call call("scatter", at);
  return scatter_along(x, indices, updates, axis, /*adds=*/false, outside);
}

Tensor scatter_add(const Tensor& x, const Tensor& indices, const Tensor& updates, int axis,
                   Caller at) {
  return scatter_add(x, indices, updates, axis, OutOfRange::error, at);
}

Tensor scatter_add(const Tensor& x, const Tensor& indices, const Tensor& updates, int axis,
                   OutOfRange outside, Caller at) {
  const Call call("scatter_add", at);
  return scatter_along(x, indices, updates, axis, /*adds=*/true, outside);
}

}  // namespace kiln
