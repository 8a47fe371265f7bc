// A workgroup's block of accumulators, in registers, and the products of tiles that are added to
// it.
//
// Each thread holds the accumulators at a few rows times a few columns. With matrix instructions
// those are its elements of some fragments. Without, the threads form a 16 by 16 grid.
#pragma once

#include <initializer_list>
#include <optional>

#include "gpu/tiles.h"

namespace kiln::gpu {

// The type in which matrix instructions take the operands, which it holds exactly, if they are
// used.
std::optional<DType> choose_matrix_type(const Job& job, std::initializer_list<ir::Val> operands);

struct BlockShape {
  int rows = 0;
  int columns = 0;
  bool uses_matrices = false;
  int subgroups_down = 1;  // with matrix instructions
  int subgroups_across = 1;

  int threads(const Chip& chip) const;

  // A tile of an operand, padded for the way in which this block reads it.
  TileShape tile(const Chip& chip, DType type, int lines, int steps, bool is_along_steps) const;

  // The shared memory that `Multiplier::hand_out` needs at least.
  int band_bytes(DType type, bool are_rows_along_steps) const;
};

class Multiplier {
 public:
  // The shapes of the tiles decide which thread has which accumulator.
  Multiplier(ThreadWriter& writer, const BlockShape& shape, const TileShape& first,
             const TileShape& second, ir::Opcode combiner = ir::Opcode::fma);

  // Of this thread. Its accumulators are listed by row.
  std::vector<ir::Expr> rows;
  std::vector<ir::Expr> columns;

  // The masks that lead to the other threads of a row, if the block is one subgroup across.
  std::vector<int> row_mates;

  ir::Vals zeros(DType type) const;
  ir::Vals add_product(ir::Vals accumulators, const Tile& first, const Tile& second) const;

  // With matrix instructions, the accumulators of another block can be the first operand as they
  // lie.
  ir::Vals add_product(ir::Vals accumulators, const ir::Vals& first, const Tile& second) const;

  // Stores `values`, which are laid out as accumulators, for this thread's rows [first, first +
  // count).
  void store(const ir::Vals& values, const Tile& tile, int first, int count) const;

  // Passes the accumulators through about `bytes` of shared memory, so that `take` gets them in
  // runs that adjacent threads can store together. It waits first until all are done with their
  // tiles.
  using Take = std::function<void(const ThreadWriter::Spot&, ir::Val run)>;
  void hand_out(const ir::Vals& accumulators, int bytes, int width, const Take& take) const;

 private:
  using Fragments = std::function<ir::Val(int number, int step)>;

  void lay_out_fragments();
  void lay_out_grid(const TileShape& first, const TileShape& second);
  std::size_t slot_of(int down, int across, int element, std::size_t in_row) const;
  ir::Val load_fragment(const Tile& tile, const ir::Expr& line, int step) const;
  ir::Vals multiply_fragments(ir::Vals accumulators, const Fragments& first,
                              const Tile& second) const;
  std::vector<ir::Vals> load_lines(const Tile& tile, const std::vector<ir::Expr>& lines,
                                   const ir::Expr& step) const;

  ThreadWriter& w_;
  BlockShape shape_;
  Fragment fragment_;
  ir::Opcode combiner_;
  int run_ = 1;   // of consecutive columns
  int band_ = 0;  // rows of the block, in which every thread has the same number
  ir::Expr lane_;
  ir::Expr first_row_;  // of this subgroup's first fragment
  ir::Expr first_column_;
  ir::Expr row_in_fragment_;
  ir::Expr column_in_fragment_;
};

}  // namespace kiln::gpu
