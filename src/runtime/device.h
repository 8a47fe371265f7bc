// What the runtime needs of a GPU. CUDA, HIP and the simulator implement it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/device.h"

namespace kiln::runtime {

using Stream = void*;
using Event = std::shared_ptr<void>;

// Any thread may use a device, and it is never destroyed. A failure is a resource error.
class Device {
 public:
  enum class Direction : std::uint8_t { to_device, to_host, within_device };

  // What a tensor map says. No size is 0.
  struct Window {
    static constexpr std::size_t kMostAxes = 5;

    std::uint64_t address = 0;
    std::array<std::uint64_t, kMostAxes> strides = {};  // in bytes
    std::array<std::uint32_t, kMostAxes> sizes = {};
    std::array<std::uint32_t, kMostAxes> box = {};
    std::uint32_t rank = 0;
  };
  static constexpr std::size_t kMostTensorMaps = 8;

  struct Grid {
    void* kernel = nullptr;
    std::span<const std::int64_t> arguments;
    std::int64_t workgroups = 1;
    int threads = 1;
    std::int64_t shared_bytes = 0;
    std::span<const Window> tensor_maps = {};  // which follow the arguments
  };

  virtual ~Device() = default;

  // If so, each temporary gets an allocation of its exact size, which shows an overrun.
  virtual bool checks_accesses() const { return false; }
  virtual std::int64_t max_workgroups(int threads) const = 0;
  virtual int cores() const { return 1; }  // for a persistent kernel
  virtual DeviceId id() const { return {"sim"}; }

  // Queued work may still use what `release` and `unload` are given, so it may be freed later. The
  // next `wait` reports their failures. `load` keeps what it needs of the image.
  virtual std::byte* allocate(std::int64_t bytes, std::string_view purpose) = 0;
  virtual void release(std::byte* data) noexcept = 0;
  virtual void* load(std::span<const std::byte> image) = 0;
  virtual void unload(void* image) noexcept = 0;
  virtual void* find_kernel(void* image, const std::string& symbol) = 0;

  // These only queue their work, but with `measured` a launch waits, and adds what it took.
  virtual void copy(Direction direction, void* to, const void* from, std::int64_t bytes,
                    Stream stream) = 0;
  virtual void launch(const Grid& grid, Stream stream, Profile::Kernel* measured) = 0;
  virtual void wait(Stream stream) = 0;

  // A device that does its work at once has no use for the next four.

  // Whether work on `stream` goes into a graph, and does not run.
  virtual bool is_capturing(Stream /*stream*/) { return false; }
  // A stream that waits for none of the host's, and that no graph captures.
  virtual Stream own_stream() { return nullptr; }
  // Moves `event`, which may start empty, to the end of what `stream` has queued.
  virtual void record(Event& /*event*/, Stream /*stream*/) {}
  // Makes later work on `stream` wait for it.
  virtual void follow(const Event& /*event*/, Stream /*stream*/) {}

  // Throws if `stream` is capturing, before `what` can spoil the graph by waiting.
  void require_running(Stream stream, std::string_view what);

  // False if the view is known to be on another GPU, which `refuse` throws an error about.
  bool can_reach(const ConstView& view) const;
  [[noreturn]] void refuse(const ConstView& view, std::string_view what) const;

  // Between two views of one size, either of which may be on the host. It waits.
  void copy_now(const View& to, const ConstView& from, Stream stream);
};

// One vendor's driver. Each function throws a resource error if that or a card is missing.
struct Vendor {
  std::string_view name;  // "cuda" or "hip"
  std::vector<DeviceInfo> (*list)();
  DeviceInfo (*current)();  // the calling thread's GPU, or else the first

  // That GPU, if it can run code for `chip`.
  Device& (*open)(std::string_view chip);
};

extern const Vendor kCudaVendor;
extern const Vendor kHipVendor;

// Defined only where the compiler is linked in, since the simulator needs LLVM. Its name is a plain
// one so that the linker can be asked for it.
extern "C" [[gnu::weak, gnu::visibility("hidden")]] Device* kiln_open_simulator(
    std::string_view chip);

// 90 for "sm_90a" or "cuda:sm_90", and 0 for any chip but NVIDIA's.
int capability_of(std::string_view chip);

// For "cuda" or "hip", such as "cuda:sm_90".
std::string current_target(std::string_view vendor);

// For a target such as "hip:gfx942" or "sim:sm_80".
Device& open_device(std::string_view target);

// A line for each GPU, and for each vendor with none, a line that says why.
std::string describe_devices();

}  // namespace kiln::runtime
