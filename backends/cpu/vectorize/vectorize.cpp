// Turns each `lanes` loop into loops over vectors: a main one, several registers wide, and one for
// the edge, which is usually masked.
//
//   %s = lanes add (j < N) from %start { load %x[j] }
// becomes
//   %wide = for (j in 0 .. N / 32 * 32 step 32) carry (%t = -0 x 32) { %t + load 32 of %x[j] }
//   %edge = for (j in N / 32 * 32 .. N step 8) carry (%t = %wide folded to 8 lanes) {
//     select(j + iota < N, %t + load 8 of %x[j] if j + iota < N, %t)
//   }
//   %s = %start + (%edge folded to 1 lane)
//
// A value that does not depend on the loop stays scalar. Lanes past the edge leave the accumulators
// alone: padding the input instead would be wrong, as a body such as exp(x) turns 0 into 1.
#include <algorithm>
#include <bit>
#include <unordered_map>

#include "analysis/cost.h"
#include "analysis/lane_pattern.h"
#include "cpu/choose/constants.h"
#include "cpu/vectorize/dot_order.h"
#include "cpu/vectorize/interleaving.h"
#include "cpu/vectorize/lane_accumulators.h"
#include "cpu/vectorize/lookup_tables.h"
#include "cpu/vectorize/vector_transpose.h"
#include "ir/bounds.h"
#include "ir/fold.h"
#include "ir/rewriter.h"
#include "passes/passes.h"

namespace kiln::cpu {
namespace {

using namespace ir;
using namespace analysis;
using namespace passes;

class Vectorizer : public Rewriter {
 public:
  Vectorizer(Builder& builder, const Target& target) : Rewriter(builder), target_(target) {}

 private:
  // One trip of a vector loop.
  struct Trip {
    Val index = nullptr;  // of the original loop
    Expr first;           // its value in lane 0
    int lanes = 1;
    Val mask = nullptr;
    bool overlaps = false;  // so `first` need not be a multiple of `lanes`
    Interleaving* interleaving = nullptr;
  };

  // How the iterations that do not fill a vector are run.
  enum class Edge : std::uint8_t {
    masked,
    overlapping,  // in a vector that ends where the loop does, and repeats some iterations
    scalar,
  };

  Vals rewrite(const Op& op) override {
    if (op.code == Opcode::lanes) return vector_loops(op);
    if (op.code == Opcode::transpose) {
      write_vector_transpose(b, copy_header(op), target_);
      return {};
    }
    if (!trip_.index) return copy(op);
    switch (op.code) {
      case Opcode::index: return {index(op.indices[0])};
      case Opcode::sdiv:
      case Opcode::udiv:
      case Opcode::srem:
      case Opcode::urem: return quotient_or_remainder(op);
      case Opcode::ult: return bounds_check(op);
      case Opcode::load: return {load(op)};
      case Opcode::load_word: return load_word(op);
      case Opcode::store: store(op); return {};
      case Opcode::prefetch: prefetch(op); return {};
      case Opcode::if_else: return branch(op);
      case Opcode::for_loop: return inner_loop(op);
      default:
        return target_.has_lookup && is_scalar_op(op.code) ? Vals{through_table(b, copy(op)[0])}
                                                           : copy(op);
    }
  }

  // ---- The loops ----

  // A register's worth of the widest data, though at most 32 bits count: wider take two registers.
  int register_lanes(const Region& body) const {
    int widest = 1;
    walk(body, [&](const Op& op) {
      for (const Val value : op.operands) widest = std::max(widest, size_of(value->element()));
      for (const Val value : op.results) widest = std::max(widest, size_of(value->element()));
    });
    for (const Val value : body.yields) widest = std::max(widest, size_of(value->element()));
    return target_.vector_bytes / std::min(widest, 4);
  }

  int registers_per_trip(const Op& op, const Expr& length, int lanes) {
    if (has_chains_of_dots(op.body())) return range(length).high >= 2 * lanes ? 2 : 1;
    int weight = 0;
    bool has_64_bit_data = false;
    bool looks_up_rows = false;  // in an inner loop, which each trip runs again
    auto accumulators = std::ssize(op.results);
    walk(op.body(), [&](const Op& inner) {
      if (inner.code == Opcode::for_loop)
        accumulators = std::max(accumulators, std::ssize(inner.results));
      weight += inner.regions.empty() ? cost(inner) : 0;
      // The unrolled steps of a register block need no more registers than one.
      const bool is_step = inner.code == Opcode::for_loop && inner.loops[0]->end == 1;
      if (is_step && !inner.operands.empty() && inner.operands[0]->is(Opcode::for_loop))
        weight -= cost(inner.body());
      if (inner.code != Opcode::load && inner.code != Opcode::store) return;
      const auto stride = inner.indices[0].stride(op.loops[0]);
      const bool is_shared = stride == Expr(0) && !is_computed_in(op.body(), inner.indices[0]);
      has_64_bit_data |= size_of(inner.operands[0]->element()) == 8 && !is_shared;
      looks_up_rows |= inner.operands[0]->element() == i64 && is_shared;
      // Anything but a contiguous access takes instructions for every lane.
      const auto is_compact = [&] {
        return inner.code == Opcode::load &&
               has_compact_lanes(inner.indices[0], op.loops[0], lanes);
      };
      if (is_computed_in(op.body(), inner.indices[0]) ||
          !(stride == Expr(0) || stride == Expr(1) || is_compact()))
        weight += 8 * lanes;
    });
    // A long chain of math waits on itself, and 32 registers hold eight of those. What such a trip
    // leaves over is run a register at a time, so it must be a small share of the loop.
    const bool has_small_rest =
        mod(length, 2 * kUsualRegisters * lanes) == 0 ||
        (range(length).high >= kLongLoop && range(length).high < kMaxDimension);
    const int most = weight >= kLongChainCost && has_small_rest
                         ? std::max(kUsualRegisters, target_.vector_registers / 4)
                     : looks_up_rows && has_small_rest ? 2 * kUsualRegisters
                                                       : kUsualRegisters;
    int registers = has_64_bit_data ? most / 2 : most;
    while (registers > 1 && (registers * weight > most * kUnrolledCostPerRegister ||
                             registers * lanes > range(length).high ||
                             registers * accumulators * (has_64_bit_data ? 2 : 1) >
                                 target_.vector_registers * 3 / 4)) {
      registers /= 2;
    }
    return registers;
  }

  static bool is_computed_in(const Region& body, const Expr& expr) {
    bool found = false;
    expr.for_each_value([&](Val value) { found |= std::ranges::count(body.ops, value->def) > 0; });
    return found;
  }

  // Under a mask, a narrow, strided or gathered access takes instructions for every lane.
  Edge choose_edge(const Op& op, const Expr& length, int lanes, bool interleaves) const {
    const Val index = op.loops[0];
    if (!op.results.empty() || mod(length, lanes) == 0) return Edge::masked;
    bool is_irregular = false;
    bool can_repeat = range(length).low >= lanes;
    walk(op.body(), [&](const Op& inner) {
      // The patterns of quotients and remainders count on whole trips.
      for (const Expr& expr : inner.indices) can_repeat &= expr.stride(index).has_value();
      if (inner.code != Opcode::load && inner.code != Opcode::store) return;
      const auto stride = inner.indices[0].stride(index);
      is_irregular |= size_of(inner.operands[0]->element()) < target_.masked_access_bytes ||
                      is_computed_in(op.body(), inner.indices[0]) ||
                      !(stride == Expr(0) || stride == Expr(1));
      if (inner.code == Opcode::store) can_repeat &= !updates(op, inner.operands[0]);
    });
    if (is_irregular && can_repeat) return Edge::overlapping;
    return interleaves ? Edge::scalar : Edge::masked;
  }

  Vals vector_loops(const Op& op) {
    const Expr begin = map(op.loops[0]->begin);
    const Expr end = map(op.loops[0]->end);
    const Expr length = max(end - begin, 0);
    int narrow = register_lanes(op.body());
    // A short run of narrow elements takes part of a register, and no mask.
    while (narrow > target_.lanes() && range(length).high < narrow) narrow /= 2;
    Interleaving interleaving(b, op, narrow, target_);
    const int wide =
        narrow * (interleaving.is_empty() ? registers_per_trip(op, length, narrow) : 1);
    const Edge edge = choose_edge(op, length, narrow, !interleaving.is_empty());
    const bool fits_32_bits = range(begin).low >= 0 && range(end).high <= (1 << 30);

    std::vector<LaneAccumulators> accumulators;
    std::vector<Vals> states;
    std::vector<std::size_t> owners;  // of each one's state: both extremes of an element share one
    for (std::size_t k = 0; k < op.combiners.size(); ++k) {
      accumulators.emplace_back(b, op.combiners[k], op.operands[k]->element(),
                                fits_32_bits ? i32 : i64);
      std::size_t& owner = owners.emplace_back(0);
      while (owner < k && !(accumulators[k].tracks_bits() && accumulators[owner].tracks_bits() &&
                            op.body().yields[owner] == op.body().yields[k]))
        ++owner;
      states.push_back(owner == k ? accumulators[k].start(wide, narrow) : Vals());
    }
    const auto run = [&](const Expr& from, const Expr& to, int lanes, std::optional<Edge> ending) {
      Vals initial;
      for (const Vals& state : states) initial.insert(initial.end(), state.begin(), state.end());
      const Vals last =
          b.for_loop(from, to, lanes, initial, [&](Val first, std::span<const Val> carried) {
            trip_ = {op.loops[0], first, lanes};
            trip_.overlaps = ending == Edge::overlapping;
            if (trip_.overlaps) trip_.first = b.index(min(first, end - lanes));
            if (ending != Edge::masked) trip_.interleaving = &interleaving;
            const Vals elements = run_trip(op, ending == Edge::masked ? &end : nullptr);
            Vals next;
            for (std::size_t k = 0; k < accumulators.size(); ++k) {
              if (owners[k] != k) continue;
              const auto state = carried.subspan(next.size(), states[k].size());
              const Vals stepped = accumulators[k].step(
                  {state.begin(), state.end()}, b.broadcast(elements[k], lanes), first, trip_.mask);
              next.insert(next.end(), stepped.begin(), stepped.end());
            }
            trip_ = {};
            return next;
          });
      auto value = last.begin();
      for (std::size_t k = 0; k < accumulators.size(); ++k) {
        for (Val& part : states[k]) part = *value++;
        if (owners[k] == k) states[k] = accumulators[k].narrow(states[k], narrow);
      }
    };
    const Expr middle = begin + floordiv(length, wide) * wide;
    if (edge == Edge::overlapping && wide == narrow) {
      run(begin, end, narrow, edge);
    } else if (edge == Edge::scalar) {
      run(begin, middle, wide, std::nullopt);
      b.for_loop(middle, end, 1, {}, [&](Val index, std::span<const Val>) {
        bind(op.loops[0], index);
        return inline_region(op.body());
      });
    } else {
      run(begin, middle, wide, std::nullopt);
      run(middle, begin + length, narrow,
          mod(length, narrow) == 0 ? std::nullopt : std::optional(edge));
    }

    Vals results;
    for (std::size_t k = 0; k < accumulators.size(); ++k) {
      for (const Val result : accumulators[k].finish(accumulators[k].narrow(states[owners[k]], 1),
                                                     map(op.operands[k])))
        results.push_back(result);
    }
    return results;
  }

  Vals run_trip(const Op& op, const Expr* end) {
    const Val first = b.index(trip_.first);
    const int lanes = trip_.lanes;
    requested_.clear();
    if (end) {
      const Val left = b.convert(Opcode::itrunc, b.index(*end - first), i32);
      trip_.mask = b.scalar(Opcode::slt, {b.iota(i32, lanes), left});
    }
    bind(trip_.index, b.scalar(Opcode::add, {first, b.iota(i64, lanes)}));
    return inline_region(op.body());
  }

  // ---- Indices ----

  bool varies(Val original) { return map(original)->type.lanes > 1; }

  bool varies(const Expr& original) {
    bool found = false;
    original.for_each_value([&](Val value) { found |= varies(value); });
    return found;
  }

  struct Ramp {
    Expr first;
    Expr stride;
  };

  std::optional<Ramp> as_ramp(const Expr& original) {
    const auto stride = original.stride(trip_.index);
    if (!stride) return std::nullopt;
    const Expr rest = original - *stride * trip_.index;
    if (varies(rest) || varies(*stride)) return std::nullopt;
    return Ramp{map(rest) + map(*stride) * trip_.first, map(*stride)};
  }

  std::optional<LanePattern> pattern_in_trip(const Expr& original) {
    auto pattern = lane_pattern(b, original, trip_.index, trip_.lanes);
    if (!pattern) return std::nullopt;
    bind(pattern->trip, b.index(floordiv(trip_.first, trip_.lanes)));
    bind(pattern->lane, b.iota(i64, trip_.lanes));
    return varies(pattern->shared) ? std::nullopt : pattern;
  }

  // What depends on the lane alone can leave the loop.
  Val index(const Expr& original) {
    const auto pattern = varies(original) && !as_ramp(original) && !trip_.overlaps
                             ? pattern_in_trip(original)
                             : std::nullopt;
    return pattern ? b.scalar(Opcode::add, {widen(pattern->own), widen(pattern->shared)})
                   : widen(original);
  }

  // Consecutive subscripts are in range between two lanes, which 32-bit comparisons can pick.
  Vals bounds_check(const Op& op) {
    const Val subscript = op.operands[0];
    if (subscript->element() != i64 || varies(op.operands[1]) ||
        range(lift_arithmetic(op.operands[1])).low < 0)
      return copy(op);
    const auto ramp =
        as_ramp(subscript->is(Opcode::index) ? subscript->def->indices[0] : Expr(subscript));
    if (!ramp || ramp->stride != 1 || range(ramp->first).low < -kMaxDimension) return copy(op);
    const auto lane_of = [&](const Expr& position) {
      return b.convert(Opcode::itrunc, b.index(min(max(position - ramp->first, 0), trip_.lanes)),
                       i32);
    };
    const Val lanes = b.iota(i32, trip_.lanes);
    const Val below = b.scalar(Opcode::slt, {lanes, lane_of(map(op.operands[1]))});
    return {range(ramp->first).low >= 0
                ? below
                : b.scalar(Opcode::bit_and, {below, b.scalar(Opcode::sge, {lanes, lane_of(0)})})};
  }

  Vals quotient_or_remainder(const Op& op) {
    if (op.result()->element() != i64) return copy(op);
    const Expr lifted = lift_arithmetic(op.result());
    return lifted.uses(op.result()) ? copy(op) : Vals{index(lifted)};
  }

  // The value of an index expression in every lane.
  Val widen(const Expr& original) {
    if (!varies(original)) return b.index(map(original));
    if (const auto ramp = as_ramp(original)) {
      return b.scalar(Opcode::add,
                      {b.index(ramp->first),
                       b.scalar(Opcode::mul, {b.iota(i64, trip_.lanes), b.index(ramp->stride)})});
    }
    Expr regular = original.constant_term();
    Val sum = b.integer(i64, 0);
    for (const Term& term : original.terms()) {
      if (as_ramp(Expr(term))) {
        regular = regular + Expr(term);
        continue;
      }
      Val part = b.integer(i64, term.coefficient);
      for (const Atom& atom : term.factors) part = b.scalar(Opcode::mul, {part, widen(atom)});
      sum = b.scalar(Opcode::add, {sum, part});
    }
    return b.scalar(Opcode::add, {sum, widen(regular)});
  }

  Val widen(const Atom& atom) {
    if (atom.kind == Atom::Kind::value) return map(atom.value);
    if (!varies(Expr(atom))) return b.index(map(Expr(atom)));
    const Val x = widen(atom.lhs());
    const Val y = widen(atom.rhs());
    if (atom.kind == Atom::Kind::min) return b.scalar(Opcode::smin, {x, y});
    if (atom.kind == Atom::Kind::max) return b.scalar(Opcode::smax, {x, y});
    const Val quotient = floor_quotient(x, y, range(atom.lhs()), range(atom.rhs()));
    if (atom.kind == Atom::Kind::floordiv) return quotient;
    return b.scalar(Opcode::sub, {x, b.scalar(Opcode::mul, {quotient, y})});
  }

  Val floor_quotient(Val x, Val y, Interval x_range, Interval y_range) {
    const Val zero = b.integer(i64, 0);
    Val quotient = nullptr;
    if (x_range.low < 0 || y_range.low < 0) {
      const Val remainder = b.scalar(Opcode::srem, {x, y});
      const Val signs_differ =
          b.scalar(Opcode::slt, {b.scalar(Opcode::bit_xor, {remainder, y}), zero});
      const Val rounded_up =
          b.scalar(Opcode::bit_and, {b.scalar(Opcode::ne, {remainder, zero}), signs_differ});
      quotient = b.scalar(
          Opcode::add, {b.scalar(Opcode::sdiv, {x, y}), b.convert(Opcode::sext, rounded_up, i64)});
    } else if (std::max(x_range.high, y_range.high) <= (1 << 30)) {
      // Vector units divide 32-bit integers far faster.
      const Vals halves{b.convert(Opcode::itrunc, x, i32), b.convert(Opcode::itrunc, y, i32)};
      quotient = b.convert(Opcode::zext, b.scalar(Opcode::udiv, halves), i64);
    } else {
      quotient = b.scalar(Opcode::udiv, {x, y});
    }
    return b.select(b.scalar(Opcode::eq, {y, zero}), zero, quotient);
  }

  // ---- Ops in the body ----

  Val masked(Val guard) {
    if (!guard || !trip_.mask) return guard ? guard : trip_.mask;
    return b.scalar(Opcode::bit_and, {guard, trip_.mask});
  }

  bool is_interleaved(const Op& op) const {
    return trip_.interleaving && trip_.interleaving->contains(op);
  }

  Val load(const Op& op) {
    const Val buffer = map(op.operands[0]);
    const Val guard = op.operands.size() > 1 ? map(op.operands[1]) : nullptr;
    const Expr& offset = op.indices[0];
    if (!varies(offset) && (!guard || guard->type.lanes == 1))
      return b.load(buffer, map(offset), guard);
    const auto ramp = as_ramp(offset);
    if (ramp && is_interleaved(op))
      return trip_.interleaving->load(op, buffer, ramp->first, ramp->stride);
    if (!(ramp && ramp->stride == 1) && (!guard || guard->type.lanes == 1)) {
      const auto pattern = pattern_in_trip(offset);
      if (pattern && pattern->is_compact() && (!trip_.mask || pattern->own == 0))
        return load_compact(b, buffer, ramp ? ramp->first : map(pattern->shared), pattern->amounts,
                            guard);
    }
    if (ramp) return b.load(buffer, ramp->first, masked(guard), trip_.lanes, ramp->stride);
    Op gather{.code = Opcode::gather,
              .operands = {buffer, b.broadcast(widen(offset), trip_.lanes)}};
    if (const Val mask = masked(guard)) gather.operands.push_back(mask);
    return b.append(std::move(gather), {Type::scalar(buffer->element(), trip_.lanes)})[0];
  }

  // It takes no mask: words come from panels, which are padded.
  Vals load_word(const Op& op) {
    if (!varies(op.indices[0])) return copy(op);
    const auto ramp = as_ramp(op.indices[0]);
    if (!ramp || ramp->stride != op.step)
      throw Error(Error::Kind::internal, "words in a 'lanes' loop must lie side by side",
                  op.location.source());
    return {b.load_word(map(op.operands[0]), ramp->first, static_cast<int>(op.step), trip_.lanes)};
  }

  void store(const Op& op) {
    const auto ramp = as_ramp(op.indices[0]);
    if (!ramp)
      throw Error(Error::Kind::internal, "a store in a 'lanes' loop must have a fixed stride",
                  op.location.source());
    const Val buffer = map(op.operands[0]);
    const Val value = b.broadcast(map(op.operands[1]), trip_.lanes);
    const Expr stream = map(op.indices[2]);
    if (is_interleaved(op))
      return trip_.interleaving->store(op, buffer, value, ramp->first, ramp->stride, stream);
    const Val guard =
        op.operands.size() > 2 ? b.broadcast(map(op.operands[2]), trip_.lanes) : nullptr;
    b.store(buffer, value, ramp->first, masked(guard), ramp->stride, stream);
  }

  void prefetch(const Op& op) {
    const auto ramp = as_ramp(op.indices[0]);
    if (!ramp || trip_.mask) return;
    const int size = size_of(op.operands[0]->element());
    const std::int64_t step = std::abs(ramp->stride.as_constant().value_or(1));
    const std::int64_t lanes_in_line =
        kLineBytes / size / std::clamp<std::int64_t>(step, 1, kLineBytes / size);
    for (std::int64_t lane = 0; lane < trip_.lanes; lane += lanes_in_line) {
      const Expr offset = ramp->first + ramp->stride * lane;
      const auto [last, is_first] = requested_.try_emplace(&op, offset);
      const std::int64_t ahead = (offset - last->second).as_constant().value_or(-1);
      if (!is_first && ahead >= 0 && ahead * size < kLineBytes) continue;
      last->second = offset;
      b.append({.code = Opcode::prefetch, .operands = map(op.operands), .indices = {offset}}, {});
    }
  }

  bool is_uniform(const Op& op) {
    return std::ranges::none_of(captures(op), [&](Val value) { return varies(value); });
  }

  Vals in_every_lane(Vals values) {
    for (Val& value : values) value = b.broadcast(value, trip_.lanes);
    return values;
  }

  // Where lanes disagree, the rare path runs for all of them and each takes what it needs.
  Vals branch(const Op& op) {
    if (is_uniform(op)) return copy(op);
    const Val condition = map(op.operands[0]);
    const Vals fallbacks = in_every_lane(map(Vals(op.operands.begin() + 1, op.operands.end())));
    const bool disagree = condition->type.lanes > 1;
    const Val taken =
        disagree ? b.append({.code = Opcode::any, .operands = {condition}}, {Type::scalar(i1)})[0]
                 : condition;
    return b.if_else(taken, fallbacks, [&] {
      Vals results = in_every_lane(inline_region(op.body()));
      for (std::size_t k = 0; disagree && k < results.size(); ++k)
        results[k] = b.select(condition, results[k], fallbacks[k]);
      return results;
    });
  }

  Vals inner_loop(const Op& op) {
    if (is_uniform(op)) return copy(op);
    const Val index = op.loops[0];
    const int steps = steps_per_trip(op);
    const Region body = with_dots_abreast(op.body());
    const auto trip = [&](const Expr& first, std::span<const Val> carried) {
      Vals values(carried.begin(), carried.end());
      requested_.clear();
      for (int step = 0; step < steps; ++step) {
        bind_index(index, first + step);
        bind(op.body().args, values);
        values = in_every_lane(inline_region(body));
      }
      return values;
    };
    const Expr begin = map(index->begin);
    const Vals initial = in_every_lane(map(op.operands));
    if (map(index->end) - begin == steps) return trip(begin, initial);
    return b.for_loop(begin, map(index->end), op.step * steps, initial, trip);
  }

  // Counting steps would show in a register block, and in a loop as short as a window's row.
  int steps_per_trip(const Op& loop) {
    const Expr length = map(loop.loops[0]->end - loop.loops[0]->begin);
    if (const auto known = length.as_constant(); loop.step == 1 && known > 0 &&
                                                 known <= kShortLoopSteps &&
                                                 *known * cost(loop.body()) <= kShortLoopCost)
      return static_cast<int>(*known);
    const bool is_register_block =
        loop.step == 1 && std::ssize(loop.results) >= kFewestUnrolledAccumulators && !trip_.mask &&
        cost(loop.body()) <= 4 * std::ssize(loop.results) + 4;
    return is_register_block && mod(length, kUnrolledSteps) == 0 ? kUnrolledSteps : 1;
  }

  const Target& target_;
  Trip trip_;
  std::unordered_map<const Op*, Expr> requested_;  // what each prefetch last asked for
};

}  // namespace

Function vectorize(const Function& function, const Options& options) {
  Builder builder(function);
  return Vectorizer(builder, options.target).run(function);
}

}  // namespace kiln::cpu
