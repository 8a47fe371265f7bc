// The functions of kiln/library.h, except the elementwise ones.
#include "kiln/library.h"

#include <nanobind/stl/string_view.h>

#include "lambdas.h"
#include "site.h"

namespace kiln::python {
namespace {

void bind_reductions(nb::module_& m) {
  const auto over_axes = [&](const char* name, decltype(&sum) function, const char* doc) {
    define(m, name, function, "x"_a, "axes"_a, "keepdims"_a = false, doc);
  };
  over_axes("sum", sum, "The sum over `axes`. With `keepdims` they stay, with size 1.");
  over_axes("mean", mean, "The mean over `axes`.");
  over_axes("max", max, "The largest over `axes`.");
  over_axes("min", min, "The smallest over `axes`.");
  define(m, "argmax", argmax, "x"_a, "axis"_a, "keepdims"_a = false,
         "The i64 position of the first largest element.");
  define(m, "argmin", argmin, "x"_a, "axis"_a, "keepdims"_a = false,
         "The i64 position of the first smallest element.");
  define(m, "cumsum", cumsum, "x"_a, "axis"_a, "The sums up to and including each position.");
}

void bind_products(nb::module_& m) {
  define(m, "matmul", matmul, "a"_a, "b"_a, "type"_a = nb::none(),
         "As in NumPy. `type` is that of the result.");
  define(
      m, "linear",
      [](const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
         std::optional<DType> type) {
        return bias ? linear(x, weight, *bias, type) : linear(x, weight, type);
      },
      "x"_a, "weight"_a, "bias"_a = nb::none(), "type"_a = nb::none(),
      "result[i..., n] = bias[n] + the sum over k of x[i..., k] * weight[n, k]");
  define(m, "einsum", einsum, "equation"_a, "operands"_a, "type"_a = nb::none(),
         "NumPy's notation. It is one sum, however many operands.");
  define(
      m, "attention",
      [](const Tensor& q, const Tensor& k, const Tensor& v, const std::optional<Operand>& scale,
         const std::optional<ScalarFunction>& score, const std::optional<Tensor>& mask, bool causal,
         std::optional<DType> type) {
        AttentionOptions options{.scale = scale, .mask = mask, .causal = causal, .type = type};
        if (score) options.score = loop_body<Scalar, Scalar>(*score);
        return attention(q, k, v, options);
      },
      "q"_a, "k"_a, "v"_a, "scale"_a = nb::none(), "score"_a = nb::none(), "mask"_a = nb::none(),
      "causal"_a = false, "type"_a = nb::none(),
      "softmax(score(q @ k.T * scale) + mask) @ v, for [batch..., heads, positions, depth].\n\n"
      "score(s, batch..., head, query, key) changes each scaled score. An i1 mask keeps where it "
      "is true. With `causal`, the last query sees every key.");
}

void bind_normalization(nb::module_& m) {
  define(m, "softmax", softmax, "x"_a, "axis"_a = -1, "exp(x) / sum(exp(x)), without overflow.");
  define(m, "log_softmax", log_softmax, "x"_a, "axis"_a = -1, "The logarithm of `softmax`.");
  define(m, "rms_norm", rms_norm, "x"_a, "weight"_a, "epsilon"_a = 1e-5,
         "Divides by the root mean square of the last axis, and scales.");
  define(m, "layer_norm", layer_norm, "x"_a, "weight"_a, "bias"_a, "epsilon"_a = 1e-5,
         "Standardizes the last axis, and then scales and shifts.");
}

void bind_moving(nb::module_& m) {
  define(m, "gather", gather, "x"_a, "indices"_a, "axis"_a,
         "result[a..., i..., b...] = x[a..., indices[i...], b...]");
  define(m, "take_along_axis", take_along_axis, "x"_a, "indices"_a, "axis"_a,
         "result[a..., i, b...] = x[a..., indices[a..., i, b...], b...]");
  define(m, "gather_or", gather_or, "x"_a, "indices"_a, "axis"_a, "fill"_a,
         "`gather`, but an index that is out of range gives `fill`.");
  define(m, "take_along_axis_or", take_along_axis_or, "x"_a, "indices"_a, "axis"_a, "fill"_a,
         "`take_along_axis`, but an index that is out of range gives `fill`.");
  define(m, "transpose", transpose, "x"_a, "order"_a, "Axis k of the result is `order[k]` of `x`.");
  define(m, "reshape", reshape, "x"_a, "shape"_a, "The same elements, in row-major order.");
  define(m, "broadcast_to", broadcast_to, "x"_a, "shape"_a, "As in NumPy.");
  define(m, "slice", slice, "x"_a, "axis"_a, "begin"_a, "end"_a, "step"_a = 1,
         "Every `step`th element of [begin, end), which must lie inside the axis.");
  define(m, "iota", iota, "size"_a, "type"_a.sig("i64") = i64, "0, 1 ... size - 1");
  define(m, "insert", insert, "x"_a, "part"_a, "axis"_a, "begin"_a,
         "`x`, with `part` in place of its slice from `begin` on.");
  define(
      m, "scatter_along",
      [](const Tensor& x, const Tensor& indices, const Tensor& updates, int axis, bool add,
         bool skip) {
        const OutOfRange outside = skip ? OutOfRange::skip : OutOfRange::error;
        return add ? scatter_add(x, indices, updates, axis, outside)
                   : scatter(x, indices, updates, axis, outside);
      },
      "x"_a, "indices"_a, "updates"_a, "axis"_a, "add"_a = false, "skip"_a = false,
      "The reverse of `gather`. Of equal indices the last wins, unless they `add`.");
  define(
      m, "pack",
      [](const Tensor& x, const Axes& axes, const Shape& tiles, const Axes& order,
         const std::optional<Operand>& padding) {
        const Tiling tiling{axes, tiles, order};
        return padding ? pack(x, tiling, *padding) : pack(x, tiling);
      },
      "x"_a, "axes"_a, "tiles"_a, "order"_a = nb::tuple(), "padding"_a = nb::none(),
      "Cuts `axes` into `tiles`, which become the last axes. `order` permutes the others.");
  define(
      m, "unpack",
      [](const Tensor& packed, const Axes& axes, const Shape& tiles, const Shape& shape,
         const Axes& order) { return unpack(packed, {axes, tiles, order}, shape); },
      "packed"_a, "axes"_a, "tiles"_a, "shape"_a, "order"_a = nb::tuple(),
      "The reverse of `pack`: the plain tensor of this shape.");
}

}  // namespace

void bind_library(nb::module_& m) {
  bind_reductions(m);
  bind_products(m);
  bind_normalization(m);
  bind_moving(m);
}

}  // namespace kiln::python
