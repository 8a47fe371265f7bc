// Splits a reduction with few results into parts, so that threads can share it.
//
//   %s    = reduce add (i < 4; j < N) from %start[i] { %x[i, j] }
// becomes
//   %part = reduce add (i < 4, p < ceildiv(N, C); j < min(C, N - C*p)) from -0 { %x[i, C*p + j] }
//   %s    = reduce add (i < 4; p < ceildiv(N, C)) from %start[i] { %part[i, p] }
//
// The old index is replaced by `C * p + j` wherever it is used, as a subscript or as a value. The
// initial value counts once, at the end. C depends on the shapes and the target only, so results do
// not depend on the thread count. Splitting across lanes is the vectorize pass's work.
//
// On a GPU a softmax's sum takes the online form: each part subtracts its own maximum, and is
// scaled as the parts are added. So both reductions share one pass over the row.
#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "analysis/access.h"
#include "analysis/body_part.h"
#include "analysis/contraction.h"
#include "analysis/cost.h"
#include "ir/combiner.h"
#include "ir/rewriter.h"
#include "passes/passes.h"
#include "passes/tile/scheduled_group.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;

struct Granularity {
  std::int64_t tasks_after_split;
  std::int64_t enough_unsplit_tasks;
  double part_instructions;     // less work than this does not pay for a task
  std::int64_t part_alignment;  // keeps every part but the last free of edges
  double fewest_points;         // for each task; a shorter sum does not pay for a second launch
  std::int64_t strip;           // the columns of a task

  // Splitting a row that several ops share costs their fusion, and another trip through memory.
  std::int64_t enough_shared_rows;
  std::int64_t shared_strip;
};

constexpr Granularity kCpuGranularity{128, 64, 4096, 64, 0, kTilePoints, 16, 64};
constexpr Granularity kGpuGranularity{1024, 256, 128, 1024, 16384, 128, 128, 32};

constexpr std::int64_t kColumnPartAlignment = 64;

constexpr std::int64_t kLongSharedRow = 32768;
constexpr std::size_t kMostSources = 64;  // of one value; keeps a long chain linear

// Whether `op` takes another element of `tensor` at each step, and so needs all its rows first.
bool sums_across(const Op& op, Val tensor) {
  return std::ranges::any_of(reads_of(op), [&](const Op* read) {
    return read->operands[0] == tensor &&
           std::ranges::any_of(read->indices, [&](const Expr& index) {
             return std::ranges::any_of(op.reduced_loops(),
                                        [&](Val loop) { return index == Expr(loop); });
           });
  });
}

// The reductions that fusion would put in one kernel with another pass over the same rows.
std::unordered_set<const Op*> reductions_sharing_rows(const Function& function) {
  std::unordered_set<const Op*> sharing;
  std::unordered_map<Val, std::vector<const Op*>> sources;  // the reductions behind a per-row value
  for (const Op* op : function.body.ops) {
    if (!is_loop_nest(*op)) continue;
    std::vector<const Op*> own;
    for (const Val used : captures(*op)) {
      if (!used->type.is_tensor || !used->def || !is_loop_nest(*used->def)) continue;
      const double size = estimate(used->type.shape);
      const auto& behind = sources[used];
      if (used->is(Opcode::generic) && size > 1 && size == points(*op) && op->rank > 0)
        sharing.insert(op);
      if (size < points(*op) && !behind.empty()) {
        if (sums_across(*op, used)) continue;
        sharing.insert(behind.begin(), behind.end());
        sharing.insert(op);
      } else {
        for (const Op* source : behind) {
          if (own.size() < kMostSources && std::ranges::count(own, source) == 0)
            own.push_back(source);
        }
      }
    }
    for (const Val result : op->results)
      sources[result] = op->code == Opcode::generic ? own : std::vector{op};
  }
  return sharing;
}

struct Split {
  std::vector<int> loops;  // adjacent in memory, and split as one; the last runs fastest
  Expr length;
  Expr part_length;
  int part_axis = 0;  // of the partial results
};

// The longest run of reduced loops that can be walked as one.
Split longest_run(AccessPattern& pattern) {
  Split best;
  Split run;
  for (int loop = pattern.nest().rank; loop < std::ssize(pattern.nest().loops); ++loop) {
    if (pattern.extent(loop) == 1) continue;
    if (!run.loops.empty() && pattern.can_merge(run.loops.back(), loop)) {
      pattern.merge(run.loops.back(), loop);
    } else {
      run.loops.clear();
    }
    run.loops.push_back(loop);
    run.length = pattern.extent(loop);
    if (best.loops.empty() || best.loops[0] == run.loops[0] ||
        estimate(run.length) > estimate(best.length))
      best = run;
  }
  return best;
}

bool can_split(const Op& op) {
  return !op.is_partial && op.rank < kMaxRank && !is_small_float(op.result()->element()) &&
         has_rectangular_loops(op);
}

std::optional<Split> choose_split(const Op& op, const Prover& prover, const Options& options,
                                  bool shares_rows) {
  const Target& target = options.target;
  const Granularity& wanted = target.chip ? kGpuGranularity : kCpuGranularity;
  const auto decline = [&](std::string_view reason) {
    options.remark({op, "is not split across threads", reason});
    return std::nullopt;
  };
  if (!can_split(op)) return decline("its loops or its type do not allow it");
  AccessPattern pattern(op, prover);
  Split split = longest_run(pattern);
  if (split.loops.empty()) return std::nullopt;

  // With lanes along a result axis, a task is a wide strip of results, not one.
  int lane = pattern.lane_loop(target.lanes());
  const auto leads_along = [&](const Access& read) {
    return read.in_body && pattern.stride(read, lane) == Expr(1) && is_streamed(read.tensor(), op);
  };
  // A GPU's threads go down the columns only if that is how the operands lie.
  if (target.chip && (lane < 0 || std::ranges::none_of(pattern.reads(), leads_along)))
    lane = split.loops.back();
  const bool by_columns = lane >= 0 && lane < op.rank;
  Expr tasks = 1;
  int result_axes = 0;
  double task_points = 1;  // per step of the split loop
  for (int loop = 0; loop < std::ssize(op.loops); ++loop) {
    const Expr& extent = pattern.extent(loop);
    if (loop < op.rank) {
      result_axes += extent == 1 ? 0 : 1;
      tasks =
          tasks * (loop == lane ? ceildiv(extent, shares_rows ? wanted.shared_strip : wanted.strip)
                                : extent);
      if (loop == lane) task_points *= std::min<double>(estimate(extent), wanted.strip);
    } else if (loop != split.loops.back()) {
      task_points *= estimate(extent);
    }
  }

  // A GPU cannot keep such a row anyway, and a call with few of them would leave it idle.
  const bool is_always_long = target.chip && range(split.length).low >= kLongSharedRow;
  const bool is_static = tasks.as_constant() && split.length.as_constant();
  if (range(tasks).low >= (shares_rows ? wanted.enough_shared_rows : wanted.enough_unsplit_tasks) ||
      (!tasks.as_constant() && result_axes > 1 && !is_always_long)) {
    return decline("its results make enough tasks");
  }
  if (shares_rows && !is_always_long &&
      (is_static ? points(op) / estimate(tasks) < kLongSharedRow : result_axes > 0))
    return decline("that would undo its fusion with another pass over the same rows");

  const std::int64_t alignment = by_columns                   ? kColumnPartAlignment
                                 : lane == split.loops.back() ? wanted.part_alignment
                                                              : 1;
  const double step_cost = task_points * pattern.cost_per_point(lane, target.lanes());
  const auto shortest = static_cast<std::int64_t>(wanted.part_instructions / step_cost) + 1;
  const std::int64_t longest = range(split.length).high;
  if (longest < 2 * std::max(shortest, alignment) ||
      static_cast<double>(longest) * task_points < wanted.fewest_points)
    return decline("it is too short");

  const Expr parts = ceildiv(wanted.tasks_after_split, max(tasks, 1));
  // The cap lets an arg-combiner count positions in 32 bits.
  const Expr length =
      min(max(ceildiv(split.length, max(parts, 1)), shortest), std::int64_t{1} << 30);
  split.part_length = ceildiv(length, alignment) * alignment;
  split.part_axis = by_columns ? 0 : op.rank;
  return split;
}

class Splitter : public Rewriter {
 public:
  Splitter(Builder& builder, const Function& function, const Options& options)
      : Rewriter(builder),
        prover_(function),
        options_(options),
        sharing_(reductions_sharing_rows(function)) {}

 private:
  Vals rewrite(const Op& op) override {
    if (&op == online_.read) return {online_.own_maximum()};
    if (op.code != Opcode::reduce || (has_dot_products(op) && !options_.target.chip))
      return copy(op);
    // The schedule of a contraction says whether it is split.
    if (const auto product = as_contraction(op); product && product->has_blocks(options_.target))
      return copy(op);
    online_ = options_.target.chip && can_split(op) ? online_form(op) : Online();
    std::optional<Split> split = online_.read ? online_.split : split_of_sibling(op);
    if (!split) split = choose_split(op, prover_, options_, sharing_.contains(&op));
    if (!split) return copy(op);
    for (const Op* read : reads_of(op)) splits_[key_of(op, *read)] = *split;
    const Vals partial = partial_results(op, *split);
    parts_[&op] = {*split, partial[0]};
    Vals results = combine_parts(op, *split, partial);
    online_ = {};
    return results;
  }

  // Of the sum that is being split.
  struct Online {
    const Op* read = nullptr;  // of the row's maximum
    Val maxima = nullptr;      // of the parts
    Split split = {};
    std::function<Val()> own_maximum = {};
  };

  // Nothing unless `op` adds up exp(x - the maximum of x), and that maximum is split.
  Online online_form(const Op& op) {
    const Val term = op.body().yields[0];
    if (merging(op.combiners[0]) != Opcode::add || !term->is(Opcode::exp) ||
        !term->def->operands[0]->is(Opcode::sub))
      return {};
    const Vals& operands = term->def->operands[0]->def->operands;
    const Op* maximum =
        operands[1]->is(Opcode::read) ? operands[1]->def->operands[0]->def : nullptr;
    const auto found = parts_.find(maximum);
    AccessPattern pattern(op, prover_);
    if (found == parts_.end() || longest_run(pattern).loops != found->second.first.loops ||
        (maximum->combiners[0] != Opcode::maximum && maximum->combiners[0] != Opcode::maxnum) ||
        extents(maximum->loops) != extents(op.loops) || maximum->rank != op.rank)
      return {};
    // The builder merges equal computations.
    bool is_same = false;
    Op draft{.code = Opcode::generic, .loops = b.loops(map(extents(op.loops)))};
    b.add_region(draft, {}, [&] {
      bind(op.loops, draft.loops);
      bind(maximum->loops, draft.loops);
      inline_region(op.body());
      is_same = map(operands[0]) == inline_region(maximum->body())[0] &&
                map(operands[1]) ==
                    b.read(map(maximum->result()), as_exprs(std::span(draft.loops).first(op.rank)));
      return Vals();
    });
    return is_same ? Online{operands[1]->def, found->second.second, found->second.first} : Online();
  }

  // A tensor, and the loops that pass over it.
  using Pass = std::tuple<Val, int, Shape>;
  static Pass key_of(const Op& op, const Op& read) {
    return {read.operands[0], op.rank, extents(op.loops)};
  }

  // Reductions that pass over one tensor share a kernel only if their parts are alike.
  std::optional<Split> split_of_sibling(const Op& op) const {
    for (const Op* read : reads_of(op)) {
      const auto found = splits_.find(key_of(op, *read));
      if (found == splits_.end() || sharing_.contains(&op) || !can_split(op) ||
          !is_streamed(read->operands[0], op))
        continue;
      AccessPattern pattern(op, prover_);
      if (longest_run(pattern).loops == found->second.loops) return found->second;
    }
    return std::nullopt;
  }

  Vals partial_results(const Op& op, const Split& split) {
    Op partial = copy_header(op);
    const Val part = b.loop(0, max(ceildiv(split.length, split.part_length), 0));
    const Val step = b.loop(0, min(split.part_length, split.length - split.part_length * part));

    const Expr index = split.part_length * part + step;
    Expr stride = 1;
    for (auto loop = split.loops.rbegin(); loop != split.loops.rend(); ++loop) {
      const Val original = op.loops[*loop];
      const Expr position = floordiv(index, stride);
      bind_index(original, *loop == split.loops.front() ? position : mod(position, original->end));
      stride = stride * original->end;
      partial.loops[*loop] = *loop == split.loops.back() ? step : nullptr;
    }
    std::erase(partial.loops, nullptr);
    partial.loops.insert(partial.loops.begin() + split.part_axis, part);
    partial.rank = op.rank + 1;
    partial.is_partial = true;
    b.add_region(partial, {}, [&] {
      return Vals{b.constant(identity(op.combiners[0], op.result()->element()))};
    });
    online_.own_maximum = [&] {
      const Val own = b.read(online_.maxima, as_exprs(partial.parallel_loops()));
      const Val lowest = b.constant(identity(Opcode::maximum, own->element()));
      return b.select(b.scalar(Opcode::oeq, {own, lowest}), b.real(own->element(), 0), own);
    };
    b.add_region(partial, {}, [&] { return inline_region(op.body()); });
    return b.append_nest(std::move(partial));
  }

  Vals combine_parts(const Op& op, const Split& split, const Vals& partial) {
    const auto read_part = [&](Val tensor, std::span<const Val> at, Val part) {
      std::vector<Expr> subscripts = as_exprs(at.first(op.rank));
      subscripts.insert(subscripts.begin() + split.part_axis, part);
      return b.read(tensor, subscripts);
    };
    const Shape& shape = op.result()->type.shape;
    Vals results = b.reduce(
        merging(op.combiners[0]), shape, {partial[0]->type.shape[split.part_axis]},
        [&](std::span<const Val> at) {
          bind(op.parallel_loops(), at);
          return inline_region(op.regions[0])[0];
        },
        [&](std::span<const Val> at) {
          const Val part = read_part(partial[0], at, at.back());
          if (!online_.read) return part;
          const Val top = b.read(map(online_.read->operands[0]), as_exprs(at.first(op.rank)));
          const Val below = b.scalar(Opcode::sub, {read_part(online_.maxima, at, at.back()), top});
          return b.scalar(Opcode::mul, {part, b.scalar(Opcode::exp, {below})});
        });
    if (!is_arg_combiner(op.combiners[0])) return results;

    results[1] = b.generic(shape, [&](std::span<const Val> at) {
      const Val part = b.read(results[1], as_exprs(at));
      const Val position = b.index(split.part_length * part + read_part(partial[1], at, part));
      return b.select(b.scalar(Opcode::slt, {part, b.integer(i64, 0)}), part, position);
    });
    return results;
  }

  Prover prover_;
  const Options& options_;
  std::unordered_set<const Op*> sharing_;
  std::map<Pass, Split> splits_;
  std::unordered_map<const Op*, std::pair<Split, Val>> parts_;  // of the reductions that are split
  Online online_;
};

}  // namespace

Function split_reduction(const Function& function, const Options& options) {
  Builder builder(function);
  return Splitter(builder, function, options).run(function);
}

}  // namespace kiln::passes
