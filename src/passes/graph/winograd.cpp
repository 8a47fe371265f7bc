// Computes a convolution by Winograd's method, where that is priced lower. Along one axis,
//
//   %y = reduce add (w < W, k < K; s < 3, c < C) ... { %x[w + s, c] * %f[k, c, s] }
// becomes
//   %v = generic (a < 6, t < (W + 3) / 4, c < C) { point a of %x[4*t, c] ... %x[4*t + 5, c] }
//   %u = generic (a < 6, c < C, k < K) { point a of %f[k, c, 0] ... %f[k, c, 2] }
//   %m = reduce add (a < 6, t < (W + 3) / 4, k < K; c < C) ... { %v[a, t, c] * %u[a, c, k] }
//   %y = generic (w < W, k < K) { output w % 4 of %m[0, w / 4, k] ... %m[5, w / 4, k] }
//
// which has half the multiplications; two axes leave a quarter. %u depends only on the filter, so
// `bind` computes it. Bytes become 16-bit numbers, and their sums stay exact.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "analysis/body_part.h"
#include "analysis/contraction.h"
#include "analysis/cost.h"
#include "analysis/value_ranges.h"
#include "analysis/weights.h"
#include "ir/bounds.h"
#include "ir/rewriter.h"
#include "passes/graph/toom_cook.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;

// The error grows with the sum. At this length it is a third of what the numerics allow.
constexpr double kLongestFloatSum = 2048;

// Prices, in vector multiply-adds.
constexpr double kDirectCost = 1.08;
constexpr double kProductCost = 1.1;
constexpr double kBlockSteps = 5;          // what starting and storing a register block takes
constexpr double kFewestRows = 5;          // fewer wait for their loads
constexpr double kWordCost = 0.65;         // of a multiply-add, where an instruction takes pairs
constexpr double kTransformCost = 3.5;     // for each vector that one axis gives or takes
constexpr double kFilterByteCost = 0.45;   // as the filter arrives from memory
constexpr double kFewestChainedRows = 64;  // fewer make too few tiles for a chain, so the
constexpr double kFarByteCost = 0.4;       // transformed images pass through the last cache
constexpr double kLaunchCost = 20000;
constexpr double kGainForMemory = 1.1;  // a filter of twice the size must repay this
constexpr double kLeastGain = 1.15;     // for rounding worse, and for three kernels to compile
constexpr std::int64_t kFewestKnownChannels = 8;  // with fewer it is all transforms

// Along which the image is read at `position + tap`.
struct SlidingAxis {
  Val position;
  Val tap;
  ToomCook method;

  Expr tiles() const { return ceildiv(position->end, method.outputs()); }
};

struct Convolution {
  const Op& op;
  BodyPart image;
  BodyPart filter;
  std::vector<SlidingAxis> axes = {};

  bool is_integer() const { return !is_float(op.result()->element()); }

  const SlidingAxis* axis_with(Val loop) const {
    const auto found = std::ranges::find_if(
        axes, [&](const SlidingAxis& axis) { return axis.position == loop || axis.tap == loop; });
    return found == axes.end() ? nullptr : &*found;
  }

  // The loops that remain, of those that `is_wanted`. A position stands for its tile.
  Vals loops(std::span<const Val> all, const BodyPart* user = nullptr) const {
    Vals kept;
    for (const Val loop : all) {
      const SlidingAxis* axis = axis_with(loop);
      if (loop->end != 1 && (!axis || axis->position == loop) && (!user || user->uses(loop)))
        kept.push_back(loop);
    }
    return kept;
  }

  Vals image_loops() const { return loops(op.loops, &image); }

  // With the columns last, as they will be packed.
  Vals filter_loops() const {
    Vals all = loops(op.loops, &filter);
    const auto column = std::ranges::find(all, op.loops[op.rank - 1]);
    std::rotate(column, column + 1, all.end());
    return all;
  }

  // An axis for each of `loops`. Those for the points come before the filter's first, so that the
  // transforms find the points of a tile together.
  int first_point(const Vals& loops) const {
    const auto found = std::ranges::find_if(loops, [&](Val loop) { return filter.uses(loop); });
    return static_cast<int>(found - loops.begin());
  }

  Shape with_points(const Vals& loops, const std::function<Expr(Val)>& of_loop,
                    const Shape& points) const {
    Shape all;
    std::ranges::transform(loops, std::back_inserter(all), of_loop);
    all.insert(all.begin() + first_point(loops), points.begin(), points.end());
    return all;
  }

  Shape shape(const Vals& loops) const {
    Shape points;
    for (const SlidingAxis& axis : axes) points.emplace_back(axis.method.points());
    const auto size = [&](Val loop) {
      return axis_with(loop) ? axis_with(loop)->tiles() : loop->end;
    };
    return with_points(loops, size, points);
  }
};

// Whether `part` depends on the two loops only through their sum.
bool slides(const BodyPart& part, Val position, Val tap) {
  bool holds = part.uses(position) && part.uses(tap);
  for (const Op* op : part.region.ops) {
    holds &= op->regions.empty() && std::ranges::count(op->operands, position) == 0 &&
             std::ranges::count(op->operands, tap) == 0;
    for (const Expr& index : op->indices) {
      holds &= index == index.substitute(tap, 0).substitute(position, Expr(position) + tap);
    }
  }
  return holds;
}

double magnitude(const Op& op, const BodyPart& part) {
  const Interval values = ValueRanges(op.body()).of(part.value());
  return std::max(-static_cast<double>(values.low), static_cast<double>(values.high));
}

int scale_shift(const Convolution& convolution) {
  int shift = 0;
  for (const SlidingAxis& axis : convolution.axes)
    shift += std::countr_zero(static_cast<std::uint64_t>(axis.method.scale()));
  return shift;
}

// For integers: the transformed operands fit 16 bits, and no bit of a result is shifted out.
bool is_accurate(const Convolution& convolution) {
  const Op& op = convolution.op;
  double steps = 1;
  for (const Val loop : op.reduced_loops()) {
    if (convolution.is_integer() || !convolution.axis_with(loop))
      steps *= static_cast<double>(range(loop->end).high);
  }
  if (!convolution.is_integer()) return steps <= kLongestFloatSum;
  double image = magnitude(op, convolution.image);
  double filter = magnitude(op, convolution.filter);
  if (std::ldexp(steps * image * filter, scale_shift(convolution)) > INT32_MAX) return false;
  for (const SlidingAxis& axis : convolution.axes) {
    image *= axis.method.input_growth();
    filter *= axis.method.filter_growth();
  }
  return std::max(image, filter) <= INT16_MAX;
}

class Transformer : public Rewriter {
 public:
  Transformer(Builder& builder, const Function& function, const Options& options)
      : Rewriter(builder), options_(options), weights_(function, options.weights) {}

 private:
  Vals rewrite(const Op& op) override {
    const std::optional<Convolution> convolution = choose(op);
    if (!convolution) return copy(op);
    const Val filter = transform_filter(*convolution);
    const Val image = transform_image(*convolution);
    return {finish(*convolution, multiply(*convolution, image, filter))};
  }

  // ---- Choosing ----

  // With its channels last, in f32, or in integers where pairs of 16 bits are the quickest.
  std::optional<Convolution> match(const Op& op) const {
    const std::optional<Contraction> contraction = as_contraction(op);
    if (!contraction) return std::nullopt;
    Convolution found{
        op, {op.body(), contraction->row_operand}, {op.body(), contraction->column_operand}};
    if (!found.image.has_window(op)) std::swap(found.image, found.filter);
    const Val column = op.loops[op.rank - 1];
    const Op* filter = found.filter.largest_read();
    if (!filter || !found.image.runs_along(op.loops.back()) || found.image.uses(column) ||
        !found.filter.uses(column) || column->end == 1)
      return std::nullopt;
    const Target& target = options_.target;
    if (std::min(range(column->end).low, range(op.loops.back()->end).low) < kFewestKnownChannels &&
        !target.takes_every_rewrite)
      return std::nullopt;
    const bool is_suitable =
        found.is_integer()
            ? op.result()->element() == i32 && target.has_dot_i16 && !target.has_dot_u8i8
            : op.result()->element() == f32 && filter->result()->element() == f32 &&
                  !options_.strict_fp;
    return is_suitable ? std::optional(found) : std::nullopt;
  }

  std::optional<Convolution> choose(const Op& op) const {
    const std::optional<Convolution> direct = match(op);
    if (!direct) return std::nullopt;
    std::vector<Convolution> candidates{*direct};
    for (const Val tap : op.reduced_loops()) {
      const auto taps =
          static_cast<int>(std::min<std::int64_t>(tap->end.as_constant().value_or(0), kMaxRank));
      const auto position = std::ranges::find_if(op.parallel_loops(), [&](Val loop) {
        return slides(direct->image, loop, tap) && !direct->filter.uses(loop);
      });
      if (taps < 3 || position == op.parallel_loops().end()) continue;
      for (std::size_t k = candidates.size(); k-- > 0;) {
        for (int pairs = taps / 2; pairs <= 2; ++pairs) {
          Convolution longer = candidates[k];
          if (longer.axes.size() == 2 || longer.axis_with(*position)) continue;
          longer.axes.push_back({*position, tap, {taps, pairs, direct->is_integer()}});
          if (longer.shape(longer.loops(op.loops)).size() < kMaxRank) candidates.push_back(longer);
        }
      }
    }
    std::vector<Convolution> accurate;
    std::ranges::copy_if(std::span(candidates).subspan(1), std::back_inserter(accurate),
                         is_accurate);
    if (accurate.empty()) return std::nullopt;
    if (options_.target.takes_every_rewrite) return accurate[op.result()->id % accurate.size()];
    const auto best = std::ranges::min_element(
        accurate, {}, [&](const Convolution& candidate) { return price(candidate); });
    if (price(*best) * kLeastGain < price(*direct)) return *best;
    options_.remark({op, "is not computed by Winograd's method", "the direct sum is cheaper"});
    return std::nullopt;
  }

  double price(const Convolution& convolution) const {
    const Op& op = convolution.op;
    const double lanes = options_.target.lanes();
    const auto vectors = [&](const Shape& shape) {
      const double last = estimate(shape.back());
      return estimate(shape) / last * std::ceil(last / lanes);
    };
    const double filter = vectors(convolution.shape(convolution.filter_loops()));
    const double results = vectors(convolution.shape(convolution.loops(op.parallel_loops())));
    const double steps = estimate(extents(convolution.loops(op.reduced_loops())));
    const double rows = results * steps / filter;
    const double narrowing = convolution.is_integer() ? 0.5 : 1;
    const double each = convolution.is_integer() ? kWordCost : 1;
    if (convolution.axes.empty()) return results * (steps * each * kDirectCost + kBlockSteps);

    const double products =
        filter * std::max(rows, kFewestRows) * each * kProductCost + results * kBlockSteps;
    const double waiting = filter * options_.target.vector_bytes * narrowing * kFilterByteCost;
    const double image = vectors(convolution.shape(convolution.image_loops()));
    double transforms = (image * narrowing + results) * kTransformCost *
                        static_cast<double>(convolution.axes.size());
    const double bytes = (image * narrowing + results) * options_.target.vector_bytes;
    if (rows < kFewestChainedRows && bytes > static_cast<double>(options_.target.core_cache_bytes))
      transforms += bytes * kFarByteCost;
    double taps = 1;
    double growth = 1;
    for (const SlidingAxis& axis : convolution.axes) {
      taps *= axis.method.taps();
      growth *= static_cast<double>(axis.method.points()) / axis.method.taps();
    }
    if (!is_fixed(convolution.filter)) transforms += filter * taps * 2;
    const double total = std::max(products, waiting) + std::min(products, waiting) / 4 +
                         transforms + 2 * kLaunchCost;
    return total * std::pow(kGainForMemory, std::log2(growth) * std::min(waiting / products, 1.0));
  }

  bool is_fixed(const BodyPart& filter) const {
    return std::ranges::all_of(filter.region.ops, [&](const Op* op) {
      return op->code != Opcode::read || weights_.is_fixed(op->operands[0]);
    });
  }

  // ---- Rewriting ----

  using Loops = std::span<const Val>;

  // Binds `loops` to `at`, and the other loops of the convolution to 0. Returns the rest of `at`,
  // which are the points.
  Shape enter(const Convolution& convolution, const Vals& loops, Loops at) {
    Shape own = as_exprs(at);
    const auto first = own.begin() + convolution.first_point(loops);
    const auto last = first + std::ssize(at) - std::ssize(loops);
    Shape points(first, last);
    own.erase(first, last);
    for (const Val loop : convolution.op.loops) bind_index(loop, 0);
    for (std::size_t k = 0; k < loops.size(); ++k) bind_index(loops[k], own[k]);
    return points;
  }

  Val pick(const Expr& which, const Vals& values) {
    Val picked = values.back();
    for (auto k = std::ssize(values) - 2; k >= 0; --k)
      picked =
          b.select(b.scalar(Opcode::eq, {b.index(which), b.integer(i64, k)}), values[k], picked);
    return picked;
  }

  // Applies `map` along each axis in turn, to what `element` gives at each combination of points.
  Val along_axes(const Convolution& convolution, const std::function<Val(const Shape&)>& element,
                 const std::function<Val(std::size_t, const Vals&)>& map, Shape points = {}) {
    const std::size_t axis = points.size();
    if (axis == convolution.axes.size()) return element(points);
    Vals values;
    points.emplace_back();
    for (int point = 0; point < convolution.axes[axis].method.points(); ++point) {
      points.back() = point;
      values.push_back(along_axes(convolution, element, map, points));
    }
    return map(axis, values);
  }

  Val operand(const Convolution& convolution, const BodyPart& part) {
    const Val value = inline_region(part.region)[0];
    return convolution.is_integer() ? b.convert(Opcode::itrunc, value, i16) : value;
  }

  // The last tile must not take in what the convolution never reads, unless that is padding.
  static bool ends_in_zeros(const BodyPart& image, const SlidingAxis& axis) {
    Val value = image.value();
    while (value->is(Opcode::sext) || value->is(Opcode::zext)) value = value->def->operands[0];
    if (mod(axis.position->end, axis.method.outputs()) == 0) return true;
    if (!value->is(Opcode::read)) return false;
    const Op& read = *value->def;
    for (std::size_t k = 0; k < read.indices.size(); ++k) {
      const Expr beyond = read.indices[k]
                              .substitute(axis.position, axis.position->end)
                              .substitute(axis.tap, axis.tap->end - 1);
      if (read.indices[k].stride(axis.position) == Expr(1) &&
          Prover().non_negative(beyond - read.operands[0]->type.shape[k]))
        return true;
    }
    return false;
  }

  Val transform_image(const Convolution& convolution) {
    const Vals loops = convolution.image_loops();
    return b.generic(convolution.shape(loops), [&](Loops at) {
      const Shape wanted = enter(convolution, loops, at);
      const auto element = [&](const Shape& points) {
        enter(convolution, loops, at);
        Val is_read = b.integer(i1, 1);
        for (std::size_t k = 0; k < points.size(); ++k) {
          const SlidingAxis& axis = convolution.axes[k];
          const Expr place = map(Expr(axis.position)) * axis.method.outputs() + points[k];
          bind_index(axis.position, place);
          if (ends_in_zeros(convolution.image, axis)) continue;
          const Val end = b.index(axis.position->end + axis.tap->end - 1);
          is_read =
              b.scalar(Opcode::bit_and, {is_read, b.scalar(Opcode::slt, {b.index(place), end})});
        }
        const Val value = operand(convolution, convolution.image);
        return b.select(is_read, value, b.constant({value->element(), 0}));
      };
      return along_axes(convolution, element, [&](std::size_t k, const Vals& signal) {
        const ToomCook& method = convolution.axes[k].method;
        return pick(wanted[k], method.transform_input(b, signal, options_.target.has_fma));
      });
    });
  }

  // Each point passes over all of the filter, so that is first laid out with its columns last.
  Val transform_filter(const Convolution& convolution) {
    const Vals loops = convolution.filter_loops();
    Vals all;
    for (const SlidingAxis& axis : convolution.axes) all.push_back(axis.tap);
    all.insert(all.end(), loops.begin(), loops.end());
    const Val plain = b.generic(extents(all), [&](Loops at) {
      enter(convolution, all, at);
      return operand(convolution, convolution.filter);
    });
    const DType type = plain->element();
    return b.generic(convolution.shape(loops), [&](Loops at) {
      Shape place = as_exprs(at);
      const std::function<Val(std::size_t)> sum_from = [&](std::size_t k) {
        if (k == convolution.axes.size()) return b.read(plain, place);
        const ToomCook& method = convolution.axes[k].method;
        Val sum = nullptr;
        for (int tap = 0; tap < method.taps(); ++tap) {
          Vals coefficients;
          for (int point = 0; point < method.points(); ++point) {
            const double value = method.filter_coefficient(point, tap);
            coefficients.push_back(is_float(type) ? b.real(type, value)
                                                  : b.integer(type, std::llround(value)));
          }
          place[k] = tap;
          const Val term = b.scalar(Opcode::mul, {sum_from(k + 1), pick(at[k], coefficients)});
          sum = sum ? b.scalar(Opcode::add, {sum, term}) : term;
        }
        return sum;
      };
      return sum_from(0);
    });
  }

  Val multiply(const Convolution& convolution, Val image, Val filter) {
    const Op& op = convolution.op;
    const DType type = op.result()->element();
    return b.reduce(
        Opcode::add, convolution.shape(convolution.loops(op.parallel_loops())),
        extents(convolution.loops(op.reduced_loops())),
        [&](Loops) { return b.constant({type, 0}); },
        [&](Loops at) {
          const Shape points = enter(convolution, convolution.loops(op.loops), at);
          const auto factor = [&](Val tensor, const Vals& loops) {
            const Val value = b.read(
                tensor,
                convolution.with_points(loops, [&](Val loop) { return map(Expr(loop)); }, points));
            return b.cast(value, type, /*is_signed=*/true);
          };
          const Val row = factor(image, convolution.image_loops());
          return b.scalar(Opcode::mul, {row, factor(filter, convolution.filter_loops())});
        })[0];
  }

  // The scale divides `value`, so its odd part has an inverse, modulo 2^32.
  Val unscaled(const Convolution& convolution, Val value) {
    std::uint32_t odd = 1;
    for (const SlidingAxis& axis : convolution.axes)
      odd *= static_cast<std::uint32_t>(axis.method.scale());
    odd >>= scale_shift(convolution);
    std::uint32_t inverse = odd;
    while (inverse * odd != 1) inverse *= 2 - odd * inverse;
    return b.scalar(Opcode::ashr, {b.scalar(Opcode::mul, {value, b.integer(i32, inverse)}),
                                   b.integer(i32, scale_shift(convolution))});
  }

  Val finish(const Convolution& convolution, Val products) {
    const Op& op = convolution.op;
    return b.generic(op.result()->type.shape, [&](Loops at) {
      const auto parallel = op.parallel_loops();
      enter(convolution, {parallel.begin(), parallel.end()}, at);
      const auto tile = [&](Val loop) {
        const SlidingAxis* axis = convolution.axis_with(loop);
        return floordiv(map(Expr(loop)), axis ? axis->method.outputs() : 1);
      };
      const auto element = [&](const Shape& points) {
        return b.read(products, convolution.with_points(convolution.loops(parallel), tile, points));
      };
      Val sum = along_axes(convolution, element, [&](std::size_t k, const Vals& points) {
        const SlidingAxis& axis = convolution.axes[k];
        return pick(mod(map(Expr(axis.position)), axis.method.outputs()),
                    axis.method.finish(b, points, options_.target.has_fma));
      });
      if (convolution.is_integer()) sum = unscaled(convolution, sum);
      const Val initial = inline_region(op.regions[0])[0];
      const bool is_zero = initial->as_constant() == Scalar{sum->element(), 0};
      return is_zero ? sum : b.scalar(Opcode::add, {initial, sum});
    });
  }

  const Options& options_;
  Weights weights_;
};

}  // namespace

Function winograd(const Function& function, const Options& options) {
  if (!options.data_tiling || !options.winograd) return function;
  Builder builder(function);
  return Transformer(builder, function, options).run(function);
}

}  // namespace kiln::passes
