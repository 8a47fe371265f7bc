#include <cmath>

#include "mlir/support.h"

namespace kiln::test {
namespace {

// One query of depth 4 meets two keys, for products of 0 and 2 ln 3.
const Array kOneQuery = floats({1, 1, 4}, {2, 0, 0, 0});
const Array kTwoKeys = floats({1, 2, 4}, {0, 0, 0, 0, std::log(3.0), 0, 0, 0});
const Array kTwoValues = floats({1, 2, 1}, {10, 20});

double attend(const std::string& op, const Array& values = kTwoValues,
              const Array& mask = integers({1, 1, 2}, {1, 0}, i1)) {
  const std::string text =
      "!t = tensor<?x?x?xf32>\n!m = tensor<1x1x?xi1>\n" +
      function("%q: !t, %k: !t, %v: !t, %m: !m, %s: f32, %o: !t", "!t", "%r = " + op + " -> !t");
  const Array half = floats({}, {0.5});
  return values_of<double>(
      run(text, {kOneQuery, kTwoKeys, values, mask, half, floats({1, 1, 1}, {99})})[0])[0];
}

std::string with_maps(const std::string& values, const std::string& region) {
  std::string maps;
  for (const std::string subscripts : {"b, m, d", "b, k, d", values.c_str(), "", "b, m, n"})
    maps +=
        fmt::format("{}affine_map<(k, n, b, m, d) -> ({})>", maps.empty() ? "" : ", ", subscripts);
  return fmt::format(
      "iree_linalg_ext.attention {{indexing_maps = [{}]}} ins(%q, %k, %v, %s : !t, !t, !t, f32) "
      "outs(%o : !t) {{ ^bb0(%x: f32): {} iree_linalg_ext.yield %y : f32 }}",
      maps, region);
}

bool is_near(double value, double wanted) { return std::fabs(value - wanted) < 1e-5; }

TEST_CASE("each spelling of attention has its own default scale") {
  const std::string operands = " ins(%q, %k, %v : !t, !t, !t) outs(%o : !t)";
  CHECK(is_near(attend("iree_linalg_ext.attention" + operands), 19));
  CHECK(is_near(attend("tm_tensor.attention" + operands), 17.5));
  CHECK(is_near(attend("tm_tensor.attention {scale = -1.0 : f64}" + operands), 11));
  CHECK(is_near(attend("tm_tensor.attention <scale = 0xBF800000 : f32>" + operands), 11));
  CHECK(is_near(attend("tm_tensor.attention {scale = 5.000000e-01}" + operands), 17.5));
  CHECK(is_near(
      attend("iree_linalg_ext.attention ins(%q, %k, %v, %s : !t, !t, !t, f32) outs(%o : !t)"),
      17.5));
  CHECK(is_near(attend("iree_linalg_ext.attention {transpose_v = true}" + operands,
                       floats({1, 1, 2}, {10, 20})),
                19));
}

TEST_CASE("attention's mask removes keys, and an empty row gives zero") {
  const std::string op = "tm_tensor.attention ins(%q, %k, %v, %m : !t, !t, !t, !m) outs(%o : !t)";
  CHECK(attend(op) == 10);
  CHECK(attend(op, kTwoValues, integers({1, 1, 2}, {0, 0}, i1)) == 0);
}

TEST_CASE("causal attention removes later keys, beside any mask") {
  const std::string plain = " ins(%q, %k, %v : !t, !t, !t) outs(%o : !t)";
  CHECK(attend("tm_tensor.attention {is_causal = true}" + plain) == 10);
  CHECK(attend("tm_tensor.attention {is_causal}" + plain) == 10);
  CHECK(is_near(attend("tm_tensor.attention <is_causal = false>" + plain), 17.5));
  CHECK(attend("tm_tensor.attention {is_causal = true} ins(%q, %k, %v, %m : !t, !t, !t, !m) "
               "outs(%o : !t)",
               kTwoValues, integers({1, 1, 2}, {1, 1}, i1)) == 10);
}

TEST_CASE("attention's region changes the scaled score") {
  CHECK(is_near(attend(with_maps("b, k, n", "%y = arith.negf %x : f32")), 12.5));
  CHECK(is_near(attend(with_maps("b, k, n", R"(
    %j = iree_linalg_ext.index 0 : index
    %i = arith.index_cast %j : index to i32
    %f = arith.sitofp %i : i32 to f32
    %d = arith.mulf %x, %f : f32
    %y = arith.addf %x, %d : f32)")),
                19));
}

TEST_CASE("a faulty attention is refused") {
  const std::string plain = "%y = arith.negf %x : f32";
  CHECK_THROWS_WITH(attend(with_maps("b, k, n", plain), floats({1, 3, 1}, {1, 2, 3})),
                    has("2 is not 3"));
  CHECK_THROWS_WITH(attend(with_maps("b, d, n", plain)), has("neither the depth, the keys"));
  CHECK_THROWS_WITH(attend(with_maps("b, k, n", plain + R"(
    %c = arith.cmpf ogt, %x, %y : f32
    cf.assert %c, "positive")")),
                    has("has an assertion in its region"));
}

}  // namespace
}  // namespace kiln::test
