// Which values of a function are known once its weights are, and which are worth computing then.
// A constant tensor is a weight too, unless it is tiny.
#pragma once

#include <set>
#include <span>
#include <string>
#include <unordered_map>

#include "ir/ir.h"

namespace kiln::analysis {

// Of what is packed, over its weight. Overlapping windows would store each element many times.
inline constexpr double kMostGrowth = 2;

class Weights {
 public:
  // `function` is at the graph level, and has no groups.
  Weights(const ir::Function& function, std::span<const std::string> names);

  // The parameters that are weights, in order.
  const ir::Vals& parameters() const { return parameters_; }

  // Whether a tensor or a size depends on nothing but weights, their dimensions and constants.
  bool is_fixed(ir::Val value) const { return fixed_.contains(value); }
  bool is_fixed(const ir::Expr& size) const;

  // Whether the tensor is computed once and kept: it is fixed, and no larger than its weights
  // unless it is a transform of them.
  bool is_prepared(ir::Val tensor) const;

  // Whether the tensor is a weight, or is prepared.
  bool is_held(ir::Val tensor) const { return is_fixed(tensor) && fixed_.at(tensor).is_held; }

 private:
  struct Fixed {
    std::set<ir::Val> weights;  // that it is computed from
    int widest = 0;             // in bytes: a wider element means that a weight was widened
    bool is_held = false;
  };

  void add(const ir::Op& op);

  ir::Vals parameters_;
  std::unordered_map<ir::Val, Fixed> fixed_;
};

}  // namespace kiln::analysis
