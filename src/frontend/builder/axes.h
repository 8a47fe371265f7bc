// Axes and shapes, as a user names them. Errors are those of the current call.
#pragma once

#include <vector>

#include "kiln/library.h"

namespace kiln::frontend {

// `axis` in [0, rank), where -1 is the last.
int resolve_axis(int axis, int rank);

// Which of the axes of a tensor are named.
std::vector<bool> mark_axes(const Axes& axes, int rank);

Index count_elements(const Shape& shape);

// Whether they are equal in every call, as far as their form shows.
inline bool is_same(const Index& a, const Index& b) { return (a - b).as_constant() == 0; }

// `x` with its axis `from` at `to`, and the others in their order.
Tensor move_axis(const Tensor& x, int from, int to);

// As `Builder::assert_that`, in the builder that the i1 tensor belongs to.
void assert_that(const Tensor& each, const std::string& message);

}  // namespace kiln::frontend
