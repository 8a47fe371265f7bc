// Schedules apart from their program: the files that docs/schedules.md describes.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/ir.h"
#include "ir/print.h"

namespace kiln::ir {

// Names a group by what it computes, so equal groups share a schedule and an edit makes it stale.
std::string fingerprint(const Op& group, const SymbolNames& symbols, std::string_view backend);

struct ScheduleFile {
  struct Entry {
    std::string function;
    std::string fingerprint;
    Schedule schedule;  // over symbols of the file's own
    Location location;
  };

  std::vector<Entry> entries;
  std::shared_ptr<const Arena> arena;
};

// Throws an `Error` that points into `file_name`.
ScheduleFile parse_schedule_file(std::string_view text, const std::string& file_name);

// An entry's schedule, over the function's symbols of the same names.
Schedule with_symbols(Schedule schedule, const SymbolNames& symbols);

// An entry as it is written.
struct PrintedSchedule {
  std::string function;
  std::string fingerprint;
  std::vector<std::string> comments;
  std::vector<std::string> choices;
};

// The entries of one function lie side by side.
std::string print_schedule_file(std::span<const PrintedSchedule> entries);

}  // namespace kiln::ir
