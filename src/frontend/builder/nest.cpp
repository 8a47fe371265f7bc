#include "frontend/builder/nest.h"

#include <fmt/core.h>

#include <algorithm>

#include "frontend/builder/emitter.h"
#include "ir/bounds.h"
#include "ir/combiner.h"
#include "ir/fold.h"

namespace kiln::frontend {
namespace {

using Loops = std::span<const ir::Val>;

bool is_one(const NodeRef& size) { return *size->size == 1; }

// A 1 does, and so does min(1, N), which is how long the first element of a dynamic axis is.
bool stretches(const NodeRef& size) { return ir::range(*size->size).high == 1; }

template <class T>
std::vector<T> concatenate(std::vector<T> first, std::span<const T> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Takes the size that says most on each axis. Whether the others agree is checked when reading.
Nodes broadcast_shape(const Nodes& operands) {
  Nodes shape;
  for (const NodeRef& operand : operands) {
    const Nodes& other = operand->shape;
    if (other.size() > shape.size())
      shape.insert(shape.begin(), other.begin(), other.end() - std::ssize(shape));
    auto size = shape.end() - std::ssize(other);
    for (const NodeRef& candidate : other) {
      const auto says = [](const NodeRef& x) {
        return is_one(x) ? 0 : stretches(x) ? 1 : x->size->as_constant() ? 3 : 2;
      };
      if (says(candidate) > says(*size)) *size = candidate;
      ++size;
    }
  }
  return shape;
}

// A tensor for each result of the op behind `first`, which has the types of `yields`.
std::vector<Tensor> all_results(const NodeRef& first, const Nodes& yields) {
  std::vector<Tensor> results;
  for (std::size_t k = 0; k < yields.size(); ++k) {
    const auto result = make_node(
        Kind::tensor, yields[k]->type, {first},
        [first, k](Emitter& out, const ir::Vals&) { return out.tensor(first)->def->results[k]; });
    result->shape = first->shape;
    results.emplace_back(result);
  }
  return results;
}

void check_subscripts(const NodeRef& tensor, const Nodes& subscripts) {
  if (subscripts.size() != tensor->shape.size()) {
    fail(fmt::format("a tensor of shape {} takes {} subscripts, but got {}",
                     describe_shape(tensor->shape), tensor->shape.size(), subscripts.size()));
  }
  for (const NodeRef& subscript : subscripts) {
    if (is_float(subscript->type) || subscript->type == i1)
      fail(fmt::format("a subscript must be an integer, but got {}", name_of(subscript->type)));
  }
}

ir::Vals as_i64(ir::Builder& builder, Loops integers) {
  ir::Vals wide;
  for (const ir::Val value : integers)
    wide.push_back(value->element() == i64 ? value : builder.convert(ir::Opcode::sext, value, i64));
  return wide;
}

}  // namespace

Nest::Nest(Nodes shape, Nodes reduced) : shape_(std::move(shape)), reduced_(std::move(reduced)) {
  while (parameters_.size() < shape_.size() + reduced_.size()) add_parameter(Kind::index, i64);
}

NodeRef Nest::add_parameter(Kind kind, DType type) {
  auto parameter = make_node(kind, type, {}, {});
  parameter->scope = scope_;
  return parameters_.emplace_back(std::move(parameter));
}

NodeRef Nest::carry(DType type) { return add_parameter(Kind::scalar, type); }

std::vector<Index> Nest::indices(int wanted) const {
  const auto count = std::ssize(shape_) + std::ssize(reduced_);
  if (wanted >= 0 && wanted != count) {
    fail(fmt::format("the lambda must take one Index for each of the {} loops, but takes {}", count,
                     wanted));
  }
  return {parameters_.begin(), parameters_.begin() + count};
}

NodeRef Nest::element_of(const NodeRef& value) const {
  check_scope(*value, nullptr);
  if (value->kind != Kind::tensor) return value;
  const auto problem = [&] {
    return fmt::format("the shape {} must broadcast to {}", describe_shape(value->shape),
                       describe_shape(shape_));
  };
  if (value->shape.size() > shape_.size()) fail(problem());
  Nodes subscripts;
  std::size_t axis = shape_.size() - value->shape.size();
  for (const NodeRef& size : value->shape) {
    const bool is_same = size->size == shape_[axis]->size;
    const bool is_stretched = is_one(size) || (!is_same && stretches(size));
    if (is_stretched && !is_one(size))
      require_sizes(ir::Relation::at_most, node_of(minimum(Index(shape_[axis]), 1)), size,
                    problem());
    if (!is_stretched && !is_same)
      require_sizes(ir::Relation::equal, size, shape_[axis], problem());
    subscripts.push_back(is_stretched ? make_size(0, nullptr) : parameters_[axis]);
    ++axis;
  }
  return make_read(value, subscripts);
}

std::shared_ptr<Node> Nest::make_tensor(DType type, Nodes yields, Emit emit) const {
  for (const NodeRef& yield : yields) check_scope(*yield, scope_.get());
  Nodes operands = concatenate<NodeRef>(concatenate<NodeRef>(std::move(yields), shape_), reduced_);
  auto tensor = make_node(Kind::tensor, type, std::move(operands), std::move(emit));
  tensor->shape = shape_;
  return tensor;
}

NodeRef Nest::generic(const NodeRef& element) const {
  return make_tensor(
      element->type, {element},
      [element, shape = shape_, parameters = parameters_](Emitter& out, const ir::Vals&) {
        return out.ir.generic(exprs_of(shape), [&](Loops loops) {
          return out.body({element}, parameters, loops)[0];
        });
      });
}

NodeRef Nest::reduce(ir::Opcode combiner, const NodeRef& initial, const NodeRef& element) const {
  return make_tensor(ir::is_arg_combiner(combiner) ? i64 : element->type, {initial, element},
                     [combiner, initial, element, shape = shape_, reduced = reduced_,
                      parameters = parameters_](Emitter& out, const ir::Vals&) {
                       const ir::Vals results = out.ir.reduce(
                           combiner, exprs_of(shape), exprs_of(reduced),
                           [&](Loops loops) { return out.body({initial}, parameters, loops)[0]; },
                           [&](Loops loops) { return out.body({element}, parameters, loops)[0]; });
                       return results.back();
                     });
}

std::vector<Tensor> Nest::fold(const Nodes& initial, const Nodes& next) const {
  const NodeRef first = make_tensor(
      next[0]->type, concatenate<NodeRef>(initial, next),
      [initial, next, shape = shape_, reduced = reduced_, parameters = parameters_](
          Emitter& out, const ir::Vals&) {
        return out.ir.fold(
            exprs_of(shape), exprs_of(reduced),
            [&](Loops loops) { return out.body(initial, parameters, loops); },
            [&](Loops loops, Loops carried) {
              return out.body(next, parameters,
                              concatenate<ir::Val>({loops.begin(), loops.end()}, carried));
            })[0];
      });
  return all_results(first, next);
}

NodeRef Nest::fold_between(const NodeRef& begin, const NodeRef& end, const NodeRef& initial,
                           const NodeRef& next) const {
  return make_tensor(next->type, {begin, end, initial, next},
                     [=, shape = shape_, parameters = parameters_](Emitter& out, const ir::Vals&) {
                       return out.ir.generic(exprs_of(shape), [&](Loops loops) {
                         const ir::Vals bounds =
                             as_i64(out.ir, out.body({begin, end}, parameters, loops));
                         const auto step = [&](ir::Val k, Loops carried) {
                           const ir::Vals own{k, carried[0]};
                           return out.body({next}, parameters,
                                           concatenate<ir::Val>({loops.begin(), loops.end()}, own));
                         };
                         return out.ir.for_loop(bounds[0], bounds[1], 1,
                                                out.body({initial}, parameters, loops), step)[0];
                       });
                     });
}

std::vector<Tensor> Nest::scan(int axis, const Nodes& initial, const Nodes& next) const {
  Nodes shape = shape_;
  shape.insert(shape.begin() + axis, reduced_[0]);
  Nodes in_order = parameters_;
  const auto ordered = in_order.begin() + std::ssize(shape_);
  std::rotate(in_order.begin() + axis, ordered, ordered + 1);
  const auto first = make_tensor(
      next[0]->type, concatenate<NodeRef>(initial, next),
      [=, parameters = parameters_](Emitter& out, const ir::Vals&) {
        return out.ir.scan(
            exprs_of(shape), axis,
            [&](Loops loops) { return out.body(initial, parameters, loops); },
            [&](Loops loops, Loops carried) {
              return out.body(next, in_order,
                              concatenate<ir::Val>({loops.begin(), loops.end()}, carried));
            })[0];
      });
  first->shape = shape;
  return all_results(first, next);
}

NodeRef Nest::scatter(const NodeRef& tensor, const Nodes& subscripts, const NodeRef& element,
                      bool is_checked, bool is_unique) const {
  check_subscripts(tensor, subscripts);
  const auto result = make_tensor(
      tensor->type, concatenate<NodeRef>({tensor, element}, subscripts),
      [=, extents = shape_, parameters = parameters_](Emitter& out, const ir::Vals&) {
        return out.ir.scatter(
            out.tensor(tensor), exprs_of(extents),
            [&](Loops loops) { return as_i64(out.ir, out.body(subscripts, parameters, loops)); },
            [&](Loops loops, ir::Val old) {
              return out.body({element}, parameters,
                              concatenate<ir::Val>({loops.begin(), loops.end()}, {&old, 1}))[0];
            },
            is_checked, is_unique);
      });
  result->shape = tensor->shape;
  return result;
}

NodeRef Nest::attention(const NodeRef& score, const NodeRef& value) const {
  return make_tensor(value->type, {score, value},
                     [score, value, shape = shape_, keys = *reduced_[0]->size,
                      parameters = parameters_](Emitter& out, const ir::Vals&) {
                       return out.ir.attention(exprs_of(shape), keys, {value->type, 0},
                                               [&](Loops loops) {
                                                 return out.body({score, value}, parameters, loops);
                                               });
                     });
}

NodeRef make_read(const NodeRef& tensor, const Nodes& subscripts) {
  check_subscripts(tensor, subscripts);
  const auto read =
      make_node(Kind::scalar, tensor->type, concatenate<NodeRef>({tensor}, subscripts),
                [](Emitter& out, const ir::Vals& operands) {
                  const ir::Vals indices = as_i64(out.ir, std::span(operands).subspan(1));
                  return out.ir.read(operands[0], ir::as_exprs(indices), /*is_checked=*/true);
                });
  read->operation = "()";
  return read;
}

NodeRef make_read_or(const NodeRef& tensor, const Nodes& subscripts, const NodeRef& fill) {
  check_subscripts(tensor, subscripts);
  return make_node(Kind::scalar, tensor->type, concatenate<NodeRef>({tensor, fill}, subscripts),
                   [](Emitter& out, const ir::Vals& operands) {
                     ir::Builder& b = out.ir;
                     const auto at = ir::as_exprs(as_i64(b, std::span(operands).subspan(2)));
                     ir::Val is_inside = b.integer(i1, 1);
                     for (std::size_t axis = 0; axis < at.size(); ++axis) {
                       const ir::Val own =
                           b.in_range(ir::lift_arithmetic(at[axis]), operands[0]->type.shape[axis]);
                       is_inside = b.scalar(ir::Opcode::bit_and, {is_inside, own});
                     }
                     return b.select(is_inside, b.read(operands[0], at), operands[1]);
                   });
}

NodeRef map_elements(const Nodes& operands, const std::function<NodeRef(Nodes)>& compute) {
  if (std::ranges::none_of(operands, [](const NodeRef& x) { return x->kind == Kind::tensor; }))
    return compute(operands);
  const Nest nest(broadcast_shape(operands));
  Nodes elements;
  for (const NodeRef& operand : operands) elements.push_back(nest.element_of(operand));
  return nest.generic(compute(std::move(elements)));
}

}  // namespace kiln::frontend
