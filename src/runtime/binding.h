// What `Module::bind` does, as plain data, and what it leaves behind.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kiln/module.h"
#include "runtime/memory.h"
#include "runtime/plan.h"

namespace kiln::runtime {

// Tensors go by number: first the weights, and then the results of each step in turn.
struct BindPlan {
  struct Step {
    int routine = 0;
    std::vector<int> inputs;
  };

  struct Input {
    int tensor = 0;
    bool is_read = true;  // otherwise only its shape is needed
  };

  // What a function takes ahead of the caller's inputs: its weights, then prepared tensors.
  struct Use {
    Signature declared;  // as the program has it, with the weights
    Plan checks;         // of the weights alone; it has no steps
    std::vector<Input> inputs;
  };

  std::vector<std::string> weights;
  std::vector<Step> steps;
  std::vector<Use> uses;  // one for each function of the module
};

struct Binder {
  BindPlan plan;
  std::vector<CompiledFunction> routines;
};

// The weights of one function.
struct Binding {
  Signature signature;
  std::vector<std::string> missing;  // all its weights before `bind`, and none after
  std::vector<ConstView> inputs;     // one that is not read has a null pointer
  std::vector<std::shared_ptr<const Buffer>> memory;
};

}  // namespace kiln::runtime
