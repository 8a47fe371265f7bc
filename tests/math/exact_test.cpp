// Ops that have one right answer still give it on a target that lacks them.
#include <cmath>

#include "math/harness.h"
#include "support/catch.h"

namespace kiln::test {
namespace {

using ir::Opcode;
using ir::Scalar;

TEST_CASE("rounding to a whole number") {
  const DType type = GENERATE(f32, f64, f16, f8E4M3FNUZ);
  std::vector<double> halves;
  for (const double whole : {0.0, 1.0, 2.0, 0x1p22, 0x1p23 - 1, 0x1p23, 0x1p52 - 1, 0x1p52, 0x1p63})
    halves.insert(halves.end(), {whole, -whole, whole + 0.5, -whole - 0.5});
  const Column values =
      join({with_neighbours(reals(type, halves)), specials(type), random_bits(type, 300)});
  for (const Opcode code :
       {Opcode::floor, Opcode::ceil, Opcode::trunc, Opcode::roundeven, Opcode::round}) {
    CAPTURE(name_of(code));
    for (const Machine& machine : {sse2(), avx2()}) check_exact(operation(code), {values}, machine);
  }
}

TEST_CASE("an i64 converts through an i32 only where it fits one") {
  const DType type = GENERATE(f32, f64);
  const Machine machine{"AVX2", {.converts_i64_lane_by_lane = true}};
  const Column floats = with_neighbours(reals(type, {0.5, -7.5, 0x1p31, -0x1p31, 0x1p40, -0x1p62}));
  check_exact(conversion(Opcode::fptosi, i64), {floats}, machine);
  Column integers = random_bits(i64, 50);
  for (const std::int64_t edge : {0L, 1L << 24, 1L << 31, -(1L << 31), 1L << 32}) {
    for (const int step : {-1, 0, 1}) integers.push_back(Scalar::integer(i64, edge + step));
  }
  check_exact(conversion(Opcode::sitofp, type), {integers}, machine);
}

TEST_CASE("rem is exact, however long the quotient") {
  const DType type = GENERATE(f32, f64);
  const Formula rem = operation(Opcode::rem);
  const Column multiples = with_neighbours(reals(type, {0.3, 0.7, 0.1 * 0x1p23, 0.1 * 8388607}));
  for (const Machine& machine : {sse2(), avx2()}) {
    check_exact(rem, combinations({specials(type), specials(type)}), machine);
    check_exact(rem, combinations({multiples, with_neighbours(reals(type, {0.1}))}), machine);
    check_exact(rem, {random_bits(type, 300, 1), random_bits(type, 300, 2)}, machine);
    check_exact(rem, {uniform(type, -1e6, 1e6, 1000, 1), uniform(type, -9, 9, 1000, 2)}, machine);
  }
}

TEST_CASE("fma rounds once on a target without it") {
  const DType type = GENERATE(f32, f64);
  const Formula fma = operation(Opcode::fma);
  const Column edges = specials(type);
  check_exact(fma, combinations({edges, edges, edges}), sse2());
  check_exact(fma,
              {random_bits(type, 1000, 1), random_bits(type, 1000, 2), random_bits(type, 1000, 3)},
              sse2());

  // Sums that cancel, and sums just below the normal range, where the product's low bits decide.
  const double min_normal = type == f32 ? 0x1p-126 : 0x1p-1022;
  const Column a = uniform(type, -2, 2, 1000, 1);
  for (const double size : {1.0, min_normal, min_normal * 0x1p20}) {
    const Column b = uniform(type, -size, size, 1000, 2);
    Column c;
    for (std::size_t i = 0; i < a.size(); ++i)
      c.push_back(Scalar::real(type, -a[i].as_double() * b[i].as_double()));
    check_exact(fma, {a, b, c}, sse2());
    check_exact(fma, {a, b, uniform(type, -size, size, 1000, 3)}, sse2());
  }

  // The product is a tie, which an addend far below it breaks.
  const double step = type == f32 ? 0x1p-23 : 0x1p-52;
  check_exact(fma, combinations({reals(type, {1 + step, 1 + 3 * step}), reals(type, {1.5}), edges}),
              sse2());
}

TEST_CASE("div_recip divides where the reciprocal is not normal") {
  const DType type = GENERATE(f32, f64);
  const Column values = join({specials(type), random_bits(type, 20)});
  check_exact(operation(Opcode::div_recip), combinations({values, values}), avx2());
}

TEST_CASE("scale reaches subnormals and infinity") {
  const DType type = GENERATE(f32, f64);
  const Column exponents =
      reals(type, {0, 1, -1, 127, -130, -149, 276, 1023, -1030, -1075, 2097, -2098, 1e30, -1e30});
  check_exact(operation(Opcode::scale),
              combinations({join({specials(type), random_bits(type, 100)}), exponents}), avx2());
}

TEST_CASE("ipow wraps, and gives zero for most negative exponents") {
  const DType type = GENERATE(i1, i8, i32, i64);
  Column values = random_bits(type, 8);
  for (int value = -3; value <= 5; ++value) values.push_back(Scalar::integer(type, value));
  check_exact(operation(Opcode::ipow), combinations({values, values}), avx2());
  for (const Scalar exponent : values) {
    const Formula constant_power = [&](ir::Builder& b, const ir::Vals& x) {
      return b.scalar(Opcode::ipow, {x[0], b.constant(exponent)});
    };
    check_exact(constant_power, {values}, avx2());
  }
}

}  // namespace
}  // namespace kiln::test
