#include "frontend/builder/call.h"

#include <fmt/core.h>

#include <utility>

namespace kiln::frontend {
namespace {

thread_local const Call* outermost = nullptr;

}  // namespace

Call::Call(std::string_view name, Caller at) : name_(name), at_(at) {
  if (!outermost) outermost = this;
}

Call::Call(std::string_view name, const std::string& file, int line)
    : name_(name), at_(file.c_str(), line), replaced_(std::exchange(outermost, this)) {}

Call::~Call() {
  if (outermost == this) outermost = replaced_;
}

const Call& Call::current() { return *outermost; }

Call::Pause::Pause(const Call& call) : resumed_(outermost) {
  if (outermost == &call) outermost = nullptr;
}

Call::Pause::~Pause() { outermost = resumed_; }

std::string Call::describe(const std::string& message) const {
  const bool is_operator = name_.find_first_not_of("+-*/%=!<>&|^~()") == name_.npos;
  return fmt::format("{}{}: {}", is_operator ? "operator" : "", name_, message);
}

Error error_in_call(const std::string& message) {
  const Call& call = Call::current();
  const Place at = call.at();
  return {Error::Kind::program, call.describe(message), {at.file, at.line, at.column}};
}

void fail(const std::string& message) { throw error_in_call(message); }

}  // namespace kiln::frontend

double kiln::detail::nearest_double(long double number) {
  // Volatile, so that the compiler keeps the conversion between the changes of mode.
  const volatile long double wide = number;
  const runtime::DefaultFloatMode mode;
  const volatile auto narrow = static_cast<double>(wide);
  return narrow;
}
