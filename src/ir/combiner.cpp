#include "ir/combiner.h"

#include <cmath>
#include <limits>

namespace kiln::ir {
namespace {

// The largest value: infinity, in the types that have one.
Scalar greatest_float(DType type, double sign) {
  const Scalar infinity = Scalar::real(type, sign * std::numeric_limits<double>::infinity());
  if (!std::isnan(infinity.as_double())) return infinity;
  const Scalar finite{type, type == f8E4M3FN ? 0x7EU : 0x7FU};
  return Scalar::real(type, sign * finite.as_double());
}

}  // namespace

bool is_combiner(Opcode code, DType type) {
  using enum Opcode;
  switch (code) {
    case add:
    case mul: return true;
    case fma:
    case maximum:
    case minimum:
    case maxnum:
    case minnum:
    case ogt:
    case olt: return is_float(type);
    case smax:
    case smin:
    case umax:
    case umin:
    case bit_and:
    case bit_or:
    case bit_xor:
    case sgt:
    case slt:
    case ugt:
    case ult: return !is_float(type);
    default: return false;
  }
}

bool is_arg_combiner(Opcode code) { return is_scalar_op(code) && scalar_op(code).is_comparison(); }

Scalar identity(Opcode combiner, DType type) {
  const std::uint64_t sign_bit = std::uint64_t{1} << (bit_width(type) - 1);
  using enum Opcode;
  switch (combiner) {
    case add:
    case fma: return is_float(type) ? Scalar::real(type, -0.0) : Scalar{type, 0};
    case mul: return is_float(type) ? Scalar::real(type, 1) : Scalar{type, 1};
    case maximum:
    case ogt: return greatest_float(type, -1);
    case minimum:
    case olt: return greatest_float(type, 1);
    case maxnum:
    case minnum: return Scalar::real(type, std::numeric_limits<double>::quiet_NaN());
    case smax:
    case sgt: return {type, sign_bit};
    case smin:
    case slt: return {type, sign_bit - 1};
    case umin:
    case ult:
    case bit_and: return Scalar::integer(type, -1);
    default: return {type, 0};
  }
}

}  // namespace kiln::ir
