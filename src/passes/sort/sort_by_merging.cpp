// A merge sort in which every position of every pass can be computed alone.
//
//   %order = sort %x first K by ...
// becomes
//   %same  = generic (i < N) { i }
//   %all   = for (pass < log2(N)) carry (%runs = %same) { generic (i < N) { ... } }
//   %order = generic (i < K) { %all[i] }
//
// A pass merges runs of 2^pass positions in pairs. For its place in the merged run, each point
// finds by bisection how many of the earlier places go to the left run.
#include "passes/sort/sort.h"

namespace kiln::passes {
namespace {

using namespace ir;

using Loops = std::span<const Val>;

// The least number of doublings that reach `length`.
Expr count_passes(const Expr& length) {
  std::vector<Expr> doublings;
  for (std::int64_t width = 1; width < kMaxDimension; width *= 2)
    doublings.push_back(min(max(length - width, 0), 1));
  return sum_of(std::move(doublings));
}

class SortExpander : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  Vals rewrite(const Op& op) override {
    if (op.code != Opcode::sort) return copy(op);
    const Shape& shape = op.operands[0]->type.shape;
    b.require(Relation::at_most, op.indices[0], shape.back(),
              "a sort cannot give more elements than it has");
    const Val same = b.generic(shape, [](Loops at) { return at.back(); });
    Op loop{.code = Opcode::sequence,
            .operands = {same},
            .indices = {count_passes(shape.back())},
            .symbols = {b.computed_symbol(Role::dimension, "pass")}};
    const Val runs = b.carried(same->type, "runs");
    b.add_region(loop, {runs}, [&] {
      return Vals{b.generic(shape, [&](Loops at) { return merge(op, runs, loop.symbols[0], at); })};
    });
    const Val all = b.append(std::move(loop), {same->type})[0];
    return {
        b.generic(op.result()->type.shape, [&](Loops at) { return b.read(all, as_exprs(at)); })};
  }

  Val merge(const Op& sorting, Val runs, Val pass, Loops at) {
    using enum Opcode;
    const auto op = [&](Opcode code, Val x, Val y) { return b.scalar(code, {x, y}); };
    const auto along = [&](Val tensor, Val position) {
      std::vector<Expr> subscripts = as_exprs(at);
      subscripts.back() = position;
      return b.read(tensor, subscripts);
    };
    const auto is_before = [&](Val first, Val second) {
      Vals keys[2];
      for (const Val operand : map(sorting.operands)) {
        keys[0].push_back(along(operand, along(runs, first)));
        keys[1].push_back(along(operand, along(runs, second)));
      }
      return goes_before(b, sorting, keys[0], keys[1]);
    };
    const Val unit = b.integer(i64, 1);
    const Val length = b.index(runs->type.shape.back());
    const Val width = op(shl, unit, pass);
    const Val rank = op(bit_and, at.back(), op(sub, op(add, width, width), unit));
    const Val begin = op(sub, at.back(), rank);
    const Val middle = op(smin, op(add, begin, width), length);
    const Val end = op(smin, op(add, middle, width), length);

    // If the left run goes on at `left`, the right one does at `both - left`.
    const Val both = op(add, at.back(), middle);
    const Vals bounds{op(smax, begin, op(sub, both, end)), op(smin, at.back(), middle)};
    const Val left = b.for_loop(0, Expr(pass) + 1, 1, bounds, [&](Val, Loops range) {
      const Val probe = op(lshr, op(add, range[0], range[1]), unit);
      const Val is_too_far = op(bit_or, op(sge, range[0], range[1]),
                                is_before(op(sub, op(sub, both, probe), unit), probe));
      return Vals{b.select(is_too_far, range[0], op(add, probe, unit)),
                  b.select(is_too_far, probe, range[1])};
    })[0];
    const Val right = op(sub, both, left);
    const Val takes_right =
        op(bit_and, op(slt, right, end), op(bit_or, op(sge, left, middle), is_before(right, left)));
    return along(runs, b.select(takes_right, right, left));
  }
};

}  // namespace

Function sort_by_merging(const Function& function) {
  bool sorts = false;
  walk(function.body, [&](const Op& op) { sorts |= op.code == Opcode::sort; });
  if (!sorts) return function;
  Builder builder(function);
  return SortExpander(builder).run(function);
}

}  // namespace kiln::passes
