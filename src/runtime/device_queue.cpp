#include "runtime/device_queue.h"

#include <algorithm>
#include <optional>

namespace kiln::runtime {

void DeviceQueue::start_call() {
  taken_ = 0;
  if (device_->checks_accesses()) buffers_.clear();
}

std::byte* DeviceQueue::take_buffer(std::int64_t bytes, std::string_view purpose) {
  if (taken_ == buffers_.size()) buffers_.emplace_back();
  return buffers_[taken_++].reserve(bytes, purpose, device_);
}

void DeviceQueue::clear_failure(Stream stream) {
  const std::int64_t none = 0;
  device_->copy(Device::Direction::to_device, failure_.data(), &none, sizeof none, stream);
  device_->wait(stream);
}

std::byte* DeviceQueue::watch(const Assertions& assertions, Stream stream) {
  if (failure_.size() == 0) {
    failure_ = Buffer(sizeof(std::int64_t), "the state of assertions", device_);
    try {
      clear_failure(stream);
    } catch (const Error&) {
      failure_ = {};
      throw;
    }
  }
  if (std::ranges::count(watched_, assertions) == 0) watched_.push_back(assertions);
  return failure_.data();
}

void DeviceQueue::finish(Stream stream, bool may_replay) {
  const Assertion* failed = nullptr;
  device_->wait(stream);
  if (watched_.empty()) return;
  device_->copy(Device::Direction::to_host, static_cast<void*>(&failed), failure_.data(),
                sizeof(std::int64_t), stream);
  device_->wait(stream);
  std::optional<Assertion> found;
  for (const Assertions& assertions : watched_) {
    for (const Assertion& assertion : *assertions) {
      if (&assertion == failed) found = assertion;
    }
  }
  if (failed) clear_failure(stream);
  if (!may_replay) watched_.clear();
  if (found) throw Error(Error::Kind::assertion, found->message, found->location);
}

}  // namespace kiln::runtime
