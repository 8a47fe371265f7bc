#include <cmath>

#include "harness.h"

namespace kiln::test {
namespace {

// Four heads of depth 4 over two groups. `change` takes the dot product, a head, a query and a key.
Data attended(const Data& q, const Data& k, const Data& v,
              const std::function<double(double, int, int, int)>& change) {
  const auto queries = static_cast<int>(q.shape[1]);
  const auto keys = static_cast<int>(k.shape[1]);
  const Data rows = tabulate(4 * queries, 3, [&](int row, int column) {
    const int head = row / queries;
    double sum = 0, total = 0;
    for (int j = 0; j < keys; ++j) {
      double dot = 0;
      for (int d = 0; d < 4; ++d) dot += q(row * 4 + d) * k((head / 2 * keys + j) * 4 + d);
      const double weight = std::exp(change(dot, head, row % queries, j));
      sum += weight;
      total += weight * v((head / 2 * keys + j) * 3 + column);
    }
    return sum == 0 ? 0 : total / sum;
  });
  return {{4, queries, 3}, rows.values};
}

TEST_CASE("attention takes grouped heads, masks and a score") {
  Builder b("f");
  const Index keys = b.dim("keys");
  const Tensor q = b.input("q", f32, {4, b.dim("queries"), 4});
  const Tensor k = b.input("k", f16, {2, keys, 4});
  const Tensor v = b.input("v", f32, {2, keys, 3});
  const Tensor bias = b.input("bias", f32, {keys});
  const auto alibi = [](const Scalar& score, const Index& head, const Index& i, const Index& j) {
    return score - cast(head * (i - j), f32) / 64;
  };
  const Runner runner =
      finish(b, {attention(q, k, v, {.causal = true}),
                 attention(q, k, v, {.scale = 0.25, .score = alibi, .mask = bias}),
                 attention(q, k, v, {.mask = bias > 0})});
  for (const auto [m, n] : {std::pair{1, 70}, {2, 0}, {21, 33}, {9, 5}}) {
    const Data qs = sample({4, m, 4}, 1), ks = sample({2, n, 4}, 2), vs = sample({2, n, 3}, 3);
    const Data shift = sample({n}, 4);
    const int offset = n - m;
    const auto causal = [&](double dot, int, int i, int j) {
      return j <= i + offset ? dot / 2 : -kInfinity;
    };
    const auto sloped = [&](double dot, int head, int i, int j) {
      return dot / 4 - head * (i - j) / 64.0 + shift(j);
    };
    const auto picked = [&](double dot, int, int, int j) {
      return shift(j) > 0 ? dot / 2 : -kInfinity;
    };
    runner.check(
        {qs, ks, vs, shift},
        {attended(qs, ks, vs, causal), attended(qs, ks, vs, sloped), attended(qs, ks, vs, picked)},
        1e-5);
  }
}

TEST_CASE("attention names what does not fit") {
  Builder b("f");
  const Tensor q = b.input("q", f32, {6, 5, 8});
  const Tensor k = b.input("k", f32, {3, 7, 8});
  CHECK_THROWS_WITH(attention(q, k, b.input("short", f32, {3, 6, 8})), has("7 is not 6"));
  CHECK_THROWS_WITH(attention(q, k, b.input("uneven", f32, {4, 7, 8})),
                    has("6 heads cannot share 4 groups"));
  CHECK_THROWS_WITH(attention(q, k, cast(k, i8)), has("not defined for i8"));
  CHECK_THROWS_WITH(attention(q, k, k, {.mask = iota(7)}), has("must be i1 or a float"));
  CHECK_THROWS_WITH(attention(q, k, k, {.score = [](const Scalar& s, const Index&) { return s; }}),
                    has("the score and 3 indices"));
}

}  // namespace
}  // namespace kiln::test
