#include <cmath>

#include "mlir/support.h"

namespace kiln::test {
namespace {

using ir::Opcode;

// Reduces the rows of %x into %first and %second. The body sees %e, %a, %b and the column, %j.
std::string row_reduction(const std::string& type, const std::string& body) {
  return "!t = " + type + R"(
    func.func @f(%x: tensor<?x?x!t>, %first: tensor<?x!t>, %second: tensor<?xindex>)
        -> (tensor<?x!t>, tensor<?xindex>) {
      %r:2 = linalg.generic {iterator_types = ["parallel", "reduction"],
          indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>]}
          ins(%x : tensor<?x?x!t>) outs(%first, %second : tensor<?x!t>, tensor<?xindex>) {
      ^bb0(%e: !t, %a: !t, %b: index):
        %j = linalg.index 1 : index
        )" +
         body + R"(
      } -> (tensor<?x!t>, tensor<?xindex>)
      return %r#0, %r#1 : tensor<?x!t>, tensor<?xindex>
    })";
}

// The same loop with the first accumulator hidden behind two negations, so that it stays in order.
std::string in_order(std::string text, DType type) {
  text.replace(text.find("%a: !t"), 2, "%hidden");
  const std::string negations =
      is_float(type) ? "%negated = arith.negf %hidden : !t\n%a = arith.negf %negated : !t\n"
                     : "%none = arith.constant 0 : !t\n%negated = arith.subi %none, %hidden : !t\n"
                       "%a = arith.subi %none, %negated : !t\n";
  return text.insert(text.find("%j = "), negations);
}

TEST_CASE("a combiner is found where it gives what index order gives") {
  const auto [type, is_reduce, body] = GENERATE(table<DType, bool, std::string>({
      {f32, true, "%y = arith.addf %e, %a : !t"},
      {f32, true, "%y = arith.subf %a, %e : !t"},
      {f32, false, "%y = arith.subf %e, %a : !t"},
      {f32, true, "%y = arith.minnumf %a, %e : !t"},
      {f32, false, "%y = math.fma %e, %e, %a : !t"},
      {f32, false, "%s = arith.addf %a, %e : !t  %y = arith.addf %s, %e : !t"},
      {f32, false, "%y = arith.addf %a, %a : !t"},
      {f32, true, "%c = arith.cmpf olt, %a, %e : !t  %y = arith.select %c, %e, %a : !t"},
      {f32, false, "%c = arith.cmpf olt, %e, %a : !t  %y = arith.select %c, %a, %e : !t"},
      {f32, true, R"(%z = arith.constant 0.0 : !t  %c = arith.cmpf ogt, %e, %z : !t
                     %s = arith.mulf %a, %e : !t  %y = arith.select %c, %a, %s : !t)"},
      {i32, true,
       "%s = arith.addi %a, %e : !t  %q = arith.muli %e, %e : !t  %y = arith.subi %s, %q : !t"},
      {i32, false, "%s = arith.muli %a, %e : !t  %y = arith.addi %s, %e : !t"},
      {i32, true, "%c = arith.cmpi uge, %a, %e : !t  %y = arith.select %c, %a, %e : !t"},
      {i32, true, "%c = arith.cmpi sle, %e, %a : !t  %y = arith.select %c, %e, %a : !t"},
      {i32, false, "%y = arith.addi %e, %e : !t"},
  }));
  CAPTURE(body);
  const std::string text =
      row_reduction(std::string(name_of(type)), body + "\nlinalg.yield %y, %b : !t, index");
  CHECK(import_one(text).body.yields[0]->is(Opcode::reduce) == is_reduce);
  const Arrays arguments = {floats({2, 4}, {3, -1, 4, -2, -5, -6, 2, 7}, type),
                            floats({2}, {2, -9}, type), integers({2}, {0, 0}, i64)};
  CHECK(run(text, arguments) == run(in_order(text, type), arguments));
}

TEST_CASE("an arg-max keeps the first of equal values, or the initial payload") {
  const auto [type, is_reduce, test, update, payload] =
      GENERATE(table<DType, bool, std::string, std::string, std::string>({
          {f32, true, "cmpf ogt, %e, %a", "maximumf %e, %a", "%j, %b"},
          {f32, true, "cmpf olt, %a, %e", "select %c, %e, %a", "%j, %b"},
          {f32, true, "cmpf olt, %e, %a", "minnumf %a, %e", "%j, %b"},
          {f32, true, "cmpf ule, %e, %a", "select %c, %a, %e", "%b, %j"},
          {f32, false, "cmpf oge, %e, %a", "maximumf %e, %a", "%j, %b"},
          {f32, false, "cmpf ogt, %e, %a", "minimumf %e, %a", "%j, %b"},
          {i32, true, "cmpi sge, %a, %e", "maxsi %e, %a", "%b, %j"},
          {i32, true, "cmpi ult, %e, %a", "select %c, %e, %a", "%j, %b"},
          {i32, false, "cmpi sgt, %e, %a", "maxui %e, %a", "%j, %b"},
      }));
  CAPTURE(test, update);
  const std::string text = row_reduction(
      std::string(name_of(type)),
      fmt::format("%c = arith.{} : !t\n%y = arith.{} : !t\n%p = arith.select %c, {} : index\n"
                  "linalg.yield %y, %p : !t, index",
                  test, update, payload));
  CHECK((count_ops(import_one(text), Opcode::fold) == 0) == is_reduce);
  const double start = is_float(type) ? kNaN : 0;
  const Arrays arguments = {
      floats({4, 4}, {1, 5, -2, 5, 3, 3, 3, 3, 1, 9, -4, -4, 8, 2, 8, 2}, type),
      floats({4}, {0, 3, start, start}, type), integers({4}, {-7, -7, -7, -7}, i64)};
  CHECK(run(text, arguments) == run(in_order(text, type), arguments));
}

TEST_CASE("an arg-max recomputes its payload at the winner") {
  const std::string text = row_reduction("f32", R"(
    %c = arith.cmpf ogt, %e, %a : !t
    %y = arith.select %c, %e, %a : !t
    %square = arith.muli %j, %j : index
    %p = arith.select %c, %square, %b : index
    linalg.yield %y, %p : !t, index)");
  CHECK(run(text, {floats({1, 4}, {1, 2, 7, 7}), floats({1}, {0}), integers({1}, {-1}, i64)}) ==
        Arrays{floats({1}, {7}), integers({1}, {4}, i64)});
  CHECK(run(text, {floats({1, 0}, {}), floats({1}, {5}), integers({1}, {-3}, i64)}) ==
        Arrays{floats({1}, {5}), integers({1}, {-3}, i64)});
}

TEST_CASE("an assertion in a body outlives the results") {
  const Arrays rest = {integers({1}, {0}), integers({1}, {0}, i64)};
  const auto check = [&](const std::string& subject, const Sizes& row) {
    const std::string text = row_reduction("i32", fmt::format(R"(
      %limit = arith.constant 5 : !t
      %y = arith.addi %a, %e : !t
      %ok = arith.cmpi sle, {}, %limit : !t
      cf.assert %ok, "over five"
      linalg.yield %y, %b : !t, index)",
                                                              subject));
    return run(text, {integers({1, std::ssize(row)}, row), rest[0], rest[1]})[0];
  };
  CHECK(check("%e", {4, 4, -4}) == integers({1}, {4}));
  CHECK_THROWS_WITH(check("%e", {4, 6, -6}), has("over five"));
  CHECK(check("%y", {4, -4, 4}) == integers({1}, {4}));
  CHECK_THROWS_WITH(check("%y", {4, 4, -4}), has("over five"));
  CHECK(check("%y", {}) == integers({1}, {0}));
}

// Adds %x into %y through the given maps.
std::string add_into(const std::string& x, const std::string& y, const std::string& from,
                     const std::string& to) {
  return function(fmt::format("%x: {}, %w: tensor<?x?xi32>, %y: {}", x, y), y,
                  fmt::format(R"(
    %r = linalg.generic {{iterator_types = ["parallel", "reduction"], indexing_maps = [
        affine_map<(i, j) -> ({2})>, affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> ({3})>]}}
        ins(%x, %w : {0}, tensor<?x?xi32>) outs(%y : {1}) {{
    ^bb0(%e: i32, %unused: i32, %a: i32):
      %s = arith.addi %a, %e : i32
      linalg.yield %s : i32
    }} -> {1})",
                              x, y, from, to));
}

TEST_CASE("output maps may permute, hold constants and repeat a loop") {
  const std::string matrix = "tensor<?x?xi32>";
  const Array x = integers({2, 2}, {1, 2, 3, 4});
  const Array y = integers({2, 2}, {10, 20, 30, 40});
  const auto into = [&](const std::string& to) {
    return run(add_into(matrix, matrix, "i, j", to), {x, x, y})[0];
  };
  CHECK(into("j, i") == integers({2, 2}, {11, 23, 32, 44}));
  CHECK(into("i, 0") == integers({2, 2}, {13, 20, 37, 40}));
  CHECK(into("j, j") == integers({2, 2}, {14, 20, 30, 46}));
  CHECK_THROWS_WITH(into("i, 2"), has("3 is more than 2"));
  CHECK_THROWS_WITH(into("i, j + 1"), has("by loops and constants"));
}

TEST_CASE("a window must fit its operand unless a loop is empty") {
  const auto sums = [](const std::string& subscript, const Sizes& x, std::int64_t rows) {
    return run(add_into("tensor<?xi32>", "tensor<?xi32>", subscript, "i"),
               {integers({std::ssize(x)}, x), integers({rows, 3}, Sizes(3 * rows)),
                integers({rows}, Sizes(rows))})[0];
  };
  CHECK(sums("2 * i + j", {1, 2, 3, 4, 5}, 2) == integers({2}, {6, 12}));
  CHECK_THROWS_WITH(sums("2 * i + j", {1, 2, 3, 4}, 2), has("axis 0 of 'x': 5 is more than 4"));
  CHECK(sums("2 * i + j", {}, 0) == integers({0}, {}));
  CHECK(sums("i - j + 2", {1, 2, 3, 4}, 2) == integers({2}, {6, 9}));
  CHECK_THROWS_WITH(sums("i - j + 1", {1, 2, 3, 4}, 2), has("-1 is negative"));
}

TEST_CASE("named linalg ops") {
  const auto [result, op, want] = GENERATE(table<Sizes, std::string, std::vector<double>>({
      {{2, 2}, "map { arith.subf } ins(%a, %b : !m, !m) outs(%a : !m)", {-4, -4, -4, -4}},
      {{2, 2}, "map ins(%a : !m) outs(%b : !m) (%e: f32) { linalg.yield %e : f32 }", {1, 2, 3, 4}},
      {{2}, "reduce { arith.subf } ins(%a : !m) outs(%v : !v) dimensions = [0]", {6, 14}},
      {{2, 2}, "broadcast ins(%v : !v) outs(%a : !m) dimensions = [1]", {10, 10, 20, 20}},
      {{2, 2}, "transpose ins(%a : !m) outs(%b : !m) permutation = [1, 0] {x.y}", {1, 3, 2, 4}},
      {{2},
       "fill {cast = #linalg.type_fn<cast_unsigned>} ins(%k : i8) outs(%v : !v) -> !v",
       {255, 255}},
      {{2}, "fill ins(%k : i8) outs(%v : !v) -> !v", {-1, -1}},
      {{2, 2}, "square ins(%a : !m) outs(%b : !m) -> !m", {1, 4, 9, 16}},
      {{2}, "reciprocal ins(%v : !v) outs(%v : !v) -> !v", {0.1, 0.05}},
      {{2, 2},
       R"(elementwise kind=#linalg.elementwise_kind<max_signed> indexing_maps = [
           affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>]
           ins(%a, %a : !m, !m) outs(%b : !m) -> !m)",
       {1, 3, 3, 4}},
      {{2, 2},
       R"(elementwise <add> indexing_maps = [
           affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>]
           {a.note} ins(%a, %v : !m, !v) outs(%b : !m) -> !m)",
       {11, 22, 13, 24}},
      {{2, 2}, "matmul ins(%a, %b : !m, !m) outs(%a : !m) -> !m", {20, 24, 46, 54}},
      {{2, 2}, "matmul_transpose_a ins(%a, %b : !m, !m) outs(%a : !m) -> !m", {27, 32, 41, 48}},
      {{2}, "matvec ins(%a, %v : !m, !v) outs(%v : !v) -> !v", {60, 130}},
      {{2}, "vecmat ins(%v, %a : !v, !m) outs(%v : !v) -> !v", {80, 120}},
  }));
  CAPTURE(op);
  const std::string text = "!m = tensor<2x?xf32>\n!v = tensor<?xf32>\n" +
                           function("%a: !m, %b: !m, %v: !v, %k: i8",
                                    result.size() == 1 ? "!v" : "!m", "%r = linalg." + op);
  CHECK(run(text, {floats({2, 2}, {1, 2, 3, 4}), floats({2, 2}, {5, 6, 7, 8}),
                   floats({2}, {10, 20}), integers({}, {-1}, i8)})[0] == floats(result, want));
}

TEST_CASE("linalg.softmax subtracts the maximum along its axis") {
  const std::string text =
      "!t = tensor<?x?xf16>\n" +
      function("%x: !t", "!t", "%r = linalg.softmax dimension(0) ins(%x : !t) outs(%x : !t) -> !t");
  CHECK(run(text, {floats({2, 3}, {900, -900, 0, 900, 0, 1}, f16)})[0] ==
        floats({2, 3}, {0.5, 0, 1 / (1 + std::exp(1)), 0.5, 1, 1 / (1 + std::exp(-1))}, f16));
}

}  // namespace
}  // namespace kiln::test
