// The signature and the results of a function.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "frontend/builder/emitter.h"
#include "frontend/builder/nest.h"
#include "frontend/program_access.h"
#include "ir/places.h"
#include "ir/verify.h"
#include "runtime/stack.h"

namespace kiln {

using namespace frontend;
using ir::Relation;

struct Builder::State {
  struct Dimension {
    ir::Val symbol;
    Caller at;
  };
  struct Assertion {
    NodeRef condition;
    std::string message;
    Caller at;
  };

  explicit State(std::string name) : draft(std::make_shared<Draft>(std::move(name))) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { draft->is_open = false; }

  static State& open(const std::unique_ptr<State>& state) {
    if (!state) fail("the builder has been moved from");
    if (!state->draft->is_open)
      fail(fmt::format("the builder of '{}' is finished", state->function().name));
    return *state;
  }

  ir::Function& function() const { return draft->ir.function(); }

  // A node that belongs to this builder, as its operands must if they belong to any.
  std::shared_ptr<Node> own(Kind kind, DType type, Nodes operands, Emit emit) const {
    const auto anchor = make_node(Kind::scalar, i1, {}, {});
    anchor->draft = draft;
    operands.push_back(anchor);
    auto node = make_node(kind, type, std::move(operands), std::move(emit));
    node->operands.pop_back();
    return node;
  }

  NodeRef own_tensor(const NodeRef& value) const {
    const Nest nest({});
    const NodeRef tensor =
        value->kind == Kind::tensor ? value : nest.generic(nest.element_of(value));
    return own(Kind::tensor, tensor->type, {tensor},
               [tensor](Emitter& out, const ir::Vals&) { return out.tensor(tensor); });
  }

  void check_unused(const std::string& name) const {
    if (name.empty()) fail("the name is empty");
    if (dimensions.contains(name) ||
        std::ranges::count(function().parameters, name, &ir::Value::name) > 0) {
      fail(fmt::format("'{}' already names an input or a dimension", name));
    }
  }

  void check_dimensions_are_set() const {
    for (const auto& [name, dimension] : dimensions) {
      const ir::Expr symbol = dimension.symbol;
      const auto sets = [&](ir::Val input) {
        return std::ranges::count(input->type.shape, symbol) > 0;
      };
      if (std::ranges::any_of(function().parameters, sets)) continue;
      throw Error(Error::Kind::program,
                  fmt::format("dim: no input has '{}' as a whole axis, so no call can set it; a "
                              "size that is an argument is an index_input",
                              name),
                  location_of(dimension.at).source());
    }
  }

  std::shared_ptr<Draft> draft;
  std::map<std::string, Dimension> dimensions;
  std::map<NodeRef, ir::Val> inputs;
  std::vector<Assertion> assertions;
  Nodes outputs;
};

Builder::Builder(std::string name, Caller at) : state_(std::make_unique<State>(std::move(name))) {
  const Call call("builder", at);
  if (state_->function().name.empty()) fail("the name is empty");
  state_->function().location = location_of(at);
}

Builder::Builder(Builder&&) noexcept = default;
Builder& Builder::operator=(Builder&&) noexcept = default;
Builder::~Builder() = default;

Index Builder::dim(const std::string& name, const DimLimits& limits, Caller at) {
  const Call call("dim", at);
  State& state = State::open(state_);
  state.check_unused(name);
  const std::int64_t step = limits.multiple_of;
  if (limits.min < 0 || step < 1 || (limits.max && *limits.max < 0) ||
      (limits.max && *limits.max / step * step < limits.min)) {
    fail(
        fmt::format("'{}' needs limits that some size meets, but got min = {}, max = {} and "
                    "multiple_of = {}",
                    name, limits.min, limits.max ? std::to_string(*limits.max) : "none", step));
  }
  const ir::Val symbol = state.draft->ir.dimension(name);
  state.dimensions.emplace(name, State::Dimension{symbol, at});

  const NodeRef size = make_size(symbol, state.draft);
  const auto number = [](std::int64_t value) { return make_size(value, nullptr); };
  const auto must_be = [&](std::string_view relation, std::int64_t limit) {
    return fmt::format("'{}' must be {} {}", name, relation, limit);
  };
  require_sizes(Relation::at_most, number(limits.min), size, must_be("at least", limits.min));
  if (limits.max)
    require_sizes(Relation::at_most, size, number(*limits.max), must_be("at most", *limits.max));
  require_sizes(Relation::multiple_of, size, number(step), must_be("a multiple of", step));
  return Index(size);
}

Tensor Builder::input(const std::string& name, DType type, const Shape& shape, Caller at) {
  const Call call("input", at);
  State& state = State::open(state_);
  state.check_unused(name);
  const Nodes sizes = sizes_of(shape);
  const auto tensor = state.own(Kind::tensor, type, sizes, {});
  tensor->shape = sizes;
  tensor->emit = [parameter = state.draft->ir.parameter(name, type, exprs_of(sizes))](
                     Emitter&, const ir::Vals&) { return parameter; };
  state.inputs.emplace(tensor, state.function().parameters.back());
  return Tensor(tensor);
}

Scalar Builder::scalar_input(const std::string& name, DType type, Caller at) {
  const Call call("scalar_input", at);
  return input(name, type, {})();
}

Index Builder::index_input(const std::string& name, Caller at) {
  const Call call("index_input", at);
  input(name, i64, {});
  const ir::Val parameter = state_->function().parameters.back();
  return Index(make_size(state_->draft->ir.element_symbol(parameter, 0, name), state_->draft));
}

void Builder::output(const Operand& value) {
  const Call call("output", value.at);
  State& state = State::open(state_);
  state.outputs.push_back(state.own_tensor(node_of(value)));
}

void Builder::output_in_place(const Tensor& input, const Tensor& value, Caller at) {
  const Call call("output_in_place", at);
  State& state = State::open(state_);
  const auto found = state.inputs.find(node_of(input));
  if (found == state.inputs.end())
    fail(fmt::format("the first argument must be an input of '{}'", state.function().name));
  const auto& [original, parameter] = *found;
  if (ir::is_aliased(state.function(), parameter))
    fail(fmt::format("'{}' is already updated by another output", parameter->name));
  NodeRef result = node_as(value, original->type);
  const std::string problem =
      fmt::format("the value's shape {} must be that of '{}', {}", describe_shape(result->shape),
                  parameter->name, describe_shape(original->shape));
  if (value.rank() != input.rank()) fail(problem);
  if (exprs_of(result->shape) != parameter->type.shape) {
    for (int axis = 0; axis < input.rank(); ++axis)
      require_sizes(Relation::equal, result->shape[axis], original->shape[axis], problem);
    result = node_of(fill(input.shape(), value, original->type));
  }
  state.outputs.push_back(state.own_tensor(result));
  state.function().aliases.push_back({static_cast<int>(state.outputs.size()) - 1, parameter});
}

void Builder::assert_that(const Operand& condition, const std::string& message) {
  const Call call("assert_that", condition.at);
  State& state = State::open(state_);
  NodeRef holds = node_as(condition, i1);
  if (!holds->shape.empty()) {
    const Tensor each(holds);
    holds = node_of(kiln::reduce(Combiner::bit_and, {}, each.shape(),
                                 [&](std::span<const Index> indices) { return each(indices); }));
  }
  state.assertions.push_back({state.own_tensor(holds), message, condition.at});
}

Program Builder::finish(Caller at) {
  const Call call("finish", at);
  State& state = State::open(state_);
  if (state.outputs.empty()) fail(fmt::format("'{}' has no output", state.function().name));
  state.check_dimensions_are_set();

  state.draft->is_open = false;
  return runtime::as_compiler([&] {
    ir::Builder& builder = state.draft->ir;
    Emitter emitter(builder);
    for (const State::Assertion& assertion : state.assertions) {
      const ir::Val condition = emitter.tensor(assertion.condition);
      emitter.locate(assertion.at);
      builder.assertion(condition, assertion.message);
    }
    ir::Vals results;
    for (const NodeRef& output : state.outputs) results.push_back(emitter.tensor(output));
    state.assertions.clear();
    state.outputs.clear();

    const ir::Function function = builder.finish(std::move(results));
    ir::verify(function, ir::Level::graph);
    return ProgramAccess::make({function});
  });
}

void require(const Scalar& comparison, const std::string& reason, Caller at) {
  const Call call("require", at);
  const NodeRef node = node_of(comparison);
  const std::string_view name = node->operation;
  const bool is_less = name == "<" || name == "<=";
  const bool is_greater = name == ">" || name == ">=";
  if (!(is_less || is_greater || name == "==") || !node->operands[0]->size ||
      !node->operands[1]->size) {
    fail(
        "the condition must compare two sizes with ==, <, <=, > or >=; "
        "Builder::assert_that takes any other");
  }
  Index low(node->operands[is_greater ? 1 : 0]);
  const NodeRef& high = node->operands[is_greater ? 0 : 1];
  if (name == "<" || name == ">") low += 1;
  require_sizes(name == "==" ? Relation::equal : Relation::at_most, node_of(low), high, reason);
}

}  // namespace kiln
