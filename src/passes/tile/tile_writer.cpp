#include "passes/tile/tile_writer.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/bounds.h"
#include "passes/in_order.h"
#include "passes/tile/workload.h"

namespace kiln::passes {

using namespace ir;
using namespace analysis;

Expr with_multiples(const Expr& size, const Multiples& multiples) {
  Expr result = size;
  for (const auto& [symbol, divisor] : multiples)
    result = result.substitute(symbol, floordiv(symbol, divisor) * divisor);
  return result;
}

Expr choose_split(const ScheduledGroup& schedule, Choices& choices,
                  const Choices::Preference<Expr>& prefer) {
  constexpr std::int64_t kMostBlocksInPart = 1 << 16;
  // The parts need an axis, and threads.
  const bool is_possible = schedule.stages[0].op().rank < kMaxRank && !schedule.around.is_in_chain;
  const Expr blocks = choices.size("split_k", {0, is_possible ? kMostBlocksInPart : 0}, prefer);
  return blocks == 0 ? 0 : max(blocks, 1);
}

TileWriter::TileWriter(const GroupToLower& group, const Tiling& tiling)
    : Rewriter(group.builder),
      group_(group),
      schedule_(group.schedule),
      tiling_(tiling),
      first_(schedule_.stages[0]),
      type_(first_.op().result()->element()) {
  for (const auto& [symbol, divisor] : tiling.multiples)
    bind_index(symbol, with_multiples(symbol, tiling.multiples));
  for (const Stage& stage : schedule_.stages) {
    for (const Access& access : stage.pattern.reads()) accesses_[access.read] = &access;
  }
}

// ---- Tasks ----

void TileWriter::write_kernel(const Shape& counts, std::size_t joinable,
                              const std::function<void(const Position&, const Expr&)>& body) {
  if (!group_.is_written) return;
  const Workload work = estimate_workload(schedule_, group_.options.target);
  Op kernel{.code = Opcode::kernel,
            .indices = {work.instructions, work.bytes, work.flops},
            .loops = {b.loop(0, product(counts) * tiling_.applies, "task")},
            .text = tiling_.description + (parts_ == 1 ? "" : "; in parts"),
            .attributes = tiling_.attributes};
  const bool joins = range(min(counts[joinable], tiling_.most_joined)).high > 1;
  const Vals offered = joins ? Vals{b.carried(Type::scalar(i64), "offered")} : Vals{};
  b.add_region(kernel, offered, [&] {
    Position task(counts.size());
    Expr rest = kernel.loops[0];
    const auto slowest = std::ranges::find_if(counts, [](const Expr& count) { return count != 1; });
    for (auto d = std::ssize(counts) - 1; d >= slowest - counts.begin(); --d) {
      // Where a count is 0 there is no task, so it may as well divide by 1.
      const Expr count = b.named(max(counts[d], 1));
      task[d] = d == slowest - counts.begin() ? rest : b.named(mod(rest, count));
      rest = b.named(floordiv(rest, count));
    }
    const Expr left = counts[joinable] - task[joinable];
    const Expr joined =
        joins ? b.named(max(min(min(offered[0], left), tiling_.most_joined), 1)) : 1;
    body(task, joined);
    return joins ? Vals{b.index(joined)} : Vals{};
  });
  if (skips_work_) kernel.indices = {work.instructions, 0, 0};
  b.append(std::move(kernel), {});
}

TileWriter::Position TileWriter::locate(const Shape& extents, const Expr& index) {
  Position position(extents.size());
  Expr stride = 1;
  for (std::size_t d = extents.size(); d-- > 0; stride = stride * extents[d])
    position[d] = d == 0 ? floordiv(index, stride) : mod(floordiv(index, stride), extents[d]);
  return position;
}

// What divides both the length and the size stays visible.
Expr TileWriter::piece(const Expr& length, const Expr& size, const Expr& index, const Expr& count) {
  if (range(length - size).high <= 0 || size == max(length, 1)) return length;
  if (size.as_constant() && mod(length, size) == 0 && range(length).low > 0) return count * size;
  const std::int64_t unit = std::gcd(visible_divisor(length), visible_divisor(size));
  const Expr units = b.named(floordiv(size, unit));
  return b.named(min(count * units, floordiv(length, unit) - index * units)) * unit;
}

// ---- Bodies ----

void TileWriter::enter(const Stage& stage, const Position& position) {
  const Vals& loops = stage.op().loops;
  for (const Val loop : loops) bind_index(loop, 0);
  for (std::size_t d = 0; d < position.size(); ++d) {
    bind_index(loops[stage.loops[d]], position[d]);
    if (!stage.pattern.is_flattened(stage.loops[d])) continue;
    const auto& flattened = stage.pattern.flattened();
    Shape extents;
    for (const auto& [loop, extent] : flattened) extents.insert(extents.begin(), map(extent));
    const Position own = locate(extents, position[d]);
    for (std::size_t k = 0; k < own.size(); ++k)
      bind_index(loops[flattened[k].first], own.rbegin()[k]);
  }
}

Vals TileWriter::rewrite(const Op& op) {
  if (const auto found = given_.find(&op); found != given_.end()) return {found->second};
  // Any sum in a score but its dot product runs in order.
  if (op.code == Opcode::lanes) return rewrite_in_order(*this, b, op);
  if (op.code != Opcode::read) return copy(op);
  const Access& access = *accesses_.at(&op);
  const Val tensor = access.tensor();
  Val guard = b.integer(i1, 1);
  for (const int axis : access.unproven) {
    const Expr size = max(map(tensor->type.shape[axis]), 0);
    guard = b.scalar(Opcode::bit_and, {guard, b.in_range(map(op.indices[axis]), size)});
  }
  if (schedule_.producer_of(tensor))
    return {b.select(guard, map(tensor), b.constant({tensor->element(), 0}))};
  return {b.load(group_.outer.map(tensor), rejoin(map(access.offset)), guard)};
}

Val TileWriter::tile(const char* name, const Shape& shape, const Builder::Body& body,
                     Schedule attributes) {
  Op op{.code = Opcode::generic,
        .loops = b.loops(shape),
        .rank = static_cast<int>(shape.size()),
        .attributes = std::move(attributes)};
  b.add_region(op, {}, [&] {
    const Val element = body(op.loops);
    return element ? Vals{element} : Vals{};
  });
  const Vals results = b.append_nest(std::move(op));
  if (results.empty()) return nullptr;
  b.suggest_name(results[0], name);
  return results[0];
}

void TileWriter::for_each_point(const Shape& shape, const std::function<void(Loops)>& body) {
  tile("", shape, [&](Loops at) -> Val {
    body(at);
    return nullptr;
  });
}

void TileWriter::finish_point(const Position& position, Val first) {
  for (const Stage& stage : schedule_.stages) {
    enter(stage, position);
    const Val result = stage.op().result();
    const Val value = &stage == &first_ ? first : compute(stage.op().body());
    bind(result, value);
    if (const auto output = group_.outputs.find(result); output != group_.outputs.end())
      b.store(output->second, value, rejoin(map(stage.pattern.store().offset)));
  }
}

// ---- Parts ----

void TileWriter::split(const Expr& blocks) {
  blocks_ = blocks;
  if (tiling_.blocks_in_part != 0) parts_ = max(ceildiv(blocks, tiling_.blocks_in_part), 1);
}

std::pair<Expr, Expr> TileWriter::blocks_of(const Expr& part) const {
  if (parts_ == 1) return {0, blocks_};
  const Expr length = b.named(tiling_.blocks_in_part);
  const Expr end = (part + 1) * length;
  return {part * length,
          mod(blocks_, length) == 0 && range(blocks_).low > 0 ? end : min(end, blocks_)};
}

Val TileWriter::allocate_parts(Shape shape, const char* name) {
  shape.insert(shape.begin(), parts_ * tiling_.applies);
  return b.alloc(type_, std::move(shape), name);
}

void TileWriter::store_part(Val partials, const Expr& part, const Expr& offset, Val value) {
  const Expr size = map(product(std::span(partials->type.shape).subspan(1)));
  b.store(partials, value, part * size + rejoin(map(offset)));
}

Op TileWriter::merging_group(int own, const std::function<Val(Merger&)>& merge) {
  const Region& members = schedule_.group.body();
  Op group{.code = Opcode::group, .indices = {tiling_.applies}};
  const Shape& starts = schedule_.group.indices;
  if (starts.size() > 1)
    group.indices.insert(group.indices.end(), starts.begin() + 1, starts.end());
  for (const Val result : members.yields) group.operands.push_back(group_.outputs.at(result));
  Merger merger(b, first_.op(), parts_ * tiling_.applies, own);
  for (const Val used : captures(schedule_.group)) merger.bind(used, group_.outer.map(used));
  b.add_region(group, {}, [&] {
    merger.bind(first_.op().result(), merge(merger));
    return merger.inline_region(
        {.ops = {members.ops.begin() + 1, members.ops.end()}, .yields = members.yields});
  });
  return group;
}

TileWriter::Merger::Merger(Builder& builder, const Op& first, const Expr& parts, int own)
    : Rewriter(builder),
      first_(first),
      parts_(parts),
      dropped_(std::ranges::find(first.axes, own) - first.axes.begin()) {}

std::vector<int> TileWriter::Merger::shared(std::vector<int> axes) const {
  if (dropped_ < std::ssize(axes)) axes.erase(axes.begin() + dropped_);
  return axes;
}

Val TileWriter::Merger::member(const Shape& shape, const Builder::Body& body) {
  return member(Opcode::generic, shape, {}, body);
}

Val TileWriter::Merger::member(Opcode combiner, const Shape& shape, const Builder::Body& initial,
                               const Builder::Body& body) {
  Op op{.code = initial ? Opcode::reduce : Opcode::generic,
        .loops = b.loops(shape),
        .rank = static_cast<int>(shape.size()),
        .axes = shared(first_.axes),
        .location = first_.location};
  if (initial) {
    op.loops.push_back(b.loop(0, parts_));
    op.combiners = {combiner};
    b.add_region(op, {}, [&] { return Vals{initial(op.parallel_loops())}; });
  }
  b.add_region(op, {}, [&] { return Vals{body(op.loops)}; });
  return b.append_nest(std::move(op))[0];
}

Val TileWriter::Merger::read_part(Val partials, Position at) {
  std::ranges::rotate(at, at.end() - 1);
  return b.read(partials, std::move(at));
}

Val TileWriter::Merger::initial(Loops at) {
  bind(first_.parallel_loops(), at);
  return inline_region(first_.regions[0])[0];
}

Vals TileWriter::Merger::rewrite(const Op& op) {
  if (!is_loop_nest(op)) return copy(op);
  Op member = copy_header(op);
  member.axes = shared(op.axes);
  copy_regions(op, member);
  return b.append_nest(std::move(member));
}

}  // namespace kiln::passes
