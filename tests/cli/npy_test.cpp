#include <cstdint>

#include "cli/shell.h"

using namespace kiln::test;

namespace {

// Passes one array through a function that returns it.
struct Identity : Shell {
  explicit Identity(const std::string& type) {
    write("f.kiln", fmt::format("func @f(%x: {0}) -> {0} {{ return %x }}", type));
  }

  std::string pass(const std::string& content) const {
    write("in.npy", content);
    output_of(kCommand);
    return read("out.npy");
  }

  std::string refusal(const std::string& content) const {
    write("in.npy", content);
    return error_of(kCommand);
  }

  static constexpr const char* kCommand =
      "kiln run f.kiln --target interp --input in.npy --output out.npy";
};

const std::string kSix = bytes_of<std::int16_t>({1, 2, 3, 4, 5, 6});

}  // namespace

TEST_CASE("each type is read from its NumPy types, and written as one") {
  const auto [type, read_as, written_as] = GENERATE(table<std::string, std::string, std::string>({
      {"i1", "|b1", "|b1"},
      {"i8", "|u1", "|i1"},
      {"i16", "=i2", "<i2"},
      {"i32", "<u4", "<i4"},
      {"i64", "<i8", "<i8"},
      {"f16", "<f2", "<f2"},
      {"bf16", "<V2", "|V2"},
      {"f32", "<f4", "<f4"},
      {"f64", "<f8", "<f8"},
      {"f8E4M3FN", "|V1", "|V1"},
      {"f8E5M2", "<f1", "|V1"},
  }));
  const std::string data(3 * (read_as.back() - '0'), '\1');
  CHECK(Identity(type + "[N]").pass(npy(read_as, "(3,)", data)) == npy(written_as, "(3,)", data));
}

TEST_CASE("scalars and empty arrays pass through") {
  const std::string scalar = npy("<i2", "()", "ab");
  const std::string empty = npy("<i2", "(0, 5)", "");
  CHECK(Identity("i16[]").pass(scalar) == scalar);
  CHECK(Identity("i16[M, N]").pass(empty) == empty);
}

TEST_CASE("every layout of a file gives the same array") {
  const Identity identity("i16[A, B, C]");
  const std::string plain = npy("<i2", "(2, 1, 3)", kSix);
  const std::string terse = R"({"shape":(2L,1L,3L,),"fortran_order":False,"descr":"<i2"})";
  for (const char version : {1, 2, 3})
    CHECK(identity.pass(npy_with_header(terse, kSix, version)) == plain);
  CHECK(identity.pass(npy(">i2", "(2, 1, 3)", {"\0\1\0\2\0\3\0\4\0\5\0\6", 12})) == plain);
  CHECK(identity.pass(npy_with_header("{'descr': '<i2', 'fortran_order': True, 'shape': (2, 1, 3)}",
                                      bytes_of<std::int16_t>({1, 4, 2, 5, 3, 6}))) == plain);
}

TEST_CASE("any byte but zero is true") {
  CHECK(Identity("i1[N]").pass(npy("|b1", "(4,)", {"\0\1\2\xff", 4})) ==
        npy("|b1", "(4,)", {"\0\1\1\1", 4}));
}

TEST_CASE("arrays come from pipes and go to them") {
  const Identity identity("i8[N]");
  const std::string array = npy("|i1", "(200000,)", std::string(200000, 'k'));
  identity.write("in.npy", array);
  const std::string command = "kiln run f.kiln --target interp --input /dev/stdin";
  CHECK((identity.output_of("cat in.npy | " + command + " --output /dev/stdout | cat") == array));
  CHECK((identity.output_of(command + " --output /dev/stdout < in.npy") == array));
  CHECK_THAT(identity.error_of("head -c 1000 in.npy | " + command),
             has("the data takes 200000 bytes, but 872 are left"));
}

TEST_CASE("another type is never cast") {
  CHECK_THAT(Identity("f32[N]").refusal(npy("<f8", "(0,)", "")),
             has("input 'x' must have type f32") && has("'in.npy' holds float64"));
  CHECK_THAT(Identity("bf16[N]").refusal(npy("<f2", "(0,)", "")), has("holds float16"));
  for (const std::string type : {"f8E4M3FN", "f8E4M3FNUZ", "f8E5M2FNUZ"}) {
    CHECK_THAT(Identity(type + "[N]").refusal(npy("<f1", "(0,)", "")),
               has("input 'x' must have type " + type) && has("holds float8_e5m2"));
  }
  CHECK_THAT(Identity("i1[N]").refusal(npy("|u1", "(0,)", "")), has("holds uint8"));
  CHECK_THAT(Identity("i64[N]").refusal(npy("|O", "(0,)", "")), has("holds 'O'"));
}

TEST_CASE("a damaged file is refused, with the cause") {
  const Identity identity("i16[N]");
  const std::string good = npy("<i2", "(6,)", kSix);
  const std::pair<std::string, std::string> cases[] = {
      {"", "magic"},
      {"1, 2, 3, 4, 5, 6\n", "magic"},
      {good.substr(0, 9), "truncated: the header's length"},
      {good.substr(0, 40), "truncated: the header takes"},
      {good.substr(0, good.size() - 1), "the data takes 12 bytes, but 11 are left"},
      {npy_with_header("{}", "", 4), "version 4"},
      {npy_with_header("{}", ""), "needs the keys"},
      {npy_with_header("{'descr': '<i2", ""), "malformed"},
      {npy_with_header("{'descr': [('a', '<i2')]}", ""), "records"},
      {npy_with_header("{'colour': 1}", ""), "unknown key 'colour'"},
      {std::string("\x93NUMPY\2\0\xff\xff\xff\xff", 12), "header is too large"},
      {npy("<i2", "(-6,)", kSix), "negative"},
      {npy("<i2", "(6 6)", kSix), "malformed"},
      {npy("<i2", "(99999999999999999999,)", kSix), "too large"},
      {npy("<i2", "(4294967296, 4294967296)", kSix), "too large"},
      {npy("<i2", "(1000000000000,)", kSix), "truncated"},
      {npy("<i2", "(1, 1, 1, 1, 1, 1, 1, 1, 6)", kSix), "rank 9"},
  };
  for (const auto& [content, cause] : cases)
    CHECK_THAT(identity.refusal(content), has("cannot read 'in.npy'") && has(cause));
  CHECK_THAT(identity.error_of("kiln run f.kiln --target interp --input ."), has("directory"));
  CHECK_THAT(identity.error_of("kiln run f.kiln --target interp --input no.npy"), has("No such"));
  CHECK(identity.files() == std::set<std::string>{"f.kiln", "in.npy"});
}
