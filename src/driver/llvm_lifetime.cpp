#include "driver/llvm_lifetime.h"

#include <cxxabi.h>

#include <atomic>
#include <mutex>

#include "kiln/error.h"

namespace kiln::driver {
namespace {

constinit std::atomic<bool> is_llvm_gone = false;
thread_local bool is_withdrawing_handler = false;

void note_exit(void* /*unused*/) {
  if (!is_withdrawing_handler) is_llvm_gone = true;
}

}  // namespace

UsingLlvm::UsingLlvm() {
  if (!is_llvm_gone) return;
  throw Error(Error::Kind::resource,
              "cannot generate code: the process is exiting, and LLVM has destroyed its tables; "
              "compile before `main` returns");
}

// Exit handlers run in reverse, and any compilation may have added to LLVM's, so ours moves to the
// end each time. Finalizing a handle is the only way to withdraw one.
UsingLlvm::~UsingLlvm() {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  is_withdrawing_handler = true;
  abi::__cxa_finalize(&is_llvm_gone);
  is_withdrawing_handler = false;
  abi::__cxa_atexit(note_exit, nullptr, &is_llvm_gone);
}

}  // namespace kiln::driver
