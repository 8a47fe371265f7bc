// Stores the images around a convolution with their channels last, so that it runs as a matrix
// product: its rows are the pixels, and each step of its window is a contiguous run of channels.
//
//   %y = reduce add (k < K, h < H, w < W; c < C, r < 3, s < 3) ... { %x[c, h + r, w + s] * ... }
//   %z = generic (k < K, h < H, w < W) { maximum(%y[k, h, w], 0) }
// becomes
//   %y = reduce add (h < H, w < W, k < K; r < 3, s < 3, c < C) ... { %x[h + r, w + s, c] * ... }
//   %z = generic (h < H, w < W, k < K) { maximum(%y[h, w, k], 0) }
//
// The channels may be several axes, as groups and their members are. The layout carries on through
// all that reads an image pixel by pixel, however it picks the channels, and through products over
// them. So a network transposes its input once, and its results as they are stored.
#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "analysis/body_part.h"
#include "analysis/contraction.h"
#include "analysis/cost.h"
#include "analysis/weights.h"
#include "ir/bounds.h"
#include "ir/rewriter.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;

// With fewer, the window's own rows are the longer runs.
constexpr double kFewestChannels = 8;
constexpr double kReadsToTranspose = 16;  // of each pixel, by a depthwise filter

// Neighbouring axes or loops.
struct Run {
  int begin = 0;
  int end = 0;

  explicit operator bool() const { return begin < end; }
  bool contains(int position) const { return begin <= position && position < end; }
};

template <class T>
std::vector<T> with_last(std::vector<T> items, Run run, int end = -1) {
  std::rotate(items.begin() + run.begin, items.begin() + run.end,
              end < 0 ? items.end() : items.begin() + end);
  return items;
}

bool is_wide(const Op& nest, Run loops) {
  return estimate(extents(std::span(nest.loops).subspan(loops.begin, loops.end - loops.begin))) >=
         kFewestChannels;
}

bool is_used_along(const Op& read, Run axes, Val loop) {
  return std::any_of(read.indices.begin() + axes.begin, read.indices.begin() + axes.end,
                     [&](const Expr& subscript) { return subscript.uses(loop); });
}

// Those of the `candidates` among the loops of `nest` that move `read` along `axes` alone, if they
// are neighbours.
Run loops_along(const Op& nest, Run candidates, const Op& read, Run axes) {
  const auto rank = static_cast<int>(read.indices.size());
  Run found;
  bool has_ended = false;
  for (int loop = candidates.begin; loop < candidates.end; ++loop) {
    const Val index = nest.loops[loop];
    if (index->end == 1) continue;
    if (!is_used_along(read, axes, index) || is_used_along(read, {0, axes.begin}, index) ||
        is_used_along(read, {axes.end, rank}, index)) {
      has_ended = static_cast<bool>(found);
    } else if (has_ended) {
      return {};
    } else {
      found = {found ? found.begin : loop, loop + 1};
    }
  }
  return found;
}

Run parallel(const Op& nest) { return {0, nest.rank}; }
Run reduced(const Op& nest) { return {nest.rank, static_cast<int>(nest.loops.size())}; }

// What moves last in one nest.
struct Moves {
  Run result_loops = {};
  Run reduced_loops = {};
  const Op* image = nullptr;  // a read that wants `image_axes` last
  Run image_axes = {};
};

class ChannelMover : public Rewriter {
 public:
  ChannelMover(Builder& builder, const Function& function, const Options& options)
      : Rewriter(builder),
        is_for_cpu_(!options.target.chip),
        weights_(function, options.weights),
        fixed_(function.body.yields.begin(), function.body.yields.end()) {
    for (const Op* op : function.body.ops) fixed_.insert(op->operands.begin(), op->operands.end());
    for (const Op* op : function.body.ops) {
      const Moves moves = convolution_moves(*op);
      if (moves.image) wanted_.try_emplace(moves.image->operands[0], moves.image_axes);
    }
  }

  bool has_convolutions() const { return has_convolutions_; }

 private:
  Run channel_axes(Val tensor) const {
    const auto found = moved_.find(tensor);
    return found == moved_.end() ? Run() : found->second;
  }

  // A pooling or a depthwise filter keeps the channels last if its image has them so.
  Moves window_moves(const Op& op) {
    if (op.code != Opcode::reduce) return {};
    const BodyPart body(op.body(), op.body().yields[0]);
    const Op* image = body.largest_read();
    if (!body.has_window(op) || channel_axes(image->operands[0])) return {};
    const auto channel = static_cast<int>(
        std::ranges::find(op.loops, last_subscript(*image).as_value()) - op.loops.begin());
    if (channel >= op.rank) return large_filter_moves(op, *image);
    if (!is_wide(op, {channel, channel + 1})) return {};
    has_convolutions_ = true;
    return {.result_loops = {channel, channel + 1}};
  }

  // A large depthwise filter repays transposing its image, as its edges then need no masks.
  Moves large_filter_moves(const Op& op, const Op& image) {
    const auto sides =
        std::ranges::count_if(op.reduced_loops(), [](Val tap) { return tap->end != 1; });
    if (!is_for_cpu_ || sides < 2 ||
        points(op) < kReadsToTranspose * estimate(image.operands[0]->type.shape))
      return {};
    for (auto axis = static_cast<int>(image.indices.size()) - 2; axis >= 0; --axis) {
      const Val index = image.indices[axis].as_value();
      const auto loop = static_cast<int>(std::ranges::find(op.loops, index) - op.loops.begin());
      if (loop >= op.rank || range(index->end).low < 2 * kFewestChannels) continue;
      has_convolutions_ = true;
      return {{loop, loop + 1}, {}, &image, {axis, axis + 1}};
    }
    return {};
  }

  // The axes of an image that is not moved yet: the last that only the sum runs along, after any
  // that chooses its group.
  static Run summed_axes(const Op& op, const Op& image, Run filters) {
    for (auto axis = static_cast<int>(image.indices.size()) - 1; axis >= 0; --axis) {
      Run axes{axis, axis + 1};
      const Run steps = loops_along(op, reduced(op), image, axes);
      const auto slides = [&](const Val& loop) {
        return image.indices[axis].uses(loop) &&
               !filters.contains(static_cast<int>(&loop - op.loops.data()));
      };
      if (!steps || std::ranges::any_of(op.parallel_loops(), slides)) continue;
      if (axis > 0 && loops_along(op, filters, image, {axis - 1, axis})) --axes.begin;
      if (is_wide(op, steps) || loops_along(op, filters, image, axes)) return axes;
    }
    return {};
  }

  // The last loop that only `filter` has, after any that chooses its group.
  static Run filter_loops(const Op& op, const BodyPart& image, const BodyPart& filter) {
    for (int loop = op.rank - 1; loop >= 0; --loop) {
      if (image.uses(op.loops[loop]) || !filter.uses(op.loops[loop])) continue;
      const bool has_groups =
          loop > 0 && image.uses(op.loops[loop - 1]) && filter.uses(op.loops[loop - 1]);
      const Run loops{has_groups ? loop - 1 : loop, loop + 1};
      if (is_wide(op, loops)) return loops;
    }
    return {};
  }

  // For a contraction in which one operand slides over an image, or sums over its channels.
  Moves convolution_moves(const Op& op) {
    const std::optional<Contraction> contraction = as_contraction(op);
    if (!contraction) return window_moves(op);
    BodyPart image(op.body(), contraction->row_operand);
    BodyPart filter(op.body(), contraction->column_operand);
    // The phases of a transposed convolution slide over its weights, too.
    if (const Op* read = image.largest_read(); read && weights_.is_fixed(read->operands[0]))
      std::swap(image, filter);
    for (int side = 0; side < 2; ++side, std::swap(image, filter)) {
      const Op* read = image.largest_read();
      if (!read) continue;
      Run axes = channel_axes(read->operands[0]);
      if (!image.has_window(op) && !loops_along(op, reduced(op), *read, axes)) continue;
      const Run filters = filter_loops(op, image, filter);
      if (!filters) continue;
      has_convolutions_ = true;
      if (!axes) axes = summed_axes(op, *read, filters);
      return {filters, loops_along(op, reduced(op), *read, axes), axes ? read : nullptr, axes};
    }
    return {};
  }

  // The loops that go along the channels of the largest image that `op` reads.
  Run inherited_loops(const Op& op) const {
    Run best;
    double most = 0;
    for (const Op* read : reads_of(op)) {
      const Val tensor = read->operands[0];
      const Run loops = loops_along(op, parallel(op), *read, channel_axes(tensor));
      if (!loops || !is_wide(op, loops) || estimate(tensor->type.shape) <= most) continue;
      most = estimate(tensor->type.shape);
      best = loops;
    }
    return best;
  }

  Vals rewrite(const Op& op) override {
    if (op.code == Opcode::read) return {read(op)};
    const bool may_move = op.code >= Opcode::generic && op.code <= Opcode::fold &&
                          has_rectangular_loops(op) && op.axes.empty();
    if (is_loop_nest(op)) window_ = nullptr;
    if (!may_move) return copy(op);

    moves_ = convolution_moves(op);
    Run& loops = moves_.result_loops;
    if (!loops) loops = wanted_.contains(op.result()) ? wanted_[op.result()] : inherited_loops(op);
    const bool is_fixed =
        std::ranges::any_of(op.results, [&](Val result) { return fixed_.contains(result); });
    const bool is_moved =
        loops && loops.end < op.rank && (!is_fixed || moves_.image || as_contraction(op));
    const bool is_filter = loops && (is_moved || loops.end == op.rank) &&
                           op.code == Opcode::reduce && !as_contraction(op) &&
                           BodyPart(op.body(), op.body().yields[0]).has_window(op);
    window_ = is_filter ? &op : nullptr;
    Op nest = copy_header(op);
    if (moves_.reduced_loops) nest.loops = with_last(nest.loops, moves_.reduced_loops);
    if (is_moved) nest.loops = with_last(nest.loops, loops, op.rank);
    copy_regions(op, nest);
    Vals results = b.append_nest(std::move(nest));
    if (!is_moved) return results;
    if (is_fixed) {
      return {b.generic(op.result()->type.shape, [&](std::span<const Val> at) {
        return b.read(results[0], with_last(as_exprs(at), loops));
      })};
    }
    for (const Val result : op.results) moved_[result] = loops;
    return results;
  }

  // The axis of a depthwise filter that goes along the channels, if `read` is of one.
  Run filter_axes(const Op& read) const {
    const auto moves_along = [&](Val loop) {
      return is_used_along(read, {0, read.operands[0]->type.rank()}, loop);
    };
    if (!window_ || &read == BodyPart(window_->body(), window_->body().yields[0]).largest_read() ||
        std::ranges::none_of(window_->reduced_loops(), moves_along))
      return {};
    const auto axis = static_cast<int>(
        std::ranges::find(read.indices, Expr(window_->loops[moves_.result_loops.end - 1])) -
        read.indices.begin());
    return axis < std::ssize(read.indices) ? Run{axis, axis + 1} : Run();
  }

  Val read(const Op& op) {
    const Val tensor = map(op.operands[0]);
    const std::vector<Expr> subscripts = map(op.indices);
    if (const Run axes = channel_axes(op.operands[0]))
      return b.read(tensor, with_last(subscripts, axes));
    const Run axes = &op == moves_.image ? moves_.image_axes : filter_axes(op);
    if (!axes || last_subscript(op) == op.indices[axes.end - 1]) return b.read(tensor, subscripts);

    Val& transposed = copies_[{tensor, axes.begin, axes.end}];
    if (!transposed) {
      transposed = b.generic(with_last(tensor->type.shape, axes), [&](std::span<const Val> at) {
        std::vector<Expr> source = as_exprs(at);
        std::rotate(source.begin() + axes.begin, source.end() - (axes.end - axes.begin),
                    source.end());
        return b.read(tensor, source);
      });
    }
    return b.read(transposed, with_last(subscripts, axes));
  }

  bool is_for_cpu_;
  Weights weights_;
  std::unordered_set<Val> fixed_;        // whose layout others rely on
  std::unordered_map<Val, Run> wanted_;  // the axes that a convolution would have last
  std::unordered_map<Val, Run> moved_;   // the axes that are last now
  std::map<std::tuple<Val, int, int>, Val> copies_;
  Moves moves_;                 // of the nest being rewritten
  const Op* window_ = nullptr;  // that nest, if it is a depthwise filter with its channels last
  bool has_convolutions_ = false;
};

}  // namespace

Function channels_last(const Function& function, const Options& options) {
  if (!options.data_tiling) return function;
  Builder builder(function);
  ChannelMover mover(builder, function, options);
  return mover.has_convolutions() ? mover.run(function) : function;
}

}  // namespace kiln::passes
