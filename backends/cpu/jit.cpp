// Loads objects into this process with ORC. Each module has a session of its own, so threads share
// no lock, a fork copies none, and no module depends on a static object.
#include <llvm/ExecutionEngine/Orc/LinkGraphLinkingLayer.h>
#include <llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h>

#include <list>

#include "cpu/debugger.h"
#include "cpu/link.h"

namespace kiln::cpu {
namespace {

namespace orc = llvm::orc;

class Session {
 public:
  Session() {
    // ORC would print the cause of a failure, and tell the caller only that there was one.
    session_.setErrorReporter([this](llvm::Error error) { cause_ = toString(std::move(error)); });
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  ~Session() {
    announced_.clear();
    llvm::consumeError(session_.endSession());
  }

  // Appends the batch's kernels to `kernels`.
  llvm::Error load(const Batch& batch, std::vector<runtime::CpuKernel>& kernels) {
    if (auto error = layer_.add(library_, read_graph(batch.object, session_.getSymbolStringPool())))
      return error;
    const void* text = nullptr;
    for (const std::string& symbol : batch.symbols) {
      llvm::Expected<orc::ExecutorSymbolDef> found = session_.lookup({&library_}, symbol);
      if (!found) {
        const std::string summary = toString(found.takeError());
        return llvm::createStringError(cause_.empty() ? summary : cause_);
      }
      kernels.push_back(found->toPtr<runtime::CpuKernel>());
      if (!text) text = found->toPtr<const void*>();
    }
    announced_.emplace_back(batch.object, text);
    return llvm::Error::success();
  }

 private:
  std::string cause_;
  orc::ExecutionSession session_{llvm::cantFail(orc::SelfExecutorProcessControl::Create(
      nullptr, std::make_unique<orc::InPlaceTaskDispatcher>()))};
  orc::LinkGraphLinkingLayer layer_{session_};
  orc::JITDylib& library_ = session_.createBareJITDylib("kiln");
  std::list<DebuggerEntry> announced_;
};

}  // namespace

runtime::MappedCode link_in_process(std::span<const Batch> batches, const std::string& target) {
  const auto session = std::make_shared<Session>();
  runtime::MappedCode code{session};
  for (const Batch& batch : batches) {
    if (llvm::Error error = session->load(batch, code.kernels))
      runtime::refuse_to_map(target, toString(std::move(error)));
  }
  return code;
}

}  // namespace kiln::cpu
