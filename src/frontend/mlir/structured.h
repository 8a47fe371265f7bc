// What all of linalg's ops have in common: operands that are read and written through affine maps
// from one set of loops.
#pragma once

#include <functional>
#include <vector>

#include "frontend/mlir/affine_map.h"
#include "frontend/mlir/importer.h"

namespace kiln::mlir {

// From an element of each operand, outputs included, to the next element of each output.
using Payload = std::function<ir::Vals(const ir::Vals& elements)>;

// The operands of `op` are its inputs and then one output for each result; each has a map.
ir::Vals build_structured(Importer& importer, const Operation& op,
                          const std::vector<AffineMap>& maps, const Payload& payload);

std::size_t count_inputs(const Operation& op);

}  // namespace kiln::mlir
