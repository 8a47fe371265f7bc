// From a program to a module.
#pragma once

#include <functional>
#include <string>
#include <string_view>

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

  // Called after each pass on each function, with the pass's name and the function as kiln text.
  std::function<void(std::string_view pass, std::string_view text)> after_pass = {};
};

Module compile(const Program& program, const CompileOptions& options = {});

}  // namespace kiln
