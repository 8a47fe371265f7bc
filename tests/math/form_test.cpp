// What expand-math leaves behind.
#include <algorithm>

#include "ir/print.h"
#include "ir/verify.h"
#include "math/harness.h"
#include "passes/passes.h"
#include "support/catch.h"

namespace kiln::test {
namespace {

using ir::Opcode;

bool may_remain(const ir::Op& op, const Target& target) {
  if (!ir::is_scalar_op(op.code) || op.code == Opcode::select || op.code == Opcode::bitcast)
    return true;
  const DType from = op.operands[0]->element();
  const DType to = op.result()->element();
  if (ir::is_small_float(from) || ir::is_small_float(to)) {
    return op.code == Opcode::fcast && target.has_f16_conversion &&
           ((from == f16 && to == f32) || (from == f32 && to == f16));
  }
  switch (op.code) {
    case Opcode::fma: return target.has_fma;
    case Opcode::floor:
    case Opcode::ceil:
    case Opcode::trunc:
    case Opcode::roundeven: return target.has_rounding;
    case Opcode::scale: return target.has_scale;
    case Opcode::maxnum:
    case Opcode::minnum:
    case Opcode::fcast: return true;
    default: break;
  }
  const ir::ScalarOp& row = ir::scalar_op(op.code);
  return !(is_float(from) ? row.llvm_on_floats : row.llvm_on_integers).empty();
}

std::string leftovers(const ir::Function& function, const Machine& machine) {
  std::string names;
  ir::walk(function.body, [&](const ir::Op& op) {
    if (!may_remain(op, machine.target)) names += std::string(name_of(op.code)) + " ";
  });
  return names;
}

int count(const ir::Function& function, Opcode code) {
  int found = 0;
  ir::walk(function.body, [&](const ir::Op& op) { found += op.code == code; });
  return found;
}

// The ops that every element pays for, leaving out those that take no instruction.
int usual_ops(const ir::Function& function) {
  const auto& ops = function.body.ops.back()->body().ops;
  return static_cast<int>(std::ranges::count_if(ops, [](const ir::Op* op) {
    return ir::is_scalar_op(op->code) && op->code != Opcode::bitcast;
  }));
}

void check_form(Opcode code, const std::vector<DType>& operands, DType result) {
  if (ir::type_error(code, operands, result)) return;
  const bool converts = ir::scalar_op(code).is_conversion();
  const ir::Function before =
      elementwise(converts ? conversion(code, result) : operation(code), operands);
  for (const Machine& machine : machines()) {
    CAPTURE(name_of(code), name_of(operands.back()), name_of(result), machine.name);
    const std::string left = leftovers(expanded(before, machine), machine);
    INFO(left);
    CHECK(left.empty());
  }
}

TEST_CASE("every op on every type becomes ops that the target has") {
  const std::vector<DType> types = {i1, i8, i32, i64, f16, bf16, f32, f64, f8E4M3FN, f8E5M2FNUZ};
  for (auto code = Opcode{}; ir::is_scalar_op(code); code = Opcode(static_cast<int>(code) + 1)) {
    const ir::ScalarOp& row = ir::scalar_op(code);
    for (const DType type : types) {
      std::vector<DType> operands(row.arity, type);
      if (code == Opcode::select) operands[0] = i1;
      if (code == Opcode::powi) operands[1] = i32;
      for (const DType result : types) check_form(code, operands, result);
    }
  }
}

TEST_CASE("functions of constants are expanded too") {
  const Formula formula = [](ir::Builder& b, const ir::Vals& x) {
    const ir::Val sine = b.scalar(Opcode::sin, {b.real(f32, 1e30)});
    const ir::Val logarithm = b.scalar(Opcode::log, {b.real(f32, 1e-40)});
    return b.select(x[0], b.convert(Opcode::fcast, sine, f8E4M3FN),
                    b.convert(Opcode::fcast, logarithm, f8E4M3FN));
  };
  CHECK(leftovers(expanded(elementwise(formula, {i1}), sse2()), sse2()).empty());
  check_exact(formula, {every_value(i1)}, sse2());
}

TEST_CASE("the functions of inner loops stay short") {
  const auto length = [](const Formula& formula, DType type) {
    return usual_ops(expanded(elementwise(formula, {type}), avx2()));
  };
  CHECK(length(operation(Opcode::exp), f32) <= 14);
  CHECK(length(operation(Opcode::log), f32) <= 21);
  CHECK(length(operation(Opcode::tanh), f32) <= 18);
  CHECK(length(operation(Opcode::erf), f32) <= 17);
  CHECK(length(conversion(Opcode::fcast, bf16), f32) <= 9);
  CHECK(length(conversion(Opcode::fcast, f8E4M3FNUZ), f32) <= 12);
}

TEST_CASE("a conversion that would go lane by lane is left to a rare path") {
  const bool is_slow = GENERATE(false, true);
  const Machine machine{"x86", {.converts_i64_lane_by_lane = is_slow}};
  for (const auto& before : {elementwise(conversion(Opcode::fptosi, i64), {f32}),
                             elementwise(conversion(Opcode::sitofp, f32), {i64})})
    CHECK(count(expanded(before, machine), Opcode::if_else) == is_slow);
}

TEST_CASE("a chain of bf16 ops stays in 32-bit lanes, and never tests for NaN") {
  const Formula formula = [](ir::Builder& b, const ir::Vals& x) {
    return b.scalar(Opcode::add, {b.scalar(Opcode::mul, x), x[0]});
  };
  const ir::Function after = expanded(elementwise(formula, {bf16, bf16}), avx2());
  CHECK(count(after, Opcode::itrunc) == 1);
  CHECK(count(after, Opcode::zext) == 2);
  CHECK(count(after, Opcode::ord) == 0);
}

TEST_CASE("the reciprocal of an invariant divisor leaves the loop") {
  ir::Builder b("divide");
  const ir::Val x = b.parameter("x", f32, {8});
  const ir::Val divisor = b.parameter("divisor", f32, {});
  const ir::Val y = b.alloc(f32, {8});
  ir::Op kernel{.code = Opcode::kernel, .indices = {0, 0, 0}, .loops = b.loops({1})};
  b.add_region(kernel, {}, [&] {
    const ir::Val loaded = b.load(divisor, 0);
    return b.for_loop(0, 8, 1, {}, [&](ir::Val i, std::span<const ir::Val>) {
      b.store(y, b.scalar(Opcode::div_recip, {b.load(x, i), loaded}), i);
      return ir::Vals{};
    });
  });
  b.append(std::move(kernel), {});
  const ir::Function after = passes::expand_math(b.finish({y}), {.target = avx2().target});
  ir::verify(after, ir::Level::kernel);

  std::vector<Opcode> in_loop;
  for (const ir::Op* op : after.body.ops.back()->body().ops.back()->body().ops)
    in_loop.push_back(op->code);
  CAPTURE(ir::print(after));
  CHECK(in_loop == std::vector{Opcode::load, Opcode::mul, Opcode::if_else, Opcode::store});
}

}  // namespace
}  // namespace kiln::test
