#include "hip/link.h"

#include "kiln/error.h"

#ifdef KILN_HAS_LLD

#include <fmt/core.h>
#include <lld/Common/Driver.h>
#include <llvm/Support/Signals.h>

#include <array>
#include <csignal>
#include <mutex>

#include "gpu/temporary_file.h"

LLD_HAS_DRIVER(elf)

namespace kiln::hip {

std::string link_code_object(std::string_view object) {
  gpu::TemporaryFile input("o", object);
  gpu::TemporaryFile output("hsaco");

  static std::mutex mutex;  // LLD keeps its state in globals
  const std::scoped_lock lock(mutex);
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  const auto handler_of_faults = [] {
    struct sigaction action{};
    sigaction(SIGSEGV, nullptr, &action);
    return action.sa_handler;
  };
  const auto hosts_handler = handler_of_faults();
  // Unless the thread has a large stack for signals, LLVM gives it one that is never freed.
  static std::array<char, 256 << 10> lent_stack;
  const stack_t lent{.ss_sp = lent_stack.data(), .ss_flags = 0, .ss_size = lent_stack.size()};
  stack_t hosts_stack{};
  sigaltstack(&lent, &hosts_stack);
  const lld::Result result = lld::lldMain(
      {"ld.lld", "-shared", "--no-undefined", "--threads=1", input.path(), "-o", output.path()},
      stream, stream, {{lld::Gnu, &lld::elf::link}});
  sigaltstack(&hosts_stack, nullptr);
  // LLD takes over a dozen signals in order to remove its output, and would keep them.
  if (handler_of_faults() != hosts_handler) llvm::sys::unregisterHandlers();
  if (result.retCode != 0)
    throw Error(Error::Kind::internal, "linking for an AMD GPU failed: " + messages);
  return output.read();
}

}  // namespace kiln::hip

#else

std::string kiln::hip::link_code_object(std::string_view /*object*/) {
  throw Error(Error::Kind::resource,
              "kiln cannot link code for AMD GPUs, because it was built without LLD's libraries");
}

#endif
