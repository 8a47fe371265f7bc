// Whole files. One that is written appears whole or not at all.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "runtime/memory.h"

namespace kiln::runtime {

// The regular file, perhaps not yet made, that writing to `path` replaces, past any symbolic links.
// None if it leads to anything else, or through /proc to a file that some process has open.
std::optional<std::filesystem::path> replaced_file(std::filesystem::path path);

// Writes to a temporary file beside `path`, which `commit` renames and the destructor otherwise
// removes. What cannot be replaced, such as a pipe or /dev/stdout, is written directly.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  OutputFile(int descriptor, std::string_view name);  // writes directly to one that is open
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }

  // Ends the writing. After it, `commit` has little left that can fail.
  void close();
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path target_;
  std::filesystem::path temporary_;  // empty if there is none
  int descriptor_ = -1;
};

// A file or a pipe. A signal interrupts neither its opening nor its reading.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  // Returns how many bytes it read, which are fewer than asked for only at the end.
  std::size_t read(std::span<std::byte> bytes);

  std::optional<std::int64_t> bytes_left() const;  // none if it is not a regular file

 private:
  std::filesystem::path path_;
  int descriptor_;
};

// All of a file or a pipe.
std::shared_ptr<const Buffer> read_file(const std::filesystem::path& path);

}  // namespace kiln::runtime
