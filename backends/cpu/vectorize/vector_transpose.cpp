#include "cpu/vectorize/vector_transpose.h"

#include <algorithm>

#include "ir/bounds.h"

namespace kiln::cpu {
namespace {

using namespace ir;

// Two-source shuffles are cheap within 16-byte groups of a register, and between whole groups.
constexpr int kGroupBytes = 16;

Val pick(Builder& b, Val x, Val y, const std::function<int(int lane)>& source) {
  std::vector<int> picks(x->type.lanes);
  for (int lane = 0; lane < std::ssize(picks); ++lane) picks[lane] = source(lane);
  return b.shuffle(x, y, std::move(picks));
}

Vals transpose_registers(Builder& b, Vals rows) {
  const int n = static_cast<int>(rows.size());
  const int group = std::min(n, kGroupBytes / size_of(rows[0]->element()));

  // Interleaving log2(group) times transposes each group-by-group block.
  for (int round = 1; round < group; round *= 2) {
    Vals next;
    for (int row = 0; row < n; ++row) {
      const int source = row / group * group + row % group / 2;
      next.push_back(pick(b, rows[source], rows[source + group / 2], [&](int lane) {
        return lane % 2 * n + lane / group * group + row % 2 * (group / 2) + lane % group / 2;
      }));
    }
    rows = next;
  }
  // Then the blocks change places.
  for (int size = group; size < n; size *= 2) {
    for (int row = 0; row < n; ++row) {
      if (row & size) continue;
      const Val x = rows[row];
      const Val y = rows[row + size];
      rows[row] = pick(b, x, y, [&](int lane) { return lane & size ? n + lane - size : lane; });
      rows[row + size] =
          pick(b, x, y, [&](int lane) { return lane & size ? n + lane : lane + size; });
    }
  }
  return rows;
}

}  // namespace

void write_vector_transpose(Builder& b, const Op& op, const Target& target) {
  const Val to = op.operands[0];
  const Val from = op.operands[1];
  const Expr& rows = op.indices[4];
  const Expr& columns = op.indices[5];

  // Copies [row_begin, row_end) x [column_begin, column_end) in blocks of n x n.
  const auto copy = [&](const Expr& row_begin, const Expr& row_end, const Expr& column_begin,
                        const Expr& column_end, int n) {
    b.for_loop(column_begin, column_end, n, {}, [&](Val column, std::span<const Val>) {
      return b.for_loop(row_begin, row_end, n, {}, [&](Val row, std::span<const Val>) {
        Vals block;
        for (int k = 0; k < n; ++k)
          block.push_back(
              b.load(from, op.indices[2] + (Expr(column) + k) * op.indices[3] + row, nullptr, n));
        block = transpose_registers(b, block);
        for (int k = 0; k < n; ++k)
          b.store(to, block[k], op.indices[0] + (Expr(row) + k) * op.indices[1] + column);
        return Vals{};
      });
    });
  };

  // Larger blocks move whole cache lines, but may leave more to the edges. A side that varies is
  // usually that of a whole tile, or of the last one.
  const auto suits_16 = [](const Expr& side) {
    const auto [shortest, longest] = range(side);
    return mod(side, 16) == 0 || longest >= 256 ||
           (shortest > 0 && shortest % 16 < 8 && longest % 16 == 0);
  };
  const int most = suits_16(rows) && suits_16(columns) ? 16 : 8;
  // An i1 is a bit in registers, where shuffling it gains nothing.
  const int n =
      from->element() == i1 ? 1 : std::min(most, target.vector_bytes / size_of(from->element()));
  const Expr whole_rows = floordiv(rows, n) * n;
  const Expr whole_columns = floordiv(columns, n) * n;
  copy(0, whole_rows, 0, whole_columns, n);
  copy(whole_rows, rows, 0, whole_columns, 1);
  copy(0, rows, whole_columns, columns, 1);
}

}  // namespace kiln::cpu
