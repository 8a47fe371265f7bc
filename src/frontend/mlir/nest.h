// Turns a loop nest in linalg's manner, which updates any number of outputs at each point, into
// generics, reduces and folds.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/builder.h"

namespace kiln::mlir {

struct Nest {
  struct Output {
    // The loops that `subscripts` leave out are reduced. Each subscript is a constant or an
    // `AffineMap::input`.
    std::vector<ir::Expr> subscripts;
    ir::Val initial = nullptr;  // may be null if the subscripts are a permutation of the loops
  };

  // A condition that must hold at every point.
  struct Check {
    ir::Val condition;
    std::string message;
    ir::Location location;
  };

  struct Step {
    ir::Vals yields;  // one for each output
    std::vector<Check> checks;
  };

  // Is called once. An output with no initial tensor has a null accumulator.
  using Body = std::function<Step(std::span<const ir::Expr> point, const ir::Vals& accumulators)>;

  ir::Shape extents;
  std::vector<Output> outputs;
};

// The final value of each output. The checks become assertions.
ir::Vals build_nest(ir::Builder& builder, const Nest& nest, const Nest::Body& body);

}  // namespace kiln::mlir
