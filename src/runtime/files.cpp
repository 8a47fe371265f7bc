#include "runtime/files.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <optional>
#include <system_error>
#include <utility>

#include "kiln/error.h"

namespace kiln::runtime {
namespace {

namespace fs = std::filesystem;

// Opening a named pipe waits for its other end, and so can be interrupted.
int open_file(const fs::path& path, int flags) {
  return static_cast<int>(TEMP_FAILURE_RETRY(open(path.c_str(), flags | O_CLOEXEC, 0666)));
}

[[noreturn]] void fail_to(std::string_view verb, const fs::path& path) {
  const std::string cause = std::generic_category().message(errno);
  throw Error(Error::Kind::resource, fmt::format("cannot {} '{}': {}", verb, path.string(), cause));
}

}  // namespace

std::optional<fs::path> replaced_file(fs::path path) {
  std::error_code error;
  for (int links = 0; links < 40; ++links) {
    const fs::file_status status = fs::symlink_status(path, error);
    if (fs::is_regular_file(status) || !fs::exists(status)) {
      const fs::path resolved = fs::weakly_canonical(fs::path(".") / path, error);
      return error ? path : resolved;  // opening will say what is wrong
    }
    if (!fs::is_symlink(status)) break;
    if (fs::canonical(path.parent_path(), error).string().starts_with("/proc/")) break;
    path = path.parent_path() / fs::read_symlink(path, error);
  }
  return std::nullopt;
}

OutputFile::OutputFile(int descriptor, std::string_view name)
    : path_(name), descriptor_(fcntl(descriptor, F_DUPFD_CLOEXEC, 0)) {
  if (descriptor_ < 0) fail_to("write", path_);
}

OutputFile::OutputFile(fs::path path) : path_(std::move(path)) {
  const std::optional<fs::path> target = replaced_file(path_);
  if (!target) {
    descriptor_ = open_file(path_, O_WRONLY | O_APPEND);
    if (descriptor_ < 0) fail_to("write", path_);
    return;
  }
  target_ = *target;
  for (int attempt = 0; descriptor_ < 0; ++attempt) {
    temporary_ = target_.parent_path() / fmt::format(".kiln-{}-{}.tmp", getpid(), attempt);
    descriptor_ = open_file(temporary_, O_WRONLY | O_CREAT | O_EXCL);
    if (descriptor_ < 0 && errno != EEXIST) fail_to("write", path_);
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
    if (written < 0 && errno != EINTR) fail_to("write", path_);
    if (written > 0) bytes = bytes.subspan(written);
  }
}

void OutputFile::close() {
  if (descriptor_ >= 0 && ::close(std::exchange(descriptor_, -1)) != 0) fail_to("write", path_);
}

void OutputFile::commit() {
  close();
  if (!temporary_.empty() && std::rename(temporary_.c_str(), target_.c_str()) != 0)
    fail_to("write", path_);
  temporary_.clear();
}

InputFile::InputFile(fs::path path)
    : path_(std::move(path)), descriptor_(open_file(path_, O_RDONLY)) {
  if (descriptor_ < 0) fail_to("read", path_);
}

InputFile::~InputFile() { close(descriptor_); }

std::size_t InputFile::read(std::span<std::byte> bytes) {
  std::size_t filled = 0;
  while (filled < bytes.size()) {
    const ssize_t count = ::read(descriptor_, &bytes[filled], bytes.size() - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail_to("read", path_);
    if (count > 0) filled += count;
  }
  return filled;
}

std::optional<std::int64_t> InputFile::bytes_left() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return status.st_size - lseek(descriptor_, 0, SEEK_CUR);
}

std::shared_ptr<const Buffer> read_file(const fs::path& path) {
  InputFile file(path);
  // A read that falls short finds the end, even of a pipe, which has no size.
  auto buffer = std::make_shared<Buffer>();
  std::size_t filled = 0;
  for (auto room = file.bytes_left().value_or(0) + 4096; filled == buffer->size(); room *= 2) {
    Buffer larger(room, fmt::format("reading '{}'", path.string()));
    std::ranges::copy(buffer->bytes(), larger.data());
    *buffer = std::move(larger);
    filled += file.read(buffer->bytes().subspan(filled));
  }
  return Buffer::part_of(buffer, buffer->bytes().first(filled));
}

}  // namespace kiln::runtime
