// Adds up small integers in 32 bits, where the sum cannot overflow them. Frontends sum every
// integer type in i64, which fills twice as many registers.
//
//   %s = reduce add (i < M; j < 100) from %start { zext<i64>(%bytes[i, j]) }
// becomes
//   %t = reduce add (i < M; j < 100) from i32(0) { zext<i32>(%bytes[i, j]) }
//   %s = generic (i < M) { %start + sext<i64>(%t[i]) }
//
// It follows split-reduction, as the parts of a long sum are short.
#include <algorithm>
#include <unordered_map>

#include "ir/bounds.h"
#include "ir/rewriter.h"
#include "passes/contraction.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;

Interval range_of_type(DType type) {
  if (is_float(type) || type == i64) return {};
  const std::int64_t half = std::int64_t{1} << (bit_width(type) - 1);
  return {-half, half - 1};
}

bool contains(Interval outer, Interval inner) {
  return outer.low <= inner.low && inner.high <= outer.high;
}

// The signed values that the integers of a body can take.
class ValueRanges {
 public:
  explicit ValueRanges(const Region& body) {
    for (const Op* op : body.ops) {
      if (op->results.size() != 1 || is_float(op->result()->element())) continue;
      known_[op->result()] = compute(*op);
    }
  }

  Interval of(Val value) const {
    if (const auto constant = value->as_constant(); constant && !is_float(constant->type))
      return {constant->as_signed(), constant->as_signed()};
    const auto found = known_.find(value);
    return found == known_.end() ? range_of_type(value->element()) : found->second;
  }

 private:
  Interval compute(const Op& op) const {
    using enum Opcode;
    const Interval anything = range_of_type(op.result()->element());
    const auto unless_wrapped = [&](Interval exact) {
      return exact.is_bounded() && contains(anything, exact) ? exact : anything;
    };
    if (!is_scalar_op(op.code)) return anything;
    const Interval x = of(op.operands[op.code == select ? 1 : 0]);
    const Interval y = of(op.operands.back());
    switch (op.code) {
      case sext: return x;
      case itrunc: return unless_wrapped(x);
      case zext: return x.low >= 0 ? x : unsigned_range(op.operands[0]->element());
      case ctpop: return unless_wrapped({0, bit_width(op.result()->element())});
      case select: return {std::min(x.low, y.low), std::max(x.high, y.high)};
      case smax: return {std::max(x.low, y.low), std::max(x.high, y.high)};
      case smin: return {std::min(x.low, y.low), std::min(x.high, y.high)};
      case bit_and: return y.low >= 0 ? Interval{0, y.high} : anything;
      case add: return unless_wrapped(x + y);
      case sub: return unless_wrapped(x + y * Interval{-1, -1});
      case mul: return unless_wrapped(x * y);
      default: return anything;
    }
  }

  static Interval unsigned_range(DType type) { return {0, 2 * range_of_type(type).high + 1}; }

  std::unordered_map<Val, Interval> known_;
};

bool fits_32_bits(const Op& sum) {
  Interval total = ValueRanges(sum.body()).of(sum.body().yields[0]);
  for (const Val loop : sum.reduced_loops())
    total = total * Interval{0, std::max<std::int64_t>(range(loop->end).high, 1)};
  return contains(range_of_type(i32), total);
}

class SumNarrower : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  Vals rewrite(const Op& op) override {
    // The factors of a contraction have been laid out for its accumulator.
    if (op.code != Opcode::reduce || op.combiners[0] != Opcode::add ||
        op.result()->element() != i64 || as_contraction(op) || !fits_32_bits(op))
      return copy(op);
    Op narrow = copy_header(op);
    b.add_region(narrow, {}, [&] { return Vals{b.integer(i32, 0)}; });
    b.add_region(narrow, {},
                 [&] { return Vals{b.convert(Opcode::itrunc, inline_region(op.body())[0], i32)}; });
    const Val total = b.append_nest(std::move(narrow))[0];
    return {b.generic(total->type.shape, [&](std::span<const Val> at) {
      bind(op.parallel_loops(), at);
      return b.scalar(Opcode::add, {inline_region(op.regions[0])[0],
                                    b.convert(Opcode::sext, b.read(total, as_exprs(at)), i64)});
    })};
  }
};

}  // namespace

Function narrow_sums(const Function& function, const Options& /*options*/) {
  Builder builder(function);
  return SumNarrower(builder).run(function);
}

}  // namespace kiln::passes
