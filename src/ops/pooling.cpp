// Reductions over the windows of an image.
#include <cmath>

#include "ops/common.h"

namespace kiln::ops {
namespace {

struct Pool {
  Pool(const Tensor& x, const PoolOptions& options)
      : x(x), window(complete(options.window, x.rank() - 2)) {
    if (options.taps.size() != window.strides.size())
      fail("the taps must have an entry for each spatial axis");
    taps = {options.taps.begin(), options.taps.end()};
    shape = joined(Shape{x.size(0), x.size(1)}, count_windows(x, window, taps, options.ceil_mode));
  }

  // The element at a tap of the window at `place`, which has all the result's subscripts.
  Scalar element(Indices place, Indices tap, const Operand& outside) const {
    const Shape subscripts = joined(place.first(2), tap_position(window, place.subspan(2), tap));
    return x.at_or({subscripts.begin(), subscripts.end()}, outside);
  }

  Tensor combine(Combiner combiner, const Operand& outside) const {
    return reduce(combiner, shape, taps, [&](Indices loops) {
      return cast(element(loops, loops.last(taps.size()), outside), wide_type(x.type()));
    });
  }

  // How many taps of the window at `place` along an axis lie in [low, high).
  Index count_taps(int axis, const Index& place, const Index& low, const Index& high) const {
    const Index start = place * window.strides[axis] - window.before[axis];
    const auto taps_before = [&](const Index& end) {
      return clamp((end - start - 1) / window.dilations[axis] + 1, 0, taps[axis]);
    };
    return taps_before(high) - taps_before(low);
  }

  Tensor x;
  Window window;
  Shape taps;
  Shape shape;
};

Scalar lowest_value(DType type) {
  if (is_float(type)) return cast(-INFINITY, type);
  return cast(~std::int64_t{0} << (8 * size_of(type) - 1), type);
}

}  // namespace

Tensor max_pool(const Tensor& x, const PoolOptions& options, Caller at) {
  const Call call("max_pool", at);
  const Tensor wide = widen(x);
  return cast(Pool(wide, options).combine(Combiner::maximum, lowest_value(wide.type())), x.type());
}

Tensor sum_pool(const Tensor& x, const PoolOptions& options, Caller at) {
  const Call call("sum_pool", at);
  return cast(Pool(x, options).combine(Combiner::add, 0), x.type());
}

Tensor average_pool(const Tensor& x, const PoolOptions& options, bool counts_padding, Caller at) {
  const Call call("average_pool", at);
  expect_floats(x, "input");
  const Pool pool(x, options);
  const Tensor sums = pool.combine(Combiner::add, 0);
  return generic(pool.shape, [&](Indices loops) {
    Scalar count = Index(1);
    for (int axis = 0; axis < std::ssize(pool.taps); ++axis) {
      const Index before = counts_padding ? pool.window.before[axis] : 0;
      const Index after = counts_padding ? pool.window.after[axis] : 0;
      count *= pool.count_taps(axis, loops[axis + 2], -before, x.size(axis + 2) + after);
    }
    return cast(sums(loops) / cast(count, sums.type()), x.type());
  });
}

std::vector<Tensor> max_pool_places(const Tensor& x, const PoolOptions& options, Caller at) {
  const Call call("max_pool_places", at);
  const Pool pool(widen(x), options);
  const Tensor best = max_pool(pool.x, options);
  const Index count = count_elements(pool.taps);
  // The first tap inside the image that equals the maximum, or is NaN as that then is.
  const Tensor first = reduce(Combiner::minimum, pool.shape, pool.taps, [&](Indices loops) {
    const Indices tap = loops.last(pool.taps.size());
    const Scalar value = pool.element(loops, tap, 0);
    Scalar wins = value == best(loops.first(x.rank())) || value != value;  // NOLINT
    const Shape position = tap_position(pool.window, loops.subspan(2), tap);
    for (int axis = 2; axis < x.rank(); ++axis)
      wins = wins && position[axis - 2] >= 0 && position[axis - 2] < x.size(axis);
    return select(wins, ravel(tap, pool.taps), count - 1);
  });
  std::vector<Tensor> places;
  Index later = count;
  for (int axis = 0; axis < std::ssize(pool.taps); ++axis) {
    later /= pool.taps[axis];
    places.push_back(generic(pool.shape, [&](Indices loops) {
      return loops[axis + 2] * pool.window.strides[axis] - pool.window.before[axis] +
             first(loops) / later % pool.taps[axis] * pool.window.dilations[axis];
    }));
  }
  return places;
}

}  // namespace kiln::ops
