// Joins the small tiles of a contraction over packed operands into whole rows and columns.
//
//   %c    = reduce add (i < 9, j < 5, m < 8, n < 16; k < K) ... { %a[i, k, m] * %b[j, k, n] }
// becomes
//   %flat = reduce add (r < 72, s < 80; k < K) ... { %a[r / 8, k, r % 8] * %b[s / 16, k, s % 16] }
//   %c    = generic (i < 9, j < 5, m < 8, n < 16) { %flat[8 * i + m, 16 * j + n] }
//
// The program's tiles were chosen for some machine, and the kernel picks its own. Once these
// subscripts are inlined, a pack before the contraction and an unpack after it cancel.
#include <algorithm>

#include "analysis/access.h"
#include "analysis/contraction.h"
#include "ir/rewriter.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;

constexpr std::int64_t kLargestTile = 32;

struct Pair {
  int outer;
  int inner;
};

class Untiler : public Rewriter {
 public:
  Untiler(Builder& builder, const Function& function) : Rewriter(builder), prover_(function) {}

 private:
  Vals rewrite(const Op& op) override {
    const auto contraction = as_contraction(op);
    const std::vector<Pair> pairs =
        contraction ? tiled_loops(op, *contraction) : std::vector<Pair>();
    if (pairs.empty()) return copy(op);

    // A joined loop takes the place of the inner one.
    const auto is_outer = [&](int loop) {
      return std::ranges::count(pairs, loop, &Pair::outer) > 0;
    };
    Op flat = copy_header(op);
    for (const auto [outer, inner] : pairs) {
      const Expr& tile = op.loops[inner]->end;
      flat.loops[inner] = b.loop(0, op.loops[outer]->end * tile);
      flat.loops[outer] = nullptr;
      bind_index(op.loops[outer], floordiv(flat.loops[inner], tile));
      bind_index(op.loops[inner], mod(flat.loops[inner], tile));
    }
    flat.rank -= static_cast<int>(std::erase(flat.loops, nullptr));
    copy_regions(op, flat);
    const Val joined = b.append_nest(std::move(flat))[0];

    return {b.generic(op.result()->type.shape, [&](std::span<const Val> at) {
      std::vector<Expr> position = as_exprs(at);
      for (const auto [outer, inner] : pairs)
        position[inner] = position[outer] * op.loops[inner]->end + position[inner];
      std::vector<Expr> subscripts;
      for (int loop = 0; loop < op.rank; ++loop) {
        if (!is_outer(loop)) subscripts.push_back(position[loop]);
      }
      return b.read(joined, subscripts);
    })};
  }

  // For each operand, its last two loops, if they are a short tile and the count of such tiles.
  std::vector<Pair> tiled_loops(const Op& op, const Contraction& contraction) const {
    const AccessPattern pattern(op, prover_);
    const Dependence dependence(op);
    std::vector<Pair> pairs;
    for (const Val operand : {contraction.row_operand, contraction.column_operand}) {
      const Val other =
          operand == contraction.row_operand ? contraction.column_operand : contraction.row_operand;
      std::vector<int> own;
      for (int loop = 0; loop < op.rank; ++loop) {
        if (op.loops[loop]->end != 1 && dependence.depends(operand, loop) &&
            !dependence.depends(other, loop))
          own.push_back(loop);
      }
      if (own.size() < 2) continue;
      const Pair pair{own[own.size() - 2], own.back()};
      const std::int64_t tile = op.loops[pair.inner]->end.as_constant().value_or(0);
      // Neighbours in the result, such as an image's height and width, are not tiles.
      if (tile > 1 && tile <= kLargestTile && pair.inner != pair.outer + 1 &&
          !pattern.can_merge(pair.outer, pair.inner))
        pairs.push_back(pair);
    }
    return pairs;
  }

  Prover prover_;
};

}  // namespace

Function untile(const Function& function, const Options& options) {
  if (!options.data_tiling) return function;
  Builder builder(function);
  return Untiler(builder, function).run(function);
}

}  // namespace kiln::passes
