#include "driver/weight_preparer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "driver/launch_plan.h"
#include "ir/packing.h"
#include "ir/print.h"
#include "ir/rewriter.h"

namespace kiln::driver {
namespace {

using namespace ir;
using analysis::Weights;

// Builds a function over fixed tensors of another.
class Excerpt : public Rewriter {
 public:
  Excerpt(Builder& builder, const Weights& weights) : Rewriter(builder), weights_(weights) {}

  // Makes `tensors` the parameters, and adds the weights that set the symbols that they lack.
  Vals declare(Vals tensors, Vals symbols) {
    const auto sets = [](Val symbol) {
      return [=](Val tensor) { return std::ranges::count(tensor->type.shape, Expr(symbol)) > 0; };
    };
    for (std::size_t next = 0; next < tensors.size() || !symbols.empty();) {
      if (symbols.empty()) {
        for (const Expr& size : tensors[next++]->type.shape) {
          if (weights_.is_fixed(size)) size.for_each_value([&](Val s) { symbols.push_back(s); });
        }
        continue;
      }
      const Val symbol = symbols.back();
      symbols.pop_back();
      if (map(symbol) != symbol) continue;
      bind(symbol, b.dimension(symbol->name));
      if (std::ranges::none_of(tensors, sets(symbol)))
        tensors.push_back(*std::ranges::find_if(weights_.parameters(), sets(symbol)));
    }
    for (const Val tensor : tensors) {
      // A size that depends on other inputs can be checked only in a call.
      Shape shape;
      for (const Expr& size : tensor->type.shape)
        shape.push_back(weights_.is_fixed(size) ? map(size) : b.dimension(print(size)));
      bind(tensor, b.parameter(tensor->name, tensor->element(), shape));
    }
    return tensors;
  }

 private:
  const Weights& weights_;
};

// All that a call would check of the weights alone.
runtime::Plan plan_checks(const Function& function, std::span<const std::string> names) {
  Function header = function;
  header.body = {};
  const Weights weights(header, names);
  Builder b(function.name);
  Excerpt excerpt(b, weights);
  excerpt.declare(weights.parameters(), {});
  for (const Requirement& requirement : function.requirements) {
    if (!weights.is_fixed(requirement.lhs) || !weights.is_fixed(requirement.rhs)) continue;
    b.location = requirement.location;
    b.require(requirement.relation, excerpt.map(requirement.lhs), excerpt.map(requirement.rhs),
              requirement.reason);
  }
  runtime::Plan plan = plan_signature(b.finish({}));
  plan.weights = plan.inputs.size();
  return plan;
}

// Without names, equal text means equal meaning. The function was built from nothing, and so shares
// its values with no other.
void forget_names(Function& function) {
  for (Value& value : std::const_pointer_cast<Arena>(function.arena)->values) value.name.clear();
}

// A function with `stand_in` for each prepared tensor.
class Remainder : public Rewriter {
 public:
  Remainder(Builder& builder, const Weights& weights, std::function<Val(Val)> stand_in)
      : Rewriter(builder), weights_(weights), stand_in_(std::move(stand_in)) {}

 private:
  Vals rewrite(const Op& op) override {
    if (!is_loop_nest(op) || !weights_.is_prepared(op.result())) return copy(op);
    Vals results = op.results;
    std::ranges::transform(results, results.begin(), stand_in_);
    return results;
  }

  const Weights& weights_;
  std::function<Val(Val)> stand_in_;
};

// An op whose region is the body of the routine for `op`.
Op routine_for(const Op& op) {
  Region body{.ops = {&op}, .yields = op.results};
  if (const Op* view = packed_view(op)) body.ops = {view, &op};
  return {.regions = {body}};
}

Extents static_shape(Val tensor) {
  std::vector<std::int64_t> sizes;
  for (const Expr& size : tensor->type.shape) sizes.push_back(size.constant_term());
  return sizes;
}

}  // namespace

WeightPreparer::WeightPreparer(const std::vector<std::string>& names,
                               std::span<const Function> functions, Constants& constants,
                               Loader load)
    : constants_(constants), load_(std::move(load)) {
  std::vector<std::string> parameters;
  for (const Function& function : functions) {
    for (const Val parameter : function.parameters) {
      if (!parameter->name.empty() && std::ranges::count(parameters, parameter->name) == 0)
        parameters.push_back(parameter->name);
    }
    for (const auto& [result, parameter] : function.aliases) {
      if (std::ranges::count(names, parameter->name) == 0) continue;
      throw Error(Error::Kind::argument,
                  fmt::format("'{}' cannot be a weight, because '{}' updates it in place",
                              parameter->name, function.name));
    }
  }
  for (const std::string& name : names) {
    if (std::ranges::count(parameters, name) == 0) {
      throw Error(Error::Kind::argument,
                  fmt::format("the weight '{}' is not a parameter; the parameters are: {}", name,
                              fmt::join(parameters, ", ")));
    }
    if (std::ranges::count(plan_.weights, name) == 0) plan_.weights.push_back(name);
  }
  tensors_ = static_cast<int>(plan_.weights.size());
}

// The ops behind the prepared tensors that a call reads, in order.
std::vector<WeightPreparer::Step> WeightPreparer::Routines::add_steps(const Function& function,
                                                                      const Weights& weights) {
  std::unordered_set<Val> in_call(function.body.yields.begin(), function.body.yields.end());
  std::unordered_set<Val> in_step;
  std::vector<Step> steps;
  for (const Op* op : std::views::reverse(function.body.ops)) {
    const auto is_in = [&](const std::unordered_set<Val>& read) {
      return std::ranges::any_of(op->results, [&](Val result) { return read.contains(result); });
    };
    const bool is_prepared = is_loop_nest(*op) && weights.is_prepared(op->result());
    if (!is_prepared && (op->results.empty() || is_in(in_call)))
      for_each_use(*op, [&](Val used) { in_call.insert(used); });
    if (!is_loop_nest(*op) || !(is_in(in_step) || (is_prepared && is_in(in_call)))) continue;
    steps.push_back({.op = op, .feeds_a_step = is_in(in_step)});
    for (const Val used : captures(routine_for(*op))) in_step.insert(used);
  }
  std::ranges::reverse(steps);

  for (Step& step : steps) {
    Op whole = routine_for(*step.op);
    Region& body = whole.regions[0];
    Vals symbols;
    for (const Val used : captures(whole)) {
      if (hold_constants && used->is(Opcode::dense)) {
        body.ops.insert(body.ops.begin(), used->def);
      } else {
        (used->type.is_tensor ? step.inputs : symbols).push_back(used);
      }
    }
    Builder b("prepare");
    Excerpt excerpt(b, weights);
    step.inputs = excerpt.declare(step.inputs, symbols);
    Function routine = b.finish(excerpt.inline_region(body));
    forget_names(routine);
    const auto [known, is_new] = numbers.try_emplace(print(routine), list.size());
    step.routine = known->second;
    routine.name = fmt::format("{}.prepare.{}", function.name, step.routine);
    if (is_new) list.push_back(std::move(routine));
  }
  return steps;
}

Function WeightPreparer::fold(const Function& function) {
  const Weights weights(function, {});
  std::vector<Step> steps = now_.add_steps(function, weights);
  if (steps.empty()) return function;
  if (loaded_.size() < now_.list.size()) {
    const Module module = load_({now_.list.begin() + std::ssize(loaded_), now_.list.end()});
    while (loaded_.size() < now_.list.size())
      loaded_.push_back(module.function(now_.list[loaded_.size()].name));
  }
  // The largest go first, while little else is held beside their originals.
  std::ranges::sort(steps, {}, [](const Step& step) {
    const bool is_first =
        std::ranges::all_of(step.inputs, [](Val input) { return input->is(Opcode::dense); });
    const Val result = step.op->result();
    return std::pair(is_first ? -static_shape(result).count() : 1, result->id);
  });

  Context context(1);
  std::unordered_map<Val, Constants::Blob> known;
  for (const Step& step : steps) {
    Blobs inputs;
    for (const Val tensor : step.inputs)
      inputs.push_back(tensor->is(Opcode::dense) ? tensor->def->data : known.at(tensor));
    Blobs& results = folded_[{step.routine, inputs}];
    if (results.empty()) results = run(step, inputs, context);
    for (std::size_t k = 0; k < results.size(); ++k) known[step.op->results[k]] = results[k];
  }
  Builder b(function);
  const auto constant = [&](Val tensor) {
    return b.dense(tensor->element(), tensor->type.shape, known[tensor]);  // if unknown, unread
  };
  return Remainder(b, weights, constant).run(function);
}

WeightPreparer::Blobs WeightPreparer::run(const Step& step, const Blobs& inputs, Context& context) {
  std::vector<Constants::Memory> borrowed;
  std::vector<ConstView> arguments;
  for (const Val tensor : step.inputs) {
    borrowed.push_back(constants_.borrow(inputs[borrowed.size()]));
    arguments.emplace_back(borrowed.back()->data(), tensor->element(), static_shape(tensor));
  }
  Blobs results;
  std::vector<Constants::Memory> made;
  std::vector<View> outputs;
  for (const Val result : step.op->results) {
    const Extents shape = static_shape(result);
    made.push_back(
        constants_.allocate(shape.count() * size_of(result->element()), !step.feeds_a_step));
    outputs.emplace_back(made.back()->data(), result->element(), shape);
  }
  loaded_[step.routine](arguments, outputs, context);
  for (const Constants::Memory& memory : made) results.push_back(constants_.adopt(memory));
  return results;
}

WeightPreparer::Numbers WeightPreparer::number_weights(const Function& function) const {
  Numbers numbers;
  for (const Val parameter : function.parameters) {
    const auto name = std::ranges::find(plan_.weights, parameter->name);
    if (name != plan_.weights.end())
      numbers[parameter] = static_cast<int>(name - plan_.weights.begin());
  }
  return numbers;
}

Function WeightPreparer::reorder(const Function& function) {
  if (plan_.weights.empty()) return function;
  return put_first(function, function, number_weights(function));
}

void WeightPreparer::keep_only(const std::vector<bool>& is_read) {
  if (plan_.weights.empty()) return;
  std::vector<runtime::BindPlan::Input>& inputs = plan_.uses.back().inputs;
  for (std::size_t input = 0; input < inputs.size(); ++input)
    inputs[input].is_read = is_read[input];
}

Function WeightPreparer::leave_to_bind(const Function& function) {
  if (plan_.weights.empty()) return function;
  const Weights weights(function, plan_.weights);
  Numbers numbers = number_weights(function);
  for (const Step& step : at_bind_.add_steps(function, weights)) {
    std::vector<int> inputs;
    for (const Val tensor : step.inputs) inputs.push_back(numbers.at(tensor));
    const auto [first, is_new] = first_results_.try_emplace({step.routine, inputs}, tensors_);
    if (is_new) {
      tensors_ += static_cast<int>(step.op->results.size());
      plan_.steps.push_back({step.routine, inputs});
    }
    int number = first->second;
    for (const Val result : step.op->results) numbers[result] = number++;
  }

  Builder b(function);
  const auto parameter = [&](Val tensor) {
    const Val added = b.parameter(tensor->name, tensor->element(), tensor->type.shape);
    numbers[added] = numbers[tensor];
    return added;
  };
  Function main = Remainder(b, weights, parameter).run(function);
  const std::unordered_set<Val> read = used_values(main);
  std::erase_if(main.parameters, [&](Val input) {
    return !read.contains(input) && std::ranges::count(function.parameters, input) == 0;
  });
  main = put_first(function, std::move(main), numbers);
  std::vector<runtime::BindPlan::Input>& inputs = plan_.uses.back().inputs;
  for (std::size_t input = 0; input < inputs.size(); ++input)
    inputs[input].is_read = read.contains(main.parameters[input]);
  return main;
}

// The first parameter to have a dimension sets it, so a mismatch is blamed on the caller's input.
Function WeightPreparer::put_first(const Function& declared, Function main,
                                   const Numbers& numbers) {
  runtime::BindPlan::Use use{plan_signature(declared).signature,
                             plan_checks(declared, plan_.weights)};
  Vals inputs;
  for (const Val parameter : std::exchange(main.parameters, {})) {
    const auto number = numbers.find(parameter);
    (number == numbers.end() ? inputs : main.parameters).push_back(parameter);
    if (number != numbers.end()) use.inputs.push_back({number->second});
  }
  main.parameters.insert(main.parameters.end(), inputs.begin(), inputs.end());
  plan_.uses.push_back(std::move(use));
  return main;
}

}  // namespace kiln::driver
