// Shows compiled code to a debugger, through GDB's JIT interface. ORC has a plugin for this, but
// that never takes an entry back, so a process that frees modules would list memory that is gone.
#pragma once

#include <llvm/ExecutionEngine/Orc/TargetProcess/JITLoaderGDB.h>

#include <string>

namespace kiln::cpu {

// A debugger knows the symbols and the frames of an ELF object for as long as this lives.
class DebuggerEntry {
 public:
  DebuggerEntry(std::string object, const void* text);  // `text` is where its code was loaded
  DebuggerEntry(const DebuggerEntry&) = delete;
  DebuggerEntry& operator=(const DebuggerEntry&) = delete;
  ~DebuggerEntry();

 private:
  std::string object_;
  jit_code_entry entry_{};
};

}  // namespace kiln::cpu
