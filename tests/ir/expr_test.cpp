#include "ir/expr.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "ir/bounds.h"
#include "ir/builder.h"
#include "ir/print.h"
#include "support/programs.h"

using namespace kiln;
using namespace kiln::ir;
using kiln::test::has;

namespace {

// Two dimensions, a symbol of either sign, and three loops, the last with dependent bounds.
struct Space {
  Builder b{"space"};
  // NOLINTBEGIN(readability-identifier-naming): symbols are capitals, as in kiln text
  Val M = b.dimension("M");
  Val N = b.dimension("N");
  Val K = b.element_symbol(b.parameter("k", i64, {M, N}), 0, "K");
  // NOLINTEND(readability-identifier-naming)
  Val i = b.loop(0, M, "i");
  Val j = b.loop(0, 3, "j");
  Val k = b.loop(i, Expr(i) + N, "k");
  std::array<Val, 6> variables{M, N, K, i, j, k};
};

using Point = std::array<std::int64_t, 6>;

// Where a loop has no iterations its index is left at its begin, and the point is not valid for
// expressions that use it.
std::vector<Point> all_points() {
  std::vector<Point> points;
  for (const std::int64_t m : {0, 1, 5})
    for (const std::int64_t n : {0, 1, 4})
      for (const std::int64_t symbol : {-5, 2})
        for (std::int64_t i = 0; i < std::max<std::int64_t>(m, 1); i += 2)
          for (const std::int64_t j : {0, 2})
            for (std::int64_t k = i; k < i + std::max<std::int64_t>(n, 1); k += 3)
              points.push_back({m, n, symbol, i, j, k});
  return points;
}

// An expression, and what plain arithmetic gives for it at each point where it is defined.
struct Sample {
  Expr expr;
  std::vector<std::optional<std::int64_t>> values;
};

class Sampler {
 public:
  Space space;
  const std::vector<Point> points = all_points();

  Sample draw(int depth) {
    if (depth == 0 || pick(5) == 0) return leaf();
    const int code = pick(7);
    const Sample a = draw(depth - 1);
    const Sample b = draw(code == 3 || code == 4 ? pick(2) : depth - 1);
    Sample result{combine(code, a.expr, b.expr)};
    for (std::size_t p = 0; p < points.size(); ++p) {
      result.values.push_back(a.values[p] && b.values[p] ? compute(code, *a.values[p], *b.values[p])
                                                         : std::nullopt);
    }
    return result;
  }

  std::int64_t at(const Expr& expr, std::size_t p) const {
    return expr.evaluate([&](Val value) {
      return points[p][std::ranges::find(space.variables, value) - space.variables.begin()];
    });
  }

 private:
  int pick(int count) { return static_cast<int>(random_() % count); }

  Sample leaf() {
    const int variable = pick(9);
    const std::int64_t constant = pick(10) - 3;
    Sample result{variable < 6 ? Expr(space.variables[variable]) : Expr(constant)};
    for (const Point& point : points) {
      const bool runs =
          (variable != 3 || point[0] > 0) && (variable != 5 || (point[0] > 0 && point[1] > 0));
      result.values.push_back(runs ? std::optional(variable < 6 ? point[variable] : constant)
                                   : std::nullopt);
    }
    return result;
  }

  static Expr combine(int code, const Expr& a, const Expr& b) {
    if (code < 3) return code == 0 ? a + b : code == 1 ? a - b : a * b;
    return apply(static_cast<Atom::Kind>(code - 2), a, b);
  }

  static std::optional<std::int64_t> compute(int code, std::int64_t a, std::int64_t b) {
    if (code < 3) return code == 0 ? a + b : code == 1 ? a - b : a * b;
    if (code > 4) return code == 5 ? std::min(a, b) : std::max(a, b);
    if (b == 0) return std::nullopt;
    const auto quotient =
        static_cast<std::int64_t>(std::floor(static_cast<double>(a) / static_cast<double>(b)));
    return code == 3 ? quotient : a - b * quotient;
  }

  std::mt19937 random_{1};
};

}  // namespace

TEST_CASE("simplified expressions, their ranges and proofs agree with plain arithmetic") {
  Sampler sampler;
  int proofs = 0;
  for (int round = 0; round < 3000; ++round) {
    const Sample sample = sampler.draw(3);
    const Interval bounds = range(sample.expr);
    const bool proved = Prover().non_negative(sample.expr);
    proofs += proved ? 1 : 0;
    for (std::size_t p = 0; p < sampler.points.size(); ++p) {
      if (!sample.values[p]) continue;
      const std::int64_t expected = *sample.values[p];
      const std::int64_t actual = sampler.at(sample.expr, p);
      if (actual == expected && bounds.low <= actual && actual <= bounds.high &&
          !(proved && actual < 0)) {
        continue;
      }
      CAPTURE(round, sampler.points[p], expected, actual, bounds.low, bounds.high, proved);
      FAIL(print(sample.expr));
    }
  }
  CHECK(proofs > 500);
}

TEST_CASE("equal polynomials compare equal") {
  const Space s;
  const Expr m = s.M;
  const Expr n = s.N;
  CHECK((m + n) * (m - n) == m * m - n * n);
  CHECK(m + n - m == n);
  CHECK(floordiv(m * n, n) == m);
  CHECK(floordiv(m * (n - 2) * 12, m * (n - 2) * 3) == 4);
  CHECK(mod(m * (n - 2), n - 2) == 0);
  CHECK(count_divisions(floordiv(n, n - 2)) == 1);
  CHECK(ceildiv(m, 4) == floordiv(m - 1, 4) + 1);
  CHECK(ceildiv(m, max(m, 1)) == min(m, 1));
  CHECK(min(m, n) == min(n, m));
}

TEST_CASE("loop bounds remove divisions") {
  const Space s;
  const Expr flat = Expr(s.i) * 3 + s.j;
  CHECK(floordiv(flat, 3) == Expr(s.i));
  CHECK(mod(flat, 3) == Expr(s.j));
  CHECK(min(s.j, 2) == Expr(s.j));
  const std::vector<Expr> parts{floordiv(s.i, s.N), mod(s.i, s.N)};
  CHECK(linearize(parts, Shape{s.M, s.N}) == Expr(s.i));
}

TEST_CASE("the prover uses loop bounds and requirements, and claims no more") {
  Space s;
  CHECK(Prover().within(Expr(s.i) * 3 + s.j, Expr(s.M) * 3));
  CHECK(Prover().within(Expr(s.M) - 1 - s.i, s.M));
  CHECK_FALSE(Prover().within(Expr(s.i) + 1, s.M));
  CHECK_FALSE(Prover().non_negative(s.K));
  CHECK_FALSE(Prover().within(s.i, s.N));
  const auto partner = [](Val index) { return Expr(index) + 1 - 2 * mod(index, 2); };
  CHECK(Prover().within(partner(s.b.loop(0, 128)), 128));
  CHECK_FALSE(Prover().within(partner(s.b.loop(0, 127)), 127));
  s.b.require(Relation::at_most, s.M, s.N, "M fits");
  CHECK(Prover(s.b.function()).within(s.i, s.N));
}

TEST_CASE("strides and substitution") {
  const Space s;
  const Expr offset = Expr(s.i) * s.N + floordiv(s.k, 2);
  CHECK(offset.stride(s.i) == Expr(s.N));
  CHECK(offset.stride(s.j) == Expr(0));
  CHECK_FALSE(offset.stride(s.k));
  CHECK(offset.substitute(s.k, Expr(s.j) * 2) == Expr(s.i) * s.N + s.j);
}

TEST_CASE("substitution tells apart two functions' values that have the same number") {
  const Space from;
  const Space to;
  const Expr moved = floordiv(min(Expr(from.M), 100) + 15, 16).substitute(from.M, to.M);
  CHECK(moved.uses(to.M));
  CHECK_FALSE(moved.uses(from.M));
}

TEST_CASE("a coefficient that overflows is an error") {
  const Expr large = std::int64_t{1} << 62;
  CHECK_THROWS_WITH(large * 2, has("overflows"));
  CHECK_THROWS_WITH(large + large, has("overflows"));
}
