// Compiles the kernels of a large module on several threads.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cpu/compiler.h"

namespace kiln::cpu {

struct Batch {
  std::vector<std::string> symbols;  // of consecutive kernels
  std::string object;
};

// The batches depend on the kernels alone, so the number of threads changes no code.
std::vector<Batch> generate_in_batches(std::span<const ir::Function> functions,
                                       const Machine& machine);

}  // namespace kiln::cpu
