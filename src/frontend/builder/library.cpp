// The library's reductions, normalizations and activations. Like all of it, they are written with
// the public builder alone. `Call` only puts the user's line on errors and ops.
#include "kiln/library.h"

#include <fmt/core.h>

#include <numbers>

#include "frontend/builder/axes.h"
#include "frontend/builder/call.h"

namespace kiln {
namespace {

using frontend::Call;
using frontend::count_elements;
using frontend::fail;
using frontend::mark_axes;
using Indices = std::span<const Index>;

// `compute(x)`, in f32 if `x` is a narrower float.
template <class X, class F>
X in_wide_type(const X& x, const F& compute) {
  const DType type = x.type();
  return cast(compute(is_float(type) && size_of(type) < 4 ? cast(x, f32) : x), type);
}

template <class X, class F>
X on_floats(const X& x, const F& compute) {
  if (!is_float(x.type())) fail(fmt::format("expected floats, but got {}", name_of(x.type())));
  return in_wide_type(x, compute);
}

Tensor reduce_axes(Combiner combiner, const Tensor& x, const Axes& axes, bool keepdims) {
  const std::vector<bool> is_reduced = mark_axes(axes, x.rank());
  Shape kept;
  Shape reduced;
  Shape padded;
  for (int axis = 0; axis < x.rank(); ++axis) {
    (is_reduced[axis] ? reduced : kept).push_back(x.size(axis));
    padded.push_back(is_reduced[axis] ? 1 : x.size(axis));
  }
  Tensor result = reduce(combiner, kept, reduced, [&](Indices loops) {
    auto outer = loops.begin();
    auto inner = outer + std::ssize(kept);
    Shape subscripts;
    for (const bool is_inner : is_reduced) subscripts.push_back(is_inner ? *inner++ : *outer++);
    return x(subscripts);
  });
  if (!keepdims) return result;
  return generic(padded, [&](Indices loops) {
    Shape subscripts;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (!is_reduced[axis]) subscripts.push_back(loops[axis]);
    }
    return result(subscripts);
  });
}

Tensor position_of_best(Combiner combiner, const Tensor& x, int axis, bool keepdims) {
  require(x.size(axis) >= 1, fmt::format("axis {} must not be empty", axis));
  // No element wins in a row of the type's worst value, where the first is as good as any.
  return maximum(reduce_axes(combiner, x, {axis}, keepdims), 0);
}

// A weight or bias of a normalization, in the type of `wide`.
Tensor per_column(const Tensor& vector, std::string_view name, const Tensor& x,
                  const Tensor& wide) {
  if (vector.type() != x.type() || vector.rank() != 1) {
    fail(fmt::format("the {} must have rank 1 and type {}, but has rank {} and type {}", name,
                     name_of(x.type()), vector.rank(), name_of(vector.type())));
  }
  require(vector.size(0) == x.size(-1),
          fmt::format("the {} must be as long as the last axis", name));
  return cast(vector, wide.type());
}

// The sum of a constant row may round or overflow, and a normalization would magnify that.
Tensor row_means(const Tensor& x) {
  Shape rows = x.shape();
  rows.back() = 1;
  const Tensor first =
      generic(rows, [&](Indices loops) { return x.at_or({loops.begin(), loops.end()}, 0); });
  const Tensor is_constant = reduce_axes(Combiner::bit_and, x == first, {-1}, true);
  return select(is_constant, first, mean(x, {-1}, true));
}

constexpr auto kSigmoid = [](const auto& x) { return 1 / (1 + exp(-x)); };
constexpr auto kSilu = [](const auto& x) { return x / (1 + exp(-x)); };
constexpr auto kGelu = [](const auto& x) {
  return x * 0.5 * (1 + erf(x * (1 / std::numbers::sqrt2)));
};

template <class X, class F>
X activation(std::string_view name, const F& compute, const X& x, Caller at) {
  const Call call(name, at);
  return on_floats(x, compute);
}

}  // namespace

Tensor sum(const Tensor& x, const Axes& axes, bool keepdims, Caller at) {
  const Call call("sum", at);
  return in_wide_type(
      x, [&](const Tensor& wide) { return reduce_axes(Combiner::add, wide, axes, keepdims); });
}

Tensor mean(const Tensor& x, const Axes& axes, bool keepdims, Caller at) {
  const Call call("mean", at);
  Shape reduced;
  for (const int axis : axes) reduced.push_back(x.size(axis));
  return on_floats(x, [&](const Tensor& wide) {
    return sum(wide, axes, keepdims) / cast(count_elements(reduced), wide.type());
  });
}

Tensor max(const Tensor& x, const Axes& axes, bool keepdims, Caller at) {
  const Call call("max", at);
  return reduce_axes(Combiner::maximum, x, axes, keepdims);
}

Tensor min(const Tensor& x, const Axes& axes, bool keepdims, Caller at) {
  const Call call("min", at);
  return reduce_axes(Combiner::minimum, x, axes, keepdims);
}

Tensor argmax(const Tensor& x, int axis, bool keepdims, Caller at) {
  const Call call("argmax", at);
  return position_of_best(Combiner::argmax, x, axis, keepdims);
}

Tensor argmin(const Tensor& x, int axis, bool keepdims, Caller at) {
  const Call call("argmin", at);
  return position_of_best(Combiner::argmin, x, axis, keepdims);
}

Tensor cumsum(const Tensor& x, int axis, Caller at) {
  const Call call("cumsum", at);
  return in_wide_type(x, [&](const Tensor& wide) {
    // Adding to -0 changes no float.
    const Scalar zero = is_float(wide.type()) ? cast(-0.0, wide.type()) : cast(0, wide.type());
    return scan(wide.shape(), axis, zero,
                [&](const Scalar& total, Indices loops) { return total + wide(loops); });
  });
}

Tensor softmax(const Tensor& x, int axis, Caller at) {
  const Call call("softmax", at);
  return on_floats(x, [&](const Tensor& wide) {
    const Tensor weights = exp(wide - max(wide, {axis}, true));
    return weights / sum(weights, {axis}, true);
  });
}

Tensor log_softmax(const Tensor& x, int axis, Caller at) {
  const Call call("log_softmax", at);
  return on_floats(x, [&](const Tensor& wide) {
    const Tensor shifted = wide - max(wide, {axis}, true);
    // The maximum's own term of 1 stays out of the sum, in which it would swamp tiny ones.
    const Tensor is_largest = shifted == 0;
    const Tensor ties = sum(cast(is_largest, wide.type()), {axis}, true) - 1;
    return shifted - log1p(sum(select(is_largest, 0, exp(shifted)), {axis}, true) + ties);
  });
}

Tensor rms_norm(const Tensor& x, const Tensor& weight, double epsilon, Caller at) {
  const Call call("rms_norm", at);
  return on_floats(x, [&](const Tensor& wide) {
    const Tensor scale = per_column(weight, "weight", x, wide);
    return wide * rsqrt(mean(wide * wide, {-1}, true) + epsilon) * scale;
  });
}

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double epsilon,
                  Caller at) {
  const Call call("layer_norm", at);
  return on_floats(x, [&](const Tensor& wide) {
    const Tensor scale = per_column(weight, "weight", x, wide);
    const Tensor shift = per_column(bias, "bias", x, wide);
    return rms_norm(wide - row_means(wide), scale, epsilon) + shift;
  });
}

Scalar sigmoid(const Scalar& x, Caller at) { return activation("sigmoid", kSigmoid, x, at); }
Tensor sigmoid(const Tensor& x, Caller at) { return activation("sigmoid", kSigmoid, x, at); }
Scalar silu(const Scalar& x, Caller at) { return activation("silu", kSilu, x, at); }
Tensor silu(const Tensor& x, Caller at) { return activation("silu", kSilu, x, at); }
Scalar gelu(const Scalar& x, Caller at) { return activation("gelu", kGelu, x, at); }
Tensor gelu(const Tensor& x, Caller at) { return activation("gelu", kGelu, x, at); }

}  // namespace kiln
