// Stores the images around a convolution with their channels last, so that it runs as a matrix
// product: its rows are the pixels, and each step of its window is a contiguous run of channels.
//
//   %y = reduce add (k < K, h < H, w < W; c < C, r < 3, s < 3) ... { %x[c, h + r, w + s] * ... }
//   %z = generic (k < K, h < H, w < W) { maximum(%y[k, h, w], 0) }
// becomes
//   %y = reduce add (h < H, w < W, k < K; r < 3, s < 3, c < C) ... { %x[h + r, w + s, c] * ... }
//   %z = generic (h < H, w < W, k < K) { maximum(%y[h, w, k], 0) }
//
// The layout carries on through all that reads an image channel by channel, and through products
// over its channels. So a network transposes its input once, and its results as they are stored.
#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "analysis/body_part.h"
#include "analysis/contraction.h"
#include "analysis/cost.h"
#include "ir/rewriter.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;

// With fewer, the window's own rows are the longer runs.
constexpr double kFewestChannels = 8;

template <class T>
std::vector<T> with_last(std::vector<T> items, int position, int end = -1) {
  std::rotate(items.begin() + position, items.begin() + position + 1,
              end < 0 ? items.end() : items.begin() + end);
  return items;
}

// What moves last in one nest. Each is -1 if nothing does.
struct Moves {
  int result_loop = -1;
  int reduced_loop = -1;
  const Op* image = nullptr;  // a read that wants `image_axis` last
  int image_axis = -1;
};

class ChannelMover : public Rewriter {
 public:
  ChannelMover(Builder& builder, const Function& function)
      : Rewriter(builder), fixed_(function.body.yields.begin(), function.body.yields.end()) {
    for (const Op* op : function.body.ops) fixed_.insert(op->operands.begin(), op->operands.end());
    for (const Op* op : function.body.ops) {
      const Moves moves = convolution_moves(*op);
      if (moves.image) wanted_.try_emplace(moves.image->operands[0], moves.image_axis);
    }
  }

  bool has_convolutions() const { return has_convolutions_; }

 private:
  int channel_axis(Val tensor) const {
    const auto found = moved_.find(tensor);
    return found == moved_.end() ? -1 : found->second;
  }

  // The loop of `nest` that `subscript` walks along, if it has enough steps. Any other loop may
  // only choose a group of channels.
  static int loop_along(const Op& nest, const Expr& subscript) {
    const auto loop = std::ranges::find_if(
        nest.loops, [&](Val index) { return subscript.stride(index) == Expr(1); });
    if (loop == nest.loops.end() || estimate((*loop)->end) < kFewestChannels) return -1;
    const bool fits = std::ranges::all_of(nest.loops, [&](Val other) {
      return other == *loop || !subscript.uses(other) || subscript.stride(other) == (*loop)->end;
    });
    return fits ? static_cast<int>(loop - nest.loops.begin()) : -1;
  }

  // A pooling or a depthwise filter keeps the channels last if its image has them so.
  Moves window_moves(const Op& op) {
    if (op.code != Opcode::reduce) return {};
    const BodyPart body(op.body(), op.body().yields[0]);
    const Op* image = body.largest_read();
    if (!body.has_window(op) || channel_axis(image->operands[0]) >= 0) return {};
    const auto channel = std::ranges::find(op.parallel_loops(), last_subscript(*image).as_value());
    if (channel == op.parallel_loops().end() || estimate((*channel)->end) < kFewestChannels)
      return {};
    has_convolutions_ = true;
    return {.result_loop = static_cast<int>(channel - op.parallel_loops().begin())};
  }

  // For a contraction in which one operand slides over an image, or sums over a moved axis.
  Moves convolution_moves(const Op& op) {
    const std::optional<Contraction> contraction = as_contraction(op);
    if (!contraction) return window_moves(op);
    BodyPart image(op.body(), contraction->row_operand);
    BodyPart filter(op.body(), contraction->column_operand);
    for (int side = 0; side < 2; ++side, std::swap(image, filter)) {
      const Op* read = image.largest_read();
      const int moved = read ? channel_axis(read->operands[0]) : -1;
      if (!image.has_window(op) && (moved < 0 || loop_along(op, read->indices[moved]) < op.rank))
        continue;
      Moves moves;
      for (int loop = 0; loop < op.rank; ++loop) {
        const Val index = op.loops[loop];
        if (!image.uses(index) && filter.uses(index) && estimate(index->end) >= kFewestChannels)
          moves.result_loop = loop;
      }
      if (moves.result_loop < 0) continue;
      has_convolutions_ = true;
      for (int axis = 0; axis < std::ssize(read->indices); ++axis) {
        const int loop = loop_along(op, read->indices[axis]);
        if (loop >= op.rank && (moves.image_axis != moved || moved < 0))
          moves = {moves.result_loop, loop, read, axis};
      }
      return moves;
    }
    return {};
  }

  // The loop that goes along the channels of the largest image that `op` reads.
  int inherited_loop(const Op& op) const {
    int best = -1;
    double most = 0;
    walk(op.body(), [&](const Op& inner) {
      const int axis = inner.code == Opcode::read ? channel_axis(inner.operands[0]) : -1;
      const int loop = axis < 0 ? -1 : loop_along(op, inner.indices[axis]);
      if (loop < 0 || loop >= op.rank || estimate(inner.operands[0]->type.shape) <= most) return;
      most = estimate(inner.operands[0]->type.shape);
      best = loop;
    });
    return best;
  }

  Vals rewrite(const Op& op) override {
    if (op.code == Opcode::read) return {read(op)};
    const bool may_move = op.code >= Opcode::generic && op.code <= Opcode::fold &&
                          has_rectangular_loops(op) && op.axes.empty();
    if (!may_move) return copy(op);

    moves_ = convolution_moves(op);
    if (moves_.result_loop < 0) {
      const auto wanted = wanted_.find(op.result());
      moves_.result_loop = wanted == wanted_.end() ? inherited_loop(op) : wanted->second;
    }
    const bool is_fixed =
        std::ranges::any_of(op.results, [&](Val result) { return fixed_.contains(result); });
    const bool is_moved = moves_.result_loop >= 0 && moves_.result_loop + 1 < op.rank &&
                          (!is_fixed || as_contraction(op));
    Op nest = copy_header(op);
    if (moves_.reduced_loop >= 0) nest.loops = with_last(nest.loops, moves_.reduced_loop);
    if (is_moved) nest.loops = with_last(nest.loops, moves_.result_loop, op.rank);
    copy_regions(op, nest);
    Vals results = b.append_nest(std::move(nest));
    if (!is_moved) return results;
    if (is_fixed) {
      return {b.generic(op.result()->type.shape, [&](std::span<const Val> at) {
        return b.read(results[0], with_last(as_exprs(at), moves_.result_loop));
      })};
    }
    for (const Val result : op.results) moved_[result] = moves_.result_loop;
    return results;
  }

  Val read(const Op& op) {
    const Val tensor = map(op.operands[0]);
    const std::vector<Expr> subscripts = map(op.indices);
    if (const int axis = channel_axis(op.operands[0]); axis >= 0)
      return b.read(tensor, with_last(subscripts, axis));
    const int axis = moves_.image_axis;
    if (&op != moves_.image || last_subscript(op) == op.indices[axis])
      return b.read(tensor, subscripts);

    Val& transposed = copies_[{tensor, axis}];
    if (!transposed) {
      transposed = b.generic(with_last(tensor->type.shape, axis), [&](std::span<const Val> at) {
        std::vector<Expr> source = as_exprs(at);
        std::rotate(source.begin() + axis, source.end() - 1, source.end());
        return b.read(tensor, source);
      });
    }
    return b.read(transposed, with_last(subscripts, axis));
  }

  std::unordered_set<Val> fixed_;        // whose layout others rely on
  std::unordered_map<Val, int> wanted_;  // the axis that a convolution would have last
  std::unordered_map<Val, int> moved_;   // the axis that is last now
  std::map<std::pair<Val, int>, Val> copies_;
  Moves moves_;  // of the nest being rewritten
  bool has_convolutions_ = false;
};

}  // namespace

Function channels_last(const Function& function, const Options& options) {
  if (!options.data_tiling) return function;
  Builder builder(function);
  ChannelMover mover(builder, function);
  return mover.has_convolutions() ? mover.run(function) : function;
}

}  // namespace kiln::passes
