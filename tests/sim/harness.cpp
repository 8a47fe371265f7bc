#include "sim/harness.h"

#include <fmt/core.h>
#include <llvm/AsmParser/Parser.h>
#include <llvm/Bitcode/BitcodeWriter.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Support/SourceMgr.h>

#include <numeric>
#include <stdexcept>

#include "runtime/memory.h"

namespace kiln::test {
namespace {

void expand(std::string& text, std::string_view name, std::string_view meaning) {
  for (std::size_t at = 0; (at = text.find(name, at)) != std::string::npos; at += meaning.size())
    text.replace(at, name.size(), meaning);
}

std::string image_of(const SimulatedKernel& kernel) {
  const bool is_amd = kernel.chip.starts_with("gfx");
  std::string text = fmt::format(
      R"(
      target datalayout = "{}"
      @shared = external addrspace(3) global [0 x i8], align 16
      define void @kernel(GLOBAL %in, GLOBAL %out{}) "target-cpu"="{}" {{
      entry:
        %t = call i32 @llvm.{}.x()
        %g = call i32 @llvm.{}.x()
        %own_in = getelementptr i32, GLOBAL %in, i32 %t
        %own_out = getelementptr i32, GLOBAL %out, i32 %t
        %x = load i32, GLOBAL %own_in
        {}
        ret void
      }})",
      is_amd ? "e-p3:32:32" : "e", kernel.map ? ", ptr byval([128 x i8]) align 64 %map" : "",
      kernel.chip, is_amd ? "amdgcn.workitem.id" : "nvvm.read.ptx.sreg.tid",
      is_amd ? "amdgcn.workgroup.id" : "nvvm.read.ptx.sreg.ctaid", kernel.body);
  expand(text, "GLOBAL", "ptr addrspace(1)");
  expand(text, "SHARED", "ptr addrspace(3)");
  expand(text, "BARRIER",
         is_amd ? "fence release\n call void @llvm.amdgcn.s.barrier()\n fence acquire"
                : "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)");
  llvm::LLVMContext context;
  llvm::SMDiagnostic problem;
  const auto module = llvm::parseAssemblyString(text, problem, context);
  if (!module)
    throw std::logic_error((problem.getMessage() + " in " + problem.getLineContents()).str());
  if (llvm::verifyModule(*module, &llvm::errs())) throw std::logic_error("invalid IR");
  std::string image;
  llvm::raw_string_ostream stream(image);
  llvm::WriteBitcodeToFile(*module, stream);
  return image;
}

}  // namespace

std::string replaced(std::string text, std::string_view name, std::string_view meaning) {
  if (text.find(name) == std::string::npos) throw std::logic_error(fmt::format("no '{}'", name));
  expand(text, name, meaning);
  return text;
}

Words SimulatedKernel::run(Profile::Kernel* measured) const {
  runtime::Device& device = runtime::open_device("sim:" + chip);
  const std::string image = image_of(*this);
  const auto unload = [&](void* code) { device.unload(code); };
  const std::unique_ptr<void, decltype(unload)> code(device.load(std::as_bytes(std::span(image))),
                                                     unload);
  Words input = in;
  if (input.empty()) {
    input.resize(2048);
    std::iota(input.begin(), input.end(), 0);
  }
  Words output(out_words);
  const runtime::Buffer from(4 * std::ssize(input), "the input", &device);
  const runtime::Buffer to(4 * std::ssize(output), "the output", &device);
  device.copy_now(view(from.data(), i32, {input.size()}).on_device(), view(input, {input.size()}),
                  nullptr);
  const std::int64_t arguments[] = {reinterpret_cast<std::intptr_t>(from.data()),
                                    reinterpret_cast<std::intptr_t>(to.data())};
  std::vector<runtime::Device::Window> maps;
  if (map) maps.emplace_back(*map).address += arguments[0];
  device.launch({device.find_kernel(code.get(), "kernel"), arguments, workgroups, threads,
                 shared_bytes, maps},
                nullptr, measured);
  device.copy_now(view(output, {out_words}), view(to.data(), i32, {out_words}).on_device(),
                  nullptr);
  return output;
}

std::string SimulatedKernel::fault() const try {
  run();
  return {};
} catch (const Error& error) {
  return error.what();
}

Profile::Traffic SimulatedKernel::traffic() const {
  Profile::Kernel measured;
  run(&measured);
  return measured.traffic.value_or(Profile::Traffic());
}

}  // namespace kiln::test
