#include "kiln/program.h"

#include <algorithm>
#include <set>

#include "frontend/mlir/import.h"
#include "frontend/mlir/program_file.h"
#include "frontend/program_access.h"
#include "ir/parse.h"
#include "ir/print.h"
#include "runtime/stack.h"

namespace kiln {
namespace {

std::string_view skip_blanks_and_comments(std::string_view text) {
  while (true) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
    if (!text.starts_with("//")) return text;
    text.remove_prefix(std::min(text.find('\n'), text.size()));
  }
}

// MLIR's own functions start with `func.func`.
bool is_kiln_text(std::string_view text) {
  text = skip_blanks_and_comments(text);
  return text.starts_with("func") && skip_blanks_and_comments(text.substr(4)).starts_with('@');
}

Program parse_program(std::string_view text, const std::string& file_name,
                      const mlir::ProgramFile* origin) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  if (is_kiln_text(text)) return ProgramAccess::make(ir::parse(text, file_name));

  mlir::Refusals refused;
  std::vector<ir::Function> functions = mlir::import(text, file_name, &refused, origin);
  if (functions.empty() && refused.size() == 1) throw refused.front().second;
  return ProgramAccess::make(std::move(functions), std::move(refused));
}

}  // namespace

Program::Program(State state) : state_(std::make_shared<const State>(std::move(state))) {}

Program Program::parse(std::string_view text, const std::string& file_name) {
  return runtime::as_compiler([&] { return parse_program(text, file_name, nullptr); });
}

Program Program::load(const std::filesystem::path& file) {
  return runtime::as_compiler([&] {
    const mlir::ProgramFile origin(file);
    return parse_program(origin.text(), file.string(), &origin);
  });
}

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
