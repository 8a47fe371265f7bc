#include <cmath>
#include <cstdlib>
#include <limits>

#include "harness.h"

namespace kiln::test {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Checks expressions over two vectors against a C++ function of their elements.
class Pairs {
 public:
  Pairs(DType type, const std::vector<double>& values) {
    const int n = static_cast<int>(values.size());
    xs_ = tabulate(n * n, [&](int k) { return values[k / n]; });
    ys_ = tabulate(n * n, [&](int k) { return values[k % n]; });
    x = builder_.input("x", type, {builder_.dim("n")});
    y = builder_.input("y", type, x.shape());
  }

  void expect(const Tensor& result, const std::function<double(double, double)>& reference) {
    builder_.output(result);
    expected_.push_back(tabulate(static_cast<int>(xs_.values.size()),
                                 [&](int k) { return reference(xs_(k), ys_(k)); }));
  }

  void check(double tolerance = 0) { finish(builder_, {}).check({xs_, ys_}, expected_, tolerance); }

  Tensor x;
  Tensor y;

 private:
  Builder builder_{"pairs"};
  Data xs_;
  Data ys_;
  std::vector<Data> expected_;
};

// The same expression in kiln and in C++, where `x` and `y` have the type `Number`.
#define EXPECT_AS(pairs, Number, built, plain)                                            \
  (pairs).expect([](const Tensor& x, [[maybe_unused]] const Tensor& y) { return built; }( \
                     (pairs).x, (pairs).y),                                               \
                 [](double a, double b) {                                                 \
                   [[maybe_unused]] const auto x = static_cast<Number>(a);                \
                   [[maybe_unused]] const auto y = static_cast<Number>(b);                \
                   return static_cast<double>(plain);                                     \
                 })
#define EXPECT(pairs, Number, expression) EXPECT_AS(pairs, Number, expression, expression)
#define EXPECT_MATH(pairs, call) EXPECT_AS(pairs, double, kiln::call, std::call)

TEST_CASE("float operators follow IEEE 754") {
  Pairs p(f64, {-kInfinity, -2.5, 0, 1, 3, kInfinity, kNan});
  EXPECT(p, double, x + y);
  EXPECT(p, double, x - y);
  EXPECT(p, double, x* y);
  EXPECT(p, double, x / y);
  EXPECT(p, double, 1 - -x / 4);
  EXPECT(p, double, x == y);
  EXPECT(p, double, x != y);
  EXPECT(p, double, x < y);
  EXPECT(p, double, x <= y);
  EXPECT(p, double, x > y);
  EXPECT(p, double, x >= y);
  EXPECT_AS(p, double, maximum(x, y), std::isunordered(x, y) ? kNan : std::max(x, y));
  EXPECT_AS(p, double, minimum(x, y), std::isunordered(x, y) ? kNan : std::min(x, y));
  EXPECT_AS(p, double, select(x < y, x, 7), x < y ? x : 7);
  EXPECT_AS(p, double, cast(x, i1), x != 0);
  p.check();
}

TEST_CASE("math functions mean what they do in C") {
  Pairs p(f32, {-2.5, -0.75, 0.125, 0.5, 1.5, 3});
  // clang-format off
  EXPECT_MATH(p, abs(x));   EXPECT_MATH(p, floor(x)); EXPECT_MATH(p, ceil(x));
  EXPECT_MATH(p, trunc(x)); EXPECT_MATH(p, round(x)); EXPECT_MATH(p, sqrt(x));
  EXPECT_MATH(p, cbrt(x));  EXPECT_MATH(p, exp(x));   EXPECT_MATH(p, exp2(x));
  EXPECT_MATH(p, expm1(x)); EXPECT_MATH(p, erf(x));   EXPECT_MATH(p, erfc(x));
  EXPECT_MATH(p, log(x));   EXPECT_MATH(p, log2(x));  EXPECT_MATH(p, log10(x));
  EXPECT_MATH(p, log1p(x)); EXPECT_MATH(p, sin(x));   EXPECT_MATH(p, cos(x));
  EXPECT_MATH(p, tan(x));   EXPECT_MATH(p, asin(x));  EXPECT_MATH(p, acos(x));
  EXPECT_MATH(p, atan(x));  EXPECT_MATH(p, sinh(x));  EXPECT_MATH(p, cosh(x));
  EXPECT_MATH(p, tanh(x));  EXPECT_MATH(p, asinh(x)); EXPECT_MATH(p, acosh(x));
  EXPECT_MATH(p, atanh(x)); EXPECT_MATH(p, pow(x, y)); EXPECT_MATH(p, pow(2, x));
  EXPECT_MATH(p, atan2(x, y)); EXPECT_MATH(p, copysign(x, y)); EXPECT_MATH(p, fmod(x, y));
  EXPECT_MATH(p, fmax(x, y));  EXPECT_MATH(p, fmin(x, kNan));
  // clang-format on
  EXPECT_AS(p, double, rsqrt(x), 1 / std::sqrt(x));
  EXPECT_AS(p, double, roundeven(x), std::nearbyint(x));
  p.check(1e-6);
}

TEST_CASE("integers are signed, and their division rounds down") {
  Pairs p(GENERATE(i16, i32, i64), {-100, -7, -2, -1, 1, 2, 3, 7, 100});
  EXPECT(p, int, x + y * 3 - -x);
  EXPECT(p, int, (x & y) + (x | 5) * 2 + (x ^ y) * 4 + ~x);
  EXPECT(p, int, (x << (y & 3)) + (x >> 2));
  EXPECT(p, int, x < y || x == 7);
  EXPECT(p, int, x <= y && !(x != y));
  EXPECT(p, int, (x > y) ^ (x >= 2));
  EXPECT_MATH(p, abs(x));
  EXPECT_MATH(p, pow(x, 2));
  EXPECT_AS(p, double, x / y, std::floor(x / y));
  EXPECT_AS(p, double, x % y, x - y * std::floor(x / y));
  EXPECT_AS(p, int, maximum(x, y) - minimum(x, 0), std::max(x, y) - std::min(x, 0));
  p.check();
}

TEST_CASE("an i1 is a boolean") {
  Pairs p(i1, {0, 1});
  EXPECT_AS(p, bool, ~x | y, !x || y);
  EXPECT_AS(p, bool, (x & true) == y, x == y);
  EXPECT_AS(p, bool, maximum(x, y), x || y);
  EXPECT_AS(p, bool, minimum(x, y), x&& y);
  EXPECT_AS(p, bool, cast(x, i32) + 1, x + 1);
  EXPECT_AS(p, bool, cast(x, f32), x);
  p.check();
}

TEST_CASE("conversions are signed unless they say otherwise") {
  Pairs p(i8, {-128, -1, 0, 2, 127});
  EXPECT_AS(p, int, cast(x, i64), x);
  EXPECT_AS(p, int, cast(x, bf16), x);
  EXPECT_AS(p, int, cast(x, i1), x != 0);
  EXPECT_AS(p, int, cast(cast(x, i32) * 3, i8), static_cast<std::int8_t>(x * 3));
  EXPECT_AS(p, int, cast(cast(x, f32) / 4, i32), std::div(x, 4).quot);
  EXPECT_AS(p, int, cast_unsigned(x, i32), x & 255);
  EXPECT_AS(p, int, cast_unsigned(x, f32), x & 255);
  EXPECT_AS(p, int, cast_unsigned(cast_unsigned(x, f32), i8), x);
  EXPECT_AS(p, int, x & 0xF0, x & ~15);
  EXPECT_AS(p, int, bitcast(cast(x, f32), i32) < 0, x < 0);
  EXPECT_AS(p, int, cast(cast(cast(x, f32) + 4096, bf16), f32), std::round(x / 32.0) * 32 + 4096);
  p.check();
}

TEST_CASE("tensors broadcast with each other, with scalars and with sizes") {
  Builder b("broadcast");
  const Index rows = b.dim("rows");
  const Tensor column = b.input("column", f32, {rows, 1});
  const Tensor row = b.input("row", f32, {b.dim("columns")});
  const Scalar scale = b.scalar_input("scale", f32);
  Tensor result = column * row;
  result += scale * 2;
  result -= cast(rows, f32);
  const Runner runner = finish(b, {result, scale + 1, rows * 2});
  for (const int m : {0, 1, 3}) {
    for (const int n : kSizes) {
      const Data c = sample({m, 1});
      const Data r = sample({n}, 2);
      runner.check({c, r, single(1.5)},
                   {tabulate(m, n, [&](int i, int j) { return c(i) * r(j) + 3 - m; }), single(2.5),
                    single(2 * m)});
    }
  }
}

TEST_CASE("a dynamic size never stretches: the sizes must be equal at the call") {
  Builder b("add");
  const Tensor x = b.input("x", f32, {b.dim("m")});
  const Tensor y = b.input("y", f32, {b.dim("n")});
  const Tensor z = b.input("z", f32, {2});
  CHECK((x + z).size(0).as_constant() == 2);
  const Runner runner = finish(b, {x + y + z});
  runner.check({list({1, 2}), list({10, 20}), list({100, 200})}, {list({111, 222})});
  runner.check_fails({list({1, 2}), list({10}), list({100, 200})}, "1 is not 2", "'y' has size 1");
  runner.check_fails({list({1}), list({10}), list({100, 200})}, "elementwise_test.cpp",
                     "'x' has size 1");
}

}  // namespace
}  // namespace kiln::test
