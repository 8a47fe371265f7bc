#include "mlir/support.h"

namespace kiln::test {
namespace {

const std::string kPackTypes =
    "!plain = tensor<?x?xi32>\n!packed = tensor<?x?x?xi32>\n!wide = tensor<?x?xi64>\n";
const Array kPlain = integers({2, 3}, {1, 2, 3, 4, 5, 6});
const Array kPacked = integers({2, 2, 2}, {1, 2, 4, 5, 3, 9, 6, 9});

Array run_op(const std::string& result, const std::string& op, const Array& plain = kPlain,
             std::int64_t tile = 2) {
  const std::string parameters = "%x: !plain, %p: !packed, %nine: i32, %tile: index, %w: !wide";
  return run(kPackTypes + function(parameters, result, "%r = " + op),
             {plain, kPacked, integers({}, {9}), index(tile), integers({0, 0}, {}, i64)})[0];
}

TEST_CASE("a size may be an element of an unpacked tensor") {
  const std::string body = R"(
    %e = tensor.empty() : tensor<4xi32>
    %u = linalg.unpack %p inner_dims_pos = [0] inner_tiles = [2] into %e : tensor<2x2xi32> -> tensor<4xi32>
    %c = arith.constant 3 : index
    %n = tensor.extract %u[%c] : tensor<4xi32>
    %size = arith.index_cast %n : i32 to index
    %r = tensor.splat %n[%size] : tensor<?xi32>)";
  CHECK(run(function("%p: tensor<2x2xi32>", "tensor<?xi32>", body),
            {integers({2, 2}, {9, 9, 9, 2})})[0] == integers({2}, {2, 2}));
}

TEST_CASE("pack and unpack are read in every spelling") {
  const std::string dialect = GENERATE("linalg", "tensor");
  const std::string layout = " outer_dims_perm = [1, 0] inner_dims_pos = [1] inner_tiles = [%tile]";
  const std::string pack =
      dialect + ".pack %x padding_value(%nine : i32)" + layout + " into %p : !plain -> !packed";
  const std::string unpack = dialect + ".unpack %p" + layout + " into %x : !packed -> !plain";
  CHECK(run_op("!packed", pack) == kPacked);
  CHECK(run_op("!plain", unpack) == kPlain);

  const std::string properties =
      "<{inner_dims_pos = array<i64: 1>, outer_dims_perm = array<i64: 1, 0>, "
      "static_inner_tiles = array<i64: -9223372036854775808>}>";
  CHECK(run_op("!packed", '"' + dialect + ".pack\"(%x, %p, %nine, %tile) " + properties +
                              " : (!plain, !packed, i32, index) -> !packed") == kPacked);
  CHECK(run_op("!plain", '"' + dialect + ".unpack\"(%p, %x, %tile) " + properties +
                             " : (!packed, !plain, index) -> !plain") == kPlain);

  for (const auto& [result, op] : {std::pair{"!packed", pack}, {"!plain", unpack}}) {
    CHECK_THROWS_WITH(run_op(result, op, kPlain, 0), has("must be positive"));
    CHECK_THROWS_WITH(run_op(result, op, kPlain, 3), has("as long as a tile: 2 is not 3"));
    CHECK_THROWS_WITH(run_op(result, op, integers({2, 5}, Sizes(10))), has("2 is not 3"));
  }
}

TEST_CASE("a malformed pack is refused") {
  const auto refusal = [](const std::string& middle, const std::string& message) {
    CHECK_THROWS_WITH(
        run_op("!packed", "linalg.pack %x " + middle + " into %p : !plain -> !packed"),
        has(message));
  };
  refusal("inner_dims_pos = [1] inner_tiles = [2]", "there is no padding value");
  refusal("inner_dims_pos = [2] inner_tiles = [2]", "axis 2 of a tensor of rank 2");
  refusal("inner_dims_pos = [1, 1] inner_tiles = [2, 2]", "axis 1 twice");
  refusal("inner_dims_pos = [1] inner_tiles = [2, 2]", "2 tile sizes for 1 tiled axes");
  refusal("inner_dims_pos = [1] inner_tiles = [0]", "from 1 to 2^48, but is 0");
  refusal("inner_dims_pos = [0, 1] inner_tiles = [2, 2]", "with 2 tiled axes cannot turn");
  refusal("outer_dims_perm = [1] inner_dims_pos = [1] inner_tiles = [2]", "has 1 of 2 axes");
  refusal("padding_value(%tile : index) inner_dims_pos = [1] inner_tiles = [2]", "cannot pad");
  CHECK_THROWS_WITH(
      run_op("!wide",
             "linalg.unpack %p inner_dims_pos = [1] inner_tiles = [2] into %w : !packed -> !wide"),
      has("cannot turn"));
}

TEST_CASE("a quantized product subtracts its zero points after widening") {
  const bool is_batched = GENERATE(false, true);
  const std::string text =
      fmt::format("!q = tensor<{0}1x2xi8>\n!w = tensor<{0}2x1xi8>\n!c = tensor<{0}1x1xi32>\n",
                  is_batched ? "1x" : "");
  const std::string op = fmt::format(
      "%r = linalg.quantized_{}matmul ins(%a, %b, %y, %z : !q, !w, i32, i32) outs(%c : !c) -> !c",
      is_batched ? "batch_" : "");
  const auto shape = [&](Sizes sizes) {
    if (is_batched) sizes.insert(sizes.begin(), 1);
    return sizes;
  };
  CHECK(run(text + function("%a: !q, %b: !w, %y: i32, %z: i32, %c: !c", "!c", op),
            {integers(shape({1, 2}), {-128, 3}, i8), integers(shape({2, 1}), {127, 5}, i8),
             integers({}, {2}), integers({}, {-3}), integers(shape({1, 1}), {1000})})[0] ==
        integers(shape({1, 1}), {1000 - 130 * 130 + 1 * 8}));
}

}  // namespace
}  // namespace kiln::test
