#include "hip/link.h"

#include "kiln/error.h"

#ifdef KILN_HAS_LLD

#include <fmt/core.h>
#include <lld/Common/Driver.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/FileUtilities.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Signals.h>

#include <csignal>
#include <mutex>

LLD_HAS_DRIVER(elf)

namespace kiln::hip {
namespace {

void check_file(std::error_code error) {
  if (!error) return;
  throw Error(Error::Kind::resource,
              fmt::format("linking for an AMD GPU needs a temporary file: {}", error.message()));
}

// LLD reads and writes only real files.
class TemporaryFile {
 public:
  explicit TemporaryFile(const char* suffix) {
    check_file(llvm::sys::fs::createTemporaryFile("kiln", suffix, path_));
    remover_.setFile(path_);
  }

  const char* path() { return path_.c_str(); }

 private:
  llvm::SmallString<128> path_;
  llvm::FileRemover remover_;
};

void write_object(const char* path, std::string_view bytes) {
  std::error_code error;
  llvm::raw_fd_ostream stream(path, error);
  check_file(error);
  stream << bytes;
  stream.close();
  error = stream.error();
  stream.clear_error();  // or its destructor would abort
  check_file(error);
}

}  // namespace

std::string link_code_object(std::string_view object) {
  TemporaryFile input("o");
  TemporaryFile output("hsaco");
  write_object(input.path(), object);

  static std::mutex mutex;  // LLD keeps its state in globals
  const std::scoped_lock lock(mutex);
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  const auto handler_of_faults = [] {
    struct sigaction action{};
    sigaction(SIGSEGV, nullptr, &action);
    return action.sa_handler;
  };
  const auto hosts_handler = handler_of_faults();
  const lld::Result result = lld::lldMain(
      {"ld.lld", "-shared", "--no-undefined", "--threads=1", input.path(), "-o", output.path()},
      stream, stream, {{lld::Gnu, &lld::elf::link}});
  // LLD takes over a dozen signals in order to remove its output, and would keep them.
  if (handler_of_faults() != hosts_handler) llvm::sys::unregisterHandlers();
  if (result.retCode != 0)
    throw Error(Error::Kind::internal, "linking for an AMD GPU failed: " + messages);
  const auto linked = llvm::MemoryBuffer::getFile(output.path());
  check_file(linked.getError());
  return (*linked)->getBuffer().str();
}

}  // namespace kiln::hip

#else

std::string kiln::hip::link_code_object(std::string_view /*object*/) {
  throw Error(Error::Kind::resource,
              "kiln cannot link code for AMD GPUs, because it was built without LLD's libraries");
}

#endif
