// The passes, as one table.
#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "ir/ir.h"
#include "ir/verify.h"
#include "passes/passes.h"

namespace kiln::driver {

struct Pass {
  std::string_view name;
  ir::Function (*run)(const ir::Function&, const passes::Options&);
  ir::Level leaves;
};

// Every pass, in order.
std::span<const Pass> pipeline();

// Throws, and lists the passes, if there is none of this name.
const Pass& find_pass(std::string_view name);

using AfterPass = std::function<void(const Pass&, const ir::Function&)>;

// Runs `sequence`, and verifies what each pass leaves. `after_pass` sees it first, so that a
// broken function can be looked at.
ir::Function run_passes(std::span<const Pass> sequence, ir::Function function,
                        const passes::Options& options, const AfterPass& after_pass = {});

}  // namespace kiln::driver
