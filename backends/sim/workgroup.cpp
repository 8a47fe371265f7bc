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

// Until the warp ends, or has to wait. Gives whether it got anywhere.
bool run_warp(Warp& warp) {
  bool has_moved = false;
  warp.awaiting = nullptr;
  while (warp.active != 0) {
    const Block& block = warp.group->kernel.blocks[warp.block];
    for (std::size_t next = std::exchange(warp.next_step, 0); next < block.steps.size(); ++next) {
      try {
        take_step(block.steps[next], warp);
      } catch (const Fault& fault) {
        report_fault(warp, block.steps[next], fault.cause);
      }
      has_moved |= !warp.awaiting;
      if (!warp.barrier && !warp.awaiting) continue;
      warp.next_step = warp.barrier ? next + 1 : next;
      return has_moved;
    }
    leave_block(block, warp);
    warp.active = 0;
    if (warp.waiting.empty()) break;
    std::tie(warp.block, warp.active) = warp.waiting.back();
    warp.waiting.pop_back();
  }
  return has_moved;
}

// Lets the warps at a barrier go on, or else says why none of them can. False if all have ended.
bool open_barrier(Workgroup& group, std::span<Warp> warps) {
  const auto stopped = std::ranges::find_if(warps, [](const Warp& warp) { return warp.barrier; });
  const auto awaiting = std::ranges::find_if(warps, [](const Warp& warp) { return warp.awaiting; });
  if (stopped == warps.end() && awaiting == warps.end()) return false;
  std::vector<int> met;
  int threads = 0;
  const Warp* absent = nullptr;
  for (const Warp& warp : warps) {
    if (stopped != warps.end() && warp.barrier == stopped->barrier) {
      met.push_back(warp.number());
      threads += std::popcount(warp.present);
    } else if (!absent) {
      absent = &warp;
    }
  }
  if (met.empty() ||
      threads != (stopped->barrier_threads > 0 ? stopped->barrier_threads : group.grid.threads)) {
    if (awaiting != warps.end())
      report_fault(*awaiting, *awaiting->awaiting,
                   "a deadlock: this phase of an mbarrier never ends");
    report_fault(*stopped, *stopped->barrier,
                 absent ? fmt::format("a divergent barrier: thread {} {}", absent->first_thread,
                                      absent->barrier ? "waits at another" : "has ended")
                        : "a barrier for other threads than there are");
  }
  for (const int number : met) warps[number].barrier = nullptr;
  if (group.proxy) group.proxy->meet(met);
  return true;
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
    warp.finished_batches = warp.closed_batches;
    warp.has_fenced_registers = false;
  }
  if (group.kernel.is_asynchronous)
    group.proxy = std::make_unique<AsyncProxy>(group.grid.shared_bytes);
  do {
    group.global.start_interval(group.grid.threads);
    group.shared.start_interval();
    for (bool has_moved = true; std::exchange(has_moved, false);) {
      for (Warp& warp : warps) has_moved |= !warp.barrier && run_warp(warp);
    }
  } while (open_barrier(group, warps));
  try {
    if (group.proxy) group.proxy->end_workgroup();
  } catch (const Fault& fault) {
    throw Error(Error::Kind::internal, fmt::format("the simulator found {}\n  in {}, workgroup {}",
                                                   fault.cause, group.kernel.name, group.number));
  }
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
