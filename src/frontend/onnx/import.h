// Reads ONNX models. docs/onnx.md is the manual.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "kiln/module.h"
#include "kiln/program.h"

namespace kiln::onnx {

struct Options {
  LoadOptions load = {};

  // More fixed inputs, for a command whose files can be read only once their types are known.
  std::map<std::string, std::function<OwnedTensor(DType type)>> fixed = {};

  // For a program that will be called once: gives the argument at a position, if it is known. The
  // program is compiled for its shape and, where a size or an axis depends on them, its elements.
  std::function<std::optional<OwnedTensor>(std::size_t position, const std::string& name,
                                           DType type)>
      argument = {};

  // Is told of each file of external data before it is read.
  std::function<void(const std::filesystem::path&)> on_data_file = {};
};

// No text starts as a model does: with the field that gives its version.
inline bool looks_like_model(std::string_view bytes) { return bytes.starts_with('\x08'); }
bool is_model_file(const std::filesystem::path& file);

Program load(const std::filesystem::path& file, const Options& options = {});
Program parse(std::string_view bytes, const std::string& file_name, const Options& options = {});

}  // namespace kiln::onnx
