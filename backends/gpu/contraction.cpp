// Matrix products, however they are spelled. A workgroup takes a block of the results.
//
//   start filling the first stages of shared memory
//   for each block of K {
//     wait for its stage
//     start filling the stage that was used last, with a later block
//     accumulators += tile of the row operand * tile of the column operand
//   }
//   pass the accumulators through shared memory to the epilogue
//
// All the dimensions that one operand has to itself count as its lines, so a convolution fills its
// tiles as well as a product does. Where blocks are too few to keep the cores busy K is cut
// into parts, which a second kernel adds in order.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "analysis/cost.h"
#include "analysis/dependence.h"
#include "gpu/multiplier.h"
#include "gpu/writers.h"
#include "ir/bounds.h"
#include "ir/combiner.h"

namespace kiln::gpu {

using namespace ir;
using passes::Stage;

namespace {

constexpr int kRowBlocksTogether = 8;  // their workgroups share the column operand in the cache

// One operand, and the shared dimensions that it has to itself.
struct OperandSide {
  Region region;
  std::vector<int> dimensions;
  bool is_along_steps = true;
  Touches touches;  // along its runs
};

struct Product {
  explicit Product(const Job& job) : stage(job.schedule.stages[0]) {
    const Op& op = stage.op();
    const analysis::Contraction& contraction = *job.schedule.contraction;
    const analysis::Dependence dependence(op);
    rows.region = backward_slice(op.body(), contraction.row_operand);
    columns.region = backward_slice(op.body(), contraction.column_operand);
    for (int d = 0; d < job.schedule.shared_count(); ++d) {
      const bool in_rows = dependence.depends(contraction.row_operand, stage.loops[d]);
      const bool in_columns = dependence.depends(contraction.column_operand, stage.loops[d]);
      (in_rows == in_columns ? batch : in_rows ? rows.dimensions : columns.dimensions).push_back(d);
    }
    for (OperandSide* side : {&rows, &columns}) {
      const auto along = [&](int loop) {
        return touches_along(job, stage, op.loops[loop], stage.pattern.extent(loop), &side->region);
      };
      const Touches by_lines = along(stage.loops[side->dimensions.back()]);
      const Touches by_steps = along(stage.k_loops.back());
      // A window is contiguous both ways, but far longer along its lines.
      const bool is_short = likely_size(stage.pattern.extent(stage.k_loops.back())) < 8;
      const double lead = contiguous_bytes(by_steps) - contiguous_bytes(by_lines);
      side->is_along_steps =
          lead > 0 || (lead == 0 && (!is_short || contiguous_bytes(by_lines) == 0));
      side->touches = side->is_along_steps ? by_steps : by_lines;
    }
    for (const int loop : stage.k_loops) k_extents.push_back(max(stage.pattern.extent(loop), 0));
    results = touches_of_all(job, columns.dimensions.back());
  }

  const Stage& stage;
  OperandSide rows;
  OperandSide columns;
  std::vector<int> batch;
  Shape k_extents;
  Touches results;
};

Shape extents_of(const Job& job, const std::vector<int>& dimensions) {
  Shape extents;
  for (const int d : dimensions) extents.push_back(job.sized(job.schedule.shape[d]));
  return extents;
}

// How many blocks of this many columns there are for each block of rows.
Expr blocks_across(const Job& job, const Product& product, int columns) {
  return ir::product(extents_of(job, product.batch)) *
         ceildiv(ir::product(extents_of(job, product.columns.dimensions)), columns);
}

struct ProductPlan {
  BlockShape block;
  TileShape first;
  TileShape second;
  int first_width = 1;
  int second_width = 1;
  int stages = 2;
  Expr parts = 1;
  Expr blocks_in_part;  // of K
};

// `rows` is how many to plan for.
BlockShape preferred_block(const Job& job, const Product& product, double rows, int largest) {
  const Chip& chip = job.chip();
  const double columns = likely_size(ir::product(extents_of(job, product.columns.dimensions)));
  const double batch = analysis::estimate(extents_of(job, product.batch));
  BlockShape block{power_of_two_for(rows, kSmallestBlock, largest),
                   power_of_two_for(columns, kSmallestBlock, largest)};
  const auto is_too_few = [&] {
    return batch * std::ceil(rows / block.rows) * std::ceil(columns / block.columns) <
           0.9 * chip.cores;
  };
  while (std::max(block.rows, block.columns) > kMediumBlock && is_too_few())
    (block.rows >= block.columns ? block.rows : block.columns) /= 2;
  return block;
}

BlockShape choose_block(const Job& job, const Product& product, double rows, int largest,
                        bool uses_matrices) {
  const passes::Range sides = passes::Range::powers_of_two(kSmallestBlock, kLargestBlock);
  const auto preferred = [&] { return preferred_block(job, product, rows, largest); };
  BlockShape block{
      job.choices().number("block_rows", sides, [&] { return preferred().rows; }),
      job.choices().number("block_columns", sides, [&] { return preferred().columns; }),
      uses_matrices};
  while (block.subgroups_down * block.subgroups_across < kSubgroupsInBlock) {
    const int height = block.rows / block.subgroups_down;
    const int width = block.columns / block.subgroups_across;
    if (std::max(height, width) == Fragment::kSide) break;
    (height > width ? block.subgroups_down : block.subgroups_across) *= 2;
  }
  return block;
}

ProductPlan plan_product(const Job& job, const Product& product, double rows) {
  const Chip& chip = job.chip();
  const DType accumulator = product.stage.op().result()->element();
  const auto narrow =
      choose_matrix_type(job, {product.rows.region.yields[0], product.columns.region.yields[0]});
  const DType type = narrow.value_or(accumulator);
  const int widest = kAccessBytes / size_of(type);
  ProductPlan plan;
  plan.first_width = std::min(run_width(job, product.rows.touches), widest);
  plan.second_width = std::min(run_width(job, product.columns.touches), widest);

  // Narrow runs, wide accumulators and long computations all take more registers.
  const bool is_lean = std::min(plan.first_width, plan.second_width) == widest &&
                       size_of(accumulator) == 4 &&
                       analysis::cost(product.stage.op().body()) <= kLeanProduct;
  plan.block =
      choose_block(job, product, rows, is_lean ? kLargestBlock : kMediumBlock, narrow.has_value());
  const Expr k_size = job.sized(ir::product(product.k_extents));
  const bool is_large = plan.block.rows + plan.block.columns > kLargestBlock + kMediumBlock;
  const auto lay_out = [&](int steps) {
    plan.first = plan.block.tile(chip, type, plan.block.rows, steps, product.rows.is_along_steps);
    plan.second =
        plan.block.tile(chip, type, plan.block.columns, steps, product.columns.is_along_steps);
    return chip.shared_bytes / (plan.first.bytes() + plan.second.bytes());  // stages
  };
  const int shortest = narrow ? Fragment::kSide : 4 * widest;
  int longest = kLongestBlockK;
  while (longest > shortest && lay_out(longest) < 2) longest /= 2;
  const int steps = job.choices().number(
      "block_k", passes::Range::powers_of_two(shortest, longest),
      [&] {
        if (!narrow) return shortest;
        return is_large || !is_lean ? 32 : power_of_two_for(likely_size(k_size), shortest, longest);
      },
      "two stages must fit in shared memory");
  const int most_stages = std::clamp(lay_out(steps), 2, chip.has_async_copy ? kMostStages : 2);
  plan.stages = job.choices().number(
      "stages", {2, most_stages},
      [&] {
        return std::min(!is_lean ? 2 : narrow && is_large ? 4 : 3, most_stages);
      },
      "they must fit in shared memory");

  const Expr blocks = ceildiv(k_size, steps);
  std::tie(plan.blocks_in_part, plan.parts) = choose_parts(job, blocks, [&]() -> Expr {
    const Expr blocks_in_row = blocks_across(job, product, plan.block.columns);
    // A block with few rows is light, so a core holds several.
    const int busy = chip.cores * (plan.block.rows < kMediumBlock ? 4 : 1);
    if (2 * analysis::estimate(blocks_in_row) * std::ceil(rows / plan.block.rows) > busy ||
        range(k_size).high < 2 * kFewestStepsInPart)
      return 0;
    const Expr all_rows = ir::product(extents_of(job, product.rows.dimensions));
    const Expr tasks = blocks_in_row * ceildiv(all_rows, plan.block.rows);
    const Expr wanted = max(floordiv(busy, max(tasks, 1)), 1);
    return max(ceildiv(blocks, wanted), kFewestStepsInPart / steps);
  });
  return plan;
}

// The first stage's value, at the point where it is entered.
Val with_initial(ThreadWriter& w, const Stage& stage, Val accumulator) {
  return w.b.scalar(Opcode::add, {w.compute(stage.op().regions[0]), accumulator});
}

class ProductWriter : public ThreadWriter {
 public:
  ProductWriter(const Job& job, const Product& product, const ProductPlan& plan, Val partials)
      : ThreadWriter(job),
        product_(product),
        plan_(plan),
        partials_(partials),
        rows_(extents_of(job, product.rows.dimensions)),
        columns_(extents_of(job, product.columns.dimensions)),
        k_extents_(map(product.k_extents)),
        filler_(*this) {}

  void write() {
    const BlockShape& block = plan_.block;
    const Expr row_blocks = ceildiv(product(rows_), block.rows);
    const int together = mod(row_blocks, kRowBlocksTogether) == 0 ? kRowBlocksTogether : 1;
    Shape counts = extents_of(job, product_.batch);
    counts.insert(counts.end(), {plan_.parts, floordiv(row_blocks, together),
                                 ceildiv(product(columns_), block.columns), together});
    write_kernel(product(counts), block.threads(job.chip()), describe(), [&] {
      const Position position = locate(counts, task);
      const std::size_t batch = product_.batch.size();
      origin_.resize(job.schedule.shared_count());
      for (std::size_t k = 0; k < batch; ++k) origin_[product_.batch[k]] = position[k];
      part_ = plan_.parts == 1 ? 0 : position[batch];
      first_row_ = (position[batch + 1] * together + position[batch + 3]) * block.rows;
      first_column_ = position[batch + 2] * block.columns;
      multiply();
    });
  }

 private:
  std::string describe() const {
    const BlockShape& block = plan_.block;
    return fmt::format(
        "{}; {} in blocks of {} by {} by {}, {} stages{}", job.schedule.describe_nests(false),
        block.uses_matrices ? "matrix instructions" : "multiply-adds", block.rows, block.columns,
        plan_.first.steps, plan_.stages, partials_ ? "; K in parts" : "");
  }

  void go_along(const OperandSide& side, const Shape& extents, const Expr& line, int width,
                Position& position) {
    const Position own = locate(extents, line, width);
    for (std::size_t k = 0; k < own.size(); ++k) position[side.dimensions[k]] = own[k];
  }

  // Steps past the end of K would add +0, which shows if the sum can start from -0.
  bool could_lose_minus_zero() const {
    const Val start = product_.stage.op().regions[0].yields[0];
    const Scalar minus_zero = identity(Opcode::add, start->element());
    const Expr part = (plan_.parts == 1 ? 1 : plan_.blocks_in_part) * plan_.first.steps;
    return mod(job.sized(product(product_.k_extents)), part) != 0 && is_float(start->element()) &&
           start->as_constant().value_or(minus_zero) == minus_zero;
  }

  void start_filling(const Expr& number) {
    const Expr first_step = (part_ * plan_.blocks_in_part + number) * plan_.first.steps;
    const auto source = [&](const OperandSide& side, const Shape& extents, const Expr& first_line,
                            int width) {
      const auto move_to = [&, this](const Expr& line, int line_width, const Expr& step,
                                     int step_width) -> Source::Enter {
        Position position = origin_;
        go_along(side, extents, first_line + line, line_width, position);
        reads = both(less(first_line + line, product(extents)), less(first_step + step, end_));
        return [this, position, steps = locate(k_extents_, first_step + step, step_width)] {
          const Stage& stage = product_.stage;
          enter(stage, position);
          for (std::size_t k = 0; k < steps.size(); ++k)
            place(stage.op().loops[stage.k_loops[k]], steps[k]);
        };
      };
      return Source{&side.region, width, move_to};
    };
    const auto [first, second] = tiles_of(number);
    Source rows = source(product_.rows, rows_, first_row_, plan_.first_width);
    rows.pads_with_minus_zero = could_lose_minus_zero();
    filler_.start(first, rows);
    filler_.start(second, source(product_.columns, columns_, first_column_, plan_.second_width));
  }

  std::pair<Tile, Tile> tiles_of(const Expr& number) {
    const Expr start =
        named(mod(number, plan_.stages)) * (plan_.first.size() + plan_.second.size());
    return {{plan_.first, stages_, start}, {plan_.second, stages_, start + plan_.first.size()}};
  }

  void multiply() {
    const Op& op = product_.stage.op();
    const Multiplier multiplier(*this, plan_.block, plan_.first, plan_.second, op.combiners[0]);
    const int size = plan_.stages * (plan_.first.size() + plan_.second.size());
    stages_ = b.alloc(plan_.first.type, {size}, "stages");
    const int steps = plan_.first.steps;
    end_ = partials_ ? named(min((part_ + 1) * plan_.blocks_in_part * steps, product(k_extents_)))
                     : product(k_extents_);

    // Each block is a batch of copies.
    const int ahead = plan_.stages - 1;
    for (int number = 0; number < ahead; ++number) {
      if (number > 0) b.barrier(ahead);
      start_filling(number);
      filler_.finish();
    }
    const Vals accumulators = b.for_loop(
        0, plan_.blocks_in_part, 1, multiplier.zeros(op.result()->element()),
        [&](Val number, std::span<const Val> before) {
          b.barrier(ahead - 1);
          start_filling(Expr(number) + ahead);
          const auto [first, second] = tiles_of(number);
          Vals after = multiplier.add_product({before.begin(), before.end()}, first, second);
          filler_.finish();
          return after;
        });
    const int width = std::min(run_width(job, product_.results), 8);
    multiplier.hand_out(accumulators, size * size_of(plan_.first.type), width,
                        [&](const Spot& spot, Val run) { finish_run(spot, run); });
  }

  void finish_run(const Spot& spot, Val run) {
    const int width = run->type.lanes;
    const Expr row = first_row_ + spot.row;
    const Expr column = first_column_ + spot.column;
    Position position = origin_;
    go_along(product_.rows, rows_, row, 1, position);
    go_along(product_.columns, columns_, column, width, position);
    activate(
        both(spot.is_inside, both(less(row, product(rows_)), less(column, product(columns_)))));
    const Stage& stage = product_.stage;
    for_each_lane(width, [&](int lane) {
      enter(stage, position);
      const Val accumulator = element_of(run, lane);
      if (!partials_) return finish_point(position, with_initial(*this, stage, accumulator));
      store(partials_, accumulator, stage.pattern.store(), {},
            part_ * map(product(job.schedule.shape)));
    });
  }

  const Product& product_;
  const ProductPlan& plan_;
  Val partials_;
  Shape rows_;
  Shape columns_;
  Shape k_extents_;
  TileFiller filler_;
  Position origin_;  // along the batch
  Expr part_;
  Expr first_row_;
  Expr first_column_;
  Expr end_;  // of this part of K
  Val stages_ = nullptr;
};

void write_product(const Job& job, const Product& product, double rows) {
  const ProductPlan plan = plan_product(job, product, rows);
  if (plan.parts == 1) {
    if (job.is_written) ProductWriter(job, product, plan, nullptr).write();
    return;
  }

  const Stage& stage = product.stage;
  const DType type = stage.op().result()->element();
  const Expr results = job.sized(ir::product(job.schedule.shape));
  const Expr size = plan.parts * results * job.applies;
  const Val partials = job.builder.alloc(type, {size}, "partials");
  if (job.is_written) ProductWriter(job, product, plan, partials).write();
  write_merging_points(
      job, size * size_of(type), 4, [&](ThreadWriter& w, int width, const Position& at) {
        const Vals zeros(width, w.b.constant(identity(Opcode::add, type)));
        Vals accumulators =
            w.b.for_loop(0, plan.parts, 1, zeros, [&](Val part, std::span<const Val> before) {
              Vals after;
              w.for_each_lane(width, [&](int lane) {
                w.enter(stage, at);
                const Val own = w.load(partials, stage.pattern.store(), {}, Expr(part) * results);
                after.push_back(w.b.scalar(Opcode::add, {before[lane], own}));
              });
              return after;
            });
        w.for_each_lane(width, [&](int lane) {
          w.enter(stage, at);
          accumulators[lane] = with_initial(w, stage, accumulators[lane]);
        });
        return accumulators;
      });
}

}  // namespace

void write_contraction(const Job& job) {
  const Product product(job);
  const Expr rows = ir::product(extents_of(job, product.rows.dimensions));
  const std::vector<Job> variants =
      split_by_alignment(job, {product.rows.touches, product.columns.touches, product.results});
  Job rest = variants[0];
  const auto serve_up_to = [&](int limit, int typical) {
    if (range(rows).low > limit || range(rows).high <= limit) return;
    const auto [fewer, more] = rest.split_at(rows, limit);
    write_product(fewer, product, typical);
    rest.applies = more.applies;
  };
  serve_up_to(kFewRows, kFewRows);
  // Large blocks leave cores idle until the rows are many, unless the columns fill them anyway.
  if (analysis::estimate(blocks_across(job, product, kLargestBlock)) < job.chip().cores)
    serve_up_to(kSomeRows, kMediumBlock);
  write_product(rest, product, likely_size(rows));
  if (variants.size() > 1) write_product(variants[1], product, likely_size(rows));
}

}  // namespace kiln::gpu
