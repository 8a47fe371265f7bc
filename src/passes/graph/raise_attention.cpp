// Turns a product, a softmax and a second product into one attention, so that no score is stored.
//
//   %dot = reduce add (i < M, j < K; d < D) ... { %q[i, d] * %k[j, d] }
//   %max = reduce maximum (i < M; j < K) ... { f(%dot[i, j]) }
//   %sum = reduce add (i < M; j < K) ... { exp(f(%dot[i, j]) - %max[i]) }
//   %out = reduce add (i < M, n < N; j < K) ... {
//     exp(f(%dot[i, j]) - %max[i]) / %sum[i] * %v[j, n]
//   }
// becomes
//   %out = attention (i < M, n < N; j < K) from f32(nan) {
//     yield f(lanes (d < D) add from f32(0) { %q[i, d] * %k[j, d] }), %v[j, n]
//   }
//
// Any of the formulas may be spread over generics, with views between them. They are compared by
// building them in one region, where the builder merges equal computations.
#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>
#include <unordered_set>

#include "ir/bounds.h"
#include "ir/combiner.h"
#include "ir/rewriter.h"
#include "passes/graph/elements.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;

constexpr int kMostSoftmaxOps = 128;  // tensor ops between the two products

// With a greater depth or width the scores are the smaller part, and two products block better.
constexpr std::int64_t kWidestHead = 512;

bool reduces_one_loop(const Op& op) {
  return op.code == Opcode::reduce && op.reduced_loops().size() == 1 && has_rectangular_loops(op);
}

bool is_sum_of_products(const Op& op) {
  return reduces_one_loop(op) && merging(op.combiners[0]) == Opcode::add &&
         (op.result()->element() == f32 || op.result()->element() == f64) &&
         op.body().yields[0]->is(Opcode::mul);
}

// What the whole function says about its tensors.
struct Dataflow {
  explicit Dataflow(const Function& function) : prover(function) {
    for (const Op* op : function.body.ops) {
      bool carries = is_sum_of_products(*op);
      for (const Val used : captures(*op)) {
        users[used].push_back(op);
        carries |= is_map(*op) && carries_product.contains(used);
      }
      if (carries) carries_product.insert(op->result());
    }
    for (const Val result : function.body.yields) users[result].push_back(nullptr);
  }

  // Whether nothing needs `tensor` but by way of `last`.
  bool only_feeds(Val tensor, const Op& last) const {
    std::unordered_set<const Op*> seen{&last};
    for (Vals pending{tensor}; !pending.empty();) {
      const auto found = users.find(pending.back());
      pending.pop_back();
      if (found == users.end()) continue;
      for (const Op* user : found->second) {
        if (!user || user->results.empty() || seen.size() > kMostSoftmaxOps) return false;
        if (seen.insert(user).second)
          pending.insert(pending.end(), user->results.begin(), user->results.end());
      }
    }
    return true;
  }

  Prover prover;
  std::unordered_map<Val, std::vector<const Op*>> users;  // null for the function's results
  std::unordered_set<Val> carries_product;  // a sum of products, or a generic that reads one
};

// Matches one reduction. Its values live in a scratch region, over that reduction's own loops.
class SoftmaxMatch {
 public:
  SoftmaxMatch(const Function& function, const Dataflow& dataflow, const Op& out)
      : b(function), dataflow_(dataflow), out_(out), key_(out.loops.back()) {
    b.open_region({.code = Opcode::generic}, {});
    Rewriter body(b);
    body.inline_region(out.body());
    const Vals factors = body.map(out.body().yields[0]->def->operands);
    is_found = match(factors[0], factors[1]) || match(factors[1], factors[0]);
    if (!is_found) return;
    starts_at_zero = is_number(Rewriter(b).inline_region(out.regions[0])[0], 0);

    // The dot product is built afresh, as the parts of a `lanes` loop cannot be merged.
    const Val total = dot_product();
    Op holder;
    b.close_region(holder, {score_, value_, total});
    region = std::move(holder.regions[0]);
  }

  bool is_found = false;
  bool starts_at_zero = false;
  bool zeroes_empty_rows = false;
  bool zeroes_nan = false;  // probabilities
  Region region;            // yields the score, the value, and the dot product as a loop
  const Op* dot = nullptr;  // the read in the score that this loop replaces

 private:
  // The nest whose element `value` reads, if it surely lies inside.
  const Op* source_of(Val value) const {
    if (!value->is(Opcode::read) || opened_ > kMostSoftmaxOps) return nullptr;
    const Op& read = *value->def;
    const Val tensor = read.operands[0];
    if (!tensor->def || !is_loop_nest(*tensor->def) || tensor != tensor->def->result())
      return nullptr;
    for (int axis = 0; axis < tensor->type.rank(); ++axis) {
      if (!dataflow_.prover.within(read.indices[axis], tensor->type.shape[axis])) return nullptr;
    }
    return tensor->def;
  }

  // What a region of its source yields at the place that `read` reads, and at `step`.
  Val open(Val read, std::size_t number, Val step = nullptr) {
    ++opened_;
    const Op& source = *read->def->operands[0]->def;
    if (is_named_nest(source)) return element_at(b, dataflow_.prover, source, read->def->indices);
    Rewriter body(b);
    for (int axis = 0; axis < source.rank; ++axis)
      body.bind_index(source.loops[axis], read->def->indices[axis]);
    if (step) body.bind(source.loops.back(), step);
    return body.inline_region(source.regions[number])[0];
  }

  // The op that computes `value`, in whichever generic that stands.
  Val peeled(Val value) {
    for (const Op* source = nullptr; (source = source_of(value)) != nullptr && is_map(*source);)
      value = open(value, 0);
    return value;
  }

  const Op* as(Opcode code, Val value) {
    value = peeled(value);
    return value->is(code) ? value->def : nullptr;
  }

  bool is_number(Val value, double number) {
    const auto known = peeled(value)->as_constant();
    return known && known->as_double() == number;
  }

  // `value` with every generic between it and a product built in place.
  Val expanded(Val value) {
    if (const auto found = expanded_.find(value); found != expanded_.end()) return found->second;
    Val result = value;
    if (const Op* source = source_of(value)) {
      if (is_map(*source) && dataflow_.carries_product.contains(source->result()))
        result = expanded(open(value, 0));
      if (is_sum_of_products(*source) && std::ranges::count(products_, value) == 0)
        products_.push_back(value);
    } else if (value->def && is_scalar_op(value->def->code) && expanded_.size() < kMostScalars) {
      Vals operands;
      for (const Val operand : value->def->operands) operands.push_back(expanded(operand));
      result = scalar_op(value->def->code).is_conversion()
                   ? b.convert(value->def->code, operands[0], value->element())
                   : b.scalar(value->def->code, operands);
    }
    return expanded_[value] = result;
  }

  // The read of a reduction over all the keys, or null.
  Val over_keys(Val value) {
    value = peeled(value);
    const Op* source = source_of(value);
    const bool fits =
        source && reduces_one_loop(*source) && source->loops.back()->end == key_->end &&
        std::ranges::none_of(value->def->indices,
                             [&](const Expr& subscript) { return !is_over_rows(subscript); });
    return fits ? value : nullptr;
  }

  bool is_over_rows(const Expr& subscript) const {
    bool holds = true;
    subscript.for_each_value([&](Val value) { holds &= value != key_ && !value->def; });
    return holds;
  }

  static Opcode combiner_of(Val read) { return merging(read->def->operands[0]->def->combiners[0]); }

  // The score in `exp(score - its maximum)`, or null.
  Val score_in(Val weight) {
    const Op* power = as(Opcode::exp, weight);
    const Op* difference = power ? as(Opcode::sub, power->operands[0]) : nullptr;
    const Val highest = difference ? over_keys(difference->operands[1]) : nullptr;
    if (!highest) return nullptr;
    const Opcode combiner = combiner_of(highest);
    const Val initial = peeled(open(highest, 0));
    const bool starts_low = is_number(initial, -INFINITY) ||
                            initial->as_constant() == identity(combiner, highest->element());
    if ((combiner != Opcode::maximum && combiner != Opcode::maxnum) || !starts_low) return nullptr;
    const Val score = expanded(difference->operands[0]);
    return score == expanded(open(highest, 1, key_)) ? score : nullptr;
  }

  // Looks through the widening of `value`, and gives what it was.
  Val narrowest(Val value) {
    for (const Op* cast = nullptr;
         (cast = as(Opcode::fcast, value)) != nullptr &&
         size_of(cast->operands[0]->element()) < size_of(value->element());)
      value = cast->operands[0];
    return value;
  }

  // Whether `condition` says that every score of the row is -inf, as PyTorch's softmax asks.
  bool is_empty_row(Val condition) {
    const Val all = over_keys(condition);
    if (!all || combiner_of(all) != Opcode::bit_and ||
        peeled(open(all, 0))->as_constant() != Scalar{i1, 1})
      return false;
    const Op* test = as(Opcode::oeq, open(all, 1, key_));
    return test && is_number(test->operands[1], -INFINITY) &&
           expanded(narrowest(test->operands[0])) == expanded(narrowest(score_));
  }

  // Whether `condition` says that `value` is NaN, which is how ONNX exports ask the same.
  bool is_nan_test(Val condition, Val value) {
    const Op* negation = as(Opcode::bit_xor, condition);
    if (!negation || negation->operands[1]->as_constant() != Scalar{i1, 1}) return false;
    const Op* test = as(Opcode::oeq, negation->operands[0]);
    return test && test->operands[0] == test->operands[1] &&
           peeled(test->operands[0]) == peeled(value);
  }

  bool match(Val probability, Val value) {
    // A probability that is rounded to the values' type may go unrounded.
    const DType type = out_.result()->element();
    value = narrowest(value);
    probability = narrowest(probability);
    if (probability->element() != type) {
      const Op* cast = as(Opcode::fcast, probability);
      if (!cast || cast->result()->element() != value->element() || size_of(value->element()) < 2)
        return false;
      probability = cast->operands[0];
    }
    const Op* guard = as(Opcode::select, probability);
    if (guard && !is_number(guard->operands[1], 0)) return false;
    const Op* quotient = as(Opcode::div, guard ? guard->operands[2] : probability);
    const Val sum = quotient ? over_keys(quotient->operands[1]) : nullptr;
    if (!sum || sum->element() != type || combiner_of(sum) != Opcode::add ||
        !is_number(open(sum, 0), 0))
      return false;
    score_ = score_in(quotient->operands[0]);
    if (!score_ || score_ != score_in(open(sum, 1, key_))) return false;
    zeroes_empty_rows = guard && is_empty_row(guard->operands[0]);
    zeroes_nan = guard && !zeroes_empty_rows;
    if (zeroes_nan && !is_nan_test(guard->operands[0], guard->operands[2])) return false;
    value_ = b.convert(Opcode::fcast, value, type);

    for (const Val product : products_) {
      const Op& source = *product->def->operands[0]->def;
      const auto along_keys = [&](const Expr& subscript) { return subscript.uses(key_); };
      if (std::ranges::any_of(product->def->indices, along_keys) && product->element() == type &&
          range(source.loops.back()->end).low <= kWidestHead &&
          dataflow_.only_feeds(source.result(), out_) &&
          dataflow_.only_feeds(sum->def->operands[0], out_)) {
        dot = product->def;
        return true;
      }
    }
    return false;
  }

  Val dot_product() {
    const Val read = dot->result();
    const Val sum = b.lanes(dot->operands[0]->def->loops.back()->end, {Opcode::add},
                            {b.real(read->element(), 0)},
                            [&](Val step) { return Vals{open(read, 1, step)}; })[0];
    const Val initial = open(read, 0);
    return is_number(initial, 0) ? sum : b.scalar(Opcode::add, {initial, sum});
  }

  static constexpr std::size_t kMostScalars = 1024;

  Builder b;
  const Dataflow& dataflow_;
  const Op& out_;
  Val key_;
  int opened_ = 0;
  std::unordered_map<Val, Val> expanded_;
  Vals products_;  // reads
  Val score_ = nullptr;
  Val value_ = nullptr;
};

class AttentionRaiser : public Rewriter {
 public:
  AttentionRaiser(Builder& builder, const Function& function)
      : Rewriter(builder), function_(function), dataflow_(function) {}

 private:
  Vals rewrite(const Op& op) override {
    if (&op == replaced_read_) return {dot_};
    if (!is_sum_of_products(op) || op.rank == 0 || op.is_partial) return copy(op);
    const SoftmaxMatch match(function_, dataflow_, op);
    if (!match.is_found) return copy(op);

    const DType type = op.result()->element();
    Op attention = copy_header(op);
    attention.code = Opcode::attention;
    attention.combiners.clear();
    b.add_region(attention, {}, [&] {
      if (match.zeroes_empty_rows) return Vals{b.real(type, 0)};
      const Val has_keys =
          b.scalar(Opcode::sgt, {b.index(attention.loops.back()->end), b.integer(i64, 0)});
      return Vals{b.select(has_keys, b.real(type, std::numeric_limits<double>::quiet_NaN()),
                           b.real(type, 0))};
    });
    b.add_region(attention, {}, [&] {
      dot_ = inline_region(backward_slice(match.region, match.region.yields[2]))[0];
      replaced_read_ = match.dot;
      const Val score = inline_region(backward_slice(match.region, match.region.yields[0]))[0];
      const Val value = inline_region(backward_slice(match.region, match.region.yields[1]))[0];
      replaced_read_ = nullptr;
      return Vals{score, value};
    });
    Val result = b.append_nest(std::move(attention))[0];
    if (match.zeroes_nan) result = with_nan_weights_zeroed(op, match.region, result);
    if (match.starts_at_zero) return {result};
    return {b.generic(result->type.shape, [&](std::span<const Val> at) {
      bind(op.parallel_loops(), at);
      return b.scalar(Opcode::add, {inline_region(op.regions[0])[0], b.read(result, as_exprs(at))});
    })};
  }

  // One NaN among a row's probabilities makes them all NaN, so the row becomes the sum of 0 times
  // each value. Where a result is NaN by a value's doing instead, so is that sum.
  Val with_nan_weights_zeroed(const Op& op, const Region& body, Val attention) {
    const Region value = backward_slice(body, body.yields[1]);
    Vals loops;
    for (const Val loop : op.parallel_loops()) {
      if (with_dependents({loop}, value).contains(value.yields[0])) loops.push_back(loop);
    }
    const Shape shape = map(extents(loops));
    const auto zero = [&](std::span<const Val>) { return b.real(attention->element(), 0); };
    const Val zeros = b.reduce(Opcode::add, shape, {map(op.loops.back()->end)}, zero,
                               [&](std::span<const Val> at) {
                                 bind(loops, at.first(loops.size()));
                                 bind(op.loops.back(), at.back());
                                 return b.scalar(Opcode::mul, {zero(at), inline_region(value)[0]});
                               })[0];
    return b.generic(attention->type.shape, [&](std::span<const Val> at) {
      bind(op.parallel_loops(), at);
      const Val mean = b.read(attention, as_exprs(at));
      return b.select(b.scalar(Opcode::oeq, {mean, mean}), mean,
                      b.read(zeros, as_exprs(map(loops))));
    });
  }

  const Function& function_;
  Dataflow dataflow_;
  const Op* replaced_read_ = nullptr;
  Val dot_ = nullptr;
};

}  // namespace

Function raise_attention(const Function& function, const Options& options) {
  const auto has_exp = [](const Op* op) {
    return !op->regions.empty() && std::ranges::count(op->body().ops, Opcode::exp, &Op::code) > 0;
  };
  if (options.strict_fp || std::ranges::none_of(function.body.ops, has_exp)) return function;
  Builder builder(function);
  return AttentionRaiser(builder, function).run(function);
}

}  // namespace kiln::passes
