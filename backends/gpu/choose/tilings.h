// The blocks of contractions and of attention: one tiling or, where dynamic sizes matter, one for
// each kind of call.
#pragma once

#include <functional>
#include <initializer_list>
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

// Blocks with the type of their operands. Matrix instructions take one that holds all of `operands`
// exactly, and so none if there are none.
Blocks choose_instructions(const Job& job, std::initializer_list<ir::Val> operands);

// A tiling for the calls that `job` serves, with `blocks` in its attributes.
passes::Tiling tiling_of(const Job& job, const Blocks& blocks, const std::string& sizes);

}  // namespace kiln::gpu
