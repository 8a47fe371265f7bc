// Computes, while compiling, what depends on constant tensors alone: above all, packed weights.
//
//   %w = dense f32[K, N] ...   %p = generic (...) { %w[k, 16*p + l] }   ... %p[p, k, l] ...
// becomes
//   %p = dense f32[N / 16, K, 16] ...                                   ... %p[p, k, l] ...
//
// `analysis::Weights` says which tensors are worth it. Each op is compiled for this machine and
// run, one at a time, so a model's weights are never all held in both forms.
#pragma once

#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "driver/constants.h"
#include "ir/structure.h"
#include "kiln/module.h"

namespace kiln::driver {

class ConstantFolder {
 public:
  // Makes functions of tensor ops, whose rounding is decided, callable on this machine.
  using Loader = std::function<Module(std::vector<ir::Function>)>;

  ConstantFolder(Constants& constants, Loader load)
      : constants_(constants), load_(std::move(load)) {}

  // Takes tensor ops in no group.
  ir::Function fold(const ir::Function& function);

 private:
  using Blobs = std::vector<Constants::Blob>;
  struct Step;

  Module load_routines(std::span<Step> steps) const;
  Blobs run(const Step& step, const CompiledFunction& routine, const Blobs& inputs,
            Context& context);

  Constants& constants_;
  Loader load_;
  std::map<std::pair<ir::Structure, Blobs>, Blobs> results_;  // shared between functions
};

}  // namespace kiln::driver
