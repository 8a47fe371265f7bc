// Adds up small integers in 32 bits, where the sum cannot overflow them. Frontends sum every
// integer type in i64, which fills twice as many registers.
//
//   %s = reduce add (i < M; j < 100) from %start { zext<i64>(%bytes[i, j]) }
// becomes
//   %t = reduce add (i < M; j < 100) from i32(0) { zext<i32>(%bytes[i, j]) }
//   %s = generic (i < M) { %start + sext<i64>(%t[i]) }
//
// It follows split-reduction, as the parts of a long sum are short.
#include <algorithm>

#include "analysis/contraction.h"
#include "analysis/value_ranges.h"
#include "ir/bounds.h"
#include "ir/rewriter.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;

bool fits_32_bits(const Op& sum) {
  Interval total = ValueRanges(sum.body()).of(sum.body().yields[0]);
  for (const Val loop : sum.reduced_loops())
    total = total * Interval{0, std::max<std::int64_t>(range(loop->end).high, 1)};
  return fits(total, i32);
}

class SumNarrower : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  Vals rewrite(const Op& op) override {
    // The factors of a contraction have been laid out for its accumulator.
    if (op.code != Opcode::reduce || op.combiners[0] != Opcode::add ||
        op.result()->element() != i64 || as_contraction(op) || !fits_32_bits(op))
      return copy(op);
    Op narrow = copy_header(op);
    b.add_region(narrow, {}, [&] { return Vals{b.integer(i32, 0)}; });
    b.add_region(narrow, {},
                 [&] { return Vals{b.convert(Opcode::itrunc, inline_region(op.body())[0], i32)}; });
    const Val total = b.append_nest(std::move(narrow))[0];
    return {b.generic(total->type.shape, [&](std::span<const Val> at) {
      bind(op.parallel_loops(), at);
      return b.scalar(Opcode::add, {inline_region(op.regions[0])[0],
                                    b.convert(Opcode::sext, b.read(total, as_exprs(at)), i64)});
    })};
  }
};

}  // namespace

Function narrow_sums(const Function& function, const Options& /*options*/) {
  Builder builder(function);
  return SumNarrower(builder).run(function);
}

}  // namespace kiln::passes
