#include "cpu/choose/rows.h"

#include <algorithm>

#include "analysis/cost.h"
#include "cpu/choose/constants.h"
#include "cpu/choose/product_cost.h"

namespace kiln::cpu {
namespace {

using namespace ir;
using namespace analysis;
using namespace passes;

// Whether the results of the group move by `stride` for each step along `dimension`.
bool results_step_by(const ScheduledGroup& schedule, int dimension, const Expr& stride) {
  return std::ranges::all_of(schedule.group.body().yields, [&](Val result) {
    const Stage& stage = *schedule.producer_of(result);
    return stage.pattern.stride(stage.pattern.store(), stage.loops[dimension]) == stride;
  });
}

// The shared dimensions that only the row operand has, such as an image's height and width, with
// the fastest first.
std::vector<int> row_dimensions(const ScheduledGroup& schedule, const Contraction& contraction) {
  const Stage& first = schedule.stages[0];
  const BodyPart rows(first.op().body(), contraction.row_operand);
  const BodyPart columns(first.op().body(), contraction.column_operand);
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
  const BodyPart rows(first.op().body(), contraction.row_operand);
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
  // Flattened rows have a stride only where they are contiguous.
  return choices.flag("transpose_results", is_contiguous || dimensions.size() == 1, [&] {
    return is_contiguous && estimate(first.extent(inner)) >= kFewestTransposedRows;
  });
}

Contraction swapped(const Contraction& contraction) {
  return {contraction.column_operand, contraction.row_operand, contraction.column, contraction.row};
}

// Where the rows are one loop of a known length, and no weights are packed for the columns already.
bool is_cheaper_swapped(const ScheduledGroup& schedule, const Target& target) {
  const Stage& stage = schedule.stages[0];
  const Contraction& contraction = *schedule.contraction;
  const Op* weights = BodyPart(stage.op().body(), contraction.column_operand).largest_read();
  const std::vector<int> rows = row_dimensions(schedule, contraction);
  if ((rows.size() != 1 && preferred_flattening(schedule, contraction, rows) > 0) ||
      (weights && weights->panel_width > 0) || !stage.pattern.extent(contraction.row).as_constant())
    return false;
  return ProductCost(stage, swapped(contraction), target).total() * kGainToSwap <
         ProductCost(stage, contraction, target).total();
}

}  // namespace

void choose_rows_and_columns(ScheduledGroup& schedule, const Target& target, Choices& choices) {
  Contraction& contraction = *schedule.contraction;
  if (choices.flag("swap", contraction.row >= 0,
                   [&] { return is_cheaper_swapped(schedule, target); }))
    contraction = swapped(contraction);
  schedule.form_epilogue(choose_rows(schedule, contraction, choices));
}

}  // namespace kiln::cpu
