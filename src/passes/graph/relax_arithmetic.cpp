// Takes the two liberties with rounding that the default numerics allow.
//
//   reduce add { %a * %b }    ->  reduce fma { %a * %b }
//   div(%e[i, j], %sum[i])    ->  div_recip(...)     if this is a softmax: %e is an exponential,
//                                                    %sum adds it up, and the row has one divisor
//
// A value must have the same bits wherever it is computed. So the second decision is made per
// formula (a computation with its subscripts ignored), for the whole function at once.
#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>

#include "analysis/dependence.h"
#include "ir/fold.h"
#include "ir/rewriter.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;

bool is_wide_float(Val value) {
  return is_float(value->element()) && !is_small_float(value->element());
}

bool is_sum(const Op& op) { return op.code == Opcode::reduce && op.combiners[0] == Opcode::add; }

class Formulas {
 public:
  explicit Formulas(const Function& function) {
    for (const Op* op : function.body.ops) {
      if (is_loop_nest(*op) && !is_named_nest(*op)) add_nest(*op);
    }
  }

  bool may_use_reciprocal(const Op& division) const {
    const int weight = of(division.operands[0]);
    const Opcode code = formulas_[weight].code;
    return is_wide_float(division.result()) && (code == Opcode::exp || code == Opcode::exp2) &&
           formulas_[of(division.operands[1])].term == weight &&
           !formulas_[of(division.result())].has_varying_divisor;
  }

 private:
  static constexpr int kOther = 0;  // loop indices, symbols, carried values and control flow

  struct Formula {
    Opcode code = Opcode::index;
    int term = kOther;  // of a sum
    bool has_varying_divisor = false;
  };

  int of(Val value) const {
    const auto found = numbers_.find(value);
    return found == numbers_.end() ? kOther : found->second;
  }

  int intern(Opcode code, DType type, std::uint64_t bits, std::vector<int> operands) {
    if (is_commutative(code) && operands[0] > operands[1]) std::swap(operands[0], operands[1]);
    const auto [entry, is_new] =
        interned_.try_emplace({code, type, bits, operands}, static_cast<int>(formulas_.size()));
    if (is_new) formulas_.push_back({code});
    return entry->second;
  }

  int formula_of(const Op& op) {
    if (op.code == Opcode::index) return kOther;
    if (op.code == Opcode::read) {
      const Val tensor = op.operands[0];
      return numbers_.contains(tensor) ? of(tensor)
                                       : intern(op.code, tensor->element(), tensor->id, {});
    }
    std::vector<int> operands;
    for (const Val operand : op.operands) operands.push_back(of(operand));
    return intern(op.code, op.result()->element(), op.bits, std::move(operands));
  }

  void add_nest(const Op& nest) {
    const Dependence dependence(nest);
    for (const Region& region : nest.regions) {
      walk(region, [&](const Op& op) {
        if (!op.regions.empty()) return;
        const int formula = numbers_[op.result()] = formula_of(op);
        if (op.code != Opcode::div) return;
        formulas_[formula].has_varying_divisor |=
            !nest.body().args.empty() ||
            dependence.innermost(op.operands[1]) >= dependence.innermost(op.operands[0]);
      });
    }
    const int element = of(nest.body().yields[0]);
    for (const Val result : nest.results) {
      numbers_[result] = nest.code == Opcode::generic
                             ? element
                             : intern(nest.code, result->element(), result->id, {});
    }
    if (is_sum(nest)) formulas_[of(nest.result())].term = element;
  }

  std::vector<Formula> formulas_{1};
  std::map<std::tuple<Opcode, DType, std::uint64_t, std::vector<int>>, int> interned_;
  std::unordered_map<Val, int> numbers_;
};

class Relaxer : public Rewriter {
 public:
  Relaxer(Builder& builder, const Function& function, bool has_fma)
      : Rewriter(builder), formulas_(function), has_fma_(has_fma) {}

 private:
  Vals rewrite(const Op& op) override {
    if (op.code == Opcode::div && formulas_.may_use_reciprocal(op))
      return {b.scalar(Opcode::div_recip, map(op.operands))};
    if (!has_fma_ || !is_sum(op) || !is_wide_float(op.result()) ||
        !op.body().yields[0]->is(Opcode::mul))
      return copy(op);
    Op fused = op;
    fused.combiners = {Opcode::fma};
    return copy(fused);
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
