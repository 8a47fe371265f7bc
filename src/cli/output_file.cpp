#include "cli/output_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <optional>
#include <system_error>
#include <utility>

#include "kiln/error.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

// The regular file, perhaps not yet made, that `path` leads to. None if it leads to anything else,
// or through /proc to a file that some process has open.
std::optional<fs::path> replaceable_target(fs::path path) {
  std::error_code ignored;
  for (int links = 0; links < 40; ++links) {
    const fs::file_status status = fs::symlink_status(path, ignored);
    if (fs::is_regular_file(status) || !fs::exists(status)) return path;
    if (!fs::is_symlink(status)) break;
    if (fs::canonical(path.parent_path(), ignored).string().starts_with("/proc/")) break;
    path = path.parent_path() / fs::read_symlink(path, ignored);
  }
  return std::nullopt;
}

}  // namespace

OutputFile::OutputFile(fs::path path) : path_(std::move(path)) {
  const std::optional<fs::path> target = replaceable_target(path_);
  if (!target) {
    descriptor_ = open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (descriptor_ < 0) fail();
    return;
  }
  std::error_code unresolved;
  target_ = fs::weakly_canonical(fs::path(".") / *target, unresolved);
  if (unresolved) target_ = *target;  // opening will say what is wrong
  for (int attempt = 0; descriptor_ < 0; ++attempt) {
    temporary_ = target_.parent_path() / fmt::format(".kiln-{}-{}.tmp", getpid(), attempt);
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor_ < 0 && errno != EEXIST) fail();
  }
  struct stat replaced{};
  if (stat(target_.c_str(), &replaced) == 0) fchmod(descriptor_, replaced.st_mode & 0777);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail();
    if (written > 0) bytes = bytes.subspan(written);
  }
}

void OutputFile::close() {
  if (descriptor_ >= 0 && ::close(std::exchange(descriptor_, -1)) != 0) fail();
}

void OutputFile::commit() {
  close();
  if (!temporary_.empty() && std::rename(temporary_.c_str(), target_.c_str()) != 0) fail();
  temporary_.clear();
}

void OutputFile::fail() const {
  const std::string cause = std::generic_category().message(errno);
  throw Error(Error::Kind::resource, fmt::format("cannot write '{}': {}", path_.string(), cause));
}

void print_to_stdout(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0)
    return;
  throw Error(Error::Kind::resource,
              "cannot write to standard output: " + std::generic_category().message(errno));
}

void write_text(const std::filesystem::path& path, std::string_view text) {
  if (path == "-") return print_to_stdout(text);
  OutputFile file(path);
  file.write(text);
  file.commit();
}

}  // namespace kiln::cli
