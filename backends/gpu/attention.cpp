// Flash attention. A workgroup takes a block of the queries that share their keys and values.
//
//   for each block of keys that the mask may leave something of {
//     start filling the values
//     scores = queries * keys; turn them into weights, and rescale the accumulators to the new
//     maximum start filling the next keys accumulators += weights * values
//   }
//
// With matrix instructions the weights never leave their registers. Where blocks of queries are too
// few to keep the cores busy, as in decoding, the keys are cut into parts that a second kernel
// merges.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "gpu/attention_plan.h"
#include "gpu/writers.h"
#include "passes/tile/mask_bounds.h"

namespace kiln::gpu {

using namespace ir;
using passes::Stage;

namespace {

// The arithmetic of an online softmax.
class Softmax {
 public:
  Softmax(Builder& builder, DType type) : b(builder), type_(type) {}

  Val number(double value) const { return b.real(type_, value); }
  Val lowest() const { return number(-std::numeric_limits<double>::infinity()); }

  // While every score is -inf, the weights are 0 and not NaN.
  Val weight(Val score, Val highest) const {
    const Val top = b.select(b.scalar(Opcode::oeq, {highest, lowest()}), number(0), highest);
    const Val difference = b.scalar(Opcode::sub, {score, top});
    if (type_ == f64) return b.scalar(Opcode::exp, {difference});
    return b.scalar(Opcode::exp2,
                    {b.scalar(Opcode::mul, {difference, number(std::numbers::log2e)})});
  }

  // The highest score has the weight 1, so only an empty row sums to 0.
  Val result(Val accumulator, Val sum, Val if_empty) const {
    const Val share = b.scalar(Opcode::div, {number(1), sum});
    return b.select(b.scalar(Opcode::oeq, {sum, number(0)}), if_empty,
                    b.scalar(Opcode::mul, {accumulator, share}));
  }

 private:
  Builder& b;
  DType type_;
};

// What each part of the keys leaves for the merge.
struct AttentionParts {
  Val accumulators = nullptr;  // laid out as the result, part after part
  Val rows = nullptr;          // the highest score and the sum of the weights
  Expr results;

  Expr row_offset(const Job& job, const AttentionPlan& plan, Position position,
                  const Expr& part) const {
    Shape shape;
    for (const Expr& size : job.schedule.shape) shape.push_back(job.sized(size));
    if (plan.column >= 0) {
      position[plan.column] = 0;
      shape[plan.column] = 1;
    }
    return (linearize(position, shape) * plan.parts + part) * 2;
  }
};

class FlashWriter : public ThreadWriter {
 public:
  FlashWriter(const Job& job, const AttentionPlan& plan, const AttentionParts& parts)
      : ThreadWriter(job),
        attention_(*job.schedule.attention),
        stage_(job.schedule.stages[0]),
        plan_(plan),
        parts_(parts),
        type_(attention_.op->result()->element()),
        softmax_(b, type_),
        filler_(*this) {}

  void write() {
    Shape counts = plan_.groups;
    counts.insert(counts.end(), {plan_.row_blocks, plan_.column_blocks, plan_.parts});
    write_kernel(product(counts), plan_.scores.threads(job.chip()), describe(), [&] {
      origin_ = locate(counts, task);
      const std::size_t shared = plan_.groups.size();
      // Under a causal mask the last rows take longest, so they go first.
      first_row_ = (plan_.row_blocks - 1 - origin_[shared]) * plan_.scores.rows;
      first_column_ = origin_[shared + 1] * plan_.accumulators.columns;
      part_ = origin_[shared + 2];
      origin_.resize(shared);
      for (std::size_t k = 0; k < plan_.row_dimensions.size(); ++k) {
        Expr& start = origin_[plan_.row_dimensions[k]];
        start = start * plan_.rows[k];
      }
      attend();
    });
  }

 private:
  // For each of this thread's rows the highest score and its share of the sum; then the
  // accumulators.
  struct State {
    Vals highest;
    Vals sums;
    Vals accumulators;

    Vals joined() const {
      Vals all = highest;
      all.insert(all.end(), sums.begin(), sums.end());
      all.insert(all.end(), accumulators.begin(), accumulators.end());
      return all;
    }

    State taken_from(std::span<const Val> all) const {
      const auto rows = std::ssize(highest);
      return {{all.begin(), all.begin() + rows},
              {all.begin() + rows, all.begin() + 2 * rows},
              {all.begin() + 2 * rows, all.end()}};
    }
  };

  std::string describe() const {
    return fmt::format(
        "{}; {} in blocks of {} queries by {} keys{}", job.schedule.describe_nests(false),
        plan_.scores.uses_matrices ? "matrix instructions" : "multiply-adds", plan_.scores.rows,
        plan_.scores.columns, parts_.accumulators ? "; keys in parts" : "");
  }

  // ---- Points. Rows count from the start of the block. ----

  Position position_of(const Expr& row, const Expr& column = 0) {
    Position position = origin_;
    const Position own = locate(plan_.rows, first_row_ + row);
    for (std::size_t k = 0; k < own.size(); ++k)
      position[plan_.row_dimensions[k]] = position[plan_.row_dimensions[k]] + own[k];
    if (plan_.column >= 0) position[plan_.column] = column;
    return position;
  }

  Val has_row(const Expr& row) { return less(first_row_ + row, product(plan_.rows)); }
  Val has_key(const Expr& key) { return less(key, end_); }

  Source::Enter entering(const Position& position, const Expr& key, const Expr& step = 0) {
    return [this, position, key, step] {
      enter(stage_, position);
      place(attention_.key_loop(), key);
      if (attention_.dot) place(attention_.dot->loops[0], step);
    };
  }

  // ---- Tiles ----

  void start_queries(const Expr& first_step) {
    const auto move_to = [&](const Expr& row, int, const Expr& step, int width) {
      reads = both(has_row(row), less(first_step + step, map(attention_.head_size())));
      return entering(position_of(row), 0, first_step + step + lane(width));
    };
    filler_.start(queries_, {&attention_.query.region, plan_.query_width, move_to});
  }

  void start_keys(const Expr& first_key, const Expr& first_step) {
    const auto move_to = [&](const Expr& key, int key_width, const Expr& step, int step_width) {
      reads = both(less(first_key + key, needed_end_),
                   less(first_step + step, map(attention_.head_size())));
      return entering(position_of(0), first_key + key + lane(key_width),
                      first_step + step + lane(step_width));
    };
    filler_.start(keys_, {&attention_.key.region, plan_.key_width, move_to});
  }

  void start_values(const Expr& first_key) {
    const auto move_to = [&](const Expr& own, int column_width, const Expr& key, int key_width) {
      const Expr column = first_column_ + own;
      reads = both(has_key(first_key + key), less(column, map(attention_.columns())));
      return entering(position_of(0, column + lane(column_width)),
                      first_key + key + lane(key_width));
    };
    filler_.start(values_, {&attention_.value.region, plan_.value_width, move_to});
  }

  void allocate_tiles() {
    const Val operands =
        b.alloc(plan_.queries.type, {plan_.queries.size() + plan_.keys.size()}, "operands");
    queries_ = {plan_.queries, operands, 0};
    keys_ = {plan_.keys, operands, plan_.queries.size()};
    values_ = {plan_.values, b.alloc(plan_.values.type, {plan_.values.size()}, "values"), 0};
    if (!plan_.scores.uses_matrices)
      weights_ = {plan_.weights, b.alloc(type_, {plan_.weights.size()}, "weights"), 0};
  }

  // ---- The loop over the keys ----

  Val may_be_unmasked(const Expr& key) {
    const int rows = plan_.scores.rows;
    const int keys = plan_.scores.columns;
    std::unordered_map<Val, passes::LoopRange> ranges{
        {attention_.key_loop(), {key, min(key + keys, end_) - 1, static_cast<double>(keys)}}};
    const Position first = position_of(0);
    const Position last = position_of(min(rows, product(plan_.rows) - first_row_) - 1);
    for (std::size_t k = 0; k < plan_.rows.size(); ++k) {
      const int d = plan_.row_dimensions[k];
      const double most = static_cast<double>(std::min(range(plan_.rows[k]).high, kMaxDimension));
      ranges[attention_.op->loops[stage_.loops[d]]] =
          k == 0 ? passes::LoopRange{first[d], last[d], static_cast<double>(rows)}
                 : passes::LoopRange{origin_[d], origin_[d] + plan_.rows[k] - 1, most};
    }
    activate(always());
    entering(first, 0)();
    return passes::may_be_unmasked(b, attention_.score.region, ranges, [&](Val value) {
      return compute(backward_slice(attention_.score.region, value));
    });
  }

  // The blocks of this part from the first to the last that the mask may leave something of.
  std::pair<Expr, Expr> needed_blocks() {
    const int size = plan_.scores.columns;
    const Expr begin = part_ * plan_.blocks_in_part;
    const Expr end = ceildiv(end_, size);
    bool is_always_needed = true;
    const Vals found = b.for_loop(
        begin, end, 1, {b.index(end), b.index(begin)}, [&](Val block, std::span<const Val> known) {
          const Val is_needed = may_be_unmasked(Expr(block) * size);
          is_always_needed = is_needed == always();
          return Vals{b.select(is_needed, b.scalar(Opcode::smin, {known[0], block}), known[0]),
                      b.select(is_needed, b.index(Expr(block) + 1), known[1])};
        });
    if (is_always_needed) return {begin, end};
    skips_work_ = true;
    const auto bounded = [&](Val block) { return named(min(max(block, 0), end)); };
    return {bounded(found[0]), bounded(found[1])};
  }

  void attend() {
    const Multiplier scoring(*this, plan_.scores, plan_.queries, plan_.keys);
    const Multiplier summing(*this, plan_.accumulators, plan_.weights, plan_.values);
    allocate_tiles();
    const int size = plan_.scores.columns;
    end_ = map(attention_.keys());
    if (parts_.accumulators) end_ = min(end_, (part_ + 1) * plan_.blocks_in_part * size);
    const auto [begin, end] = needed_blocks();
    needed_end_ = min(end_, end * size);
    if (plan_.holds_queries) {
      start_queries(0);
      filler_.finish();
      start_keys(begin * size, 0);
      filler_.finish();
    }
    const std::size_t rows = scoring.rows.size();
    const State empty{Vals(rows, softmax_.lowest()), Vals(rows, softmax_.number(0)),
                      summing.zeros(type_)};
    const Vals last =
        b.for_loop(begin, end, 1, empty.joined(), [&](Val block, std::span<const Val> carried) {
          State state = empty.taken_from(carried);
          take_block(scoring, summing, Expr(block) * size, state);
          return state.joined();
        });
    State state = empty.taken_from(last);
    for (Val& sum : state.sums) sum = across_row(summing, Opcode::add, sum);
    for (std::size_t row = 0; row < rows && may_have_mask(*attention_.op); ++row)
      mend_row(summing, row, begin * size, state);
    finish(summing, std::move(state));
  }

  // A removed position has the weight 0, which turns a NaN or an infinity in its value into NaN. So
  // the threads of a row with a NaN each do it again, a key at a time, without those positions.
  void mend_row(const Multiplier& summing, std::size_t index, const Expr& first_key, State& state) {
    const Expr& row = summing.rows[index];
    const std::size_t columns = summing.columns.size();
    const std::span<Val> accumulators =
        std::span(state.accumulators).subspan(index * columns, columns);
    Val all = softmax_.number(0);
    for (const Val accumulator : accumulators) all = b.scalar(Opcode::add, {all, accumulator});
    all = across_row(summing, Opcode::add, all);
    const Val is_spoiled = both(has_row(row), b.logical_not(b.scalar(Opcode::ord, {all, all})));

    Vals values(accumulators.begin(), accumulators.end());
    values.insert(values.end(), {state.sums[index], state.highest[index]});
    Vals empty(columns + 1, softmax_.number(0));
    empty.push_back(softmax_.lowest());
    const auto take_key = [&](Val key, std::span<const Val> before) {
      activate(always());
      entering(position_of(row), key)();
      const Val score = compute(attention_.score.region);
      const Val highest = b.scalar(Opcode::maximum, {before.back(), score});
      const Val decay = softmax_.weight(before.back(), highest);
      const Val share = softmax_.weight(score, highest);
      const Val is_removed = b.scalar(Opcode::oeq, {score, softmax_.lowest()});
      Vals next;
      for (const Expr& own : summing.columns) {
        reads = less(first_column_ + own, map(attention_.columns()));
        entering(position_of(row, first_column_ + own), key)();
        const Val value = b.select(is_removed, empty[0], compute(attention_.value.region));
        const Val kept = b.scalar(Opcode::mul, {before[next.size()], decay});
        next.push_back(b.scalar(Opcode::fma, {share, value, kept}));
      }
      next.insert(next.end(), {b.scalar(Opcode::fma, {before[columns], decay, share}), highest});
      return next;
    };
    values = b.if_else(is_spoiled, values,
                       [&] { return b.for_loop(first_key, needed_end_, 1, empty, take_key); });
    std::ranges::copy(std::span(values).first(columns), accumulators.begin());
    state.sums[index] = values[columns];
    state.highest[index] = values.back();
  }

  Vals dot_products(const Multiplier& scoring, const Expr& key) {
    if (plan_.holds_queries) return scoring.add_product(scoring.zeros(type_), queries_, keys_);
    return b.for_loop(0, ceildiv(map(attention_.head_size()), keys_.steps), 1, scoring.zeros(type_),
                      [&](Val chunk, std::span<const Val> before) {
                        b.barrier();
                        start_queries(Expr(chunk) * keys_.steps);
                        start_keys(key, Expr(chunk) * keys_.steps);
                        filler_.finish();
                        b.barrier(0);
                        return scoring.add_product({before.begin(), before.end()}, queries_, keys_);
                      });
  }

  void take_block(const Multiplier& scoring, const Multiplier& summing, const Expr& key,
                  State& state) {
    b.barrier(0);
    start_values(key);
    if (!plan_.holds_queries) filler_.finish();
    Vals weights = dot_products(scoring, key);
    filler_.finish();
    const std::size_t keys = scoring.columns.size();
    const std::size_t columns = summing.columns.size();
    for (std::size_t row = 0; row < scoring.rows.size(); ++row) {
      const std::span<Val> own = std::span(weights).subspan(row * keys, keys);
      score(scoring, scoring.rows[row], key, own);
      const Val decay = weigh(scoring, own, state.highest[row], state.sums[row]);
      for (Val& accumulator : std::span(state.accumulators).subspan(row * columns, columns))
        accumulator = b.scalar(Opcode::mul, {accumulator, decay});
    }
    if (weights_.buffer) scoring.store(weights, weights_, 0, static_cast<int>(scoring.rows.size()));

    b.barrier(0);
    if (plan_.holds_queries) start_keys(key + plan_.scores.columns, 0);
    state.accumulators = weights_.buffer
                             ? summing.add_product(state.accumulators, weights_, values_)
                             : summing.add_product(state.accumulators, weights, values_);
    filler_.finish();
  }

  // Turns one row's dot products into scores.
  void score(const Multiplier& scoring, const Expr& row, const Expr& first_key,
             std::span<Val> values) {
    const Position position = position_of(row);
    for (std::size_t k = 0; k < values.size(); ++k) {
      const Expr key = first_key + scoring.columns[k];
      reads = both(has_row(row), has_key(key));
      entering(position, key)();
      if (attention_.dot) given[attention_.dot] = values[k];
      values[k] = b.select(has_key(key), compute(attention_.score.region), softmax_.lowest());
    }
    given.clear();
  }

  Val across_row(const Multiplier& multiplier, Opcode combiner, Val value) {
    for (const int mask : multiplier.row_mates)
      value = b.scalar(combiner, {value, exchange(value, mask)});
    return value;
  }

  // Turns those into weights, and returns the factor by which the earlier ones shrink.
  Val weigh(const Multiplier& scoring, std::span<Val> values, Val& highest, Val& sum) {
    Val top = highest;
    for (const Val value : values) top = b.scalar(Opcode::maximum, {top, value});
    top = across_row(scoring, Opcode::maximum, top);
    const Val decay = softmax_.weight(std::exchange(highest, top), top);
    sum = b.scalar(Opcode::mul, {sum, decay});
    for (Val& value : values) {
      value = softmax_.weight(value, top);
      sum = b.scalar(Opcode::add, {sum, value});
    }
    return decay;
  }

  // ---- Results ----

  void finish(const Multiplier& summing, State state) {
    const std::size_t columns = summing.columns.size();
    for (std::size_t k = 0; k < summing.rows.size(); ++k) {
      const Expr& row = summing.rows[k];
      const Val sum = state.sums[k];
      if (parts_.accumulators) {
        store_run(parts_.rows, {state.highest[k], sum},
                  parts_.row_offset(job, plan_, position_of(row), part_),
                  both(has_row(row), less(first_column_ + summing.columns[0], 1)));
        continue;
      }
      for (std::size_t own = 0; own < columns; ++own) {
        const Expr column = first_column_ + summing.columns[own];
        reads = both(has_row(row), less(column, map(attention_.columns())));
        enter(stage_, position_of(row, column));
        Val& accumulator = state.accumulators[k * columns + own];
        accumulator = softmax_.result(accumulator, sum, compute(attention_.op->regions[0]));
      }
    }
    summing.hand_out(state.accumulators, plan_.queries.bytes() + plan_.keys.bytes(),
                     plan_.result_width, [&](const Spot& spot, Val run) { finish_run(spot, run); });
  }

  void finish_run(const Spot& spot, Val run) {
    const int width = run->type.lanes;
    const Expr column = first_column_ + spot.column;
    const Position position = position_of(spot.row, column + lane(width));
    activate(
        both(spot.is_inside, both(has_row(spot.row), less(column, map(attention_.columns())))));
    for_each_lane(width, [&](int number) {
      if (!parts_.accumulators) return finish_point(position, element_of(run, number));
      enter(stage_, position);
      store(parts_.accumulators, element_of(run, number), stage_.pattern.store(), {},
            part_ * parts_.results);
    });
  }

  const analysis::Attention& attention_;
  const Stage& stage_;
  const AttentionPlan& plan_;
  const AttentionParts& parts_;
  DType type_;
  Softmax softmax_;
  TileFiller filler_;
  Position origin_;  // of the queries that share these keys
  Expr first_row_;
  Expr first_column_;
  Expr part_;
  Expr end_;         // of this part of the keys
  Expr needed_end_;  // and of those that are worth reading
  Tile queries_;
  Tile keys_;
  Tile values_;
  Tile weights_;
};

// The result at the entered point.
Val merge_parts(ThreadWriter& w, const AttentionPlan& plan, const AttentionParts& parts,
                const Position& position) {
  Builder& b = w.b;
  const Stage& stage = w.job.schedule.stages[0];
  const Softmax softmax(b, parts.accumulators->element());
  const auto row_of = [&](Val part, int which) {
    return b.load(parts.rows, parts.row_offset(w.job, plan, position, part) + which, w.reads);
  };
  const Val highest =
      b.for_loop(0, plan.parts, 1, {softmax.lowest()}, [&](Val part, std::span<const Val> top) {
        return Vals{b.scalar(Opcode::maximum, {top[0], row_of(part, 0)})};
      })[0];
  const Vals sums = b.for_loop(
      0, plan.parts, 1, Vals(2, softmax.number(0)), [&](Val part, std::span<const Val> before) {
        const Val decay = softmax.weight(row_of(part, 0), highest);
        const Val accumulator =
            w.load(parts.accumulators, stage.pattern.store(), {}, Expr(part) * parts.results);
        return Vals{b.scalar(Opcode::fma, {decay, accumulator, before[0]}),
                    b.scalar(Opcode::fma, {decay, row_of(part, 1), before[1]})};
      });
  return softmax.result(sums[0], sums[1], w.compute(stage.op().regions[0]));
}

}  // namespace

void write_attention(const Job& whole) {
  for (const auto& variant : plan_attention(whole)) {
    const Job& job = variant.first;
    const AttentionPlan& plan = variant.second;
    if (plan.parts == 1) {
      if (job.is_written) FlashWriter(job, plan, {}).write();
      continue;
    }
    const DType type = job.schedule.attention->op->result()->element();
    const Expr copies = plan.parts * job.applies;
    Shape rows = job.schedule.shape;
    if (plan.column >= 0) rows[plan.column] = 2;
    AttentionParts parts{.results = job.sized(product(job.schedule.shape))};
    parts.accumulators = job.builder.alloc(type, {parts.results * copies}, "partials");
    parts.rows = job.builder.alloc(type, {product(rows) * (plan.column < 0 ? 2 : 1) * copies});
    if (job.is_written) FlashWriter(job, plan, parts).write();
    write_merging_points(job, parts.results * copies * size_of(type), 1,
                         [&](ThreadWriter& w, int, const Position& position) {
                           w.enter(job.schedule.stages[0], position);
                           return Vals{merge_parts(w, plan, parts, position)};
                         });
  }
}

}  // namespace kiln::gpu
