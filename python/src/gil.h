// Work that runs without the GIL, and how it stays clear of a fork and of the interpreter's end.
#pragma once

#include <functional>
#include <shared_mutex>

#include "bindings.h"

namespace kiln::python {

// Lets other Python threads run for as long as it lives.
class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() { take_gil(); }

  // For a callback, on the same thread.
  void run_python(const std::function<void()>& action) const;

 private:
  void take_gil() const;

  PyThreadState* thread_;
};

// The same, for the compiler and the loaders. A fork would copy the locks that LLVM holds, and an
// exit destroys its tables, so both wait for this.
class CompilerSection {
 public:
  CompilerSection() { enter(); }

  // For a callback, during which the compiler holds no lock. So that Python may fork.
  void run_python(const std::function<void()>& action);

 private:
  void enter();

  WithoutGil unlocked_;
  std::shared_lock<std::shared_mutex> lock_;
};

using Unlocked = nb::call_guard<WithoutGil>;

// Makes forks and the exit wait for every `CompilerSection`.
void register_process_hooks();

}  // namespace kiln::python
