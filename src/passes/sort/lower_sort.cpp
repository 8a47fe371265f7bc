// One kernel for whole sorts and for the first K, with a task for each row:
//
//   for each block of the row:
//     vector lanes mark the elements that go before the last of the best K; all, until there are K
//     the marked ones, keys and position, join the candidates
//     once those are K, or the row ends: merge-sort them, and merge the first of them into the best
//
// The merges have no branch on a comparison. They take from the right only what goes strictly
// before the left, which keeps them stable, and they stay in range whatever the comparison says.
#include "passes/sort/sort.h"

namespace kiln::passes {
namespace {

using namespace ir;

constexpr int kBlock = 32;  // the bits of a mask
constexpr int kFewestCandidates = 8;
constexpr int kAtOnce = 3;

class SortWriter {
 public:
  SortWriter(Builder& builder, const Op& op)
      : b(builder),
        sort_(op),
        length_(op.operands[0]->type.shape.back()),
        count_(op.indices[0]),
        enough_(max(count_, kFewestCandidates)),
        room_(min(length_, enough_ + kBlock)) {}

  Val write() {
    const Shape& shape = sort_.result()->type.shape;
    const Val positions = b.alloc(i64, shape, sort_.result()->name);
    const Expr rows = product(std::span(shape).first(shape.size() - 1)) * min(count_, 1);
    Expr width;
    for (const Val operand : sort_.operands) width = width + size_of(operand->element());
    constexpr int kInstructionsToSortOne = 200;
    Op task{.code = kernel,
            .indices = {rows * (length_ + kInstructionsToSortOne * count_),
                        rows * (length_ * width + count_ * size_of(i64)), 0},
            .loops = {b.loop(0, rows, "row")},
            .text = count_ == length_ ? "sort" : "sort, keeping the first"};
    b.add_region(task, {}, [&] {
      const Val best = sort_row(task.loops[0]);
      return b.lanes(count_, {}, {}, [&](Val k) {
        b.store(positions, b.load(scratch_.back(), Expr(best) + k), task.loops[0] * count_ + k);
        return Vals();
      });
    });
    b.append(std::move(task), {});
    return positions;
  }

 private:
  using enum Opcode;
  using Carried = std::span<const Val>;

  // Two runs, and where they go.
  struct Merge {
    Val left, left_end;
    Val right, right_end;
    Val to;
  };

  Val op(Opcode code, Val x, Val y) { return b.scalar(code, {x, y}); }
  Val number(const Expr& value) { return b.index(value); }

  // An `if` cannot store, but a loop that runs once or not at all can.
  Vals when(Val condition, const Vals& otherwise, const std::function<Vals()>& body) {
    return b.for_loop(0, b.convert(zext, condition, i64), 1, otherwise,
                      [&](Val, Carried) { return body(); });
  }

  Vals load_all(std::span<const Val> buffers, const Expr& offset) {
    Vals elements;
    for (const Val buffer : buffers) elements.push_back(b.load(buffer, offset));
    return elements;
  }

  Vals keys_at(const Expr& offset) {
    return load_all(std::span(scratch_).first(sort_.operands.size()), offset);
  }

  void store_all(const Vals& elements, const Expr& offset) {
    for (std::size_t k = 0; k < scratch_.size(); ++k) b.store(scratch_[k], elements[k], offset);
  }

  // Each buffer has two places for the candidates and two for the best, as merges go to and fro,
  // and one more element, which a merge reads at the end of a run. Returns where the best are.
  Val sort_row(Val row) {
    const Expr size = 2 * room_ + (count_ == length_ ? 0 : 2 * count_) + 1;
    for (const Val operand : sort_.operands)
      scratch_.push_back(b.alloc(operand->element(), {size}));
    scratch_.push_back(b.alloc(i64, {size}, "positions"));

    const Vals nothing{number(2 * room_), number(0), number(0)};
    return b.for_loop(0, length_, kBlock, nothing, [&](Val first, Carried state) {
      const Val best = state[0];
      const Val kept = state[1];
      const Val found = add_candidates(row, first, mark(row, first, best, kept), state[2]);
      const Val is_last = op(sge, number(Expr(first) + kBlock), number(length_));
      const Val is_due = op(bit_or, op(sge, found, number(enough_)), is_last);
      return when(is_due, {best, kept, found}, [&] {
        const Val sorted = sort_candidates(found);
        if (count_ == length_) return Vals{sorted, found, number(0)};
        const Val other = number(4 * room_ + count_ - best);
        const Val total = op(smin, op(add, kept, found), number(count_));
        merge({{best, op(add, best, kept), sorted, op(add, sorted, found), other}}, total);
        return Vals{other, total, number(0)};
      });
    })[0];
  }

  // A bit for each element of the block at `first` that may be among the best.
  Val mark(Val row, Val first, Val best, Val kept) {
    const Val rest = op(smin, number(length_ - first), number(kBlock));
    const Val all = b.convert(itrunc, op(sub, op(shl, number(1), rest), number(1)), i32);
    if (count_ == length_) return all;
    const Val filters = op(bit_and, op(eq, kept, number(count_)), op(eq, rest, number(kBlock)));
    return when(filters, {all}, [&] {
      const Vals last = keys_at(best + count_ - 1);
      return b.lanes(kBlock, {bit_or}, {b.integer(i32, 0)}, [&](Val lane) {
        const Vals keys = load_all(sort_.operands, row * length_ + first + lane);
        const Val bit = op(shl, b.integer(i32, 1), b.convert(itrunc, lane, i32));
        return Vals{b.select(goes_before(b, sort_, keys, last), bit, b.integer(i32, 0))};
      });
    })[0];
  }

  Val add_candidates(Val row, Val first, Val marks, Val found) {
    const Val count = b.convert(zext, b.scalar(ctpop, {marks}), i64);
    b.for_loop(0, count, 1, {marks}, [&](Val k, Carried left) {
      const Val position = op(add, first, b.convert(zext, b.scalar(cttz, {left[0]}), i64));
      Vals elements = load_all(sort_.operands, row * length_ + position);
      elements.push_back(position);
      store_all(elements, Expr(found) + k);
      return Vals{op(bit_and, left[0], op(sub, left[0], b.integer(i32, 1)))};
    });
    return op(add, found, count);
  }

  // Returns where they are afterwards.
  Val sort_candidates(Val found) {
    const Val highest = op(smax, op(sub, found, number(1)), number(0));
    const Val passes = op(sub, number(64), b.scalar(ctlz, {highest}));
    return b.for_loop(0, passes, 1, {number(0)}, [&](Val pass, Carried from) {
      const Val to = op(sub, number(room_), from[0]);
      const Val last = op(add, from[0], found);
      const Val width = op(shl, number(1), pass);
      const Val both = op(add, width, width);
      const Val shift = op(add, pass, number(1));
      const Val pairs = op(add, op(lshr, highest, shift), number(1));
      const auto pair_at = [&](Val pair) -> Merge {
        const Val offset = op(mul, pair, both);
        const Val begin = op(add, from[0], offset);
        const Val middle = op(smin, op(add, begin, width), last);
        return {begin, middle, middle, op(smin, op(add, middle, width), last), op(add, to, offset)};
      };
      // Each step waits for the comparison before it, so whole pairs go several at a time.
      const Val batched =
          op(mul, op(udiv, op(lshr, found, shift), number(kAtOnce)), number(kAtOnce));
      b.for_loop(0, batched, kAtOnce, {}, [&](Val pair, Carried) {
        std::vector<Merge> batch;
        for (int k = 0; k < kAtOnce; ++k) batch.push_back(pair_at(op(add, pair, number(k))));
        return merge(batch, both);
      });
      b.for_loop(batched, pairs, 1, {}, [&](Val pair, Carried) {
        const Merge one_pair = pair_at(pair);
        return merge({one_pair}, op(sub, one_pair.right_end, one_pair.left));
      });
      return Vals{to};
    })[0];
  }

  // All ones if x < y. LLVM would turn a select of positions into a branch.
  Val mask_if_less(Val x, Val y) { return op(ashr, op(sub, x, y), number(63)); }

  // Writes the first `count` elements of each. Yields nothing.
  Vals merge(const std::vector<Merge>& merges, Val count) {
    Vals first;
    for (const Merge& each : merges) first.insert(first.end(), {each.left, each.right});
    b.for_loop(0, count, 1, first, [&](Val k, Carried now) {
      Vals next;
      for (const Merge& each : merges) {
        const Val left = now[next.size()];
        const Val right = now[next.size() + 1];
        const Val after_left = op(add, left, number(1));
        const Val is_before = goes_before(b, sort_, keys_at(right), keys_at(left));
        const Val takes_right = op(
            bit_and, mask_if_less(right, each.right_end),
            op(bit_or, mask_if_less(each.left_end, after_left), b.convert(sext, is_before, i64)));
        const Val taken = op(bit_xor, left, op(bit_and, op(bit_xor, left, right), takes_right));
        store_all(load_all(scratch_, taken), Expr(each.to) + k);
        next.insert(next.end(), {op(add, after_left, takes_right), op(sub, right, takes_right)});
      }
      return next;
    });
    return {};
  }

  Builder& b;
  const Op& sort_;
  Expr length_;
  Expr count_;
  Expr enough_;   // candidates to be worth sorting
  Expr room_;     // for candidates
  Vals scratch_;  // a buffer for each operand, and one for the positions
};

}  // namespace

Function lower_sort(const Function& function, const Options& /*options*/) {
  const Op& op = *function.body.ops.at(0);
  Builder b(function);
  b.location = op.location;
  return b.finish({SortWriter(b, op).write()});
}

}  // namespace kiln::passes
