// Products of bytes: their zero points, and weights that lie in the words of an instruction.
#include <fmt/format.h>

#include <algorithm>

#include "ir/print.h"
#include "passes/harness.h"

namespace kiln::test {
namespace {

using ir::Opcode;

// The operands are scaled to fill their bytes.
std::string integer_product(std::string_view row, std::string_view column) {
  return fmt::format(R"(
    func @f(%x: i8[M, 12], %w: i8[12, 20], %p: i32[M], %q: i32[20]) -> i32[M, 20] {{
      %a = generic (m < M, k < 12) {{ %x[m, k] * 37 }}
      %y = reduce add (m < M, n < 20; k < 12) from i32(5) {{ ({}) * ({}) }}
      return %y
    }})",
                     row, column);
}

passes::Options with_dot(bool Target::* instruction) {
  passes::Options options = options_for();
  options.target.*instruction = true;
  options.weights = {"w"};
  return options;
}

TEST_CASE("zero points leave the sum, which then takes a dot-product instruction") {
  const auto [instruction, code] =
      GENERATE(table<bool Target::*, Opcode>({{&Target::has_dot_i16, Opcode::dot_i16},
                                              {&Target::has_dot_u8i8, Opcode::dot_u8i8},
                                              {&Target::has_dot_i8, Opcode::dot_i8}}));
  const std::string text =
      GENERATE(integer_product("zext<i32>(%a[m, k]) - %p[m]", "sext<i32>(%w[k, n])"),
               integer_product("sext<i32>(%a[m, k]) + 3", "%q[n] + zext<i32>(%w[k, n])"),
               integer_product("zext<i32>(%a[m, k])", "sext<i32>(%w[k, n]) - %q[n] * %p[0]"));
  checked("fold-zero-points", text, {}, with_dot(instruction));
  const std::vector<Sizes> sizes{{{"M", 1}}, {{"M", 31}}};
  CHECK(count_ops(lowered_and_checked(text, sizes, with_dot(instruction)), code) > 0);
}

TEST_CASE("an offset that changes along the sum stays in it") {
  const std::string text = integer_product("zext<i32>(%a[m, k]) - %q[k]", "sext<i32>(%w[k, n])");
  CHECK(count_ops(checked("fold-zero-points", text), Opcode::reduce) == 1);
}

TEST_CASE("a weight is bound in words, and no call packs it again") {
  const auto [instruction, type] =
      GENERATE(table<bool Target::*, std::string>({{&Target::has_dot_i16, "i8[2, 6, 16, 2]"},
                                                   {&Target::has_dot_u8i8, "i8[2, 3, 16, 4]"},
                                                   {&Target::has_dot_i8, "i8[2, 3, 16, 4]"}}));
  const ir::Function function =
      lowered_and_checked(integer_product("sext<i32>(%x[m, k])", "sext<i32>(%w[k, n])"),
                          {{{"M", 1}}, {{"M", 8}}}, with_dot(instruction));
  CHECK(ir::print(temporaries(function).at(0)->type) == type);
  CHECK_THAT(find_ops(function, Opcode::kernel).back()->text, has("ready panels by dot"));
}

TEST_CASE("a block of K may be a single word of a bound weight") {
  passes::Options options = with_dot(&Target::has_dot_i16);
  options.steering.propose = [](const std::string&, const passes::Question& question,
                                ir::Choice answer) {
    if (question.name == "block_k") answer.numbers = {2};
    return answer;
  };
  lowered_and_checked(integer_product("sext<i32>(%x[m, k])", "sext<i32>(%w[k, n])"), {{{"M", 8}}},
                      options);
}

}  // namespace
}  // namespace kiln::test
