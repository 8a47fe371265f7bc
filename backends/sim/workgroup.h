// Runs a launch: one workgroup at a time, and each of its warps from one barrier to the next.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "runtime/device.h"
#include "sim/async_proxy.h"
#include "sim/kernel.h"
#include "sim/memory.h"
#include "sim/traffic.h"

namespace kiln::sim {

using Grid = runtime::Device::Grid;

struct Workgroup {
  const Kernel& kernel;
  const Grid& grid;
  GlobalMemory& global;
  TrafficCounter* counter;  // may be null
  SharedMemory shared;
  std::int64_t number = 0;
  std::unique_ptr<AsyncProxy> proxy = {};  // if the kernel is asynchronous
};

struct Warp {
  struct Copy {
    Word address;
    int bytes;
    int lane;
    std::int64_t batch;
  };

  Word* operator[](Register index) { return &registers[static_cast<std::size_t>(index) * lanes]; }

  // Calls `visit` with each active lane, which a `Fault` is then blamed on.
  template <class Visit>
  void for_each_lane(const Visit& visit) {
    for (Mask rest = active; rest != 0; rest &= rest - 1) visit(lane = std::countr_zero(rest));
  }

  int number() const { return first_thread / lanes; }
  int thread(int of_lane) const { return first_thread + of_lane; }

  Workgroup* group = nullptr;
  int lanes = 0;
  int first_thread = 0;
  std::vector<Word> registers;

  Mask present = 0;  // the lanes that are threads of the workgroup
  Mask active = 0;
  int lane = 0;
  std::vector<std::pair<int, Mask>> waiting;  // the other lanes, by block; the earliest is last
  int block = 0;
  std::size_t next_step = 0;
  const Step* barrier = nullptr;   // at which it stands
  int barrier_threads = 0;         // that it waits for, unless all
  const Step* awaiting = nullptr;  // a step that has to be tried again

  bool has_unfenced_store = false;
  std::vector<Copy> copies;                     // that may be unfinished
  std::array<std::int64_t, kMaxLanes> batches;  // how many each lane has closed

  // The results of its latest wgmma instructions, which registers only refer to.
  struct Product {
    std::int64_t batch;
    std::vector<std::uint32_t> sums;
  };
  std::deque<Product> products;
  std::int64_t started_products = 0;
  std::int64_t closed_batches = 0;
  std::int64_t finished_batches = 0;
  bool has_fenced_registers = false;
};

// Throws an internal error that says what went wrong, and where.
void run_grid(const Kernel& kernel, const Grid& grid, int lanes, GlobalMemory& global,
              TrafficCounter* counter);

}  // namespace kiln::sim
