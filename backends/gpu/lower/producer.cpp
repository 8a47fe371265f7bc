#include "gpu/lower/producer.h"

#include <algorithm>

#include "ir/bounds.h"

namespace kiln::gpu {

using namespace ir;

std::optional<Producer> Producer::plan(ThreadWriter& writer, const Op& kernel,
                                       const TilePlan& tiles) {
  if (!tiles.blocks.has_producer || tiles.pipelines.size() != 1) return {};
  const auto& [loop, contracts] = *tiles.pipelines.begin();
  if (contracts.size() != tiles.operands.size() || contracts.size() > 2 ||
      std::ranges::count(kernel.body().ops, loop) == 0)
    return {};
  Producer producer(writer, tiles.blocks, *loop);
  for (const Op* contract : contracts) {
    std::vector<Stream>& streams = producer.turns_.emplace_back();
    for (const SharedOperand& operand : tiles.operands.at(contract)) {
      producer.leaves_operands_ |= !operand.is_streamed && !tiles.held.contains(operand.tile);
      if (!operand.is_streamed) continue;
      const std::optional<Box> box = box_of(operand);
      if (!box) return {};
      streams.push_back({&operand, *box});
    }
  }
  return producer.find_needs(kernel) ? std::optional(producer) : std::nullopt;
}

// False if the boxes depend on tiles.
bool Producer::find_needs(const Op& kernel) {
  in_loop_.ops = loop_->body().ops;
  before_loop_.ops = kernel.body().ops;
  const auto need = [&](Val value) {
    in_loop_.yields.push_back(value);
    before_loop_.yields.push_back(value);
  };
  for (const std::vector<Stream>& streams : turns_) {
    for (const Stream& stream : streams) {
      for (const Box::Axis& axis : stream.box.axes) axis.coordinate.for_each_value(need);
    }
  }
  loop_->loops[0]->begin.for_each_value(need);
  loop_->loops[0]->end.for_each_value(need);
  keep_needed_ops(in_loop_, [](const Op&) { return false; });
  for (const Op* op : in_loop_.ops) for_each_use(*op, need);
  keep_needed_ops(before_loop_, [](const Op&) { return false; });
  bool is_scalar = true;
  for (Region* region : {&in_loop_, &before_loop_}) {
    region->yields.clear();
    walk(*region,
         [&](const Op& op) { is_scalar &= !op.results.empty() && !op.result()->type.is_tensor; });
  }
  return is_scalar;
}

void Producer::resume(Val position) {
  first_position_ = w_->b.named(mod(position, 2 * blocks_->stages));
}

Expr Producer::position(const Expr& iteration) {
  return w_->b.named(mod(first_position_ + max(iteration - w_->map(loop_->loops[0]->begin), 0),
                         2 * blocks_->stages));
}

Expr Producer::position_after() { return position(w_->map(loop_->loops[0]->end)); }

Expr Producer::stage(const Expr& iteration) {
  return w_->b.named(mod(position(iteration), blocks_->stages));
}

Expr Producer::signal(int turn, bool is_full, const Expr& position) {
  return w_->b.named(mod(position, blocks_->stages)) +
         (2 * turn + (is_full ? 0 : 1)) * blocks_->stages;
}

void Producer::write(Val shared, const ForEachTask& for_each_task) {
  Builder& b = w_->b;
  Op op{.code = Opcode::producer};
  for (std::size_t turn = 0; turn < turns_.size(); ++turn) {
    op.axes.insert(op.axes.end(), blocks_->stages, 1);
    op.axes.insert(op.axes.end(), blocks_->stages, blocks_->subgroups_down);
  }
  b.add_region(op, {}, [&] {
    for_each_task([&] {
      w_->inline_region(before_loop_);
      const Val loop = loop_->loops[0];
      b.for_loop(w_->map(loop->begin), w_->map(loop->end), 1, {},
                 [&](Val index, std::span<const Val>) {
                   w_->bind(loop, index);
                   w_->inline_region(in_loop_);
                   for (int turn = 0; turn < std::ssize(turns_); ++turn) fill(turn, shared, index);
                   return Vals();
                 });
    });
    return Vals();
  });
  b.append(std::move(op), {});
}

void Producer::fill(int turn, Val shared, const Expr& iteration) {
  Builder& b = w_->b;
  const Expr at = position(iteration);
  int bytes = 0;
  for (const Stream& stream : turns_[turn]) bytes += stream.operand->shape.bytes();
  // A signal starts as if it had just left an odd phase, so the first round does not wait.
  b.append({.code = Opcode::await,
            .indices = {signal(turn, false, at), 1 - floordiv(at, blocks_->stages)}},
           {});
  b.append({.code = Opcode::arrive, .indices = {signal(turn, true, at), bytes}}, {});
  for (const auto& [operand, box] : turns_[turn]) {
    const TileShape& shape = operand->shape;
    for (int panel = 0; panel < shape.panels(); ++panel) {
      const Expr to = stage(iteration) * shape.size() +
                      (operand->start + panel * shape.rows() * shape.panel_columns());
      Op copy{.code = Opcode::bulk_copy,
              .operands = {shared, w_->map(box.buffer)},
              .indices = {to, signal(turn, true, at), box.offset},
              .axes = {shape.panel_columns(), shape.rows()}};
      copy.axes.resize(box.axes.size(), 1);
      for (std::size_t d = 0; d < box.axes.size(); ++d) {
        // A tensor map cannot be empty, so the box steps past what stands in for such a one.
        const Expr is_empty = d < 2 ? 1 - min(max(box.axes[d].size, 0), 1) : 0;
        copy.indices.push_back(w_->map(box.axes[d].coordinate) +
                               (is_empty + (d == 0 ? panel : 0)) * copy.axes[d]);
      }
      for (const Box::Axis& axis : box.axes) copy.indices.push_back(axis.size);
      for (const Box::Axis& axis : box.axes) copy.indices.push_back(axis.stride);
      b.append(std::move(copy), {});
    }
  }
}

void Producer::await(int turn, const Expr& iteration) {
  const Expr at = position(iteration);
  w_->b.append(
      {.code = Opcode::await, .indices = {signal(turn, true, at), floordiv(at, blocks_->stages)}},
      {});
}

void Producer::arrive_at_empty(int turn, const Expr& position, Val guard) {
  const Val is_first = w_->less(mod(w_->thread, w_->chip.subgroup), 1);
  w_->b.append({.code = Opcode::arrive,
                .operands = {w_->both(is_first, guard)},
                .indices = {signal(turn, false, position), 0}},
               {});
}

void Producer::release(int turn, const Expr& iteration) {
  arrive_at_empty(turn, position(iteration), w_->always());
}

void Producer::release_before(int turn, const Expr& iteration) {
  arrive_at_empty(turn, position(iteration) + (blocks_->stages - 1),
                  w_->less(w_->map(loop_->loops[0]->begin), iteration));
}

}  // namespace kiln::gpu
