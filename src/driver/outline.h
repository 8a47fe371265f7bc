// Cuts a function that branches, loops, sorts or computes sizes into parts that do none of that, so
// that no pass has a case for them.
//
//   func @f(%x) { %n = reduce add ...   size K = %n   %y = generic (i < K) { %x[i] } ... }
// becomes
//   func @f.part.0(%x)          { %n = reduce add ... }
//   func @f.part.1(%x, %K.size) { size K = %K.size[0]   %y = generic (i < K) { %x[i] } }
//
// and a `runtime::Flow` that calls the first, reads K, and calls the second. On a CPU a sort is a
// part of its own.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "ir/ir.h"
#include "passes/passes.h"
#include "runtime/plan.h"

namespace kiln::driver {

struct Outline {
  runtime::Plan plan;
  std::vector<ir::Function> parts;
  std::vector<bool> reads_input;  // a weight that only parts read is bound to those
};

// The flow counts on finding its parts among the module's plans, from `first_part` on.
Outline outline(const ir::Function& function, const passes::Options& options,
                std::size_t first_part = 1);

// Puts each flow in its place among `plans`, and marks its parts.
void add_flows(std::map<std::size_t, runtime::Plan> flows, std::span<runtime::Plan> plans);

// Only its parameters, sizes and requirements.
ir::Function without_body(ir::Function function);

// The name of the function that a part of this name belongs to; empty if it is no such name.
std::string owner_of(const std::string& part);

}  // namespace kiln::driver
