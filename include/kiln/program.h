// A program before compilation.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/error.h"
#include "kiln/view.h"

namespace kiln {

struct ProgramAccess;  // not for users

// How to read an ONNX model.
struct LoadOptions {
  // Inputs, by name, that become constants and leave the signature. They are copied. An input must
  // be fixed if an axis or a rank depends on it.
  std::map<std::string, ConstView> fixed = {};

  // Dynamic dimensions, by name, that become static. An unnamed one is "<input>.<axis>".
  std::map<std::string, std::int64_t> sizes = {};

  // Adds a last input of this name, an i64, that seeds the model's random numbers. Without it,
  // every call draws the same ones.
  std::string seed_input = {};
};

// One or more functions, made by a `Builder` or read from a file. Immutable, and cheap to copy.
class Program {
 public:
  // A move is a copy, so none is ever empty.
  Program(const Program&) = default;
  Program& operator=(const Program&) = default;

  // Reads kiln text, MLIR text or an ONNX model, whichever it is. Errors name `file_name`. If an
  // MLIR file has several public functions, an error inside one waits until that function is used.
  static Program parse(std::string_view text, const std::string& file_name = "<text>",
                       const LoadOptions& options = {});
  static Program load(const std::filesystem::path& file, const LoadOptions& options = {});

  // All their functions, which must have different names. Compiled together, they share weights.
  static Program join(const std::vector<Program>& programs);

  std::vector<std::string> function_names() const;

  // The program as kiln text.
  std::string text() const;

  // Writes that text, which `load` reads back bit for bit. The file appears whole or not at all.
  void save(const std::filesystem::path& file) const;

 private:
  friend struct ProgramAccess;
  struct State;
  explicit Program(State state);

  std::shared_ptr<const State> state_;
};

}  // namespace kiln
