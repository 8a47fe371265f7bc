#include "sim/async_proxy.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace kiln::sim {
namespace {

template <class Clock>
void catch_up(Clock& clock, const Clock& other) {
  for (std::size_t k = 0; k < clock.size(); ++k) clock[k] = std::max(clock[k], other[k]);
}

}  // namespace

AsyncProxy::AsyncProxy(std::int64_t bytes) : units_((bytes + kUnitBytes - 1) / kUnitBytes) {
  for (int warp = 0; warp < kWarps; ++warp) clocks_[warp][warp] = 1;
}

std::span<AsyncProxy::Unit> AsyncProxy::units(Word address, int bytes) {
  const Word first = (address - kSharedStart) / kUnitBytes;
  const Word last = (address - kSharedStart + bytes - 1) / kUnitBytes;
  if (first > last || last >= units_.size())
    throw Fault{fmt::format("an access out of bounds: address {:#x} of shared memory", address)};
  return std::span(units_).subspan(first, last - first + 1);
}

void AsyncProxy::check_written(int warp, const Unit& unit) const {
  if (clocks_[warp][unit.writer] >= unit.written) return;
  throw Fault{
      fmt::format("a missing wait: offset {} of shared memory may not yet have {}",
                  (&unit - units_.data()) * kUnitBytes,
                  unit.writer < kWarps ? "another warp's store" : "the data of a bulk copy")};
}

void AsyncProxy::check_fenced(const Unit& unit) const {
  if (unit.is_fenced) return;
  throw Fault{fmt::format(
      "a missing fence: no fence.proxy.async follows the store to offset {} of shared memory",
      (&unit - units_.data()) * kUnitBytes)};
}

void AsyncProxy::check_free(int warp, const Unit& unit) const {
  if (unit.open_reads == 0 &&
      std::equal(unit.read.begin(), unit.read.end(), clocks_[warp].begin(), std::less_equal()))
    return;
  throw Fault{
      fmt::format("a missing wait: a wgmma or a load may still read offset {} of shared memory",
                  (&unit - units_.data()) * kUnitBytes)};
}

void AsyncProxy::load(int warp, Word address, int bytes) {
  for (Unit& unit : units(address, bytes)) {
    if (unit.writer < kWarps) continue;  // `SharedMemory` orders plain accesses
    check_written(warp, unit);
    unit.read[warp] = clocks_[warp][warp];
  }
}

void AsyncProxy::store(int warp, Word address, int bytes, bool is_finished) {
  for (Unit& unit : units(address, bytes)) {
    if (unit.writer >= kWarps) check_written(warp, unit);
    check_free(warp, unit);
    unit.writer = warp;
    unit.is_fenced = false;
    if (is_finished) unfenced_[warp].push_back(&unit);
  }
}

void AsyncProxy::fence(int warp) {
  for (Unit* unit : std::exchange(unfenced_[warp], {})) {
    if (unit->writer != warp) continue;
    unit->is_fenced = true;
    unit->written = clocks_[warp][warp];
  }
}

void AsyncProxy::meet(std::span<const int> warps) {
  Clock all{};
  for (const int warp : warps) catch_up(all, clocks_[warp]);
  for (const int warp : warps) ++(clocks_[warp] = all)[warp];
}

void AsyncProxy::prepare(int warp, Word signal, int arrivals) {
  units(signal, 8);
  if (signals_.size() == kSignals) throw Fault{"more mbarriers than it can follow"};
  signals_.push_back({signal, arrivals, arrivals, warp, clocks_[warp][warp]});
}

AsyncProxy::Signal& AsyncProxy::find(int warp, Word signal) {
  const auto found = std::ranges::find(signals_, signal, &Signal::address);
  if (found == signals_.end()) throw Fault{"an mbarrier that nothing has initialized"};
  if (clocks_[warp][found->preparer] < found->prepared)
    throw Fault{"a missing barrier: this mbarrier may not yet be initialized"};
  return *found;
}

int AsyncProxy::number_of(const Signal& signal) const {
  return kWarps + static_cast<int>(&signal - signals_.data());
}

void AsyncProxy::end_phase_if_done(Signal& signal) {
  if (signal.missing > 0 || signal.bytes > 0) return;
  if (signal.bytes < 0) throw Fault{"a bulk copy of more bytes than its mbarrier expects"};
  signal.missing = signal.arrivals;
  signal.ended = signal.arrived;
  signal.ended[number_of(signal)] = ++signal.phase;
}

void AsyncProxy::arrive(int warp, Word signal, std::int64_t bytes) {
  Signal& own = find(warp, signal);
  if (own.missing-- == 0) throw Fault{"more arrivals than the phase of an mbarrier takes"};
  own.bytes += bytes;
  catch_up(own.arrived, clocks_[warp]);
  ++clocks_[warp][warp];
  end_phase_if_done(own);
}

bool AsyncProxy::has_left_phase(int warp, Word signal, Word parity) {
  const Signal& own = find(warp, signal);
  if (std::cmp_equal(own.phase % 2, parity)) return false;
  if (clocks_[warp][number_of(own)] < own.phase - 1)
    throw Fault{"a missing wait: an earlier phase of this mbarrier has the same parity"};
  catch_up(clocks_[warp], own.ended);
  return true;
}

void AsyncProxy::copy(int warp, Word address, int bytes, Word signal) {
  Signal& own = find(warp, signal);
  own.copied = own.phase + 1;
  for (Unit& unit : units(address, bytes)) {
    check_free(warp, unit);
    check_fenced(unit);
    check_written(warp, unit);
    unit = {number_of(own), own.copied};
  }
  own.bytes -= bytes;
  end_phase_if_done(own);
}

void AsyncProxy::start_read(int warp, Word address, std::int64_t batch) {
  Unit& unit = units(address, kUnitBytes)[0];
  check_fenced(unit);
  check_written(warp, unit);
  ++unit.open_reads;
  reads_[warp].push_back({batch, &unit});
}

void AsyncProxy::finish_reads(int warp, std::int64_t batches) {
  for (auto& reads = reads_[warp]; !reads.empty() && reads.front().batch < batches;
       reads.pop_front()) {
    --reads.front().unit->open_reads;
    reads.front().unit->read[warp] = clocks_[warp][warp];
  }
}

// The next workgroup gets the same shared memory.
void AsyncProxy::end_workgroup() const {
  for (const Signal& signal : signals_) {
    const auto has_waited = [&](const Clock& clock) {
      return clock[number_of(signal)] >= signal.copied;
    };
    if (std::ranges::none_of(clocks_, has_waited))
      throw Fault{"a missing wait: a bulk copy may outlast its workgroup"};
  }
}

}  // namespace kiln::sim
