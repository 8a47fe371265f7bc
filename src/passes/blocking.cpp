#include "passes/blocking.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "passes/body_part.h"
#include "passes/cost.h"
#include "passes/register_block.h"

namespace kiln::passes {
namespace {

using namespace ir;

constexpr std::int64_t kNearStepBytes = 256;
constexpr std::int64_t kCollidingStepBytes = 512;  // its multiples use few sets of a cache
constexpr std::int64_t kCachedFactorCaches = 4;    // so many cores' caches, or the last level
constexpr std::int64_t kPageBytes = 4096;
constexpr std::int64_t kShortestPlainRun = 4;
constexpr std::int64_t kFewestTileRows = 48;  // with fewer, packing a panel again costs too much
constexpr std::int64_t kFewestStripBytes = 32 << 10;
constexpr std::int64_t kRowsWithoutEdge = 384;
constexpr int kGroupBlocks = 8;  // their rows fill whole vectors
constexpr std::int64_t kMostTileColumns = 512;
constexpr std::int64_t kUsualTileColumns = 128;  // their panels set the length of a depth block

// Three tasks for each of 64 cores leave none of them idle for long. A smaller product has fewer,
// each of about so many multiply-adds.
constexpr std::int64_t kMostTasks = 192;
constexpr std::int64_t kFewestTasks = 8;
constexpr std::int64_t kTaskProducts = 1 << 21;
constexpr std::int64_t kTaskProductsStreamed = 1 << 17;

// A worker packs a strip again for each run of its tasks that it is handed. With several strips
// each, two workers hardly notice.
constexpr std::int64_t kWantedStrips = 16;

constexpr double kStreamedTaskPoints = 16384;

constexpr std::int64_t kRowBlockBytes = 24 << 10;
constexpr double kShortestStream = 4096;       // bytes
constexpr std::int64_t kDepthBlockUnit = 256;  // keeps groups of quantized weights whole

// A heavier body needs registers of its own, and gets fewer columns.
constexpr int kLightBody = 12;

// Up to so many rows, streaming beats packing.
constexpr std::int64_t kFewRowsAlongDepth = 18;
constexpr std::int64_t kFewRowsAlongColumns = 12;

// Up to so many rows, a factor that fits a core's cache is quicker to read in place than to pack.
// Wider vectors shorten the products, and so more rows are needed to repay the packing.
constexpr std::int64_t kRowsInPlaceForEachLane = 4;
constexpr std::int64_t kRowsInPlaceUnderMask = 24;

// Streaming along the columns reads so many rows of the factor side by side, in runs this long.
constexpr std::int64_t kStreamedSteps = 8;
constexpr std::int64_t kShortestRun = 256;
constexpr std::int64_t kLongestRun = 2048;

Expr clamp(const Expr& value, const Expr& low, const Expr& high) {
  return min(max(value, low), high);
}

// The size, a multiple of `unit`, of each of `parts` nearly equal parts.
Expr share(const Expr& total, const Expr& parts, std::int64_t unit) {
  return max(ceildiv(ceildiv(total, unit), max(parts, 1)), 1) * unit;
}

// The size of a tile, a multiple of `unit`, for about `parts` of them. Known sizes are evened out;
// for others that would make the expression slow to compile.
Expr part_size(const Expr& total, const Expr& parts, std::int64_t least, std::int64_t most,
               std::int64_t unit) {
  Expr size =
      clamp(ceildiv(ceildiv(total, unit), parts), ceildiv(least, unit), ceildiv(most, unit)) * unit;
  if (!size.as_constant() || !total.as_constant()) return size;
  return share(total, min(ceildiv(total, size), max(floordiv(total, least), ceildiv(total, most))),
               unit);
}

class Chooser {
 public:
  Chooser(const Schedule& schedule, const Options& options)
      : stage_(schedule.stages[0]),
        contraction_(*schedule.contraction),
        target_(options.target),
        may_pack_(options.data_tiling),
        type_(stage_.op().result()->element()),
        rows_(contraction_.row < 0 ? Expr(1) : schedule.shape[contraction_.row]),
        columns_(schedule.shape[contraction_.column]),
        panel_(panel_width(type_, columns_, target_)) {
    for (int d = 0; d < schedule.shared_count(); ++d) {
      if (d != contraction_.row && d != contraction_.column) batch_ = batch_ * schedule.shape[d];
    }
    common_.depth = 1;
    for (const int loop : stage_.depth)
      common_.depth = common_.depth * max(stage_.pattern.extent(loop), 0);
    common_.rows = describe_factor(contraction_.row_factor, contraction_.row);
    common_.columns = describe_factor(contraction_.column_factor, contraction_.column);
    common_.rows.is_packed = may_pack_ && !is_quick_in_place(common_.rows);
    common_.rows_share_a_set = has_rows_whole_pages_apart();
    common_.turns_totals = contraction_.row >= 0 && schedule.nests[0].lane == contraction_.row;
    common_.reads_panels = is_in_panels();
    common_.multiply_add = stage_.op().combiners[0];
    common_.tile.assign(schedule.shared_count(), 1);
  }

  std::vector<Blocking> choose() const {
    if (is_in_panels() && common_.columns.is_plain) return {in_panels(/*packs=*/false)};
    const std::int64_t few =
        common_.columns.runs_along_depth && estimate(common_.depth) >= 4 * target_.lanes()
            ? kFewRowsAlongDepth
        : common_.columns.runs_along_depth ? 0
                                           : kFewRowsAlongColumns;
    if (!may_pack_ || range(rows_).high <= few) return {streaming()};
    if (range(rows_).low > few || few == 0) return {in_panels(/*packs=*/true)};
    std::vector<Blocking> both{streaming(), in_panels(/*packs=*/true)};
    both[1].applies = clamp(rows_ - few, 0, 1);
    both[0].applies = 1 - both[1].applies;
    return both;
  }

 private:
  // ---- The factors ----

  // The read that moves the most memory.
  const Access* largest_read(Val factor) const {
    const std::vector<Access>& reads = stage_.pattern.reads();
    const auto found = std::ranges::find(reads, BodyPart(stage_.op().body(), factor).largest_read(),
                                         &Access::read);
    return found == reads.end() ? nullptr : &*found;
  }

  static Expr last_subscript(const Access& access) { return passes::last_subscript(*access.read); }

  Factor describe_factor(Val value, int dimension) const {
    const Access* read = largest_read(value);
    return {value,
            dimension < 0 || stage_.pattern.is_flattened(stage_.loops[dimension]) ||
                (read && !last_subscript(*read).uses(stage_.op().loops[stage_.loops[dimension]])),
            read, value->is(Opcode::read) && read->unproven.empty() && !read->is_gather()};
  }

  // Whether a register block can read the factor where it lies: it touches few pages, or finds
  // each of its lines in a cache.
  bool is_quick_in_place(const Factor& factor) const {
    if (!factor.is_plain || stage_.depth.size() != 1) return false;
    if (factor.runs_along_depth) return true;
    const auto stride = stage_.pattern.stride(*factor.largest_read, stage_.depth[0]);
    if (!stride) return false;
    const Expr step = *stride * size_of(type_);
    return range(step).high <= kNearStepBytes ||
           (step.as_constant() > 0 && mod(step, kCollidingStepBytes) != 0 &&
            range(step * common_.depth * batch_).high <=
                kCachedFactorCaches * target_.core_cache_bytes);
  }

  bool has_rows_whole_pages_apart() const {
    const Access* read = common_.rows.largest_read;
    if (!read || contraction_.row < 0) return false;
    const auto stride = stage_.pattern.stride(*read, stage_.loops[contraction_.row]);
    return stride && mod(*stride * size_of(read->tensor()->element()), kPageBytes) == 0;
  }

  // Whether the factor is a read whose first and last steps bound the subscripts of all the others.
  bool has_rising_subscripts(const Factor& factor) const {
    const Access* read = factor.largest_read;
    if (!factor.value->is(Opcode::read) || read->is_gather() || range(common_.depth).low < 1)
      return false;
    return std::ranges::all_of(read->unproven, [&](int axis) {
      return std::ranges::all_of(stage_.op().reduced_loops(), [&](Val loop) {
        const Expr& subscript = read->read->indices[axis];
        const auto stride = subscript.stride(loop);
        return stride && stride->as_constant() >= 0 && range(subscript).is_bounded();
      });
    });
  }

  bool is_in_panels() const {
    const Access* read = common_.columns.largest_read;
    return read && !read->is_gather() &&
           last_subscript(*read) ==
               mod(stage_.op().loops[stage_.loops[contraction_.column]], panel_) &&
           !stage_.pattern.stride(*read, stage_.loops[contraction_.column]);
  }

  // Whether the column factor has short rows, one right after the other.
  bool is_like_panels() const {
    const Factor& factor = common_.columns;
    if (!factor.is_plain || mod(columns_, target_.lanes()) != 0 ||
        range(columns_ * size_of(type_)).high > kNearStepBytes)
      return false;
    Expr expected = 1;
    const auto continues = [&](int loop) {
      return stage_.pattern.stride(*factor.largest_read, loop) ==
             std::exchange(expected, expected * stage_.pattern.extent(loop));
    };
    return continues(stage_.loops[contraction_.column]) &&
           std::all_of(stage_.depth.rbegin(), stage_.depth.rend(), continues);
  }

  // Few rows do not repay packing a factor that the caches hold: the smaller it is, the more rows
  // may read it where it lies.
  bool is_read_too_seldom_to_pack() const {
    const Factor& factor = common_.columns;
    const auto bytes = (batch_ * common_.depth * columns_ * size_of(type_)).as_constant();
    if (!factor.is_plain || !bytes || stage_.depth.size() != 1 ||
        stage_.pattern.stride(*factor.largest_read, stage_.loops[contraction_.column]) != Expr(1))
      return false;
    const std::int64_t caches = ceildiv(*bytes, target_.core_cache_bytes).constant_term();
    const std::int64_t rows = range(rows_).high;
    return rows <= kRowsInPlaceForEachLane * target_.lanes() / std::max<std::int64_t>(caches, 1) &&
           (rows <= kRowsInPlaceUnderMask || mod(columns_, target_.lanes()) == 0);
  }

  bool shares_elements_in_pairs() const {
    const Access* read = common_.columns.largest_read;
    return read && mod(common_.depth, 2) == 0 &&
           last_subscript(*read) == floordiv(stage_.op().loops[stage_.depth.back()], 2) &&
           mod(stage_.pattern.extent(stage_.depth.back()), 2) == 0;
  }

  void choose_dot_product(Blocking& blocking) const {
    const auto both = [&](auto is_suitable) {
      return is_suitable(contraction_.row_factor) && is_suitable(contraction_.column_factor);
    };
    const auto widens = [](Opcode code, DType from) {
      return [=](Val factor) {
        return factor->is(code) && factor->def->operands[0]->element() == from;
      };
    };
    const auto fits_i16 = [&](Val factor) {
      return widens(Opcode::sext, i8)(factor) || widens(Opcode::zext, i8)(factor) ||
             widens(Opcode::sext, i16)(factor);
    };
    if (type_ == i32 && both(widens(Opcode::sext, i8)) &&
        (target_.has_dot_i8 || target_.has_dot_u8i8)) {
      blocking.multiply_add = target_.has_dot_i8 ? Opcode::dot_i8 : Opcode::dot_u8i8;
      blocking.steps_per_word = 4;
    } else if (type_ == i32 && both(fits_i16) && target_.has_dot_i16) {
      blocking.multiply_add = Opcode::dot_i16;
      blocking.steps_per_word = 2;
    } else if (type_ == f32 && both(widens(Opcode::fcast, bf16)) && target_.has_dot_bf16) {
      blocking.multiply_add = Opcode::dot_bf16;
      blocking.steps_per_word = 2;
      // Two neighbours in a row are a word already.
      const Factor narrow =
          describe_factor(contraction_.row_factor->def->operands[0], contraction_.row);
      if (is_quick_in_place(narrow) && narrow.runs_along_depth && mod(blocking.depth, 2) == 0)
        blocking.rows.is_packed = false;
    }
  }

  // ---- The strategies ----

  // A known number of rows is shared evenly between blocks, if that leaves no edge.
  void choose_rows(Blocking& blocking, int most, RegisterBlock edge, int edge_rows) const {
    blocking.block.rows = most;
    if (const auto rows = rows_.as_constant()) {
      const std::int64_t blocks = std::max<std::int64_t>((*rows + most - 1) / most, 1);
      blocking.block.rows =
          static_cast<int>(std::max<std::int64_t>((*rows + blocks - 1) / blocks, 1));
      if (*rows % blocking.block.rows == 0 || *rows % blocking.block.rows > edge_rows) return;
    }
    blocking.edge_block = edge;
    blocking.edge_rows = edge_rows;
  }

  void set_tile(Blocking& blocking, const Expr& rows, const Expr& columns) const {
    if (contraction_.row >= 0) blocking.tile[contraction_.row] = rows;
    blocking.tile[contraction_.column] = columns;
  }

  // For each matrix of the batch.
  Expr parts_of(const Expr& tasks) const { return ceildiv(tasks, max(batch_, 1)); }

  // The expression stays short: a size that the call decides counts as its estimate.
  std::int64_t wanted_tasks(std::int64_t task_products) const {
    const double products = estimate(Shape{batch_, rows_, columns_, common_.depth});
    return static_cast<std::int64_t>(std::clamp<double>(
        products / static_cast<double>(task_products), kFewestTasks, kMostTasks));
  }

  Blocking in_panels(bool packs) const {
    Blocking blocking = common_;
    blocking.columns.is_packed = packs && !is_like_panels() && !is_read_too_seldom_to_pack();
    blocking.panel = panel_;
    if (packs) choose_dot_product(blocking);
    // A panel of one register leaves room for more rows, unless they would evict each other.
    const bool is_tall = panel_ * size_of(type_) <= target_.vector_bytes &&
                         (!blocking.rows_share_a_set || blocking.rows.is_packed);
    // With nothing to pack, this also serves a single row.
    const int edge = packs ? kShortBlockRows : 1;
    choose_rows(blocking, is_tall ? 2 * kShortBlockRows : kBlockRows, {edge}, std::max(edge, 2));
    // Among many rows, or beside the packing, a shorter last block saves too little for its code.
    if (range(rows_).low >= kRowsWithoutEdge || (packs && !rows_.as_constant())) {
      blocking.edge_block = {};
      blocking.edge_rows = 0;
    }

    const std::int64_t word = size_of(type_);
    std::int64_t words = target_.core_cache_bytes / 2 / kUsualTileColumns / word;
    if (const auto depth = blocking.depth.as_constant()) {
      const std::int64_t all = (*depth + blocking.steps_per_word - 1) / blocking.steps_per_word;
      words = share(all, (all - words / 8 + words - 1) / words, target_.lanes()).constant_term();
    }
    // Whole runs along the last reduced loop pack quickest.
    const std::int64_t steps = stage_.pattern.extent(stage_.depth.back()).as_constant().value_or(0);
    const std::int64_t run =
        steps % blocking.steps_per_word == 0 ? steps / blocking.steps_per_word : 0;
    if (stage_.depth.size() > 1 && run > 0 && run <= words) {
      blocking.run = run;
      blocking.has_plain_windows = run >= kShortestPlainRun && blocking.block.rows > 1 &&
                                   has_rising_subscripts(blocking.rows);
      words = share(words, 1, run).constant_term();
    }
    blocking.depth_block = words * blocking.steps_per_word;

    if (blocking.turns_totals || (blocking.rows.is_packed && !blocking.rows.runs_along_depth))
      blocking.group_blocks = kGroupBlocks;
    divide_panels(blocking, words * word);
    return blocking;
  }

  // Tasks first divide the columns into strips, which costs nothing unless the rows have to be
  // packed for each, and then the rows. The panels of a strip take half of the core's cache.
  void divide_panels(Blocking& blocking, std::int64_t column_bytes) const {
    const std::int64_t half_cache = target_.core_cache_bytes / 2;
    const std::int64_t widest =
        std::clamp<std::int64_t>(half_cache / column_bytes, panel_, kMostTileColumns) / panel_ *
        panel_;
    const bool packs_rows = blocking.rows.is_packed;
    // After a short sum it is the results that take the time, and they want long runs.
    const std::int64_t narrowest =
        std::clamp<std::int64_t>(std::max<std::int64_t>(packs_rows ? kUsualTileColumns : 0,
                                                        kFewestStripBytes / column_bytes),
                                 panel_, widest);
    const std::int64_t fewest_rows =
        blocking.columns.is_packed && !packs_rows ? kFewestTileRows : kFewestTileRows / 2;
    const std::int64_t tasks = wanted_tasks(kTaskProducts);
    const Expr strips =
        max(std::min(kWantedStrips, tasks), ceildiv(tasks, max(ceildiv(rows_, fewest_rows), 1)));
    Expr columns = part_size(columns_, parts_of(strips), narrowest,
                             widest + (packs_rows && columns_.as_constant() ? panel_ : 0), panel_);

    // With several blocks of the depth, the totals of all the rows wait in the cache too.
    const bool keeps_totals = range(blocking.depth - blocking.depth_block).high > 0;
    const std::int64_t tallest =
        keeps_totals ? half_cache / (range(columns).high * size_of(type_)) : kMaxDimension;
    const Expr rows =
        rows_.as_constant() && columns.as_constant() && batch_.as_constant()
            ? part_size(rows_, ceildiv(parts_of(tasks), max(ceildiv(columns_, columns), 1)),
                        fewest_rows, std::max(tallest, fewest_rows), blocking.group_rows())
            : share(fewest_rows, 1, blocking.group_rows());
    set_tile(blocking, rows, columns);
    blocking.most_joined = max(floordiv(tallest, rows), 1);
  }

  // Memory is quickest to deliver one run of addresses after the other. That outweighs sharing the
  // loads of a single row, if it stays in the first-level cache and the columns take many bytes.
  bool waits_for_memory() const {
    const Access* read = common_.columns.largest_read;
    if (!read || rows_ != 1) return false;
    const int size = size_of(read->tensor()->element());
    const double depth = estimate(common_.depth);
    return size * target_.lanes() >= kLineBytes / 2 && depth * size >= kShortestStream &&
           depth * size_of(type_) <= kRowBlockBytes;
  }

  Blocking streaming() const {
    Blocking blocking = common_;
    blocking.has_lanes_along_depth = blocking.columns.runs_along_depth;
    Expr columns;
    if (blocking.has_lanes_along_depth) {
      // Each load of one factor then serves several multiply-adds, and the registers are full.
      const int wide = cost(stage_.op().body()) > kLightBody ? 2 : waits_for_memory() ? 1 : 4;
      const bool has_room = target_.vector_registers >= 32 && size_of(type_) == 4;
      choose_rows(blocking, has_room ? kBlockRows : kShortBlockRows, {1, wide}, 2);
      if (may_pack_ && shares_elements_in_pairs()) {
        blocking.steps_per_lane = 2;
        blocking.rows.is_packed = true;
      }
      const int registers =
          target_.vector_registers * 3 / 4 / (size_of(type_) / 4) / blocking.steps_per_lane;
      blocking.block.columns = std::clamp(registers / blocking.block.rows, 1, wide);
      blocking.depth_block = max(blocking.depth, 1);
      // A block of rows is read for every few columns, so it has to stay in the first-level cache.
      const std::int64_t steps = kRowBlockBytes / size_of(type_) / blocking.block.rows;
      if (const auto depth = blocking.depth.as_constant();
          blocking.block.rows > 1 && depth > steps && stage_.depth.size() == 1)
        blocking.depth_block = share(*depth, ceildiv(*depth, steps), kDepthBlockUnit);
      constexpr int kUnit = 12;  // whole blocks of either shape
      // Each block of rows reads the tile again, so with several it has to stay in the cache.
      const Access* read = blocking.columns.largest_read;
      const double column_bytes = estimate(blocking.depth_block) *
                                  size_of(read ? read->tensor()->element() : type_) /
                                  blocking.steps_per_lane;
      const auto fitting =
          range(rows_).high <= blocking.block.rows
              ? kMostTileColumns / 4
              : static_cast<std::int64_t>(target_.core_cache_bytes / 2.0 / column_bytes);
      // Each task packs the rows again.
      const std::int64_t fewest = blocking.rows.is_packed ? 4 * kUnit : kUnit;
      columns = part_size(columns_, parts_of(wanted_tasks(kTaskProductsStreamed)), fewest,
                          std::clamp(fitting, fewest, kMostTileColumns), kUnit);
    } else if (is_in_panels()) {
      choose_rows(blocking, kShortBlockRows, {1}, 1);
      blocking.depth_block = max(blocking.depth, 1);
      blocking.panel = panel_;
      // Nothing is shared between panels, and small tasks divide evenly between threads.
      columns = share(static_cast<std::int64_t>(kStreamedTaskPoints / estimate(blocking.depth)), 1,
                      panel_);
      columns = min(columns, share(kMostTileColumns / 4, 1, panel_));
    } else {
      choose_rows(blocking, kShortBlockRows, {1}, 2);
      blocking.depth_block = kStreamedSteps;
      columns = part_size(columns_, parts_of(kFewestTasks / 2), kShortestRun, kLongestRun,
                          4 * target_.lanes());
    }
    // All the rows, unless packing is off and they are many.
    set_tile(blocking, share(std::min(range(rows_).high, kFewestTileRows), 1, blocking.block.rows),
             columns);
    return blocking;
  }

  const Stage& stage_;
  const Contraction& contraction_;
  const Target& target_;
  bool may_pack_;
  DType type_;
  Expr rows_;
  Expr columns_;
  Expr batch_ = 1;
  int panel_;
  Blocking common_;
};

}  // namespace

std::string Blocking::describe(const Schedule& schedule) const {
  const std::string shape =
      has_lanes_along_depth ? fmt::format("streams {}x{} dot products", block.rows, block.columns)
      : panel == 0          ? fmt::format("streams {} rows", block.rows)
                            : fmt::format("{}x{} blocks of {} panels", block.rows, panel,
                                          columns.is_packed ? "packed" : "ready");
  return fmt::format("{}; {}{}; tile {}", schedule.describe_nests(), shape,
                     steps_per_word > 1 ? fmt::format(" by {}", name_of(multiply_add)) : "",
                     describe_sizes(tile));
}

std::vector<Blocking> choose_blockings(const Schedule& schedule, const Options& options) {
  return Chooser(schedule, options).choose();
}

}  // namespace kiln::passes
