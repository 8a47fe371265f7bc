#include "runtime/vendor_device.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <array>
#include <memory>
#include <utility>

namespace kiln::runtime {

Driver::Driver(const char* title, std::initializer_list<const char*> files, DriverCalls calls)
    : calls(calls), title_(title) {
  std::string cause;
  for (const char* file : files) {
    library_ = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (library_) break;
    // The reason for the first name will do, unless another file is there but does not load.
    const std::string_view reason = dlerror();
    if (cause.empty() || !reason.starts_with(file)) cause = reason;
  }
  if (!library_)
    throw Error(Error::Kind::resource, fmt::format("{} cannot be loaded ({})", title_, cause));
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

class VendorDevice::Scope {
 public:
  explicit Scope(VendorDevice& device) : device_(device), previous_(device.enter()) {}
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() { device_.leave(previous_); }

 private:
  VendorDevice& device_;
  int previous_;
};

std::byte* VendorDevice::allocate(std::int64_t bytes, std::string_view purpose) {
  const Scope scope(*this);
  void* data = nullptr;
  if (const int status = driver_.calls.allocate.function(&data, bytes); status != 0) {
    driver_.check(driver_.calls.allocate.name, status,
                  fmt::format(" ({} needs {} bytes)", purpose, bytes));
  }
  return static_cast<std::byte*>(data);
}

void VendorDevice::discard(const DriverCall<void*>& call, void* handle) noexcept try {
  const Scope scope(*this);
  call_quietly(driver_.calls.synchronize_device);
  call_quietly(call, handle);
} catch (const std::exception&) {
  report_later();
}

void VendorDevice::report_later() noexcept {
  const std::lock_guard lock(mutex_);
  if (!unreported_) unreported_ = std::current_exception();
}

void VendorDevice::release(std::byte* data) noexcept { discard(driver_.calls.release, data); }

void VendorDevice::unload(void* image) noexcept { discard(driver_.calls.unload, image); }

void* VendorDevice::load(std::span<const std::byte> image) {
  const Scope scope(*this);
  return load_image(image);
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
  std::array<void*, 512> arguments;  // both vendors take 4 KiB of them
  if (grid.arguments.size() > arguments.size() || grid.shared_bytes > shared_bytes_) {
    throw Error(
        Error::Kind::resource,
        fmt::format("a kernel needs {} bytes of shared memory and {} arguments, but this "
                    "GPU allows {} and {}",
                    grid.shared_bytes, grid.arguments.size(), shared_bytes_, arguments.size()));
  }
  for (std::size_t k = 0; k < grid.arguments.size(); ++k)
    arguments[k] = const_cast<std::int64_t*>(&grid.arguments[k]);
  const DriverCalls& calls = driver_.calls;
  const auto queue = [&] {
    driver_(calls.launch, grid.kernel, grid.workgroups, 1, 1, grid.threads, 1, 1, grid.shared_bytes,
            stream, arguments.data(), nullptr);
  };
  const Scope scope(*this);
  if (!measured) return queue();

  const auto destroy = [&](void* event) { call_quietly(calls.destroy_event, event); };
  const auto make_event = [&] {
    void* event = nullptr;
    driver_(calls.create_event, &event, 0);
    return std::unique_ptr<void, decltype(destroy)>(event, destroy);
  };
  const auto start = make_event();
  const auto end = make_event();
  driver_(calls.record_event, start.get(), stream);
  queue();
  driver_(calls.record_event, end.get(), stream);
  driver_(calls.synchronize_stream, stream);
  float milliseconds = 0;
  driver_(calls.elapsed_milliseconds, &milliseconds, start.get(), end.get());
  measured->seconds += milliseconds / 1e3;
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
