// For the vendors' tools, which read and write only real files.
#pragma once

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/FileUtilities.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/raw_ostream.h>

#include <string>
#include <string_view>

#include "kiln/error.h"

namespace kiln::gpu {

class TemporaryFile {
 public:
  explicit TemporaryFile(const char* suffix, std::string_view contents = {}) {
    check(llvm::sys::fs::createTemporaryFile("kiln", suffix, path_));
    remover_.setFile(path_);
    std::error_code error;
    llvm::raw_fd_ostream stream(path_, error);
    check(error);
    stream << contents;
    stream.close();
    error = stream.error();
    stream.clear_error();  // or its destructor would abort
    check(error);
  }

  const char* path() { return path_.c_str(); }

  std::string read() const {
    const auto contents = llvm::MemoryBuffer::getFile(path_);
    check(contents.getError());
    return (*contents)->getBuffer().str();
  }

 private:
  static void check(std::error_code error) {
    if (!error) return;
    throw Error(Error::Kind::resource,
                "a GPU's machine code needs a temporary file: " + error.message());
  }

  llvm::SmallString<128> path_;
  llvm::FileRemover remover_;
};

}  // namespace kiln::gpu
