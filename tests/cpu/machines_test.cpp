// Code for other processors than the host, and the errors in choosing one.
#include <filesystem>
#include <string>
#include <vector>

#include "cpu/compiler.h"
#include "driver/emit.h"
#include "support/catch.h"

namespace kiln::test {
namespace {

Program doubling() {
  return Program::parse(R"(
    func @f(%x: f32[N]) -> f32[N] {
      %y = generic (i < N) { %x[i] + %x[i] }
      return %y
    })");
}

TEST_CASE("the workloads call no library, and use each processor's widest registers") {
  struct Processor {
    std::string name;
    std::string widest;
    std::string absent;
  };
  const Processor processor =
      GENERATE(Processor{"x86-64", "xmm", "ymm"},  //
               Processor{"x86-64-v3", "ymm", "zmm"}, Processor{"x86-64-v4", "zmm", ".4s"},
               Processor{"znver4", "zmm", ".4s"}, Processor{"neoverse-n1", ".4s", "xmm"});
  const CompileOptions options{.target = "cpu:" + processor.name};
  for (const auto& file : std::filesystem::directory_iterator(KILN_WORKLOADS)) {
    CAPTURE(processor.name, file.path().stem());
    const Program program = Program::load(file.path());
    CHECK_NOTHROW(compile_to_bytes(program, options));  // linking refuses an undefined symbol

    const std::string assembly = driver::emit(program, options, driver::Artifact::assembly);
    CHECK(assembly.find(processor.widest) != std::string::npos);
    CHECK(assembly.find(processor.absent) == std::string::npos);
  }
}

TEST_CASE("spilled registers and loops start on their boundaries") {
  const auto assembly = [](const char* target) {
    return driver::emit(doubling(), {.target = target}, driver::Artifact::assembly);
  };
  CHECK_THAT(assembly("cpu:x86-64-v3"), has("andq\t$-32, %rsp") && has(".p2align\t6"));
  CHECK_THAT(assembly("cpu:x86-64-v4"), has("andq\t$-64, %rsp"));
  CHECK_THAT(assembly("cpu:x86-64"), !has("andq\t$-16, %rsp"));
}

TEST_CASE("bits are joined in wide lanes, and packed once") {
  const Program program = Program::parse(R"(
    func @f(%x: f32[4096, 8]) -> i8[4096] {
      %s = reduce add (i < 4096; k < 8) from i32(0) {
        shl(zext<i32>(ogt(%x[i, k], f32(0))), itrunc<i32>(k))
      }
      %y = generic (i < 4096) { itrunc<i8>(%s[i]) }
      return %y
    })");
  const std::string assembly =
      driver::emit(program, {.target = "cpu:x86-64-v3"}, driver::Artifact::assembly);
  CHECK_THAT(assembly, has("vcmpltps") && !has("vpackssdw"));
}

// If this fails after an upgrade of LLVM, find what those passes have become.
TEST_CASE("LLVM still has the passes that kiln leaves out, under the same names") {
  using Names = std::vector<std::string>;
  CHECK(cpu::omitted_passes(cpu::find_machine("x86-64-v3")) ==
        Names{"canon-freeze", "loop-reduce", "post-RA-sched"});
  CHECK(cpu::omitted_passes(cpu::find_machine("neoverse-n1")) ==
        Names{"canon-freeze", "loop-reduce"});
}

TEST_CASE("an unknown processor is an error that names it") {
  const std::string name = GENERATE("znver99", "i386", "help", "X86-64");
  CHECK_THROWS_WITH(compile(doubling(), {.target = "cpu:" + name}),
                    has("unknown CPU '" + name + "'") && has("x86-64-v3"));
}

TEST_CASE("code for another instruction set is never loaded") {
  const std::string other =
      cpu::find_machine({}).triple.starts_with("x86") ? "neoverse-n1" : "x86-64-v3";
  CHECK_THROWS_WITH(compile(doubling(), {.target = "cpu:" + other}),
                    has("cannot run code for cpu:" + other) && has("instruction set"));
}

TEST_CASE("code that needs an extension which the host lacks is never loaded",
          "[.missing-extension]") {
  const cpu::Machine host = cpu::find_machine({});
  if (!host.triple.starts_with("x86") || host.target.vector_bytes == 64)
    skip("this needs an x86-64 processor without AVX-512");
  CHECK_THROWS_WITH(compile(doubling(), {.target = "cpu:x86-64-v4"}),
                    has("cannot run code for cpu:x86-64-v4: it lacks "));
}

}  // namespace
}  // namespace kiln::test
