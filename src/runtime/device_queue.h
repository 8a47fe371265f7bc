// What one context keeps on one GPU: temporary memory, and the assertions that may have failed.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "runtime/device.h"
#include "runtime/memory.h"
#include "runtime/plan.h"

namespace kiln::runtime {

using Assertions = std::shared_ptr<const std::vector<Assertion>>;

class DeviceQueue {
 public:
  explicit DeviceQueue(Device& device) : device_(&device) {}

  Device& device() const { return *device_; }

  // A call takes its buffers in turn, and the next call gets the same ones.
  void start_call();
  std::byte* take_buffer(std::int64_t bytes, std::string_view purpose);

  // A word of the GPU's memory that is 0, or the host's address of the first assertion to fail.
  // It outlasts calls, so none has to wait in order to read it.
  std::byte* watch(const Assertions& assertions, Stream stream);

  // Waits, and throws the assertion that failed. `may_replay` says that the caller could have
  // captured the calls, in which case they may run again unseen.
  void finish(Stream stream, bool may_replay);

 private:
  void clear_failure(Stream stream);

  Device* device_;
  std::vector<Buffer> buffers_;
  std::size_t taken_ = 0;
  Buffer failure_;
  std::vector<Assertions> watched_;
};

}  // namespace kiln::runtime
