// A program's text, without its weights. They are nearly all of an exported model, so each long
// hexadecimal string stays in the file, and is decoded from there when its bytes are needed.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "frontend/source_file.h"
#include "ir/blob.h"
#include "kiln/error.h"

namespace kiln::mlir {

class ProgramFile {
 public:
  explicit ProgramFile(const std::filesystem::path& path);

  // A string that was left in the file reads "0x" here.
  std::string_view text() const { return text_; }

  // If `string`, a part of the text between quotes, was left in the file: its bytes after the first
  // `skipped`. Otherwise null. A wrong digit is found only when they are made, and blamed on
  // `where`.
  std::shared_ptr<const ir::Blob> find_blob(std::string_view string, std::size_t skipped,
                                            const SourceLocation& where) const;

 private:
  struct Digits {
    std::size_t offset = 0;  // in the file
    std::size_t count = 0;
    mutable std::shared_ptr<const ir::Blob> blob;  // shared by the constants that name one resource
  };

  std::shared_ptr<const frontend::SourceFile> handle_;
  std::string text_;
  std::map<std::size_t, Digits> left_out_;  // by the position of their string in the text
};

}  // namespace kiln::mlir
