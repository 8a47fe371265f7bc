// Which tiles of a kernel can share their memory, and how much each needs.
#pragma once

#include <optional>
#include <unordered_map>

#include "ir/ir.h"

namespace kiln::cpu {

// A bound on an extent, over symbols alone. What the extent subtracts must not be negative.
std::optional<ir::Expr> capacity(const ir::Expr& extent);

class TileUses {
 public:
  explicit TileUses(const ir::Op& kernel);

  // The `contract` that has `tile`, or a slice of it, as operand `position`; or null.
  const ir::Op* contract_of(ir::Val tile, int position) const;

  // Whether nothing needs `tile` after `op`, not even in a later iteration.
  bool ends_at(ir::Val tile, const ir::Op& op) const;

  // A tile that `nest` reads at its own point for the last time, so that `op` can overwrite it; or
  // null. One that a loop carries comes first, as it then needs no copy.
  ir::Val overwritten_by(const ir::Op& op, const ir::Op& nest) const;

  // The reduction that comes right after `generic`, in the same loops; or null.
  const ir::Op* reduction_after(const ir::Op& generic) const;

 private:
  struct Uses {
    int depth = 0;  // in loops, of its definition
    const ir::Op* last = nullptr;
    const ir::Op* contracts[3] = {};
  };

  void visit(const ir::Region& region, int depth);

  std::unordered_map<ir::Val, Uses> uses_;
  std::unordered_map<const ir::Op*, int> depths_;
  std::unordered_map<const ir::Op*, const ir::Op*> reductions_;
};

}  // namespace kiln::cpu
