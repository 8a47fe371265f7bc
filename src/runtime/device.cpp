#include "runtime/device.h"

#include <fmt/core.h>

#include <charconv>

#include "runtime/access.h"
#include "runtime/view.h"

namespace kiln {
namespace runtime {
namespace {

constexpr const Vendor* kVendors[] = {&kCudaVendor, &kHipVendor};

const Vendor& find_vendor(std::string_view name) {
  for (const Vendor* vendor : kVendors) {
    if (vendor->name == name) return *vendor;
  }
  throw Error(Error::Kind::resource, fmt::format("this kiln has no back end for '{}'", name));
}

std::string name_device(const DeviceId& device) {
  if (device.index < 0) return fmt::format("a {} device", device.vendor);
  return fmt::format("{}{}device {}", device.vendor, device.vendor.empty() ? "" : " ",
                     device.index);
}

std::shared_ptr<const Buffer> allocate_tensor(const Module& module, DType type,
                                              const Extents& shape) {
  const std::string purpose = fmt::format("a tensor ({})", describe(type, shape));
  Device* const device = device_of(module);
  if (!device) {
    throw Error(Error::Kind::argument, fmt::format("{} cannot be on a GPU: the module is for {}",
                                                   purpose, module.target()));
  }
  return std::make_shared<const Buffer>(tensor_bytes(type, shape, purpose), purpose, device);
}

void check_copy(const ConstView& tensor, const ConstView& other) {
  if (other.type() != tensor.type() || other.shape() != tensor.shape() || !other.is_dense()) {
    throw Error(Error::Kind::argument, fmt::format("a copy needs a dense view of {}, but got {}{}",
                                                   describe(tensor.type(), tensor.shape()),
                                                   describe(other.type(), other.shape()),
                                                   other.is_dense() ? "" : " with strides"));
  }
  if (!other.data() && other.shape().count() > 0)
    throw Error(Error::Kind::argument, "a copy got a null pointer");
}

}  // namespace

void Device::require_running(Stream stream, std::string_view what) {
  if (!is_capturing(stream)) return;
  throw Error(Error::Kind::argument,
              fmt::format("{} has to wait for its stream, which is capturing a graph", what));
}

bool Device::can_reach(const ConstView& view) const {
  const DeviceId own = id();
  const DeviceId other = view.device();
  return (other.vendor.empty() || other.vendor == own.vendor) &&
         (other.index < 0 || other.index == own.index);
}

void Device::refuse(const ConstView& view, std::string_view what) const {
  throw Error(Error::Kind::argument, fmt::format("{} is on {}, but the module is on {}", what,
                                                 name_device(view.device()), name_device(id())));
}

void Device::copy_now(const View& to, const ConstView& from, Stream stream) {
  const std::int64_t bytes = to.shape().count() * size_of(to.type());
  if (bytes == 0) return;
  if (!can_reach(from)) refuse(from, "the source of a copy");
  if (!can_reach(to)) refuse(to, "the destination of a copy");
  require_running(stream, "a copy");
  copy(!to.is_on_device()    ? Direction::to_host
       : from.is_on_device() ? Direction::within_device
                             : Direction::to_device,
       to.data(), from.data(), bytes, stream);
  wait(stream);
}

int capability_of(std::string_view chip) {
  int capability = 0;
  if (const std::size_t at = chip.find("sm_"); at != std::string_view::npos)
    std::from_chars(chip.data() + at + 3, chip.data() + chip.size(), capability);
  return capability;
}

std::string current_target(std::string_view vendor) { return find_vendor(vendor).current().target; }

Device& open_device(std::string_view target) {
  const std::string_view vendor = target.substr(0, target.find(':'));
  const std::string_view chip = target.substr(target.find(':') + 1);
  if (vendor != "sim") return find_vendor(vendor).open(chip);
  if (kiln_open_simulator == nullptr) {
    throw Error(
        Error::Kind::resource,
        fmt::format("code for {} needs the simulator, which is part of the compiler", target));
  }
  return *kiln_open_simulator(chip);
}

std::string describe_devices() {
  std::string text;
  for (const Vendor* vendor : kVendors) {
    try {
      for (const DeviceInfo& device : vendor->list()) {
        text += fmt::format("{:<14} device {}: {}, {} MiB\n", device.target, device.index,
                            device.name, device.memory_bytes >> 20);
      }
    } catch (const Error& error) {
      text += fmt::format("{:<14} none: {}\n", vendor->name, error.what());
    }
  }
  return text;
}

}  // namespace runtime

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> all;
  for (const runtime::Vendor* vendor : runtime::kVendors) {
    try {
      for (DeviceInfo& device : vendor->list()) all.push_back(std::move(device));
    } catch (const Error&) {
      continue;  // loading a module says why
    }
  }
  return all;
}

DeviceTensor::DeviceTensor(const Module& module, DType type, const Extents& shape)
    : memory_(runtime::allocate_tensor(module, type, shape)),
      view_(View(memory_->data(), type, shape, shape.count())
                .on_device(runtime::device_of(module)->id())) {}

DeviceTensor::DeviceTensor(const Module& module, const ConstView& contents)
    : DeviceTensor(module, contents.type(), contents.shape()) {
  copy_from(contents);
}

void DeviceTensor::copy_from(const ConstView& source) const {
  runtime::check_copy(view_, source);
  if (memory_->size() > 0) memory_->device()->copy_now(view_, source, nullptr);
}

void DeviceTensor::copy_to(const View& destination) const {
  runtime::check_copy(view_, destination);
  if (memory_->size() > 0) memory_->device()->copy_now(destination, view_, nullptr);
}

}  // namespace kiln
