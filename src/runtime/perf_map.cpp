// Tells Linux's perf the names of kernels, whose memory belongs to no file that it could read.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>

#include "runtime/access.h"

namespace kiln {
namespace runtime {
namespace {

std::string perf_lines(std::span<const CompiledFunction> functions) {
  std::string lines;
  for (const CompiledFunction& function : functions) {
    for (const HostSymbol& symbol : Access::state(function).entry->executor->host_symbols())
      lines += fmt::format("{:x} {:x} {}\n", symbol.address, symbol.bytes, symbol.name);
  }
  return lines;
}

// Returns what went wrong. Anyone may have put something at a path in /tmp, so it takes only a
// file of this user's that has no other name. One write keeps the lines of threads apart.
std::string append_to_own_file(const std::string& path, std::string_view text) {
  const int file =
      open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
  if (file < 0) return std::generic_category().message(errno);
  struct stat status = {};
  const bool is_own = fstat(file, &status) == 0 && S_ISREG(status.st_mode) &&
                      status.st_uid == geteuid() && status.st_nlink == 1;
  errno = ENOSPC;  // the usual cause of a short write
  const bool is_written = is_own && write(file, text.data(), text.size()) == std::ssize(text);
  const int cause = errno;
  close(file);
  if (!is_own) return "it is not a plain file of this user's";
  return is_written ? "" : std::generic_category().message(cause);
}

}  // namespace
}  // namespace runtime

void Module::write_perf_map() const {
  const std::string lines =
      runtime::perf_lines(state_->functions) + runtime::perf_lines(state_->binder->routines);
  if (lines.empty()) return;
  const std::string path = fmt::format("/tmp/perf-{}.map", getpid());
  if (const std::string cause = runtime::append_to_own_file(path, lines); !cause.empty())
    throw Error(Error::Kind::resource, fmt::format("cannot write '{}': {}", path, cause));
}

}  // namespace kiln
