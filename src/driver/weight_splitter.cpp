#include "driver/weight_splitter.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_set>

#include "driver/launch_plan.h"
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

// For a function that was built from nothing, and so shares its values with no other.
void forget_names(Function& function) {
  for (Value& value : std::const_pointer_cast<Arena>(function.arena)->values) value.name.clear();
}

// Turns each prepared tensor into a parameter.
class Remainder : public Rewriter {
 public:
  Remainder(Builder& builder, const Weights& weights) : Rewriter(builder), weights_(weights) {}

 private:
  Vals rewrite(const Op& op) override {
    if (op.results.empty() || !weights_.is_prepared(op.result())) return copy(op);
    Vals parameters;
    for (const Val result : op.results)
      parameters.push_back(b.parameter(result->name, result->element(), result->type.shape));
    return parameters;
  }

  const Weights& weights_;
};

}  // namespace

WeightSplitter::WeightSplitter(const std::vector<std::string>& names,
                               std::span<const Function> functions) {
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

WeightSplitter::Numbers WeightSplitter::number_weights(const Function& function) const {
  Numbers numbers;
  for (const Val parameter : function.parameters) {
    const auto name = std::ranges::find(plan_.weights, parameter->name);
    if (name != plan_.weights.end())
      numbers[parameter] = static_cast<int>(name - plan_.weights.begin());
  }
  return numbers;
}

Function WeightSplitter::reorder(const Function& function) {
  if (plan_.weights.empty()) return function;
  return put_first(function, function, number_weights(function));
}

Function WeightSplitter::split(const Function& function) {
  if (plan_.weights.empty()) return function;
  const Weights weights(function, plan_.weights);
  Builder b(function);
  Remainder remainder(b, weights);
  Function main = remainder.run(function);
  const std::unordered_set<Val> read = used_values(main);
  std::erase_if(main.parameters, [&](Val parameter) {
    return !read.contains(parameter) && std::ranges::count(function.parameters, parameter) == 0;
  });
  const auto is_taken = [&](Val tensor) {
    return weights.is_prepared(tensor) && read.contains(remainder.map(tensor));
  };

  std::unordered_set<Val> needed;  // by a step
  std::vector<const Op*> steps;
  for (auto op = function.body.ops.rbegin(); op != function.body.ops.rend(); ++op) {
    if (is_loop_nest(**op) && std::ranges::any_of((*op)->results, [&](Val result) {
          return needed.contains(result) || is_taken(result);
        })) {
      for_each_use(**op, [&](Val value) { needed.insert(value); });
      steps.push_back(*op);
    }
  }
  Numbers numbers = number_weights(function);
  Numbers bound = numbers;
  for (auto op = steps.rbegin(); op != steps.rend(); ++op) {
    add_step(function, **op, weights, numbers);
    for (const Val result : (*op)->results) {
      if (is_taken(result)) bound[remainder.map(result)] = numbers.at(result);
    }
  }

  main = put_first(function, std::move(main), bound);
  std::vector<runtime::BindPlan::Input>& inputs = plan_.uses.back().inputs;
  for (std::size_t input = 0; input < inputs.size(); ++input)
    inputs[input].is_read = read.contains(main.parameters[input]);
  return main;
}

void WeightSplitter::add_step(const Function& function, const Op& op, const Weights& weights,
                              Numbers& numbers) {
  Region body{.yields = op.results};
  Vals tensors;
  Vals symbols;
  for (const Val used : captures(op)) {
    if (used->is(Opcode::dense)) {
      body.ops.push_back(used->def);
    } else {
      (used->type.is_tensor ? tensors : symbols).push_back(used);
    }
  }
  body.ops.push_back(&op);

  Builder b("prepare");
  Excerpt excerpt(b, weights);
  runtime::BindPlan::Step step;
  for (const Val tensor : excerpt.declare(tensors, symbols))
    step.inputs.push_back(numbers.at(tensor));
  Function routine = b.finish(excerpt.inline_region(body));
  forget_names(routine);

  const auto [known, is_new_routine] =
      routine_numbers_.try_emplace(print(routine), static_cast<int>(routines_.size()));
  step.routine = known->second;
  if (is_new_routine) {
    routine.name = fmt::format("{}.prepare.{}", function.name, step.routine);
    routines_.push_back(std::move(routine));
  }
  const auto [first, is_new_step] =
      first_results_.try_emplace({step.routine, step.inputs}, tensors_);
  if (is_new_step) {
    tensors_ += static_cast<int>(op.results.size());
    plan_.steps.push_back(std::move(step));
  }
  int number = first->second;
  for (const Val result : op.results) numbers[result] = number++;
}

// The first parameter to have a dimension sets it, so a mismatch is blamed on the caller's input.
Function WeightSplitter::put_first(const Function& declared, Function main,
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
