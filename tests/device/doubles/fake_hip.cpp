// A double of libamdhip64. The numbers are its header's, written out again so as not to lean on
// kiln's.
#include <cstdio>
#include <cstring>
#include <utility>

#include "device/doubles/fake_gpu.h"

namespace {

using kiln::test::FakeGpu;
using Direction = kiln::runtime::Device::Direction;

int selected(const FakeGpu& gpu) { return gpu.current.empty() ? 0 : gpu.current.back(); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
// clang-format off
extern "C" const char* hipGetErrorString(int status) {
  return status == FakeGpu::kInjected ? "injected" : "unknown error";
}
KILN_FAKE(hipInit, (unsigned), return gpu.devices > 0 ? 0 : FakeGpu::kNoDevice;)
KILN_FAKE(hipGetDeviceCount, (int* count), *count = gpu.devices; return 0;)
KILN_FAKE(hipGetDevice, (int* device), *device = selected(gpu); return 0;)
KILN_FAKE(hipSetDevice, (int device), gpu.current = {device}; return 0;)
KILN_FAKE(hipDeviceGetName, (char* name, int size, int device),
          std::snprintf(name, size, "Red %d", device); return 0;)
KILN_FAKE(hipDeviceTotalMem, (std::size_t* bytes, int), *bytes = std::size_t{192} << 30; return 0;)
KILN_FAKE(hipDeviceGetAttribute, (int* value, int attribute, int),
          *value = 64 << 10; return attribute == 74 ? 0 : FakeGpu::kInvalidValue;)
KILN_FAKE(hipGetDevicePropertiesR0600, (char* properties, int),
          std::memset(properties, 1, 1472);
          std::snprintf(properties + 1160, 256, "%s", gpu.amd_chip.c_str()); return 0;)
KILN_FAKE(hipDeviceSynchronize, (), return gpu.synchronize_all();)
KILN_FAKE(hipMalloc, (void** data, std::size_t bytes),
          return gpu.allocate(data, bytes, selected(gpu));)
KILN_FAKE(hipFree, (void* data), return gpu.release(data);)
KILN_FAKE(hipMemcpyHtoDAsync, (void* to, void* from, std::size_t bytes, void* stream),
          return gpu.copy(Direction::to_device, to, from, bytes, stream);)
KILN_FAKE(hipMemcpyDtoHAsync, (void* to, void* from, std::size_t bytes, void* stream),
          return gpu.copy(Direction::to_host, to, from, bytes, stream);)
KILN_FAKE(hipMemcpyDtoDAsync, (void* to, void* from, std::size_t bytes, void* stream),
          return gpu.copy(Direction::within_device, to, from, bytes, stream);)
KILN_FAKE(hipModuleLoadData, (void** module, const char* image),
          return gpu.load(module, image, selected(gpu));)
KILN_FAKE(hipModuleUnload, (void* module), return gpu.unload(module);)
KILN_FAKE(hipModuleGetFunction, (void** kernel, void* module, const char* name),
          const int status = gpu.find_kernel(kernel, module, name);
          return status != 0 ? status : gpu.allow_shared_bytes(*kernel, 64 << 10);)
KILN_FAKE(hipModuleLaunchKernel,
          (void* kernel, unsigned groups, unsigned, unsigned, unsigned threads, unsigned, unsigned,
           unsigned shared, void* stream, void** arguments, void**),
          return gpu.launch(kernel, groups, threads, shared, stream, arguments, selected(gpu));)
KILN_FAKE(hipStreamSynchronize, (void* stream), return gpu.synchronize(stream);)
KILN_FAKE(hipStreamCreateWithFlags, (void** stream, unsigned flags),
          return gpu.create_stream(stream, flags);)
KILN_FAKE(hipStreamWaitEvent, (void* stream, void* event, unsigned),
          return gpu.follow_event(stream, event);)
KILN_FAKE(hipStreamIsCapturing, (void* stream, int* status),
          return gpu.capture_status(stream, status);)
KILN_FAKE(hipThreadExchangeStreamCaptureMode, (int* mode),
          std::swap(*mode, gpu.capture_mode); return 0;)
KILN_FAKE(hipEventCreateWithFlags, (void** event, unsigned),
          return gpu.create_event(event, selected(gpu));)
KILN_FAKE(hipEventRecord, (void* event, void* stream), return gpu.record_event(event, stream);)
KILN_FAKE(hipEventElapsedTime, (float* milliseconds, void* start, void* end),
          return FakeGpu::elapsed(milliseconds, start, end);)
KILN_FAKE(hipEventDestroy, (void* event), return gpu.destroy_event(event);)
// clang-format on
// NOLINTEND(readability-identifier-naming)
