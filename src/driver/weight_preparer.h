// Takes out of a module's functions what depends on weights alone: above all, their panels.
//
//   func @f(%x, %w) { %p = generic { exp(%w[i]) }  %y = generic { %x[i] * %p[i] } ... }
// becomes
//   func @f.prepare.0(%w) { generic { exp(%w[i]) } }
//   func @f(%w, %p, %x)   { %y = generic { %x[i] * %p[i] } ... }
//
// `analysis::Weights` says which tensors are worth it. If %w is a constant, the routine runs now,
// and %p is a constant too. If it is a parameter, `bind` runs the routine. Either way it holds one
// op, so a model's weights are never all held in both forms. It is compiled once, and run once for
// the same tensors. A weight stays a parameter even if only its shape is used.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "analysis/weights.h"
#include "driver/constants.h"
#include "runtime/binding.h"

namespace kiln::driver {

class WeightPreparer {
 public:
  // Makes functions of tensor ops, whose rounding is decided, callable on this machine.
  using Loader = std::function<Module(std::vector<ir::Function>)>;

  // Throws unless each name is that of a parameter of one of `functions`.
  WeightPreparer(const std::vector<std::string>& names, std::span<const ir::Function> functions,
                 Constants& constants, Loader load);

  // Each function of the module goes through one of these, in order. `prepare` takes tensor ops in
  // no group. `reorder` takes either level, prepares nothing, and keeps every weight.
  ir::Function prepare(const ir::Function& function) { return leave_to_bind(fold(function)); }
  ir::Function reorder(const ir::Function& function);

  // Lets `bind` drop the weights of the latest function that it does not read, by position.
  void keep_only(const std::vector<bool>& is_read);

  const std::vector<ir::Function>& routines() const { return at_bind_.list; }
  const runtime::BindPlan& plan() const { return plan_; }

 private:
  using Numbers = std::unordered_map<ir::Val, int>;
  using Blobs = std::vector<Constants::Blob>;

  struct Step {
    const ir::Op* op;
    int routine = 0;
    ir::Vals inputs;
    bool feeds_a_step = false;
  };

  struct Routines {
    bool hold_constants;  // or else take them as inputs
    std::vector<ir::Function> list = {};
    std::map<std::string, int> numbers = {};  // by text

    std::vector<Step> add_steps(const ir::Function& function, const analysis::Weights& weights);
  };

  ir::Function fold(const ir::Function& function);
  Blobs run(const Step& step, const Blobs& inputs, Context& context);
  ir::Function leave_to_bind(const ir::Function& function);
  Numbers number_weights(const ir::Function& function) const;
  ir::Function put_first(const ir::Function& declared, ir::Function main, const Numbers& numbers);

  Constants& constants_;
  Loader load_;
  Routines now_{.hold_constants = false};
  std::vector<CompiledFunction> loaded_;
  std::map<std::pair<int, Blobs>, Blobs> folded_;  // by routine and inputs

  Routines at_bind_{.hold_constants = true};
  runtime::BindPlan plan_;
  std::map<std::pair<int, std::vector<int>>, int> first_results_;  // by routine and inputs
  int tensors_ = 0;
};

}  // namespace kiln::driver
