#include "ir/builder.h"

#include <fmt/core.h>

#include "ir/print.h"
#include "ir/rewriter.h"
#include "ir/verify.h"
#include "support/programs.h"

using namespace kiln;
using namespace kiln::ir;
using namespace kiln::test;

namespace {

// The parser keeps ops as written, so copying a function shows what the builder does to them.
Function rebuilt(const std::string& text) {
  const Function original = parse_one(text);
  Builder builder(original);
  Function copy = Rewriter(builder).run(original);
  verify(copy, level_of(original));
  check_round_trip(copy);
  const auto arguments = random_arguments(original, {{"N", 5}});
  CHECK(interp::interpret(copy, arguments) == interp::interpret(original, arguments));
  return copy;
}

}  // namespace

TEST_CASE("the builder applies only exact rewrites") {
  const auto [before, after] = GENERATE(table<std::string, std::string>({
      {"%x[i] * (f32(2) + 3)", "%x[i] * f32(5)"},
      {"2 * %x[i]", "%x[i] * f32(2)"},
      {"%x[i] * 1 + -0.0", "%x[i]"},
      {"%x[i] + 0", "%x[i] + f32(0)"},
      {"%x[i] * 0", "%x[i] * f32(0)"},
      {"%x[i] / 4", "%x[i] * f32(0.25)"},
      {"%x[i] / 3", "%x[i] / f32(3)"},
      {"exp(f32(1))", "exp(f32(1))"},
      {"select(slt(i, 0), %x[0], %x[i])", "%x[i]"},
      {"fcast<f32>(fcast<f16>(%x[i]))", "fcast<f32>(fcast<f16>(%x[i]))"},
      {"bitcast<f32>(bitcast<i32>(%x[i]))", "%x[i]"},
      {"%at = i * 2 + 1\n %x[%at]", "%x[2*i + 1]"},
      {"%x[(4*i + 3) / 4]", "%x[i]"},
  }));
  const Function function = rebuilt(fmt::format(
      "func @f(%x: f32[N]) -> f32[N] {{ %y = generic (i < N) {{ {} }} return %y }}", before));
  CHECK_THAT(print(function), has("{ " + after + " }"));
}

TEST_CASE("a position that floats compute without rounding becomes an index") {
  const auto [position, is_exact] = GENERATE(table<std::string, bool>({
      {"minimum(maximum(floor(sitofp<f32>(i) * 0.5), f32(0)), f32(30))", true},
      {"(sitofp<f32>(i) + 0.5) / 4", true},
      {"floor((sitofp<f64>(i) + 0.5) * 0.25 - 0.5)", true},
      {"maximum(sitofp<f32>(i) * -1.5 + 40.25, f32(0))", true},
      {"sitofp<f32>(i + 16777116)", true},
      {"sitofp<f32>(i + 16777200)", false},        // rounded at once
      {"sitofp<f32>(i + 9000000) * 1.5", false},   // rounded in the product
      {"sitofp<f32>(i + 9000000) + 0.5", false},   // rounded in the sum
      {"sitofp<f32>(i) * 0.33333334", false},      // not a short fraction
      {"sitofp<f32>(i) * 0.5 - 7", false},         // truncated from below zero
      {"sitofp<bf16>(i + 300)", false},            // too few digits
      {"sitofp<f32>(index(i * N)) * 0.5", false},  // of unknown size
  }));
  const Function function =
      rebuilt(fmt::format("func @f(%x: f32[N]) -> i64[100] {{ %y = generic (i < 100) {{ "
                          "fptosi<i64>({}) }} return %y }}",
                          position));
  INFO(position);
  CHECK(count_ops(function, Opcode::fptosi) == (is_exact ? 0 : 1));
}

TEST_CASE("the builder merges equal ops and drops dead ones, but no assertion") {
  const Function function = rebuilt(R"(
    func @f(%x: f32[N], %y: f32[N]) -> f32[N] {
      %unused = generic (i < N) { sin(%x[i]) }
      %ok = fill i1[] true
      assert %ok "kept"
      %z = generic (i < N) { %x[i] * %y[i] - %y[i] * %x[i] }
      return %z
    })");
  CHECK(count_ops(function, Opcode::mul) == 1);
  CHECK(count_ops(function, Opcode::read) == 2);
  CHECK(count_ops(function, Opcode::sin) == 0);
  CHECK(count_ops(function, Opcode::assertion) == 1);
}

TEST_CASE("the builder hoists arithmetic out of loops, but not loads") {
  const Function function = rebuilt(R"(
    func @f(%x: f32[N]) -> f32[N] {
      %y = alloc f32[N]
      kernel (t < 1) {
        %first = load %x[0]
        for (i < N) {
          %again = load %x[1]
          %scale = exp(%first)
          store %y[i] = %scale * %again
        }
      }
      return %y
    })");
  const std::string text = print(function);
  CHECK(text.find("%scale = ") < text.find("for ("));
  CHECK(text.find("%again = ") > text.find("for ("));
}

TEST_CASE("loads merge only once their buffer is frozen") {
  Builder b("f");
  const Val x = b.parameter("x", f32, {4});
  CHECK(b.load(x, 0) != b.load(x, 0));
  b.freeze(x);
  CHECK(b.load(x, 0) == b.load(x, 0));
  CHECK(b.load(x, 0) != b.load(x, 1));
}

TEST_CASE("the builder settles the requirements that it can") {
  Builder b("f");
  const Expr n = b.dimension("N");
  b.require(Relation::at_most, n, n + 1, "known");
  b.require(Relation::multiple_of, n * 8, 4, "known");
  b.require(Relation::at_most, n, 9, "open");
  b.require(Relation::at_most, n, 9, "repeated");
  CHECK(b.function().requirements.size() == 1);
  CHECK_THROWS_WITH(b.require(Relation::equal, 3, 4, "rows"), "rows: 3 is not 4");
}

TEST_CASE("the builder refuses mixed types") {
  Builder b("f");
  CHECK_THROWS_WITH(b.scalar(Opcode::add, {b.real(f32, 1), b.integer(i32, 1)}),
                    has("'add' cannot take f32, i32"));
}
