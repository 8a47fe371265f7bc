#include "cpu/vectorize/lane_accumulators.h"

#include <numeric>

#include "passes/combine.h"

namespace kiln::cpu {

using namespace ir;
using namespace passes;

// `maximum` and `minimum` take many instructions, because of NaN and the signs of zero. The signed
// maximum, signed minimum and unsigned maximum of the elements' bits take one each, have the
// latency of an integer op, and together determine the exact result.
bool LaneAccumulators::tracks_bits() const {
  return combiner_ == Opcode::maximum || combiner_ == Opcode::minimum;
}

// `maxnum` and `minnum` must test their accumulator for NaN. The highest and the lowest element,
// from infinities, need no test, and have crossed exactly if every element was NaN.
bool LaneAccumulators::tracks_range() const {
  return combiner_ == Opcode::maxnum || combiner_ == Opcode::minnum;
}

Val LaneAccumulators::extreme_from_bits(const Vals& state) {
  const DType bits = bits_type(type_);
  const Val infinity = b.constant({bits, identity(combiner_, type_).bits});
  const Vals all = merge(state, Vals(state.size(), infinity));
  const Val signed_max = all[0];
  const Val signed_min = all[1];
  const Val unsigned_max = all[2];
  const Val zero = b.integer(bits, 0);
  // Beyond the infinity that the reduction starts from lie the NaNs of that sign. Those of the
  // other sign are simply the extreme.
  if (combiner_ == Opcode::maximum) {
    const Val number = b.select(b.scalar(Opcode::sge, {signed_max, zero}), signed_max, signed_min);
    return b.select(b.scalar(Opcode::ugt, {unsigned_max, infinity}), unsigned_max, number);
  }
  const Val number =
      b.select(b.scalar(Opcode::slt, {unsigned_max, zero}), unsigned_max, signed_min);
  return b.select(b.scalar(Opcode::sgt, {signed_max, infinity}), signed_max, number);
}

Val LaneAccumulators::slice(Val vector, int first, int lanes) {
  if (vector->type.lanes == lanes) return vector;
  std::vector<int> picks(lanes);
  std::iota(picks.begin(), picks.end(), first);
  return b.shuffle(vector, vector, std::move(picks));
}

Vals LaneAccumulators::start(int lanes, int register_lanes) {
  const Scalar neutral = identity(combiner_, type_);
  if (tracks_bits()) {
    Vals state;
    for (const Opcode extreme : {Opcode::smax, Opcode::smin, Opcode::umax})
      state.push_back(b.broadcast(b.constant(identity(extreme, bits_type(type_))), register_lanes));
    return state;
  }
  if (tracks_range()) {
    return {b.broadcast(b.constant(identity(Opcode::maximum, type_)), lanes),
            b.broadcast(b.constant(identity(Opcode::minimum, type_)), lanes)};
  }
  Vals state{b.broadcast(b.constant(neutral), lanes)};
  if (is_arg_combiner(combiner_)) state.push_back(b.broadcast(b.integer(position_type_, 0), lanes));
  return state;
}

Vals LaneAccumulators::merge(const Vals& x, const Vals& y) {
  if (tracks_bits()) {
    return {b.scalar(Opcode::smax, {x[0], y[0]}), b.scalar(Opcode::smin, {x[1], y[1]}),
            b.scalar(Opcode::umax, {x[2], y[2]})};
  }
  if (tracks_range()) {
    return {b.select(b.scalar(Opcode::ogt, {y[0], x[0]}), y[0], x[0]),
            b.select(b.scalar(Opcode::olt, {y[1], x[1]}), y[1], x[1])};
  }
  if (!is_arg_combiner(combiner_)) return {b.scalar(merging(combiner_), {x[0], y[0]})};
  const Val ties = b.scalar(is_float(type_) ? Opcode::oeq : Opcode::eq, {y[0], x[0]});
  const Val is_earlier = b.scalar(Opcode::slt, {y[1], x[1]});
  const Val wins = b.scalar(Opcode::bit_or, {b.scalar(combiner_, {y[0], x[0]}),
                                             b.scalar(Opcode::bit_and, {ties, is_earlier})});
  return {b.select(wins, y[0], x[0]), b.select(wins, y[1], x[1])};
}

Vals LaneAccumulators::step(const Vals& state, Val element, const Expr& first, Val mask) {
  const int lanes = element->type.lanes;
  Vals next = state;
  if (tracks_bits()) {
    const Val bits = b.convert(Opcode::bitcast, element, bits_type(type_));
    for (int lane = 0; lane < lanes; lane += state[0]->type.lanes) {
      const Val part = slice(bits, lane, state[0]->type.lanes);
      next = merge(next, {part, part, part});
    }
  } else if (tracks_range()) {
    next = merge(state, {element, element});
  } else if (is_arg_combiner(combiner_)) {
    const Val base = b.convert(Opcode::itrunc, b.index(first), position_type_);
    next = combine(b, combiner_, state, element,
                   b.scalar(Opcode::add, {base, b.iota(position_type_, lanes)}));
  } else {
    next = combine(b, combiner_, state, element);
  }
  for (std::size_t k = 0; mask && k < next.size(); ++k) next[k] = b.select(mask, next[k], state[k]);
  return next;
}

Vals LaneAccumulators::narrow(Vals state, int lanes) {
  for (int half = state[0]->type.lanes / 2; half >= lanes; half /= 2) {
    Vals low;
    Vals high;
    for (const Val vector : state) {
      low.push_back(slice(vector, 0, half));
      high.push_back(slice(vector, half, half));
    }
    state = merge(low, high);
  }
  return state;
}

Vals LaneAccumulators::finish(const Vals& state, Val initial) {
  if (is_arg_combiner(combiner_)) {
    return combine(b, combiner_, Vals{initial, b.integer(i64, -1)}, state[0],
                   b.convert(Opcode::sext, state[1], i64));
  }
  if (tracks_range()) {
    const Val extreme = state[combiner_ == Opcode::maxnum ? 0 : 1];
    return {b.select(b.scalar(Opcode::olt, {state[0], state[1]}), initial,
                     b.scalar(combiner_, {initial, extreme}))};
  }
  const Val accumulator =
      tracks_bits() ? b.convert(Opcode::bitcast, extreme_from_bits(state), type_) : state[0];
  return {b.scalar(merging(combiner_), {initial, accumulator})};
}

}  // namespace kiln::cpu
