// The part of the HIP runtime that kiln uses, declared here so that no toolkit is needed.
#pragma once

#include "runtime/vendor_device.h"

namespace kiln::hip {

using runtime::DriverCall;

inline constexpr runtime::DriverCalls kCommonCalls = {
    .init = {"hipInit"},
    .count_devices = {"hipGetDeviceCount"},
    .device_name = {"hipDeviceGetName"},
    .device_memory = {"hipDeviceTotalMem"},
    .synchronize_device = {"hipDeviceSynchronize"},
    .allocate = {"hipMalloc"},
    .release = {"hipFree"},
    .copy_to_device = {"hipMemcpyHtoDAsync"},
    .copy_to_host = {"hipMemcpyDtoHAsync"},
    .copy_within = {"hipMemcpyDtoDAsync"},
    .unload = {"hipModuleUnload"},
    .find_kernel = {"hipModuleGetFunction"},
    .launch = {"hipModuleLaunchKernel"},
    .synchronize_stream = {"hipStreamSynchronize"},
    .create_event = {"hipEventCreateWithFlags"},
    .record_event = {"hipEventRecord"},
    .elapsed_milliseconds = {"hipEventElapsedTime"},
    .destroy_event = {"hipEventDestroy"},
    .create_stream = {"hipStreamCreateWithFlags"},
    .follow_event = {"hipStreamWaitEvent"},
    .capture_status = {"hipStreamIsCapturing"},
    .exchange_capture_mode = {"hipThreadExchangeStreamCaptureMode"},
};

struct Calls {
  DriverCall<int*> get_device = {"hipGetDevice"};
  DriverCall<int> set_device = {"hipSetDevice"};
  DriverCall<int*, int, int> device_attribute = {"hipDeviceGetAttribute"};
  DriverCall<void**, const void*> load = {"hipModuleLoadData"};

  template <class Visit>
  void for_each(const Visit& visit) {
    visit(get_device, set_device, device_attribute, load);
  }
};

inline constexpr int kSharedMemoryPerBlock = 74;

// The chip's name is only in a struct of properties, whose layout changed with HIP 6.
struct PropertiesLayout {
  const char* function;
  std::size_t bytes;
  std::size_t chip_offset;
};

inline constexpr PropertiesLayout kPropertiesSince6 = {"hipGetDevicePropertiesR0600", 1472, 1160};
inline constexpr PropertiesLayout kPropertiesBefore6 = {"hipGetDeviceProperties", 792, 396};

}  // namespace kiln::hip
