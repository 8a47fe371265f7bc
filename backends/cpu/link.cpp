// Has JITLink link objects into the image of a saved module. Kernels call nothing and write no
// global, so every reference is relative, and the runtime has nothing left to relocate.
#include "cpu/link.h"

#include <llvm/ExecutionEngine/JITLink/JITLink.h>
#include <llvm/Support/LEB128.h>

#include <map>

namespace kiln::cpu {
namespace {

namespace jitlink = llvm::jitlink;

[[noreturn]] void cannot_link(const std::string& cause) {
  throw Error(Error::Kind::internal, "a bug in kiln: cannot link the compiled code: " + cause);
}

// Places each graph at the end of an image. An address is an offset in that.
class ImageMemory final : public jitlink::JITLinkMemoryManager {
 public:
  std::vector<std::byte> image;

  void allocate(const jitlink::JITLinkDylib* /*unused*/, jitlink::LinkGraph& graph,
                OnAllocatedFunction done) override {
    constexpr std::size_t kPage = 4096;  // as AArch64's relocations mean it
    jitlink::BasicLayout layout(graph);
    for (auto& [group, segment] : layout.segments()) {  // there is one
      const std::size_t start = llvm::alignTo(image.size(), kPage);
      image.resize(start + segment.ContentSize + segment.ZeroFillSize);
      segment.Addr = llvm::orc::ExecutorAddr(start);
      segment.WorkingMem = reinterpret_cast<char*>(image.data()) + start;
    }
    if (llvm::Error error = layout.apply()) return done(std::move(error));
    done(std::make_unique<InPlace>());
  }

  void deallocate(std::vector<FinalizedAlloc> /*none*/, OnDeallocatedFunction done) override {
    done(llvm::Error::success());
  }

 private:
  struct InPlace final : InFlightAlloc {
    void finalize(OnFinalizedFunction done) override { done(FinalizedAlloc()); }
    void abandon(OnAbandonedFunction done) override { done(llvm::Error::success()); }
  };
};

// What linking has given so far.
struct Linked {
  ImageMemory memory;
  std::map<std::string, runtime::Code::Kernel> kernels;
  std::string problem;
};

// One graph's link. Every step ends before it returns.
class ImageLink final : public jitlink::JITLinkContext {
 public:
  explicit ImageLink(Linked& linked) : JITLinkContext(nullptr), linked_(linked) {}

  jitlink::JITLinkMemoryManager& getMemoryManager() override { return linked_.memory; }

  // Those would make tables of absolute addresses.
  bool shouldAddDefaultTargetPasses(const llvm::Triple& /*unused*/) const override { return false; }

  void lookup(const LookupMap& symbols,
              std::unique_ptr<jitlink::JITLinkAsyncLookupContinuation> next) override {
    if (symbols.empty()) return next->run(jitlink::AsyncLookupResult());
    next->run(llvm::createStringError("it needs '" + *symbols.begin()->first + "'"));
  }

  llvm::Error notifyResolved(jitlink::LinkGraph& graph) override {
    for (const jitlink::Symbol* symbol : graph.defined_symbols()) {
      if (!symbol->isCallable()) continue;
      linked_.kernels[(*symbol->getName()).str()].offset =
          static_cast<std::int64_t>(symbol->getAddress().getValue());
    }
    return llvm::Error::success();
  }

  void notifyFinalized(jitlink::JITLinkMemoryManager::FinalizedAlloc /*empty*/) override {}
  void notifyFailed(llvm::Error error) override {
    linked_.problem = llvm::toString(std::move(error));
  }

 private:
  Linked& linked_;
};

// The stack that each function needs, by its offset in the text. An entry is an address and a size.
std::map<std::uint64_t, std::int64_t> read_frames(jitlink::LinkGraph& graph) {
  std::map<std::uint64_t, std::int64_t> frames;
  for (const jitlink::Block* block : graph.blocks()) {
    if (block->getSection().getName() != ".stack_sizes") continue;
    const auto* entries = reinterpret_cast<const std::uint8_t*>(block->getContent().data());
    for (const jitlink::Edge& edge : block->edges()) {
      frames[edge.getTarget().getOffset() + edge.getAddend()] = static_cast<std::int64_t>(
          llvm::decodeULEB128(entries + edge.getOffset() + graph.getPointerSize()));
    }
  }
  return frames;
}

}  // namespace

std::unique_ptr<jitlink::LinkGraph> read_graph(const std::string& object,
                                               std::shared_ptr<llvm::orc::SymbolStringPool> names) {
  using llvm::orc::MemProt;
  using llvm::operator&, llvm::operator|;
  auto graph = jitlink::createLinkGraphFromObject({object, "kiln"}, std::move(names));
  if (!graph) cannot_link(llvm::toString(graph.takeError()));
  for (jitlink::Section& section : (*graph)->sections()) {
    // Position-independent code also keeps any absolute addresses in such a section.
    if ((section.getMemProt() & MemProt::Write) != MemProt::None)
      cannot_link(section.getName().str() + " is writable");
    section.setMemProt(MemProt::Read | MemProt::Exec);
  }
  return std::move(*graph);
}

void link_image(std::span<const Batch> batches, runtime::Code& code) {
  Linked linked;
  for (const auto& [symbols, object] : batches) {
    auto graph = read_graph(object, std::make_shared<llvm::orc::SymbolStringPool>());
    const std::map<std::uint64_t, std::int64_t> frames = read_frames(*graph);
    for (jitlink::Symbol* symbol : graph->defined_symbols()) {
      if (!symbol->isCallable()) continue;
      symbol->setLive(true);
      const std::string name = (*symbol->getName()).str();
      linked.kernels[name] = {.symbol = name, .stack_bytes = frames.at(symbol->getOffset())};
    }
    jitlink::link(std::move(graph), std::make_unique<ImageLink>(linked));
    if (!linked.problem.empty()) cannot_link(linked.problem);
    for (const std::string& symbol : symbols) code.kernels.push_back(linked.kernels.at(symbol));
  }
  code.image = std::make_shared<const std::vector<std::byte>>(std::move(linked.memory.image));
}

}  // namespace kiln::cpu
