// Short records, one in each lane, that stay in registers while a loop passes over something else.
#pragma once

#include "analysis/access.h"

namespace kiln::analysis {

// How many iterations share each vector of `access`, if a tile is a single vector along `lane`. As
// in the distances from points to centres, those are of a loop that the group does not tile. It is
// 1 where such a tile would not pay.
double record_sharers(const AccessPattern& pattern, const Access& access, int lane, int lanes);

}  // namespace kiln::analysis
