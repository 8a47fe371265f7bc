#include "math/accuracy.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace kiln::test {

Formula operation(ir::Opcode code) {
  return [=](ir::Builder& b, const ir::Vals& operands) { return b.scalar(code, operands); };
}

Formula conversion(ir::Opcode code, DType to) {
  return [=](ir::Builder& b, const ir::Vals& operands) { return b.convert(code, operands[0], to); };
}

ir::Function elementwise(const Formula& formula, const std::vector<DType>& types) {
  ir::Builder b("elementwise");
  const ir::Shape shape = {b.dimension("N")};
  for (const DType type : types) b.parameter("x", type, shape);
  return b.finish({b.generic(shape, [&](std::span<const ir::Val> loops) {
    ir::Vals operands;
    for (const ir::Val parameter : b.function().parameters)
      operands.push_back(b.read(parameter, {loops[0]}));
    return formula(b, operands);
  })});
}

std::vector<ir::Opcode> math_functions() {
  std::vector<ir::Opcode> codes;
  for (int i = 0; is_scalar_op(static_cast<ir::Opcode>(i)); ++i) {
    const auto code = static_cast<ir::Opcode>(i);
    if (is_approximate(code) && scalar_op(code).types == ir::TypeRule::floating)
      codes.push_back(code);
  }
  return codes;
}

double error_of(ir::Scalar got, double truth) {
  constexpr double kWrong = std::numeric_limits<double>::infinity();
  const double value = got.as_double();
  if (std::isunordered(value, truth)) return std::isnan(value) && std::isnan(truth) ? 0 : kWrong;
  if (std::signbit(value) != std::signbit(truth)) return kWrong;
  if (value == truth) return 0;
  if (truth == 0 || std::isinf(truth)) return kWrong;
  if (got.type == f32) {
    // Infinity is the step after the largest number, and is right for anything beyond it.
    const double reached = std::isinf(value) ? std::max(0x1p128, std::abs(truth)) : std::abs(value);
    return std::ldexp(std::abs(reached - std::abs(truth)),
                      23 - std::clamp(std::ilogb(truth), -126, 127));
  }
  // A subnormal has few digits, so its last one is not counted.
  const double reached = std::min(std::abs(value), std::numeric_limits<double>::max());
  const double distance =
      std::abs(reached - std::abs(truth)) - std::numeric_limits<double>::denorm_min();
  return std::max(distance, 0.0) / std::abs(truth);
}

}  // namespace kiln::test
