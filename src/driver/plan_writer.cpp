#include "driver/plan_writer.h"

#include <fmt/core.h>

#include <optional>
#include <utility>

#include "ir/print.h"

namespace kiln::driver {

using ir::Expr;
using ir::Val;
using runtime::Register;

namespace {

using Code = runtime::Instruction::Code;

static_assert(runtime::kMaxDimension == ir::kMaxDimension && Extents::kMaxRank == ir::kMaxRank);

Code code_of(ir::Atom::Kind kind) {
  switch (kind) {
    case ir::Atom::Kind::floordiv: return Code::floordiv;
    case ir::Atom::Kind::mod: return Code::mod;
    case ir::Atom::Kind::min: return Code::min;
    default: return Code::max;
  }
}

runtime::Requirement::Relation relation_of(ir::Relation relation) {
  switch (relation) {
    case ir::Relation::equal: return runtime::Requirement::Relation::equal;
    case ir::Relation::at_most: return runtime::Requirement::Relation::at_most;
    default: return runtime::Requirement::Relation::multiple_of;
  }
}

Signature::Parameter describe(Val tensor) {
  Signature::Parameter described{tensor->name, tensor->element(), {}};
  for (const Expr& size : tensor->type.shape)
    described.shape.push_back({size.as_constant(), ir::print(size), is_computed(size)});
  described.is_unsigned = tensor->is_unsigned;
  return described;
}

}  // namespace

PlanWriter::PlanWriter(const ir::Function& function) : function_(function) {
  plan_.name = function.name;
  add_inputs();
  std::vector<runtime::Flow::Step> none;
  for (const ir::Requirement& requirement : function.requirements)
    plan_.requirements.push_back(compute(requirement, none));
  for (const Val result : function.body.yields) {
    const ir::ResultLabel label = function.label_of(plan_.outputs.size());
    Signature::Parameter& described = plan_.signature.outputs.emplace_back(describe(result));
    if (!label.name.empty()) described.name = label.name;
    described.is_unsigned = label.is_unsigned;
    runtime::Argument output{new_register(), {}};
    for (const Expr& size : result->type.shape)
      output.axes.push_back({is_computed(size) ? new_register() : compute(size)});
    plan_.outputs.push_back(std::move(output));
  }
  for (const auto& [result, parameter] : function.aliases)
    plan_.signature.outputs[result].alias = function.position_of(parameter);
}

// Symbols come first, since the shape of any parameter may use any of them.
void PlanWriter::add_inputs() {
  for (const Val parameter : function_.parameters) {
    plan_.signature.inputs.push_back(describe(parameter));
    runtime::Argument input{values_[parameter] = new_register(), {}};
    for (const Expr& size : parameter->type.shape) {
      const Val symbol = size.as_value();
      const bool sets = symbol && symbol->role == ir::Role::dimension && !values_.contains(symbol);
      if (sets) values_[symbol] = new_register();
      input.axes.push_back({.sets_size = sets});
    }
    plan_.inputs.push_back(std::move(input));
  }
  for (const auto& [symbol, parameter, offset] : function_.elements) {
    const int input = function_.position_of(parameter);
    const Register value = emit(Code::element, static_cast<Register>(input), compute(offset));
    values_[symbol] = value;
  }
  for (std::size_t input = 0; input < plan_.inputs.size(); ++input) {
    const ir::Shape& shape = function_.parameters[input]->type.shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      plan_.inputs[input].axes[axis].size = compute(shape[axis]);
  }
}

Register PlanWriter::compute(const Expr& expr, std::vector<runtime::Flow::Step>& steps) {
  if (!is_computed(expr)) return compute(expr);
  // Nothing is shared with other steps, which may not have run, or may have in an earlier round.
  auto earlier = std::tuple(std::exchange(plan_.instructions, {}), std::exchange(atoms_, {}),
                            std::exchange(computed_, {}));
  const Register result = compute(expr);
  steps.insert(steps.end(), plan_.instructions.begin(), plan_.instructions.end());
  std::tie(plan_.instructions, atoms_, computed_) = std::move(earlier);
  return result;
}

runtime::Requirement PlanWriter::compute(const ir::Requirement& requirement,
                                         std::vector<runtime::Flow::Step>& steps) {
  return {relation_of(requirement.relation), compute(requirement.lhs, steps),
          compute(requirement.rhs, steps), requirement.reason, requirement.location.source()};
}

Register PlanWriter::compute(const Expr& expr) {
  std::optional<Register> sum;
  if (expr.constant_term() != 0 || expr.terms().empty()) sum = constant(expr.constant_term());
  for (const ir::Term& term : expr.terms()) {
    Register part = compute(term.factors[0]);
    for (const ir::Atom& factor : std::span(term.factors).subspan(1))
      part = emit(Code::multiply, part, compute(factor));
    if (term.coefficient != 1) part = emit(Code::multiply, part, constant(term.coefficient));
    sum = sum ? emit(Code::add, *sum, part) : part;
  }
  return *sum;
}

Register PlanWriter::compute(const ir::Atom& atom) {
  if (atom.kind == ir::Atom::Kind::value) return register_of(atom.value);
  // Expressions share their parts, so that a walk with no memory could take exponential time.
  if (const auto known = atoms_.find(atom); known != atoms_.end()) return known->second;
  const Register lhs = compute(atom.lhs());
  const Register result = emit(code_of(atom.kind), lhs, compute(atom.rhs()));
  return atoms_[atom] = result;
}

Register PlanWriter::register_of(Val value) const {
  const auto found = values_.find(value);
  if (found == values_.end())
    fail(fmt::format("'{}' is not known before the kernels run", ir::print(Expr(value))));
  return found->second;
}

Register PlanWriter::constant(std::int64_t value) {
  const auto [entry, is_new] = constants_.try_emplace(value);
  if (is_new) entry->second = new_register(value);
  return entry->second;
}

Register PlanWriter::emit(Code code, Register lhs, Register rhs) {
  const auto [entry, is_new] = computed_.try_emplace({code, lhs, rhs});
  if (is_new) plan_.instructions.push_back({code, entry->second = new_register(), lhs, rhs});
  return entry->second;
}

Register PlanWriter::new_register(std::int64_t value) {
  plan_.registers.push_back(value);
  return static_cast<Register>(plan_.registers.size() - 1);
}

void PlanWriter::fail(const std::string& cause) const {
  throw Error(Error::Kind::internal,
              fmt::format("a bug in kiln: '{}' has no launch plan: {}", function_.name, cause));
}

}  // namespace kiln::driver
