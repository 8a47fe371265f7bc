#include "gpu/lower/tile_plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "gpu/alignment.h"
#include "gpu/choose/constants.h"
#include "ir/bounds.h"
#include "ir/combiner.h"
#include "passes/tile/attributes.h"

namespace kiln::gpu {

using namespace ir;

namespace {

// Beyond the largest block, the exact bound does not matter.
int bound_of(const Expr& extent) {
  return static_cast<int>(
      std::clamp<std::int64_t>(range(extent).high, 1, 2 * kWidestWarpgroupBlock));
}

void check_blocks(const Blocks& blocks, const Op& kernel, const Chip& chip) {
  expect(kernel.loops.size() == 1 && kernel.loops[0]->begin == 0 && kernel.body().args.empty(),
         kernel, "must have one loop, over tasks from 0, and take one task at a time");
  expect(!blocks.uses_matrices || chip.instruction_for(blocks.type, blocks.uses_warpgroups), kernel,
         fmt::format("has no matrix instructions for {}", name_of(blocks.type)));
  const auto fits = [](unsigned count, int most) {
    return std::has_single_bit(count) && std::cmp_less_equal(count, most);
  };
  if (blocks.uses_warpgroups) {
    expect(blocks.uses_matrices &&
               (blocks.rows == kWarpgroupRows || blocks.rows == kLargestBlock) &&
               blocks.band() == blocks.rows && blocks.subgroups_across == 1 &&
               blocks.stages <= kMostWarpgroupStages,
           kernel, "has rows, subgroups or stages that no warpgroup allows");
    return;
  }
  expect(!blocks.has_producer && !blocks.is_persistent, kernel,
         "needs warpgroups for a producer, or to persist");
  const int subgroups = blocks.uses_matrices ? kSubgroupsInBlock : 1;
  expect(fits(blocks.rows, kLargestBlock) && blocks.stages <= kMostStages &&
             fits(blocks.subgroups_down, std::min(blocks.rows / kSmallestBlock, subgroups)) &&
             fits(blocks.subgroups_across, subgroups / blocks.subgroups_down),
         kernel, "has rows, subgroups or stages that no schedule allows");
}

// Steps past the end would add +0, which shows if the sum can start from -0.
bool could_lose_minus_zero(const Op& contract, const Op& owner) {
  Val start = contract.operands[2];
  const Region& body = owner.body();
  if (body.args == Vals{start} && body.yields == contract.results) start = owner.operands[0];
  const Scalar minus_zero = identity(Opcode::add, start->element());
  return is_float(start->element()) &&
         (!start->is(Opcode::generic) ||
          start->def->body().yields[0]->as_constant().value_or(minus_zero) == minus_zero);
}

}  // namespace

TilePlan::TilePlan(const Op& kernel, const Chip& chip)
    : blocks(passes::from_attributes<Blocks>(kernel)), chip_(chip) {
  check_blocks(blocks, kernel, chip);
  std::vector<const Op*> owners{&kernel};
  walk(kernel.body(), [&](const Op& op) {
    const auto is_held = [&](Val used) { return held.contains(used); };
    if (op.code == Opcode::generic && std::ranges::none_of(captures(op), is_held)) return;
    const bool has_region = op.code == Opcode::for_loop || op.code == Opcode::if_else;
    if (has_region) owners.push_back(&op);
    for (const Vals& values : {op.results, has_region ? op.body().args : Vals()})
      std::ranges::copy_if(values, std::inserter(held, held.end()),
                           [](Val v) { return v->type.is_tensor; });
  });
  for (const Op* owner : owners) {
    if (owner->code == Opcode::for_loop) find_pipeline(*owner);
    for (const Op* op : owner->body().ops) {
      if (op->code == Opcode::contract) place_operands(*op, *owner);
    }
  }
}

int TilePlan::padded_columns(const Shape& shape, const Op& op) const {
  const unsigned columns = shape.size() == 2 ? bound_of(shape[1]) : 1;
  const unsigned widest = blocks.uses_warpgroups ? kWidestWarpgroupBlock : kLargestBlock;
  expect(shape.size() <= 2 && columns <= widest &&
             (shape.empty() || bound_of(shape[0]) <= blocks.rows),
         op, fmt::format("must be at most {} by {}", blocks.rows, widest));
  return std::max(static_cast<int>(std::bit_ceil(columns)), blocks.narrowest(chip_));
}

// A loop fills lazy operands ahead if it can compute them from its index alone.
void TilePlan::find_pipeline(const Op& loop) {
  const Region& body = loop.body();
  const auto late = with_dependents({body.args.begin(), body.args.end()}, body);
  const auto is_late = [&](Val tile) {
    const auto needs_threads = [&](const Op* op) {
      return std::ranges::any_of(op->results, [&](Val result) { return held.contains(result); });
    };
    return !held.contains(tile) &&
           (late.contains(tile) ||
            std::ranges::any_of(backward_slice(body, tile).ops, needs_threads));
  };
  std::vector<const Op*> contracts;
  for (const Op* op : body.ops) {
    if (op->code != Opcode::contract) continue;
    if (is_late(op->operands[0]) || is_late(op->operands[1])) return;
    contracts.push_back(op);
  }
  if (loop.step == 1 && std::ssize(contracts) * blocks.stages > 1)
    pipelines[&loop] = std::move(contracts);
}

void TilePlan::place_operands(const Op& contract, const Op& owner) {
  const Val a = contract.operands[0];
  const Val b = contract.operands[1];
  expect(a->element() == (!blocks.uses_matrices   ? blocks.type
                          : is_float(blocks.type) ? f32
                                                  : i32),
         contract, fmt::format("cannot take operands of {}", name_of(blocks.type)));
  expect(!held.contains(b), contract, "cannot take its second operand from registers");
  const bool is_chained = held.contains(a);
  expect(!is_chained || !blocks.uses_matrices ||
             (size_of(blocks.type) >= 2 && (blocks.chains(chip_) || !blocks.uses_warpgroups)),
         contract, fmt::format("cannot take {} from registers", name_of(blocks.type)));
  const int columns = padded_columns(contract.result()->type.shape, contract);
  const Expr& extent = a->type.shape[1];
  const int padded_steps = padded_columns(a->type.shape, contract);
  const int unit = blocks.least_steps(chip_);
  const int steps = is_chained ? padded_steps : (bound_of(extent) + unit - 1) / unit * unit;

  const auto place = [&](Val tile, int lines, const Runs& runs, bool is_transposed) {
    const Expr& along = tile->type.shape[runs.is_along_lines == is_transposed ? 1 : 0];
    const SharedOperand operand{tile,
                                blocks.tile(chip_, lines, steps, runs),
                                shared_size,
                                run_within(along, std::min(runs.width, blocks.widest())),
                                is_transposed,
                                pipelines.contains(&owner) && !held.contains(tile) &&
                                    std::ranges::count(owner.body().ops, tile->def) > 0};
    shared_size += operand.shape.size() * (operand.is_streamed ? blocks.stages : 1);
    expect(shared_size * size_of(blocks.type) <= chip_.shared_bytes, contract,
           "needs more shared memory than there is");
    return operand;
  };
  auto& [first, second] = operands[&contract];
  first = is_chained && blocks.chains(chip_)
              ? SharedOperand{a}
              : place(a, blocks.rows, is_chained ? Runs() : blocks.a, false);
  first.pads_with_minus_zero = extent != steps && could_lose_minus_zero(contract, owner);
  expect(first.shape.lines == 0 || steps % unit == 0, contract,
         fmt::format("needs {} steps at least", unit));
  second = place(b, columns, is_chained ? blocks.chained_b : blocks.b, !contract.is_transposed);
  if (!blocks.uses_matrices && !second.shape.is_along_lines)
    second.shape.interleaving = blocks.grid_run(columns, /*is_along_lines=*/true);
}

void expect(bool holds, const Op& op, std::string_view rule) {
  if (holds) return;
  throw Error(Error::Kind::program, fmt::format("on a GPU, this '{}' {}", name_of(op.code), rule),
              op.location.source());
}

int run_within(const Expr& extent, int wanted) {
  const unsigned width = std::clamp(wanted, 1, kWidestRun);
  return static_cast<int>(std::min<std::int64_t>(std::bit_floor(width), alignment_of(extent)));
}

}  // namespace kiln::gpu
