// A checksum shows only that a module is as it was written. These checks let the runtime index by
// whatever the module holds. They cannot show that its kernels do what its plans expect.
#include <algorithm>
#include <utility>

#include "runtime/device.h"
#include "runtime/variant.h"

namespace kiln::runtime {
namespace {

void expect(bool holds, const char* problem) {
  if (!holds) throw Error(Error::Kind::program, std::string("it is inconsistent: ") + problem);
}

template <class Index>
bool is_below(Index index, std::size_t count) {
  return std::cmp_greater_equal(index, 0) && std::cmp_less(index, count);
}

void check_signature(const Signature& signature) {
  for (const auto* tensors : {&signature.inputs, &signature.outputs}) {
    for (const Signature::Parameter& tensor : *tensors) {
      expect(tensor.type <= f8E5M2FNUZ, "an element type is unknown");
      expect(tensor.shape.size() <= Extents::kMaxRank, "a tensor has too many axes");
      expect(!tensor.alias || *tensor.alias < signature.inputs.size(),
             "an output aliases an input that is not there");
    }
  }
}

class PlanChecker {
 public:
  explicit PlanChecker(const Plan& plan, std::span<const Plan> module = {})
      : plan_(plan), module_(module) {}

  void check() const {
    check_signature(plan_.signature);
    check(plan_.inputs, plan_.signature.inputs);
    check(plan_.outputs, plan_.signature.outputs);
    expect(plan_.weights <= plan_.inputs.size(), "a function has more weights than inputs");
    for (const Instruction& instruction : plan_.instructions) check(instruction);
    for (const Requirement& requirement : plan_.requirements) check(requirement);
    for (const Constant& constant : plan_.constants) {
      expect(constant.data != nullptr, "a constant has no data");
      check({constant.address});
    }
    for (const Slot& slot : plan_.slots) check({slot.address, slot.bytes});
    for (const auto& step : plan_.steps) std::visit([&](const auto& s) { this->check(s); }, step);
    if (plan_.flow) check(*plan_.flow);
  }

 private:
  void check(std::initializer_list<Register> registers) const {
    for (const Register index : registers)
      expect(is_below(index, plan_.registers.size()), "a register is out of range");
  }

  void check(const std::vector<Argument>& arguments,
             const std::vector<Signature::Parameter>& tensors) const {
    expect(arguments.size() == tensors.size(), "a signature and its plan disagree");
    auto tensor = tensors.begin();
    for (const Argument& argument : arguments) {
      expect(argument.axes.size() == tensor++->shape.size(), "a signature and its plan disagree");
      check({argument.address});
      for (const Argument::Axis& axis : argument.axes) check({axis.size, axis.stride.value_or(0)});
    }
  }

  void check(const Instruction& instruction) const {
    expect(instruction.code <= Instruction::Code::element, "an instruction is unknown");
    check({instruction.result, instruction.rhs});
    if (instruction.code != Instruction::Code::element) return check({instruction.lhs});
    expect(is_below(instruction.lhs, plan_.inputs.size()) &&
               plan_.inputs[instruction.lhs].is_read &&
               !plan_.signature.inputs[instruction.lhs].is_strided &&
               !is_float(plan_.signature.inputs[instruction.lhs].type),
           "a size is read from no integer input");
  }

  void check(const Requirement& requirement) const {
    expect(requirement.relation <= Requirement::Relation::multiple_of, "a relation is unknown");
    check({requirement.lhs, requirement.rhs});
  }

  void check(const Launch& launch) const {
    expect(launch.kernel >= 0, "a kernel is out of range");
    for (const Register argument : launch.arguments) check({argument});
    check({launch.tasks, launch.scratch_bytes, launch.instructions, launch.bytes, launch.flops});
    expect(launch.tensor_maps.size() <= Device::kMostTensorMaps,
           "a kernel has too many tensor maps");
    for (const TensorMap& map : launch.tensor_maps) {
      expect(map.axes.size() <= Device::Window::kMostAxes && is_below(map.element_bytes, 9),
             "a tensor map is too large");
      check({map.address, map.offset});
      for (const TensorMap::Axis& axis : map.axes) check({axis.size, axis.stride});
    }
  }

  void check(const Assertion& assertion) const {
    check({assertion.address});
    if (assertion.index) check({assertion.index->address, assertion.index->size});
  }

  void check(const Flow& flow) const {
    expect(!plan_.is_part && std::cmp_greater_equal(flow.tensors, plan_.inputs.size()) &&
               flow.results.size() == plan_.outputs.size(),
           "a flow and its plan disagree");
    check_tensors(flow.results);
    for (const Flow::Step& step : flow.steps)
      std::visit([&](const auto& s) { this->check(s); }, step);
  }

  void check_tensors(const std::vector<Flow::Tensor>& tensors) const {
    for (const Flow::Tensor tensor : tensors)
      expect(is_below(tensor, plan_.flow->tensors), "a tensor is out of range");
  }

  void check(const Flow::Call& call) const {
    expect(is_below(call.part, module_.size()) && module_[call.part].is_part &&
               call.outputs.size() == module_[call.part].outputs.size() &&
               call.inputs.size() + call.sizes.size() <= module_[call.part].inputs.size(),
           "a flow and its part disagree");
    check_tensors(call.inputs);
    check_tensors(call.outputs);
    for (const Register size : call.sizes) check({size});
  }

  void check(const Flow::Read& read) const {
    expect(is_below(read.axis.value_or(0), Extents::kMaxRank), "an axis is out of range");
    check_tensors({read.tensor});
    check({read.result});
  }

  void check(const Flow::Jump& jump) const {
    expect(is_below(jump.target, plan_.flow->steps.size() + 1), "a step is out of range");
    check({jump.condition});
  }

  void check(const Flow::Assign& assign) const {
    check_tensors(assign.to);
    check_tensors(assign.from);
  }

  void check(const Flow::Allocate& allocate) const {
    expect(allocate.type <= f8E5M2FNUZ && allocate.shape.size() <= Extents::kMaxRank,
           "a tensor has an unknown type, or too many axes");
    check_tensors({allocate.tensor});
    for (const Register size : allocate.shape) check({size});
  }

  void check(const Flow::Stack& stack) const {
    check_tensors({stack.stack, stack.slice});
    check({stack.position});
  }

  const Plan& plan_;
  std::span<const Plan> module_;
};

void check_use(const BindPlan::Use& use, const Plan& plan, std::size_t weights,
               std::size_t tensors) {
  check_signature(use.declared);
  PlanChecker(use.checks).check();
  expect(use.checks.inputs.size() <= use.inputs.size() && use.inputs.size() <= plan.inputs.size() &&
             use.inputs.empty() == use.checks.inputs.empty(),
         "a function and its weights disagree");
  for (std::size_t input = 0; input < use.inputs.size(); ++input) {
    const std::size_t known = input < use.checks.inputs.size() ? weights : tensors;
    expect(is_below(use.inputs[input].tensor, known), "a bound tensor is out of range");
  }
  for (const Signature::Parameter& output : plan.signature.outputs)
    expect(!output.alias || *output.alias >= use.inputs.size(), "an output aliases a weight");
  for (const Instruction& instruction : plan.instructions) {
    expect(instruction.code != Instruction::Code::element ||
               !is_below(instruction.lhs, use.inputs.size()) || use.inputs[instruction.lhs].is_read,
           "a size is read from a weight that is not kept");
  }
}

void check_bind_plan(const BindPlan& bind_plan, std::span<const Plan> plans) {
  const std::size_t functions = bind_plan.uses.empty() ? plans.size() : bind_plan.uses.size();
  expect(functions <= plans.size(), "weights belong to a function that is not there");
  const std::span<const Plan> routines = plans.subspan(functions);
  std::size_t tensors = bind_plan.weights.size();
  for (const BindPlan::Step& step : bind_plan.steps) {
    expect(is_below(step.routine, routines.size()), "a routine is out of range");
    for (const int input : step.inputs)
      expect(is_below(input, tensors), "a bound tensor is out of range");
    tensors += routines[step.routine].outputs.size();
  }
  for (std::size_t function = 0; function < bind_plan.uses.size(); ++function)
    check_use(bind_plan.uses[function], plans[function], bind_plan.weights.size(), tensors);
}

}  // namespace

void validate(const Variant& variant) {
  const std::size_t uses = variant.bind_plan.uses.size();
  const std::size_t functions =
      std::min(uses > 0 ? uses : variant.plans.size(), variant.plans.size());
  std::size_t kernels = 0;
  for (const Plan& plan : variant.plans) {
    PlanChecker(plan, std::span(variant.plans).first(functions)).check();
    expect(plan.weights == 0, "a function is already bound");
    kernels += count_kernels(plan);
  }
  check_bind_plan(variant.bind_plan, variant.plans);

  const Code& code = variant.code;
  expect(code.image != nullptr, "it has no code");
  expect(kernels == code.kernels.size(), "a kernel is out of range, or is never launched");
  for (const Code::Kernel& kernel : code.kernels)
    expect(is_below(kernel.offset, code.image->size()), "a kernel lies outside the code");
}

}  // namespace kiln::runtime
