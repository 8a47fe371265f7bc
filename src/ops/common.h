// What the operators share.
#pragma once

#include <span>
#include <string_view>

#include "frontend/builder/axes.h"
#include "frontend/builder/call.h"
#include "kiln/ops.h"

namespace kiln::ops {

using frontend::Call;
using frontend::count_elements;
using frontend::fail;
using frontend::is_same;
using frontend::resolve_axis;
using Indices = std::span<const Index>;

// The type in which an operator computes: f32 for a narrower float.
constexpr DType wide_type(DType type) { return is_float(type) && size_of(type) < 4 ? f32 : type; }
inline Tensor widen(const Tensor& x) { return cast(x, wide_type(x.type())); }

// Throws unless `x`, which messages call `name`, is such.
void expect_rank(const Tensor& x, int rank, std::string_view name);
void expect_floats(const Tensor& x, std::string_view name);

inline bool has_one_element(const Tensor& x) {
  return count_elements(x.shape()).as_constant() == 1;
}
inline Tensor flattened(const Tensor& x) { return reshape(x, {count_elements(x.shape())}); }

Axes axes_from(int first, int rank);  // first, first + 1 ... rank - 1
Shape joined(Indices first, Indices second);
Shape replaced(Indices subscripts, int axis, const Index& subscript);

// A vector as a tensor of `rank` axes, all others of size 1.
Tensor along(const Tensor& vector, int axis, int rank);

// The subscripts of the element at a row-major offset, and back.
Shape unravel(Index offset, const Shape& shape);
Index ravel(Indices subscripts, const Shape& shape);

// A `Window` with every entry, checked.
Window complete(Window window, int spatial_axes);

// How far apart a window's first and last taps are, plus one.
inline Index span_of(const Window& window, int axis, const Index& taps) {
  return (taps - 1) * window.dilations[axis] + 1;
}

// How many windows fit along each spatial axis of `x`.
Shape count_windows(const Tensor& x, const Window& window, const Shape& taps, bool ceil_mode);

// A convolution of `x` that has the rank-0 tensor `padding` around it, or else zeros.
Tensor padded_convolution(const Tensor& x, const Tensor& weight, const ConvolutionOptions& options,
                          const std::optional<Tensor>& padding);

// The spatial subscripts of a tap of the window at `place`.
Shape tap_position(const Window& window, Indices place, Indices tap);

}  // namespace kiln::ops
