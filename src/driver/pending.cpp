// Placeholders for the parts that are not written yet. CMakeLists.txt lists them in KILN_PENDING.
#include "cpu/compiler.h"
#include "passes/passes.h"

namespace kiln {

[[noreturn, maybe_unused]] static void pending(const std::string& part) {
  throw Error(Error::Kind::internal, part + " is not written yet");
}

#define PENDING_PASS(name)                                                       \
  [[gnu::weak]] ir::Function passes::name(const ir::Function&, const Options&) { \
    pending("the pass " #name);                                                  \
  }

#define PENDING_CPU                                                                                \
  [[gnu::weak]] cpu::Machine cpu::find_machine(std::string_view) { pending("the CPU back end"); }  \
  [[gnu::weak]] std::string cpu::generate(std::span<const ir::Function>, const Machine&, Format) { \
    pending("the CPU back end");                                                                   \
  }                                                                                                \
  [[gnu::weak]] cpu::LoadedCode cpu::load(std::span<const ir::Function>, const Machine&) {         \
    pending("the CPU back end");                                                                   \
  }

KILN_PENDING

}  // namespace kiln
