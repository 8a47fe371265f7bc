// Takes out of a module's functions what `bind` computes, and plans `bind`.
//
//   func @f(%x, %w) { %p = generic { exp(%w[i]) }  %y = generic { %x[i] * %p[i] } ... }
// becomes
//   func @f.prepare.0(%w) { generic { exp(%w[i]) } }
//   func @f(%w, %p, %x)   { %y = generic { %x[i] * %p[i] } ... }
//
// A routine holds one op and has no names, so equal text means equal meaning: it is compiled once,
// and run once for the same tensors. A weight stays a parameter even if only its shape is used.
#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "analysis/weights.h"
#include "ir/ir.h"
#include "runtime/binding.h"

namespace kiln::driver {

class WeightSplitter {
 public:
  // Throws unless each name is that of a parameter of one of `functions`.
  WeightSplitter(const std::vector<std::string>& names, std::span<const ir::Function> functions);

  // Each function of the module goes through one of these, in order. `split` takes tensor ops in no
  // group. `reorder` takes either level, prepares nothing, and keeps every weight.
  ir::Function split(const ir::Function& function);
  ir::Function reorder(const ir::Function& function);

  const std::vector<ir::Function>& routines() const { return routines_; }
  const runtime::BindPlan& plan() const { return plan_; }

 private:
  using Numbers = std::unordered_map<ir::Val, int>;

  Numbers number_weights(const ir::Function& function) const;
  void add_step(const ir::Function& function, const ir::Op& op, const analysis::Weights& weights,
                Numbers& numbers);
  ir::Function put_first(const ir::Function& declared, ir::Function main, const Numbers& numbers);

  runtime::BindPlan plan_;
  std::vector<ir::Function> routines_;
  std::map<std::string, int> routine_numbers_;                     // by text
  std::map<std::pair<int, std::vector<int>>, int> first_results_;  // by routine and inputs
  int tensors_ = 0;
};

}  // namespace kiln::driver
