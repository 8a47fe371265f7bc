// From a program to a module.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/module.h"
#include "kiln/program.h"

namespace kiln {

struct CompileOptions {
  // "cpu" (this machine), "cpu:<LLVM's name for a CPU>" or "interp" (the reference interpreter).
  std::string target = "cpu";

  // Rounds floating-point arithmetic exactly as it is written, and reduces in index order.
  bool strict_fp = false;

  // The one function to compile; all of them if empty.
  std::string entry = {};

  // The parameters, by name, that `Module::bind` will fix. One name serves every function.
  std::vector<std::string> weights = {};

  // Lets matrix products work on copies of their factors in a faster layout.
  bool data_tiling = true;

  // Called after each pass on each function, with the pass's name and the function as kiln text.
  std::function<void(std::string_view pass, std::string_view text)> after_pass = {};
};

Module compile(const Program& program, const CompileOptions& options = {});

}  // namespace kiln
