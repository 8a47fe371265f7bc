#include <algorithm>
#include <numeric>

#include "harness.h"
#include "support/temporary_directory.h"

namespace kiln::test {
namespace {

Program giving_bytes(const std::string& name, std::span<const std::byte> bytes, DType type) {
  Builder b(name);
  b.output(constant({bytes.size() / size_of(type)}, bytes, type));
  return b.finish();
}

bool gives_bytes(const Program& program, const std::string& name,
                 std::span<const std::byte> bytes) {
  const OwnedTensor result = compile(program, {.target = "interp"}).function(name)({})[0];
  return std::ranges::equal(std::span(result.data(), result.bytes()), bytes);
}

TEST_CASE("a saved program reads back bit for bit, whether its constants are small or large") {
  const TemporaryDirectory directory;
  const std::filesystem::path file = directory.path() / "saved.kiln";
  const std::size_t count = GENERATE(0, 6, 2047, 2048, 65536);
  CAPTURE(count);
  std::vector<std::uint16_t> patterns(count);  // the largest has every NaN
  std::iota(patterns.rbegin(), patterns.rend(), 0);
  const std::span halves = std::as_bytes(std::span(patterns));
  std::vector<std::byte> mask(2 * count);
  for (std::size_t at = 0; at < mask.size(); at += 3) mask[at] = std::byte{1};
  const Program program =
      Program::join({giving_bytes("halves", halves, f16), giving_bytes("mask", mask, i1)});

  program.save(file);
  CHECK((directory.read("saved.kiln") == program.text()));
  Program::load(file).save(file);  // over the file that still holds its constants
  for (const Program& read : {Program::load(file), Program::parse(program.text())}) {
    CHECK((read.text() == program.text()));
    CHECK(gives_bytes(read, "halves", halves));
    CHECK(gives_bytes(read, "mask", mask));
  }
  CHECK_THROWS_WITH(program.save(directory.path() / "missing" / "a.kiln"), has("missing"));
}

TEST_CASE("a constant's digits must be as many as its bytes, and valid for its type") {
  const auto parse = [](const std::string& type, const std::string& digits) {
    return Program::parse("func @f() -> " + type + " {\n%c = dense " + type + " \"" + digits +
                          "\"\nreturn %c\n}");
  };
  CHECK_THAT(parse("i16[2]", "0x0100fEff").text(), has("dense i16[2] [1, -2]"));
  CHECK_THROWS_WITH(parse("i16[2]", "0x0100"), has("has 2 elements, but it holds 1"));
  CHECK_THROWS_WITH(parse("i8[1]", "0x012"), has("pairs of hexadecimal digits"));
  CHECK_THROWS_WITH(parse("i8[1]", "0x0g"), has("pairs of hexadecimal digits"));
  CHECK_THROWS_WITH(parse("i8[0]", ""), has("must start with \"0x\""));
  CHECK_THROWS_WITH(parse("i1[1]", "0x02"), has("an i1 must be 0 or 1"));
}

}  // namespace
}  // namespace kiln::test
