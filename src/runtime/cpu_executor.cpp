#include "runtime/cpu_executor.h"

#include <algorithm>
#include <chrono>

#include "runtime/stack.h"
#include "runtime/workspace.h"

namespace kiln::runtime {
namespace {

// An owner takes half of what is left each time, so this makes at most six claims.
constexpr std::int64_t kMaxPiecesPerWorker = 32;
static_assert(kMaxPiecesPerWorker * ThreadPool::kMaxThreads <= ThreadPool::kMaxPieces);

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

// A kernel that spills more than a caller's stack is known to hold runs on one of its own, at the
// end of each worker's scratch memory.
struct LoadedKernel {
  LoadedKernel(CpuKernel run, KernelInfo described) : run(run), info(std::move(described)) {
    constexpr std::int64_t kLargestSharedFrame = 32 << 10;
    constexpr std::int64_t kRoomForSignals = 64 << 10;
    if (info.frame_bytes > kLargestSharedFrame)
      stack_bytes = (std::min(info.frame_bytes, kMaxDimension) + kRoomForSignals) & -64;
  }

  CpuKernel run;
  KernelInfo info;
  std::int64_t stack_bytes = 0;
};

// The temporary memory of a call.
struct Temporaries {
  std::int64_t slot_bytes = 0;
  std::int64_t scratch_bytes = 0;  // of all workers, in the launch that needs the most

  Temporaries(const Plan& plan, const Frame& frame, int threads,
              std::span<const LoadedKernel> kernels)
      : slot_bytes(runtime::slot_bytes(plan, frame)) {
    using enum Instruction::Code;
    for (const auto& step : plan.steps) {
      const auto* launch = std::get_if<Launch>(&step);
      if (!launch || checked(frame[launch->tasks], plan, "a kernel's number of tasks") <= 0)
        continue;
      const std::int64_t each =
          evaluate(add, frame[launch->scratch_bytes], kernels[launch->kernel].stack_bytes);
      const std::int64_t bytes = evaluate(multiply, each, count_workers(*launch, frame, threads));
      scratch_bytes =
          std::max(scratch_bytes, checked(bytes, plan, "the size of a kernel's scratch memory"));
    }
  }

  std::int64_t bytes() const { return evaluate(Instruction::Code::add, slot_bytes, scratch_bytes); }
};

// Gives the constants and the slots their addresses. Returns the scratch memory.
std::byte* place_buffers(const Plan& plan, const Temporaries& needed, ContextState& context) {
  Frame& frame = context.frame;
  for (const Constant& constant : plan.constants)
    frame.set_address(constant.address, constant.data->data());

  if (context.given_workspace.data()) {
    std::byte* const memory = fit_workspace(plan, context.given_workspace, needed.bytes());
    place_slots(plan, frame, memory);
    return memory + needed.slot_bytes;
  }
  place_slots(plan, frame, context.workspace.reserve(needed.slot_bytes, "the workspace"));
  return context.scratch.reserve(needed.scratch_bytes, "a kernel's scratch memory");
}

// What a worker needs in order to run tasks, in one cache line.
struct alignas(64) BoundKernel {
  CpuKernel kernel;
  const std::int64_t* arguments;
  std::byte* scratch;
  std::int64_t scratch_bytes;  // with the stack
  std::int64_t stack_bytes;

  // UBSan would look for a type tag in front of the kernel, which generated code does not have.
#ifdef __clang__
  [[clang::no_sanitize("function")]]
#endif
  static void run(const void* data, int worker, std::int64_t begin, std::int64_t end) {
    const auto& self = *static_cast<const BoundKernel*>(data);
    self.kernel(self.arguments, self.scratch + worker * self.scratch_bytes, begin, end);
  }

  static void run_on_own_stack(const void* data, int worker, std::int64_t begin, std::int64_t end) {
    const auto& self = *static_cast<const BoundKernel*>(data);
    const std::span scratch(self.scratch + worker * self.scratch_bytes, self.scratch_bytes);
    const auto work = [&] { run(data, worker, begin, end); };
    run_on_stack(scratch.last(self.stack_bytes), std::cref(work));
  }
};

void run_launch(const Launch& launch, const LoadedKernel& kernel, std::byte* scratch,
                const Call& call) {
  ContextState& context = call.context;
  const Frame& frame = context.frame;
  const std::int64_t tasks = frame[launch.tasks];
  if (tasks <= 0) return;

  const int workers = count_workers(launch, frame, context.pool->threads());
  std::vector<std::int64_t>& arguments = context.kernel_arguments;
  if (arguments.size() < launch.arguments.size()) arguments.resize(launch.arguments.size());
  std::ranges::transform(launch.arguments, arguments.begin(),
                         [&](Register argument) { return frame[argument]; });
  const BoundKernel bound{kernel.run, arguments.data(), scratch,
                          frame[launch.scratch_bytes] + kernel.stack_bytes, kernel.stack_bytes};

  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = call.profile ? Clock::now() : Clock::time_point();
  context.pool->run({kernel.stack_bytes > 0 ? &BoundKernel::run_on_own_stack : &BoundKernel::run,
                     &bound, tasks, workers, count_pieces(launch, frame, workers)});
  if (call.profile) {
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    call.profile->kernels.push_back({launch.description, elapsed.count(),
                                     estimate(frame[launch.bytes]), estimate(frame[launch.flops]),
                                     workers, std::nullopt, kernel.info.name});
  }
}

void check_assertion(const Assertion& assertion, const Frame& frame) {
  if (*static_cast<const std::uint8_t*>(frame.address(assertion.address)) != 0) return;
  const std::optional<Assertion::Index>& index = assertion.index;
  if (!index) throw assertion.failure(0, 0);
  throw assertion.failure(*static_cast<const std::int64_t*>(frame.address(index->address)),
                          frame[index->size]);
}

class CpuExecutor final : public Executor {
 public:
  CpuExecutor(std::vector<LoadedKernel> kernels, std::shared_ptr<void> code)
      : kernels_(std::move(kernels)), code_(std::move(code)) {}

  void run(const Call& call) const override {
    const Temporaries needed(call.plan, call.context.frame, call.context.pool->threads(), kernels_);
    std::byte* const scratch = place_buffers(call.plan, needed, call.context);
    for (const auto& step : call.plan.steps) {
      if (const auto* launch = std::get_if<Launch>(&step)) {
        run_launch(*launch, kernels_[launch->kernel], scratch, call);
        continue;
      }
      check_assertion(std::get<Assertion>(step), call.context.frame);
    }
    if (call.profile) call.profile->workspace_bytes = needed.bytes();
  }

  std::int64_t workspace_bytes(const Plan& plan, const Frame& frame, int threads) const override {
    return with_room_to_align(plan, Temporaries(plan, frame, threads, kernels_).bytes());
  }

  std::vector<HostSymbol> host_symbols() const override {
    std::vector<HostSymbol> symbols;
    for (const auto& [run, info, stack_bytes] : kernels_)
      symbols.push_back({info.name, reinterpret_cast<std::uintptr_t>(run), info.code_bytes});
    return symbols;
  }

 private:
  std::vector<LoadedKernel> kernels_;
  std::shared_ptr<void> code_;
};

}  // namespace

std::unique_ptr<const Executor> make_cpu_executor(const std::vector<CpuKernel>& kernels,
                                                  std::shared_ptr<void> code,
                                                  std::vector<KernelInfo> infos) {
  infos.resize(kernels.size());
  std::vector<LoadedKernel> loaded;
  for (const CpuKernel kernel : kernels)
    loaded.emplace_back(kernel, std::move(infos[loaded.size()]));
  return std::make_unique<CpuExecutor>(std::move(loaded), std::move(code));
}

}  // namespace kiln::runtime
