// How kiln text spells numbers, strings and names, in both directions.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "ir/scalar.h"

namespace kiln::ir {

// The shortest spelling that reads back as the same bits.
std::string print_number(Scalar value);

// Reads a decimal number, `inf`, `nan`, `true`, `false`, or the bits in hexadecimal. Gives nothing
// if `type` cannot hold it.
std::optional<Scalar> parse_number(std::string_view text, DType type);

std::string quote(std::string_view text);

// Reads what lies between the quotes. Gives nothing if an escape is malformed.
std::optional<std::string> unquote(std::string_view text);

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }

constexpr bool is_name_character(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '.';
}

}  // namespace kiln::ir
