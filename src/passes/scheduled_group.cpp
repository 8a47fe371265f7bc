#include "passes/scheduled_group.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "ir/combiner.h"
#include "ir/print.h"
#include "passes/cost.h"
#include "passes/cpu_limits.h"

namespace kiln::passes {
namespace {

using namespace ir;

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

void choose_vector_loops(std::vector<Stage>& stages, const Target& target, Choices& choices) {
  Question question{.name = "vector", .rule = "only those loops can run side by side"};
  for (const Stage& stage : stages) {
    Range& range = question.ranges.emplace_back(Range::of({-1}));
    for (int position = 0; position < std::ssize(stage.loops); ++position) {
      if (stage.pattern.can_be_lanes(stage.loops[position])) range.only.push_back(position);
    }
  }
  const Choices::Numbers lanes = choices.numbers(question, [&] {
    Choices::Numbers positions;
    for (const Stage& stage : stages)
      positions.push_back(stage.position_of(stage.pattern.lane_loop(target.lanes())));
    return positions;
  });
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
  first.depth = {first.op().rank};
  first.loops.resize(shared);
  for (int d = 0; d < shared; ++d) schedule.shape.push_back(first.extent(d));
  set_epilogue_lanes(stages, first.position_of(schedule.attention->column));
  form_nests(schedule);
  return true;
}

// Whether the results of the group move by `stride` for each step along `dimension`.
bool results_step_by(const ScheduledGroup& schedule, int dimension, const Expr& stride) {
  return std::ranges::all_of(schedule.group.body().yields, [&](Val result) {
    const Stage& stage = *schedule.producer_of(result);
    return stage.pattern.stride(stage.pattern.store(), stage.loops[dimension]) == stride;
  });
}

// The shared dimensions that only the row factor has, such as an image's height and width, with the
// fastest first.
std::vector<int> row_dimensions(const ScheduledGroup& schedule, const Contraction& contraction) {
  const Stage& first = schedule.stages[0];
  const BodyPart rows(first.op().body(), contraction.row_factor);
  const BodyPart columns(first.op().body(), contraction.column_factor);
  std::vector<int> dimensions;
  for (int d = schedule.shared_count() - 1; d >= 0; --d) {
    const Val loop = first.op().loops[first.loops[d]];
    if (rows.uses(loop) && !columns.uses(loop)) dimensions.push_back(d);
  }
  return dimensions;
}

// How many of `dimensions`, from the first, lie side by side in the results.
int contiguous_count(const ScheduledGroup& schedule, std::span<const int> dimensions) {
  Expr stride = 1;
  int count = 0;
  for (; count < std::ssize(dimensions) && results_step_by(schedule, dimensions[count], stride);
       ++count)
    stride = stride * schedule.shape[dimensions[count]];
  return count;
}

// All, unless the rows are many already, lie side by side in the operand, or would lose a long run
// in the results.
int preferred_flattening(const ScheduledGroup& schedule, const Contraction& contraction,
                         std::span<const int> dimensions) {
  const Stage& first = schedule.stages[0];
  const BodyPart rows(first.op().body(), contraction.row_factor);
  const auto runs_along = [&](Val loop) { return rows.runs_along(loop); };
  if (range(first.pattern.extent(contraction.row)).low >= kManyRows ||
      std::ranges::none_of(first.op().reduced_loops(), runs_along))
    return 0;
  const int contiguous = contiguous_count(schedule, dimensions);
  Expr run = 1;
  for (const int d : dimensions.first(contiguous)) run = run * schedule.shape[d];
  return estimate(run) >= kFewestTransposedRows ? contiguous : static_cast<int>(dimensions.size());
}

// Makes one run of rows of several loops. Returns whether the epilogue's lanes go along it.
bool choose_rows(ScheduledGroup& schedule, Contraction& contraction, Choices& choices) {
  if (contraction.row < 0) return false;
  const Stage& first = schedule.stages[0];
  std::vector<int> dimensions = row_dimensions(schedule, contraction);
  const auto all = std::ssize(dimensions);
  dimensions.resize(choices.number("flatten", {0, all > 1 ? all : 0}, [&] {
    return preferred_flattening(schedule, contraction, dimensions);
  }));
  if (dimensions.empty()) dimensions = {first.position_of(contraction.row)};
  const bool is_contiguous = contiguous_count(schedule, dimensions) == std::ssize(dimensions);
  int inner = dimensions[0];
  contraction.row = first.loops[inner];
  for (const int d : std::span(dimensions).subspan(1)) {
    for (Stage& stage : schedule.stages) {
      stage.pattern.flatten(stage.loops[d], stage.loops[inner]);
      stage.loops.erase(stage.loops.begin() + d);
    }
    schedule.shape.erase(schedule.shape.begin() + d);
    --inner;
    schedule.shape[inner] = first.extent(inner);
  }
  return choices.flag("transpose_results", true, [&] {
    return is_contiguous && estimate(first.extent(inner)) >= kFewestTransposedRows;
  });
}

// Columns that run along the sum are transposed as they are packed, but such rows are read in
// place. So where both factors do, the smaller should give the columns, if it fills its vectors.
bool is_cheaper_transposed(const Stage& stage, const Contraction& contraction,
                           const Target& target) {
  const Op& op = stage.op();
  const BodyPart row_factor(op.body(), contraction.row_factor);
  const BodyPart column_factor(op.body(), contraction.column_factor);
  const auto is_row = [&](int loop) {
    return row_factor.uses(op.loops[loop]) && !column_factor.uses(op.loops[loop]) && loop < op.rank;
  };
  if (std::ranges::count_if(stage.loops, is_row) != 1 || contraction.row < 0 ||
      !row_factor.runs_along(op.loops.back()) || !column_factor.runs_along(op.loops.back()))
    return false;
  const std::int64_t rows = stage.pattern.extent(contraction.row).as_constant().value_or(0);
  const std::int64_t padded = (rows + target.lanes() - 1) / target.lanes() * target.lanes();
  // The totals have to be transposed instead, which takes little beside a long sum.
  const double shortest = std::min(estimate(stage.pattern.extent(contraction.column)),
                                   estimate(extents(op.reduced_loops())));
  return rows > 2 * kBlockRows && rows <= kMostSwappedRows && 8 * rows >= 7 * padded &&
         shortest >= 4 * static_cast<double>(rows);
}

std::optional<Contraction> find_contraction(ScheduledGroup& schedule, const Target& target,
                                            Choices& choices) {
  std::vector<Stage>& stages = schedule.stages;
  Stage& first = stages[0];
  if (!ends_in_epilogue(stages, schedule.shared_count())) return std::nullopt;
  auto contraction = as_contraction(first.op(), first.pattern.extents());
  if (!contraction || !contraction->has_blocks(target)) return std::nullopt;
  if (choices.flag("swap", !target.chip && contraction->row >= 0,
                   [&] { return is_cheaper_transposed(first, *contraction, target); })) {
    std::swap(contraction->row, contraction->column);
    std::swap(contraction->row_factor, contraction->column_factor);
  }
  const bool has_contiguous_rows = !target.chip && choose_rows(schedule, *contraction, choices);
  const int shared = schedule.shared_count();
  contraction->row = first.position_of(contraction->row);
  contraction->column = first.position_of(contraction->column);
  first.depth.assign(first.loops.begin() + shared, first.loops.end());
  first.loops.resize(shared);
  set_epilogue_lanes(stages, has_contiguous_rows ? contraction->row : contraction->column);
  return contraction;
}

}  // namespace

int Stage::parallel_count() const {
  return static_cast<int>(std::ranges::count_if(loops, [&](int loop) { return loop < op().rank; }));
}

int Stage::position_of(int loop) const {
  const auto found = std::ranges::find(loops, loop);
  return found == loops.end() ? -1 : static_cast<int>(found - loops.begin());
}

Vals Stage::totals() const {
  if (op().code == Opcode::generic || op().code == Opcode::scatter) return {};
  return op().code == Opcode::scan ? op().body().args : op().results;
}

bool Stage::reads_own_point(const Access& access, const Stage& producer) const {
  return producer.is_elementwise() && access.in_body && access.unproven.empty() &&
         have_same_loops(producer, *this) &&
         translate(producer.pattern.store().offset, producer, *this) ==
             translate(access.offset, *this, *this);
}

ScheduledGroup::ScheduledGroup(const Op& group, const Prover& prover, const Target& target,
                               Choices& choices)
    : group(group) {
  for (const Op* member : group.body().ops) stages.push_back({AccessPattern(*member, prover)});
  order_loops(stages);
  if (find_attention(*this)) return;
  shape = merge_contiguous_loops(stages);
  contraction = find_contraction(*this, target, choices);
  if (!contraction) {
    choose_vector_loops(stages, target, choices);
    choose_transposed_reads(*this, choices);
  }
  form_nests(*this);
}

const Stage& ScheduledGroup::heaviest() const { return heaviest_of(stages); }

bool ScheduledGroup::reads(Val tensor) const {
  return std::ranges::any_of(stages, [&](const Stage& stage) {
    return std::ranges::count(stage.pattern.reads(), tensor, &Access::tensor) > 0;
  });
}

const Stage* ScheduledGroup::producer_of(Val tensor) const {
  const auto found =
      std::ranges::find(stages, tensor->def, [](const Stage& stage) { return &stage.op(); });
  return found == stages.end() ? nullptr : &*found;
}

std::string Nest::describe() const {
  std::vector<std::string> names;
  for (const Stage* stage : stages) {
    const Op& op = stage->op();
    if (op.code == Opcode::reduce && stage->depth.empty()) {
      names.push_back(fmt::format("reduce {}", name_of(merging(op.combiners[0]))));
    } else {
      names.emplace_back(op.code == Opcode::reduce ? "contraction" : name_of(op.code));
    }
  }
  return fmt::format("{}", fmt::join(names, " + "));
}

std::string ScheduledGroup::describe_nests(bool marks_scalar_loops) const {
  std::vector<std::string> parts;
  for (const Nest& nest : nests) {
    const bool is_slow = marks_scalar_loops && nest.lane < 0 &&
                         points(nest.stages[0]->op()) >= points(heaviest().op()) &&
                         points(nest.stages[0]->op()) > kShortLoop;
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
      loops += (starts_reduction ? "; "
                : loops.empty()  ? ""
                                 : ", ") +
               print(first.pattern.extent(loop));
    };
    for (int p = 0; p < std::ssize(first.loops); ++p) add(first.loops[p], p == nest.parallel_count);
    for (const int loop : first.depth) add(loop, loop == first.depth[0]);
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
