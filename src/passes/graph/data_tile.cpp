// Stores the weights of a contraction in the order in which its kernel reads them.
//
//   %y = reduce add (m < M, n < N; k < K) from %zero { %x[m, k] * fcast<f32>(%w[n, k]) }
// becomes, for panels of 32 columns,
//   %p = pack %w along [0, 1, 0] into f16[(N + 31) / 32, K, 32]
//   %y = reduce add ... { %x[m, k] * fcast<f32>(%p[n / 32, k, n % 32; panels 32]) }
//
// %p depends only on weights, so it is computed once. It keeps the weight's element type: a
// conversion or a dequantization stays in the contraction, and each tensor that it reads is packed.
// Integers for a dot-product instruction lie in its words, as in `%p[n / 32, k / 4, n % 32, k %
// 4]`. If the contraction reads a slice or a reshape of the weight, that view is what is packed. An
// operand that the program itself reads in such panels is only marked.
#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>
#include <unordered_map>

#include "analysis/body_part.h"
#include "analysis/contraction.h"
#include "analysis/cost.h"
#include "analysis/dependence.h"
#include "analysis/dot_products.h"
#include "analysis/weights.h"
#include "ir/bounds.h"
#include "ir/packing.h"
#include "ir/rewriter.h"
#include "passes/graph/tied_weights.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;

// An axis of what is packed.
struct Axis {
  Expr size;
  Expr subscript;  // in the contraction
  int loop = 0;    // the last that the subscript depends on, which orders the axes
  int whole = -1;  // the axis of the weight that this is, or -1 if it is a loop of the contraction
};

class DataTiler : public Rewriter {
 public:
  DataTiler(Builder& builder, const Function& function, const Options& options)
      : Rewriter(builder),
        options_(options),
        weights_(function, options.weights),
        prover_(function) {
    for (int axis = 0; axis < kMaxRank; ++axis) positions_.push_back(b.dimension({}));
  }

 private:
  struct Read {
    Val tensor;
    std::vector<Expr> subscripts;
    int width = 0;
  };

  Vals rewrite(const Op& op) override {
    if (const auto found = packed_reads_.find(&op); found != packed_reads_.end()) {
      const auto& [tensor, subscripts, width] = found->second;
      return {b.read(tensor, map(subscripts), /*is_checked=*/false, width)};
    }
    const auto contraction = as_contraction(op);
    if (!contraction) return copy(op);
    const Dependence dependence(op);
    const Val n = op.loops[contraction->column];
    const int width = panel_width(op.result()->element(), n->end, options_.target);
    const bool may_pack = options_.data_tiling && contraction->row >= 0;
    // A filter is small and its steps lie far apart, so it is packed even at every call.
    const bool is_filter = BodyPart(op.body(), contraction->row_operand).has_window(op);
    for (const Op* read : backward_slice(op.body(), contraction->column_operand).ops) {
      if (read->code != Opcode::read) continue;
      if (last_subscript(*read) == mod(n, width) && mod(n, width) != Expr(n)) {
        packed_reads_[read] = {map(read->operands[0]), read->indices, width};
      } else if (may_pack &&
                 (is_filter || weights_.is_held(read->operands[0]) ||
                  is_transform(read->operands[0])) &&
                 dependence.depends(read->result(), contraction->column) &&
                 dependence.innermost(read->result()) >= op.rank) {
        pack(op, *read, contraction->column, width, steps_per_word(op, *contraction, *read),
             dependence);
      }
    }
    return copy(op);
  }

  // How many steps of the sum a dot-product instruction takes from each column of `read` at once.
  int steps_per_word(const Op& nest, const Contraction& contraction, const Op& read) const {
    const std::vector<DotProduct> dots = dot_products(contraction, options_.target);
    const Val operand = contraction.column_operand;
    return !dots.empty() && operand->is(Opcode::sext) &&
                   operand->def->operands[0] == read.result() &&
                   mod(nest.loops.back()->end, dots.back().steps) == 0
               ? dots.back().steps
               : 1;
  }

  // Whether `subscript` is a sum of loops of `nest`, with strides, extents and an offset that are
  // known at `bind`.
  bool is_regular(const Op& nest, Expr subscript) const {
    for (const Val loop : nest.loops) {
      if (!subscript.uses(loop)) continue;
      const std::optional<Expr> stride = subscript.stride(loop);
      if (!stride || !weights_.is_fixed(*stride) || !weights_.is_fixed(loop->end)) return false;
      subscript = subscript.substitute(loop, 0);
    }
    return weights_.is_fixed(subscript);
  }

  bool is_over_loops(const Op& nest, const Expr& subscript) const {
    bool holds = true;
    subscript.for_each_value([&](Val value) {
      holds &= std::ranges::count(nest.loops, value) > 0 && weights_.is_fixed(value->end);
    });
    return holds;
  }

  // Regular subscripts give an axis to each of their loops. Any other, such as `k / 2` or a gather,
  // keeps its axis whole. Nothing if the column is in one of those. Words need an axis for each
  // loop.
  std::optional<std::vector<Axis>> choose_axes(const Op& nest, const Op& read, int column,
                                               bool wants_words,
                                               const Dependence& dependence) const {
    std::vector<Axis> axes;
    for (int axis = 0; axis < std::ssize(read.indices); ++axis) {
      const Expr& subscript = read.indices[axis];
      const bool regular =
          is_regular(nest, subscript) || (wants_words && is_over_loops(nest, subscript));
      std::vector<int> loops;
      for (int loop = 0; loop < std::ssize(nest.loops); ++loop) {
        bool used = false;
        subscript.for_each_value([&](Val value) { used |= dependence.depends(value, loop); });
        if (used) loops.push_back(loop);
      }
      if (regular) {
        for (const int loop : loops) {
          const Val index = nest.loops[loop];
          if (loop != column && std::ranges::count(axes, Expr(index), &Axis::subscript) == 0)
            axes.push_back({index->end, index, loop});
        }
        continue;
      }
      const Expr& size = read.operands[0]->type.shape[axis];
      if (std::ranges::count(loops, column) > 0 || !weights_.is_fixed(size)) return std::nullopt;
      axes.push_back({size, subscript, loops.empty() ? -1 : loops.back(), axis});
    }
    std::ranges::sort(axes, {}, [](const Axis& axis) { return std::pair(axis.loop, axis.whole); });
    return axes;
  }

  void pack(const Op& nest, const Op& read, int column, int width, int steps,
            const Dependence& dependence) {
    const auto decline = [&](std::string_view reason) {
      options_.remark({nest, "reads a weight that is not packed", reason});
    };
    auto axes = choose_axes(nest, read, column, steps > 1, dependence);
    if (!axes) return decline("its columns are not evenly spaced, or not known at bind");
    if (std::ssize(*axes) + 2 > kMaxRank) return decline("its panels would have too many axes");
    if (std::ssize(*axes) + 3 > kMaxRank || axes->empty() || axes->back().whole >= 0 ||
        axes->back().subscript != Expr(nest.loops.back()))
      steps = 1;
    const Val n = nest.loops[column];
    double elements = estimate(n->end);
    for (const Axis& axis : *axes) elements *= estimate(axis.size);
    if (elements > kMostGrowth * estimate(read.operands[0]->type.shape))
      return decline("its panels would repeat its elements");

    const auto panel = static_cast<int>(
        std::ranges::count_if(*axes, [&](const Axis& a) { return a.loop < nest.rank; }));
    axes->insert(axes->begin() + panel, {n->end, n});

    std::vector<Expr> source = read.indices;  // at a position in what is packed
    Shape shape;
    std::vector<Expr> at;
    for (const Axis& axis : *axes) {
      const Val position = positions_[shape.size()];
      if (axis.whole >= 0) {
        source[axis.whole] = position;  // which needs a guard only if the original did
      } else {
        for (Expr& subscript : source)
          subscript = subscript.substitute(axis.subscript.as_value(), position);
      }
      shape.push_back(axis.size);
      at.push_back(axis.subscript);
    }
    at[panel] = floordiv(n, width);
    const Expr step = at.back();
    if (steps > 1) at.back() = floordiv(step, steps);
    at.push_back(mod(n, width));
    if (steps > 1) at.push_back(mod(step, steps));
    if (!prover_.within(at[panel], ceildiv(n->end, width)))
      return decline("a read of its panels would need a guard");

    const Val weight = map(read.operands[0]);
    Val& tensor = packs_[{weight, shape, source, panel, width, steps}];
    if (!tensor) tensor = build_panels(weight, shape, source, panel, width, steps);
    packed_reads_[&read] = {tensor, at, width};
  }

  Val build_panels(Val weight, Shape shape, const std::vector<Expr>& source, int panel, int width,
                   int steps) {
    // A pack permutes axes by itself.
    std::vector<int> axes;
    bool needs_view = source.size() != shape.size();
    for (std::size_t k = 0; k < shape.size() && !needs_view; ++k) {
      axes.push_back(
          static_cast<int>(std::ranges::find(source, Expr(positions_[k])) - source.begin()));
      needs_view = axes[k] == std::ssize(source) || weight->type.shape[axes[k]] != shape[k];
    }
    Val plain = weight;
    if (needs_view) {
      plain = b.generic(shape, [&](std::span<const Val> loops) {
        Rewriter at(b);
        at.bind(std::span(positions_).first(loops.size()), loops);
        return b.read(weight, at.map(source));
      });
      axes.resize(shape.size());
      std::iota(axes.begin(), axes.end(), 0);
    }
    const int last = axes.back();
    if (steps > 1) shape.back() = floordiv(shape.back(), steps);
    axes.push_back(axes[panel]);
    shape[panel] = ceildiv(shape[panel], width);
    shape.emplace_back(width);
    if (steps > 1) {
      axes.push_back(last);
      shape.emplace_back(steps);
    }
    const Val panels = b.packing(Opcode::pack, {plain}, axes, shape);
    b.suggest_name(panels, weight->name.empty() ? "panels" : weight->name + ".panels");
    return panels;
  }

  const Options& options_;
  Weights weights_;
  Prover prover_;
  Vals positions_;  // stand for the loops of any pack, so that equal packs have equal keys
  std::map<std::tuple<Val, Shape, std::vector<Expr>, int, int, int>, Val> packs_;
  std::unordered_map<const Op*, Read> packed_reads_;
};

}  // namespace

Function data_tile(const Function& function, const Options& options) {
  Builder builder(function);
  const Function packed = DataTiler(builder, function, options).run(function);
  return gather_from_panels(packed, Weights(packed, options.weights));
}

}  // namespace kiln::passes
