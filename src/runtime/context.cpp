// The threads and the memory that calls keep between them.
#include <fmt/core.h>

#include "runtime/executor.h"

namespace kiln {
namespace {

runtime::ContextState& state_of(const std::unique_ptr<runtime::ContextState>& state) {
  if (!state) throw Error(Error::Kind::argument, "the context has been moved from");
  return *state;
}

}  // namespace

Context::Context() : state_(std::make_unique<runtime::ContextState>()) {
  state_->pool = &runtime::ThreadPool::shared();
}

Context::Context(int threads) : Context(threads, nullptr) {}

Context::Context(int threads, ParallelFor parallel_for)
    : state_(std::make_unique<runtime::ContextState>()) {
  if (threads < 1 || threads > runtime::ThreadPool::kMaxThreads) {
    throw Error(Error::Kind::argument, fmt::format("a context has from 1 to {} threads, not {}",
                                                   runtime::ThreadPool::kMaxThreads, threads));
  }
  state_->own_pool = std::make_unique<runtime::ThreadPool>(threads, std::move(parallel_for));
  state_->pool = state_->own_pool.get();
}

Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

int Context::threads() const { return state_ ? state_->pool->threads() : 0; }

void Context::use_workspace(std::span<std::byte> memory) {
  state_of(state_).given_workspace = memory.data() ? memory : std::span<std::byte>();
  if (!memory.data()) return;
  state_->workspace = {};
  state_->scratch = {};
}

void Context::use_stream(void* stream) { state_of(state_).stream = stream; }

void Context::synchronize() {
  if (!state_of(state_).stream) return;
  for (runtime::DeviceQueue& queue : state_->queues) queue.finish(*state_->stream, true);
}

}  // namespace kiln
