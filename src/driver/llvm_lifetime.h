// LLVM makes some tables on first use and destroys them at exit, before any static object of the
// host's that is older. That object's destructor must not reach them.
#pragma once

namespace kiln::driver {

// Lives for as long as LLVM generates code. Throws a resource error if that is no longer possible.
class UsingLlvm {
 public:
  UsingLlvm();
  UsingLlvm(const UsingLlvm&) = delete;
  UsingLlvm& operator=(const UsingLlvm&) = delete;
  ~UsingLlvm();
};

}  // namespace kiln::driver
