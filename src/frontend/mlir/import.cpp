#include "frontend/mlir/import.h"

#include <fmt/core.h>

#include <set>

#include "frontend/mlir/importer.h"

namespace kiln::mlir {

std::vector<ir::Function> import(std::string_view text, const std::string& file_name,
                                 Refusals* refused, const ProgramFile* origin) {
  Source source(text, file_name);
  source.origin = origin;
  const File file = parse_file(source);
  // Inlining can make a function exponentially larger than its text.
  const std::size_t budget = (1 << 18) + text.size();

  std::vector<ir::Function> functions;
  std::set<std::string_view> names;
  for (const Function& function : file.functions) {
    if (!function.is_public || (!function.body && !function.error)) continue;
    if (!names.insert(function.name).second) {
      throw Error(Error::Kind::program,
                  fmt::format("two modules have a public function '@{}'", function.name),
                  function.location.source());
    }
    try {
      functions.push_back(Importer(file, function, budget).finish());
    } catch (const Error& error) {
      if (!refused) throw;
      refused->emplace_back(function.name, error);
    }
  }
  if (names.empty()) Scanner(source, 0).fail("the program has no public function");
  return functions;
}

}  // namespace kiln::mlir
