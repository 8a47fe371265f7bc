#include "cpu/lower/attention_writer.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "analysis/cost.h"
#include "passes/kernel/math/formulas.h"
#include "passes/tile/mask_bounds.h"
#include "passes/tile/workload.h"

namespace kiln::cpu {

using namespace ir;
using namespace analysis;
using namespace passes;

AttentionWriter::AttentionWriter(const AttentionJob& job)
    : KernelWriter(job.builder, job.outer, job.schedule, job.outputs, job.target),
      attention_(*job.schedule.attention),
      type_(attention_.op->result()->element()),
      multiply_add_(job.target.has_fma ? Opcode::fma : Opcode::add),
      all_rows_(product(attention_.rows)),
      blocking_(job.blocking),
      stage_of_attention_(job.schedule.stages[0]),
      shared_tile_(attention_tile(job.schedule)) {
  for (int d = 0; d < schedule_.shared_count(); ++d) {
    const int loop = stage_of_attention_.loops[d];
    if (loop == attention_.column) column_ = d;
    if (attention_.rows[loop] != 1) row_dimensions_.push_back(d);
  }
  // With the longest loop slowest, a block of rows spans few positions, and masks rule out more.
  std::ranges::sort(row_dimensions_, {},
                    [&](int d) { return std::pair(-estimate(shared_tile_[d]), d); });
  walk(attention_.op->body(), [&](const Op& op) {
    for (const Val loop : op.loops) {
      for (const Expr& bound : {loop->begin, loop->end}) {
        bound.for_each_value([&](Val value) {
          can_vectorize_ &= value->role == Role::dimension || value->role == Role::element;
        });
      }
    }
  });
}

// ---- Kernels and tasks ----

void AttentionWriter::write(const std::string& strategy) {
  const Expr& applies = blocking_.applies;
  const Expr tiles = attention_batch(schedule_) * blocking_.row_tiles;
  const Workload work = estimate_workload(schedule_, target_);
  const std::string description = fmt::format("{}; {}{}", schedule_.describe_nests(), strategy,
                                              can_vectorize_ ? "" : " (scalar)");
  Shape one_row = shared_tile_;
  for (const int d : row_dimensions_) one_row[d] = 1;
  if (blocking_.parts == 1) {
    return write_shares(shared_tile_, {blocking_.row_tiles, blocking_.most_joined, one_row},
                        applies, work, description);
  }

  const Expr size =
      tiles * blocking_.parts * applies * blocking_.tile_rows * (attention_.columns() + 2);
  partials_ = b.alloc(type_, {size}, "partials");
  write_shares(shared_tile_, {blocking_.row_tiles * blocking_.parts, 1, one_row}, applies, work,
               description + "; keys in parts");
  is_merging_ = true;
  write_shares(shared_tile_, {blocking_.row_tiles, 1, one_row}, applies,
               {floordiv(size * 2, target_.lanes()), size * size_of(type_), 0, size * 2},
               "merges the parts of an attention");
}

void AttentionWriter::write_task() {
  for (int d = 0; d < schedule_.shared_count(); ++d) {
    if (d != column_ && attention_.rows[stage_of_attention_.loops[d]] != schedule_.shape[d])
      continue;
    origin_[d] = 0;
    size_[d] = schedule_.shape[d];
  }
  // Under a causal mask the last rows take longest, so they go first.
  const Expr tile =
      blocking_.row_tiles - joined_ - (is_merging_ ? share_ : floordiv(share_, blocking_.parts));
  first_row_ = blocking_.row_tiles == 1 ? Expr(0) : named(tile * blocking_.tile_rows);
  row_count_ = mod(all_rows_, blocking_.tile_rows) == 0 || blocking_.tile_rows == all_rows_
                   ? joined_ * blocking_.tile_rows
                   : named(min(joined_ * blocking_.tile_rows, all_rows_ - first_row_));
  is_merging_ ? merge_parts() : attend();
}

void AttentionWriter::for_each_key_block(
    const std::function<void(const Expr&, const Expr&)>& body) {
  const std::int64_t block = blocking_.block_keys;
  const Expr all = attention_.keys();
  const Expr first =
      blocking_.parts == 1 ? Expr(0) : named(mod(share_, blocking_.parts) * blocking_.part_keys);
  const Expr count = blocking_.parts == 1 ? all : min(blocking_.part_keys, all - first);
  repeat(b, ceildiv(count, block), [&](const Expr& index) {
    const Expr key = first + index * block;
    body(key, mod(all, block) == 0 ? Expr(block) : named(min(block, all - key)));
  });
}

void AttentionWriter::unless_masked(const Expr& row, const Expr& rows, const Expr& key,
                                    const Expr& keys, const std::function<void()>& body) {
  const auto bound = [](const Expr& size) {
    return static_cast<double>(std::min(range(size).high, kMaxDimension));
  };
  std::unordered_map<Val, LoopRange> ranges{
      {attention_.key_loop(), {key, key + keys - 1, bound(blocking_.block_keys)}}};
  const std::vector<Expr> first = position_of(row);
  const std::vector<Expr> last = position_of(row + rows - 1);
  for (const int d : row_dimensions_) {
    const Expr& origin = origin_[d];
    ranges[attention_.op->loops[stage_of_attention_.loops[d]]] =
        d == row_dimensions_[0]
            ? LoopRange{origin + first[d], origin + last[d],
                        bound(blocking_.tile_rows * blocking_.most_joined)}
            : LoopRange{origin, origin + shared_tile_[d] - 1, bound(shared_tile_[d])};
  }
  move_to(0, 0);
  const Val is_needed = may_be_unmasked(b, attention_.score.region, ranges, [&](Val value) {
    return compute(backward_slice(attention_.score.region, value));
  });
  skips_work_ |= !is_needed->as_constant();
  when(b, is_needed, body);
}

// ---- The parts of the body ----

std::vector<Expr> AttentionWriter::position_of(const Expr& row) const {
  std::vector<Expr> position(schedule_.shared_count());
  Expr rest = first_row_ + min(row, row_count_ - 1);
  for (auto d = row_dimensions_.rbegin(); d != row_dimensions_.rend(); ++d) {
    position[*d] = *d == row_dimensions_[0] ? rest : mod(rest, shared_tile_[*d]);
    rest = floordiv(rest, shared_tile_[*d]);
  }
  return position;
}

void AttentionWriter::move_to(const Expr& row, const Expr& key, const Expr& column,
                              const Expr& step) {
  at_ = position_of(row);
  if (column_ >= 0) at_[column_] = column;
  enter(stage_of_attention_, at_);
  bind_index(attention_.key_loop(), key);
  if (attention_.dot) bind_index(attention_.dot->loops[0], step);
}

Val AttentionWriter::query_at(const Expr& row, const Expr& step) {
  move_to(row, 0, 0, step);
  return compute(attention_.query.region);
}

Val AttentionWriter::key_at(const Expr& key, const Expr& step) {
  move_to(0, key, 0, step);
  return compute(attention_.key.region);
}

Val AttentionWriter::value_at(const Expr& key, const Expr& column) {
  move_to(0, key, column);
  return compute(attention_.value.region);
}

Val AttentionWriter::score_at(const Expr& row, const Expr& key, Val dot) {
  move_to(row, key);
  if (attention_.dot) given_[attention_.dot] = dot;
  const Val score = compute(attention_.score.region);
  given_.clear();
  return score;
}

void AttentionWriter::prefetch(const BodyPart& part) {
  const Op* read = part.largest_read();
  if (!read) return;
  const Access access{read, linearize(read->indices, read->operands[0]->type.shape)};
  if (access.is_gather()) return;
  cpu::prefetch(b, outer_.map(access.tensor()), rejoin(map(access.offset)));
}

Vals AttentionWriter::rewrite(const Op& op) {
  if (const auto found = given_.find(&op); found != given_.end()) return {found->second};
  if (op.code != Opcode::lanes) return KernelWriter::rewrite(op);
  // Any sum but the dot product runs in order.
  const bool was_in_lanes = std::exchange(is_in_lanes_, true);
  const Val loop = op.loops[0];
  const Expr begin = map(loop->begin);
  Vals accumulators =
      in_lanes(map(loop->end) - begin, op.combiners, map(op.operands), [&](const Expr& k) {
        bind_index(loop, begin + k);
        return inline_region(op.body());
      });
  is_in_lanes_ = was_in_lanes;
  return accumulators;
}

Val AttentionWriter::weight(Val score, Val highest) {
  const math::Context context{b, target_};
  const math::Num top(context, highest);
  return math::exp_of_non_positive(top.wrap(score) - select(top == -math::kInfinity, 0, top))
      .value();
}

Vals AttentionWriter::in_lanes(const Expr& count, const std::vector<Opcode>& combiners,
                               const Vals& initial, const std::function<Vals(const Expr&)>& body) {
  if (can_vectorize_ && !is_in_lanes_) return b.lanes(count, combiners, initial, body);
  return b.for_loop(0, count, 1, initial, [&](Val index, std::span<const Val> accumulators) {
    Vals next = body(index);
    for (std::size_t k = 0; k < next.size(); ++k)
      next[k] = combine(b, combiners[k], accumulators.subspan(k), next[k])[0];
    return next;
  });
}

void AttentionWriter::in_lanes(const Expr& count, const LoopBody& body) {
  in_lanes(count, {}, {}, [&](const Expr& index) {
    body(index);
    return Vals{};
  });
}

// ---- Results ----

Expr AttentionWriter::partial_offset(const Expr& task, const Expr& row) const {
  return (task * blocking_.tile_rows + row) * (attention_.columns() + 2);
}

// A removed position has the weight 0, which turns a NaN or an infinity in its value into NaN. So a
// row with a NaN is done again, a key at a time, without those positions.
void AttentionWriter::mend_row(const Expr& row, const StoredRow& stored) {
  const Expr columns = attention_.columns();
  const auto get = [&](const Place& place, const Expr& column = 0) {
    return b.load(place.buffer, place.offset + column);
  };
  const auto set = [&](const Place& place, Val value, const Expr& column = 0) {
    b.store(place.buffer, value, place.offset + column);
  };
  const auto take_key = [&](const Expr& key) {
    const auto product = [&](const Expr& step) {
      return Vals{b.scalar(Opcode::mul, {query_at(row, step), key_at(key, step)})};
    };
    const Val dot = attention_.dot
                        ? in_lanes(attention_.head_size(), {multiply_add_}, {number(0)}, product)[0]
                        : nullptr;
    const Val score = score_at(row, key, dot);
    when(b, b.logical_not(b.scalar(Opcode::oeq, {score, number(-math::kInfinity)})), [&] {
      const Val before = get(stored.highest);
      const Val highest = b.scalar(Opcode::maximum, {before, score});
      const Val decay = weight(before, highest);
      const Val share = weight(score, highest);
      set(stored.highest, highest);
      set(stored.sum, multiply_add(b, multiply_add_, share, get(stored.sum), decay));
      in_lanes(columns, [&](const Expr& column) {
        const Val kept = b.scalar(Opcode::mul, {get(stored.accumulators, column), decay});
        set(stored.accumulators, multiply_add(b, multiply_add_, kept, share, value_at(key, column)),
            column);
      });
    });
  };
  const Val all = in_lanes(columns, {Opcode::add}, {number(0)}, [&](const Expr& column) {
    return Vals{get(stored.accumulators, column)};
  })[0];
  when(b, b.logical_not(b.scalar(Opcode::ord, {all, all})), [&] {
    set(stored.highest, number(-math::kInfinity));
    set(stored.sum, number(0));
    in_lanes(columns, [&](const Expr& column) { set(stored.accumulators, number(0), column); });
    for_each_key_block([&](const Expr& first, const Expr& count) {
      unless_masked(row, 1, first, count,
                    [&] { repeat(b, count, [&](const Expr& key) { take_key(first + key); }); });
    });
  });
}

void AttentionWriter::finish_row(const Expr& row, const StoredRow& stored) {
  if (may_have_mask(*attention_.op)) mend_row(row, stored);
  const RowState state{b.load(stored.highest.buffer, stored.highest.offset),
                       b.load(stored.sum.buffer, stored.sum.offset), [&](const Expr& column) {
                         return b.load(stored.accumulators.buffer,
                                       stored.accumulators.offset + column);
                       }};
  if (!partials_) return run_epilogue(row, state);
  const Expr columns = attention_.columns();
  const Expr offset = named(partial_offset(task_, row));
  in_lanes(columns, [&](const Expr& column) {
    b.store(partials_, state.accumulator(column), offset + column);
  });
  b.store(partials_, state.highest, offset + columns);
  b.store(partials_, state.sum, offset + columns + 1);
}

void AttentionWriter::merge_parts() {
  const Expr parts = named(blocking_.parts);
  const Expr columns = attention_.columns();
  const Val decays = b.alloc(type_, {blocking_.parts}, "decays");
  const auto sum_over_parts = [&](const Expr& row, const Expr& column) {
    return add_products(b, multiply_add_, {number(0)}, 0, parts, [&](const Expr& part) {
      return BlockOperands{{b.load(decays, part),
                            b.load(partials_, partial_offset(task_ * parts + part, row) + column)}};
    })[0];
  };
  repeat(b, row_count_, [&](const Expr& row) {
    const auto highest_of = [&](const Expr& part) {
      return b.load(partials_, partial_offset(task_ * parts + part, row) + columns);
    };
    const Val highest = b.for_loop(
        0, parts, 1, {number(-math::kInfinity)}, [&](Val part, std::span<const Val> top) {
          return Vals{b.scalar(Opcode::maximum, {top[0], highest_of(part)})};
        })[0];
    repeat(b, parts,
           [&](const Expr& part) { b.store(decays, weight(highest_of(part), highest), part); });
    run_epilogue(row, {highest, sum_over_parts(row, columns + 1),
                       [&](const Expr& column) { return sum_over_parts(row, column); }});
  });
}

// The epilogue sees one row as its tile.
void AttentionWriter::run_epilogue(const Expr& row, const RowState& state) {
  const Shape origin = origin_;
  const std::vector<Expr> position = position_of(row);
  for (const int d : row_dimensions_) {
    origin_[d] = origin_[d] + named(position[d]);
    size_[d] = 1;
  }
  finished_ = &state;
  for (const Nest& nest : schedule_.nests) write_nest(nest);
  origin_ = origin;
}

Val AttentionWriter::element(const Stage& stage) {
  if (&stage != &stage_of_attention_) return KernelWriter::element(stage);
  // The highest score has the weight 1, so only an empty row sums to 0.
  const Val accumulator = finished_->accumulator(column_ < 0 ? Expr(0) : at_[column_]);
  const Val share = b.scalar(Opcode::div, {number(1), finished_->sum});
  return b.select(b.scalar(Opcode::oeq, {finished_->sum, number(0)}),
                  compute(stage.op().regions[0]), b.scalar(Opcode::mul, {accumulator, share}));
}

}  // namespace kiln::cpu
