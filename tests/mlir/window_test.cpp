// Convolutions and pooling, and the size arithmetic that exporters write around them.
#include "mlir/support.h"

namespace kiln::test {
namespace {

std::string windowed(std::string_view op, std::string_view x, std::string_view w,
                     std::string_view y) {
  return function(fmt::format("%x: tensor<{}>, %w: tensor<{}>, %y: tensor<{}>", x, w, y),
                  fmt::format("tensor<{}>", y),
                  fmt::format("%r = {0} ins(%x, %w : tensor<{1}>, tensor<{2}>) "
                              "outs(%y : tensor<{3}>) -> tensor<{3}>",
                              op, x, w, y));
}

TEST_CASE("a convolution takes strides and dilations, in each layout") {
  const std::string steps =
      " {strides = dense<[1, 2]> : vector<2xi64>, dilations = dense<[1, 3]> : tensor<2xi64>}";
  const Sizes row{1, 2, 3, 4, 5, 6};
  CHECK(
      run(windowed("linalg.conv_2d_nchw_fchw" + steps, "1x1x1x?xi32", "2x1x1x2xi32", "1x2x1x2xi32"),
          {integers({1, 1, 1, 6}, row), integers({2, 1, 1, 2}, {1, 10, 0, -1}),
           integers({1, 2, 1, 2}, {100, 0, 0, 0})})[0] ==
      integers({1, 2, 1, 2}, {141, 63, -4, -6}));
  CHECK(
      run(windowed("linalg.conv_2d_nhwc_hwcf" + steps, "1x1x6x1xi32", "1x2x1x2xi32", "1x1x2x2xi32"),
          {integers({1, 1, 6, 1}, row), integers({1, 2, 1, 2}, {1, 0, 10, -1}),
           integers({1, 1, 2, 2}, {0, 0, 0, 0})})[0] == integers({1, 1, 2, 2}, {41, -4, 63, -6}));
  CHECK(run(windowed("linalg.depthwise_conv_1d_ncw_cw", "1x2x3xi32", "2x2xi32", "1x2x2xi32"),
            {integers({1, 2, 3}, row), integers({2, 2}, {1, 10, 0, -1}),
             integers({1, 2, 2}, {0, 0, 0, 0})})[0] == integers({1, 2, 2}, {21, 32, -5, -6}));
}

TEST_CASE("pooling reads only the shape of its window") {
  const auto [name, expected] = GENERATE(table<std::string, Sizes>(
      {{"sum", {4, 11}}, {"max", {4, 7}}, {"min", {-1, 1}}, {"max_unsigned", {-1, 7}}}));
  CHECK(run(windowed("linalg.pooling_nwc_" + name + " {strides = dense<2> : vector<1xi64>}",
                     "1x4x1xi32", "2xi32", "1x2x1xi32"),
            {integers({1, 4, 1}, {4, -1, 3, 7}), integers({2}, {9, 9}),
             integers({1, 2, 1}, {1, 1})})[0] == integers({1, 2, 1}, expected));
}

TEST_CASE("a window must stay inside its input, and must advance") {
  CHECK_THROWS_WITH(import_one(windowed("linalg.conv_1d", "4xf32", "3xf32", "3xf32")),
                    has("must stay inside axis 0 of 'x': 5 is more than 4"));
  CHECK_THROWS_WITH(import_one(windowed("linalg.conv_1d {strides = dense<0> : vector<1xi64>}",
                                        "4xf32", "3xf32", "2xf32")),
                    has("needs positive strides"));
}

TEST_CASE("arithmetic on dimensions is folded, so its assertions cost no kernel") {
  const ir::Function imported = import_one(function("%x: tensor<?x8xf32>", "index", R"(
    %c0 = arith.constant 0 : index
    %c2 = arith.constant 2 : index
    %c8 = arith.constant 8 : index
    %n = tensor.dim %x, %c0 : tensor<?x8xf32>
    %all = arith.muli %n, %c8 : index
    %half = arith.muli %n, %c2 : index
    %r = arith.divsi %all, %half : index
    %fits = arith.cmpi slt, %r, %c8 : index
    cf.assert %fits, "too many")"));
  CHECK(count_ops(imported, ir::Opcode::assertion) == 0);
  CHECK(ir::fill_value(imported.body.yields[0]) == ir::Scalar{i64, 4});
}

TEST_CASE("an indexing map that turns back is checked between its ends") {
  const auto repeating = [](const std::string& size) {
    return fmt::format("!x = tensor<{}xi32>\n!y = tensor<5xi32>\n", size) +
           function("%x: !x, %y: !y", "!y", R"(
      %r = linalg.generic {iterator_types = ["parallel"],
          indexing_maps = [affine_map<(i) -> (i mod 4)>, affine_map<(i) -> (i)>]}
          ins(%x : !x) outs(%y : !y) {
      ^bb0(%e: i32, %old: i32):
        linalg.yield %e : i32
      } -> !y)");
  };
  const Array y = integers({5}, {0, 0, 0, 0, 0});
  CHECK(run(repeating("?"), {integers({4}, {1, 2, 3, 4}), y})[0] == integers({5}, {1, 2, 3, 4, 1}));
  CHECK_THROWS_WITH(run(repeating("?"), {integers({3}, {1, 2, 3}), y}), has("must stay inside"));
  CHECK(count_ops(import_one(repeating("4")), ir::Opcode::assertion) == 0);
}

}  // namespace
}  // namespace kiln::test
