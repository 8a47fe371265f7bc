#include <numeric>

#include "mlir/support.h"

namespace kiln::test {
namespace {

const std::string kTypes = "!v = tensor<?xi32>\n!m = tensor<?x?xi32>\n";
const std::string kConstants = "%c0 = arith.constant 0 : index\n%c1 = arith.constant 1 : index\n";

// 0, 1, 2 ...
Array counting(const Sizes& shape) {
  Sizes values(std::accumulate(shape.begin(), shape.end(), 1, std::multiplies<>()));
  std::iota(values.begin(), values.end(), 0);
  return integers(shape, values);
}

// Runs `ops` on the matrix %x, the vector %v = [70, 80] and the index %n.
Array on_matrix(const std::string& result, const std::string& ops, const Sizes& shape,
                std::int64_t n = 0) {
  return run(kTypes + function("%x: !m, %v: !v, %n: index", result, kConstants + ops),
             {counting(shape), integers({2}, {70, 80}), index(n)})[0];
}

TEST_CASE("reshapes keep the order of elements, and check their number") {
  CHECK(on_matrix("!v", "%r = tensor.collapse_shape %x [[0, 1]] : !m into !v", {2, 3}) ==
        counting({6}));
  CHECK(on_matrix("!v", "%r = tensor.collapse_shape %x [[0, 1]] : !m into !v", {2, 0}) ==
        counting({0}));

  const std::string split = "tensor<?x?x2xi32>";
  const std::string inferred = "%r = tensor.expand_shape %x [[0], [1, 2]] : !m into " + split;
  CHECK(on_matrix(split, inferred, {2, 6}) == counting({2, 3, 2}));
  CHECK_THROWS_WITH(on_matrix(split, inferred, {2, 7}), has("6 is not 7"));
  const std::string given =
      "%r = tensor.expand_shape %x [[0], [1, 2]] output_shape [%c1, %n, 2] : !m into " + split;
  CHECK(on_matrix(split, given, {1, 6}, 3) == counting({1, 3, 2}));
  CHECK_THROWS_WITH(on_matrix(split, given, {1, 6}, 4), has("8 is not 6"));

  const std::string reshape = R"(
    %c4 = arith.constant 4 : index
    %shape = tensor.from_elements %n, %c4 : tensor<2xindex>
    %r = tensor.reshape %x(%shape) : (!m, tensor<2xindex>) -> !m)";
  CHECK(on_matrix("!m", reshape, {2, 6}, 3) == counting({3, 4}));
  CHECK_THROWS_WITH(on_matrix("!m", reshape, {2, 6}, 2), has("8 is not 12"));
}

TEST_CASE("a size that an argument gives is named after it") {
  const ir::Function sized =
      import_one(function("%n: index, %shape: tensor<2xindex>", "tensor<?x?xi32>", kConstants + R"(
    %m = tensor.extract %shape[%c1] : tensor<2xindex>
    %r = tensor.empty(%n, %m) : tensor<?x?xi32>)"));
  const ir::Shape& shape = sized.body.yields[0]->type.shape;
  CHECK(shape[0].as_value()->name == "n_value");
  CHECK(shape[1].as_value()->name == "shape_at_1");
}

TEST_CASE("a cast is checked") {
  const std::string cast = "%r = tensor.cast %x : !m to tensor<?x3xi32>";
  CHECK(on_matrix("tensor<?x3xi32>", cast, {2, 3}) == counting({2, 3}));
  CHECK_THROWS_WITH(on_matrix("tensor<?x3xi32>", cast, {2, 5}), has("5 is not 3"));
}

TEST_CASE("slices take strides, drop unit axes and stay inside") {
  const std::string strided = "%r = tensor.extract_slice %x[1, 1] [1, %n] [1, 2] : !m to !v";
  CHECK(on_matrix("!v", strided, {2, 6}, 3) == integers({3}, {7, 9, 11}));
  CHECK(on_matrix("!v", strided, {2, 0}, 0).shape == Sizes{0});
  CHECK_THROWS_WITH(on_matrix("!v", strided, {2, 6}, 4), has("axis 1 of 'x': 8 is more than 6"));
  CHECK_THROWS_WITH(on_matrix("!v", strided, {2, 6}, -1), has("negative"));
  CHECK_THROWS_WITH(on_matrix("!v", strided, {2, 6}, INT64_MAX), has("is more than 6"));

  const std::string stepped =
      "%r = tensor.extract_slice %x[0, 4] [1, 3] [1, %n] : !m to tensor<3xi32>";
  CHECK(on_matrix("tensor<3xi32>", stepped, {1, 6}, -2) == integers({3}, {4, 2, 0}));
  CHECK_THROWS_WITH(on_matrix("tensor<3xi32>", stepped, {1, 6}, -3), has("lie inside"));

  const std::string insert =
      "%r = tensor.insert_slice %v into %x[1, 0] [1, %n] [1, 2] : !v into !m";
  CHECK(on_matrix("!m", insert, {2, 5}, 2) == integers({2, 5}, {0, 1, 2, 3, 4, 70, 6, 80, 8, 9}));
  CHECK_THROWS_WITH(on_matrix("!m", insert, {2, 5}, 3), has("2 is not 3"));
}

TEST_CASE("an offset or a size may be a kernel's result") {
  const std::string computed = R"(
    %wide = arith.index_cast %n : index to i64
    %real = arith.sitofp %wide : i64 to f32
    %whole = arith.fptosi %real : f32 to i64
    %k = arith.index_cast %whole : i64 to index
  )";
  const std::string offset =
      computed + "%r = tensor.extract_slice %x[0, %k] [1, 2] [1, 1] : !m to tensor<2xi32>";
  CHECK(on_matrix("tensor<2xi32>", offset, {1, 5}, 3) == integers({2}, {3, 4}));
  CHECK_THROWS_WITH(on_matrix("tensor<2xi32>", offset, {1, 5}, 4), has("lie inside axis 1"));
  CHECK(on_matrix("!v", computed + "%r = tensor.empty(%k) : !v", {1, 1}, 2) ==
        integers({2}, {0, 0}));
}

TEST_CASE("pad, concat, insert, splat and generate") {
  CHECK(on_matrix("!v", R"(
    %r = tensor.pad %v nofold low[%n] high[1] {
    ^bb0(%i: index):
      %e = arith.index_cast %i : index to i32
      tensor.yield %e : i32
    } : !v to !v)",
                  {1, 1}, 2) == integers({5}, {0, 1, 70, 80, 4}));
  CHECK(on_matrix("!m", "%r = tensor.concat dim(1) %x, %x : (!m, !m) -> !m", {2, 2}) ==
        integers({2, 4}, {0, 1, 0, 1, 2, 3, 2, 3}));
  CHECK(on_matrix("!m",
                  "%e = tensor.extract %v[%c1] : !v\n%r = tensor.insert %e into %x[%n, %c0] : !m",
                  {2, 2}, 1) == integers({2, 2}, {0, 1, 80, 3}));
  CHECK(on_matrix("!v", "%e = tensor.extract %v[%c0] : !v\n%r = tensor.splat %e[%n] : !v", {1, 1},
                  2) == integers({2}, {70, 70}));
  CHECK(on_matrix("!v", R"(
    %r = tensor.generate %n {
    ^bb0(%i: index):
      %e = tensor.extract %v[%i] : !v
      tensor.yield %e : i32
    } : !v)",
                  {1, 1}, 3) == integers({3}, {70, 80, 0}));
  CHECK(on_matrix("index", "%r = tensor.dim %x, %n : !m", {2, 5}, 1) == index(5));
  CHECK_THROWS_WITH(on_matrix("index", "%r = tensor.dim %x, %n : !m", {2, 5}, 2),
                    has("an axis that 'x' does not have"));
}

// Each op is computed twice: by a kernel, and as a size before any kernel runs.
TEST_CASE("a size agrees with the arithmetic that gives it") {
  const std::string op =
      GENERATE("%s = arith.addi %a, %b : !t", "%s = arith.muli %a, %b : !t",
               "%s = arith.divsi %a, %seven : !t", "%s = arith.remsi %a, %seven : !t",
               "%s = arith.floordivsi %a, %seven : !t", "%s = arith.ceildivsi %a, %seven : !t",
               "%s = arith.minsi %a, %b : !t", "%s = arith.andi %a, %seven : !t",
               "%s = arith.shrsi %a, %seven : !t",
               "%c = arith.cmpi ult, %a, %b : !t  %s = arith.select %c, %b, %seven : !t",
               "%c = arith.cmpi sge, %a, %b : !t  %s = arith.select %c, %a, %b : !t",
               "%c = arith.cmpi eq, %a, %b : !t  %s = arith.extsi %c : i1 to !t");
  const DType type = GENERATE(i8, i64);
  const ir::Function sized = import_one(fmt::format(R"(
    !t = {}
    func.func @f(%a: !t, %b: !t) -> (index, tensor<?xi8>) {{
      %seven = arith.constant 7 : !t
      {}
      %wide = arith.index_cast %s : !t to index
      %margin = arith.constant 20000 : index
      %n = arith.addi %wide, %margin : index
      %r = tensor.empty(%n) : tensor<?xi8>
      return %n, %r : index, tensor<?xi8>
    }})",
                                                    name_of(type), op));
  for (const std::int64_t a : {-128, -8, 0, 15, 127}) {
    for (const std::int64_t b : {-8, 100}) {
      CAPTURE(op, a, b);
      const Arrays results =
          interp::interpret(sized, Arrays{integers({}, {a}, type), integers({}, {b}, type)});
      CHECK(results[1].shape == values_of<std::int64_t>(results[0]));
    }
  }
}

TEST_CASE("the end of an open slice is clamped without overflow") {
  const std::string clamp = R"(
    %size = tensor.dim %x, %c1 : !m
    %negative = arith.cmpi slt, %n, %c0 : index
    %wrapped = arith.addi %n, %size : index
    %end = arith.select %negative, %wrapped, %n : index
    %past = arith.cmpi sgt, %end, %size : index
    %count = arith.select %past, %size, %end : index
    %r = tensor.extract_slice %x[0, 0] [1, %count] [1, 1] : !m to !v)";
  CHECK(on_matrix("!v", clamp, {1, 5}, INT64_MAX) == counting({5}));
  CHECK(on_matrix("!v", clamp, {1, 5}, -2) == counting({3}));
}

TEST_CASE("sizes are as plain as they can be") {
  const ir::Function tiled =
      import_one(kTypes + function("%x: !v, %unused: index", "!v", kConstants + R"(
    %c8 = arith.constant 8 : index
    %n = tensor.dim %x, %c0 : !v
    %tiles = arith.ceildivui %n, %c8 : index
    %both = tensor.from_elements %unused, %tiles : tensor<2xindex>
    %second = tensor.extract %both[%c1] : tensor<2xindex>
    %r = tensor.empty(%second) : !v)"));
  const ir::Expr n = tiled.parameters[0]->type.shape[0];
  CHECK(n.as_value()->name == "x_0");
  CHECK((tiled.body.yields[0]->type.shape[0] == ceildiv(n, 8)));
  CHECK(tiled.elements.empty());
  CHECK(tiled.requirements.empty());
}

TEST_CASE("a long chain of arithmetic gives a size") {
  std::string ops = kConstants + "%n0 = arith.addi %n, %c1 : index\n";
  for (int i = 0; i < 5000; ++i)
    ops += fmt::format("%n{} = arith.addi %n{}, %c1 : index\n", i + 1, i);
  CHECK(run(kTypes + function("%n: index", "!v", ops + "%r = tensor.empty(%n5000) : !v"),
            {index(2)})[0]
            .shape == Sizes{5003});
}

TEST_CASE("a concatenation of many parts keeps their order") {
  const int parts = GENERATE(16, 17, 273);
  std::string parameters = "%a: !t";
  std::string operands = "%a";
  std::string types = "!t";
  Arrays arguments{integers({0}, {})};
  Sizes all;
  for (int part = 1; part < parts; ++part) {
    parameters += fmt::format(", %a{}: !t", part);
    operands += fmt::format(", %a{}", part);
    types += ", !t";
    Sizes own;
    for (int k = 0; k < (part + 1) % 3; ++k) own.push_back(all.emplace_back(10 * part + k));
    arguments.push_back(integers({std::ssize(own)}, own));
  }
  const std::string op = fmt::format("%r = tensor.concat dim(0) {} : ({}) -> !t", operands, types);
  CHECK(run("!t = tensor<?xi32>\n" + function(parameters, "!t", op), arguments)[0] ==
        integers({std::ssize(all)}, all));
}

}  // namespace
}  // namespace kiln::test
