#include <fmt/core.h>

#include "harness.h"

namespace kiln::test {
namespace {

std::string sum_of(std::string_view element, std::string_view length) {
  return fmt::format(R"(
    func @f(%x: i8[3, {1}], %start: i64[3]) -> i64[3] {{
      %y = reduce add (i < 3; j < {1}) from %start[i] - 5000000000 {{
        %byte = xor(%x[i, j] * 37, i8(-128))
        %unsigned = zext<i32>(%byte)
        %signed = sext<i32>(%byte)
        {0}
      }}
      return %y
    }})",
                     element, length);
}

DType accumulator(const ir::Function& function) {
  return find_ops(function, ir::Opcode::reduce).at(0)->result()->element();
}

TEST_CASE("narrow-sums adds up small integers in 32 bits") {
  const std::string_view element =
      GENERATE("zext<i64>(slt(%signed, 0))", "sext<i64>(slt(%signed, 0))", "zext<i64>(%byte)",
               "sext<i64>((%unsigned - %signed) * (%signed - 7))",
               "sext<i64>(select(slt(%signed, 0), 0 - %signed, %signed))",
               "smin(smax(%start[j % 3] * %start[i], -9), 9)", "and(%start[j % 3], 1023)",
               "ctpop(sext<i64>(%byte))");
  CAPTURE(element);
  CHECK(accumulator(checked("narrow-sums", sum_of(element, "83"))) == i32);
}

TEST_CASE("narrow-sums leaves a sum that may overflow") {
  const std::string_view element =
      GENERATE("zext<i64>(%signed)", "sext<i64>(%unsigned * 200000)",
               "sext<i64>(%unsigned * 16777216 - 2139095040)", "and(%start[j % 3], -2)",
               "smin(%start[j % 3], 9)", "sext<i64>(itrunc<i32>(%start[j % 3]))");
  CAPTURE(element);
  CHECK(accumulator(checked("narrow-sums", sum_of(element, "83"))) == i64);
}

TEST_CASE("narrow-sums counts the elements") {
  const auto for_length = [](std::string_view length, std::string_view element) {
    return accumulator(passes::narrow_sums(parse_one(sum_of(element, length)), options_for()));
  };
  CHECK(for_length("8421504", "zext<i64>(%byte)") == i32);
  CHECK(for_length("8421505", "zext<i64>(%byte)") == i64);
  CHECK(for_length("N", "zext<i64>(slt(%signed, 0))") == i64);
  // The parts of a split sum are short enough.
  CHECK(accumulator(lowered(parse_one(sum_of("zext<i64>(slt(%signed, 0))", "N")), "narrow-sums")) ==
        i32);
}

}  // namespace
}  // namespace kiln::test
