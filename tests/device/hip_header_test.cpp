#include <hip/hip_runtime_api.h>

#include <cstddef>

#include "device/declarations.h"
#include "hip/driver_api.h"

namespace kiln::hip {
namespace {

TEST_CASE("kiln declares the HIP runtime as its header does") {
  KILN_CHECK_CALL(kCommonCalls.init, hipInit);
  KILN_CHECK_CALL(kCommonCalls.count_devices, hipGetDeviceCount);
  KILN_CHECK_CALL(kCommonCalls.device_name, hipDeviceGetName);
  KILN_CHECK_CALL(kCommonCalls.device_memory, hipDeviceTotalMem);
  KILN_CHECK_CALL(kCommonCalls.synchronize_device, hipDeviceSynchronize);
  KILN_CHECK_CALL(kCommonCalls.allocate, hipMalloc);
  KILN_CHECK_CALL(kCommonCalls.release, hipFree);
  KILN_CHECK_CALL(kCommonCalls.copy_to_device, hipMemcpyHtoDAsync);
  KILN_CHECK_CALL(kCommonCalls.copy_to_host, hipMemcpyDtoHAsync);
  KILN_CHECK_CALL(kCommonCalls.copy_within, hipMemcpyDtoDAsync);
  KILN_CHECK_CALL(kCommonCalls.unload, hipModuleUnload);
  KILN_CHECK_CALL(kCommonCalls.find_kernel, hipModuleGetFunction);
  KILN_CHECK_CALL(kCommonCalls.launch, hipModuleLaunchKernel);
  KILN_CHECK_CALL(kCommonCalls.synchronize_stream, hipStreamSynchronize);
  KILN_CHECK_CALL(kCommonCalls.create_event, hipEventCreateWithFlags);
  KILN_CHECK_CALL(kCommonCalls.record_event, hipEventRecord);
  KILN_CHECK_CALL(kCommonCalls.elapsed_milliseconds, hipEventElapsedTime);
  KILN_CHECK_CALL(kCommonCalls.destroy_event, hipEventDestroy);
  KILN_CHECK_CALL(kCommonCalls.create_stream, hipStreamCreateWithFlags);
  KILN_CHECK_CALL(kCommonCalls.follow_event, hipStreamWaitEvent);
  KILN_CHECK_CALL(kCommonCalls.capture_status, hipStreamIsCapturing);
  KILN_CHECK_CALL(kCommonCalls.exchange_capture_mode, hipThreadExchangeStreamCaptureMode);

  const Calls own;
  KILN_CHECK_CALL(own.get_device, hipGetDevice);
  KILN_CHECK_CALL(own.set_device, hipSetDevice);
  KILN_CHECK_CALL(own.device_attribute, hipDeviceGetAttribute);
  KILN_CHECK_CALL(own.load, hipModuleLoadData);

  const PropertiesLayout layout = HIP_VERSION_MAJOR >= 6 ? kPropertiesSince6 : kPropertiesBefore6;
  const DriverCall<void*, int> properties{layout.function};
  KILN_CHECK_CALL(properties, hipGetDeviceProperties);
  CHECK(layout.bytes == sizeof(hipDeviceProp_t));
  CHECK(layout.chip_offset == offsetof(hipDeviceProp_t, gcnArchName));
  CHECK(kSharedMemoryPerBlock == hipDeviceAttributeMaxSharedMemoryPerBlock);
  CHECK(runtime::Driver::kNoDevice == hipErrorNoDevice);
  CHECK(runtime::Driver::kInvalidDevice == hipErrorInvalidDevice);
  CHECK(runtime::Driver::kOutOfMemory == hipErrorOutOfMemory);
  CHECK(runtime::Driver::kNonBlockingStream == hipStreamNonBlocking);
  CHECK(runtime::Driver::kEventWithoutTiming == hipEventDisableTiming);
  CHECK(runtime::Driver::kNotCapturing == hipStreamCaptureStatusNone);
  CHECK(runtime::Driver::kRelaxedCaptureMode == hipStreamCaptureModeRelaxed);
}

}  // namespace
}  // namespace kiln::hip
