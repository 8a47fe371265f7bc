#include "gil.h"

#include <unistd.h>

#include <memory>
#include <mutex>

namespace kiln::python {
namespace {

// Neither lock is waited for with the GIL held.
struct Gate {
  std::mutex turnstile;  // closing takes it first, so that busy threads cannot keep the gate open
  std::shared_mutex compiler;
};

Gate* gate = new Gate;

void close_gate() {
  const std::scoped_lock lock(gate->turnstile);
  gate->compiler.lock();
}

}  // namespace

// Once the interpreter is ending, Python stops a daemon thread here by unwinding its stack, which
// would abort the process at the first destructor. So it sleeps instead, as it does from 3.14 on.
void WithoutGil::take_gil() const {
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    while (true) pause();
  }
}

void WithoutGil::run_python(const std::function<void()>& action) const {
  take_gil();
  const auto release = [](PyThreadState*) { PyEval_SaveThread(); };
  const std::unique_ptr<PyThreadState, decltype(release)> held(thread_);
  action();
}

void CompilerSection::enter() {
  const std::scoped_lock lock(gate->turnstile);
  lock_ = std::shared_lock(gate->compiler);
}

void CompilerSection::run_python(const std::function<void()>& action) {
  lock_.unlock();
  unlocked_.run_python(action);
  enter();
}

void register_process_hooks() {
  // The child's copy has waiters that are gone, so it gets a new one.
  nb::module_::import_("os").attr("register_at_fork")(
      "before"_a = nb::cpp_function(close_gate, Unlocked()),
      "after_in_parent"_a = nb::cpp_function([] { gate->compiler.unlock(); }),
      "after_in_child"_a = nb::cpp_function([] { gate = new Gate; }));
  Py_AtExit(close_gate);
}

}  // namespace kiln::python
