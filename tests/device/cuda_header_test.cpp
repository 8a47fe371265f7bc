#include <cuda.h>

#include "cuda/driver_api.h"
#include "device/declarations.h"

namespace kiln::cuda {
namespace {

TEST_CASE("kiln declares the Driver API as cuda.h does") {
  KILN_CHECK_CALL(kCommonCalls.init, cuInit);
  KILN_CHECK_CALL(kCommonCalls.count_devices, cuDeviceGetCount);
  KILN_CHECK_CALL(kCommonCalls.device_name, cuDeviceGetName);
  KILN_CHECK_CALL(kCommonCalls.device_memory, cuDeviceTotalMem);
  KILN_CHECK_CALL(kCommonCalls.synchronize_device, cuCtxSynchronize);
  KILN_CHECK_CALL(kCommonCalls.allocate, cuMemAlloc);
  KILN_CHECK_CALL(kCommonCalls.release, cuMemFree);
  KILN_CHECK_CALL(kCommonCalls.copy_to_device, cuMemcpyHtoDAsync);
  KILN_CHECK_CALL(kCommonCalls.copy_to_host, cuMemcpyDtoHAsync);
  KILN_CHECK_CALL(kCommonCalls.copy_within, cuMemcpyDtoDAsync);
  KILN_CHECK_CALL(kCommonCalls.unload, cuModuleUnload);
  KILN_CHECK_CALL(kCommonCalls.find_kernel, cuModuleGetFunction);
  KILN_CHECK_CALL(kCommonCalls.launch, cuLaunchKernel);
  KILN_CHECK_CALL(kCommonCalls.synchronize_stream, cuStreamSynchronize);
  KILN_CHECK_CALL(kCommonCalls.create_event, cuEventCreate);
  KILN_CHECK_CALL(kCommonCalls.record_event, cuEventRecord);
  // Since CUDA 12.8 the header picks a second version, which older drivers lack.
  CHECK(test::is_declared_alike(kCommonCalls.elapsed_milliseconds,
                                static_cast<decltype(&cuEventElapsedTime)>(nullptr)));
  KILN_CHECK_CALL(kCommonCalls.destroy_event, cuEventDestroy);
  KILN_CHECK_CALL(kCommonCalls.create_stream, cuStreamCreate);
  KILN_CHECK_CALL(kCommonCalls.follow_event, cuStreamWaitEvent);
  KILN_CHECK_CALL(kCommonCalls.capture_status, cuStreamIsCapturing);
  KILN_CHECK_CALL(kCommonCalls.exchange_capture_mode, cuThreadExchangeStreamCaptureMode);

  const Calls own;
  KILN_CHECK_CALL(own.error_string, cuGetErrorString);
  KILN_CHECK_CALL(own.get_device, cuDeviceGet);
  KILN_CHECK_CALL(own.device_attribute, cuDeviceGetAttribute);
  KILN_CHECK_CALL(own.context_device, cuCtxGetDevice);
  KILN_CHECK_CALL(own.retain_context, cuDevicePrimaryCtxRetain);
  KILN_CHECK_CALL(own.push_context, cuCtxPushCurrent);
  KILN_CHECK_CALL(own.pop_context, cuCtxPopCurrent);
  KILN_CHECK_CALL(own.load, cuModuleLoadDataEx);
  KILN_CHECK_CALL(own.set_kernel_attribute, cuFuncSetAttribute);
  KILN_CHECK_CALL(own.driver_version, cuDriverGetVersion);
  KILN_CHECK_CALL(own.encode_tensor_map, cuTensorMapEncodeTiled);

  CHECK(kCoreCount == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  CHECK(kSwizzle128 == CU_TENSOR_MAP_SWIZZLE_128B);
  CHECK(kPromote128 == CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
  CHECK(CU_TENSOR_MAP_DATA_TYPE_UINT16 == 1);
  CHECK(CU_TENSOR_MAP_DATA_TYPE_UINT32 == 2);
  CHECK(sizeof(CUtensorMap) == 128);
  CHECK(kInvalidContext == CUDA_ERROR_INVALID_CONTEXT);
  CHECK(kUnsupportedPtx == CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
  CHECK(kCapabilityMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  CHECK(kCapabilityMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  CHECK(kSharedMemoryOptIn == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  CHECK(kMaxDynamicSharedMemory == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  CHECK(kErrorLog == CU_JIT_ERROR_LOG_BUFFER);
  CHECK(kErrorLogBytes == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
  CHECK(runtime::Driver::kNoDevice == CUDA_ERROR_NO_DEVICE);
  CHECK(runtime::Driver::kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY);
  CHECK(runtime::Driver::kNonBlockingStream == CU_STREAM_NON_BLOCKING);
  CHECK(runtime::Driver::kEventWithoutTiming == CU_EVENT_DISABLE_TIMING);
  CHECK(runtime::Driver::kNotCapturing == CU_STREAM_CAPTURE_STATUS_NONE);
  CHECK(runtime::Driver::kRelaxedCaptureMode == CU_STREAM_CAPTURE_MODE_RELAXED);
}

}  // namespace
}  // namespace kiln::cuda
