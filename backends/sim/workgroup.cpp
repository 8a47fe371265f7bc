#include "sim/workgroup.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <tuple>

#include "kiln/error.h"
#include "sim/decode.h"

namespace kiln::sim {
namespace {

[[noreturn]] void report_fault(const Warp& warp, const Step& step, const std::string& cause) {
  throw Error(Error::Kind::internal,
              fmt::format("the simulator found {}\n  in {}, workgroup {}, thread {}, at: {}", cause,
                          warp.group->kernel.name, warp.group->number, warp.thread(warp.lane),
                          text_of(step)));
}

void take_step(const Step& step, Warp& warp) {
  if (!step.restores_idle_lanes || warp.waiting.empty()) return step.run(step, warp);
  std::array<Word, kMaxLanes> before;
  Word* result = warp[step.out[0]];
  std::copy_n(result, warp.lanes, before.begin());
  step.run(step, warp);
  for (Mask idle = warp.present & ~warp.active; idle != 0; idle &= idle - 1)
    result[std::countr_zero(idle)] = before[std::countr_zero(idle)];
}

void wait_at(Warp& warp, int block, Mask lanes) {
  const auto place =
      std::ranges::find_if(warp.waiting, [&](const auto& entry) { return entry.first <= block; });
  if (place != warp.waiting.end() && place->first == block) {
    place->second |= lanes;
  } else {
    warp.waiting.insert(place, {block, lanes});
  }
}

void leave_block(const Block& block, Warp& warp) {
  Mask rest = warp.active;
  for (const Edge& edge : block.edges) {
    warp.active = rest;
    if (&edge != &block.edges.back()) {
      const Word* selector = warp[block.selector];
      Mask matches = 0;
      for (int lane = 0; lane < warp.lanes; ++lane)
        matches |= static_cast<Mask>(selector[lane] == edge.value) << lane;
      warp.active &= matches;
    }
    if (warp.active == 0) continue;
    rest &= ~warp.active;
    for (const Step& step : edge.steps) step.run(step, warp);
    wait_at(warp, edge.target, warp.active);
  }
}

// Until the warp ends or comes to a barrier.
void run_warp(Warp& warp) {
  warp.barrier = nullptr;
  while (warp.active != 0) {
    const Block& block = warp.group->kernel.blocks[warp.block];
    for (std::size_t next = std::exchange(warp.next_step, 0); next < block.steps.size(); ++next) {
      try {
        take_step(block.steps[next], warp);
      } catch (const Fault& fault) {
        report_fault(warp, block.steps[next], fault.cause);
      }
      if (!warp.barrier) continue;
      warp.next_step = next + 1;
      return;
    }
    leave_block(block, warp);
    warp.active = 0;
    if (warp.waiting.empty()) return;
    std::tie(warp.block, warp.active) = warp.waiting.back();
    warp.waiting.pop_back();
  }
}

void run_workgroup(Workgroup& group, std::span<Warp> warps) {
  group.global.start_workgroup();
  group.shared.start_workgroup();
  for (Warp& warp : warps) {
    warp.active = warp.present;
    warp.block = group.number == 0 ? 0 : 1;
    warp.has_unfenced_store = false;
    warp.copies.clear();
    warp.batches = {};
  }
  do {
    group.global.start_interval(group.grid.threads);
    group.shared.start_interval();
    for (Warp& warp : warps) run_warp(warp);
    for (const Warp& other : warps) {
      if (other.barrier == warps[0].barrier) continue;
      const Warp& stopped = warps[0].barrier ? warps[0] : other;
      const Warp& absent = warps[0].barrier ? other : warps[0];
      report_fault(stopped, *stopped.barrier,
                   fmt::format("a divergent barrier: thread {} {}", absent.first_thread,
                               absent.barrier ? "waits at another" : "has ended"));
    }
  } while (warps[0].barrier);
}

}  // namespace

void run_grid(const Kernel& kernel, const Grid& grid, int lanes, GlobalMemory& global,
              TrafficCounter* counter) {
  Workgroup group{kernel, grid, global, counter, SharedMemory(grid.shared_bytes)};
  std::vector<Warp> warps;
  for (int first = 0; first < grid.threads; first += lanes) {
    Warp& warp = warps.emplace_back(Warp{&group, lanes, first});
    warp.registers.resize(static_cast<std::size_t>(kernel.registers) * lanes);
    warp.present = low_bits(std::min(lanes, grid.threads - first));
  }
  global.start_launch();
  for (; group.number < grid.workgroups; ++group.number) run_workgroup(group, warps);
}

}  // namespace kiln::sim
