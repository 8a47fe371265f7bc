#include "kiln/module.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "runtime/access.h"
#include "runtime/files.h"
#include "runtime/float_mode.h"
#include "runtime/format.h"

namespace kiln {
namespace runtime {
namespace {

const std::vector<Variant>& variants_to_save(const ModuleState& module) {
  if (module.variants) return *module.variants;
  throw Error(Error::Kind::argument,
              module.target == "interp"
                  ? "the target interp makes no code, so its modules cannot be saved"
                  : "a saved module holds no weights; save the module that bind was called on");
}

bool is_part(const CompiledFunction& function) {
  return Access::state(function).entry->plan.is_part;
}

}  // namespace

void link_parts(ModuleState& module) {
  const auto parts = std::make_shared<std::vector<FunctionState>>();
  for (CompiledFunction& function : module.functions) {
    FunctionState state = Access::state(function);
    parts->push_back(state.entry->plan.is_part ? state : FunctionState());
    if (!state.entry->plan.flow) continue;
    state.parts = parts;
    function = Access::make(std::move(state));
  }
}

Module make_module(std::vector<Entry> entries, BindPlan plan, std::string target,
                   std::shared_ptr<const std::vector<Variant>> variants) {
  ModuleState module{.target = std::move(target), .variants = std::move(variants)};
  Binder binder;
  for (Entry& entry : entries) {
    FunctionState function;
    const std::size_t position = module.functions.size();
    const bool is_routine = !plan.uses.empty() && position == plan.uses.size();
    if (position < plan.uses.size() && !plan.uses[position].inputs.empty()) {
      const BindPlan::Use& use = plan.uses[position];
      for (const BindPlan::Input& input : use.inputs)
        entry.plan.inputs[entry.plan.weights++].is_read = input.is_read;
      Binding unbound{.signature = use.declared};
      for (const Signature::Parameter& weight : use.checks.signature.inputs)
        unbound.missing.push_back(weight.name);
      function.binding = std::make_shared<const Binding>(std::move(unbound));
    }
    function.entry = std::make_shared<const Entry>(std::move(entry));
    (is_routine ? binder.routines : module.functions).push_back(Access::make(std::move(function)));
  }
  link_parts(module);
  binder.plan = std::move(plan);
  module.binder = std::make_shared<const Binder>(std::move(binder));
  return Access::make(std::move(module));
}

Device* device_of(const Module& module) {
  const std::vector<CompiledFunction>& functions = Access::state(module).functions;
  return functions.empty() ? nullptr : Access::state(functions[0]).entry->executor->device();
}

}  // namespace runtime

Module::Module(runtime::ModuleState state)
    : state_(std::make_shared<const runtime::ModuleState>(std::move(state))) {}

Module Module::load(const std::filesystem::path& file) {
  return runtime::load_module(runtime::read_file(file), file);
}

Module Module::from_bytes(std::span<const std::byte> bytes) { return runtime::load_module(bytes); }

void Module::save(const std::filesystem::path& file) const {
  const runtime::DefaultFloatMode mode;
  runtime::save_module(runtime::variants_to_save(*state_), file);
}

std::vector<std::byte> Module::to_bytes() const {
  return runtime::write_module(runtime::variants_to_save(*state_));
}

const std::string& Module::target() const { return state_->target; }

std::vector<std::string> Module::function_names() const {
  std::vector<std::string> names;
  for (const CompiledFunction& function : state_->functions) {
    if (!runtime::is_part(function)) names.push_back(function.name());
  }
  return names;
}

CompiledFunction Module::function(std::string_view name) const {
  for (const CompiledFunction& function : state_->functions) {
    if (function.name() == name && !runtime::is_part(function)) return function;
  }
  throw Error(Error::Kind::argument, fmt::format("the module has no function '{}'; it has: {}",
                                                 name, fmt::join(function_names(), ", ")));
}

}  // namespace kiln
