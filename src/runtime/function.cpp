// Calls to a compiled function, and questions about them.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/access.h"
#include "runtime/float_mode.h"
#include "runtime/view.h"

namespace kiln {
namespace runtime {
namespace {

// The caller's inputs, after the bound ones if there are any.
std::span<const ConstView> all_inputs(const Plan& plan, const Binding* binding,
                                      std::span<const ConstView> given,
                                      std::vector<ConstView>& storage) {
  if (!binding) return given;
  if (!binding->missing.empty()) {
    throw Error(Error::Kind::argument,
                fmt::format("{}: its weights ({}) are not bound; use the module that bind returns",
                            plan.name, fmt::join(binding->missing, ", ")));
  }
  storage.assign(binding->inputs.begin(), binding->inputs.end());
  storage.insert(storage.end(), given.begin(), given.end());
  return storage;
}

// For a question about a call, which needs no context.
Frame frame_for(const FunctionState& function, std::span<const ConstView> inputs) {
  const Plan& plan = function.entry->plan;
  Frame frame;
  std::vector<ConstView> storage;
  frame.bind_inputs(plan, all_inputs(plan, function.binding.get(), inputs, storage));
  return frame;
}

// Null once it is gone: a destructor that runs as its thread ends may still make a call.
Context* thread_context() {
  static thread_local bool is_gone = false;
  struct ThreadContext : Context {
    ~ThreadContext() { is_gone = true; }
  };
  if (is_gone) return nullptr;
#ifdef __clang__
  [[clang::always_destroy]]
#endif
  static thread_local ThreadContext context;
  return &context;
}

template <class Action>
auto with_thread_context(const Action& action) {
  if (Context* const context = thread_context()) return action(*context);
  Context temporary;
  return action(temporary);
}

void call(const FunctionState& function, std::span<const ConstView> inputs,
          std::span<const View> outputs, ContextState* context, Profile* profile) {
  const Plan& plan = function.entry->plan;
  if (!context) throw Error(Error::Kind::argument, plan.name + ": the context has been moved from");
  if (context->in_use.exchange(true, std::memory_order_acquire)) {
    throw Error(Error::Kind::argument,
                plan.name + ": the context is in use by another call; give each thread its own");
  }
  const auto release = [](ContextState* state) {
    state->workspace.end_call();
    state->scratch.end_call();
    state->in_use.store(false, std::memory_order_release);
  };
  const std::unique_ptr<ContextState, decltype(release)> state(context);

  inputs = all_inputs(plan, function.binding.get(), inputs, state->inputs);
  state->frame.bind_inputs(plan, inputs);
  state->frame.bind_outputs(plan, outputs);
  state->frame.check_workspace(plan, state->given_workspace);
  if (!function.entry->executor->device() &&
      (std::ranges::any_of(inputs, &ConstView::is_on_device) ||
       std::ranges::any_of(outputs, &View::is_on_device))) {
    throw Error(
        Error::Kind::argument,
        plan.name + ": an argument is in a GPU's memory, but the function runs on the host");
  }
  if (profile) {
    profile->kernels.clear();
    profile->workspace_bytes = 0;
  }
  const DefaultFloatMode mode;
  function.entry->executor->run({plan, inputs, outputs, *state, profile});
}

}  // namespace

}  // namespace runtime

void release_memory() {
  runtime::with_thread_context([](Context& context) { context.release_memory(); });
}

CompiledFunction::CompiledFunction(runtime::FunctionState state)
    : state_(std::make_shared<const runtime::FunctionState>(std::move(state))) {}

const std::string& CompiledFunction::name() const { return state_->entry->plan.name; }

const Signature& CompiledFunction::signature() const {
  return state_->binding ? state_->binding->signature : state_->entry->plan.signature;
}

std::vector<Extents> CompiledFunction::result_shapes(ViewList<ConstView> inputs) const {
  const runtime::Frame frame = runtime::frame_for(*state_, inputs);
  std::vector<Extents> shapes;
  for (std::size_t output = 0; output < state_->entry->plan.outputs.size(); ++output)
    shapes.push_back(frame.result_shape(state_->entry->plan, output));
  return shapes;
}

std::int64_t CompiledFunction::workspace_bytes(ViewList<ConstView> inputs,
                                               const Context& context) const {
  const runtime::Frame frame = runtime::frame_for(*state_, inputs);
  return state_->entry->executor->workspace_bytes(state_->entry->plan, frame,
                                                  std::max(context.threads(), 1));
}

void CompiledFunction::operator()(ViewList<ConstView> inputs, ViewList<View> outputs) const {
  runtime::with_thread_context([&](Context& context) { (*this)(inputs, outputs, context); });
}

void CompiledFunction::operator()(ViewList<ConstView> inputs, ViewList<View> outputs,
                                  Context& context) const {
  runtime::call(*state_, inputs, outputs, runtime::Access::state(context), nullptr);
}

void CompiledFunction::operator()(ViewList<ConstView> inputs, ViewList<View> outputs,
                                  Context& context, Profile& profile) const {
  runtime::call(*state_, inputs, outputs, runtime::Access::state(context), &profile);
}

std::vector<OwnedTensor> CompiledFunction::operator()(ViewList<ConstView> inputs) const {
  return runtime::with_thread_context([&](Context& context) { return (*this)(inputs, context); });
}

std::vector<OwnedTensor> CompiledFunction::operator()(ViewList<ConstView> inputs,
                                                      Context& context) const {
  std::vector<ConstView> sources(inputs.begin(), inputs.end());
  std::vector<OwnedTensor> results;
  std::vector<View> outputs;
  for (const Extents& shape : result_shapes(inputs)) {
    const Signature::Parameter& output = signature().outputs[results.size()];
    const std::string purpose = fmt::format("output {}", results.size());
    if (output.alias) {
      results.push_back(runtime::dense_copy(inputs[*output.alias], purpose));
      sources[*output.alias] = results.back().view();
    } else {
      results.push_back(runtime::Access::make_tensor(output.type, shape, purpose));
    }
    outputs.push_back(results.back().view());
  }
  (*this)(sources, outputs, context);
  return results;
}

}  // namespace kiln
