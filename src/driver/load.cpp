// Reads a program, in whichever format it is.
#include <algorithm>

#include "frontend/mlir/import.h"
#include "frontend/mlir/program_file.h"
#include "frontend/program_access.h"
#include "ir/parse.h"
#include "onnx/import.h"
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
                      const mlir::ProgramFile* origin, const LoadOptions& options) {
  if (onnx::looks_like_model(text)) return onnx::parse(text, file_name, {options});
  if (!options.fixed.empty() || !options.sizes.empty() || !options.seed_input.empty())
    throw Error(Error::Kind::argument,
                "'" + file_name + "' is no ONNX model, so it takes no options");
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  if (is_kiln_text(text)) {
    const auto find_blob = [origin](std::string_view string, const SourceLocation& where) {
      return origin ? origin->find_blob(string, 0, where) : nullptr;
    };
    return ProgramAccess::make(ir::parse(text, file_name, find_blob));
  }

  mlir::Refusals refused;
  std::vector<ir::Function> functions = mlir::import(text, file_name, &refused, origin);
  if (functions.empty() && refused.size() == 1) throw refused.front().second;
  return ProgramAccess::make(std::move(functions), std::move(refused));
}

}  // namespace

Program Program::parse(std::string_view text, const std::string& file_name,
                       const LoadOptions& options) {
  return runtime::as_compiler([&] { return parse_program(text, file_name, nullptr, options); });
}

Program Program::load(const std::filesystem::path& file, const LoadOptions& options) {
  return runtime::as_compiler([&] {
    if (onnx::is_model_file(file)) return onnx::load(file, {options});
    const mlir::ProgramFile origin(file);
    return parse_program(origin.text(), file.string(), &origin, options);
  });
}

}  // namespace kiln
