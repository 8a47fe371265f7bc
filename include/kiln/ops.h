// The operators of neural networks, which ONNX and PyTorch lower through. Like library.h, they are
// written with the builder, and so are fused like a user's own.
//
// Images are [batch, channels, spatial axes...]. A negative axis counts from the end. Floats
// narrower than f32 are computed in f32 and rounded once, to the type that came in.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "kiln/library.h"

namespace kiln::ops {

using Integers = std::vector<std::int64_t>;

// ---- Joining and padding ----

Tensor concat(const std::vector<Tensor>& parts, int axis, Caller at = Caller::current());
Tensor flip(const Tensor& x, int axis, Caller at = Caller::current());

// Adds or drops axes of size 1. Those of `unsqueeze` are counted in the result.
Tensor unsqueeze(const Tensor& x, const Axes& axes, Caller at = Caller::current());
Tensor squeeze(const Tensor& x, const Axes& axes, Caller at = Caller::current());

// What lies beyond the edge: `reflect` mirrors about the last element, and `wrap` starts again.
enum class Border : std::uint8_t { edge, reflect, wrap };

// Adds elements before and after each axis. A negative number removes some.
Tensor pad(const Tensor& x, const Shape& before, const Shape& after, const Operand& value);
Tensor pad(const Tensor& x, const Shape& before, const Shape& after, Border border,
           Caller at = Caller::current());

// ---- Convolution and pooling ----

// Each list has an entry for each spatial axis, or is empty: no padding, and steps of 1.
struct Window {
  Integers strides = {};
  Integers dilations = {};
  Shape before = {};
  Shape after = {};
};

struct ConvolutionOptions {
  Window window = {};
  std::int64_t groups = 1;
  std::optional<Tensor> bias = std::nullopt;
};

// `weight` is [filters, channels / groups, taps...]. Narrow integers are summed in i32.
Tensor convolution(const Tensor& x, const Tensor& weight, const ConvolutionOptions& options = {},
                   Caller at = Caller::current());

// `weight` is [channels, filters / groups, taps...], with a static number of taps. The padding is
// cut from the result, to which a negative padding adds. No product has an inserted zero.
Tensor transposed_convolution(const Tensor& x, const Tensor& weight,
                              const ConvolutionOptions& options = {},
                              Caller at = Caller::current());

struct PoolOptions {
  Integers taps = {};
  Window window = {};
  bool ceil_mode = false;  // keeps a last window that hangs over the padding, if it starts inside
};

Tensor max_pool(const Tensor& x, const PoolOptions& options, Caller at = Caller::current());
Tensor sum_pool(const Tensor& x, const PoolOptions& options, Caller at = Caller::current());
Tensor average_pool(const Tensor& x, const PoolOptions& options, bool counts_padding = false,
                    Caller at = Caller::current());

// Where each window has its first maximum: an i64 tensor of coordinates for each spatial axis.
std::vector<Tensor> max_pool_places(const Tensor& x, const PoolOptions& options,
                                    Caller at = Caller::current());

// ---- Resizing and sampling ----

enum class Filter : std::uint8_t { nearest, linear, cubic };

// Element i of a resized axis lies at (step * i + offset) / divisor in the original. The numbers
// are integers so that a position on a boundary is never rounded to its wrong side.
struct Resampling {
  int axis = 0;
  Index size = 0;
  Index step = 1;
  Index offset = 0;
  Index divisor = 1;

  // The scale is `to / from`. Only antialiasing needs it.
  Index from = 1;
  Index to = 1;
};

// The usual two, for a new size: the images' outer edges meet, or their first and last elements do.
Resampling align_edges(const Tensor& x, int axis, const Index& size, Caller at = Caller::current());
Resampling align_corners(const Tensor& x, int axis, const Index& size,
                         Caller at = Caller::current());

struct ResizeOptions {
  Filter filter = Filter::linear;  // `nearest` rounds the position down
  double cubic_coefficient = -0.75;
  bool antialias = false;        // widens the filter where an axis shrinks
  bool exclude_outside = false;  // taps beyond the edge count for nothing, not as the edge
};

Tensor resize(const Tensor& x, const std::vector<Resampling>& axes,
              const ResizeOptions& options = {}, Caller at = Caller::current());

// An image's value at a position between its elements, for use in a lambda. `outer` subscripts the
// first axes, and `position` has a float for each of the others. `place` may move a tap's i64
// coordinate along such an axis; a tap that then lies outside is zero. `nearest` rounds to even.
Scalar interpolate(
    const Tensor& x, const std::vector<Scalar>& outer, const std::vector<Scalar>& position,
    Filter filter,
    const std::function<Scalar(const Scalar& coordinate, const Index& size)>& place = {},
    Caller at = Caller::current());

// ---- Normalization ----

struct Moments {
  Tensor mean;
  Tensor variance;  // of the population
};

// Over `axes`, which stay with size 1. The type is f32 for narrower floats.
Moments moments(const Tensor& x, const Axes& axes, Caller at = Caller::current());

// (x - mean) / sqrt(variance + epsilon) * weight + bias, where all four have one entry a channel.
Tensor batch_norm(const Tensor& x, const Moments& running, const Tensor& weight, const Tensor& bias,
                  double epsilon = 1e-5, Caller at = Caller::current());

// The same, with the moments of each image's groups of channels.
Tensor group_norm(const Tensor& x, const Index& groups, const Tensor& weight, const Tensor& bias,
                  double epsilon = 1e-5, Caller at = Caller::current());

// Turns pairs of the last axis by the angles whose `cos` and `sin` broadcast to [..., pairs].
// Elements beyond those pairs stay. A pair is i and i + pairs or, if interleaved, 2i and 2i + 1.
Tensor rotary_embedding(const Tensor& x, const Tensor& cos, const Tensor& sin,
                        bool interleaved = false, Caller at = Caller::current());

// ---- Recurrent layers ----

using Activation = std::function<Scalar(const Scalar&)>;

// One direction of a layer over x: [steps, batch, inputs]. The weights have a block of rows for
// each gate.
struct Recurrence {
  Tensor input_weight;   // [gates * hidden, inputs]
  Tensor hidden_weight;  // [gates * hidden, hidden]
  std::optional<Tensor> input_bias = std::nullopt;
  std::optional<Tensor> hidden_bias = std::nullopt;
  std::optional<Tensor> hidden = std::nullopt;   // the first state, [batch, hidden]; else zeros
  std::optional<Tensor> lengths = std::nullopt;  // of each sequence; later outputs are zero
  bool reverse = false;
  Activation gate = {};       // a sigmoid if empty
  Activation candidate = {};  // tanh if empty
};

struct Recurred {
  Tensor outputs;  // [steps, batch, hidden]
  Tensor hidden;   // after the last step
  Tensor cell;     // of an LSTM
};

struct LstmOptions {
  std::optional<Tensor> cell = std::nullopt;       // the first
  std::optional<Tensor> peepholes = std::nullopt;  // [3 * hidden]: input, output, forget
  bool couples_gates = false;                      // the forget gate is 1 - the input gate
  Activation output = {};                          // of the cell; tanh if empty
};

Recurred rnn(const Tensor& x, const Recurrence& layer, Caller at = Caller::current());

// The gates are update, reset and candidate. The reset gate applies to the hidden state or, with
// `resets_product`, to its product with the weight.
Recurred gru(const Tensor& x, const Recurrence& layer, bool resets_product,
             Caller at = Caller::current());

// The gates are input, output, forget and candidate.
Recurred lstm(const Tensor& x, const Recurrence& layer, const LstmOptions& options = {},
              Caller at = Caller::current());

// ---- Quantization ----

// A real number is (integer - zero_point) * scale. The two have one shape: a single element, a
// vector along `axis` or, with a `block`, the tensor's own with `axis` divided by that.
struct Quantization {
  Tensor scale;
  std::optional<Tensor> zero_point = std::nullopt;  // of the integers' type
  bool is_unsigned = false;
  int axis = 1;
  std::int64_t block = 0;
};

// Rounds to even, and saturates at a width of `bits`. The type is the narrowest that holds those.
Tensor quantize(const Tensor& x, const Quantization& quantization, int bits = 8,
                Caller at = Caller::current());

// The type is that of the scale.
Tensor dequantize(const Tensor& integers, const Quantization& quantization,
                  Caller at = Caller::current());

// An operand of an integer product. The zero point broadcasts to it, and is the same along each
// sum.
struct Offset {
  Tensor integers;
  std::optional<Tensor> zero_point = std::nullopt;
  bool is_unsigned = false;
};

// The i32 sums of products of (integer - zero_point), for 8-bit integers. An image has a single
// zero point.
Tensor integer_matmul(const Offset& a, const Offset& b, Caller at = Caller::current());
Tensor integer_convolution(const Offset& x, const Offset& weight,
                           const ConvolutionOptions& options = {}, Caller at = Caller::current());

// Numbers of 1, 2, 4 or 8 bits, packed along the last axis into i8, the first in the lowest bits.
// Unpacked, each is an i8.
Tensor pack_bits(const Tensor& numbers, int bits, Caller at = Caller::current());
Tensor unpack_bits(const Tensor& bytes, int bits, const Index& count, bool is_unsigned,
                   Caller at = Caller::current());

// ---- Random numbers ----
//
// Each element is Threefry-2x32 of its row-major position, keyed by the i64 `seed`. So it is the
// same on every target, and two tensors that should differ need different seeds.

Tensor random_bits(const Shape& shape, const Scalar& seed, Caller at = Caller::current());  // i64

// In [0, 1), and with a mean of 0 and a variance of 1.
Tensor random_uniform(const Shape& shape, const Scalar& seed, DType type = f32,
                      Caller at = Caller::current());
Tensor random_normal(const Shape& shape, const Scalar& seed, DType type = f32,
                     Caller at = Caller::current());

// ---- Fourier transforms, in n log n for any static length up to 2^24 ----
//
// A complex tensor has a last axis of size 2. `axis` counts the others. An inverse divides by n.

Tensor fft(const Tensor& complex, int axis, bool inverse = false, Caller at = Caller::current());

// The first n / 2 + 1 frequencies of real numbers, and back.
Tensor real_fft(const Tensor& real, int axis, Caller at = Caller::current());
Tensor inverse_real_fft(const Tensor& complex, int axis, std::int64_t length,
                        Caller at = Caller::current());

// ---- Results whose size depends on the data ----

// The i64 positions at which the i1 vector is true.
Tensor positions_of(Builder& builder, const Tensor& mask, Caller at = Caller::current());

// The i64 subscripts of the elements that are not zero: [rank, count].
Tensor nonzero(Builder& builder, const Tensor& x, Caller at = Caller::current());

struct Unique {
  Tensor first;    // where each distinct row first occurs
  Tensor inverse;  // which distinct row each row is
  Tensor counts;
};

// The distinct rows of a matrix, in ascending order or else in that of their first occurrence.
Unique unique_rows(Builder& builder, const Tensor& rows, bool sorted = true,
                   Caller at = Caller::current());

// For boxes [batch, n, 4], as two opposite corners, and scores [batch, classes, n]: keeps each
// class's best boxes, up to `most`, that overlap no better one by more than `overlap` of their
// union. A score of -inf or NaN is never kept. Gives i64 rows of (batch, class, box).
Tensor non_max_suppression(Builder& builder, const Tensor& boxes, const Tensor& scores,
                           const Index& most, const Scalar& overlap, Caller at = Caller::current());

}  // namespace kiln::ops
