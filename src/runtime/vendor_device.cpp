#include "runtime/vendor_device.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <utility>

namespace kiln::runtime {

namespace {

// Drivers wait for the whole GPU before they free anything, and so must kiln, which cannot see the
// graphs and the host's own kernels that may use the memory. So it frees this much at a time.
constexpr std::int64_t kFreedTogether = std::int64_t{256} << 20;
constexpr std::int64_t kLeastCounted = std::int64_t{1} << 20;  // bounds the number of objects too

constinit std::atomic<VendorDevice*> last_opened = nullptr;

void* open_library(const char* title, std::initializer_list<const char*> files) {
  // The host's streams and pointers mean nothing to a second copy of another version.
  for (const char* file : files) {
    if (void* library = dlopen(file, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD)) return library;
  }
  std::string cause;
  for (const char* file : files) {
    if (void* library = dlopen(file, RTLD_NOW | RTLD_LOCAL)) return library;
    // The reason for the first name will do, unless another file is there but does not load.
    const std::string_view reason = dlerror();
    if (cause.empty() || !reason.starts_with(file)) cause = reason;
  }
  throw Error(Error::Kind::resource, fmt::format("{} cannot be loaded ({})", title, cause));
}

}  // namespace

Driver::Driver(const char* title, std::initializer_list<const char*> files, DriverCalls calls)
    : calls(calls), title_(title), library_(open_library(title, files)) {
  this->calls.for_each([&](auto&... all) { resolve(all...); });
}

void* Driver::find(const char* name) const { return dlsym(library_, name); }

void* Driver::require(const char* name) const {
  if (void* function = find(name)) return function;
  throw Error(Error::Kind::resource, fmt::format("{} is too old: it lacks {}", title_, name));
}

void Driver::check(const char* name, int status, const std::string& detail) const {
  if (status == 0) return;
  const char* explanation = explain(status);
  throw Error(Error::Kind::resource,
              fmt::format("{} failed with error {}{}{}{}", name, status, explanation ? ": " : "",
                          explanation ? explanation : "", detail));
}

int Driver::count_devices() const {
  const int status = calls.init.function(0);
  int count = 0;
  if (status != kNoDevice && status != kInvalidDevice) {
    check(calls.init.name, status);
    (*this)(calls.count_devices, &count);
  }
  if (count < 1) throw Error(Error::Kind::resource, fmt::format("{} finds no GPU", title_));
  return count;
}

DeviceInfo Driver::describe(int index, std::string target) const {
  std::array<char, 256> name{};
  std::size_t bytes = 0;
  (*this)(calls.device_name, name.data(), static_cast<int>(name.size() - 1), index);
  (*this)(calls.device_memory, &bytes, index);
  return {std::move(target), index, name.data(), static_cast<std::int64_t>(bytes)};
}

// Selects the GPU, and relaxes the thread's capture mode. Otherwise, while any stream of the
// process captures a graph, allocating or waiting for another stream would fail and spoil that
// graph.
class VendorDevice::Scope {
 public:
  explicit Scope(VendorDevice& device) : device_(device), previous_(device.enter()) {
    try {
      device_.driver_(device_.driver_.calls.exchange_capture_mode, &mode_);
    } catch (...) {
      device_.leave(previous_);
      throw;
    }
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() {
    device_.call_quietly(device_.driver_.calls.exchange_capture_mode, &mode_);
    device_.leave(previous_);
  }

 private:
  VendorDevice& device_;
  int previous_;
  int mode_ = Driver::kRelaxedCaptureMode;
};

VendorDevice::VendorDevice(const Driver& driver, DeviceId id, int shared_bytes)
    : driver_(driver), id_(id), shared_bytes_(shared_bytes), opened_before_(last_opened) {
  while (!last_opened.compare_exchange_weak(opened_before_, this)) continue;
}

std::byte* VendorDevice::allocate(std::int64_t bytes, std::string_view purpose) {
  const Scope scope(*this);
  void* data = nullptr;
  int status = driver_.calls.allocate.function(&data, bytes);
  if (status == Driver::kOutOfMemory) {
    free_released();
    status = driver_.calls.allocate.function(&data, bytes);
  }
  if (status != 0) {
    driver_.check(driver_.calls.allocate.name, status,
                  fmt::format(" ({} needs {} bytes)", purpose, bytes));
  }
  const std::lock_guard lock(mutex_);
  in_use_[data] = {&driver_.calls.release, bytes};
  return static_cast<std::byte*>(data);
}

void* VendorDevice::load(std::span<const std::byte> image) {
  Held held{&driver_.calls.unload, std::ssize(image), {image.begin(), image.end()}};
  const Scope scope(*this);
  void* const module = load_image(held.image);
  const std::lock_guard lock(mutex_);
  in_use_[module] = std::move(held);
  return module;
}

void VendorDevice::release(std::byte* data) noexcept { retire(data); }

void VendorDevice::unload(void* image) noexcept { retire(image); }

void VendorDevice::retire(void* handle) noexcept {
  {
    const std::lock_guard lock(mutex_);
    const Held& held = released_.insert(in_use_.extract(handle)).position->second;
    released_bytes_ += std::max(held.bytes, kLeastCounted);
    if (released_bytes_ < kFreedTogether) return;
  }
  free_released();
}

void VendorDevice::free_released() noexcept try {
  if (released_bytes_ == 0) return;
  const Scope scope(*this);
  Holdings released;
  {
    const std::lock_guard lock(mutex_);
    released.swap(released_);
    released_bytes_ = 0;
  }
  call_quietly(driver_.calls.synchronize_device);
  for (const auto& [handle, held] : released) call_quietly(*held.free, handle);
} catch (const std::exception&) {
  report_later();
}

void VendorDevice::free_all_released() noexcept {
  for (VendorDevice* device = last_opened; device; device = device->opened_before_)
    device->free_released();
}

void VendorDevice::report_later() noexcept {
  const std::lock_guard lock(mutex_);
  if (!unreported_) unreported_ = std::current_exception();
}

void* VendorDevice::find_kernel(void* image, const std::string& symbol) {
  const Scope scope(*this);
  void* kernel = nullptr;
  driver_(driver_.calls.find_kernel, &kernel, image, symbol.c_str());
  prepare_kernel(kernel);
  return kernel;
}

void VendorDevice::copy(Direction direction, void* to, const void* from, std::int64_t bytes,
                        Stream stream) {
  const Scope scope(*this);
  driver_(direction == Direction::to_device ? driver_.calls.copy_to_device
          : direction == Direction::to_host ? driver_.calls.copy_to_host
                                            : driver_.calls.copy_within,
          to, from, bytes, stream);
}

void VendorDevice::launch(const Grid& grid, Stream stream, Profile::Kernel* measured) {
  constexpr std::size_t kMostArguments = 512;  // both vendors take 4 KiB of them
  std::array<void*, kMostArguments + kMostTensorMaps> arguments;
  if (grid.arguments.size() > kMostArguments || grid.shared_bytes > shared_bytes_) {
    throw Error(
        Error::Kind::resource,
        fmt::format("a kernel needs {} bytes of shared memory and {} arguments, but this "
                    "GPU allows {} and {}",
                    grid.shared_bytes, grid.arguments.size(), shared_bytes_, kMostArguments));
  }
  for (std::size_t k = 0; k < grid.arguments.size(); ++k)
    arguments[k] = const_cast<std::int64_t*>(&grid.arguments[k]);
  const DriverCalls& calls = driver_.calls;
  const auto queue = [&] {
    driver_(calls.launch, grid.kernel, grid.workgroups, 1, 1, grid.threads, 1, 1, grid.shared_bytes,
            stream, arguments.data(), nullptr);
  };
  const Scope scope(*this);
  alignas(128) std::array<std::array<std::byte, 128>, kMostTensorMaps> maps;
  for (std::size_t k = 0; k < grid.tensor_maps.size(); ++k)
    encode(grid.tensor_maps[k], arguments[grid.arguments.size() + k] = &maps[k]);
  if (!measured) return queue();

  const Event start = make_event(0);
  const Event end = make_event(0);
  driver_(calls.record_event, start.get(), stream);
  queue();
  driver_(calls.record_event, end.get(), stream);
  driver_(calls.synchronize_stream, stream);
  float milliseconds = 0;
  driver_(calls.elapsed_milliseconds, &milliseconds, start.get(), end.get());
  measured->seconds += milliseconds / 1e3;
}

Event VendorDevice::make_event(unsigned flags) {
  void* event = nullptr;
  driver_(driver_.calls.create_event, &event, flags);
  return {event, [this](void* made) {
            try {
              const Scope scope(*this);
              driver_(driver_.calls.destroy_event, made);
            } catch (const std::exception&) {
              report_later();
            }
          }};
}

void VendorDevice::record(Event& event, Stream stream) {
  const Scope scope(*this);
  if (!event) event = make_event(Driver::kEventWithoutTiming);
  driver_(driver_.calls.record_event, event.get(), stream);
}

void VendorDevice::follow(const Event& event, Stream stream) {
  const Scope scope(*this);
  driver_(driver_.calls.follow_event, stream, event.get(), 0);
}

bool VendorDevice::is_capturing(Stream stream) {
  if (!stream) return false;  // the default stream cannot capture
  const Scope scope(*this);
  int status = 0;
  driver_(driver_.calls.capture_status, stream, &status);
  return status != Driver::kNotCapturing;
}

Stream VendorDevice::own_stream() {
  const Scope scope(*this);
  const std::lock_guard lock(mutex_);
  if (!own_stream_) driver_(driver_.calls.create_stream, &own_stream_, Driver::kNonBlockingStream);
  return own_stream_;
}

void VendorDevice::wait(Stream stream) {
  try {
    const Scope scope(*this);
    driver_(driver_.calls.synchronize_stream, stream);
  } catch (const Error&) {
    // The caller is about to free memory that a copy may still write, if the GPU works at all.
    const Scope scope(*this);
    driver_.calls.synchronize_device.function();
    throw;
  }
  const std::lock_guard lock(mutex_);
  if (unreported_) std::rethrow_exception(std::exchange(unreported_, nullptr));
}

}  // namespace kiln::runtime
