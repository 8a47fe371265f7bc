// The loops of a tensor op, while its body is being built.
#pragma once

#include <functional>
#include <memory>

#include "frontend/builder/node.h"

namespace kiln::frontend {

class Nest {
 public:
  explicit Nest(Nodes shape, Nodes reduced = {});
  Nest(const Nest&) = delete;
  Nest& operator=(const Nest&) = delete;
  ~Nest() { scope_->is_open = false; }

  // The loop indices, for a lambda that takes `wanted` of them or, if negative, any number.
  std::vector<Index> indices(int wanted) const;

  // Adds a scalar that a fold or a scan carries, or the old element in a scatter.
  NodeRef carry(DType type);

  // The element of `value`, broadcast to the result's shape, at the result's position.
  NodeRef element_of(const NodeRef& value) const;

  NodeRef generic(const NodeRef& element) const;
  NodeRef reduce(ir::Opcode combiner, const NodeRef& initial, const NodeRef& element) const;
  std::vector<Tensor> fold(const Nodes& initial, const Nodes& next) const;
  // The one reduced loop takes these bounds instead of its extent.
  NodeRef fold_between(const NodeRef& begin, const NodeRef& end, const NodeRef& initial,
                       const NodeRef& next) const;
  NodeRef attention(const NodeRef& score, const NodeRef& value) const;

  // The one reduced loop becomes this axis of the results.
  std::vector<Tensor> scan(int axis, const Nodes& initial, const Nodes& next) const;
  NodeRef scatter(const NodeRef& tensor, const Nodes& subscripts, const NodeRef& element,
                  bool is_checked, bool is_unique = false) const;

 private:
  NodeRef add_parameter(Kind kind, DType type);
  std::shared_ptr<Node> make_tensor(DType type, Nodes yields, Emit emit) const;

  Nodes shape_;
  Nodes reduced_;
  Nodes parameters_;  // the loops, then the carried scalars
  std::shared_ptr<Scope> scope_ = std::make_shared<Scope>();
};

NodeRef make_read(const NodeRef& tensor, const Nodes& subscripts);
NodeRef make_read_or(const NodeRef& tensor, const Nodes& subscripts, const NodeRef& fill);

// `compute` on the elements of `operands`: one scalar if none is a tensor, and otherwise a tensor
// of their broadcast shape.
NodeRef map_elements(const Nodes& operands, const std::function<NodeRef(Nodes)>& compute);

}  // namespace kiln::frontend
