#include "frontend/builder/axes.h"

#include <fmt/core.h>

#include "frontend/builder/call.h"

namespace kiln::frontend {

int resolve_axis(int axis, int rank) {
  if (axis < -rank || axis >= rank)
    fail(fmt::format("a tensor of rank {} has no axis {}", rank, axis));
  return axis < 0 ? axis + rank : axis;
}

std::vector<bool> mark_axes(const Axes& axes, int rank) {
  std::vector<bool> marked(rank);
  for (const int axis : axes) {
    const int resolved = resolve_axis(axis, rank);
    if (marked[resolved]) fail(fmt::format("axis {} is named twice", resolved));
    marked[resolved] = true;
  }
  return marked;
}

Index count_elements(const Shape& shape) {
  Index count = 1;
  for (const Index& size : shape) count *= size;
  return count;
}

Tensor move_axis(const Tensor& x, int from, int to) {
  from = resolve_axis(from, x.rank());
  to = resolve_axis(to, x.rank());
  if (from == to) return x;
  Axes order;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != from) order.push_back(axis);
  }
  order.insert(order.begin() + to, from);
  return transpose(x, order);
}

}  // namespace kiln::frontend
