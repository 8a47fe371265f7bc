#include <limits>

#include "kiln/program.h"
#include "mlir/support.h"

namespace kiln::test {
namespace {

Array constant(const std::string& value, const std::string& type, const std::string& after = "") {
  return run(function("", type, fmt::format("%r = arith.constant {} : {}", value, type)) +
             after)[0];
}

TEST_CASE("scalar constants") {
  CHECK(constant("-2.5E-1", "f32") == floats({}, {-0.25}));
  CHECK(constant("0xBF80", "bf16") == floats({}, {-1}, bf16));
  CHECK(constant("1.0e999", "f64") == floats({}, {std::numeric_limits<double>::infinity()}, f64));
  CHECK(constant("255", "i8") == integers({}, {-1}, i8));
  CHECK(constant("-9223372036854775808", "i64") == index(INT64_MIN));
  CHECK(run(function("", "i1", "%r = arith.constant true"))[0] == integers({}, {1}, i1));
  CHECK(run("#half = 0.5 : f16\n" + function("", "f16", "%r = arith.constant #half"))[0] ==
        floats({}, {0.5}, f16));
  CHECK_THROWS_WITH(constant("256", "i8"), has("256 does not fit in i8"));
  CHECK_THROWS_WITH(constant("-129", "i8"), has("-129 does not fit in i8"));
  CHECK_THROWS_WITH(constant("1.5", "i32"), has("expected an integer"));
}

TEST_CASE("tensor constants") {
  CHECK(constant("dense<[[1, 2], [3, 0x10]]>", "tensor<2x2xi32>") ==
        integers({2, 2}, {1, 2, 3, 16}));
  CHECK(constant("dense<7>", "tensor<2xi32>") == integers({2}, {7, 7}));
  CHECK(constant("dense<>", "tensor<0x3xf32>") == floats({0, 3}, {}));
  CHECK(constant("dense<\"0x0100FFFF\">", "tensor<2xi16>") == integers({2}, {1, -1}, i16));
  CHECK(constant("dense<\"0x0001\">", "tensor<2xi16>") == integers({2}, {256, 256}, i16));
  CHECK(constant("dense<\"0x0501\">", "tensor<9xi1>") ==
        integers({9}, {1, 0, 1, 0, 0, 0, 0, 0, 1}, i1));
  CHECK(constant("dense<\"0x010001\">", "tensor<3xi1>") == integers({3}, {1, 0, 1}, i1));
  CHECK(constant("sparse<[[0, 1], [1, 0]], [5, 6]>", "tensor<2x2xi32>") ==
        integers({2, 2}, {0, 5, 6, 0}));
  CHECK(constant("sparse<[[1], [1]], [5, 6]>", "tensor<2xi32>") == integers({2}, {0, 5}));
  const std::string blob =
      R"({-# dialect_resources: { builtin: { w.0: "0x0200000003000400" } } #-})";
  CHECK(constant("dense_resource<w.0>", "tensor<2xi16>", blob) == integers({2}, {3, 4}, i16));

  CHECK_THROWS_WITH(constant("dense_resource<w.0>", "tensor<2xi32>", blob),
                    has("has 4 bytes, but tensor<2xi32> needs 8"));
  CHECK_THROWS_WITH(constant("dense_resource<__elided__>", "tensor<2xi32>"), has("'__elided__'"));
  CHECK_THROWS_WITH(constant("dense<[1, 2, 3]>", "tensor<2xi32>"), has("is a tensor<3xi32>"));
  CHECK_THROWS_WITH(constant("dense<[[1], [2, 3]]>", "tensor<2x1xi32>"), has("differ in length"));
  CHECK_THROWS_WITH(constant("dense<[1, [2]]>", "tensor<2x1xi32>"), has("differ in length"));
  CHECK_THROWS_WITH(constant("sparse<[[2]], [5]>", "tensor<2xi32>"), has("2 is outside"));
}

TEST_CASE("what does not change the values is skipped") {
  const std::string text = R"mlir(
    #set = affine_set<(d0) : (d0 - 1 >= 0, d0 <= 7)>
    #tag = distinct[0]<"a } b">
    module @outer attributes {a.b = #c.d<[{e = (i32) -> i32}]>, "f g" = @h::@i, unit} {
      util.global private mutable @g {noinline} = dense<0> : tensor<i64>
      ml_program.global public @seed(dense<0> : tensor<i64>) : tensor<i64>
      func.func private @external(memref<4xf32>, !torch.int) -> complex<f32>
      builtin.module {
        util.func public @"two words"(%x: tensor<2xf32, #enc.x<1>> {a.name = "x"} loc("f.py":1:2))
            -> (tensor<2xf32> {a.name = "y"}) attributes {a.list = [1, -2.0e+3 : f32]} {
          %c-2.x = arith.addf %x, %x fastmath<nnan, ninf> {hot} : tensor<2xf32> loc(#late)  // {
          util.return %c-2.x : tensor<2xf32>
        } loc(fused<"a">[#late, unknown])
      }
    }
    #late = loc(callsite("g("("f.py":3:4) at unknown))
    {-# external_resources: { mlir_reproducer: { pipeline: "a(b)", verify_each: true } } #-})mlir";
  CHECK(import_one(text).name == "two words");
  CHECK(run(text, {floats({2}, {1, 2})})[0] == floats({2}, {2, 4}));
}

TEST_CASE("the generic form") {
  const std::string text = R"(
    "builtin.module"() ({
      "func.func"() <{function_type = (tensor<?xi32>, index) -> tensor<?xi1>, sym_name = "f"}> ({
      ^bb0(%x: tensor<?xi32>, %n: index):
        %0 = "tensor.extract_slice"(%x, %n) <{operandSegmentSizes = array<i32: 1, 0, 1, 0>,
            static_offsets = array<i64: 1>, static_sizes = array<i64: -9223372036854775808>,
            static_strides = array<i64: 1>}> : (tensor<?xi32>, index) -> tensor<?xi32>
        %1 = "arith.constant"() {value = 2 : i32} : () -> i32
        %2 = "tensor.empty"(%n) : (index) -> tensor<?xi1>
        %3 = "linalg.generic"(%0, %2) <{iterator_types = [#linalg.iterator_type<parallel>],
            indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>]}> ({
        ^bb0(%e: i32, %old: i1):
          %4 = "arith.cmpi"(%e, %1) <{predicate = 4 : i64}> : (i32, i32) -> i1
          "linalg.yield"(%4) : (i1) -> ()
        }) : (tensor<?xi32>, tensor<?xi1>) -> tensor<?xi1>
        "func.return"(%3) : (tensor<?xi1>) -> ()
      }) : () -> ()
    }) : () -> ())";
  CHECK(run(text, {integers({4}, {9, 2, 3, 9}), index(2)})[0] == integers({2}, {0, 1}, i1));
}

TEST_CASE("in the generic form, a named op means what its region does") {
  const std::string text = function("%x: tensor<1xi8>, %y: tensor<i32>", "tensor<i32>", R"(
    %r = "linalg.dot"(%x, %x, %y) <{operandSegmentSizes = array<i32: 2, 1>}> ({
    ^bb0(%a: i8, %b: i8, %c: i32):
      %0 = "arith.extui"(%a) : (i8) -> i32
      %1 = "arith.extsi"(%b) : (i8) -> i32
      %2 = "arith.muli"(%0, %1) <{overflowFlags = #arith.overflow<none>}> : (i32, i32) -> i32
      "linalg.yield"(%2) : (i32) -> ()
    }) : (tensor<1xi8>, tensor<1xi8>, tensor<i32>) -> tensor<i32>)");
  CHECK(run(text, {integers({1}, {-1}, i8), integers({}, {0})})[0] == integers({}, {-255}));
}

TEST_CASE("calls are inlined, in bodies too") {
  const std::string text = R"(
    func.func private @twice(%x: f32) -> f32 {
      %r = arith.addf %x, %x : f32
      return %r : f32
    })" + function("%x: tensor<2xf32>, %s: f32", "tensor<2xf32>", R"(
    %t = call @twice(%s) : (f32) -> f32
    %r = linalg.map ins(%x : tensor<2xf32>) outs(%x : tensor<2xf32>) (%e: f32, %old: f32) {
      %u = func.call @twice(%e) : (f32) -> f32
      %w = func.call @twice(%t) : (f32) -> f32
      %y = arith.addf %u, %w : f32
      linalg.yield %y : f32
    })");
  CHECK(mlir::import(text, "test.mlir").size() == 1);
  CHECK(run(text, {floats({2}, {1, 2}), floats({}, {10})})[0] == floats({2}, {42, 44}));
}

TEST_CASE("a program tells MLIR from kiln text") {
  const std::string mark = "\xEF\xBB\xBF// func @g\r\n";
  const std::string text = Program::parse(mark + function("%r: f32", "f32", "")).text();
  CHECK_THAT(text, has("func @f("));
  CHECK(Program::parse(mark + text).text() == text);
  CHECK_THROWS_WITH(Program::load("no/such/file.mlir"), has("cannot read 'no/such/file.mlir'"));
}

TEST_CASE("an immutable global is a constant") {
  const std::string globals = R"(
    util.global private @a {noinline} = dense<[1, 2]> : tensor<2xi32>
    ml_program.global private @b(dense<10> : tensor<2xi32>) : tensor<2xi32>
    util.global private mutable @c = dense<0> : tensor<2xi32>
    util.global @d = 3 : i32
  )";
  const auto loading = [&](std::string_view name) {
    return globals + function("", "tensor<2xi32>",
                              fmt::format(R"(
      %a = util.global.load immutable @{} : tensor<2xi32>
      %b = ml_program.global_load_const @b : tensor<2xi32>
      %r = arith.addi %a, %b : tensor<2xi32>)",
                                          name));
  };
  CHECK(run(loading("a"))[0] == integers({2}, {11, 12}));
  CHECK_THROWS_WITH(import_one(loading("c")), has("'@c', which is mutable or has no value"));
  CHECK_THROWS_WITH(import_one(loading("d")), has("as tensor<2xi32>, but it is i32"));
}

}  // namespace
}  // namespace kiln::test
