// Which loops of a generic, reduce or fold each value in it depends on.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <unordered_map>

#include "ir/ir.h"

namespace kiln::analysis {

class Dependence {
 public:
  explicit Dependence(const ir::Op& nest) {
    for (int position = 0; position < std::ssize(nest.loops); ++position)
      masks_[nest.loops[position]] = bit(position);
    for (const ir::Val carried : nest.body().args) masks_[carried] = ~std::uint64_t{0};
    for (const ir::Region& region : nest.regions) {
      for (const ir::Op* op : region.ops) {
        std::uint64_t used = 0;
        ir::for_each_use(*op, [&](ir::Val value) { used |= mask(value); });
        for (const ir::Val result : op->results) masks_[result] = used;
        // Values inside control flow are taken to depend on all that it uses.
        for (const ir::Region& inner : op->regions) {
          for (const ir::Val value : inner.args) masks_[value] = used;
          ir::walk(inner, [&](const ir::Op& nested) {
            for (const ir::Val result : nested.results) masks_[result] = used;
          });
        }
      }
    }
  }

  bool depends(ir::Val value, int loop) const { return (mask(value) & bit(loop)) != 0; }

  // The position of the last loop that `value` depends on, or -1.
  int innermost(ir::Val value) const { return static_cast<int>(std::bit_width(mask(value))) - 1; }

 private:
  static std::uint64_t bit(int position) { return std::uint64_t{1} << std::min(position, 63); }

  std::uint64_t mask(ir::Val value) const {
    const auto found = masks_.find(value);
    return found == masks_.end() ? 0 : found->second;
  }

  std::unordered_map<ir::Val, std::uint64_t> masks_;
};

}  // namespace kiln::analysis
