// The start of a call: what the arguments say about a function's symbols.
#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>

#include "interp/interpreter.h"

namespace kiln::interp {

using Symbols = std::unordered_map<ir::Val, std::int64_t>;

// Throws unless the arguments fit the parameters and meet the requirements.
Symbols bind_symbols(const ir::Function& function, std::span<const Array> arguments);

}  // namespace kiln::interp
