// What the doubles of libcuda and libamdhip64 share: two GPUs that run their work on the simulator.
// Work waits in its stream for as long as it may, so that a missing synchronization shows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/device.h"

namespace kiln::test {

class FakeGpu {
 public:
  using Work = std::vector<std::function<void()>>;

  static constexpr int kInvalidValue = 1;
  static constexpr int kOutOfMemory = 2;
  static constexpr int kNoDevice = 100;
  static constexpr int kWrongDevice = 201;
  static constexpr int kBadImage = 218;
  static constexpr int kIllegalAddress = 700;
  static constexpr int kNotWhileCapturing = 900;
  static constexpr int kOutsideCapture = 905;
  static constexpr int kInjected = 999;
  static constexpr int kSharedBytes = 227 << 10;

  static FakeGpu& get();

  // ---- For a test ----

  runtime::Device* simulator = nullptr;
  std::pair<int, int> (*count_parameters)(const void* kernel) = nullptr;
  std::map<std::string, std::string> bitcode_of;  // each image that may be loaded

  int devices = 2;
  int capability = 90;
  int driver_version = 13000;
  std::string amd_chip = "gfx942:sramecc+:xnack-";
  std::vector<int> current;  // the thread's devices, as a stack

  int capture_mode = 0;       // the thread's
  std::size_t capacity = -1;  // in bytes

  std::vector<std::string> calls;
  std::size_t failing_call = -1;  // its position in `calls`

  std::size_t live_objects() const { return owners_.size(); }
  std::size_t queued(void* stream) { return streams_[stream].size(); }

  // Between these two, work on `stream` is recorded. A call that a capture in the global mode
  // forbids fails, and then `end_capture` throws.
  void begin_capture(void* stream);
  Work end_capture();
  void replay(const Work& graph, void* stream);

  // ---- For the libraries ----

  // Logs the call, and does `action` unless this is the call that is to fail.
  int answer(const char* name, const std::function<int()>& action);

  int allocate(void** data, std::size_t bytes, int device);
  int release(void* data);
  int copy(runtime::Device::Direction direction, void* to, const void* from, std::size_t bytes,
           void* stream);
  int load(void** module, const char* image, int device);
  int unload(void* module);
  int find_kernel(void** kernel, void* module, const char* name);
  int allow_shared_bytes(void* kernel, int bytes);
  int launch(void* kernel, unsigned workgroups, unsigned threads, unsigned shared_bytes,
             void* stream, void** arguments, int device);
  int synchronize(void* stream);
  int synchronize_all();
  int create_stream(void** stream, unsigned flags);
  int capture_status(void* stream, int* status);
  int follow_event(void* stream, void* event);
  int create_event(void** event, int device);
  int record_event(void* event, void* stream);
  int destroy_event(void* event);
  static int elapsed(float* milliseconds, const void* start, const void* end);

 private:
  struct Kernel {
    void* module = nullptr;
    int shared_bytes = 48 << 10;
  };

  struct Event {
    float time = -1;
    void* stream = nullptr;  // of the latest record
    std::shared_ptr<bool> is_reached;
  };

  int queue(void* stream, std::function<void()> work);
  void run_next(void* stream);
  int spoil_capture(int status = kNotWhileCapturing);
  bool is_unsafe_forbidden() const { return capture_ && capture_mode != 2; }

  std::map<const void*, int> owners_;  // the device of each allocation, module and event
  std::map<void*, Kernel> kernels_;
  std::map<void*, Work> streams_;
  std::map<void*, std::size_t> sizes_;
  Work* capture_ = nullptr;
  bool is_spoiled_ = false;
  float clock_ = 0;  // a launch takes a millisecond
};

}  // namespace kiln::test

// Defines a function of a vendor's library, in which `gpu` is the FakeGpu.
#define KILN_FAKE(name, parameters, ...)                    \
  extern "C" int name parameters {                          \
    kiln::test::FakeGpu& gpu = kiln::test::FakeGpu::get();  \
    return gpu.answer(#name, [&]() -> int { __VA_ARGS__ }); \
  }
