#include "runner/call.h"

#include <fmt/core.h>

#include <algorithm>

#include "runner/elements.h"
#include "runner/npy.h"
#include "runner/output.h"
#include "runtime/access.h"

namespace kiln::runner {
namespace {

struct BoundCall {
  CompiledFunction function;
  Arguments arguments;
};

// Binds the weights among the inputs, and returns the others.
std::pair<CompiledFunction, std::vector<OwnedTensor>> bind_inputs(const Callee& callee,
                                                                  const CallRequest& request,
                                                                  Context& context) {
  if (request.writes_perf_map) callee.module.write_perf_map();
  const std::vector<OwnedTensor> given =
      make_inputs(callee.declared, request.inputs, request.sizes);
  std::vector<Weight> weights;
  std::vector<OwnedTensor> inputs;
  for (std::size_t input = 0; input < given.size(); ++input) {
    const std::string& name = callee.declared.signature.inputs[input].name;
    if (std::ranges::count(callee.weights, name) > 0) {
      weights.push_back({name, given[input].view()});
    } else {
      inputs.push_back(given[input]);
    }
  }
  const CompiledFunction function =
      callee.module.bind(weights, context).function(callee.declared.name);
  return {function, std::move(inputs)};
}

std::vector<OwnedTensor> call_once(const CompiledFunction& function,
                                   std::vector<OwnedTensor> inputs, Context& context) {
  if (runtime::has_computed_shape(function.signature())) {
    std::vector<ConstView> views;
    for (const OwnedTensor& input : inputs) views.emplace_back(input.view());
    return function(views, context);
  }
  Arguments arguments(function, std::move(inputs));
  function(arguments.input_views, arguments.output_views, context);
  return std::move(arguments.outputs);
}

Context context_of(const CallRequest& request) {
  return request.threads > 0 ? Context(request.threads) : Context();
}

// Points the views at copies on the GPU, which it returns.
std::vector<DeviceTensor> move_to_device(const Module& module, BoundCall& call) {
  auto& [function, arguments] = call;
  std::vector<DeviceTensor> tensors;
  for (std::size_t input = 0; input < arguments.inputs.size(); ++input) {
    ConstView& view = arguments.input_views[input];
    tensors.emplace_back(module, view);
    if (!runtime::decides_sizes(function, input)) view = tensors.back().view();
  }
  for (std::size_t output = 0; output < arguments.outputs.size(); ++output) {
    View& view = arguments.output_views[output];
    const std::optional<std::size_t> alias = function.signature().outputs[output].alias;
    if (!alias) {
      view = tensors.emplace_back(module, view.type(), view.shape()).view();
    } else if (arguments.input_views[*alias].is_on_device()) {
      view = tensors[*alias].view();
    }
  }
  return tensors;
}

// Only a result that updates an input in place may replace the file that it came from.
void check_results(const Callee& callee, const CallRequest& request) {
  check_outputs({request.program}, request.outputs);
  for (std::size_t output = 0; output < request.outputs.size(); ++output) {
    std::vector<std::string> inputs = request.inputs;
    const std::optional<std::size_t> alias = callee.declared.signature.outputs[output].alias;
    if (alias && *alias < inputs.size())
      inputs.erase(inputs.begin() + static_cast<std::ptrdiff_t>(*alias));
    check_outputs(input_files(inputs), {request.outputs[output]});
  }
}

void save(std::span<const OwnedTensor> arrays, std::span<const std::string> paths) {
  Outputs files;
  for (std::size_t k = 0; k < arrays.size(); ++k) write_npy(files.add(paths[k]), arrays[k]);
  files.commit();
}

}  // namespace

void run(const Callee& callee, const CallRequest& request) {
  const std::size_t results = callee.declared.outputs.size();
  if (!request.outputs.empty() && request.outputs.size() != results) {
    throw Error(Error::Kind::argument,
                fmt::format("{}: needs {} --output, one for each result, but got {}",
                            callee.declared.name, results, request.outputs.size()));
  }
  check_results(callee, request);
  Context context = context_of(request);
  auto [function, inputs] = bind_inputs(callee, request, context);
  const std::vector<OwnedTensor> outputs = call_once(function, std::move(inputs), context);
  if (!request.outputs.empty()) return save(outputs, request.outputs);
  for (std::size_t output = 0; output < results; ++output) {
    const OwnedTensor& array = outputs[output];
    print_to_stdout(fmt::format("output {}: {}\n{}\n", output,
                                runtime::describe(array.type(), array.shape(), array.is_unsigned()),
                                format_elements(array)));
  }
}

void bench(const Callee& callee, const CallRequest& request) {
  Context context = context_of(request);
  auto [function, inputs] = bind_inputs(callee, request, context);
  BoundCall call{function, {function, std::move(inputs)}};
  runtime::Device* const device = runtime::device_of(callee.module);
  std::vector<DeviceTensor> on_device;
  if (device) {
    on_device = move_to_device(callee.module, call);
    context.use_stream(nullptr);
  }
  const bool is_simulated = device && device->checks_accesses();
  const Timing timing = (is_simulated ? simulate_call : time_calls)(
      call.function, call.arguments.input_views, call.arguments.output_views, context);
  context.synchronize();
  if (request.json) return print_to_stdout(format_json(timing, callee.preparation));
  if (is_simulated) return print_to_stdout(format_counts(timing, callee.preparation));
  const Limits limits = device ? measure_limits(*device, timing.footprint_bytes)
                               : measure_limits(timing.threads, timing.footprint_bytes);
  print_to_stdout(format_table(timing, callee.preparation, limits));
}

}  // namespace kiln::runner
