// A program before compilation.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/error.h"

namespace kiln {

struct ProgramAccess;  // not for users

// One or more functions, made by a `Builder` or read from text. Immutable, and cheap to copy.
class Program {
 public:
  // A move is a copy, so none is ever empty.
  Program(const Program&) = default;
  Program& operator=(const Program&) = default;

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
  struct State;
  explicit Program(State state);

  std::shared_ptr<const State> state_;
};

}  // namespace kiln
