// Reads kiln text, which docs/ir.md describes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/ir.h"

namespace kiln::ir {

// The functions in `text`, each verified at its own level. Ops stay as they are written: nothing
// is folded, merged, moved or dropped. Throws an `Error` that points into `file_name`.
std::vector<Function> parse(std::string_view text, const std::string& file_name);

}  // namespace kiln::ir
