#include "flow/harness.h"

namespace kiln::test {
namespace {

TEST_CASE("names and signs survive text, the passes and saving") {
  Builder b("f");
  const Tensor x = b.unsigned_input("input.1", i8, {b.dim("n", {.max = 100})});
  const Tensor y = b.input("/a/b:0 \"é\"\n", i8, {b.dim("m")});
  const Tensor z = b.input("0", f32, {});
  b.unsigned_output("sum/out:0", x + y);
  b.output("1", z);
  b.output(x);
  const Program program = b.finish();
  const Program reread = Program::parse(program.text());
  CHECK(reread.text() == program.text());

  const Module saved = Module::from_bytes(compile_to_bytes(reread));
  for (const Module& module : {compile(program, {.target = "interp"}), saved}) {
    const CompiledFunction f = module.function("f");
    const auto& [inputs, outputs] = f.signature();
    CHECK(inputs[0].name == "input.1");
    CHECK(inputs[1].name == "/a/b:0 \"é\"\n");
    CHECK(inputs[2].name == "0");
    CHECK(outputs[0].name == "sum/out:0");
    CHECK(outputs[1].name == "1");
    CHECK((inputs[0].is_unsigned && outputs[0].is_unsigned));
    CHECK_FALSE((inputs[1].is_unsigned || outputs[2].is_unsigned));

    const std::uint8_t bytes[] = {100, 27};
    const float real = 1;
    const auto results = f({view(bytes, {2}), view(bytes, {2}), view(&real, {})});
    CHECK(results[0].is_unsigned());
    CHECK(results[0].data()[0] == std::byte{200});
    CHECK_FALSE(results[2].is_unsigned());
  }
}

TEST_CASE("only the integers of a signature can be unsigned") {
  Builder b("f");
  CHECK_THROWS_WITH(b.unsigned_input("x", f32, {}), has("f32 cannot be unsigned"));
  const Tensor flag = b.input("flag", i1, {});
  CHECK_THROWS_WITH(b.unsigned_output("y", flag), has("i1 cannot be unsigned"));
  b.output("y", flag);
  CHECK_THROWS_WITH(b.output("y", flag), has("'y' already names an output"));
  CHECK_THROWS_WITH(parse_one("func @f() -> u8 { %y = fill u8[] 1\n return %y }"),
                    has("only a signature says unsigned"));
}

TEST_CASE("a function needs no parameters") {
  Builder b("f");
  b.output(iota(3) * 2);
  b.output(constant({2}, {1.5, 2}, f32));
  CHECK(Everywhere(b.finish())({}) == Arrays{longs({0, 2, 4}), floats({1.5, 2})});
}

}  // namespace
}  // namespace kiln::test
