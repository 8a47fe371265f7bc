// Gives a tensor the axes by which it is read, so that its readers can join its kernel. Frontends
// flatten the batch for a matrix product, and reshape the result before they add the bias.
//
//   %p = reduce add (r < B * T, n < N; k < K) ... { %x[r / T, r % T, k] * %w[n, k] }
//   %y = generic (b < B, t < T, n < N) { %p[T * b + t, n] + %bias[n] }
// becomes
//   %p = reduce add (b < B, t < T, n < N; k < K) ... { %x[b, t, k] * %w[n, k] }
//   %y = generic (b < B, t < T, n < N) { %p[b, t, n] + %bias[n] }
//
// An axis is split only if every read divides it in the same way. The schedule merges the loops
// again where they are contiguous in the whole kernel.
//
// The other way round, a generic that reads a contraction at `[j / F, j % F]`, as what follows a
// grouped convolution does, gets a loop for each. Its own readers then divide their subscripts.
#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "analysis/body_part.h"
#include "analysis/contraction.h"
#include "ir/limits.h"
#include "ir/rewriter.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;

// The parallel loops of `reader`, slowest first, that together count through an axis of this size
// by `subscript`. Empty if it is anything else.
Vals digits_of(Expr subscript, const Expr& size, const Op& reader) {
  Vals digits;
  Expr stride = 1;
  while (subscript != 0) {
    const auto loops = reader.parallel_loops();
    const auto digit =
        std::ranges::find_if(loops, [&](Val loop) { return subscript.stride(loop) == stride; });
    if (digit == loops.end() || stride == 0) return {};
    digits.insert(digits.begin(), *digit);
    subscript = subscript - stride * *digit;
    stride = stride * (*digit)->end;
  }
  return stride == size ? digits : Vals{};
}

class Unflattener : public Rewriter {
 public:
  Unflattener(Builder& builder, const Function& function) : Rewriter(builder) {
    do {
      plan(function);
    } while (pin_loops(function));
    for (const Op* op : function.body.ops) {
      if (op->code == Opcode::generic && !is_split(op) && !whole_.contains(op))
        follow_producer(*op);
    }
  }

 private:
  void plan(const Function& function) {
    wanted_.clear();
    parts_.clear();
    std::ranges::for_each(function.body.yields, [&](Val result) { keep_whole(result); });
    for (const Op* op : std::views::reverse(function.body.ops)) {
      std::ranges::for_each(op->operands, [&](Val operand) { keep_whole(operand); });
      choose_parts(*op);
      for (const Op* read : reads_of(*op)) note_read(*read, *op);
    }
  }

  // A loop along an axis that stays whole must do so too, or its op would leave that kernel.
  // Returns whether the plan splits any such loop.
  bool pin_loops(const Function& function) {
    const std::size_t before = pinned_.size();
    for (const Op* op : function.body.ops) {
      if (!is_split(op) || has_register_blocks(*op)) continue;
      for (const Op* read : reads_of(*op)) {
        const Op* producer = read->operands[0]->def;
        if (!producer || !is_loop_nest(*producer)) continue;
        for (std::size_t axis = 0; axis < read->indices.size(); ++axis) {
          const Val loop = read->indices[axis].as_value();
          const bool follows = is_split(producer) && parts_.contains(producer->loops[axis]);
          if (!follows && parts_.erase(loop) > 0) pinned_.insert(loop);
        }
      }
    }
    return pinned_.size() > before;
  }

  void follow_producer(const Op& generic) {
    for (const Op* read : reads_of(generic)) {
      const Op* producer = read->operands[0]->def;
      if (!producer || is_split(producer) || producer->rank != generic.rank + 1 ||
          generic.rank == kMaxRank || !as_contraction(*producer))
        continue;
      const Shape& shape = producer->result()->type.shape;
      for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) {
        const Expr& size = shape[axis + 1];
        const Val loop = rejoin(read->indices[axis] * size + read->indices[axis + 1]).as_value();
        if (size.as_constant() > 1 && std::ranges::count(generic.loops, loop) > 0 &&
            read->indices[axis] == floordiv(loop, size) && loop->end == shape[axis] * size &&
            !is_split(&generic))
          parts_[loop] = {shape[axis], size};
      }
    }
  }

  void keep_whole(Val tensor) {
    whole_.insert(tensor->def);
    wanted_[tensor->def].assign(tensor->type.rank(), {});
  }

  void note_read(const Op& read, const Op& reader) {
    const Val tensor = read.operands[0];
    if (!tensor->def) return;
    if (!has_rectangular_loops(reader)) return keep_whole(tensor);
    std::vector<Shape> parts(read.indices.size());
    for (std::size_t axis = 0; axis < parts.size(); ++axis) {
      for (const Val digit : digits_of(read.indices[axis], tensor->type.shape[axis], reader))
        std::ranges::copy(parts_of(digit), std::back_inserter(parts[axis]));
    }
    std::vector<Shape>& agreed = wanted_.try_emplace(tensor->def, parts).first->second;
    for (std::size_t axis = 0; axis < parts.size(); ++axis) {
      if (agreed[axis] != parts[axis]) agreed[axis].clear();
    }
  }

  void choose_parts(const Op& op) {
    if ((op.code != Opcode::generic && op.code != Opcode::reduce) || op.is_partial ||
        !wanted_.contains(&op) || !has_rectangular_loops(op))
      return;
    // The columns of a register block have to be one loop.
    const auto contraction = as_contraction(op);
    const int column = contraction ? contraction->column : -1;
    auto rank = static_cast<std::size_t>(op.rank);
    for (int axis = 0; axis < op.rank; ++axis) {
      const Shape& parts = wanted_[&op][axis];
      if (axis == column || pinned_.contains(op.loops[axis]) || parts.size() < 2 ||
          rank + parts.size() > kMaxRank)
        continue;
      parts_[op.loops[axis]] = parts;
      rank += parts.size() - 1;
    }
  }

  Shape parts_of(Val loop) const {
    return parts_.contains(loop) ? parts_.at(loop) : Shape{loop->end};
  }

  bool is_split(const Op* nest) const {
    return nest && std::ranges::any_of(nest->loops, [&](Val l) { return parts_.contains(l); });
  }

  Vals rewrite(const Op& op) override {
    if (op.code == Opcode::read && is_split(op.operands[0]->def)) return {read_parts(op)};
    if (is_loop_nest(op)) reader_ = &op;
    if (!is_split(&op)) return copy(op);
    Op nest = copy_header(op);
    for (int axis = op.rank - 1; axis >= 0; --axis) {
      if (!parts_.contains(op.loops[axis])) continue;
      const Shape& parts = parts_[op.loops[axis]];
      const Vals& loops = new_loops_[op.loops[axis]] = b.loops(parts);
      bind_index(op.loops[axis], linearize(as_exprs(loops), parts));
      nest.loops.insert(nest.loops.erase(nest.loops.begin() + axis), loops.begin(), loops.end());
      nest.rank += static_cast<int>(loops.size()) - 1;
    }
    copy_regions(op, nest);
    return b.append_nest(std::move(nest));
  }

  Val read_parts(const Op& read) {
    const Val tensor = read.operands[0];
    std::vector<Expr> subscripts;
    for (int axis = 0; axis < tensor->type.rank(); ++axis) {
      if (!parts_.contains(tensor->def->loops[axis])) {
        subscripts.push_back(map(read.indices[axis]));
        continue;
      }
      const Shape& parts = parts_[tensor->def->loops[axis]];
      Vals loops;
      for (const Val digit : digits_of(read.indices[axis], tensor->type.shape[axis], *reader_))
        std::ranges::copy(parts_.contains(digit) ? new_loops_[digit] : Vals{map(digit)},
                          std::back_inserter(loops));
      const Expr whole = map(read.indices[axis]);
      std::ranges::copy(extents(loops) == parts
                            ? as_exprs(loops)
                            : Shape{floordiv(whole, parts[1]), mod(whole, parts[1])},
                        std::back_inserter(subscripts));
    }
    return b.read(map(tensor), subscripts);
  }

  // For each axis of an op's results, the sizes into which all the reads so far divide it.
  std::unordered_map<const Op*, std::vector<Shape>> wanted_;
  std::unordered_map<Val, Shape> parts_;  // by the loop that is split
  std::unordered_map<Val, Vals> new_loops_;
  std::unordered_set<Val> pinned_;
  std::unordered_set<const Op*> whole_;  // whose results keep their shape
  const Op* reader_ = nullptr;
};

}  // namespace

Function unflatten(const Function& function, const Options& /*options*/) {
  Builder builder(function);
  return Unflattener(builder, function).run(function);
}

}  // namespace kiln::passes
