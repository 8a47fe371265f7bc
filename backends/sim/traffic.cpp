#include "sim/traffic.h"

#include <algorithm>
#include <bit>

namespace kiln::sim {
namespace {

// The different units of `unit` bytes in which the lanes' accesses start, in order.
llvm::SmallVector<Word, kMaxLanes> distinct_units(const Word* addresses, Mask lanes, int offset,
                                                  int unit) {
  llvm::SmallVector<Word, kMaxLanes> units;
  const int shift = std::countr_zero(static_cast<unsigned>(unit));
  for (; lanes != 0; lanes &= lanes - 1)
    units.push_back((addresses[std::countr_zero(lanes)] + offset) >> shift);
  if (!std::ranges::is_sorted(units)) std::ranges::sort(units);
  units.erase(std::unique(units.begin(), units.end()), units.end());
  return units;
}

}  // namespace

void TrafficCounter::count(Space space, bool is_store, const Word* addresses, Mask lanes, int bytes,
                           int alignment) {
  for (int offset = 0, piece = std::min(alignment, 16); offset < bytes; offset += piece) {
    while (piece > bytes - offset) piece /= 2;
    if (space == Space::global) count_global(is_store, addresses, lanes, offset, piece);
    if (space == Space::shared) count_shared(addresses, lanes, offset, piece);
  }
}

void TrafficCounter::count_global(bool is_store, const Word* addresses, Mask lanes, int offset,
                                  int bytes) {
  traffic_.requested_bytes += std::ssize(distinct_units(addresses, lanes, offset, bytes)) * bytes;
  for (const Word sector : distinct_units(addresses, lanes, offset, kSectorBytes)) {
    traffic_.transaction_bytes += kSectorBytes;
    std::uint32_t& used =
        last_used_[sector / kPageSectors * 2 + (is_store ? 1 : 0)][sector % kPageSectors];
    if (misses_ - used >= kCachedSectors) {
      traffic_.uncached_bytes += kSectorBytes;
      ++misses_;
    }
    used = misses_;
  }
}

// 32 banks of 4 bytes serve, in each cycle, as many neighbouring lanes as ask for 128 bytes. Lanes
// that want the same word share it.
void TrafficCounter::count_shared(const Word* addresses, Mask lanes, int offset, int bytes) {
  const int unit = std::max(bytes, 4);
  const int together = 128 / unit;
  for (int first = 0; first < kMaxLanes; first += together) {
    const Mask served = lanes & low_bits(together) << first;
    if (served == 0) continue;
    std::array<int, 32> demands{};
    for (const Word at : distinct_units(addresses, served, offset, unit)) ++demands[at % together];
    ++traffic_.shared_accesses;
    traffic_.bank_conflicts += std::ranges::max(demands) - 1;
  }
}

}  // namespace kiln::sim
