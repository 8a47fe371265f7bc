#include "gpu/lower/tile_filler.h"

#include <algorithm>

#include "gpu/alignment.h"

namespace kiln::gpu {

using namespace ir;

namespace {

constexpr int kMostWaitingRuns = 8;  // of one tile, for each thread

// The load whose lanes `run` is, in order; or null.
const Op* load_behind(const Vals& run) {
  const Val first =
      run.size() > 1 && run[0]->is(Opcode::shuffle) ? run[0]->def->operands[0] : run[0];
  if (!first->is(Opcode::load) || first->type.lanes != std::ssize(run)) return nullptr;
  for (int lane = 0; run.size() > 1 && lane < std::ssize(run); ++lane) {
    if (!run[lane]->is(Opcode::shuffle) || run[lane]->def->operands[0] != first ||
        run[lane]->def->axes[0] != lane)
      return nullptr;
  }
  return first->def;
}

// `value` is known to be a number of that type.
Val narrowed(Builder& b, Val value, DType type) {
  if (value->element() == type) return value;
  if ((value->is(Opcode::fcast) || value->is(Opcode::sext)) &&
      value->def->operands[0]->element() == type)
    return value->def->operands[0];
  return b.cast(value, type, /*is_signed=*/true);
}

// Eight threads store at once. Where that is two rows, their banks differ if they are four apart.
Expr row_to_fill(const Tile& tile, int width, const Expr& turn) {
  if (tile.is_swizzled || tile.has_paired_steps || tile.columns() != 4 * width ||
      width * size_of(tile.type) != kAccessBytes)
    return turn;
  return floordiv(turn, 8) * 8 + mod(turn, 2) * 4 + mod(floordiv(turn, 2), 4);
}

}  // namespace

Expr Tile::offset(const Expr& line, const Expr& step) const {
  const Expr& column = is_along_lines ? line : step;
  Expr row = is_along_lines ? step : line;
  if (is_swizzled) {
    const int width = panel_columns();
    return start + (floordiv(column, width) * rows() + row) * width + mod(column, width);
  }
  if (has_paired_steps)
    row = floordiv(row, 16) * 16 + mod(floordiv(row, 2), 2) * 8 + mod(floordiv(row, 4), 4) * 2 +
          mod(row, 2);
  return start + row * (columns() + padding) + column;
}

Expr Tile::place(Builder& b, const Expr& line, const Expr& step) const {
  if (!is_swizzled) return offset(line, step);
  const int piece = kAccessBytes / size_of(type);
  const Expr own = mod(floordiv(is_along_lines ? line : step, piece), 8);
  const Val swapped =
      b.scalar(Opcode::bit_xor, {b.index(own), b.index(mod(is_along_lines ? step : line, 8))});
  return offset(line, step) + (mod(swapped, 8) - own) * piece;
}

void TileFiller::start(const Tile& tile, const Source& source) {
  const int runs = tile.rows() * tile.columns() / source.width;
  const bool can_wait = runs <= kMostWaitingRuns * w_.threads;
  w_.cover(tile.rows(), tile.columns(), source.width, kMostWaitingRuns,
           [&](std::span<const ThreadWriter::Spot> spots) {
             std::vector<Waiting> batch;
             for (const ThreadWriter::Spot& spot : spots)
               start_run(tile, source, spot, can_wait ? waiting_ : batch);
             store(batch);
           });
}

void TileFiller::start_run(const Tile& tile, const Source& source, const ThreadWriter::Spot& spot,
                           std::vector<Waiting>& waiting) {
  Builder& b = w_.b;
  const Expr row = row_to_fill(tile, source.width, spot.row);
  const Expr& place = tile.is_along_lines ? spot.column : row;
  const int side = Blocks::kGridSide;
  const Expr line = tile.interleaving == 1
                        ? place
                        : grid_line(mod(place, side), floordiv(place, side), tile.interleaving);
  const Expr& step = tile.is_along_lines ? row : spot.column;
  const int width = source.width;
  const Val has_line = w_.both(spot.is_inside, w_.less(line, source.lines));
  const Val is_inside = w_.both(has_line, w_.both(source.exists, w_.less(step, source.steps)));
  w_.reads = is_inside;
  Vals run;
  w_.for_each_lane(width, [&](int) {
    const Val value = tile.is_along_lines ? source.element(line + w_.lane(width), step)
                                          : source.element(line, step + w_.lane(width));
    run.push_back(narrowed(b, value, tile.type));
  });

  const Expr offset = tile.place(b, place, step);
  const Op* load = load_behind(run);
  const bool copies = load && w_.chip.has_async_copy &&
                      width * size_of(tile.type) == kAccessBytes &&
                      std::min(alignment_of(offset), alignment_of(load->indices[0])) >= width;
  const Val padding =
      source.pads_with_minus_zero ? b.real(tile.type, -0.0) : b.constant({tile.type, 0});
  if (!load || (source.pads_with_minus_zero && !copies)) {
    for (Val& value : run) value = b.select(is_inside, value, padding);
    waiting.push_back({tile.buffer, offset, spot.is_inside, b.join(run)});
    return;
  }
  const Val from = load->operands[0];
  const Expr& from_offset = load->indices[0];
  const Val guard = load->operands.size() > 1 ? w_.both(load->operands[1], is_inside) : is_inside;
  if (!copies) {
    waiting.push_back(
        {tile.buffer, offset, spot.is_inside, b.load(from, from_offset, guard, width)});
    return;
  }
  Op copy{.code = Opcode::copy,
          .operands = {tile.buffer, from},
          .indices = {offset, from_offset, width}};
  if (guard != w_.always()) copy.operands.push_back(guard);
  w_.when(source.pads_with_minus_zero ? is_inside : spot.is_inside, [&] { b.append(copy, {}); });
  // A copy can fill only with +0.
  if (source.pads_with_minus_zero) {
    const Val is_outside = b.scalar(Opcode::bit_xor, {spot.is_inside, is_inside});
    waiting.push_back({tile.buffer, offset, is_outside, b.join(Vals(width, padding))});
  }
}

void TileFiller::store(const std::vector<Waiting>& waiting) {
  for (const Waiting& run : waiting) w_.store_run(run.buffer, {run.value}, run.offset, run.guard);
}

void TileFiller::finish() { store(std::exchange(waiting_, {})); }

}  // namespace kiln::gpu
