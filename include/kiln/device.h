// GPUs, and tensors in their memory. None of this needs the compiler.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kiln/module.h"

namespace kiln {

namespace runtime {  // not for users
class Buffer;
}

struct DeviceInfo {
  std::string target;  // that suits it best, such as "cuda:sm_90"
  int index = 0;       // its vendor's number for it
  std::string name;
  std::int64_t memory_bytes = 0;
};

// The GPUs of every vendor whose driver works here.
std::vector<DeviceInfo> devices();

// A dense tensor in the memory of a GPU, which its copies share.
class DeviceTensor {
 public:
  // On the GPU that `module` runs on. The first is uninitialized.
  DeviceTensor(const Module& module, DType type, const Extents& shape);
  DeviceTensor(const Module& module, const ConstView& contents);

  View view() const { return view_; }

  // These take a dense view of the same type and shape, and return when the copy is done. They do
  // not wait for calls that a `Context` has queued.
  void copy_from(const ConstView& source) const;
  void copy_to(const View& destination) const;

 private:
  std::shared_ptr<const runtime::Buffer> memory_;
  View view_;
};

}  // namespace kiln
