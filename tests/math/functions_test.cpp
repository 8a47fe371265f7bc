// The math functions stay within the contract: 4 ULP in f32 and 1e-12 in f64.
#include <cmath>
#include <numbers>

#include "math/harness.h"
#include "support/catch.h"

namespace kiln::test {
namespace {

using ir::Opcode;
using ir::Scalar;

void check_everywhere(Opcode code, const std::vector<Column>& operands) {
  CAPTURE(name_of(code));
  for (const Machine& machine : {sse2(), avx2(), avx512()})
    check_accurate(operation(code), operands, machine);
}

// Where a function overflows or underflows, or changes its method.
Column thresholds(DType type) {
  std::vector<double> values = {0.5,    1,     std::numbers::sqrt2, 4, 8, 10.05, 20, 27.2, 40,
                                0x1p19, 0x1p60};
  for (const double octaves : {0.25, 0.5, 103.0, 103.5, 126.0, 127.5, 128.0, 129.0, 149.0, 150.0,
                               151.0, 970.0, 970.5, 1022.0, 1024.0, 1025.0, 1074.0, 1075.0})
    values.insert(values.end(), {octaves, octaves * std::numbers::ln2});
  for (const double value : std::vector(values)) values.push_back(-value);
  return with_neighbours(reals(type, values));
}

TEST_CASE("functions of one operand") {
  const DType type = GENERATE(f32, f64);
  const double reach = type == f32 ? 155 : 1100;
  const Column values = join({with_neighbours(specials(type)), thresholds(type),
                              random_bits(type, 300), uniform(type, -reach, reach, 200),
                              uniform(type, -6, 6, 300), uniform(type, -1, 1, 200)});
  for (const Opcode code : math_functions()) {
    if (ir::scalar_op(code).arity == 1) check_everywhere(code, {values});
  }
}

TEST_CASE("angles near a multiple of a quarter turn keep their precision") {
  const DType type = GENERATE(f32, f64);
  // The first two are among the closest that an f32 and an f64 come.
  std::vector<double> angles = {16367173 * 0x1p72, 6381956970095103 * 0x1p797};
  for (int quarters = 1; quarters < 10000000; quarters += (quarters + 4) / 5)
    angles.push_back(quarters * std::numbers::pi / 2);
  for (const Opcode code : {Opcode::sin, Opcode::cos, Opcode::tan})
    check_everywhere(code, {with_neighbours(reals(type, angles))});
}

TEST_CASE("pow and atan2 follow the C standard's special cases") {
  const DType type = GENERATE(f32, f64);
  const Column edges = join({specials(type), reals(type, {0x1p24 - 1, 0x1p24, 0x1p53 - 1})});
  for (const Opcode code : {Opcode::pow, Opcode::atan2}) {
    check_everywhere(code, combinations({edges, edges}));
    check_everywhere(code, {uniform(type, -4, 4, 500, 1), uniform(type, -4, 4, 500, 2)});
  }
}

TEST_CASE("pow is accurate up to overflow and down to zero") {
  const DType type = GENERATE(f32, f64);
  const Column bases = join({random_bits(type, 500), uniform(type, 0.7, 1.5, 500)});
  const double reach = type == f32 ? 155 : 1100;
  Column exponents = uniform(type, -reach, reach, 1000, 2);
  for (std::size_t i = 0; i < bases.size(); ++i)
    exponents[i] = Scalar::real(type, exponents[i].as_double() / std::log2(bases[i].as_double()));
  check_everywhere(Opcode::pow, {bases, exponents});
}

TEST_CASE("powi takes its sign from the whole exponent") {
  const DType type = GENERATE(f32, f64);
  const DType exponent_type = GENERATE(i1, i8, i64);
  Column exponents = random_bits(exponent_type, 6);
  for (int value = -3; value <= 4; ++value)
    exponents.push_back(Scalar::integer(exponent_type, value));
  check_everywhere(Opcode::powi,
                   combinations({join({specials(type), uniform(type, -3, 3, 20)}), exponents}));
}

TEST_CASE("the logarithm of a widened f16 or f8 is that of the same f32") {
  const Formula formula = [](ir::Builder& b, const ir::Vals& x) {
    const DType wide = x[0]->element() == f64 ? f64 : f32;
    return b.scalar(Opcode::log, {b.convert(Opcode::fcast, x[0], wide)});
  };
  for (const Machine& machine : {sse2(), avx2()}) {
    check_accurate(formula, {join({specials(f16), random_bits(f16, 2000)})}, machine);
    check_accurate(formula, {every_value(f8E5M2)}, machine);
  }
}

TEST_CASE("values that programs rely on are exact") {
  const Column saturating = reals(f32, {0, -0.0, 10, -10, 1e30, -INFINITY});
  for (const Machine& machine : machines()) {
    check_exact(operation(Opcode::exp), {reals(f32, {0, -0.0, -105, -1e30, -INFINITY})}, machine);
    check_exact(operation(Opcode::exp2), {reals(f32, {-149, -126, -1, 0, 10, 127})}, machine);
    check_exact(operation(Opcode::log), {reals(f32, {0, 1})}, machine);
    check_exact(operation(Opcode::log2), {reals(f32, {0x1p-149, 0.5, 1, 1024})}, machine);
    check_exact(operation(Opcode::cos), {reals(f32, {0})}, machine);
    check_exact(operation(Opcode::tanh), {saturating}, machine);
    check_exact(operation(Opcode::erf), {saturating}, machine);
  }
}

}  // namespace
}  // namespace kiln::test
