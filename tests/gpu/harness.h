// Runs programs on a simulated GPU, which also fails on races and on stray accesses.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "kiln/kiln.h"
#include "support/programs.h"

namespace kiln::test {

// One with 32 threads to a subgroup and one with 64.
inline const std::vector<std::string> kBothVendors = {"sm_90", "gfx942"};

struct Launched {
  std::string descriptions;  // of the kernels that had tasks, a line each
  int kernels = 0;
  Profile::Traffic traffic;  // of them all
};

class Simulated {
 public:
  // Each of `choices`, such as "stages = 3", is given to every group.
  Simulated(const std::string& text, const std::string& chip, CompileOptions options = {},
            const std::vector<std::string>& choices = {});

  // Fails the test unless the results are those that the source permits.
  Launched run(const std::map<std::string, std::int64_t>& sizes = {}) const;
  Launched run_on(const std::vector<interp::Array>& arguments) const;

  const ir::Function& source() const { return source_; }

 private:
  ir::Function source_;
  bool strict_fp_;
  CompiledFunction code_;
};

// What `--emit llvm` prints for `chip`.
std::string llvm_of(const std::string& text, const std::string& chip);

int count_of(const std::string& text, const std::string& part);

}  // namespace kiln::test
