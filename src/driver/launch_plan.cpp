#include "driver/launch_plan.h"

#include <fmt/core.h>

#include <map>
#include <optional>
#include <tuple>
#include <unordered_map>

#include "ir/bounds.h"
#include "ir/places.h"
#include "ir/print.h"
#include "passes/kernel/plan_memory.h"

namespace kiln::driver {
namespace {

using ir::Expr;
using ir::Val;
using runtime::Register;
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
    described.shape.push_back({size.as_constant(), ir::print(size)});
  return described;
}

class Planner {
 public:
  explicit Planner(const ir::Function& function) : function_(function) {
    plan_.name = function.name;
    add_inputs();
    for (const ir::Requirement& requirement : function.requirements) {
      plan_.requirements.push_back({relation_of(requirement.relation), compute(requirement.lhs),
                                    compute(requirement.rhs), requirement.reason,
                                    requirement.location.source()});
    }
    for (const Val result : function.body.yields) {
      plan_.signature.outputs.push_back(describe(result));
      runtime::Argument output{new_register(), {}};
      for (const Expr& size : result->type.shape) output.axes.push_back({compute(size)});
      plan_.outputs.push_back(std::move(output));
    }
    for (const auto& [result, parameter] : function.aliases)
      plan_.signature.outputs[result].alias = function.position_of(parameter);
  }

  void add_steps(Constants& constants) {
    for (std::size_t output = 0; output < plan_.outputs.size(); ++output) {
      const Val result = function_.body.yields[output];
      if (result == ir::aliased_parameter(function_, output)) continue;
      if (!result->is(ir::Opcode::alloc) ||
          !values_.emplace(result, plan_.outputs[output].address).second) {
        fail(fmt::format("result {} is not a buffer of its own", output));
      }
    }
    for (const Expr& bytes : passes::slot_sizes(function_.body))
      plan_.slots.push_back({new_register(), compute(bytes)});
    for (const ir::Op* op : function_.body.ops) add_step(*op, constants);
  }

  runtime::Plan finish() { return std::move(plan_); }

 private:
  // Symbols come first, since the shape of any parameter may use any of them.
  void add_inputs() {
    for (const Val parameter : function_.parameters) {
      plan_.signature.inputs.push_back(describe(parameter));
      runtime::Argument input{values_[parameter] = new_register(), {}};
      for (const Expr& size : parameter->type.shape) {
        const Val symbol = size.as_value();
        const bool sets =
            symbol && symbol->role == ir::Role::dimension && !values_.contains(symbol);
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

  void add_step(const ir::Op& op, Constants& constants) {
    switch (op.code) {
      case ir::Opcode::dense:
        plan_.constants.push_back({values_[op.result()] = new_register(), constants.keep(op.data)});
        break;
      case ir::Opcode::alloc:
        if (op.slot >= 0) values_.emplace(op.result(), plan_.slots[op.slot].address);
        break;
      case ir::Opcode::kernel: plan_.steps.emplace_back(make_launch(op)); break;
      case ir::Opcode::assertion: plan_.steps.emplace_back(make_assertion(op)); break;
      default: fail(fmt::format("'{}' is outside any kernel", ir::name_of(op.code)));
    }
  }

  runtime::Assertion make_assertion(const ir::Op& op) {
    runtime::Assertion assertion{register_of(op.operands[0]), op.text, op.location.source()};
    if (!op.indices.empty())
      assertion.index = {register_of(op.operands[1]), compute(op.indices[0])};
    return assertion;
  }

  runtime::Launch make_launch(const ir::Op& kernel) {
    runtime::Launch launch{.kernel = kernels_++, .description = kernel.text};
    for (const Val captured : ir::captures(kernel))
      launch.arguments.push_back(register_of(captured));
    launch.tasks = compute(ir::extents(kernel.loops)[0]);
    if (kernel.loops.size() > 1)
      launch.threads = static_cast<int>(kernel.loops[1]->end.constant_term());
    Expr scratch_bytes;
    for (const Expr& bytes : passes::slot_sizes(kernel.body()))
      scratch_bytes = scratch_bytes + bytes;
    launch.scratch_bytes = compute(scratch_bytes);
    const auto estimate = [&](std::size_t which) {
      return compute(which < kernel.indices.size() ? kernel.indices[which] : Expr());
    };
    launch.instructions = estimate(0);
    launch.bytes = estimate(1);
    launch.flops = estimate(2);
    return launch;
  }

  Register compute(const Expr& expr) {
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

  Register compute(const ir::Atom& atom) {
    if (atom.kind == ir::Atom::Kind::value) return register_of(atom.value);
    // Expressions share their parts, so that a walk with no memory could take exponential time.
    if (const auto known = atoms_.find(atom); known != atoms_.end()) return known->second;
    const Register lhs = compute(atom.lhs());
    const Register result = emit(code_of(atom.kind), lhs, compute(atom.rhs()));
    return atoms_[atom] = result;
  }

  Register register_of(Val value) const {
    const auto found = values_.find(value);
    if (found == values_.end())
      fail(fmt::format("'{}' is not known before the kernels run", ir::print(Expr(value))));
    return found->second;
  }

  Register constant(std::int64_t value) {
    const auto [entry, is_new] = constants_.try_emplace(value);
    if (is_new) entry->second = new_register(value);
    return entry->second;
  }

  Register emit(Code code, Register lhs, Register rhs) {
    const auto [entry, is_new] = computed_.try_emplace({code, lhs, rhs});
    if (is_new) plan_.instructions.push_back({code, entry->second = new_register(), lhs, rhs});
    return entry->second;
  }

  Register new_register(std::int64_t value = 0) {
    plan_.registers.push_back(value);
    return static_cast<Register>(plan_.registers.size() - 1);
  }

  [[noreturn]] void fail(const std::string& cause) const {
    throw Error(Error::Kind::internal,
                fmt::format("a bug in kiln: '{}' has no launch plan: {}", function_.name, cause));
  }

  const ir::Function& function_;
  runtime::Plan plan_;
  int kernels_ = 0;
  std::unordered_map<Val, Register> values_;  // symbols, and the addresses of buffers
  std::map<ir::Atom, Register> atoms_;
  std::map<std::int64_t, Register> constants_;
  std::map<std::tuple<Code, Register, Register>, Register> computed_;
};

}  // namespace

runtime::Plan plan_signature(const ir::Function& function) { return Planner(function).finish(); }

runtime::Plan plan_launches(const ir::Function& function, Constants& constants) {
  Planner planner(function);
  planner.add_steps(constants);
  return planner.finish();
}

runtime::Plan plan_launches(const ir::Function& function) {
  Constants constants;
  return plan_launches(function, constants);
}

}  // namespace kiln::driver
