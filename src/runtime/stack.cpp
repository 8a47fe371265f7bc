#include "runtime/stack.h"

#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdint>
#include <exception>
#include <memory>
#include <utility>

#include "kiln/error.h"

// The address sanitizer defines these, and has to be told of each switch.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** saved, const void* low, std::size_t bytes);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* saved, const void** low,
                                                   std::size_t* bytes);
}
// NOLINTEND(readability-identifier-naming)

namespace kiln::runtime {
namespace {

constexpr std::size_t kGuardBytes = 64 << 10;  // a whole number of pages of any size

struct Stack {
  const void* low = nullptr;
  std::size_t bytes = 0;
};

Stack stack_of_thread() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* low = nullptr;
  std::size_t bytes = 0;
  pthread_attr_getstack(&attributes, &low, &bytes);
  pthread_attr_destroy(&attributes);
  return {low, bytes};
}

struct Excursion {
  const std::function<void()>& work;
  Stack stack;
  std::exception_ptr error;
};

thread_local Excursion* excursion = nullptr;  // the innermost

// No exception can unwind past the start of a stack.
void start_excursion() noexcept {
  Excursion& own = *excursion;
  Stack home;
  if (__sanitizer_finish_switch_fiber)
    __sanitizer_finish_switch_fiber(nullptr, &home.low, &home.bytes);
  try {
    own.work();
  } catch (...) {
    own.error = std::current_exception();
  }
  if (__sanitizer_start_switch_fiber) __sanitizer_start_switch_fiber(nullptr, home.low, home.bytes);
}

}  // namespace

bool has_stack(std::size_t bytes) {
  static thread_local const Stack of_thread = stack_of_thread();
  const Stack& stack = excursion ? excursion->stack : of_thread;
  const std::uintptr_t left = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) -
                              reinterpret_cast<std::uintptr_t>(stack.low);
  return left >= bytes && left < stack.bytes;
}

void run_on_stack(std::span<std::byte> stack, const std::function<void()>& work) {
  ucontext_t here{};
  ucontext_t there{};
  getcontext(&there);
  there.uc_stack = {.ss_sp = stack.data(), .ss_size = stack.size()};
  there.uc_link = &here;
  makecontext(&there, start_excursion, 0);

  Excursion own{work, {stack.data(), stack.size()}};
  Excursion* const outer = std::exchange(excursion, &own);
  void* saved = nullptr;
  if (__sanitizer_start_switch_fiber)
    __sanitizer_start_switch_fiber(&saved, stack.data(), stack.size());
  swapcontext(&here, &there);
  if (__sanitizer_finish_switch_fiber) __sanitizer_finish_switch_fiber(saved, nullptr, nullptr);
  excursion = outer;
  if (own.error) std::rethrow_exception(own.error);
}

void run_on_new_stack(std::size_t bytes, const std::function<void()>& work) {
  const std::size_t length = kGuardBytes + bytes;
  void* const mapped =
      mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (mapped == MAP_FAILED)
    throw Error(Error::Kind::resource, "out of memory: the system refused a larger stack");
  const auto unmap = [length](void* start) { munmap(start, length); };
  const std::unique_ptr<void, decltype(unmap)> owner(mapped, unmap);
  mprotect(mapped, kGuardBytes, PROT_NONE);
  run_on_stack({static_cast<std::byte*>(mapped) + kGuardBytes, bytes}, work);
}

}  // namespace kiln::runtime
