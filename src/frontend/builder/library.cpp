// Written with the public builder alone. `Call` only puts the user's line on errors and ops.
#include "kiln/library.h"

#include <fmt/core.h>

#include <algorithm>
#include <numbers>

#include "frontend/builder/call.h"

namespace kiln {
namespace {

using frontend::Call;
using frontend::fail;
using frontend::resolve_axis;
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

// Which of the axes of a tensor are named.
std::vector<bool> mark_axes(const Axes& axes, int rank) {
  std::vector<bool> marked(rank);
  for (const int axis : axes) {
    const int resolved = resolve_axis(axis, rank);
    if (marked[resolved]) fail(fmt::format("axis {} is named twice", resolved));
    marked[resolved] = true;
  }
  return marked;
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

bool is_one(const Index& size) { return size.as_constant() == 1; }

Index count_elements(const Shape& shape) {
  Index count = 1;
  for (const Index& size : shape) count *= size;
  return count;
}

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
                     bool adds) {
  axis = resolve_axis(axis, x.rank());
  const Shape shape = gathered_shape(x, indices, axis);
  const Tensor spread = fill(shape, updates, x.type());
  return scatter(
      x, shape, [&](Indices loops) { return gathered_place(indices, axis, loops); },
      [&](const Scalar& old, Indices loops) { return adds ? old + spread(loops) : spread(loops); });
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
    return shifted - log(sum(exp(shifted), {axis}, true));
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
    return rms_norm(wide - mean(wide, {-1}, true), scale, epsilon) + shift;
  });
}

Tensor gather(const Tensor& x, const Tensor& indices, int axis, Caller at) {
  const Call call("gather", at);
  axis = resolve_axis(axis, x.rank());
  return generic(gathered_shape(x, indices, axis),
                 [&](Indices loops) { return x(gathered_place(indices, axis, loops)); });
}

Tensor take_along_axis(const Tensor& x, const Tensor& indices, int axis, Caller at) {
  const Call call("take_along_axis", at);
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
    return x(subscripts);
  });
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
  const Call call("scatter", at);
  return scatter_along(x, indices, updates, axis, /*adds=*/false);
}

Tensor scatter_add(const Tensor& x, const Tensor& indices, const Tensor& updates, int axis,
                   Caller at) {
  const Call call("scatter_add", at);
  return scatter_along(x, indices, updates, axis, /*adds=*/true);
}

Scalar sigmoid(const Scalar& x, Caller at) { return activation("sigmoid", kSigmoid, x, at); }
Tensor sigmoid(const Tensor& x, Caller at) { return activation("sigmoid", kSigmoid, x, at); }
Scalar silu(const Scalar& x, Caller at) { return activation("silu", kSilu, x, at); }
Tensor silu(const Tensor& x, Caller at) { return activation("silu", kSilu, x, at); }
Scalar gelu(const Scalar& x, Caller at) { return activation("gelu", kGelu, x, at); }
Tensor gelu(const Tensor& x, Caller at) { return activation("gelu", kGelu, x, at); }

}  // namespace kiln
