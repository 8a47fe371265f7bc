// The submodule kiln.ops.
#include "kiln/ops.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "choice.h"
#include "lambdas.h"
#include "site.h"

namespace kiln::python {
namespace {

using namespace ops;
using MaybeTensor = std::optional<Tensor>;

void bind_joining(nb::module_& m) {
  define(m, "concat", concat, "parts"_a, "axis"_a, "Joins tensors along an axis.");
  define(m, "flip", flip, "x"_a, "axis"_a, "Reverses an axis.");
  define(m, "unsqueeze", unsqueeze, "x"_a, "axes"_a, "Adds axes of size 1, counted in the result.");
  define(m, "squeeze", squeeze, "x"_a, "axes"_a, "Drops axes of size 1.");
  define(
      m, "pad",
      [](const Tensor& x, const Shape& before, const Shape& after, const Operand& value) {
        return pad(x, before, after, value);
      },
      "x"_a, "before"_a, "after"_a, "value"_a = 0,
      "Adds elements before and after each axis. A negative number removes some.");
  define(
      m, "pad_border",
      [](const Tensor& x, const Shape& before, const Shape& after, const std::string& border) {
        return pad(x, before, after, choice_of<Border>(border, {"edge", "reflect", "wrap"}));
      },
      "x"_a, "before"_a, "after"_a, "border"_a,
      "`pad` with the tensor's own elements. `border` is 'edge', 'reflect' or 'wrap'.");
}

// `function` takes the two operands and their options.
template <class Factor = Tensor, class Function>
void define_convolution(nb::module_& m, const char* name, Function function, const char* doc) {
  define(
      m, name,
      [function](const Factor& x, const Factor& weight, const Integers& strides,
                 const Integers& dilations, const Shape& before, const Shape& after,
                 std::int64_t groups, const MaybeTensor& bias) {
        return function(x, weight, {{strides, dilations, before, after}, groups, bias}, {});
      },
      "x"_a, "weight"_a, "strides"_a = nb::tuple(), "dilations"_a = nb::tuple(),
      "before"_a = nb::tuple(), "after"_a = nb::tuple(), "groups"_a = 1, "bias"_a = nb::none(),
      doc);
}

// `function` takes the image, its options and then `Own...`, which `extras` name.
template <class... Own, class Function, class... Extras>
void define_pool(nb::module_& m, const char* name, Function function, const Extras&... extras) {
  define(
      m, name,
      [function](const Tensor& x, const Integers& taps, const Integers& strides,
                 const Integers& dilations, const Shape& before, const Shape& after, bool ceil_mode,
                 Own... own) {
        return function(x, {taps, {strides, dilations, before, after}, ceil_mode}, own..., {});
      },
      "x"_a, "taps"_a, "strides"_a = nb::tuple(), "dilations"_a = nb::tuple(),
      "before"_a = nb::tuple(), "after"_a = nb::tuple(), "ceil_mode"_a = false, extras...);
}

void bind_windows(nb::module_& m) {
  define_convolution(m, "convolution", convolution,
                     "`weight` is [filters, channels / groups, taps...].");
  define_convolution(m, "transposed_convolution", transposed_convolution,
                     "`weight` is [channels, filters / groups, taps...]. The padding is cut from "
                     "the result.");
  define_pool(m, "max_pool", max_pool, "The largest element of each window.");
  define_pool(m, "sum_pool", sum_pool, "The sum of each window.");
  define_pool<bool>(m, "average_pool", average_pool, "counts_padding"_a = false,
                    "The mean of each window.");
  define_pool(m, "max_pool_places", max_pool_places,
              "Where each window has its first maximum: i64 coordinates for each spatial axis.");
}

Filter filter_named(const std::string& name) {
  return choice_of<Filter>(name, {"nearest", "linear", "cubic"});
}

void bind_resizing(nb::module_& m) {
  nb::class_<Resampling>(m, "Resampling",
                         "Element i of a resized axis lies at (step * i + offset) / divisor in the "
                         "original.\n\nThe scale, which only antialiasing needs, is target / "
                         "source.")
      .def(nb::init<int, Index, Index, Index, Index, Index, Index>(), "axis"_a, "size"_a,
           "step"_a = 1, "offset"_a = 0, "divisor"_a = 1, "source"_a = 1, "target"_a = 1)
      .def_ro("axis", &Resampling::axis)
      .def_ro("size", &Resampling::size)
      .def_ro("step", &Resampling::step)
      .def_ro("offset", &Resampling::offset)
      .def_ro("divisor", &Resampling::divisor)
      .def_ro("source", &Resampling::from)
      .def_ro("target", &Resampling::to);
  define(m, "align_edges", align_edges, "x"_a, "axis"_a, "size"_a,
         "The resampling at which the images' outer edges meet.");
  define(m, "align_corners", align_corners, "x"_a, "axis"_a, "size"_a,
         "The resampling at which the images' first and last elements meet.");
  define(
      m, "resize",
      [](const Tensor& x, const std::vector<Resampling>& axes, const std::string& filter,
         double cubic_coefficient, bool antialias, bool exclude_outside) {
        return resize(x, axes,
                      {filter_named(filter), cubic_coefficient, antialias, exclude_outside});
      },
      "x"_a, "axes"_a, "filter"_a = "linear", "cubic_coefficient"_a = -0.75, "antialias"_a = false,
      "exclude_outside"_a = false, "`filter` is 'nearest', 'linear' or 'cubic'.");

  using Place =
      Callable<"collections.abc.Callable[[kiln.Scalar, kiln.Index], kiln.Scalar | kiln.Index]">;
  define(
      m, "interpolate",
      [](const Tensor& x, const std::vector<Operand>& outer, const std::vector<Scalar>& position,
         const std::string& filter, const std::optional<Place>& place) {
        std::vector<Scalar> subscripts;
        subscripts.reserve(outer.size());
        for (const Operand& subscript : outer) subscripts.push_back(scalar_of(subscript, i64));
        if (!place) return interpolate(x, subscripts, position, filter_named(filter));
        return interpolate(x, subscripts, position, filter_named(filter),
                           lambda_of<Scalar>(*place));
      },
      "x"_a, "outer"_a, "position"_a, "filter"_a, "place"_a = nb::none(),
      "An image's value between its elements, for use in a lambda.\n\n`outer` subscripts the first "
      "axes, and `position` has a float for each other one. place(coordinate, size) may move a "
      "tap.");
}

void bind_statistics(nb::module_& m) {
  define(
      m, "moments",
      [](const Tensor& x, const Axes& axes) {
        const Moments both = moments(x, axes);
        return std::pair(both.mean, both.variance);
      },
      "x"_a, "axes"_a, "The mean and the population's variance. `axes` stay, with size 1.");
  define(
      m, "batch_norm",
      [](const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& weight,
         const Tensor& bias,
         double epsilon) { return batch_norm(x, {mean, variance}, weight, bias, epsilon); },
      "x"_a, "mean"_a, "variance"_a, "weight"_a, "bias"_a, "epsilon"_a = 1e-5,
      "(x - mean) / sqrt(variance + epsilon) * weight + bias, with one of each for a channel.");
  define(m, "group_norm", group_norm, "x"_a, "groups"_a, "weight"_a, "bias"_a, "epsilon"_a = 1e-5,
         "`batch_norm`, with the moments of each image's groups of channels.");
  define(m, "rotary_embedding", rotary_embedding, "x"_a, "cos"_a, "sin"_a, "interleaved"_a = false,
         "Turns pairs of the last axis: i and i + pairs or, if interleaved, 2i and 2i + 1.");
}

using MaybeActivation =
    std::optional<Callable<"collections.abc.Callable[[kiln.Scalar], kiln.Scalar]">>;

Activation activation_of(const MaybeActivation& function) {
  return function ? Activation(lambda_of<Scalar>(*function)) : Activation();
}

// `function` takes the sequence, the layer and then `Own...`, which `extras` name.
template <class... Own, class Function, class... Extras>
void define_recurrent(nb::module_& m, const char* name, Function function,
                      const Extras&... extras) {
  define(
      m, name,
      [function](const Tensor& x, const Tensor& input_weight, const Tensor& hidden_weight,
                 const MaybeTensor& input_bias, const MaybeTensor& hidden_bias,
                 const MaybeTensor& hidden, const MaybeTensor& lengths, bool reverse,
                 const MaybeActivation& gate, const MaybeActivation& candidate, const Own&... own) {
        const Recurrence layer{input_weight,
                               hidden_weight,
                               input_bias,
                               hidden_bias,
                               hidden,
                               lengths,
                               reverse,
                               activation_of(gate),
                               activation_of(candidate)};
        return function(x, layer, own...);
      },
      "x"_a, "input_weight"_a, "hidden_weight"_a, "input_bias"_a = nb::none(),
      "hidden_bias"_a = nb::none(), "hidden"_a = nb::none(), "lengths"_a = nb::none(),
      "reverse"_a = false, "gate"_a = nb::none(), "candidate"_a = nb::none(), extras...);
}

void bind_recurrent(nb::module_& m) {
  define_recurrent(
      m, "rnn",
      [](const Tensor& x, const Recurrence& layer) {
        const Recurred result = rnn(x, layer);
        return std::pair(result.outputs, result.hidden);
      },
      "One direction of a layer over [steps, batch, inputs]. Gives the outputs and the last "
      "state.");
  define_recurrent<bool>(
      m, "gru",
      [](const Tensor& x, const Recurrence& layer, bool resets_product) {
        const Recurred result = gru(x, layer, resets_product);
        return std::pair(result.outputs, result.hidden);
      },
      "resets_product"_a = false, "As `rnn`. The gates are update, reset and candidate.");
  define_recurrent<MaybeTensor, MaybeTensor, bool, MaybeActivation>(
      m, "lstm",
      [](const Tensor& x, const Recurrence& layer, const MaybeTensor& cell,
         const MaybeTensor& peepholes, bool couples_gates, const MaybeActivation& output) {
        const Recurred result =
            lstm(x, layer, {cell, peepholes, couples_gates, activation_of(output)});
        return std::tuple(result.outputs, result.hidden, result.cell);
      },
      "cell"_a = nb::none(), "peepholes"_a = nb::none(), "couples_gates"_a = false,
      "output"_a = nb::none(),
      "As `rnn`, and gives the last cell too. The gates are input, output, forget and candidate.");
}

void bind_quantization(nb::module_& m) {
  define(
      m, "quantize",
      [](const Tensor& x, const Tensor& scale, const MaybeTensor& zero_point, bool is_unsigned,
         int axis, std::int64_t block,
         int bits) { return quantize(x, {scale, zero_point, is_unsigned, axis, block}, bits); },
      "x"_a, "scale"_a, "zero_point"_a = nb::none(), "unsigned"_a = false, "axis"_a = 1,
      "block"_a = 0, "bits"_a = 8, "x / scale + zero_point, rounded to even and saturated.");
  define(
      m, "dequantize",
      [](const Tensor& integers, const Tensor& scale, const MaybeTensor& zero_point,
         bool is_unsigned, int axis, std::int64_t block) {
        return dequantize(integers, {scale, zero_point, is_unsigned, axis, block});
      },
      "integers"_a, "scale"_a, "zero_point"_a = nb::none(), "unsigned"_a = false, "axis"_a = 1,
      "block"_a = 0, "(integers - zero_point) * scale");

  nb::class_<Offset>(m, "Offset", "An operand of an integer product: integers - zero_point.")
      .def(nb::init<Tensor, MaybeTensor, bool>(), "integers"_a, "zero_point"_a = nb::none(),
           "unsigned"_a = false);
  define(m, "integer_matmul", integer_matmul, "a"_a, "b"_a, "`matmul` of 8-bit integers, in i32.");
  define_convolution<Offset>(m, "integer_convolution", integer_convolution,
                             "`convolution` of 8-bit integers, in i32.");
  define(m, "pack_bits", pack_bits, "numbers"_a, "bits"_a,
         "Packs numbers of 1, 2, 4 or 8 bits along the last axis, the first in the lowest bits.");
  define(m, "unpack_bits", unpack_bits, "bytes"_a, "bits"_a, "count"_a, "unsigned"_a,
         "The reverse of `pack_bits`. Each number is an i8.");
}

void bind_random(nb::module_& m) {
  define(
      m, "random_bits",
      [](const Shape& shape, const Operand& seed) {
        return random_bits(shape, scalar_of(seed, i64));
      },
      "shape"_a, "seed"_a, "Random i64s, which depend only on their position and the i64 `seed`.");
  const auto distribution = [&](const char* name, decltype(&random_normal) draw, const char* doc) {
    define(
        m, name,
        [draw](const Shape& shape, const Operand& seed, DType type) {
          return draw(shape, scalar_of(seed, i64), type, {});
        },
        "shape"_a, "seed"_a, "type"_a.sig("kiln.f32") = f32, doc);
  };
  distribution("random_uniform", random_uniform, "Random numbers in [0, 1).");
  distribution("random_normal", random_normal, "Random numbers of mean 0 and variance 1.");
}

void bind_fourier(nb::module_& m) {
  define(m, "fft", fft, "complex"_a, "axis"_a, "inverse"_a = false,
         "A complex tensor has a last axis of size 2, and `axis` counts the others.");
  define(m, "real_fft", real_fft, "real"_a, "axis"_a, "The first n // 2 + 1 frequencies.");
  define(m, "inverse_real_fft", inverse_real_fft, "complex"_a, "axis"_a, "length"_a,
         "The reverse of `real_fft`.");
}

void bind_selections(nb::module_& m) {
  define(m, "positions_of", positions_of, "builder"_a, "mask"_a,
         "The i64 positions at which the i1 vector is true.");
  define(m, "nonzero", nonzero, "builder"_a, "x"_a,
         "The i64 subscripts of the elements that are not zero: [rank, count].");
  define(
      m, "unique_rows",
      [](Builder& builder, const Tensor& rows, bool sorted) {
        const Unique unique = unique_rows(builder, rows, sorted);
        return std::tuple(unique.first, unique.inverse, unique.counts);
      },
      "builder"_a, "rows"_a, "sorted"_a = true,
      "Where each distinct row first occurs, which of them each row is, and their counts.");
  define(
      m, "non_max_suppression",
      [](Builder& builder, const Tensor& boxes, const Tensor& scores, const Index& most,
         const Operand& overlap) {
        return non_max_suppression(builder, boxes, scores, most, scalar_of(overlap, boxes.type()));
      },
      "builder"_a, "boxes"_a, "scores"_a, "most"_a, "overlap"_a,
      "Each class's best boxes that overlap no better one, as i64 rows of (batch, class, box).");
}

}  // namespace

void bind_ops(nb::module_& m) {
  bind_joining(m);
  bind_windows(m);
  bind_resizing(m);
  bind_statistics(m);
  bind_recurrent(m);
  bind_quantization(m);
  bind_random(m);
  bind_fourier(m);
  bind_selections(m);
  bind_serving(m);
}

}  // namespace kiln::python
