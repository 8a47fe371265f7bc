#include "cpu/choose/rows.h"

#include <algorithm>

#include "analysis/cost.h"
#include "cpu/choose/constants.h"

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

// Columns that run along the sum are transposed as they are packed, but such rows are read in
// place. So where both operands do, the smaller should give the columns, if it fills its vectors.
bool is_cheaper_transposed(const Stage& stage, const Contraction& contraction,
                           const Target& target) {
  const Op& op = stage.op();
  const BodyPart row_operand(op.body(), contraction.row_operand);
  const BodyPart column_operand(op.body(), contraction.column_operand);
  const auto is_row = [&](int loop) {
    return row_operand.uses(op.loops[loop]) && !column_operand.uses(op.loops[loop]) &&
           loop < op.rank;
  };
  if (std::ranges::count_if(stage.loops, is_row) != 1 || contraction.row < 0 ||
      !row_operand.runs_along(op.loops.back()) || !column_operand.runs_along(op.loops.back()))
    return false;
  const std::int64_t rows = stage.pattern.extent(contraction.row).as_constant().value_or(0);
  const std::int64_t padded = (rows + target.lanes() - 1) / target.lanes() * target.lanes();
  // The accumulators have to be transposed instead, which takes little beside a long sum.
  const double shortest = std::min(estimate(stage.pattern.extent(contraction.column)),
                                   estimate(extents(op.reduced_loops())));
  return rows > 2 * kBlockRows && rows <= kMostSwappedRows && 8 * rows >= 7 * padded &&
         shortest >= 4 * static_cast<double>(rows);
}

}  // namespace

void choose_rows_and_columns(ScheduledGroup& schedule, const Target& target, Choices& choices) {
  Contraction& contraction = *schedule.contraction;
  if (choices.flag("swap", contraction.row >= 0, [&] {
        return is_cheaper_transposed(schedule.stages[0], contraction, target);
      })) {
    std::swap(contraction.row, contraction.column);
    std::swap(contraction.row_operand, contraction.column_operand);
  }
  schedule.form_epilogue(choose_rows(schedule, contraction, choices));
}

}  // namespace kiln::cpu
