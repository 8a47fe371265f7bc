// Results that the default numerics must not spoil, on every kind of target.
#include <fmt/core.h>

#include <cmath>
#include <utility>

#include "check/stages.h"
#include "harness.h"
#include "ir/print.h"

namespace kiln::test {
namespace {

using Arrays = std::vector<interp::Array>;
using Numbers = std::vector<double>;

Numbers run(const std::string& text, const std::string& target, const Arrays& arguments,
            bool strict_fp = false) {
  const Module module = compile(Program::parse(text), {.target = target, .strict_fp = strict_fp});
  return values_of<double>(checking::call(module.function("f"), arguments)[0]);
}

interp::Array repeated(DType type, std::int64_t count, double value) {
  return make_array(type, {count}, Numbers(count, value));
}

TEST_CASE("elementwise arithmetic rounds as it is written") {
  const std::string target = GENERATE(from_range(kEveryTarget));
  CAPTURE(target);
  const auto each = [&](const char* body, float x, float s) {
    return run(fmt::format(R"(
      func @f(%x: f32[N], %same: f32[N], %square: f32[N], %s: f32) -> f32[N] {{
        %y = generic (i < N) {{ {} }}
        return %y
      }})",
                           body),
               target,
               {repeated(f32, 70, x), repeated(f32, 70, x), repeated(f32, 70, x * x),
                make_array<float>(f32, {}, {s})});
  };
  CHECK(each("%x[i] * %s - %same[i] * %s", 1e30F, 0.3F) == Numbers(70, 0));
  CHECK(each("sqrt(%square[i] - %x[i] * %x[i])", 0.1F, 0) == Numbers(70, 0));
  CHECK(each("%x[i] / %s", 41, 41) == Numbers(70, 1));
  CHECK(each("%x[i] / 41", 41, 0) == Numbers(70, 1));
  CHECK(each("fma(%x[i], %x[i], -%square[i])", 0.1F, 0) ==
        Numbers(70, std::fma(0.1F, 0.1F, -(0.1F * 0.1F))));
}

std::string running_sum(const char* type, const char* step = "%s + %x[j]") {
  return fmt::format(R"(
    func @f(%x: {0}[N]) -> {0}[N] {{
      %y = scan (; j < N) carry (%s = {0}(0)) {{ {1} }}
      return %y
    }})",
                     type, step);
}

std::string histogram(const char* type, const char* result = "") {
  return fmt::format(R"(
    func @f(%bins: {0}[3], %x: {0}[N]) -> {0}[3] {1} {{
      %y = scatter %bins (k < N) at [min(k, 1)] carry (%old) {{ %old + %x[k] }}
      return %y
    }})",
                     type, result);
}

TEST_CASE("running sums and scatters of small floats do not stall") {
  const std::string target = GENERATE(from_range(kEveryTarget));
  CAPTURE(target);
  const auto ones = repeated(bf16, 1025, 1);
  const auto last = [&](const char* step) {
    return run(running_sum("bf16", step), target, {ones}).back();
  };
  CHECK(last("%s + %x[j]") == 1024);
  CHECK(last("%s - %x[j]") == -1024);
  CHECK(last("select(eq(j, 513), %x[j], %x[j] + %s)") == 512);
  CHECK(last("%s * 0.5 * 2 + %x[j]") == 256);  // no sum, so each step rounds
  CHECK(run(running_sum("bf16"), target, {ones}, /*strict_fp=*/true).back() == 256);

  const Arrays counted{repeated(bf16, 3, 0), ones};
  CHECK(run(histogram("bf16"), target, counted) == Numbers{1, 1024, 0});
  CHECK(run(histogram("bf16", "alias %bins"), target, counted) == Numbers{1, 1024, 0});
  CHECK(run(histogram("bf16"), target, counted, /*strict_fp=*/true) == Numbers{1, 256, 0});
}

TEST_CASE("long sums of f32 do not drift") {
  const std::string target = GENERATE(from_range(kEveryTarget));
  CAPTURE(target);
  const std::int64_t count = target == "cpu" ? 2'000'000 : 100'000;
  const auto tenths = repeated(f32, count, 0.1);
  const auto near_total = Catch::Matchers::WithinRel(0.1 * static_cast<double>(count), 2e-5);
  CHECK_THAT(run(running_sum("f32"), target, {tenths}).back(), near_total);
  CHECK_THAT(run(histogram("f32"), target, {repeated(f32, 3, 0), tenths})[1], near_total);
  CHECK_THAT(run("func @f(%x: f32[N]) -> f32[] { %y = reduce add (; j < N) from f32(0) { %x[j] }\n"
                 "return %y }",
                 target, {tenths})[0],
             near_total);
}

TEST_CASE("widen-sums widens only what may collide, and may be long") {
  const auto carried = [](const char* type, const char* op) {
    const ir::Function after =
        checked("widen-sums",
                fmt::format("func @f(%x: {0}[N, 9], %ids: i64[N]) -> {0}[N, 9] {{\n%y = {1}\n"
                            "return %y }}",
                            type, op),
                {{{"N", 8}}});
    for (const ir::Op* nest : after.body.ops) {
      if (!nest->body().args.empty()) return nest->body().args[0]->element();
    }
    return i1;
  };
  CHECK(carried("f16", "scan (i < N; j < 9) carry (%s = f16(0)) { %s + %x[i, j] }") == f32);
  CHECK(carried("f32", "scan (i < N; j < 9) carry (%s = f32(0)) { %s + %x[i, j] }") == f32);
  CHECK(carried("f32", "scan (j < 9; i < N) axis 0 carry (%s = f32(0)) { %s + %x[i, j] }") == f64);
  CHECK(carried("f32", "scan (j < 9; i < N) axis 0 carry (%s = f32(0)) { %x[i, j] - %s }") == f32);
  CHECK(carried("f16", "scatter %x (j < 9) at [%ids[0], j] carry (%old) { %old + 1 }") == f16);
  CHECK(carried("f16", "scatter %x (k < 2, j < 9) at [%ids[k], j] carry (%old) { %old + 1 }") ==
        f32);
  CHECK(carried("f16", "scatter %x (k < 2, j < 9) at [%ids[k], j] { f16(1) }") == f16);
}

TEST_CASE("what a masked key or value holds never reaches an attention's result") {
  const std::string target = GENERATE(from_range(kEveryTarget));
  const DType type = GENERATE(f32, f16, bf16);
  CAPTURE(target, name_of(type));
  const Module module = compile(Program::parse(fmt::format(R"(
    func @f(%q: {0}[M, 16], %k: {0}[K, 16], %v: {0}[K, 16], %keeps: i1[K]) -> f32[M, 16] {{
      %y = attention (i < M, n < 16; j < K) from f32(0) {{
        %dot = lanes (d < 16) add from f32(0) {{ fcast<f32>(%q[i, d]) * fcast<f32>(%k[j, d]) }}
        yield select(and(%keeps[j], sle(j, i + K - M)), %dot * 0.05, f32(-inf)), fcast<f32>(%v[j, n])
      }}
      return %y
    }})",
                                                           name_of(type))),
                                {.target = target});
  // Few queries and many; keys in one part and in several.
  for (const auto& [queries, keys] : {std::pair(2, 70), std::pair(20, 70), std::pair(1, 1100)}) {
    CAPTURE(queries, keys);
    const auto matrix = [&](int rows, double hidden) {
      Numbers values(rows * 16L);
      for (int at = 0; at < rows * 16; ++at)
        values[at] = at / 16 % 5 == 3 ? hidden : at * 7 % 11 - 5;
      return make_array(type, {rows, 16}, values);
    };
    std::vector<int> keeps(keys);
    for (int key = 0; key < keys; ++key) keeps[key] = key % 5 == 3 ? 0 : 1;
    const auto attend = [&](const interp::Array& k, const interp::Array& v) {
      const Arrays arguments{matrix(queries, 1), k, v, make_array(i1, {keys}, keeps)};
      return values_of<double>(checking::call(module.function("f"), arguments)[0]);
    };
    const Numbers clean = attend(matrix(keys, 0), matrix(keys, 0));
    const auto is_clean = Catch::Matchers::Approx(clean).margin(type == f32 ? 1e-5 : 0.03);
    CHECK_THAT(attend(matrix(keys, NAN), matrix(keys, NAN)), is_clean);
    CHECK_THAT(attend(matrix(keys, INFINITY), matrix(keys, -INFINITY)), is_clean);

    // Only the last query sees the last key, whose NaN must spoil that one element.
    Numbers values = values_of<double>(matrix(keys, NAN));
    values.back() = NAN;
    Numbers spoiled = attend(matrix(keys, 0), make_array(type, {keys, 16}, values));
    CHECK(std::isnan(std::exchange(spoiled.back(), clean.back())));
    CHECK_THAT(spoiled, is_clean);
  }
}

TEST_CASE("widen-sums leaves alone an integer that a scan carries beside its sum") {
  const ir::Function after = checked("widen-sums", R"(
    func @f(%x: f16[20]) -> (f16[20], i8[20]) {
      %sums, %counts = scan (; i < 20) carry (%s = f16(0), %n = i8(0)) { %s + %x[i], %n + 1 }
      return %sums, %counts
    })");
  CHECK_THAT(ir::print(after), has("%s = f32(0), %n = i8(0)"));
}

}  // namespace
}  // namespace kiln::test
