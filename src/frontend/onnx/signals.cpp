// Fourier transforms, window functions and mel filters.
#include <numbers>

#include "onnx/operators.h"

namespace kiln::onnx {
namespace {

// `x` has a last axis of 1 if it is real, and of 2 if it is complex.
Tensor spectrum_of(const Tensor& x, int axis, bool inverse, bool is_onesided) {
  require(x.size(-1) <= 2, "the last axis must have size 1 or 2");
  const Shape none(x.rank(), 0);
  const Tensor complex = ops::pad(x, none, ops::replaced(none, x.rank() - 1, 2 - x.size(-1)), 0);
  const Tensor whole = ops::fft(complex, axis, inverse);
  return is_onesided ? slice(whole, axis, 0, x.size(axis) / 2 + 1) : whole;
}

}  // namespace

Values import_dft(const Node& node) {
  const Tensor& x = node[0];
  const int given = node.has(2) ? static_cast<int>(node.constant(2))
                                : node.integer("axis", node.version < 20 ? 1 : -2);
  const int axis = resolve_axis(given, x.rank());
  if (axis == x.rank() - 1) fail("the axis must not be the last");
  const bool inverse = node.flag("inverse");
  const bool is_onesided = node.flag("onesided");
  if (inverse && is_onesided) {
    const Index length = node.has(1) ? node.constant(1) : 2 * (x.size(axis) - 1);
    if (!length.as_constant()) fail("the length must be static");
    return {ops::unsqueeze(ops::inverse_real_fft(x, axis, *length.as_constant()), {-1})};
  }
  const Shape none(x.rank(), 0);
  const Index added = node.has(1) ? node.constant(1) - x.size(axis) : 0;
  return {spectrum_of(ops::pad(x, none, ops::replaced(none, axis, added), 0), axis, inverse,
                      is_onesided)};
}

// In f64, since speech models take the phase of every bin as atan(imaginary / real). In f32, both
// parts of a faint bin now and then cancel to exactly 0.
Values import_stft(const Node& node) {
  const Tensor x = node[0].rank() == 2 ? ops::unsqueeze(node[0], {2}) : node.ranked(0, 3);
  const Index step = node.size(1);
  const Index length = node.has(2)   ? node.ranked(2, 1).size(0)
                       : node.has(3) ? node.constant(3)
                                     : x.size(1);
  if (node.has(2) && node.has(3))
    require(node.size(3) == length, "the window must be as long as a frame");
  require(step >= 1, "the step must be positive");
  require(length <= x.size(1), "the signal must hold a frame");
  const Tensor frames = generic({x.size(0), (x.size(1) - length) / step + 1, length, x.size(2)},
                                [&](Index b, Index frame, Index i, Index part) {
                                  const Scalar sample = cast(x(b, frame * step + i, part), f64);
                                  return node.has(2) ? sample * cast(node[2](i), f64) : sample;
                                });
  return {cast(spectrum_of(frames, 2, false, node.flag("onesided", true)), x.type())};
}

Values import_window(const Node& node) {
  const Index size = node.size(0);
  const Tensor angle = iota(size, f64) * (2 * std::numbers::pi) /
                       cast(size - (node.flag("periodic", true) ? 0 : 1), f64);
  Tensor window = 0.5 - 0.5 * cos(angle);
  if (node.op == "BlackmanWindow") window = 0.42 - 0.5 * cos(angle) + 0.08 * cos(2 * angle);
  if (node.op == "HammingWindow") {
    const bool is_old = node.version < 29;
    window = node.real("alpha", is_old ? 25.0 / 46 : 0.54) -
             node.real("beta", is_old ? 21.0 / 46 : 0.46) * cos(angle);
  }
  return {{window, node.type("output_datatype", Type::float32)}};
}

Values import_mel_weight_matrix(const Node& node) {
  const Index bands = node.size(0);
  const Index length = node.size(1);
  const auto mel_of = [&](int input) {
    return 2595 * log10(1 + cast(node.scalar(input), f64) / 700);
  };
  // The bin at which each triangle starts, peaks or ends.
  const Tensor mels =
      mel_of(3) + iota(bands + 2, f64) * ((mel_of(4) - mel_of(3)) / cast(bands + 2, f64));
  const Tensor hertz = 700 * (pow(cast(10, f64), mels / 2595) - 1);
  const Tensor edges = floor(cast(length + 1, f64) * hertz / cast(node.scalar(2), f64));
  const Tensor weights = generic({length / 2 + 1, bands}, [&](Index i, Index band) {
    const Scalar bin = cast(i, f64);
    const Scalar peak = edges(band + 1);
    const Scalar foot = select(bin < peak, edges(band), edges(band + 2));
    return select(bin == peak, 1,
                  select(foot == peak, 0, maximum((bin - foot) / (peak - foot), 0)));
  });
  return {{weights, node.type("output_datatype", Type::float32)}};
}

}  // namespace kiln::onnx
