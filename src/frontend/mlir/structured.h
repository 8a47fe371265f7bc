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

// The op's `indexing_maps`, if it has them.
std::vector<AffineMap> written_maps(const Operation& op, std::vector<AffineMap> otherwise = {});

// The length of each loop. It requires that the operands agree, and that their maps stay inside.
ir::Shape loop_extents(Importer& importer, const Operation& op, const std::vector<AffineMap>& maps);

std::size_t count_inputs(const Operation& op);

}  // namespace kiln::mlir
