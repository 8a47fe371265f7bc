#include <fmt/core.h>

#include "harness.h"

namespace kiln::test {
namespace {

using ir::Opcode;

int rank_of_product(const ir::Function& function) {
  return find_ops(function, Opcode::reduce).at(0)->rank;
}

TEST_CASE("unflatten lets the bias of a batched layer join its product") {
  const std::string text = fmt::format(R"(
    func @f(%x: f32[B, {0}, 8], %w: f32[16, 8], %bias: f32[{0}, 16]) -> f32[B, {0}, 16] {{
      %p = reduce add (r < B * {0}, n < 16; k < 8) from f32(1) {{ %x[r / {0}, r % {0}, k] * %w[n, k] }}
      %twice = generic (r < B * {0}, n < 16) {{ %p[r, n] + sitofp<f32>(r) }}
      %y = generic (b < B, t < {0}, n < 16) {{ %twice[{0} * b + t, n] + %bias[t, n] }}
      return %y
    }})",
                                       GENERATE("7", "T"));
  const auto after = checked("unflatten", text);
  CHECK(rank_of_product(after) == 3);
  CHECK(find_ops(after, Opcode::read).at(0)->indices[1].as_value());
  CHECK(count_ops(lowered(parse_one(text), "fuse"), Opcode::group) == 1);
  check_machine_code(text, {{{"B", 5}, {"T", 7}}, {{"B", 0}, {"T", 7}}});
}

TEST_CASE("unflatten splits an axis only if every read divides it alike") {
  const auto rank_after = [](std::string_view element, std::string_view second = "%y") {
    return rank_of_product(
        checked("unflatten",
                fmt::format(R"(
      func @f(%x: f32[24, 8], %w: f32[16, 8]) -> (f32[4, 6, 16], {}) {{
        %p = reduce add (r < 24, n < 16; k < 8) from f32(0) {{ %x[r, k] * %w[n, k] }}
        %y = generic (b < 4, t < 6, n < 16) {{ {} }}
        return %y, {}
      }})",
                            second == "%y" ? "f32[4, 6, 16]" : "f32[24, 16]", element, second)));
  };
  CHECK(rank_after("%p[6 * b + t, n]") == 3);
  CHECK(rank_after("%p[4 * t + b, n] - %p[4 * t + b, 15 - n]") == 3);
  CHECK(rank_after("%p[6 * b + t, n] - %p[4 * t + b, n]") == 2);
  CHECK(rank_after("%p[6 * b + t, n] - %p[3, n]") == 2);
  CHECK(rank_after("%p[6 * b + t + 1, n]") == 2);
  CHECK(rank_after("%p[5 * b + t, n]") == 2);
  CHECK(rank_after("%p[6 * b + t, n]", "%p") == 2);
}

TEST_CASE("unflatten does not part an epilogue from a product that stays whole") {
  const auto after = checked("unflatten", R"(
    func @f(%x: f32[24, 8], %w: f32[32, 8]) -> f32[24, 2, 16] {
      %p = reduce add (r < 24, n < 32; k < 8) from f32(0) { %x[r, k] * %w[n, k] }
      %biased = generic (r < 24, n < 32) { %p[r, n] + %w[n, 0] }
      %twice = generic (r < 24, n < 32) { %biased[r, n] * 2 }
      %y = generic (r < 24, h < 2, d < 16) { -%twice[r, 16 * h + d] }
      return %y
    })");
  CHECK(find_ops(after, Opcode::generic).at(0)->rank == 2);
  CHECK(find_ops(after, Opcode::generic).at(1)->rank == 2);
}

TEST_CASE("unflatten keeps the columns of a product whole") {
  CHECK(rank_of_product(checked("unflatten", R"(
    func @f(%x: f32[24, 8], %w: f32[32, 8]) -> f32[24, 2, 16] {
      %p = reduce add (r < 24, n < 32; k < 8) from f32(0) { %x[r, k] * %w[n, k] }
      %y = generic (r < 24, h < 2, d < 16) { -%p[r, 16 * h + d] }
      return %y
    })")) == 2);
}

}  // namespace
}  // namespace kiln::test
