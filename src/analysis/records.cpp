#include "analysis/records.h"

#include <algorithm>

#include "analysis/cost.h"

namespace kiln::analysis {

using namespace ir;

constexpr double kFewestSharedReads = 64;  // they repay a tile of only one vector

double record_sharers(const AccessPattern& pattern, const Access& access, int lane, int lanes) {
  const Op& nest = pattern.nest();
  const auto is_tiled = [&](int loop) { return std::ranges::count(nest.axes, loop) > 0; };
  // Nothing is hoisted out of a tile that may have an edge, or out of a loop over the record.
  const auto length = product(Shape(pattern.extents().begin() + nest.rank, pattern.extents().end()))
                          .as_constant()
                          .value_or(kMaxDimension);
  if (!access.read || !access.in_body || !access.unproven.empty() || !is_tiled(lane) ||
      mod(pattern.extent(lane), lanes) != 0 || length < 2 || length > kMostUnrolled ||
      pattern.stride(access, lane) != Expr(length))
    return 1;
  double sharers = 1;
  for (int loop = 0; loop < nest.rank; ++loop) {
    if (!is_tiled(loop) && pattern.stride(access, loop) == Expr(0))
      sharers *= estimate(pattern.extent(loop));
  }
  return sharers * static_cast<double>(length) >= kFewestSharedReads ? sharers : 1;
}

}  // namespace kiln::analysis
