// Compiles a program in one way, and compares what it does with the interpreter.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cpu/compiler.h"
#include "fuzz/generator.h"

namespace kiln::fuzz {

struct Setting {
  std::string name;
  cpu::Machine machine;
  bool strict_fp = false;
  bool can_run = true;   // on this host; if not, the object code is only inspected
  std::string gpu = {};  // a GPU's target, which takes the place of `machine`
};

// Every target of interest, with and without strict floating point.
const std::vector<Setting>& settings();

// The same for one GPU, real or simulated.
std::vector<Setting> gpu_settings(const std::string& target);

// Throws an exception that says what went wrong, if anything does. `seed` chooses the arguments.
void run_trial(const Case& program, const Setting& setting, std::uint64_t seed);

// The trial of a generated program, in a setting that the seed also chooses.
const Setting& setting_for(std::uint64_t seed, const std::vector<Setting>& choices = settings());

// The program as kiln text, with its sizes in a comment; and back.
std::string to_text(const Case& program);
Case from_text(const std::string& text);

// A smaller program that also fails.
Case shrink(Case program, const Setting& setting, std::uint64_t seed);

}  // namespace kiln::fuzz
