// The interface that each target implements, and what it gets of a call.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/module.h"
#include "runtime/device_queue.h"
#include "runtime/frame.h"
#include "runtime/memory.h"
#include "runtime/plan.h"
#include "runtime/thread_pool.h"
#include "runtime/workspace.h"

namespace kiln::runtime {

struct FlowState;

struct ContextState {
  std::unique_ptr<ThreadPool> own_pool;
  ThreadPool* pool = nullptr;
  std::atomic<bool> in_use = false;

  std::vector<ConstView> inputs;  // the bound ones, then the caller's
  Frame frame;
  Workspace workspace;
  Workspace scratch;
  std::span<std::byte> given_workspace;  // takes the place of both, unless it is null
  std::vector<std::int64_t> kernel_arguments;

  std::optional<Stream> stream;  // without one, every call waits
  std::vector<DeviceQueue> queues;

  std::shared_ptr<FlowState> flow;  // made by the first call that has one
};

struct Call {
  const Plan& plan;
  std::span<const ConstView> inputs;
  std::span<const View> outputs;
  ContextState& context;  // its frame is bound to the arguments, which have passed every check
  Profile* profile;       // may be null
};

// A kernel's machine code in this process.
struct HostSymbol {
  std::string_view name;
  std::uintptr_t address;
  std::int64_t bytes;
};

// Runs one function on its target. Many threads may use it at once.
class Executor {
 public:
  virtual ~Executor() = default;
  virtual void run(const Call& call) const = 0;
  virtual Device* device() const { return nullptr; }  // null for the host
  virtual std::vector<HostSymbol> host_symbols() const { return {}; }

  // What `run` needs of a workspace that the caller gives, once `frame` is bound to the inputs.
  virtual std::int64_t workspace_bytes(const Plan&, const Frame&, int /*threads*/) const {
    return 0;
  }
};

struct Entry {
  Plan plan;
  std::unique_ptr<const Executor> executor;
};

}  // namespace kiln::runtime
