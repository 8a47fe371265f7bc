// The blocks of contractions and of attention: one tiling or, where dynamic sizes matter, one for
// each kind of call.
#pragma once

#include <functional>
#include <vector>

#include "gpu/blocks.h"
#include "gpu/choose/job.h"

namespace kiln::gpu {

std::vector<passes::Tiling> contraction_tilings(const Job& job);
std::vector<passes::Tiling> attention_tilings(const Job& job);

// An operand, along whichever of two loops it is contiguous.
struct Orientation {
  Touches touches;
  bool is_along_lines = false;

  Runs runs(const Job& job, const Blocks& blocks) const {
    return {std::min(run_width(job, touches), blocks.widest()), is_along_lines};
  }
};

// Plans for each case of alignment and, in the aligned one, for up to `kFewRows`, perhaps for up to
// `kSomeRows`, and for more. `plan` is told how many rows to expect.
std::vector<passes::Tiling> plan_cases(
    const Job& job, const std::vector<Touches>& runs, const ir::Expr& rows,
    bool plans_for_some_rows, const std::function<passes::Tiling(const Job&, double)>& plan);

// What a kernel asks of its matrix instructions.
struct Demands {
  std::vector<ir::Val> operands;  // their type must hold all these exactly, unless it is tf32
  int least_bytes = 1;            // of that type
  bool allows_warpgroups = false;
  bool is_along_steps = false;  // as a warpgroup needs of any operands but those of 16 bits
  bool prefers_warpgroups = false;
  bool prefers_persistence = false;
};

// Blocks with the type of their operands, and the choices that go with warpgroups.
Blocks choose_instructions(const Job& job, const Demands& demands);

// The run in which a thread stores its results, of at most `widest`.
int result_width(const Blocks& blocks, int widest);

// The shared memory that a schedule may ask for, or else that kiln prefers to stay within.
int shared_bytes(const Chip& chip, const Blocks& blocks, bool is_preferred);

// A tiling for the calls that `job` serves, with `blocks` in its attributes.
passes::Tiling tiling_of(const Job& job, const Blocks& blocks, const std::string& sizes);

}  // namespace kiln::gpu
