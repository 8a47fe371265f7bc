#include "kiln/program.h"

#include <algorithm>
#include <set>

#include "frontend/program_access.h"
#include "ir/print.h"
#include "runtime/stack.h"

namespace kiln {

Program::Program(State state) : state_(std::make_shared<const State>(std::move(state))) {}

Program Program::join(const std::vector<Program>& programs) {
  if (programs.empty()) throw Error(Error::Kind::argument, "there is no program to join");
  State joined;
  std::set<std::string> names;
  for (const Program& program : programs) {
    for (const std::string& name : program.function_names()) {
      if (!names.insert(name).second)
        throw Error(Error::Kind::program,
                    "two of the programs have a function named '" + name + "'");
    }
    std::ranges::copy(program.state_->functions, std::back_inserter(joined.functions));
    std::ranges::copy(program.state_->refused, std::back_inserter(joined.refused));
  }
  return Program(std::move(joined));
}

std::vector<std::string> Program::function_names() const {
  std::vector<std::string> names;
  for (const auto& function : state_->functions) names.push_back(function->name);
  for (const auto& [name, error] : state_->refused) names.push_back(name);
  return names;
}

std::string Program::text() const {
  std::string text;
  for (const auto& function : ProgramAccess::functions(*this)) {
    if (!text.empty()) text += '\n';
    text += runtime::as_compiler([&] { return ir::print(*function); });
  }
  return text;
}

}  // namespace kiln
