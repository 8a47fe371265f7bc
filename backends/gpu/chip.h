// What the compiler knows about one GPU.
#pragma once

#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include "analysis/target.h"
#include "kiln/dtype.h"

namespace kiln::gpu {

class Vendor;

// How a subgroup holds a 16x16 operand or result of `mma`. Each thread has runs of consecutive
// columns, and four threads share a row. With 32 threads and runs of 2, numbered by thread:
//
//   row 0:  0 0 1 1 2 2 3 3  0 0 1 1 2 2 3 3
//   row 1:  4 4 5 5 6 6 7 7  4 4 5 5 6 6 7 7     and rows 8 to 15 repeat rows 0 to 7
//
// A thread's elements go along its run, then down the rows, and then on to its next run.
struct Fragment {
  static constexpr int kSide = 16;
  static constexpr int kThreadsInRow = 4;

  int run = 0;
  int row_stride = 0;     // between the numbers of the threads of adjacent rows
  int column_stride = 0;  // and of adjacent runs

  std::vector<int> as_axes() const { return {run, row_stride, column_stride}; }  // of an `mma`
};

// It multiplies fragments of this type, and adds in f32.
struct MatrixInstruction {
  DType type;
  Fragment fragment;
};

struct Chip {
  std::string_view name;  // as LLVM has it
  const Vendor* vendor = nullptr;
  int subgroup = 32;     // threads
  int cores = 0;         // of a large model; kernels are cut to keep this many busy
  int shared_bytes = 0;  // that one workgroup should use at most
  std::span<const MatrixInstruction> matrix_instructions;  // the first that fits is used
  bool has_async_copy = false;                             // `copy`
  bool has_load_matrices = false;                          // `load_matrices`
  bool has_bf16_rounding = false;

  // Null if no matrix instruction takes the type.
  const Fragment* fragment_for(DType type) const {
    const auto row = std::ranges::find(matrix_instructions, type, &MatrixInstruction::type);
    return row == matrix_instructions.end() ? nullptr : &row->fragment;
  }
};

// The widest access of one thread. Every buffer is aligned to it.
inline constexpr int kAccessBytes = 16;

Target describe(const Chip& chip);

}  // namespace kiln::gpu
