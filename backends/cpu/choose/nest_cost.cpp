#include "cpu/choose/nest_cost.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>
#include <set>
#include <unordered_set>

#include "analysis/cost.h"
#include "analysis/lane_pattern.h"
#include "cpu/choose/constants.h"
#include "ir/fold.h"

namespace kiln::cpu {

using namespace ir;
using namespace analysis;
using namespace passes;

namespace {

bool has(std::uint64_t loops, int position) {
  return position >= 0 && (loops >> position & 1) != 0;
}

}  // namespace

NestCost::NestCost(const ScheduledGroup& schedule, const Nest& nest, std::vector<double> trips,
                   bool is_cut, const Target& target)
    : schedule_(schedule), nest_(nest), trips_(std::move(trips)), is_cut_(is_cut), target_(target) {
  for (const Stage* stage : nest.stages) {
    if (nest.lane >= 0) period_ = std::max(period_, stage->pattern.period(stage->loops[nest.lane]));
  }
  for (const Stage* stage : nest.stages) add_stage(*stage);
}

NestCost::Memory NestCost::describe(const Stage& stage, const Access& access) const {
  Memory memory{.can_interleave = stage.pattern.can_interleave(access)};
  for (const int loop : stage.loops) {
    const std::optional<Expr> stride = stage.pattern.stride(access, loop);
    memory.strides.push_back(
        stride ? std::optional(std::clamp(stride->as_constant().value_or(kMaxDimension),
                                          -kMaxDimension, kMaxDimension))
               : std::nullopt);
  }
  if (!access.read || nest_.lane < 0) return memory;
  const Val lane = stage.op().loops[stage.loops[nest_.lane]];
  const std::optional<std::int64_t> step = memory.strides[nest_.lane];
  memory.is_compact = step != 0 && step != 1 && !access.is_gather() &&
                      trips_[nest_.lane] >= target_.lanes() &&
                      has_compact_lanes(access.offset, lane, target_.lanes());
  std::set<std::int64_t> constants;
  for (const Access& other : stage.pattern.reads()) {
    if (other.tensor() == access.tensor() && other.offset.terms() == access.offset.terms())
      constants.insert(other.offset.constant_term());
  }
  memory.neighbours = std::ssize(constants);
  return memory;
}

void NestCost::add_stage(const Stage& stage) {
  const Op& op = stage.op();
  const Dependence dependence(op);
  const auto loops_of = [&](Val value) {
    Loops loops = 0;
    for (std::size_t p = 0; p < stage.loops.size(); ++p)
      loops |= Loops{dependence.depends(value, stage.loops[p])} << p;
    return loops;
  };
  // The loops on which a comparison of `index` depends. Not the vector loop, if the others step
  // over all of it, as from one part of a concatenation to the next.
  const auto deciding = [&](const Expr& index) {
    Loops loops = 0;
    index.for_each_value([&](Val value) { loops |= loops_of(value); });
    if (!has(loops, nest_.lane)) return loops;
    const Expr others = index.substitute(op.loops[stage.loops[nest_.lane]], 0);
    if (others.as_constant() && is_cut_) return Loops{0};
    const bool steps_over = !others.as_constant() && mod(others, stage.extent(nest_.lane)) == 0;
    return steps_over ? loops & ~(Loops{1} << nest_.lane) : loops;
  };
  const auto add_access = [&](const Access& access, Val tensor, Loops loops) {
    Memory memory = describe(stage, access);
    for (const int axis : access.read ? access.unproven : std::vector<int>()) {
      const Loops guard = deciding(access.read->indices[axis]);
      memory.guard |= guard;
      instructions_.push_back({guard, has(guard, nest_.lane) ? kLaneGuardCost : kGuardCost, guard});
    }
    if (memory.guard != 0) memory.share = std::min(estimate(tensor->type.shape) / points(op), 1.0);
    // Taking a vector of offsets apart is most of a gather, and may be hoisted with them.
    Loops offsets = 0;
    access.offset.for_each_value([&](Val value) {
      if (value->role != Role::loop && has(loops_of(value), nest_.lane)) offsets |= loops_of(value);
    });
    if (offsets != 0)
      instructions_.push_back({offsets, (kGatherLaneCost - kStridedLaneCost) * target_.lanes()});
    const int size = memory.size = size_of(tensor->element());
    instructions_.push_back({loops, 1, std::nullopt, size > 4 ? 2 : 1, std::move(memory)});
    if (!schedule_.producer_of(tensor) || !access.read) {
      const double share = std::min(estimate(tensor->type.shape) / points(op), 1.0);
      waiting_ += std::accumulate(
          trips_.begin(), trips_.end(),
          share * size * kByteCost / static_cast<double>(instructions_.back().memory->neighbours),
          std::multiplies<>());
    }
  };
  std::unordered_set<Val> from_data(op.body().args.begin(), op.body().args.end());
  for (const Op* inner : op.body().ops) {
    if (inner->results.empty()) continue;
    const Val result = inner->result();
    bool is_data = inner->code == Opcode::read;
    for_each_use(*inner, [&](Val used) { is_data |= from_data.contains(used); });
    if (is_data) from_data.insert(inner->results.begin(), inner->results.end());
    if (inner->code != Opcode::read) {
      const Val decider = inner->code == Opcode::select ? inner->operands[0] : result;
      std::optional<Loops> settled_by;
      if (!from_data.contains(decider)) {
        const bool compares = decider->def && is_scalar_op(decider->def->code) &&
                              scalar_op(decider->def->code).is_comparison() &&
                              decider->def->operands[1]->as_constant();
        const Val index = compares ? decider->def->operands[0] : decider;
        settled_by = index->element() == i64 ? deciding(lift_arithmetic(index)) : loops_of(decider);
      }
      instructions_.push_back({loops_of(result), static_cast<double>(cost(*inner)), settled_by,
                               size_of(result->element()) > 4 ? 2 : 1});
    } else if (std::ranges::count(nest_.stages, schedule_.producer_of(inner->operands[0])) == 0) {
      add_access(*std::ranges::find(stage.pattern.reads(), inner, &Access::read),
                 inner->operands[0], loops_of(result));
    }
  }
  const Loops all = (Loops{1} << stage.loops.size()) - 1;
  const Loops parallel = (Loops{1} << stage.parallel_count()) - 1;
  if (!stage.is_elementwise()) instructions_.push_back({all, 1});
  if (std::ranges::count(schedule_.group.body().yields, op.result()) > 0 ||
      schedule_.in_scratch.contains(op.result()))
    add_access(stage.pattern.store(), op.result(), stage.pattern.store().in_body ? all : parallel);
}

// For one vector.
double NestCost::access_cost(const Memory& memory, const Arrangement& arrangement) const {
  if (nest_.lane < 0) return 1;
  const std::optional<std::int64_t> step = memory.strides[nest_.lane];
  const std::int64_t period = arrangement.unroll[nest_.lane];
  const double lanes =
      std::min<double>(target_.lanes(), trips_[nest_.lane] / static_cast<double>(period));
  if (lanes <= 1 || step == 0 || (step == 1 && period == 1)) return 1;
  if (!step && period > 1) return 1 + kCompactCost;  // its quotients and remainders are gone
  if (!step) return memory.is_compact ? 1 + kCompactCost : kStridedLaneCost * lanes;

  // The consecutive elements that each lane takes in the unrolled body, and all that it takes.
  std::int64_t run = step == 1 ? period : memory.neighbours;
  std::int64_t record = run;
  std::multimap<std::int64_t, std::int64_t> copies;  // by their stride
  for (int p = 0; p < std::ssize(trips_); ++p) {
    if (p == nest_.lane || memory.strides[p] == 0 || arrangement.unroll[p] == 1) continue;
    record *= arrangement.unroll[p];
    // A short loop that has no stride permutes the elements of a record.
    copies.emplace(memory.strides[p].value_or(*step <= kMostUnrolled ? 1 : 0),
                   arrangement.unroll[p]);
  }
  for (const auto& [across, count] : copies)
    run += across > 0 && across <= run ? across * (count - 1) : 0;
  if (run == 1 || !memory.can_interleave || (memory.guard != 0 && step != 1)) {
    if (!memory.is_compact || period > 1) return kStridedLaneCost * lanes;
    const auto skipped = static_cast<double>(std::abs(*step) - 1);
    return 1 + skipped * (2 + kSkippedElementCost * lanes);  // a load and a shuffle for each
  }
  const std::int64_t stride = *step * period;
  const bool is_dense =
      stride > 0 && stride <= run && 2 * shuffles_to_interleave(static_cast<int>(stride)) <= lanes;
  const auto count = static_cast<int>(
      is_dense ? stride
               : std::bit_floor<std::uint64_t>(std::min<std::int64_t>(run, target_.lanes())));
  const double whole =
      is_dense ? 1 : static_cast<double>(run - run % count) / static_cast<double>(run);
  const double loads =
      is_dense ? 1 : lanes / count * (stride >= kFarStride ? 2 : 1) * kStridedLaneCost;
  const double spills = record > kLargestRecord ? kSpillCost : 0;  // around each shuffle
  const double crossings =
      target_.shuffle_bytes < target_.vector_bytes && std::abs(stride) < kFarStride
          ? std::bit_width<unsigned>(count * memory.size / (2 * target_.shuffle_bytes))
          : 0;
  return whole *
             (loads + shuffles_to_interleave(count) * (1 + spills) + crossings * kCrossingCost) +
         (1 - whole) * kStridedLaneCost * lanes;
}

// Outermost first, as kernel_writer.cpp writes them.
std::vector<int> NestCost::loop_order(const Arrangement& arrangement) const {
  std::vector<int> order(trips_.size());
  std::iota(order.begin(), order.end(), 0);
  const bool sums_each_row = nest_.lane >= nest_.parallel_count && !nest_.sums_columns_first();
  const auto level = [&](int p) {
    const bool is_reduced = p >= nest_.parallel_count;
    if (p == nest_.lane) return 2;
    if (is_reduced) return sums_each_row && arrangement.unroll[p] == 1 ? 1 : 4;
    return arrangement.unroll[p] > 1                            ? 5
           : arrangement.has_rows_inside && p + 1 == nest_.lane ? 3
                                                                : 0;
  };
  std::ranges::sort(order, {}, [&](int p) { return std::pair(level(p), p); });
  return order;
}

// As `vectorize` will have it.
double NestCost::registers_per_trip(const Arrangement& arrangement) const {
  if (nest_.lane < 0) return 1;
  double copies = 1;
  for (int p = 0; p < nest_.parallel_count; ++p)
    copies *= static_cast<double>(arrangement.unroll[p]);
  const bool is_regular = std::ranges::all_of(instructions_, [&](const Instruction& instruction) {
    return !instruction.memory || access_cost(*instruction.memory, arrangement) <= 1 + kCompactCost;
  });
  const double most = std::min(trips_[nest_.lane] / target_.lanes(), kUsualRegisters / copies);
  return is_regular ? std::max(most, 1.0) : 1;
}

// Rows that lie far apart are as many streams of memory, if each is taken a little at a time.
bool NestCost::alternates_streams(const Instruction& access, const Arrangement& arrangement) const {
  for (int p = 0; p < nest_.parallel_count && has(access.loops, nest_.lane); ++p) {
    const bool is_inside =
        arrangement.unroll[p] > 1 || (arrangement.has_rows_inside && p + 1 == nest_.lane);
    if (p != nest_.lane && is_inside &&
        access.memory->strides[p].value_or(kFarStride) >= kFarStride)
      return true;
  }
  return false;
}

double NestCost::price(const Arrangement& arrangement) const {
  const std::vector<int> order = loop_order(arrangement);
  const double registers = registers_per_trip(arrangement);
  const auto copies_of = [&](int p) { return static_cast<double>(arrangement.unroll[p]); };
  const auto trips_of = [&](int p) {
    return p == nest_.lane ? std::ceil(trips_[p] / copies_of(p) / target_.lanes()) / registers
                           : std::ceil(trips_[p] / copies_of(p));
  };
  Loops rolled = 0;
  for (const int p : order) rolled |= Loops{p == nest_.lane || trips_[p] > copies_of(p)} << p;
  // A single whole vector needs no loop, so what it loads can leave the loops around it.
  const bool is_one_vector = nest_.lane >= 0 && trips_[nest_.lane] == target_.lanes() &&
                             mod(nest_.stages[0]->extent(nest_.lane), target_.lanes()) == 0;
  const Loops repeating = is_one_vector ? rolled & ~(Loops{1} << nest_.lane) : rolled;
  const auto runs = [&](Loops loops) {
    double count = has(loops, nest_.lane) ? registers : 1;
    double passed = 1;
    for (const int p : order) {
      passed *= trips_of(p);
      if (has(loops & repeating, p)) count *= std::exchange(passed, 1);
      if (has(loops, p)) count *= copies_of(p);
    }
    return count;
  };

  double total = waiting_;
  double entries = 1;
  for (const int p : order) {
    if (has(rolled, p)) total += entries * (kLoopEntryCost + trips_of(p) * kLoopTripCost);
    entries *= trips_of(p);
  }
  const bool settles_lanes = period_ > 1 && arrangement.unroll[nest_.lane] == period_;
  for (const auto& instruction : instructions_) {
    const auto& [loops, cost, settled_by, width, memory] = instruction;
    const bool is_vector = has(loops, nest_.lane);
    if (settled_by && ((*settled_by & rolled) == 0 || (is_vector && settles_lanes))) continue;
    double each = memory ? access_cost(*memory, arrangement) : cost;
    if (memory) each = (memory->guard & rolled) != 0 ? each + kMaskCost : each * memory->share;
    if (memory && alternates_streams(instruction, arrangement)) each += kStreamCost;
    total += runs(loops) * each * (is_vector ? width : 1);
  }
  return total;
}

Arrangement NestCost::cheapest(const std::vector<Range>& unroll, bool may_have_rows_inside) const {
  double size = 0;
  for (const Instruction& instruction : instructions_) size += instruction.cost;
  const auto largest = static_cast<std::int64_t>(kMostUnrolledCost / std::max(size, 1.0));

  // All of a short loop, the period of the vector loop, and square blocks of a long reduction.
  std::vector<std::pair<std::int64_t, Arrangement>> candidates{
      {1, {std::vector<std::int64_t>(trips_.size(), 1)}}};
  for (int p = static_cast<int>(trips_.size()) - 1; p >= 0 && candidates.size() < kMostCandidates;
       --p) {
    std::set<std::int64_t> counts{p == nest_.lane ? period_ : static_cast<std::int64_t>(trips_[p])};
    const bool is_last_sum = p + 1 == std::ssize(trips_) && p >= nest_.parallel_count;
    for (unsigned side = 2; is_last_sum && side <= kMostUnrolled; ++side) {
      if (trips_[p] > kMostUnrolled ? std::has_single_bit(side) : std::fmod(trips_[p], side) == 0)
        counts.insert(side);
    }
    for (std::size_t k = candidates.size(); k-- > 0;) {
      for (const std::int64_t count : counts) {
        if (count < 2 || !unroll[p].admits(count) || candidates[k].first * count > largest)
          continue;
        auto& [copies, arrangement] = candidates.emplace_back(candidates[k]);
        copies *= arrangement.unroll[p] = count;
      }
    }
  }
  for (std::size_t k = may_have_rows_inside ? candidates.size() : 0; k-- > 0;) {
    if (candidates[k].second.unroll[nest_.lane - 1] == 1)
      candidates.emplace_back(candidates[k]).second.has_rows_inside = true;
  }
  if (candidates.size() == 1) return candidates[0].second;
  return std::ranges::min(candidates, {},
                          [&](const auto& candidate) {
                            const auto& [copies, arrangement] = candidate;
                            const double doublings =
                                std::log2(static_cast<double>(copies)) +
                                (arrangement.has_rows_inside ? kDoublingsForRowsInside : 0);
                            return price(arrangement) * (1 + kGainForEachDoubling * doublings);
                          })
      .second;
}

}  // namespace kiln::cpu
