// Common tensor functions, each written with builder.h and so fused like a user's own.
//
// A negative axis counts from the end. Floats narrower than f32 are computed in f32 and rounded
// once, to the type that came in.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "kiln/builder.h"

namespace kiln {

using Axes = std::vector<int>;

// ---- Reductions. With `keepdims`, a reduced axis stays, with size 1. ----

// Over no elements: 0, NaN, and the type's least and greatest values. Integers sum in their own
// type.
Tensor sum(const Tensor& x, const Axes& axes, bool keepdims = false, Caller at = Caller::current());
Tensor mean(const Tensor& x, const Axes& axes, bool keepdims = false,
            Caller at = Caller::current());
Tensor max(const Tensor& x, const Axes& axes, bool keepdims = false, Caller at = Caller::current());
Tensor min(const Tensor& x, const Axes& axes, bool keepdims = false, Caller at = Caller::current());

// The i64 position of the first best element. The axis must not be empty. With a NaN, it is some
// valid position.
Tensor argmax(const Tensor& x, int axis, bool keepdims = false, Caller at = Caller::current());
Tensor argmin(const Tensor& x, int axis, bool keepdims = false, Caller at = Caller::current());

// The sum of the elements up to and including each position along the axis.
Tensor cumsum(const Tensor& x, int axis, Caller at = Caller::current());

// ---- Products ----
//
// The operands have one type. Integers narrower than i32 are summed in i32, which is then the
// result's type. `type` asks for another result, and widens the sums if it is wider than they are.

// As in NumPy: the axes before the last two broadcast, and either operand may be a vector.
Tensor matmul(const Tensor& a, const Tensor& b, std::optional<DType> type = std::nullopt,
              Caller at = Caller::current());

// result(i..., n) = bias(n) + the sum over k of x(i..., k) * weight(n, k)
// `bias` has the type of `x` or of the sums.
Tensor linear(const Tensor& x, const Tensor& weight, std::optional<DType> type = std::nullopt,
              Caller at = Caller::current());
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias,
              std::optional<DType> type = std::nullopt, Caller at = Caller::current());

// NumPy's notation, as in einsum("bmk,bnk->bmn", {q, k}). Only `...` broadcasts. It is one sum,
// however many operands, so write a chain of matrices as several calls.
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands,
              std::optional<DType> type = std::nullopt, Caller at = Caller::current());

// ---- Attention ----

struct AttentionOptions {
  // A number or a scalar. The default is 1 / sqrt(depth).
  std::optional<Operand> scale = std::nullopt;

  // Changes each scaled score: (Scalar score, Index batch..., Index head, Index query, Index key).
  // Giving -infinity removes the position.
  std::optional<detail::Lambda<Scalar, Scalar>> score = std::nullopt;

  // Broadcasts to [batch..., heads, queries, keys]. An i1 keeps where it is true; a float is added.
  std::optional<Tensor> mask = std::nullopt;

  // The last query sees every key, the one before it all but the last key, and so on.
  bool causal = false;

  // Of the result. The default is that of the queries.
  std::optional<DType> type = std::nullopt;
};

// softmax(score(q * transposed k * scale) + mask) * v, for
//   q: [batch..., heads, queries, depth]   k: [batch..., groups, keys, depth]
//                                          v: [batch..., groups, keys, width]
// Consecutive heads share a group if both counts are static, and a static 1 in a batch axis of `k`
// or `v` stretches. With rank 2 there is one head. A query that sees no key gives zeros. The three
// may be of different float types. A float mask is added after `score`.
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v,
                 const AttentionOptions& options = {}, Caller at = Caller::current());

// ---- Normalization ----

// A row of -inf gives NaN.
Tensor softmax(const Tensor& x, int axis = -1, Caller at = Caller::current());
Tensor log_softmax(const Tensor& x, int axis = -1, Caller at = Caller::current());

// Over the last axis. `weight` and `bias` are vectors of its size, with the type of `x`. The
// `layer_norm` of a constant row is exactly `bias`.
Tensor rms_norm(const Tensor& x, const Tensor& weight, double epsilon = 1e-5,
                Caller at = Caller::current());
Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double epsilon = 1e-5,
                  Caller at = Caller::current());

// ---- Moving elements. An index that is out of range, or negative, ends the call. ----

// result(a..., i..., b...) = x(a..., indices(i...), b...)
Tensor gather(const Tensor& x, const Tensor& indices, int axis, Caller at = Caller::current());

// result(a..., i, b...) = x(a..., indices(a..., i, b...), b...). The other axes broadcast.
Tensor take_along_axis(const Tensor& x, const Tensor& indices, int axis,
                       Caller at = Caller::current());

// The same two, but such an index gives `fill`.
Tensor gather_or(const Tensor& x, const Tensor& indices, int axis, const Operand& fill);
Tensor take_along_axis_or(const Tensor& x, const Tensor& indices, int axis, const Operand& fill);

// Axis k of the result is axis `order[k]` of `x`.
Tensor transpose(const Tensor& x, const Axes& order, Caller at = Caller::current());

// Write every size: there is no -1.
Tensor reshape(const Tensor& x, const Shape& shape, Caller at = Caller::current());
Tensor broadcast_to(const Tensor& x, const Shape& shape, Caller at = Caller::current());

// Every `step`th element of [begin, end), which must lie inside the axis.
Tensor slice(const Tensor& x, int axis, const Index& begin, const Index& end, std::int64_t step = 1,
             Caller at = Caller::current());

// 0, 1 ... size - 1
Tensor iota(const Index& size, DType type = i64, Caller at = Caller::current());

// ---- Replacing elements. Each gives a new tensor, but copies `x` only where it has to. ----

// `x`, with `part` in place of its slice from `begin` on, which must lie inside the axis.
Tensor insert(const Tensor& x, const Tensor& part, int axis, const Index& begin,
              Caller at = Caller::current());

// The reverse of `gather`: result(a..., indices(i...), b...) = updates(a..., i..., b...), which
// broadcasts. Of equal indices the last wins.
Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& updates, int axis,
               Caller at = Caller::current());
Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& updates, int axis,
               OutOfRange outside, Caller at = Caller::current());

// The same, but each update is added, in order.
Tensor scatter_add(const Tensor& x, const Tensor& indices, const Tensor& updates, int axis,
                   Caller at = Caller::current());
Tensor scatter_add(const Tensor& x, const Tensor& indices, const Tensor& updates, int axis,
                   OutOfRange outside, Caller at = Caller::current());

// ---- Tiles, for data that is stored or exchanged in them. `matmul` needs no packing. ----

// A packed tensor has an outer axis for each plain axis, which counts its tiles or its elements,
// and then an inner axis for each of `axes`.
struct Tiling {
  Axes axes;        // the plain axes that are cut into tiles
  Shape tiles;      // a positive size for each
  Axes order = {};  // the plain axis of each outer one; empty keeps them in place
};

// The tiles must divide their axes, unless `padding`, a number or a scalar, fills the last ones.
Tensor pack(const Tensor& x, const Tiling& tiling, Caller at = Caller::current());
Tensor pack(const Tensor& x, const Tiling& tiling, const Operand& padding);

// The plain tensor of this shape, which must need exactly so many tiles. Any padding is dropped.
Tensor unpack(const Tensor& packed, const Tiling& tiling, const Shape& shape,
              Caller at = Caller::current());

// ---- Elementwise, on a Scalar or a Tensor ----

template <detail::Handle X, class Low, class High>
  requires detail::Operands<X, Low, High>
detail::Widest<X, Low, High> clamp(const X& x, const Low& low, const High& high,
                                   Caller at = Caller::current()) {
  return minimum(maximum(x, low, at), high, at);
}

template <detail::Handle X>
X relu(const X& x, Caller at = Caller::current()) {
  return maximum(x, 0, at);
}

Scalar sigmoid(const Scalar& x, Caller at = Caller::current());
Tensor sigmoid(const Tensor& x, Caller at = Caller::current());
Scalar silu(const Scalar& x, Caller at = Caller::current());
Tensor silu(const Tensor& x, Caller at = Caller::current());

// The exact form, with `erf`.
Scalar gelu(const Scalar& x, Caller at = Caller::current());
Tensor gelu(const Tensor& x, Caller at = Caller::current());

}  // namespace kiln
