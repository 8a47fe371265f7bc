#include "cpu/choose/nest_cost.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "analysis/cost.h"
#include "analysis/lane_pattern.h"
#include "cpu/choose/constants.h"
#include "ir/combiner.h"
#include "ir/fold.h"

namespace kiln::cpu {

using namespace ir;
using namespace analysis;
using namespace passes;

namespace {

bool has(std::uint64_t loops, int position) {
  return position >= 0 && (loops >> position & 1) != 0;
}

std::int64_t copies_in(const Arrangement& arrangement) {
  return std::reduce(arrangement.unroll.begin(), arrangement.unroll.end(), std::int64_t{1},
                     std::multiplies<>());
}

// Whether `index` depends on `loop` only through `loop / steps`, or only through `loop % steps`.
bool is_by_quotient(const Expr& index, Val loop, int steps) {
  const Expr first = Expr(loop) * steps;
  return index.substitute(loop, first) == index.substitute(loop, first + (steps - 1)) &&
         index.substitute(loop, first) == index.substitute(loop, first + 1);
}

bool is_by_remainder(const Expr& index, Val loop, int steps) {
  return index == index.substitute(loop, Expr(loop) + steps);
}

std::vector<const Access*> reads_from(const Stage& stage, Val tensor) {
  std::vector<const Access*> reads;
  for (const Access& read : stage.pattern.reads()) {
    if (read.tensor() == tensor && read.in_body) reads.push_back(&read);
  }
  return reads;
}

// How many steps of a loop in turn read just the same, as `x[i / 2]` makes two; or 1.
int shared_steps(const Nest& nest, int position) {
  if (position == nest.lane || nest.lane < 0 || nest.lane >= nest.parallel_count) return 1;
  for (const Stage* stage : nest.stages) {
    const Val loop = stage->op().loops[stage->loops[position]];
    for (const Access& read : stage->pattern.reads()) {
      for (int steps = kLongestPeriod; steps > 1; --steps) {
        if (read.offset.uses(loop) && is_by_quotient(read.offset, loop, steps)) return steps;
      }
    }
  }
  return 1;
}

}  // namespace

bool has_overlapping_steps(const Nest& nest, int position) {
  if (position == nest.lane || nest.lane < 0 || nest.lane >= nest.parallel_count) return false;
  return std::ranges::any_of(nest.stages, [&](const Stage* stage) {
    if (stage->is_elementwise()) return false;  // its arithmetic takes as long as its loads
    const Val index = stage->op().loops[stage->loops[position]];
    std::set<std::pair<Val, Expr>> places;  // that the first steps of the sum read
    for (const Access& read : stage->pattern.reads()) {
      if (read.is_gather() || !read.offset.uses(index) ||
          stage->pattern.stride(read, stage->loops[nest.lane]).value_or(1) != 1)
        continue;
      places.emplace(read.tensor(), read.offset);
      for (const Val tap : stage->op().reduced_loops()) {
        for (const int step : {1, 2})
          places.emplace(read.tensor(), read.offset.substitute(tap, Expr(tap) + step));
      }
    }
    const auto shared = std::ranges::count_if(places, [&](const auto& place) {
      return places.contains({place.first, place.second.substitute(index, Expr(index) + 1)});
    });
    // A body that is unrolled already has no registers for more.
    return shared > 0 && stage->pattern.reads().size() <= kMostUnrolled;
  });
}

NestCost::NestCost(const ScheduledGroup& schedule, const Nest& nest, std::vector<double> trips,
                   bool is_cut, const Target& target)
    : schedule_(schedule), nest_(nest), trips_(std::move(trips)), is_cut_(is_cut), target_(target) {
  for (const Stage* stage : nest.stages) {
    if (nest.lane >= 0) period_ = std::max(period_, stage->pattern.period(stage->loops[nest.lane]));
  }
  for (int p = 0; p < nest.parallel_count; ++p) {
    overlaps_.push_back(has_overlapping_steps(nest, p));
    shared_steps_.push_back(shared_steps(nest, p));
  }
  for (const Stage* stage : nest.stages) add_stage(*stage);
  least_size_ = std::max(code_size({std::vector<std::int64_t>(trips_.size(), 1)}), 1.0);
}

NestCost::Memory NestCost::describe(const Stage& stage, const Access& access) const {
  Memory memory{.is_read = access.read != nullptr,
                .can_interleave = stage.pattern.can_interleave(access)};
  for (const int loop : stage.loops) {
    const std::optional<Expr> stride = stage.pattern.stride(access, loop);
    memory.strides.push_back(
        stride ? std::optional(std::clamp(stride->as_constant().value_or(kMaxDimension),
                                          -kMaxDimension, kMaxDimension))
               : std::nullopt);
  }
  const Stage* producer = access.read ? schedule_.producer_of(access.tensor()) : &stage;
  if (producer && nest_.lane >= 0 && schedule_.common_lane(*producer) >= 0 &&
      memory.strides[nest_.lane] != 1 &&
      (access.read ||
       std::ranges::count(schedule_.group.body().yields, stage.op().result()) == 0)) {
    for (std::optional<std::int64_t>& stride : memory.strides)
      stride = stride == 0 ? 0 : kMostUnrolled + 1;
    memory.strides[nest_.lane] = 1;
    return memory;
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
  if (!access.in_body || std::ranges::count(overlaps_, true) == 0 || access.is_gather())
    return memory;
  // Any sizes will do, that keep the rows apart.
  const auto sample = [](const Expr& offset) {
    return offset.evaluate([](Val value) { return value->role == Role::loop ? 0 : 101; }) %
           kMaxDimension;
  };
  Window& window = memory.window.emplace();
  for (const Access* other : reads_from(stage, access.tensor()))
    window.offsets.insert(sample(other->offset));
  for (const int loop : stage.loops) {
    const Val index = stage.op().loops[loop];
    window.steps.push_back(
        sample(access.offset.substitute(index, Expr(index) + 1) - access.offset));
  }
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
  // The loops that a value depends on otherwise than `is_by` says.
  using Test = bool (*)(const Expr&, Val, int);
  const auto others = [&](const Op& inner, Test is_by,
                          const std::unordered_map<Val, Loops>& known) {
    Loops loops = 0;
    for (const Val operand : inner.operands)
      loops |= known.contains(operand) ? known.at(operand) : loops_of(operand);
    for (int p = 0; p < std::ssize(shared_steps_); ++p) {
      const auto follows = [&](const Expr& index) {
        return is_by(index, op.loops[stage.loops[p]], shared_steps_[p]);
      };
      if (shared_steps_[p] == 1 || !std::ranges::all_of(inner.indices, follows))
        loops |= Loops{1} << p;
    }
    return loops;
  };
  std::unordered_map<Val, Loops> beyond_quotients;
  std::unordered_map<Val, Loops> beyond_remainders;
  std::unordered_set<Val> from_data(op.body().args.begin(), op.body().args.end());
  for (const Op* inner : op.body().ops) {
    if (inner->results.empty()) continue;
    const Val result = inner->result();
    const std::size_t first = instructions_.size();
    beyond_quotients[result] = others(*inner, is_by_quotient, beyond_quotients);
    beyond_remainders[result] = others(*inner, is_by_remainder, beyond_remainders);
    bool is_data = inner->code == Opcode::read;
    for_each_use(*inner, [&](Val used) { is_data |= from_data.contains(used); });
    if (is_data) from_data.insert(inner->results.begin(), inner->results.end());
    const Val decider = inner->code == Opcode::select ? inner->operands[0] : result;
    if (inner->code != Opcode::read) {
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
    const Loops periodic = (Loops{1} << shared_steps_.size()) - 1;
    for (Instruction& added : std::span(instructions_).subspan(first)) {
      added.by_quotient = periodic & ~beyond_quotients[result];
      if (beyond_remainders.contains(decider))
        added.by_remainder = periodic & ~beyond_remainders[decider];
    }
  }
  const Loops all = (Loops{1} << stage.loops.size()) - 1;
  const Loops parallel = (Loops{1} << stage.parallel_count()) - 1;
  if (!stage.is_elementwise()) {
    // A multiply-add is counted with the product.
    const bool is_fused = op.code == Opcode::reduce && op.combiners[0] == Opcode::fma;
    instructions_.push_back({.loops = all, .cost = is_fused ? 0.0 : 1.0, .accumulates = true});
  }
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
  auto count = static_cast<int>(
      is_dense ? stride
               : std::bit_floor<std::uint64_t>(std::min<std::int64_t>(run, target_.lanes())));
  if (const int square = target_.shuffle_bytes / memory.size;
      memory.is_read && count % square == 0 && stride > 0 && stride < kFarStride)
    count = square;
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

// Unrolled points that read the same element load it once.
double NestCost::distinct_share(const Memory& memory, const Arrangement& arrangement) const {
  if (!memory.window || !has_blocks(arrangement)) return 1;
  const auto [entry, is_new] = shares_.try_emplace({*memory.window, arrangement.unroll}, 1);
  if (!is_new) return entry->second;
  auto [offsets, steps] = *memory.window;
  auto all = static_cast<double>(offsets.size());
  for (std::size_t p = 0; p < steps.size(); ++p) {
    if (steps[p] == 0) continue;
    all *= static_cast<double>(arrangement.unroll[p]);
    for (const std::int64_t offset : std::exchange(offsets, {})) {
      for (std::int64_t copy = 0; copy < arrangement.unroll[p]; ++copy)
        offsets.insert(offset + copy * steps[p]);
    }
  }
  return entry->second = static_cast<double>(offsets.size()) / all;
}

bool NestCost::has_blocks(const Arrangement& arrangement) const {
  for (int p = 0; p < nest_.parallel_count; ++p) {
    if (overlaps_[p] && arrangement.unroll[p] > 1) return true;
  }
  return false;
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
    return arrangement.unroll[p] >= std::max(trips_[p], 2.0)    ? 5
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
    const bool is_inside = (arrangement.unroll[p] > 1 && !overlaps_[p]) ||
                           (arrangement.has_rows_inside && p + 1 == nest_.lane);
    if (p != nest_.lane && is_inside &&
        access.memory->strides[p].value_or(kFarStride) >= kFarStride)
      return true;
  }
  return false;
}

// For each step of each accumulator of a block. Few wait for their own results. Each also keeps
// an element of the window in a register, and many would spill.
double NestCost::block_penalty(const Arrangement& arrangement) const {
  double points = has_blocks(arrangement) ? 1 : registers_per_trip(arrangement);
  for (int p = 0; p < nest_.parallel_count; ++p)
    points *= static_cast<double>(arrangement.unroll[p]);
  return std::max(kMultiplyAddsInFlight / points - 1, 0.0) +
         (2 * points + 2 > target_.vector_registers ? kSpillCost : 0);
}

// For one vector. Steps that read the same elements fetch them again, if much lies between them.
double NestCost::rereading(const Instruction& access, const Arrangement& arrangement) const {
  double between = access.memory->size;
  for (auto p = std::ssize(trips_); p-- > 0 && has(access.loops, nest_.lane);) {
    if (has(access.loops & access.by_quotient, static_cast<int>(p)) && arrangement.unroll[p] == 1 &&
        between > static_cast<double>(target_.core_cache_bytes) / 4)
      return target_.lanes() * access.memory->size * kByteCost;
    between *= estimate(nest_.stages[0]->extent(static_cast<int>(p)));
  }
  return 0;
}

// For each step of each accumulator, once jamming has multiplied them.
double NestCost::spill_penalty(const Instruction& accumulation,
                               const Arrangement& arrangement) const {
  std::int64_t registers =
      std::ranges::count(instructions_, true, &Instruction::accumulates) * accumulation.registers;
  for (int p = 0; p < nest_.parallel_count; ++p) registers *= arrangement.unroll[p];
  return arrangement.jammed >= 0 && registers + kOperandRegisters > target_.vector_registers
             ? kSpillCost
             : 0;
}

double NestCost::horizontal_stalls(const Arrangement& arrangement) const {
  const auto adds = [](const Stage* stage) {
    return stage->is_elementwise() || merging(stage->op().combiners[0]) == Opcode::add;
  };
  if (nest_.lane < nest_.parallel_count || nest_.cost() > kLightSum ||
      !std::ranges::all_of(nest_.stages, adds))
    return 0;
  double stalls = kHorizontalStall;
  for (int p = 0; p < nest_.parallel_count; ++p) {
    stalls *= p == arrangement.jammed
                  ? std::ceil(trips_[p] / static_cast<double>(arrangement.unroll[p]))
                  : trips_[p];
  }
  return stalls;
}

bool NestCost::is_settled(const Instruction& instruction, const Arrangement& arrangement) const {
  if (!instruction.settled_by) return false;
  for (int p = 0; p < std::ssize(trips_); ++p) {
    const auto copies = static_cast<double>(arrangement.unroll[p]);
    const bool is_known = has(instruction.by_remainder, p) ? copies > 1 || trips_[p] <= 1
                                                           : p != nest_.lane && trips_[p] <= copies;
    if (has(*instruction.settled_by, p) && !is_known) return false;
  }
  return true;
}

// In instructions. Unrolled points compute once what they have in common.
double NestCost::code_size(const Arrangement& arrangement) const {
  double size = 0;
  for (const Instruction& instruction : instructions_) {
    double copies = is_settled(instruction, arrangement) ? 0 : 1;
    for (int p = 0; p < std::ssize(trips_); ++p) {
      if (has(instruction.loops & ~instruction.by_quotient, p))
        copies *= static_cast<double>(arrangement.unroll[p]);
    }
    size += copies * instruction.cost *
            (instruction.memory ? distinct_share(*instruction.memory, arrangement) : 1);
  }
  return size;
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
  const auto runs = [&](Loops loops, Loops shared) {
    double count = has(loops, nest_.lane) ? registers : 1;
    double passed = 1;
    for (const int p : order) {
      passed *= trips_of(p);
      if (has(loops & repeating, p)) count *= std::exchange(passed, 1);
      if (has(loops & ~shared, p)) count *= copies_of(p);
    }
    return count;
  };

  double total = waiting_ + horizontal_stalls(arrangement);
  double entries = 1;
  for (const int p : order) {
    if (has(rolled, p)) total += entries * (kLoopEntryCost + trips_of(p) * kLoopTripCost);
    entries *= trips_of(p);
  }
  const bool is_filter = std::ranges::count(overlaps_, true) > 0;
  const bool settles_lanes = period_ > 1 && arrangement.unroll[nest_.lane] == period_;
  for (const auto& instruction : instructions_) {
    const auto& [loops, cost, settled_by, width, memory, accumulates, by_quotient, by_remainder] =
        instruction;
    const bool is_vector = has(loops, nest_.lane);
    if (is_settled(instruction, arrangement) || (settled_by && is_vector && settles_lanes))
      continue;
    double each = memory ? access_cost(*memory, arrangement) : cost;
    if (memory) each = (memory->guard & rolled) != 0 ? each + kMaskCost : each * memory->share;
    if (memory && alternates_streams(instruction, arrangement)) each += kStreamCost;
    if (memory) each += rereading(instruction, arrangement);
    if (memory) each *= distinct_share(*memory, arrangement);
    if (accumulates)
      each += is_filter ? block_penalty(arrangement) : spill_penalty(instruction, arrangement);
    total += runs(loops, by_quotient) * each * (is_vector ? width : 1);
  }
  return total;
}

// What the blocks leave of their loop is a shorter one, and more code.
double NestCost::price_with_rest(const Arrangement& arrangement) const {
  for (int p = 0; p < nest_.parallel_count; ++p) {
    const auto copies = static_cast<double>(arrangement.unroll[p]);
    const double rest = std::fmod(trips_[p], copies);
    if (!overlaps_[p] || rest == 0) continue;
    Arrangement single = arrangement;
    single.unroll[p] = static_cast<std::int64_t>(rest);
    const double blocks = std::floor(trips_[p] / copies);
    return (price(arrangement) * blocks / (blocks + 1) + price(single) * rest / trips_[p]) *
           (1 + kGainForEachDoubling);
  }
  return price(arrangement);
}

// All of a short loop, the period of the vector loop, blocks of points that read the same
// elements, and square blocks of a long reduction.
std::set<std::int64_t> NestCost::counts_to_try(int p) const {
  if (p == nest_.lane) return {period_};
  if (p < nest_.parallel_count) {
    if (shared_steps_[p] > 1) return {shared_steps_[p]};
    std::set<std::int64_t> counts{nest_.stages[0]->extent(p).as_constant().value_or(1)};
    for (int side = 2; overlaps_[p] && side <= kMostBlockPoints; ++side) counts.insert(side);
    return counts;
  }
  std::set<std::int64_t> counts{static_cast<std::int64_t>(trips_[p])};
  for (unsigned side = 2; p + 1 == std::ssize(trips_) && side <= kMostUnrolled; ++side) {
    if (trips_[p] > kMostUnrolled ? std::has_single_bit(side) : std::fmod(trips_[p], side) == 0)
      counts.insert(side);
  }
  return counts;
}

// With a block of points as well, that is more than LLVM keeps in registers.
bool NestCost::unrolls_outer_sums(const Arrangement& arrangement) const {
  if (std::reduce(trips_.begin() + nest_.parallel_count, trips_.end(), 1.0, std::multiplies<>()) <=
      kSmallWindow)
    return false;
  for (int p = nest_.parallel_count; p + 1 < std::ssize(trips_); ++p) {
    if (arrangement.unroll[p] > 1) return true;
  }
  return false;
}

double NestCost::price_with_code(const Arrangement& arrangement) const {
  const double doublings =
      std::log2(std::max(code_size(arrangement) / least_size_, std::sqrt(copies_in(arrangement)))) +
      (arrangement.has_rows_inside ? kDoublingsForRowsInside : 0);
  return price_with_rest(arrangement) * (1 + kGainForEachDoubling * doublings);
}

// Unroll-and-jam: a few steps of a long parallel loop share what does not depend on it, and hide
// each other's latency.
Arrangement NestCost::with_jam(const Arrangement& plain, const std::vector<Range>& unroll) const {
  if (nest_.lane < 0 || has_blocks(plain)) return plain;
  // Copies of a plain sum are too little code to count.
  const bool is_tiny = horizontal_stalls(plain) > 0 && copies_in(plain) == 1;
  Arrangement best = plain;
  double lowest = price_with_code(plain) / kGainToJam;
  for (int p = 0; p < nest_.parallel_count; ++p) {
    const Expr& extent = nest_.stages[0]->extent(p);
    if (p == nest_.lane || overlaps_[p] || shared_steps_[p] > 1 ||
        estimate(extent) <= kMostUnrolled)
      continue;
    for (int count = 2; count <= kMostJammedSteps && count <= trips_[p]; count *= 2) {
      Arrangement jammed{.unroll = plain.unroll, .jammed = p};
      jammed.unroll[p] = count;
      if (!unroll[p].admits(count) || copies_in(jammed) > kMostUnrolledPoints ||
          code_size(jammed) > kMostUnrolledCost)
        break;
      const double cost = is_tiny ? price(jammed)
                                  : price_with_code(jammed) *
                                        (mod(extent, count) == 0 ? 1 : 1 + kGainForEachDoubling);
      if (cost >= lowest) continue;
      lowest = cost;
      best = std::move(jammed);
    }
  }
  return best;
}

Arrangement NestCost::cheapest(const std::vector<Range>& unroll, bool may_have_rows_inside) const {
  std::vector<Arrangement> candidates{{std::vector<std::int64_t>(trips_.size(), 1)}};
  for (int p = static_cast<int>(trips_.size()) - 1; p >= 0 && candidates.size() < kMostCandidates;
       --p) {
    const std::set<std::int64_t> counts = counts_to_try(p);
    const bool is_block = p < nest_.parallel_count && overlaps_[p];
    for (std::size_t k = candidates.size(); k-- > 0;) {
      for (const std::int64_t count : counts) {
        Arrangement arrangement = candidates[k];
        if (count < 2 || !unroll[p].admits(count) ||
            copies_in(arrangement) * count > kMostUnrolledPoints ||
            (is_block && (has_blocks(arrangement) || unrolls_outer_sums(arrangement))))
          continue;
        arrangement.unroll[p] = count;
        if (code_size(arrangement) <= kMostUnrolledCost)
          candidates.push_back(std::move(arrangement));
      }
    }
  }
  for (std::size_t k = may_have_rows_inside ? candidates.size() : 0; k-- > 0;) {
    if (candidates[k].unroll[nest_.lane - 1] == 1)
      candidates.emplace_back(candidates[k]).has_rows_inside = true;
  }
  const auto priced = [&](const Arrangement& candidate) { return price_with_code(candidate); };
  return with_jam(candidates.size() == 1 ? candidates[0] : std::ranges::min(candidates, {}, priced),
                  unroll);
}

}  // namespace kiln::cpu
