// Adds up a scan's states as it goes, where all that is needed of them is a sum across its rows,
// as in linear attention or a state-space layer.
//
//   %s = scan (i < I, j < J; t < T) axis 0 carry (%a = ...) { next(%a, t, i, j) }
//   %y = reduce add (t < T, j < J; i < I) ... { %q[t, i] * %s[t, i, j] }
// become, with eight states in registers,
//   %p = scan (c < I / 8, j < J; t < T) carry (eight states, and their terms' sum) { ... }
//   %y = reduce add (t < T, j < J; c < I / 8) ... { %p[c, t, j] }
//
// `fuse` then keeps %p for one tile. Whatever reads only the last state gets it from a fold.
#include <algorithm>
#include <unordered_map>

#include "analysis/body_part.h"
#include "ir/bounds.h"
#include "ir/combiner.h"
#include "ir/places.h"
#include "ir/rewriter.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;
using Loops = std::span<const Val>;

struct Reader {
  const Op* nest;
  const Op* read;
};

// Whether the reader takes each state once, and reduces along one loop of the scan's rows.
bool sums_rows(const Op& scan, const Reader& reader) {
  const Op& op = *reader.nest;
  const auto is_long = [](Val loop) { return loop->end != 1; };
  if (op.code != Opcode::reduce || op.combiners[0] != Opcode::add || !has_rectangular_loops(op) ||
      std::ranges::count_if(op.reduced_loops(), is_long) != 1 ||
      std::ranges::count(op.body().ops, reader.read) == 0)
    return false;
  const std::vector<Expr>& at = reader.read->indices;
  for (std::size_t axis = 0; axis < at.size(); ++axis) {
    const Val loop = at[axis].as_value();
    const Expr& size = scan.result()->type.shape[axis];
    if (size == 1 ? at[axis] != 0 : std::ranges::count(op.loops, loop) == 0 || loop->end != size)
      return false;
  }
  const auto is_own = [&](Val loop) {
    return !is_long(loop) || std::ranges::count(at, Expr(loop)) == 1;
  };
  return std::ranges::all_of(op.loops, is_own) &&
         std::ranges::count(op.parallel_loops(), at[scan.scan_axis].as_value()) == 1;
}

class ScanFuser : public Rewriter {
 public:
  ScanFuser(Builder& builder, const Function& function, const Options& options)
      : Rewriter(builder) {
    std::unordered_map<Val, std::vector<Reader>> readers;
    Vals whole = function.body.yields;
    for (const Op* op : function.body.ops) {
      whole.insert(whole.end(), op->operands.begin(), op->operands.end());
      for (const Op* read : reads_of(*op)) readers[read->operands[0]].push_back({op, read});
    }
    const Prover prover(function);
    for (const Op* scan : function.body.ops) {
      if (scan->code != Opcode::scan || scan->results.size() > 1 || options.strict_fp ||
          std::ranges::count(whole, scan->result()) > 0)
        continue;
      std::vector<Reader>& own = readers[scan->result()];
      const Expr& steps = scan->loops.back()->end;
      std::erase_if(own, [&](const Reader& reader) {
        return reader.read->indices[scan->scan_axis] == steps - 1 && prover.non_negative(steps - 1);
      });
      if (own.size() != 1 || !sums_rows(*scan, own[0]) || sums_.contains(own[0].nest)) continue;
      const int rows = rows_in_registers(*own[0].nest, options.target);
      if (rows == 1) continue;
      sums_[own[0].nest] = {own[0].read, rows};
      last_states_[scan->result()] = nullptr;
    }
  }

  bool has_work() const { return !sums_.empty(); }

 private:
  static Val summed_loop(const Op& op) {
    return *std::ranges::find_if(op.reduced_loops(), [](Val loop) { return loop->end != 1; });
  }

  static int rows_in_registers(const Op& sum, const Target& target) {
    int rows = target.chip ? 16 : target.vector_registers / 2;
    while (mod(summed_loop(sum)->end, rows) != 0) --rows;
    return rows;
  }

  Vals rewrite(const Op& op) override {
    if (&op == state_read_) return {state_};
    if (sums_.contains(&op)) return {fused(op, *sums_[&op].first, sums_[&op].second)};
    if (op.code == Opcode::scan && last_states_.contains(op.result())) {
      Op fold = copy_header(op);
      fold.code = Opcode::fold;
      fold.scan_axis = 0;
      copy_regions(op, fold);
      last_states_[op.result()] = b.append_nest(std::move(fold))[0];
      return op.results;
    }
    if (op.code != Opcode::read || !last_states_.contains(op.operands[0])) return copy(op);
    std::vector<Expr> at = map(op.indices);
    at.erase(at.begin() + op.operands[0]->def->scan_axis);
    return {b.read(last_states_[op.operands[0]], at)};
  }

  Val fused(const Op& sum, const Op& read, int rows) {
    const Op& scan = *read.operands[0]->def;
    const Val summed = summed_loop(sum);
    const Vals spanning = result_loops(scan);
    const auto across = std::ranges::find(read.indices, Expr(summed)) - read.indices.begin();
    // `at` is a point of the new scan, which lacks its step while it starts.
    const auto enter = [&](Loops at, int row) {
      for (const Val loop : sum.loops) bind_index(loop, 0);
      auto next = at.begin();
      for (std::size_t axis = 0; axis < spanning.size(); ++axis) {
        if (axis == scan.scan_axis && at.size() < spanning.size()) continue;
        const Expr index = axis == across ? Expr(*next++) * rows + row : Expr(*next++);
        bind_index(spanning[axis], index);
        if (const Val loop = read.indices[axis].as_value()) bind_index(loop, index);
      }
    };
    Shape shape = scan.result()->type.shape;
    shape[across] = floordiv(summed->end, rows);
    const Scalar nothing = identity(Opcode::add, sum.result()->element());
    const Val parts = b.scan(
        shape, scan.scan_axis,
        [&](Loops at) {
          Vals first{b.constant(nothing)};
          for (int row = 0; row < rows; ++row) {
            enter(at, row);
            first.push_back(inline_region(scan.regions[0])[0]);
          }
          return first;
        },
        [&](Loops at, Loops before) {
          Vals next{nullptr};
          state_read_ = &read;
          for (int row = 0; row < rows; ++row) {
            enter(at, row);
            bind(scan.body().args[0], before[row + 1]);
            next.push_back(state_ = inline_region(scan.body())[0]);
            const Val term = inline_region(sum.body())[0];
            next[0] = row == 0 ? term : b.scalar(Opcode::add, {next[0], term});
          }
          state_read_ = nullptr;
          return next;
        })[0];
    Op total = copy_header(sum);
    const auto position = std::ranges::find(sum.loops, summed) - sum.loops.begin();
    bind(summed, total.loops[position] = b.loop(0, shape[across]));
    b.add_region(total, {}, [&] { return inline_region(sum.regions[0]); });
    b.add_region(total, {}, [&] { return Vals{b.read(parts, map(read.indices))}; });
    return b.append_nest(std::move(total))[0];
  }

  std::unordered_map<const Op*, std::pair<const Op*, int>> sums_;  // its read, and the rows at once
  std::unordered_map<Val, Val> last_states_;
  const Op* state_read_ = nullptr;
  Val state_ = nullptr;
};

}  // namespace

Function fuse_scans(const Function& function, const Options& options) {
  if (std::ranges::count(function.body.ops, Opcode::scan, &Op::code) == 0) return function;
  Builder builder(function);
  ScanFuser fuser(builder, function, options);
  return fuser.has_work() ? fuser.run(function) : function;
}

}  // namespace kiln::passes
