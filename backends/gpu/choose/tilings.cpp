#include "gpu/choose/tilings.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/bounds.h"
#include "passes/tile/attributes.h"

namespace kiln::gpu {

using namespace ir;

namespace {

bool is_exact_in(Val value, DType type) {
  if (value->element() != f32 || !value->def || value->def->operands.empty()) return false;
  const DType source = value->def->operands[0]->element();
  const bool is_integer = value->is(Opcode::sitofp) || value->is(Opcode::uitofp);
  return (is_integer || value->is(Opcode::fcast)) && (source == type || size_of(source) == 1);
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

Blocks choose_instructions(const Job& job, std::initializer_list<Val> operands) {
  const std::span<const MatrixInstruction> rows = job.chip().matrix_instructions;
  const auto row = std::ranges::find_if(rows, [&](const MatrixInstruction& instruction) {
    return std::ranges::all_of(operands, [&](Val x) { return is_exact_in(x, instruction.type); });
  });
  const bool is_possible = row != rows.end() && operands.size() > 0 && !job.options.strict_fp;
  if (job.choices().flag("matrix_instructions", is_possible, [] { return true; }))
    return {.type = row->type, .uses_matrices = true};
  return {.type = job.schedule.stages[0].op().result()->element()};
}

passes::Tiling tiling_of(const Job& job, const Blocks& blocks, const std::string& sizes) {
  return {.variant = job.variant,
          .applies = job.applies,
          .multiples = job.multiples,
          .description =
              fmt::format("{}; {} in blocks of {}", job.schedule.describe_nests(false),
                          blocks.uses_matrices ? "matrix instructions" : "multiply-adds", sizes),
          .attributes = passes::to_attributes(blocks),
          .rows = blocks.rows};
}

}  // namespace kiln::gpu
