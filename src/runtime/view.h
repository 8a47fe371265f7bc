// Copies of views, whatever their strides.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "kiln/module.h"

namespace kiln::runtime {

// Throws, naming `what`, if the shape is not one that a tensor can have.
std::int64_t tensor_bytes(DType type, const Extents& shape, const std::string& what);

// In row-major order.
void copy_elements(const ConstView& from, std::byte* to);

// `purpose` names it if it is too large.
OwnedTensor dense_copy(const ConstView& original, std::string_view purpose);

}  // namespace kiln::runtime
