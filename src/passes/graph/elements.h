// Computes the elements of a map: a generic, a fill, a pack or an unpack. With tiles of 8 rows,
//
//   pack:    generic (o < (M + 7) / 8, j < N, i < 8) { 8*o + i < M ? %x[8*o + i, j] : padding }
//   unpack:  generic (m < M, j < N) { %p[m / 8, j, m % 8] }
#pragma once

#include <functional>
#include <vector>

#include "ir/bounds.h"
#include "ir/builder.h"

namespace kiln::passes {

// What a read of `map` gives, which is zero out of range.
ir::Val element_at(ir::Builder& b, const ir::Prover& prover, const ir::Op& map,
                   std::vector<ir::Expr> subscripts);

// Writes each fill, pack and unpack as a generic, unless it `stays`. If none may, this is their
// last chance, and a pack takes in the view that it packs.
ir::Function with_generics(const ir::Function& function,
                           const std::function<bool(const ir::Op&)>& stays = {});

}  // namespace kiln::passes
