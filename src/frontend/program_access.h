// The compiler's way into `Program`, whose contents are not public.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "ir/ir.h"
#include "kiln/program.h"

namespace kiln {

struct ProgramAccess {
  static Program make(std::vector<ir::Function> functions) {
    Program program;
    for (ir::Function& function : functions) {
      program.functions_.push_back(std::make_shared<const ir::Function>(std::move(function)));
    }
    return program;
  }

  static const auto& functions(const Program& program) { return program.functions_; }
};

}  // namespace kiln
