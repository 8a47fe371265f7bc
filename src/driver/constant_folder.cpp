#include "driver/constant_folder.h"

#include <algorithm>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "analysis/weights.h"
#include "ir/rewriter.h"

namespace kiln::driver {
namespace {

using ir::Op;
using ir::Val;
using KnownTensors = std::unordered_map<Val, Constants::Blob>;

// The ops behind the prepared tensors that a call still reads, in order.
std::vector<const Op*> ops_to_fold(const ir::Function& function, const analysis::Weights& weights) {
  std::unordered_set<Val> needed;
  const auto read_in_call = [&](Val value) {
    if (weights.is_prepared(value)) needed.insert(value);
  };
  std::ranges::for_each(function.body.yields, read_in_call);
  std::vector<const Op*> ops;
  for (auto op = function.body.ops.rbegin(); op != function.body.ops.rend(); ++op) {
    const bool is_needed =
        std::ranges::any_of((*op)->results, [&](Val result) { return needed.contains(result); });
    if (is_needed) {
      for_each_use(**op, [&](Val value) {
        if (value->def && is_loop_nest(*value->def)) needed.insert(value);
      });
      ops.push_back(*op);
    }
    if ((*op)->results.empty() || !weights.is_prepared((*op)->result()))
      for_each_use(**op, read_in_call);
  }
  std::ranges::reverse(ops);
  return ops;
}

ir::Function as_routine(const Op& op, std::string name) {
  ir::Builder b(std::move(name));
  ir::Rewriter rewriter(b);
  for (const Val tensor : captures(op))
    rewriter.bind(tensor, b.parameter({}, tensor->element(), tensor->type.shape));
  return b.finish(rewriter.inline_region({.ops = {&op}, .yields = op.results}));
}

Extents static_shape(Val tensor) {
  std::vector<std::int64_t> sizes;
  for (const ir::Expr& size : tensor->type.shape) sizes.push_back(size.constant_term());
  return sizes;
}

class ConstantWriter : public ir::Rewriter {
 public:
  ConstantWriter(ir::Builder& builder, const analysis::Weights& weights, const KnownTensors& known)
      : Rewriter(builder), weights_(weights), known_(known) {}

 private:
  ir::Vals rewrite(const Op& op) override {
    if (!is_loop_nest(op) || !weights_.is_prepared(op.result()) || !known_.contains(op.result()))
      return copy(op);
    ir::Vals tensors;
    for (const Val result : op.results)
      tensors.push_back(b.dense(result->element(), result->type.shape, known_.at(result)));
    return tensors;
  }

  const analysis::Weights& weights_;
  const KnownTensors& known_;
};

}  // namespace

struct ConstantFolder::Step {
  const Op* op;
  ir::Structure structure;
  std::string routine;
  bool feeds_a_step = false;
};

ir::Function ConstantFolder::fold(const ir::Function& function) {
  const analysis::Weights weights(function, {});
  std::vector<Step> steps;
  for (const Op* op : ops_to_fold(function, weights)) steps.push_back({op, structure_of(*op)});
  if (steps.empty()) return function;
  std::unordered_set<const Op*> feeding;
  for (const Step& step : steps)
    for_each_use(*step.op, [&](Val used) { feeding.insert(used->def); });
  for (Step& step : steps) step.feeds_a_step = feeding.contains(step.op);

  // The largest go first, while little else is held beside their originals.
  const auto is_first = [&](const Step& step) {
    return std::ranges::all_of(captures(*step.op),
                               [](Val used) { return used->is(ir::Opcode::dense); });
  };
  std::ranges::sort(steps, {}, [&](const Step& step) {
    const Val result = step.op->result();
    return std::pair(is_first(step) ? -static_shape(result).count() : 1, result->id);
  });

  const Module routines = load_routines(steps);
  Context context(1);
  KnownTensors known;
  for (const Step& step : steps) {
    Blobs inputs;
    for (const Val tensor : captures(*step.op))
      inputs.push_back(tensor->is(ir::Opcode::dense) ? tensor->def->data : known.at(tensor));
    Blobs& results = results_[{step.structure, inputs}];
    if (results.empty()) results = run(step, routines.function(step.routine), inputs, context);
    for (std::size_t k = 0; k < results.size(); ++k) known[step.op->results[k]] = results[k];
  }
  ir::Builder builder(function);
  return ConstantWriter(builder, weights, known).run(function);
}

Module ConstantFolder::load_routines(std::span<Step> steps) const {
  std::map<ir::Structure, std::string> names;
  std::vector<ir::Function> routines;
  for (Step& step : steps) {
    const auto [entry, is_new] =
        names.try_emplace(step.structure, "fold." + std::to_string(names.size()));
    step.routine = entry->second;
    if (is_new) routines.push_back(as_routine(*step.op, step.routine));
  }
  return load_(std::move(routines));
}

ConstantFolder::Blobs ConstantFolder::run(const Step& step, const CompiledFunction& routine,
                                          const Blobs& inputs, Context& context) {
  std::vector<Constants::Memory> borrowed;
  std::vector<ConstView> arguments;
  for (const Val tensor : captures(*step.op)) {
    borrowed.push_back(constants_.borrow(inputs[borrowed.size()]));
    arguments.emplace_back(borrowed.back()->data(), tensor->element(), static_shape(tensor));
  }
  std::vector<Constants::Memory> made;
  std::vector<View> outputs;
  for (const Val result : step.op->results) {
    const Extents shape = static_shape(result);
    made.push_back(
        constants_.allocate(shape.count() * size_of(result->element()), !step.feeds_a_step));
    outputs.emplace_back(made.back()->data(), result->element(), shape);
  }
  routine(arguments, outputs, context);
  Blobs results;
  for (const Constants::Memory& memory : made) results.push_back(constants_.adopt(memory));
  return results;
}

}  // namespace kiln::driver
