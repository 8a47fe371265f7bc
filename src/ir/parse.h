// Reads kiln text, which docs/ir.md describes.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ir/ir.h"

namespace kiln::ir {

// The bytes of a string of digits that was cut out of the text, or null. It gets what lies between
// the quotes, as a view into the text.
using FindBlob =
    std::function<std::shared_ptr<const Blob>(std::string_view, const SourceLocation&)>;

// The functions in `text`, each verified at its own level. Ops stay as they are written: nothing
// is folded, merged, moved or dropped. Throws an `Error` that points into `file_name`.
std::vector<Function> parse(std::string_view text, const std::string& file_name,
                            const FindBlob& find_blob = {});

}  // namespace kiln::ir
