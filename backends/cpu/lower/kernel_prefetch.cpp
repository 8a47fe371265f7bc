// Asks for the memory that a kernel's nests will read and write next, as its schedule says.
#include <algorithm>

#include "analysis/cost.h"
#include "cpu/lower/kernel_writer.h"
#include "cpu/lower/register_block.h"

namespace kiln::cpu {

using namespace ir;
using namespace analysis;
using namespace passes;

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
  return stage.loops.size() == at_.size() && stage.lane >= 0 && stage.lane == nest_->lane &&
         stage.pattern.stride(access, stage.loops[stage.lane]) == Expr(1);
}

void KernelWriter::prefetch_runs(const Nest& nest, const std::vector<Expr>& position) {
  for (const Stage* stage : nest.stages) {
    for (const Access& access : stage->pattern.reads()) {
      if (access.in_body && !access.in_inner_loop && access.unproven.empty() &&
          !access.is_gather() && !schedule_.producer_of(access.tensor()) &&
          is_streamed(access.tensor(), stage->op()) && runs_along_lanes(*stage, access))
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
  requested_.clear();
  if (nest_->steps_prefetched > 0) {
    std::vector<Expr> ahead = at_;
    ahead.back() = ahead.back() + nest_->steps_prefetched;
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
      std::vector<Expr> mirrored = at_;  // the tile is square
      std::swap(mirrored[stage.lane], mirrored[schedule_.transposed_dimension]);
      prefetch(stage, access, in_later_tile(mirrored));
    }
  }
}

}  // namespace kiln::cpu
