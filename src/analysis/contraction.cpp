#include "analysis/contraction.h"

#include <algorithm>

#include "analysis/access.h"
#include "analysis/body_part.h"
#include "analysis/cost.h"
#include "analysis/dependence.h"
#include "ir/bounds.h"
#include "ir/combiner.h"

namespace kiln::analysis {
namespace {

using namespace ir;

// With fewer results than these, or a shorter sum, an ordinary reduction does as well.
constexpr double kFewestResults = 16;
constexpr double kFewestVectorResults = 64;
constexpr double kShortestK = 4;
constexpr double kLargestWindow = 64;

// A side this short cannot fill the columns of a register block.
constexpr double kNarrow = 8;

// The parallel loops that one operand has to itself.
struct Side {
  Val operand;
  int longest = -1;
  int last = -1;
  double size = 1;
};

}  // namespace

std::optional<Contraction> as_contraction(const Op& op, std::span<const Expr> extents) {
  if (op.code != Opcode::reduce || op.is_partial || merging(op.combiners[0]) != Opcode::add)
    return std::nullopt;
  const Val product = op.body().yields[0];
  if (!product->is(Opcode::mul) || size_of(product->element()) < 4 || !has_rectangular_loops(op) ||
      has_dot_products(op) ||
      std::ranges::any_of(op.body().ops, [](const Op* inner) { return !inner->loops.empty(); })) {
    return std::nullopt;
  }
  const Shape written = ir::extents(op.loops);
  if (extents.empty()) extents = written;

  const Dependence dependence(op);
  Side rows{product->def->operands[0]};
  Side columns{product->def->operands[1]};
  int last = -1;
  for (int loop = 0; loop < op.rank; ++loop) {
    const bool in_rows = dependence.depends(rows.operand, loop);
    if (extents[loop] != 1) last = loop;
    if (extents[loop] == 1 || in_rows == dependence.depends(columns.operand, loop)) continue;
    Side& side = in_rows ? rows : columns;
    if (side.longest < 0 || estimate(extents[loop]) >= estimate(extents[side.longest]))
      side.longest = loop;
    side.last = loop;
    side.size *= estimate(extents[loop]);
  }
  // Columns go along the lanes, so they should be contiguous in the result, unless they are few.
  // Nor can they be the places of a window that does not run along them.
  const auto is_window = [&](const Side& side) {
    const BodyPart part(op.body(), side.operand);
    return side.last >= 0 && part.has_window(op) && !part.runs_along(op.loops[side.last]);
  };
  const bool is_narrow = std::min(rows.size, columns.size) < kNarrow &&
                         !(std::min(rows.size, columns.size) >= kNarrow / 2 &&
                           is_window(rows.size > columns.size ? rows : columns));
  if (is_narrow ? rows.size > columns.size : rows.last > columns.last) std::swap(rows, columns);
  const double k_size = estimate(extents.subspan(op.rank));
  if (columns.last < 0 || k_size < kShortestK ||
      rows.size * columns.size < (rows.last < 0 ? kFewestVectorResults : kFewestResults))
    return std::nullopt;
  // An ordinary reduction takes short rows as whole vectors, with no packing, and fuses with more.
  if (k_size <= kMostUnrolled && (rows.last < 0 || estimate(extents[last]) < kNarrow))
    return std::nullopt;
  // With no rows, an ordinary reduction is better for a depthwise filter, and where lanes should go
  // along the batch.
  if (const BodyPart matrix(op.body(), columns.operand); rows.last < 0) {
    if (matrix.has_window(op) && k_size <= kLargestWindow) return std::nullopt;
    if (last != columns.last && estimate(extents[last]) >= kNarrow &&
        matrix.runs_along(op.loops[last]))
      return std::nullopt;
  }
  const int column = estimate(extents[columns.last]) < kNarrow ? columns.longest : columns.last;
  return Contraction{rows.operand, columns.operand, rows.longest, column};
}

bool has_dot_products(const Op& op) {
  return op.code == Opcode::reduce &&
         std::ranges::any_of(op.body().ops, [](const Op* inner) { return is_dot(inner->code); });
}

int panel_width(DType accumulator, const Expr& columns, const Target& target) {
  const int lanes = std::max(target.vector_bytes / size_of(accumulator), target.lanes());
  // Six rows of this many registers leave just enough for the operands.
  int width = target.vector_registers / 8 * target.vector_bytes / size_of(accumulator);
  while (width > lanes && range(columns).high <= width / 2) width /= 2;
  return width;
}

}  // namespace kiln::analysis
