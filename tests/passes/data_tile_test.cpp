#include <fmt/core.h>

#include "harness.h"
#include "ir/bounds.h"
#include "ir/print.h"

using namespace kiln;
using namespace kiln::test;
using ir::Opcode;

namespace {

// Panels of f32 are 16 wide.
passes::Options with_weights(std::vector<std::string> weights = {"w"}) {
  passes::Options options = options_for();
  options.weights = std::move(weights);
  return options;
}

// The types of the tensors that the pass adds. No read of one may need a guard.
std::vector<std::string> packs(std::string_view text, std::vector<Sizes> cases = {},
                               const passes::Options& options = with_weights()) {
  const ir::Function after = checked("data-tile", text, std::move(cases), options);
  const auto is_pack = [](ir::Val tensor) { return tensor->is(Opcode::pack); };
  for (const ir::Op* read : find_ops(after, Opcode::read)) {
    const ir::Val tensor = read->operands[0];
    for (int axis = 0; is_pack(tensor) && axis < tensor->type.rank(); ++axis)
      CHECK(ir::Prover(after).within(read->indices[axis], tensor->type.shape[axis]));
  }
  std::vector<std::string> types;
  for (const ir::Op* op : find_ops(after, Opcode::pack))
    types.push_back(ir::print(op->result()->type));
  return types;
}

// Of a product of f32[9, 8] and the column factor, which has 20 columns.
std::vector<std::string> packs_of(const char* parameters, const char* factor,
                                  const passes::Options& options = with_weights()) {
  return packs(fmt::format(R"(
    func @f(%x: f32[9, 8], {}) -> f32[9, 20] {{
      %y = reduce add (m < 9, n < 20; k < 8) from f32(0) {{ %x[m, k] * {} }}
      return %y
    }})",
                           parameters, factor),
               {}, options);
}

using Types = std::vector<std::string>;

}  // namespace

TEST_CASE("data-tile packs a weight of any size into panels") {
  constexpr const char* kText = R"(
    func @f(%x: f32[M, K], %w: bf16[N, K]) -> f32[M, N] {
      %y = reduce add (m < M, n < N; k < K) from f32(0) { %x[m, k] * fcast<f32>(%w[n, k]) }
      return %y
    })";
  std::vector<Sizes> cases;
  for (const int n : {0, 1, 15, 16, 17, 40}) cases.push_back({{"M", 2}, {"K", n % 4}, {"N", n}});
  cases.push_back({{"M", 2}, {"K", 5}, {"N", 32}});
  CHECK(packs(kText, cases) == Types{"bf16[(N + 15) / 16, K, 16]"});
  CHECK_THAT(ir::print(checked("data-tile", kText, cases, with_weights())),
             has("pack %w along [0, 1, 0]") && has("%w.panels[n / 16, k, n % 16; panels 16]"));
}

TEST_CASE("data-tile puts the batch before the panels, and the depth in the order of its loops") {
  CHECK(packs(R"(
    func @f(%x: f32[2, 9, 3, 4], %w: f32[4, 40, 3]) -> f32[2, 9, 20] {
      %y = reduce add (h < 2, m < 9, n < 20; p < 3, q < 4) from f32(0) {
        %x[h, m, p, q] * %w[q, 20*h + n, p]
      }
      return %y
    })") == Types{"f32[2, 2, 3, 4, 16]"});
}

TEST_CASE("data-tile packs each tensor of a dequantization in its own type") {
  CHECK(packs_of("%w: i8[20, 4], %s: f16[20, 2], %z: f32[20]",
                 "(sitofp<f32>(%w[n, k / 2]) * fcast<f32>(%s[n, k / 4]) + %z[n])",
                 with_weights({"w", "s", "z"})) == Types{"i8[2, 4, 16]", "f16[2, 2, 16]"});
}

TEST_CASE("data-tile packs only the slice that is read, and pads it with zeros") {
  CHECK(packs_of("%w: f32[3, 64, 12]", "%w[1, n + 7, k + 2]") == Types{"f32[2, 8, 16]"});
  CHECK(packs_of("%w: f32[10, 6]", "%w[n - 3, k]").empty());  // mostly outside the weight

  ir::Function after = checked("data-tile", R"(
    func @f(%x: f32[9, 8], %w: f32[8, 64]) -> f32[9, 20] {
      %y = reduce add (m < 9, n < 20; k < 8) from f32(0) { %x[m, k] * %w[k, n] }
      return %y
    })",
                               {}, with_weights());
  after.body.yields = {find_ops(after, Opcode::pack).at(0)->result()};
  const auto panels = values_of<float>(interp::interpret(after, random_arguments(after, {}))[0]);
  CHECK(std::ranges::count(panels, 0.0F) == 8 * (32 - 20));
}

TEST_CASE("data-tile keeps a gathered axis whole, and its guard") {
  const ir::Function after = checked("data-tile", R"(
    func @f(%x: f32[6, 9, 8], %expert: i64[6], %w: f32[4, 20, 8]) -> f32[6, 9, 20] {
      %y = reduce add (b < 6, m < 9, n < 20; k < 8) from f32(0) { %x[b, m, k] * %w[%expert[b], n, k] }
      return %y
    })",
                                     {}, with_weights());
  CHECK(ir::print(find_ops(after, Opcode::pack).at(0)->result()->type) == "f32[4, 2, 8, 16]");
}

TEST_CASE("data-tile shares a pack between contractions") {
  CHECK(packs(R"(
    func @f(%a: f32[9, 8], %b: f32[10, 8], %w: f32[20, 8]) -> (f32[9, 20], f32[10, 20]) {
      %y = reduce add (m < 9, n < 20; k < 8) from f32(0) { %a[m, k] * %w[n, k] }
      %z = reduce add (i < 10, j < 20; d < 8) from f32(0) { %w[j, d] * %b[i, d] }
      return %y, %z
    })")
            .size() == 1);
}

TEST_CASE("data-tile marks an operand that is in panels already, if they are as wide as its own") {
  const auto is_marked = [](int width) {
    const ir::Function after = checked("data-tile", fmt::format(R"(
      func @f(%x: f32[9, 8], %p: f32[3, 8, {0}]) -> f32[9, 20] {{
        %y = reduce add (m < 9, n < 20; k < 8) from f32(0) {{ %x[m, k] * %p[n / {0}, k, n % {0}] }}
        return %y
      }})",
                                                                width));
    return find_ops(after, Opcode::read).back()->panel_width > 0;
  };
  CHECK(is_marked(16));
  CHECK_FALSE(is_marked(8));
}

TEST_CASE("a kernel reads marked panels in place, and packs any other operand") {
  const auto schedule = [](const char* mark) {
    return ir::print(checked("choose-schedule", fmt::format(R"(
      func @f(%x: f32[200, 8], %p: f32[3, 8, 16]) -> f32[200, 40] {{
        %y = reduce add (m < 200, n < 40; k < 8) from f32(0) {{ %x[m, k] * %p[n / 16, k, n % 16{}] }}
        return %y
      }})",
                                                            mark)));
  };
  CHECK_THAT(schedule("; panels 16"), has("; panels 16]") && !has("pack_b = true"));
  CHECK_THAT(schedule(""), has("pack_b = true"));
}

TEST_CASE("data-tile leaves the rest alone") {
  passes::Options off = with_weights();
  off.data_tiling = false;
  CHECK(packs_of("%w: f32[20, 8]", "%w[n, k]").size() == 1);
  CHECK(packs_of("%w: f32[20, 8]", "%w[n, k]", off).empty());
  CHECK(packs_of("%w: f32[20, 8]", "%w[n, k]", with_weights({"x"})).empty());
  CHECK(packs_of("%w: f32[20]", "%w[n]").empty());
  CHECK(packs_of("%w: f32[10, 8]", "%w[n / 2, k]").empty());
  CHECK(packs_of("%w: f32[27]", "%w[n + k]").empty());
  CHECK(packs_of("%w: f32[20, 8], %ids: i64[20]", "%w[%ids[n], k]").empty());
  CHECK(packs(R"(
    func @f(%x: f32[8], %w: f32[100, 8]) -> f32[100] {
      %y = reduce add (n < 100; k < 8) from f32(0) { %x[k] * %w[n, k] }
      return %y
    })")
            .empty());
}

TEST_CASE("a lookup in a packed weight reads the panels, so the weight need not be kept") {
  const auto after = checked("data-tile", R"(
    func @f(%ids: i64[M], %w: f32[21, 8]) -> f32[M, 21] {
      %e = generic (i < M, k < 8) { %w[xor(%ids[i] * 7 - 9, 1), k] }
      %y = reduce add (i < M, n < 21; k < 8) from f32(0) { %e[i, k] * %w[n, k] }
      return %y
    })",
                             {}, with_weights());
  CHECK_THAT(ir::print(after), has("pack %w") && !has("%w["));
}
