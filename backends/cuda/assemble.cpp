#include "cuda/assemble.h"

#include <fmt/core.h>
#include <llvm/Support/Program.h>

#include "gpu/temporary_file.h"

namespace kiln::cuda {

std::string assemble(const std::filesystem::path& ptxas, std::string_view ptx,
                     std::string_view chip) {
  const auto program = llvm::sys::findProgramByName(ptxas.native());
  if (!program)
    throw Error(Error::Kind::resource, fmt::format("there is no program '{}'", ptxas.native()));
  gpu::TemporaryFile input("ptx", ptx);
  gpu::TemporaryFile output("cubin");
  gpu::TemporaryFile log("log");
  std::string problem;
  const int status = llvm::sys::ExecuteAndWait(
      *program, {*program, "-arch", chip, input.path(), "-o", output.path()}, std::nullopt,
      {"", log.path(), log.path()}, 0, 0, &problem);
  if (status == 0) return output.read();
  throw Error(Error::Kind::resource,
              fmt::format("'{}' failed for {}: {}{}", *program, chip, problem, log.read()));
}

}  // namespace kiln::cuda
