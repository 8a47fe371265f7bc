#include "cpu/choose/blocking.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "analysis/body_part.h"
#include "analysis/cost.h"
#include "analysis/dot_products.h"
#include "cpu/choose/operand.h"
#include "cpu/choose/product_cost.h"
#include "cpu/choose/rows.h"
#include "cpu/choose/streaming.h"
#include "cpu/lower/register_block.h"
#include "cpu/lower/tile_storage.h"
#include "passes/tile/attributes.h"

namespace kiln::cpu {
namespace {

using namespace ir;
using namespace analysis;
using namespace passes;

Expr clamp(const Expr& value, const Expr& low, const Expr& high) {
  return min(max(value, low), high);
}

// The size, a multiple of `unit`, of each of `parts` nearly equal parts.
Expr share(const Expr& whole, const Expr& parts, std::int64_t unit) {
  return max(ceildiv(ceildiv(whole, unit), max(parts, 1)), 1) * unit;
}

// The size of a tile, a multiple of `unit`, for about `parts` of them. Known sizes are evened out;
// for others that would make the expression slow to compile.
Expr part_size(const Expr& whole, const Expr& parts, std::int64_t least, std::int64_t most,
               std::int64_t unit) {
  Expr size =
      clamp(ceildiv(ceildiv(whole, unit), parts), ceildiv(least, unit), ceildiv(most, unit)) * unit;
  if (!size.as_constant() || !whole.as_constant()) return size;
  return share(whole, min(ceildiv(whole, size), max(floordiv(whole, least), ceildiv(whole, most))),
               unit);
}

// A blocking, and the tasks that go with it.
struct Plan : Blocking {
  Expr tile_rows = 1;
  Expr blocks_in_part = 0;
  Expr batch;            // of matrices, or of their parts
  Expr most_joined = 1;  // tiles that lie one below the other, and share their panels
  bool has_rows_first = false;

  bool has_one_k_block() const {
    return block_k == max(k_size, 1) || range(k_size - block_k).high <= 0;
  }
};

class Chooser {
 public:
  Chooser(const ScheduledGroup& schedule, const Buffers& outputs, const Options& options,
          Choices& choices)
      : schedule_(schedule),
        outputs_(outputs),
        choices_(choices),
        stage_(schedule.stages[0]),
        contraction_(*schedule.contraction),
        target_(options.target),
        may_pack_(options.data_tiling),
        is_in_chain_(schedule.around.is_in_chain),
        type_(stage_.op().result()->element()),
        rows_(contraction_.row < 0 ? Expr(1) : schedule.shape[contraction_.row]),
        columns_(schedule.shape[contraction_.column]),
        panel_(panel_width(type_, columns_, target_)) {
    for (int d = 0; d < schedule.shared_count(); ++d) {
      if (d != contraction_.row && d != contraction_.column) batch_ = batch_ * schedule.shape[d];
    }
    common_.k_size = 1;
    for (const int loop : stage_.k_loops)
      common_.k_size = common_.k_size * max(stage_.pattern.extent(loop), 0);
    a_ = operand_along(contraction_.row_operand, contraction_.row);
    b_ = operand_along(contraction_.column_operand, contraction_.column);
    common_.rows.runs_along_k = a_.runs_along_k;
    common_.columns.runs_along_k = b_.runs_along_k;
    common_.has_scalar_epilogue = schedule.epilogue_lane() < 0;
    common_.rows_share_a_set = has_rows_whole_pages_apart();
    common_.transposes_results =
        contraction_.row >= 0 && schedule.epilogue_lane() == contraction_.row;
    common_.multiply_add = stage_.op().combiners[0];
    common_.reads_words = is_in_words();
    common_.reads_panels = common_.reads_words || is_in_panels();
  }

  std::vector<Tiling> choose() const {
    if (common_.reads_words || (is_in_panels() && b_.is_plain))
      return {tiling_of(in_panels(/*packs=*/false))};
    if (!may_pack_) return {tiling_of(streaming())};
    // In a chain, a row must come out the same in whichever tile it is.
    const int most_few = is_in_chain_ && !rows_.as_constant() ? 0 : kMostStreamedRows;
    const int few = choices_.number("streamed_up_to", {0, most_few}, [&] {
      // A second kernel must serve more than a row or two.
      const int most = product_cost().most_streamed_rows();
      return rows_.as_constant() || most >= kShortBlockRows ? most : 0;
    });
    if (range(rows_).high <= few) return {tiling_of(streaming())};
    if (range(rows_).low > few || few == 0) return {tiling_of(in_panels(/*packs=*/true))};
    choices_.in("streamed.");
    std::vector<Tiling> both{tiling_of(streaming())};
    both[0].variant = "streamed.";
    choices_.in("");
    both.push_back(tiling_of(in_panels(/*packs=*/true)));
    both[1].applies = clamp(rows_ - few, 0, 1);
    both[0].applies = 1 - both[1].applies;
    return both;
  }

 private:
  std::string describe(const Plan& plan) const {
    const auto [rows, columns] = plan.block;
    const std::string shape =
        plan.has_lanes_along_k ? fmt::format("streams {}x{} dot products", rows, columns)
        : plan.panel == 0      ? fmt::format("streams {} rows", rows)
                               : fmt::format("{}x{} blocks of {} panels", rows, plan.panel,
                                             plan.columns.is_packed ? "packed" : "ready");
    Shape tile(schedule_.shared_count(), 1);
    tile[contraction_.column] = plan.tile_columns;
    if (contraction_.row >= 0) tile[contraction_.row] = plan.tile_rows;
    return fmt::format("{}; {}{}; tile {}", schedule_.describe_nests(), shape,
                       plan.steps_per_word > 1 ? fmt::format(" by {}{}", name_of(plan.multiply_add),
                                                             plan.on_tiles ? " on tiles" : "")
                                               : "",
                       describe_sizes(tile));
  }

  // In a chain their number differs from tile to tile.
  Expr most_rows() const {
    if (!is_in_chain_) return rows_;
    const BodyPart columns(stage_.op().body(), contraction_.column_operand);
    Expr most = 1;
    for (const Val loop : stage_.op().parallel_loops())
      most = most * (columns.uses(loop) ? 1 : capacity(loop->end).value());
    return most;
  }

  Tiling tiling_of(Plan plan) const {
    if (!plan.has_one_k_block())
      plan.most_rows = max(min(plan.tile_rows * plan.most_joined, most_rows()), 0);
    if (plan.blocks_in_part == 0)
      plan.streams = epilogue_streams(
          schedule_, schedule_.epilogue_lane(),
          plan.transposes_results ? plan.group_rows() : plan.tile_columns, target_);
    return {.description = describe(plan),
            .attributes = to_attributes<Blocking>(plan),
            .rows = plan.tile_rows,
            .columns = plan.tile_columns,
            .most_joined = plan.most_joined,
            .block_k = plan.block_k,
            .blocks_in_part = plan.blocks_in_part,
            .row_dimensions = std::vector(contraction_.row < 0 ? 0 : 1, contraction_.row),
            .column_dimensions = {contraction_.column},
            .has_rows_first = plan.has_rows_first};
  }

  // ---- The operands ----

  Operand operand_along(Val value, int dimension) const {
    return describe_operand(stage_.pattern, value, dimension < 0 ? -1 : stage_.loops[dimension]);
  }

  // Whether a register block can read the operand where it lies: it touches few pages, or finds
  // each of its lines in a cache.
  bool is_quick_in_place(const Operand& operand) const {
    if (!operand.is_plain || stage_.k_loops.size() != 1) return false;
    if (operand.runs_along_k) return true;
    const auto stride = stage_.pattern.stride(*operand.largest_read, stage_.k_loops[0]);
    if (!stride) return false;
    const Expr step = *stride * size_of(type_);
    return range(step).high <= kNearStepBytes ||
           (step.as_constant() > 0 && mod(step, kCollidingStepBytes) != 0 &&
            range(step * common_.k_size * batch_).high <=
                kCachedOperandCaches * target_.core_cache_bytes);
  }

  bool has_rows_whole_pages_apart() const {
    const Access* read = a_.largest_read;
    if (!read || contraction_.row < 0) return false;
    const auto stride = stage_.pattern.stride(*read, stage_.loops[contraction_.row]);
    return stride && mod(*stride * size_of(read->tensor()->element()), kPageBytes) == 0;
  }

  // Whether the operand is a read whose first and last steps bound the subscripts of all the
  // others.
  bool has_rising_subscripts(const Operand& operand) const {
    const Access* read = operand.largest_read;
    if (!operand.value->is(Opcode::read) || read->is_gather() || range(common_.k_size).low < 1)
      return false;
    return std::ranges::all_of(read->unproven, [&](int axis) {
      return std::ranges::all_of(stage_.op().reduced_loops(), [&](Val loop) {
        const Expr& subscript = read->read->indices[axis];
        const auto stride = subscript.stride(loop);
        return stride && stride->as_constant() >= 0 && range(subscript).is_bounded();
      });
    });
  }

  // A single panel, or panels that lie side by side, are an ordinary matrix.
  bool is_in_panels() const {
    const Access* read = b_.largest_read;
    return read && read->read->panel_width == panel_ && !b_.is_gather &&
           !stage_.pattern.stride(*read, stage_.loops[contraction_.column]);
  }

  ProductCost product_cost() const {
    Contraction by_loops = contraction_;
    for (int* loop : {&by_loops.row, &by_loops.column})
      *loop = *loop < 0 ? -1 : stage_.loops[*loop];
    // On some processors `dot_bf16` takes as long as two multiply-adds.
    return {stage_, by_loops, target_, is_float(type_) ? 1 : dot_products().back().steps};
  }

  bool shares_elements_in_pairs() const {
    const Access* read = b_.largest_read;
    return read && mod(common_.k_size, 2) == 0 &&
           last_subscript(*read->read) == floordiv(stage_.op().loops[stage_.k_loops.back()], 2) &&
           mod(stage_.pattern.extent(stage_.k_loops.back()), 2) == 0;
  }

  // The instructions that could do the multiply-adds, with the best last.
  std::vector<DotProduct> dot_products() const {
    std::vector<DotProduct> possible = analysis::dot_products(contraction_, target_);
    possible.insert(possible.begin(), {common_.multiply_add});
    return possible;
  }

  // Whether the column operand lies in panels of the best instruction's words, in the order of K.
  bool is_in_words() const {
    const Access* read = b_.largest_read;
    const int steps = dot_products().back().steps;
    if (steps == 1 || !read || read->read->panel_width != panel_ || read->is_gather() ||
        !read->unproven.empty() || !b_.value->is(Opcode::sext) ||
        b_.value->def->operands[0] != read->read->result() ||
        mod(stage_.pattern.extent(stage_.k_loops.back()), steps) != 0)
      return false;
    const Value lane{.id = -2, .role = Role::loop, .end = panel_};
    const Value part{.id = -1, .role = Role::loop, .end = steps};
    const Val column = stage_.op().loops[stage_.loops[contraction_.column]];
    const Val last = stage_.op().loops[stage_.k_loops.back()];
    Expr first = read->offset.substitute(column, Expr(column) * panel_);
    Expr step = 0;
    for (const int k : stage_.k_loops) {
      const Val loop = stage_.op().loops[k];
      step = step * stage_.pattern.extent(k) + Expr(loop) * (loop == last ? steps : 1);
      first = first.substitute(loop, 0);
    }
    // Whole panels are read, so a chain's tile must not start inside one.
    return mod(first, panel_ * steps) == 0 &&
           read->offset.substitute(column, Expr(column) * panel_ + &lane)
                   .substitute(last, Expr(last) * steps + &part) ==
               first + step * panel_ + Expr(&lane) * steps + &part;
  }

  void choose_instruction(Plan& blocking) const {
    std::vector<DotProduct> possible = dot_products();
    if (blocking.reads_words) possible = {possible.back()};
    // These come first, and so are never preferred: they have not run on a processor yet.
    for (const DotProduct& dot : analysis::dot_products(contraction_, target_, /*on_tiles=*/true)) {
      if (fits_tiles(dot, possible.back())) possible.insert(possible.begin(), dot);
    }
    std::vector<std::string> names;
    for (const DotProduct& dot : possible)
      names.emplace_back(dot.on_tiles.empty() ? name_of(dot.code) : dot.on_tiles);
    const std::string name = choices_.word("instruction", names, [&] { return names.back(); });
    const DotProduct& chosen = possible[std::ranges::find(names, name) - names.begin()];
    blocking.multiply_add = chosen.code;
    blocking.steps_per_word = chosen.steps;
    blocking.on_tiles = !chosen.on_tiles.empty();
  }

  bool fits_tiles(const DotProduct& dot, const DotProduct& in_registers) const {
    return contraction_.row >= 0 && a_.runs_along_k && !is_in_chain_ &&
           mod(common_.k_size, kTileWords * dot.steps) == 0 &&
           (!common_.reads_panels || panel_ % kTileSide == 0) &&
           (!common_.reads_words || in_registers.steps == dot.steps);
  }

  // Both operands lie in words, and the sums stay in memory.
  Plan in_tiles(Plan blocking) const {
    blocking.rows.is_packed = true;
    blocking.columns.is_packed = !blocking.reads_words;
    blocking.panel = blocking.reads_panels ? panel_ : kTileSide;
    blocking.block.rows = kTileSide;
    const std::int64_t words = target_.core_cache_bytes / 2 / kUsualTileColumns / size_of(type_);
    const std::int64_t unit = std::int64_t{kTileWords} * blocking.steps_per_word;
    choose_block_k(blocking, unit, [&] {
      const std::int64_t longest = words * blocking.steps_per_word;
      return share(std::min(range(blocking.k_size).high, longest), 1, unit);
    });
    divide_panels(blocking);
    return blocking;
  }

  void choose_row_packing(Plan& blocking) const {
    Operand read = a_;
    bool must_pack = blocking.steps_per_word > 1 || blocking.steps_per_lane > 1;
    if (blocking.multiply_add == Opcode::dot_bf16) {
      // Two neighbours in a row are a word already.
      read = operand_along(contraction_.row_operand->def->operands[0], contraction_.row);
      must_pack = !is_quick_in_place(read) || !read.runs_along_k || mod(blocking.k_size, 2) != 0;
    }
    const Val row = contraction_.row_operand;
    if (blocking.reads_words && blocking.multiply_add != Opcode::dot_u8i8 &&
        row->is(Opcode::sext)) {
      read = operand_along(row->def->operands[0], contraction_.row);
      must_pack = !is_quick_in_place(read) ||
                  size_of(read.value->element()) * blocking.steps_per_word != 4 ||
                  stage_.pattern.stride(*read.largest_read, stage_.k_loops[0]) != Expr(1);
    }
    blocking.rows.is_packed =
        must_pack || choices_.flag("pack_a", may_pack_, [&] { return !is_quick_in_place(read); });
  }

  // ---- The strategies ----

  // A known number of rows is shared evenly between blocks.
  void choose_block_rows(Plan& blocking, int usual) const {
    const std::int64_t most = std::clamp<std::int64_t>(range(rows_).high, 1, kTallestBlock);
    blocking.block.rows = choices_.number("block_rows", {1, most}, [&]() -> std::int64_t {
      const auto rows = rows_.as_constant();
      if (!rows) return usual;
      const std::int64_t blocks = std::max<std::int64_t>((*rows + usual - 1) / usual, 1);
      return std::max<std::int64_t>((*rows + blocks - 1) / blocks, 1);
    });
  }

  // Up to `edge_rows` last rows get a shorter block of their own, if there may be so few.
  void choose_edge(Plan& blocking, RegisterBlock edge, int edge_rows, bool is_wanted) const {
    const std::int64_t rest = mod(rows_, blocking.block.rows).as_constant().value_or(1);
    const bool is_possible = rest > 0 && rest <= edge_rows && edge.rows <= blocking.block.rows &&
                             !(is_in_chain_ && edge.rows == 1);
    if (!choices_.flag("short_last_block", is_possible, [&] { return is_wanted; })) return;
    blocking.edge_block = edge;
    blocking.edge_rows = edge_rows;
  }

  void choose_block_k(Plan& blocking, std::int64_t unit,
                      const std::function<Expr()>& prefer) const {
    const std::int64_t most =
        share(blocking.k_size.as_constant().value_or(kLargestTile), 1, unit).constant_term();
    const std::int64_t shortest = shortest_part();
    blocking.block_k = choices_.size(
        "block_k", {unit, most + unit, unit},
        [&] {
          const Expr whole = prefer();
          return shortest == 0 || range(whole).high <= shortest ? whole : share(shortest, 1, unit);
        },
        "a block holds whole words and whole runs");
    const Expr blocks = max(ceildiv(blocking.k_size, blocking.block_k), 1);
    blocking.batch = batch_;
    if (blocking.has_one_k_block()) return;
    blocking.blocks_in_part = choose_split(schedule_, choices_, [&]() -> Expr {
      if (shortest == 0) return 0;
      const Expr fewest = ceildiv(shortest, blocking.block_k);
      return blocks.as_constant() ? share(blocks, min(floordiv(blocks, fewest), kMostParts), 1)
                                  : max(floordiv(blocks, kMostParts), fewest);
    });
    if (blocking.blocks_in_part != 0)
      blocking.batch = batch_ * max(ceildiv(blocks, blocking.blocks_in_part), 1);
  }

  // The fewest steps of a part of K, if the results alone make too few tasks; or else 0.
  std::int64_t shortest_part() const {
    const auto results = (batch_ * rows_ * columns_).as_constant();
    const Expr tiles = batch_ * ceildiv(rows_, kSplitTileSide) * ceildiv(columns_, kSplitTileSide);
    if (!results || range(tiles).high > kFewestTasks) return 0;
    const std::int64_t steps =
        std::max(kShortestPart, kPartProducts / std::max<std::int64_t>(*results, 1));
    return range(common_.k_size).high < kFewestParts * steps ? 0 : steps;
  }

  void choose_tile(Plan& blocking, const std::function<Expr()>& prefer_columns,
                   const std::function<Expr(const Expr& columns)>& prefer_rows) const {
    const auto up_to = [](const Expr& size, std::int64_t unit) {
      return Range{unit,
                   share(size.as_constant().value_or(kLargestTile), 1, unit).constant_term() + unit,
                   unit};
    };
    const Expr columns = blocking.tile_columns =
        choices_.size("tile_columns", up_to(columns_, std::max(blocking.panel, 1)), prefer_columns,
                      "a tile holds whole panels");
    if (contraction_.row < 0) return;
    blocking.tile_rows = choices_.size(
        "tile_rows", up_to(rows_, blocking.group_rows()), [&] { return prefer_rows(columns); },
        "a tile holds whole groups of blocks");
  }

  // For each matrix of the batch.
  static Expr parts_of(const Plan& plan, const Expr& tasks) {
    return ceildiv(tasks, max(plan.batch, 1));
  }

  // The expression stays short: a size that the call decides counts as its estimate.
  std::int64_t wanted_tasks(std::int64_t task_products) const {
    if (is_in_chain_) return 1;
    const double products = estimate(Shape{batch_, rows_, columns_, common_.k_size});
    return static_cast<std::int64_t>(std::clamp<double>(
        products / static_cast<double>(task_products), kFewestTasks, kMostTasks));
  }

  Plan in_panels(bool packs) const {
    Plan blocking = common_;
    if (packs || blocking.reads_words) choose_instruction(blocking);
    if (blocking.on_tiles) return in_tiles(blocking);
    choose_row_packing(blocking);
    blocking.columns.is_packed =
        (packs && blocking.steps_per_word > 1) ||
        choices_.flag("pack_b", packs, [&] { return product_cost().should_pack_columns(); });
    const Range widths = Range::powers_of_two(target_.lanes(), 8 * target_.lanes());
    blocking.panel =
        choices_.number("block_columns", blocking.reads_panels ? Range::of({panel_}) : widths,
                        [&] { return panel_; });
    // A panel of one register leaves room for more rows, unless they would evict each other.
    const bool is_tall = blocking.panel * size_of(type_) <= target_.vector_bytes &&
                         (!blocking.rows_share_a_set || blocking.rows.is_packed);
    choose_block_rows(blocking, is_tall ? 2 * kShortBlockRows : kBlockRows);
    // With nothing to pack, the edge also serves a single row. Among many rows, or beside the
    // packing, it saves too little for its code.
    const int edge = packs ? kShortBlockRows : is_in_chain_ ? 2 : 1;
    choose_edge(blocking, {edge}, std::max(edge, 2),
                range(rows_).low < kRowsWithoutEdge && (!packs || rows_.as_constant()));
    blocking.group_blocks =
        choices_.number("group_blocks", {1, contraction_.row < 0 ? 1 : kMostGroupBlocks}, [&] {
          if (blocking.transposes_results) return kGroupBlocks;
          return packs_groups(blocking) ? std::max(target_.lanes() / 2, kGroupBlocks / 2) : 1;
        });
    choose_k_of_panels(blocking);
    divide_panels(blocking);
    choose_epilogue(blocking);
    return blocking;
  }

  static bool packs_groups(const Plan& blocking) {
    return blocking.rows.is_packed && !blocking.rows.runs_along_k;
  }

  void choose_k_of_panels(Plan& blocking) const {
    const int per_word = blocking.steps_per_word;
    std::int64_t words = target_.core_cache_bytes / 2 / kUsualTileColumns / size_of(type_);
    // Each block of a group reads a little of each of its lines, so they must stay near.
    if (packs_groups(blocking))
      words = std::min(words, kRowBlockBytes / blocking.group_rows() / size_of(type_));
    if (const auto k_size = blocking.k_size.as_constant()) {
      const std::int64_t all = (*k_size + per_word - 1) / per_word;
      words = share(all, (all - words / 8 + words - 1) / words, target_.lanes()).constant_term();
    }
    // Whole runs along the last reduced loop pack quickest.
    const std::int64_t steps =
        stage_.pattern.extent(stage_.k_loops.back()).as_constant().value_or(0);
    const std::int64_t run = steps % per_word == 0 ? steps / per_word : 0;
    if (choices_.flag("whole_runs", stage_.k_loops.size() > 1 && run > 0,
                      [&] { return run <= words; }))
      blocking.run = run;
    const std::int64_t unit = std::max<std::int64_t>(blocking.run, 1);
    choose_block_k(blocking, unit * per_word, [&] { return share(words, 1, unit) * per_word; });
    const bool is_small = blocking.k_size.as_constant() && blocking.has_one_k_block() &&
                          per_word == 1 && range(blocking.k_size).high <= kMostUnrolledSteps;
    blocking.has_plain_windows =
        choices_.flag("windows_in_place",
                      blocking.run > 0 && blocking.block.rows > 1 && has_rising_subscripts(a_),
                      [&] { return run >= kShortestPlainRun || is_small; });
    blocking.unrolls_windows =
        choices_.flag("unroll_windows", blocking.has_plain_windows && is_small,
                      [&] { return run < kShortestPlainRun; });
  }

  // Whether the rows and their results are more to move than the columns. Workers that divide the
  // rows then find theirs where they left them in the kernel before.
  bool outweighs_columns() const {
    const auto bytes = [](const Operand& operand) {
      const Access* read = operand.largest_read;
      return read ? estimate(read->tensor()->type.shape) * size_of(read->tensor()->element()) : 0;
    };
    const double results = estimate(Shape{batch_, rows_, columns_}) * size_of(type_);
    return range(rows_).low >= kFewestTileRows &&
           bytes(a_) + results > kColumnsAgainstRows * bytes(b_) && contraction_.row == 0;
  }

  // Tasks first divide the columns into strips, which costs nothing unless the rows have to be
  // packed for each, and then the rows. The panels of a strip take half of the core's cache.
  void divide_panels(Plan& blocking) const {
    const std::int64_t half_cache = target_.core_cache_bytes / 2;
    const std::int64_t panel = blocking.panel;
    const bool packs_rows = blocking.rows.is_packed;
    const std::int64_t fewest_rows =
        blocking.columns.is_packed && !packs_rows ? kFewestTileRows : kFewestTileRows / 2;
    const std::int64_t tasks = wanted_tasks(kTaskProducts);
    blocking.has_rows_first =
        choices_.flag("rows_first", contraction_.row >= 0 && !is_in_chain_,
                      [&] { return !blocking.columns.is_packed && outweighs_columns(); });
    const auto prefer_columns = [&] {
      const std::int64_t column_bytes =
          range(blocking.block_k).high / blocking.steps_per_word * size_of(type_);
      const std::int64_t widest =
          std::clamp(half_cache / column_bytes, panel, kMostTileColumns) / panel * panel;
      // After a short sum it is the results that take the time, and they want long runs.
      const std::int64_t narrowest =
          std::clamp(std::max(packs_groups(blocking) ? 2 * kUsualTileColumns
                              : packs_rows           ? kUsualTileColumns
                                                     : 0,
                              kFewestStripBytes / column_bytes),
                     panel, widest);
      const Expr strips = blocking.has_rows_first
                              ? ceildiv(tasks, max(ceildiv(rows_, fewest_rows), 1))
                              : max(std::min(kWantedStrips, tasks),
                                    ceildiv(tasks, max(ceildiv(rows_, fewest_rows), 1)));
      return part_size(columns_, parts_of(blocking, strips), narrowest,
                       widest + (packs_rows && columns_.as_constant() ? panel : 0), panel);
    };
    // With several blocks of K, the accumulators of all the rows wait in the cache too.
    const bool keeps_accumulators = range(blocking.k_size - blocking.block_k).high > 0;
    const auto tallest = [&](const Expr& columns) {
      // Short blocks of K pack the columns more often, which costs more than far accumulators.
      const std::int64_t room =
          packs_groups(blocking) ? kCachedOperandCaches * half_cache : half_cache;
      return keeps_accumulators ? room / (range(columns).high * size_of(type_)) : kMaxDimension;
    };
    choose_tile(blocking, prefer_columns, [&](const Expr& columns) {
      if (blocking.has_rows_first && rows_.as_constant()) {
        // An even number, as two workers then get the same.
        const Expr tiles = clamp(floordiv(rows_, 2 * fewest_rows), 1, tasks / 2) * 2;
        return min(share(rows_, tiles, blocking.group_rows()),
                   share(std::min(tallest(columns), kLargestTile), 1, blocking.group_rows()));
      }
      return rows_.as_constant() && columns.as_constant() && blocking.batch.as_constant()
                 ? part_size(rows_,
                             ceildiv(parts_of(blocking, tasks), max(ceildiv(columns_, columns), 1)),
                             fewest_rows, std::max(tallest(columns), fewest_rows),
                             blocking.group_rows())
                 : share(fewest_rows, 1, blocking.group_rows());
    });
    if (contraction_.row < 0 || blocking.has_rows_first) return;
    const Expr& rows = blocking.tile_rows;
    const Expr joined = choices_.size("joined", {0, kLargestTile}, [&] {
      return keeps_accumulators ? max(floordiv(tallest(blocking.tile_columns), rows), 1) : 0;
    });
    blocking.most_joined = max(joined == 0 ? floordiv(kMaxDimension, rows) : joined, 1);
  }

  // Each row then has its own copy of the epilogue, which must be harmless to repeat on the last.
  void choose_epilogue(Plan& blocking) const {
    const bool is_possible = contraction_.row >= 0 && schedule_.nests.size() == 1 &&
                             schedule_.nests[0].lane == contraction_.column &&
                             std::ranges::none_of(outputs_, [&](const auto& output) {
                               return schedule_.reads(output.second);
                             });
    blocking.finishes_in_registers = choices_.flag("epilogue_in_registers", is_possible, [&] {
      int work = 0;
      for (const Stage& stage : schedule_.stages)
        work += cost(&stage == &stage_ ? stage.op().regions[0] : stage.op().body());
      if (work > kLightEpilogue) return false;
      // Tiny matrices, whose sizes only the call knows, spend their time on masked stores.
      if (blocking.panel == 0) {
        return (!columns_.as_constant() && !batch_.as_constant()) ||
               (blocking.has_one_k_block() && estimate(blocking.k_size) <= kTinySum);
      }
      if (!blocking.has_one_k_block()) return false;
      // A last panel that is not whole then runs in pieces, which only a short sum can afford. One
      // that padding would make whole loses the most, and needs many columns beside it.
      const bool is_nearly_whole =
          range(mod(columns_, blocking.panel)).low > blocking.panel - target_.lanes();
      const double affordable =
          is_nearly_whole
              ? std::clamp(estimate(columns_) / kColumnsForEachStep, kTinySum, kShortSum)
              : kShortSum;
      return mod(columns_, blocking.panel) == 0 ||
             (blocking.padded_columns(columns_, target_) < blocking.panel &&
              estimate(blocking.k_size) <= affordable);
    });
  }

  // Memory is quickest to deliver one run of addresses after the other. That outweighs sharing the
  // loads of a single row, if it stays in the first-level cache and the columns take many bytes.
  bool waits_for_memory() const {
    const Access* read = b_.largest_read;
    if (!read || rows_ != 1) return false;
    const int size = size_of(read->tensor()->element());
    const double k_size = estimate(common_.k_size);
    return size * target_.lanes() >= kLineBytes / 2 && k_size * size >= kShortestStream &&
           k_size * size_of(type_) <= kRowBlockBytes;
  }

  Plan streaming() const {
    Plan blocking = common_;
    blocking.has_lanes_along_k =
        choices_.flag("vector_along_k", true, [&] { return blocking.columns.runs_along_k; });
    const bool has_pairs = blocking.has_lanes_along_k && may_pack_ && shares_elements_in_pairs();
    if (choices_.flag("pair_steps", has_pairs, [] { return true; })) blocking.steps_per_lane = 2;
    choose_row_packing(blocking);
    // All the rows, unless packing is off and they are many.
    const auto rows = [&](const Expr&) {
      return share(std::min(range(rows_).high, kFewestTileRows), 1, blocking.block.rows);
    };
    if (blocking.has_lanes_along_k) {
      choose_dot_block(blocking);
      choose_tile(blocking, [&] { return columns_of_dots(blocking); }, rows);
      return blocking;
    }
    // Rows that fit one register leave room for many, and a small operand is no stream.
    const bool is_narrow = target_.vector_registers >= 32 &&
                           range(columns_ * size_of(type_)).high <= target_.vector_bytes;
    const bool is_small =
        is_narrow && stage_.k_loops.size() == 1 &&
        range(blocking.k_size).high <=
            kSmallOperandBytes / size_of(type_) / std::max<std::int64_t>(range(columns_).high, 1);
    choose_block_rows(blocking, is_narrow ? kNarrowBlockRows : kShortBlockRows);
    choose_edge(blocking, {1}, is_in_panels() ? 1 : 2, true);
    choose_block_k(blocking, 1, [&] {
      return is_in_panels() || is_small ? max(blocking.k_size, 1) : kStreamedSteps;
    });
    blocking.panel = is_in_panels() ? panel_ : 0;
    const auto columns = [&] {
      if (!is_in_panels())
        return part_size(columns_, parts_of(blocking, kFewestTasks / 2), kShortestRun, kLongestRun,
                         4 * target_.lanes());
      // Nothing is shared between panels, and small tasks divide evenly between threads.
      const auto fitting =
          static_cast<std::int64_t>(kStreamedTaskPoints / estimate(blocking.k_size));
      return min(share(fitting, 1, panel_), share(kMostTileColumns / 4, 1, panel_));
    };
    choose_tile(blocking, columns, rows);
    choose_epilogue(blocking);
    return blocking;
  }

  // Each load of one operand serves several multiply-adds, and the registers are full.
  void choose_dot_block(Plan& blocking) const {
    const int wide = cost(stage_.op().body()) > kLightBody ? 2 : waits_for_memory() ? 1 : 4;
    const bool has_room = target_.vector_registers >= 32 && size_of(type_) == 4;
    choose_block_rows(blocking, has_room ? kBlockRows : kShortBlockRows);
    blocking.block.columns = choices_.number("block_columns", {1, kWidestBlock}, [&] {
      const int registers =
          target_.vector_registers * 3 / 4 / (size_of(type_) / 4) / blocking.steps_per_lane;
      // The operands need theirs too, and with none to spare LLVM spills.
      const int fitting = (target_.vector_registers - 2) / (blocking.block.rows + 1);
      return std::clamp(std::min(registers / blocking.block.rows, fitting), 1, wide);
    });
    choose_edge(blocking, {1, wide}, 2, true);
    choose_block_k(blocking, blocking.steps_per_lane, [&] {
      // A block of rows is read for every few columns, so it has to stay in the first-level cache.
      const std::int64_t steps = kRowBlockBytes / size_of(type_) / blocking.block.rows;
      const auto k_size = blocking.k_size.as_constant();
      return blocking.block.rows > 1 && k_size > steps && stage_.k_loops.size() == 1
                 ? share(*k_size, ceildiv(*k_size, steps), kBlockKUnit)
                 : max(blocking.k_size, 1);
    });
  }

  Expr columns_of_dots(const Plan& blocking) const {
    constexpr int kUnit = 12;  // whole blocks of either shape
    // Each block of rows reads the tile again, so with several it has to stay in the cache.
    const Access* read = b_.largest_read;
    const double column_bytes = estimate(blocking.block_k) *
                                size_of(read ? read->tensor()->element() : type_) /
                                blocking.steps_per_lane;
    const auto fitting =
        range(rows_).high <= blocking.block.rows
            ? kMostTileColumns / 4
            : static_cast<std::int64_t>(target_.core_cache_bytes / 2.0 / column_bytes);
    // Each task packs the rows again.
    const std::int64_t fewest = blocking.rows.is_packed ? 4 * kUnit : kUnit;
    return part_size(columns_, parts_of(blocking, wanted_tasks(kTaskProductsStreamed)), fewest,
                     std::clamp(fitting, fewest, kMostTileColumns), kUnit);
  }

  const ScheduledGroup& schedule_;
  const Buffers& outputs_;
  Choices& choices_;
  const Stage& stage_;
  const Contraction& contraction_;
  const Target& target_;
  bool may_pack_;
  bool is_in_chain_;
  DType type_;
  Expr rows_;
  Expr columns_;
  Expr batch_ = 1;
  int panel_;
  Operand a_;
  Operand b_;
  Plan common_;
};

}  // namespace

// Half of a narrow panel would save too little to repay a second copy of the register block.
int Blocking::padded_columns(const Expr& count, const Target& target) const {
  const int lanes = target.lanes();
  if (!columns.is_packed && !reads_words) return mod(count, lanes) == 0 ? lanes : 1;
  return panel <= 2 * lanes ? panel : lanes;
}

std::vector<Tiling> choose_contraction_tilings(const GroupToLower& group) {
  choose_rows_and_columns(group.schedule, group.options.target, group.choices);
  return Chooser(group.schedule, group.outputs, group.options, group.choices).choose();
}

}  // namespace kiln::cpu
