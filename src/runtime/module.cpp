#include "kiln/module.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "runtime/executor.h"

namespace kiln {
namespace runtime {
namespace {

// Kernels need the default floating-point mode: round to nearest, keep subnormals, never trap. A
// host may have set another, as linking with -ffast-math does. Workers inherit the default, since
// they start during a call.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    if (is_changed()) write(kDefault);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() {
    if (is_changed()) write(before_);
  }

 private:
#if defined(__x86_64__)
  static constexpr std::uint64_t kDefault = 0x1f80;
  static constexpr std::uint64_t kStatusBits = 0x3f;
  static std::uint64_t read() { return __builtin_ia32_stmxcsr(); }
  static void write(std::uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t kDefault = 0;
  static constexpr std::uint64_t kStatusBits = 0;
  static std::uint64_t read() {
    std::uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#error "kiln runs on x86-64 and AArch64"
#endif

  bool is_changed() const { return (before_ & ~kStatusBits) != kDefault; }

  std::uint64_t before_ = read();
};

// The caller's inputs, after the bound ones if there are any.
std::span<const ConstView> all_inputs(const Plan& plan, const Binding* binding,
                                      std::span<const ConstView> given,
                                      std::vector<ConstView>& storage) {
  if (!binding) return given;
  if (!binding->missing.empty()) {
    throw Error(Error::Kind::argument,
                fmt::format("{}: its weights ({}) are not bound; use the module that bind returns",
                            plan.name, fmt::join(binding->missing, ", ")));
  }
  storage.assign(binding->inputs.begin(), binding->inputs.end());
  storage.insert(storage.end(), given.begin(), given.end());
  return storage;
}

}  // namespace

void Access::call(const CompiledFunction& function, std::span<const ConstView> inputs,
                  std::span<const View> outputs, Context& context, Profile* profile) {
  const Plan& plan = function.entry_->plan;
  if (!context.state_)
    throw Error(Error::Kind::argument, plan.name + ": the context has been moved from");
  if (context.state_->in_use.exchange(true, std::memory_order_acquire)) {
    throw Error(Error::Kind::argument,
                plan.name + ": the context is in use by another call; give each thread its own");
  }
  const auto release = [](ContextState* state) {
    state->in_use.store(false, std::memory_order_release);
  };
  const std::unique_ptr<ContextState, decltype(release)> state(context.state_.get());

  inputs = all_inputs(plan, function.binding_.get(), inputs, state->inputs);
  state->frame.bind_inputs(plan, inputs);
  state->frame.bind_outputs(plan, outputs);
  if (profile) {
    profile->kernels.clear();
    profile->workspace_bytes = 0;
  }
  const DefaultFloatMode mode;
  function.entry_->executor->run({plan, inputs, outputs, *state, profile});
}

}  // namespace runtime

void detail::range_too_short(std::size_t bytes, DType type, const Extents& shape) {
  throw Error(Error::Kind::argument,
              fmt::format("a view of {} needs {} elements, but the range holds {}",
                          runtime::describe(type, shape), shape.count(), bytes / size_of(type)));
}

Context::Context() : state_(std::make_unique<runtime::ContextState>()) {
  state_->pool = &runtime::ThreadPool::shared();
}

Context::Context(int threads) : state_(std::make_unique<runtime::ContextState>()) {
  if (threads < 1 || threads > runtime::ThreadPool::kMaxThreads) {
    throw Error(Error::Kind::argument, fmt::format("a context has from 1 to {} threads, not {}",
                                                   runtime::ThreadPool::kMaxThreads, threads));
  }
  state_->own_pool = std::make_unique<runtime::ThreadPool>(threads);
  state_->pool = state_->own_pool.get();
}

Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

int Context::threads() const { return state_ ? state_->pool->threads() : 0; }

const std::string& CompiledFunction::name() const { return entry_->plan.name; }

const Signature& CompiledFunction::signature() const {
  return binding_ ? binding_->signature : entry_->plan.signature;
}

std::vector<Extents> CompiledFunction::result_shapes(ViewList<ConstView> inputs) const {
  runtime::Frame frame;
  std::vector<ConstView> storage;
  frame.bind_inputs(entry_->plan,
                    runtime::all_inputs(entry_->plan, binding_.get(), inputs, storage));
  std::vector<Extents> shapes;
  for (std::size_t output = 0; output < entry_->plan.outputs.size(); ++output)
    shapes.push_back(frame.result_shape(entry_->plan, output));
  return shapes;
}

void CompiledFunction::operator()(ViewList<ConstView> inputs, ViewList<View> outputs) const {
  // A destructor that runs as its thread ends may call after the thread's context is gone.
  static thread_local bool is_gone = false;
  struct ThreadContext : Context {
    ~ThreadContext() { is_gone = true; }
  };
  if (is_gone) {
    Context temporary;
    return (*this)(inputs, outputs, temporary);
  }
  static thread_local ThreadContext context;
  (*this)(inputs, outputs, context);
}

void CompiledFunction::operator()(ViewList<ConstView> inputs, ViewList<View> outputs,
                                  Context& context) const {
  runtime::Access::call(*this, inputs, outputs, context, nullptr);
}

std::vector<std::string> Module::function_names() const {
  std::vector<std::string> names;
  for (const CompiledFunction& function : functions_) names.push_back(function.name());
  return names;
}

CompiledFunction Module::function(std::string_view name) const {
  for (const CompiledFunction& function : functions_) {
    if (function.name() == name) return function;
  }
  throw Error(Error::Kind::argument, fmt::format("the module has no function '{}'; it has: {}",
                                                 name, fmt::join(function_names(), ", ")));
}

}  // namespace kiln
