// Convolutions, each as a sum of products that the compiler takes for a contraction.
#include <fmt/core.h>

#include <numeric>

#include "ops/common.h"

namespace kiln::ops {
namespace {

Shape taps_of(const Tensor& weight) {
  const Shape shape = weight.shape();
  return {shape.begin() + 2, shape.end()};
}

void check_operands(const Tensor& x, const Tensor& weight, std::int64_t groups) {
  expect_rank(weight, x.rank(), "weight");
  if (weight.type() != x.type()) {
    fail(fmt::format("the input is {}, but the weight is {}; convert one with cast",
                     name_of(x.type()), name_of(weight.type())));
  }
  if (groups < 1) fail(fmt::format("there must be at least one group, but got {}", groups));
  require(weight.size(0) % groups == 0, "the groups must divide axis 0 of the weight");
}

DType sum_type(DType type) { return size_of(type) >= 4 ? type : is_float(type) ? f32 : i32; }

Scalar padded_element(const Tensor& x, const Shape& at, const std::optional<Tensor>& padding) {
  return padding ? x.at_or({at.begin(), at.end()}, (*padding)()) : x(at);
}

// Dot-product instructions take up to four neighbouring bytes, which an image of few channels
// lacks. So each row of the window becomes one run, with all the channels, and zeros fill up its
// filter.
Tensor convolve_runs(const Tensor& x, const Tensor& weight, const Window& window,
                     const std::optional<Tensor>& padding) {
  const Shape taps = taps_of(weight);
  const Shape places = count_windows(x, window, taps, false);
  const Index channels = weight.size(1);
  const Index run = (taps.back() * channels + 3) / 4 * 4;
  const Index step = channels * window.strides.back();
  Shape padded{x.size(0)};
  for (int k = 0; k + 1 < std::ssize(taps); ++k)
    padded.push_back(maximum((places[k] - 1) * window.strides[k] + span_of(window, k, taps[k]), 0));
  padded.push_back(
      (maximum(places.back() - 1, 0) * window.strides.back() + (run - 1) / channels + 1) *
      channels);
  const Tensor image = generic(padded, [&](Indices loops) {
    Shape at = joined(Shape{loops[0], loops.back() % channels}, loops.subspan(1));
    at.back() /= channels;
    for (std::size_t k = 0; k < taps.size(); ++k) at[k + 2] -= window.before[k];
    return padded_element(x, at, padding);
  });
  const Shape reduced = replaced(taps, static_cast<int>(taps.size()) - 1, run);
  const Tensor filters = generic(joined(Shape{weight.size(0)}, reduced), [&](Indices loops) {
    Shape at = joined(Shape{loops[0], loops.back() % channels}, loops.subspan(1));
    at.back() /= channels;
    return weight.at_or({at.begin(), at.end()}, 0);
  });
  return reduce(Combiner::add, joined(Shape{x.size(0), weight.size(0)}, places), reduced,
                [&](Indices loops) {
                  const Indices tap = loops.last(taps.size());
                  Shape at{loops[0]};
                  for (std::size_t k = 0; k + 1 < taps.size(); ++k)
                    at.push_back(loops[k + 2] * window.strides[k] + tap[k] * window.dilations[k]);
                  at.push_back(loops[taps.size() + 1] * step + tap.back());
                  return cast(image(at), i32) * cast(filters(joined(Shape{loops[1]}, tap)), i32);
                });
}

Tensor convolve(const Tensor& x, const Tensor& weight, const Window& window, std::int64_t groups,
                const std::optional<Tensor>& padding = {}) {
  const std::int64_t known_channels = weight.size(1).as_constant().value_or(0);
  if (x.type() == i8 && groups == 1 && known_channels > 0 && known_channels <= 4 && x.rank() > 2 &&
      window.dilations.back() == 1 && weight.size(-1).as_constant() > 1)
    return convolve_runs(x, weight, window, padding);
  const Shape taps = taps_of(weight);
  const Shape places = count_windows(x, window, taps, false);
  const Index channels = weight.size(1);
  const Index filters = weight.size(0) / groups;
  const DType type = sum_type(x.type());
  const auto product = [&](const Index& image, const Index& filter, const Index& group,
                           Indices rest) {
    const Indices tap = rest.last(taps.size());
    const Index& channel = rest[taps.size()];
    const Shape position = tap_position(window, rest, tap);
    return cast(padded_element(x, joined(Shape{image, group * channels + channel}, position),
                               padding),
                type) *
           cast(weight(joined(Shape{filter, channel}, tap)), type);
  };
  const Shape shape = joined(Shape{x.size(0), weight.size(0)}, places);
  const Shape reduced = joined(Shape{channels}, taps);
  // Too few filters for a product each: a vector then takes those of several groups.
  constexpr std::int64_t kFewestFilters = 8;
  if (groups == 1 || filters.as_constant().value_or(kFewestFilters) < kFewestFilters) {
    return reduce(Combiner::add, shape, reduced, [&](Indices loops) {
      return product(loops[0], loops[1], groups == 1 ? 0 : loops[1] / maximum(filters, 1),
                     loops.subspan(2));
    });
  }
  // With a loop of its own, the group is the batch of a product.
  const Tensor grouped =
      reduce(Combiner::add, joined(Shape{x.size(0), groups, filters}, places), reduced,
             [&](Indices loops) {
               return product(loops[0], loops[1] * filters + loops[2], loops[1], loops.subspan(3));
             });
  return reshape(grouped, shape);
}

Tensor finish_convolution(Tensor sums, const Tensor& x, const std::optional<Tensor>& bias) {
  if (bias) {
    expect_rank(*bias, 1, "bias");
    require(bias->size(0) == sums.size(1), "the bias must have an entry for each filter");
    sums += along(cast(*bias, sums.type()), 1, sums.rank());
  }
  return is_float(x.type()) ? cast(sums, x.type()) : sums;
}

// Along one axis of a transposed convolution, input i and tap k meet at i * stride + k * dilation.
// The taps that are equal modulo `period` meet inputs at the same places: they are one phase, which
// is an ordinary convolution. This is a run of phases that have equally many taps.
struct Phases {
  std::int64_t first;
  std::int64_t count;
  std::int64_t taps;
};

struct TransposedAxis {
  TransposedAxis(std::int64_t taps, std::int64_t stride, std::int64_t dilation)
      : stride(stride), dilation(dilation), period(stride / std::gcd(stride, dilation)) {
    const std::int64_t longer = taps % period;
    if (longer > 0) runs.push_back({0, longer, taps / period + 1});
    if (taps >= period) runs.push_back({longer, period - longer, taps / period});
  }

  // How many inputs lie between two taps of one phase.
  std::int64_t gap() const { return dilation * period / stride; }

  // The phase whose results may stand at `place`.
  Index phase_at(const Index& place) const {
    std::int64_t inverse = 1;
    while ((inverse * gap() - 1) % period != 0) ++inverse;
    return place / (stride / period) * inverse % period;
  }

  std::int64_t stride;
  std::int64_t dilation;
  std::int64_t period;
  std::vector<Phases> runs;
};

// What one run of phases along each axis adds to a result of `shape`.
Tensor convolve_phases(const Tensor& x, const Tensor& weight, std::int64_t groups,
                       const std::vector<TransposedAxis>& axes, const std::vector<Phases>& runs,
                       const Shape& shape, const Shape& cut) {
  const Index channels = weight.size(0) / groups;
  Shape blocks{groups};  // of the filters of the ordinary convolution
  Shape taps;
  Window window;
  Shape firsts;  // of the sums that the cut leaves, which alone are computed
  for (std::size_t k = 0; k < axes.size(); ++k) {
    const TransposedAxis& axis = axes[k];
    const std::int64_t reach = (runs[k].taps - 1) * axis.gap();
    const Index lowest = cut[k] - (runs[k].first + runs[k].count - 1) * axis.dilation;
    const Index highest = cut[k] + shape[k + 2] - 1 - runs[k].first * axis.dilation;
    const Index first = firsts.emplace_back((lowest + axis.stride - 1) / axis.stride);
    const Index last = maximum(highest / axis.stride, first);
    blocks.emplace_back(runs[k].count);
    taps.emplace_back(runs[k].taps);
    window.dilations.push_back(axis.gap());
    window.before.push_back(reach - first);
    window.after.push_back(last + 1 - x.size(static_cast<int>(k) + 2));
  }
  blocks.push_back(weight.size(1));

  const Tensor filters =
      generic(joined(Shape{count_elements(blocks), channels}, taps), [&](Indices loops) {
        const Shape block = unravel(loops[0], blocks);
        Shape place{block[0] * channels + loops[1], block.back()};
        for (std::size_t k = 0; k < axes.size(); ++k) {
          place.push_back(runs[k].first + block[k + 1] +
                          (taps[k] - 1 - loops[k + 2]) * axes[k].period);
        }
        return weight(place);
      });
  const Tensor sums = convolve(x, filters, complete(window, x.rank() - 2), groups);

  return generic(shape, [&](Indices loops) {
    const Shape filter = unravel(loops[1], {groups, weight.size(1)});
    Shape block{filter[0]};
    std::vector<Operand> subscripts{loops[0], 0};
    Scalar is_here = cast(true, i1);
    for (std::size_t k = 0; k < axes.size(); ++k) {
      const TransposedAxis& axis = axes[k];
      const Index place = loops[k + 2] + cut[k];
      const Index phase = axis.phase_at(place);
      block.push_back(phase - runs[k].first);
      subscripts.emplace_back(
          (axis.dilation == 1 ? place : place - phase * axis.dilation) / axis.stride - firsts[k]);
      is_here = is_here && place % (axis.stride / axis.period) == 0;
      if (runs[k].count < axis.period)
        is_here = is_here && block.back() >= 0 && block.back() < runs[k].count;
    }
    block.push_back(filter[1]);
    subscripts[1] = ravel(block, blocks);
    return select(is_here, sums.at_or(subscripts, 0), 0);
  });
}

}  // namespace

Tensor convolution(const Tensor& x, const Tensor& weight, const ConvolutionOptions& options,
                   Caller at) {
  const Call call("convolution", at);
  return padded_convolution(x, weight, options, {});
}

Tensor padded_convolution(const Tensor& x, const Tensor& weight, const ConvolutionOptions& options,
                          const std::optional<Tensor>& padding) {
  const Window window = complete(options.window, x.rank() - 2);
  check_operands(x, weight, options.groups);
  require(x.size(1) == weight.size(1) * options.groups,
          "the input's channels must be the groups times axis 1 of the weight");
  return finish_convolution(convolve(x, weight, window, options.groups, padding), x, options.bias);
}

Tensor transposed_convolution(const Tensor& x, const Tensor& weight,
                              const ConvolutionOptions& options, Caller at) {
  const Call call("transposed_convolution", at);
  const Window window = complete(options.window, x.rank() - 2);
  check_operands(x, weight, options.groups);
  require(x.size(1) == weight.size(0), "the input's channels must match axis 0 of the weight");

  constexpr std::int64_t kMaxStep = 1 << 20;  // keeps the search for a phase short
  Shape shape{x.size(0), weight.size(1) * options.groups};
  std::vector<TransposedAxis> axes;
  std::vector<std::vector<Phases>> choices{{}};
  for (int k = 0; k + 2 < x.rank(); ++k) {
    const std::int64_t taps = weight.size(k + 2).as_constant().value_or(0);
    if (taps < 1) fail("the weight needs a static, positive number of taps along each axis");
    if (window.strides[k] > kMaxStep || window.dilations[k] > kMaxStep)
      fail("strides and dilations must be at most 2^20");
    shape.push_back((x.size(k + 2) - 1) * window.strides[k] + span_of(window, k, taps) -
                    window.before[k] - window.after[k]);
    std::vector<std::vector<Phases>> longer;
    for (const Phases& run : axes.emplace_back(taps, window.strides[k], window.dilations[k]).runs) {
      for (const std::vector<Phases>& choice : choices) longer.emplace_back(choice).push_back(run);
    }
    choices = std::move(longer);
  }
  std::optional<Tensor> sums;
  for (const std::vector<Phases>& runs : choices) {
    const Tensor part =
        convolve_phases(x, weight, options.groups, axes, runs, shape, window.before);
    sums = sums ? *sums + part : part;
  }
  return finish_convolution(*sums, x, options.bias);
}

}  // namespace kiln::ops
