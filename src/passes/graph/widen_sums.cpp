// Carries the running sums of scans and scatters in a wider type than they are written in.
//
//   %y    = scan (; j < N) carry (%s = bf16(0)) { %s + %x[j] }
// becomes
//   %wide = scan (; j < N) carry (%s = f32(0)) { %s + fcast<f32>(%x[j]) }
//   %y    = generic (j < N) { fcast<bf16>(%wide[j]) }
//
// Small floats widen to f32, and a sum that may be long widens to f64. A running sum is a carried
// value to which each step adds, or which it keeps or replaces, by any selects. A running product
// of small floats widens too. Anything else rounds at each step, as written.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "analysis/cost.h"
#include "analysis/updates.h"
#include "ir/bounds.h"
#include "ir/places.h"
#include "ir/rewriter.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;
using ValueSet = std::unordered_set<Val>;

// So many equal terms, which is the worst case, drift by less than 1e-4 in f32.
constexpr std::int64_t kDriftlessTerms = 4096;

// A wide scatter copies its whole tensor, which costs little if that stays in the cache or is
// written many times over.
constexpr double kCachedElements = 65536;
constexpr double kManyWrites = 64;

struct RunningSum {
  ValueSet steps;  // from the carried value to its next one, both included
  bool is_product = false;
};

std::optional<RunningSum> as_running_sum(const Region& body, std::size_t position) {
  const Val carried = body.args[position];
  const ValueSet dependents = with_dependents({carried}, body);
  RunningSum sum;
  bool adds = false;
  for (Vals pending{body.yields[position]}; !pending.empty();) {
    const Val value = pending.back();
    pending.pop_back();
    if (!dependents.contains(value) || !sum.steps.insert(value).second || value == carried)
      continue;
    const Opcode code = value->def->code;
    const Vals& in = value->def->operands;
    if (code != Opcode::select) {
      if (code != Opcode::add && code != Opcode::sub && code != Opcode::mul) return std::nullopt;
      if (dependents.contains(in[1]) && (code == Opcode::sub || dependents.contains(in[0])))
        return std::nullopt;
      (code == Opcode::mul ? sum.is_product : adds) = true;
    }
    pending.insert(pending.end(), in.end() - 2, in.end());
  }
  return sum.is_product != adds && sum.steps.contains(carried) ? std::optional(sum) : std::nullopt;
}

// The most terms that one element of a scatter may receive.
Expr most_collisions(const Op& scatter) {
  const Op sorted = with_independent_loops_first(scatter);
  return product(extents(sorted.reduced_loops()));
}

class Widener : public Rewriter {
 public:
  Widener(Builder& builder, const Function& function) : Rewriter(builder), prover_(function) {}

  // Nothing if no value that `op` carries widens.
  std::vector<DType> wider_types(const Op& op) const {
    if (op.code != Opcode::scan && op.code != Opcode::scatter) return {};
    std::vector<DType> types;
    bool widens = false;
    for (const Val carried : op.body().args) {
      const auto sum =
          is_float(carried->element()) ? as_running_sum(op.body(), types.size()) : std::nullopt;
      types.push_back(sum ? wider_type(op, carried->element(), *sum) : carried->element());
      widens |= types.back() != carried->element();
    }
    return widens ? types : std::vector<DType>();
  }

 private:
  DType wider_type(const Op& op, DType type, const RunningSum& sum) const {
    const bool is_scan = op.code == Opcode::scan;
    const Expr terms = is_scan ? op.loops.back()->end : most_collisions(op);
    if (prover_.non_negative(1 - terms)) return type;
    if (is_small_float(type)) return f32;
    const bool is_long = !prover_.non_negative(kDriftlessTerms - terms) && !sum.is_product;
    return is_long && (is_scan || is_cheap_to_copy(op)) ? f64 : type;
  }

  bool is_cheap_to_copy(const Op& scatter) const {
    const double elements = estimate(scatter.result()->type.shape);
    return !is_aliased(b.function(), first_version(scatter.result())) &&
           (elements <= kCachedElements || points(scatter) >= kManyWrites * elements);
  }

  Vals rewrite(const Op& op) override {
    const std::vector<DType> types = wider_types(op);
    if (types.empty()) return copy(op);
    Op wide = copy_header(op);
    if (op.code == Opcode::scatter) wide.operands = {converted(wide.operands[0], types[0])};
    b.add_region(wide, {}, [&] {
      Vals first = inline_region(op.regions[0]);
      for (std::size_t k = 0; op.code == Opcode::scan && k < first.size(); ++k)
        first[k] = cast(first[k], types[k]);
      return first;
    });
    Vals carried;
    for (const DType type : types)
      carried.push_back(b.carried(Type::scalar(type), op.body().args[carried.size()]->name));
    b.add_region(wide, carried, [&] { return step(op.body(), carried); });
    Vals results = b.append_nest(std::move(wide));
    for (std::size_t k = 0; k < results.size(); ++k)
      results[k] = converted(results[k], op.results[k]->element());
    return results;
  }

  Val converted(Val tensor, DType type) {
    if (tensor->element() == type) return tensor;
    return b.generic(tensor->type.shape, [&](std::span<const Val> at) {
      return cast(b.read(tensor, as_exprs(at)), type);
    });
  }

  Val cast(Val value, DType type) {
    return value->element() == type ? value : b.convert(Opcode::fcast, value, type);
  }

  // Whatever else uses a step of a sum gets it rounded.
  Vals step(const Region& body, const Vals& carried) {
    std::unordered_map<Val, DType> steps;
    std::unordered_map<Val, Val> wide;
    const auto define = [&](Val original, Val value) {
      bind(original, cast(wide[original] = value, original->element()));
    };
    const auto widened = [&](Val original, DType type) {
      return cast(wide.contains(original) ? wide[original] : map(original), type);
    };
    for (std::size_t k = 0; k < carried.size(); ++k) {
      define(body.args[k], carried[k]);
      if (carried[k]->type == body.args[k]->type) continue;
      const RunningSum sum = as_running_sum(body, k).value();
      for (const Val value : sum.steps) steps[value] = carried[k]->element();
    }
    for (const Op* op : body.ops) {
      if (op->results.size() != 1 || !steps.contains(op->result())) {
        inline_region({.ops = {op}});
        continue;
      }
      Vals operands = map(op->operands);
      for (std::size_t k = operands.size() - 2; k < operands.size(); ++k)
        operands[k] = widened(op->operands[k], steps[op->result()]);
      define(op->result(), b.scalar(op->code, operands));
    }
    Vals next;
    for (const Val yield : body.yields)
      next.push_back(widened(yield, carried[next.size()]->element()));
    return next;
  }

  Prover prover_;
};

}  // namespace

Function widen_sums(const Function& function, const Options& options) {
  if (options.strict_fp) return function;
  Builder builder(function);
  Widener widener(builder, function);
  const bool changes = std::ranges::any_of(
      function.body.ops, [&](const Op* op) { return !widener.wider_types(*op).empty(); });
  // A small float that has become an f32 may widen again.
  return changes ? widen_sums(widener.run(function), options) : function;
}

}  // namespace kiln::passes
