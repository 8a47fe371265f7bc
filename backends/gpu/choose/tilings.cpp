#include "gpu/choose/tilings.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/bounds.h"
#include "passes/tile/attributes.h"

namespace kiln::gpu {

using namespace ir;

namespace {

bool is_exact_in(Val value, DType type) {
  if (value->element() != (is_float(type) ? f32 : i32)) return false;
  if (type == f32) return true;
  if (!value->def || value->def->operands.empty()) return false;
  const DType source = value->def->operands[0]->element();
  if (size_of(type) == 1)
    return source == type && (value->is(Opcode::sext) || value->is(Opcode::fcast));
  const bool is_integer = value->is(Opcode::sitofp) || value->is(Opcode::uitofp);
  return (is_integer || value->is(Opcode::fcast)) && (source == type || size_of(source) == 1);
}

const MatrixInstruction* find_instruction(const Job& job, const Demands& demands,
                                          bool of_warpgroup) {
  const MatrixInstructions rows =
      of_warpgroup ? job.chip().warpgroup_instructions : job.chip().matrix_instructions;
  const auto row = std::ranges::find_if(rows, [&](const MatrixInstruction& instruction) {
    const DType type = instruction.type;
    const bool is_allowed =
        type == i8 ||
        (!job.options.strict_fp &&
         (size_of(type) == 2 || (type == f32 ? job.options.tf32 : job.options.fast_fp8)));
    return is_allowed && size_of(type) >= demands.least_bytes &&
           (!of_warpgroup || size_of(type) == 2 || demands.is_along_steps) &&
           std::ranges::all_of(demands.operands, [&](Val x) { return is_exact_in(x, type); });
  });
  return row == rows.end() || demands.operands.empty() ? nullptr : &*row;
}

}  // namespace

std::vector<passes::Tiling> plan_cases(
    const Job& job, const std::vector<Touches>& runs, const Expr& rows, bool plans_for_some_rows,
    const std::function<passes::Tiling(const Job&, double)>& plan) {
  std::vector<Job> variants = split_by_alignment(job, runs);
  std::vector<passes::Tiling> tilings;
  const auto serve_up_to = [&](int limit, int typical) {
    if (range(rows).low > limit || range(rows).high <= limit) return;
    const auto [fewer, more] = variants[0].split_at(rows, limit);
    tilings.push_back(plan(fewer, typical));
    variants[0].applies = more.applies;
  };
  serve_up_to(kFewRows, kFewRows);
  if (plans_for_some_rows) serve_up_to(kSomeRows, kMediumBlock);
  for (const Job& variant : variants) tilings.push_back(plan(variant, likely_size(rows)));
  return tilings;
}

Blocks choose_instructions(const Job& job, const Demands& demands) {
  passes::Choices& choices = job.choices();
  const MatrixInstruction* row = find_instruction(job, demands, false);
  if (!choices.flag("matrix_instructions", row != nullptr, [] { return true; }))
    return {.type = job.schedule.stages[0].op().result()->element()};
  const MatrixInstruction* wide = find_instruction(job, demands, true);
  if (!choices.flag("warpgroups", wide && demands.allows_warpgroups,
                    [&] { return demands.prefers_warpgroups; }))
    return {.type = row->type, .uses_matrices = true};
  return {.type = wide->type,
          .uses_matrices = true,
          .uses_warpgroups = true,
          .has_producer = choices.flag("producer", true, [] { return true; }),
          .is_persistent =
              choices.flag("persistent", true, [&] { return demands.prefers_persistence; })};
}

// A warpgroup stores from its registers, where four threads fill a sector with half as much.
int result_width(const Blocks& blocks, int widest) {
  widest = std::min(widest, kWidestResult);
  return blocks.uses_warpgroups && widest > 2 ? widest / 2 : widest;
}

int shared_bytes(const Chip& chip, const Blocks& blocks, bool is_preferred) {
  return (is_preferred ? chip.portable_shared_bytes : chip.shared_bytes) -
         (blocks.uses_warpgroups ? kSpareSharedBytes : 0);
}

passes::Tiling tiling_of(const Job& job, const Blocks& blocks, const std::string& sizes) {
  return {.variant = job.variant,
          .applies = job.applies,
          .multiples = job.multiples,
          .description = fmt::format("{}; {} in blocks of {}", job.schedule.describe_nests(false),
                                     blocks.uses_warpgroups ? "warpgroups"
                                     : blocks.uses_matrices ? "matrix instructions"
                                                            : "multiply-adds",
                                     sizes),
          .attributes = passes::to_attributes(blocks),
          .rows = blocks.rows};
}

}  // namespace kiln::gpu
