// Work that needs more stack than the host's thread or fiber may have.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <type_traits>

#include "runtime/float_mode.h"

namespace kiln::runtime {

// False too on a stack whose end is not known, such as a fiber's.
bool has_stack(std::size_t bytes);

// The thread stays the same, and so do its GPU and whatever the host's callbacks keep in it.
void run_on_stack(std::span<std::byte> stack, const std::function<void()>& work);
void run_on_new_stack(std::size_t bytes, const std::function<void()>& work);

// Every way into the parsers, the passes, LLVM and the interpreters goes through this, so that
// neither the host's floating-point mode nor its stack matters to them.
template <class Work>
auto as_compiler(const Work& work) {
  // Several times what the deepest program within the limits needs, in kiln and in LLVM.
  constexpr std::size_t kStackBytes = std::size_t{4} << 20;
  const DefaultFloatMode mode;
  if (has_stack(kStackBytes)) return work();
  // With room to spare, work that is nested in this stays on the same stack.
  if constexpr (std::is_void_v<decltype(work())>) {
    run_on_new_stack(2 * kStackBytes, std::cref(work));
  } else {
    std::optional<decltype(work())> result;
    run_on_new_stack(2 * kStackBytes, [&] { result.emplace(work()); });
    return std::move(*result);
  }
}

}  // namespace kiln::runtime
