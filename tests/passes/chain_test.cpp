// Chains: groups that run tile by tile, with their halos.
#include <fmt/format.h>

#include <algorithm>

#include "ir/print.h"
#include "passes/harness.h"

namespace kiln::test {
namespace {

using ir::Opcode;

// Two passes over an image whose edges `subscript` decides.
std::string blur(std::string_view height, std::string_view width,
                 std::string_view column = "j + {}") {
  const auto at = [&](int step) { return fmt::format(fmt::runtime(column), step); };
  return fmt::format(R"(
    func @f(%x: f32[{0}, {1}]) -> f32[{0}, {1}] {{
      %a = generic (i < {0}, j < {1}) {{ %x[i, {2}] + 2 * %x[i, {3}] + %x[i, {4}] }}
      %b = generic (i < {0}, j < {1}) {{ %a[i - 1, j] + 2 * %a[i, j] + %a[i + 2, j - 1] }}
      return %b
    }})",
                     height, width, at(-1), at(0), at(1));
}

int count_chains(const ir::Function& function) {
  return static_cast<int>(
      std::ranges::count_if(function.body.ops, [](const ir::Op* op) { return is_chain(*op); }));
}

TEST_CASE("the passes over a large image meet in scratch memory") {
  const ir::Function function = lowered(parse_one(blur("2048", "2048")));
  CHECK(count_ops(function, Opcode::kernel) == 1);
  CHECK(temporaries(function).empty());
  CHECK(count_chains(lowered(parse_one(blur("64", "64")), "chain")) == 0);
}

TEST_CASE("a tile's halo gives zero outside the tensor, as the whole would") {
  const std::string text = blur("M", "N");
  CHECK(count_chains(checked("chain", ir::print(lowered(parse_one(text), "inline")))) == 1);
  const std::vector<Sizes> sizes{{{"M", 0}, {"N", 5}}, {{"M", 1}, {"N", 1}}, {{"M", 9}, {"N", 35}}};
  for (const passes::Options& options : {options_for(), with_every_rewrite()})
    CHECK(count_ops(lowered_and_checked(text, sizes, options), Opcode::kernel) == 1);
  check_machine_code(text, {{{"M", 3}, {"N", 2}}, {{"M", 150}, {"N", 1100}}});
}

TEST_CASE("clamped edges cost nothing inside") {
  const std::string text = blur("M", "N", "min(max(j + {}, 0), N - 1)");
  const ir::Function function =
      lowered_and_checked(text, {{{"M", 2}, {"N", 1}}, {{"M", 3}, {"N", 70}}});
  const auto loads = find_ops(function, Opcode::load);
  CHECK(std::ranges::count_if(loads, [&](const ir::Op* load) {
          return load->operands == ir::Vals{function.parameters[0]} &&
                 load->result()->type.lanes > 8;
        }) == 3);
}

TEST_CASE("products, filters and strides share a chain") {
  const std::string text = R"(
    func @f(%x: f32[H, 6, 8], %w: f32[8, 16], %d: f32[3, 3, 16], %p: f32[16, 9]) -> f32[(H + 1) / 2, 3, 9] {
      %a = reduce add (h < H, v < 6, k < 16; c < 8) from f32(1) { %x[h, v, c] * %w[c, k] }
      %b = reduce add (h < (H + 1) / 2, v < 3, k < 16; r < 3, s < 3) from f32(0) {
        %a[2*h + r - 1, 2*v + s - 1, k] * %d[r, s, k]
      }
      %y = reduce add (h < (H + 1) / 2, v < 3, k < 9; c < 16) from f32(0) { %b[h, v, c] * %p[c, k] }
      return %y
    })";
  const ir::Function function =
      lowered_and_checked(text, {{{"H", 1}}, {{"H", 6}}, {{"H", 7}}}, with_every_rewrite());
  for (const ir::Val packed : temporaries(function)) CHECK_THAT(ir::print(packed->type), !has("H"));
}

TEST_CASE("a tile that starts inside a weight's only panel reads nothing past it") {
  const std::string text = R"(
    func @f(%x: i8[6, 8], %w: i8[8, 15]) -> i32[6, 15] {
      %a = reduce add (i < 6, j < 15; k < 8) from i32(0) { sext<i32>(%x[i, k]) * sext<i32>(%w[k, j]) }
      %b = generic (i < 6, j < 15) { %a[i - 1, j] + %a[i, j] + %a[i + 1, j] }
      return %b
    })";
  passes::Options options = with_every_rewrite();
  options.target.has_dot_i16 = true;
  options.weights = {"w"};
  options.steering.propose = [](const std::string&, const passes::Question& question,
                                ir::Choice answer) {
    if (question.name == "tile") answer.numbers = {3, 12};
    return answer;
  };
  CHECK(count_chains(lowered(parse_one(text), "chain", options)) == 1);
  lowered_and_checked(text, {{}}, options);
}

TEST_CASE("what another group reads too, or a tile would need whole, stays out of a chain") {
  const std::string last =
      GENERATE(as<std::string>(), "%a[i - 1, j] + %a[i, j + 1] + %a[i + 1, j] }\nreturn %b, %a",
               "%a[M - 1 - i, j % 5] + %a[0, 0] + %a[1, 1] }\nreturn %b, %x");
  const ir::Function function = lowered(parse_one(fmt::format(R"(
    func @f(%x: f32[M, N]) -> (f32[M, N], f32[M, N]) {{
      %a = generic (i < M, j < N) {{ %x[i, j - 1] + %x[i, j] + %x[i, j + 1] }}
      %b = generic (i < M, j < N) {{ {}
    }})",
                                                              last)),
                                        "chain", with_every_rewrite());
  CHECK(count_chains(function) == 0);
}

TEST_CASE("a tensor that is updated in place is not read by a later tile") {
  const std::string text = R"(
    func @f(%x: f32[M, 8]) -> f32[M, 8] alias %x {
      %a = generic (i < M, j < 8) { %x[i - 1, j] + %x[i, j] + %x[i + 1, j] }
      %b = generic (i < M, j < 8) { %a[i - 1, j] + %a[i, j] + %a[i + 1, j] }
      return %b
    })";
  lowered_and_checked(text, {{{"M", 9}}}, with_every_rewrite());
  CHECK(count_chains(lowered(parse_one(text), "chain", with_every_rewrite())) == 0);
}

}  // namespace
}  // namespace kiln::test
