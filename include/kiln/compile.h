// From a program to a module.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/module.h"
#include "kiln/program.h"
#include "kiln/schedule.h"

namespace kiln {

// A parameter that takes views with any strides that are not negative. It cannot be a weight, be
// updated in place, or have a size read from it. No output may lie between its first and last
// elements.
struct StridedInput {
  std::string name;
  // An axis whose stride will always be 1, which makes reading along it as fast as if it were
  // dense.
  std::optional<int> unit_axis = {};
};

struct CompileOptions {
  // "cpu" (this machine), "cpu:<LLVM's name for a CPU>", "interp" (the reference interpreter), or a
  // GPU: "cuda" or "hip" (this machine's), "cuda:sm_90", "hip:gfx942", "sim:sm_90" (simulated).
  // Several, with commas between them, make a module with a variant for each.
  std::string target = "cpu";

  // Rounds floating-point arithmetic exactly as it is written, and reduces in index order.
  bool strict_fp = false;

  // The one function to compile; all of them if empty.
  std::string entry = {};

  // The parameters, by name, that `Module::bind` will fix. One name serves every function.
  std::vector<std::string> weights = {};

  // The parameters that need not be dense. One name serves every function.
  std::vector<StridedInput> strided = {};

  // Lets matrix products work on copies of their operands in a faster layout. Turning it off
  // changes only speed, memory and the order of float sums, and turns `winograd` off too.
  bool data_tiling = true;

  // A directory in which to keep compiled modules, and to look for them first; none if empty.
  std::filesystem::path cache = {};

  // Called after each pass on each function, with the pass's name and the function as kiln text.
  std::function<void(std::string_view pass, std::string_view text)> after_pass = {};

  // Overrules kiln's choices of tiles, vector loops and packing. It is for one target.
  Schedule schedule = {};

  // Lets convolutions take Winograd's method, which has fewer products and larger filters.
  bool winograd = true;

  // On a GPU, these let matrix instructions be less accurate than the program is. The first cuts
  // f32 operands to 11 bits. The second takes fp8 operands as they are, where some chips keep only
  // 14 bits of a sum.
  bool tf32 = false;
  bool fast_fp8 = false;

  // NVIDIA's assembler. With it, a module holds machine code beside its PTX, and loads at once.
  std::filesystem::path ptxas = {};
};

Module compile(const Program& program, const CompileOptions& options = {});

// Every choice that compiling with these options makes.
Schedule schedule_of(const Program& program, const CompileOptions& options = {});

// Compiles to a saved module without loading it, so this machine need not be able to run it.
std::vector<std::byte> compile_to_bytes(const Program& program, const CompileOptions& options = {});
void compile_to_file(const Program& program, const std::filesystem::path& file,
                     const CompileOptions& options = {});

}  // namespace kiln
