// Turns the graph of nodes into IR.
#pragma once

#include <span>
#include <unordered_map>

#include "frontend/builder/node.h"

namespace kiln::frontend {

class Emitter {
 public:
  explicit Emitter(ir::Builder& builder) : ir(builder) {}

  // Emits the tensor, after those that it needs. Each is emitted once.
  ir::Val tensor(const NodeRef& root);

  // Takes `value` for the tensor, which is then not emitted.
  void stand_in(const Node& tensor, ir::Val value) { tensors_.emplace(&tensor, value); }

  // Emits `yields` into the open region, in which the first `parameters` have the given values. A
  // scalar that several bodies use is emitted into each.
  ir::Vals body(const Nodes& yields, const Nodes& parameters, std::span<const ir::Val> values);

  // Gives the next ops this location.
  void locate(Place at);

  ir::Builder& ir;

 private:
  ir::Val emit(const Node& node, const ir::Vals& operands);

  // Every node that `tensor` has passed; null for a scalar.
  std::unordered_map<const Node*, ir::Val> tensors_;
  const char* file_name_ = nullptr;  // of `ir.location`
};

}  // namespace kiln::frontend
