// The runtime half of the CUDA back end: the Driver API, in each GPU's primary context.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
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

  // The driver compiles PTX for any later chip. That for sm_89 needs a later driver than the first
  // cards came with.
  DeviceInfo info(int device) const {
    int version = 0;
    (*this)(driver_version, &version);
    const int own = capability(device);
    return describe(device, fmt::format("cuda:sm_{}", own == 89 && version < 12040 ? 86 : own));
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
      : CudaDevice(driver, device, retain(driver, device),
                   driver.attribute(cuda::kCoreCount, device)) {}

  std::int64_t max_workgroups(int /*threads*/) const override { return 0x7fff'ffff; }
  int cores() const override { return cores_; }

 private:
  CudaDevice(const CudaDriver& driver, int device, void* context, int cores)
      : VendorDevice(driver, {"cuda", device}, driver.attribute(cuda::kSharedMemoryOptIn, device)),
        cuda_(driver),
        context_(context),
        cores_(cores) {}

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
    void* module = nullptr;
    // Machine code may follow the text. The driver refuses it on another chip.
    if (const std::size_t end = ptx.find('\0'); end != std::string::npos) {
      const std::string machine_code = ptx.substr(end + 1);
      if (cuda_.load.function(&module, machine_code.data(), 0, nullptr, nullptr) == 0)
        return module;
    }
    std::array<char, 2048> log{};
    int options[] = {cuda::kErrorLog, cuda::kErrorLogBytes};
    void* values[] = {log.data(), reinterpret_cast<void*>(log.size() - 1)};
    const int status = cuda_.load.function(&module, ptx.c_str(), 2, options, values);
    cuda_.check(cuda_.load.name, status,
                status == cuda::kUnsupportedPtx ? "; the driver is too old for this target"
                : log[0] != 0                   ? fmt::format("\n{}", log.data())
                                                : "");
    return module;
  }

  // Without this, a launch may have only 48 KiB.
  void prepare_kernel(void* kernel) override {
    cuda_(cuda_.set_kernel_attribute, kernel, cuda::kMaxDynamicSharedMemory, shared_bytes());
  }

  void encode(const Window& window, void* tensor_map) override {
    std::array<std::uint64_t, Window::kMostAxes> sizes{};
    std::ranges::copy(window.sizes, sizes.begin());
    constexpr std::uint32_t kSteps[] = {1, 1, 1, 1, 1};
    // Unsigned integers of 1, 2 and 4 bytes are numbered from 0.
    cuda_(cuda_.encode_tensor_map, tensor_map, std::countr_zero(window.strides[0]), window.rank,
          reinterpret_cast<void*>(window.address), sizes.data(), &window.strides[1],
          window.box.data(), kSteps, 0, cuda::kSwizzle128, cuda::kPromote128, 0);
  }

  const CudaDriver& cuda_;
  void* context_;
  int cores_;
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
  const int needed = capability_of(chip);
  const int own = driver.capability(device);
  if (needed == 0 || (chip.ends_with('a') ? own != needed : own < needed)) {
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
