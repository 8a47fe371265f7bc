// Brings together the rows of a product that pick the same matrix, as tokens pick their experts, so
// that each matrix is read once for a block of rows.
//
//   %y = reduce add (t < T, n < N; k < K) ... { %x[t, k] * %w[%e[t], n, k] }
// becomes, for blocks of R rows, of which at most one for each matrix is not full,
//   %g = reduce add (b < B, r < R, n < N; k < K) ... { %copy[b, r, k] * %w[%matrix[b], n, k] }
//   %y = generic (t < T, n < N) { %g[%place[t] / R, %place[t] % R, n] }
//
// A counting sort finds the places. With few rows for each matrix, a block has one.
#include <algorithm>
#include <unordered_map>
#include <utility>

#include "analysis/body_part.h"
#include "analysis/contraction.h"
#include "analysis/cost.h"
#include "analysis/value_ranges.h"
#include "ir/bounds.h"
#include "ir/rewriter.h"
#include "passes/combine.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;
using Loops = std::span<const Val>;

constexpr std::int64_t kMostMatrices = 1024;   // the sort passes over the rows once for each
constexpr double kSmallestMatrix = 4096;       // elements: a smaller one is in the cache anyway
constexpr std::int64_t kRowsToFillBlocks = 2;  // for each matrix
constexpr double kStripBytes = 128 << 10;      // of a matrix: it stays near while its blocks pass

struct Routing {
  Val choice = nullptr;  // of a matrix
  Val row = nullptr;     // the one loop that it depends on
  std::int64_t matrices = 0;
  int column = 0;  // the first loop that a matrix runs along
  double column_bytes = 0;
};

std::optional<Routing> find_routing(const Op& op, const Target& target) {
  if (op.code != Opcode::reduce || op.results.size() > 1 || op.rank + 2 > kMaxRank ||
      !has_rectangular_loops(op) || !(as_contraction(op) || has_dot_products(op)))
    return std::nullopt;
  for (const Op* read : op.body().ops) {
    const Val choice = read->code == Opcode::read && !read->indices.empty()
                           ? read->indices[0].as_value()
                           : nullptr;
    if (!choice || std::ranges::count(op.body().ops, choice->def) == 0) continue;
    const Shape& shape = read->operands[0]->type.shape;
    const BodyPart part(op.body(), choice);
    const auto decides = [&](Val loop) { return loop->end != 1 && part.uses(loop); };
    const auto spans = [&](Val loop) {
      return std::ranges::any_of(read->indices, [&](const Expr& at) { return at.uses(loop); });
    };
    const auto row = std::ranges::find_if(op.loops, decides);
    const auto column = std::ranges::find_if(op.loops, spans);
    const double elements = estimate(std::span(shape).subspan(1));
    if (std::ranges::count_if(op.loops, decides) != 1 || column <= row ||
        column - op.loops.begin() >= op.rank ||
        (elements < kSmallestMatrix && !target.takes_every_rewrite) ||
        shape[0].as_constant().value_or(kMostMatrices + 1) > kMostMatrices)
      continue;
    // Rows that have a loop of their own already share their matrix.
    if (estimate(extents(std::span(row + 1, column))) > 1) continue;
    return Routing{choice, *row, shape[0].constant_term(),
                   static_cast<int>(column - op.loops.begin()),
                   elements * size_of(read->result()->element()) / estimate((*column)->end)};
  }
  return std::nullopt;
}

class RowGrouper : public Rewriter {
 public:
  RowGrouper(Builder& builder, const Function& function, const Target& target)
      : Rewriter(builder), target_(target), ranges_(function.body) {}

 private:
  struct Blocks {
    Expr rows;     // of each
    Expr count;    // at most
    Val places;    // of each row: its block, times `rows`, plus its row there
    Val sources;   // for each place: its row
    Val matrices;  // for each block
  };

  Vals rewrite(const Op& op) override {
    if (const auto found = given_.find(&op); found != given_.end()) return {found->second()};
    const std::optional<Routing> routing = find_routing(op, target_);
    if (!routing || range(routing->row->end).high < 2) return copy(op);
    return {regroup(op, *routing, sort(op, *routing))};
  }

  Val sum(const Shape& shape, const Expr& count, const Builder::Body& term) {
    return b.reduce(Opcode::add, shape, {count}, [&](Loops) { return b.index(0); }, term)[0];
  }

  Val count_if(Opcode comparison, Val x, Val y) {
    return b.convert(Opcode::zext, b.scalar(comparison, {x, y}), i64);
  }

  Blocks sort(const Op& op, const Routing& routing) {
    const Expr all = routing.row->end;
    const std::int64_t kinds = routing.matrices;
    Blocks blocks{.rows = 1};
    const auto fill_from = [&](std::int64_t rows_of_each, std::int64_t full) {
      const Expr fills = min(max(all + 1 - rows_of_each * kinds, 0), 1);
      blocks.rows = max(blocks.rows, fills * full);  // not a sum, which every product would expand
    };
    // A register block, or on a GPU one fragment and then a workgroup's block.
    fill_from(kRowsToFillBlocks, has_dot_products(op) ? 4 : target_.chip ? 16 : 6);
    if (target_.chip && !has_dot_products(op)) fill_from(32, 64);
    blocks.count = floordiv(all + kinds * (blocks.rows - 1), blocks.rows);
    const Val choices = b.generic({all}, [&](Loops at) {
      for (const Val loop : op.loops) bind_index(loop, loop == routing.row ? Expr(at[0]) : 0);
      const Val choice = inline_region(backward_slice(op.body(), routing.choice))[0];
      return b.scalar(Opcode::umin, {choice, b.index(kinds - 1)});
    });
    const auto picks = [&](Loops at) {
      return count_if(Opcode::eq, b.read(choices, {at[1]}), at[0]);
    };
    const Val so_far = b.scan(
        {kinds, all}, 1, [&](Loops) { return Vals{b.index(0)}; },
        [&](Loops at, Loops before) {
          return Vals{b.scalar(Opcode::add, {before[0], picks(at)})};
        })[0];
    const Val ends = b.scan(
        {kinds}, 0, [&](Loops) { return Vals{b.index(0)}; },
        [&](Loops at, Loops before) {
          const Val own = b.index(ceildiv(b.read(so_far, {at[0], all - 1}), blocks.rows));
          return Vals{b.scalar(Opcode::add, {before[0], own})};
        })[0];
    blocks.places = b.generic({all}, [&](Loops at) {
      const Expr kind = b.read(choices, {at[0]});
      return b.index(Expr(b.read(ends, {kind - 1})) * blocks.rows + b.read(so_far, {kind, at[0]}) -
                     1);
    });
    // An empty place takes the first row, and an empty block the last matrix that has any.
    blocks.sources = b.scatter(
        b.generic({blocks.count * blocks.rows}, [&](Loops) { return b.index(0); }), {all},
        [&](Loops at) { return Vals{b.read(blocks.places, {at[0]})}; },
        [&](Loops at, Val) { return at[0]; }, /*is_checked=*/false, /*is_unique=*/true);
    blocks.matrices = sum({blocks.count}, kinds, [&](Loops at) {
      const Val last = b.index(Expr(b.read(ends, {kinds - 1})) - 1);
      return count_if(Opcode::sle, b.read(ends, {at[1]}), b.scalar(Opcode::smin, {at[0], last}));
    });
    return blocks;
  }

  // The largest divisor of the columns that fits, in whole panels.
  static std::int64_t strip_width(const Op& op, const Routing& routing) {
    const std::int64_t columns = op.loops[routing.column]->end.as_constant().value_or(0);
    const std::int64_t unit = has_dot_products(op) ? 1 : 64;
    for (auto width = std::max(static_cast<std::int64_t>(kStripBytes / routing.column_bytes) / unit,
                               std::int64_t{1}) *
                      unit;
         width > 0; width -= unit) {
      if (columns > width && columns % width == 0) return width;
    }
    return 0;
  }

  // The strips of columns come first, so that neighbouring tasks share a piece of their matrix.
  Val regroup(const Op& op, const Routing& routing, const Blocks& blocks) {
    const auto row = std::ranges::find(op.loops, routing.row) - op.loops.begin();
    const Val column = op.loops[routing.column];
    const std::int64_t width = target_.chip ? 0 : strip_width(op, routing);
    Op nest = copy_header(op);
    const Val strip = b.loop(0, width > 0 ? floordiv(column->end, width) : 1);
    if (width > 0) nest.loops[routing.column] = b.loop(0, width);
    bind_index(column, Expr(strip) * width + nest.loops[routing.column]);
    block_ = b.loop(0, blocks.count);
    nest.loops[row] = b.loop(0, blocks.rows);
    const Expr place = Expr(block_) * blocks.rows + nest.loops[row];
    nest.loops.insert(nest.loops.begin() + row, {strip, block_});
    nest.rank += 2;
    given_[routing.choice->def] = [&] {
      return b.index(min(max(b.read(blocks.matrices, {block_}), 0), routing.matrices - 1));
    };
    for (const Op* read : op.body().ops) gather_rows(*read, routing, blocks, place);
    for (const Region& region : op.regions) {
      b.add_region(nest, {}, [&] {
        bind(routing.row, b.read(blocks.sources, {place}));
        return inline_region(region);
      });
    }
    given_.clear();
    const Val grouped = b.append_nest(std::move(nest))[0];
    return b.generic(op.result()->type.shape, [&](Loops loops) {
      Shape at = as_exprs(loops);
      const Expr own = b.read(blocks.places, {at[row]});
      const Expr part = width > 0 ? floordiv(at[routing.column], width) : 0;
      if (width > 0) at[routing.column] = mod(at[routing.column], width);
      at[row] = mod(own, blocks.rows);
      at.insert(at.begin() + row, {part, floordiv(own, blocks.rows)});
      return unless_missing(op, routing, loops, b.read(grouped, at));
    });
  }

  // A copy in the blocks' order costs little, and leaves the product plain operands.
  void gather_rows(const Op& read, const Routing& routing, const Blocks& blocks,
                   const Expr& place) {
    const auto axis = std::ranges::find(read.indices, Expr(routing.row)) - read.indices.begin();
    const auto moves = [&](const Expr& subscript) { return subscript.uses(routing.row); };
    if (read.code != Opcode::read || axis == std::ssize(read.indices) ||
        std::ranges::count_if(read.indices, moves) > 1 || &read == routing.choice->def)
      return;
    const Val tensor = map(read.operands[0]);
    Shape shape = tensor->type.shape;
    shape[axis] = blocks.count * blocks.rows;
    const Val copy = b.generic(shape, [&](Loops loops) {
      Shape at = as_exprs(loops);
      at[axis] = b.read(blocks.sources, {at[axis]});
      return b.read(tensor, at);
    });
    given_[&read] = [=, this, &read] {
      Shape at = map(read.indices);
      at[axis] = place;
      return b.read(copy, at);
    };
  }

  // A row whose matrix is out of range is added up as it was written.
  Val unless_missing(const Op& op, const Routing& routing, Loops at, Val usual) {
    const Interval choices = ranges_.of(routing.choice);
    if (choices.low >= 0 && choices.high < routing.matrices) return usual;
    bind(op.parallel_loops(), at);
    const Val choice = inline_region(backward_slice(op.body(), routing.choice))[0];
    const auto add_up = [&](const auto& self, Loops loops, Val sum) -> Val {
      if (loops.empty())
        return combine(b, op.combiners[0], {&sum, 1}, inline_region(op.body())[0])[0];
      return b.for_loop(0, loops[0]->end, 1, {sum}, [&](Val step, Loops before) {
        bind(loops[0], step);
        return Vals{self(self, loops.subspan(1), before[0])};
      })[0];
    };
    return b.if_else(b.logical_not(b.in_range(choice, routing.matrices)), {usual}, [&] {
      return Vals{add_up(add_up, op.reduced_loops(), inline_region(op.regions[0])[0])};
    })[0];
  }

  const Target& target_;
  ValueRanges ranges_;
  std::unordered_map<const Op*, std::function<Val()>> given_;  // in the product being rewritten
  Val block_ = nullptr;
};

}  // namespace

Function group_rows(const Function& function, const Options& options) {
  const auto is_routed = [&](const Op* op) {
    return find_routing(*op, options.target).has_value();
  };
  if (!options.data_tiling || std::ranges::none_of(function.body.ops, is_routed)) return function;
  Builder builder(function);
  // Products with the same choices then share their sort.
  return simplify(RowGrouper(builder, function, options.target).run(function), options);
}

}  // namespace kiln::passes
