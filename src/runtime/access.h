// What lies behind `Module` and `CompiledFunction`, and kiln's own way into the public classes.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kiln/module.h"
#include "runtime/binding.h"
#include "runtime/executor.h"
#include "runtime/variant.h"

namespace kiln::runtime {

struct FunctionState {
  std::shared_ptr<const Entry> entry;
  std::shared_ptr<const Binding> binding;  // null if it has no weights
};

struct ModuleState {
  std::string target;
  std::vector<CompiledFunction> functions;
  std::shared_ptr<const Binder> binder;
  std::shared_ptr<const std::vector<Variant>> variants;  // null if it cannot be saved
};

struct Access {
  static const FunctionState& state(const CompiledFunction& function) { return *function.state_; }
  static const ModuleState& state(const Module& module) { return *module.state_; }
  static ContextState* state(Context& context) { return context.state_.get(); }

  static CompiledFunction make(FunctionState state) { return CompiledFunction(std::move(state)); }
  static Module make(ModuleState state) { return Module(std::move(state)); }

  // `purpose` names it if it is too large.
  static OwnedTensor make_tensor(DType type, const Extents& shape, std::string_view purpose) {
    return {type, shape, purpose};
  }
};

ContextState& state_of(Context& context);  // throws if it has been moved from

// The routines of `plan` follow the functions in `entries`. `variants` are what `save` writes.
Module make_module(std::vector<Entry> entries, BindPlan plan = {}, std::string target = {},
                   std::shared_ptr<const std::vector<Variant>> variants = nullptr);

Device* device_of(const Module& module);  // null for the host

// Whether a call reads a size from the elements of this input, which must then be on the host.
bool decides_sizes(const CompiledFunction& function, std::size_t input);

// What `function` holds of its weights.
std::span<const std::shared_ptr<const Buffer>> bound_memory(const CompiledFunction& function);

}  // namespace kiln::runtime
