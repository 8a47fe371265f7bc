// Cuts a contraction into tiles of rows and columns, and its sum into blocks. One task is:
//
//   %sums = for (block of K) carry (%c = fill the start) {
//     %a = generic (i < rows, k < steps) { the row operand }
//     %b = generic (k < steps, j < columns) { the column operand }
//     yield contract %a, %b from %c
//   }
//   generic (i < rows, j < columns) { the epilogue of %sums[i, j], which stores }
//
// An operand is any computation, so a cast, a window or a dequantization is part of its tile.
// Several loops may make one run of rows, of columns or of steps. If K is split, a task stores its
// part of the sums instead, and a group adds the parts in order before it runs the epilogue.

#include <algorithm>

#include "ir/bounds.h"
#include "ir/combiner.h"
#include "passes/tile/tile_writer.h"

namespace kiln::passes {
namespace {

using namespace ir;

class ContractionTiler : public TileWriter {
 public:
  ContractionTiler(const GroupToLower& group, const Tiling& tiling)
      : TileWriter(group, tiling),
        rows_(extents_of(tiling.row_dimensions)),
        columns_(extents_of(tiling.column_dimensions)),
        initial_(first_.op().regions[0].yields[0]->as_constant()) {
    for (const int loop : first_.k_loops)
      steps_.push_back(max(map(first_.pattern.extent(loop)), 0));
  }

  Op write() {
    const Expr& block = tiling_.block_k;
    split(block == max(product(steps_), 1) || range(product(steps_) - block).high <= 0
              ? 1
              : max(ceildiv(product(steps_), block), 1));
    if (parts_ != 1) partials_ = allocate_parts(first_.op().result()->type.shape, "partials");
    write_tasks();
    if (!partials_) return {};
    return merging_group(-1, [&](Merger& merger) {
      return merger.member(
          Opcode::add, first_.op().result()->type.shape,
          [&](Loops at) { return merger.initial(at); },
          [&](Loops at) { return merger.read_part(partials_, as_exprs(at)); });
    });
  }

 private:
  Shape extents_of(const std::vector<int>& dimensions) const {
    Shape extents;
    for (const int d : dimensions) extents.push_back(map(schedule_.shape[d]));
    return extents;
  }

  // Tasks go by part, then along the batch, with the tiles in the place of the last columns.
  void write_tasks() {
    const Expr row_tiles = max(ceildiv(product(rows_), tiling_.rows), 0);
    const bool has_bands = tiling_.row_tiles_together != 0;
    const Expr together = tiling_.has_rows_first ? 1
                          : has_bands            ? tiling_.row_tiles_together
                                                 : row_tiles;
    const Expr column_tiles = max(ceildiv(product(columns_), tiling_.columns), 0);
    const bool is_ragged = tiling_.has_short_band;
    Shape counts{parts_};
    if (tiling_.has_rows_first) counts.push_back(row_tiles);
    std::vector<int> places(schedule_.shared_count());  // in `counts`
    for (int d = 0; d < schedule_.shared_count(); ++d) {
      places[d] = static_cast<int>(counts.size());
      if (d == tiling_.column_dimensions.back()) {
        counts.push_back(has_bands && !is_ragged ? floordiv(row_tiles, together) : 1);
        counts.push_back(column_tiles * (is_ragged ? row_tiles : 1));
      } else {
        const bool is_tiled = std::ranges::count(tiling_.row_dimensions, d) > 0 ||
                              std::ranges::count(tiling_.column_dimensions, d) > 0;
        counts.push_back(is_tiled ? 1 : map(schedule_.shape[d]));
      }
    }
    counts.push_back(is_ragged ? 1 : together);
    write_kernel(counts, counts.size() - 1, [&](const Position& task, const Expr& joined) {
      origin_.clear();
      for (const int place : places) origin_.push_back(task[place]);
      const int band = places[tiling_.column_dimensions.back()];
      Expr row_tile = tiling_.has_rows_first ? task[1] : task[band] * together + task.back();
      Expr column_tile = task[band + 1];
      if (is_ragged) {
        const Expr in_band = b.named(max(column_tiles, 1) * together);
        const Expr first = b.named(floordiv(column_tile, in_band)) * together;
        const Expr height = b.named(max(min(together, row_tiles - first), 1));
        const Expr own = b.named(mod(column_tile, in_band));
        row_tile = b.named(min(first + mod(own, height), max(row_tiles - 1, 0)));
        column_tile = b.named(min(floordiv(own, height), max(column_tiles - 1, 0)));
      }
      first_row_ = row_tile * b.named(tiling_.rows);
      first_column_ = column_tile * b.named(tiling_.columns);
      write_task(task[0], piece(product(rows_), tiling_.rows, row_tile, joined),
                 piece(product(columns_), tiling_.columns, column_tile));
    });
  }

  // Rows and columns count from the start of the tile.
  Position position_of(const Expr& row, const Expr& column) const {
    Position position = origin_;
    const auto go = [&](const std::vector<int>& dimensions, const Position& along) {
      for (std::size_t k = 0; k < along.size(); ++k) position[dimensions[k]] = along[k];
    };
    go(tiling_.row_dimensions, locate(rows_, first_row_ + row));
    go(tiling_.column_dimensions, locate(columns_, first_column_ + column));
    return position;
  }

  Val operand_at(Val operand, const Expr& row, const Expr& column, const Expr& step) {
    enter(first_, position_of(row, column));
    const Position along = locate(steps_, step);
    for (std::size_t k = 0; k < along.size(); ++k)
      bind_index(first_.op().loops[first_.k_loops[k]], along[k]);
    return compute(backward_slice(first_.op().body(), operand));
  }

  // A part starts from +0 where its sign cannot show, as that is the easier to pad with.
  Scalar start() const {
    const Scalar nothing = identity(Opcode::add, type_);
    if (!initial_ || initial_ == nothing) return nothing;
    return partials_ ? Scalar{type_, 0} : *initial_;
  }

  void write_task(const Expr& part, const Expr& rows, const Expr& columns) {
    const analysis::Contraction& contraction = *schedule_.contraction;
    const auto [begin, end] = blocks_of(part);
    const Val zeros = tile("start", {rows, columns}, [&](Loops) { return b.constant(start()); });
    const Val sums = b.for_loop(begin, end, 1, {zeros}, [&](Val index, Loops before) {
      const Expr block = blocks_ == 1 ? Expr(0) : index;
      const Expr first = block * b.named(tiling_.block_k);
      const Expr steps = piece(product(steps_), tiling_.block_k, block);
      const Val x = tile("a", {rows, steps}, [&](Loops at) {
        return operand_at(contraction.row_operand, at[0], 0, first + at[1]);
      });
      const Val y = tile("b", {steps, columns}, [&](Loops at) {
        return operand_at(contraction.column_operand, 0, at[1], first + at[0]);
      });
      return Vals{b.contract(first_.op().combiners[0], x, y, before[0])};
    })[0];
    b.suggest_name(sums, "sums");
    for_each_point({rows, columns}, [&](Loops at) {
      const Position position = position_of(at[0], at[1]);
      enter(first_, position);
      const Val sum = b.read(sums, as_exprs(at));
      if (partials_) return store_part(partials_, part, first_.pattern.own_offset(), sum);
      finish_point(position,
                   initial_ ? sum : b.scalar(Opcode::add, {compute(first_.op().regions[0]), sum}));
    });
  }

  Shape rows_;
  Shape columns_;
  Shape steps_;
  std::optional<Scalar> initial_;  // if it is a constant
  Val partials_ = nullptr;
  Position origin_;  // along the batch
  Expr first_row_;
  Expr first_column_;
};

}  // namespace

Op tile_contraction(const GroupToLower& group, const Tiling& tiling) {
  return ContractionTiler(group, tiling).write();
}

}  // namespace kiln::passes
