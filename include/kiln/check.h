// Finding the stage of the compiler that changes a program's answer.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kiln/module.h"
#include "kiln/program.h"
#include "kiln/schedule.h"

namespace kiln {

struct CheckOptions {
  // As in `CompileOptions`. The entry may be empty if the program has one function.
  std::string target = "cpu";
  bool strict_fp = false;
  std::string entry = {};

  // The first stage to run, for a program that the earlier ones have been run on.
  std::string from = {};

  // Dimensions of the random inputs, by name. The others take several sizes.
  std::map<std::string, std::int64_t> dims = {};

  // A large program is scaled down to take seconds, unless this is set.
  bool full_size = false;

  // As in `CompileOptions`. It fits only the program as it is, so that is not scaled down.
  Schedule schedule = {};
};

// A small program and inputs that a stage gets wrong.
struct Reproducer {
  std::string stage;   // a pass, or "codegen"
  std::string source;  // as kiln text
  std::string before;  // the same, as that stage received it
  std::vector<OwnedTensor> inputs;
};

struct CheckReport {
  // False if a stage is wrong, or the value of an out-of-range read reaches a result.
  bool passed = true;
  std::string text;                      // for a person; its layout may change
  std::optional<Reproducer> reproducer;  // if a stage is wrong
};

// Interprets the program after each pass, runs the compiled code, and compares the results with
// what the source permits. Throws if the inputs do not fit, or fail an assertion.
CheckReport check(const Program& program, ViewList<ConstView> inputs,
                  const CheckOptions& options = {});

// The same, on several sets of random inputs.
CheckReport check_randomly(const Program& program, const CheckOptions& options = {});

}  // namespace kiln
