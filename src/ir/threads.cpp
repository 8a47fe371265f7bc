#include "ir/threads.h"

namespace kiln::ir {

BulkCopy::BulkCopy(const Op& op)
    : from(op.operands[1]),
      to_offset(op.indices[0]),
      signal(op.indices[1]),
      from_offset(op.indices[2]),
      box(op.axes),
      coordinates(std::span(op.indices).subspan(3, box.size())),
      sizes(std::span(op.indices).subspan(3 + box.size(), box.size())),
      strides(std::span(op.indices).last(box.size())) {}

bool BulkCopy::has_same_view(const BulkCopy& other) const {
  return from == other.from && from_offset == other.from_offset &&
         std::ranges::equal(box, other.box) && std::ranges::equal(sizes, other.sizes) &&
         std::ranges::equal(strides, other.strides);
}

std::vector<BulkCopy> views_of(const Op& kernel) {
  std::vector<BulkCopy> views;
  const Op* producer = producer_of(kernel);
  if (!producer) return views;
  walk(producer->body(), [&](const Op& op) {
    if (op.code != Opcode::bulk_copy) return;
    const BulkCopy copy(op);
    if (std::ranges::none_of(views, std::bind_front(&BulkCopy::has_same_view, copy)))
      views.push_back(copy);
  });
  return views;
}

const Op* producer_of(const Op& kernel) {
  const auto found = std::ranges::find(kernel.body().ops, Opcode::producer, &Op::code);
  return found == kernel.body().ops.end() ? nullptr : *found;
}

int launched_threads(const Op& kernel) {
  return static_cast<int>(kernel.loops[1]->end.constant_term()) +
         (producer_of(kernel) ? kWarpgroup : 0);
}

int signal_bytes(const Op& kernel) {
  const Op* producer = producer_of(kernel);
  return producer ? static_cast<int>((producer->axes.size() + 7) / 8 * 64) : 0;
}

}  // namespace kiln::ir
