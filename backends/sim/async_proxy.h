// Orders what TMA and wgmma do to shared memory, among themselves and against plain accesses. Each
// warp and each mbarrier has a vector clock, so no fault depends on the order in which warps run.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "sim/kernel.h"

namespace kiln::sim {

class AsyncProxy {
 public:
  static constexpr int kUnitBytes = 16;

  explicit AsyncProxy(std::int64_t bytes);

  // ---- Plain accesses, and barriers ----

  void load(int warp, Word address, int bytes);
  void store(int warp, Word address, int bytes, bool is_finished = true);
  void fence(int warp);  // fence.proxy.async
  void meet(std::span<const int> warps);

  // ---- mbarriers ----

  void prepare(int warp, Word signal, int arrivals);
  void arrive(int warp, Word signal, std::int64_t bytes);
  bool has_left_phase(int warp, Word signal, Word parity);

  // ---- TMA, and wgmma, whose reads last until their batch is finished ----

  void copy(int warp, Word address, int bytes, Word signal);
  void start_read(int warp, Word address, std::int64_t batch);  // of one unit
  void finish_reads(int warp, std::int64_t batches);
  void end_workgroup() const;

 private:
  static constexpr int kWarps = 32;
  static constexpr int kSignals = 32;
  using Time = std::int32_t;
  using Clock = std::array<Time, kWarps + kSignals>;

  struct Signal {
    Word address;
    int arrivals;
    int missing;
    int preparer;
    Time prepared;
    std::int64_t bytes = 0;
    Time phase = 0;
    Time copied = 0;  // the phase that follows its latest copy
    Clock arrived = {};
    Clock ended = {};  // with the last phase
  };

  struct Unit {
    int writer = 0;  // a warp, or after those the mbarrier of a copy
    Time written = 0;
    bool is_fenced = true;
    int open_reads = 0;
    std::array<Time, kWarps> read = {};
  };

  struct Read {
    std::int64_t batch;
    Unit* unit;
  };

  std::span<Unit> units(Word address, int bytes);
  Signal& find(int warp, Word signal);
  int number_of(const Signal& signal) const;  // in a clock
  void end_phase_if_done(Signal& signal);
  void check_written(int warp, const Unit& unit) const;
  void check_fenced(const Unit& unit) const;
  void check_free(int warp, const Unit& unit) const;

  std::vector<Unit> units_;
  std::vector<Signal> signals_;
  std::array<Clock, kWarps> clocks_ = {};
  std::array<std::vector<Unit*>, kWarps> unfenced_;
  std::array<std::deque<Read>, kWarps> reads_;
};

}  // namespace kiln::sim
