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
            .text = count_ == length_ ? "sort" : "sort, keeping the first",
            .attributes = {{"branchless", "true"}}};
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
        merge({best, op(add, best, kept), sorted, op(add, sorted, found), other}, total);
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
      const Val pairs = op(add, op(lshr, highest, op(add, pass, number(1))), number(1));
      b.for_loop(0, pairs, 1, {}, [&](Val pair, Carried) {
        const Val offset = op(mul, pair, op(add, width, width));
        const Val begin = op(add, from[0], offset);
        const Val middle = op(smin, op(add, begin, width), last);
        const Val end = op(smin, op(add, middle, width), last);
        const Merge rest = merge_ends({begin, middle, middle, end, op(add, to, offset)});
        merge(rest, count_of(rest));
        return Vals();
      });
      return Vals{to};
    })[0];
  }

  Val count_of(const Merge& runs) {
    return op(add, op(sub, runs.left_end, runs.left), op(sub, runs.right_end, runs.right));
  }

  Val is_before(Val right, Val left) {
    return goes_before(b, sort_, keys_at(right), keys_at(left));
  }

  // Moves one of two elements to `to`, and returns the two positions, with that one's advanced.
  Vals take(Val takes_second, Val first, Val second, const Expr& to, int direction) {
    store_all(load_all(scratch_, b.select(takes_second, second, first)), to);
    const Val step = b.convert(direction > 0 ? zext : sext, takes_second, i64);
    return {op(sub, op(add, first, number(direction)), step), op(add, second, step)};
  }

  // Each step of a merge waits for the comparison before it. So this takes as many elements as the
  // right run has, which is the shorter, from both ends at once. Neither run can end meanwhile.
  // Returns what is left: everything, if the comparison is no order and the ends have crossed.
  Merge merge_ends(const Merge& runs) {
    const Val count = op(sub, runs.right_end, runs.right);
    const Expr last = Expr(op(add, runs.to, count_of(runs))) - 1;
    const Vals ends{runs.left, runs.right, op(sub, runs.right_end, number(1)),
                    op(sub, runs.left_end, number(1))};
    const Vals inner = b.for_loop(0, count, 1, ends, [&](Val k, Carried at) {
      const Val at_front = is_before(at[1], at[0]);
      const Val at_back = is_before(at[2], at[3]);
      const Vals front = take(at_front, at[0], at[1], Expr(runs.to) + k, 1);
      const Vals back = take(at_back, at[2], at[3], last - k, -1);
      return Vals{front[0], front[1], back[0], back[1]};
    });
    const Val left_end = op(add, inner[3], number(1));
    const Val right_end = op(add, inner[2], number(1));
    const Val crossed = op(bit_or, op(sgt, inner[0], left_end), op(sgt, inner[1], right_end));
    const auto either = [&](Val whole, Val part) { return b.select(crossed, whole, part); };
    return {either(runs.left, inner[0]), either(runs.left_end, left_end),
            either(runs.right, inner[1]), either(runs.right_end, right_end),
            either(runs.to, op(add, runs.to, count))};
  }

  // Only the first `count` elements.
  void merge(const Merge& runs, Val count) {
    b.for_loop(0, count, 1, {runs.left, runs.right}, [&](Val k, Carried at) {
      const Val takes_right =
          op(bit_and, op(slt, at[1], runs.right_end),
             op(bit_or, op(sge, at[0], runs.left_end), is_before(at[1], at[0])));
      return take(takes_right, at[0], at[1], Expr(runs.to) + k, 1);
    });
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
