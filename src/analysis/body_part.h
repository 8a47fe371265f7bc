// One computation from the body of a nest, such as an operand or a score, with all that it needs.
#pragma once

#include "ir/ir.h"

namespace kiln::analysis {

struct BodyPart {
  BodyPart() = default;
  BodyPart(const ir::Region& body, ir::Val value) : region(ir::backward_slice(body, value)) {}

  ir::Val value() const { return region.yields[0]; }
  bool uses(ir::Val loop) const;

  // Its read of the largest tensor, or null.
  const ir::Op* largest_read() const;

  // Whether steps of `loop` lead along that tensor's last axis.
  bool runs_along(ir::Val loop) const;

  // Whether a subscript of that tensor slides, as `2 * row + step` does in a convolution.
  bool has_window(const ir::Op& nest) const;

  ir::Region region;
};

// The last subscript of `read` that is not 0.
ir::Expr last_subscript(const ir::Op& read);

// In all the regions of `op`, at any depth.
std::vector<const ir::Op*> reads_of(const ir::Op& op);

}  // namespace kiln::analysis
