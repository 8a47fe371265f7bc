#include "mlir/support.h"

namespace kiln::test {
namespace {

TEST_CASE("a scan is inclusive or exclusive, in both dialects") {
  const std::string dialect = GENERATE("tm_tensor", "iree_linalg_ext");
  const auto scanned = [&](std::string_view inclusive) {
    return run(fmt::format(R"(
      func.func @f(%x: tensor<?x2xi32>, %s: tensor<2xi32>) -> (tensor<?x2xi32>, tensor<2xi32>) {{
        %r:2 = {0}.scan dimension(0) inclusive({1})
            ins(%x : tensor<?x2xi32>) outs(%x, %s : tensor<?x2xi32>, tensor<2xi32>) {{
        ^bb0(%total: i32, %next: i32):
          %d = arith.subi %total, %next : i32
          {0}.yield %d : i32
        }} -> tensor<?x2xi32>, tensor<2xi32>
        return %r#0, %r#1 : tensor<?x2xi32>, tensor<2xi32>
      }})",
                           dialect, inclusive),
               {integers({3, 2}, {1, 2, 3, 4, 5, 6}), integers({2}, {50, 60})});
  };
  CHECK(scanned("true") ==
        Arrays{integers({3, 2}, {1, 2, -2, -2, -7, -8}), integers({2}, {-7, -8})});
  CHECK(scanned("false") ==
        Arrays{integers({3, 2}, {50, 60, 49, 58, 46, 54}), integers({2}, {46, 54})});
}

std::string scatter_text(std::string_view op, std::string_view updates, std::string_view indices) {
  return function(
      fmt::format("%x: tensor<3x2xi32>, %u: tensor<{}xi32>, %i: tensor<{}xi32>", updates, indices),
      "tensor<3x2xi32>",
      fmt::format(R"(
        %r = {} unique_indices(false)
            ins(%u, %i : tensor<{}xi32>, tensor<{}xi32>) outs(%x : tensor<3x2xi32>) {{
        ^bb0(%update: i32, %old: i32):
          %d = arith.subi %old, %update : i32
          {}.yield %d : i32
        }} -> tensor<3x2xi32>)",
                  op, updates, indices, op.substr(0, op.find('.'))));
}

TEST_CASE("a scatter updates elements or slices") {
  const Array x = integers({3, 2}, {0, 0, 0, 0, 0, 0});
  CHECK(run(scatter_text("tm_tensor.scatter {dimension_map = array<i64: 1, 0>}", "?x1x1", "?x2"),
            {x, integers({3, 1, 1}, {1, 2, 4}), integers({3, 2}, {1, 2, 0, 1, 1, 2})})[0] ==
        integers({3, 2}, {0, 0, -2, 0, 0, -5}));
  const std::string rows = "iree_linalg_ext.scatter dimension_map = [0]";
  const Array expected = integers({3, 2}, {-3, -4, 0, 0, -1, -2});
  CHECK(run(scatter_text(rows, "2x2", "2x1"),
            {x, integers({2, 2}, {1, 2, 3, 4}), integers({2, 1}, {2, 0})})[0] == expected);
  CHECK(run(scatter_text(rows, "1x2x2", "1x2"),
            {x, integers({1, 2, 2}, {1, 2, 3, 4}), integers({1, 2}, {2, 0})})[0] == expected);
  CHECK_THROWS_WITH(import_one(scatter_text(rows, "2x2", "2x3")), has("do not fit each other"));
  CHECK_THROWS_WITH(import_one(scatter_text(rows, "2x2", "3")), has("axis 0 of 'i' must fit 'u'"));
}

std::string append_text(std::string_view attribute) {
  return function(
      fmt::format("%cache: tensor<?x2xi32> {}, %row: tensor<2xi32>, %at: index", attribute),
      "tensor<?x2xi32>", R"(
    %c0 = arith.constant 0 : index
    %nine = arith.constant 9 : i32
    %a = tensor.insert_slice %row into %cache[%at, 0] [1, 2] [1, 1]
        : tensor<2xi32> into tensor<?x2xi32>
    %r = tensor.insert %nine into %a[%c0, %c0] : tensor<?x2xi32>)");
}

TEST_CASE("insertions into an aliased argument are scatters") {
  const std::string attribute =
      GENERATE("{iree.abi.output = 0 : index}", "{tf.aliasing_output = 0 : i32}", "");
  const ir::Function imported = import_one(append_text(attribute));
  CHECK(imported.aliases.size() == (attribute.empty() ? 0 : 1));
  CHECK(count_ops(imported, ir::Opcode::scatter) == (attribute.empty() ? 0 : 2));
  CHECK(interp::interpret(imported, Arrays{integers({3, 2}, {1, 2, 3, 4, 5, 6}),
                                           integers({2}, {7, 8}), index(1)})[0] ==
        integers({3, 2}, {9, 2, 7, 8, 5, 6}));
}

TEST_CASE("the indices of an extraction and an insertion are checked") {
  const std::string op = GENERATE(
      "%e = tensor.extract %x[%at] : tensor<?xi32>\n"
      "%r = tensor.insert %e into %x[%c0] : tensor<?xi32>",
      "%e = tensor.extract %x[%c0] : tensor<?xi32>\n"
      "%r = tensor.insert %e into %x[%at] : tensor<?xi32>");
  const ir::Function imported = import_one(function(
      "%x: tensor<?xi32>, %at: index", "tensor<?xi32>", "%c0 = arith.constant 0 : index\n" + op));
  const auto run = [&](int at) {
    return interp::interpret(imported, Arrays{integers({2}, {5, 5}), index(at)})[0];
  };
  CHECK(run(1) == integers({2}, {5, 5}));
  CHECK_THROWS_WITH(run(7), has("the index is 7, but the size is 2"));
}

TEST_CASE("an alias must name a result of the argument's type") {
  CHECK_THROWS_WITH(import_one(append_text("{iree.abi.output = 1}")), has("has 1 results"));
  CHECK_THROWS_WITH(import_one(function("%x: tensor<2xf32> {iree.abi.output = 0}", "tensor<2xi32>",
                                        "%r = tensor.empty() : tensor<2xi32>")),
                    has("'%x' is tensor<2xf32>, so it cannot hold result 0"));
}

}  // namespace
}  // namespace kiln::test
