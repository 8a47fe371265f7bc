#include "passes/contraction_writer.h"

#include "passes/register_block.h"

namespace kiln::passes {

using namespace ir;

namespace {

constexpr int kStepsForOneRow = 4;

// How far ahead packing asks for the column factor.
constexpr std::int64_t kPrefetchSteps = 8;
constexpr std::int64_t kPrefetchColumns = 2;

constexpr int kPrefetchingBlocks = 8;
constexpr int kLineBytes = 64;
constexpr std::int64_t kStreamedAheadBytes = 2048;

// x86 multiplies unsigned by signed bytes. Flipping the sign bits of the row factor adds 128 to
// each byte, and 128 times the sum of each column is taken off again.
constexpr std::int64_t kSignBits = 0x80808080;

}  // namespace

ContractionWriter::ContractionWriter(Builder& builder, Rewriter& outer, const Schedule& schedule,
                                     const Buffers& outputs, const Target& target,
                                     const Blocking& blocking)
    : KernelWriter(builder, outer, schedule, outputs, target),
      blocking_(blocking),
      product_(schedule.stages[0]),
      row_(schedule.contraction->row),
      column_(schedule.contraction->column),
      type_(product_.op().result()->element()),
      start_(product_.op().regions[0].yields[0]->as_constant()) {}

// ---- Loops ----

void ContractionWriter::in_lanes(const Expr& count, const LoopBody& body) {
  b.lanes(count, {}, {}, [&](Val index) {
    body(index);
    return Vals{};
  });
}

// ---- Factors. Rows and columns count from the tile's start, and steps from the block's. ----

void ContractionWriter::move_to(const Expr& row, const Expr& column, const Expr& step) {
  at_.assign(schedule_.shared_count(), 0);
  if (row_ >= 0) at_[row_] = row;
  at_[column_] = column;
  enter(product_, at_);
  // The reduced loops are walked as one.
  const Expr position = depth_block_ * blocking_.depth_block + step;
  Expr stride = 1;
  for (auto loop = product_.depth.rbegin(); loop != product_.depth.rend(); ++loop) {
    const Expr& extent = product_.pattern.extent(*loop);
    const Expr index = floordiv(position, stride);
    bind_index(product_.op().loops[*loop],
               *loop == product_.depth.front() ? index : mod(index, extent));
    stride = stride * extent;
  }
}

Val ContractionWriter::factor_at(const Factor& factor, const Expr& row, const Expr& column,
                                 const Expr& step) {
  move_to(row, column, step);
  return inline_region({.ops = product_.op().body().ops, .yields = {factor.value}})[0];
}

void ContractionWriter::prefetch(const Factor& factor, const Expr& row, const Expr& column,
                                 const Expr& step) {
  const Access* read = factor.largest_read;
  if (!read || read->is_gather()) return;
  move_to(row, column, step);
  b.append({.code = Opcode::prefetch,
            .operands = {outer_.map(read->tensor())},
            .indices = {rejoin(map(read->offset))}},
           {});
}

// A word takes steps that lie far apart, so that packing reads each factor contiguously.
Val ContractionWriter::word_at(const Factor& factor, const Expr& row, const Expr& column,
                               const Words& words, const Expr& index) {
  if (blocking_.steps_per_word == 1)
    return factor_at(factor, row, column, words.first_step + index * words.stride);
  const int width = 32 / blocking_.steps_per_word;
  const Factor narrow{type_ == f32 ? factor.value->def->operands[0] : factor.value};
  Val word = b.integer(i32, 0);
  for (int part = 0; part < words.steps; ++part) {
    Val bits = factor_at(narrow, row, column, words.first_step + words.count * part + index);
    if (type_ == f32) bits = b.convert(Opcode::zext, b.convert(Opcode::bitcast, bits, i16), i32);
    bits = b.scalar(Opcode::bit_and, {bits, b.integer(i32, (1 << width) - 1)});
    word = b.scalar(Opcode::bit_or,
                    {word, b.scalar(Opcode::shl, {bits, b.integer(i32, part * width)})});
  }
  if (blocking_.multiply_add == Opcode::dot_u8i8 && &factor == &blocking_.rows)
    word = b.scalar(Opcode::bit_xor, {word, b.integer(i32, kSignBits)});
  return b.convert(Opcode::bitcast, word, type_);
}

// `row` counts from the start of the block of rows.
Val ContractionWriter::row_word(const Expr& row, const Expr& index) {
  if (reads_in_place_) {
    const Access& read = *blocking_.rows.largest_read;
    move_to(first_row_ + row, 0, index);
    return b.load(outer_.map(read.tensor()), rejoin(map(read.offset)));
  }
  if (!blocking_.rows.is_packed) return factor_at(blocking_.rows, first_row_ + row, 0, index);
  return b.load(packed_rows_, packed_row_offset(row, index));
}

int ContractionWriter::packed_row_capacity() const {
  const int rows = std::max(blocking_.block.rows, blocking_.edge_block.rows);
  return blocking_.rows.runs_along_depth
             ? rows
             : (rows + target_.lanes() - 1) / target_.lanes() * target_.lanes();
}

// The packed rows keep the order of the factor.
Expr ContractionWriter::packed_row_offset(const Expr& row, const Expr& index) const {
  return blocking_.rows.runs_along_depth ? row * (word_capacity_ + kRowPadding) + index
                                         : index * packed_row_capacity() + row;
}

Expr ContractionWriter::panel_offset(const Expr& panel, const Expr& index) const {
  return (panel * word_capacity_ + index) * blocking_.panel;
}

// With one block of the depth, every block of rows can use the same totals.
Expr ContractionWriter::totals_offset(const Expr& row, const Expr& column) const {
  return (first_row_ * min(depth_blocks_ - 1, 1) + row) * (tile_[column_] + kRowPadding) + column;
}

// ---- Packing ----

void ContractionWriter::pack_columns_along_columns(const Words& words) {
  const int width = blocking_.panel;
  const Expr whole = named(floordiv(size_[column_], width));
  repeat(b, words.count, [&](const Expr& index) {
    const auto pack = [&](const Expr& panel, const Expr& count) {
      in_lanes(count, [&](const Expr& lane) {
        b.store(packed_columns_, word_at(blocking_.columns, 0, panel * width + lane, words, index),
                panel_offset(panel, words.first + index) + lane);
        // Each step reads a short run of another page, which the hardware does not foresee.
        for (int part = 0; part < words.steps; ++part) {
          prefetch(blocking_.columns, 0, panel * width + lane,
                   words.count * part + index + kPrefetchSteps);
        }
      });
    };
    repeat(b, whole, [&](const Expr& panel) { pack(panel, width); });
    const Expr rest = mod(size_[column_], width);
    if_positive(b, rest, [&] {
      // Stale bits could be subnormal numbers, which are slow.
      in_lanes(width, [&](const Expr& lane) {
        b.store(packed_columns_, b.constant({type_, 0}),
                panel_offset(whole, words.first + index) + lane);
      });
      pack(whole, rest);
    });
  });
}

void ContractionWriter::pack_columns_along_depth() {
  const int width = blocking_.panel;
  const Expr stride = word_capacity_ + kRowPadding;
  repeat(b, ceildiv(size_[column_], width), [&](const Expr& panel) {
    repeat(b, width, [&](const Expr& own) {
      const Expr wanted = panel * width + own;
      const Expr column =
          mod(size_[column_], width) == 0 ? wanted : named(min(wanted, size_[column_] - 1));
      for (const Words& words : words_) {
        in_lanes(words.count, [&](const Expr& index) {
          b.store(staged_columns_, word_at(blocking_.columns, 0, column, words, index),
                  own * stride + words.first + index);
          prefetch(blocking_.columns, 0, column + kPrefetchColumns, index);
        });
      }
    });
    b.append({.code = Opcode::transpose,
              .operands = {packed_columns_, staged_columns_},
              .indices = {panel_offset(panel, 0), width, 0, stride, word_count_, width}},
             {});
  });
}

void ContractionWriter::pack_columns() {
  if (blocking_.columns.runs_along_depth) {
    pack_columns_along_depth();
  } else {
    for (const Words& words : words_) pack_columns_along_columns(words);
  }
  if (!corrections_) return;
  repeat(b, ceildiv(size_[column_], blocking_.panel), [&](const Expr& panel) {
    in_lanes(blocking_.panel, [&](const Expr& lane) {
      const Vals sum = b.for_loop(
          0, word_count_, 1, {b.integer(i32, 0)}, [&](Val index, std::span<const Val> total) {
            return Vals{multiply_add(b, blocking_.multiply_add, total[0], b.integer(i32, kSignBits),
                                     b.load(packed_columns_, panel_offset(panel, index) + lane))};
          });
      b.store(corrections_, sum[0], panel * blocking_.panel + lane);
    });
  });
}

void ContractionWriter::pack_rows() {
  for (const Words& words : words_) {
    const auto pack = [&](const Expr& row, const Expr& index) {
      b.store(packed_rows_, word_at(blocking_.rows, first_row_ + row, 0, words, index),
              packed_row_offset(row, words.first + index));
    };
    if (blocking_.rows.runs_along_depth) {
      const Expr run = blocking_.run > 0 ? Expr(blocking_.run) : words.count;
      repeat(b, row_count_, [&](const Expr& row) {
        repeat(b, blocking_.run > 0 ? floordiv(words.count, run) : 1, [&](const Expr& number) {
          in_lanes(run, [&](const Expr& index) { pack(row, number * run + index); });
        });
      });
      continue;
    }
    // A whole vector, with some rows of the next block, is quicker to copy than part of one.
    const Expr rows = named(min(packed_row_capacity(), size_[row_] - first_row_));
    repeat(b, words.count,
           [&](const Expr& index) { in_lanes(rows, [&](const Expr& row) { pack(row, index); }); });
  }
}

// ---- Register blocks ----

// Weights come from memory far more slowly than one block of rows takes them. So while many rows
// pass over a panel, the first blocks each ask for a share of the panel that will take this one's
// place. Few rows only look a little way ahead.
ContractionWriter::Prefetcher ContractionWriter::panel_prefetcher(const Expr& panel, int rows) {
  if (!blocking_.reads_panels) return nullptr;
  const Access& read = *blocking_.columns.largest_read;
  const auto offset = [&](const Expr& column, const Expr& step) {
    move_to(0, column, step);
    return rejoin(map(read.offset));
  };
  const auto ask = [this, buffer = outer_.map(read.tensor())](const Expr& element) {
    b.append({.code = Opcode::prefetch, .operands = {buffer}, .indices = {element}}, {});
  };
  const Expr column = panel * blocking_.panel;
  if (rows <= kShortBlockRows && !blocking_.columns.is_packed) {
    const int size = size_of(read.tensor()->element());
    return [=, this](const Expr& step, int steps) {
      for (int bytes = 0; bytes < steps * blocking_.panel * size; bytes += kLineBytes)
        ask(offset(column, step) + (kStreamedAheadBytes + bytes) / size);
    };
  }
  const Expr is_last = named(min(max(depth_block_ + 2 - depth_blocks_, 0), 1));
  const Expr deeper = offset(column, blocking_.depth_block);
  const Expr beside = offset(column + tile_[column_], -depth_block_ * blocking_.depth_block);
  const int pace = std::max(blocking_.panel * blocking_.steps_per_word / kPrefetchingBlocks, 1);
  const Expr share = min(floordiv(first_row_, blocking_.block.rows), kPrefetchingBlocks - 1);
  const Expr first = named(deeper + is_last * named(beside - deeper) + share * word_count_ * pace);
  return [=](const Expr& step, int /*steps*/) { ask(first + step * pace); };
}

// After a short sum, the epilogue would wait longer for its memory than the register block ran.
void ContractionWriter::prefetch_epilogue(const std::vector<Expr>& rows, const Expr& column) {
  if (depth_blocks_ != 1) return;
  const auto ask = [&](const Stage& stage, const Access& access, Val buffer,
                       const Expr& is_wanted) {
    const auto loop = [&](int dimension) { return stage.op().loops[stage.loops[dimension]]; };
    if (!access.offset.uses(loop(row_)) || access.is_gather() ||
        stage.pattern.stride(access, stage.loops[column_]) != Expr(1))
      return;
    for (const Expr& row : rows) {
      for (int own = 0; own < blocking_.panel; own += kLineBytes / size_of(buffer->element())) {
        at_.assign(schedule_.shared_count(), 0);
        at_[row_] = first_row_ + row;
        at_[column_] = column + own;
        enter(stage, at_);
        b.append({.code = Opcode::prefetch,
                  .operands = {buffer},
                  .indices = {map(access.offset) * is_wanted}},
                 {});
      }
    }
  };
  for (const Stage& stage : schedule_.stages) {
    if (const auto output = outputs_.find(stage.op().result()); output != outputs_.end())
      ask(stage, stage.pattern.store(), output->second, named(min(max(1 - streams_, 0), 1)));
    for (const Access& access : stage.pattern.reads()) {
      if (!schedule_.producer_of(access.tensor()) && (&stage != &product_ || !access.in_body))
        ask(stage, access, outer_.map(access.tensor()), 1);
    }
  }
}

void ContractionWriter::block_along_columns(const std::vector<Expr>& rows, const Expr& first_row,
                                            const Expr& panel, const Expr& width) {
  const Val start = b.constant(start_.value_or(identity(Opcode::add, type_)));
  const Val continues = b.scalar(Opcode::sgt, {b.index(depth_block_), b.integer(i64, 0)});
  if (blocking_.panel > 0 && rows.size() > 1) prefetch_epilogue(rows, panel * blocking_.panel);
  const Prefetcher prefetch_ahead = panel_prefetcher(panel, static_cast<int>(rows.size()));
  in_lanes(width, [&](const Expr& lane) {
    const Expr column = panel * blocking_.panel + lane;
    const auto offset = [&](std::size_t row) {
      return totals_offset(first_row + static_cast<int>(row), column);
    };
    Vals totals;
    for (std::size_t row = 0; row < rows.size(); ++row) {
      // A guard alone gives zeros, and is cheaper than a choice in every register.
      Val total = depth_block_ == 0 ? start : b.load(totals_, offset(row), continues);
      if (start->def->bits != 0) total = b.select(continues, total, start);
      totals.push_back(corrections_ ? b.scalar(Opcode::sub, {total, b.load(corrections_, column)})
                                    : total);
    }
    // With more totals than rows, a trip takes several steps.
    const auto accumulate = [&](const Expr& first, const Expr& begin, const Expr& end, int steps) {
      totals = add_products(b, blocking_.multiply_add, totals, begin, end, [&](const Expr& trip) {
        if (prefetch_ahead) prefetch_ahead(first + trip * steps, steps);
        BlockFactors factors;
        for (Expr index = first + trip * steps; factors.size() < totals.size(); index = index + 1) {
          const Val word = blocking_.columns.is_packed
                               ? b.load(packed_columns_, panel_offset(panel, index) + lane)
                               : factor_at(blocking_.columns, 0, column, index);
          for (const Expr& row : rows) factors.emplace_back(row_word(row, index), word);
        }
        return factors;
      });
    };
    // One row of a panel has too few totals to hide the latency of a multiply-add.
    const int steps = rows.size() == 1 && blocking_.panel > 0 ? kStepsForOneRow : 1;
    const Expr trips = floordiv(word_count_, steps);
    totals.resize(rows.size() * steps, b.constant(identity(Opcode::add, type_)));
    if (reads_in_place_) {
      totals = b.for_loop(0, floordiv(word_count_, blocking_.run), 1, totals,
                          [&](Val number, std::span<const Val> before) {
                            totals.assign(before.begin(), before.end());
                            accumulate(Expr(number) * blocking_.run, 0, blocking_.run, 1);
                            return totals;
                          });
    } else {
      accumulate(0, 0, trips, steps);
    }
    for (; totals.size() > rows.size(); totals.pop_back())
      totals[0] = b.scalar(Opcode::add, {totals[0], totals.back()});
    accumulate(0, trips * steps, word_count_, 1);
    for (std::size_t row = 0; row < rows.size(); ++row) b.store(totals_, totals[row], offset(row));
  });
}

void ContractionWriter::block_along_depth(const std::vector<Expr>& rows, const Expr& first_row,
                                          int columns, const Expr& first_column) {
  const int results = static_cast<int>(rows.size()) * columns;
  Vals start(results, b.constant(start_.value_or(identity(Opcode::add, type_))));
  start.resize(results * words_.size(), b.constant(identity(Opcode::add, type_)));
  Vals totals = b.lanes(
      words_[0].count, std::vector(start.size(), blocking_.multiply_add), start, [&](Val index) {
        Vals products;
        for (const Words& words : words_) {
          Vals column_words;
          for (int own = 0; own < columns; ++own) {
            const Expr wanted = first_column + own;
            const Expr column = own == 0 || mod(size_[column_], columns) == 0
                                    ? wanted
                                    : named(min(wanted, size_[column_] - 1));
            column_words.push_back(word_at(blocking_.columns, 0, column, words, index));
            if (&words == words_.data())
              prefetch(blocking_.columns, 0, column + columns, Expr(index) * words.stride);
          }
          for (const Expr& row : rows) {
            const Val row_value = row_word(row, words.first + index);
            for (const Val word : column_words)
              products.push_back(b.scalar(Opcode::mul, {row_value, word}));
          }
        }
        return products;
      });
  for (int k = results; k < std::ssize(totals); ++k)
    totals[k % results] = b.scalar(Opcode::add, {totals[k % results], totals[k]});
  for (int k = 0; k < results; ++k)
    b.store(totals_, totals[k], totals_offset(first_row + k / columns, first_column + k % columns));
}

// Rows past the edge repeat the last one; their totals are never read.
void ContractionWriter::write_block(RegisterBlock block, const Expr& first_row) {
  std::vector<Expr> rows{first_row};
  for (int row = 1; row < block.rows; ++row)
    rows.push_back(named(min(first_row + row, row_count_ - 1)));
  const Expr& columns = size_[column_];
  if (blocking_.has_lanes_along_depth) {
    repeat(b, ceildiv(columns, block.columns), [&](const Expr& index) {
      block_along_depth(rows, first_row, block.columns, index * block.columns);
    });
  } else if (const int width = blocking_.panel; width == 0) {
    block_along_columns(rows, first_row, 0, columns);
  } else {
    const bool is_whole = blocking_.columns.is_packed || mod(columns, width) == 0;
    repeat(b, ceildiv(columns, width), [&](const Expr& panel) {
      block_along_columns(rows, first_row, panel,
                          is_whole ? Expr(width) : min(width, columns - panel * width));
    });
  }
}

// ---- The task ----

Val ContractionWriter::element(const Stage& stage) {
  if (&stage != &product_) return KernelWriter::element(stage);
  const Val total = b.load(totals_, totals_offset(row_ < 0 ? Expr(0) : at_[row_], at_[column_]));
  return start_ ? total : b.scalar(Opcode::add, {inline_region(stage.op().regions[0])[0], total});
}

// 1 if the block has all its rows, and none of their windows reaches into the padding.
Expr ContractionWriter::has_inner_windows() {
  const Access& read = *blocking_.rows.largest_read;
  Val is_inside = b.scalar(Opcode::eq, {b.index(row_count_), b.integer(i64, blocking_.block.rows)});
  for (int row = 0; row < blocking_.block.rows; ++row) {
    for (const Expr& step : {Expr(0), blocking_.depth - 1}) {
      move_to(first_row_ + row, 0, step - depth_block_ * blocking_.depth_block);
      for (const int axis : read.unproven) {
        const Expr size = max(read.tensor()->type.shape[axis], 0);
        is_inside =
            b.scalar(Opcode::bit_and, {is_inside, b.in_range(map(read.read->indices[axis]), size)});
      }
    }
  }
  return b.convert(Opcode::zext, is_inside, i64);
}

void ContractionWriter::multiply_rows() {
  if (blocking_.rows.is_packed) pack_rows();
  if_positive(b, blocking_.edge_rows == 0 ? Expr(1) : row_count_ - blocking_.edge_rows,
              [&] { write_block(blocking_.block, 0); });
  if (blocking_.edge_rows > 0) {
    const int step = blocking_.edge_block.rows;
    if_positive(b, blocking_.edge_rows + 1 - row_count_, [&] {
      repeat(b, step >= blocking_.edge_rows ? Expr(1) : ceildiv(row_count_, step),
             [&](const Expr& index) { write_block(blocking_.edge_block, index * step); });
    });
  }
}

void ContractionWriter::write_rows() {
  const Expr is_inner = blocking_.has_plain_windows ? has_inner_windows() : 0;
  if_positive(b, is_inner, [&] {
    reads_in_place_ = true;
    write_block(blocking_.block, 0);
    reads_in_place_ = false;
  });
  if_positive(b, 1 - is_inner, [&] { multiply_rows(); });

  // The epilogue sees these rows as its tile, while their totals are in the first-level cache.
  if_positive(b, depth_block_ + 2 - depth_blocks_, [&] {
    const Shape origin = origin_;
    const Shape size = size_;
    if (row_ >= 0) {
      origin_[row_] = origin_[row_] + first_row_;
      size_[row_] = row_count_;
    }
    for (const Nest& nest : schedule_.nests) write_nest(nest);
    origin_ = origin;
    size_ = size;
  });
}

void ContractionWriter::allocate() {
  // Steps that do not fill a word take one each.
  const int per_word = blocking_.steps_per_word;
  word_capacity_ = floordiv(blocking_.depth_block, per_word) +
                   (mod(blocking_.depth, per_word) == 0 ? 0 : per_word - 1);
  depth_blocks_ = max(ceildiv(blocking_.depth, blocking_.depth_block), 1);
  if (blocking_.depth_block == max(blocking_.depth, 1)) depth_blocks_ = 1;

  const Expr& columns = blocking_.tile[column_];
  const int block_rows = std::max(blocking_.block.rows, blocking_.edge_block.rows);
  const Expr held_rows =
      (row_ < 0 ? Expr(0) : blocking_.tile[row_]) * min(depth_blocks_ - 1, 1) + block_rows;
  totals_ = b.alloc(type_, {held_rows, columns + kRowPadding}, "totals");
  if (blocking_.rows.is_packed)
    packed_rows_ = b.alloc(type_, {packed_row_capacity(), word_capacity_ + kRowPadding}, "rows");
  if (blocking_.columns.is_packed) {
    packed_columns_ = b.alloc(type_, {columns, word_capacity_}, "panels");
    staged_columns_ = b.alloc(type_, {blocking_.panel, word_capacity_ + kRowPadding}, "columns");
  }
  if (blocking_.multiply_add == Opcode::dot_u8i8)
    corrections_ = b.alloc(i32, {columns}, "corrections");
  depth_blocks_ = named(depth_blocks_);
}

void ContractionWriter::enter_depth_block(const Expr& block) {
  depth_block_ = block;
  const Expr& full = blocking_.depth_block;
  const bool is_whole = full.as_constant() && blocking_.depth.as_constant() &&
                        blocking_.depth != 0 && mod(blocking_.depth, full) == 0;
  const Expr steps = depth_blocks_ == 1 ? blocking_.depth
                     : is_whole         ? full
                                        : named(min(full, blocking_.depth - block * full));
  const int per_word = blocking_.steps_per_word;
  const Expr whole = named(floordiv(steps, per_word));
  const Expr rest = mod(blocking_.depth, per_word) == 0 ? Expr(0) : named(mod(steps, per_word));
  const int per_lane = blocking_.steps_per_lane;
  const Expr count = floordiv(whole, per_lane);
  words_.clear();
  for (int part = 0; part < per_lane; ++part)
    words_.push_back({count * part, count, part, per_word, per_lane});
  if (rest != 0) words_.push_back({whole, rest, whole * per_word, 1});
  word_count_ = whole + rest;
}

void ContractionWriter::write_task() {
  allocate();
  const Expr rows = row_ < 0 ? Expr(1) : size_[row_];
  const int block_rows = blocking_.block.rows;
  repeat(b, depth_blocks_, [&](const Expr& block) {
    enter_depth_block(block);
    if (blocking_.columns.is_packed) pack_columns();
    repeat(b, ceildiv(rows, block_rows), [&](const Expr& index) {
      first_row_ = index * block_rows;
      row_count_ =
          mod(rows, block_rows) == 0 ? Expr(block_rows) : named(min(block_rows, rows - first_row_));
      write_rows();
    });
  });
}

}  // namespace kiln::passes
