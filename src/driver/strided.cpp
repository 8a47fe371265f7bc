#include "driver/strided.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/places.h"
#include "ir/rewriter.h"
#include "ir/verify.h"

namespace kiln::driver {
namespace {

const StridedInput* find_strided(std::span<const StridedInput> strided, const std::string& name) {
  const auto found = std::ranges::find(strided, name, &StridedInput::name);
  return found == strided.end() ? nullptr : &*found;
}

[[noreturn]] void refuse_strided(const std::string& name, const std::string& cause) {
  throw Error(Error::Kind::argument, fmt::format("'{}' cannot be strided: {}", name, cause));
}

void check_parameter(const ir::Function& function, ir::Val parameter, const StridedInput& input) {
  const int rank = parameter->type.rank();
  if (ir::level_of(function) != ir::Level::graph)
    refuse_strided(input.name, "its function is written at the kernel level");
  if (has_flow(function))
    refuse_strided(input.name, "its function branches, loops, sorts or computes a size");
  if (std::ranges::count(function.elements, parameter, &ir::ElementSymbol::parameter) > 0)
    refuse_strided(input.name, "a size is read from it");
  if (ir::is_aliased(function, parameter)) refuse_strided(input.name, "it is updated in place");
  if (input.unit_axis && (*input.unit_axis < 0 || *input.unit_axis >= rank))
    refuse_strided(input.name,
                   fmt::format("its rank is {}, so it has no axis {}", rank, *input.unit_axis));
}

// Keeps the first `count` inputs, and marks those from `first` on.
void mark_strided(Signature& signature, std::size_t first, std::size_t count,
                  std::span<const StridedInput> strided) {
  signature.inputs.resize(count);
  for (Signature::Parameter& input : std::span(signature.inputs).subspan(first))
    input.is_strided = find_strided(strided, input.name) != nullptr;
}

}  // namespace

void check_strided(std::span<const ir::Function> functions, const CompileOptions& options) {
  for (const StridedInput& input : options.strided) {
    if (find_strided(options.strided, input.name) != &input)
      refuse_strided(input.name, "it is named twice");
    if (std::ranges::count(options.weights, input.name) > 0)
      refuse_strided(input.name, "it is a weight");
    bool is_found = false;
    for (const ir::Function& function : functions) {
      for (const ir::Val parameter : function.parameters) {
        if (input.name.empty() || parameter->name != input.name) continue;
        check_parameter(function, parameter, input);
        is_found = true;
      }
    }
    if (!is_found) refuse_strided(input.name, "it is not a parameter");
  }
}

ir::Function read_through_strides(const ir::Function& function,
                                  std::span<const StridedInput> strided) {
  using namespace ir;
  const auto is_strided = [&](Val parameter) {
    return find_strided(strided, parameter->name) != nullptr;
  };
  if (std::ranges::none_of(function.parameters, is_strided)) return function;
  Builder b(function);
  b.location = function.location;
  Rewriter rewriter(b);
  for (const Val parameter : function.parameters) {
    const StridedInput* input = find_strided(strided, parameter->name);
    if (!input) continue;
    const Shape& shape = parameter->type.shape;
    Shape strides;
    Expr last;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      strides.push_back(axis == input->unit_axis
                            ? Expr(1)
                            : b.dimension(fmt::format("{}.stride{}", input->name, axis)));
      last = last + (shape[axis] - 1) * strides.back();
    }
    b.parameter(input->name + ".strides", i8, strides);
    const Val memory =
        b.parameter(input->name + ".memory", parameter->element(), {max(last + 1, 0)});
    rewriter.bind(parameter, b.generic(shape, [&](std::span<const Val> loops) {
      Expr offset;
      for (std::size_t axis = 0; axis < loops.size(); ++axis)
        offset = offset + strides[axis] * loops[axis];
      return b.read(memory, {offset});
    }));
    b.suggest_name(rewriter.map(parameter), parameter->name);
  }
  return rewriter.run(function);
}

void plan_strides(std::span<const ir::Function> sources, std::span<const StridedInput> strided,
                  std::span<runtime::Plan> plans, runtime::BindPlan& bind_plan) {
  for (std::size_t function = 0; function < sources.size(); ++function) {
    const ir::Vals& parameters = sources[function].parameters;
    runtime::Plan& plan = plans[function];
    std::size_t count = plan.inputs.size();
    for (const ir::Val parameter : parameters)
      count -= find_strided(strided, parameter->name) ? 2 : 0;
    std::size_t bound = 0;
    if (!bind_plan.uses.empty()) {
      mark_strided(bind_plan.uses[function].declared, 0, parameters.size(), strided);
      bound = bind_plan.uses[function].inputs.size();
    }
    mark_strided(plan.signature, bound, count, strided);
    auto added = plan.inputs.begin() + static_cast<std::ptrdiff_t>(count);
    for (std::size_t input = 0; input < count; ++input) {
      if (!plan.signature.inputs[input].is_strided) continue;
      auto stride = added++->axes.begin();
      for (runtime::Argument::Axis& axis : plan.inputs[input].axes) {
        if (stride->sets_size) axis.stride = stride->size;
        ++stride;
      }
      plan.inputs[input].address = added++->address;
    }
    plan.inputs.resize(count);
  }
}

}  // namespace kiln::driver
