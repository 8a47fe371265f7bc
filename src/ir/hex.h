// The bytes of a large constant as hexadecimal digits, in kiln text and in MLIR.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "kiln/error.h"

namespace kiln::ir {

std::string encode_hex(std::span<const std::byte> bytes);

// Throws unless `digits` are two hexadecimal digits for each of `bytes`.
void decode_hex(std::string_view digits, std::span<std::byte> bytes, const SourceLocation& where);

}  // namespace kiln::ir
