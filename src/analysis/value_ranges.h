// The signed values that the integers of a function can take.
#pragma once

#include <unordered_map>

#include "ir/bounds.h"
#include "ir/ir.h"

namespace kiln::analysis {

class ValueRanges {
 public:
  // An element of a generic in `region` has the range of that generic's body.
  explicit ValueRanges(const ir::Region& region);

  // Of a scalar, or of the elements of a tensor.
  ir::Interval of(ir::Val value) const;

 private:
  ir::Interval compute(const ir::Op& op) const;

  std::unordered_map<ir::Val, ir::Interval> known_;
};

bool fits(ir::Interval values, DType type);

}  // namespace kiln::analysis
