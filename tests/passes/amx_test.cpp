// Products on AMX's tiles: in the interpreter, and as machine code on a processor or a model.
#include <fmt/format.h>

#include <algorithm>

#include "amx_model.h"
#include "cpu/compiler.h"
#include "harness.h"
#include "runtime/cpu_features.h"

namespace kiln::test {
namespace {

std::string product_of(const std::string& type, int rows, int columns, int steps) {
  return fmt::format(
      R"(func @f(%x: {0}[{1}, {3}], %w: {0}[{2}, {3}]) -> {4}[{1}, {2}] {{
        %y = reduce add (m < {1}, n < {2}; k < {3}) from {4}(3) {{ {5}(%x[m, k]) * {5}(%w[n, k]) }}
        return %y
      }})",
      type, rows, columns, steps, type == "i8" ? "i32" : "f32",
      type == "i8" ? "sext<i32>" : "fcast<f32>");
}

// Takes AMX wherever it is offered, and short blocks of K.
passes::Options on_tiles(const Target& target) {
  passes::Options options{.target = target};
  options.steering.propose = [](const std::string&, const passes::Question& question,
                                const ir::Choice&) -> std::optional<ir::Choice> {
    if (question.name == "block_k") return ir::Choice{.name = "block_k", .numbers = {128}};
    if (question.name != "instruction" || !question.words[0].starts_with("amx_")) return {};
    return ir::Choice{.name = "instruction", .word = question.words[0]};
  };
  return options;
}

// Whose sums are exact in any order.
std::vector<interp::Array> whole_arguments(const ir::Function& function) {
  std::vector<interp::Array> arguments = random_arguments(function, {});
  for (interp::Array& array : arguments) {
    for (std::size_t k = 0; array.type == bf16 && k < array.data.size(); k += 2) {
      array.data[k] &= std::byte{0xc0};
      array.data[k + 1] = (array.data[k + 1] & std::byte{0x80}) | std::byte{0x40};
    }
  }
  return arguments;
}

TEST_CASE("a schedule may put a product on tiles, and kiln does not by itself") {
  const std::string type = GENERATE("i8", "bf16");
  const Target target = cpu::find_machine("sapphirerapids").target;
  passes::Options options = on_tiles(target);
  if (GENERATE(false, true)) options.weights = {"w"};
  const ir::Function before = parse_one(product_of(type, 37, 70, 192));
  const ir::Function after = lowered(before, "plan-memory", options);
  CHECK(find_ops(after, ir::Opcode::multiply_tiles).size() == 1);
  check_round_trip(after);
  const auto arguments = whole_arguments(before);
  CHECK(interp::interpret(after, arguments) == interp::interpret(before, arguments));

  CHECK(find_ops(lowered(before, "lower", {.target = target}), ir::Opcode::multiply_tiles).empty());
  const ir::Function ragged = parse_one(product_of(type, 37, 70, 200));
  CHECK(find_ops(lowered(ragged, "lower", options), ir::Opcode::multiply_tiles).empty());
}

TEST_CASE("only code that uses tiles needs AMX") {
  const cpu::Machine machine = cpu::find_machine("sapphirerapids");
  const bool uses = GENERATE(false, true);
  const ir::Function function =
      lowered(parse_one(product_of("i8", 32, 32, 128)), "plan-memory",
              uses ? on_tiles(machine.target) : passes::Options{.target = machine.target});
  CHECK(std::ranges::count(cpu::compile({&function, 1}, machine).features, "amx-tile") == uses);
}

TEST_CASE("the machine code for tiles gives the interpreter's results", "[.amx]") {
  if (!runtime::host_has_feature("avx2")) skip("this needs an x86-64 processor with AVX2");
  const bool is_modelled = !runtime::host_has_feature("amx-tile");
  cpu::Machine machine = cpu::find_machine("x86-64-v3");
  machine.features = "+amx-tile,+amx-int8,+amx-bf16";
  machine.target.has_amx = true;
  const ir::Function before = parse_one(product_of(GENERATE("i8", "bf16"), 37, 70, 192));
  const ir::Function after = lowered(before, "plan-memory", on_tiles(machine.target));
  runtime::Code code = cpu::compile({&after, 1}, machine);
  if (is_modelled) code.features.clear();
  const runtime::MappedCode mapped = runtime::map_code(code);
  REQUIRE(mapped.kernels.size() == 1);

  const auto arguments = whole_arguments(before);
  const auto expected = interp::interpret(before, arguments);
  std::vector<std::byte> result(expected[0].data.size());
  const ir::Op& kernel = *find_ops(after, ir::Opcode::kernel)[0];
  std::vector<std::int64_t> addresses;
  for (const ir::Val buffer : ir::captures(kernel)) {
    const auto k = std::ranges::find(after.parameters, buffer) - after.parameters.begin();
    addresses.push_back(
        reinterpret_cast<std::int64_t>(k < 2 ? arguments[k].data.data() : result.data()));
  }
  alignas(64) static std::array<std::byte, 1 << 20> scratch;
  const AmxModel model;
  mapped.kernels[0](addresses.data(), scratch.data(), 0, kernel.loops[0]->end.constant_term());
  CHECK(result == expected[0].data);
  CHECK((AmxModel::products() > 0) == is_modelled);
  CHECK(AmxModel::is_released());
}

}  // namespace
}  // namespace kiln::test
