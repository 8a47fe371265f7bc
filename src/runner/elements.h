// Elements as numbers and as text, with no help from the compiler.
#pragma once

#include <cstdint>
#include <string>

#include "kiln/module.h"

namespace kiln::runner {

double float_from_bits(DType type, std::uint64_t bits);

// The nearest float of `type` to a value from -1 to 1.
std::uint64_t fraction_to_bits(DType type, double value);

// The elements in nested brackets. Of more than 1000, only those at the ends of each axis.
std::string format_elements(const OwnedTensor& array);

}  // namespace kiln::runner
