// Fixes the type and the order of each float reduction, so that no later pass has to know the
// rules.
//
// By default, small floats accumulate in f32:
//   %s    = reduce add (; j < N) from %zero { %x[j] }                                 // bf16
// becomes
//   %wide = reduce add (; j < N) from fcast<f32>(%zero) { fcast<f32>(%x[j]) }
//   %s    = generic () { fcast<bf16>(%wide[]) }
//
// With strict floating point, a sum or product becomes a fold in its written type instead.
#include "ir/combiner.h"
#include "ir/rewriter.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;

class AccumulatorSetter : public Rewriter {
 public:
  AccumulatorSetter(Builder& builder, const Options& options)
      : Rewriter(builder), strict_(options.strict_fp), has_fma_(options.target.has_fma) {}

 private:
  Vals rewrite(const Op& op) override {
    if (op.code != Opcode::reduce || !is_float(op.result()->element())) return copy(op);
    const Opcode combiner = merging(op.combiners[0]);
    if (strict_ && (combiner == Opcode::add || combiner == Opcode::mul))
      return in_order(op, combiner);
    Op reduction = op;
    if (!has_fma_) reduction.combiners = {combiner};
    return is_small_float(op.result()->element()) ? widened(reduction) : copy(reduction);
  }

  Vals in_order(const Op& op, Opcode combiner) {
    Op fold = copy_header(op);
    fold.code = Opcode::fold;
    fold.combiners.clear();
    fold.is_partial = false;
    const Val total = b.carried(Type::scalar(op.result()->element()));
    b.add_region(fold, {}, [&] { return inline_region(op.regions[0]); });
    b.add_region(fold, {total},
                 [&] { return Vals{b.scalar(combiner, {total, inline_region(op.body())[0]})}; });
    return b.append_nest(std::move(fold));
  }

  Vals widened(const Op& op) {
    Op wide = copy_header(op);
    for (const Region& region : op.regions) {
      b.add_region(wide, {}, [&] {
        const Val value = inline_region(region)[0];
        const auto widen = [&](Val narrow) { return b.convert(Opcode::fcast, narrow, f32); };
        // A contraction's products need not be rounded.
        if (&region == &op.body() && merging(op.combiners[0]) == Opcode::add &&
            value->is(Opcode::mul)) {
          return Vals{b.scalar(Opcode::mul,
                               {widen(value->def->operands[0]), widen(value->def->operands[1])})};
        }
        return Vals{widen(value)};
      });
    }
    Vals results = b.append_nest(std::move(wide));
    results[0] = b.generic(results[0]->type.shape, [&](std::span<const Val> at) {
      return b.convert(Opcode::fcast, b.read(results[0], as_exprs(at)), op.result()->element());
    });
    return results;
  }

  bool strict_;
  bool has_fma_;
};

}  // namespace

Function set_accumulators(const Function& function, const Options& options) {
  Builder builder(function);
  return AccumulatorSetter(builder, options).run(function);
}

}  // namespace kiln::passes
