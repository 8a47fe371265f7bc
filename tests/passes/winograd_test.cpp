// Winograd's method: where it is chosen, how close floats stay, and that integers stay exact.
#include <fmt/format.h>

#include <cmath>
#include <random>

#include "check/stages.h"
#include "ir/packing.h"
#include "kiln/kiln.h"
#include "passes/harness.h"

namespace kiln::test {
namespace {

using ir::Opcode;

// Over an image of H x W, with `taps` along each side and as much `padding`.
std::string convolution(std::string_view type, int channels, int taps, int padding,
                        std::string_view height = "H", std::string_view width = "W",
                        int filters = 16) {
  const bool is_bytes = type == "i8";
  return fmt::format(
      R"(func @f(%x: {0}[{4}, {5}, {1}], %w: {0}[{8}, {1}, {2}, {2}]) -> {6}[{4}, {5}, {8}] {{
        %y = reduce add (h < {4}, v < {5}, k < {8}; r < {2}, s < {2}, c < {1}) from {6}(1) {{
          {7}(%x[h + r - {3}, v + s - {3}, c; else 0]) * {7}(%w[k, c, r, s])
        }}
        return %y
      }})",
      type, channels, taps, padding, height, width, is_bytes ? "i32" : "f32",
      is_bytes ? "sext<i32>" : "", filters);
}

// The multiplications of its largest sum.
double products(const ir::Function& function) {
  double most = 0;
  for (const ir::Op* sum : find_ops(function, Opcode::reduce))
    most = std::max(most, static_cast<double>(product(ir::extents(sum->loops)).constant_term()));
  return most;
}

std::vector<interp::Array> normal_arguments(const ir::Function& function, const Sizes& sizes) {
  std::vector<interp::Array> arguments = random_arguments(function, sizes);
  std::mt19937 engine(arguments[0].data.size());
  for (interp::Array& array : arguments) {
    std::vector<double> values(array.data.size() / size_of(array.type));
    for (double& value : values) value = std::normal_distribution()(engine);
    array = make_array(array.type, array.shape, values);
  }
  return arguments;
}

double relative_error(const interp::Array& found, const interp::Array& wanted) {
  const std::vector<double> values = values_of<double>(found);
  double error = 0;
  double norm = 0;
  auto value = values.begin();
  for (const double exact : values_of<double>(wanted)) {
    error = std::hypot(error, *value++ - exact);
    norm = std::hypot(norm, exact);
  }
  return error == 0 ? 0 : error / norm;
}

TEST_CASE("a large 3x3 convolution takes a quarter of the multiplications") {
  const ir::Function direct = parse_one(convolution("f32", 64, 3, 1, "56", "56"));
  CHECK(products(lowered(direct, "winograd")) * 4 == products(direct));

  passes::Options strict = options_for();
  strict.strict_fp = true;
  CHECK(count_ops(lowered(direct, "winograd", strict), Opcode::generic) == 0);
}

TEST_CASE("a convolution stays direct where the transforms would not repay, or round too much") {
  const ir::Function direct = parse_one(GENERATE(
      convolution("f32", 4, 3, 1, "56", "56"), convolution("f32", 512, 3, 1, "2", "2"),
      convolution("f32", 4096, 3, 1, "56", "56"), convolution("f32", 64, 7, 3, "56", "56")));
  CHECK(products(lowered(direct, "winograd")) == products(direct));
}

TEST_CASE("floats stay within their bound, whatever the last tile holds") {
  const auto [taps, padding] = GENERATE(table<int, int>({{3, 1}, {3, 0}, {4, 2}, {5, 2}}));
  const ir::Function direct = parse_one(convolution("f32", 16, taps, padding));
  const ir::Function transformed = lowered(direct);
  REQUIRE(count_ops(lowered(direct, "winograd"), Opcode::generic) == 4);
  for (const Sizes& sizes : {Sizes{{"H", 0}, {"W", 3}},
                             {{"H", 1}, {"W", 1}},
                             {{"H", 4}, {"W", 8}},
                             {{"H", 7}, {"W", 5}}}) {
    const auto arguments = normal_arguments(direct, sizes);
    CHECK(relative_error(interp::interpret(transformed, arguments)[0],
                         interp::interpret(direct, arguments)[0]) < 2e-6);
  }
}

TEST_CASE("the longest sum that is transformed is within the bound in machine code") {
  const std::string text = convolution("f32", 2048, 3, 1, "32", "32", 48);
  const ir::Function direct = parse_one(text);
  REQUIRE(products(lowered(direct, "winograd")) * 4 == products(direct));
  const auto arguments = normal_arguments(direct, {});
  const auto run = [&](bool is_direct) {
    const CompileOptions options{.winograd = !is_direct};
    return checking::call(compile(Program::parse(text), options).function("f"), arguments)[0];
  };
  const double error = relative_error(run(false), run(true));
  CHECK((0 < error && error < 6e-6));
}

TEST_CASE("what the convolution never reads does not reach its last tile") {
  const ir::Function direct = parse_one(R"(
    func @f(%x: f32[12, 8], %w: f32[3, 8, 8]) -> f32[5, 8] {
      %y = reduce add (v < 5, k < 8; s < 3, c < 8) from f32(0) { %x[v + s, c] * %w[s, c, k] }
      return %y
    })");
  auto arguments = normal_arguments(direct, {});
  std::vector<double> image = values_of<double>(arguments[0]);
  std::fill(image.begin() + 7 * 8, image.end(), NAN);
  arguments[0] = make_array(f32, {12, 8}, image);
  const ir::Function transformed = lowered(direct, "winograd", with_every_rewrite());
  REQUIRE(products(transformed) < products(direct));
  CHECK(relative_error(interp::interpret(transformed, arguments)[0],
                       interp::interpret(direct, arguments)[0]) < 2e-6);
}

TEST_CASE("sums of bytes stay exact at their extremes") {
  // With 227 channels the larger tile just fits, and with 232 only a smaller one does.
  const auto [channels, saving] = GENERATE(table<int, double>({{227, 4}, {232, 3}}));
  passes::Options options = options_for();
  options.target.has_dot_i16 = true;
  options.weights = {"w"};
  const ir::Function large = parse_one(convolution("i8", channels, 3, 1, "64", "64"));
  CHECK(products(lowered(large, "winograd", options)) * saving == products(large));

  const ir::Function direct = parse_one(convolution("i8", channels, 3, 1));
  const ir::Function transformed = lowered(direct, "winograd", options);
  auto arguments = random_arguments(direct, {{"H", 3}, {"W", 5}});
  const int period = GENERATE(1, 2, 3);
  for (interp::Array& array : arguments) {
    for (std::size_t k = 0; k < array.data.size(); ++k)
      array.data[k] = k % period == 0 ? std::byte{0x80} : std::byte{0x7f};
  }
  CHECK(interp::interpret(transformed, arguments) == interp::interpret(direct, arguments));
}

TEST_CASE("bind transforms the filter, and the check accepts the method") {
  const Program program = Program::parse(convolution("f32", 32, 3, 1, "16", "16"));
  const ir::Function function = parse_one(convolution("f32", 32, 3, 1, "16", "16"));
  const auto arguments = normal_arguments(function, {});
  const ConstView image(arguments[0].data.data(), f32, arguments[0].shape);
  const ConstView filter(arguments[1].data.data(), f32, arguments[1].shape);
  const Module module = compile(program, {.weights = {"w"}}).bind({{"w", filter}});
  Profile profile;
  const auto results =
      checking::call(module.function("f"), std::span(arguments).first(1), &profile);
  CHECK(profile.kernels.size() <= 3);
  CHECK(relative_error(results[0], interp::interpret(function, arguments)[0]) < 2e-6);

  const std::vector inputs{image, filter};
  CHECK(check(program, inputs).passed);
}

}  // namespace
}  // namespace kiln::test
