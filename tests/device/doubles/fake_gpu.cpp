#include "device/doubles/fake_gpu.h"

#include <cstdio>
#include <cstring>
#include <span>
#include <utility>

namespace kiln::test {

FakeGpu& FakeGpu::get() {
  static FakeGpu& gpu = *new FakeGpu;
  return gpu;
}

void FakeGpu::begin_capture(void* stream) {
  synchronize(stream);
  capture_ = &streams_[stream];
}

FakeGpu::Work FakeGpu::end_capture() {
  return std::exchange(*std::exchange(capture_, nullptr), {});
}

void FakeGpu::replay(const Work& graph, void* stream) {
  streams_[stream].insert(streams_[stream].end(), graph.begin(), graph.end());
}

int FakeGpu::answer(const char* name, const std::function<int()>& action) try {
  calls.emplace_back(name);
  return calls.size() - 1 == failing_call ? kInjected : action();
} catch (const std::exception& error) {
  std::puts(error.what());
  return kIllegalAddress;
}

int FakeGpu::queue(void* stream, std::function<void()> work) {
  if (capture_ && capture_ != &streams_[stream]) return kNotWhileCapturing;
  streams_[stream].push_back(std::move(work));
  return 0;
}

int FakeGpu::allocate(void** data, std::size_t bytes, int device) {
  if (capture_) return kNotWhileCapturing;
  if (bytes == 0) return kInvalidValue;
  owners_[*data = simulator->allocate(static_cast<std::int64_t>(bytes), "an allocation")] = device;
  return 0;
}

int FakeGpu::release(void* data) {
  if (capture_) return kNotWhileCapturing;
  if (owners_.erase(data) == 0) return kInvalidValue;
  simulator->release(static_cast<std::byte*>(data));
  return 0;
}

int FakeGpu::copy(runtime::Device::Direction direction, void* to, const void* from,
                  std::size_t bytes, void* stream) {
  return queue(stream, [=, this] {
    simulator->copy(direction, to, from, static_cast<std::int64_t>(bytes), nullptr);
  });
}

int FakeGpu::load(void** module, const char* image, int device) {
  for (const auto& [known, bitcode] : bitcode_of) {
    // The image's length is not given, so no byte after the first difference may be read.
    std::size_t same = 0;
    while (same < known.size() && known[same] == image[same]) ++same;
    if (same < known.size()) continue;
    owners_[*module = simulator->load(std::as_bytes(std::span(bitcode)))] = device;
    return 0;
  }
  return kBadImage;
}

int FakeGpu::unload(void* module) {
  if (owners_.erase(module) == 0) return kInvalidValue;
  std::erase_if(kernels_, [&](const auto& entry) { return entry.second.module == module; });
  simulator->unload(module);
  return 0;
}

int FakeGpu::find_kernel(void** kernel, void* module, const char* name) {
  if (!owners_.contains(module)) return kInvalidValue;
  kernels_[*kernel = simulator->find_kernel(module, name)].module = module;
  return 0;
}

int FakeGpu::allow_shared_bytes(void* kernel, int bytes) {
  if (bytes > kSharedBytes) return kInvalidValue;
  kernels_.at(kernel).shared_bytes = bytes;
  return 0;
}

int FakeGpu::launch(void* kernel, unsigned workgroups, unsigned threads, unsigned shared_bytes,
                    void* stream, void** arguments, int device) {
  if (owners_.at(kernels_.at(kernel).module) != device) return kWrongDevice;
  if (workgroups == 0 || shared_bytes > kernels_[kernel].shared_bytes) return kInvalidValue;
  std::vector<std::int64_t> values(count_parameters(kernel));
  for (std::int64_t& value : values) std::memcpy(&value, *arguments++, sizeof value);
  return queue(stream, [=, this] {
    if (!kernels_.contains(kernel)) throw Error(Error::Kind::internal, "the kernel was unloaded");
    simulator->launch({kernel, values, workgroups, static_cast<int>(threads), shared_bytes},
                      nullptr, nullptr);
    ++clock_;
  });
}

int FakeGpu::synchronize(void* stream) {
  if (capture_) return kNotWhileCapturing;
  for (const auto& work : std::exchange(streams_[stream], {})) work();
  return 0;
}

int FakeGpu::synchronize_all() {
  int status = 0;
  for (const auto& [stream, work] : streams_) status |= synchronize(stream);
  return status;
}

int FakeGpu::create_event(void** event, int device) {
  owners_[*event = new float(-1)] = device;
  return 0;
}

int FakeGpu::record_event(void* event, void* stream) {
  return queue(stream, [=, this] {
    if (owners_.contains(event)) *static_cast<float*>(event) = clock_;
  });
}

int FakeGpu::destroy_event(void* event) {
  if (owners_.erase(event) == 0) return kInvalidValue;
  delete static_cast<float*>(event);
  return 0;
}

int FakeGpu::elapsed(float* milliseconds, const void* start, const void* end) {
  constexpr int kNotReady = 600;
  *milliseconds = *static_cast<const float*>(end) - *static_cast<const float*>(start);
  return *static_cast<const float*>(end) < 0 ? kNotReady : 0;
}

}  // namespace kiln::test
