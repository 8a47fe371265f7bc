// A loop fills its operands ahead by one rule. At each `contract`:
//
//   wait for its operands, and for all to be done with those of the last one
//   start refilling those, for the iteration that uses them next
//   multiply
//
// With one `contract` and several stages, that is the pipeline of a matrix product. With two and
// one stage it is flash attention's, which fetches values while it scores, and keys while it sums.
//
// A producer, where there is one, fills them instead: see producer.h.
#include <algorithm>

#include "gpu/lower/tile_kernel.h"
#include "ir/bounds.h"
#include "passes/tile/attributes.h"

namespace kiln::gpu {

using namespace ir;

// Whether a product may still be in flight when the next starts, as only that needs its results.
bool TileKernelWriter::overlaps_products(const Op* loop) const {
  if (!producer_ || loop != &producer_->loop() || plan_.pipelines.at(loop).size() > 1 ||
      blocks_.stages < 2)
    return false;
  const Op& contract = *plan_.pipelines.at(loop)[0];
  const Region& body = loop->body();
  const auto is_aside = [&](const Op* op) {
    return op == &contract || (!op->results.empty() && !plan_.held.contains(op->result()));
  };
  return body.args == Vals{contract.operands[2]} && body.yields == contract.results &&
         std::ranges::all_of(body.ops, is_aside);
}

// Waits until no thread reads it, and no copy writes it.
void TileKernelWriter::free_shared_memory() {
  if (!std::exchange(is_shared_memory_free_, false) || owner_) b.barrier(0);
}

Tile TileKernelWriter::tile_of(const SharedOperand& operand, const Expr& iteration) {
  const Expr stage = !operand.is_streamed ? 0
                     : producer_          ? producer_->stage(iteration)
                                          : b.named(mod(iteration, blocks_.stages));
  return {operand.shape, shared_, operand.start + stage * operand.shape.size()};
}

void TileKernelWriter::start_filling(const SharedOperand& operand, const Expr& iteration,
                                     Val exists) {
  const Op& nest = *operand.tile->def;
  const Val line = nest.loops[operand.is_transposed ? 1 : 0];
  const Val step = nest.loops[operand.is_transposed ? 0 : 1];
  const auto element = [&](const Expr& at_line, const Expr& at_step) {
    place(line, at_line);
    place(step, at_step);
    return compute_in(nest, nest.body());
  };
  filler_.start(tile_of(operand, iteration),
                {operand.width, extent_of(line->end), extent_of(step->end), exists, element,
                 operand.pads_with_minus_zero});
  activate(always());
}

// Fills the lazy operands that no pipeline streams.
void TileKernelWriter::fill_now(const Op& contract) {
  for (const SharedOperand& operand : plan_.operands.at(&contract)) {
    if (!operand.is_streamed && !plan_.held.contains(operand.tile))
      start_filling(operand, 0, always());
  }
  filler_.finish();
}

// Starts on the operands of the contract that is number `turn` from the start of `iteration`.
void TileKernelWriter::fill_ahead(const Op& loop, const Expr& iteration, int turn) {
  const std::vector<const Op*>& contracts = plan_.pipelines.at(&loop);
  const Expr later = iteration + turn / std::ssize(contracts);
  const Val exists = less(later, map(loop.loops[0]->end));
  if (exists == b.integer(i1, 0)) return;
  for (const SharedOperand& operand : plan_.operands.at(contracts[turn % contracts.size()])) {
    if (!operand.is_streamed) continue;
    const Region needed = backward_slice(loop.body(), operand.tile);
    const auto go_to = [&](const Expr& index) {
      bind_index(loop.loops[0], index);
      inline_region(needed);
    };
    reads = exists;
    go_to(later);
    start_filling(operand, later, exists);
    go_to(iteration);
  }
}

// The turns that are under way at once. Each is a batch of copies.
int TileKernelWriter::lead_of(const Op& loop) const {
  return static_cast<int>(plan_.pipelines.at(&loop).size()) * blocks_.stages - 1;
}

void TileKernelWriter::start_pipeline(const Op& loop) {
  if (producer_ && !producer_->leaves_operands()) return;
  free_shared_memory();
  for (const Op* contract : plan_.pipelines.at(&loop)) fill_now(*contract);
  if (producer_) return b.barrier(0);
  for (int turn = 0; turn < lead_of(loop); ++turn) {
    if (turn > 0) b.barrier(lead_of(loop));
    fill_ahead(loop, map(loop.loops[0]->begin), turn);
    filler_.finish();
  }
}

// An operand in registers, with -0 past its last step, as that changes no sum.
Vals TileKernelWriter::padded(Val tile, const Op& contract) {
  Vals values = registers_.at(tile);
  const Vals columns =
      are_inside(spread_of(tile->type.shape, contract).columns, tile->type.shape[1]);
  const Val nothing = b.constant(identity(Opcode::add, tile->element()));
  for (std::size_t k = 0; k < values.size(); ++k)
    values[k] = b.select(columns[k % columns.size()], values[k], nothing);
  return values;
}

Vals TileKernelWriter::contract(const Op& op) {
  const auto& [first, second] = plan_.operands.at(&op);
  const auto pipeline = plan_.pipelines.find(owner_);
  const bool is_pipelined = pipeline != plan_.pipelines.end();
  const bool is_direct = first.shape.lines == 0;
  const Expr iteration = owner_ ? map(Expr(owner_->loops[0])) : 0;
  if (!is_pipelined) free_shared_memory();
  if (plan_.held.contains(first.tile) && !is_direct) {
    if (is_pipelined && pipeline->second.size() == 1) b.barrier();
    Vals values = padded(first.tile, op);
    for (Val& value : values) value = b.cast(value, blocks_.type, /*is_signed=*/true);
    const Multiplier spread = spread_of(first.tile->type.shape, op);
    spread.store(values, tile_of(first, 0), 0, static_cast<int>(spread.rows.size()));
  }
  const int turn =
      is_pipelined
          ? static_cast<int>(std::ranges::find(pipeline->second, &op) - pipeline->second.begin())
          : 0;
  if (producer_) {
    producer_->await(turn, iteration);
  } else if (is_pipelined) {
    b.barrier(lead_of(*owner_) - 1);
    fill_ahead(*owner_, iteration, turn + lead_of(*owner_));
  } else {
    fill_now(op);
    b.barrier(0);
  }
  const Multiplier multiplier = spread_of(op.result()->type.shape, op);
  const Vals before = registers_of(op.operands[2]);
  const Vals held = is_direct ? padded(first.tile, op) : Vals();
  const Tile x = tile_of(first, iteration);
  const Tile y = tile_of(second, iteration);
  Vals after = blocks_.uses_warpgroups
                   ? multiplier.start_product(before, is_direct ? &held : nullptr, x, y)
               : is_direct ? multiplier.add_product(before, held, y)
                           : multiplier.add_product(before, x, y, op.combiners[0]);
  filler_.finish();
  if (overlaps_products(owner_)) {
    b.append({.code = Opcode::finish_mma, .indices = {1}}, {});
    producer_->release_before(turn, iteration);
  } else if (blocks_.uses_warpgroups) {
    after = multiplier.finish_product(after);
    if (producer_) producer_->release(turn, iteration);
  }
  return after;
}

}  // namespace kiln::gpu
