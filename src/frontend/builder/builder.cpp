// The signature and the results of a function.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "frontend/builder/axes.h"
#include "frontend/builder/emitter.h"
#include "frontend/builder/nest.h"
#include "frontend/program_access.h"
#include "ir/bounds.h"
#include "ir/places.h"
#include "ir/verify.h"
#include "runtime/stack.h"

namespace kiln {

using namespace frontend;
using ir::Relation;

namespace {

void check_has_sign(DType type) {
  if (is_float(type) || type == i1) fail(fmt::format("{} cannot be unsigned", name_of(type)));
}

}  // namespace

struct Builder::State {
  struct Dimension {
    ir::Val symbol;
    Place at;
  };

  explicit State(std::string name) : draft(std::make_shared<Draft>(std::move(name))) {
    note_draft(draft);
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    close_draft(*draft);
    for (Block& block : draft->blocks) block.statements.clear();  // they keep the draft alive
  }

  static State& open(const std::unique_ptr<State>& state) {
    if (!state) fail("the builder has been moved from");
    if (!state->draft->is_open)
      fail(fmt::format("the builder of '{}' is finished", state->function().name));
    return *state;
  }

  ir::Function& function() const { return draft->ir.function(); }

  NodeRef own_tensor(const NodeRef& value) const {
    const Nest nest({});
    const NodeRef tensor =
        value->kind == Kind::tensor ? value : nest.generic(nest.element_of(value));
    const auto own =
        make_node_of(draft, Kind::tensor, tensor->type, {tensor},
                     [tensor](Emitter& out, const ir::Vals&) { return out.tensor(tensor); });
    own->shape = tensor->shape;
    return own;
  }

  void check_outermost() const {
    if (draft->blocks.size() > 1) fail("it cannot stand in a branch or a loop");
  }

  void add_output(const NodeRef& value, ir::ResultLabel label = {}) {
    check_outermost();
    if (!label.name.empty() &&
        std::ranges::count(function().labels, label.name, &ir::ResultLabel::name) > 0)
      fail(fmt::format("'{}' already names an output", label.name));
    outputs.push_back(own_tensor(value));
    function().labels.push_back(std::move(label));
  }

  Tensor add_input(const std::string& name, DType type, const Shape& shape, bool is_unsigned) {
    check_unused(name);
    const Nodes sizes = sizes_of(shape);
    if (std::ranges::any_of(exprs_of(sizes), ir::is_computed))
      fail(fmt::format("the shape {} has a size that a call computes", describe_shape(sizes)));
    const auto tensor = make_node_of(draft, Kind::tensor, type, sizes, {});
    tensor->block = nullptr;
    tensor->shape = sizes;
    tensor->emit = [parameter = draft->ir.parameter(name, type, exprs_of(sizes), is_unsigned)](
                       Emitter&, const ir::Vals&) { return parameter; };
    inputs.emplace(tensor, function().parameters.back());
    return Tensor(tensor);
  }

  // The symbol for `value`, if that is an input of rank 0 or one at constant subscripts.
  ir::Val element_of_input(const NodeRef& value) const {
    const bool is_read = value->operation == "()";
    const auto input = inputs.find(is_read ? value->operands[0] : value);
    if (input == inputs.end()) return nullptr;
    const ir::Shape& shape = input->second->type.shape;
    ir::Shape at;
    for (const NodeRef& subscript : std::span(value->operands).last(shape.size())) {
      if (!subscript->size || subscript->size->as_constant().value_or(-1) < 0) return nullptr;
      const ir::Expr& size = shape[at.size()];
      at.push_back(*subscript->size);
      // Past the end of one axis, both a read and a symbol give zero.
      const bool is_open_ended = shape.size() == 1 && size.as_value();
      if (!is_open_ended && !ir::Prover().within(at.back(), size)) return nullptr;
    }
    return draft->ir.element_symbol(input->second, ir::linearize(at, shape));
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
  Nodes outputs;
};

Builder::Builder(std::string name, Caller at) : state_(std::make_unique<State>(std::move(name))) {
  const Call call("builder", at);
  if (state_->function().name.empty()) fail("the name is empty");
  state_->function().location = location_of(Call::current().at());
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
  state.dimensions.emplace(name, State::Dimension{symbol, Call::current().at()});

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
  return State::open(state_).add_input(name, type, shape, /*is_unsigned=*/false);
}

Tensor Builder::unsigned_input(const std::string& name, DType type, const Shape& shape, Caller at) {
  const Call call("unsigned_input", at);
  check_has_sign(type);
  return State::open(state_).add_input(name, type, shape, /*is_unsigned=*/true);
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
  State::open(state_).add_output(node_of(value));
}

void Builder::output(const std::string& name, const Operand& value) {
  const Call call("output", value.at);
  State::open(state_).add_output(node_of(value), {name});
}

void Builder::unsigned_output(const std::string& name, const Operand& value) {
  const Call call("unsigned_output", value.at);
  check_has_sign(node_of(value)->type);
  State::open(state_).add_output(node_of(value), {name, /*is_unsigned=*/true});
}

Index Builder::size_from(const Operand& value) {
  const Call call("size_from", value.at);
  const State& state = State::open(state_);
  const NodeRef node = value.kind == Operand::Kind::handle
                           ? node_of(value)
                           : make_size(number_as(value, i64).as_signed(), nullptr);
  if (is_float(node->type) || !node->shape.empty()) {
    fail(fmt::format("a size is one integer, but got {}{}", name_of(node->type),
                     describe_shape(node->shape)));
  }
  const NodeRef tensor = state.own_tensor(node);
  if (node->size) return Index(node);
  if (const ir::Val symbol = state.element_of_input(node))
    return Index(make_size(symbol, state.draft));
  const ir::Val symbol = state.draft->ir.computed_symbol(ir::Role::element);
  add_statement(*state.draft, [=, at = Call::current().at()](Emitter& out) {
    const ir::Val source = out.tensor(tensor);
    out.locate(at);
    out.ir.read_size(symbol, source);
  });
  return Index(make_size(symbol, state.draft));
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
  state.add_output(result, {.is_unsigned = parameter->is_unsigned});
  state.function().aliases.push_back({static_cast<int>(state.outputs.size()) - 1, parameter});
}

void Builder::assert_that(const Operand& condition, const std::string& message) {
  const Call call("assert_that", condition.at);
  State& state = State::open(state_);
  frontend::assert_that(Tensor(state.own_tensor(node_as(condition, i1))), message);
}

void frontend::assert_that(const Tensor& each, const std::string& message) {
  const NodeRef holds =
      node_of(each.rank() == 0
                  ? each
                  : kiln::reduce(Combiner::bit_and, {}, each.shape(),
                                 [&](std::span<const Index> indices) { return each(indices); }));
  const std::shared_ptr<Draft> draft = holds->draft ? holds->draft : latest_draft();
  if (!draft) fail("an assertion needs a builder");
  add_statement(*draft, [=, at = Call::current().at()](Emitter& out) {
    const ir::Val value = out.tensor(holds);
    out.locate(at);
    out.ir.assertion(value, message);
  });
}

Program Builder::finish(Caller at) {
  const Call call("finish", at);
  State& state = State::open(state_);
  if (state.outputs.empty()) fail(fmt::format("'{}' has no output", state.function().name));
  state.check_outermost();
  state.check_dimensions_are_set();

  close_draft(*state.draft);
  return runtime::as_compiler([&] {
    ir::Builder& builder = state.draft->ir;
    Emitter emitter(builder);
    const auto statements = std::exchange(state.draft->blocks[0].statements, {});
    for (const auto& statement : statements) statement(emitter);
    ir::Vals results;
    for (const NodeRef& output : state.outputs) results.push_back(emitter.tensor(output));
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
