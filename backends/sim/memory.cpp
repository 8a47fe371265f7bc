#include "sim/memory.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <limits>

namespace kiln::sim {

Word GlobalMemory::allocate(std::int64_t bytes, std::string_view purpose) {
  constexpr Word kGap = Word{1} << 24;
  runtime::Buffer data(bytes, purpose);
  std::memset(data.data(), 0xcd, bytes);
  // No address is used twice, even on another chip.
  static std::atomic<Word> next_address = Word{1} << 56;
  const Word address = next_address.fetch_add((bytes / kGap + 2) * kGap);
  allocations_[address] = {address, static_cast<Word>(bytes), std::string(purpose),
                           std::move(data)};
  return address;
}

void GlobalMemory::release(Word address) {
  recent_ = nullptr;
  allocations_.erase(address);
}

GlobalMemory::Allocation& GlobalMemory::find(Word address, std::int64_t bytes) {
  const auto holds = [&](const Allocation& allocation) {
    const Word offset = address - allocation.begin;
    return offset <= allocation.size && static_cast<Word>(bytes) <= allocation.size - offset;
  };
  if (recent_ && holds(*recent_)) return *recent_;
  constexpr Word kNear = Word{1} << 22;
  auto next = allocations_.upper_bound(address + kNear);
  if (next != allocations_.begin()) {
    Allocation& nearest = (--next)->second;
    if (holds(nearest)) return *(recent_ = &nearest);
    if (address < nearest.begin + nearest.size + kNear) {
      throw Fault{fmt::format("an access out of bounds: {} bytes at offset {} of {}, which has {}",
                              bytes, static_cast<std::int64_t>(address - nearest.begin),
                              nearest.purpose, nearest.size)};
    }
  }
  throw Fault{fmt::format("an access out of bounds: nothing is allocated at {:#x}", address)};
}

GlobalMemory::Stamp* GlobalMemory::stamps_of(Allocation& allocation, Word address) {
  if (allocation.stamps.empty()) {
    runtime::require_memory(static_cast<std::int64_t>(allocation.size * sizeof(Stamp)),
                            "the simulator");
    allocation.stamps.assign(allocation.size, allocation.all);
  }
  return allocation.stamps.data() + (address - allocation.begin);
}

std::byte* GlobalMemory::for_copy(Word address, std::int64_t bytes, bool is_written) {
  Allocation& allocation = find(address, bytes);
  if (is_written && static_cast<Word>(bytes) == allocation.size) {
    allocation.stamps = std::vector<Stamp>();
    allocation.all = kSettled;
  } else if (is_written) {
    std::fill_n(stamps_of(allocation, address), bytes, kSettled);
  }
  return allocation.data.data() + (address - allocation.begin);
}

void GlobalMemory::start_launch() { launch_start_ = next_stamp_; }

void GlobalMemory::start_workgroup() { workgroup_start_ = next_stamp_; }

void GlobalMemory::start_interval(int threads) {
  // When the stamps run out, races with earlier stores go unseen.
  if (next_stamp_ > std::numeric_limits<Stamp>::max() - threads) {
    for (auto& [address, allocation] : allocations_) {
      for (Stamp& stamp : allocation.stamps) stamp = std::min(stamp, kSettled);
    }
    launch_start_ = workgroup_start_ = next_stamp_ = kSettled + 1;
  }
  interval_start_ = next_stamp_;
  next_stamp_ += threads;
}

bool GlobalMemory::is_concurrent(Stamp stamp, int thread) const {
  return stamp >= interval_start_ ? stamp != interval_start_ + thread
                                  : stamp >= launch_start_ && stamp < workgroup_start_;
}

void GlobalMemory::report_race(const Allocation& allocation, Word address, Stamp stamp) const {
  throw Fault{fmt::format(
      "a race on offset {} of {}: {}", address - allocation.begin, allocation.purpose,
      stamp < workgroup_start_
          ? "another workgroup wrote it"
          : fmt::format("thread {} wrote it, with no barrier since", stamp - interval_start_))};
}

const std::byte* GlobalMemory::load(Word address, int bytes, int thread) {
  Allocation& allocation = find(address, bytes);
  const Word offset = address - allocation.begin;
  if (!allocation.stamps.empty() || allocation.all != kSettled) {
    const Stamp* stamps = stamps_of(allocation, address);
    for (int k = 0; k < bytes; ++k) {
      if (stamps[k] == kUnwritten) {
        throw Fault{fmt::format("a read of unwritten memory: offset {} of {}", offset + k,
                                allocation.purpose)};
      }
      if (is_concurrent(stamps[k], thread)) report_race(allocation, address + k, stamps[k]);
    }
  }
  return allocation.data.data() + offset;
}

void GlobalMemory::store(Word address, const std::byte* value, int bytes, int thread) {
  Allocation& allocation = find(address, bytes);
  Stamp* stamps = stamps_of(allocation, address);
  std::byte* data = allocation.data.data() + (address - allocation.begin);
  const Stamp own = interval_start_ + thread;
  for (int k = 0; k < bytes; ++k) {
    if (is_concurrent(stamps[k], thread) && data[k] != value[k])
      report_race(allocation, address + k, stamps[k]);
    stamps[k] = own;
  }
  std::memcpy(data, value, bytes);
}

void SharedMemory::start_workgroup() {
  writers_.assign(data_.size(), kUnwritten);
  readers_.assign(data_.size(), kNobody);
  touched_end_ = 0;
}

void SharedMemory::start_interval() {
  User* __restrict writers = writers_.data();
  User* __restrict readers = readers_.data();
  for (Word at = touched_begin_, end = touched_end_; at < end; ++at) {
    writers[at] = writers[at] >= 0 || writers[at] == kSeveral ? kNobody : writers[at];
    readers[at] = kNobody;
  }
  touched_begin_ = data_.size();
  touched_end_ = 0;
}

Word SharedMemory::touch(Word address, int bytes) {
  const Word offset = address - kSharedStart;
  if (offset > data_.size() || offset + bytes > data_.size()) {
    throw Fault{
        fmt::format("an access out of bounds: {} bytes at offset {} of shared memory, which has {}",
                    bytes, static_cast<std::int32_t>(offset), data_.size())};
  }
  touched_begin_ = std::min(touched_begin_, offset);
  touched_end_ = std::max(touched_end_, offset + bytes);
  return offset;
}

void SharedMemory::report(Word offset, User user, const char* deed) {
  const std::string place = fmt::format("offset {} of shared memory", offset);
  if (user == kUnwritten) throw Fault{"a read of unwritten memory: " + place};
  if (user == kCopying) throw Fault{"a missing wait: a copy to " + place + " may be unfinished"};
  throw Fault{fmt::format("a race on {}: {} {} it, with no barrier since", place,
                          user == kSeveral ? "other threads" : fmt::format("thread {}", user),
                          deed)};
}

const std::byte* SharedMemory::load(Word address, int bytes, int thread) {
  const Word offset = touch(address, bytes);
  const User* __restrict writers = &writers_[offset];
  User* __restrict readers = &readers_[offset];
  const auto own = static_cast<User>(thread);
  const auto is_other = [&](User user) { return user != kNobody && (user != own || own < 0); };
  for (int k = 0; k < bytes; ++k) {
    if (is_other(writers[k])) report(offset + k, writers[k], "wrote");
    readers[k] = is_other(readers[k]) ? kSeveral : own;
  }
  return &data_[offset];
}

void SharedMemory::store(Word address, const std::byte* value, int bytes, int thread) {
  const Word offset = touch(address, bytes);
  User* __restrict writers = &writers_[offset];
  const User* readers = &readers_[offset];
  std::byte* data = &data_[offset];
  for (int k = 0; k < bytes; ++k) {
    if (readers[k] != kNobody && readers[k] != thread) report(offset + k, readers[k], "read");
    const User writer = writers[k];
    const bool is_alone = writer == kNobody || writer == kUnwritten || writer == thread;
    if (!is_alone && (writer == kCopying || data[k] != value[k]))
      report(offset + k, writer, "wrote");
    writers[k] = is_alone ? static_cast<User>(thread) : kSeveral;
  }
  std::memcpy(data, value, bytes);
}

std::byte* SharedMemory::for_bulk_copy(Word address, int bytes) {
  const Word offset = touch(address, bytes);
  std::fill_n(&writers_[offset], bytes, kNobody);
  return &data_[offset];
}

void SharedMemory::start_copy(Word address, const std::byte* value, int bytes, int thread) {
  store(address, value, bytes, thread);
  std::fill_n(&writers_[address - kSharedStart], bytes, kCopying);
}

void SharedMemory::finish_copy(Word address, int bytes, int thread) {
  std::fill_n(&writers_[touch(address, bytes)], bytes, static_cast<User>(thread));
}

}  // namespace kiln::sim
