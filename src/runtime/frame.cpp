#include "runtime/frame.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <cstring>

namespace kiln::runtime {
namespace {

// An argument's position counts the inputs and then the outputs.
const Argument& argument_at(const Plan& plan, std::size_t position) {
  return position < plan.inputs.size() ? plan.inputs[position]
                                       : plan.outputs[position - plan.inputs.size()];
}

const Signature::Parameter& tensor_at(const Plan& plan, std::size_t position) {
  return position < plan.inputs.size() ? plan.signature.inputs[position]
                                       : plan.signature.outputs[position - plan.inputs.size()];
}

template <class... Values>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(const Plan& plan,
                                                   fmt::format_string<Values...> message,
                                                   Values&&... values) {
  throw Error(Error::Kind::argument,
              plan.name + ": " + fmt::format(message, std::forward<Values>(values)...));
}

[[noreturn]] void refuse_count(const Plan& plan, std::string_view noun,
                               std::span<const Signature::Parameter> tensors, std::size_t count) {
  std::vector<std::string> parts;
  for (const Signature::Parameter& tensor : tensors)
    parts.push_back(tensor.name.empty() ? describe(tensor) : tensor.name + ": " + describe(tensor));
  refuse(plan, "needs {} {}{} ({}), but got {}", tensors.size(), noun,
         tensors.size() == 1 ? "" : "s", fmt::join(parts, ", "), count);
}

// " (set by axis 1 of input 'x')", or nothing if the register is computed.
std::string origin(const Plan& plan, Register size) {
  for (std::size_t input = 0; input < plan.inputs.size(); ++input) {
    const std::vector<Argument::Axis>& axes = plan.inputs[input].axes;
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      if (axes[axis].sets_size && axes[axis].size == size)
        return fmt::format(" (set by axis {} of {})", axis, name_argument(plan, input));
    }
  }
  return {};
}

template <class Integer>
std::int64_t integer_at(const void* data, std::int64_t offset) {
  Integer value = 0;
  std::memcpy(&value, static_cast<const Integer*>(data) + offset, sizeof value);
  return value;
}

}  // namespace

std::int64_t integer_element(const ConstView& tensor, std::int64_t offset) {
  if (offset < 0 || offset >= tensor.shape().count()) return 0;
  switch (tensor.type()) {
    case i1: return integer_at<std::int8_t>(tensor.data(), offset) != 0 ? 1 : 0;
    case i8: return integer_at<std::int8_t>(tensor.data(), offset);
    case i16: return integer_at<std::int16_t>(tensor.data(), offset);
    case i32: return integer_at<std::int32_t>(tensor.data(), offset);
    case i64: return integer_at<std::int64_t>(tensor.data(), offset);
    default: return 0;
  }
}

std::string name_argument(const Plan& plan, std::size_t position) {
  if (position >= plan.inputs.size())
    return fmt::format("output {}", position - plan.inputs.size());
  const std::string& name = plan.signature.inputs[position].name;
  if (position < plan.weights) return fmt::format("weight '{}'", name);
  return name.empty() ? fmt::format("input {}", position - plan.weights)
                      : fmt::format("input '{}'", name);
}

// Returns how many elements the view reaches over, or a negative number if that overflows.
std::int64_t Frame::set_strides(const Plan& plan, std::size_t position, const ConstView& view) {
  const Extents& shape = view.shape();
  const Extents strides = view.strides();
  if (!tensor_at(plan, position).is_strided) {
    const bool is_input = position >= plan.weights && position < plan.inputs.size();
    refuse(plan, "{} has strides ({}), but must be dense and row-major{}",
           name_argument(plan, position), fmt::join(strides.begin(), strides.end(), ", "),
           is_input ? "; copy it, or declare it strided when you compile" : "");
  }
  if (shape.count() <= 0) return shape.count();
  std::int64_t reach = 1;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1) continue;  // no step is taken along it, so its stride stays 0
    const std::optional<Register> stride = argument_at(plan, position).axes[axis].stride;
    if (!stride && strides[axis] != 1) {
      refuse(plan, "axis {} of {} has stride {}, but was declared to have stride 1", axis,
             name_argument(plan, position), strides[axis]);
    }
    if (strides[axis] < 0 || strides[axis] > kMaxDimension) {
      refuse(plan, "axis {} of {} has stride {}, but a stride must be from 0 to {}", axis,
             name_argument(plan, position), strides[axis], kMaxDimension);
    }
    if (stride) registers_[*stride] = strides[axis];
    reach = evaluate(Instruction::Code::add, reach,
                     evaluate(Instruction::Code::multiply, shape[axis] - 1, strides[axis]));
  }
  return reach;
}

// Checks all that needs no other argument, and notes the address of the next one.
void Frame::place(const Plan& plan, const ConstView& view) {
  const std::size_t position = placed_.size();
  const Signature::Parameter& tensor = tensor_at(plan, position);
  const Extents& shape = view.shape();
  if (view.type() != tensor.type) {
    refuse(plan, "{} has type {}, but must have type {}", name_argument(plan, position),
           name_of(view.type()), name_of(tensor.type));
  }
  if (shape.rank() != std::ssize(tensor.shape)) {
    refuse(plan, "{} is {}, of rank {}, but must be {}, of rank {}", name_argument(plan, position),
           describe(view.type(), shape), shape.rank(), describe(tensor), tensor.shape.size());
  }
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] < 0 || shape[axis] > kMaxDimension) {
      refuse(plan, "axis {} of {} has size {}, but a size must be from 0 to {}", axis,
             name_argument(plan, position), shape[axis], kMaxDimension);
    }
  }

  const auto address = reinterpret_cast<std::uintptr_t>(view.data());
  const int width = size_of(tensor.type);
  std::int64_t bytes = 0;
  std::uintptr_t end = 0;
  const std::int64_t reach =
      view.is_dense() && !tensor.is_strided ? shape.count() : set_strides(plan, position, view);
  if (__builtin_mul_overflow(shape.count(), width, &bytes) ||
      __builtin_mul_overflow(reach, width, &bytes) || bytes < 0 ||
      __builtin_add_overflow(address, bytes, &end)) {
    refuse(plan, "{} is {}, which is too large: its size in bytes overflows 64 bits",
           name_argument(plan, position), describe(view.type(), shape));
  }
  if (!argument_at(plan, position).is_read) bytes = 0;
  if (bytes > 0 && address == 0)
    refuse(plan, "{} is a null pointer", name_argument(plan, position));
  if (bytes > 0 && (address & (width - 1)) != 0) {
    refuse(plan, "{} is at address {:#x}, but {} must be aligned to {} bytes",
           name_argument(plan, position), address, name_of(tensor.type), width);
  }
  set_address(argument_at(plan, position).address, view.data());
  placed_.push_back(bytes > 0 ? Bytes{address, end} : Bytes{0, 0});
}

void Frame::check_sizes(const Plan& plan, std::size_t position, const Extents& shape) const {
  const Argument& argument = argument_at(plan, position);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const Register size = argument.axes[axis].size;
    if (shape[axis] == registers_[size]) continue;
    const Signature::Axis& wanted = tensor_at(plan, position).shape[axis];
    std::string value;
    if (registers_[size] == kOverflow) {
      value = ", which overflows 64 bits";
    } else if (!wanted.size) {
      value = fmt::format(" = {}{}", registers_[size], origin(plan, size));
    }
    refuse(plan, "axis {} of {} has size {}, but must be {}{}", axis, name_argument(plan, position),
           shape[axis], wanted.text, value);
  }
}

void Frame::check(const Plan& plan, const Requirement& requirement) const {
  using enum Requirement::Relation;
  const std::int64_t lhs = registers_[requirement.lhs];
  const std::int64_t rhs = registers_[requirement.rhs];
  const auto fail = [&](const std::string& detail) {
    throw Error(Error::Kind::argument,
                fmt::format("{}: {}: {}", plan.name, requirement.reason, detail),
                requirement.location);
  };
  if (lhs == kOverflow || rhs == kOverflow) fail("a size is too large: it overflows 64 bits");
  if (requirement.relation == equal && lhs != rhs) fail(fmt::format("{} is not {}", lhs, rhs));
  if (requirement.relation == at_most && lhs > rhs)
    fail(lhs == 0 ? fmt::format("{} is negative", rhs)
                  : fmt::format("{} is more than {}", lhs, rhs));
  if (requirement.relation == multiple_of && evaluate(Instruction::Code::mod, lhs, rhs) != 0)
    fail(fmt::format("{} is not a multiple of {}", lhs, rhs));
}

void Frame::bind_inputs(const Plan& plan, std::span<const ConstView> inputs) {
  if (inputs.size() != plan.inputs.size()) {
    refuse_count(plan, "input", std::span(plan.signature.inputs).subspan(plan.weights),
                 inputs.size() - plan.weights);
  }
  registers_.assign(plan.registers.begin(), plan.registers.end());
  placed_.clear();
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    place(plan, inputs[input]);
    const std::int64_t* size = inputs[input].shape().begin();
    for (const Argument::Axis& axis : plan.inputs[input].axes) {
      if (axis.sets_size) registers_[axis.size] = *size;
      ++size;
    }
  }
  for (const auto& [code, result, lhs, rhs] : plan.instructions) {
    if (code == Instruction::Code::element && inputs[lhs].is_on_device())
      refuse(plan, "{} decides a size, so it must be in the host's memory",
             name_argument(plan, lhs));
    registers_[result] = code == Instruction::Code::element
                             ? integer_element(inputs[lhs], registers_[rhs])
                             : evaluate(code, registers_[lhs], registers_[rhs]);
  }
  for (std::size_t input = 0; input < inputs.size(); ++input)
    check_sizes(plan, input, inputs[input].shape());
  for (const Requirement& requirement : plan.requirements) check(plan, requirement);
}

std::int64_t Frame::result_size(const Plan& plan, std::size_t output, int axis) const {
  const std::int64_t size = registers_[plan.outputs[output].axes[axis].size];
  if (size >= 0 && size <= kMaxDimension) return size;
  const Signature::Axis& wanted = plan.signature.outputs[output].shape[axis];
  refuse(plan, "axis {} of output {} would have size {}{}, but a size must be from 0 to {}", axis,
         output, wanted.size ? "" : wanted.text + " = ",
         size == kOverflow ? "a number that overflows 64 bits" : std::to_string(size),
         kMaxDimension);
}

Extents Frame::result_shape(const Plan& plan, std::size_t output) const {
  std::array<std::int64_t, Extents::kMaxRank> sizes{};
  const int rank = static_cast<int>(plan.outputs[output].axes.size());
  for (int axis = 0; axis < rank; ++axis) sizes[axis] = result_size(plan, output, axis);
  const Extents shape = std::span(sizes).first(rank);
  const DType type = plan.signature.outputs[output].type;
  if (evaluate(Instruction::Code::multiply, shape.count(), size_of(type)) < 0) {
    refuse(plan, "output {} would be {}, which is too large: its size in bytes overflows 64 bits",
           output, describe(type, shape));
  }
  return shape;
}

void Frame::bind_outputs(const Plan& plan, std::span<const View> outputs) {
  if (outputs.size() != plan.outputs.size())
    refuse_count(plan, "output", plan.signature.outputs, outputs.size());
  for (const View& output : outputs) {
    const std::size_t position = placed_.size();
    place(plan, output);
    check_sizes(plan, position, output.shape());
    const Bytes own = placed_.back();
    const std::optional<std::size_t>& alias = tensor_at(plan, position).alias;
    if (alias && own.begin != placed_[*alias].begin) {
      refuse(plan, "{} is updated in place, so it must be the same memory as {}",
             name_argument(plan, position), name_argument(plan, *alias));
    }
    for (std::size_t other = 0; other < position; ++other) {
      if (other != alias && own.begin < placed_[other].end && placed_[other].begin < own.end) {
        refuse(plan, "{} overlaps {}, but an output needs memory of its own",
               name_argument(plan, position), name_argument(plan, other));
      }
    }
  }
}

void Frame::check_workspace(const Plan& plan, std::span<const std::byte> workspace) const {
  if (workspace.empty()) return;
  const auto begin = reinterpret_cast<std::uintptr_t>(workspace.data());
  for (std::size_t position = 0; position < placed_.size(); ++position) {
    if (begin < placed_[position].end && placed_[position].begin < begin + workspace.size())
      refuse(plan, "the workspace overlaps {}, but needs memory of its own",
             name_argument(plan, position));
  }
}

}  // namespace kiln::runtime
