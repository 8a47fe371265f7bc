// The user's call into the builder, which errors name and new values take their location from.
#pragma once

#include <string>
#include <string_view>

#include "kiln/builder.h"
#include "runtime/float_mode.h"

namespace kiln::frontend {

// A line of the user's C++, or a node of a model. The file's name must outlive the builder.
struct Place {
  Place(Caller at = {})
      : file(at.file_name()),
        line(static_cast<int>(at.line())),
        column(static_cast<int>(at.column())) {}
  Place(const char* file, int line) : file(file), line(line), column(line == 0 ? 0 : 1) {}

  const char* file;
  int line;
  int column;
};

// Every public function opens one. The outermost on the thread counts, so whatever a library
// function does belongs to the line that called it.
class Call {
 public:
  Call(std::string_view name, Caller at);

  // For a part of a file that is being read. While it lasts, it counts in place of any outer one.
  Call(std::string_view name, const std::string& file, int line);

  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  static const Call& current();

  // Runs a lambda that was passed to this call. If it is the user's, its calls count again.
  template <class F>
  auto call_back(const F& lambda) const {
    const Pause pause(*this);
    return lambda();
  }

  // "<name>: <message>"
  std::string describe(const std::string& message) const;
  Place at() const { return at_; }

 private:
  class Pause {
   public:
    explicit Pause(const Call& call);
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause();

   private:
    const Call* resumed_;
  };

  runtime::DefaultFloatMode mode_;  // constants are converted and folded as they are built
  std::string_view name_;
  Place at_;
  const Call* replaced_ = nullptr;
};

// An error about the current call, and the same thrown.
Error error_in_call(const std::string& message);
[[noreturn]] void fail(const std::string& message);

// Runs IR code whose errors may have no location, and blames those on the current call.
template <class F>
auto located(const F& action) {
  try {
    return action();
  } catch (const Error& error) {
    if (error.location().line != 0 || error.kind() == Error::Kind::resource) throw;
    fail(error.what());
  }
}

}  // namespace kiln::frontend
