// Conversions and arithmetic on f16, bf16 and f8 keep their bits through expand-math.
#include <cmath>

#include "math/harness.h"
#include "support/catch.h"

namespace kiln::test {
namespace {

using ir::Opcode;
using ir::Scalar;

// Points halfway between neighbours of `type`, the one that decides overflow included, with the
// `wide` numbers on either side. A 16-bit type is sampled, densely near each power of two.
Column ties(DType type, DType wide) {
  std::vector<double> halfway;
  double gap = 0;
  for (std::uint64_t bits = 0; std::isfinite(Scalar{type, bits}.as_double()); ++bits) {
    const double value = Scalar{type, bits}.as_double();
    const double next = Scalar{type, bits + 1}.as_double();
    if (std::isfinite(next)) gap = next - value;
    if (size_of(type) == 1 || (bits + 2) % 128 < 4 || bits % 61 == 0)
      halfway.insert(halfway.end(), {value + gap / 2, -value - gap / 2});
  }
  return with_neighbours(reals(wide, halfway));
}

TEST_CASE("every small float widens exactly") {
  for (const DType type : kSmallFloats) {
    const Column values = every_value(type);
    check_exact(conversion(Opcode::fcast, f32), {values}, sse2());
    if (size_of(type) == 1) check_exact(conversion(Opcode::fcast, f64), {values}, avx2());
  }
}

TEST_CASE("narrowing rounds once, and is not undone by widening") {
  const DType type = GENERATE(from_range(kSmallFloats));
  const DType wide = GENERATE(f32, f64);
  const Formula round_trip = [&](ir::Builder& b, const ir::Vals& x) {
    return b.convert(Opcode::fcast, b.convert(Opcode::fcast, x[0], type), wide);
  };
  // The neighbours of infinity and of zero include the NaNs with the least and greatest payloads.
  const Column values =
      join({ties(type, wide), with_neighbours(specials(wide)), random_bits(wide, 500)});
  for (const Machine& machine : {sse2(), avx2()}) {
    check_exact(conversion(Opcode::fcast, type), {values}, machine);
    check_exact(round_trip, {values}, machine);
  }
}

TEST_CASE("narrowing keeps the sign of a NaN") {
  const DType type = GENERATE(from_range(kSmallFloats));
  const Formula as_bits = [&](ir::Builder& b, const ir::Vals& x) {
    return b.convert(Opcode::bitcast, b.convert(Opcode::fcast, x[0], type), ir::bits_type(type));
  };
  check_exact(as_bits, {{Scalar{f32, 0x7FC00000}, Scalar{f32, 0xFFC00000}}}, sse2());
}

TEST_CASE("small floats convert to one another") {
  for (const DType from : kSmallFloats) {
    const Column values = size_of(from) == 1 ? every_value(from) : random_bits(from, 1000);
    for (const DType to : kSmallFloats)
      check_exact(conversion(Opcode::fcast, to), {values}, avx2());
  }
}

TEST_CASE("integers round once on their way to a small float") {
  const DType from = GENERATE(i1, i8, i16, i32, i64);
  Column values = random_bits(from, 100);
  for (int shift = 0; shift <= 55; ++shift) {
    for (const std::uint64_t tie : {0x101, 0x103, -0x101, -0x103})
      values.push_back(Scalar::integer(from, static_cast<std::int64_t>(tie << shift)));
  }
  for (const DType type : kSmallFloats) {
    for (const Opcode code : {Opcode::sitofp, Opcode::uitofp})
      check_exact(conversion(code, type), {with_neighbours(values)}, sse2());
  }
}

TEST_CASE("arithmetic on small floats rounds after each op") {
  const DType type = GENERATE(from_range(kSmallFloats));
  const Opcode code =
      GENERATE(Opcode::add, Opcode::mul, Opcode::div, Opcode::maximum, Opcode::copysign);
  CAPTURE(name_of(code));
  const Formula formula = [&](ir::Builder& b, const ir::Vals& x) {
    const ir::Val first = b.scalar(code, x);
    const ir::Val is_less = b.scalar(Opcode::olt, {first, x[1]});
    const ir::Val chosen = b.select(is_less, b.scalar(Opcode::neg, {first}), x[0]);
    return b.scalar(Opcode::abs, {b.scalar(Opcode::sub, {first, chosen})});
  };
  const Column edges = with_neighbours(reals(type, {0, -0.0, 1, -1e38, INFINITY}));
  const std::vector<Column> samples = {random_bits(type, 500, 1), random_bits(type, 500, 2)};
  for (const Machine& machine : {sse2(), avx2()}) {
    check_exact(formula, combinations({edges, edges}), machine);
    check_exact(formula, samples, machine);
    if (code != Opcode::copysign) check_exact(operation(code), samples, machine);
  }
}

TEST_CASE("a NaN from an f32 operand survives rounding to bf16") {
  const Formula formula = [](ir::Builder& b, const ir::Vals& x) {
    const ir::Val product = b.scalar(Opcode::mul, {b.convert(Opcode::fcast, x[0], f32), x[1]});
    return b.convert(Opcode::fcast, product, bf16);
  };
  check_exact(formula, combinations({reals(bf16, {1}), with_neighbours(specials(f32))}), avx2());
}

}  // namespace
}  // namespace kiln::test
