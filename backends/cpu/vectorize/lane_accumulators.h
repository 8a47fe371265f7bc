// The running state of one reduction in a vectorized loop: a partial result in every lane.
#pragma once

#include "ir/builder.h"

namespace kiln::cpu {

class LaneAccumulators {
 public:
  LaneAccumulators(ir::Builder& builder, ir::Opcode combiner, DType type, DType position_type)
      : b(builder), combiner_(combiner), type_(type), position_type_(position_type) {}

  // The state for a loop that takes `lanes` elements at a time, in registers of `register_lanes`.
  ir::Vals start(int lanes, int register_lanes);

  // Takes in a vector of elements. `first` is the position of its first lane; `mask` may be null.
  ir::Vals step(const ir::Vals& state, ir::Val element, const ir::Expr& first, ir::Val mask);

  // Joins lanes in a fixed order until `lanes` are left.
  ir::Vals narrow(ir::Vals state, int lanes);

  // The results of the reduction, from its initial value and a state of one lane.
  ir::Vals finish(const ir::Vals& state, ir::Val initial);

  // Then its state is the same for `maximum` and `minimum`.
  bool tracks_bits() const;

 private:
  bool tracks_range() const;
  ir::Vals merge(const ir::Vals& x, const ir::Vals& y);
  ir::Val slice(ir::Val vector, int first, int lanes);
  ir::Val extreme_from_bits(const ir::Vals& state);

  ir::Builder& b;
  ir::Opcode combiner_;
  DType type_;
  DType position_type_;
};

}  // namespace kiln::cpu
