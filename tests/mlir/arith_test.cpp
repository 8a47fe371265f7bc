#include <cmath>
#include <limits>

#include "mlir/support.h"

namespace kiln::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Applies `op` to tensors %a and %b. In `op`, !in and !out are the operands' and result's types.
Array apply(const std::string& op, const Array& a, const Array& b, DType result) {
  const std::string aliases =
      fmt::format("!in = tensor<?x{}>\n!out = tensor<?x{}>\n", name_of(a.type), name_of(result));
  return run(aliases + function("%a: !in, %b: !in", "!out", op), {a, b})[0];
}

TEST_CASE("integer divisions round in their own directions") {
  const auto [op, want] = GENERATE(table<std::string, Sizes>({
      {"divsi", {3, -3, -3, 3, 4, -42}},
      {"floordivsi", {3, -4, -4, 3, 4, -43}},
      {"ceildivsi", {4, -3, -3, 4, 4, -42}},
      {"ceildivui", {4, 125, 1, 1, 4, 43}},
      {"remsi", {1, -1, 1, -1, 0, -2}},
  }));
  CAPTURE(op);
  CHECK(apply("%r = arith." + op + " %a, %b : !in", integers({6}, {7, -7, 7, -7, 8, -128}, i8),
              integers({6}, {2, 2, -2, -2, 2, 3}, i8), i8) == integers({6}, want, i8));
}

TEST_CASE("all sixteen float predicates") {
  // The answers for less, equal, greater and unordered.
  const auto [predicate, want] = GENERATE(table<std::string, Sizes>({
      {"false", {0, 0, 0, 0}},
      {"oeq", {0, 1, 0, 0}},
      {"ogt", {0, 0, 1, 0}},
      {"oge", {0, 1, 1, 0}},
      {"olt", {1, 0, 0, 0}},
      {"ole", {1, 1, 0, 0}},
      {"one", {1, 0, 1, 0}},
      {"ord", {1, 1, 1, 0}},
      {"ueq", {0, 1, 0, 1}},
      {"ugt", {0, 0, 1, 1}},
      {"uge", {0, 1, 1, 1}},
      {"ult", {1, 0, 0, 1}},
      {"ule", {1, 1, 0, 1}},
      {"une", {1, 0, 1, 1}},
      {"uno", {0, 0, 0, 1}},
      {"true", {1, 1, 1, 1}},
  }));
  CAPTURE(predicate);
  CHECK(apply("%r = arith.cmpf " + predicate + ", %a, %b : !in", floats({4}, {1, 2, 3, kNaN}),
              floats({4}, {2, 2, 2, 2}), i1) == integers({4}, want, i1));
}

TEST_CASE("extended arithmetic gives the bits that do not fit") {
  const Array a = integers({4}, {-1, INT64_MIN, 0x123456789ABCDEF0, -3}, i64);
  const Array b = integers({4}, {-1, INT64_MIN, 0x100000000, 5}, i64);
  CHECK(apply("%low, %r = arith.mului_extended %a, %b : !in", a, b, i64) ==
        integers({4}, {-2, std::int64_t{1} << 62, 0x12345678, 4}, i64));
  CHECK(apply("%low, %r = arith.mulsi_extended %a, %b : !in", a, b, i64) ==
        integers({4}, {0, std::int64_t{1} << 62, 0x12345678, -1}, i64));
  CHECK(apply("%sum, %r = arith.addui_extended %a, %b : !in, !out", a, b, i1) ==
        integers({4}, {1, 1, 0, 1}, i1));
  CHECK(apply("%r, %borrow = arith.subui_extended %b, %a : !in, tensor<?xi1>", a, b, i64) ==
        integers({4}, {0, 0, 0x100000000 - 0x123456789ABCDEF0, 8}, i64));
  CHECK(apply("%difference, %r = arith.subui_extended %b, %a : !in, !out", a, b, i1) ==
        integers({4}, {0, 0, 1, 1}, i1));
  const Array small = integers({2}, {-128, 100}, i8);
  const Array factor = integers({2}, {3, -100}, i8);
  CHECK(apply("%low, %r = arith.mulsi_extended %a, %b : !in", small, factor, i8) ==
        integers({2}, {-2, -40}, i8));
  CHECK(apply("%low, %r = arith.mului_extended %a, %b : !in", small, factor, i8) ==
        integers({2}, {1, 60}, i8));
}

TEST_CASE("floats are classified in their own type") {
  const Array x = floats({6}, {0, 1e-7, 6.2e-5, -65504, -kInfinity, kNaN}, f16);
  const auto test = [&](const std::string& name) {
    return values_of<std::int64_t>(apply("%r = math." + name + " %a : !in", x, x, i1));
  };
  CHECK(test("isnan") == Sizes{0, 0, 0, 0, 0, 1});
  CHECK(test("isinf") == Sizes{0, 0, 0, 0, 1, 0});
  CHECK(test("isfinite") == Sizes{1, 1, 1, 1, 0, 0});
  CHECK(test("isnormal") == Sizes{0, 0, 1, 1, 0, 0});
  const Array no_infinity = floats({2}, {448, kNaN}, f8E4M3FN);
  CHECK(apply("%r = math.isfinite %a : !in", no_infinity, no_infinity, i1) ==
        integers({2}, {1, 0}, i1));
}

TEST_CASE("maximumnumf and minimumnumf ignore a NaN and order the zeros") {
  const Array a = floats({6}, {kNaN, 1, kNaN, -0.0, 0, 2});
  const Array b = floats({6}, {-1, kNaN, kNaN, 0, -0.0, 3});
  CHECK(apply("%r = arith.maximumnumf %a, %b : !in", a, b, f32) ==
        floats({6}, {-1, 1, kNaN, 0, 0, 3}));
  CHECK(apply("%r = arith.minimumnumf %a, %b : !in", a, b, f32) ==
        floats({6}, {-1, 1, kNaN, -0.0, -0.0, 2}));
}

TEST_CASE("flush_denormals keeps the sign, and all that is normal") {
  const auto [type, exponent] = GENERATE(table<DType, int>(
      {{f64, -1022}, {f32, -126}, {bf16, -126}, {f16, -14}, {f8E4M3FN, -6}, {f8E5M2FNUZ, -15}}));
  const double least = std::ldexp(1, exponent);
  const Array x = floats({5}, {least * 0.75, -least / 2, least, -least, kNaN}, type);
  CHECK(apply("%r = arith.flush_denormals %a : !in", x, x, type) ==
        floats({5}, {0, -0.0, least, -least, kNaN}, type));
}

TEST_CASE("convertf goes between floats of one width") {
  const Array x = floats({2}, {257, 259}, f16);
  const std::string op = "%r = arith.convertf %a : !in to !out";
  CHECK(apply(op, x, x, bf16) == floats({2}, {256, 260}, bf16));
  CHECK_THROWS_WITH(apply(op, x, x, f32), has("needs a type as wide as"));
}

TEST_CASE("linalg.elementwise has the functions of the math dialect") {
  const std::string name = GENERATE("sin", "cos", "tan", "asin", "acos", "atan", "asinh", "acosh",
                                    "atanh", "log2", "log10", "log1p");
  const Array x = floats({2}, {0.5, 3});
  CHECK(apply("%r = linalg.elementwise <" + name + "> ins(%a : !in) outs(%b : !in) -> !in", x, x,
              f32) == apply("%r = math." + name + " %a : !in", x, x, f32));
}

TEST_CASE("truncf follows its rounding mode") {
  const double tiny = std::ldexp(1, -24);
  const auto [mode, want] = GENERATE_COPY(table<std::string, std::vector<double>>({
      {"to_nearest_even", {2048, -2048, 2052, kInfinity, 0, 1, -kInfinity, kNaN}},
      {"to_nearest_away", {2050, -2050, 2052, kInfinity, 0, 1, -kInfinity, kNaN}},
      {"toward_zero", {2048, -2048, 2050, 65504, 0, 1, -kInfinity, kNaN}},
      {"upward", {2050, -2048, 2052, kInfinity, tiny, 1, -kInfinity, kNaN}},
      {"downward", {2048, -2050, 2050, 65504, 0, 1, -kInfinity, kNaN}},
  }));
  CAPTURE(mode);
  const Array x = floats({8}, {2049, -2049, 2051, 1e9, 1e-20, 1, -kInfinity, kNaN});
  CHECK(apply("%r = arith.truncf %a " + mode + " : !in to !out", x, x, f16) ==
        floats({8}, want, f16));
}

TEST_CASE("a rounding mode counts in every form of an op") {
  const Array one = floats({1}, {1});
  const Array tiny = floats({1}, {1e-30});
  const Array next = floats({1}, {1 + std::ldexp(1, -23)});
  for (const char* op :
       {"%r = arith.addf %a, %b upward fastmath<fast> : !in",
        "%r = \"arith.addf\"(%a, %b) <{roundingmode = 2 : i32}> : (!in, !in) -> !in",
        "%r = linalg.map { arith.addf {roundingmode = #arith.rounding_mode<upward>} } "
        "ins(%a, %b : !in, !in) outs(%a : !in)"})
    CHECK(apply(op, one, tiny, f32) == next);
  CHECK(apply("%r = arith.addf %a, %b to_nearest_even : !in", one, tiny, f32) == one);
}

TEST_CASE("math ops that kiln spells with others") {
  const Array x = integers({3}, {-5, 5, INT32_MIN});
  CHECK(apply("%r = math.absi %a : !in", x, x, i32) == integers({3}, {5, 5, INT32_MIN}));
  const Array angle = floats({1}, {0});
  CHECK(apply("%sine, %r = math.sincos %a : !in", angle, angle, f32) == floats({1}, {1}));
  CHECK(apply("%low = arith.negf %b : !in\n%r = math.clampf %a to [%low, %b] : !in",
              floats({3}, {-9, 1, 9}), floats({3}, {2, 2, 2}), f32) == floats({3}, {-2, 1, 2}));
}

TEST_CASE("a scalar condition selects between tensors") {
  const std::string text = function("%c: i1, %a: tensor<?xf32>, %b: tensor<?xf32>", "tensor<?xf32>",
                                    "%r = arith.select %c, %a, %b : tensor<?xf32>");
  const Array no = integers({}, {0}, i1);
  CHECK(run(text, {no, floats({2}, {1, 2}), floats({2}, {3, 4})})[0] == floats({2}, {3, 4}));
  CHECK_THROWS_WITH(run(text, {no, floats({2}, {1, 2}), floats({1}, {3})}), has("2 is not 1"));
}

TEST_CASE("the index and affine dialects") {
  const auto value = [](const std::string& ops, std::int64_t n) {
    return values_of<std::int64_t>(
        run(function("%n: index", "index", "%c = index.constant 4\n" + ops), {index(n)})[0])[0];
  };
  CHECK(value("%r = index.floordivs %n, %c", -9) == -3);
  CHECK(value("%less = index.cmp ult(%n, %c)\n%r = index.castu %less : i1 to index", 3) == 1);
  CHECK(value("%r = affine.apply affine_map<(i)[s] -> (-i floordiv 4 + s * 2 - i mod 4)>(%n)[%c]",
              9) == 4);
  CHECK(value("%r = affine.apply affine_map<(i) -> (10 - i ceildiv 4)>(%n)", 9) == 7);
  CHECK(value("%r = affine.min affine_map<(i)[s] -> (i, s, 7)>(%n)[%c]", 9) == 4);
  CHECK(value("%r = affine.max affine_map<(i) -> (i - 20, -3)>(%n)", 9) == -3);
}

TEST_CASE("an assertion in scf.if counts only in its branch") {
  const std::string text = function("%c: i1, %x: i32", "i32", R"(
    %zero = arith.constant 0 : i32
    %r = scf.if %c -> (i32) {
      %ok = arith.cmpi ne, %x, %zero : i32
      cf.assert %ok, "x is zero"
      scf.yield %x : i32
    } else {
      %seven = arith.constant 7 : i32
      scf.yield %seven : i32
    })");
  CHECK(run(text, {integers({}, {1}, i1), integers({}, {3})})[0] == integers({}, {3}));
  CHECK(run(text, {integers({}, {0}, i1), integers({}, {0})})[0] == integers({}, {7}));
  CHECK_THROWS_WITH(run(text, {integers({}, {1}, i1), integers({}, {0})}), has("x is zero"));
}

TEST_CASE("an assertion about dimensions needs no kernel") {
  const std::string text = function("%r: tensor<?x?xf32>", "tensor<?x?xf32>", R"(
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %m = tensor.dim %r, %c0 : tensor<?x?xf32>
    %n = tensor.dim %r, %c1 : tensor<?x?xf32>
    %always = arith.cmpi sge, %m, %c0 : index
    cf.assert %always, "negative"
    %square = arith.cmpi eq, %m, %n : index
    cf.assert %square, "not \22square\22")");
  CHECK(import_one(text).body.ops.empty());
  CHECK(import_one(text).requirements.size() == 1);
  CHECK_THROWS_WITH(run(text, {floats({1, 2}, {0, 0})}), has("not \"square\""));
}

TEST_CASE("util.assume.int is checked") {
  const std::string before_kernels = function("%n: i32", "i32",
                                              "%r = util.assume.int %n[<umin = 8, umax = 16, udiv "
                                              "= 8>, <umin = 12, umax = 20, udiv = 4>] : i32");
  CHECK(run(before_kernels, {integers({}, {12})})[0] == integers({}, {12}));
  CHECK_THROWS_WITH(run(before_kernels, {integers({}, {24})}), has("24 is more than 20"));
  CHECK_THROWS_WITH(run(before_kernels, {integers({}, {10})}), has("10 is not a multiple of 4"));
  CHECK_THROWS_WITH(run(before_kernels, {integers({}, {-4})}), has("4294967292"));

  const std::string computed =
      function("%x: f32", "i32",
               "%n = arith.fptosi %x : f32 to i32\n%r = util.assume.int %n<umax = 5> : i32");
  CHECK(run(computed, {floats({}, {5})})[0] == integers({}, {5}));
  CHECK_THROWS_WITH(run(computed, {floats({}, {6})}), has("at most 5"));
}

}  // namespace
}  // namespace kiln::test
