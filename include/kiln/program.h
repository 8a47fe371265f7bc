// A program before compilation.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kiln/error.h"

namespace kiln {

namespace ir {
struct Function;
}

// One or more functions, made by a `Builder` or read from text. Immutable, and cheap to copy.
class Program {
 public:
  // Reads kiln text or MLIR text, whichever it is. Errors name `file_name`. If an MLIR file has
  // several public functions, an error inside one of them waits until that function is used.
  static Program parse(std::string_view text, const std::string& file_name = "<text>");
  static Program load(const std::filesystem::path& file);

  // All their functions, which must have different names. Compiled together, they share weights.
  static Program join(const std::vector<Program>& programs);

  std::vector<std::string> function_names() const;

  // The program as kiln text.
  std::string text() const;

 private:
  friend struct ProgramAccess;
  Program() = default;

  std::vector<std::shared_ptr<const ir::Function>> functions_;
  std::vector<std::pair<std::string, Error>> refused_;
};

}  // namespace kiln
