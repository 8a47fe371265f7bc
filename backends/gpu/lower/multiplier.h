// A workgroup's block of accumulators, in registers, and the products of tiles that are added to
// it.
//
// Each thread holds the accumulators at a few rows times a few columns. With matrix instructions
// those are its elements of some fragments. Without, the threads form a 16 by 16 grid.
#pragma once

#include "gpu/lower/tile_filler.h"

namespace kiln::gpu {

class Multiplier {
 public:
  Multiplier(ThreadWriter& writer, const Blocks& blocks, int columns);

  // Of this thread. Its accumulators are listed by row.
  std::vector<ir::Expr> rows;
  std::vector<ir::Expr> columns;

  // The masks that lead to the other threads of a row, if the block is one subgroup across.
  std::vector<int> row_mates;

  ir::Vals add_product(ir::Vals accumulators, const Tile& first, const Tile& second,
                       ir::Opcode combiner) const;

  // With matrix instructions, the accumulators of another block can be the first operand as they
  // lie.
  ir::Vals add_product(ir::Vals accumulators, const ir::Vals& first, const Tile& second) const;

  // For warpgroups. The first operand is `held` in registers, if there is such. The results are in
  // flight until `finish_product`.
  ir::Vals start_product(const ir::Vals& accumulators, const ir::Vals* held, const Tile& first,
                         const Tile& second) const;
  ir::Vals finish_product(const ir::Vals& accumulators) const;

  // Stores `values`, which are laid out as accumulators, for this thread's rows [first, first +
  // count).
  void store(const ir::Vals& values, const Tile& tile, int first, int count) const;

  // Passes the accumulators through about `bytes` of shared memory, so that `take` gets them in
  // runs that adjacent threads can store together. It waits first until all are done with their
  // tiles.
  using Take = std::function<void(const ThreadWriter::Spot&, ir::Val run)>;
  void hand_out(const ir::Vals& accumulators, int bytes, int width, const Take& take) const;

  // The same by shuffles among the threads of each row, which need no barrier.
  void hand_over(const ir::Vals& accumulators, int width, const Take& take) const;

 private:
  using Fragments = std::function<ir::Val(int number, int step)>;

  void lay_out_fragments();
  void lay_out_grid();
  std::size_t slot_of(int down, int across, int element, std::size_t in_row) const;
  ir::Vals elements_of(const ir::Vals& all, int down, int across, int count) const;
  ir::Val load_matrices(const Tile& tile, const ir::Expr& line, int step, bool is_second) const;
  ir::Val load_fragment(const Tile& tile, const ir::Expr& line, int step, bool is_second) const;
  ir::Val held_fragments(const ir::Vals& values, int down, int step, int steps) const;
  ir::Vals pass_through(ir::Op op, ir::Vals accumulators) const;
  ir::Vals multiply_fragments(ir::Vals accumulators, const Fragments& first,
                              const Tile& second) const;
  std::vector<ir::Vals> load_lines(const Tile& tile, const std::vector<ir::Expr>& lines,
                                   const ir::Expr& step) const;

  ThreadWriter& w_;
  const Blocks& blocks_;
  int width_;  // of the block
  const MatrixInstruction* instruction_ = nullptr;
  Fragment fragment_;  // of the accumulators
  bool interleaves_columns_ = false;
  int run_ = 1;  // of consecutive columns
  ir::Expr lane_;
  ir::Expr first_row_;  // of this subgroup's first fragment
  ir::Expr first_column_;
};

}  // namespace kiln::gpu
