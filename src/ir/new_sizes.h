// The sizes that a branch or a loop gives its results, where no one expression fits.
#pragma once

#include <span>

#include "ir/builder.h"

namespace kiln::ir {

// Gives `types` a new symbol of `op` wherever the first of `arriving`, which have the same ranks,
// differ in size. Returns whether any did; a loop's body must then be built again.
bool add_new_sizes(Builder& builder, Op& op, std::span<Type> types, std::span<const Type> arriving);

}  // namespace kiln::ir
