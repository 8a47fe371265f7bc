#include <cmath>

#include "harness.h"

namespace kiln::test {
namespace {

TEST_CASE("a generic mixes reads, reductions and plain numbers") {
  Builder b("rms_norm");
  auto rows = b.dim("rows");
  auto x = b.input("x", f32, {rows, 33});
  auto w = b.input("w", f32, {33});
  auto squares = sum(x * x, {1});
  const Runner runner = finish(b, {generic({rows, 33}, [&](Index i, Index j) {
                                 return x(i, j) * rsqrt(squares(i) / 33 + 1e-5) * w(j);
                               })});
  for (const int n : kSizes) {
    const Data xs = sample({n, 33});
    const Data ws = sample({33}, 2);
    const auto element = [&](int i, int j) {
      double total = 0;
      for (int k = 0; k < 33; ++k) total += xs(i, k) * xs(i, k);
      return xs(i, j) / std::sqrt(total / 33 + 1e-5) * ws(j);
    };
    runner.check({xs, ws}, {tabulate(n, 33, element)}, 1e-6);
  }
}

TEST_CASE("index arithmetic rounds down, and agrees with scalar arithmetic") {
  Builder b("indices");
  const Index n = b.dim("n");
  b.input("x", f32, {n});
  CHECK(((Index(7) - 10) / 2).as_constant() == -2);
  CHECK((n * 4 / 2 - n - n).as_constant() == 0);
  CHECK_FALSE(n.as_constant());
  const auto formula = [&](const auto& i) {
    return (i - 5) / 3 * 1000 + (i - 5) % 3 * 100 + minimum(i, n / 2) - maximum(-i, -4) + i / -2;
  };
  const Runner runner = finish(b, {generic({n}, [&](Index i) { return formula(i); }),
                                   generic({n}, [&](Scalar i) { return formula(i); })});
  for (const int size : kSizes) {
    const Data expected = tabulate(size, [&](int i) {
      return ((i + 1) / 3 - 2) * 1000 + (i + 1) % 3 * 100 + std::min(i, size / 2) -
             std::max(-i, -4) - (i + 1) / 2;
    });
    runner.check({sample({size})}, {expected, expected});
  }
}

TEST_CASE("padding reads zero, and so may an index from data") {
  Builder b("reads");
  const Tensor x = b.input("x", f32, {b.dim("n")});
  const Tensor at = b.input("at", GENERATE(i8, i32, i64), {5});
  finish(b, {generic({5}, [&](Index i) { return x.at_or({at(i)}, 0); }),
             generic({x.size(0) + 2}, [&](Index i) { return x(i - 1); }), x(1), x(3)})
      .check({list({10, 20, 30}), list({2, -1, 0, 3, -100})},
             {list({30, 0, 10, 0, 0}), list({0, 10, 20, 30, 0}), single(20), single(0)});
}

TEST_CASE("a lambda takes its indices one by one or as a span") {
  Builder b("ranks");
  const Shape shape{1, 2, 1, 1, 3, 1, 1, 2};
  const Tensor x = b.input("x", f32, shape);
  const Data xs = sample({1, 2, 1, 1, 3, 1, 1, 2});
  finish(b, {generic(shape, [&](std::span<const Index> i) { return x(i); }),
             generic({2, 2}, [](auto i, auto j) { return i * 2 + j; }),
             generic({}, [] { return cast(5, f32); })})
      .check({xs}, {xs, {{2, 2}, {0, 1, 2, 3}}, single(5)});
}

TEST_CASE("values that depend on no argument serve any builder") {
  const std::vector<float> data{1.5F, -2};
  const Tensor table = constant({2}, std::as_bytes(std::span(data)), f32) + fill({2}, 1, f32);
  Builder first("first");
  Builder second("second");
  const Tensor x = first.input("x", f32, {2});
  const Tensor y = second.input("y", bf16, {2});
  const Tensor doubled = generic({2}, [&](Index i) { return x(i) * 2; });
  finish(second, {cast(y, f32) * table, y + constant({2}, {0.5, -3}, bf16)})
      .check({list({2, 3})}, {list({5, -3}), list({2.5, 0})});
  finish(first, {doubled + table}).check({list({2, 3})}, {list({6.5, 5})});
}

TEST_CASE("an input, a constant or one tensor twice can be a result") {
  Builder b("identity");
  const Tensor x = b.input("x", i32, {2});
  const Tensor y = x + 1;
  finish(b, {x, y, y, constant({2}, {true, false}, i1)})
      .check({list({1, 2})}, {list({1, 2}), list({2, 3}), list({2, 3}), list({1, 0})});
}

TEST_CASE("whole-tensor operations work in a lambda if they do not use its parameters") {
  Builder b("nested");
  const Tensor x = b.input("x", f32, {3});
  const Scalar first = x(0) * 2;
  finish(b, {generic({3}, [&](Index i) { return (x * (first + x(1)))(i)-sum(x, {0})(); })})
      .check({list({1, 2, 3})}, {list({-2, 2, 6})});
}

TEST_CASE("reduce counts its initial value once, and defaults to the identity") {
  Builder b("reductions");
  const Index n = b.dim("n");
  const Tensor x = b.input("x", i32, {2, n});
  const Tensor start = b.input("start", i32, {2});
  const auto row = [&](Index i, Index k) { return x(i, k); };
  const auto sign = [&](Index i, Index k) { return select(x(i, k) < 0, -1, cast(1, i32)); };
  const Runner runner = finish(
      b, {reduce(Combiner::add, {2}, {n}, start, row), reduce(Combiner::mul, {2}, {n}, 3, sign),
          reduce(Combiner::maximum, {2}, {n}, row), reduce(Combiner::minimum, {2}, {n}, 0, row),
          reduce(Combiner::bit_and, {2}, {n}, row), reduce(Combiner::bit_or, {2}, {n}, row),
          reduce(Combiner::bit_xor, {2}, {n}, row)});
  for (const int size : kSizes) {
    const Data xs = tabulate(2, size, [](int i, int k) { return (k * 37 + i * 11) % 23 * 2 - 9; });
    const auto rows = [&](int first, int second, const std::function<int(int, int)>& combine) {
      return tabulate(2, [&](int i) {
        int state = i == 0 ? first : second;
        for (int k = 0; k < size; ++k) state = combine(state, static_cast<int>(xs(i, k)));
        return state;
      });
    };
    runner.check(
        {xs, list({100, 200})},
        {rows(100, 200, std::plus()), rows(3, 3, [](int s, int e) { return e < 0 ? -s : s; }),
         rows(INT32_MIN, INT32_MIN, [](int s, int e) { return std::max(s, e); }),
         rows(0, 0, [](int s, int e) { return std::min(s, e); }), rows(-1, -1, std::bit_and()),
         rows(0, 0, std::bit_or()), rows(0, 0, std::bit_xor())});
  }
}

TEST_CASE("an arg-combiner gives -1 if the initial value stands") {
  Builder b("best");
  const Tensor x = b.input("x", f32, {2, 3});
  const auto row = [&](Index i, Index k) { return x(i, k); };
  finish(b, {reduce(Combiner::argmax, {2}, {3}, 4, row), reduce(Combiner::argmin, {2}, {3}, row)})
      .check({{{2, 3}, {1, 5, 5, 4, 2, 2}}}, {list({1, -1}), list({0, 1})});
}

TEST_CASE("fold runs in order, over one value or several") {
  Builder b("folds");
  const Index n = b.dim("n");
  const Tensor x = b.input("x", i32, {2, n});
  const Tensor hash = fold({}, {2, n}, cast(7, i32), [&](Scalar state, Index i, Index k) {
    return (state * 31 + x(i, k)) % 1009;
  });
  const std::vector<Tensor> runs =
      fold({2}, {n}, {cast(0, i32), iota(2)}, [&](std::span<const Scalar> s, Index i, Index k) {
        return std::vector{x(i, k), s[1] + cast(x(i, k) > s[0], i64)};
      });
  const Runner runner = finish(b, {hash, runs[1], runs[0]});
  for (const int size : kSizes) {
    const Data xs = tabulate(2, size, [](int i, int k) { return (k * k + i * 5) % 13; });
    int state = 7;
    Data rises = list({0, 1});
    Data last = list({0, 0});
    for (int i = 0; i < 2; ++i) {
      for (int k = 0; k < size; ++k) {
        state = (state * 31 + static_cast<int>(xs(i, k))) % 1009;
        rises.values[i] += xs(i, k) > last(i) ? 1 : 0;
        last.values[i] = xs(i, k);
      }
    }
    runner.check({xs}, {single(state), rises, last});
  }
}

TEST_CASE("fold_between takes its bounds from data") {
  Builder b("ragged");
  const Index n = b.dim("n");
  const Tensor x = b.input("x", i32, {n, 9});
  const Tensor bounds = b.input("bounds", i32, {5, 1});
  const Tensor hashes =
      fold_between({4, 9}, slice(bounds, 0, 0, 4), slice(bounds, 0, 1, 5), cast(1, i32),
                   [&](Scalar state, Index, Index j, Index k) { return state * 3 + x(k, j); });
  const Runner runner = finish(b, {hashes});
  const Data xs = tabulate(7, 9, [](int k, int j) { return k * 5 - j; });
  const auto offsets = [](std::vector<int> at) {
    return tabulate(5, 1, [&](int i, int) { return at[i]; });
  };
  const Data at = offsets({0, 3, 3, 2, 7});
  const Data expected = tabulate(4, 9, [&](int i, int j) {
    double state = 1;
    for (auto k = static_cast<int>(at(i, 0)); k < at(i + 1, 0); ++k) state = state * 3 + xs(k, j);
    return state;
  });
  runner.check({xs, at}, {expected});
  runner.check_fails({xs, offsets({0, 3, 3, 2, 8})}, "out of range for axis 0 of 'x'");
}

TEST_CASE("a call checks the limits of a dimension, and other requirements") {
  Builder b("limits");
  const Index n = b.dim("n", {.min = 4, .max = 16, .multiple_of = 4});
  const Tensor x = b.input("x", f32, {n});
  const Tensor halves = b.input("halves", f32, {n / 2});
  const Index count = b.index_input("count");
  require(n > count, "the count must be less than n");
  const Runner runner =
      finish(b, {generic({count}, [&](Index i) { return x(i) + halves(i / 2); })});
  runner.check({list({1, 2, 3, 4}), list({10, 20}), single(3)}, {list({11, 12, 23})});
  const auto refuses = [&](int size, int half, int wanted, const std::string& message) {
    runner.check_fails({sample({size}), sample({half}), single(wanted)}, message);
  };
  refuses(0, 0, 0, "'n' must be at least 4");
  refuses(20, 10, 0, "'n' must be at most 16");
  refuses(6, 3, 0, "'n' must be a multiple of 4");
  refuses(8, 3, 0, "halves");
  refuses(8, 4, 8, "the count must be less than n");
  refuses(8, 4, -1, "negative");
}

TEST_CASE("a check ends the call, even though no result needs it") {
  Builder b("checked");
  const Tensor x = b.input("x", f32, {b.dim("n")});
  b.assert_that(x >= 0, "x has a negative element");
  b.assert_that(b.scalar_input("ready", i1), "not ready");
  const Runner runner = finish(b, {x * 2});
  runner.check({list({1, 0}), single(1)}, {list({2, 0})});
  runner.check({list({}), single(1)}, {list({})});
  runner.check_fails({list({1, -1}), single(1)}, "x has a negative element");
  runner.check_fails({list({1}), single(0)}, "not ready");
  runner.check_fails({list({1}), single(0)}, "loops_test.cpp");
}

TEST_CASE("a long chain is built, emitted and freed without recursion") {
  Builder b("chain");
  Scalar scalar = b.scalar_input("s", f32);
  Tensor tensor = b.input("x", f32, {2});
  for (int k = 0; k < 60000; ++k) {
    scalar = -scalar;
    tensor = -tensor;
  }
  b.output(scalar);
  b.output(tensor);
  CHECK(b.finish().function_names() == std::vector<std::string>{"chain"});
}

}  // namespace
}  // namespace kiln::test
