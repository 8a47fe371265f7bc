// Global and shared memory, which remember who has touched each byte. A bad access throws a
// `Fault`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/memory.h"
#include "sim/kernel.h"

namespace kiln::sim {

// Its addresses mean nothing on the host, and lie far apart.
class GlobalMemory {
 public:
  Word allocate(std::int64_t bytes, std::string_view purpose);
  void release(Word address);

  // For copies, which are ordered with all else.
  std::byte* for_copy(Word address, std::int64_t bytes, bool is_written);

  // Workgroups run one after another, each as intervals between barriers.
  void start_launch();
  void start_workgroup();
  void start_interval(int threads);

  const std::byte* load(Word address, int bytes, int thread);
  void store(Word address, const std::byte* value, int bytes, int thread);

 private:
  // When a byte was written, and by whom: the interval's first stamp plus the thread's number.
  using Stamp = std::uint32_t;
  static constexpr Stamp kUnwritten = 0;
  static constexpr Stamp kSettled = 1;  // by a copy

  struct Allocation {
    Word begin = 0;
    Word size = 0;
    std::string purpose;
    runtime::Buffer data;
    std::vector<Stamp> stamps;  // none while every byte has the stamp `all`
    Stamp all = kUnwritten;
  };

  Allocation& find(Word address, std::int64_t bytes);
  static Stamp* stamps_of(Allocation& allocation, Word address);
  bool is_concurrent(Stamp stamp, int thread) const;
  [[noreturn]] void report_race(const Allocation& allocation, Word address, Stamp stamp) const;

  std::map<Word, Allocation> allocations_;
  Allocation* recent_ = nullptr;
  Stamp next_stamp_ = kSettled + 1;
  Stamp launch_start_ = 0;
  Stamp workgroup_start_ = 0;
  Stamp interval_start_ = 0;
};

class SharedMemory {
 public:
  // As the thread of a load, one that may follow no store but those before the last barrier.
  static constexpr int kWholeWarp = -4;

  explicit SharedMemory(std::int64_t bytes) : data_(bytes) {}

  void start_workgroup();
  void start_interval();

  const std::byte* load(Word address, int bytes, int thread);
  void store(Word address, const std::byte* value, int bytes, int thread);

  // For TMA and wgmma, which `AsyncProxy` checks.
  std::byte* for_bulk_copy(Word address, int bytes);
  const std::byte* at(Word address) const { return &data_[address - kSharedStart]; }

  // Between these two, nothing may touch the bytes.
  void start_copy(Word address, const std::byte* value, int bytes, int thread);
  void finish_copy(Word address, int bytes, int thread);

 private:
  // Who has written or read a byte since the last barrier: a thread's number, or one of these.
  using User = std::int16_t;
  static constexpr User kNobody = -1;
  static constexpr User kUnwritten = -2;
  static constexpr User kCopying = -3;
  static constexpr User kSeveral = kWholeWarp;

  Word touch(Word address, int bytes);  // gives the offset
  [[noreturn]] static void report(Word offset, User user, const char* deed);

  std::vector<std::byte> data_;
  std::vector<User> writers_;
  std::vector<User> readers_;
  Word touched_begin_ = 0;  // since the last barrier
  Word touched_end_ = 0;
};

}  // namespace kiln::sim
