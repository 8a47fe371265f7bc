#include <limits>

#include "support/programs.h"

using namespace kiln;
using namespace kiln::test;
using interp::Array;

namespace {

using Floats = std::vector<float>;
using Integers = std::vector<std::int64_t>;

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

std::vector<Array> run(std::string_view text, const std::vector<Array>& arguments) {
  return interp::interpret(parse_one(text), arguments);
}

void check_error(std::string_view text, const std::vector<Array>& arguments, Error::Kind kind,
                 const std::string& message) {
  const ir::Function function = parse_one(text);
  try {
    interp::interpret(function, arguments);
    FAIL("no error, where one should say: " << message);
  } catch (const Error& error) {
    CHECK(error.kind() == kind);
    CHECK_THAT(error.what(), has(message));
  }
}

Array matrix() { return make_array<float>(f32, {2, 3}, {1, 2, 3, 4, 5, 6}); }
Array integer(std::int64_t value) { return make_array<std::int64_t>(i64, {}, {value}); }

}  // namespace

TEST_CASE("a read that is out of range in any dimension gives zero") {
  const auto results = run(R"(
    func @f(%x: f32[M, N], %at: i64[K]) -> (f32[N, M], f32[K]) {
      %shifted = generic (j < N, i < M) { %x[i, j + 1] }
      %gathered = generic (k < K) { %x[1, %at[k]; else 0] }
      return %shifted, %gathered
    })",
                           {matrix(), make_array<int>(i64, {4}, {2, -1, 3, 0})});
  CHECK(results[0] == make_array<float>(f32, {3, 2}, {2, 5, 3, 6, 0, 0}));
  CHECK(values_of<float>(results[1]) == Floats{6, 0, 0, 4});
}

TEST_CASE("a reduction counts its initial value once, even when it is empty") {
  const auto results = run(R"(
    func @f(%x: f32[M, N]) -> (f32[M], f32[], f32[M]) {
      %triangle = reduce add (i < M; j < 2*i) from f32(100) { %x[i, j] }
      %all = reduce mul (; i < M, j < N) from f32(2) { %x[i, j] }
      %none = reduce maximum (i < M; j < 1099511627776, k < N - 5) from %x[i, 0] { f32(99) }
      return %triangle, %all, %none
    })",
                           {matrix()});
  CHECK(values_of<float>(results[0]) == Floats{100, 109});
  CHECK(values_of<float>(results[1]) == Floats{1440});
  CHECK(values_of<float>(results[2]) == Floats{1, 4});
}

TEST_CASE("a reduce sums small floats in f32, and a fold rounds at each step") {
  const auto results = run(R"(
    func @f() -> (bf16[], bf16[], bf16[]) {
      %sum = reduce add (; i < 1000) from bf16(0) { bf16(1) }
      %fused = reduce fma (; i < 1000) from bf16(0) { bf16(1) }
      %stuck = fold (; i < 1000) carry (%s = bf16(0)) { %s + 1 }
      return %sum, %fused, %stuck
    })",
                           {});
  CHECK(values_of<float>(results[0]) == Floats{1000});
  CHECK(results[1] == results[0]);
  CHECK(values_of<float>(results[2]) == Floats{256});
}

TEST_CASE("an arg-combiner keeps the first of equals and never a NaN") {
  const auto results = run(R"(
    func @f(%x: f32[M, N]) -> (f32[M], i64[M]) {
      %best, %at = reduce ogt (i < M; j < N) from f32(0) { %x[i, j] }
      return %best, %at
    })",
                           {make_array<float>(f32, {3, 3}, {1, 7, 7, kNaN, 2, kNaN, 0, -1, kNaN})});
  CHECK(values_of<float>(results[0]) == Floats{7, 2, 0});
  CHECK(values_of<std::int64_t>(results[1]) == Integers{1, 1, -1});
}

TEST_CASE("a fold runs its last loop fastest, and updates its values together") {
  const auto results = run(R"(
    func @f(%x: f32[M, N]) -> (f32[], i64[], i64[]) {
      %digits = fold (; i < M, j < N) carry (%d = f32(0)) { %d * 10 + %x[i, j] }
      %a, %b = fold (; i < 3) carry (%p = i64(1), %q = i64(2)) { %q, %p }
      return %digits, %a, %b
    })",
                           {matrix()});
  CHECK(values_of<float>(results[0]) == Floats{123456});
  CHECK(results[1] == integer(2));
  CHECK(results[2] == integer(1));
}

TEST_CASE("bodies may loop and branch") {
  const auto results = run(R"(
    func @f() -> (i64[6], i64[]) {
      %y = generic (i < 6) {
        %sum = for (1 <= j < i) step 2 carry (%s = i64(0)) { %s + j }
        if eq(i, 3) else (%sum) { i64(-1) }
      }
      %trips = generic () {
        for (9223372036854775800 <= j < 9223372036854775807) step 5 carry (%n = i64(0)) { %n + 1 }
      }
      return %y, %trips
    })",
                           {});
  CHECK(values_of<std::int64_t>(results[0]) == Integers{0, 0, 1, -1, 4, 4});
  CHECK(results[1] == integer(2));
}

TEST_CASE("groups, constants and arguments can all be results") {
  const auto results = run(R"(
    func @f(%x: f32[M, N]) -> (f32[M, N], f32[M, N], f32[M, N], i8[2]) {
      %table = dense i8[2] [255, 3]
      %y = group {
        %sum = reduce add (i < M; j < N) axes [0] from f32(0) { %x[i, j] }
        %rest = generic (i < M, j < N) axes [0] { %sum[i] - %x[i, j] }
        yield %rest
      }
      return %y, %y, %x, %table
    })",
                           {matrix()});
  CHECK(values_of<float>(results[0]) == Floats{5, 4, 3, 11, 10, 9});
  CHECK(results[1] == results[0]);
  CHECK(results[2] == matrix());
  CHECK(values_of<int>(results[3]) == std::vector{-1, 3});
}

TEST_CASE("sizes come from integer elements") {
  const ir::Function function = parse_one(R"(
    func @f(%n: i8[2], %flag: i1) -> i64[F - K] {
      size F = %flag[0]
      size K = %n[F]
      %y = generic (i < F - K) { i }
      return %y
    })");
  const auto results =
      interp::interpret(function, random_arguments(function, {{"F", 1}, {"K", -2}}));
  CHECK(values_of<std::int64_t>(results[0]) == Integers{0, 1, 2});
}

TEST_CASE("arguments must fit the signature and the requirements") {
  const std::string_view text = R"(
    func @f(%x: f32[M, N], %w: f32[N]) {
      require N multiple_of 2 "pairs"
      return
    })";
  const auto refused = [&](const std::vector<Array>& arguments, const std::string& message) {
    check_error(text, arguments, Error::Kind::argument, message);
  };
  refused({matrix()}, "f: takes 2 arguments, but got 1");
  refused({matrix(), matrix()}, "'w' is f32[2, 3], but must be f32[N]");
  refused({matrix(), make_array<int>(i32, {3}, {1, 2, 3})}, "'w' is i32[3], but must be f32[N]");
  refused({matrix(), make_array<float>(f32, {3}, {1})}, "'w' is f32[3], but holds 4 bytes");
  refused({matrix(), make_array<float>(f32, {1}, {1})},
          "axis 0 of 'w' has size 1, but must be N = 3 (set by axis 1 of 'x')");
  refused({matrix(), make_array<float>(f32, {3}, {1, 2, 3})},
          "test.kiln:3:7: f: pairs: 3 is not a multiple of 2");
}

TEST_CASE("a size that is read from outside its parameter is zero") {
  const auto results = run(
      "func @f(%n: i64) -> f32[K] { size K = %n[1] %y = fill f32[K] 0 return %y }", {integer(3)});
  CHECK(results[0].shape == Integers{0});
}

TEST_CASE("a size that is negative or impossible ends the call") {
  const std::string_view text = "func @f(%n: i64) { size K = %n[0] %y = fill f32[K] 0 return }";
  check_error(text, {integer(-1)}, Error::Kind::argument, "f32[-1] has a negative size");
  check_error(text, {integer(1LL << 55)}, Error::Kind::resource, "cannot allocate");
  check_error(text, {integer(1LL << 62)}, Error::Kind::resource, "too large");
}

TEST_CASE("an empty tensor costs nothing, whatever its other sizes") {
  const auto results =
      run("func @f(%n: i64) -> f32[K, 0] { size K = %n[0] %y = fill f32[K, 0] 0 return %y }",
          {integer(1LL << 62)});
  CHECK(results[0].shape == Integers{1LL << 62, 0});
}

TEST_CASE("a failed assertion carries its message") {
  const std::string_view text = R"(func @f(%ok: i1) { assert %ok "not ok" return })";
  CHECK(run(text, {make_array<int>(i1, {}, {1})}).empty());
  check_error(text, {make_array<int>(i1, {}, {0})}, Error::Kind::assertion, "1:20: not ok");
}

TEST_CASE("arrays compare by their bits, except for NaNs") {
  const auto one = [](float value) { return make_array<float>(f32, {}, {value}); };
  CHECK(one(kNaN) == one(-kNaN));
  CHECK_FALSE(one(0.0F) == one(-0.0F));
  CHECK_FALSE(one(1) == make_array<float>(f32, {1}, {1}));
}
