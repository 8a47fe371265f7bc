// The runtime half of the HIP back end.
#include <fmt/core.h>

#include <array>
#include <map>
#include <mutex>

#include "driver_api.h"

namespace kiln::runtime {
namespace {

class HipDriver final : public Driver, public hip::Calls {
 public:
  HipDriver()
      : Driver("AMD's HIP runtime",
               {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so"},
               hip::kCommonCalls),
        layout_(find(hip::kPropertiesSince6.function) ? hip::kPropertiesSince6
                                                      : hip::kPropertiesBefore6),
        properties_{layout_.function} {
    for_each([&](auto&... all) { resolve(properties_, all...); });
  }

  // A failure is not remembered: the next use tries again.
  static const HipDriver& get() {
    static const HipDriver& driver = *new HipDriver;
    return driver;
  }

  DeviceInfo info(int index) const {
    alignas(8) std::array<char, 2 * hip::kPropertiesSince6.bytes> properties{};
    (*this)(properties_, properties.data(), index);
    const std::string_view chip = &properties[layout_.chip_offset];  // such as "gfx90a:xnack-"
    return describe(index, fmt::format("hip:{}", chip.substr(0, chip.find(':'))));
  }

  int current() const {
    int index = 0;
    (*this)(get_device, &index);
    return index;
  }

  int shared_bytes(int index) const {
    int bytes = 0;
    (*this)(device_attribute, &bytes, hip::kSharedMemoryPerBlock, index);
    return bytes;
  }

 private:
  const char* explain(int status) const override {
    const auto error_string = reinterpret_cast<const char* (*)(int)>(find("hipGetErrorString"));
    return error_string ? error_string(status) : nullptr;
  }

  hip::PropertiesLayout layout_;
  DriverCall<void*, int> properties_;
};

class HipDevice final : public VendorDevice {
 public:
  HipDevice(const HipDriver& driver, int index)
      : VendorDevice(driver, {"hip", index}, driver.shared_bytes(index)),
        hip_(driver),
        index_(index) {}

  // A grid has fewer than 2^32 threads.
  std::int64_t max_workgroups(int threads) const override { return 0x7fff'ffff / threads; }

 private:
  int enter() override {
    const int previous = hip_.current();
    if (previous != index_) hip_(hip_.set_device, index_);
    return previous;
  }

  void leave(int previous) noexcept override {
    if (previous != index_) call_quietly(hip_.set_device, previous);
  }

  void* load_image(std::span<const std::byte> image) override {
    void* module = nullptr;
    hip_(hip_.load, &module, image.data());
    return module;
  }

  const HipDriver& hip_;
  int index_;
};

std::vector<DeviceInfo> list_hip_devices() {
  const HipDriver& driver = HipDriver::get();
  std::vector<DeviceInfo> all;
  for (int index = 0, count = driver.count_devices(); index < count; ++index)
    all.push_back(driver.info(index));
  return all;
}

DeviceInfo current_hip_device() {
  const HipDriver& driver = HipDriver::get();
  driver.count_devices();
  return driver.info(driver.current());
}

Device& open_hip_device(std::string_view chip) {
  const DeviceInfo device = current_hip_device();
  if (device.target != fmt::format("hip:{}", chip)) {
    throw Error(Error::Kind::resource, fmt::format("code for hip:{} cannot run on {} ({})", chip,
                                                   device.name, device.target));
  }
  static std::mutex mutex;
  static auto& opened = *new std::map<int, HipDevice>;
  const std::lock_guard lock(mutex);
  return opened.try_emplace(device.index, HipDriver::get(), device.index).first->second;
}

}  // namespace

const Vendor kHipVendor = {"hip", list_hip_devices, current_hip_device, open_hip_device};

}  // namespace kiln::runtime
