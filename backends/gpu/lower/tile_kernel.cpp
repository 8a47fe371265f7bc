// Lowers a kernel on tiles. tile_plan.h says where each tile lives.
//
// A loop fills its operands ahead by one rule. At each `contract`:
//
//   wait for its operands, and for all to be done with those of the last one
//   start refilling those, for the iteration that uses them next
//   multiply
//
// With one `contract` and several stages, that is the pipeline of a matrix product. With two and
// one stage it is flash attention's, which fetches values while it scores, and keys while it sums.
#include <algorithm>
#include <numbers>

#include "gpu/lower/team.h"
#include "gpu/lower/tile_plan.h"
#include "gpu/lower/writers.h"
#include "ir/bounds.h"
#include "passes/combine.h"
#include "passes/tile/attributes.h"

namespace kiln::gpu {

using namespace ir;

namespace {

class TileKernelWriter : public ThreadWriter {
 public:
  TileKernelWriter(Builder& builder, const Chip& chip, const TilePlan& plan)
      : ThreadWriter(builder, chip), plan_(plan), blocks_(plan.blocks), filler_(*this) {}

  void write(Rewriter& outer) {
    const Op& kernel = plan_.kernel;
    const Vals used = captures(kernel);
    bind(used, outer.map(used));
    for (const Val buffer : plan_.written) written_.insert(map(buffer));
    add_kernel({.indices = kernel.indices, .text = kernel.text}, kernel.loops[0]->end,
               blocks_.threads(chip), map(used), [&] {
                 bind_index(kernel.loops[0], task);
                 shared_ = b.alloc(blocks_.type, {plan_.shared_size}, "operands");
                 inline_region(kernel.body());
               });
  }

 private:
  // A tile stands for itself.
  Vals rewrite(const Op& op) override {
    if (!nest_ && op.code == Opcode::for_loop) return write_loop(op);
    if (!nest_ && op.code == Opcode::if_else) return write_branch(op);
    if (op.code == Opcode::contract) {
      registers_[op.result()] = contract(op);
    } else if (op.code == Opcode::reduce) {
      registers_[op.result()] = reduce(op);
    } else if (op.code == Opcode::generic) {
      if (op.results.empty()) {
        store_tile(op);
      } else if (plan_.layouts.contains(op.result())) {
        registers_[op.result()] = compute_points(op, op.body());
      }
    } else if (op.code == Opcode::store) {
      store(map(op.operands[0]), map(op.operands[1]), op.indices[0], guard_of(op, 2));
    } else {
      return rewrite_scalar(op);
    }
    return op.results;
  }

  // ---- Bodies ----

  Vals rewrite_scalar(const Op& op) {
    if (op.code != Opcode::exp || op.result()->element() != f32 || !nest_ ||
        !passes::has_attribute(*nest_, passes::kSoftmaxWeights))
      return ThreadWriter::rewrite(op);
    varying_.insert(op.result());
    const Val scaled =
        b.scalar(Opcode::mul, {map(op.operands[0]), b.real(f32, std::numbers::log2e)});
    return {b.scalar(Opcode::exp2, {scaled})};
  }

  Val compute_in(const Op& nest, const Region& body) {
    const Op* outer = std::exchange(nest_, &nest);
    const Vals yields = inline_region(body);
    nest_ = outer;
    return yields.empty() ? nullptr : yields[0];
  }

  Val read(const Op& op) override {
    const Val from = op.operands[0];
    if (op.code == Opcode::load) return load(map(from), op.indices[0], guard_of(op, 1));
    if (plan_.layouts.contains(from)) {
      if (handed_ && !op.indices.empty()) return handed_;
      return registers_.at(from)[std::array<std::size_t, 3>{0, row_, point_}[op.indices.size()]];
    }
    for (std::size_t d = 0; d < op.indices.size(); ++d)
      place(from->def->loops[d], in_this_lane(op.indices[d]));
    ++nesting_;
    const Val value = compute_in(*from->def, from->def->body());
    --nesting_;
    return value;
  }

  bool is_shared_by_lanes(Val guard) {
    if (!varies(guard)) return true;
    if (!guard->is(Opcode::bit_and) && !guard->is(Opcode::ult)) return false;
    const Val x = guard->def->operands[0];
    const Val y = guard->def->operands[1];
    if (guard->is(Opcode::bit_and)) return is_shared_by_lanes(x) && is_shared_by_lanes(y);
    return x->element() == i64 && !varies(y) &&
           is_in_range_together(x->is(Opcode::index) ? x->def->indices[0] : Expr(x), y);
  }

  Guard guard_of(const Op& op, std::size_t position) {
    if (op.operands.size() <= position) return {always(), true};
    return {map(op.operands[position]), is_shared_by_lanes(op.operands[position])};
  }

  // Never negative, so that it takes 32 bits.
  Expr extent_of(const Expr& size) {
    const Expr extent = map(size);
    return range(extent).low < 0 ? b.named(max(extent, 0)) : extent;
  }

  // ---- Registers ----

  Multiplier spread_of(Val tile) {
    return {*this, blocks_, tile ? plan_.layouts.at(tile) : plan_.plain_layout({})};
  }

  Vals are_inside(const std::vector<Expr>& lines, const Expr& size) {
    const Expr extent = extent_of(size);
    Vals conditions;
    for (const Expr& line : lines) conditions.push_back(less(line, extent));
    return conditions;
  }

  // Visits this thread's points along `loops`, which lie as those of `like` do. `visit` is told
  // whether the last loop is in range.
  void for_each_point(std::span<const Val> loops, Val like, const std::function<void(Val)>& visit) {
    const Multiplier spread = spread_of(like);
    const Vals rows = loops.empty() ? Vals{always()} : are_inside(spread.rows, loops[0]->end);
    const Vals columns =
        loops.size() < 2 ? Vals{always()} : are_inside(spread.columns, loops[1]->end);
    for (point_ = 0; point_ < rows.size() * columns.size(); ++point_) {
      row_ = point_ / columns.size();
      const std::size_t column = point_ % columns.size();
      if (!loops.empty()) place(loops[0], spread.rows[row_]);
      if (loops.size() == 2) place(loops[1], spread.columns[column]);
      reads = both(rows[row_], columns[column]);
      visit(loops.size() == 2 ? columns[column] : rows[row_]);
    }
    activate(always());
  }

  Vals compute_points(const Op& nest, const Region& body) {
    Vals values;
    for_each_point(nest.parallel_loops(), nest.result(),
                   [&](Val) { values.push_back(compute_in(nest, body)); });
    return values;
  }

  // Of the threads that hold the same values of a tile of rank 0 or 1.
  Val is_first_holder(int rank) {
    return less(rank == 0 ? thread : spread_of(nullptr).columns[0], 1);
  }

  Vals reduce(const Op& op) {
    Vals results = compute_points(op, op.regions[0]);
    const Val source = plan_.held_operand(op, op.rank + 1);
    if (!source) return reduce_in_order(op, results);
    const Opcode combiner = merging(op.combiners[0]);
    const Val nothing = b.constant(identity(combiner, op.result()->element()));
    const auto combined = [&](Val x, Val y) { return x ? b.scalar(combiner, {x, y}) : y; };
    Vals totals(results.size());
    for_each_point(op.loops, source, [&](Val is_inside) {
      Val& total = totals[op.rank == 0 ? 0 : row_];
      total = combined(total, b.select(is_inside, compute_in(op, op.body()), nothing));
    });
    if (op.rank == 0) {
      Team team(*this, threads, 1);
      if (team.spans_subgroups()) free_shared_memory();
      totals = team.join(
          {b.select(is_first_holder(1), totals[0], nothing)},
          [&](const Vals& x, const Vals& y, Val) { return Vals{combined(x[0], y[0])}; },
          /*is_memory_free=*/true);
    } else {
      for (const int mask : spread_of(source).row_mates) {
        for (Val& total : totals) total = combined(total, exchange(total, mask));
      }
    }
    for (std::size_t k = 0; k < results.size(); ++k) results[k] = combined(results[k], totals[k]);
    return results;
  }

  Vals reduce_in_order(const Op& op, const Vals& initial) {
    const Val loop = op.loops.back();
    return b.for_loop(0, map(loop->end), 1, initial, [&](Val index, std::span<const Val> before) {
      place(loop, index);
      Vals after;
      for_each_point(op.parallel_loops(), op.result(), [&](Val) {
        const Val element = compute_in(op, op.body());
        after.push_back(passes::combine(b, op.combiners[0], before.subspan(point_), element)[0]);
      });
      return after;
    });
  }

  // ---- Stores ----

  void store_tile(const Op& op) {
    if (op.rank < 2) {
      return for_each_point(op.loops, nullptr, [&](Val) {
        activate(both(reads, is_first_holder(op.rank)));
        compute_in(op, op.body());
      });
    }
    const Expr rows = extent_of(op.loops[0]->end);
    const Expr columns = extent_of(op.loops[1]->end);
    const int width = run_within(op.loops[1]->end, blocks_.result_width);
    const auto take = [&](const Spot& spot, Val run) {
      activate(both(spot.is_inside, both(less(spot.row, rows), less(spot.column, columns))));
      for_each_lane(width, [&](int number) {
        place(op.loops[0], spot.row);
        place(op.loops[1], spot.column + lane(width));
        handed_ = run ? element_of(run, number) : nullptr;
        compute_in(op, op.body());
      });
    };
    if (const Val source = plan_.held_operand(op, 2)) {
      spread_of(source).hand_out(registers_.at(source), plan_.shared_size * size_of(blocks_.type),
                                 width, take);
      is_shared_memory_free_ = false;
    } else {
      cover(blocks_.rows, plan_.plain_layout(extents(op.loops)).columns, width, 1,
            [&](std::span<const Spot> spots) { take(spots[0], nullptr); });
    }
    handed_ = nullptr;
    activate(always());
  }

  // ---- Control flow ----

  Vals flattened(std::span<const Val> values) {
    Vals all;
    for (const Val value : values) {
      const Vals own = value->type.is_tensor ? registers_.at(value) : Vals{map(value)};
      all.insert(all.end(), own.begin(), own.end());
    }
    return all;
  }

  // Gives each of `values` as many of `all` as its like has.
  Vals unflatten(const Vals& values, std::span<const Val> likes, std::span<const Val> all) {
    Vals mapped;
    for (const Val value : values) {
      const bool is_tile = value->type.is_tensor;
      const std::size_t count = is_tile ? registers_.at(likes[mapped.size()]).size() : 1;
      if (is_tile) registers_[value].assign(all.begin(), all.begin() + count);
      mapped.push_back(is_tile ? value : all[0]);
      all = all.subspan(count);
    }
    return mapped;
  }

  Vals write_branch(const Op& op) {
    const auto fallbacks = std::span(op.operands).subspan(1);
    const Vals results = b.if_else(map(op.operands[0]), flattened(fallbacks), [&] {
      inline_region(op.body());
      return flattened(op.body().yields);
    });
    return unflatten(op.results, fallbacks, results);
  }

  Vals write_loop(const Op& op) {
    const Val loop = op.loops[0];
    if (plan_.pipelines.contains(&op)) start_pipeline(op);
    const Op* outer = std::exchange(loop_, &op);
    const Vals results =
        b.for_loop(map(loop->begin), map(loop->end), op.step, flattened(op.operands),
                   [&](Val index, std::span<const Val> carried) {
                     bind(loop, index);
                     bind(op.body().args, unflatten(op.body().args, op.operands, carried));
                     inline_region(op.body());
                     return flattened(op.body().yields);
                   });
    loop_ = outer;
    return unflatten(op.results, op.operands, results);
  }

  // ---- Operands ----

  // Waits until no thread reads it, and no copy writes it.
  void free_shared_memory() {
    if (!std::exchange(is_shared_memory_free_, false) || loop_) b.barrier(0);
  }

  Tile tile_of(const SharedOperand& operand, const Expr& iteration) {
    const Expr stage = operand.is_streamed ? b.named(mod(iteration, blocks_.stages)) : 0;
    return {operand.shape, shared_, operand.start + stage * operand.shape.size()};
  }

  void start_filling(const SharedOperand& operand, const Expr& iteration, Val exists) {
    const Op& nest = *operand.tile->def;
    const Val line = nest.loops[operand.is_transposed ? 1 : 0];
    const Val step = nest.loops[operand.is_transposed ? 0 : 1];
    const auto element = [&](const Expr& at_line, const Expr& at_step) {
      place(line, at_line);
      place(step, at_step);
      return compute_in(nest, nest.body());
    };
    filler_.start(tile_of(operand, iteration),
                  {operand.width, extent_of(line->end), extent_of(step->end), exists, element,
                   operand.pads_with_minus_zero});
    activate(always());
  }

  // Fills the lazy operands that no pipeline streams.
  void fill_now(const Op& contract) {
    for (const SharedOperand& operand : plan_.operands.at(&contract)) {
      if (!operand.is_streamed && !plan_.layouts.contains(operand.tile))
        start_filling(operand, 0, always());
    }
    filler_.finish();
  }

  // Starts on the operands of the contract that is number `turn` from the start of `iteration`.
  void fill_ahead(const Op& loop, const Expr& iteration, int turn) {
    const std::vector<const Op*>& contracts = plan_.pipelines.at(&loop);
    const Expr later = iteration + turn / std::ssize(contracts);
    const Val exists = less(later, map(loop.loops[0]->end));
    if (exists == b.integer(i1, 0)) return;
    for (const SharedOperand& operand : plan_.operands.at(contracts[turn % contracts.size()])) {
      if (!operand.is_streamed) continue;
      const Region needed = backward_slice(loop.body(), operand.tile);
      const auto go_to = [&](const Expr& index) {
        bind_index(loop.loops[0], index);
        inline_region(needed);
      };
      reads = exists;
      go_to(later);
      start_filling(operand, later, exists);
      go_to(iteration);
    }
  }

  // The turns that are under way at once. Each is a batch of copies.
  int lead_of(const Op& loop) const {
    return static_cast<int>(plan_.pipelines.at(&loop).size()) * blocks_.stages - 1;
  }

  void start_pipeline(const Op& loop) {
    free_shared_memory();
    for (const Op* contract : plan_.pipelines.at(&loop)) fill_now(*contract);
    for (int turn = 0; turn < lead_of(loop); ++turn) {
      if (turn > 0) b.barrier(lead_of(loop));
      fill_ahead(loop, map(loop.loops[0]->begin), turn);
      filler_.finish();
    }
  }

  // An operand in registers, with -0 past its last step, as that changes no sum.
  Vals padded(Val tile) {
    Vals values = registers_.at(tile);
    const Vals columns = are_inside(spread_of(tile).columns, tile->type.shape[1]);
    const Val nothing = b.constant(identity(Opcode::add, tile->element()));
    for (std::size_t k = 0; k < values.size(); ++k)
      values[k] = b.select(columns[k % columns.size()], values[k], nothing);
    return values;
  }

  Vals contract(const Op& op) {
    const auto& [first, second] = plan_.operands.at(&op);
    const auto pipeline = plan_.pipelines.find(loop_);
    const bool is_pipelined = pipeline != plan_.pipelines.end();
    const bool is_direct = first.shape.lines == 0;
    const Expr iteration = loop_ ? map(Expr(loop_->loops[0])) : 0;
    if (!is_pipelined) free_shared_memory();
    if (plan_.layouts.contains(first.tile) && !is_direct) {
      if (is_pipelined && pipeline->second.size() == 1) b.barrier();
      Vals values = padded(first.tile);
      for (Val& value : values) value = b.cast(value, blocks_.type, /*is_signed=*/true);
      const Multiplier spread = spread_of(first.tile);
      spread.store(values, tile_of(first, 0), 0, static_cast<int>(spread.rows.size()));
    }
    if (is_pipelined) {
      const auto turn = std::ranges::find(pipeline->second, &op) - pipeline->second.begin();
      b.barrier(lead_of(*loop_) - 1);
      fill_ahead(*loop_, iteration, static_cast<int>(turn) + lead_of(*loop_));
    } else {
      fill_now(op);
      b.barrier(0);
    }
    const Multiplier multiplier = spread_of(op.result());
    const Vals& before = registers_.at(op.operands[2]);
    Vals after =
        is_direct ? multiplier.add_product(before, padded(first.tile), tile_of(second, iteration))
                  : multiplier.add_product(before, tile_of(first, iteration),
                                           tile_of(second, iteration), op.combiners[0]);
    filler_.finish();
    return after;
  }

  const TilePlan& plan_;
  const Blocks& blocks_;
  TileFiller filler_;
  Val shared_ = nullptr;
  bool is_shared_memory_free_ = true;
  std::unordered_map<Val, Vals> registers_;  // by tile, row after row
  const Op* loop_ = nullptr;                 // the innermost, outside the bodies of tiles

  // The point that is being computed.
  const Op* nest_ = nullptr;
  std::size_t row_ = 0;  // among this thread's
  std::size_t point_ = 0;
  Val handed_ = nullptr;  // the element there, if it has come through shared memory
};

}  // namespace

void write_tile_kernel(Builder& builder, Rewriter& outer, const Op& kernel,
                       const passes::Options& options) {
  const TilePlan plan(kernel, *options.target.chip);
  TileKernelWriter(builder, *options.target.chip, plan).write(outer);
}

}  // namespace kiln::gpu
