#include "runner/saved.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <map>

#include "runtime/variant.h"

namespace kiln::runner {
namespace {

using runtime::BindPlan;
using runtime::Variant;

[[noreturn]] void refuse_choice(const std::string& cause) {
  throw Error(Error::Kind::argument, cause);
}

// `targets` may be a list with commas, as it is for the compiler.
void keep_targets(const std::string& targets, std::vector<Variant>& variants) {
  if (targets.empty()) return;
  const auto is_listed = [&](const std::string& name) {
    return (',' + targets + ',').find(',' + name + ',') != std::string::npos;
  };
  std::vector<std::string> known;
  for (const Variant& variant : variants) known.push_back(variant.code.target);
  std::erase_if(variants, [&](const Variant& variant) {
    const std::string& target = variant.code.target;
    return !is_listed(target) && !is_listed(target.substr(0, target.find(':')));
  });
  if (!variants.empty()) return;
  refuse_choice(
      fmt::format("it has no code for '{}', only for: {}", targets, fmt::join(known, ", ")));
}

std::size_t find_function(const Variant& variant, const std::string& entry) {
  const std::vector<BindPlan::Use>& uses = variant.bind_plan.uses;
  std::vector<std::string> names;
  for (const runtime::Plan& plan : variant.plans) {
    if (!plan.is_part && (uses.empty() || &plan < &variant.plans[0] + uses.size()))
      names.push_back(plan.name);
  }
  if (entry.empty() && names.size() == 1) return 0;
  if (entry.empty()) {
    refuse_choice(fmt::format("it has {} functions; choose one with --entry: {}", names.size(),
                              fmt::join(names, ", ")));
  }
  const auto found = std::ranges::find(names, entry);
  if (found != names.end()) return found - names.begin();
  refuse_choice(fmt::format("it has no function '{}'; it has: {}", entry, fmt::join(names, ", ")));
}

// Lets `bind` do without the weights of the other functions, which must then not be called.
void keep_weights_of(std::size_t function, Variant& variant) {
  const BindPlan& all = variant.bind_plan;
  if (all.uses.empty()) return;
  BindPlan kept{.uses = std::vector<BindPlan::Use>(all.uses.size())};
  for (std::size_t k = 0; k < all.uses.size(); ++k) {
    if (variant.plans[k].name == variant.plans[function].name)
      kept.uses[k] = all.uses[k];  // or its part
  }
  const BindPlan::Use& use = kept.uses[function];
  std::map<int, int> numbers;  // of the tensors that are kept, by their old ones
  for (const BindPlan::Input& input : std::span(use.inputs).first(use.checks.inputs.size())) {
    if (numbers.emplace(input.tensor, numbers.size()).second)
      kept.weights.push_back(all.weights[input.tensor]);
  }
  auto tensor = static_cast<int>(all.weights.size());
  for (BindPlan::Step step : all.steps) {
    const int first = tensor;
    tensor += static_cast<int>(variant.plans[all.uses.size() + step.routine].outputs.size());
    if (!std::ranges::all_of(step.inputs, [&](int input) { return numbers.contains(input); }))
      continue;
    for (int& input : step.inputs) input = numbers[input];
    for (int result = first; result < tensor; ++result) numbers.emplace(result, numbers.size());
    kept.steps.push_back(std::move(step));
  }
  for (BindPlan::Use& own : kept.uses) {
    for (BindPlan::Input& input : own.inputs) input.tensor = numbers[input.tensor];
  }
  variant.bind_plan = std::move(kept);
}

// The compiler has moved the weights to the front, and put prepared tensors after them.
runtime::Plan in_declared_order(std::size_t function, const Variant& variant) {
  const runtime::Plan& compiled = variant.plans[function];
  const BindPlan& bind_plan = variant.bind_plan;
  if (bind_plan.uses.empty()) return compiled;
  runtime::Plan plan = compiled;
  plan.inputs.clear();
  plan.signature.inputs.clear();
  std::size_t weight = 0;
  std::size_t other = bind_plan.uses[function].inputs.size();
  for (const Signature::Parameter& input : bind_plan.uses[function].declared.inputs) {
    const std::size_t from =
        std::ranges::count(bind_plan.weights, input.name) > 0 ? weight++ : other++;
    for (std::size_t output = 0; output < plan.outputs.size(); ++output) {
      if (compiled.signature.outputs[output].alias == from)
        plan.signature.outputs[output].alias = plan.inputs.size();
    }
    plan.inputs.push_back(compiled.inputs.at(from));
    plan.signature.inputs.push_back(compiled.signature.inputs[from]);
  }
  return plan;
}

}  // namespace

Callee load_callee(const std::shared_ptr<const runtime::Buffer>& contents,
                   const std::filesystem::path& file, const Choice& choice) {
  const auto start = std::chrono::steady_clock::now();
  runtime::Plan declared;
  std::vector<std::string> weights;
  const Module module = runtime::load_module(contents, file, [&](std::vector<Variant>& variants) {
    keep_targets(choice.target, variants);
    for (Variant& variant : variants) {
      if (choice.needs_strict_fp && !variant.strict_fp)
        refuse_choice("it was compiled without --strict-fp");
      keep_weights_of(find_function(variant, choice.entry), variant);
    }
    // The variants agree on these.
    declared = in_declared_order(find_function(variants[0], choice.entry), variants[0]);
    weights = variants[0].bind_plan.weights;
  });
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return {
      module, std::move(declared), std::move(weights), {"load", elapsed.count(), module.target()}};
}

}  // namespace kiln::runner
