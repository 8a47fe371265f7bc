// The functions that make a tensor from a lambda, or from constants.
#include <fmt/core.h>

#include <algorithm>

#include "frontend/builder/axes.h"
#include "frontend/builder/emitter.h"
#include "frontend/builder/nest.h"
#include "ir/blob.h"
#include "ir/combiner.h"

namespace kiln {

using namespace frontend;

namespace {

NodeRef make_dense(const Shape& shape, std::vector<std::byte> bytes, DType type) {
  const Nodes sizes = sizes_of(shape);
  const auto needed = located([&] { return ir::product(exprs_of(sizes)) * size_of(type); });
  if (std::ranges::any_of(sizes, [](const NodeRef& size) { return size->draft != nullptr; }))
    fail(fmt::format("the shape must be static, but got {}", describe_shape(sizes)));
  if (needed != std::ssize(bytes)) {
    fail(fmt::format("the shape {} takes {} elements of {} ({} bytes), but got {} ({} bytes)",
                     describe_shape(sizes), needed.constant_term() / size_of(type), name_of(type),
                     needed.constant_term(), bytes.size() / size_of(type), bytes.size()));
  }
  if (type == i1 && std::ranges::any_of(bytes, [](std::byte b) { return b > std::byte{1}; }))
    fail("each byte of an i1 tensor must be 0 or 1");
  const auto data = std::make_shared<const ir::Blob>(std::move(bytes));
  auto tensor = make_node(Kind::tensor, type, {}, [=](Emitter& out, const ir::Vals&) {
    return out.ir.dense(type, exprs_of(sizes), data);
  });
  tensor->shape = sizes;
  return tensor;
}

ir::Opcode opcode_of(Combiner combiner, DType type) {
  using enum ir::Opcode;
  constexpr ir::Opcode kNone = constant;
  struct Row {
    std::string_view name;
    ir::Opcode floats, integers, booleans;
  };
  constexpr Row kRows[] = {
      {"add", add, add, kNone},
      {"mul", mul, mul, kNone},
      {"maximum", maximum, smax, bit_or},
      {"minimum", minimum, smin, bit_and},
      {"bit_and", kNone, bit_and, bit_and},
      {"bit_or", kNone, bit_or, bit_or},
      {"bit_xor", kNone, bit_xor, bit_xor},
      {"argmax", ogt, sgt, ugt},
      {"argmin", olt, slt, ult},
  };
  const Row& row = kRows[static_cast<int>(combiner)];
  const ir::Opcode code = is_float(type) ? row.floats : type == i1 ? row.booleans : row.integers;
  if (code == kNone) {
    fail(fmt::format("the combiner {} is not defined for {}; convert the elements with cast",
                     row.name, name_of(type)));
  }
  return code;
}

Tensor make_reduce(Combiner combiner, const Shape& shape, const Shape& reduced,
                   const Operand* initial, const Body& body, Caller at) {
  const Call call("reduce", at);
  const Nest nest(sizes_of(shape), sizes_of(reduced));
  const std::vector<Index> indices = nest.indices(body.indices);
  const NodeRef element = node_of(call.call_back([&] { return body.call(indices); }));
  const DType type = element->type;
  const ir::Opcode code = opcode_of(combiner, type);
  if (ir::is_arg_combiner(code) && reduced.size() != 1)
    fail(fmt::format("argmax and argmin reduce one loop, but got {}", reduced.size()));
  // The identity of a float sum is -0, but an empty sum should be +0.
  const ir::Scalar start = code == ir::Opcode::add ? ir::Scalar{type, 0} : ir::identity(code, type);
  const NodeRef first = initial ? nest.element_of(node_as(*initial, type)) : make_constant(start);
  return Tensor(nest.reduce(code, first, element));
}

using StateStep = detail::Lambda<std::vector<Scalar>, std::span<const Scalar>>;

StateStep with_one_value(const detail::Lambda<Scalar, Scalar>& step) {
  StateStep wrapped = [&](std::span<const Scalar> state, std::span<const Index> indices) {
    return std::vector{step.call(state[0], indices)};
  };
  wrapped.indices = step.indices;
  return wrapped;
}

// The first values of the state that `nest` carries, and the next ones.
std::pair<Nodes, Nodes> trace_step(const Call& call, Nest& nest, const std::vector<Index>& indices,
                                   const std::vector<Operand>& initial, const StateStep& step) {
  if (initial.empty()) fail("the state needs at least one initial value");
  Nodes first;
  std::vector<Scalar> state;
  for (const Operand& value : initial) {
    first.push_back(nest.element_of(node_of(value)));
    state.emplace_back(nest.carry(first.back()->type));
  }
  const std::vector<Scalar> results = call.call_back([&] { return step.call(state, indices); });
  if (results.size() != state.size()) {
    fail(fmt::format("the state has {} values, but the lambda returns {}", state.size(),
                     results.size()));
  }
  Nodes next;
  for (const Scalar& result : results) next.push_back(node_as(result, first[next.size()]->type));
  return {first, next};
}

Tensor make_scatter(const Call& call, const Tensor& x, const Shape& loops,
                    const detail::Lambda<std::vector<Scalar>>& place,
                    const detail::Lambda<Scalar, Scalar>& element, OutOfRange outside,
                    bool is_unique) {
  Nest nest(sizes_of(loops));
  std::vector<Index> indices = nest.indices(place.indices);
  Nodes subscripts;
  for (const Scalar& subscript : call.call_back([&] { return place.call(indices); }))
    subscripts.push_back(node_of(subscript));
  indices = nest.indices(element.indices);
  const Scalar old(nest.carry(x.type()));
  const Scalar value = call.call_back([&] { return element.call(old, indices); });
  return Tensor(nest.scatter(node_of(x), subscripts, node_as(value, x.type()),
                             outside == OutOfRange::error, is_unique));
}

}  // namespace

Tensor generic(const Shape& shape, const Body& element, Caller at) {
  const Call call("generic", at);
  const Nest nest(sizes_of(shape));
  const std::vector<Index> indices = nest.indices(element.indices);
  return Tensor(nest.generic(node_of(call.call_back([&] { return element.call(indices); }))));
}

Tensor fill(const Shape& shape, const Operand& value, DType type) {
  const Call call("fill", value.at);
  const Nest nest(sizes_of(shape));
  return Tensor(nest.generic(nest.element_of(node_as(value, type))));
}

Tensor constant(const Shape& shape, std::initializer_list<Operand> numbers, DType type, Caller at) {
  const Call call("constant", at);
  std::vector<std::byte> bytes;
  for (const Operand& number : numbers) {
    if (number.kind == Operand::Kind::handle) fail("the elements must be plain numbers");
    const std::uint64_t bits = number_as(number, type).bits;
    for (int k = 0; k < size_of(type); ++k) bytes.push_back(static_cast<std::byte>(bits >> 8 * k));
  }
  return Tensor(make_dense(shape, std::move(bytes), type));
}

Tensor constant(const Shape& shape, std::span<const std::byte> bytes, DType type, Caller at) {
  const Call call("constant", at);
  return Tensor(make_dense(shape, {bytes.begin(), bytes.end()}, type));
}

Tensor reduce(Combiner combiner, const Shape& shape, const Shape& reduced, const Body& element,
              Caller at) {
  return make_reduce(combiner, shape, reduced, nullptr, element, at);
}

Tensor reduce(Combiner combiner, const Shape& shape, const Shape& reduced, const Operand& initial,
              const Body& element, Caller at) {
  return make_reduce(combiner, shape, reduced, &initial, element, at);
}

Tensor fold(const Shape& shape, const Shape& reduced, const Operand& initial,
            const detail::Lambda<Scalar, Scalar>& step, Caller at) {
  return fold(shape, reduced, std::vector{initial}, with_one_value(step), at)[0];
}

std::vector<Tensor> fold(const Shape& shape, const Shape& reduced,
                         const std::vector<Operand>& initial, const StateStep& step, Caller at) {
  const Call call("fold", at);
  Nest nest(sizes_of(shape), sizes_of(reduced));
  const auto [first, next] = trace_step(call, nest, nest.indices(step.indices), initial, step);
  return nest.fold(first, next);
}

Tensor fold_between(const Shape& shape, const Operand& begin, const Operand& end,
                    const Operand& initial, const detail::Lambda<Scalar, Scalar>& step, Caller at) {
  const Call call("fold_between", at);
  Nest nest(sizes_of(shape), sizes_of({1}));
  const auto bound = [&](const Operand& given) {
    const NodeRef node = given.kind == Operand::Kind::handle ? node_of(given) : node_as(given, i64);
    if (is_float(node->type) || node->type == i1)
      fail(fmt::format("a bound must be an integer, but got {}", name_of(node->type)));
    return nest.element_of(node);
  };
  const Nodes bounds{bound(begin), bound(end)};
  const auto [first, next] =
      trace_step(call, nest, nest.indices(step.indices), {initial}, with_one_value(step));
  return Tensor(nest.fold_between(bounds[0], bounds[1], first[0], next[0]));
}

Tensor scan(const Shape& shape, int axis, const Operand& initial,
            const detail::Lambda<Scalar, Scalar>& step, Caller at) {
  return scan(shape, axis, std::vector{initial}, with_one_value(step), at)[0];
}

std::vector<Tensor> scan(const Shape& shape, int axis, const std::vector<Operand>& initial,
                         const StateStep& step, Caller at) {
  const Call call("scan", at);
  Nodes others = sizes_of(shape);
  axis = resolve_axis(axis, static_cast<int>(shape.size()));
  const NodeRef length = others[axis];
  others.erase(others.begin() + axis);
  Nest nest(others, {length});
  std::vector<Index> indices = nest.indices(step.indices);
  std::rotate(indices.begin() + axis, indices.end() - 1, indices.end());
  const auto [first, next] = trace_step(call, nest, indices, initial, step);
  return nest.scan(axis, first, next);
}

Tensor scatter(const Tensor& x, const Shape& loops,
               const detail::Lambda<std::vector<Scalar>>& place,
               const detail::Lambda<Scalar, Scalar>& element, Caller at) {
  return scatter(x, loops, place, element, OutOfRange::error, at);
}

Tensor scatter(const Tensor& x, const Shape& loops,
               const detail::Lambda<std::vector<Scalar>>& place,
               const detail::Lambda<Scalar, Scalar>& element, OutOfRange outside, Caller at) {
  const Call call("scatter", at);
  return make_scatter(call, x, loops, place, element, outside, /*is_unique=*/false);
}

Tensor scatter_unique(const Tensor& x, const Shape& loops,
                      const detail::Lambda<std::vector<Scalar>>& place,
                      const detail::Lambda<Scalar, Scalar>& element, OutOfRange outside,
                      Caller at) {
  const Call call("scatter_unique", at);
  return make_scatter(call, x, loops, place, element, outside, /*is_unique=*/true);
}

}  // namespace kiln
