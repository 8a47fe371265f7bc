#include "ir/new_sizes.h"

#include <algorithm>

namespace kiln::ir {

bool add_new_sizes(Builder& builder, Op& op, std::span<Type> types,
                   std::span<const Type> arriving) {
  const std::size_t before = op.symbols.size();
  for (std::size_t k = 0; k < types.size(); ++k) {
    for (int axis = 0; axis < types[k].rank(); ++axis) {
      Expr& size = types[k].shape[axis];
      if (size != arriving[k].shape[axis] && std::ranges::count(op.symbols, size.as_value()) == 0)
        size = op.symbols.emplace_back(builder.computed_symbol(Role::dimension));
    }
  }
  return op.symbols.size() > before;
}

}  // namespace kiln::ir
