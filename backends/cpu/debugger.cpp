#include "cpu/debugger.h"

#include <elf.h>
#include <pthread.h>

#include <cstring>
#include <mutex>

// LLVM defines these. A debugger reads the list in the first, and stops in the second.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" jit_descriptor __jit_debug_descriptor;
extern "C" void __jit_debug_register_code();
// NOLINTEND(readability-identifier-naming)

namespace kiln::cpu {
namespace {

constinit std::mutex list_mutex;

// The child of a fork gets a whole list and a free lock, whatever other threads were doing.
[[maybe_unused]] const int kListForkHandler = pthread_atfork(
    [] { list_mutex.lock(); }, [] { list_mutex.unlock(); }, [] { list_mutex.unlock(); });

void notify_debugger(jit_actions_t action, jit_code_entry& entry) {
  __jit_debug_descriptor.action_flag = action;
  __jit_debug_descriptor.relevant_entry = &entry;
  __jit_debug_register_code();
}

// A debugger takes addresses from the section headers. It needs only that of the code.
void place_text(std::string& object, const void* text) {
  Elf64_Ehdr header;
  std::memcpy(&header, object.data(), sizeof header);
  for (std::size_t number = 0; number < header.e_shnum; ++number) {
    Elf64_Shdr section;
    char* const bytes = &object[header.e_shoff + number * sizeof section];
    std::memcpy(&section, bytes, sizeof section);
    if (section.sh_flags & SHF_EXECINSTR) {
      section.sh_addr = reinterpret_cast<std::uintptr_t>(text);
    } else {
      section.sh_flags &= ~Elf64_Xword{SHF_ALLOC};
    }
    std::memcpy(bytes, &section, sizeof section);
  }
}

}  // namespace

DebuggerEntry::DebuggerEntry(std::string object, const void* text) : object_(std::move(object)) {
  place_text(object_, text);
  const std::lock_guard lock(list_mutex);
  entry_ = {__jit_debug_descriptor.first_entry, nullptr, object_.data(), object_.size()};
  if (entry_.next_entry) entry_.next_entry->prev_entry = &entry_;
  __jit_debug_descriptor.first_entry = &entry_;
  notify_debugger(JIT_REGISTER_FN, entry_);
}

DebuggerEntry::~DebuggerEntry() {
  const std::lock_guard lock(list_mutex);
  jit_code_entry* const before = entry_.prev_entry;
  (before ? before->next_entry : __jit_debug_descriptor.first_entry) = entry_.next_entry;
  if (entry_.next_entry) entry_.next_entry->prev_entry = before;
  notify_debugger(JIT_UNREGISTER_FN, entry_);
}

}  // namespace kiln::cpu
