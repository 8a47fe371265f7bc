#include "cpu/lower/kernel_writer.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "cpu/choose/streaming.h"
#include "cpu/lower/register_block.h"
#include "cpu/lower/tile_storage.h"
#include "ir/places.h"
#include "passes/combine.h"

namespace kiln::cpu {

using namespace ir;
using namespace analysis;
using namespace passes;

namespace {

// The loop along each axis of a result of `op`, or of the accumulators that it carries.
Vals spanning_loops(const Op& op, Val value) {
  return value->type.is_tensor ? result_loops(op)
                               : Vals(op.loops.begin(), op.loops.begin() + op.rank);
}

std::size_t axis_of(const Vals& spanning, const Op& op, int loop) {
  return std::ranges::find(spanning, op.loops[loop]) - spanning.begin();
}

}  // namespace

KernelWriter::KernelWriter(const GroupToLower& group)
    : Rewriter(group.builder),
      outer_(group.outer),
      schedule_(group.schedule),
      target_(group.options.target),
      outputs_(group.outputs) {
  for (const Stage& stage : schedule_.stages) {
    for (const Access& access : stage.pattern.reads()) accesses_[access.read] = &access;
  }
}

void KernelWriter::write(const Expr& applies) {
  const Workload work = estimate_workload(schedule_, target_);
  const Shape& tile = schedule_.tile;
  streams_ = flushes_caches(schedule_, target_);
  for (int d = 0; d < schedule_.shared_count(); ++d)
    counts_.push_back(max(ceildiv(schedule_.shape[d], tile[d]), 0));
  Op kernel{.code = Opcode::kernel,
            .indices = {work.instructions, work.bytes, work.flops},
            .loops = {b.loop(0, product(counts_) * applies, "task")},
            .text = schedule_.describe()};
  launch(b, std::move(kernel), /*joins=*/false, [&](const Expr& task, Val) {
    locate_tile(task_ = task, tile);
    prepare_buffers(tile);
    for (const Nest& nest : schedule_.nests) {
      if (!nest.is_epilogue) write_nest(nest);
    }
    return Vals{};
  });
}

// ---- The tile ----

Shape KernelWriter::origin_of(const Expr& index) {
  Shape origin = tile_;
  Expr rest = index;
  std::vector<int> fastest_first(origin.size());
  std::iota(fastest_first.rbegin(), fastest_first.rend(), 0);
  if (std::erase(fastest_first, schedule_.fastest_dimension) > 0)
    fastest_first.insert(fastest_first.begin(), schedule_.fastest_dimension);
  for (const int d : fastest_first) {
    const Expr count = b.named(counts_[d]);
    const bool is_slowest = d == fastest_first.back();
    origin[d] = tile_[d] * (count == 1 ? Expr(0) : is_slowest ? rest : b.named(mod(rest, count)));
    if (!is_slowest) rest = b.named(floordiv(rest, count));
  }
  return origin;
}

void KernelWriter::locate_tile(const Expr& index, const Shape& tile) {
  tile_ = size_ = tile;
  for (Expr& side : tile_) side = b.named(side);
  origin_ = origin_of(index);
  for (int d = 0; d < schedule_.shared_count(); ++d) {
    const bool is_whole = tile[d].as_constant() && mod(schedule_.shape[d], tile[d]) == 0;
    size_[d] = is_whole ? tile_[d] : b.named(min(tile_[d], schedule_.shape[d] - origin_[d]));
  }
}

// The shape of one tile of a result or an accumulator, given the tile's size along each shared
// dimension.
Shape KernelWriter::tile_shape(const Stage& stage, Val value, const Shape& tile) const {
  const Op& op = stage.op();
  const Vals spanning = spanning_loops(op, value);
  Shape shape = extents(spanning);
  for (const int loop : op.axes) shape[axis_of(spanning, op, loop)] = 1;
  for (int d = 0; d < schedule_.shared_count(); ++d)
    shape[axis_of(spanning, op, stage.loops[d])] = tile[d];
  return shape;
}

void KernelWriter::prepare_buffers(const Shape& tile) {
  for (const Stage& stage : schedule_.stages) {
    for (const Vals* values : {&stage.op().results, &stage.op().body().args}) {
      for (const Val value : *values) {
        if (!schedule_.in_scratch.contains(value)) continue;
        Shape room = tile_shape(stage, value, tile);
        for (Expr& size : room) size = capacity(size).value_or(size);  // in a chain it varies
        scratch_[value] = b.alloc(value->element(), room, value->name);
      }
    }
    for (const Access& access : stage.pattern.reads()) {
      if (!schedule_.producer_of(access.tensor())) b.freeze(outer_.map(access.tensor()));
      if (std::ranges::count(schedule_.transposed_reads, &access) > 0)
        transpose_tile(stage, access);
    }
  }
}

void KernelWriter::transpose_tile(const Stage& stage, const Access& access) {
  const int across = schedule_.transposed_dimension;
  enter(stage, std::vector<Expr>(stage.loops.size()));
  const Val from = outer_.map(access.tensor());
  const Expr offset = map(access.offset);
  const Expr stride = map(*stage.pattern.stride(access, stage.loops[stage.lane]));
  Val& copy = tile_copies_[{from->id, offset, stride}];
  if (!copy) {
    copy = b.alloc(from->element(), {tile_[across], tile_[stage.lane]});
    b.append({.code = Opcode::transpose,
              .operands = {copy, from},
              .indices = {0, tile_[stage.lane], offset, stride, size_[across], size_[stage.lane]}},
             {});
    b.freeze(copy);
  }
  transposed_[&access] = copy;
}

// ---- Loops ----

void KernelWriter::enter(const Stage& stage, const std::vector<Expr>& position) {
  stage_ = &stage;
  for (const Val loop : stage.op().loops) bind_index(loop, 0);
  for (int p = 0; p < std::ssize(stage.loops); ++p) {
    bind_index(stage.op().loops[stage.loops[p]],
               p < schedule_.shared_count() ? origin_[p] + position[p] : position[p]);
  }
}

Expr KernelWriter::extent(int p) {
  if (p < schedule_.shared_count()) return size_[p];
  enter(*nest_->stages[0], at_);
  return map(stage_->extent(p));
}

// Runs `step` in plain loops over `positions`, outermost first.
Vals KernelWriter::loops(std::span<const int> positions, const Accumulators& accumulators,
                         const std::function<Accumulators(const Accumulators&)>& step) {
  if (positions.empty()) return step(accumulators);
  const auto iteration = [&](const Expr& index, std::span<const Val> carried) {
    at_[positions[0]] = index;
    return loops(positions.subspan(1), Accumulators(carried.begin(), carried.end()), step);
  };
  const int copies = nest_->unroll_of(positions[0]);
  const auto unrolled = [&](const Expr& first, std::span<const Val> carried) {
    Accumulators next(carried.begin(), carried.end());
    for (int copy = 0; copy < copies; ++copy) next = iteration(first + copy, next);
    return next;
  };
  const Expr end = extent(positions[0]);
  if (end == copies) return unrolled(0, accumulators);
  if (copies == 1) return b.for_loop(0, end, 1, accumulators, iteration);
  const Expr middle = floordiv(max(end, 0), copies) * copies;
  return b.for_loop(middle, end, 1, b.for_loop(0, middle, copies, accumulators, unrolled),
                    iteration);
}

// The builder proves from the bounds of the first loop that its clamps and guards do nothing.
void KernelWriter::peel(const std::function<void()>& body) {
  const int lane = nest_->lane;
  const Expr origin = lane < schedule_.shared_count() ? origin_[lane] : 0;
  const Expr size = extent(lane);
  const Expr begin = max(map(nest_->interior->begin) - origin, 0);
  const Expr end = min(map(nest_->interior->end) - origin, size);
  const auto run = [&](const Expr& first, const Expr& count) {
    b.lanes(count, {}, {}, [&](Val index) {
      at_[lane] = first + index;
      body();
      return Vals{};
    });
  };
  run(begin, end - begin);
  // One copy of the code serves both borders.
  const Expr before = b.named(min(begin, size));
  const Expr after = b.named(max(end, before));
  repeat(b, 2, [&](const Expr& side) {
    run(b.named(side * after), b.named(before + side * (size - after - before)));
  });
}

// Runs `body` in the nest's vectorized loop, if it has one. That must be a parallel loop.
void KernelWriter::for_each_lane(const std::function<void()>& body) {
  if (nest_->lane < 0) return body();
  if (nest_->interior) return peel(body);
  const int period = nest_->unroll_of(nest_->lane);
  std::vector<Expr> ends(nest_->cuts.begin(), nest_->cuts.end());
  ends.push_back(extent(nest_->lane));
  Expr begin = 0;
  for (const Expr& end : ends) {
    const auto point = [&](const Expr& index) {
      for (int copy = 0; copy < period; ++copy) {
        at_[nest_->lane] = begin + index * period + copy;
        body();
      }
      return Vals{};
    };
    if (!nest_->cuts.empty() && end - begin == 1) {
      point(0);
    } else {
      b.lanes(floordiv(end - begin, period), {}, {}, point);
    }
    begin = end;
  }
}

// Runs `body` for each block of unrolled points along the parallel loops at `positions`.
void KernelWriter::for_each_block(std::span<const int> positions,
                                  const std::function<void()>& body) {
  if (positions.empty()) return body();
  const int p = positions[0];
  const Expr end = extent(p);
  const auto run = [&](const Expr& first, const Expr& count, int copies) {
    repeat(b, count, [&](const Expr& block) {
      at_[p] = first + block * copies;
      copies_[p] = copies;
      for_each_block(positions.subspan(1), body);
    });
  };
  const int copies = nest_->unroll_of(p);
  if (copies == 1) return run(0, end, 1);
  const Expr whole = floordiv(end, copies);
  const Expr& size = p < schedule_.shared_count() ? schedule_.shape[p] : end;
  run(0, size == copies ? 1 : whole, copies);
  const Expr rest = mod(size, copies);
  if (rest == 0) return;
  // A rest of known length is one shorter block, in whichever tile is the last.
  rest.as_constant()
      ? run(whole * copies, min(mod(end, copies), 1), static_cast<int>(rest.constant_term()))
      : run(whole * copies, mod(end, copies), 1);
}

void KernelWriter::write_nest(const Nest& nest) {
  nest_ = &nest;
  at_.assign(nest.stages[0]->loops.size(), 0);
  copies_.assign(at_.size(), 1);
  std::vector<int> parallel;
  std::vector<int> rows;
  std::vector<int> copied;
  std::vector<int> reduced;
  for (int p = 0; p < std::ssize(at_); ++p) {
    if (p == nest.lane) continue;
    const bool is_copied = p < nest.parallel_count && nest.unroll_of(p) > 1;
    if (is_copied) copied.push_back(p);
    std::vector<int>& if_parallel = p == nest.inner_rows && !is_copied ? rows : parallel;
    (p >= nest.parallel_count ? reduced : if_parallel).push_back(p);
  }
  for_each_block(parallel, [&] {
    if (nest.lane >= nest.parallel_count) {
      reduce_across_lanes(copied, reduced);
    } else if (nest.reduction_block > 0) {
      reduce_in_blocks(reduced);
    } else {
      for_each_lane([&] {
        for_each_block(rows, [&] {
          finish_copies(copied,
                        run_copies(copied, reduced, of_each_copy(copied, [&] { return start(); })));
        });
      });
    }
  });
  for (const Nest* written : {&nest, nest.epilogue}) {
    for (const Stage* stage : written ? written->stages : std::vector<const Stage*>()) {
      for (const Val result : stage->op().results) {
        if (scratch_.contains(result)) b.freeze(scratch_[result]);
      }
    }
  }
  nest_ = nullptr;
}

void KernelWriter::for_each_copy(std::span<const int> copied, const std::function<void()>& body) {
  if (copied.empty()) return body();
  const Expr first = at_[copied[0]];
  for (int copy = 0; copy < copies_[copied[0]]; ++copy) {
    at_[copied[0]] = first + copy;
    for_each_copy(copied.subspan(1), body);
  }
  at_[copied[0]] = first;
}

Vals KernelWriter::of_each_copy(std::span<const int> copied, const std::function<Vals()>& values) {
  Vals all;
  for_each_copy(copied, [&] { std::ranges::copy(values(), std::back_inserter(all)); });
  return all;
}

Vals KernelWriter::run_copies(std::span<const int> copied, std::span<const int> reduced,
                              const Accumulators& initial) {
  return loops(reduced, initial, [&](const Accumulators& accumulators) {
    auto next = accumulators.begin();
    return of_each_copy(copied, [&] {
      Accumulators stepped = step({next, accumulators.end()});
      next += std::ssize(stepped);
      return stepped;
    });
  });
}

void KernelWriter::finish_copies(std::span<const int> copied, const Accumulators& accumulators) {
  Accumulators left = accumulators;
  for_each_copy(copied, [&] { left = finish(left); });
}

void KernelWriter::reduce_across_lanes(std::span<const int> copied, std::span<const int> reduced) {
  const bool has_short_rows = nest_->sums_columns_first();
  std::vector<int> inner;
  std::vector<int> outer;
  for (const int p : reduced)
    (has_short_rows || nest_->unroll_of(p) > 1 ? inner : outer).push_back(p);

  const auto of_each_reduction = [&](const std::function<Val(const Op&)>& value) {
    return of_each_copy(copied, [&] {
      Vals values;
      for_each_reduction([&](const Op& op) { values.push_back(value(op)); });
      return values;
    });
  };
  const auto elements = [&](Val index) {
    at_[nest_->lane] = index;
    if (!inner.empty()) {
      return run_copies(copied, inner, of_each_reduction([&](const Op& op) {
                          return b.constant(identity(op.combiners[0], op.result()->element()));
                        }));
    }
    return of_each_copy(copied, [&] {
      Vals values;
      run_bodies([&](const Op& op) { values.push_back(inline_region(op.body())[0]); });
      return values;
    });
  };
  const auto run_lanes = [&](const Accumulators& accumulators) {
    std::vector<Opcode> combiners;
    auto next = accumulators.begin();
    const Vals initial = of_each_reduction([&](const Op& op) {
      combiners.push_back(inner.empty() ? op.combiners[0] : merging(op.combiners[0]));
      return *std::exchange(next, next + std::ssize(op.results));
    });
    return b.lanes(extent(nest_->lane), combiners, initial, elements);
  };
  finish_copies(copied, loops(outer, of_each_copy(copied, [&] { return start(); }), run_lanes));
}

void KernelWriter::reduce_in_blocks(std::span<const int> reduced) {
  const auto load_accumulators = [&] {
    Accumulators accumulators;
    for_each_reduction([&](const Op&) {
      for (const Val accumulator : stage_->accumulators())
        accumulators.push_back(b.load(scratch_[accumulator], own_scratch_offset(accumulator)));
    });
    return accumulators;
  };
  for_each_lane([&] { finish(start(), /*is_final=*/false); });
  loops(reduced.first(reduced.size() - 1), {}, [&](const Accumulators&) {
    const Expr end = extent(reduced.back());
    const std::int64_t block = nest_->reduction_block;
    return b.for_loop(0, end, block, {}, [&](Val first, std::span<const Val>) {
      const Expr steps = mod(end, block) == 0 ? Expr(block) : min(block, end - first);
      for_each_lane([&] {
        finish(b.for_loop(0, steps, 1, load_accumulators(),
                          [&](Val index, std::span<const Val> accumulators) {
                            at_[reduced.back()] = Expr(first) + index;
                            return step({accumulators.begin(), accumulators.end()});
                          }),
               /*is_final=*/false);
      });
      return Accumulators{};
    });
  });
  for_each_lane([&] { finish(load_accumulators(), /*is_final=*/true, /*is_kept=*/false); });
}

// ---- Bodies ----

void KernelWriter::for_each_reduction(const std::function<void(const Op&)>& visit) {
  for (const Stage* stage : nest_->stages) {
    if (stage->is_elementwise()) continue;
    enter(*stage, at_);
    visit(stage->op());
  }
}

// Computes and stores the generics at the current point, and calls `reduction` for the others.
void KernelWriter::run_bodies(const std::function<void(const Op&)>& reduction) {
  prefetch_ahead();
  // Large tensors tend to start alike in their pages, and a load waits long for a streaming store
  // to the same place in another page. So those come last, if the registers allow it.
  const bool defers = range(streams_).high > 0 && nest_->cost() <= kLargestDeferringBody;
  const auto store = [&](const Stage& stage) {
    enter(stage, at_);
    store_result(stage.op().result(), in_registers_[stage.op().result()]);
  };
  for (const Stage* stage : nest_->stages) {
    enter(*stage, at_);
    if (!stage->is_elementwise()) {
      reduction(stage->op());
      continue;
    }
    in_registers_[stage->op().result()] = inline_region(stage->op().body())[0];
    if (!defers) store(*stage);
  }
  for (const Stage* stage : nest_->stages) {
    if (defers && stage->is_elementwise()) store(*stage);
  }
  in_registers_.clear();
}

Vals KernelWriter::start() {
  Accumulators accumulators;
  for_each_reduction([&](const Op& op) {
    if (op.code == Opcode::scatter) return;
    for (const Val value : inline_region(op.regions[0])) accumulators.push_back(value);
    if (op.code == Opcode::reduce && is_arg_combiner(op.combiners[0]))
      accumulators.push_back(b.integer(i64, -1));
  });
  return accumulators;
}

Vals KernelWriter::step(const Accumulators& accumulators) {
  Accumulators next;
  run_bodies([&](const Op& op) {
    if (op.code == Opcode::scatter) return update_element();
    const auto own = std::span(accumulators).subspan(next.size(), op.results.size());
    bind(op.body().args, own);
    Vals values = inline_region(op.body());
    if (op.code == Opcode::reduce) {
      values = combine(b, op.combiners[0], own, values[0],
                       is_arg_combiner(op.combiners[0]) ? map(op.loops.back()) : nullptr);
    }
    for (std::size_t k = 0; op.code == Opcode::scan && k < values.size(); ++k)
      store_result(op.results[k], values[k]);
    next.insert(next.end(), values.begin(), values.end());
  });
  return next;
}

Vals KernelWriter::finish(const Accumulators& accumulators, bool is_final, bool is_kept) {
  std::size_t next = 0;
  for_each_reduction([&](const Op&) {
    for (const Val accumulator : stage_->accumulators()) {
      if (nest_->epilogue) in_registers_[accumulator] = accumulators[next];
      store_result(accumulator, accumulators[next++], is_final, is_kept);
    }
  });
  if (nest_->epilogue) {
    const Nest* reductions = std::exchange(nest_, nest_->epilogue);
    run_bodies({});
    nest_ = reductions;
  }
  return {accumulators.begin() + static_cast<std::ptrdiff_t>(next), accumulators.end()};
}

// ---- Memory ----

Expr KernelWriter::streams(Val result) {
  if (nest_->lane < 0 || nest_->lane >= stage_->parallel_count()) return 0;
  // A line that is updated in place is in the cache already.
  if (schedule_.reads(outputs_.at(result))) return 0;
  const Expr run = nest_->lane < schedule_.shared_count()
                       ? min(tile_[nest_->lane], schedule_.shape[nest_->lane])
                       : map(stage_->extent(nest_->lane));
  return streams_runs(streams_, stage_->extent(nest_->lane), run, size_of(result->element()),
                      target_);
}

void KernelWriter::store_result(Val result, Val value, bool is_final, bool is_kept) {
  if (is_kept && scratch_.contains(result))
    b.store(scratch_[result], value, own_scratch_offset(result));
  if (is_final && outputs_.contains(result)) {
    b.store(outputs_.at(result), value, map(stage_->pattern.store().offset), nullptr, 1,
            streams(result));
  }
}

// One point of a scatter, whose buffer holds its operand.
void KernelWriter::update_element() {
  const Op& op = stage_->op();
  inline_region(op.regions[0]);
  const Access& place = stage_->pattern.store();
  const Val buffer = outputs_.at(op.result());
  const Val guard = in_bounds(place, buffer, written_subscripts(op));
  const Expr offset = rejoin(map(place.offset));
  bind(op.body().args[0], b.load(buffer, offset, guard));
  b.store(buffer, inline_region(op.body())[0], offset,
          guard->as_constant() == Scalar{i1, 1} ? nullptr : guard);
}

Val KernelWriter::in_bounds(const Access& access, Val tensor, const std::vector<Expr>& subscripts) {
  Val guard = b.integer(i1, 1);
  for (const int axis : access.unproven) {
    guard = b.scalar(Opcode::bit_and,
                     {guard, b.in_range(map(subscripts[axis]), max(tensor->type.shape[axis], 0))});
  }
  return guard;
}

Expr KernelWriter::scratch_offset(const Stage& producer, Val value,
                                  const std::vector<Expr>& subscripts) {
  const Op& op = producer.op();
  const Vals spanning = spanning_loops(op, value);
  Shape shape = tile_shape(producer, value, tile_);
  std::vector<Expr> own = subscripts;
  std::vector<Expr> shared(subscripts.size());
  for (const int loop : op.axes) own[axis_of(spanning, op, loop)] = 0;
  for (int d = 0; d < schedule_.shared_count(); ++d)
    shared[axis_of(spanning, op, producer.loops[d])] = at_[d];
  if (const int lane = schedule_.common_lane(producer); lane >= 0) {
    const auto axis = static_cast<std::ptrdiff_t>(axis_of(spanning, op, producer.loops[lane]));
    for (Shape* list : {&shape, &own, &shared})
      std::rotate(list->begin() + axis, list->begin() + axis + 1, list->end());
  }
  return map(linearize(own, shape)) + linearize(shared, shape);
}

Expr KernelWriter::own_scratch_offset(Val value) {
  return scratch_offset(*stage_, value, as_exprs(spanning_loops(stage_->op(), value)));
}

Vals KernelWriter::rewrite(const Op& op) {
  if (op.code != Opcode::read) return copy(op);
  const Access& access = *accesses_[&op];
  const Val tensor = access.tensor();
  if (in_registers_.contains(tensor)) return {in_registers_[tensor]};
  if (transposed_.contains(&access)) {
    return {b.load(transposed_[&access],
                   at_[schedule_.transposed_dimension] * tile_[stage_->lane] + at_[stage_->lane])};
  }
  const Val guard = in_bounds(access, tensor, op.indices);
  if (const Stage* producer = schedule_.producer_of(tensor)) {
    return {b.load(scratch_[tensor], scratch_offset(*producer, tensor, op.indices), guard)};
  }
  return {b.load(outer_.map(tensor), rejoin(map(access.offset)), guard)};
}

}  // namespace kiln::cpu
