// The one exception that kiln throws.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

namespace kiln {

// A place in kiln text, MLIR text or the user's C++. `line` is 0 when there is none.
struct SourceLocation {
  std::string file;
  int line = 0;
  int column = 0;
};

class Error : public std::runtime_error {
 public:
  enum class Kind : std::uint8_t {
    program,    // the program is malformed, ill-typed or uses something unsupported
    argument,   // a call's arguments, or the options, do not fit
    assertion,  // an assertion in the program failed
    resource,   // memory, a file or the target's hardware is not available
    internal,   // a bug in kiln
  };

  // `what()` is "file:line:column: message", or the message alone when there is no location.
  Error(Kind kind, const std::string& message, SourceLocation location = {})
      : std::runtime_error(prefix(location) + message),
        kind_(kind),
        location_(std::move(location)) {}

  Kind kind() const noexcept { return kind_; }
  const SourceLocation& location() const noexcept { return location_; }

 private:
  static std::string prefix(const SourceLocation& at) {
    if (at.line == 0) return {};
    return at.file + ':' + std::to_string(at.line) + ':' + std::to_string(at.column) + ": ";
  }

  Kind kind_;
  SourceLocation location_;
};

}  // namespace kiln
