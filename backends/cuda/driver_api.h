// The part of the CUDA Driver API that kiln uses, declared here so that no toolkit is needed.
// The suffixes are those of cuda.h: a plain name may resolve too, with 32-bit addresses.
#pragma once

#include "runtime/vendor_device.h"

namespace kiln::cuda {

using runtime::DriverCall;

inline constexpr runtime::DriverCalls kCommonCalls = {
    .init = {"cuInit"},
    .count_devices = {"cuDeviceGetCount"},
    .device_name = {"cuDeviceGetName"},
    .device_memory = {"cuDeviceTotalMem_v2"},
    .synchronize_device = {"cuCtxSynchronize"},
    .allocate = {"cuMemAlloc_v2"},
    .release = {"cuMemFree_v2"},
    .copy_to_device = {"cuMemcpyHtoDAsync_v2"},
    .copy_to_host = {"cuMemcpyDtoHAsync_v2"},
    .copy_within = {"cuMemcpyDtoDAsync_v2"},
    .unload = {"cuModuleUnload"},
    .find_kernel = {"cuModuleGetFunction"},
    .launch = {"cuLaunchKernel"},
    .synchronize_stream = {"cuStreamSynchronize"},
    .create_event = {"cuEventCreate"},
    .record_event = {"cuEventRecord"},
    .elapsed_milliseconds = {"cuEventElapsedTime"},
    .destroy_event = {"cuEventDestroy_v2"},
    .create_stream = {"cuStreamCreate"},
    .follow_event = {"cuStreamWaitEvent"},
    .capture_status = {"cuStreamIsCapturing"},
    .exchange_capture_mode = {"cuThreadExchangeStreamCaptureMode"},
};

struct Calls {
  DriverCall<int, const char**> error_string = {"cuGetErrorString"};
  DriverCall<int*, int> get_device = {"cuDeviceGet"};
  DriverCall<int*, int, int> device_attribute = {"cuDeviceGetAttribute"};
  DriverCall<int*> context_device = {"cuCtxGetDevice"};
  DriverCall<void**, int> retain_context = {"cuDevicePrimaryCtxRetain"};
  DriverCall<void*> push_context = {"cuCtxPushCurrent_v2"};
  DriverCall<void**> pop_context = {"cuCtxPopCurrent_v2"};
  DriverCall<void**, const void*, unsigned, int*, void**> load = {"cuModuleLoadDataEx"};
  DriverCall<void*, int, int> set_kernel_attribute = {"cuFuncSetAttribute"};
  DriverCall<int*> driver_version = {"cuDriverGetVersion"};
  // The map, type, rank and address; the sizes, strides, box and steps; and four modes.
  DriverCall<void*, int, unsigned, void*, const std::uint64_t*, const std::uint64_t*,
             const std::uint32_t*, const std::uint32_t*, int, int, int, int>
      encode_tensor_map = {"cuTensorMapEncodeTiled"};

  template <class Visit>
  void for_each(const Visit& visit) {
    visit(error_string, get_device, device_attribute, context_device, retain_context, push_context,
          pop_context, load, set_kernel_attribute, driver_version, encode_tensor_map);
  }
};

// Statuses.
inline constexpr int kInvalidContext = 201;
inline constexpr int kUnsupportedPtx = 222;

// Attributes of a device, and of a kernel.
inline constexpr int kCoreCount = 16;
inline constexpr int kCapabilityMajor = 75;
inline constexpr int kCapabilityMinor = 76;
inline constexpr int kSharedMemoryOptIn = 97;
inline constexpr int kMaxDynamicSharedMemory = 8;

// Modes of a tensor map.
inline constexpr int kSwizzle128 = 3;
inline constexpr int kPromote128 = 2;

// Options for loading.
inline constexpr int kErrorLog = 5;
inline constexpr int kErrorLogBytes = 6;

}  // namespace kiln::cuda
