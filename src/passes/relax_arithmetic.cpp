// Takes the two liberties with rounding that the default numerics allow.
//
//   add(mul(%a, %b), %c)  ->  fma(%a, %b, %c)        if that add is the product's only use
//   div(%x[i, j], %s[i])  ->  div_recip(...)         if the divisor is loop-invariant, and the
//                                                    quotient feeds no rounding or equality test
//
// A value must have the same bits wherever it is computed: `x*s - max(x*s)` is 0 at the maximum
// even if the product is written twice. So both decisions are made per formula (a computation with
// its subscripts ignored), for the whole function at once.
#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>

#include "ir/fold.h"
#include "ir/rewriter.h"
#include "passes/dependence.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;

bool is_wide_float(Val value) {
  return is_float(value->element()) && !is_small_float(value->element());
}

bool needs_exact_operand(Opcode code) {
  using enum Opcode;
  switch (code) {
    case floor:
    case ceil:
    case trunc:
    case round:
    case roundeven:
    case fptosi:
    case fptoui:
    case rem:
    case oeq:
    case one: return true;
    default: return false;
  }
}

class Formulas {
 public:
  explicit Formulas(const Function& function) {
    for (const Op* op : function.body.ops) {
      if (is_loop_nest(*op)) add_nest(*op);
    }
    // Operands come before their users.
    for (auto formula = formulas_.rbegin(); formula != formulas_.rend(); ++formula) {
      if (!formula->feeds_exact_use && !needs_exact_operand(formula->code)) continue;
      for (const int operand : formula->operands) formulas_[operand].feeds_exact_use = true;
    }
  }

  int of(Val value) const {
    const auto found = numbers_.find(value);
    return found == numbers_.end() ? kIndex : found->second;
  }

  bool is_fusable_product(Val value) const {
    return value->is(Opcode::mul) && is_wide_float(value) && formulas_[of(value)].user != kMany;
  }

  bool may_use_reciprocal(Val quotient) const {
    const Formula& formula = formulas_[of(quotient)];
    return is_wide_float(quotient) && !formula.has_varying_divisor && !formula.feeds_exact_use;
  }

 private:
  static constexpr int kIndex = 0;  // the formula of every loop index, symbol and carried value
  static constexpr int kNone = -1;
  static constexpr int kMany = -2;
  static constexpr int kSum = -3;

  struct Formula {
    Opcode code = Opcode::index;
    std::vector<int> operands;
    int user = kNone;
    bool has_varying_divisor = false;
    bool feeds_exact_use = false;
  };

  int intern(Opcode code, DType type, std::uint64_t bits, std::vector<int> operands) {
    if (is_commutative(code) && operands[0] > operands[1]) std::swap(operands[0], operands[1]);
    const auto [entry, is_new] =
        interned_.try_emplace({code, type, bits, operands}, static_cast<int>(formulas_.size()));
    if (is_new) formulas_.push_back({code, std::move(operands)});
    return entry->second;
  }

  void add_use(int formula, int user) {
    int& known = formulas_[formula].user;
    known = known == kNone || known == user ? user : kMany;
  }

  int formula_of(const Op& op) {
    if (op.code == Opcode::index) return kIndex;
    if (op.code == Opcode::read) {
      const Val tensor = op.operands[0];
      return numbers_.contains(tensor) ? of(tensor)
                                       : intern(op.code, tensor->element(), tensor->id, {});
    }
    std::vector<int> operands;
    for (const Val operand : op.operands) operands.push_back(of(operand));
    const int formula = intern(op.code, op.result()->element(), op.bits, operands);
    const bool repeats = operands.size() == 2 && operands[0] == operands[1];
    for (const int operand : operands) add_use(operand, repeats ? kMany : formula);
    return formula;
  }

  void add_region(const Op& nest, const Region& region, const Dependence& dependence) {
    for (const Op* op : region.ops) {
      if (!op->regions.empty()) {
        // Control flow is left as written, and so is whatever it uses.
        for (const Val used : captures(*op)) {
          add_use(of(used), kMany);
          formulas_[of(used)].feeds_exact_use = true;
        }
        continue;
      }
      const int formula = numbers_[op->result()] = formula_of(*op);
      if (op->code != Opcode::div) continue;
      formulas_[formula].has_varying_divisor |=
          !nest.body().args.empty() ||
          dependence.innermost(op->operands[1]) >= dependence.innermost(op->operands[0]);
    }
  }

  void add_nest(const Op& nest) {
    const Dependence dependence(nest);
    std::vector<int> yields;
    for (const Val tensor : nest.operands) add_use(yields.emplace_back(of(tensor)), kMany);
    for (const Region& region : nest.regions) {
      add_region(nest, region, dependence);
      const bool is_summed = &region == &nest.body() && nest.code == Opcode::reduce &&
                             nest.combiners[0] == Opcode::add;
      for (const Val yield : region.yields)
        add_use(yields.emplace_back(of(yield)), is_summed ? kSum : kMany);
    }
    for (const Val result : nest.results) {
      numbers_[result] = nest.code == Opcode::generic
                             ? yields[0]
                             : intern(nest.code, result->element(), result->id, yields);
    }
  }

  std::vector<Formula> formulas_{{.user = kMany, .has_varying_divisor = true}};
  std::map<std::tuple<Opcode, DType, std::uint64_t, std::vector<int>>, int> interned_;
  std::unordered_map<Val, int> numbers_;
};

class Relaxer : public Rewriter {
 public:
  Relaxer(Builder& builder, const Function& function, bool has_fma)
      : Rewriter(builder), formulas_(function), has_fma_(has_fma) {}

 private:
  Vals rewrite(const Op& op) override {
    if (op.code == Opcode::div && formulas_.may_use_reciprocal(op.result())) {
      return {b.scalar(Opcode::div_recip, map(op.operands))};
    }
    if (op.code == Opcode::add || op.code == Opcode::sub) {
      if (const Val fused = multiply_add(op)) return {fused};
    }
    if (op.code == Opcode::reduce && op.combiners[0] == Opcode::add &&
        is_fusable(op.body().yields[0])) {
      Op fused = op;
      fused.combiners = {Opcode::fma};
      return copy(fused);
    }
    return copy(op);
  }

  bool is_fusable(Val value) const { return has_fma_ && formulas_.is_fusable_product(value); }

  Val multiply_add(const Op& op) {
    const Vals& terms = op.operands;
    // Between two products, the choice goes by formula, as operand order may differ between copies.
    const bool second = is_fusable(terms[1]) &&
                        (!is_fusable(terms[0]) || formulas_.of(terms[1]) > formulas_.of(terms[0]));
    const Val product = terms[second ? 1 : 0];
    if (!is_fusable(product)) return nullptr;
    Vals operands = map(product->def->operands);
    operands.push_back(map(terms[second ? 0 : 1]));
    if (op.code == Opcode::sub) {
      Val& negated = operands[second ? 0 : 2];
      negated = b.scalar(Opcode::neg, {negated});
    }
    return b.scalar(Opcode::fma, operands);
  }

  Formulas formulas_;
  bool has_fma_;
};

}  // namespace

Function relax_arithmetic(const Function& function, const Options& options) {
  if (options.strict_fp) return function;
  Builder builder(function);
  return Relaxer(builder, function, options.target.has_fma).run(function);
}

}  // namespace kiln::passes
