// A merge sort in which every position of every pass can be computed alone.
//
//   %order = sort %x first K by ...
// becomes
//   %same  = generic (i < N) { i }
//   %pairs = generic (i < N) { ... }     and so on, for log2(N) passes
//   %order = generic (i < K) { %all[i] }
//
// A pass merges runs of 2^pass positions in pairs. For its place in the merged run, each point
// finds by bisection how many of the earlier places go to the left run. No run keeps more than K
// positions. If N has no bound, the passes are a loop, and keep them all.
#include <bit>

#include "ir/bounds.h"
#include "passes/sort/sort.h"

namespace kiln::passes {
namespace {

using namespace ir;

using Loops = std::span<const Val>;

constexpr std::int64_t kLongestUnrolled = 1 << 20;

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
    const Val all = range(shape.back()).high <= kLongestUnrolled ? merge_unrolled(op, same)
                                                                 : merge_in_loop(op, same);
    return {
        b.generic(op.result()->type.shape, [&](Loops at) { return b.read(all, as_exprs(at)); })};
  }

  // Runs of `width` positions, of which the first `kept` are stored.
  struct Runs {
    Val positions;
    Expr width;
    Expr kept;
  };

  Val merge_unrolled(const Op& op, Val same) {
    Shape shape = same->type.shape;
    const Expr length = shape.back();
    const std::int64_t wanted =
        std::clamp<std::int64_t>(range(op.indices[0]).high, 1, kLongestUnrolled);
    Runs runs{same, 1, 1};
    for (std::int64_t width = 2; width < 2 * range(length).high; width *= 2) {
      const std::int64_t kept = std::min(width, wanted);
      shape.back() = kept == width ? length : ceildiv(length, width) * kept;
      const int probes = std::bit_width(static_cast<std::uint64_t>(runs.kept.constant_term()));
      runs = {b.generic(shape,
                        [&](Loops at) {
                          return merge(op, runs, at, floordiv(at.back(), kept),
                                       mod(at.back(), kept), probes);
                        }),
              width, kept};
    }
    return runs.positions;
  }

  Val merge_in_loop(const Op& op, Val same) {
    const Shape& shape = same->type.shape;
    Op loop{.code = Opcode::sequence,
            .operands = {same},
            .indices = {count_passes(shape.back())},
            .symbols = {b.computed_symbol(Role::dimension, "pass")}};
    const Val pass = loop.symbols[0];
    const Val runs = b.carried(same->type, "runs");
    b.add_region(loop, {runs}, [&] {
      return Vals{b.generic(shape, [&](Loops at) {
        const Expr width = b.scalar(Opcode::shl, {b.index(1), pass});
        const Expr pair = b.scalar(Opcode::lshr, {at.back(), b.index(Expr(pass) + 1)});
        return merge(op, {runs, width, width}, at, pair, at.back() - 2 * pair * width,
                     Expr(pass) + 1);
      })};
    });
    return b.append(std::move(loop), {same->type})[0];
  }

  Val merge(const Op& sorting, const Runs& before, Loops at, const Expr& pair, const Expr& rank,
            const Expr& probes) {
    const Val runs = before.positions;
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
    const Expr length = sorting.operands[0]->type.shape.back();
    const auto end_of = [&](const Expr& run) {
      return b.index(run * before.kept + min(max(length - run * before.width, 0), before.kept));
    };
    const Val begin = b.index(2 * pair * before.kept);
    const Val middle = end_of(2 * pair);
    const Val end = end_of(2 * pair + 1);

    // If the left run goes on at `left`, the right one does at `both - left`.
    const Val both = b.index((4 * pair + 1) * before.kept + rank);
    const Vals bounds{op(smax, begin, op(sub, both, end)),
                      op(smin, b.index(Expr(begin) + rank), middle)};
    const Val left = b.for_loop(0, probes, 1, bounds, [&](Val, Loops range) {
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
