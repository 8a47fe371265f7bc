// Computes a short sum of integer products inside the reduction that scales it, so that it is never
// stored. That is how block-quantized matrices multiply.
//
//   %d = reduce add (m < M, n < N, b < B; l < 32) ... { x(m, b, l) * w(n, b, l) }
//   %y = reduce add (m < M, n < N; b < B) ... { sitofp<f32>(%d[m, n, b]) * %s[n, b] }
// become, for panels of 16 columns and a w that takes 16 values,
//   %xs = generic (m < M, b < B, i < 8) { four of x, as bytes }
//   %ws = generic (p < N / 16, b < B, i < 4, c < 16) { eight of w, as nibbles }
//   %y  = reduce add (m < M, p < N / 16, c < 16; b < B) ... { sitofp<f32>(eight dot products) * ...
//   }
//
// x and w are any expressions. Their ranges alone decide how they are stored, so `bind` repacks a
// format that kiln has never seen without widening it. Elsewhere the sum is a loop in the body.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "analysis/body_part.h"
#include "analysis/value_ranges.h"
#include "ir/bounds.h"
#include "ir/rewriter.h"
#include "passes/graph/word_format.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;
using Loops = std::span<const Val>;

constexpr std::int64_t kLongestBlock = 256;

// The sum that `read` takes, if `outer` takes each of its results once, and reduces them.
const Op* block_sum(const Op& outer, const Op& read) {
  const Op* sum = read.code == Opcode::read ? read.operands[0]->def : nullptr;
  if (!sum || sum->code != Opcode::reduce || sum->combiners[0] != Opcode::add ||
      sum->result()->element() != i32 || !sum->body().yields[0]->is(Opcode::mul) ||
      std::ranges::any_of(sum->body().ops, [](const Op* op) { return !op->regions.empty(); }))
    return nullptr;
  const auto steps = product(extents(sum->reduced_loops())).as_constant();
  if (!steps || *steps < 2 || *steps > kLongestBlock) return nullptr;
  const auto is_own_subscript = [&](Val loop) {
    const auto axis = std::ranges::find(read.indices, Expr(loop)) - read.indices.begin();
    return loop->end == 1 || (std::ranges::count(read.indices, Expr(loop)) == 1 &&
                              sum->loops[axis]->end == loop->end);
  };
  for (int axis = 0; axis < sum->rank; ++axis) {
    const Expr& subscript = read.indices[axis];
    if (std::ranges::count(outer.loops, subscript.as_value()) == 0 &&
        (subscript != 0 || sum->loops[axis]->end != 1))
      return nullptr;
  }
  return std::ranges::all_of(outer.loops, is_own_subscript) ? sum : nullptr;
}

// A subscript that is looked up, and the size of its axis.
struct Key {
  Val value = nullptr;
  Expr size;
};

// Computes one part of a body again, with some of its values given.
class PartWriter : public Rewriter {
 public:
  PartWriter(Builder& builder, Rewriter& around, const Vals& tensors) : Rewriter(builder) {
    for (const Val tensor : tensors) bind(tensor, around.map(tensor));
  }

  void give(Val original, const Expr& value) {
    if (original->role == Role::loop) return bind_index(original, value);
    given_[original] = b.index(value);
  }
  Val compute(const Region& body, Val value) {
    return inline_region(backward_slice(body, value))[0];
  }

  Val missing = nullptr;  // a read that has this subscript is out of range

 private:
  Vals rewrite(const Op& op) override {
    if (given_.contains(op.result())) return {given_[op.result()]};
    if (missing && op.code == Opcode::read && std::ranges::count(op.indices, Expr(missing)) > 0)
      return {b.constant({op.result()->element(), 0})};
    return copy(op);
  }

  std::unordered_map<Val, Val> given_;
};

// The subscript that picks one of several matrices for `part`, as an expert's number does. Null if
// there is none, and nothing if the part depends on such values in any other way.
std::optional<Key> looked_up(const BodyPart& part, const std::function<bool(Val)>& is_uniform) {
  Key key;
  for (const Op* op : part.region.ops) {
    for (std::size_t axis = 0; op->code == Opcode::read && axis < op->indices.size(); ++axis) {
      const Val value = op->indices[axis].as_value();
      if (value && value->role == Role::result && is_uniform(value) && !key.value)
        key = {value, op->operands[0]->type.shape[axis]};
    }
  }
  for (const Op* op : key.value ? part.region.ops : std::vector<const Op*>()) {
    int uses = 0;
    for_each_use(*op, [&](Val used) { uses += used == key.value; });
    if (uses == 0) continue;
    const auto axis = std::ranges::find(op->indices, Expr(key.value)) - op->indices.begin();
    const bool subscripts = op->code == Opcode::read && axis < std::ssize(op->indices) &&
                            op->operands[0]->type.shape[axis] == key.size;
    const bool checks = op->code == Opcode::ult && op->operands[0] == key.value &&
                        op->operands[1]->as_constant() &&
                        key.size == op->operands[1]->as_constant()->as_signed();
    if (uses > 1 || !(subscripts || checks)) return std::nullopt;
  }
  return key;
}

// Whether `part` uses `loop` other than to compute `key`.
bool uses_beside(const BodyPart& part, Val key, Val loop) {
  std::unordered_set<Val> needed{part.value()};
  for (auto op = part.region.ops.rbegin(); op != part.region.ops.rend(); ++op) {
    if ((*op)->result() != key && needed.contains((*op)->result()))
      for_each_use(**op, [&](Val used) { needed.insert(used); });
  }
  return needed.contains(loop);
}

class BlockWriter : public Rewriter {
 public:
  BlockWriter(Builder& builder, const Function& function, const Options& options)
      : Rewriter(builder), options_(options), ranges_(function.body) {
    for (const Val result : function.body.yields) uses_[result] += 2;
    for (const Op* op : function.body.ops) {
      for (const Val operand : op->operands) uses_[operand] += 2;
      for (const Op* read : reads_of(*op)) ++uses_[read->operands[0]];
    }
  }

  // The read of a sum that only `op` needs.
  const Op* block_read(const Op& op) {
    if (op.code != Opcode::reduce || op.results.size() > 1 || !has_rectangular_loops(op) ||
        product(extents(op.reduced_loops())) == 1)
      return nullptr;
    const auto found = std::ranges::find_if(op.body().ops, [&](const Op* read) {
      return block_sum(op, *read) && uses_[read->operands[0]] == 1;
    });
    return found == op.body().ops.end() ? nullptr : *found;
  }

 private:
  Vals rewrite(const Op& op) override {
    if (const auto found = given_.find(&op); found != given_.end()) return {found->second()};
    if (op.code == Opcode::read && in_panels_.contains(op.operands[0]))
      return {read_panels(in_panels_[op.operands[0]], map(op.indices))};
    if (!block_read(op)) return copy(op);
    given_.clear();  // this op's sum may be the reduction that was rewritten before it
    read_ = block_read(op);
    outer_ = &op;
    sum_ = read_->operands[0]->def;
    if (const Val result = with_words()) return {result};
    given_[read_] = [&] { return in_a_loop(); };
    return copy(op);
  }

  // ---- Any sum ----

  // The loop of the sum that runs along `loop` of the reduction; null if that has one step.
  Val inner_loop(Val loop) const {
    const auto axis = std::ranges::find(read_->indices, Expr(loop)) - read_->indices.begin();
    return axis < sum_->rank ? sum_->loops[axis] : nullptr;
  }

  std::int64_t steps() const { return product(extents(sum_->reduced_loops())).constant_term(); }

  void enter_step(Rewriter& in, Expr step) const {
    for (auto loop = sum_->loops.rbegin(); loop != sum_->loops.rend() - sum_->rank; ++loop) {
      in.bind_index(*loop, mod(step, (*loop)->end));
      step = floordiv(step, (*loop)->end);
    }
  }

  Val initial() {
    for (int axis = 0; axis < sum_->rank; ++axis)
      bind_index(sum_->loops[axis], map(read_->indices[axis]));
    return inline_region(sum_->regions[0])[0];
  }

  Val in_a_loop() {
    return b.for_loop(0, steps(), 1, {initial()}, [&](Val step, Loops before) {
      enter_step(*this, step);
      return Vals{b.scalar(Opcode::add, {before[0], inline_region(sum_->body())[0]})};
    })[0];
  }

  // ---- Sums for dot-product instructions ----

  // A part of the sum's body or of the reduction's, and the tensor that holds it.
  struct Stored {
    BodyPart part;
    const Op* nest;
    Key lookup = {};
    Vals loops = {};  // of the reduction, in order
  };

  std::optional<Stored> describe(const Op& nest, Val value, bool may_look_up) const {
    Stored stored{{nest.body(), value}, &nest};
    const auto own = [&](Val loop) { return &nest == sum_ ? inner_loop(loop) : loop; };
    const auto lookup = looked_up(stored.part, [&](Val subscript) {
      const BodyPart part(nest.body(), subscript);
      const auto is_used = [&](Val loop) { return own(loop) && part.uses(own(loop)); };
      const auto has_step = [&](Val loop) { return part.uses(loop); };
      return may_look_up && std::ranges::none_of(nest.reduced_loops(), has_step) &&
             std::ranges::none_of(std::span(outer_->loops).subspan(outer_->rank - 1), is_used);
    });
    if (!lookup) return std::nullopt;
    stored.lookup = *lookup;
    for (const Val loop : outer_->loops) {
      if (own(loop) && uses_beside(stored.part, lookup->value, own(loop)))
        stored.loops.push_back(loop);
    }
    return std::ssize(stored.loops) + 3 <= kMaxRank ? std::optional(stored) : std::nullopt;
  }

  // Two registers share each word of a row.
  int panel_width() const { return 2 * options_.target.lanes(); }
  Val column() const { return outer_->loops[outer_->rank - 1]; }
  bool has_columns(const Stored& stored) const {
    return std::ranges::count(stored.loops, column());
  }

  // The subscripts of `stored`, given those of its loops. The last runs across a panel.
  Shape subscripts(const Stored& stored, const Expr& lookup,
                   const std::function<Expr(Val)>& of_loop, const Shape& words,
                   const Expr& lane) const {
    Shape at(stored.lookup.value ? 1 : 0, lookup);
    std::ranges::transform(stored.loops, std::back_inserter(at), of_loop);
    at.insert(at.end(), words.begin(), words.end());
    if (has_columns(stored)) at.push_back(lane);
    return at;
  }

  Shape shape_of(const Stored& stored, const Shape& words) const {
    const int lanes = panel_width();
    const auto size = [&](Val loop) { return ceildiv(loop->end, loop == column() ? lanes : 1); };
    return subscripts(stored, stored.lookup.size, size, words, lanes);
  }

  // The value of `stored` at subscripts of its tensor, and at a step of the sum.
  Val element(const Stored& stored, Loops at, const Expr& step, int lanes) {
    PartWriter writer(b, *this, captures(*stored.nest));
    for (const Val loop : stored.nest->loops) writer.give(loop, 0);
    auto next = at.begin();
    if (stored.lookup.value) writer.give(stored.lookup.value, *next++);
    for (const Val loop : stored.loops) {
      const Expr index = *next++;
      writer.give(stored.nest == sum_ ? inner_loop(loop) : loop,
                  loop == column() && lanes > 1 ? index * lanes + at.back() : index);
    }
    if (stored.nest == sum_) enter_step(writer, step);
    return writer.compute(stored.nest->body(), stored.part.value());
  }

  Val store_words(const Stored& stored, std::int64_t count,
                  const std::function<Val(const Expr& word, const StepValue&)>& join) {
    return b.generic(shape_of(stored, {count}), [&](Loops at) {
      return join(at.end()[has_columns(stored) ? -2 : -1],
                  [&](const Expr& step) { return element(stored, at, step, panel_width()); });
    });
  }

  Val read_stored(const Stored& stored, Val tensor, const Shape& words = {}) {
    const auto of_loop = [&](Val loop) {
      return loop == column() ? Expr(panel_) : map(Expr(loop));
    };
    return b.read(tensor, subscripts(stored, lookup_of(stored), of_loop, words, lane_));
  }

  Expr lookup_of(const Stored& stored) {
    const Val value = stored.lookup.value;
    return value ? inline_region(backward_slice(stored.nest->body(), value))[0] : Expr(0);
  }

  // Scales lie in panels too, in their own type.
  void pack_scales() {
    for (const Op* read : outer_->body().ops) {
      if (read->code != Opcode::read || read == read_) continue;
      const auto stored = describe(*outer_, read->result(), /*may_look_up=*/true);
      if (!stored || !has_columns(*stored) || stored->loops.back() == column()) continue;
      Shape shape =
          subscripts(*stored, stored->lookup.size, [](Val loop) { return loop->end; }, {}, 0);
      shape.pop_back();
      std::vector<int> axes;
      for (int axis = 0; axis < std::ssize(shape); ++axis) axes.push_back(axis);
      axes.push_back(axes.end()[std::ranges::find(stored->loops, column()) - stored->loops.end()]);
      const Val plain = b.generic(shape, [&](Loops at) { return element(*stored, at, 0, 1); });
      const Val packed = b.packing(Opcode::pack, {plain}, axes, shape_of(*stored, {}));
      given_[read] = [=, this] { return read_stored(*stored, packed); };
    }
  }

  // What the column operand is where its looked-up subscript is out of range.
  std::optional<std::int64_t> value_outside(const Stored& stored) {
    std::optional<std::int64_t> found;
    Op draft{.code = Opcode::generic};
    b.add_region(draft, {}, [&] {
      PartWriter writer(b, *this, captures(*sum_));
      for (const Val loop : sum_->loops) writer.give(loop, b.loop(0, loop->end));
      writer.give(writer.missing = stored.lookup.value, -1);
      const Val value = writer.compute(sum_->body(), stored.part.value());
      if (value->as_constant()) found = value->as_constant()->as_signed();
      return Vals{value};
    });
    return found;
  }

  Val with_words() {
    const Op& outer = *outer_;
    if (!options_.data_tiling || outer.rank == 0 || column()->end == 1 ||
        std::ssize(outer.loops) >= kMaxRank)
      return nullptr;
    Vals operands = sum_->body().yields[0]->def->operands;
    if (BodyPart(sum_->body(), operands[0]).uses(inner_loop(column())))
      std::swap(operands[0], operands[1]);
    const auto x = describe(*sum_, operands[0], /*may_look_up=*/false);
    const auto w = describe(*sum_, operands[1], /*may_look_up=*/true);
    const auto format = WordFormat::choose(ranges_.of(operands[0]), ranges_.of(operands[1]),
                                           steps(), options_.target);
    if (!x || !w || !format || has_columns(*x) || !has_columns(*w)) return nullptr;
    const auto outside = w->lookup.value ? value_outside(*w) : format->offset();
    if (!outside) return nullptr;

    const Val rows = store_words(*x, format->words(), [&](const Expr& word, const StepValue& of) {
      return format->join_row(b, word, of);
    });
    Vals planes;
    for (const WordFormat::Plane& plane : format->planes()) {
      planes.push_back(store_words(*w, plane.words, [&](const Expr& word, const StepValue& of) {
        return format->join_plane(b, plane, word, of);
      }));
    }
    const bool is_shifted = format->offset() != 0 || *outside != 0;
    const bool is_alike = format->offset() == *outside;
    const Val row_sums = is_shifted ? sums_of(*x, is_alike ? *outside : 1) : nullptr;
    pack_scales();
    given_[read_] = [&] {
      Val sum = initial();
      if (row_sums) {
        Val shift = read_stored(*x, row_sums);
        if (!is_alike) {
          shift = b.scalar(Opcode::mul, {shift, b.select(b.in_range(lookup_of(*w), w->lookup.size),
                                                         b.integer(i32, format->offset()),
                                                         b.integer(i32, *outside))});
        }
        sum = b.scalar(Opcode::add, {sum, shift});
      }
      return format->multiply(
          b, sum, [&](int word) { return read_stored(*x, rows, {word}); },
          [&](int plane, int word) { return read_stored(*w, planes[plane], {word}); });
    };
    return write_in_panels();
  }

  // The columns are stored less an offset, which leaves out that many times each row's sum.
  Val sums_of(const Stored& rows, std::int64_t factor) {
    return b.reduce(
        Opcode::add, shape_of(rows, {}), {steps()}, [&](Loops) { return b.integer(i32, 0); },
        [&](Loops at) {
          return b.scalar(Opcode::mul, {element(rows, at, at.back(), 1), b.integer(i32, factor)});
        })[0];
  }

  Val write_in_panels() {
    const Op& outer = *outer_;
    const int lanes = panel_width();
    Op nest = copy_header(outer);
    panel_ = nest.loops[outer.rank - 1] = b.loop(0, ceildiv(column()->end, lanes));
    lane_ = *nest.loops.insert(nest.loops.begin() + nest.rank++, b.loop(0, lanes));
    bind_index(column(), Expr(panel_) * lanes + lane_);
    copy_regions(outer, nest);
    const Val panels = b.append_nest(std::move(nest))[0];
    if (mod(column()->end, lanes) == 0) in_panels_[outer.result()] = panels;
    return b.generic(outer.result()->type.shape,
                     [&](Loops at) { return read_panels(panels, as_exprs(at)); });
  }

  Val read_panels(Val panels, Shape at) {
    const Expr column = std::exchange(at.back(), floordiv(at.back(), panels->type.shape.back()));
    at.push_back(mod(column, panels->type.shape.back()));
    return b.read(panels, at);
  }

  const Options& options_;
  ValueRanges ranges_;
  std::unordered_map<Val, int> uses_;  // a read counts once, and any other use more
  std::unordered_map<Val, Val> in_panels_;
  std::unordered_map<const Op*, std::function<Val()>> given_;  // in place of these reads

  const Op* outer_ = nullptr;  // the reduction being rewritten
  const Op* read_ = nullptr;
  const Op* sum_ = nullptr;
  Val panel_ = nullptr;
  Val lane_ = nullptr;
};

}  // namespace

Function block_products(const Function& function, const Options& options) {
  const auto has_block_sum = [](const Op* op) {
    return op->code == Opcode::reduce && std::ranges::any_of(op->body().ops, [&](const Op* read) {
             return block_sum(*op, *read) != nullptr;
           });
  };
  if (std::ranges::none_of(function.body.ops, has_block_sum)) return function;
  Builder builder(function);
  // Products with the same rows then share their words.
  return simplify(BlockWriter(builder, function, options).run(function), options);
}

}  // namespace kiln::passes
