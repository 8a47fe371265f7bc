#include "gpu/lower/multiplier.h"

#include <algorithm>

namespace kiln::gpu {

using namespace ir;

namespace {

constexpr int kSide = Fragment::kSide;
constexpr int kGridSide = Blocks::kGridSide;

Expr row_of(const Fragment& fragment, const Expr& lane, int subgroup) {
  return mod(floordiv(lane, fragment.row_stride), fragment.rows_at_once(subgroup));
}

Expr column_of(const Fragment& fragment, const Expr& lane) {
  return mod(floordiv(lane, fragment.column_stride), fragment.threads_in_row) * fragment.run;
}

// Of thread `number` along one side of the grid.
std::vector<Expr> lines_of(const Expr& number, int count, int run) {
  std::vector<Expr> lines;
  for (int k = 0; k < count / kGridSide; ++k) lines.push_back(grid_line(number, k, run));
  return lines;
}

}  // namespace

Multiplier::Multiplier(ThreadWriter& writer, const Blocks& blocks, int columns)
    : w_(writer), blocks_(blocks), width_(columns) {
  blocks.uses_matrices ? lay_out_fragments() : lay_out_grid();
}

// ---- Matrix instructions. The subgroups take turns at the fragments of the block. ----

void Multiplier::lay_out_fragments() {
  const Chip& chip = w_.chip;
  instruction_ = &blocks_.instruction(chip);
  fragment_ = instruction_->result;
  // Such bytes arrive as the even columns and the odd ones, so a thread's results make longer runs.
  interleaves_columns_ = blocks_.tile(chip, 0, 0, blocks_.b).has_paired_steps;
  Fragment placed = fragment_;
  if (interleaves_columns_) placed.run *= 2;
  run_ = placed.run;
  lane_ = mod(w_.thread, chip.subgroup);
  const Expr subgroup = floordiv(w_.thread, chip.subgroup);
  first_row_ = floordiv(subgroup, blocks_.subgroups_across) * kSide;
  first_column_ = mod(subgroup, blocks_.subgroups_across) * kSide;
  for (int start = 0; start < blocks_.rows; start += blocks_.band()) {
    for (int row = 0; row < kSide; row += placed.rows_at_once(chip.subgroup))
      rows.push_back(first_row_ + row_of(placed, lane_, chip.subgroup) + (start + row));
  }
  for (int start = 0; start < width_; start += kSide * blocks_.subgroups_across) {
    for (int k = 0; k < kSide / placed.threads_in_row; ++k)
      columns.push_back(first_column_ + column_of(placed, lane_) + (start + placed.column_at(k)));
  }
  for (int mate = 1; mate < placed.threads_in_row; mate *= 2)
    row_mates.push_back(mate * placed.column_stride);
}

// Where an element of a fragment is among accumulators that have `in_row` to a row.
std::size_t Multiplier::slot_of(int down, int across, int element, std::size_t in_row) const {
  const int subgroup = w_.chip.subgroup;
  const int own = fragment_.own_column(element, subgroup);
  const int row = down * fragment_.height(subgroup) + fragment_.own_row(element, subgroup);
  return row * in_row + (across * kSide / fragment_.threads_in_row +
                         (interleaves_columns_ ? own % 2 * 2 + own / 2 : own));
}

// Those of a fragment, and perhaps of the ones to its right.
Vals Multiplier::elements_of(const Vals& all, int down, int across, int count) const {
  Vals elements;
  for (int k = 0; k < count; ++k)
    elements.push_back(all[slot_of(down, across, k, all.size() / rows.size())]);
  return elements;
}

// Four matrices of 8 lines by 16 bytes. Those of a first operand go down and then across, and those
// of a second across and then down, so that each instruction finds its registers side by side.
Val Multiplier::load_matrices(const Tile& tile, const Expr& line, int step, bool is_second) const {
  const int width = blocks_.widest();
  const Expr row = mod(lane_, 8);
  Expr down = mod(floordiv(lane_, 8), 2);
  Expr across = floordiv(lane_, 16);
  if (is_second) std::swap(down, across);
  const Expr offset =
      tile.has_paired_steps ? tile.offset(line, step) + lane_ * (tile.columns() + tile.padding)
      : tile.is_along_lines ? tile.offset(line + down * 8, across * 8 + row + step)
                            : tile.offset(line + down * 8 + row, across * width + step);
  const Val loaded = w_.b.append({.code = Opcode::load_matrices,
                                  .operands = {tile.buffer},
                                  .indices = {offset},
                                  .is_transposed = tile.is_along_lines},
                                 {Type::scalar(tile.type, width)})[0];
  if (!tile.has_paired_steps) return loaded;
  return w_.b.shuffle(loaded, loaded, {0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15});
}

Val Multiplier::load_fragment(const Tile& tile, const Expr& line, int step, bool is_second) const {
  if (w_.chip.has_load_matrices &&
      (!tile.is_along_lines || size_of(tile.type) == 2 || (tile.has_paired_steps && is_second)))
    return load_matrices(tile, line, step, is_second);
  const int subgroup = w_.chip.subgroup;
  const Fragment& layout = instruction_->operand;
  const int in_row = instruction_->depth / layout.threads_in_row;
  const int count = in_row * layout.height(subgroup);
  const int run = tile.is_along_lines ? 1 : layout.run;
  Vals elements;
  for (int k = 0; k < count; k += run) {
    const int row =
        (is_second ? k / in_row : layout.own_row(k, subgroup)) * layout.rows_at_once(subgroup);
    const int column = layout.column_at(is_second ? k % in_row : layout.own_column(k, subgroup));
    const Val loaded = w_.b.load(tile.buffer,
                                 tile.offset(line + row_of(layout, lane_, subgroup) + row,
                                             column_of(layout, lane_) + (step + column)),
                                 nullptr, run);
    if (run == count) return loaded;
    for (int own = 0; own < run; ++own) elements.push_back(w_.element_of(loaded, own));
  }
  return w_.b.join(elements);
}

Vals Multiplier::multiply_fragments(Vals accumulators, const Fragments& first,
                                    const Tile& second) const {
  const int count = kSide * kSide / w_.chip.subgroup;
  const int spacing = kSide * blocks_.subgroups_across;
  std::vector<int> layouts = instruction_->operand.as_axes();
  std::ranges::copy(fragment_.as_axes(), std::back_inserter(layouts));
  for (int step = 0; step < second.steps; step += instruction_->depth) {
    Vals firsts;
    for (int down = 0; down < blocks_.rows / blocks_.band(); ++down)
      firsts.push_back(first(down, step));
    for (int across = 0; across < width_ / spacing; ++across) {
      const Val other = load_fragment(second, first_column_ + across * spacing, step, true);
      for (int down = 0; down < std::ssize(firsts); ++down) {
        const Val before = w_.b.join(elements_of(accumulators, down, across, count));
        const Val after = w_.b.append(
            {.code = Opcode::mma, .operands = {firsts[down], other, before}, .axes = layouts},
            {before->type})[0];
        for (int k = 0; k < count; ++k)
          accumulators[slot_of(down, across, k, columns.size())] = w_.element_of(after, k);
      }
    }
  }
  return accumulators;
}

Val Multiplier::held_fragments(const Vals& values, int down, int step, int steps) const {
  Vals elements = elements_of(values, down, step / kSide, kSide * steps / w_.chip.subgroup);
  for (Val& element : elements) element = w_.b.convert(Opcode::fcast, element, blocks_.type);
  return w_.b.join(elements);
}

Vals Multiplier::add_product(Vals accumulators, const Vals& first, const Tile& second) const {
  const auto held = [&](int down, int step) {
    return held_fragments(first, down, step, instruction_->depth);
  };
  return multiply_fragments(std::move(accumulators), held, second);
}

// ---- Warpgroups ----

// Runs `op` with the accumulators as its first operand, and gives its result in their place.
Vals Multiplier::pass_through(Op op, Vals accumulators) const {
  const int count = static_cast<int>(accumulators.size());
  const Val before = w_.b.join(elements_of(accumulators, 0, 0, count));
  op.operands.insert(op.operands.begin(), before);
  const Val after = w_.b.append(std::move(op), {before->type})[0];
  for (int k = 0; k < count; ++k)
    accumulators[slot_of(0, 0, k, columns.size())] = w_.element_of(after, k);
  return accumulators;
}

Vals Multiplier::start_product(const Vals& accumulators, const Vals* held, const Tile& first,
                               const Tile& second) const {
  const Expr own = floordiv(w_.thread, kWarpgroup) * kWarpgroupRows;
  return pass_through(
      {.code = Opcode::start_mma,
       .operands = {held ? held_fragments(*held, 0, 0, second.steps) : first.buffer, second.buffer},
       .indices = {second.steps, held ? 0 : first.offset(own, 0), second.start},
       .axes = {first.rows(), first.is_along_lines, second.rows(), second.is_along_lines}},
      accumulators);
}

Vals Multiplier::finish_product(const Vals& accumulators) const {
  return pass_through({.code = Opcode::finish_mma, .indices = {0}}, accumulators);
}

// ---- Multiply-adds ----

void Multiplier::lay_out_grid() {
  run_ = blocks_.grid_run(width_, /*is_along_lines=*/true);
  rows = lines_of(floordiv(w_.thread, kGridSide), blocks_.rows,
                  blocks_.grid_run(blocks_.rows, blocks_.a.is_along_lines));
  columns = lines_of(mod(w_.thread, kGridSide), width_, run_);
  for (int mask = 1; mask < kGridSide; mask *= 2) row_mates.push_back(mask);
}

// For each of a few steps, the operand at each of `lines`.
std::vector<Vals> Multiplier::load_lines(const Tile& tile, const std::vector<Expr>& lines,
                                         const Expr& step) const {
  const int steps = blocks_.widest();
  const int run = blocks_.grid_run(tile.lines, tile.is_along_lines);
  std::vector<Vals> values(steps);
  for (std::size_t line = 0; line < lines.size(); line += run) {
    Val loaded = nullptr;
    for (int k = 0; k < steps; ++k) {
      if (k == 0 || tile.is_along_lines) {
        loaded = w_.b.load(tile.buffer, tile.offset(lines[line], step + k), nullptr,
                           tile.is_along_lines ? run : steps);
      }
      for (int own = 0; own < run; ++own)
        values[k].push_back(w_.element_of(loaded, tile.is_along_lines ? own : k));
    }
  }
  return values;
}

Vals Multiplier::add_product(Vals accumulators, const Tile& first, const Tile& second,
                             Opcode combiner) const {
  Builder& b = w_.b;
  if (blocks_.uses_matrices) {
    const auto loaded = [&](int down, int step) {
      return load_fragment(first, first_row_ + down * blocks_.band(), step, false);
    };
    return multiply_fragments(std::move(accumulators), loaded, second);
  }
  const int steps = blocks_.widest();
  const std::vector<Expr> places =
      second.is_along_lines ? columns : lines_of(mod(w_.thread, kGridSide), width_, 1);
  return b.for_loop(
      0, first.steps / steps, 1, accumulators, [&](Val index, std::span<const Val> before) {
        const std::vector<Vals> xs = load_lines(first, rows, Expr(index) * steps);
        const std::vector<Vals> ys = load_lines(second, places, Expr(index) * steps);
        Vals after(before.begin(), before.end());
        for (int k = 0; k < steps; ++k) {
          auto accumulator = after.begin();
          for (const Val x : xs[k]) {
            for (const Val y : ys[k]) {
              *accumulator =
                  combiner == Opcode::fma
                      ? b.scalar(Opcode::fma, {x, y, *accumulator})
                      : b.scalar(Opcode::add, {*accumulator, b.scalar(Opcode::mul, {x, y})});
              ++accumulator;
            }
          }
        }
        return after;
      });
}

// ---- Results ----

void Multiplier::store(const Vals& values, const Tile& tile, int first, int count) const {
  for (int row = first; row < first + count; ++row) {
    for (std::size_t column = 0; column < columns.size(); column += run_) {
      const auto run = std::span(values).subspan(row * columns.size() + column, run_);
      w_.store_run(tile.buffer, {run.begin(), run.end()}, tile.offset(rows[row], columns[column]),
                   w_.always());
    }
  }
}

// In each round two threads swap halves of two runs, and each is left with one of twice the length.
void Multiplier::hand_over(const Vals& accumulators, int width, const Take& take) const {
  Builder& b = w_.b;
  Vals values = accumulators;
  int run = run_;
  for (int mask = 1; run < width; run *= 2, mask *= 2) {
    const Val is_high = w_.less(0, mod(floordiv(lane_, mask), 2));
    for (std::size_t k = 0; k < values.size(); ++k) {
      if (k / run % 2 == 1) continue;
      Val& low = values[k];
      Val& high = values[k + run];
      const Val other = w_.exchange(b.select(is_high, low, high), mask);
      low = b.select(is_high, other, low);
      high = b.select(is_high, high, other);
    }
  }
  const Expr column = mod(lane_, run / 2) * 8 + floordiv(mod(lane_, 4), run / 2) * run;
  for (int k = 0; k < std::ssize(values); k += width) {
    const int own = k % static_cast<int>(columns.size());
    take({rows[k / columns.size()], column + (own / run * run * 4 + own % run), w_.always()},
         b.join({values.begin() + k, values.begin() + k + width}));
  }
}

void Multiplier::hand_out(const Vals& accumulators, int bytes, int width, const Take& take) const {
  Builder& b = w_.b;
  // The threads that store at once have four rows with runs of 2, and eight with runs of 4.
  Tile slice{{accumulators[0]->element(), blocks_.band(), width_, false,
              Blocks::kAccumulatorsPadding / (run_ >= 4 && !interleaves_columns_ ? 2 : 1)}};
  while (slice.lines < blocks_.rows && 2 * slice.bytes() <= bytes) slice.lines *= 2;
  slice.buffer = b.alloc(slice.type, {slice.size()}, "accumulators");
  const int own_rows = static_cast<int>(rows.size()) * slice.lines / blocks_.rows;
  for (int number = 0; number < blocks_.rows / slice.lines; ++number) {
    slice.start = -number * slice.size();
    b.barrier(0);
    store(accumulators, slice, number * own_rows, own_rows);
    b.barrier();
    w_.cover(slice.lines, slice.steps, width, 1, [&](std::span<const ThreadWriter::Spot> spots) {
      ThreadWriter::Spot spot = spots[0];
      spot.row = spot.row + number * slice.lines;
      take(spot, b.load(slice.buffer, slice.offset(spot.row, spot.column), spot.is_inside, width));
    });
  }
}

}  // namespace kiln::gpu
