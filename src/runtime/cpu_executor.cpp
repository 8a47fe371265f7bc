#include "runtime/cpu_executor.h"

#include <algorithm>
#include <chrono>
#include <limits>

namespace kiln::runtime {
namespace {

// An owner takes half of what is left each time, so this makes at most six claims.
constexpr std::int64_t kMaxPiecesPerWorker = 32;
static_assert(kMaxPiecesPerWorker * ThreadPool::kMaxThreads <= ThreadPool::kMaxPieces);

std::int64_t estimate(std::int64_t value) {
  return value == kOverflow ? std::numeric_limits<std::int64_t>::max() : value;
}

std::int64_t checked(std::int64_t size, const Plan& plan, const char* what) {
  if (size != kOverflow) return size;
  throw Error(Error::Kind::resource,
              plan.name + ": " + what + " is too large: it overflows 64 bits");
}

// Gives the constants and the slots their addresses. Returns the size of the workspace.
std::int64_t place_buffers(const Plan& plan, ContextState& context) {
  Frame& frame = context.frame;
  for (const Constant& constant : plan.constants)
    frame.set_address(constant.address, constant.data->data());

  std::int64_t bytes = 0;
  for (const Slot& slot : plan.slots)
    bytes = evaluate(Instruction::Code::add, bytes, frame[slot.bytes]);
  std::byte* next =
      context.workspace.reserve(checked(bytes, plan, "the size of the workspace"), "the workspace");
  for (const Slot& slot : plan.slots) {
    frame.set_address(slot.address, next);
    next += frame[slot.bytes];
  }
  return bytes;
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

// Returns the bytes of scratch memory that the launch used.
std::int64_t run_launch(const Launch& launch, CpuKernel kernel, const Call& call) {
  ContextState& context = call.context;
  const Frame& frame = context.frame;
  const std::int64_t tasks = checked(frame[launch.tasks], call.plan, "a kernel's number of tasks");
  if (tasks <= 0) return 0;

  const std::int64_t worthwhile = std::clamp<std::int64_t>(
      estimate(frame[launch.instructions]) / kInstructionsPerWorker, 1, tasks);
  const int workers = static_cast<int>(std::min<std::int64_t>(worthwhile, context.pool->threads()));
  // Equal shares need a whole number of pieces each, unless a piece is a single task.
  const std::int64_t pieces = workers == 1 ? 1
                              : worthwhile == tasks && tasks <= workers * kMaxPiecesPerWorker
                                  ? tasks
                                  : workers * std::min(worthwhile / workers, kMaxPiecesPerWorker);

  const std::int64_t scratch_bytes =
      checked(evaluate(Instruction::Code::multiply, frame[launch.scratch_bytes], workers),
              call.plan, "the size of a kernel's scratch memory");
  std::vector<std::int64_t>& arguments = context.kernel_arguments;
  if (arguments.size() < launch.arguments.size()) arguments.resize(launch.arguments.size());
  std::ranges::transform(launch.arguments, arguments.begin(),
                         [&](Register argument) { return frame[argument]; });
  const BoundKernel bound{kernel, arguments.data(),
                          context.scratch.reserve(scratch_bytes, "a kernel's scratch memory"),
                          frame[launch.scratch_bytes]};

  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = call.profile ? Clock::now() : Clock::time_point();
  context.pool->run({&BoundKernel::run, &bound, tasks, workers, static_cast<int>(pieces)});
  if (call.profile) {
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    call.profile->kernels.push_back({launch.description, elapsed.count(),
                                     estimate(frame[launch.bytes]), estimate(frame[launch.flops]),
                                     workers});
  }
  return scratch_bytes;
}

class CpuExecutor final : public Executor {
 public:
  CpuExecutor(std::vector<CpuKernel> kernels, std::shared_ptr<void> code)
      : kernels_(std::move(kernels)), code_(std::move(code)) {}

  void run(const Call& call) const override {
    const std::int64_t workspace_bytes = place_buffers(call.plan, call.context);
    std::int64_t scratch_bytes = 0;
    for (const auto& step : call.plan.steps) {
      if (const auto* launch = std::get_if<Launch>(&step)) {
        scratch_bytes =
            std::max(scratch_bytes, run_launch(*launch, kernels_[launch->kernel], call));
        continue;
      }
      const auto& assertion = std::get<Assertion>(step);
      if (*reinterpret_cast<const std::uint8_t*>(call.context.frame[assertion.address]) == 0)
        throw Error(Error::Kind::assertion, assertion.message, assertion.location);
    }
    if (call.profile) call.profile->workspace_bytes = workspace_bytes + scratch_bytes;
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
