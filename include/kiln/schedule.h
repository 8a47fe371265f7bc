// How a program's kernels are tiled, vectorized and packed, as a value. See docs/schedules.md.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "kiln/error.h"

namespace kiln {

struct ScheduleAccess;  // not for users

// Choices that overrule kiln's own, for some or all of a program. Immutable, and cheap to copy.
class Schedule {
 public:
  Schedule() = default;  // overrules nothing

  // These check the syntax. Compiling checks that it fits the program. Errors name `file_name`.
  static Schedule parse(std::string_view text, const std::string& file_name = "<schedule>");
  static Schedule load(const std::filesystem::path& file);

  // The file appears whole or not at all.
  void save(const std::filesystem::path& file) const;
  std::string text() const;

 private:
  friend struct ScheduleAccess;
  struct State;

  std::shared_ptr<const State> state_;
};

}  // namespace kiln
