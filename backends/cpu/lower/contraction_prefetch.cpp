// Asks for the memory that a contraction's register blocks, and its epilogue, will need next.
#include "analysis/body_part.h"
#include "analysis/cost.h"
#include "cpu/lower/contraction_writer.h"

namespace kiln::cpu {

using namespace ir;
using namespace analysis;
using namespace passes;

namespace {

constexpr int kPrefetchingBlocks = 8;
constexpr std::int64_t kStreamedAheadBytes = 2048;

}  // namespace

void ContractionWriter::prefetch(const Operand& operand, const Expr& row, const Expr& column,
                                 const Expr& step) {
  const Access* read = operand.largest_read;
  if (!read || read->is_gather()) return;
  move_to(row, column, step);
  cpu::prefetch(b, outer_.map(read->tensor()), rejoin(map(read->offset)));
}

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
    cpu::prefetch(b, buffer, element);
  };
  const Expr column = panel * blocking_.panel;
  if (rows <= kShortBlockRows && !blocking_.columns.is_packed) {
    const int size = size_of(read.tensor()->element());
    return [=, this](const Expr& step, int steps) {
      for (int bytes = 0; bytes < steps * blocking_.panel * size; bytes += kLineBytes)
        ask(offset(column, step) + (kStreamedAheadBytes + bytes) / size);
    };
  }
  const Expr is_last = named(min(max(k_block_ + 2 - k_blocks_, 0), 1));
  const Expr deeper = offset(column, blocking_.block_k);
  const Expr beside = offset(column + tile_[column_], -k_block_ * blocking_.block_k);
  const int pace = std::max(blocking_.panel * blocking_.steps_per_word / kPrefetchingBlocks, 1);
  const Expr share = min(floordiv(first_row_, blocking_.block.rows), kPrefetchingBlocks - 1);
  const Expr first = named(deeper + is_last * named(beside - deeper) + share * word_count_ * pace);
  return [=](const Expr& step, int /*steps*/) { ask(first + step * pace); };
}

int ContractionWriter::chunk_words() const { return kLineBytes / size_of(type_); }

// Asking for what is in the cache already would only take time.
bool ContractionWriter::is_far(Val tensor) const {
  return estimate(tensor->type.shape) * size_of(tensor->element()) >=
         static_cast<double>(target_.core_cache_bytes);
}

// The rows that come next, while these pass over their first panel.
void ContractionWriter::prefetch_rows(const Expr& chunk, const Expr& panel) {
  const Operand& operand = blocking_.rows;
  if (!operand.largest_read || !operand.runs_along_k || product_.k_loops.size() > 1 ||
      !is_far(operand.largest_read->tensor()))
    return;
  // Going backwards keeps the new lines out of the set that is in use.
  const Expr asked =
      blocking_.rows_share_a_set ? ceildiv(word_count_, chunk_words()) - 1 - chunk : chunk;
  const Expr step = asked * chunk_words() * blocking_.steps_per_word * named(1 - min(panel, 1));
  for (int row = 0; row < blocking_.block.rows; ++row)
    prefetch(operand, first_row_ + blocking_.block.rows + row, 0, step);
}

// After a short sum, the epilogue would wait longer for its memory than the register block ran.
void ContractionWriter::prefetch_epilogue(const Expr& chunk, int rows, const Expr& column) {
  if (k_blocks_ != 1) return;
  const auto chunks =
      static_cast<int>(std::min<double>(estimate(ceildiv(word_count_, chunk_words())), rows));
  const int share = (rows + chunks - 1) / chunks;
  const auto ask = [&](const Stage& stage, const Access& access, Val buffer,
                       const Expr& is_wanted) {
    const auto loop = [&](int dimension) { return stage.op().loops[stage.loops[dimension]]; };
    if (is_wanted == 0 || !is_far(buffer) || !access.offset.uses(loop(row_)) ||
        access.is_gather() || stage.pattern.stride(access, stage.loops[column_]) != Expr(1))
      return;
    for (int own = 0; own < share; ++own) {
      at_.assign(schedule_.shared_count(), 0);
      at_[row_] = first_row_ + named(min(chunk * share + own, rows - 1));
      enter(stage, at_);
      const Expr row = named(map(access.offset) * is_wanted);
      cpu::prefetch(b, buffer, row + column);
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

// What else the column operand reads along the sum, such as the scales of groups of weights.
void ContractionWriter::prefetch_scales(const Expr& column) {
  const BodyPart operand(product_.op().body(), blocking_.columns.value);
  for (const Access& read : product_.pattern.reads()) {
    const Expr last = last_subscript(*read.read);
    if (&read == blocking_.columns.largest_read || read.is_gather() || !is_far(read.tensor()) ||
        std::ranges::count(operand.region.ops, read.read) == 0 || product_.k_loops.size() > 1 ||
        !last.uses(product_.op().loops[product_.k_loops[0]]))
      continue;
    move_to(0, column, 0);
    const Expr first = named(map(read.offset));
    const int line = kLineBytes / size_of(read.tensor()->element());
    const Expr length = min(read.tensor()->type.shape.back(), blocking_.block_k);
    repeat(b, ceildiv(length, line), [&](const Expr& index) {
      cpu::prefetch(b, outer_.map(read.tensor()), first + index * line);
    });
  }
}

}  // namespace kiln::cpu
