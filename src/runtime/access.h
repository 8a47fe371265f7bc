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
  // For a flow, the functions of its module, by which it calls its parts.
  std::shared_ptr<const std::vector<FunctionState>> parts = nullptr;
};

struct ModuleState {
  std::string target;
  std::vector<CompiledFunction> functions;  // and then their parts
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

  static void mark_unsigned(OwnedTensor& tensor) { tensor.is_unsigned_ = true; }
};

ContextState& state_of(Context& context);  // throws if it has been moved from

// The routines of `plan` follow the functions in `entries`. `variants` are what `save` writes.
Module make_module(std::vector<Entry> entries, BindPlan plan = {}, std::string target = {},
                   std::shared_ptr<const std::vector<Variant>> variants = nullptr);

// Gives each flow the parts that `module` has now.
void link_parts(ModuleState& module);

// The caller's inputs, after the bound ones if there are any.
std::span<const ConstView> all_inputs(const FunctionState& function,
                                      std::span<const ConstView> given,
                                      std::vector<ConstView>& storage);

Device* device_of(const Module& module);  // null for the host

// Whether a call reads a size from the elements of this input, which must then be on the host.
bool decides_sizes(const CompiledFunction& function, std::size_t input);

// What `function` holds of its weights.
std::span<const std::shared_ptr<const Buffer>> bound_memory(const CompiledFunction& function);

}  // namespace kiln::runtime
