// Branches and loops over tensors.
#include "kiln/control.h"

#include <fmt/core.h>

#include <algorithm>

#include "frontend/builder/emitter.h"
#include "frontend/builder/nest.h"
#include "ir/new_sizes.h"

namespace kiln {

using namespace frontend;

namespace {

using DraftRef = std::shared_ptr<Draft>;
using TensorTypes = std::vector<ir::Type>;

Nodes nodes_of(const Tensors& tensors) {
  Nodes nodes;
  for (const Tensor& tensor : tensors) nodes.push_back(node_of(tensor));
  return nodes;
}

TensorTypes tensor_types(const Nodes& tensors) {
  TensorTypes types;
  for (const NodeRef& tensor : tensors)
    types.push_back(ir::Type::tensor(tensor->type, exprs_of(tensor->shape)));
  return types;
}

DraftRef draft_of(const Nodes& operands) {
  const DraftRef draft = make_node(Kind::tensor, i1, operands, {})->draft;
  return draft ? draft : latest_draft();
}

// Tensors that get their values when a statement is emitted.
struct StandIns {
  StandIns(const DraftRef& draft, TensorTypes tensor_types) : types(std::move(tensor_types)) {
    for (const ir::Type& type : types) {
      const auto node = make_node_of(draft, Kind::tensor, type.element, {},
                                     [values = values, k = tensors.size()](
                                         Emitter&, const ir::Vals&) { return (*values)[k]; });
      for (const ir::Expr& size : type.shape) node->shape.push_back(make_size(size, draft));
      tensors.emplace_back(node);
    }
  }

  TensorTypes types;
  Tensors tensors;
  std::shared_ptr<ir::Vals> values = std::make_shared<ir::Vals>();
};

// A region, as its lambda built it.
struct Traced {
  StandIns arguments;
  Nodes yields;
  std::vector<std::function<void(Emitter&)>> statements;

  void emit(Emitter& out, ir::Op& op) const {
    ir::Vals& args = *arguments.values;
    for (const ir::Type& type : arguments.types) args.push_back(out.ir.carried(type));
    out.ir.add_region(op, args, [&] {
      for (const auto& statement : statements) statement(out);
      ir::Vals values;
      for (const NodeRef& yield : yields) values.push_back(out.tensor(yield));
      return values;
    });
  }
};

using TracedRef = std::shared_ptr<const Traced>;

TracedRef trace(const DraftRef& draft, const TensorTypes& state,
                const std::function<Nodes(const Tensors&)>& lambda) {
  const int depth = static_cast<int>(draft->blocks.size());
  if (depth >= ir::kMaxRegionDepth)
    fail(fmt::format("branches and loops nest more than {} deep", ir::kMaxRegionDepth));
  const auto close = [](Draft* open) {
    open->blocks.back().scope->is_open = false;
    open->blocks.pop_back();
  };
  draft->blocks.push_back({std::make_shared<Scope>(Scope{.depth = depth})});
  const std::unique_ptr<Draft, decltype(close)> open(draft.get());
  StandIns arguments(draft, state);
  Nodes yields = lambda(arguments.tensors);
  make_node_of(draft, Kind::tensor, i1, yields, {});  // throws unless they may be used here
  return std::make_shared<const Traced>(
      Traced{std::move(arguments), std::move(yields), std::move(draft->blocks.back().statements)});
}

// `op` lacks its operands and its regions.
Tensors add_control(const DraftRef& draft, const ir::Op& op, const Nodes& operands,
                    const std::vector<TracedRef>& regions, const TensorTypes& types) {
  StandIns results(draft, types);
  add_statement(*draft, [=, values = results.values, at = Call::current().at()](Emitter& out) {
    ir::Op whole = op;
    for (const NodeRef& operand : operands) whole.operands.push_back(out.tensor(operand));
    for (const TracedRef& region : regions) region->emit(out, whole);
    out.locate(at);
    *values = out.ir.append(std::move(whole), types);
  });
  return std::move(results.tensors);
}

NodeRef as_condition(const Tensor& condition) {
  NodeRef node = node_as(condition, i1);
  if (node->shape.empty()) return node;
  for (const NodeRef& size : node->shape) {
    require_sizes(ir::Relation::equal, size, make_size(1, nullptr),
                  "a condition must have one element");
  }
  return Nest({}).generic(make_read(node, Nodes(node->shape.size(), make_size(0, nullptr))));
}

// Gives `types` a new size wherever the first of `others` differ. Returns whether any did.
bool generalize(Draft& draft, ir::Op& op, TensorTypes& types, const Nodes& others,
                std::string_view what) {
  for (std::size_t k = 0; k < types.size(); ++k) {
    const Node& other = *others[k];
    if (other.type != types[k].element || std::ssize(other.shape) != types[k].rank()) {
      fail(fmt::format("{} {} must keep its type {} and its rank {}, but is {}{}", what, k,
                       name_of(types[k].element), types[k].rank(), name_of(other.type),
                       describe_shape(other.shape)));
    }
  }
  return add_new_sizes(draft.ir, op, types, tensor_types(others));
}

// Traces `step` until `state` has a size of its own wherever a step changes one.
TracedRef trace_steps(const DraftRef& draft, ir::Op& op, TensorTypes& state,
                      const std::function<Tensors(const Tensors&)>& step) {
  while (true) {
    TracedRef body = trace(draft, state, [&](const Tensors& now) { return nodes_of(step(now)); });
    const std::size_t count = body->yields.size();
    if (count < state.size() || (count > state.size() && op.code == ir::Opcode::while_loop))
      fail(fmt::format("the state has {} tensors, but the step gives {}", state.size(), count));
    if (!generalize(*draft, op, state, body->yields, "in each step, tensor")) return body;
  }
}

template <class Lambda>
void check_given(const Lambda& lambda) {
  if (!lambda) fail("a lambda is empty");
}

}  // namespace

Tensors if_else(const Tensor& condition, const std::function<Tensors()>& then,
                const std::function<Tensors()>& otherwise, Caller at) {
  const Call call("if_else", at);
  const NodeRef holds = as_condition(condition);
  const DraftRef draft = draft_of({holds});
  std::vector<TracedRef> branches;
  for (const auto* lambda : {&then, &otherwise}) {
    check_given(*lambda);
    branches.push_back(
        trace(draft, {}, [&](const Tensors&) { return nodes_of(call.call_back(*lambda)); }));
  }
  TensorTypes types = tensor_types(branches[0]->yields);
  if (types.size() != branches[1]->yields.size()) {
    fail(fmt::format("one branch gives {} tensors, but the other {}", types.size(),
                     branches[1]->yields.size()));
  }
  ir::Op op{.code = ir::Opcode::branch};
  generalize(*draft, op, types, branches[1]->yields, "in the other branch, tensor");
  return add_control(draft, op, {holds}, branches, types);
}

Tensors while_loop(const Tensors& initial, const std::function<Tensor(const Tensors&)>& test,
                   const std::function<Tensors(const Tensors&)>& step, Caller at) {
  const Call call("while_loop", at);
  check_given(test);
  check_given(step);
  const Nodes first = nodes_of(initial);
  const DraftRef draft = draft_of(first);
  ir::Op op{.code = ir::Opcode::while_loop};
  TensorTypes state = tensor_types(first);
  const TracedRef body = trace_steps(draft, op, state, [&](const Tensors& now) {
    return call.call_back([&] { return step(now); });
  });
  const TracedRef condition = trace(draft, state, [&](const Tensors& now) {
    return Nodes{as_condition(call.call_back([&] { return test(now); }))};
  });
  return add_control(draft, op, first, {condition, body}, state);
}

Tensors for_loop(const Index& count, const Tensors& initial,
                 const std::function<Tensors(const Index& k, const Tensors& state)>& step,
                 Caller at) {
  const Call call("for_loop", at);
  check_given(step);
  const Nodes first = nodes_of(initial);
  Nodes operands = first;
  check_scope(*operands.emplace_back(node_of(count)), nullptr);
  const DraftRef draft = draft_of(operands);
  const ir::Val counter = draft->ir.computed_symbol(ir::Role::dimension, "step");
  ir::Op op{.code = ir::Opcode::sequence, .indices = {*node_of(count)->size}, .symbols = {counter}};
  TensorTypes types = tensor_types(first);
  const Index k(make_size(counter, draft));
  const TracedRef body = trace_steps(draft, op, types, [&](const Tensors& now) {
    return call.call_back([&] { return step(k, now); });
  });

  const TensorTypes yields = tensor_types(body->yields);
  for (ir::Type stack : std::span(yields).subspan(types.size())) {
    for (ir::Expr& size : stack.shape) {
      bool is_the_steps_own = false;
      size.for_each_value(
          [&](ir::Val used) { is_the_steps_own |= used->is_computed && used->id >= counter->id; });
      if (is_the_steps_own)
        size = op.symbols.emplace_back(draft->ir.computed_symbol(ir::Role::dimension));
    }
    if (stack.rank() == ir::kMaxRank)
      fail(fmt::format("a tensor of rank {} has no room for the axis of a stack", ir::kMaxRank));
    stack.shape.insert(stack.shape.begin(), *sizes_of({count})[0]->size);
    types.push_back(std::move(stack));
  }
  if (count.as_constant() != 0) return add_control(draft, op, first, {body}, types);

  // A step that never runs is not compiled, as it may well read a row of an empty tensor.
  Tensors results = initial;
  for (const ir::Type& stack : std::span(types).subspan(first.size())) {
    Shape shape;
    for (const ir::Expr& size : stack.shape) {
      const bool is_new = std::ranges::count(op.symbols, size.as_value()) > 0;
      shape.emplace_back(make_size(is_new ? 0 : size, draft));
    }
    results.push_back(fill(shape, 0, stack.element));
  }
  return results;
}

}  // namespace kiln
