// arith's rounding modes. kiln's own ops round to nearest even, so any other mode is that result,
// moved to a neighbour where the exact value asks for it.
#pragma once

#include <cstdint>
#include <string_view>

#include "frontend/mlir/syntax.h"
#include "ir/builder.h"

namespace kiln::mlir {

// In MLIR's order.
enum class Rounding : std::uint8_t { nearest_even, downward, upward, toward_zero, nearest_away };
inline constexpr std::string_view kRoundingModes[] = {"to_nearest_even", "downward", "upward",
                                                      "toward_zero", "to_nearest_away"};

// `x` as the result type of `op`, in the op's mode.
Val rounded_conversion(ir::Builder& b, const Operation& op, Val x);

// The op's sum, difference, product, quotient or multiply-add, in its mode.
Val rounded_arithmetic(ir::Builder& b, const Operation& op, const Vals& operands);

}  // namespace kiln::mlir
