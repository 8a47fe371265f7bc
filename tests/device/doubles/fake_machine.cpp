// Lets a test in another language drive the double of libcuda.
#include <cstdlib>
#include <filesystem>

#include "device/doubles/fake_gpu.h"
#include "runtime/files.h"
#include "runtime/format.h"
#include "sim/simulator.h"

namespace {

using kiln::test::FakeGpu;

std::string image_in(const std::byte* saved, std::size_t bytes) {
  const std::vector<std::byte> image = *kiln::runtime::read_module({saved, bytes})[0].code.image;
  return {reinterpret_cast<const char*>(image.data()), image.size()};
}

}  // namespace

extern "C" {

void fake_start() {
  FakeGpu::get().simulator = &kiln::runtime::open_device("sim:sm_90");
  FakeGpu::get().count_parameters = kiln::sim::count_parameters;
  FakeGpu::get().current = {0};
}

// Takes one program's saved modules for cuda:sm_90 and for sim:sm_90.
void fake_accept(const std::byte* real, std::size_t real_bytes, const std::byte* simulated,
                 std::size_t simulated_bytes) {
  FakeGpu::get().bitcode_of[image_in(real, real_bytes)] = image_in(simulated, simulated_bytes);
}

std::size_t fake_queued(void* stream) { return FakeGpu::get().queued(stream); }
}

namespace {

// For a program that knows nothing of the double, and gets it through LD_PRELOAD. The folder
// KILN_FAKE_TWINS holds each module that it may load as NAME.cuda, and the simulator's as NAME.sim.
[[gnu::constructor]] void start_from_environment() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the library is still being loaded
  const char* const folder = std::getenv("KILN_FAKE_TWINS");
  if (!folder) return;
  fake_start();
  for (std::filesystem::path path : std::filesystem::directory_iterator(folder)) {
    if (path.extension() != ".cuda") continue;
    const auto real = kiln::runtime::read_file(path);
    const auto simulated = kiln::runtime::read_file(path.replace_extension(".sim"));
    fake_accept(real->data(), real->size(), simulated->data(), simulated->size());
  }
}

}  // namespace
