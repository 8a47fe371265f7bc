// The compiler's way into `Program`, whose contents are not public.
#pragma once

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "ir/ir.h"
#include "kiln/program.h"

namespace kiln {

struct Program::State {
  std::vector<std::shared_ptr<const ir::Function>> functions;
  std::vector<std::pair<std::string, Error>> refused;  // by the importer
};

struct ProgramAccess {
  static Program make(std::vector<ir::Function> functions,
                      std::vector<std::pair<std::string, Error>> refused = {}) {
    Program::State state{.refused = std::move(refused)};
    for (ir::Function& function : functions)
      state.functions.push_back(std::make_shared<const ir::Function>(std::move(function)));
    return Program(std::move(state));
  }

  // Every function. Throws the error of the first that could not be imported.
  static const auto& functions(const Program& program) {
    if (!program.state_->refused.empty()) throw program.state_->refused.front().second;
    return program.state_->functions;
  }

  // The function called `name`, or null. Throws its error if it could not be imported.
  static std::shared_ptr<const ir::Function> find(const Program& program, std::string_view name) {
    for (const auto& function : program.state_->functions) {
      if (function->name == name) return function;
    }
    for (const auto& [refused, error] : program.state_->refused) {
      if (refused == name) throw Error(error);
    }
    return nullptr;
  }
};

}  // namespace kiln
