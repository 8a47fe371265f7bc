#include "frontend/builder/emitter.h"

#include <utility>

namespace kiln::frontend {
namespace {

// Visits the nodes under `root` that are not done, operands first. A visit makes its node done.
template <class IsDone, class Visit>
void post_order(const Node& root, const IsDone& is_done, const Visit& visit) {
  if (is_done(root)) return;
  std::vector<std::pair<const Node*, std::size_t>> path{{&root, 0}};
  while (!path.empty()) {
    auto& [node, next] = path.back();
    if (next == node->operands.size()) {
      visit(*node);
      path.pop_back();
    } else if (const Node& operand = *node->operands[next++]; !is_done(operand)) {
      path.emplace_back(&operand, 0);
    }
  }
}

}  // namespace

ir::Val Emitter::tensor(const NodeRef& root) {
  post_order(
      *root, [&](const Node& node) { return tensors_.contains(&node); },
      [&](const Node& node) {
        ir.tensor_depth = node.block ? node.block->depth : 0;
        tensors_.emplace(&node, node.kind == Kind::tensor ? emit(node, {}) : nullptr);
      });
  return tensors_.at(root.get());
}

ir::Vals Emitter::body(const Nodes& yields, const Nodes& parameters,
                       std::span<const ir::Val> values) {
  std::unordered_map<const Node*, ir::Val> scalars;
  for (std::size_t k = 0; k < values.size(); ++k) scalars.emplace(parameters[k].get(), values[k]);
  const auto values_of = [&](const Nodes& nodes) {
    ir::Vals result;
    for (const NodeRef& node : nodes)
      result.push_back((node->kind == Kind::tensor ? tensors_ : scalars).at(node.get()));
    return result;
  };
  for (const NodeRef& yield : yields) {
    post_order(
        *yield,
        [&](const Node& node) { return node.kind == Kind::tensor || scalars.contains(&node); },
        [&](const Node& node) { scalars.emplace(&node, emit(node, values_of(node.operands))); });
  }
  return values_of(yields);
}

void Emitter::locate(Place at) {
  if (std::exchange(file_name_, at.file) != at.file) ir.location = location_of(at);
  ir.location.line = at.line;
  ir.location.column = at.column;
}

ir::Val Emitter::emit(const Node& node, const ir::Vals& operands) {
  locate(node.at);
  try {
    return node.emit(*this, operands);
  } catch (const Error& error) {
    if (error.location().line != 0) throw;
    throw Error(error.kind(), error.what(), ir.location.source());
  }
}

}  // namespace kiln::frontend
