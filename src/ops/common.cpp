#include "ops/common.h"

#include <fmt/core.h>

#include <algorithm>

namespace kiln::ops {

void expect_rank(const Tensor& x, int rank, std::string_view name) {
  if (x.rank() != rank)
    fail(fmt::format("the {} must have rank {}, but has rank {}", name, rank, x.rank()));
}

void expect_floats(const Tensor& x, std::string_view name) {
  if (!is_float(x.type()))
    fail(fmt::format("the {} must hold floats, but holds {}", name, name_of(x.type())));
}

Axes axes_from(int first, int rank) {
  Axes axes;
  for (int axis = first; axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

Shape joined(Indices first, Indices second) {
  Shape all(first.begin(), first.end());
  all.insert(all.end(), second.begin(), second.end());
  return all;
}

Shape replaced(Indices subscripts, int axis, const Index& subscript) {
  Shape all(subscripts.begin(), subscripts.end());
  all[axis] = subscript;
  return all;
}

Tensor along(const Tensor& vector, int axis, int rank) {
  expect_rank(vector, 1, "vector");
  axis = resolve_axis(axis, rank);
  return generic(replaced(Shape(rank, 1), axis, vector.size(0)),
                 [&](Indices loops) { return vector(loops[axis]); });
}

Shape unravel(Index offset, const Shape& shape) {
  Shape subscripts(shape.size());
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
    const Index size = shape[axis].as_constant() == 0 ? 1 : shape[axis];
    subscripts[axis] = axis == 0 ? offset : offset % size;
    offset /= size;
  }
  return subscripts;
}

Index ravel(Indices subscripts, const Shape& shape) {
  Index offset = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    offset = offset * shape[axis] + subscripts[axis];
  return offset;
}

Window complete(Window window, int spatial_axes) {
  if (spatial_axes < 1) fail("the input needs a batch, channels and at least one spatial axis");
  const auto fill_in = [&](auto& list, int usual, std::string_view name) {
    if (list.empty()) list.assign(spatial_axes, usual);
    if (std::ssize(list) == spatial_axes) return;
    fail(fmt::format("the {} must have an entry for each of the {} spatial axes, but have {}", name,
                     spatial_axes, list.size()));
  };
  fill_in(window.strides, 1, "strides");
  fill_in(window.dilations, 1, "dilations");
  fill_in(window.before, 0, "paddings");
  fill_in(window.after, 0, "paddings");
  if (std::ranges::min(window.strides) < 1 || std::ranges::min(window.dilations) < 1)
    fail("strides and dilations must be positive");
  return window;
}

Shape count_windows(const Tensor& x, const Window& window, const Shape& taps, bool ceil_mode) {
  Shape counts;
  for (int axis = 0; axis < std::ssize(taps); ++axis) {
    const Index reach = x.size(axis + 2) + window.before[axis];
    const std::int64_t stride = window.strides[axis];
    const Index room = reach + window.after[axis] - span_of(window, axis, taps[axis]) +
                       (ceil_mode ? stride - 1 : 0);
    require(taps[axis] >= 1, "a window needs a tap along each axis");
    require(room >= 0, fmt::format("the window must fit in axis {} and its padding", axis + 2));
    counts.push_back((ceil_mode ? minimum(room, reach - 1) : room) / stride + 1);
  }
  return counts;
}

Shape tap_position(const Window& window, Indices place, Indices tap) {
  Shape position;
  for (std::size_t axis = 0; axis < tap.size(); ++axis) {
    position.push_back(place[axis] * window.strides[axis] + tap[axis] * window.dilations[axis] -
                       window.before[axis]);
  }
  return position;
}

}  // namespace kiln::ops
