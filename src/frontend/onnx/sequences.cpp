// Sequences whose length is known while reading, and optional values that are present or not.
#include <fmt/core.h>

#include "onnx/operators.h"

namespace kiln::onnx {
namespace {

constexpr std::int64_t kMaxItems = 1 << 16;

Values sequence_of(Values items) {
  Value sequence{Tensor()};
  sequence.items = std::make_shared<const Values>(std::move(items));
  return {sequence};
}

// Where input `input` points in a sequence of `count`; by default, at `last`.
std::int64_t position_in(const Node& node, int input, std::int64_t count, std::int64_t last) {
  const std::int64_t given = node.has(input) ? node.constant(input) : last;
  const std::int64_t position = given < 0 ? given + count : given;
  if (position < 0 || position > last)
    fail(fmt::format("a sequence of {} has no position {}", count, given));
  return position;
}

}  // namespace

Values import_sequence(const Node& node) {
  Values items;
  if (node.op == "SequenceEmpty" || node.op == "SequenceConstruct") {
    for (int k = 0; k < node.count(); ++k) items.push_back(node.value(k));
    return sequence_of(items);
  }
  items = node.sequence(0);
  const auto count = std::ssize(items);
  if (node.op == "SequenceLength") return {{fill({}, count, i64), Type::int64}};
  if (node.op == "SequenceAt") return {items[position_in(node, 1, count, count - 1)]};
  if (node.op == "SequenceErase") {
    items.erase(items.begin() + position_in(node, 1, count, count - 1));
  } else {
    items.insert(items.begin() + position_in(node, 2, count, count), node.value(1));
  }
  return sequence_of(items);
}

Values import_split_to_sequence(const Node& node) {
  const Tensor& x = node[0];
  const int axis = node.axis(0, x.rank());
  const Index total = x.size(axis);
  Shape sizes;
  if (node.has(1) && node[1].rank() > 0) {
    sizes = node.sizes(1);
  } else {
    const Index each = node.has(1) ? node.size(1) : 1;
    require(each >= 1, "the size of a part must be positive");
    const std::int64_t count = ((total + each - 1) / each).as_constant().value_or(kMaxItems);
    if (count >= kMaxItems) fail("the number of parts must be static, and under 2^16");
    for (std::int64_t k = 0; k < count; ++k) sizes.push_back(minimum(each, total - each * k));
  }
  Values items;
  for (Tensor part : split_into(x, axis, sizes)) {
    if (!node.has(1) && !node.flag("keepdims", true)) part = ops::squeeze(part, {axis});
    Value& item = items.emplace_back(node.derived(part));
    item.type = node.value(0).type;
    ++item.origin.steps;
  }
  return sequence_of(items);
}

Values import_concat_from_sequence(const Node& node) {
  const int axis = node.integer("axis");
  std::vector<Tensor> parts;
  for (const Value& item : node.sequence(0))
    parts.push_back(node.flag("new_axis") ? ops::unsqueeze(item.tensor, {axis}) : item.tensor);
  const Tensor whole = ops::concat(parts, axis);
  return {{whole, node.sequence(0)[0].type}};
}

Values import_has_element(const Node& node) { return {{fill({}, node.has(0), i1), Type::boolean}}; }

}  // namespace kiln::onnx
