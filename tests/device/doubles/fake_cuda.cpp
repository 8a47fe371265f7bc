// A double of libcuda. The numbers are cuda.h's, written out again so as not to lean on kiln's.
#include <cstdio>
#include <new>
#include <utility>

#include "device/doubles/fake_gpu.h"

namespace {

using kiln::test::FakeGpu;
using Direction = kiln::runtime::Device::Direction;

int contexts[8];  // each device's primary context is the address of one

int write_attribute(const FakeGpu& gpu, int* value, int attribute) {
  switch (attribute) {
    case 16: *value = 2; return 0;
    case 75: *value = gpu.capability / 10; return 0;
    case 76: *value = gpu.capability % 10; return 0;
    case 97: *value = FakeGpu::kSharedBytes; return 0;
    default: return FakeGpu::kInvalidValue;
  }
}

int load_with_log(FakeGpu& gpu, void** module, const char* image, unsigned count,
                  const int* options, void* const* values) {
  const int status = gpu.load(module, image, gpu.current.back());
  if (status != 0 && count == 2 && options[0] == 5 && options[1] == 6) {
    std::snprintf(static_cast<char*>(values[0]), reinterpret_cast<std::size_t>(values[1]),
                  "ptxas fatal: not PTX");
  }
  return status;
}

// Its rules are those that cuda.h gives. The simulator has only the 128-byte swizzle.
int encode_map(void* map, int type, unsigned rank, std::uint64_t address,
               const std::uint64_t* sizes, const std::uint64_t* strides, const std::uint32_t* box,
               const std::uint32_t* steps, bool has_usual_modes) {
  bool is_valid = has_usual_modes && reinterpret_cast<std::uintptr_t>(map) % 64 == 0 && type >= 0 &&
                  type <= 2 && rank >= 1 && rank <= 5 && address % 16 == 0 &&
                  (box[0] << type) % 16 == 0 && (box[0] << type) <= 128;
  kiln::runtime::Device::Window window{.address = address, .rank = rank};
  for (unsigned d = 0; is_valid && d < rank; ++d) {
    window.strides[d] = d == 0 ? 1U << type : strides[d - 1];
    window.sizes[d] = static_cast<std::uint32_t>(sizes[d]);
    window.box[d] = box[d];
    is_valid = sizes[d] >= 1 && sizes[d] >> 32 == 0 && box[d] >= 1 && box[d] <= 256 &&
               steps[d] == 1 &&
               (d == 0 || (window.strides[d] % 16 == 0 && window.strides[d] >> 40 == 0));
  }
  if (is_valid) new (map) auto(window);
  return is_valid ? 0 : FakeGpu::kInvalidValue;
}

}  // namespace

#define KILN_FAKE_IN_CONTEXT(name, parameters, ...) \
  KILN_FAKE(name, parameters, if (gpu.current.empty()) return FakeGpu::kWrongDevice; __VA_ARGS__)

// NOLINTBEGIN(readability-identifier-naming)
// clang-format off
extern "C" int cuGetErrorString(int status, const char** text) {
  if (status != FakeGpu::kInjected) return FakeGpu::kInvalidValue;
  *text = "injected";
  return 0;
}
KILN_FAKE(cuInit, (unsigned), return gpu.devices > 0 ? 0 : FakeGpu::kNoDevice;)
KILN_FAKE(cuDriverGetVersion, (int* version), *version = gpu.driver_version; return 0;)
KILN_FAKE_IN_CONTEXT(cuTensorMapEncodeTiled,
                     (void* map, int type, unsigned rank, std::uint64_t address,
                      const std::uint64_t* sizes, const std::uint64_t* strides,
                      const std::uint32_t* box, const std::uint32_t* steps, int interleave,
                      int swizzle, int, int fill),
                     return encode_map(map, type, rank, address, sizes, strides, box, steps,
                                       interleave == 0 && swizzle == 3 && fill == 0);)
KILN_FAKE(cuDeviceGetCount, (int* count), *count = gpu.devices; return 0;)
KILN_FAKE(cuDeviceGet, (int* device, int index), *device = index; return 0;)
KILN_FAKE(cuDeviceGetName, (char* name, int size, int device),
          std::snprintf(name, size, "Green %d", device); return 0;)
KILN_FAKE(cuDeviceTotalMem_v2, (std::size_t* bytes, int), *bytes = std::size_t{80} << 30; return 0;)
KILN_FAKE(cuDeviceGetAttribute, (int* value, int attribute, int),
          return write_attribute(gpu, value, attribute);)
KILN_FAKE(cuDevicePrimaryCtxRetain, (int** context, int device),
          *context = &contexts[device]; return 0;)
KILN_FAKE(cuCtxPushCurrent_v2, (const int* context),
          gpu.current.push_back(static_cast<int>(context - contexts)); return 0;)
KILN_FAKE_IN_CONTEXT(cuCtxPopCurrent_v2, (int** context),
                     *context = &contexts[gpu.current.back()]; gpu.current.pop_back(); return 0;)
KILN_FAKE_IN_CONTEXT(cuCtxGetDevice, (int* device), *device = gpu.current.back(); return 0;)
KILN_FAKE_IN_CONTEXT(cuCtxSynchronize, (), return gpu.synchronize_all();)
KILN_FAKE_IN_CONTEXT(cuMemAlloc_v2, (void** data, std::size_t bytes),
                     return gpu.allocate(data, bytes, gpu.current.back());)
KILN_FAKE_IN_CONTEXT(cuMemFree_v2, (void* data), return gpu.release(data);)
KILN_FAKE_IN_CONTEXT(cuMemcpyHtoDAsync_v2, (void* to, void* from, std::size_t bytes, void* stream),
                     return gpu.copy(Direction::to_device, to, from, bytes, stream);)
KILN_FAKE_IN_CONTEXT(cuMemcpyDtoHAsync_v2, (void* to, void* from, std::size_t bytes, void* stream),
                     return gpu.copy(Direction::to_host, to, from, bytes, stream);)
KILN_FAKE_IN_CONTEXT(cuMemcpyDtoDAsync_v2, (void* to, void* from, std::size_t bytes, void* stream),
                     return gpu.copy(Direction::within_device, to, from, bytes, stream);)
KILN_FAKE_IN_CONTEXT(cuModuleLoadDataEx,
                     (void** module, const char* image, unsigned count, int* options, void** values),
                     return load_with_log(gpu, module, image, count, options, values);)
KILN_FAKE_IN_CONTEXT(cuModuleUnload, (void* module), return gpu.unload(module);)
KILN_FAKE_IN_CONTEXT(cuModuleGetFunction, (void** kernel, void* module, const char* name),
                     return gpu.find_kernel(kernel, module, name);)
KILN_FAKE_IN_CONTEXT(cuFuncSetAttribute, (void* kernel, int attribute, int value),
                     if (attribute != 8) return FakeGpu::kInvalidValue;
                     return gpu.allow_shared_bytes(kernel, value);)
KILN_FAKE_IN_CONTEXT(cuLaunchKernel,
                     (void* kernel, unsigned groups, unsigned, unsigned, unsigned threads, unsigned,
                      unsigned, unsigned shared, void* stream, void** arguments, void**),
                     return gpu.launch(kernel, groups, threads, shared, stream, arguments,
                                       gpu.current.back());)
KILN_FAKE_IN_CONTEXT(cuStreamSynchronize, (void* stream), return gpu.synchronize(stream);)
KILN_FAKE_IN_CONTEXT(cuStreamCreate, (void** stream, unsigned flags),
                     return gpu.create_stream(stream, flags);)
KILN_FAKE_IN_CONTEXT(cuStreamWaitEvent, (void* stream, void* event, unsigned),
                     return gpu.follow_event(stream, event);)
KILN_FAKE_IN_CONTEXT(cuStreamIsCapturing, (void* stream, int* status),
                     return gpu.capture_status(stream, status);)
KILN_FAKE(cuThreadExchangeStreamCaptureMode, (int* mode),
          std::swap(*mode, gpu.capture_mode); return 0;)
KILN_FAKE_IN_CONTEXT(cuEventCreate, (void** event, unsigned),
                     return gpu.create_event(event, gpu.current.back());)
KILN_FAKE_IN_CONTEXT(cuEventRecord, (void* event, void* stream),
                     return gpu.record_event(event, stream);)
KILN_FAKE_IN_CONTEXT(cuEventElapsedTime, (float* milliseconds, void* start, void* end),
                     return FakeGpu::elapsed(milliseconds, start, end);)
KILN_FAKE_IN_CONTEXT(cuEventDestroy_v2, (void* event), return gpu.destroy_event(event);)
// clang-format on
// NOLINTEND(readability-identifier-naming)
