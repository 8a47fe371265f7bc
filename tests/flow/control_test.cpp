#include "flow/harness.h"

namespace kiln::test {
namespace {

Tensor zero(DType type) { return fill({}, 0, type); }

TEST_CASE("a size comes from a kernel") {
  Builder b("positive");
  const Index n = b.dim("n");
  const Tensor x = b.input("x", f32, {n});
  const Tensor ranks = cumsum(cast(x > 0, i64), 0);
  const Index count = b.size_from(sum(cast(x > 0, i64), {0}));
  b.output(scatter(
      fill({count}, 0, f32), {n},
      [&](Index i) { return std::vector{select(x(i) > 0, ranks(i) - 1, -1)}; },
      [&](Scalar, Index i) { return x(i); }, OutOfRange::skip));
  const Everywhere positive(b.finish());
  CHECK(positive({floats({1, -2, 3, 0, 5})}) == Arrays{floats({1, 3, 5})});
  CHECK(positive({floats({-1})}) == Arrays{floats({})});
  CHECK(positive({floats({})}) == Arrays{floats({})});
}

TEST_CASE("a computed size is checked once it is known, and may be negative") {
  Builder b("f");
  const Tensor x = b.input("x", i32, {b.dim("n")});
  const Index total = b.size_from(sum(x, {0}));
  require(total <= 4, "the total is too large");
  b.output(iota(total + 2) + total);
  const Everywhere f(b.finish());
  const auto ints = [](int value) { return Arrays{make_array<int>(i32, {1}, {value})}; };
  CHECK(f(ints(-1)) == Arrays{longs({-1})});
  f.check_fails(ints(5), "the total is too large: 5 is more than 4");
  f.check_fails(ints(-3), "must not be negative");
}

TEST_CASE("a size that is an element of an input is known from the start") {
  Builder b("f");
  const Tensor shape = b.input("shape", i32, {2, 2});
  const Tensor extra = b.input("extra", i64, {});
  b.output(fill({b.size_from(shape(1, 0)), b.size_from(extra), b.size_from(extra())}, 1, f32));
  const Program program = b.finish();
  CHECK_FALSE(has_flow(parse_one(program.text())));
  CHECK(
      Everywhere(program)({make_array<int>(i32, {2, 2}, {0, 1, 2, 3}), number(i64, 1)})[0].shape ==
      std::vector<std::int64_t>{2, 1, 1});
}

TEST_CASE("only the branch that is taken runs, with its requirements and assertions") {
  Builder b("f");
  const Index n = b.dim("n", {.multiple_of = 2});
  const Tensor x = b.input("x", f32, {n});
  const Tensor at = b.input("at", i64, {});
  const Tensors chosen = if_else(
      at >= 0,
      [&] {
        require(n == 4, "it needs four");
        b.assert_that(x != 7, "no sevens");
        return Tensors{generic({1}, [&](Index) { return x(at()); }), x};
      },
      [&] { return Tensors{x, x * 2}; });
  b.output(chosen[0]);
  b.output(chosen[1] + x);
  const Everywhere f(b.finish());
  CHECK(f({floats({7, 2}), number(i64, -1)}) == Arrays{floats({7, 2}), floats({21, 6})});
  CHECK(f({floats({1, 2, 3, 4}), number(i64, 2)}) == Arrays{floats({3}), floats({2, 4, 6, 8})});
  f.check_fails({floats({1, 2, 7, 4}), number(i64, 0)}, "no sevens");
  f.check_fails({floats({1, 2, 3, 4}), number(i64, 4)}, "the index is 4, but the size is 4");
  f.check_fails({floats({1, 2}), number(i64, 0)}, "it needs four: 2 is not 4");
}

TEST_CASE("a branch may contradict what is known around it") {
  Builder b("f");
  const Index n = b.dim("n");
  const Tensor x = b.input("x", f32, {n});
  require(n == 2, "two");
  const auto never = [&] {
    require(n == 3, "three");
    return Tensors{x * 3};
  };
  b.output(if_else(b.input("c", i1, {1}), never, [&] { return Tensors{x}; })[0]);
  const Everywhere f(b.finish());
  CHECK(f({floats({1, 2}), make_array<int>(i1, {1}, {0})}) == Arrays{floats({1, 2})});
  f.check_fails({floats({1, 2}), make_array<int>(i1, {1}, {1})}, "three: 2 is not 3");
}

TEST_CASE("a while loop swaps its state, and lets a size grow") {
  Builder b("fibonacci");
  const Tensor limit = b.input("limit", i64, {});
  const Tensors last = while_loop(
      {zero(i64), fill({}, 1, i64), fill({0}, 0, i64)},
      [&](const Tensors& now) { return now[1] < limit; },
      [&](const Tensors& now) {
        const Index n = now[2].size(0);
        return Tensors{now[1], now[0] + now[1], generic({n + 1}, [&](Index i) {
                         return select(i < n, now[2](i), now[1]());
                       })};
      });
  b.output(last[2]);
  b.output(last[0]);
  const Everywhere f(b.finish());
  CHECK(f({number(i64, 20)}) == Arrays{longs({1, 1, 2, 3, 5, 8, 13}), number(i64, 13)});
  CHECK(f({number(i64, 0)}) == Arrays{longs({}), number(i64, 0)});
}

TEST_CASE("a bad index ends a loop that would otherwise never end") {
  Builder b("walk");
  const Tensor next = b.input("next", i64, {b.dim("n")});
  b.output(while_loop(
      {zero(i64)}, [](const Tensors& at) { return at[0] >= 0; },
      [&](const Tensors& at) { return Tensors{gather(next, at[0], 0)}; })[0]);
  const Everywhere walk(b.finish());
  CHECK(walk({longs({2, -5, 1})}) == Arrays{number(i64, -5)});
  walk.check_fails({longs({1, 9})}, "the index is 9, but the size is 2");
}

TEST_CASE("a loop over a sequence carries its state and stacks its slices") {
  Builder b("recur");
  const Index steps = b.dim("steps");
  const Tensor x = b.input("x", f32, {steps, 2});
  const Tensor w = constant({2, 2}, {0, 1, 2, 0}, f32);
  const Tensors results =
      for_loop(steps, {fill({2}, 0, f32)}, [&](const Index& k, const Tensors& state) {
        const Tensor h = linear(state[0], w) + generic({2}, [&](Index j) { return x(k, j); });
        return Tensors{h, h, state[0], fill({}, k, i64)};
      });
  for (const Tensor& result : results) b.output(result);
  const Everywhere f(b.finish());
  const auto rows = [](const std::vector<float>& values) {
    return make_array(f32, {std::ssize(values) / 2, 2}, values);
  };
  CHECK(f({rows({1, 2, 3, 4, 5, 6})}) == Arrays{floats({11, 16}), rows({1, 2, 5, 6, 11, 16}),
                                                rows({0, 0, 1, 2, 5, 6}), longs({0, 1, 2})});
  CHECK(f({rows({})}) == Arrays{floats({0, 0}), rows({}), rows({}), longs({})});
}

TEST_CASE("the first step sets a size of a stack that the steps compute") {
  Builder b("windows");
  const Tensor widths = b.input("widths", i64, {b.dim("n")});
  b.output(for_loop(widths.size(0), {}, [&](const Index& k, const Tensors&) {
    return Tensors{iota(b.size_from(widths(k))) + k};
  })[0]);
  const Everywhere f(b.finish());
  CHECK(f({longs({2, 2})}) == Arrays{make_array<int>(i64, {2, 2}, {0, 1, 1, 2})});
  CHECK(f({longs({})})[0].shape == std::vector<std::int64_t>{0, 0});
  f.check_fails({longs({2, 3})}, "step 1 of a loop");
}

TEST_CASE("loops nest, and update their state in place without touching its first value") {
  Builder b("f");
  const Index n = b.dim("n");
  const Tensor x = b.input("x", i64, {n});
  const Tensor first = x + 1;
  const auto add_at = [](const Tensor& t, const Index& at, const Index& amount) {
    return scatter(
        t, {1}, [&](Index) { return std::vector<Scalar>{at}; },
        [&](Scalar old, Index) { return old + amount; });
  };
  const Tensors results = for_loop(n, {first}, [&](const Index& i, const Tensors& outer) {
    const Tensors inner = for_loop(i + 1, outer, [&](const Index& j, const Tensors& state) {
      return if_else(
          fill({}, j % 2 == 0, i1), [&] { return Tensors{add_at(state[0], j, i)}; },
          [&] { return state; });
    });
    return Tensors{add_at(inner[0], 0, 100), outer[0]};
  });
  for (const Tensor& result : {results[0], results[1], first}) b.output(result);
  CHECK(Everywhere(b.finish())({longs({0, 0, 0})}) ==
        Arrays{longs({304, 1, 3}), make_array<int>(i64, {3, 3}, {1, 1, 1, 101, 1, 1, 202, 1, 1}),
               longs({1, 1, 1})});
}

TEST_CASE("a flow updates an input in place, and can still return its old value") {
  Builder b("f");
  const Tensor x = b.input("x", f32, {2});
  b.output_in_place(
      x, for_loop(3, {x}, [](const Index&, const Tensors& s) { return Tensors{s[0] * 2}; })[0]);
  b.output(x);
  CHECK(Everywhere(b.finish())({floats({1, 2})}) == Arrays{floats({8, 16}), floats({1, 2})});
}

TEST_CASE("a loop of constants belongs to the builder that is open") {
  Builder b("f");
  b.output(for_loop(4, {zero(i64)},
                    [](const Index& k, const Tensors& s) { return Tensors{s[0] + k}; })[0]);
  CHECK(Everywhere(b.finish())({}) == Arrays{number(i64, 6)});
}

TEST_CASE("the builder refuses branches and loops that do not fit, and can go on") {
  Builder b("f");
  const Tensor c = b.input("c", i1, {});
  const Tensor x = b.input("x", f32, {3});
  const auto same = [&] { return Tensors{x}; };
  CHECK_THROWS_WITH(if_else(c, same, [&] { return Tensors{c}; }),
                    has("tensor 0 must keep its type f32 and its rank 1"));
  CHECK_THROWS_WITH(if_else(c, same, [] { return Tensors(); }),
                    has("one branch gives 1 tensors, but the other 0"));
  CHECK_THROWS_WITH(if_else(x > 0, same, same), has("must have one element"));
  CHECK_THROWS_WITH(for_loop(2, {x}, [](const Index&, const Tensors&) { return Tensors(); }),
                    has("the state has 1 tensors, but the step gives 0"));
  CHECK_THROWS_WITH(if_else(c, same, [&] { return b.output(x), same(); }),
                    has("cannot stand in a branch"));
  CHECK_THROWS_WITH(b.size_from(x), has("a size is one integer, but got f32[3]"));
  Tensor escaped;
  b.output(if_else(c, same, [&] { return Tensors{escaped = x + 1}; })[0]);
  CHECK_THROWS_WITH(escaped * 2, has("used outside the branch or the loop"));
  CHECK(Everywhere(b.finish())({number(i1, 0), floats({1, 2, 3})}) == Arrays{floats({2, 3, 4})});
}

TEST_CASE("the verifier refuses a flow that does not fit") {
  const auto [body, message] = GENERATE(table<std::string, std::string>({
      {"%y = if %x { %x } else { %x }", "its condition must be i1[]"},
      {"%y = if %c { %x } else { %w }", "a size that differs needs a name in 'sizes'"},
      {"%y = if %c sizes (S, T) -> f32[S] { %x } else { %w }", "no result has T as a whole size"},
      {"%y = if %c sizes (S) -> f32[S + 1] { %x } else { %w }", "what it yields must be"},
      {"%y = if %c sizes (S) -> f32[S] { fill f32[S] 0 } else { %w }", "S is not defined where"},
      {"%y = if %c { size K = %c\n fill f32[K] 0 } else { size K = %c\n fill f32[K] 0 }",
       "what it yields must be"},
      {"%y = while carry (%s = %x) { %s } do { %s }", "its condition must be i1[]"},
      {"%y = while carry (%s = %x) { %c } do { %w }", "what it yields must be f32[N]"},
      {"%y = while carry (%s) { %c } do { %s }", "needs a first value"},
      {"%y = for (k < N) { fill f32[k] 0 }", "k is not defined where"},
      {"%y = for (k < N) carry (%s = %x) {}", "what it yields must be"},
      {"%t = generic () { %x[0] }\n size K = %t", "integers of rank 0, not f32[]"},
      {"%y = sort %x, %w by (%p, %q, %r, %s) { olt(%p, %r) }", "must have one shape"},
      {"%y = sort %x by (%p) { olt(%p, %p) }", "its carried values must be"},
      {"%y = sort %x by (%p, %q) { olt(%p, %x[0]) }", "cannot read a tensor"},
      {"%y = sort %w first 4 by (%p, %q) { olt(%p, %q) }", "cannot give 4 of 3 elements"},
      {"%y = sort %c by (%p, %q) { %p }", "rank 1 or more"},
  }));
  CAPTURE(body);
  CHECK_THROWS_WITH(parse_one("func @f(%c: i1, %x: f32[N], %w: f32[3]) {\n" + body + "\nreturn }"),
                    has(message));
}

}  // namespace
}  // namespace kiln::test
