// What one context keeps on one GPU: temporary memory, and the assertions that may have failed.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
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

  // A call on `stream` runs after the ones before it, whatever their streams, and takes its buffers
  // in turn. The next call gets the same ones. A call that does not `finish` ends with `end_call`.
  void start_call(Stream stream);
  std::byte* take_buffer(std::int64_t bytes, std::string_view purpose);
  void end_call(Stream stream);

  // Memory of the GPU whose first word is 0, or the host's address of the first assertion to fail.
  // It outlasts calls, so none has to wait in order to read it.
  std::byte* watch(const Assertions& assertions);

  bool may_fail() const { return !watched_.empty(); }

  // Waits, and throws the assertion that failed.
  void finish(Stream stream);

  // Gives up the buffers that no graph has captured.
  void release_buffers();

 private:
  struct Temporary {
    Buffer buffer;
    bool is_captured = false;
  };

  void follow_earlier_calls(Stream stream);
  void clear_failure(Stream stream);

  Device* device_;
  bool is_capturing_ = false;  // the current call
  bool may_replay_ = false;    // some call was captured, and so may run again unseen

  // The end of the last call that was left queued, since its stream may be destroyed.
  Event end_;
  std::optional<Stream> unfinished_on_;

  std::vector<Temporary> temporaries_;
  std::size_t taken_ = 0;
  std::vector<Buffer> outgrown_;  // graphs still use them

  Buffer failure_;
  std::vector<Assertions> watched_;
};

}  // namespace kiln::runtime
