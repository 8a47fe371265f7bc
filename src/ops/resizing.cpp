// An image's values between its elements: on a regular grid, an axis at a time, or anywhere.
#include <fmt/core.h>

#include "ops/common.h"

namespace kiln::ops {
namespace {

int radius_of(Filter filter) { return filter == Filter::cubic ? 2 : 1; }

// The weight of a tap at this distance. The cubic one is that of Keys (1981).
Scalar filter_weight(Filter filter, const Scalar& distance, double a) {
  const Scalar d = abs(distance);
  if (filter == Filter::linear) return maximum(1 - d, 0);
  return select(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1,
                select(d < 2, (((d - 5) * d + 8) * d - 4) * a, 0));
}

Tensor resize_axis(const Tensor& x, const Resampling& line, const ResizeOptions& options) {
  const int axis = resolve_axis(line.axis, x.rank());
  const Index length = x.size(axis);
  if (is_same(line.size, length) && is_same(line.step, line.divisor) &&
      (line.offset / line.divisor).as_constant() == 0 &&
      (options.filter == Filter::nearest || line.offset.as_constant() == 0)) {
    return x;
  }
  require(minimum(line.size, 1) <= length, fmt::format("axis {} must not be empty", axis));
  require(minimum(line.size, 1) <= line.divisor, "the divisor must be positive");
  const Shape shape = replaced(x.shape(), axis, line.size);
  const auto numerator = [&](const Index& i) { return line.step * i + line.offset; };
  const auto element = [&](Indices loops, const Index& place) {
    return x(replaced(loops.first(x.rank()), axis, clamp(place, 0, length - 1)));
  };
  if (options.filter == Filter::nearest) {
    return generic(shape, [&](Indices loops) {
      return element(loops, numerator(loops[axis]) / line.divisor);
    });
  }

  // The filter covers `wide / narrow` elements for each unit of its radius.
  const Index narrow = options.antialias ? maximum(line.to, 1) : 1;
  const Index wide = options.antialias ? maximum(line.from, narrow) : 1;
  const Index radius = (wide * radius_of(options.filter) - 1) / narrow + 1;
  const auto place_of = [&](const Index& i, const Index& tap) {
    return numerator(i) / line.divisor + tap + 1 - radius;
  };
  const auto weight_of = [&](const Index& i, const Index& tap) {
    const Index distance = (tap + 1 - radius) * line.divisor - numerator(i) % line.divisor;
    Scalar weight = filter_weight(
        options.filter, cast(distance * narrow, x.type()) / cast(line.divisor * wide, x.type()),
        options.cubic_coefficient);
    if (!options.exclude_outside) return weight;
    return select(place_of(i, tap) >= 0 && place_of(i, tap) < length, weight, 0);
  };
  Tensor weights = generic({line.size, 2 * radius}, weight_of);
  if (options.antialias || options.exclude_outside) weights /= sum(weights, {1}, true);
  const auto term = [&](Indices loops, const Index& tap) {
    return weights(loops[axis], tap) * element(loops, place_of(loops[axis], tap));
  };
  if (options.antialias) {
    return reduce(Combiner::add, shape, {2 * radius},
                  [&](Indices loops) { return term(loops, loops.back()); });
  }
  // Spelled out, a few taps fuse with what is around them as a reduction could not.
  return generic(shape, [&](Indices loops) {
    Scalar total = term(loops, 0);
    for (int tap = 1; tap < 2 * radius_of(options.filter); ++tap) total += term(loops, tap);
    return total;
  });
}

}  // namespace

Resampling align_edges(const Tensor& x, int axis, const Index& size, Caller at) {
  const Call call("align_edges", at);
  return {axis, size, 2 * x.size(axis), x.size(axis) - size, 2 * size, x.size(axis), size};
}

Resampling align_corners(const Tensor& x, int axis, const Index& size, Caller at) {
  const Call call("align_corners", at);
  return {axis, size, x.size(axis) - 1, 0, maximum(size - 1, 1), x.size(axis), size};
}

Tensor resize(const Tensor& x, const std::vector<Resampling>& axes, const ResizeOptions& options,
              Caller at) {
  const Call call("resize", at);
  if (options.filter != Filter::nearest) expect_floats(x, "input");
  Tensor result = options.filter == Filter::nearest ? x : widen(x);
  // The last axis goes first, while there are few rows to gather along if the image grows.
  for (auto line = axes.rbegin(); line != axes.rend(); ++line) {
    if (line->size.as_constant() == 0) {
      result = slice(result, line->axis, 0, 0);
    } else {
      result = resize_axis(result, *line, options);
    }
  }
  return cast(result, x.type());
}

Scalar interpolate(const Tensor& x, const std::vector<Scalar>& outer,
                   const std::vector<Scalar>& position, Filter filter,
                   const std::function<Scalar(const Scalar&, const Index&)>& place, Caller at) {
  const Call call("interpolate", at);
  expect_floats(x, "input");
  if (position.empty()) return x.at_or({outer.begin(), outer.end()}, 0);
  if (position.size() > 3) fail("a position has at most three coordinates");

  const DType type = wide_type(x.type());
  const Index size = x.size(static_cast<int>(outer.size()));
  // Far enough outside, and still an integer that converts.
  const Scalar here = clamp(cast(position[0], type), -0x1p30, 0x1p30);
  const auto value_at = [&](const Scalar& whole) {
    const Scalar coordinate = cast(cast(whole, i32), i64);
    std::vector<Scalar> known = outer;
    known.push_back(place ? call.call_back([&] { return place(coordinate, size); }) : coordinate);
    return cast(interpolate(widen(x), known, {position.begin() + 1, position.end()}, filter, place),
                type);
  };
  if (filter == Filter::nearest) return cast(value_at(roundeven(here)), x.type());
  std::optional<Scalar> total;
  for (int tap = 1 - radius_of(filter); tap <= radius_of(filter); ++tap) {
    const Scalar whole = floor(here) + tap;
    const Scalar term =
        filter_weight(filter, whole - here, ResizeOptions().cubic_coefficient) * value_at(whole);
    total = total ? *total + term : term;
  }
  return cast(*total, x.type());
}

}  // namespace kiln::ops
