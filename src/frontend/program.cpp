#include "kiln/program.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "frontend/mlir/import.h"
#include "frontend/program_access.h"
#include "ir/parse.h"
#include "ir/print.h"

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

std::string read_file(const std::filesystem::path& path) {
  const auto failure = [&] {
    const std::string cause = std::generic_category().message(errno);
    return Error(Error::Kind::resource, fmt::format("cannot read '{}': {}", path.string(), cause));
  };
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rb"));
  if (!file) throw failure();
  std::string text;
  char chunk[1 << 14];
  while (const std::size_t count = std::fread(chunk, 1, sizeof chunk, file.get()))
    text.append(chunk, count);
  if (std::ferror(file.get())) throw failure();
  return text;
}

}  // namespace

Program Program::parse(std::string_view text, const std::string& file_name) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  if (is_kiln_text(text)) return ProgramAccess::make(ir::parse(text, file_name));

  mlir::Refusals refused;
  Program program = ProgramAccess::make(mlir::import(text, file_name, &refused));
  if (program.functions_.empty() && refused.size() == 1) throw refused.front().second;
  program.refused_ = std::move(refused);
  return program;
}

Program Program::load(const std::filesystem::path& file) {
  return parse(read_file(file), file.string());
}

std::vector<std::string> Program::function_names() const {
  std::vector<std::string> names;
  for (const auto& function : functions_) names.push_back(function->name);
  for (const auto& [name, error] : refused_) names.push_back(name);
  return names;
}

std::string Program::text() const {
  std::string text;
  for (const auto& function : ProgramAccess::functions(*this)) {
    if (!text.empty()) text += '\n';
    text += ir::print(*function);
  }
  return text;
}

}  // namespace kiln
