#include "runtime/binding.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "runtime/access.h"
#include "runtime/view.h"

namespace kiln {
namespace runtime {
namespace {

struct Tensor {
  ConstView view;
  std::shared_ptr<const Buffer> memory;  // null while it is the caller's
};

[[noreturn]] void refuse(const BindPlan& plan, const std::string& cause) {
  const std::string known = plan.weights.empty()
                                ? "the module has none; name them in CompileOptions::weights"
                                : fmt::format("the weights are: {}", fmt::join(plan.weights, ", "));
  throw Error(Error::Kind::argument, fmt::format("bind: {}; {}", cause, known));
}

// In the order of the plan.
std::vector<Tensor> match_names(const BindPlan& plan, const std::vector<Weight>& given) {
  std::map<std::string_view, Tensor> named;
  for (const Weight& weight : given) {
    if (std::ranges::count(plan.weights, weight.name) == 0)
      refuse(plan, fmt::format("'{}' is not a weight", weight.name));
    if (!named.emplace(weight.name, Tensor{weight.view, nullptr}).second)
      refuse(plan, fmt::format("'{}' is given twice", weight.name));
  }
  std::vector<Tensor> tensors;
  for (const std::string& name : plan.weights) {
    if (!named.contains(name)) refuse(plan, fmt::format("'{}' is missing", name));
    tensors.push_back(named.at(name));
  }
  return tensors;
}

void check_weights(const BindPlan::Use& use, const std::vector<Tensor>& tensors) {
  std::vector<ConstView> weights;
  for (const BindPlan::Input& input : std::span(use.inputs).first(use.checks.inputs.size()))
    weights.push_back(tensors[input.tensor].view);
  Frame().bind_inputs(use.checks, weights);
}

// Appends a tensor with memory of its own. One that will stay on the host comes from `slab`.
View add_tensor(std::vector<Tensor>& tensors, DType type, const Extents& shape, Device* device,
                Slab* slab = nullptr) {
  constexpr std::string_view kPurpose = "a bound weight";
  const std::int64_t bytes = shape.count() * size_of(type);
  auto memory = std::make_shared<const Buffer>(slab && !device ? slab->take(bytes, kPurpose)
                                                               : Buffer(bytes, kPurpose, device));
  View view(memory->data(), type, shape);
  if (device) view = view.on_device();
  tensors.push_back({view, std::move(memory)});
  return view;
}

void run_steps(const Binder& binder, std::vector<Tensor>& tensors, Context& context,
               Device* device) {
  std::map<int, int> readers;  // that have yet to run
  for (const BindPlan::Step& step : binder.plan.steps) {
    for (const int input : step.inputs) ++readers[input];
  }
  std::set<std::size_t> kept;
  for (const BindPlan::Use& use : binder.plan.uses) {
    for (const BindPlan::Input& input : use.inputs) kept.insert(input.tensor);
  }
  std::int64_t weight_bytes = 0;
  for (const Tensor& weight : tensors)
    weight_bytes += weight.view.shape().count() * size_of(weight.view.type());
  Slab slab(weight_bytes);
  for (const BindPlan::Step& step : binder.plan.steps) {
    const CompiledFunction& routine = binder.routines[step.routine];
    std::vector<ConstView> inputs;
    for (const int input : step.inputs) inputs.push_back(tensors[input].view);
    std::vector<View> outputs;
    for (const Extents& shape : routine.result_shapes(inputs))
      outputs.push_back(add_tensor(tensors, routine.signature().outputs[outputs.size()].type, shape,
                                   device, kept.contains(tensors.size()) ? &slab : nullptr));
    routine(inputs, outputs, context);
    context.synchronize();
    for (const int input : step.inputs) {
      if (--readers[input] == 0 && !kept.contains(input)) tensors[input].memory.reset();
    }
  }
}

Tensor copy_of(const ConstView& original, Device* device, Stream stream, bool to_host = false) {
  std::vector<Tensor> copy;
  const View view = add_tensor(copy, original.type(), original.shape(), to_host ? nullptr : device);
  if (device) {
    device->copy_now(view, original, stream);
  } else {
    copy_elements(original, static_cast<std::byte*>(view.data()));
  }
  return copy[0];
}

bool is_read_for_sizes(const Plan& plan, std::size_t input) {
  return std::ranges::any_of(plan.instructions, [&](const Instruction& instruction) {
    return instruction.code == Instruction::Code::element && instruction.lhs == input;
  });
}

// The inputs that remain, with the sizes that the bound ones have settled.
Signature remaining_signature(const Plan& plan, std::span<const ConstView> bound) {
  std::map<Register, std::int64_t> settled;
  for (std::size_t input = 0; input < bound.size(); ++input) {
    const std::int64_t* size = bound[input].shape().begin();
    for (const Argument::Axis& axis : plan.inputs[input].axes) settled[axis.size] = *size++;
  }
  const auto settle = [&](Signature::Parameter tensor, const Argument& argument) {
    for (std::size_t axis = 0; axis < argument.axes.size(); ++axis) {
      const auto size = settled.find(argument.axes[axis].size);
      if (size != settled.end()) tensor.shape[axis].size = size->second;
    }
    return tensor;
  };
  Signature signature;
  for (std::size_t input = bound.size(); input < plan.inputs.size(); ++input)
    signature.inputs.push_back(settle(plan.signature.inputs[input], plan.inputs[input]));
  for (std::size_t output = 0; output < plan.outputs.size(); ++output)
    signature.outputs.push_back(settle(plan.signature.outputs[output], plan.outputs[output]));
  for (Signature::Parameter& output : signature.outputs) {
    if (output.alias) *output.alias -= bound.size();
  }
  return signature;
}

// Copies each weight that the function reads as it is, unless an earlier function has.
Binding bind_function(const Plan& plan, const BindPlan::Use& use, std::vector<Tensor>& tensors,
                      Device* device, Stream stream) {
  Binding binding;
  for (const BindPlan::Input& input : use.inputs) {
    Tensor& tensor = tensors[input.tensor];
    if (!input.is_read) {
      binding.inputs.emplace_back(nullptr, tensor.view.type(), tensor.view.shape());
      continue;
    }
    const bool needs_host = device && is_read_for_sizes(plan, binding.inputs.size());
    if (!tensor.memory) tensor = copy_of(tensor.view, device, stream);
    const Tensor kept = needs_host ? copy_of(tensor.view, device, stream, true) : tensor;
    binding.inputs.push_back(kept.view);
    binding.memory.push_back(kept.memory);
  }
  binding.signature = remaining_signature(plan, binding.inputs);
  return binding;
}

Module bind_module(const Module& unbound, const std::vector<Weight>& weights, Context& context) {
  ModuleState module = Access::state(unbound);
  const BindPlan& plan = module.binder->plan;
  std::vector<Tensor> tensors = match_names(plan, weights);
  Device* const device = device_of(unbound);
  if (!device && std::ranges::any_of(tensors, &ConstView::is_on_device, &Tensor::view))
    refuse(plan, "a weight is in a GPU's memory, but the module runs on the host");
  for (const BindPlan::Use& use : plan.uses) check_weights(use, tensors);
  // The host may still be writing the weights there.
  const Stream stream = state_of(context).stream.value_or(nullptr);
  if (device) {
    for (const Weight& weight : weights) {
      if (!device->can_reach(weight.view))
        device->refuse(weight.view, fmt::format("bind: weight '{}'", weight.name));
    }
    device->require_running(stream, "bind");
  }
  run_steps(*module.binder, tensors, context, device);

  for (std::size_t position = 0; position < plan.uses.size(); ++position) {
    FunctionState function = Access::state(module.functions[position]);
    if (!function.binding) continue;
    function.binding = std::make_shared<const Binding>(
        bind_function(function.entry->plan, plan.uses[position], tensors, device, stream));
    module.functions[position] = Access::make(std::move(function));
    module.variants.reset();
  }
  link_parts(module);
  return Access::make(std::move(module));
}

}  // namespace

bool decides_sizes(const CompiledFunction& function, std::size_t input) {
  const Plan& plan = Access::state(function).entry->plan;
  return is_read_for_sizes(plan, plan.weights + input);
}

std::span<const std::shared_ptr<const Buffer>> bound_memory(const CompiledFunction& function) {
  const Binding* const binding = Access::state(function).binding.get();
  if (!binding) return {};
  return binding->memory;
}

}  // namespace runtime

Module Module::bind(const std::vector<Weight>& weights) const {
  Context context;
  return bind(weights, context);
}

Module Module::bind(const std::vector<Weight>& weights, Context& context) const {
  return runtime::bind_module(*this, weights, context);
}

}  // namespace kiln
