#include "device/doubles/fake_gpu.h"

#include <cstdio>
#include <cstring>
#include <ranges>
#include <span>
#include <stdexcept>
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
  Work graph = std::exchange(*std::exchange(capture_, nullptr), {});
  if (std::exchange(is_spoiled_, false)) throw std::runtime_error("the capture was spoiled");
  return graph;
}

int FakeGpu::spoil_capture(int status) {
  is_spoiled_ = true;
  return status;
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
  if (capture_ && !stream) return spoil_capture();  // the default stream waits for the others
  streams_[stream].push_back(std::move(work));
  return 0;
}

int FakeGpu::allocate(void** data, std::size_t bytes, int device) {
  if (is_unsafe_forbidden()) return spoil_capture();
  if (bytes == 0) return kInvalidValue;
  std::size_t needed = bytes;
  for (const auto& [address, size] : sizes_) needed += size;
  if (needed > capacity) return kOutOfMemory;
  owners_[*data = simulator->allocate(static_cast<std::int64_t>(bytes), "an allocation")] = device;
  sizes_[*data] = bytes;
  return 0;
}

int FakeGpu::release(void* data) {
  if (capture_) return spoil_capture();  // it may wait for the device, though it need not
  if (owners_.erase(data) == 0) return kInvalidValue;
  sizes_.erase(data);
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
  if (is_unsafe_forbidden()) return spoil_capture();
  // One image may be the start of another, which then comes later in the map.
  for (const auto& [known, bitcode] : std::views::reverse(bitcode_of)) {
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
  if (capture_) return spoil_capture();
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
  std::vector<std::int64_t> values(count_parameters(kernel).first);
  for (std::int64_t& value : values) std::memcpy(&value, *arguments++, sizeof value);
  std::vector<runtime::Device::Window> maps(count_parameters(kernel).second);
  for (auto& map : maps) map = *static_cast<const runtime::Device::Window*>(*arguments++);
  return queue(stream, [=, this] {
    if (!kernels_.contains(kernel)) throw Error(Error::Kind::internal, "the kernel was unloaded");
    simulator->launch({kernel, values, workgroups, static_cast<int>(threads), shared_bytes, maps},
                      nullptr, nullptr);
    ++clock_;
  });
}

void FakeGpu::run_next(void* stream) {
  Work& work = streams_[stream];
  const std::function<void()> next = std::move(work.front());
  work.erase(work.begin());
  next();
}

int FakeGpu::synchronize(void* stream) {
  if (is_unsafe_forbidden() || (capture_ && (!stream || capture_ == &streams_[stream])))
    return spoil_capture();
  while (!streams_[stream].empty()) run_next(stream);
  return 0;
}

int FakeGpu::synchronize_all() {
  if (capture_) return spoil_capture();
  for (const auto& [stream, work] : streams_) synchronize(stream);
  return 0;
}

// Only a stream that does not block may be used beside a capture, so no other is offered.
int FakeGpu::create_stream(void** stream, unsigned flags) {
  if (flags != 1) return kInvalidValue;
  streams_[*stream = new char];
  return 0;
}

int FakeGpu::capture_status(void* stream, int* status) {
  *status = capture_ == &streams_[stream] ? 1 : 0;
  return 0;
}

int FakeGpu::create_event(void** event, int device) {
  owners_[*event = new Event] = device;
  return 0;
}

int FakeGpu::record_event(void* event, void* stream) {
  Event& recorded = *static_cast<Event*>(event);
  recorded = {.stream = stream, .is_reached = std::make_shared<bool>(false)};
  return queue(stream, [this, event, is_reached = recorded.is_reached] {
    *is_reached = true;
    if (owners_.contains(event)) static_cast<Event*>(event)->time = clock_;
  });
}

int FakeGpu::follow_event(void* stream, void* event) {
  if (capture_ == &streams_[stream]) return spoil_capture(kOutsideCapture);
  return queue(stream, [this, awaited = *static_cast<Event*>(event)] {
    while (!*awaited.is_reached) run_next(awaited.stream);
  });
}

int FakeGpu::destroy_event(void* event) {
  if (owners_.erase(event) == 0) return kInvalidValue;
  delete static_cast<Event*>(event);
  return 0;
}

int FakeGpu::elapsed(float* milliseconds, const void* start, const void* end) {
  constexpr int kNotReady = 600;
  const float last = static_cast<const Event*>(end)->time;
  *milliseconds = last - static_cast<const Event*>(start)->time;
  return last < 0 ? kNotReady : 0;
}

}  // namespace kiln::test
