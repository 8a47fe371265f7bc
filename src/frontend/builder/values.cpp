// The members of Index, Scalar and Tensor.
#include "frontend/builder/axes.h"
#include "frontend/builder/emitter.h"
#include "frontend/builder/nest.h"

namespace kiln {

using namespace frontend;

namespace {

// A node of its own, so that arithmetic on it wraps like that of any other scalar.
NodeRef as_scalar(const NodeRef& index) {
  if (!index) return nullptr;  // the error comes, with a location, where it is used
  auto scalar = std::make_shared<Node>();
  scalar->at = index->at;
  scalar->draft = index->draft;
  scalar->scope = index->scope;
  scalar->block = index->block;
  scalar->operands = {index};
  scalar->emit = [](Emitter&, const ir::Vals& operands) { return operands[0]; };
  return scalar;
}

NodeRef constant_index(const Operand& constant) {
  const Call call("index", constant.at);
  return make_size(number_as(constant, i64).as_signed(), nullptr);
}

Nodes subscript_nodes(const std::vector<Operand>& subscripts) {
  Nodes nodes;
  for (const Operand& subscript : subscripts) {
    const bool is_number = subscript.kind != Operand::Kind::handle;
    nodes.push_back(is_number ? make_size(number_as(subscript, i64).as_signed(), nullptr)
                              : node_of(subscript));
    if (nodes.back()->kind == Kind::tensor) fail("a subscript must be a scalar, but is a tensor");
  }
  return nodes;
}

}  // namespace

Scalar::Scalar(const Index& index) : Value(as_scalar(Operand(index).node)) {}

DType Scalar::type(Caller at) const {
  const Call call("type", at);
  return node_of(*this)->type;
}

Index::Index(const Operand& constant) : Value(constant_index(constant)) {}

std::optional<std::int64_t> Index::as_constant(Caller at) const {
  const Call call("as_constant", at);
  const NodeRef node = node_of(*this);
  return node->size ? node->size->as_constant() : std::nullopt;
}

DType Tensor::type(Caller at) const {
  const Call call("type", at);
  return node_of(*this)->type;
}

int Tensor::rank(Caller at) const {
  const Call call("rank", at);
  return static_cast<int>(node_of(*this)->shape.size());
}

Shape Tensor::shape(Caller at) const {
  const Call call("shape", at);
  const NodeRef node = node_of(*this);
  return {node->shape.begin(), node->shape.end()};
}

Index Tensor::size(int axis, Caller at) const {
  const Call call("size", at);
  return Index(node_of(*this)->shape[resolve_axis(axis, rank())]);
}

Scalar Tensor::operator()(std::span<const Index> subscripts, Caller at) const {
  return read({subscripts.begin(), subscripts.end()}, at);
}

Scalar Tensor::operator()(std::span<const Scalar> subscripts, Caller at) const {
  return read({subscripts.begin(), subscripts.end()}, at);
}

Scalar Tensor::read(const std::vector<Operand>& subscripts, Caller at) const {
  const Call call("()", at);
  return Scalar(make_read(node_of(*this), subscript_nodes(subscripts)));
}

Scalar Tensor::at_or(const std::vector<Operand>& subscripts, const Operand& fill) const {
  const Call call("at_or", fill.at);
  const NodeRef value = node_as(fill, type());
  if (value->kind == Kind::tensor) fail("the fill value must be a number or a scalar");
  return Scalar(make_read_or(node_of(*this), subscript_nodes(subscripts), value));
}

}  // namespace kiln
