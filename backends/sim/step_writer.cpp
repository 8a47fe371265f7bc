#include "sim/step_writer.h"

#include <fmt/core.h>
#include <llvm/IR/DerivedTypes.h>

#include <bit>
#include <optional>

#include "kiln/error.h"
#include "sim/actions.h"
#include "sim/arithmetic.h"
#include "sim/decode.h"

namespace kiln::sim {

std::string text_of(const Step& step) {
  std::string text;
  if (step.source) llvm::raw_string_ostream(text) << *step.source;
  return llvm::StringRef(text).trim().str();
}

void StepWriter::write_to(std::vector<Step>& steps, const llvm::Instruction* source) {
  steps_ = &steps;
  source_ = source;
}

void StepWriter::refuse(const std::string& what) const {
  throw Error(Error::Kind::internal, fmt::format("the simulator cannot run {}\n  in {}, at: {}",
                                                 what, kernel_.name, text_of({.source = source_})));
}

Widths StepWriter::widths(llvm::Type* type) const {
  Widths parts;
  if (type->isVoidTy()) return parts;
  if (type->isStructTy()) {
    for (llvm::Type* member : type->subtypes()) parts.append(widths(member));
    return parts;
  }
  if (type->isArrayTy()) refuse("an array in registers");
  const int bits = static_cast<int>(layout_.getTypeSizeInBits(type->getScalarType()));
  if (const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type)) {
    if (bits > 64) refuse();
    return Widths(vector->getNumElements(), bits);
  }
  for (int done = 0; done < bits; done += 64) parts.push_back(std::min(bits - done, 64));
  return parts;
}

Registers StepWriter::fresh(std::size_t count) {
  Registers registers;
  while (registers.size() < count) registers.push_back(kernel_.registers++);
  return registers;
}

Step& StepWriter::add(Action action, llvm::ArrayRef<Register> in, llvm::ArrayRef<Register> out) {
  return steps_->emplace_back(
      Step{.run = action, .in = Registers(in), .out = Registers(out), .source = source_});
}

Register StepWriter::constant(Word value) {
  const auto [entry, is_new] = constants_.try_emplace(value, kernel_.registers);
  if (is_new)
    kernel_.blocks[0].steps.push_back({.run = set_constant, .out = fresh(1), .immediate = value});
  return entry->second;
}

Register StepWriter::compute(std::string_view name, llvm::ArrayRef<Register> in, int in_bits,
                             int out_bits, int float_bits) {
  const Action action = find_arithmetic(name, float_bits);
  if (!action || in.empty() || in.size() > 3 || in_bits > 64 || out_bits > 64) refuse();
  Step& step = add(action, in, fresh(1));
  step.in.resize(3, in[0]);
  step.in_bits = in_bits;
  step.out_bits = out_bits;
  step.fills_idle_lanes = true;
  return step.out[0];
}

Register StepWriter::compute(std::string_view name, Registers in, llvm::Type* from,
                             llvm::Type* to) {
  const int in_bits = static_cast<int>(layout_.getTypeSizeInBits(from));
  const int out_bits = static_cast<int>(layout_.getTypeSizeInBits(to));
  if (!from->isFloatingPointTy() || find_arithmetic(name, 0))
    return compute(name, in, in_bits, out_bits);
  if (in_bits > 16) return compute(name, in, in_bits, out_bits, in_bits);

  llvm::Type* wide = llvm::Type::getDoubleTy(from->getContext());
  if (name == "llvm.is.fpclass") {
    // Scaled, so that a subnormal is still one when it is wide. Every NaN counts as quiet.
    const double scale = from->isHalfTy() ? 0x1p-1008 : 0x1p-896;
    const Register factor = constant(std::bit_cast<std::uint64_t>(scale));
    in[0] = compute("fmul", {convert_float(in[0], from, wide), factor}, 64, 64, 64);
    return compute(name, in, 64, out_bits, 64);
  }
  const std::size_t floats = name == "fcmp" ? 2 : name == "llvm.ldexp" ? 1 : in.size();
  for (std::size_t k = 0; k < floats; ++k) in[k] = convert_float(in[k], from, wide);
  if (to != from) return compute(name, in, 64, out_bits, 64);
  return convert_float(compute(name, in, 64, 64, 64), wide, to);
}

Register StepWriter::convert_float(Register value, llvm::Type* from, llvm::Type* to) {
  if (from->is16bitFPTy()) {
    value = compute(from->isHalfTy() ? "from.f16" : "from.bf16", value, 16, 64);
  } else if (from->isFloatTy()) {
    value = compute("to.f64", value, 32, 64, 32);
  }
  if (to->is16bitFPTy()) return compute(to->isHalfTy() ? "to.f16" : "to.bf16", value, 64, 16);
  return to->isFloatTy() ? compute("to.f32", value, 64, 32, 64) : value;
}

Registers StepWriter::repack(const Registers& value, const Widths& from, const Widths& to,
                             int first) {
  Registers result;
  for (const int bits : to) {
    std::optional<Register> joined;
    int start = -first;  // of the part, within this register
    for (std::size_t k = 0; k < value.size() && start < bits; start += from[k++]) {
      if (start + from[k] <= 0) continue;
      Register part = value[k];
      if (start != 0 || from[k] > bits)
        part = compute(start < 0 ? "lshr" : "shl", {part, constant(std::abs(start))}, 64, bits);
      joined = joined ? compute("or", {*joined, part}, bits, bits) : part;
    }
    result.push_back(joined ? *joined : constant(0));
    first += bits;
  }
  return result;
}

}  // namespace kiln::sim
