// What the CUDA and HIP devices share: the calls that differ only in name.
#pragma once

#include <atomic>
#include <cstddef>
#include <exception>
#include <initializer_list>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/device.h"

namespace kiln::runtime {

// A function of a vendor's library that returns a status, which is 0 for success.
template <class... Parameters>
struct DriverCall {
  const char* name;
  int (*function)(Parameters...) = nullptr;
};

// Every handle and device address is pointer-sized.
struct DriverCalls {
  DriverCall<unsigned> init;
  DriverCall<int*> count_devices;
  DriverCall<char*, int, int> device_name;
  DriverCall<std::size_t*, int> device_memory;
  DriverCall<> synchronize_device;
  DriverCall<void**, std::size_t> allocate;
  DriverCall<void*> release;
  DriverCall<void*, const void*, std::size_t, Stream> copy_to_device, copy_to_host, copy_within;
  DriverCall<void*> unload;
  DriverCall<void**, void*, const char*> find_kernel;
  // The sizes of the grid and of a workgroup along three axes, and then the shared memory.
  DriverCall<void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream,
             void**, void**>
      launch;
  DriverCall<Stream> synchronize_stream;
  DriverCall<void**, unsigned> create_event;
  DriverCall<void*, Stream> record_event;
  DriverCall<float*, void*, void*> elapsed_milliseconds;
  DriverCall<void*> destroy_event;
  DriverCall<Stream*, unsigned> create_stream;
  DriverCall<Stream, void*, unsigned> follow_event;
  DriverCall<Stream, int*> capture_status;
  DriverCall<int*> exchange_capture_mode;

  template <class Visit>
  void for_each(const Visit& visit) {
    visit(init, count_devices, device_name, device_memory, synchronize_device, allocate, release,
          copy_to_device, copy_to_host, copy_within, unload, find_kernel, launch,
          synchronize_stream, create_event, record_event, elapsed_milliseconds, destroy_event,
          create_stream, follow_event, capture_status, exchange_capture_mode);
  }
};

// A vendor's library, opened with `dlopen` and never closed.
class Driver {
 public:
  // Statuses, and then flags, which both vendors number alike.
  static constexpr int kOutOfMemory = 2;
  static constexpr int kNoDevice = 100;
  static constexpr int kInvalidDevice = 101;  // what HIP 5 says instead
  static constexpr int kNonBlockingStream = 1;
  static constexpr int kEventWithoutTiming = 2;
  static constexpr int kNotCapturing = 0;
  static constexpr int kRelaxedCaptureMode = 2;

  // Opens the one of `files` that the process has loaded, or else the first that is there. `title`
  // names it in errors.
  Driver(const char* title, std::initializer_list<const char*> files, DriverCalls calls);
  virtual ~Driver() = default;

  template <class... Parameters, class... Arguments>
  void operator()(const DriverCall<Parameters...>& call, Arguments... arguments) const {
    check(call.name, call.function(arguments...));
  }

  void check(const char* name, int status, const std::string& detail = {}) const;

  // Starts the driver. Throws if it has no GPU.
  int count_devices() const;
  DeviceInfo describe(int index, std::string target) const;

  DriverCalls calls;

 protected:
  void* find(const char* name) const;  // null if it is missing

  template <class... Calls>
  void resolve(Calls&... wanted) const {
    ((wanted.function = reinterpret_cast<decltype(wanted.function)>(require(wanted.name))), ...);
  }

 private:
  void* require(const char* name) const;
  virtual const char* explain(int status) const = 0;  // may be null

  const char* title_;
  void* library_;
};

class VendorDevice : public Device {
 public:
  std::byte* allocate(std::int64_t bytes, std::string_view purpose) override;
  void release(std::byte* data) noexcept override;
  void* load(std::span<const std::byte> image) override;
  void unload(void* image) noexcept override;
  void* find_kernel(void* image, const std::string& symbol) override;
  void copy(Direction direction, void* to, const void* from, std::int64_t bytes,
            Stream stream) override;
  void launch(const Grid& grid, Stream stream, Profile::Kernel* measured) override;
  void wait(Stream stream) override;
  bool is_capturing(Stream stream) override;
  Stream own_stream() override;
  void record(Event& event, Stream stream) override;
  void follow(const Event& event, Stream stream) override;
  DeviceId id() const override { return id_; }

  // Frees what has been released on every GPU, after waiting for those that have any.
  static void free_all_released() noexcept;

 protected:
  VendorDevice(const Driver& driver, DeviceId id, int shared_bytes);

  int shared_bytes() const { return shared_bytes_; }

  // For a call that is made where nothing may be thrown.
  template <class... Parameters, class... Arguments>
  void call_quietly(const DriverCall<Parameters...>& call, Arguments... arguments) noexcept try {
    driver_(call, arguments...);
  } catch (const std::exception&) {
    report_later();
  }

 private:
  class Scope;

  // An allocation or an image.
  struct Held {
    const DriverCall<void*>* free;
    std::int64_t bytes;
    std::vector<std::byte> image;  // a driver may go on reading it
  };
  using Holdings = std::map<void*, Held>;

  // Make this the calling thread's GPU, and put back the one that `enter` returned.
  virtual int enter() = 0;
  virtual void leave(int previous) noexcept = 0;

  virtual void* load_image(std::span<const std::byte> image) = 0;
  virtual void prepare_kernel(void* /*kernel*/) {}
  virtual void encode(const Window& /*window*/, void* /*tensor_map*/) {}  // of 128 bytes

  Event make_event(unsigned flags);
  void retire(void* handle) noexcept;
  void free_released() noexcept;
  void report_later() noexcept;  // the exception that is being handled

  const Driver& driver_;
  DeviceId id_;
  int shared_bytes_;
  VendorDevice* opened_before_;

  std::mutex mutex_;  // guards the rest
  Stream own_stream_ = nullptr;
  Holdings in_use_;
  Holdings released_;
  std::atomic<std::int64_t> released_bytes_ = 0;
  std::exception_ptr unreported_;
};

}  // namespace kiln::runtime
