// Calls to a compiled function, and questions about them.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "runtime/access.h"
#include "runtime/float_mode.h"
#include "runtime/flow.h"
#include "runtime/view.h"

namespace kiln {
namespace runtime {
namespace {

// For a question about a call, which needs no context.
Frame frame_for(const FunctionState& function, std::span<const ConstView> inputs) {
  const Plan& plan = function.entry->plan;
  Frame frame;
  std::vector<ConstView> storage;
  frame.bind_inputs(plan, all_inputs(function, inputs, storage));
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

void call(const FunctionState& function, std::span<const ConstView> inputs, CallOutputs outputs,
          ContextState* context, Profile* profile) {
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

  if (profile) {
    profile->kernels.clear();
    profile->workspace_bytes = 0;
  }
  if (plan.flow) return run_flow(function, inputs, outputs, *state, profile);

  inputs = all_inputs(function, inputs, state->inputs);
  state->frame.bind_inputs(plan, inputs);
  const std::span<const View> views = outputs.bind(function, inputs, state->frame);
  state->frame.check_workspace(plan, state->given_workspace);
  const DefaultFloatMode mode;
  function.entry->executor->run({plan, inputs, views, *state, profile});
}

}  // namespace

std::span<const ConstView> all_inputs(const FunctionState& function,
                                      std::span<const ConstView> given,
                                      std::vector<ConstView>& storage) {
  const Binding* const binding = function.binding.get();
  if (!binding) return given;
  if (!binding->missing.empty()) {
    throw Error(Error::Kind::argument,
                fmt::format("{}: its weights ({}) are not bound; use the module that bind returns",
                            function.entry->plan.name, fmt::join(binding->missing, ", ")));
  }
  storage.assign(binding->inputs.begin(), binding->inputs.end());
  storage.insert(storage.end(), given.begin(), given.end());
  return storage;
}

void check_reach(const FunctionState& function, std::span<const ConstView> inputs,
                 std::span<const View> outputs) {
  if (function.entry->executor->device() ||
      (std::ranges::none_of(inputs, &ConstView::is_on_device) &&
       std::ranges::none_of(outputs, &View::is_on_device)))
    return;
  throw Error(Error::Kind::argument,
              function.entry->plan.name +
                  ": an argument is in a GPU's memory, but the function runs on the host");
}

std::span<const View> CallOutputs::bind(const FunctionState& function,
                                        std::span<const ConstView> inputs, Frame& frame) {
  const Plan& plan = function.entry->plan;
  if (allocate) {
    std::vector<Extents> shapes;  // all are checked before any memory is asked for
    while (shapes.size() < plan.outputs.size())
      shapes.push_back(frame.result_shape(plan, shapes.size()));
    for (std::size_t output = 0; output < shapes.size(); ++output)
      allocated.push_back((*allocate)(output, plan.signature.outputs[output].type, shapes[output]));
    views = allocated;
  }
  frame.bind_outputs(plan, views);
  check_reach(function, inputs, views);
  return views;
}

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
  if (runtime::has_computed_shape(signature())) {
    throw Error(
        Error::Kind::argument,
        name() + ": only a call finds the shapes of its results; use one that allocates them");
  }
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
  runtime::call(*state_, inputs, {outputs}, runtime::Access::state(context), nullptr);
}

void CompiledFunction::operator()(ViewList<ConstView> inputs, ViewList<View> outputs,
                                  Context& context, Profile& profile) const {
  runtime::call(*state_, inputs, {outputs}, runtime::Access::state(context), &profile);
}

std::vector<OwnedTensor> CompiledFunction::operator()(ViewList<ConstView> inputs) const {
  return runtime::with_thread_context([&](Context& context) { return (*this)(inputs, context); });
}

std::vector<OwnedTensor> CompiledFunction::operator()(ViewList<ConstView> inputs,
                                                      Context& context) const {
  const std::vector<Signature::Parameter>& outputs = signature().outputs;
  const auto purpose = [](std::size_t output) { return fmt::format("output {}", output); };
  std::vector<ConstView> sources(inputs.begin(), inputs.end());
  std::map<std::size_t, OwnedTensor> updated;
  for (std::size_t output = 0; output < outputs.size(); ++output) {
    const std::optional<std::size_t> alias = outputs[output].alias;
    if (!alias) continue;
    if (updated.empty()) runtime::frame_for(*state_, inputs);  // checks them before they are copied
    const auto copy = updated.emplace(output, runtime::dense_copy(inputs[*alias], purpose(output)));
    sources[*alias] = copy.first->second.view();
  }
  std::vector<OwnedTensor> results;
  const auto allocate = [&](std::size_t output, DType type, const Extents& shape) {
    OwnedTensor& result = results.emplace_back(
        outputs[output].alias ? updated.at(output)
                              : runtime::Access::make_tensor(type, shape, purpose(output)));
    if (outputs[output].is_unsigned) runtime::Access::mark_unsigned(result);
    return result.view();
  };
  call_allocating(sources, allocate, context);
  return results;
}

void CompiledFunction::call_allocating(ViewList<ConstView> inputs,
                                       const OutputAllocator& allocate) const {
  runtime::with_thread_context(
      [&](Context& context) { call_allocating(inputs, allocate, context); });
}

void CompiledFunction::call_allocating(ViewList<ConstView> inputs, const OutputAllocator& allocate,
                                       Context& context) const {
  if (!allocate) throw Error(Error::Kind::argument, name() + ": the allocator is empty");
  runtime::call(*state_, inputs, {.allocate = &allocate}, runtime::Access::state(context), nullptr);
}

}  // namespace kiln
