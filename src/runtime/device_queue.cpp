#include "runtime/device_queue.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace kiln::runtime {
namespace {

// As the kernels of gpu_executor.h write it.
struct NotedFailure {
  const Assertion* assertion = nullptr;
  std::int64_t index = 0;
  std::int64_t size = 0;
};

}  // namespace

void DeviceQueue::start_call(Stream stream) {
  taken_ = 0;
  if (device_->checks_accesses()) temporaries_.clear();
  is_capturing_ = device_->is_capturing(stream);
  may_replay_ |= is_capturing_;
  if (!is_capturing_) follow_earlier_calls(stream);  // a graph cannot wait for work outside it
}

void DeviceQueue::follow_earlier_calls(Stream stream) {
  if (unfinished_on_ && *unfinished_on_ != stream) device_->follow(end_, stream);
}

std::byte* DeviceQueue::take_buffer(std::int64_t bytes, std::string_view purpose) {
  if (taken_ == temporaries_.size()) temporaries_.emplace_back();
  Temporary& temporary = temporaries_[taken_++];
  // Releasing may wait for the GPU, which a capture does not allow.
  if (bytes > temporary.buffer.size() && (temporary.is_captured || is_capturing_))
    outgrown_.push_back(std::exchange(temporary, {}).buffer);
  temporary.is_captured |= is_capturing_;
  return temporary.buffer.reserve(bytes, purpose, device_);
}

void DeviceQueue::end_call(Stream stream) {
  if (is_capturing_) return;
  device_->record(end_, stream);
  unfinished_on_ = stream;
}

void DeviceQueue::release_buffers() {
  for (Temporary& temporary : temporaries_) {
    if (!temporary.is_captured) temporary = {};
  }
}

void DeviceQueue::clear_failure(Stream stream) {
  const NotedFailure none;
  device_->copy(Device::Direction::to_device, failure_.data(), &none, sizeof none, stream);
  device_->wait(stream);
}

std::byte* DeviceQueue::watch(const Assertions& assertions) {
  if (failure_.size() == 0) {
    failure_ = Buffer(sizeof(NotedFailure), "the state of assertions", device_);
    try {
      clear_failure(device_->own_stream());  // a graph would clear it at each replay
    } catch (const Error&) {
      failure_ = {};
      throw;
    }
  }
  if (std::ranges::count(watched_, assertions) == 0) watched_.push_back(assertions);
  return failure_.data();
}

void DeviceQueue::finish(Stream stream) {
  NotedFailure failed;
  device_->require_running(stream, "synchronize");
  follow_earlier_calls(stream);
  device_->wait(stream);
  unfinished_on_.reset();
  if (watched_.empty()) return;
  device_->copy(Device::Direction::to_host, &failed, failure_.data(), sizeof failed, stream);
  device_->wait(stream);
  std::optional<Assertion> found;
  for (const Assertions& assertions : watched_) {
    for (const Assertion& assertion : *assertions) {
      if (&assertion == failed.assertion) found = assertion;
    }
  }
  if (failed.assertion) clear_failure(stream);
  if (!may_replay_) watched_.clear();
  if (found) throw found->failure(failed.index, failed.size);
}

}  // namespace kiln::runtime
