// Programs that hold their weights, as exported models do.
#include <fmt/format.h>

#include <cstdint>
#include <fstream>
#include <string>
#include <variant>
#include <vector>

#include "kiln/compile.h"
#include "runtime/format.h"
#include "support/catch.h"
#include "support/temporary_directory.h"

namespace kiln::test {
namespace {

constexpr int kWidth = 48;

std::int32_t weight_at(int layer, int row, int column) {
  return (layer + 3 * row + column) % 5 - 2;
}

// Each layer is a product with the transpose of a resource.
std::string layered_model(int layers) {
  std::string text = "!x = tensor<8x48xi32>\n!w = tensor<48x48xi32>\n";
  text += "func.func @main(%x0: !x) -> !x {\n%zeros = tensor.empty() : !x\n";
  std::string resources;
  for (int layer = 0; layer < layers; ++layer) {
    text += fmt::format(
        "%w{0} = arith.constant dense_resource<w{0}> : !w\n"
        "%t{0} = linalg.transpose ins(%w{0} : !w) outs(%w{0} : !w) permutation = [1, 0]\n"
        "%x{1} = linalg.matmul ins(%x{0}, %t{0} : !x, !w) outs(%zeros : !x) -> !x\n",
        layer, layer + 1);
    resources += fmt::format("{}w{}: \"0x04000000", layer > 0 ? ",\n" : "", layer);
    for (int k = 0; k < kWidth * kWidth; ++k) {
      const auto weight = static_cast<std::uint32_t>(weight_at(layer, k / kWidth, k % kWidth));
      resources += fmt::format("{:08X}", __builtin_bswap32(weight));
    }
    resources += '"';
  }
  return fmt::format("{}return %x{} : !x\n}}\n{{-# dialect_resources: {{ builtin: {{ {} }} }} #-}}",
                     text, layers, resources);
}

std::filesystem::path write_model(const TemporaryDirectory& directory, const std::string& text) {
  const std::filesystem::path file = directory.path() / "model.mlir";
  std::ofstream(file) << text;
  return file;
}

std::vector<std::int32_t> run_model(const Program& program, const CompileOptions& options) {
  std::vector<std::int32_t> x(8 * kWidth);
  std::vector<std::int32_t> y(x.size());
  for (int k = 0; k < std::ssize(x); ++k) x[k] = k % 7;
  compile(program, options).function("main")({view(x, {8, kWidth})}, {view(y, {8, kWidth})});
  return y;
}

TEST_CASE("constants are packed while compiling, and equal layers share a kernel") {
  const TemporaryDirectory directory;
  const std::string text = layered_model(4);
  const Program program = Program::load(write_model(directory, text));
  std::string packed;
  const auto after_pass = [&](std::string_view pass, std::string_view dump) {
    if (pass == "data-tile") packed = dump;
  };
  CHECK(run_model(program, {.after_pass = after_pass}) ==
        run_model(Program::parse(text), {.target = "interp"}));
  CHECK_THAT(packed, has("panels") && has("dense i32[48, 48] elided"));

  const runtime::Variant variant = runtime::read_module(compile_to_bytes(program))[0];
  CHECK(variant.plans[0].steps.size() == 4);
  CHECK(variant.plans[0].constants.size() == 4);
  CHECK(variant.code.kernels.size() == 1);
}

TEST_CASE("weights that stay in their file are checked, and tell cached modules apart") {
  const TemporaryDirectory directory;
  const CompileOptions cached{.cache = directory.path() / "cache"};
  std::string text = layered_model(1);
  const Program first = Program::load(write_model(directory, text));
  const std::vector<std::int32_t> before = run_model(first, cached);

  char& digit = text[text.rfind('"') - 2 * 4 * 100];
  digit = '7';
  text += '\n';
  CHECK(run_model(Program::load(write_model(directory, text)), cached) != before);
  CHECK_THROWS_WITH(compile(first), has("it has changed since the program was loaded"));

  text[text.rfind('"') - 1] = 'x';
  CHECK_THROWS_WITH(compile(Program::load(write_model(directory, text))),
                    has("pairs of hexadecimal digits"));
}

TEST_CASE("a reduction of constants is computed once, for a program with many kernels") {
  std::string text = "func @main(%x0: i32[8, 48]) -> i32[8, 48] {\n%table = dense i32[48] [1";
  for (int k = 1; k < kWidth; ++k) text += fmt::format(", {}", k * k % 11);
  text += "]\n%sums = scan (; j < 48) carry (%a = i32(0)) { %a + %table[j] }\n";
  constexpr int kLayers = 24;
  for (int layer = 0; layer < kLayers; ++layer) {
    text += fmt::format(
        "%x{1} = reduce add (i < 8, j < 48; k < {2}) from i32(0) "
        "{{ %x{0}[i, k] * %x{0}[7 - i, (j + k) % 48] + %sums[j] }}\n",
        layer, layer + 1, layer + 20);
  }
  const Program program = Program::parse(text + fmt::format("return %x{}\n}}", kLayers));
  CHECK(run_model(program, {}) == run_model(program, {.target = "interp"}));
  const runtime::Variant variant = runtime::read_module(compile_to_bytes(program))[0];
  for (const auto& step : variant.plans[0].steps)
    CHECK_THAT(std::get<runtime::Launch>(step).description, !has("scan"));
}

}  // namespace
}  // namespace kiln::test
