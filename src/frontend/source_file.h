// A file that a program was loaded from. It stays open, since weights are read only when needed.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace kiln::frontend {

class SourceFile {
 public:
  explicit SourceFile(const std::filesystem::path& path);
  SourceFile(const SourceFile&) = delete;
  SourceFile& operator=(const SourceFile&) = delete;
  ~SourceFile();

  bool can_seek() const { return S_ISREG(opened_.st_mode); }  // unlike a pipe
  std::size_t size() const { return opened_.st_size; }

  // Empty at the end. A file that cannot seek must be read in order.
  std::string_view read_at(std::size_t offset, std::span<char> buffer) const;

  // All `size()` bytes, of which only those that are touched get read.
  std::shared_ptr<const char> map() const;

  // Throws if it has been written to since it was opened.
  void require_unchanged() const;

 private:
  [[noreturn]] void fail() const;
  [[noreturn]] void fail(const std::string& cause) const;

  std::string name_;
  int descriptor_;
  struct stat opened_ = {};
};

}  // namespace kiln::frontend
