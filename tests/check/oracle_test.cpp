#include "interp/oracle.h"

#include <fmt/core.h>

#include <cmath>
#include <random>

#include "support/programs.h"

namespace kiln::test {
namespace {

using interp::Oracle;
using interp::Permitted;
using ir::Opcode;
using ir::Scalar;

// `body` may use the sum %s of the elements of %x.
Oracle oracle_of(const std::string& type, const std::string& body, const std::vector<double>& x,
                 bool strict_fp = false) {
  const ir::Function function = parse_one(fmt::format(R"(func @f(%x: f32[N]) -> {}[] {{
      %s = reduce add (; i < N) from f32(0) {{ %x[i] }}
      %y = generic () {{ {} }}
      return %y
    }})",
                                                      type, body));
  return {function, std::vector{make_array(f32, {std::ssize(x)}, x)}, strict_fp};
}

template <typename... Arguments>
Permitted permitted(const std::string& type, const std::string& body, const std::vector<double>& x,
                    Arguments... rest) {
  return oracle_of(type, body, x, rest...).results()[0].elements[0];
}

TEST_CASE("a sum may be in any order, but is exact if no order rounds") {
  const Permitted cancelled = permitted("f32", "%s", {1e8, 1, -1e8});
  CHECK(cancelled.contains(Scalar::real(f32, 0)));
  CHECK(cancelled.contains(Scalar::real(f32, 1)));
  CHECK_FALSE(cancelled.contains(Scalar::real(f32, 100)));
  CHECK(describe(permitted("f32", "%s", {1e8, 1, -1e8}, true)) == "0");
  CHECK(describe(permitted("f32", "%s", std::vector(100000, 1.5))) == "150000");
  CHECK(describe(permitted("f32", "%s", {INFINITY, 1, -INFINITY})) == "nan");
  CHECK(permitted("f32", "%s", {3e38, 3e38, -3e38}).contains(Scalar::real(f32, INFINITY)));
}

TEST_CASE("what is within its bound of flipping is inconclusive") {
  const std::vector<double> tenths(10, 0.1);
  CHECK(oracle_of("i1", "olt(%s, 1)", tenths).inconclusive() == 1);
  CHECK(describe(permitted("i1", "olt(%s, 1.001)", tenths)) == "true");
  CHECK(describe(permitted("f32", "floor(%s)", tenths)) == "0 to 1");
  CHECK(describe(permitted("bf16", "fcast<bf16>(%s)", tenths)) == "1");
  CHECK(oracle_of("f32", "%x[fptosi<i64>(%s)]", tenths).inconclusive() == 1);
}

TEST_CASE("elementwise arithmetic has one result") {
  const std::vector<double> x{1 + 0x1p-12, 1 + 0x1p-11};
  CHECK(describe(permitted("f32", "%x[0] * %x[0] - %x[1]", x)) == "0");
  CHECK(describe(permitted("f32", "%x[0] / %x[0]", {41})) == "1");
  CHECK(permitted("f32", "%x[0] * %x[0]", x).is_single);
}

TEST_CASE("only a sum of bf16 products may flush subnormals, unless floating point is strict") {
  const auto dot = [](DType type, double x, double y, bool strict_fp = false) {
    const ir::Function function = parse_one(fmt::format(R"(func @f(%x: {}[2]) -> f32[] {{
        %wide = generic (i < 2) {{ fcast<f32>(%x[i]) }}
        %s = reduce add (; i < 1) from f32(0) {{ %wide[i] * %wide[i + 1] }}
        return %s
      }})",
                                                        name_of(type)));
    const std::vector arguments{make_array<double>(type, {2}, {x, y})};
    return Oracle(function, arguments, strict_fp).results()[0].elements[0];
  };
  const Scalar zero = Scalar::real(f32, 0);
  for (const auto& [x, y] : {std::pair(0x1p-130, 0x1p127), std::pair(0x1p-70, 0x1p-70)}) {
    CHECK(dot(bf16, x, y).contains(zero));
    CHECK(dot(bf16, x, y).contains(Scalar::real(f32, x * y)));
    CHECK_FALSE(dot(bf16, x, y, true).contains(zero));
    CHECK_FALSE(dot(f32, x, y).contains(zero));
  }
  CHECK(dot(bf16, 0x1p-130, INFINITY).may_be_nan);
  CHECK(describe(dot(bf16, 3, 5)) == "15");
  CHECK(describe(dot(bf16, 0, 5)) == "0");
}

TEST_CASE("what the numerics leave open may change in an exact step") {
  CHECK(permitted("f32", "maxnum(%x[0], %x[1])", {0.0, -0.0}).is_open);
  CHECK(permitted("i8", "fptosi<i8>(%x[0])", {128}).is_open);
  CHECK(permitted("f32", "pow(%x[0], %x[1])", {1.1, 3}).is_open);
  CHECK_FALSE(permitted("f32", "exp(%x[0])", {1.1}).is_open);
  CHECK(describe(permitted("i8", "fptosi<i8>(%x[0])", {127.5})) == "127");
}

TEST_CASE("the op that first makes a NaN is named") {
  CHECK_THAT(*oracle_of("f32", "exp(log(%x[0])) + 1", {-1}).first_not_finite(),
             has("'log' at test.kiln:3:"));
  CHECK_THAT(*oracle_of("f32", "1 / %s + 1", {0}).first_not_finite(), has("is inf, which 'div'"));
  CHECK_THAT(*oracle_of("f32", "%s", {NAN}).first_not_finite(), has("an argument"));
  CHECK_FALSE(oracle_of("f32", "maxnum(log(%x[0]), 1)", {-1}).first_not_finite());
}

TEST_CASE("the range of every float op holds its value at each point of its operands' ranges") {
  std::mt19937_64 engine(1);
  const auto draw = [&](DType type) {
    constexpr double kSpecial[] = {0, 1, 2, 1e-42, 447, 3e38, INFINITY};
    const double size = engine() % 3 == 0 ? kSpecial[engine() % std::size(kSpecial)]
                                          : static_cast<double>(engine()) * 0x1p-62;
    return Scalar::real(type, engine() % 2 == 0 ? size : -size);
  };
  for (const DType type : {f32, f64, f16, f8E4M3FN}) {
    for (auto code = Opcode::add; is_scalar_op(code);
         code = static_cast<Opcode>(static_cast<int>(code) + 1)) {
      const std::vector<DType> types(scalar_op(code).arity, type);
      const DType result = code == Opcode::fcast ? f8E4M3FNUZ : result_type(code, types);
      if (type_error(code, types, result)) continue;
      int misses = 0;
      for (int round = 0; round < 300; ++round) {
        std::vector<Scalar> point;
        std::array<Permitted, 3> ranges;
        std::vector<const Permitted*> operands;
        for (Permitted& range : std::span(ranges).first(types.size())) {
          range = Permitted::just(point.emplace_back(draw(type)));
          for (auto more = engine() % 3; more > 0; --more) range.join(Permitted::just(draw(type)));
          operands.push_back(&range);
        }
        misses +=
            !interp::apply(code, operands, result, {}).contains(evaluate(code, point, result));
      }
      CAPTURE(name_of(code), name_of(type));
      CHECK(misses == 0);
    }
  }
}

}  // namespace
}  // namespace kiln::test
