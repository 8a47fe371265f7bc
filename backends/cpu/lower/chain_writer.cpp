#include "cpu/lower/chain_writer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analysis/body_part.h"
#include "cpu/choose/chain_cost.h"
#include "cpu/choose/constants.h"
#include "cpu/lower/tile_storage.h"
#include "ir/places.h"
#include "passes/tile/chain.h"
#include "passes/tile/tile_writer.h"
#include "passes/tile/workload.h"

namespace kiln::cpu {
namespace {

using namespace ir;
using namespace passes;

// The part of a loop that a tile needs.
struct Piece {
  Expr origin;
  Expr size;
};

// Copies a group with its loops cut down to their pieces, from which the subscripts of its results
// then count.
class GroupCutter : public Rewriter {
 public:
  GroupCutter(Builder& builder, std::function<std::optional<Piece>(Val loop)> piece_of)
      : Rewriter(builder), piece_of_(std::move(piece_of)) {}

  Op cut(const Op& group) {
    Op part{.code = Opcode::group, .location = group.location};
    b.add_region(part, {}, [&] { return inline_region(group.body()); });
    bind(group.results, part.body().yields);
    return part;
  }

  // Later groups read `original` from a buffer of another shape.
  void move(Val original, Val buffer) {
    origins_[buffer] = Shape(origins_.at(map(original)));
    bind(original, buffer);
  }

  const Shape& origin_of(Val part) const { return origins_.at(part); }

 private:
  Vals rewrite(const Op& op) override {
    if (op.code == Opcode::read && origins_.contains(map(op.operands[0]))) {
      Shape at = map(op.indices);
      for (std::size_t k = 0; k < at.size(); ++k) at[k] = at[k] - origins_[map(op.operands[0])][k];
      return {b.read(map(op.operands[0]), at, /*is_checked=*/false, op.panel_width)};
    }
    if (!is_loop_nest(op)) return copy(op);
    Op member = copy_header(op);
    const Vals spanning = result_loops(op);
    Shape origin(spanning.size());
    for (int k = 0; k < op.rank; ++k) {
      const Val loop = op.loops[k];
      const std::optional<Piece> piece = piece_of_(loop);
      if (!piece) continue;
      member.loops[k] = b.loop(0, piece->size, loop->name);
      bind_index(loop, piece->origin + member.loops[k]);
      origin[std::ranges::find(spanning, loop) - spanning.begin()] = piece->origin;
    }
    copy_regions(op, member);
    Vals results = b.append_nest(std::move(member));
    for (const Val result : results) origins_[result] = origin;
    return results;
  }

  std::function<std::optional<Piece>(Val loop)> piece_of_;
  std::unordered_map<Val, Shape> origins_;
};

class ChainWriter {
 public:
  ChainWriter(const ChainToLower& chain, const Backend& backend)
      : b(chain.builder),
        chain_(chain),
        backend_(backend),
        groups_(chain.chain.body().ops),
        reaches_(infer_reaches(groups_)),
        shape_(shared_shape(*groups_.back())) {}

  void write() {
    choose_tile();
    Shape counts;
    for (std::size_t d = 0; d < tile_.size(); ++d)
      counts.push_back(tile_[d] == 0 ? 1 : max(ceildiv(shape_[d], tile_[d]), 0));
    tiles_ = product(counts);
    Op kernel{.code = Opcode::kernel, .loops = {b.loop(0, tiles_, "task")}};
    b.add_region(kernel, {}, [&] {
      write_task(counts, kernel.loops[0]);
      return Vals{};
    });
    const auto whole = [&](const Expr& each) { return without_loops(each) * tiles_; };
    kernel.indices = {whole(work_.instructions), whole(work_.bytes), whole(work_.flops)};
    Shape shown = shape_;
    for (std::size_t d = 0; d < tile_.size(); ++d) shown[d] = tile_[d] == 0 ? shape_[d] : tile_[d];
    kernel.text =
        fmt::format("chain of {}; tile {}", fmt::join(descriptions_, " | "), describe_sizes(shown));
    if (chain_.is_written) b.append(std::move(kernel), {});
  }

 private:
  void choose_tile() {
    const std::vector<std::int64_t> units = tile_units(groups_, reaches_);
    Question question{.name = "tile", .rule = "a tile needs whole elements of each group"};
    for (std::size_t d = 0; d < units.size(); ++d) {
      const std::int64_t most = std::min(range(shape_[d]).high, kLargestTile);
      question.ranges.push_back(units[d] == 0 ? Range() : Range{0, most, units[d]});
    }
    tile_ = chain_.choices.numbers(
        question, [&] { return cheapest_tile(groups_, reaches_, chain_.options.target).sizes; });
  }

  // The groups are written for loops over the tiles, whose bounds proofs can use. The task's own
  // tile then takes the place of those.
  void write_task(const Shape& counts, Expr task) {
    Op holder{.code = Opcode::kernel, .loops = b.loops(counts)};
    for (const Val loop : holder.loops) numbers_.push_back(loop->end == 1 ? Expr(0) : loop);
    b.add_region(holder, {}, [&] {
      write_groups();
      return Vals{};
    });
    Rewriter placed(b);
    for (std::size_t d = counts.size(); d-- > 0; task = floordiv(task, max(counts[d], 1)))
      placed.bind_index(holder.loops[d], b.named(mod(task, max(counts[d], 1))));
    placed.inline_region(holder.body());
  }

  std::optional<Piece> piece_of(Val loop) const {
    const auto found = reaches_.find(loop);
    if (found == reaches_.end() || tile_[found->second.source] == 0) return std::nullopt;
    const Reach& reach = found->second;
    const std::int64_t tile = tile_[reach.source];
    const Expr begin = numbers_[reach.source] * (tile * reach.times / reach.over) + reach.before;
    // In this form the bound of the size stays plain to see.
    const Expr skipped = max(-begin, 0);
    const Expr excess = begin + reach.size(tile) - loop->end;
    const Expr size =
        reach.size(tile) - skipped - (chain_.prover.non_negative(-excess) ? 0 : max(excess, 0));
    return Piece{begin + skipped, max(size, 0)};
  }

  // Rows that tiles cut are best aligned. A read beyond them would then no longer give zero.
  bool may_pad(Val tensor, Val part) const {
    const Shape& shape = tensor->type.shape;
    if (shape.size() < 2 || part->type.shape.back() == shape.back() ||
        part->def->results.size() > 1)
      return false;
    for (const Op* member : members_of(chain_.chain)) {
      for (const Op* read : analysis::reads_of(*member)) {
        for (std::size_t k = 0; read->operands[0] == tensor && k < shape.size(); ++k) {
          if (!chain_.prover.within(read->indices[k], shape[k])) return false;
        }
      }
    }
    return true;
  }

  void write_groups() {
    GroupCutter cutter(b, [&](Val loop) { return piece_of(loop); });
    Rewriter buffers(b);
    for (const Val used : captures(chain_.chain)) buffers.bind(used, chain_.outer.map(used));
    for (std::size_t g = 0; g < groups_.size(); ++g) {
      b.location = groups_[g]->location;
      const Op part = cutter.cut(*groups_[g]);
      Buffers outputs;
      Surroundings around{.is_in_chain = true, .tiles = g + 1 == groups_.size() ? tiles_ : 1};
      for (const Val result : part.body().yields) {
        if (g + 1 == groups_.size()) {
          Shape origin = origin_of(chain_.chain, outputs.size());
          for (std::size_t k = 0; k < origin.size(); ++k)
            origin[k] = origin[k] + cutter.origin_of(result)[k];
          const Val buffer = chain_.buffers[outputs.size()];
          around.homes[result->def] = {origin, buffer->type.shape};
          outputs[result] = buffer;
          continue;
        }
        Shape room;
        for (const Expr& size : result->type.shape)
          room.push_back(max(capacity(size).value_or(size), 0));
        const Val original = groups_[g]->results[outputs.size()];
        const bool is_padded = may_pad(original, result);
        if (is_padded) room.back() = ceildiv(room.back(), kRowPadding) * kRowPadding;
        const Val buffer = outputs[result] = b.alloc(result->element(), room, result->name);
        buffers.bind(result, buffer);
        if (!is_padded) continue;
        around.homes[result->def] = {Shape(room.size()), room};
        cutter.move(original, buffer);
      }
      chain_.choices.within(fmt::format("group{}.", g), [&] {
        ScheduledGroup schedule(part, chain_.prover, chain_.options.target, chain_.choices, around);
        write_group(
            {b, buffers, schedule, chain_.choices, chain_.options, outputs, chain_.is_written});
        count(schedule, g + 1 == groups_.size());
      });
    }
    b.location = chain_.chain.location;
  }

  void write_group(const GroupToLower& group) {
    if (!group.schedule.contraction) return backend_.lower_nests(group);
    for (const Tiling& tiling : backend_.choose_tilings(group)) {
      Op holder{.code = Opcode::kernel};
      b.add_region(holder, {}, [&] {
        tile_contraction(group, tiling);
        return Vals{};
      });
      Rewriter same(b);
      for (const Op* kernel : holder.body().ops)
        backend_.lower_tiles(b, same, *kernel, group.options);
    }
  }

  void count(const ScheduledGroup& schedule, bool is_last) {
    const Workload own = estimate_workload(schedule, chain_.options.target);
    // What one group writes, the next reads, and neither leaves the cache.
    work_.bytes = work_.bytes + own.bytes - (is_last ? 0 : 2) * own.bytes_written;
    work_.instructions = work_.instructions + own.instructions;
    work_.flops = work_.flops + own.flops;
    descriptions_.push_back(schedule.describe_nests());
    for (const std::string& line : schedule.outline())
      chain_.outline.push_back(fmt::format("group {}: {}", descriptions_.size() - 1, line));
  }

  Builder& b;
  const ChainToLower& chain_;
  const Backend& backend_;
  const std::vector<const Op*>& groups_;
  const Reaches reaches_;
  const Shape shape_;
  std::vector<std::int64_t> tile_;
  Expr tiles_;
  Shape numbers_;  // of the task's tile, along each dimension
  Workload work_;
  std::vector<std::string> descriptions_;
};

}  // namespace

void lower_chain(const ChainToLower& chain, const Backend& backend) {
  ChainWriter(chain, backend).write();
}

}  // namespace kiln::cpu
