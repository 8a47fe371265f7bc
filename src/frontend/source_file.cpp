#include "frontend/source_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "kiln/error.h"

namespace kiln::frontend {

SourceFile::SourceFile(const std::filesystem::path& path)
    : name_(path.string()),
      descriptor_(TEMP_FAILURE_RETRY(open(path.c_str(), O_RDONLY | O_CLOEXEC))) {
  if (descriptor_ < 0) fail();
  fstat(descriptor_, &opened_);
}

SourceFile::~SourceFile() { close(descriptor_); }

std::string_view SourceFile::read_at(std::size_t offset, std::span<char> buffer) const {
  while (true) {
    const ssize_t count =
        can_seek() ? pread(descriptor_, buffer.data(), buffer.size(), static_cast<off_t>(offset))
                   : read(descriptor_, buffer.data(), buffer.size());
    if (count >= 0) return {buffer.data(), static_cast<std::size_t>(count)};
    if (errno != EINTR) fail();
  }
}

std::shared_ptr<const char> SourceFile::map() const {
  if (size() == 0) return nullptr;
  void* const start = mmap(nullptr, size(), PROT_READ, MAP_PRIVATE, descriptor_, 0);
  if (start == MAP_FAILED) fail();
  return {static_cast<const char*>(start),
          [start, bytes = size()](const char*) { munmap(start, bytes); }};
}

void SourceFile::require_unchanged() const {
  struct stat now = {};
  if (fstat(descriptor_, &now) != 0) fail();
  if (now.st_size != opened_.st_size || now.st_mtim.tv_sec != opened_.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec) {
    fail("it has changed since the program was loaded");
  }
}

void SourceFile::fail() const { fail(std::generic_category().message(errno)); }

void SourceFile::fail(const std::string& cause) const {
  throw Error(Error::Kind::resource, fmt::format("cannot read '{}': {}", name_, cause));
}

}  // namespace kiln::frontend
