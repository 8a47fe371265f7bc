#include "cpu/lower/contraction_writer.h"
#include "passes/tile/attributes.h"

#include <numeric>

namespace kiln::cpu {

using namespace ir;
using namespace passes;

void lower_contraction(Builder& b, Rewriter& outer, const Op& kernel, const Target& target) {
  ContractionWriter(b, outer, kernel, target).write();
}

ContractionWriter::ContractionWriter(Builder& builder, Rewriter& outer, const Op& kernel,
                                     const Target& target)
    : TileKernel(builder, outer, kernel, target), blocking_(from_attributes<Blocking>(kernel)) {
  std::vector<const Op*> tiles;
  walk(kernel.body(), [&](const Op& op) {
    if (op.code == Opcode::generic || (!op.results.empty() && op.result()->type.is_tensor))
      tiles.push_back(&op);
  });
  if (tiles.size() == 1 && tiles[0]->rank == 2) return;  // the epilogue needs no sum
  constexpr Opcode kForm[] = {Opcode::generic, Opcode::for_loop, Opcode::generic,
                              Opcode::generic, Opcode::contract, Opcode::generic};
  if (!std::ranges::equal(tiles, kForm, {}, &Op::code) || tiles[1]->operands != tiles[0]->results ||
      !tiles[0]->body().yields[0]->as_constant() || tiles[4]->is_transposed ||
      tiles[4]->operands[0]->def != tiles[2] || tiles[4]->operands[1]->def != tiles[3] ||
      !tiles[5]->results.empty() || tiles[5]->rank != 2)
    refuse("they are not a loop around one contract, with an epilogue");
  if (32 % blocking_.steps_per_word != 0 ||
      (blocking_.columns.is_packed && blocking_.panel < target.lanes()))
    refuse("its words or its panels have an impossible size");
  if (blocking_.reads_words &&
      (!main_load(*tiles[3]) || (!blocking_.rows.is_packed && !main_load(*tiles[2]))))
    refuse("its operands do not lie in words");
  if (blocking_.on_tiles &&
      (!target.has_amx || !blocking_.rows.is_packed || !blocking_.rows.runs_along_k ||
       blocking_.reads_words == blocking_.columns.is_packed || blocking_.block.rows != kTileSide ||
       blocking_.panel == 0 || blocking_.panel % kTileSide != 0))
    refuse("its operands do not lie in tiles that the target multiplies");
  start_ = *tiles[0]->body().yields[0]->as_constant();
  type_ = start_.type;
  k_loop_ = tiles[1];
  a_ = tiles[2];
  b_ = tiles[3];
  epilogue_ = tiles[5];
  streams_ = blocking_.streams;
}

// No tile is ever whole: the task runs where the epilogue stands.
Vals ContractionWriter::rewrite(const Op& op) {
  if (op.code == Opcode::read) return {finished_accumulator_};
  if (op.code != Opcode::generic || !op.results.empty())
    return op.results.empty() || !op.result()->type.is_tensor ? TileKernel::rewrite(op)
                                                              : op.results;
  if (epilogue_) {
    write_task();
    return {};
  }
  repeat(b, map(op.loops[0]->end), [&](const Expr& row) {
    repeat(b, map(op.loops[1]->end), [&](const Expr& column) { element(op, {row, column}); });
  });
  return {};
}

// ---- Operands. Lines count from the tile's start, and steps from the block's. ----

Shape ContractionWriter::move_to(const Op& operand, const Expr& line, const Expr& step) {
  moving_.clear();
  for (const Expr& moving : {step, first_step_, &operand == b_ ? line : 0})
    moving.for_each_value([&](Val value) { moving_.push_back(value); });
  Shape position = &operand == a_ ? Shape{line, step} : Shape{step, line};
  enter(operand, position);
  return position;
}

Val ContractionWriter::operand_at(const Op& operand, const Expr& line, const Expr& step) {
  return element(operand, move_to(operand, line, step));
}

Expr ContractionWriter::address_at(const Op& operand, const Op& load, const Expr& line,
                                   const Expr& step) {
  move_to(operand, line, step);
  return address(load);
}

Val ContractionWriter::word_at(const Op& operand, const Expr& line, const Words& words,
                               const Expr& index) {
  if (blocking_.steps_per_word == 1) return operand_at(operand, line, words.step(index));
  const int width = 32 / blocking_.steps_per_word;
  // The empty half of a pair must give a product of -0, which changes no sum.
  const bool has_minus_zero = type_ == f32 && words.steps == 1 && &operand == a_;
  Val word = b.integer(i32, has_minus_zero ? INT32_MIN : 0);
  for (int part = 0; part < words.steps; ++part) {
    Val bits = operand_at(operand, line, words.step(index, part));
    if (type_ == f32) {
      bits =
          bits->is(Opcode::fcast) ? bits->def->operands[0] : b.convert(Opcode::fcast, bits, bf16);
      bits = b.convert(Opcode::zext, b.convert(Opcode::bitcast, bits, i16), i32);
    }
    bits = b.scalar(Opcode::bit_and, {bits, b.integer(i32, (1 << width) - 1)});
    word = b.scalar(Opcode::bit_or,
                    {word, b.scalar(Opcode::shl, {bits, b.integer(i32, part * width)})});
  }
  if (blocking_.multiply_add == Opcode::dot_u8i8 && &operand == a_)
    word = b.scalar(Opcode::bit_xor, {word, b.integer(i32, kSignBits)});
  return b.convert(Opcode::bitcast, word, type_);
}

// `row` counts from the start of the block of rows.
Val ContractionWriter::row_word(const Expr& row, const Expr& index) {
  if (reads_in_place_) {
    const Op& load = *a_->body().yields[0]->def;
    return b.load(map(load.operands[0]), address_at(*a_, load, first_row_ + row, index));
  }
  const int steps = blocking_.steps_per_word;
  if (blocking_.reads_words && !blocking_.rows.is_packed) {
    const Op& load = *main_load(*a_);
    return b.load_word(map(load.operands[0]),
                       address_at(*a_, load, first_row_ + row, index * steps), steps);
  }
  if (!blocking_.rows.is_packed) return word_at(*a_, first_row_ + row, words_[0], index);
  if (packs_narrow_rows())
    return b.load_word(packed_rows_, packed_row_offset(row, index) * steps, steps);
  return b.load(packed_rows_, packed_row_offset(row, index));
}

Val ContractionWriter::column_word(const Expr& panel, const Expr& lane, const Expr& index) {
  if (blocking_.columns.is_packed)
    return b.load(packed_columns_, panel_offset(panel, index) + lane);
  if (!blocking_.reads_words) return operand_at(*b_, panel * blocking_.panel + lane, index);
  return b.load_word(map(main_load(*b_)->operands[0]), bound_word_offset(panel, lane, index),
                     blocking_.steps_per_word);
}

Expr ContractionWriter::bound_panel_offset(const Expr& column, const Expr& step) {
  return address_at(*b_, *main_load(*b_), column, 0) + step * blocking_.panel;
}

Expr ContractionWriter::bound_word_offset(const Expr& panel, const Expr& lane, const Expr& index) {
  return bound_panel_offset(panel * blocking_.panel, index * blocking_.steps_per_word) +
         lane * blocking_.steps_per_word;
}

int ContractionWriter::packed_row_capacity() const {
  if (blocking_.rows.runs_along_k) return blocking_.block.rows;
  return (blocking_.group_rows() + target_.lanes() - 1) / target_.lanes() * target_.lanes();
}

// The packed rows keep the order of the operand.
Expr ContractionWriter::packed_row_offset(const Expr& row, const Expr& index) const {
  return blocking_.rows.runs_along_k
             ? row * (word_capacity_ + kRowPadding) + index
             : index * packed_row_capacity() + first_row_ - group_row_ + row;
}

Expr ContractionWriter::panel_offset(const Expr& panel, const Expr& index) const {
  return (panel * word_capacity_ + index) * blocking_.panel;
}

int ContractionWriter::padded_columns() const {
  return blocking_.padded_columns(columns_, target_);
}

// With one block of K, every group of rows can use the same accumulators.
Expr ContractionWriter::accumulators_offset(const Expr& row, const Expr& column) {
  return (group_row_ * min(k_blocks_ - 1, 1) + first_row_ - group_row_ + row) *
             (b.named(blocking_.tile_columns) + kRowPadding) +
         column;
}

// ---- Register blocks ----

void ContractionWriter::block_along_columns(const std::vector<Expr>& rows, const Expr& first_row,
                                            const Expr& panel, const Expr& width) {
  const Val start = b.constant(start_);
  const Val continues = b.scalar(Opcode::sgt, {b.index(k_block_), b.integer(i64, 0)});
  const Prefetcher prefetch_ahead = panel_prefetcher(panel, static_cast<int>(rows.size()));
  in_lanes(width, [&](const Expr& lane) {
    const Expr column = panel * blocking_.panel + lane;
    const auto offset = [&](std::size_t row) {
      return accumulators_offset(first_row + static_cast<int>(row), column);
    };
    Vals accumulators;
    for (std::size_t row = 0; row < rows.size(); ++row) {
      // A guard alone gives zeros, and is cheaper than a choice in every register.
      Val accumulator = k_block_ == 0 ? start : b.load(accumulators_, offset(row), continues);
      if (start->def->bits != 0) accumulator = b.select(continues, accumulator, start);
      accumulators.push_back(
          corrections_ ? b.scalar(Opcode::sub, {accumulator, b.load(corrections_, column)})
                       : accumulator);
    }
    // With more accumulators than rows, a trip takes several steps.
    const auto accumulate = [&](const Expr& first, const Expr& begin, const Expr& end, int steps) {
      accumulators =
          add_products(b, blocking_.multiply_add, accumulators, begin, end, [&](const Expr& trip) {
            if (prefetch_ahead && !blocking_.unrolls_windows)
              prefetch_ahead(first + trip * steps, steps);
            BlockOperands operands;
            for (Expr index = first + trip * steps; operands.size() < accumulators.size();
                 index = index + 1) {
              const Val word = column_word(panel, lane, index);
              for (const Expr& row : rows) operands.emplace_back(row_word(row, index), word);
            }
            return operands;
          });
    };
    // One row of a panel has too few accumulators to hide the latency of a multiply-add.
    const int steps = rows.size() == 1 && blocking_.panel > 0 ? kStepsForOneRow : 1;
    const Expr trips = floordiv(word_count_, steps);
    accumulators.resize(rows.size() * steps, b.constant(identity(Opcode::add, type_)));
    if (reads_in_place_ && blocking_.unrolls_windows) {
      for (std::int64_t step = 0; step < blocking_.k_size.constant_term(); ++step)
        accumulate(step, 0, 1, 1);
    } else if (blocking_.panel > 0 && rows.size() > 1 &&
               (reads_in_place_ || has_far_rows() || has_far_epilogue())) {
      // What comes next is asked for a little at a time, between chunks of the sum.
      const std::int64_t words = reads_in_place_ ? blocking_.run : chunk_words();
      accumulators = b.for_loop(
          0, ceildiv(word_count_, words), 1, accumulators,
          [&](Val chunk, std::span<const Val> before) {
            accumulators.assign(before.begin(), before.end());
            prefetch_rows(chunk, panel);
            prefetch_epilogue(chunk, static_cast<int>(rows.size()), column);
            accumulate(Expr(chunk) * words, 0,
                       reads_in_place_ ? words : piece_of(b, word_count_, chunk, words), 1);
            return accumulators;
          });
    } else {
      accumulate(0, 0, trips, steps);
    }
    for (; accumulators.size() > rows.size(); accumulators.pop_back())
      accumulators[0] = b.scalar(Opcode::add, {accumulators[0], accumulators.back()});
    accumulate(0, trips * steps, word_count_, 1);
    const Expr blocks_to_come = blocking_.finishes_in_registers ? k_blocks_ - 1 - k_block_ : 1;
    if_positive(b, blocks_to_come, [&] {
      for (std::size_t row = 0; row < rows.size(); ++row)
        b.store(accumulators_, accumulators[row], offset(row));
    });
    if_positive(b, 1 - blocks_to_come, [&] {
      for (std::size_t row = 0; row < rows.size(); ++row)
        finish_point(first_row_ + rows[row], column, accumulators[row]);
    });
  });
}

// Rows and columns past the edge multiply what the scratch memory held, and nothing reads them.
void ContractionWriter::block_on_tiles(const Expr& column) {
  if_positive(b, 1 - k_block_, [&] {
    repeat(b, kTileSide, [&](const Expr& row) {
      in_lanes(kTileSide, [&](const Expr& lane) {
        b.store(accumulators_, b.constant(start_), accumulators_offset(row, column + lane));
      });
    });
  });
  const Expr panel = floordiv(column, blocking_.panel);
  const Expr lane = mod(column, blocking_.panel);
  const bool is_bound = blocking_.reads_words;
  const int parts = is_bound ? blocking_.steps_per_word : 1;
  const Expr sums = accumulators_offset(0, column);
  b.append(
      {.code = Opcode::multiply_tiles,
       .operands = {accumulators_, packed_rows_,
                    is_bound ? map(main_load(*b_)->operands[0]) : packed_columns_},
       .indices = {sums, accumulators_offset(1, column) - sums, 0, packed_row_offset(1, 0) * parts,
                   is_bound ? bound_word_offset(panel, lane, 0) : panel_offset(panel, 0) + lane,
                   blocking_.panel * parts, floordiv(word_count_, kTileWords) * kTileWords},
       .combiners = {blocking_.multiply_add}},
      {});
}

void ContractionWriter::block_along_k(const std::vector<Expr>& rows, const Expr& first_row,
                                      int columns, const Expr& first_column) {
  const int results = static_cast<int>(rows.size()) * columns;
  const auto offset = [&](int k) {
    return accumulators_offset(first_row + k / columns, first_column + k % columns);
  };
  Vals start(results, b.constant(start_));
  const Val continues = b.scalar(Opcode::sgt, {b.index(k_block_), b.integer(i64, 0)});
  for (int k = 0; k_block_ != 0 && k < results; ++k)
    start[k] = b.select(continues, b.load(accumulators_, offset(k)), start[k]);
  for (int own = 0; own < columns; ++own) prefetch_scales(first_column + columns + own);
  start.resize(results * words_.size(), b.constant(identity(Opcode::add, type_)));
  Vals accumulators = b.lanes(words_[0].count, std::vector(start.size(), blocking_.multiply_add),
                              start, [&](Val index) {
                                Vals products;
                                for (const Words& words : words_) {
                                  Vals column_words;
                                  for (int own = 0; own < columns; ++own) {
                                    const Expr wanted = first_column + own;
                                    const Expr column = own == 0 || mod(columns_, columns) == 0
                                                            ? wanted
                                                            : b.named(min(wanted, columns_ - 1));
                                    column_words.push_back(word_at(*b_, column, words, index));
                                    if (&words == words_.data())
                                      prefetch(*b_, column + columns, Expr(index) * words.stride);
                                  }
                                  for (const Expr& row : rows) {
                                    const Val row_value = row_word(row, words.first + index);
                                    for (const Val word : column_words)
                                      products.push_back(b.scalar(Opcode::mul, {row_value, word}));
                                  }
                                }
                                return products;
                              });
  for (int k = results; k < std::ssize(accumulators); ++k)
    accumulators[k % results] = b.scalar(Opcode::add, {accumulators[k % results], accumulators[k]});
  for (int k = 0; k < results; ++k) b.store(accumulators_, accumulators[k], offset(k));
}

// Rows past the edge repeat the last one; their accumulators are never read.
void ContractionWriter::write_block(RegisterBlock block, const Expr& first_row) {
  if (blocking_.on_tiles) {
    return repeat(b, ceildiv(column_count_, kTileSide),
                  [&](const Expr& own) { block_on_tiles(first_column_ + own * kTileSide); });
  }
  std::vector<Expr> rows{first_row};
  for (int row = 1; row < block.rows; ++row)
    rows.push_back(b.named(min(first_row + row, row_count_ - 1)));
  const Expr& columns = columns_;
  if (blocking_.has_lanes_along_k) {
    repeat(b, ceildiv(columns, block.columns), [&](const Expr& index) {
      block_along_k(rows, first_row, block.columns, index * block.columns);
    });
  } else if (const int width = blocking_.panel; width == 0) {
    block_along_columns(rows, first_row, 0, columns);
  } else {
    const int unit = blocking_.finishes_in_registers && mod(columns, padded_columns()) != 0
                         ? 1
                         : padded_columns();
    repeat(b, width >= kStripColumns ? 1 : ceildiv(column_count_, width), [&](const Expr& own) {
      const Expr left = column_count_ - own * width;
      block_along_columns(rows, first_row, floordiv(first_column_, width) + own,
                          unit == width || mod(columns, width) == 0
                              ? Expr(width)
                              : b.named(min(width / unit, ceildiv(left, unit))) * unit);
    });
  }
}

// ---- The task ----

// 1 if the block has all its rows, and none of their windows reaches into the padding.
Expr ContractionWriter::has_inner_windows() {
  const Val element = a_->body().yields[0];
  if (!element->is(Opcode::load) || is_gather(*a_, *element->def)) return 0;
  const Vals& operands = element->def->operands;
  Val is_inside = b.scalar(Opcode::eq, {b.index(row_count_), b.integer(i64, blocking_.block.rows)});
  for (int row = 0; operands.size() > 1 && row < blocking_.block.rows; ++row) {
    for (const Expr& step : {Expr(0), blocking_.k_size - 1}) {
      move_to(*a_, first_row_ + row, step - first_step_);
      const Val guard = inline_region(backward_slice(a_->body(), operands[1]))[0];
      is_inside = b.scalar(Opcode::bit_and, {is_inside, guard});
    }
  }
  return b.convert(Opcode::zext, is_inside, i64);
}

void ContractionWriter::multiply_strip(const Expr& is_inner) {
  if_positive(b, is_inner, [&] {
    reads_in_place_ = true;
    write_block(blocking_.block, 0);
    reads_in_place_ = false;
  });
  if_positive(b, 1 - is_inner, [&] {
    if_positive(b, blocking_.edge_rows == 0 ? Expr(1) : row_count_ - blocking_.edge_rows,
                [&] { write_block(blocking_.block, 0); });
    if (blocking_.edge_rows == 0) return;
    const int step = blocking_.edge_block.rows;
    if_positive(b, blocking_.edge_rows + 1 - row_count_, [&] {
      repeat(b, step >= blocking_.edge_rows ? Expr(1) : ceildiv(row_count_, step),
             [&](const Expr& index) { write_block(blocking_.edge_block, index * step); });
    });
  });
}

void ContractionWriter::finish_point(const Expr& row, const Expr& column, Val sum) {
  moving_.clear();
  finished_accumulator_ = sum;
  element(*epilogue_, {row, column});
}

// For one block, while its accumulators are in the first-level cache.
void ContractionWriter::run_epilogue(const Expr& first_row, const Expr& rows) {
  const bool is_across = blocking_.transposes_results;
  repeat(b, is_across ? column_count_ : rows, [&](const Expr& outer) {
    loop(!blocking_.has_scalar_epilogue, is_across ? rows : column_count_, [&](const Expr& inner) {
      const Expr& row = is_across ? inner : outer;
      const Expr column = first_column_ + (is_across ? outer : inner);
      finish_point(
          first_row + row, column,
          is_across ? b.load(transposed_results_, column * transposed_results_->type.shape[1] + row)
                    : b.load(accumulators_, accumulators_offset(row, column)));
    });
  });
}

void ContractionWriter::write_rows() {
  const Expr is_inner = blocking_.has_plain_windows ? has_inner_windows() : 0;
  if (blocking_.rows.is_packed && blocking_.rows.runs_along_k)
    if_positive(b, 1 - is_inner, [&] { pack_rows(); });
  const Expr columns = columns_;
  const int strip = std::max(blocking_.panel, kStripColumns);
  const bool is_one_strip = blocking_.panel == 0 || range(columns).high <= strip;
  repeat(b, is_one_strip ? 1 : ceildiv(columns, strip), [&](const Expr& index) {
    first_column_ = index * strip;
    column_count_ = is_one_strip ? columns : piece_of(b, columns, index, strip);
    multiply_strip(is_inner);
    if (!transposed_results_ && !blocking_.finishes_in_registers)
      if_positive(b, k_block_ + 2 - k_blocks_, [&] { run_epilogue(first_row_, row_count_); });
  });
}

void ContractionWriter::write_group() {
  const int block_rows = blocking_.block.rows;
  first_row_ = group_row_;
  if (blocking_.rows.is_packed && !blocking_.rows.runs_along_k) pack_group();
  const bool is_one_block = blocking_.group_blocks == 1;
  repeat(b, is_one_block ? 1 : ceildiv(group_count_, block_rows), [&](const Expr& index) {
    first_row_ = group_row_ + index * block_rows;
    row_count_ = is_one_block ? group_count_ : piece_of(b, group_count_, index, block_rows);
    write_rows();
  });
  if (!transposed_results_) return;
  if_positive(b, k_block_ + 2 - k_blocks_, [&] {
    first_row_ = group_row_;
    first_column_ = 0;
    column_count_ = columns_;
    // Both matrices are padded, so whole vectors will do.
    const auto whole = [&](const Expr& count) {
      return b.named(ceildiv(count, target_.lanes())) * target_.lanes();
    };
    transpose(b, transposed_results_, 0, b.named(transposed_results_->type.shape[1]), accumulators_,
              accumulators_offset(0, 0), b.named(blocking_.tile_columns) + kRowPadding,
              whole(column_count_), whole(group_count_));
    run_epilogue(group_row_, group_count_);
  });
}

void ContractionWriter::allocate() {
  // Steps that do not fill a word take one each.
  const int per_word = blocking_.steps_per_word;
  word_capacity_ = floordiv(blocking_.block_k, per_word) +
                   (mod(blocking_.k_size, per_word) == 0 ? 0 : per_word - 1);
  k_blocks_ = map(k_loop_->loops[0]->end - k_loop_->loops[0]->begin);

  const Expr& columns = blocking_.tile_columns;
  int block_rows = blocking_.group_rows();
  if (blocking_.transposes_results) {
    block_rows = (block_rows + target_.lanes() - 1) / target_.lanes() * target_.lanes();
    transposed_results_ = b.alloc(type_, {columns + kRowPadding, block_rows}, "transposed");
  }
  const Expr has_blocks = min(max(ceildiv(blocking_.k_size, blocking_.block_k) - 1, 0), 1);
  const Expr held_rows = blocking_.most_rows * (k_blocks_ == 1 ? 0 : has_blocks) + block_rows;
  accumulators_ = b.alloc(type_, {held_rows, columns + kRowPadding}, "accumulators");
  if (blocking_.rows.is_packed) {
    const int parts = packs_narrow_rows() ? per_word : 1;
    packed_rows_ = b.alloc(parts == 1   ? type_
                           : parts == 2 ? i16
                                        : i8,
                           {packed_row_capacity(), (word_capacity_ + kRowPadding) * parts}, "rows");
  }
  if (blocking_.columns.is_packed) {
    packed_columns_ = b.alloc(type_, {columns, word_capacity_}, "panels");
    staged_columns_ = b.alloc(type_, {target_.lanes(), word_capacity_ + kRowPadding}, "columns");
  }
  if (blocking_.multiply_add == Opcode::dot_u8i8)
    corrections_ = b.alloc(i32, {columns}, "corrections");
  k_blocks_ = b.named(k_blocks_);
}

void ContractionWriter::enter_k_block(const Expr& block) {
  k_block_ = block;
  bind_index(k_loop_->loops[0], map(k_loop_->loops[0]->begin) + block);
  inline_region(k_loop_->body());
  const Expr steps = map(a_->loops[1]->end);
  first_step_ = map(k_loop_->loops[0]->begin) * blocking_.block_k + block * blocking_.block_k;

  const int per_word = blocking_.steps_per_word;
  const Expr whole = b.named(floordiv(steps, per_word));
  const Expr rest = mod(blocking_.k_size, per_word) == 0 ? Expr(0) : b.named(mod(steps, per_word));
  const int per_lane = blocking_.steps_per_lane;
  const Expr count = floordiv(whole, per_lane);
  words_.clear();
  // A word takes steps that lie far apart, so that packing reads each operand contiguously. Rows
  // that are read in place need neighbours instead, whose loads LLVM merges.
  const bool takes_neighbours =
      per_word > 1 && (!blocking_.rows.is_packed || blocking_.reads_words);
  const Expr spacing = takes_neighbours ? 1 : blocking_.run > 0 ? blocking_.run : count;
  for (int part = 0; part < per_lane; ++part) {
    words_.push_back({count * part, count, part, per_word, takes_neighbours ? per_word : per_lane,
                      spacing, takes_neighbours ? 0 : blocking_.run});
  }
  if (rest != 0) words_.push_back({whole, rest, whole * per_word, 1});
  word_count_ = whole + rest;
}

void ContractionWriter::write_task() {
  rows_ = map(epilogue_->loops[0]->end);
  columns_ = map(epilogue_->loops[1]->end);
  allocate();
  const int group_rows = blocking_.group_rows();
  repeat(b, k_blocks_, [&](const Expr& block) {
    enter_k_block(block);
    if (blocking_.columns.is_packed) pack_columns();
    if (corrections_) sum_columns();
    repeat(b, ceildiv(rows_, group_rows), [&](const Expr& index) {
      group_row_ = index * group_rows;
      group_count_ = piece_of(b, rows_, index, group_rows);
      write_group();
    });
  });
}

}  // namespace kiln::cpu
