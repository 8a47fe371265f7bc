// An attribute is a place in the text. It is read only when an op asks for it, in the form that the
// op expects, so one that kiln does not know costs nothing.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <string_view>
#include <vector>

#include "frontend/mlir/scanner.h"

namespace kiln::mlir {

// Stands for `?` in a shape, and for an operand in a list of sizes.
inline constexpr std::int64_t kDynamic = std::numeric_limits<std::int64_t>::min();

struct Attribute {
  std::string_view name;
  Scanner start;
  bool is_discardable = false;  // it stands in a dictionary, where tools leave notes of their own
  bool has_value = true;
  mutable bool was_asked_for = false;

  // A scanner at the value, which may lie behind an alias.
  Scanner value() const;

  std::vector<Attribute> elements() const;

  // `true` or `false`. The name alone is true.
  bool flag() const;

  // `[1, %x]` or `array<i64: 1, 2>`.
  std::vector<std::int64_t> integers() const;

  // The last name in `add`, `"add"` or `#linalg.binary_fn<add>`.
  std::string_view keyword() const;

  // The position in `choices` of the keyword. The attribute may be that number itself.
  int choice(std::span<const std::string_view> choices) const;
};

}  // namespace kiln::mlir
