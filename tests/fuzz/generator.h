// Seeded random programs.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "interp/interpreter.h"
#include "ir/ir.h"

namespace kiln::fuzz {

struct Case {
  ir::Function function;
  std::map<std::string, std::int64_t> sizes;  // of every symbol
  bool has_exact_sums = true;                 // see `Palette`
};

// One of tensor ops alone, one that also has a flow, and either, as the seed says.
Case generate_plain(std::uint64_t seed);
Case generate_flow(std::uint64_t seed);
inline Case generate(std::uint64_t seed) {
  return (seed % 8 == 5 ? generate_flow : generate_plain)(seed);
}

// Each argument is small whole numbers, or a mixture with or without special values.
std::vector<interp::Array> make_arguments(const Case& program, std::uint64_t seed);

}  // namespace kiln::fuzz
