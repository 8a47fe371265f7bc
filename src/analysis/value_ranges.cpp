#include "analysis/value_ranges.h"

#include <algorithm>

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
    case select: return hull(x, y);
    case smax: return {std::max(x.low, y.low), std::max(x.high, y.high)};
    case smin: return {std::min(x.low, y.low), std::min(x.high, y.high)};
    case umin:
    case bit_and: return y.low >= 0 ? Interval{0, y.high} : anything;
    case urem: return y.low > 0 ? Interval{0, y.high - 1} : anything;
    case lshr:
      return y.low > 0 && y.high < bit_width(type) && as_unsigned().is_bounded()
                 ? Interval{0, as_unsigned().high >> y.low}
                 : anything;
    case add: return unless_wrapped(x + y);
    case sub: return unless_wrapped(x + y * Interval{-1, -1});
    case mul: return unless_wrapped(x * y);
    default: return anything;
  }
}

}  // namespace kiln::analysis
