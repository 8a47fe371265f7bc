// Runs passes on kiln text, for a target that does not depend on the host.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "passes/passes.h"
#include "support/programs.h"

namespace kiln::test {

using Sizes = std::map<std::string, std::int64_t>;

inline const std::vector<std::string> kEveryTarget{"interp", "cpu", "sim:sm_90", "sim:gfx942"};

// For a processor with fused multiply-add and vectors of this many bytes.
passes::Options options_for(int vector_bytes = 32);

// The same, where even a small program gets the rewrites that only repay a large one.
passes::Options with_every_rewrite();

// What the pipeline makes of `function`, up to and including the pass `last`.
ir::Function lowered(const ir::Function& function, std::string_view last = "plan-memory",
                     const passes::Options& options = options_for());

// The result of one pass, which must be valid, round-trip, and give the same bits as its input in
// the interpreter. Indices are not checked. A pass that takes groups or kernels gets them from the
// passes from `fuse` on. By default the dimensions take every combination of 0, 1, 31, 32 and 33,
// and each is long once.
ir::Function checked(std::string_view pass, std::string_view text, std::vector<Sizes> cases = {},
                     const passes::Options& options = options_for());

// What all the passes make of `text`, which must give the same bits as that.
ir::Function lowered_and_checked(std::string_view text, const std::vector<Sizes>& cases,
                                 const passes::Options& options = options_for());

// The function `f`, compiled for the host, must give the same bits as the interpreter.
void check_machine_code(const std::string& text, const std::vector<Sizes>& cases);

// At any depth.
std::vector<const ir::Op*> find_ops(const ir::Function& function, ir::Opcode code);

// The lanes of the widest vector; 1 if there is none.
int most_lanes(const ir::Function& function);

// The buffers between kernels that are not results.
ir::Vals temporaries(const ir::Function& function);

}  // namespace kiln::test
