#include "analysis/value_ranges.h"

#include <algorithm>
#include <bit>

namespace kiln::analysis {

using namespace ir;

namespace {

Interval range_of_type(DType type) {
  if (is_float(type) || type == i64) return {};
  const std::int64_t half = std::int64_t{1} << (bit_width(type) - 1);
  return {-half, half - 1};
}

Interval unsigned_range(DType type) {
  return type == i64 ? Interval{} : Interval{0, 2 * range_of_type(type).high + 1};
}

Interval hull(Interval x, Interval y) { return {std::min(x.low, y.low), std::max(x.high, y.high)}; }

}  // namespace

bool fits(Interval values, DType type) {
  const Interval all = range_of_type(type);
  return values.is_bounded() && all.low <= values.low && values.high <= all.high;
}

ValueRanges::ValueRanges(const Region& region) {
  const auto visit = [&](const auto& self, const Region& inner) -> void {
    for (const Op* op : inner.ops) {
      for (const Region& body : op->regions) self(self, body);
      if (op->results.size() == 1 && !is_float(op->result()->element()))
        known_[op->result()] = compute(*op);
    }
  };
  visit(visit, region);
}

Interval ValueRanges::of(Val value) const {
  if (const auto constant = value->as_constant(); constant && !is_float(constant->type))
    return {constant->as_signed(), constant->as_signed()};
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  return value->role == Role::loop || value->is_symbol() ? range(value)
                                                         : range_of_type(value->element());
}

Interval ValueRanges::compute(const Op& op) const {
  using enum Opcode;
  const DType type = op.result()->element();
  const Interval anything = range_of_type(type);
  const auto unless_wrapped = [&](Interval exact) { return fits(exact, type) ? exact : anything; };
  if (op.code == generic) return of(op.body().yields[0]);
  if (const auto value = fill_value(op.result())) return {value->as_signed(), value->as_signed()};
  if (op.code == read || is_named_nest(op))
    return hull(hull(of(op.operands[0]), of(op.operands.back())), {0, 0});
  if (op.code == index) return unless_wrapped(range(op.indices[0]));
  if (!is_scalar_op(op.code)) return anything;

  const Interval x = of(op.operands[op.code == select ? 1 : 0]);
  const Interval y = of(op.operands.back());
  const auto as_unsigned = [&] {
    return x.low >= 0 ? x : unsigned_range(op.operands[0]->element());
  };
  switch (op.code) {
    case sext: return x;
    case itrunc: return unless_wrapped(x);
    case zext: return as_unsigned();
    case ctpop: return unless_wrapped({0, bit_width(type)});
    case select: {
      // A subscript that has been checked.
      const Op* test = op.operands[0]->def;
      const bool is_below = op.operands[0]->is(ult) && test->operands[0] == op.operands[1] &&
                            of(test->operands[1]).low > 0 && of(test->operands[1]).is_bounded();
      return hull(is_below ? Interval{0, of(test->operands[1]).high - 1} : x, y);
    }
    case smax: return {std::max(x.low, y.low), std::max(x.high, y.high)};
    case smin: return {std::min(x.low, y.low), std::min(x.high, y.high)};
    case umin:
    case bit_and: return y.low >= 0 ? Interval{0, y.high} : anything;
    case urem: return y.low > 0 ? Interval{0, y.high - 1} : anything;
    case lshr:
      return y.low >= (x.low < 0 ? 1 : 0) && y.high < bit_width(type) && as_unsigned().is_bounded()
                 ? Interval{0, as_unsigned().high >> y.low}
                 : anything;
    case shl:
      return x.low >= 0 && y.low >= 0 && y.high < bit_width(type) - 1
                 ? unless_wrapped(x * Interval{1, std::int64_t{1} << y.high})
                 : anything;
    case bit_or:
    case bit_xor:
      return x.low >= 0 && y.low >= 0 && x.is_bounded() && y.is_bounded()
                 ? Interval{0, static_cast<std::int64_t>(
                                   std::bit_ceil(
                                       static_cast<std::uint64_t>(std::max(x.high, y.high)) + 1) -
                                   1)}
                 : anything;
    case add: return unless_wrapped(x + y);
    case sub: return unless_wrapped(x + y * Interval{-1, -1});
    case mul: return unless_wrapped(x * y);
    default: return anything;
  }
}

}  // namespace kiln::analysis
