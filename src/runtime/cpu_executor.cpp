#include "runtime/cpu_executor.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <limits>

namespace kiln::runtime {
namespace {

// An owner takes half of what is left each time, so this makes at most six claims.
constexpr std::int64_t kMaxPiecesPerWorker = 32;
static_assert(kMaxPiecesPerWorker * ThreadPool::kMaxThreads <= ThreadPool::kMaxPieces);

constexpr std::int64_t kWorkspaceAlignment = 64;

std::int64_t estimate(std::int64_t value) {
  return value == kOverflow ? std::numeric_limits<std::int64_t>::max() : value;
}

std::int64_t checked(std::int64_t size, const Plan& plan, const char* what) {
  if (size != kOverflow) return size;
  throw Error(Error::Kind::resource,
              plan.name + ": " + what + " is too large: it overflows 64 bits");
}

int count_workers(const Launch& launch, const Frame& frame, std::int64_t threads) {
  const std::int64_t worthwhile = estimate(frame[launch.instructions]) / kInstructionsPerWorker;
  return static_cast<int>(
      std::min({std::max<std::int64_t>(worthwhile, 1), frame[launch.tasks], threads}));
}

int count_pieces(const Launch& launch, const Frame& frame, int workers) {
  if (workers == 1) return 1;
  const std::int64_t tasks = frame[launch.tasks];
  const std::int64_t worthwhile =
      std::min(estimate(frame[launch.instructions]) / kInstructionsPerWorker, tasks);
  // Equal shares need a whole number of pieces each, unless a piece is a single task.
  return static_cast<int>(worthwhile == tasks && tasks <= workers * kMaxPiecesPerWorker
                              ? tasks
                              : workers * std::min(worthwhile / workers, kMaxPiecesPerWorker));
}

// The temporary memory of a call.
struct Temporaries {
  std::int64_t slot_bytes = 0;
  std::int64_t scratch_bytes = 0;  // of all workers, in the launch that needs the most

  Temporaries(const Plan& plan, const Frame& frame, int threads) {
    using enum Instruction::Code;
    for (const Slot& slot : plan.slots) slot_bytes = evaluate(add, slot_bytes, frame[slot.bytes]);
    checked(slot_bytes, plan, "the size of the workspace");
    for (const auto& step : plan.steps) {
      const auto* launch = std::get_if<Launch>(&step);
      if (!launch || checked(frame[launch->tasks], plan, "a kernel's number of tasks") <= 0)
        continue;
      const std::int64_t bytes =
          evaluate(multiply, frame[launch->scratch_bytes], count_workers(*launch, frame, threads));
      scratch_bytes =
          std::max(scratch_bytes, checked(bytes, plan, "the size of a kernel's scratch memory"));
    }
  }

  // In the caller's memory, with room to align it.
  std::int64_t given_bytes(const Plan& plan) const {
    using enum Instruction::Code;
    const std::int64_t bytes = evaluate(add, slot_bytes, scratch_bytes);
    if (bytes == 0) return 0;
    return checked(evaluate(add, bytes, kWorkspaceAlignment - 1), plan,
                   "the size of the workspace");
  }
};

// Gives the constants and the slots their addresses. Returns the scratch memory.
std::byte* place_buffers(const Plan& plan, const Temporaries& needed, ContextState& context) {
  Frame& frame = context.frame;
  for (const Constant& constant : plan.constants)
    frame.set_address(constant.address, constant.data->data());

  std::byte* next = context.given_workspace.data();
  std::byte* scratch = nullptr;
  if (next) {
    const std::int64_t bytes = needed.given_bytes(plan);
    if (bytes > std::ssize(context.given_workspace)) {
      throw Error(Error::Kind::argument,
                  fmt::format("{}: the workspace has {} bytes, but this call needs {}", plan.name,
                              context.given_workspace.size(), bytes));
    }
    if (bytes > 0) next += -reinterpret_cast<std::uintptr_t>(next) % kWorkspaceAlignment;
    scratch = next + needed.slot_bytes;
  } else {
    next = context.workspace.reserve(needed.slot_bytes, "the workspace");
    scratch = context.scratch.reserve(needed.scratch_bytes, "a kernel's scratch memory");
  }
  for (const Slot& slot : plan.slots) {
    frame.set_address(slot.address, next);
    next += frame[slot.bytes];
  }
  return scratch;
}

// What a worker needs in order to run tasks, in one cache line.
struct alignas(64) BoundKernel {
  CpuKernel kernel;
  const std::int64_t* arguments;
  std::byte* scratch;
  std::int64_t scratch_bytes;

  // UBSan would look for a type tag in front of the kernel, which generated code does not have.
#ifdef __clang__
  [[clang::no_sanitize("function")]]
#endif
  static void run(const void* data, int worker, std::int64_t begin, std::int64_t end) {
    const auto& self = *static_cast<const BoundKernel*>(data);
    self.kernel(self.arguments, self.scratch + worker * self.scratch_bytes, begin, end);
  }
};

void run_launch(const Launch& launch, CpuKernel kernel, std::byte* scratch, const Call& call) {
  ContextState& context = call.context;
  const Frame& frame = context.frame;
  const std::int64_t tasks = frame[launch.tasks];
  if (tasks <= 0) return;

  const int workers = count_workers(launch, frame, context.pool->threads());
  std::vector<std::int64_t>& arguments = context.kernel_arguments;
  if (arguments.size() < launch.arguments.size()) arguments.resize(launch.arguments.size());
  std::ranges::transform(launch.arguments, arguments.begin(),
                         [&](Register argument) { return frame[argument]; });
  const BoundKernel bound{kernel, arguments.data(), scratch, frame[launch.scratch_bytes]};

  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = call.profile ? Clock::now() : Clock::time_point();
  context.pool->run(
      {&BoundKernel::run, &bound, tasks, workers, count_pieces(launch, frame, workers)});
  if (call.profile) {
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    call.profile->kernels.push_back({launch.description, elapsed.count(),
                                     estimate(frame[launch.bytes]), estimate(frame[launch.flops]),
                                     workers});
  }
}

class CpuExecutor final : public Executor {
 public:
  CpuExecutor(std::vector<CpuKernel> kernels, std::shared_ptr<void> code)
      : kernels_(std::move(kernels)), code_(std::move(code)) {}

  void run(const Call& call) const override {
    const Temporaries needed(call.plan, call.context.frame, call.context.pool->threads());
    std::byte* const scratch = place_buffers(call.plan, needed, call.context);
    for (const auto& step : call.plan.steps) {
      if (const auto* launch = std::get_if<Launch>(&step)) {
        run_launch(*launch, kernels_[launch->kernel], scratch, call);
        continue;
      }
      const auto& assertion = std::get<Assertion>(step);
      if (*reinterpret_cast<const std::uint8_t*>(call.context.frame[assertion.address]) == 0)
        throw Error(Error::Kind::assertion, assertion.message, assertion.location);
    }
    if (call.profile) call.profile->workspace_bytes = needed.slot_bytes + needed.scratch_bytes;
  }

  std::int64_t workspace_bytes(const Plan& plan, const Frame& frame, int threads) const override {
    return Temporaries(plan, frame, threads).given_bytes(plan);
  }

 private:
  std::vector<CpuKernel> kernels_;
  std::shared_ptr<void> code_;
};

}  // namespace

std::unique_ptr<const Executor> make_cpu_executor(std::vector<CpuKernel> kernels,
                                                  std::shared_ptr<void> code) {
  return std::make_unique<CpuExecutor>(std::move(kernels), std::move(code));
}

}  // namespace kiln::runtime
