// Asks for the memory that a kernel's nests will read and write next, as its schedule says.
#include <algorithm>

#include "analysis/cost.h"
#include "cpu/lower/kernel_writer.h"
#include "cpu/lower/register_block.h"

namespace kiln::cpu {

using namespace ir;
using namespace analysis;
using namespace passes;

namespace {

// Whether another read has taken the same element a step earlier, as in a stencil.
bool trails(const Stage& stage, const Access& access) {
  return std::ranges::any_of(stage.op().loops, [&](Val loop) {
    const Expr next = access.offset.substitute(loop, Expr(loop) + 1);
    return next != access.offset &&
           std::ranges::any_of(stage.pattern.reads(), [&](const Access& other) {
             return other.tensor() == access.tensor() && other.offset == next;
           });
  });
}

}  // namespace

void KernelWriter::request(Val buffer, const Expr& offset) {
  const auto is_close = [&](const std::pair<Val, Expr>& other) {
    const auto distance = (other.second - offset).as_constant();
    return other.first == buffer && distance && std::abs(*distance) < target_.lanes();
  };
  if (std::ranges::any_of(requested_, is_close)) return;
  requested_.emplace_back(buffer, offset);
  cpu::prefetch(b, buffer, offset);
}

// Asks for what `access` reads at `position`, which may lie outside the tile.
void KernelWriter::prefetch(const Stage& stage, const Access& access,
                            const std::vector<Expr>& position) {
  enter(stage, position);
  request(outer_.map(access.tensor()), map(access.offset));
}

bool KernelWriter::runs_along_lanes(const Stage& stage, const Access& access) const {
  if (stage.loops.size() != at_.size() || stage.lane < 0 || stage.lane != nest_->lane) return false;
  const std::optional<Expr> stride = stage.pattern.stride(access, stage.loops[stage.lane]);
  // A mirrored or clamped subscript has a stride within each piece of the loop.
  if (!stride) return !nest_->cuts.empty();
  if (access.read && !access.unproven.empty()) return false;
  const std::int64_t step = std::abs(stride->as_constant().value_or(0));
  // Of short records, the first element asks for all.
  return step == 1 || (step > 1 && step <= kMostUnrolled &&
                       std::all_of(at_.begin() + stage.lane + 1, at_.end(),
                                   [](const Expr& at) { return at == 0; }));
}

void KernelWriter::prefetch_runs(const Nest& nest, const std::vector<Expr>& position) {
  for (const Stage* stage : nest.stages) {
    for (const Access& access : stage->pattern.reads()) {
      if (access.in_body && !access.in_inner_loop && !access.is_gather() &&
          !schedule_.producer_of(access.tensor()) && is_streamed(access.tensor(), stage->op()) &&
          runs_along_lanes(*stage, access) && !trails(*stage, access))
        prefetch(*stage, access, position);
    }
  }
}

// A store waits for its cache line as a load does, unless it streams. Where the call decides that,
// the arithmetic to turn these off would slow small tensors down.
void KernelWriter::prefetch_results(const Nest& nest, const std::vector<Expr>& position) {
  if (range(streams_).high > 0) return;
  for (const Stage* stage : nest.stages) {
    const Access& store = stage->pattern.store();
    if (stage->op().code != Opcode::generic || !outputs_.contains(stage->op().result()) ||
        !runs_along_lanes(*stage, store))
      continue;
    enter(*stage, position);
    request(outputs_.at(stage->op().result()), map(store.offset));
  }
}

void KernelWriter::prefetch_ahead() {
  // The first step of a period asks for all.
  if (nest_->lane >= 0 && mod(at_[nest_->lane], nest_->unroll_of(nest_->lane)) != 0) return;
  requested_.clear();
  if (nest_->steps_prefetched > 0) {
    std::vector<Expr> ahead = at_;
    // Past the end of a short loop, the steps go on in the one around it.
    std::int64_t steps = nest_->steps_prefetched;
    int p = static_cast<int>(ahead.size()) - 1;
    for (; p > 0; --p) {
      const std::int64_t extent = nest_->stages[0]->extent(p).as_constant().value_or(0);
      if (extent < 1 || extent > steps) break;
      steps = (steps + extent - 1) / extent;
    }
    ahead[p] = ahead[p] + steps * (p == nest_->lane ? 1 : copies_[p]);
    prefetch_runs(*nest_, ahead);
    prefetch_results(*nest_, ahead);
  }
  if (nest_->tiles_prefetched == 0) return;
  const Shape later = origin_of(task_ + nest_->tiles_prefetched);
  const auto in_later_tile = [&](std::vector<Expr> position) {
    for (std::size_t d = 0; d < later.size(); ++d)
      position[d] = position[d] + later[d] - origin_[d];
    return position;
  };
  for (const Nest* nest = schedule_.nests.data(); nest != nest_; ++nest)
    prefetch_runs(*nest, in_later_tile(at_));
  for (const Nest& nest : schedule_.nests) prefetch_results(nest, in_later_tile(at_));
  if (transposed_.empty()) return;
  prefetch_runs(*nest_, in_later_tile(at_));
  for (const Stage& stage : schedule_.stages) {
    for (const Access& access : stage.pattern.reads()) {
      if (!transposed_.contains(&access) || stage.lane != nest_->lane) continue;
      std::vector<Expr> mirrored = at_;  // that is all of a square tile
      std::swap(mirrored[stage.lane], mirrored[schedule_.transposed_dimension]);
      prefetch(stage, access, in_later_tile(mirrored));
    }
  }
}

}  // namespace kiln::cpu
