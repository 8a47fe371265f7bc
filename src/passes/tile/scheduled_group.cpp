#include "passes/tile/scheduled_group.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "analysis/cost.h"
#include "ir/combiner.h"
#include "ir/print.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;

const Stage& heaviest_of(const std::vector<Stage>& stages) {
  return *std::ranges::max_element(stages, {}, [](const Stage& stage) {
    return std::pair(points(stage.op()), cost(stage.op().body()));
  });
}

// Lists each stage's loops, with the shared dimensions in the order of the heaviest stage's axes.
void order_loops(std::vector<Stage>& stages) {
  const std::vector<int>& leading = heaviest_of(stages).op().axes;
  std::vector<int> order(leading.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int dimension) { return leading[dimension]; });
  for (Stage& stage : stages) {
    const Op& op = stage.op();
    for (const int dimension : order) stage.loops.push_back(op.axes[dimension]);
    for (int loop = 0; loop < std::ssize(op.loops); ++loop) {
      if (std::ranges::count(op.axes, loop) == 0 && op.loops[loop]->end != 1)
        stage.loops.push_back(loop);
    }
  }
}

// Merges the loop at `position` into the next one, in all of `stages` or in none.
bool try_merge(std::span<Stage> stages, int position) {
  const auto can_merge = [&](const Stage& stage) {
    return stage.pattern.can_merge(stage.loops[position], stage.loops[position + 1]);
  };
  if (!std::ranges::all_of(stages, can_merge)) return false;
  for (Stage& stage : stages) {
    stage.pattern.merge(stage.loops[position], stage.loops[position + 1]);
    stage.loops.erase(stage.loops.begin() + position);
  }
  return true;
}

// Returns the shape of the shared dimensions that are left.
Shape merge_contiguous_loops(std::vector<Stage>& stages) {
  int shared = static_cast<int>(stages[0].op().axes.size());
  for (int position = 0; position + 1 < shared;) {
    try_merge(stages, position) ? --shared : ++position;
  }
  for (Stage& stage : stages) {
    for (int position = shared; position + 1 < std::ssize(stage.loops);) {
      if (!try_merge({&stage, 1}, position)) ++position;
    }
  }
  Shape shape;
  for (int position = 0; position < shared; ++position) shape.push_back(stages[0].extent(position));
  return shape;
}

// `expr`, which is over the loops of `from`, over the same loops of `to`.
Expr translate(const Expr& expr, const Stage& from, const Stage& to) {
  return expr.substitute([&](Val value) {
    const Vals& loops = from.op().loops;
    const auto loop = std::ranges::find(loops, value);
    if (loop == loops.end()) return Expr(value);
    const auto position = std::ranges::find(from.loops, loop - loops.begin());
    return position == from.loops.end()
               ? Expr(0)
               : Expr(to.op().loops[to.loops[position - from.loops.begin()]]);
  });
}

bool have_same_loops(const Stage& first, const Stage& second) {
  if (first.loops.size() != second.loops.size()) return false;
  for (int position = 0; position < std::ssize(first.loops); ++position) {
    if (translate(first.extent(position), first, second) != second.extent(position)) return false;
  }
  return true;
}

// Whether `stage` can run in the loops of `nest`, taking what it reads from the nest in registers.
bool fits(const Nest& nest, const Stage& stage) {
  const Stage& first = *nest.stages[0];
  if (nest.lane != stage.lane) return false;
  const bool both_reduce = nest.parallel_count < std::ssize(first.loops) &&
                           stage.parallel_count() < std::ssize(stage.loops);
  if (both_reduce && nest.parallel_count != stage.parallel_count()) return false;
  // A reduction over no loop still runs once per result, not once per point of the nest.
  const auto is_degenerate = [](const Stage* s) {
    return !s->is_elementwise() && s->parallel_count() == std::ssize(s->loops);
  };
  if (is_degenerate(&stage) || is_degenerate(&first)) return false;
  return have_same_loops(first, stage) &&
         std::ranges::all_of(stage.pattern.reads(), [&](const Access& access) {
           const auto producer = std::ranges::find(nest.stages, access.tensor()->def,
                                                   [](const Stage* s) { return &s->op(); });
           return producer == nest.stages.end() || stage.reads_own_point(access, **producer);
         });
}

void form_nests(ScheduledGroup& schedule) {
  std::unordered_map<const Stage*, std::size_t> nest_of;
  for (const Stage& stage : schedule.stages) {
    std::size_t index = 0;
    for (const Access& access : stage.pattern.reads()) {
      if (const Stage* producer = schedule.producer_of(access.tensor()))
        index = std::max(index, nest_of[producer]);
    }
    while (index < schedule.nests.size() && !fits(schedule.nests[index], stage)) ++index;
    if (index == schedule.nests.size())
      schedule.nests.push_back({.lane = stage.lane, .parallel_count = stage.parallel_count()});
    Nest& nest = schedule.nests[index];
    nest.stages.push_back(&stage);
    nest.parallel_count = std::min(nest.parallel_count, stage.parallel_count());
    nest_of[&stage] = index;
    for (const Access& access : stage.pattern.reads()) {
      const Stage* producer = schedule.producer_of(access.tensor());
      if (producer && nest_of[producer] != index) schedule.in_scratch.insert(access.tensor());
    }
  }
}

// Each stage has a best loop. But if all take one shared dimension, what they hand each other needs
// no shuffles.
Choices::Numbers preferred_lanes(const ScheduledGroup& schedule, const Target& target) {
  Choices::Numbers best;
  double lowest = 0;
  const int lanes = target.lanes();
  for (const Stage& stage : schedule.stages) {
    const int loop = stage.pattern.lane_loop(lanes);
    best.push_back(stage.position_of(loop));
    lowest += points(stage.op()) * stage.pattern.cost_per_point(loop, lanes);
  }
  // Each lane then keeps a row of its own in the first-level cache.
  constexpr double kLongestRow = 256;
  if (target.chip || schedule.stages.size() == 1 ||
      std::ranges::any_of(schedule.stages, [&](const Stage& stage) {
        return estimate(stage.op().result()->type.shape) > kLongestRow * estimate(schedule.shape);
      }))
    return best;
  for (int d = 0; d < schedule.shared_count(); ++d) {
    if (!std::ranges::all_of(schedule.stages, [&](const Stage& stage) {
          return stage.pattern.can_be_lanes(stage.loops[d]) &&
                 !stage.pattern.gathers_along(stage.loops[d]);
        }))
      continue;
    double total = 0;
    for (const Stage& stage : schedule.stages) {
      const auto is_contiguous = [&](const Access& access) {
        return access.read
                   ? schedule.producer_of(access.tensor()) != nullptr
                   : std::ranges::count(schedule.group.body().yields, stage.op().result()) == 0;
      };
      total +=
          points(stage.op()) * stage.pattern.cost_per_point(stage.loops[d], lanes, is_contiguous);
    }
    if (total >= lowest) continue;
    lowest = total;
    std::ranges::fill(best, d);
  }
  return best;
}

void choose_vector_loops(ScheduledGroup& schedule, const Target& target, Choices& choices) {
  std::vector<Stage>& stages = schedule.stages;
  Question question{.name = "vector", .rule = "only those loops can run side by side"};
  for (const Stage& stage : stages) {
    Range& range = question.ranges.emplace_back(Range::of({-1}));
    for (int position = 0; position < std::ssize(stage.loops); ++position) {
      if (stage.pattern.can_be_lanes(stage.loops[position])) range.only.push_back(position);
    }
  }
  const Choices::Numbers lanes =
      choices.numbers(question, [&] { return preferred_lanes(schedule, target); });
  for (std::size_t k = 0; k < stages.size(); ++k) stages[k].lane = static_cast<int>(lanes[k]);
}

void choose_transposed_reads(ScheduledGroup& schedule, Choices& choices) {
  const int lane = schedule.heaviest().lane;
  int across = -1;
  std::vector<const Access*> reads;
  for (const Stage& stage : schedule.stages) {
    if (lane < 0 || stage.lane != lane || std::ssize(stage.loops) != schedule.shared_count())
      continue;
    for (const Access& access : stage.pattern.reads()) {
      const int along =
          stage.position_of(stage.pattern.transposed_along(access, stage.loops[lane]));
      if (along < 0 || schedule.producer_of(access.tensor())) continue;
      if (across < 0) across = along;
      if (across == along) reads.push_back(&access);
    }
  }
  if (!choices.flag("transpose", !reads.empty(), [] { return true; })) return;
  schedule.transposed_dimension = across;
  schedule.transposed_reads = std::move(reads);
}

// Whether the later stages are elementwise work on the first one's result.
bool ends_in_epilogue(const std::vector<Stage>& stages, int shared) {
  return stages[0].parallel_count() == shared &&
         std::all_of(stages.begin() + 1, stages.end(), [&](const Stage& stage) {
           return stage.op().code == Opcode::generic && std::ssize(stage.loops) == shared;
         });
}

void set_epilogue_lanes(std::vector<Stage>& stages, int dimension) {
  for (Stage& stage : stages) {
    stage.lane =
        dimension >= 0 && stage.pattern.can_be_lanes(stage.loops[dimension]) ? dimension : -1;
  }
}

bool find_attention(ScheduledGroup& schedule) {
  std::vector<Stage>& stages = schedule.stages;
  if (std::ranges::none_of(stages, [](auto& s) { return s.op().code == Opcode::attention; }))
    return false;
  Stage& first = stages[0];
  const int shared = static_cast<int>(first.op().axes.size());
  if (!ends_in_epilogue(stages, shared)) {
    throw Error(Error::Kind::program,
                "an attention shares its group only with elementwise work on its result",
                schedule.group.location.source());
  }
  schedule.attention.emplace(first.op());
  first.k_loops = {first.op().rank};
  first.loops.resize(shared);
  for (int d = 0; d < shared; ++d) schedule.shape.push_back(first.extent(d));
  set_epilogue_lanes(stages, first.position_of(schedule.attention->column));
  form_nests(schedule);
  return true;
}

std::optional<Contraction> find_contraction(const ScheduledGroup& schedule, const Target& target) {
  const Stage& first = schedule.stages[0];
  if (!ends_in_epilogue(schedule.stages, schedule.shared_count())) return std::nullopt;
  const auto contraction = as_contraction(first.op(), first.pattern.extents());
  return contraction && contraction->has_blocks(target) ? contraction : std::nullopt;
}

}  // namespace

int Stage::parallel_count() const {
  return static_cast<int>(std::ranges::count_if(loops, [&](int loop) { return loop < op().rank; }));
}

int Stage::position_of(int loop) const {
  const auto found = std::ranges::find(loops, loop);
  return found == loops.end() ? -1 : static_cast<int>(found - loops.begin());
}

Vals Stage::accumulators() const {
  if (op().code == Opcode::generic || op().code == Opcode::scatter) return {};
  return op().code == Opcode::scan ? op().body().args : op().results;
}

bool Stage::reads_own_point(const Access& access, const Stage& producer) const {
  return producer.is_elementwise() && access.in_body && access.unproven.empty() &&
         have_same_loops(producer, *this) &&
         translate(producer.pattern.own_offset(), producer, *this) ==
             translate(access.offset, *this, *this);
}

ScheduledGroup::ScheduledGroup(const Op& group, const Prover& prover, const Target& target,
                               Choices& choices, Surroundings surroundings)
    : group(group), around(std::move(surroundings)) {
  for (const Op* member : group.body().ops) {
    const auto home = around.homes.find(member);
    stages.push_back(
        {AccessPattern(*member, prover, home == around.homes.end() ? nullptr : &home->second)});
  }
  order_loops(stages);
  if (find_attention(*this)) return;
  shape = merge_contiguous_loops(stages);
  contraction = find_contraction(*this, target);
  if (contraction) return;
  choose_vector_loops(*this, target, choices);
  choose_transposed_reads(*this, choices);
  form_nests(*this);
}

void ScheduledGroup::form_epilogue(bool has_lanes_along_rows) {
  Stage& first = stages[0];
  contraction->row = first.position_of(contraction->row);
  contraction->column = first.position_of(contraction->column);
  first.k_loops.assign(first.loops.begin() + shared_count(), first.loops.end());
  first.loops.resize(shared_count());
  set_epilogue_lanes(stages, has_lanes_along_rows ? contraction->row : contraction->column);
  form_nests(*this);
}

const Stage& ScheduledGroup::heaviest() const { return heaviest_of(stages); }

int ScheduledGroup::common_lane(const Stage& producer) const {
  const auto differs = [&](const Stage& reader) {
    return reader.lane != producer.lane &&
           std::ranges::any_of(reader.pattern.reads(), [&](const Access& read) {
             return read.tensor()->def == &producer.op();
           });
  };
  return producer.lane < shared_count() && std::ranges::none_of(stages, differs) ? producer.lane
                                                                                 : -1;
}

bool ScheduledGroup::reads(Val tensor) const {
  return std::ranges::any_of(stages, [&](const Stage& stage) {
    return std::ranges::count(stage.pattern.reads(), tensor, &Access::tensor) > 0;
  });
}

bool ScheduledGroup::may_be_epilogue(const Nest& nest, const Nest& next) const {
  const Stage& first = *nest.stages[0];
  const auto is_at_own_point = [&](const Stage& stage, const Access& access) {
    const Stage* producer = producer_of(access.tensor());
    if (std::ranges::count(nest.stages, producer) == 0) return true;
    const Opcode code = producer->op().code;
    return (code == Opcode::reduce || code == Opcode::fold) && access.unproven.empty() &&
           translate(producer->pattern.own_offset(), *producer, first) ==
               translate(access.offset, stage, first);
  };
  const auto follows = [&](const Stage* stage) {
    if (!stage->is_elementwise() || std::ssize(stage->loops) != nest.parallel_count) return false;
    for (int p = 0; p < nest.parallel_count; ++p) {
      if (translate(stage->extent(p), *stage, first) != first.extent(p)) return false;
    }
    return std::ranges::all_of(stage->pattern.reads(), [&](const Access& access) {
      return is_at_own_point(*stage, access);
    });
  };
  return nest.lane == next.lane && nest.parallel_count < std::ssize(first.loops) &&
         std::ranges::all_of(next.stages, follows);
}

const Stage* ScheduledGroup::producer_of(Val tensor) const {
  const auto found =
      std::ranges::find(stages, tensor->def, [](const Stage& stage) { return &stage.op(); });
  return found == stages.end() ? nullptr : &*found;
}

int Nest::cost() const {
  int work = 0;
  for (const Stage* stage : stages) work += analysis::cost(stage->op().body());
  return work;
}

bool Nest::sums_columns_first() const {
  return std::ranges::all_of(stages, [&](const Stage* stage) {
    return stage->is_elementwise() || stage->pattern.sums_columns_first(stage->loops[lane]);
  });
}

std::string Nest::describe() const {
  std::vector<std::string> names;
  for (const Stage* stage : stages) {
    const Op& op = stage->op();
    if (op.code == Opcode::reduce && stage->k_loops.empty()) {
      names.push_back(fmt::format("reduce {}", name_of(merging(op.combiners[0]))));
    } else {
      names.emplace_back(op.code == Opcode::reduce ? "contraction" : name_of(op.code));
    }
  }
  return fmt::format("{}", fmt::join(names, " + "));
}

std::string ScheduledGroup::describe_nests(bool marks_scalar_loops) const {
  constexpr double kNoticeablePoints = 32;
  std::vector<std::string> parts;
  for (const Nest& nest : nests) {
    const bool is_slow = marks_scalar_loops && nest.lane < 0 &&
                         points(nest.stages[0]->op()) >= points(heaviest().op()) &&
                         points(nest.stages[0]->op()) > kNoticeablePoints;
    parts.push_back(nest.describe() + (is_slow ? " (scalar)" : ""));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::vector<std::string> ScheduledGroup::outline() const {
  const SourceLocation source = heaviest().op().location.source();
  std::vector<std::string> lines;
  if (source.line > 0) lines.push_back(fmt::format("from line {}", source.line));
  for (const Nest& nest : nests) {
    const Stage& first = *nest.stages[0];
    std::string loops;
    const auto add = [&](int loop, bool starts_reduction) {
      constexpr std::size_t kLongestExtent = 16;
      const std::string extent = print(first.pattern.extent(loop));
      loops += starts_reduction ? "; " : loops.empty() ? "" : ", ";
      loops += extent.size() <= kLongestExtent ? extent : "?";
    };
    for (int p = 0; p < std::ssize(first.loops); ++p) add(first.loops[p], p == nest.parallel_count);
    for (const int loop : first.k_loops) add(loop, loop == first.k_loops[0]);
    std::vector<std::ptrdiff_t> numbers;
    for (const Stage* stage : nest.stages) numbers.push_back(stage - stages.data());
    lines.push_back(fmt::format("nest {} over ({}), op{} {}: {}", &nest - nests.data(), loops,
                                numbers.size() > 1 ? "s" : "", fmt::join(numbers, ", "),
                                nest.describe()));
  }
  return lines;
}

std::string describe_sizes(const Shape& shape) {
  std::vector<std::string> sizes;
  for (const Expr& size : shape) sizes.push_back(size.as_constant() ? print(size) : "?");
  return fmt::format("[{}]", fmt::join(sizes, ", "));
}

std::string ScheduledGroup::describe() const {
  return fmt::format("{}; {}tile {}", describe_nests(),
                     transposed_reads.empty() ? "" : "transposed ", describe_sizes(tile));
}

}  // namespace kiln::passes
