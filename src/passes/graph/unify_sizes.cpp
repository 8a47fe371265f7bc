// Solves the equalities between sizes, so that later passes compare shapes as plain expressions.
//
//   func @f(%x: f32[M, N], %bias: f32[K]) { require K == N ... }
// becomes
//   func @f(%x: f32[M, N], %bias: f32[N]) { ... }
//
// A dimension with a required bound or divisor is then replaced by one that carries those.
//
// Nothing goes unchecked: a call compares every dimension with the signature. And since later
// passes may never allocate an intermediate tensor, that its sizes are not negative becomes a
// requirement here.
#include <algorithm>
#include <map>

#include "ir/bounds.h"
#include "ir/rewriter.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;

class Solver {
 public:
  explicit Solver(const Function& function) : function_(function) {}

  void equate(const Expr& lhs, const Expr& rhs) {
    Expr a = resolve(lhs);
    Expr b = resolve(rhs);
    // Of two symbols the earlier stays, so a mismatch is blamed on the later argument.
    if (a.as_value() && b.as_value() && a.as_value()->id < b.as_value()->id) std::swap(a, b);
    if (!eliminate(a.as_value(), b)) eliminate(b.as_value(), a);
  }

  const std::map<Val, Expr>& solutions() const { return solutions_; }

 private:
  Expr resolve(const Expr& expr) const {
    return expr.substitute([&](Val value) {
      const auto found = solutions_.find(value);
      return found == solutions_.end() ? Expr(value) : found->second;
    });
  }

  // An element's offset must be known before the element is.
  bool would_be_circular(Val symbol, const Expr& solution) const {
    const auto& elements = function_.elements;
    return std::ranges::any_of(elements, [&](const auto& e) { return solution.uses(e.symbol); }) &&
           std::ranges::any_of(elements,
                               [&](const auto& e) { return resolve(e.offset).uses(symbol); });
  }

  bool eliminate(Val symbol, const Expr& solution) {
    if (!symbol || symbol->role != Role::dimension || solution.uses(symbol) ||
        solution.as_constant().value_or(0) < 0 || would_be_circular(symbol, solution)) {
      return false;
    }
    for (auto& entry : solutions_) entry.second = entry.second.substitute(symbol, solution);
    solutions_[symbol] = solution;
    return true;
  }

  const Function& function_;
  std::map<Val, Expr> solutions_;
};

Function with_sizes_checked(const Function& function) {
  const Prover prover(function);
  Builder b(function);
  walk(function.body, [&](const Op& op) {
    if (!is_loop_nest(op) || std::ranges::count(function.body.yields, op.result()) > 0) return;
    b.location = op.location;
    for (const Expr& size : op.result()->type.shape) {
      if (!prover.non_negative(size))
        b.require(Relation::at_most, 0, size, "a tensor must not have a negative size");
    }
  });
  Function checked = function;
  checked.requirements = b.function().requirements;
  return checked;
}

Function with_sizes_replaced(const Function& function, Builder& b,
                             const std::map<Val, Expr>& sizes) {
  if (sizes.empty()) return function;
  Rewriter rewriter(b);
  for (const auto& [symbol, size] : sizes) rewriter.bind_index(symbol, size);

  b.function().parameters.clear();
  for (const Val parameter : function.parameters) {
    rewriter.bind(parameter,
                  b.parameter(parameter->name, parameter->element(),
                              rewriter.map(parameter->type.shape), parameter->is_unsigned));
  }
  for (ElementSymbol& element : b.function().elements) {
    element = {element.symbol, rewriter.map(element.parameter), rewriter.map(element.offset)};
  }
  for (Alias& alias : b.function().aliases) alias.parameter = rewriter.map(alias.parameter);
  b.function().requirements.clear();
  for (const Requirement& requirement : function.requirements) {
    b.location = requirement.location;
    b.require(requirement.relation, rewriter.map(requirement.lhs), rewriter.map(requirement.rhs),
              requirement.reason);
  }
  return rewriter.run(function);
}

Function with_equalities_solved(const Function& function) {
  Solver solver(function);
  for (const Requirement& requirement : function.requirements) {
    if (requirement.relation == Relation::equal) solver.equate(requirement.lhs, requirement.rhs);
  }
  Builder b(function);
  return with_sizes_replaced(function, b, solver.solutions());
}

Function with_bounds_declared(const Function& function) {
  Builder b(function);
  std::map<Val, Expr> sizes;
  for (const auto& [symbol, declared] : declared_sizes(function))
    sizes[symbol] = b.dimension(symbol->name, declared);
  return with_sizes_replaced(function, b, sizes);
}

}  // namespace

Function unify_sizes(const Function& function, const Options& /*options*/) {
  return with_sizes_checked(with_bounds_declared(with_equalities_solved(function)));
}

}  // namespace kiln::passes
