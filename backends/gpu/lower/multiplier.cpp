#include "gpu/lower/multiplier.h"

#include <algorithm>

namespace kiln::gpu {

using namespace ir;

namespace {

constexpr int kSide = Fragment::kSide;
constexpr int kGridSide = Blocks::kGridSide;
constexpr int kColumnsInFragment = kSide / Fragment::kThreadsInRow;  // of one thread

int rows_in_fragment(const Chip& chip) { return kSide * Fragment::kThreadsInRow / chip.subgroup; }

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
  const int rows_at_once = kSide / rows_in_fragment(chip);
  fragment_ = *chip.fragment_for(blocks_.type);
  run_ = fragment_.run;
  lane_ = mod(w_.thread, chip.subgroup);
  const Expr subgroup = floordiv(w_.thread, chip.subgroup);
  first_row_ = floordiv(subgroup, blocks_.subgroups_across) * kSide;
  first_column_ = mod(subgroup, blocks_.subgroups_across) * kSide;
  row_in_fragment_ = mod(floordiv(lane_, fragment_.row_stride), rows_at_once);
  column_in_fragment_ =
      mod(floordiv(lane_, fragment_.column_stride), Fragment::kThreadsInRow) * run_;
  for (int start = 0; start < blocks_.rows; start += blocks_.band()) {
    for (int row = 0; row < kSide; row += rows_at_once)
      rows.push_back(first_row_ + row_in_fragment_ + (start + row));
  }
  for (int start = 0; start < width_; start += kSide * blocks_.subgroups_across) {
    for (int k = 0; k < kColumnsInFragment; ++k) {
      columns.push_back(first_column_ + column_in_fragment_ +
                        (start + k / run_ * run_ * Fragment::kThreadsInRow + k % run_));
    }
  }
  row_mates = {fragment_.column_stride, 2 * fragment_.column_stride};
}

// Where an element of a fragment is among accumulators that have `in_row` to a row.
std::size_t Multiplier::slot_of(int down, int across, int element, std::size_t in_row) const {
  const int height = rows_in_fragment(w_.chip);
  const int row = down * height + element / run_ % height;
  const int column = across * kColumnsInFragment + element / run_ / height * run_ + element % run_;
  return row * in_row + column;
}

Val Multiplier::load_fragment(const Tile& tile, const Expr& line, int step) const {
  if (w_.chip.has_load_matrices) {
    // Four matrices of 8 by 8, down and then across.
    const Expr row = mod(lane_, 8);
    const Expr down = line + mod(floordiv(lane_, 8), 2) * 8;
    const Expr across = step + floordiv(lane_, 16) * 8;
    const Op load{.code = Opcode::load_matrices,
                  .operands = {tile.buffer},
                  .indices = {tile.is_along_lines ? tile.offset(down, across + row)
                                                  : tile.offset(down + row, across)},
                  .is_transposed = tile.is_along_lines};
    return w_.b.append(load, {Type::scalar(tile.type, 8)})[0];
  }
  // Such a chip's threads each hold one run.
  const auto offset = [&](int k) {
    return tile.offset(line + row_in_fragment_, column_in_fragment_ + (step + k));
  };
  if (!tile.is_along_lines) return w_.b.load(tile.buffer, offset(0), nullptr, run_);
  Vals elements;
  for (int k = 0; k < run_; ++k) elements.push_back(w_.b.load(tile.buffer, offset(k)));
  return w_.b.join(elements);
}

Vals Multiplier::multiply_fragments(Vals accumulators, const Fragments& first,
                                    const Tile& second) const {
  const int elements = rows_in_fragment(w_.chip) * kColumnsInFragment;
  const int spacing = kSide * blocks_.subgroups_across;
  for (int step = 0; step < second.steps; step += kSide) {
    Vals firsts;
    for (int down = 0; down < blocks_.rows / blocks_.band(); ++down)
      firsts.push_back(first(down, step));
    for (int across = 0; across < width_ / spacing; ++across) {
      const Val other = load_fragment(second, first_column_ + across * spacing, step);
      for (int down = 0; down < std::ssize(firsts); ++down) {
        const auto accumulator = [&](int k) -> Val& {
          return accumulators[slot_of(down, across, k, columns.size())];
        };
        Vals before;
        for (int k = 0; k < elements; ++k) before.push_back(accumulator(k));
        const Val after = w_.b.append({.code = Opcode::mma,
                                       .operands = {firsts[down], other, w_.b.join(before)},
                                       .axes = fragment_.as_axes()},
                                      {Type::scalar(f32, elements)})[0];
        for (int k = 0; k < elements; ++k) accumulator(k) = w_.element_of(after, k);
      }
    }
  }
  return accumulators;
}

Vals Multiplier::add_product(Vals accumulators, const Vals& first, const Tile& second) const {
  const auto held = [&](int down, int step) {
    Vals elements;
    for (int k = 0; k < rows_in_fragment(w_.chip) * kColumnsInFragment; ++k) {
      const Val value = first[slot_of(down, step / kSide, k, first.size() / rows.size())];
      elements.push_back(w_.b.convert(Opcode::fcast, value, second.type));
    }
    return w_.b.join(elements);
  };
  return multiply_fragments(std::move(accumulators), held, second);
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
      return load_fragment(first, first_row_ + down * blocks_.band(), step);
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

void Multiplier::hand_out(const Vals& accumulators, int bytes, int width, const Take& take) const {
  Builder& b = w_.b;
  // The threads that store at once have four rows with runs of 2, and eight with runs of 4.
  Tile slice{{accumulators[0]->element(), blocks_.band(), width_, false,
              Blocks::kAccumulatorsPadding / (run_ == 4 ? 2 : 1)}};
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
