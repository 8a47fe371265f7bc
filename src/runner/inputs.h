// The arguments that `--input` and `--dim` describe.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/module.h"
#include "runtime/plan.h"

namespace kiln::runner {

struct NamedSize {
  std::string name;
  std::int64_t size = 0;
};

// "NAME=SIZE", with a size of 0 or more.
std::optional<NamedSize> parse_size(std::string_view text);

// The `sources` of `make_inputs` that are files.
std::vector<std::string> input_files(std::vector<std::string> sources);

// Each source is a .npy file or "random"; one "random" alone stands for every input. A random input
// is the same on every run. Its sizes come from `sizes`, from the files, and from the equalities
// that `function` requires.
std::vector<OwnedTensor> make_inputs(const runtime::Plan& function,
                                     std::vector<std::string> sources,
                                     std::span<const NamedSize> sizes);

// The tensors of a call: the given inputs, and room for their results. An output that aliases an
// input shares its memory. If only a call finds their shapes, one is made here.
struct Arguments {
  Arguments(const CompiledFunction& function, std::vector<OwnedTensor> given);

  std::vector<OwnedTensor> inputs;
  std::vector<OwnedTensor> outputs;
  std::vector<ConstView> input_views;
  std::vector<View> output_views;
};

}  // namespace kiln::runner
