// Resizing, and the other operators that read an image between its elements.
#include <fmt/core.h>

#include <cmath>

#include "onnx/operators.h"

namespace kiln::onnx {
namespace {

using ops::Filter;

struct Ratio {
  Index numerator;
  Index denominator;
};

// The simplest fraction, among its convergents, that rounds to this float. A scale of 0.7 or 1/3
// was meant as that, and a size times it should be whole.
Ratio ratio_of(double scale) {
  if (!(std::abs(scale) < 0x1p20))
    fail(fmt::format("the scale or bound {} is out of range", scale));
  std::int64_t p[] = {0, 1};
  std::int64_t q[] = {1, 0};
  for (double rest = scale;;) {
    const auto whole = static_cast<std::int64_t>(std::floor(rest));
    p[0] = std::exchange(p[1], p[0] + whole * p[1]);
    q[0] = std::exchange(q[1], q[0] + whole * q[1]);
    rest = 1 / (rest - static_cast<double>(whole));
    const bool is_exact =
        static_cast<float>(static_cast<double>(p[1]) / q[1]) == static_cast<float>(scale);
    if (is_exact || rest * q[1] > 0x1p28) return {p[1], q[1]};
  }
}

Filter filter_of(const Node& node, std::string_view usual) {
  const std::string_view mode =
      node.word("mode", {usual, "nearest", "linear", "bilinear", "cubic", "bicubic"});
  return mode == "nearest"          ? Filter::nearest
         : mode.ends_with("linear") ? Filter::linear
                                    : Filter::cubic;
}

class Resizer {
 public:
  explicit Resizer(const Node& node)
      : node_(node), x_(node[0]), axes_(resolve_axes(node.axes(4), x_.rank())) {
    const auto is_given = [&](int input) {
      return node.has(input) && count_elements(node[input].shape()).as_constant() != 0;
    };
    const int scales = is_old() ? 1 : 2;
    if (is_given(3) == (is_given(scales) || node.has("scales")))
      fail("it needs either scales or sizes");
    if (is_given(3)) {
      from_sizes(node.sizes(3));
    } else {
      from_scales(node.has("scales") ? node.attribute("scales").reals
                                     : node.real_constants(scales));
    }
  }

  Tensor run() const {
    const ops::ResizeOptions options{filter_of(node_, "nearest"),
                                     node_.real("cubic_coeff_a", -0.75), node_.flag("antialias"),
                                     node_.flag("exclude_outside")};
    std::vector<ops::Resampling> exact;
    std::vector<ops::Resampling> lines;
    for (std::size_t k = 0; k < axes_.size(); ++k) {
      if (mode() != "tf_crop_and_resize" &&
          ops::is_same(scales_[k].numerator, scales_[k].denominator))
        continue;
      exact.push_back(positions(k));
      exact.back().from = scales_[k].denominator;
      exact.back().to = scales_[k].numerator;
      lines.push_back(options.filter == Filter::nearest ? rounded(exact.back(), scales_[k])
                                                        : exact.back());
    }
    const Type type = node_.value(0).type;
    const bool converts = options.filter != Filter::nearest && !is_float(x_.type());
    Tensor y = ops::resize(converts ? convert(node_.value(0), type_for(f64)) : x_, lines, options);
    if (mode() == "tf_crop_and_resize") {
      for (const ops::Resampling& line : exact) y = extrapolated(y, line);
    }
    if (!converts) return y;
    const double span = std::ldexp(1.0, bits_of(type));
    const double low = is_unsigned(type) ? 0 : -span / 2;
    return convert({clamp(roundeven(y), low, low + span - 1), type_for(f64)}, type);
  }

 private:
  bool is_old() const { return node_.op == "Upsample" || node_.version < 11; }

  std::string_view mode() const {
    if (is_old()) return "asymmetric";
    return node_.word("coordinate_transformation_mode",
                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                       "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  }

  void check_count(std::size_t count) const {
    if (count != axes_.size())
      fail(fmt::format("it needs {} scales, sizes or bounds, but has {}", axes_.size(), count));
  }

  void from_scales(const std::vector<double>& scales) {
    check_count(scales.size());
    for (std::size_t k = 0; k < scales.size(); ++k) {
      const Ratio& scale = scales_.emplace_back(ratio_of(scales[k]));
      if (scale.numerator.as_constant() <= 0) fail("a scale must be positive");
      sizes_.push_back(x_.size(axes_[k]) * scale.numerator / scale.denominator);
    }
  }

  void from_sizes(const Shape& sizes) {
    check_count(sizes.size());
    sizes_ = sizes;
    for (std::size_t k = 0; k < sizes.size(); ++k) {
      const Index old = x_.size(axes_[k]);
      // A whole factor makes the subscripts simple.
      const Index factor = old.as_constant() == 0 ? 0 : sizes[k] / old;
      const bool is_whole = factor.as_constant() > 0 && ops::is_same(factor * old, sizes[k]);
      scales_.push_back(is_whole ? Ratio{factor, 1} : Ratio{sizes[k], old});
    }
    const std::string_view policy =
        node_.word("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (policy == "stretch" || scales_.empty()) return;
    Ratio common = scales_[0];
    for (const Ratio& next : scales_) {
      const Index excess =
          next.numerator * common.denominator - common.numerator * next.denominator;
      const Index wins = clamp(policy == "not_smaller" ? excess : -excess, 0, 1);
      common = {common.numerator + wins * (next.numerator - common.numerator),
                common.denominator + wins * (next.denominator - common.denominator)};
    }
    for (std::size_t k = 0; k < sizes.size(); ++k) {
      scales_[k] = common;
      sizes_[k] = (2 * common.numerator * x_.size(axes_[k]) + common.denominator) /
                  (2 * common.denominator);
    }
  }

  ops::Resampling positions(std::size_t k) const {
    const int axis = axes_[k];
    const Index old = x_.size(axis);
    const Index& size = sizes_[k];
    const auto& [p, q] = scales_[k];
    const Index has_several = clamp(size - 1, 0, 1);
    if (mode() == "asymmetric") return {axis, size, q, 0, p};
    if (mode() == "half_pixel") return {axis, size, 2 * q, q - p, 2 * p};
    if (mode() == "pytorch_half_pixel") return {axis, size, 2 * q, (q - p) * has_several, 2 * p};
    if (mode() == "tf_half_pixel_for_nn") return {axis, size, 2 * q, q, 2 * p};
    if (mode() == "half_pixel_symmetric")
      return {axis, size, 2 * q, q - p + old * p - size * q, 2 * p};
    if (mode() == "align_corners") return ops::align_corners(x_, axis, size);

    const std::vector<double> bounds = node_.real_constants(1);
    check_count(bounds.size() % 2 == 0 ? bounds.size() / 2 : 0);
    const Ratio start = ratio_of(bounds[k]);
    const Ratio end = ratio_of(bounds[axes_.size() + k]);
    const Index first = start.numerator * end.denominator * (old - 1);
    const Index last = end.numerator * start.denominator * (old - 1);
    const Index gaps = maximum(size - 1, 1);
    return {axis, size, 2 * (last - first), 2 * first * gaps + (1 - has_several) * (last - first),
            2 * gaps * start.denominator * end.denominator};
  }

  // Moves the positions so that rounding them down is the node's own rounding.
  ops::Resampling rounded(ops::Resampling line, const Ratio& scale) const {
    std::string_view how =
        node_.word("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
    if (is_old())
      how = scale.numerator.as_constant() < scale.denominator.as_constant() ? "ceil" : "floor";
    if (how == "ceil") line.offset += line.divisor - 1;
    if (how == "round_prefer_floor") line.offset += (line.divisor - 1) / 2;
    if (how == "round_prefer_ceil") line.offset += line.divisor / 2;
    return line;
  }

  Tensor extrapolated(const Tensor& y, const ops::Resampling& line) const {
    const Scalar outside = cast(cast(node_.real("extrapolation_value", 0), f32), y.type());
    return generic(y.shape(), [&](Indices loops) {
      const Index place = line.step * loops[line.axis] + line.offset;
      return select(place < 0 || place > (x_.size(line.axis) - 1) * line.divisor, outside,
                    y(loops));
    });
  }

  const Node& node_;
  Tensor x_;
  Axes axes_;
  std::vector<Ratio> scales_;
  Shape sizes_;
};

// Folds `x` into [low, high], as between two mirrors.
Scalar reflected(const Scalar& x, const Scalar& low, const Scalar& high) {
  const Scalar span = high - low;
  const Scalar distance =
      is_float(x.type()) ? fmod(abs(x - low), 2 * span) : abs(x - low) % maximum(2 * span, 1);
  return select(span > 0, low + minimum(distance, 2 * span - distance), low);
}

}  // namespace

Values import_resize(const Node& node) { return {Resizer(node).run()}; }

Values import_grid_sample(const Node& node) {
  const bool is_real = is_float(node[0].type());
  const Tensor x = is_real ? node[0] : convert(node.value(0), type_for(f64));
  const Tensor& grid = node.ranked(1, x.rank());
  const int axes = x.rank() - 2;
  if (axes < 1) fail("the input needs a spatial axis");
  require(grid.size(0) == x.size(0), "the input and the grid must have one batch");
  require(grid.size(-1) == axes, "the grid must have a coordinate for each spatial axis");
  const Filter filter = filter_of(node, "linear");
  const bool aligns = node.flag("align_corners");
  const std::string_view padding = node.word("padding_mode", {"zeros", "border", "reflection"});
  const auto place = [&](const Scalar& tap, const Index& size) {
    if (padding == "zeros") return tap;
    if (padding == "border") return clamp(tap, 0, size - 1);
    if (aligns) return reflected(tap, Index(0), size - 1);
    return reflected(2 * tap, Index(-1), 2 * size - 1) / 2;
  };
  Shape shape{x.size(0), x.size(1)};
  for (int axis = 0; axis < axes; ++axis) shape.push_back(grid.size(axis + 1));
  const Tensor y = generic(shape, [&](Indices loops) {
    std::vector<Scalar> position;
    for (int axis = 0; axis < axes; ++axis) {
      const Shape point = ops::joined(loops.first(1), loops.subspan(2));
      const Scalar unit = cast(grid(ops::joined(point, Shape{axes - 1 - axis})), x.type());
      const Scalar size = cast(x.size(axis + 2), x.type());
      const Scalar here = aligns ? (unit + 1) / 2 * (size - 1) : ((unit + 1) * size - 1) / 2;
      const Scalar margin = cast(aligns ? 0 : 0.5, x.type());
      // Which way a tie rounds depends on whether the position is mirrored first.
      const bool mirrors = filter == Filter::nearest && padding == "reflection";
      position.push_back(mirrors ? reflected(here, -margin, size - 1 + margin) : here);
    }
    return ops::interpolate(x, {loops[0], loops[1]}, position, filter, place);
  });
  return {is_real ? y : convert({y, type_for(f64)}, node.value(0).type)};
}

Values import_affine_grid(const Node& node) {
  const Shape size = node.sizes(1);
  if (size.size() != 4 && size.size() != 5) fail("the size must have 4 or 5 entries");
  const int axes = static_cast<int>(size.size()) - 2;
  const Tensor theta = broadcast_to(node[0], {size[0], axes, axes + 1});
  Shape shape(size.begin() + 1, size.end());
  shape[0] = size[0];
  shape.emplace_back(axes);
  return {generic(shape, [&](Indices loops) {
    Scalar total = theta(loops[0], loops.back(), axes);
    for (int k = 0; k < axes; ++k) {
      const Index& length = shape[axes - k];
      const Index twice = 2 * loops[axes - k] + 1 - length;  // from the middle
      const Index whole = node.flag("align_corners") ? maximum(length - 1, 1) : length;
      total += theta(loops[0], loops.back(), k) *
               (cast(twice, theta.type()) / cast(whole, theta.type()));
    }
    return total;
  })};
}

Values import_roi_align(const Node& node) {
  const Tensor& x = node.ranked(0, 4);
  const Index count = node.ranked(1, 2).size(0);
  const Tensor images = broadcast_to(node[2], {count});
  const bool is_shifted = node.word("coordinate_transformation_mode",
                                    {node.version < 16 ? "output_half_pixel" : "half_pixel",
                                     "half_pixel", "output_half_pixel"}) == "half_pixel";
  const Tensor boxes =
      broadcast_to(node[1], {count, 4}) * node.real("spatial_scale", 1) - (is_shifted ? 0.5 : 0);
  const bool takes_max = node.word("mode", {"avg", "max"}) == "max";
  const int ratio = node.integer("sampling_ratio", 0);

  // Along the height and then the width, for each box: where it starts, a bin's size, and its
  // samples.
  const int bins[] = {node.integer("output_height", 1), node.integer("output_width", 1)};
  Tensor starts[2];
  Tensor steps[2];
  Tensor samples[2];
  Shape most;
  for (const int k : {0, 1}) {
    starts[k] = flattened(slice(boxes, 1, 1 - k, 2 - k));
    const Tensor length = flattened(slice(boxes, 1, 3 - k, 4 - k)) - starts[k];
    steps[k] = (is_shifted ? length : maximum(length, 1)) / bins[k];
    samples[k] = ratio > 0 ? fill({count}, ratio, x.type()) : fmin(fmax(ceil(steps[k]), 0), 0x1p15);
    most.push_back(
        ratio > 0 ? ratio : maximum(node.builder().size_from(max(cast(samples[k], i64), {0})), 0));
  }
  const Shape shape{count, x.size(1), bins[0], bins[1]};
  const auto sample = [&](Indices loops) {
    const Index& box = loops[0];
    Scalar is_taken = cast(true, i1);
    Scalar is_inside = is_taken;
    Scalar low[2];
    Scalar fraction[2];
    for (const int k : {0, 1}) {
      const Scalar step = cast(loops[4 + k], x.type());
      const Scalar size = cast(x.size(2 + k), x.type());
      const Scalar here = starts[k](box) + cast(loops[2 + k], x.type()) * steps[k](box) +
                          (step + 0.5) * steps[k](box) / samples[k](box);
      is_taken = is_taken && step < samples[k](box);
      is_inside = is_inside && here >= -1 && here <= size;
      const Scalar clamped = fmin(fmax(here, 0), size - 1);
      low[k] = cast(floor(clamped), i64);
      fraction[k] = clamped - floor(clamped);
    }
    // The operator's maximum is that of the four weighted corners, not of their sum.
    std::optional<Scalar> value;
    for (const int corner : {0, 1, 2, 3}) {
      const int sides[] = {corner / 2, corner % 2};
      Scalar term = x(images(box), loops[1], clamp(low[0] + sides[0], 0, x.size(2) - 1),
                      clamp(low[1] + sides[1], 0, x.size(3) - 1));
      for (const int k : {0, 1}) term *= sides[k] ? fraction[k] : 1 - fraction[k];
      value = !value ? term : takes_max ? maximum(*value, term) : *value + term;
    }
    return select(is_taken, select(is_inside, *value, 0), takes_max ? -INFINITY : 0);
  };
  const Tensor taken = ops::along(samples[0] * samples[1], 0, 4);
  const Tensor total = reduce(takes_max ? Combiner::maximum : Combiner::add, shape, most, sample);
  return {select(taken == 0, 0, takes_max ? total : total / taken)};
}

}  // namespace kiln::onnx
