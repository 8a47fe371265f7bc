#include "passes/prefetching.h"

#include "passes/cost.h"

namespace kiln::passes {
namespace {

using namespace ir;

constexpr double kFewestPrefetchedPoints = 1 << 18;  // fewer are likely to be in a cache already
constexpr std::int64_t kElementsAhead = 512;
constexpr std::int64_t kNarrowStrip = 512;
constexpr std::int64_t kShortTile = 2048;  // points, which are done before the memory has answered

bool is_large(const Nest& nest) { return points(nest.stages[0]->op()) >= kFewestPrefetchedPoints; }

// While a later nest works on rows that are in the cache, memory would otherwise stand idle.
bool prefetch_in_later_pass(Schedule& schedule) {
  const int shared = schedule.shared_count();
  const Nest* first = nullptr;
  Nest* busiest = nullptr;
  int most = 0;
  for (Nest& nest : schedule.nests) {
    const Stage& stage = *nest.stages[0];
    if (shared == 0 || nest.lane < shared - 1 || std::ssize(stage.loops) != shared + 1) continue;
    if (!first) {
      first = &nest;
      continue;
    }
    int work = 0;
    for (const Stage* member : nest.stages) work += cost(member->op().body());
    if (stage.extent(shared) == first->stages[0]->extent(shared) && work > most) {
      most = work;
      busiest = &nest;
    }
  }
  if (!busiest || !is_large(*first)) return false;
  const Expr tile_points = schedule.tile.back() * first->stages[0]->extent(shared);
  busiest->tiles_prefetched = range(tile_points).high < kShortTile ? 2 : 1;
  return true;
}

}  // namespace

void choose_prefetching(Schedule& schedule) {
  // The processor's own prefetching follows neither a transposed tile nor a narrow strip.
  if (!schedule.transposed_reads.empty()) {
    schedule.nests.back().tiles_prefetched = is_large(schedule.nests[0]) ? 2 : 0;
    return;
  }
  const bool has_rows_early = prefetch_in_later_pass(schedule);
  for (Nest& nest : schedule.nests) {
    if (nest.lane < 0 || !is_large(nest)) continue;
    const Stage& first = *nest.stages[0];
    const int last = static_cast<int>(first.loops.size()) - 1;
    const Expr& width =
        nest.lane < schedule.shared_count() ? schedule.tile[nest.lane] : first.extent(nest.lane);
    if (nest.reduction_block > 0 && range(width).high <= kNarrowStrip) {
      nest.steps_prefetched = 2 * nest.reduction_block;
    } else if (nest.lane == last && !has_rows_early && &nest == schedule.nests.data()) {
      // It does follow a plain run, but not far enough ahead when the memory is busy.
      nest.steps_prefetched = kElementsAhead;
    }
  }
}

}  // namespace kiln::passes
