#include "ir/scalar.h"

#include <cmath>
#include <limits>

#include "ir/combiner.h"
#include "ir/literal.h"
#include "support/programs.h"

using namespace kiln;
using namespace kiln::ir;

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

double on_floats(Opcode code, DType type, const std::vector<double>& numbers) {
  std::vector<Scalar> operands;
  for (const double number : numbers) operands.push_back(Scalar::real(type, number));
  if (scalar_op(code).is_comparison())
    return static_cast<double>(evaluate(code, operands, i1).bits);
  return evaluate(code, operands, type).as_double();
}

std::int64_t on_integers(Opcode code, DType type, std::int64_t a, std::int64_t b) {
  const std::vector operands{Scalar::integer(type, a), Scalar::integer(type, b)};
  return evaluate(code, operands, type).as_signed();
}

Scalar convert(Opcode code, Scalar value, DType to) { return evaluate(code, {&value, 1}, to); }

}  // namespace

TEST_CASE("maximum returns a NaN, and maxnum ignores it") {
  CHECK(std::isnan(on_floats(Opcode::maximum, f32, {1, kNaN})));
  CHECK(std::isnan(on_floats(Opcode::minimum, f32, {kNaN, 1})));
  CHECK(on_floats(Opcode::maxnum, f32, {kNaN, 1}) == 1);
  CHECK(on_floats(Opcode::minnum, f32, {1, kNaN}) == 1);
  CHECK_FALSE(std::signbit(on_floats(Opcode::maximum, f32, {-0.0, 0.0})));
  CHECK(std::signbit(on_floats(Opcode::minimum, f32, {0.0, -0.0})));
  CHECK(on_floats(Opcode::one, f32, {kNaN, 1}) == 0);
}

TEST_CASE("floats round once, to nearest even") {
  CHECK(on_floats(Opcode::add, f16, {2048, 1}) == 2048);
  CHECK(on_floats(Opcode::add, f16, {2050, 1}) == 2052);
  CHECK(on_floats(Opcode::add, bf16, {256, 1}) == 256);
  CHECK(on_floats(Opcode::fma, f32, {1 + 0x1p-12, 1 + 0x1p-12, -1}) == 0x1p-11 + 0x1p-24);
  CHECK(convert(Opcode::fcast, Scalar::real(f64, 2049 + 0x1p-30), f16).as_double() == 2050);
  CHECK(convert(Opcode::sitofp, Scalar::integer(i64, (1LL << 60) + (1LL << 36) + 1), f32)
            .as_double() == 0x1p60 + 0x1p37);
}

TEST_CASE("narrowing overflows to infinity, or to NaN where there is none") {
  CHECK(Scalar::real(f16, 65520).as_double() == kInfinity);
  CHECK(Scalar::real(f8E4M3FN, 464).as_double() == 448);
  CHECK(std::isnan(Scalar::real(f8E4M3FN, 465).as_double()));
  CHECK(std::isnan(Scalar::real(f8E5M2FNUZ, -kInfinity).as_double()));
  CHECK(Scalar::real(f8E4M3FNUZ, -0.0).bits == 0);
}

TEST_CASE("integers wrap and never trap") {
  constexpr std::int64_t kLeast = std::numeric_limits<std::int64_t>::min();
  CHECK(on_integers(Opcode::add, i8, 127, 1) == -128);
  CHECK(on_integers(Opcode::sdiv, i32, -7, 2) == -3);
  CHECK(on_integers(Opcode::srem, i32, -7, 2) == -1);
  CHECK(on_integers(Opcode::udiv, i8, -2, 2) == 127);
  CHECK(on_integers(Opcode::sdiv, i64, kLeast, -1) == kLeast);
  CHECK(on_integers(Opcode::urem, i64, 5, 0) == 0);
  CHECK(on_integers(Opcode::ashr, i8, -8, 9) == -4);
  CHECK(on_integers(Opcode::ipow, i32, -1, -3) == -1);
  CHECK(convert(Opcode::sext, {i1, 1}, i16).bits == 0xFFFF);
  CHECK(convert(Opcode::zext, {i8, 0x80}, i16).bits == 0x80);
}

TEST_CASE("the identity of a combiner leaves every value as it is") {
  const DType type = GENERATE(i8, f8E4M3FN, f8E4M3FNUZ, f8E5M2, f8E5M2FNUZ);
  for (int number = 0; is_scalar_op(static_cast<Opcode>(number)); ++number) {
    const auto code = static_cast<Opcode>(number);
    if (!is_combiner(code, type)) continue;
    int changed = 0;
    for (std::uint64_t bits = 0; bits < 256; ++bits) {
      const std::vector operands{identity(code, type), Scalar{type, bits}};
      if (is_float(type) && std::isnan(operands[1].as_double())) continue;
      changed += is_arg_combiner(code) ? evaluate(code, operands, i1).bits != 0
                                       : evaluate(merging(code), operands, type) != operands[1];
    }
    CAPTURE(name_of(code), name_of(type));
    CHECK(changed == 0);
  }
}

TEST_CASE("every number reads back with the same bits") {
  const DType type = GENERATE(i1, i8, i64, f16, bf16, f32, f64, f8E4M3FN, f8E4M3FNUZ, f8E5M2);
  for (std::uint64_t step = 0; step < 8192; ++step) {
    const auto scattered = static_cast<std::int64_t>(step * 0x9E3779B97F4A7C15);
    const Scalar value = Scalar::integer(type, step < 64 ? std::uint64_t{1} << step : scattered);
    if (parse_number(print_number(value), type) != value)
      FAIL(name_of(type) << ' ' << print_number(value));
  }
  CHECK(parse_number(print_number({type, 0}), type) == Scalar{type, 0});
}
