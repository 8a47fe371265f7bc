// LLVM's object files become code that runs: here, through ORC, or anywhere, as an image.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "cpu/batches.h"
#include "runtime/cpu_code.h"

namespace llvm {
namespace jitlink {
class LinkGraph;
}
namespace orc {
class SymbolStringPool;
}
}  // namespace llvm

namespace kiln::cpu {

// An object as JITLink takes it, with its code and its constants in one segment. So the JIT and the
// image lay it out alike. The graph points into `object`.
std::unique_ptr<llvm::jitlink::LinkGraph> read_graph(
    const std::string& object, std::shared_ptr<llvm::orc::SymbolStringPool> names);

// Fills in `code.image`, which runs at any address that starts a page, and `code.kernels`. The
// objects may be for any processor.
void link_image(std::span<const Batch> batches, runtime::Code& code);

// Links objects that `link_image` has accepted into this process. `target` is for errors.
runtime::MappedCode link_in_process(std::span<const Batch> batches, const std::string& target);

}  // namespace kiln::cpu
