#include "gpu/lower/tile_kernel.h"

#include <algorithm>
#include <numbers>

#include "gpu/lower/team.h"
#include "gpu/lower/writers.h"
#include "ir/bounds.h"
#include "passes/combine.h"
#include "passes/tile/attributes.h"

namespace kiln::gpu {

using namespace ir;

void TileKernelWriter::write(Rewriter& outer) {
  const Vals used = captures(kernel_);
  bind(used, outer.map(used));
  std::unordered_map<Val, const Op*> writers;  // by buffer
  for (const Op* top : kernel_.body().ops) {
    walk({.ops = {top}}, [&](const Op& op) {
      if (op.code != Opcode::store && op.code != Opcode::load) return;
      const auto writer = writers.find(op.operands[0]);
      expect(writer == writers.end() || (op.code == Opcode::load && writer->second == top), op,
             "cannot follow a store to its buffer");
      if (op.code == Opcode::load) return;
      writers[op.operands[0]] = top;
      written_.insert(map(op.operands[0]));
    });
  }
  const Expr tasks = kernel_.loops[0]->end;
  Op header{.indices = kernel_.indices,
            .text = kernel_.text + (producer_ ? "; fed by a producer" : "")};
  const Vals workgroups =
      blocks_.is_persistent ? Vals{b.carried(Type::scalar(i64), "workgroups")} : Vals();
  add_kernel(
      std::move(header), tasks, blocks_.threads(chip), map(used),
      [&] {
        shared_ = b.alloc(blocks_.type, {plan_.shared_size}, "operands");
        if (producer_) {
          producer_->write(shared_, [&](const auto& body) { for_each_task(workgroups, body); });
        }
        for_each_task(workgroups, [&] { inline_region(kernel_.body()); });
      },
      workgroups);
}

// A persistent workgroup takes every so many. It carries its place in the producer's stages.
void TileKernelWriter::for_each_task(const Vals& workgroups, const std::function<void()>& body) {
  const Val loop = kernel_.loops[0];
  if (workgroups.empty()) {
    bind_index(loop, task);
    return body();
  }
  constexpr int kMostWorkgroups = 1 << 16;
  const Expr stride = b.named(min(max(workgroups[0], 1), kMostWorkgroups));
  const Expr last = b.named(max(loop->end - 1, 0));
  b.for_loop(0, floordiv(max(last - task, 0), stride) + 1, 1, {b.index(0)},
             [&](Val turn, std::span<const Val> before) {
               bind_index(loop, b.named(min(task + stride * turn, last)));
               is_shared_memory_free_ = false;
               if (producer_) producer_->resume(before[0]);
               body();
               return Vals{producer_ ? b.index(producer_->position_after()) : before[0]};
             });
}

// A tile stands for itself.
Vals TileKernelWriter::rewrite(const Op& op) {
  if (!nest_ && op.code == Opcode::for_loop) return write_loop(op);
  if (!nest_ && op.code == Opcode::if_else) return write_branch(op);
  if (op.code == Opcode::contract) {
    registers_[op.result()] = contract(op);
  } else if (op.code == Opcode::reduce) {
    registers_[op.result()] = reduce(op);
  } else if (op.code == Opcode::generic && op.results.empty()) {
    store_tile(op);
  } else if (op.code == Opcode::generic) {
    if (plan_.held.contains(op.result())) registers_[op.result()] = compute_points(op);
  } else if (nest_ && op.code == Opcode::store) {
    store(map(op.operands[0]), map(op.operands[1]), op.indices[0], guard_of(op, 2));
  } else {
    return rewrite_scalar(op);
  }
  return op.results;
}

Vals TileKernelWriter::rewrite_scalar(const Op& op) {
  expect((op.code <= Opcode::for_loop || op.code == Opcode::read || op.code == Opcode::load) &&
             (op.results.empty() || op.result()->type.lanes == 1),
         op, "cannot stand among tiles");
  if (op.code != Opcode::exp || op.result()->element() != f32 || !nest_ ||
      !passes::has_attribute(*nest_, passes::kSoftmaxWeights))
    return ThreadWriter::rewrite(op);
  varying_.insert(op.result());
  Val power = map(op.operands[0]);
  double factor = std::numbers::log2e;
  if (const auto scale =
          power->is(Opcode::mul) ? power->def->operands[1]->as_constant() : std::nullopt) {
    factor *= scale->as_double();
    power = power->def->operands[0];
  }
  const Val scaled = b.scalar(Opcode::mul, {power, b.real(f32, factor)});
  // The emitter knows this form.
  const Val is_tiny = b.scalar(Opcode::olt, {scaled, b.real(f32, -126)});
  return {b.select(is_tiny, b.real(f32, 0), b.scalar(Opcode::exp2, {scaled}))};
}

Val TileKernelWriter::compute_in(const Op& nest, const Region& body) {
  const Op* outer = std::exchange(nest_, &nest);
  const Vals yields = inline_region(body);
  nest_ = outer;
  return yields.empty() ? nullptr : yields[0];
}

Val TileKernelWriter::read(const Op& op) {
  const Val from = op.operands[0];
  if (op.code == Opcode::load) return load(map(from), op.indices[0], guard_of(op, 1));
  if (plan_.held.contains(from)) return read_registers(op);
  for (std::size_t d = 0; d < op.indices.size(); ++d)
    place(from->def->loops[d], in_this_lane(op.indices[d]));
  ++nesting_;
  const Val value = compute_in(*from->def, from->def->body());
  --nesting_;
  return value;
}

bool TileKernelWriter::is_shared_by_lanes(Val guard) {
  if (!varies(guard)) return true;
  if (!guard->is(Opcode::bit_and) && !guard->is(Opcode::ult)) return false;
  const Val x = guard->def->operands[0];
  const Val y = guard->def->operands[1];
  if (guard->is(Opcode::bit_and)) return is_shared_by_lanes(x) && is_shared_by_lanes(y);
  return x->element() == i64 && !varies(y) &&
         is_in_range_together(x->is(Opcode::index) ? x->def->indices[0] : Expr(x), y);
}

ThreadWriter::Guard TileKernelWriter::guard_of(const Op& op, std::size_t position) {
  if (op.operands.size() <= position) return {always(), true};
  return {map(op.operands[position]), is_shared_by_lanes(op.operands[position])};
}

// Never negative, so that it takes 32 bits.
Expr TileKernelWriter::extent_of(const Expr& size) {
  const Expr extent = map(size);
  return range(extent).low < 0 ? b.named(max(extent, 0)) : extent;
}

Multiplier TileKernelWriter::spread_of(const Shape& shape, const Op& op) {
  return {*this, blocks_, plan_.padded_columns(shape, op)};
}

Vals TileKernelWriter::registers_of(Val tile) {
  return plan_.held.contains(tile) ? registers_.at(tile) : compute_points(*tile->def);
}

// The first tile of that rank that `nest` reads from registers, or null.
Val TileKernelWriter::held_operand(const Op& nest, int rank) const {
  for (const Val used : captures(nest)) {
    if (plan_.held.contains(used) && used->type.rank() == rank) return used;
  }
  return nullptr;
}

Val TileKernelWriter::read_registers(const Op& op) {
  const Vals& values = registers_.at(op.operands[0]);
  const std::size_t rank = op.indices.size();
  if (rank == 0) return values[0];
  expect(nest_ && rank <= nest_->loops.size() &&
             op.indices == as_exprs(std::span(nest_->loops).first(rank)),
         op, "is of registers, so it must be at its own point");
  expect(handed_     ? op.operands[0] == handed_
         : rank == 1 ? points_ > 0
                     : values.size() == points_,
         op, "is of a tile that does not lie in the threads as the points of its reader do");
  return handed_ ? element_ : values[rank == 1 ? row_ : point_];
}

Vals TileKernelWriter::are_inside(const std::vector<Expr>& lines, const Expr& size) {
  const Expr extent = extent_of(size);
  Vals conditions;
  for (const Expr& line : lines) conditions.push_back(less(line, extent));
  return conditions;
}

// Visits this thread's points along the first `rank` loops of `nest`. They lie as those of `like`
// do, if there is one. `visit` is told whether the last loop is in range.
void TileKernelWriter::for_each_point(const Op& nest, int rank, Val like,
                                      const std::function<void(Val)>& visit) {
  const auto loops = std::span(nest.loops).first(rank);
  const Multiplier spread = spread_of(like ? like->type.shape : extents(loops), nest);
  const Vals rows = loops.empty() ? Vals{always()} : are_inside(spread.rows, loops[0]->end);
  const Vals columns =
      loops.size() < 2 ? Vals{always()} : are_inside(spread.columns, loops[1]->end);
  points_ = rows.size() * columns.size();
  for (point_ = 0; point_ < points_; ++point_) {
    row_ = point_ / columns.size();
    const std::size_t column = point_ % columns.size();
    if (!loops.empty()) place(loops[0], spread.rows[row_]);
    if (loops.size() == 2) place(loops[1], spread.columns[column]);
    reads = both(rows[row_], columns[column]);
    visit(loops.size() == 2 ? columns[column] : rows[row_]);
  }
  points_ = 0;
  activate(always());
}

// The elements of a generic, or the initial values of a reduce.
Vals TileKernelWriter::compute_points(const Op& nest) {
  Vals values;
  for_each_point(nest, nest.rank, nullptr,
                 [&](Val) { values.push_back(compute_in(nest, nest.regions[0])); });
  return values;
}

Vals TileKernelWriter::reduce(const Op& op) {
  expect(op.reduced_loops().size() == 1 && op.rank <= 1 && has_rectangular_loops(op) &&
             !is_arg_combiner(op.combiners[0]),
         op, "must combine the values of one loop, for each row or for all");
  Vals results = compute_points(op);
  const Val source = held_operand(op, op.rank + 1);
  if (!source) return reduce_in_order(op, results);
  const Opcode combiner = merging(op.combiners[0]);
  const Val nothing = b.constant(identity(combiner, op.result()->element()));
  const auto combined = [&](Val x, Val y) { return x ? b.scalar(combiner, {x, y}) : y; };
  Vals totals(results.size());
  for_each_point(op, op.rank + 1, source, [&](Val is_inside) {
    Val& total = totals[op.rank == 0 ? 0 : row_];
    total = combined(total, b.select(is_inside, compute_in(op, op.body()), nothing));
  });
  if (op.rank == 0) {
    expect(!owner_, op, "is over rows, so it must stand directly in its kernel");
    Team team(*this, threads, 1);
    if (team.spans_subgroups()) free_shared_memory();
    totals = team.join(
        {b.select(is_first_in_row(), totals[0], nothing)},
        [&](const Vals& x, const Vals& y, Val) { return Vals{combined(x[0], y[0])}; },
        /*is_memory_free=*/true);
  } else {
    expect(blocks_.subgroups_across == 1, op, "needs one subgroup across");
    for (const int mask : spread_of({}, op).row_mates) {
      for (Val& total : totals) total = combined(total, exchange(total, mask));
    }
  }
  for (std::size_t k = 0; k < results.size(); ++k) results[k] = combined(results[k], totals[k]);
  return results;
}

Vals TileKernelWriter::reduce_in_order(const Op& op, const Vals& initial) {
  const Val loop = op.loops.back();
  return b.for_loop(0, map(loop->end), 1, initial, [&](Val index, std::span<const Val> before) {
    place(loop, index);
    Vals after;
    for_each_point(op, op.rank, nullptr, [&](Val) {
      const Val element = compute_in(op, op.body());
      after.push_back(passes::combine(b, op.combiners[0], before.subspan(point_), element)[0]);
    });
    return after;
  });
}

void TileKernelWriter::store_tile(const Op& op) {
  expect(!owner_, op, "stores, so it must stand directly in its kernel");
  const Val source = held_operand(op, op.rank);
  if (op.rank != 2) {
    return for_each_point(op, op.rank, source, [&](Val) {
      activate(both(reads, op.rank == 0 ? less(thread, 1) : is_first_in_row()));
      compute_in(op, op.body());
    });
  }
  const Expr rows = extent_of(op.loops[0]->end);
  const Expr columns = extent_of(op.loops[1]->end);
  const int width = run_within(op.loops[1]->end, std::min(blocks_.result_width, kWidestResult));
  const auto take = [&](const Spot& spot, Val run) {
    activate(both(spot.is_inside, both(less(spot.row, rows), less(spot.column, columns))));
    for_each_lane(width, [&](int number) {
      place(op.loops[0], spot.row);
      place(op.loops[1], spot.column + lane(width));
      element_ = run ? element_of(run, number) : nullptr;
      compute_in(op, op.body());
    });
  };
  handed_ = source;
  if (source && blocks_.uses_warpgroups) {
    spread_of(source->type.shape, op).hand_over(registers_.at(source), width, take);
  } else if (source) {
    spread_of(source->type.shape, op)
        .hand_out(registers_.at(source), plan_.shared_size * size_of(blocks_.type), width, take);
    is_shared_memory_free_ = false;
  } else {
    cover(blocks_.rows, plan_.padded_columns(extents(op.loops), op), width, 1,
          [&](std::span<const Spot> spots) { take(spots[0], nullptr); });
  }
  handed_ = nullptr;
  activate(always());
}

Vals TileKernelWriter::flattened(std::span<const Val> values) {
  Vals all;
  for (const Val value : values) {
    const Vals own = value->type.is_tensor ? registers_of(value) : Vals{map(value)};
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

// Shares out `all` among `values`, and returns what then stands for those.
Vals TileKernelWriter::unflatten(const Vals& values, std::span<const Val> all, const Op& op) {
  Vals mapped;
  for (const Val value : values) {
    const int rank = value->type.rank();
    const Multiplier spread = spread_of(value->type.shape, op);
    const auto own =
        all.first((rank > 0 ? spread.rows.size() : 1) * (rank > 1 ? spread.columns.size() : 1));
    if (value->type.is_tensor) registers_[value].assign(own.begin(), own.end());
    mapped.push_back(value->type.is_tensor ? value : own[0]);
    all = all.subspan(own.size());
  }
  return mapped;
}

Vals TileKernelWriter::write_body(const Op& op) {
  const Op* outer = std::exchange(owner_, &op);
  inline_region(op.body());
  owner_ = outer;
  return flattened(op.body().yields);
}

Vals TileKernelWriter::write_branch(const Op& op) {
  walk(op.body(), [](const Op& inner) {
    expect(inner.code != Opcode::contract, inner, "cannot stand under an 'if'");
  });
  const Vals fallbacks = flattened(std::span(op.operands).subspan(1));
  return unflatten(op.results,
                   b.if_else(map(op.operands[0]), fallbacks, [&] { return write_body(op); }), op);
}

Vals TileKernelWriter::write_loop(const Op& op) {
  const Val loop = op.loops[0];
  if (plan_.pipelines.contains(&op)) start_pipeline(op);
  Vals results = b.for_loop(map(loop->begin), map(loop->end), op.step, flattened(op.operands),
                            [&](Val index, std::span<const Val> carried) {
                              bind(loop, index);
                              bind(op.body().args, unflatten(op.body().args, carried, op));
                              return write_body(op);
                            });
  if (overlaps_products(&op)) {
    results = spread_of(op.result()->type.shape, op).finish_product(results);
    producer_->release_before(0, map(loop->end));
  }
  return unflatten(op.results, results, op);
}

void write_tile_kernel(Builder& builder, Rewriter& outer, const Op& kernel,
                       const passes::Options& options) {
  TileKernelWriter(builder, *options.target.chip, kernel).write(outer);
}

}  // namespace kiln::gpu
