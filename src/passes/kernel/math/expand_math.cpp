// Rewrites math functions, and everything on small floats but storage, into the few operations that
// every target has, so that no kernel calls a library.
//
//   %y = exp %x : bf16
// becomes
//   %wide = the bits of %x, shifted into an f32
//   %e    = a polynomial in what is left of %wide, times a power of two
//   %y    = the top half of %e, rounded by integer ops
//
// What remains on f32 and f64 is + - * /, sqrt, neg, abs, copysign, the minima and maxima,
// comparisons, select and conversions, and whatever else the target says that it has. Rare inputs
// take an if_else, whose result is chosen lane by lane. The pass works on scalars, at either level.
#include <unordered_map>

#include "ir/rewriter.h"
#include "passes/kernel/math/formulas.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace math {
namespace {

struct Formula {
  Num (*of)(Num a, Num b, Num c) = nullptr;
  bool is_in_f64 = false;
};

constexpr Formula kFormulas[] = {
#define KILN_SCALAR_OP(opcode, arity, types, trait, cost, meaning, lowering) {lowering},
#define BY_FORMULA(formula) \
  [](Num a, [[maybe_unused]] Num b, [[maybe_unused]] Num c) { return formula; }
#define BY_F64_FORMULA(formula) BY_FORMULA(formula), true
#define BY_EITHER(formula, on_floats) BY_FORMULA(formula)
#define BY_LLVM(on_floats, on_integers)
#define BY_EMITTER
#include "ir/scalar_ops.def"
};

// A scalar op other than a conversion, none of whose operands is a small float.
Num expand(Opcode code, Nums operands) {
  const Formula& formula = kFormulas[static_cast<int>(code)];
  const Num first = operands[0];
  if (!formula.of) {
    ir::Vals values;
    for (const Num& operand : operands) values.push_back(operand.value());
    return first.wrap(first.builder().scalar(code, std::move(values)));
  }
  for (Num& operand : operands) {
    if (formula.is_in_f64 && is_float(operand.type())) operand = operand.cast(f64);
  }
  operands.resize(3, first);
  const Num result = formula.of(operands[0], operands[1], operands[2]);
  return formula.is_in_f64 ? result.cast(first.type()) : result;
}

// Whether the result is always a number of the operands' type.
bool needs_no_rounding(Opcode code) {
  switch (code) {
    case Opcode::neg:
    case Opcode::abs:
    case Opcode::copysign:
    case Opcode::maximum:
    case Opcode::minimum:
    case Opcode::maxnum:
    case Opcode::minnum: return true;
    default: return false;
  }
}

// Whether `x` is an f16 or an f8, widened or not: its exponent is far from the limits of f32.
bool is_moderate(ir::Val x) {
  if (x->is(Opcode::fcast) && x->element() == f32) x = x->def->operands[0];
  return ir::is_small_float(x->element()) && x->element() != bf16;
}

class Expander : public ir::Rewriter {
 public:
  Expander(ir::Builder& builder, const Target& target)
      : Rewriter(builder), context_{builder, target} {}

 private:
  ir::Vals rewrite(const ir::Op& op) override {
    if (!ir::is_scalar_op(op.code) || op.code == Opcode::bitcast) return copy(op);
    const DType type = op.result()->element();
    if (!ir::is_small_float(type)) return {unrounded(op, type).value()};
    const SmallFloat result = small_result(op, type);
    wide_[op.result()] = result.wide.value();
    return {result.stored.value()};
  }

  // What stands for `original` in arithmetic. A small float that was just computed is at hand as
  // an f32, and does not pass through narrow lanes.
  Num widened(ir::Val original) {
    if (const auto found = wide_.find(original); found != wide_.end())
      return {context_, found->second};
    const Num value(context_, map(original));
    return ir::is_small_float(value.type()) ? from_storage(value).wide : value;
  }

  // `op` on its widened operands. A conversion gives `type`.
  Num unrounded(const ir::Op& op, DType type) {
    Nums operands;
    for (const ir::Val operand : op.operands) operands.push_back(widened(operand));
    if (ir::scalar_op(op.code).is_conversion()) return convert(op.code, operands[0], type);
    if (op.code == Opcode::log && is_moderate(op.operands[0])) return log_of_moderate(operands[0]);
    return expand(op.code, std::move(operands));
  }

  SmallFloat small_result(const ir::Op& op, DType type) {
    if (op.code == Opcode::select) return {{context_, copy(op)[0]}, unrounded(op, f32)};
    if (op.code == Opcode::fcast) return round_to(type, widened(op.operands[0]));
    if (ir::scalar_op(op.code).is_conversion())
      return round_integer_to(type, op.code, widened(op.operands[0]));
    const Num result = unrounded(op, f32);
    return needs_no_rounding(op.code) ? narrow_exactly(type, result) : round_to(type, result);
  }

  Context context_;
  std::unordered_map<ir::Val, ir::Val> wide_;  // keyed by values of the original
};

}  // namespace
}  // namespace math

ir::Function expand_math(const ir::Function& function, const Options& options) {
  ir::Builder builder(function);
  return math::Expander(builder, options.target).run(function);
}

}  // namespace kiln::passes
