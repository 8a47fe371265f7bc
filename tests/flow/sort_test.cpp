#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "flow/harness.h"

namespace kiln::test {
namespace {

// With many ties, unless they rise.
std::vector<float> draw(int count, bool rises = false) {
  std::mt19937 engine(count);
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(engine() % 97);
  if (rises) std::iota(values.begin(), values.end(), 0);
  return values;
}

template <class Before>
std::vector<std::int64_t> stable_order(const std::vector<float>& values, Before before) {
  std::vector<std::int64_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](std::int64_t a, std::int64_t b) {
    return values[a] == values[b] ? a < b : before(values[a], values[b]);
  });
  return order;
}

TEST_CASE("a sort is stable, at any length") {
  Builder b("f");
  const Tensor x = b.input("x", f32, {b.dim("n")});
  for (const Tensor& sorted :
       sort({x, iota(x.size(0))}, 0, [](auto p, auto q) { return p[0] < q[0]; }))
    b.output(sorted);
  const Everywhere f(b.finish());
  for (const int size : {0, 1, 2, 7, 8, 31, 32, 33, 64, 300}) {
    CAPTURE(size);
    std::vector<float> values = draw(size);
    const Arrays results = f({floats(values)});
    CHECK(results[1] == longs(stable_order(values, std::less())));
    std::ranges::sort(values);
    CHECK(results[0] == floats(values));
  }
}

TEST_CASE("a sort compares several operands, along any axis") {
  Builder b("f");
  const Tensor x = b.input("x", i8, {3, b.dim("n")});
  const Tensor y = b.input("y", f16, {b.dim("m"), 2});
  const auto before = [](auto p, auto q) { return p[0] < q[0] || (p[0] == q[0] && p[1] > q[1]); };
  for (const Tensor& sorted : sort({x, y}, -2, before)) b.output(sorted);
  const auto matrix = [](DType type, const std::vector<int>& values) {
    return make_array(type, {3, 2}, values);
  };
  CHECK(
      Everywhere(b.finish())({matrix(i8, {1, 5, 0, 5, 1, -5}), matrix(f16, {1, 2, 3, 4, 5, 6})}) ==
      Arrays{matrix(i8, {0, -5, 1, 5, 1, 5}), matrix(f16, {3, 6, 5, 4, 1, 2})});
}

TEST_CASE("top-k takes the first of equals first, for any k") {
  Builder b("f");
  const Tensor x = b.input("x", f32, {b.dim("n")});
  const Index k = b.index_input("k");
  b.output(top_k(x, k, 0).indices);
  b.output(top_k(x, k, 0, /*largest=*/false).indices);
  const Everywhere f(b.finish());
  for (const auto& [size, count] :
       {std::pair(0, 0), {5, 0}, {5, 5}, {64, 1}, {300, 7}, {333, 50}}) {
    for (const bool rises : {false, true}) {
      CAPTURE(size, count, rises);
      const std::vector<float> values = draw(size, rises);
      auto largest = stable_order(values, std::greater());
      auto smallest = stable_order(values, std::less());
      largest.resize(count);
      smallest.resize(count);
      CHECK(f({floats(values), number(i64, count)}) == Arrays{longs(largest), longs(smallest)});
    }
  }
  f.check_fails({floats({1, 2}), number(i64, 3)}, "k must be at most the size of the axis");
  f.check_fails({floats({1, 2}), number(i64, -1)}, "must not be negative");
}

TEST_CASE("top-k takes NaN for the largest, in each row") {
  const DType type = GENERATE(f32, f64, bf16, f8E5M2);
  Builder b("f");
  const Tensor x = b.input("x", type, {2, 40});
  const TopK top = top_k(x, 3, 1);
  for (const Tensor& result : {top.values, top.indices, top_k(x, 2, 1, false).indices})
    b.output(result);
  std::vector<double> values(80, NAN);
  std::fill_n(values.begin(), 36, 1);
  values[2] = values[38] = INFINITY;
  values[39] = values[79] = -2;
  CHECK(Everywhere(b.finish())({make_array(type, {2, 40}, values)}) ==
        Arrays{make_array<double>(type, {2, 3}, {NAN, NAN, INFINITY, NAN, NAN, NAN}),
               make_array<int>(i64, {2, 3}, {36, 37, 2, 0, 1, 2}),
               make_array<int>(i64, {2, 2}, {39, 0, 39, 0})});
}

TEST_CASE("top-k takes integers and booleans") {
  const DType type = GENERATE(i1, i8, i64);
  Builder b("f");
  b.output(top_k(b.input("x", type, {100}), 2, 0).indices);
  std::vector<int> values(100);
  values[50] = values[70] = values[90] = 1;
  CHECK(Everywhere(b.finish())({make_array(type, {100}, values)}) == Arrays{longs({50, 70})});
}

TEST_CASE("a comparison that is no order still gives each element once") {
  Builder b("f");
  const Tensor x = b.input("x", f32, {200});
  b.output(sort({x}, 0, [](auto p, auto q) { return cast(p[0] + q[0], i32) % 3 == 0; })[0]);
  const std::vector<float> values = draw(200);
  const OwnedTensor result = compile(b.finish()).function("f")({view(values, {200})})[0];
  CHECK(
      std::ranges::is_permutation(values, std::span(reinterpret_cast<float*>(result.data()), 200)));
}

TEST_CASE("the builder refuses a sort that does not fit") {
  Builder b("f");
  const Tensor x = b.input("x", f32, {3});
  const auto less = [](auto p, auto q) { return p[0] < q[0]; };
  CHECK_THROWS_WITH(sort({}, 0, less), has("at least one operand"));
  CHECK_THROWS_WITH(sort({x, iota(4)}, 0, less), has("must have one shape"));
  CHECK_THROWS_WITH(sort({x}, 0, [](auto p, auto) { return p[0]; }),
                    has("expected i1, but got f32"));
  CHECK_THROWS_WITH(sort({x}, 0, [&](auto p, auto) { return p[0] < x(0); }),
                    has("cannot read a tensor"));
  CHECK_THROWS_WITH(top_k(x, 4, 0), has("4 is more than 3"));
}

}  // namespace
}  // namespace kiln::test
