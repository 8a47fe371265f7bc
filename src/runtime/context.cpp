// The threads and the memory that calls keep between them.
#include <fmt/core.h>

#include "runtime/access.h"
#include "runtime/vendor_device.h"

namespace kiln {

runtime::ContextState& runtime::state_of(Context& context) {
  if (ContextState* const state = Access::state(context)) return *state;
  throw Error(Error::Kind::argument, "the context has been moved from");
}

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
  runtime::state_of(*this).given_workspace = memory.data() ? memory : std::span<std::byte>();
  if (!memory.data()) return;
  state_->workspace = {};
  state_->scratch = {};
}

void Context::use_stream(void* stream) { runtime::state_of(*this).stream = stream; }

void Context::synchronize() {
  if (!runtime::state_of(*this).stream) return;
  for (runtime::DeviceQueue& queue : state_->queues) queue.finish(*state_->stream);
}

void Context::check_assertions() {
  if (!runtime::state_of(*this).stream) return;
  for (runtime::DeviceQueue& queue : state_->queues) {
    if (queue.may_fail()) queue.finish(*state_->stream);
  }
}

void Context::release_memory() {
  runtime::ContextState& state = runtime::state_of(*this);
  if (state.in_use.exchange(true, std::memory_order_acquire))
    throw Error(Error::Kind::argument, "release_memory: the context is in use by a call");
  state.workspace = {};
  state.scratch = {};
  state.flow.reset();
  for (runtime::DeviceQueue& queue : state.queues) queue.release_buffers();
  state.in_use.store(false, std::memory_order_release);
  runtime::VendorDevice::free_all_released();
}

}  // namespace kiln
