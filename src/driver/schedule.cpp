#include "driver/schedule.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "driver/emit.h"
#include "driver/lower.h"
#include "runtime/files.h"
#include "runtime/stack.h"

namespace kiln {

struct Schedule::State {
  std::string text;
  ir::ScheduleFile file;
};

struct ScheduleAccess {
  static const ir::ScheduleFile* file(const Schedule& schedule) {
    return schedule.state_ ? &schedule.state_->file : nullptr;
  }
};

Schedule Schedule::parse(std::string_view text, const std::string& file_name) {
  Schedule schedule;
  schedule.state_ = runtime::as_compiler([&] {
    return std::make_shared<const State>(
        State{std::string(text), ir::parse_schedule_file(text, file_name)});
  });
  return schedule;
}

Schedule Schedule::load(const std::filesystem::path& file) {
  const auto contents = runtime::read_file(file);
  return parse({reinterpret_cast<const char*>(contents->data()), contents->bytes().size()},
               file.string());
}

void Schedule::save(const std::filesystem::path& file) const {
  runtime::OutputFile output(file);
  output.write(text());
  output.commit();
}

std::string Schedule::text() const { return state_ ? state_->text : ""; }

Schedule schedule_of(const Program& program, const CompileOptions& options) {
  return runtime::as_compiler([&] { return driver::steered_schedule(program, options, {}); });
}

namespace driver {

passes::Steering steering_for(const Program& program, const kiln::Schedule& schedule) {
  const ir::ScheduleFile* const file = ScheduleAccess::file(schedule);
  if (!file) return {};
  const std::vector<std::string> names = program.function_names();
  for (const ir::ScheduleFile::Entry& entry : file->entries) {
    if (std::ranges::count(names, entry.function) +
            std::ranges::count(names, owner_of(entry.function)) >
        0)
      continue;
    throw Error(Error::Kind::argument,
                fmt::format("this schedule is for '{}', but the program has only: {}",
                            entry.function, fmt::join(names, ", ")),
                entry.location.source());
  }
  return {file};
}

kiln::Schedule steered_schedule(const Program& program, const CompileOptions& options,
                                passes::Steering steering, const Annotate& annotate) {
  const std::optional<Toolchain> toolchain = find_one_toolchain(options.target);
  if (!toolchain)
    throw Error(Error::Kind::argument, "the target interp makes no kernels, so it has no schedule");
  const ir::ScheduleFile* const file = steering.file = steering_for(program, options.schedule).file;
  std::vector<ir::PrintedSchedule> entries;
  steering.observe = [&](const ir::Op& group, ir::PrintedSchedule entry) {
    if (annotate) annotate(group, entry);
    entries.push_back(std::move(entry));
  };
  Constants constants;
  lower(select_functions(program, options.entry), options, steering, &*toolchain, constants);

  for (std::size_t k = 0; file && !options.entry.empty() && k < file->entries.size(); ++k) {
    const ir::ScheduleFile::Entry& entry = file->entries[k];
    if (entry.function == options.entry || owner_of(entry.function) == options.entry) continue;
    ir::PrintedSchedule& kept =
        entries.emplace_back(ir::PrintedSchedule{entry.function, entry.fingerprint});
    for (const ir::Choice& choice : entry.schedule) kept.choices.push_back(ir::print(choice));
  }
  return kiln::Schedule::parse(ir::print_schedule_file(entries));
}

}  // namespace driver
}  // namespace kiln
