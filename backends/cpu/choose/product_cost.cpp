#include "cpu/choose/product_cost.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "analysis/body_part.h"
#include "analysis/cost.h"
#include "cpu/choose/constants.h"
#include "cpu/choose/operand.h"

namespace kiln::cpu {

using namespace ir;
using namespace analysis;

ProductCost::ProductCost(const passes::Stage& stage, const Contraction& contraction,
                         const Target& target, int steps)
    : pattern_(stage.pattern),
      target_(target),
      type_(stage.op().result()->element()),
      lanes_(static_cast<double>(target.vector_bytes) / size_of(type_)),
      steps_(steps),
      k_size_(estimate(std::span(pattern_.extents()).subspan(stage.op().rank))),
      rows_(describe(contraction.row_operand, contraction.row)),
      columns_(describe(contraction.column_operand, contraction.column)) {}

ProductCost::Side ProductCost::describe(Val operand, int loop) const {
  const Operand form = describe_operand(pattern_, operand, loop);
  const BodyPart part(pattern_.nest().body(), operand);
  Side side{.work = std::max(cost(part.region) - 1, 0) * kOtherWorkCost,
            .runs_along_k = form.runs_along_k,
            .is_plain = form.is_plain};
  if (loop < 0) return side;
  side.count = estimate(pattern_.extent(loop));
  side.is_contiguous_in_results = pattern_.stride(pattern_.store(), loop) == Expr(1);
  const Access* read = form.largest_read;
  if (!read) return side;
  side.is_far = estimate(read->tensor()->type.shape) * size_of(read->tensor()->element()) >
                static_cast<double>(target_.core_cache_bytes);
  if (side.is_plain) side.in_place = cost_in_place(*read, loop, side.is_far);
  return side;
}

std::optional<double> ProductCost::cost_in_place(const Access& read, int loop, bool is_far) const {
  if (pattern_.stride(read, loop) != Expr(1)) return std::nullopt;
  const Expr& count = pattern_.extent(loop);
  const double masks = mod(count, target_.lanes()) == 0 ? 0 : kMaskedColumnsCost;
  std::vector<int> k_loops;
  for (auto k = std::ssize(pattern_.extents()) - 1; k >= pattern_.nest().rank; --k) {
    if (pattern_.extent(static_cast<int>(k)) != 1) k_loops.push_back(static_cast<int>(k));
  }
  // Short rows, one right after the other, are as good as a panel.
  Expr next = count;
  const auto continues = [&](int k) {
    return pattern_.stride(read, k) == std::exchange(next, next * pattern_.extent(k));
  };
  if (range(count * size_of(type_)).high <= kNearStepBytes &&
      std::ranges::all_of(k_loops, continues))
    return masks;
  const auto step = k_loops.size() == 1 ? pattern_.stride(read, k_loops[0]) : std::nullopt;
  if (!step || !step->as_constant() || !pattern_.extent(k_loops[0]).as_constant())
    return std::nullopt;
  if (!is_far) return masks + kStridedPanelCost;
  const bool collides = mod(*step * size_of(type_), kCollidingStepBytes) == 0;
  return masks + (collides ? kCollidingPanelCost : kFarPanelCost);
}

double ProductCost::packing(const Side& side, bool transposes) const {
  return kPackCost + side.work + (transposes ? lanes_ * lanes_ * kShuffleCost : 0) +
         (side.is_far ? target_.vector_bytes * kFarByteCost : 0);
}

double ProductCost::in_panels(double rows, bool packs) const {
  const int panel = panel_width(type_, static_cast<std::int64_t>(columns_.count), target_);
  const double unit = packs && panel <= 2 * target_.lanes() ? panel : lanes_;
  const double vectors = std::ceil(columns_.count / unit) * unit / lanes_;
  // A small block waits for its loads, or for its own multiply-adds.
  const double wide = std::min(panel / lanes_, vectors);
  const double tall = std::min<double>(rows, wide == 1 ? 2 * kShortBlockRows : kBlockRows);
  const double each = std::max({kBlockCost, (tall + wide) / (tall * wide),
                                rows == 1 ? 0 : kMultiplyAddsInFlight / (tall * wide)});
  const double products = rows * (each + (packs ? 0 : *columns_.in_place)) / steps_;
  const double words = steps_ > 1 ? kWordCost : 0;
  return k_size_ * vectors *
         (products + (packs ? packing(columns_, columns_.runs_along_k) + words : 0));
}

double ProductCost::streamed(double rows) const {
  const bool stays_in_registers =
      !columns_.runs_along_k && target_.vector_registers >= 32 && columns_.count <= lanes_;
  const double multiply_add = is_float(type_) ? 1 : kIntegerCost;
  const double each =
      stays_in_registers ? 1
                         : kStreamedCost + (columns_.is_far ? kFarStreamCost * target_.lanes() : 0);
  // The column operand is computed again for each block of rows, partly beside the multiply-adds.
  const double step =
      std::max(rows * each * multiply_add, rows * multiply_add * kOtherWorkCost +
                                               std::ceil(rows / kShortBlockRows) * columns_.work);
  if (!columns_.runs_along_k) return std::ceil(columns_.count / lanes_) * k_size_ * step;
  return columns_.count *
         (std::ceil(k_size_ / lanes_) * step + rows * kHorizontalSumCost * std::log2(lanes_));
}

bool ProductCost::should_pack_columns() const {
  return !columns_.in_place || in_panels(rows_.count, true) < in_panels(rows_.count, false);
}

int ProductCost::most_streamed_rows() const {
  const bool packs = should_pack_columns();
  int rows = 0;
  while (rows < kMostPreferredStreamedRows && streamed(rows + 1) <= in_panels(rows + 1, packs))
    ++rows;
  return rows;
}

double ProductCost::total() const {
  const double turning = columns_.is_contiguous_in_results      ? 0
                         : rows_.count >= kFewestTransposedRows ? kTransposedResultCost
                                                                : kStridedLaneCost * lanes_;
  // Each strip of columns packs the rows again.
  const double row_vectors =
      rows_.count * k_size_ / lanes_ * std::ceil(columns_.count / kUsualTileColumns);
  const double rows =
      rows_.is_plain && rows_.runs_along_k ? 0 : row_vectors * packing(rows_, false);
  return rows + rows_.count * columns_.count / lanes_ * turning +
         (rows_.count <= most_streamed_rows() ? streamed(rows_.count)
                                              : in_panels(rows_.count, should_pack_columns()));
}

}  // namespace kiln::cpu
