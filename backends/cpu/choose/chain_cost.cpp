#include "cpu/choose/chain_cost.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>

#include "analysis/body_part.h"
#include "analysis/contraction.h"
#include "analysis/cost.h"
#include "cpu/choose/constants.h"
#include "ir/bounds.h"

namespace kiln::cpu {
namespace {

using namespace ir;
using namespace analysis;
using namespace passes;

using Sizes = std::vector<std::int64_t>;

// One member of a group, over all its points.
struct Link {
  std::vector<double> shape = {};
  std::vector<const Reach*> reaches = {};  // null where a tile needs all
  double work = 0;
  double weights = 0;  // in bytes: what it reads again for each tile
  double results = 0;  // in bytes, if another group of the chain reads them
  double columns = 0;  // of a contraction: its results for each row
};

class ChainCost {
 public:
  ChainCost(std::span<const Op* const> groups, const Reaches& reaches, const Target& target)
      : target_(target), groups_(groups), shape_(shared_shape(*groups.back())) {
    for (const Expr& size : shape_)
      sides_.emplace_back(estimate(size), std::max<double>(range(size).low, 1));
    for (const Op* group : groups) {
      for (const Op* member : group->body().ops)
        links_.push_back(describe(*member, *group, reaches));
    }
  }

  double apart() const {
    double total = 0;
    for (const Link& link : links_) total += link.work + link.results * byte_cost(link.results);
    return total;
  }

  double together(const Sizes& tile) const {
    double tasks = 1;
    double fewest_tasks = 1;
    bool has_edges = false;
    for (std::size_t d = 0; d < tile.size(); ++d) {
      if (tile[d] == 0) continue;
      const auto size = static_cast<double>(tile[d]);
      tasks *= std::ceil(sides_[d].first / size);
      fewest_tasks *= std::ceil(sides_[d].second / size);
      has_edges |= shape_[d].as_constant().value_or(0) % tile[d] != 0;
    }
    double work = kStageCost * static_cast<double>(groups_.size());
    double scratch = 0;
    double held = 0;  // at once
    double before = 0;
    double weights = 0;
    for (const Link& link : links_) {
      const double share = share_of(link, tile);
      const double own = link.results * share;
      work += link.work * share * slowness(link, tile, share);
      scratch += own;
      if (own > 0) held = std::max(held, own + std::exchange(before, own));
      weights += link.weights;
    }
    // Much work must keep many cores busy. Where the sizes turn out small, one may have to do it.
    if (tasks < kFewestChainTasks || (fewest_tasks < kMostTasks && work > kLongestSharedTile))
      return std::numeric_limits<double>::infinity();
    const double each = work + scratch * byte_cost(held) +
                        weights * (byte_cost(weights + held) - kNearByteCost) * kWeightByteShare;
    return each * (tasks + kIdleTasks) * (has_edges ? 1 + kGainForEachDoubling : 1);
  }

 private:
  Link describe(const Op& member, const Op& group, const Reaches& reaches) const {
    Link link;
    for (const Val loop : member.parallel_loops()) {
      link.shape.push_back(estimate(loop->end));
      link.reaches.push_back(reaches.contains(loop) ? &reaches.at(loop) : nullptr);
    }
    if (&group != groups_.back() && std::ranges::count(group.body().yields, member.result()) > 0)
      link.results = estimate_bytes(member.results);
    const auto contraction = as_contraction(member);
    // A long body is mostly shared by unrolled points.
    const int each = contraction ? 1 : std::min(cost(member.body()), kHeavyBody) / 3 + 1;
    link.work = points(member) * each / target_.lanes();
    if (contraction && contraction->row >= 0)
      link.columns = estimate(member.result()->type.shape) / rows_of(member, *contraction);

    const auto cut =
        std::ranges::find_if(member.loops, [&](Val loop) { return reaches.contains(loop); });
    for (const Val used : captures(member)) {
      const auto moves = [&](const Op* read) {
        return read->operands[0] == used && cut != member.loops.end() &&
               std::ranges::any_of(read->indices, [&](const Expr& at) { return at.uses(*cut); });
      };
      if (used->type.is_tensor && std::ranges::none_of(reads_of(member), moves))
        link.weights += estimate_bytes({used});
    }
    return link;
  }

  static double rows_of(const Op& op, const Contraction& contraction) {
    const BodyPart columns(op.body(), contraction.column_operand);
    double rows = 1;
    for (const Val loop : op.parallel_loops()) rows *= columns.uses(loop) ? 1 : estimate(loop->end);
    return rows;
  }

  static double side_of(const Link& link, std::size_t d, const Sizes& tile) {
    const Reach* reach = link.reaches[d];
    if (!reach || tile[reach->source] == 0) return link.shape[d];
    return std::min(static_cast<double>(reach->size(tile[reach->source])), link.shape[d]);
  }

  static double share_of(const Link& link, const Sizes& tile) {
    double share = 1;
    for (std::size_t d = 0; d < link.shape.size(); ++d)
      share *= side_of(link, d, tile) / link.shape[d];
    return share;
  }

  // Short runs pay for their ends, and few rows for a last register block that is not full.
  static double slowness(const Link& link, const Sizes& tile, double share) {
    double run = 1;
    double points = 1;
    bool is_cut = false;
    for (std::size_t d = link.shape.size(); d-- > 0; points *= link.shape[d]) {
      run *= is_cut ? 1 : side_of(link, d, tile);
      is_cut |= side_of(link, d, tile) < link.shape[d];
    }
    const double ends = is_cut ? kRunEndPoints / run : 0;
    if (link.columns == 0) return 1 + ends;
    const double rows = points * share / link.columns;
    return (rows + kRowsLost) / rows + ends;
  }

  // To write a byte and read it again, among so many.
  double byte_cost(double bytes) const {
    const auto cache = static_cast<double>(target_.core_cache_bytes);
    if (bytes * 4 >= static_cast<double>(target_.streaming_bytes)) return kMemoryByteCost;
    return kNearByteCost +
           (kFarByteTripCost - kNearByteCost) * std::clamp(bytes / cache - 0.5, 0.0, 1.5) / 1.5;
  }

  const Target& target_;
  std::span<const Op* const> groups_;
  Shape shape_;
  std::vector<std::pair<double, double>> sides_;  // as estimated, and at the least
  std::vector<Link> links_;
};

// Powers of two, and whatever divides a known size. Rows are cut between cache lines.
std::set<std::int64_t> sizes_to_try(const Shape& shape, const Sizes& all_units, std::size_t d) {
  const Expr& size = shape[d];
  const std::int64_t unit =
      std::lcm(all_units[d], d > 0 && d + 1 == shape.size() ? kRowPadding : 1);
  std::set<std::int64_t> sizes{0};
  const std::int64_t units = (size.as_constant().value_or(0) + unit - 1) / unit;
  for (std::int64_t count = 1; count * unit < std::min<double>(estimate(size), kLargestTile);
       count *= 2)
    sizes.insert(count * unit);
  for (std::int64_t count = 3; count < std::min(units, kShortTile); ++count) {
    if (units % count == 0) sizes.insert(count * unit);
  }
  return sizes;
}

}  // namespace

// A tile has one step of the first dimensions, parts of the next two, and all of the others.
ChainTile cheapest_tile(std::span<const Op* const> groups, const Reaches& reaches,
                        const Target& target) {
  const Shape shape = shared_shape(*groups.back());
  const Sizes units = tile_units(groups, reaches);
  if (target.takes_every_rewrite) return {units, std::pow(groups.size(), 2)};
  const ChainCost cost(groups, reaches, target);
  const double apart = cost.apart();
  ChainTile best{Sizes(shape.size()), -std::numeric_limits<double>::infinity()};
  Sizes tile(shape.size());
  for (std::size_t d = 0; d < shape.size() && units[d] > 0; ++d) {
    const bool has_next = d + 1 < shape.size() && units[d + 1] > 0;
    for (const std::int64_t second :
         has_next ? sizes_to_try(shape, units, d + 1) : std::set<std::int64_t>{0}) {
      if (has_next) tile[d + 1] = second;
      for (const std::int64_t first : sizes_to_try(shape, units, d)) {
        tile[d] = first;
        if (const double saving = apart - cost.together(tile); saving > best.saving)
          best = {tile, saving};
      }
    }
    tile[d] = units[d];
  }
  best.saving -= apart * kGainToChain;
  return best;
}

}  // namespace kiln::cpu
