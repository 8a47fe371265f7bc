// The runtime half of the CUDA back end: the Driver API, in each GPU's primary context.
#include <fmt/core.h>

#include <array>
#include <charconv>
#include <map>
#include <mutex>

#include "driver_api.h"

namespace kiln::runtime {
namespace {

class CudaDriver final : public Driver, public cuda::Calls {
 public:
  CudaDriver() : Driver("the NVIDIA driver", {"libcuda.so.1"}, cuda::kCommonCalls) {
    for_each([&](auto&... all) { resolve(all...); });
  }

  // A failure is not remembered: the next use tries again.
  static const CudaDriver& get() {
    static const CudaDriver& driver = *new CudaDriver;
    return driver;
  }

  int attribute(int which, int device) const {
    int value = 0;
    (*this)(device_attribute, &value, which, device);
    return value;
  }

  int capability(int device) const {
    return 10 * attribute(cuda::kCapabilityMajor, device) +
           attribute(cuda::kCapabilityMinor, device);
  }

  int handle(int index) const {
    int device = 0;
    (*this)(get_device, &device, index);
    return device;
  }

  // The driver compiles PTX for any later chip.
  DeviceInfo info(int device) const {
    const int own = capability(device);
    return describe(device, fmt::format("cuda:sm_{}", own >= 90 ? 90 : own >= 80 ? 80 : own));
  }

  int current() const {
    count_devices();
    int device = 0;
    const int status = context_device.function(&device);
    if (status == cuda::kInvalidContext) return handle(0);
    check(context_device.name, status);
    return device;
  }

 private:
  const char* explain(int status) const override {
    const char* text = nullptr;
    return error_string.function(status, &text) == 0 ? text : nullptr;
  }
};

class CudaDevice final : public VendorDevice {
 public:
  // Nothing after the base's constructor may throw, since that lists the device.
  CudaDevice(const CudaDriver& driver, int device)
      : CudaDevice(driver, device, retain(driver, device)) {}

  std::int64_t max_workgroups(int /*threads*/) const override { return 0x7fff'ffff; }

 private:
  CudaDevice(const CudaDriver& driver, int device, void* context)
      : VendorDevice(driver, {"cuda", device}, driver.attribute(cuda::kSharedMemoryOptIn, device)),
        cuda_(driver),
        context_(context) {}

  static void* retain(const CudaDriver& driver, int device) {
    void* context = nullptr;
    driver(driver.retain_context, &context, device);
    return context;
  }

  int enter() override {
    cuda_(cuda_.push_context, context_);
    return 0;
  }

  void leave(int /*previous*/) noexcept override {
    void* popped = nullptr;
    call_quietly(cuda_.pop_context, &popped);
  }

  void* load_image(std::span<const std::byte> image) override {
    const std::string ptx(reinterpret_cast<const char*>(image.data()), image.size());
    std::array<char, 2048> log{};
    int options[] = {cuda::kErrorLog, cuda::kErrorLogBytes};
    void* values[] = {log.data(), reinterpret_cast<void*>(log.size() - 1)};
    void* module = nullptr;
    const int status = cuda_.load.function(&module, ptx.c_str(), 2, options, values);
    cuda_.check(cuda_.load.name, status,
                status == cuda::kUnsupportedPtx ? "; kiln needs driver 525 (CUDA 12.0) or later"
                : log[0] != 0                   ? fmt::format("\n{}", log.data())
                                                : "");
    return module;
  }

  // Without this, a launch may have only 48 KiB.
  void prepare_kernel(void* kernel) override {
    cuda_(cuda_.set_kernel_attribute, kernel, cuda::kMaxDynamicSharedMemory, shared_bytes());
  }

  const CudaDriver& cuda_;
  void* context_;
};

std::vector<DeviceInfo> list_cuda_devices() {
  const CudaDriver& driver = CudaDriver::get();
  std::vector<DeviceInfo> all;
  for (int index = 0, count = driver.count_devices(); index < count; ++index)
    all.push_back(driver.info(driver.handle(index)));
  return all;
}

DeviceInfo current_cuda_device() { return CudaDriver::get().info(CudaDriver::get().current()); }

Device& open_cuda_device(std::string_view chip) {
  const CudaDriver& driver = CudaDriver::get();
  const int device = driver.current();
  int needed = 0;
  if (chip.starts_with("sm_")) std::from_chars(chip.data() + 3, chip.data() + chip.size(), needed);
  if (const int own = driver.capability(device); needed == 0 || own < needed) {
    throw Error(Error::Kind::resource, fmt::format("code for cuda:{} cannot run on {} (sm_{})",
                                                   chip, driver.info(device).name, own));
  }
  static std::mutex mutex;
  static auto& opened = *new std::map<int, CudaDevice>;
  const std::lock_guard lock(mutex);
  return opened.try_emplace(device, driver, device).first->second;
}

}  // namespace

const Vendor kCudaVendor = {"cuda", list_cuda_devices, current_cuda_device, open_cuda_device};

}  // namespace kiln::runtime
