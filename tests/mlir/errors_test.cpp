#include <random>

#include "frontend/program_access.h"
#include "mlir/support.h"

namespace kiln::test {
namespace {

std::string repeated(const std::string& text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

TEST_CASE("an error names its cause and its line") {
  const auto [op, message] = GENERATE(table<std::string, std::string>({
      {"%r = arith.halve %x : f32", "2:6: kiln does not support the op 'arith.halve'"},
      {"%r = arith.addf %x, %y : f32", "2:21: '%y' is not defined"},
      {"%r = arith.negf %x#1 : f32", "'%x#1' is not defined"},
      {"%x = arith.negf %x : f32", "'%x' is defined twice"},
      {"%r = arith.addf %x, %d : f32", "2:6: 'arith.addf' uses '%d' as f32, but its type is f64"},
      {"%r = arith.addi %x, %x : f32", "takes integers, but got f32"},
      {"%r = arith.addf %x : f32", "needs 2 operands, but has 1"},
      {"%r = arith.extf %d : f64 to f32", "needs a wider type than f64"},
      {"%r = math.sqrt %x upward : f32", "'math.sqrt' has the attribute 'roundingmode', which"},
      {"%r = arith.remf %x, %x {roundingmode = 1 : i32} : f32", "the attribute 'roundingmode'"},
      {"%r = arith.addf %x, %x upward downward : f32", "the attribute 'roundingmode'"},
      {"%r = arith.addf %x, %x {roundingmode} : f32", "'roundingmode' needs a value"},
      {"%r = \"arith.negf\"(%x) <{saturate}> : (f32) -> f32", "the attribute 'saturate'"},
      {"%c = linalg.copy order = [0] ins(%t : tensor<4xf32>) outs(%t : tensor<4xf32>) "
       "%r = arith.negf %x : f32",
       "the attribute 'order'"},
      {"%p = arith.mulf %d, %d upward : f64  %r = arith.negf %x : f32", "round upward in f64"},
      {"%p = arith.truncf %x upward : f32 to f8E4M3FN  %r = arith.negf %x : f32", "no infinity"},
      {"%r = tensor.empty() : tensor<4xf32, #sparse_tensor.encoding<{explicitVal = 1.0}>>",
       "does not support the type"},
      {"%r, %s = arith.negf %x : f32", "has 1 results, but 2 are named"},
      {"%c = arith.cmpf big, %x, %x : f32  %r = arith.negf %x : f32", "expected one of false, oeq"},
      {"%r = arith.constant 1 : i4", "does not support the type i4"},
      {"%r = tensor.empty() : tensor<*xf32>", "does not support the type tensor<*xf32>"},
      {"%r = tensor.empty() : tensor<4294967296x4294967296xf32>", "too large"},
      {"%r = tensor.empty() : tensor<1x1x1x1x1x1x1x1x1xf32>", "rank 9"},
      {"%r = tensor.extract %t[] : tensor<4xf32>", "has 0 subscripts for tensor<4xf32>"},
      {"%r = tensor.extract %t[%x] : tensor<4xf32>", "uses '%x' as index"},
      {"%r = call @f(%x, %d, %t) : (f32, f64, tensor<4xf32>) -> f32", "'@f' recursively"},
      {"%r = call @g() : () -> f32", "'@g', which is not defined"},
      {"%r = \"arith.negf\"(%d) : (f64) -> f32", "gives f64, but is written with f32"},
      {"%i = linalg.index 0 : index  %r = arith.negf %x : f32", "asks for loop 0"},
  }));
  CHECK_THROWS_WITH(import_one(function("%x: f32, %d: f64, %t: tensor<4xf32>", "f32", op)),
                    has("test.mlir:2:") && has(message));
}

TEST_CASE("errors in a file's structure") {
  CHECK_THROWS_WITH(import_one(""), has("no public function"));
  CHECK_THROWS_WITH(import_one("func.func @f(%x: f32) -> f64 {\nreturn %x : f32\n}"),
                    has(":2:1: '@f' returns (f32), but its signature says (f64)"));
  CHECK_THROWS_WITH(import_one("func.func @f(%x: f32) {\n%y = arith.addf %x,\n\n"),
                    has(":2:20: expected a name that starts with '%', but the text ends"));
  CHECK_THROWS_WITH(import_one(repeated(function("%r: f32", "f32", ""), 2)),
                    has("'@f' is defined twice"));
  CHECK_THROWS_WITH(import_one("module attributes {dlti.dl_spec = #dlti.dl_spec<index = 32>} {}"),
                    has("'index' has 32 bits"));
  CHECK_THROWS_WITH(import_one("hal.executable @e {}"), has("'hal.executable'"));
}

TEST_CASE("a function's error waits until that function is chosen") {
  const std::string faulty =
      "func.func @one() { a.b }\nfunc.func @two(%m: memref<4xf32>) { return }\n";
  const Program program = Program::parse(faulty + function("%r: f32", "f32", ""));
  CHECK(program.function_names().size() == 3);
  CHECK(ProgramAccess::find(program, "f")->parameters.size() == 1);
  CHECK_THROWS_WITH(ProgramAccess::find(program, "one"), has("'a.b'"));
  CHECK_THROWS_WITH(program.text(), has("'a.b'"));
  CHECK_THROWS_WITH(ProgramAccess::find(Program::parse(faulty), "two"), has("memref<4xf32>"));
  CHECK_THROWS_WITH(Program::parse("func.func @one() { a.b }"), has("'a.b'"));
}

TEST_CASE("deep nesting and runaway inlining are refused") {
  const int depth = 50000;
  const auto nested = [&](const std::string& open, const std::string& close) {
    return repeated(open, depth) + repeated(close, depth);
  };
  CHECK_THROWS_WITH(import_one(nested("module {", "}")), has("nested"));
  CHECK_THROWS_WITH(import_one(function("%r: i1", "i1", nested("scf.if %r {", "}"))),
                    has("nested"));
  CHECK_THROWS_WITH(
      import_one(function("", "tensor<1xi1>",
                          "%r = arith.constant dense<" + nested("[", "]") + "> : tensor<1xi1>")),
      has("nested"));
  CHECK_THROWS_WITH(
      import_one(
          function("", "index", "%r = affine.apply affine_map<() -> " + nested("(", ")") + ">()")),
      has("nested"));

  const auto calls = [](int functions, int each) {
    std::string text = "func.func private @f0() { return }\n";
    for (int i = 1; i <= functions; ++i) {
      text += fmt::format("func.func {} @f{}() {{ {} return }}\n", i < functions ? "private" : "",
                          i, repeated(fmt::format("call @f{}() : () -> () ", i - 1), each));
    }
    return text;
  };
  CHECK_THROWS_WITH(import_one(calls(1000, 1)), has("nested"));
  CHECK_THROWS_WITH(import_one(calls(60, 2)), has("too large"));
}

TEST_CASE("damaged text is refused with a location, or gives a valid function") {
  const std::string text = "#row = affine_map<(i, j) -> (i)>\n" +
                           function("%x: tensor<?x6xf32>, %n: index", "tensor<?xf32>", R"(
    %c0 = arith.constant 0 : index
    %w = arith.constant dense<[1.0, 2.5e0, 0x40400000]> : tensor<3xf32>
    %m = tensor.dim %x, %c0 : tensor<?x6xf32>
    %k = util.assume.int %m<umin = 1, udiv = 2> : index
    %s = tensor.extract_slice %x[0, %n] [%k, 4] [1, 1] : tensor<?x6xf32> to tensor<?x4xf32>
    %e = tensor.expand_shape %s [[0], [1, 2]] output_shape [%k, 2, 2] : tensor<?x4xf32> into tensor<?x2x2xf32>
    %y = tensor.empty(%k) : tensor<?xf32>
    %r = linalg.generic {iterator_types = ["parallel", "reduction"], indexing_maps = [
        affine_map<(i, j) -> (i, j floordiv 2, j mod 2)>, affine_map<(i, j) -> (j)>, #row]}
        ins(%e, %w : tensor<?x2x2xf32>, tensor<3xf32>) outs(%y : tensor<?xf32>) {
    ^bb0(%a: f32, %b: f32, %sum: f32):
      %ok = arith.cmpf ord, %a, %b : f32
      cf.assert %ok, "NaN"
      %next = arith.addf %a, %sum : f32
      linalg.yield %next : f32
    } -> tensor<?xf32>)");
  import_one(text);
  std::mt19937 random(1);
  int refused = 0;
  for (std::size_t trial = 0; trial < 3 * text.size(); ++trial) {
    std::string damaged = text;
    const std::size_t at = trial / 3;
    if (trial % 3 == 0) damaged.resize(at);
    if (trial % 3 == 1) damaged.erase(at, 1 + random() % 4);
    if (trial % 3 == 2) damaged[at] = text[random() % text.size()];
    try {
      ir::verify(mlir::import(damaged, "test.mlir").front(), ir::Level::graph);
    } catch (const Error& error) {
      ++refused;
      if (error.kind() != Error::Kind::program || error.location().line == 0)
        FAIL(error.what() << '\n' << damaged);
    }
  }
  CHECK(refused > std::ssize(text));
}

}  // namespace
}  // namespace kiln::test
