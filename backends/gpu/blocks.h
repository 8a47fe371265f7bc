// How a workgroup holds the tiles of a kernel. `tile` leaves this in the kernel's attributes, and
// `distribute` obeys it.
#pragma once

#include "gpu/chip.h"

namespace kiln::gpu {

// The shape of an operand in shared memory: a line is a row of the first operand or a column of the
// second, and a step goes along the sum. It keeps the orientation that it has in global memory.
struct TileShape {
  DType type = f32;
  int lines = 0;
  int steps = 0;
  bool is_along_lines = false;
  int padding = 0;  // elements; it puts the starts of successive rows in different banks

  // Where the threads of a grid have runs of this many lines but read them one by one, the lines
  // are reordered, so that adjacent threads read adjacent ones.
  int interleaving = 1;

  bool is_swizzled = false;  // in panels, as ir/threads.h has it, and with no padding

  // Bytes, along lines: of each 16 steps, the first two of every four come before the others.
  bool has_paired_steps = false;

  int rows() const { return is_along_lines ? steps : lines; }
  int columns() const { return is_along_lines ? lines : steps; }
  int panel_columns() const { return ir::kPanelBytes / size_of(type); }
  int panels() const { return (columns() + panel_columns() - 1) / panel_columns(); }
  int size() const {
    return rows() * (is_swizzled ? panels() * panel_columns() : columns() + padding);
  }
  int bytes() const { return size() * size_of(type); }
};

// How the threads read an operand.
struct Runs {
  int width = 0;  // 0 counts as 1
  bool is_along_lines = false;
};

// With matrix instructions the subgroups take turns at the fragments of a block of accumulators.
// Without, the threads form a square grid.
struct Blocks {
  static constexpr int kGridSide = 16;
  static constexpr int kAccumulatorsPadding = 8;

  DType type = f32;  // of the operands
  bool uses_matrices = false;
  bool uses_warpgroups = false;  // each takes 64 rows, and all the columns
  bool has_producer = false;     // which copies the streamed operands, if they are plain enough
  bool is_persistent = false;
  int rows = 0;
  int subgroups_down = 1;
  int subgroups_across = 1;
  int stages = 1;  // copies of each operand that a loop streams
  Runs a;
  Runs b;
  Runs chained_b;  // of a `contract` whose first operand is in registers
  int result_width = 1;

  void fields(auto&& field) {
    field("operand_type", type);
    field("matrix_instructions", uses_matrices);
    field("warpgroups", uses_warpgroups);
    field("producer", has_producer);
    field("persistent", is_persistent);
    field("block_rows", rows, kGridSide);
    field("subgroups_down", subgroups_down, 1);
    field("subgroups_across", subgroups_across, 1);
    field("stages", stages, 1);
    field("a_width", a.width);
    field("a_along_lines", a.is_along_lines);
    field("b_width", b.width);
    field("b_along_lines", b.is_along_lines);
    field("chained_b_width", chained_b.width);
    field("chained_b_along_lines", chained_b.is_along_lines);
    field("result_width", result_width, 1);
  }

  int widest() const { return kAccessBytes / size_of(type); }

  int threads(const Chip& chip) const {
    return uses_matrices ? subgroups_down * subgroups_across * chip.subgroup
                         : kGridSide * kGridSide;
  }

  const MatrixInstruction& instruction(const Chip& chip) const {
    return *chip.instruction_for(type, uses_warpgroups);
  }

  // Whether accumulators can be a first operand as they lie.
  bool chains(const Chip& chip) const {
    return uses_matrices && subgroups_across == 1 &&
           instruction(chip).operand == instruction(chip).result;
  }

  // The fewest columns of a tile in registers.
  int narrowest(const Chip& chip) const {
    if (uses_warpgroups) return ir::kWarpgroupRows;
    return std::max(Fragment::kSide * subgroups_across, chains(chip) ? instruction(chip).depth : 0);
  }

  int least_steps(const Chip& chip) const {
    return std::max(uses_matrices ? instruction(chip).depth : 8, widest());
  }

  // Padded by as much as a thread reads at once.
  TileShape tile(const Chip& chip, int lines, int steps, const Runs& runs) const {
    TileShape shape{type, lines, steps, runs.is_along_lines, widest()};
    shape.is_swizzled = uses_warpgroups;
    if (!uses_matrices || uses_warpgroups) return shape;
    if (!chip.has_load_matrices) shape.padding = std::min(instruction(chip).operand.run, widest());
    if (type == f32 && runs.is_along_lines) shape.padding = 8;  // four steps of eight lines
    shape.has_paired_steps = chip.has_load_matrices && runs.is_along_lines && size_of(type) == 1;
    return shape;
  }

  // In the grid, a thread takes so many consecutive lines, as it can load them together.
  int grid_run(int lines, bool is_along_lines) const {
    return is_along_lines ? std::min(lines / kGridSide, widest()) : 1;
  }

  // The fewest consecutive rows of which every thread has the same number.
  int band() const {
    return uses_matrices ? Fragment::kSide * subgroups_down
                         : kGridSide * grid_run(rows, a.is_along_lines);
  }
};

}  // namespace kiln::gpu
