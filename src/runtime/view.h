// Copies of views, whatever their strides.
#pragma once

#include <cstddef>
#include <string_view>

#include "kiln/module.h"

namespace kiln::runtime {

// In row-major order.
void copy_elements(const ConstView& from, std::byte* to);

// `purpose` names it if it is too large.
OwnedTensor dense_copy(const ConstView& original, std::string_view purpose);

}  // namespace kiln::runtime
