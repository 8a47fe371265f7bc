// What the loops of a nest look like, and how they may be arranged. The tile and the choices inside
// each nest both start from this.
#pragma once

#include <cstdint>
#include <optional>
#include <set>

#include "cpu/choose/nest_cost.h"

namespace kiln::cpu {

// The iterations of `stage` for one position along the shared dimensions.
ir::Expr own_points(const passes::Stage& stage, int shared);

// Whether the stage's lanes read different rows, along which its last loop runs. The windows of a
// filter are such rows, but they overlap.
bool walks_rows(const passes::Stage& stage, bool may_overlap = true);

// The shared dimension that holds the heaviest stage's lanes, or -1.
int shared_lane(const passes::ScheduledGroup& schedule);

bool has_parallel_lanes(const passes::Nest& nest);

// In a block product, the dimension along which the lanes' operands stay the same. Or else -1.
int rows_of_blocks(const passes::ScheduledGroup& schedule, const passes::Nest& nest);

passes::Range legal_unrolling(const passes::ScheduledGroup& schedule, const passes::Nest& nest,
                              int position);

std::set<std::int64_t> possible_cuts(const passes::ScheduledGroup& schedule,
                                     const passes::Nest& nest);
bool repays_cuts(const passes::Nest& nest, const std::set<std::int64_t>& cuts);

std::optional<analysis::Span> interior_of(const passes::Nest& nest);

// Until there is a tile, it is taken to have the whole vector loop, and a few rows.
Arrangement cheapest_loops(const passes::ScheduledGroup& schedule, const passes::Nest& nest,
                           const Target& target);

}  // namespace kiln::cpu
