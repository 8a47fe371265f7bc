#include "kiln/program.h"

#include <algorithm>
#include <set>
#include <utility>

#include "frontend/program_access.h"
#include "ir/print.h"
#include "runtime/files.h"
#include "runtime/stack.h"

namespace kiln {
namespace {

void print_program(const Program& program, const std::function<void(std::string_view)>& write) {
  std::string_view separator;
  for (const auto& function : ProgramAccess::functions(program)) {
    write(std::exchange(separator, "\n"));
    runtime::as_compiler([&] { ir::print(*function, write); });
  }
}

}  // namespace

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
  print_program(*this, [&](std::string_view piece) { text += piece; });
  return text;
}

void Program::save(const std::filesystem::path& file) const {
  runtime::OutputFile output(file);
  print_program(*this, [&](std::string_view piece) { output.write(piece); });
  output.commit();
}

}  // namespace kiln
