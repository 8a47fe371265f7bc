// Counts what a launch asks of memory, one warp-wide instruction at a time.
#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>

#include "kiln/module.h"
#include "sim/kernel.h"

namespace kiln::sim {

class TrafficCounter {
 public:
  explicit TrafficCounter(Profile::Traffic& traffic) : traffic_(traffic) {}

  // Each of `lanes` touches `bytes` at its address. An instruction moves 16 bytes at the most, and
  // no more than the alignment that is known.
  void count(Space space, bool is_store, const Word* addresses, Mask lanes, int bytes,
             int alignment);

 private:
  static constexpr int kSectorBytes = 32;
  static constexpr int kPageSectors = 1024;

  // A sector is cached until this many others have been fetched: 128 KiB.
  static constexpr std::uint32_t kCachedSectors = 4096;

  void count_global(bool is_store, const Word* addresses, Mask lanes, int offset, int bytes);
  void count_shared(const Word* addresses, Mask lanes, int offset, int bytes);

  Profile::Traffic& traffic_;
  std::uint32_t misses_ = kCachedSectors;

  // The value of `misses_` at each sector's last load and, apart from that, at its last store.
  std::unordered_map<Word, std::array<std::uint32_t, kPageSectors>> last_used_;
};

}  // namespace kiln::sim
