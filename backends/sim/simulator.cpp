#include "sim/simulator.h"

#include <fmt/core.h>
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/Module.h>

#include <chrono>
#include <cstring>
#include <map>
#include <mutex>

#include "runtime/device.h"
#include "runtime/stack.h"
#include "sim/decode.h"
#include "sim/workgroup.h"

namespace kiln {
namespace sim {
namespace {

struct SimulatedChip {
  std::string_view name;  // or how it starts; the first that fits counts
  int lanes;
  std::int64_t shared_bytes;
};

constexpr SimulatedChip kSimulatedChips[] = {{"sm_50", 32, 48 << 10},  {"sm_75", 32, 64 << 10},
                                             {"sm_80", 32, 163 << 10}, {"sm_8", 32, 99 << 10},
                                             {"sm_90", 32, 227 << 10}, {"sm_100", 32, 227 << 10},
                                             {"sm_120", 32, 99 << 10}, {"gfx950", 64, 160 << 10},
                                             {"gfx9", 64, 64 << 10},   {"gfx1", 32, 64 << 10}};

struct LoadedImage {
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module;
  std::map<std::string, Kernel> kernels;
};

// Everything happens at once, so streams mean nothing to it.
class Simulator final : public runtime::Device {
 public:
  explicit Simulator(const SimulatedChip& chip) : chip_(chip) {}

  bool checks_accesses() const override { return true; }

  // Far fewer than hardware takes, so that tests of modest size need several grids.
  std::int64_t max_workgroups(int /*threads*/) const override { return 1000; }
  int cores() const override { return 2; }

  std::byte* allocate(std::int64_t bytes, std::string_view purpose) override {
    const std::lock_guard lock(mutex_);
    return reinterpret_cast<std::byte*>(memory_.allocate(bytes, purpose));
  }

  void release(std::byte* data) noexcept override {
    const std::lock_guard lock(mutex_);
    memory_.release(reinterpret_cast<Word>(data));
  }

  void copy(Direction direction, void* to, const void* from, std::int64_t bytes,
            runtime::Stream /*stream*/) override try {
    const std::lock_guard lock(mutex_);
    if (direction != Direction::to_device)
      from = memory_.for_copy(reinterpret_cast<Word>(from), bytes, false);
    if (direction != Direction::to_host)
      to = memory_.for_copy(reinterpret_cast<Word>(to), bytes, true);
    std::memmove(to, from, bytes);
  } catch (const Fault& fault) {
    throw Error(Error::Kind::argument, "in a copy, the simulator found " + fault.cause);
  }

  void* load(std::span<const std::byte> image) override {
    auto loaded = std::make_unique<LoadedImage>();
    const llvm::StringRef bitcode(reinterpret_cast<const char*>(image.data()), image.size());
    auto module = runtime::as_compiler(
        [&] { return llvm::parseBitcodeFile({bitcode, "kernels"}, loaded->context); });
    if (!module) {
      throw Error(Error::Kind::program,
                  "the simulator cannot read the code: " + llvm::toString(module.takeError()));
    }
    loaded->module = std::move(*module);
    return loaded.release();
  }

  void unload(void* image) noexcept override { delete static_cast<LoadedImage*>(image); }

  void* find_kernel(void* image, const std::string& symbol) override {
    auto& loaded = *static_cast<LoadedImage*>(image);
    if (!loaded.kernels.contains(symbol)) {
      llvm::Function* function = loaded.module->getFunction(symbol);
      if (!function || function->empty())
        throw Error(Error::Kind::program, fmt::format("the code has no kernel '{}'", symbol));
      loaded.kernels.emplace(symbol, runtime::as_compiler([&] { return decode(*function); }));
    }
    return &loaded.kernels.at(symbol);
  }

  void launch(const Grid& grid, runtime::Stream /*stream*/, Profile::Kernel* measured) override {
    const Kernel& kernel = *static_cast<const Kernel*>(grid.kernel);
    if (grid.threads < 1 || grid.threads > kernel.max_threads ||
        grid.shared_bytes > chip_.shared_bytes || grid.tensor_maps.size() != kernel.tensor_maps ||
        grid.arguments.size() + kernel.tensor_maps != kernel.parameters) {
      throw Error(Error::Kind::internal,
                  fmt::format("the simulator found a bad launch of {}: {} threads of at most {}, "
                              "{} bytes of shared memory of at most {}, {} arguments of {}",
                              kernel.name, grid.threads, kernel.max_threads, grid.shared_bytes,
                              chip_.shared_bytes, grid.arguments.size(), kernel.parameters));
    }
    const std::lock_guard lock(mutex_);
    if (!measured) return run_grid(kernel, grid, chip_.lanes, memory_, nullptr);
    if (!measured->traffic) measured->traffic.emplace();
    TrafficCounter counter(*measured->traffic);
    const auto start = std::chrono::steady_clock::now();
    run_grid(kernel, grid, chip_.lanes, memory_, &counter);
    measured->seconds +=
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  void wait(runtime::Stream /*stream*/) override {}

 private:
  const SimulatedChip& chip_;
  std::mutex mutex_;
  GlobalMemory memory_;
};

}  // namespace

std::pair<int, int> count_parameters(const void* kernel) {
  const Kernel& decoded = *static_cast<const Kernel*>(kernel);
  return {decoded.parameters - decoded.tensor_maps, decoded.tensor_maps};
}

}  // namespace sim

runtime::Device* runtime::kiln_open_simulator(std::string_view chip) {
  static auto& simulators = []() -> auto& {
    auto& all = *new std::map<std::string_view, sim::Simulator>;
    for (const sim::SimulatedChip& known : sim::kSimulatedChips) all.emplace(known.name, known);
    return all;
  }();
  for (const sim::SimulatedChip& known : sim::kSimulatedChips) {
    if (chip.starts_with(known.name)) return &simulators.at(known.name);
  }
  throw Error(Error::Kind::resource, fmt::format("the simulator has no chip '{}'", chip));
}

}  // namespace kiln
