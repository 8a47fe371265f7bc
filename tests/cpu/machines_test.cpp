// Code for other processors than the host, and the errors in choosing one.
#include <llvm-c/Core.h>
#include <llvm-c/Object.h>

#include <filesystem>
#include <string>
#include <vector>

#include "cpu/compiler.h"
#include "driver/emit.h"
#include "support/catch.h"

namespace kiln::test {
namespace {

std::vector<std::string> undefined_symbols(const std::string& object) {
  LLVMMemoryBufferRef buffer =
      LLVMCreateMemoryBufferWithMemoryRange(object.data(), object.size(), "object", 0);
  char* problem = nullptr;
  LLVMBinaryRef binary = LLVMCreateBinary(buffer, nullptr, &problem);
  REQUIRE(binary != nullptr);
  LLVMSectionIteratorRef section = LLVMObjectFileCopySectionIterator(binary);
  LLVMSymbolIteratorRef symbol = LLVMObjectFileCopySymbolIterator(binary);
  std::vector<std::string> undefined;
  for (; !LLVMObjectFileIsSymbolIteratorAtEnd(binary, symbol); LLVMMoveToNextSymbol(symbol)) {
    LLVMMoveToContainingSection(section, symbol);
    const std::string name = LLVMGetSymbolName(symbol);
    // The module's own name is a symbol in no section, too.
    if (LLVMObjectFileIsSectionIteratorAtEnd(binary, section) && name != "kiln")
      undefined.push_back(name);
  }
  LLVMDisposeSymbolIterator(symbol);
  LLVMDisposeSectionIterator(section);
  LLVMDisposeBinary(binary);
  LLVMDisposeMemoryBuffer(buffer);
  return undefined;
}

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
    CHECK(undefined_symbols(driver::emit(program, options, driver::Artifact::object)) ==
          std::vector<std::string>{});

    // A transposition works in blocks of at most 8 by 8.
    const bool is_capped = file.path().stem() == "transpose" && processor.widest == "zmm";
    const std::string assembly = driver::emit(program, options, driver::Artifact::assembly);
    CHECK(assembly.find(is_capped ? "ymm" : processor.widest) != std::string::npos);
    CHECK(assembly.find(processor.absent) == std::string::npos);
  }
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

TEST_CASE("code that needs an extension which the host lacks is never loaded") {
  const cpu::Machine host = cpu::find_machine({});
  if (!host.triple.starts_with("x86") || host.target.vector_bytes == 64) {
    WARN("skipped: this needs an x86-64 processor without AVX-512");
    return;
  }
  CHECK_THROWS_WITH(compile(doubling(), {.target = "cpu:x86-64-v4"}),
                    has("cannot run code for cpu:x86-64-v4: it lacks "));
}

}  // namespace
}  // namespace kiln::test
