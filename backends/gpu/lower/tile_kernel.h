// Lowers a kernel on tiles. tile_plan.h says where each tile lives.
#pragma once

#include <functional>
#include <optional>
#include <unordered_map>

#include "gpu/lower/multiplier.h"
#include "gpu/lower/producer.h"
#include "gpu/lower/tile_plan.h"

namespace kiln::gpu {

class TileKernelWriter : public ThreadWriter {
 public:
  TileKernelWriter(ir::Builder& builder, const Chip& chip, const ir::Op& kernel)
      : ThreadWriter(builder, chip),
        kernel_(kernel),
        plan_(kernel, chip),
        filler_(*this),
        producer_(Producer::plan(*this, kernel, plan_)) {}

  void write(ir::Rewriter& outer);

 private:
  void for_each_task(const ir::Vals& workgroups, const std::function<void()>& body);
  ir::Vals rewrite(const ir::Op& op) override;

  // ---- Bodies ----

  ir::Vals rewrite_scalar(const ir::Op& op);
  ir::Val compute_in(const ir::Op& nest, const ir::Region& body);
  ir::Val read(const ir::Op& op) override;
  bool is_shared_by_lanes(ir::Val guard);
  Guard guard_of(const ir::Op& op, std::size_t position);
  ir::Expr extent_of(const ir::Expr& size);

  // ---- Registers ----

  Multiplier spread_of(const ir::Shape& shape, const ir::Op& op);
  ir::Vals registers_of(ir::Val tile);
  ir::Val held_operand(const ir::Op& nest, int rank) const;
  ir::Val read_registers(const ir::Op& op);
  ir::Vals are_inside(const std::vector<ir::Expr>& lines, const ir::Expr& size);
  void for_each_point(const ir::Op& nest, int rank, ir::Val like,
                      const std::function<void(ir::Val)>& visit);
  ir::Vals compute_points(const ir::Op& nest);
  // Of the threads that have the same row.
  ir::Val is_first_in_row() { return less(spread_of({}, kernel_).columns[0], 1); }

  ir::Vals reduce(const ir::Op& op);
  ir::Vals reduce_in_order(const ir::Op& op, const ir::Vals& initial);

  // ---- Stores ----

  void store_tile(const ir::Op& op);

  // ---- Control flow ----

  ir::Vals flattened(std::span<const ir::Val> values);
  ir::Vals unflatten(const ir::Vals& values, std::span<const ir::Val> all, const ir::Op& op);
  ir::Vals write_body(const ir::Op& op);
  ir::Vals write_branch(const ir::Op& op);
  ir::Vals write_loop(const ir::Op& op);
  bool overlaps_products(const ir::Op* loop) const;

  // ---- Operands ----

  void free_shared_memory();
  Tile tile_of(const SharedOperand& operand, const ir::Expr& iteration);
  void start_filling(const SharedOperand& operand, const ir::Expr& iteration, ir::Val exists);
  void fill_now(const ir::Op& contract);
  void fill_ahead(const ir::Op& loop, const ir::Expr& iteration, int turn);
  int lead_of(const ir::Op& loop) const;
  void start_pipeline(const ir::Op& loop);
  ir::Vals padded(ir::Val tile, const ir::Op& contract);
  ir::Vals contract(const ir::Op& op);

  const ir::Op& kernel_;
  const TilePlan plan_;
  const Blocks& blocks_ = plan_.blocks;
  TileFiller filler_;
  std::optional<Producer> producer_;
  ir::Val shared_ = nullptr;
  bool is_shared_memory_free_ = true;
  std::unordered_map<ir::Val, ir::Vals> registers_;  // by tile, row after row
  const ir::Op* owner_ = nullptr;                    // the innermost `for` or `if` around the tiles

  // The point that is being computed: one of this thread's, or an element of a tile that has come
  // through shared memory.
  const ir::Op* nest_ = nullptr;
  std::size_t points_ = 0;
  std::size_t point_ = 0;
  std::size_t row_ = 0;
  ir::Val handed_ = nullptr;
  ir::Val element_ = nullptr;
};

}  // namespace kiln::gpu
