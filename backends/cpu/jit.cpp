// Links the kernels into this process with ORC.
#include <llvm/ExecutionEngine/Orc/LLJIT.h>

#include "cpu/llvm_machine.h"

namespace kiln::cpu {
namespace {

void check(llvm::Error error) {
  if (error)
    throw Error(Error::Kind::internal,
                "cannot load the compiled code: " + llvm::toString(std::move(error)));
}

template <typename T>
T checked(llvm::Expected<T> value) {
  check(value.takeError());
  return std::move(*value);
}

}  // namespace

LoadedCode load(std::span<const ir::Function> functions, const Machine& machine) {
  check_host_can_run(machine);
  const std::string object = generate(functions, machine, Format::object);

  // Without the process's symbols, a stray library call is an error instead of a slow kernel.
  std::shared_ptr<llvm::orc::LLJIT> jit =
      checked(llvm::orc::LLJITBuilder()
                  .setJITTargetMachineBuilder(
                      llvm::orc::JITTargetMachineBuilder(llvm::Triple(machine.triple)))
                  .setLinkProcessSymbolsByDefault(false)
                  .setPlatformSetUp(llvm::orc::setUpInactivePlatform)
                  .create());
  auto problems = std::make_shared<std::string>();
  jit->getExecutionSession().setErrorReporter(
      [problems](llvm::Error error) { *problems += llvm::toString(std::move(error)); });
  check(jit->addObjectFile(llvm::MemoryBuffer::getMemBufferCopy(object)));

  LoadedCode code{jit, {}};
  for (const std::string& symbol : kernel_symbols(functions)) {
    auto address = jit->lookup(symbol);
    if (!address) check(llvm::joinErrors(llvm::createStringError(*problems), address.takeError()));
    code.kernels.push_back(address->toPtr<KernelEntry>());
  }
  return code;
}

}  // namespace kiln::cpu
