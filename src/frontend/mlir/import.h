// Reads MLIR text: linalg on tensors, with the dialects that go with it. docs/mlir.md lists them.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ir/ir.h"

namespace kiln::mlir {

class ProgramFile;

using Refusals = std::vector<std::pair<std::string, Error>>;

// The public functions of `text`, with their calls inlined. The first error is thrown, unless
// `refused` is given: then a function that cannot be imported is listed there, and left out.
// `origin` is the file that `text` belongs to, if any.
std::vector<ir::Function> import(std::string_view text, const std::string& file_name,
                                 Refusals* refused = nullptr, const ProgramFile* origin = nullptr);

}  // namespace kiln::mlir
