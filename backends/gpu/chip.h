// What the compiler knows about one GPU.
#pragma once

#include <algorithm>
#include <span>
#include <string_view>

#include "analysis/target.h"
#include "ir/threads.h"
#include "kiln/dtype.h"

namespace kiln::gpu {

class Vendor;
using ir::Fragment;

// It multiplies 16 rows by 16 columns over `depth` steps, and adds in f32 or i32. Operands of f32
// are cut to tf32.
struct MatrixInstruction {
  DType type;
  int depth;
  Fragment operand;
  Fragment result;
  unsigned intrinsic = 0;  // LLVM's, for the whole or for a piece
};

using MatrixInstructions = std::span<const MatrixInstruction>;  // the first that fits is used

struct Chip {
  std::string_view name;  // as LLVM has it
  const Vendor* vendor = nullptr;
  const char* features = "";
  int subgroup = 32;     // threads
  int cores = 0;         // of a large model; kernels are cut to keep this many busy
  int shared_bytes = 0;  // that one workgroup may have
  int portable_shared_bytes = shared_bytes;  // and on every chip that runs this one's code
  MatrixInstructions matrix_instructions = {};
  MatrixInstructions warpgroup_instructions = {};  // `start_mma`, which comes with a `producer`
  std::span<const DType> widened_fp8 = {};
  std::span<const DType> rounded_fp8 = {};
  bool has_async_copy = false;     // `copy`
  bool has_load_matrices = false;  // `load_matrices`
  bool has_bf16_rounding = false;

  // Null if none takes the type.
  const MatrixInstruction* instruction_for(DType type, bool of_warpgroup = false) const {
    const MatrixInstructions rows = of_warpgroup ? warpgroup_instructions : matrix_instructions;
    const auto row = std::ranges::find(rows, type, &MatrixInstruction::type);
    return row == rows.end() ? nullptr : &*row;
  }
};

// The widest access of one thread. Every buffer is aligned to it.
inline constexpr int kAccessBytes = 16;

Target describe(const Chip& chip);

}  // namespace kiln::gpu
