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

std::shared_ptr<const Buffer> read_file(const fs::path& path) {
  const auto failure = [&] {
    const std::string cause = std::generic_category().message(errno);
    return Error(Error::Kind::resource, fmt::format("cannot read '{}': {}", path.string(), cause));
  };
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"));
  struct stat status{};
  if (!file || fstat(fileno(file.get()), &status) != 0) throw failure();

  // A read that falls short finds the end, even of a pipe, which has no size.
  auto buffer = std::make_shared<Buffer>();
  std::int64_t filled = 0;
  for (std::int64_t room = status.st_size + 4096; filled == buffer->size(); room *= 2) {
    Buffer larger(room, fmt::format("reading '{}'", path.string()));
    std::ranges::copy(buffer->bytes(), larger.data());
    *buffer = std::move(larger);
    filled += static_cast<std::int64_t>(
        std::fread(buffer->data() + filled, 1, room - filled, file.get()));
  }
  if (std::ferror(file.get())) throw failure();
  return Buffer::part_of(buffer, buffer->bytes().first(filled));
}

}  // namespace kiln::runtime
