// Asks for the memory that a contraction's register blocks, and its epilogue, will need next.
#include "analysis/body_part.h"
#include "analysis/cost.h"
#include "cpu/lower/contraction_writer.h"

namespace kiln::cpu {

using namespace ir;
using namespace analysis;
using namespace passes;

void ContractionWriter::prefetch(const Op& operand, const Expr& line, const Expr& step) {
  TileKernel::prefetch(operand, move_to(operand, line, step));
}

// Weights come from memory far more slowly than one block of rows takes them. So while many rows
// pass over a panel, the first blocks each ask for a share of the panel that will take this one's
// place. Few rows only look a little way ahead.
ContractionWriter::Prefetcher ContractionWriter::panel_prefetcher(const Expr& panel, int rows) {
  const Op* load = main_load(*b_);
  if (!blocking_.reads_panels || !load) return nullptr;
  const auto offset = [=, this](const Expr& column, const Expr& step) {
    return blocking_.reads_words ? bound_panel_offset(column, step)
                                 : address_at(*b_, *load, column, step);
  };
  const auto ask = [this, buffer = map(load->operands[0])](const Expr& element) {
    cpu::prefetch(b, buffer, element);
  };
  const Expr column = panel * blocking_.panel;
  if (rows <= kShortBlockRows && !blocking_.columns.is_packed) {
    const int size = size_of(load->result()->element());
    return [=, this](const Expr& step, int steps) {
      const int per_word = blocking_.steps_per_word;
      for (int bytes = 0; bytes < steps * per_word * blocking_.panel * size; bytes += kLineBytes)
        ask(offset(column, step * per_word) + (kStreamedAheadBytes + bytes) / size);
    };
  }
  const Expr is_last = b.named(min(max(k_block_ + 2 - k_blocks_, 0), 1));
  const Expr deeper = offset(column, blocking_.block_k);
  const Expr beside =
      offset(column + b.named(blocking_.tile_columns), -k_block_ * blocking_.block_k);
  const auto blocks = static_cast<int>(std::clamp<std::int64_t>(
      range(ceildiv(rows_, blocking_.block.rows)).high, 1, kPrefetchingBlocks));
  const int pace = (blocking_.panel * blocking_.steps_per_word + blocks - 1) / blocks;
  const Expr share = min(floordiv(first_row_, blocking_.block.rows), blocks - 1);
  const Expr first =
      b.named(deeper + is_last * b.named(beside - deeper) + share * word_count_ * pace);
  return [=](const Expr& step, int /*steps*/) { ask(first + step * pace); };
}

int ContractionWriter::chunk_words() const { return kLineBytes / size_of(type_); }

// Asking for what is in the cache already would only take time.
bool ContractionWriter::is_far(Val tensor) const {
  return estimate(tensor->type.shape) * size_of(tensor->element()) >=
         static_cast<double>(target_.core_cache_bytes);
}

bool ContractionWriter::has_far_rows() const {
  const Op* load = main_load(*a_);
  return load && blocking_.rows.runs_along_k && load->indices[0].stride(a_->loops[1]) &&
         is_far(load->operands[0]);
}

bool ContractionWriter::has_far_epilogue() const {
  return k_blocks_ == 1 && std::ranges::any_of(epilogue_->body().ops, [&](const Op* op) {
           return (op->code == Opcode::load || op->code == Opcode::store) &&
                  is_far(op->operands[0]);
         });
}

// The rows that come next, while these pass over their first panel.
void ContractionWriter::prefetch_rows(const Expr& chunk, const Expr& panel) {
  if (!has_far_rows()) return;
  // Going backwards keeps the new lines out of the set that is in use.
  const Expr asked =
      blocking_.rows_share_a_set ? ceildiv(word_count_, chunk_words()) - 1 - chunk : chunk;
  const Expr step = asked * chunk_words() * blocking_.steps_per_word * b.named(1 - min(panel, 1));
  for (int row = 0; row < blocking_.block.rows; ++row)
    prefetch(*a_, first_row_ + blocking_.block.rows + row, step);
}

// After a short sum, the epilogue would wait longer for its memory than the register block ran.
void ContractionWriter::prefetch_epilogue(const Expr& chunk, int rows, const Expr& column) {
  if (k_blocks_ != 1) return;
  const auto chunks =
      static_cast<int>(std::min<double>(estimate(ceildiv(word_count_, chunk_words())), rows));
  const int share = (rows + chunks - 1) / chunks;
  for (const Op* access : epilogue_->body().ops) {
    if (access->code != Opcode::load && access->code != Opcode::store) continue;
    const Expr is_wanted = access->code == Opcode::load ? 1 : b.named(min(max(1 - streams_, 0), 1));
    const Expr& offset = access->indices[0];
    if (is_wanted == 0 || !is_far(access->operands[0]) || !offset.uses(epilogue_->loops[0]) ||
        is_gather(*epilogue_, *access) || offset.stride(epilogue_->loops[1]) != Expr(1))
      continue;
    for (int own = 0; own < share; ++own) {
      moving_.clear();
      enter(*epilogue_, {first_row_ + b.named(min(chunk * share + own, rows - 1)), 0});
      cpu::prefetch(b, map(access->operands[0]), b.named(address(*access) * is_wanted) + column);
    }
  }
}

// What else the column operand reads along the sum, such as the scales of groups of weights.
void ContractionWriter::prefetch_scales(const Expr& column) {
  for (const Op* load : b_->body().ops) {
    if (load->code != Opcode::load || load == main_load(*b_) || is_gather(*b_, *load)) continue;
    const Expr length = load->indices[0].stride(b_->loops[1]).value_or(1);
    if (length == 0 || length == 1 || !load->indices[0].uses(b_->loops[0]) ||
        !is_far(load->operands[0]))
      continue;
    const Expr first = b.named(address_at(*b_, *load, column, 0));
    const int line = kLineBytes / size_of(load->result()->element());
    repeat(b, ceildiv(min(map(length), blocking_.block_k), line), [&](const Expr& index) {
      cpu::prefetch(b, map(load->operands[0]), first + index * line);
    });
  }
}

}  // namespace kiln::cpu
