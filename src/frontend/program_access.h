// The compiler's way into `Program`, whose contents are not public.
#pragma once

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "ir/ir.h"
#include "kiln/program.h"

namespace kiln {

struct ProgramAccess {
  static Program make(std::vector<ir::Function> functions,
                      std::vector<std::pair<std::string, Error>> refused = {}) {
    Program program;
    program.refused_ = std::move(refused);
    for (ir::Function& function : functions) {
      program.functions_.push_back(std::make_shared<const ir::Function>(std::move(function)));
    }
    return program;
  }

  // Every function. Throws the error of the first that could not be imported.
  static const auto& functions(const Program& program) {
    if (!program.refused_.empty()) throw program.refused_.front().second;
    return program.functions_;
  }

  // The function called `name`, or null. Throws its error if it could not be imported.
  static std::shared_ptr<const ir::Function> find(const Program& program, std::string_view name) {
    for (const auto& function : program.functions_) {
      if (function->name == name) return function;
    }
    for (const auto& [refused, error] : program.refused_) {
      if (refused == name) throw Error(error);
    }
    return nullptr;
  }
};

}  // namespace kiln
