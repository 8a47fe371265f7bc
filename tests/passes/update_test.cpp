// Scans, scatters, and results that alias a parameter.
#include <fmt/core.h>

#include <algorithm>

#include "harness.h"
#include "ir/print.h"

namespace kiln::test {
namespace {

using ir::Opcode;

// The kernels of `text`, which must give what it gives.
ir::Function checked_kernels(std::string_view text, const std::vector<Sizes>& cases) {
  const ir::Function before = parse_one(text);
  check_round_trip(before);
  ir::Function after = lowered(before);
  INFO(ir::print(after));
  for (const Sizes& sizes : cases) {
    const std::vector<interp::Array> arguments = random_arguments(before, sizes);
    REQUIRE(interp::interpret(after, arguments) == interp::interpret(before, arguments));
  }
  return after;
}

// Whether the work of any kernel, or the size of a temporary, depends on the dimension.
bool grows_with(const ir::Function& function, std::string_view name) {
  bool grows = false;
  const auto look = [&](const ir::Expr& size) {
    size.for_each_value([&](ir::Val value) { grows |= value->name == name; });
  };
  for (const ir::Op* kernel : find_ops(function, Opcode::kernel)) look(kernel->indices[0]);
  for (const ir::Val buffer : temporaries(function))
    std::ranges::for_each(buffer->type.shape, look);
  return grows;
}

TEST_CASE("a scatter runs in order, and skips a place that is out of range") {
  const ir::Function function = parse_one(R"(
    func @f(%x: i32[4], %at: i64[5]) -> i32[4] {
      %y = scatter %x (k < 5) at [%at[k]] else skip carry (%old) { %old * 10 + itrunc<i32>(k) }
      return %y
    })");
  const std::vector arguments{make_array<int>(i32, {4}, {1, 2, 3, 4}),
                              make_array<int>(i64, {5}, {2, -1, 2, 4, 0})};
  for (const ir::Function& form : {function, lowered(function)})
    CHECK(values_of<int>(interp::interpret(form, arguments)[0]) == std::vector{14, 2, 302, 4});
}

TEST_CASE("a scan keeps each step, along any axis") {
  const ir::Function function = parse_one(R"(
    func @f(%x: i32[3, 2]) -> i32[3, 2] {
      %y = scan (j < 2; i < 3) axis 0 carry (%a = itrunc<i32>(j)) { %a * 2 + %x[i, j] }
      return %y
    })");
  const std::vector arguments{make_array<int>(i32, {3, 2}, {1, 2, 3, 4, 5, 6})};
  for (const ir::Function& form : {function, lowered(function)})
    CHECK(values_of<int>(interp::interpret(form, arguments)[0]) ==
          std::vector{1, 4, 5, 12, 15, 30});
}

TEST_CASE("a scan shares a kernel with its producer and its consumer") {
  const ir::Function kernels = checked_kernels(R"(
    func @f(%x: f32[M, N]) -> f32[M, N] {
      %t = generic (i < M, j < N) { %x[i, j] * 2 }
      %s = scan (j < N; i < M) axis 0 carry (%a = f32(0)) { %a + %t[i, j] }
      %y = generic (i < M, j < N) { %s[i, j] - %x[i, j] }
      return %y
    })",
                                               {{{"M", 5}, {"N", 37}}, {{"M", 0}, {"N", 3}}});
  CHECK(count_ops(kernels, Opcode::kernel) == 1);
  CHECK(most_lanes(kernels) > 1);
}

TEST_CASE("appending to a cache and reading it takes no work that grows with the cache") {
  const ir::Function kernels = checked_kernels(
      R"(
    func @f(%cache: f32[2, C, 16], %new: f32[2, T, 16], %at: i64)
        -> (f32[2, C, 16] alias %cache, f32[2, 16], f32[2, 16]) {
      size P = %at[0]
      require 0 <= P
      require P + T <= C
      %next = scatter %cache (h < 2, t < T, d < 16) at [h, P + t, d] { %new[h, t, d] }
      %sum = reduce add (h < 2, d < 16; t < P + T) from f32(0) { %next[h, t, d] }
      %old = generic (h < 2, d < 16) { %cache[h, P, d; else 0] }
      %change = generic (h < 2, d < 16) { %sum[h, d] - %old[h, d] }
      return %next, %sum, %change
    })",
      {{{"C", 9}, {"T", 1}, {"P", 8}},
       {{"C", 9}, {"T", 5}, {"P", 2}},
       {{"C", 0}, {"T", 0}, {"P", 0}}});
  CHECK_FALSE(grows_with(kernels, "C"));
  CHECK(most_lanes(kernels) > 1);
}

TEST_CASE("the rows of a scatter run in order, and its columns in lanes") {
  const ir::Function kernels = checked_kernels(R"(
    func @f(%table: f32[V, D], %ids: i64[N], %rows: f32[N, D]) -> f32[V, D] alias %table {
      %y = scatter %table (n < N, d < D) at [%ids[n], d] else skip carry (%old) { %old * 2 + %rows[n, d] }
      return %y
    })",
                                               {{{"V", 5}, {"D", 35}, {"N", 12}}});
  CHECK(count_ops(kernels, Opcode::kernel) == 1);
  CHECK(most_lanes(kernels) > 1);
  CHECK_FALSE(grows_with(kernels, "V"));
}

TEST_CASE("place-updates copies only what is still needed") {
  const auto [body, groups] = GENERATE(table<std::string, int>({
      {"%y = generic (i < N) { %w[i] }\n%z = generic (i < N) { %w[i] * 2 }", 1},
      {"%y = generic (i < N) { %x[i] + %w[i] }\n%z = generic (i < N) { %y[i] * 2 }", 1},
      {"%y = generic (i < N) { %x[N - 1 - i] }\n%z = generic (i < N) { %y[i] * 2 }", 2},
      {"%y = scatter %x () at [1] { f32(9) }\n%z = generic (i < N) { %x[i] * 2 }", 2},
      {"%y = scatter %x () at [1] { f32(9) }\n%z = generic (i < N) { %x[i] - %y[i] }", 3},
      {"%y = scatter %x (i < N) at [i + 1] { %x[i] }\n%z = generic (i < N) { %y[i] }", 3},
      {"%y = scatter %w () at [1] { f32(9) }\n%z = generic (i < N) { %y[i] }", 3},
  }));
  const std::string text = fmt::format(
      "func @f(%x: f32[N], %w: f32[N]) -> (f32[N] alias %x, f32[N]) {{\n{}\nreturn %y, %z\n}}",
      body);
  CAPTURE(text);
  const int count = count_ops(checked("place-updates", text), Opcode::group);
  CHECK(count == groups);
  checked_kernels(text, {{{"N", 0}}, {{"N", 1}}, {{"N", 70}}});
}

TEST_CASE("two parameters can trade places") {
  checked_kernels(R"(
    func @f(%a: i32[N], %b: i32[N]) -> (i32[N] alias %a, i32[N] alias %b) {
      return %b, %a
    })",
                  {{{"N", 41}}});
}

TEST_CASE("a product can be added to the memory that it replaces") {
  checked_kernels(R"(
    func @f(%c: f32[13, 17], %a: f32[13, K], %b: f32[K, 17]) -> f32[13, 17] alias %c {
      %p = reduce add (m < 13, n < 17; k < K) from f32(0) { %a[m, k] * %b[k, n] }
      %y = generic (m < 13, n < 17) { %c[m, n] + %p[m, n] }
      return %y
    })",
                  {{{"K", 1100}}});
}

TEST_CASE("a wrong alias, scan or scatter is refused") {
  const auto [rest, message] = GENERATE(table<std::string, std::string>({
      {"f32[2] alias %x {\n%y = fill f32[2] 0\nreturn %y", "so it must be f32[N], not f32[2]"},
      {"(f32[N] alias %x, f32[N] alias %x) {\nreturn %x, %x", "several results alias"},
      {"f32[N] {\n%y = scatter %x () at [0, 1] { f32(1) }\nreturn %y", "subscripts"},
      {"f32[N] {\n%y = scatter %x () at [0] { i32(1) }\nreturn %y", "what it yields"},
      {"f32[N] {\n%y = scan (; i < N) axis 1 carry (%a = f32(0)) { %a }\nreturn %y",
       "no such axis"},
  }));
  CHECK_THROWS_WITH(parse_one("func @f(%x: f32[N]) -> " + rest + "\n}"), has(message));
}

}  // namespace
}  // namespace kiln::test
