// Decomposes attention into a loop over blocks of keys, in which each query carries the largest
// score so far, the sum of its weights, and an accumulator for each column:
//
//   for each block of keys that the mask may leave
//     scores  = score(contract queries, transposed keys)
//     highest = max(highest, scores),  decay = exp(highest before - highest)
//     weights = exp(scores - highest),  sums = sums * decay + weights
//     accumulators = contract weights, values from accumulators * decay
//   the epilogue takes accumulators / sums
//
// The queries that share their keys and values, over however many loops, count as one run of rows.
// If the keys are split, a task stores what it has carried, and a group merges the parts.

#include <algorithm>
#include <limits>
#include <utility>

#include "analysis/cost.h"
#include "ir/bounds.h"
#include "passes/combine.h"
#include "passes/tile/attributes.h"
#include "passes/tile/mask_bounds.h"
#include "passes/tile/tile_writer.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;

// The `dot * c` that is the score wherever a mask leaves one, for a constant c in (0, 1]; or null.
const Op* scaling_of(const Attention& attention) {
  const auto is_lowest = [](Val x) {
    return x->as_constant() &&
           x->as_constant()->as_double() == -std::numeric_limits<double>::infinity();
  };
  if (!attention.dot) return nullptr;
  const auto from_dot = with_dependents({attention.dot->result()}, attention.score.region);
  Val score = attention.score.value();
  while (score->is(Opcode::select) &&
         (is_lowest(score->def->operands[1]) || is_lowest(score->def->operands[2]))) {
    if (from_dot.contains(score->def->operands[0])) return nullptr;
    score = score->def->operands[is_lowest(score->def->operands[1]) ? 2 : 1];
  }
  if (!score->is(Opcode::mul) || score->def->operands[0] != attention.dot->result()) return nullptr;
  const double scale =
      score->def->operands[1]->as_constant().value_or(Scalar::real(f32, 0)).as_double();
  return scale > 0 && scale <= 1 ? score->def : nullptr;
}

class AttentionTiler : public TileWriter {
 public:
  AttentionTiler(const GroupToLower& group, const Tiling& tiling)
      : TileWriter(group, tiling),
        attention_(*schedule_.attention),
        multiply_add_(group.options.target.has_fma ? Opcode::fma : Opcode::add),
        column_(first_.position_of(attention_.column)),
        keys_(map(attention_.keys())),
        head_size_(map(attention_.head_size())),
        scaling_(tiling.defers_scale ? scaling_of(attention_) : nullptr) {
    const auto rows_along = [&](int d) { return map(attention_.rows[first_.loops[d]]); };
    for (int d = 0; d < schedule_.shared_count(); ++d) {
      if (rows_along(d) != 1) row_dimensions_.push_back(d);
    }
    // With the longest loop slowest, a block of rows spans few positions, and masks rule out more.
    std::ranges::sort(row_dimensions_, {},
                      [&](int d) { return std::pair(-estimate(rows_along(d)), d); });
    for (const int d : row_dimensions_) rows_.push_back(rows_along(d));
  }

  Op write() {
    split(ceildiv(keys_, tiling_.block_k));
    if (parts_ != 1) {
      Shape shape = attention_.op->result()->type.shape;
      partials_.accumulators = allocate_parts(shape, "partials");
      if (column_ >= 0) shape[attention_.column] = 1;
      partials_.highest = allocate_parts(shape, "highest");
      partials_.sums = allocate_parts(shape, "sums");
    }
    write_tasks();
    if (parts_ == 1) return {};
    Op group = merging_group(attention_.column, [&](Merger& merger) { return merge(merger); });
    // With no columns there is no task, so nothing has written the highest scores.
    group.indices[0] = min(group.indices[0], attention_.columns());
    return group;
  }

 private:
  struct State {
    Val highest = nullptr;
    Val sums = nullptr;
    Val accumulators = nullptr;

    Vals all() const { return {highest, sums, accumulators}; }
    static State of(Loops all) { return {all[0], all[1], all[2]}; }
  };

  // Some of the task's rows.
  struct Strip {
    Expr first;
    Expr rows;
    Val queries = nullptr;
  };

  using Update = std::function<Vals(const Expr& first, const Expr& count, Loops before)>;

  // ---- The arithmetic of an online softmax ----

  Val number(double value) { return b.real(type_, value); }
  Val lowest() { return number(-std::numeric_limits<double>::infinity()); }
  Val times(Val x, Val y) { return b.scalar(Opcode::mul, {x, y}); }
  Val plus_product(Val sum, Val x, Val y) {
    return combine(b, multiply_add_, {&sum, 1}, times(x, y))[0];
  }

  // While every score is -inf, the weights are 0 and not NaN.
  Val weight(Val score, Val highest) {
    const Val top = b.select(b.scalar(Opcode::oeq, {highest, lowest()}), number(0), highest);
    const Val below = b.scalar(Opcode::sub, {score, top});
    return b.scalar(
        Opcode::exp,
        {scaling_ ? times(below, b.constant(*scaling_->operands[1]->as_constant())) : below});
  }

  Val weights(const char* name, Val scores, Val highest) {
    return tile(name, scores->type.shape,
                [&](Loops at) { return weight(b.read(scores, as_exprs(at)), of_row(highest, at)); },
                {{kSoftmaxWeights, "true"}});
  }

  // The highest score has the weight 1, so only an empty row sums to 0.
  Val normalized(Val accumulator, Val sum, Val if_empty) {
    const Val share = b.scalar(Opcode::div, {number(1), sum});
    return b.select(b.scalar(Opcode::oeq, {sum, number(0)}), if_empty, times(accumulator, share));
  }

  Val of_row(Val column, Loops at) { return b.read(column, {at[0]}); }

  Val filled(const char* name, const Shape& shape, double value) {
    return tile(name, shape, [&](Loops) { return number(value); });
  }

  // ---- Points. Rows count from the task's first, and those past its last repeat that one. ----

  Position position_of(const Expr& row, const Expr& column = 0) const {
    Position position = origin_;
    const Position own =
        locate(rows_, first_row_ + (padded_rows_ == row_count_ ? row : min(row, row_count_ - 1)));
    for (std::size_t k = 0; k < own.size(); ++k)
      position[row_dimensions_[k]] = position[row_dimensions_[k]] + own[k];
    if (column_ >= 0) position[column_] = first_column_ + column;
    return position;
  }

  // `other` is a step of the dot product, or a column.
  Val part_at(const BodyPart& part, const Expr& row, const Expr& key, const Expr& other = 0) {
    enter(first_, position_of(row, &part == &attention_.value ? other : 0));
    bind_index(attention_.key_loop(), key);
    if (attention_.dot) bind_index(attention_.dot->loops[0], other);
    return compute(part.region);
  }

  Val queries(const Expr& first_step, const Expr& steps) {
    return tile("queries", {padded_rows_, steps},
                [&](Loops at) { return part_at(attention_.query, at[0], 0, first_step + at[1]); });
  }

  Val by_key(const char* name, const BodyPart& part, const Expr& key, const Shape& shape,
             const Expr& first = 0) {
    return tile(name, shape,
                [&](Loops at) { return part_at(part, 0, key + at[0], first + at[1]); });
  }

  // ---- Tasks ----

  void write_tasks() {
    const Expr all_columns = map(attention_.columns());
    const bool has_all_columns = tiling_.columns == 0;
    const Expr row_tiles = max(ceildiv(product(rows_), tiling_.rows), 0);
    Shape counts = map(attention_batch(schedule_));
    const std::size_t shared = counts.size();
    counts.insert(counts.end(),
                  {has_all_columns ? min(all_columns, 1) : ceildiv(all_columns, tiling_.columns),
                   row_tiles, parts_});
    write_kernel(counts, shared + 1, [&](const Position& task, const Expr& joined) {
      origin_.assign(task.begin(), task.begin() + std::ssize(schedule_.shape));
      for (std::size_t k = 0; k < rows_.size(); ++k)
        origin_[row_dimensions_[k]] = origin_[row_dimensions_[k]] * rows_[k];
      column_tile_ = has_all_columns ? 0 : task[shared];
      first_column_ = column_tile_ * tiling_.columns;
      columns_ = has_all_columns ? all_columns : piece(all_columns, tiling_.columns, column_tile_);
      // Under a causal mask the last rows take longest, so they go first.
      const Expr row_tile = b.named(row_tiles - joined - task[shared + 1]);
      first_row_ = range(row_tiles).high <= 1 ? 0 : row_tile * tiling_.rows;
      row_count_ = piece(product(rows_), tiling_.rows, row_tile, joined);
      padded_rows_ = tiling_.rows == tiling_.row_unit
                         ? joined * tiling_.rows
                         : b.named(ceildiv(row_count_, tiling_.row_unit) * tiling_.row_unit);
      part_ = task[shared + 2];
      attend();
    });
  }

  // ---- Loops ----

  Val may_matter(const Strip& strip, const Expr& key, const Expr& keys) {
    const auto bound = [](const Expr& size) {
      return static_cast<double>(std::min(range(size).high, kMaxDimension));
    };
    std::unordered_map<Val, LoopRange> ranges{
        {attention_.key_loop(), {key, key + keys - 1, bound(tiling_.block_k)}}};
    const Position first = position_of(strip.first);
    const Position last = position_of(strip.first + strip.rows - 1);
    for (std::size_t k = 0; k < rows_.size(); ++k) {
      const int d = row_dimensions_[k];
      ranges[attention_.op->loops[first_.loops[d]]] =
          k == 0 ? LoopRange{first[d], last[d], bound(tiling_.rows * tiling_.most_joined)}
                 : LoopRange{origin_[d], origin_[d] + rows_[k] - 1, bound(rows_[k])};
    }
    const Val is_needed = may_be_unmasked(b, attention_.score.region, ranges, [&](Val value) {
      return part_at({attention_.score.region, value}, 0, 0);
    });
    skips_work_ |= !is_needed->as_constant();
    return is_needed;
  }

  Expr keys_in(const Expr& block) {
    const Expr& size = tiling_.block_k;
    return mod(keys_, size) == 0 ? size : piece(keys_, size, block);
  }

  // Leaves out the blocks at either end that the mask removes from every row.
  void find_needed_blocks(const Strip& all) {
    std::tie(begin_, end_) = blocks_of(part_);
    if (tiling_.skips_inner_blocks) return;
    const Vals found =
        b.for_loop(begin_, end_, 1, {b.index(end_), b.index(begin_)}, [&](Val block, Loops known) {
          const Val is_needed = may_matter(all, tiling_.block_k * block, keys_in(block));
          return Vals{b.select(is_needed, b.scalar(Opcode::smin, {known[0], block}), known[0]),
                      b.select(is_needed, b.index(Expr(block) + 1), known[1])};
        });
    if (!skips_work_) return;
    begin_ = b.named(min(max(found[0], 0), end_));
    end_ = b.named(min(max(found[1], 0), end_));
  }

  Vals unless_masked(const Strip& strip, const Expr& key, const Expr& keys, Loops before,
                     const std::function<Vals()>& update) {
    if (!tiling_.skips_inner_blocks) return update();
    return b.if_else(may_matter(strip, key, keys), {before.begin(), before.end()}, update);
  }

  Vals for_each_block(const Strip& strip, const Vals& initial, const Update& update) {
    return b.for_loop(begin_, end_, 1, initial, [&](Val block, Loops before) {
      const Expr key = tiling_.block_k * block;
      const Expr keys = keys_in(block);
      return unless_masked(strip, key, keys, before, [&] { return update(key, keys, before); });
    });
  }

  // `update` gives the strip's next state, or nothing if that is no longer needed.
  Vals for_each_strip(const Strip& all, Loops state,
                      const std::function<Vals(const Strip&, Loops)>& update, bool is_kept = true) {
    if (!tiling_.has_strips || range(all.rows - tiling_.rows).high <= 0) return update(all, state);
    const Vals carried = is_kept ? Vals(state.begin(), state.end()) : Vals();
    return b.for_loop(0, ceildiv(all.rows, tiling_.rows), 1, carried, [&](Val index, Loops before) {
      const bool is_whole = mod(all.rows, tiling_.rows) == 0;
      Strip strip{tiling_.rows * index,
                  is_whole ? tiling_.rows : piece(all.rows, tiling_.rows, index)};
      if (all.queries) strip.queries = b.slice(all.queries, strip.first, strip.rows);
      Vals own;
      for (const Val whole : is_kept ? before : state)
        own.push_back(b.slice(whole, strip.first, strip.rows));
      own = update(strip, own);
      for (std::size_t k = 0; k < own.size(); ++k)
        own[k] = b.insert(before[k], own[k], strip.first);
      return own;
    });
  }

  // ---- The task ----

  void attend() {
    Strip all{0, padded_rows_};
    find_needed_blocks(all);
    if (attention_.dot && tiling_.block_head == 0) all.queries = queries(0, head_size_);
    const State empty{tile("highest", {all.rows}, [&](Loops) { return lowest(); }),
                      filled("sums", {all.rows}, 0),
                      filled("accumulators", {all.rows, columns_}, 0)};
    const Vals last =
        for_each_block(all, empty.all(), [&](const Expr& key, const Expr& count, Loops before) {
          const Val keys =
              all.queries ? by_key("keys", attention_.key, key, {count, head_size_}) : nullptr;
          const Val values = by_key("values", attention_.value, key, {count, columns_});
          return for_each_strip(all, before, [&](const Strip& strip, Loops own) {
            const auto update = [&] {
              return take_block(State::of(own), scores(strip, key, count, keys), values).all();
            };
            return &strip == &all ? update() : unless_masked(strip, key, count, own, update);
          });
        });
    const auto finish_strip = [&](const Strip& strip, Loops own) {
      State state = State::of(own);
      if (may_have_mask(*attention_.op)) state.accumulators = mended(strip, state);
      finish(strip, state);
      return Vals();
    };
    for_each_strip(all, last, finish_strip, /*is_kept=*/false);
  }

  Val dot_products(const Strip& strip, const Expr& key, const Expr& count, Val keys) {
    const Val zeros = filled("zeros", {strip.rows, count}, 0);
    if (keys) return b.contract(multiply_add_, strip.queries, keys, zeros, /*is_transposed=*/true);
    const int size = tiling_.block_head;
    return b.for_loop(0, ceildiv(head_size_, size), 1, {zeros}, [&](Val block, Loops before) {
      const Expr steps = piece(head_size_, size, block);
      const Val x = queries(Expr(block) * size, steps);
      const Val y = by_key("keys", attention_.key, key, {count, steps}, Expr(block) * size);
      return Vals{b.contract(multiply_add_, x, y, before[0], /*is_transposed=*/true)};
    })[0];
  }

  // What the score reads for each query and key, as it does a mask, gets a tile of its own. A back
  // end can then load that along the keys, whichever way it computes the scores.
  Val scores(const Strip& strip, const Expr& key, const Expr& count, Val keys) {
    std::vector<std::pair<const Op*, Val>> tiles;
    if (attention_.dot) tiles.emplace_back(attention_.dot, dot_products(strip, key, count, keys));
    const auto of_part = [&](const BodyPart& part, Loops at) {
      return part_at(part, strip.first + at[0], key + at[1]);
    };
    for (const Op* op : attention_.score.region.ops) {
      if (op->code != Opcode::read || !tiling_.has_strips || !attention_.dot) continue;
      const BodyPart read(attention_.score.region, op->result());
      const auto is_used = [&](int d) { return read.uses(attention_.op->loops[first_.loops[d]]); };
      if (std::ranges::any_of(row_dimensions_, is_used) && read.uses(attention_.key_loop()) &&
          std::ranges::count(read.region.ops, attention_.dot) == 0) {
        tiles.emplace_back(
            op, tile("mask", {strip.rows, count}, [&](Loops at) { return of_part(read, at); }));
      }
    }
    const Val all = tile("scores", {strip.rows, count}, [&](Loops at) {
      for (const auto& [op, values] : tiles) given_[op] = b.read(values, as_exprs(at));
      if (scaling_) given_[scaling_] = given_[attention_.dot];
      return of_part(attention_.score, at);
    });
    given_.clear();
    return all;
  }

  // A NaN spoils its row whether or not it is the highest, so the cheaper maximum will do.
  State take_block(const State& before, Val scores, Val values) {
    const Shape& rows = before.highest->type.shape;
    const auto along_rows = [&](Opcode combiner, Val matrix, const Builder::Body& initial) {
      return b.reduce(combiner, rows, {matrix->type.shape[1]}, initial,
                      [&](Loops at) { return b.read(matrix, as_exprs(at)); })[0];
    };
    const Opcode larger = group_.options.target.chip ? Opcode::maximum : Opcode::maxnum;
    const Val highest =
        along_rows(larger, scores, [&](Loops at) { return of_row(before.highest, at); });
    const Val shares = weights("weights", scores, highest);
    const Val added = along_rows(Opcode::add, shares, [&](Loops) { return number(0); });
    const Val decays = weights("decays", before.highest, highest);
    const Val sums = tile("sums", rows, [&](Loops at) {
      return plus_product(of_row(added, at), of_row(before.sums, at), of_row(decays, at));
    });
    const Val kept = tile("kept", before.accumulators->type.shape, [&](Loops at) {
      return times(b.read(before.accumulators, as_exprs(at)), of_row(decays, at));
    });
    return {highest, sums, b.contract(multiply_add_, shares, values, kept)};
  }

  // A removed position has the weight 0, which turns a NaN or an infinity in its value into NaN. So
  // accumulators with a NaN are added up again, a key at a time, without those positions.
  Val mended(const Strip& strip, const State& state) {
    const Shape& shape = state.accumulators->type.shape;
    const Val totals = b.reduce(
        Opcode::add, {strip.rows}, {columns_}, [&](Loops) { return number(0); },
        [&](Loops at) { return b.read(state.accumulators, as_exprs(at)); })[0];
    const Val total = b.reduce(
        Opcode::add, {}, {strip.rows}, [&](Loops) { return number(0); },
        [&](Loops at) { return of_row(totals, at); })[0];
    const Val all = b.read(total, {});
    const auto again = [&] {
      const Val zeros = filled("accumulators", shape, 0);
      return for_each_block(strip, {zeros}, [&](const Expr& first, const Expr& count, Loops outer) {
        return b.for_loop(0, count, 1, {outer[0]}, [&](Val key, Loops before) {
          return Vals{take_key(strip, first + key, state.highest, before[0])};
        });
      });
    };
    return b.if_else(b.logical_not(b.scalar(Opcode::ord, {all, all})), {state.accumulators},
                     again)[0];
  }

  Val take_key(const Strip& strip, const Expr& key, Val highest, Val accumulators) {
    const auto product = [&](Loops at) {
      const Val query = strip.queries ? b.read(strip.queries, as_exprs(at))
                                      : part_at(attention_.query, strip.first + at[0], 0, at[1]);
      return times(query, part_at(attention_.key, 0, key, at[1]));
    };
    const auto zero = [&](Loops) { return number(0); };
    const Val dots = attention_.dot
                         ? b.reduce(multiply_add_, {strip.rows}, {head_size_}, zero, product)[0]
                         : nullptr;
    const Val scores = tile("scores", {strip.rows}, [&](Loops at) {
      if (dots) given_[attention_.dot] = of_row(dots, at);
      if (scaling_) given_[scaling_] = given_[attention_.dot];
      return part_at(attention_.score, strip.first + at[0], key);
    });
    given_.clear();
    const Val shares = weights("weights", scores, highest);
    return tile("accumulators", accumulators->type.shape, [&](Loops at) {
      const Val is_removed = b.scalar(Opcode::oeq, {of_row(scores, at), lowest()});
      const Val value = b.select(is_removed, number(0), part_at(attention_.value, 0, key, at[1]));
      return plus_product(b.read(accumulators, as_exprs(at)), of_row(shares, at), value);
    });
  }

  // ---- Results ----

  void finish(const Strip& strip, const State& state) {
    const Expr rows = padded_rows_ == row_count_
                          ? strip.rows
                          : b.named(min(strip.rows, row_count_ - strip.first));
    const auto enter_at = [&](const Expr& row, const Expr& column) {
      Position position = position_of(strip.first + row, column);
      enter(first_, position);
      return position;
    };
    if (parts_ == 1) {
      const Val results = tile("results", state.accumulators->type.shape, [&](Loops at) {
        enter_at(at[0], at[1]);
        return normalized(b.read(state.accumulators, as_exprs(at)), of_row(state.sums, at),
                          compute(attention_.op->regions[0]));
      });
      return for_each_point({rows, columns_}, [&](Loops at) {
        finish_point(enter_at(at[0], at[1]), b.read(results, as_exprs(at)));
      });
    }
    // Each tile of columns has the same of these.
    for_each_point({rows * (1 - min(column_tile_, 1))}, [&](Loops at) {
      enter_at(at[0], -first_column_);
      const Expr offset = linearize(as_exprs(attention_.op->parallel_loops()),
                                    std::span(partials_.sums->type.shape).subspan(1));
      store_part(partials_.highest, part_, offset, of_row(state.highest, at));
      store_part(partials_.sums, part_, offset, of_row(state.sums, at));
    });
    for_each_point({rows, columns_}, [&](Loops at) {
      enter_at(at[0], at[1]);
      store_part(partials_.accumulators, part_, first_.pattern.own_offset(),
                 b.read(state.accumulators, as_exprs(at)));
    });
  }

  Val merge(Merger& merger) {
    const Shape& results = attention_.op->result()->type.shape;
    Shape rows(partials_.sums->type.shape.begin() + 1, partials_.sums->type.shape.end());
    const auto row_of = [&](Loops at) {
      Position position = as_exprs(at);
      if (column_ >= 0) position[attention_.column] = 0;
      return position;
    };
    const Val highest = merger.member(
        Opcode::maximum, rows, [&](Loops) { return lowest(); },
        [&](Loops at) { return merger.read_part(partials_.highest, as_exprs(at)); });
    Shape by_part = rows;
    by_part.push_back(partials_.sums->type.shape[0]);
    const Val decays = merger.member(by_part, [&](Loops at) {
      return weight(merger.read_part(partials_.highest, as_exprs(at)),
                    b.read(highest, as_exprs(at.first(rows.size()))));
    });
    const auto weighted_sum = [&](const Shape& shape, Val partials) {
      return merger.member(
          multiply_add_, shape, [&](Loops) { return number(0); },
          [&](Loops at) {
            return times(b.read(decays, row_of(at)), merger.read_part(partials, as_exprs(at)));
          });
    };
    const Val sums = weighted_sum(rows, partials_.sums);
    const Val accumulators = weighted_sum(results, partials_.accumulators);
    return merger.member(results, [&](Loops at) {
      return normalized(b.read(accumulators, as_exprs(at)), b.read(sums, row_of(at)),
                        merger.initial(at));
    });
  }

  const Attention& attention_;
  Opcode multiply_add_;
  int column_;  // a shared dimension, or -1
  Expr keys_;
  Expr head_size_;
  const Op* scaling_;                // if the scores are kept without it
  std::vector<int> row_dimensions_;  // slowest first
  Shape rows_;                       // along those
  State partials_;

  // Of the task.
  Position origin_;  // of the queries that share its keys
  Expr first_row_;
  Expr row_count_;
  Expr padded_rows_;
  Expr column_tile_;
  Expr first_column_;
  Expr columns_;
  Expr part_;
  Expr begin_;  // of its blocks of keys
  Expr end_;
};

}  // namespace

Shape attention_batch(const ScheduledGroup& schedule) {
  const Attention& attention = *schedule.attention;
  Shape batch;
  for (const int loop : schedule.stages[0].loops) {
    const Expr& size = attention.op->loops[loop]->end;
    const Expr& together = attention.rows[loop];
    batch.push_back(loop == attention.column || together == size ? 1 : floordiv(size, together));
  }
  return batch;
}

Op tile_attention(const GroupToLower& group, const Tiling& tiling) {
  return AttentionTiler(group, tiling).write();
}

}  // namespace kiln::passes
