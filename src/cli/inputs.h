// The arguments that `--input` and `--dim` describe.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "cli/array.h"
#include "ir/ir.h"
#include "kiln/module.h"

namespace kiln::cli {

struct NamedSize {
  std::string name;
  std::int64_t size = 0;
};

// Each source is a .npy file or "random"; one "random" alone stands for every input. A random input
// is the same on every run. Its sizes come from `sizes`, from the files, and from the equalities
// that `function` requires.
std::vector<Array> make_inputs(const ir::Function& function, std::vector<std::string> sources,
                               std::span<const NamedSize> sizes);

// The tensors of a call: the given inputs, and room for their results.
struct Arguments {
  Arguments(const CompiledFunction& function, std::vector<Array> given);

  std::vector<Array> inputs;
  std::vector<Array> outputs;
  std::vector<ConstView> input_views;
  std::vector<View> output_views;
};

}  // namespace kiln::cli
