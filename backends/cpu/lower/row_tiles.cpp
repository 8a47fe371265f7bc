// Lowers tiles that share their rows, as the queries, scores and accumulators of an attention do.
// Each lives in scratch memory, and takes the place of one that it is the last to read.
//
// Many rows lie in panels, with the lanes along the rows. A reduction of each row then needs no sum
// across lanes, and a `contract` is the register block of a matrix product. Its second operand is
// computed into scratch memory once, for all the panels.
//
// Few rows lie one after the other. The second operand of a `contract` then streams past once, for
// all the rows together, with the lanes along whichever way it lies in memory.

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "analysis/body_part.h"
#include "cpu/choose/attention_blocking.h"
#include "cpu/choose/constants.h"
#include "cpu/lower/tile_kernel.h"
#include "cpu/lower/tile_storage.h"
#include "ir/bounds.h"
#include "passes/kernel/math/formulas.h"
#include "passes/tile/attributes.h"

namespace kiln::cpu {
namespace {

using namespace ir;

class RowTiles : public TileKernel {
 public:
  RowTiles(Builder& builder, Rewriter& outer, const Op& kernel, const Target& target)
      : TileKernel(builder, outer, kernel, target),
        blocking_(passes::from_attributes<AttentionBlocking>(kernel)),
        width_(blocking_.is_streamed ? 0 : blocking_.block_rows),
        uses_(kernel) {
    streams_ = blocking_.streams;
  }

 private:
  // Where a tile lies: in panels of `width` rows or, if that is 0, by its strides.
  struct Place {
    Val buffer = nullptr;
    int width = 0;
    Shape strides = {};
    Expr first_row = 0;
    Val words = nullptr;  // the same for `dot_bf16`, where it is not `buffer`

    Expr offset(const Shape& at) const {
      const Expr row = first_row + at[0];
      const Expr own = at.size() > 1 ? at[1] * strides[1] : 0;
      return own +
             (width == 0 ? row * strides[0] : floordiv(row, width) * strides[0] + mod(row, width));
    }
  };

  Vals rewrite(const Op& op) override {
    switch (op.code) {
      case Opcode::read: return {read(op.operands[0], map(op.indices))};
      case Opcode::generic:
      case Opcode::reduce: return nest(op);
      case Opcode::contract: contract(op); return op.results;
      case Opcode::slice:
        places_[op.result()] = from_row(op.operands[0], op.indices[0]);
        return op.results;
      case Opcode::insert:
        move(op.operands[1], from_row(op.operands[0], op.indices[0]));
        places_[op.result()] = place_of(op.operands[0]);
        return op.results;
      case Opcode::exp:
        if (!gives_weights_) return copy(op);
        return {passes::math::exp_of_non_positive({{b, target_}, map(op.operands[0])}).value()};
      default:
        return op.results.empty() || !op.result()->type.is_tensor ? TileKernel::rewrite(op)
                                                                  : carry(op);
    }
  }

  // ---- Places ----

  Expr room_for(const Expr& extent) const {
    const std::optional<Expr> most = capacity(extent);
    if (!most) refuse("an extent has no bound");
    return max(*most, 0);
  }

  // Panels are transposed in words, so they hold nothing narrower.
  Place allocate(Val tile, int width) {
    const Shape& shape = tile->type.shape;
    if (shape.size() > 2) refuse("a tile has more than two axes");
    const DType type = size_of(tile->element()) < 4 ? i32 : tile->element();
    const Expr rows = room_for(shape[0]);
    if (shape.size() == 1) return {b.alloc(type, {rows}, tile->name), 0, {1}};
    const Expr columns = room_for(shape[1]);
    if (width == 0)
      return {
          b.alloc(type, {rows, columns + kRowPadding}, tile->name), 0, {columns + kRowPadding, 1}};
    return {b.alloc(type, {ceildiv(rows, width), columns, width}, tile->name),
            width,
            {columns * width, width}};
  }

  const Place& place_of(Val tile) const {
    if (!places_.contains(tile)) refuse("an operand of a contract has another use");
    return places_.at(tile);
  }

  Place from_row(Val tile, const Expr& row) {
    Place place = place_of(tile);
    place.first_row = place.first_row + map(row);
    return place;
  }

  // `op` computes its result by `nest`.
  const Place& place_result(const Op& op, const Op& nest) {
    const Val old = uses_.overwritten_by(op, nest);
    return places_[op.result()] = old ? place_of(old) : allocate(op.result(), width_);
  }

  Val read(Val tile, const Shape& at) {
    if (at.empty() || map(tile) != tile) return map(tile);
    if (!places_.contains(tile)) return element(*tile->def, at);
    const Val word = b.load(places_[tile].buffer, places_[tile].offset(at));
    const DType type = tile->element();
    if (word->element() == type) return word;
    return b.convert(Opcode::bitcast, b.convert(Opcode::itrunc, word, bits_type(type)), type);
  }

  void store(const Place& place, const Shape& at, Val value) {
    if (value->element() != place.buffer->element())
      value = b.convert(Opcode::zext,
                        b.convert(Opcode::bitcast, value, bits_type(value->element())), i32);
    b.store(place.buffer, value, place.offset(at));
  }

  void move(Val tile, const Place& to) {
    const Place from = place_of(tile);
    if (from.buffer == to.buffer && from.first_row == to.first_row) return;
    const Shape shape = map(tile->type.shape);
    for_each_row(shape[0], width_ > 0, [&](const Expr& row) {
      if (shape.size() == 1) return store(to, {row}, read(tile, {row}));
      loop(width_ == 0, shape[1],
           [&](const Expr& column) { store(to, {row, column}, read(tile, {row, column})); });
    });
  }

  // A tile that a `for` or an `if` carries stays where its first value is.
  Vals carry(const Op& op) {
    const bool is_loop = op.code == Opcode::for_loop;
    const Vals first(op.operands.begin() + (is_loop ? 0 : 1), op.operands.end());
    for (std::size_t k = 0; k < first.size(); ++k) {
      places_[op.results[k]] = place_of(first[k]);
      if (is_loop) places_[op.body().args[k]] = place_of(first[k]);
    }
    const auto body = [&] {
      inline_region(op.body());
      for (std::size_t k = 0; k < first.size(); ++k) move(op.body().yields[k], place_of(first[k]));
      return Vals{};
    };
    if (!is_loop) {
      when(b, map(op.operands[0]), body);
      return op.results;
    }
    b.for_loop(map(op.loops[0]->begin), map(op.loops[0]->end), op.step, {},
               [&](Val index, std::span<const Val>) {
                 bind(op.loops[0], index);
                 return body();
               });
    return op.results;
  }

  // ---- Loop nests ----

  void for_each_panel(const Expr& rows, const std::function<void(const Expr&, const Expr&)>& body) {
    if (range(rows).high <= width_) return body(0, rows);
    repeat(b, ceildiv(rows, width_),
           [&](const Expr& panel) { body(panel * width_, piece_of(b, rows, panel, width_)); });
  }

  void for_each_row(const Expr& rows, bool in_panels, const LoopBody& body) {
    if (!in_panels) return repeat(b, rows, body);
    for_each_panel(rows, [&](const Expr& first, const Expr& count) {
      loop(!blocking_.is_scalar, count, [&](const Expr& lane) { body(first + lane); });
    });
  }

  // Whether `generic` is a matrix that comes from memory, in which it lies by rows.
  static bool is_loaded(const Op& generic) {
    return generic.rank == 2 && analysis::reads_of(generic).empty() &&
           std::ranges::count(generic.body().ops, Opcode::load, &Op::code) > 0;
  }

  Vals nest(const Op& op) {
    if (op.loops.empty() || op.loops.size() > 2 || op.results.size() > 1)
      refuse("a nest must have one or two loops, and at most one result");
    if (op.results.empty()) return store_rows(op), Vals();
    const Val tile = op.result();
    if (op.rank == 0) {
      if (op.loops.size() > 1) refuse("a sum of a matrix must go row by row");
      return loop(true, map(op.loops[0]->end), op.combiners, inline_region(op.regions[0]),
                  [&](const Expr& row) { return Vals{element(op, {row})}; });
    }
    const bool is_generic = op.code == Opcode::generic;
    if (places_.contains(tile) || (is_generic && uses_.contract_of(tile, 2))) return op.results;
    if (const Op* product = is_generic ? uses_.contract_of(tile, 1) : nullptr) {
      if (width_ > 0) pack(op, *product);
      return op.results;
    }
    if (width_ > 0 && is_loaded(op)) {
      transpose_into_panels(op);
    } else {
      std::vector<const Op*> fused{&op};
      if (const Op* reduction = uses_.reduction_after(op); reduction && reduction->rank == 1)
        fused.push_back(reduction);
      for (const Op* member : fused) place_result(*member, *member);
      for_each_row(map(op.loops[0]->end), width_ > 0, [&](const Expr& row) {
        write_row(fused, row, width_ == 0 && !blocking_.is_scalar);
      });
    }
    if (const Op* product = uses_.contract_of(tile, 0); product && is_paired(*product))
      pair_rows(tile, *product);
    return op.results;
  }

  // One row of `nests`, of which only the last may reduce. What the row alone decides comes first.
  void write_row(const std::vector<const Op*>& nests, const Expr& row, bool is_vector) {
    const Op& last = *nests.back();
    const auto run = [&](const Op& op, const Region& part) {
      gives_weights_ = passes::has_attribute(op, passes::kSoftmaxWeights);
      Vals yields = inline_region(part);
      gives_weights_ = false;
      return yields;
    };
    std::vector<Region> parts;
    for (const Op* op : nests) {
      bind_index(op->loops[0], row);
      const auto varying = with_dependents({op->loops.back()}, op->body());
      Region fixed;
      Region& part = parts.emplace_back(Region{.yields = op->body().yields});
      for (const Op* inner : op->body().ops)
        (inner->results.empty() || varying.contains(inner->result()) ? part : fixed)
            .ops.push_back(inner);
      run(*op, fixed);
    }
    const auto point = [&](const Shape& at) {
      Vals yields;
      for (std::size_t k = 0; k < nests.size(); ++k) {
        const Op& op = *nests[k];
        enter(op, at);
        yields = run(op, parts[k]);
        if (op.code != Opcode::generic || yields.empty()) continue;
        store(place_of(op.result()), at, yields[0]);
        bind(op.result(), std::exchange(yields, {})[0]);
      }
      return yields;
    };
    if (last.loops.size() == 1) return void(point({row}));
    const Vals initial = last.code == Opcode::reduce ? inline_region(last.regions[0]) : Vals();
    const Vals reduced = loop(is_vector, map(last.loops[1]->end), last.combiners, initial,
                              [&](const Expr& column) { return point({row, column}); });
    if (!reduced.empty()) store(place_of(last.result()), {row}, reduced[0]);
    bind(nests[0]->results, nests[0]->results);
  }

  void transpose_into_panels(const Op& op) {
    const Val tile = op.result();
    const Shape shape = map(tile->type.shape);
    const Place panels = allocate(tile, width_);
    const Place rows = rows_of_panel(tile, panels);
    for_each_panel(shape[0], [&](const Expr& first, const Expr& count) {
      places_[tile] = rows;
      places_[tile].first_row = -first;
      repeat(b, count,
             [&](const Expr& row) { write_row({&op}, first + row, !blocking_.is_scalar); });
      transpose(b, panels.buffer, panels.offset({first, 0}), width_, rows.buffer, 0,
                rows.strides[0], shape[1], count);
    });
    places_[tile] = panels;
  }

  Place rows_of_panel(Val tile, const Place& panels) {
    const Expr stride = room_for(tile->type.shape[1]) + kRowPadding;
    return {b.alloc(panels.buffer->element(), {width_, stride}, "rows"), 0, {stride, 1}};
  }

  // Results lie by rows in memory, so the panels that they come from are transposed first.
  void store_rows(const Op& op) {
    const auto in_panels = places_;
    for (const Op* read : analysis::reads_of(op)) {
      const Val tile = read->operands[0];
      if (!places_.contains(tile) || places_[tile].width == 0) continue;
      const Shape shape = map(tile->type.shape);
      if (range(shape[0]).high > width_) refuse("it stores more than a panel at once");
      const Place panel = places_[tile];
      const Place& rows = places_[tile] = rows_of_panel(tile, panel);
      transpose(b, rows.buffer, 0, rows.strides[0], panel.buffer, panel.offset({0, 0}), width_,
                shape[0], shape[1]);
    }
    repeat(b, map(op.loops[0]->end),
           [&](const Expr& row) { write_row({&op}, row, !blocking_.has_scalar_epilogue); });
    places_ = in_panels;
  }

  // ---- Operands of a contract. The second has the keys as its first axis. ----

  const AttentionBlocking::Product& blocking_of(const Op& product) const {
    return product.is_transposed ? blocking_.scores : blocking_.values;
  }

  bool is_paired(const Op& product) const { return width_ > 0 && blocking_of(product).is_paired; }

  Expr words_of(const Op& product) {
    const Expr steps = map(product.operands[0]->type.shape[1]);
    return is_paired(product) ? b.named(ceildiv(steps, 2)) : steps;
  }

  // The upper halves of the floats at a step and half of the steps later, as `dot_bf16` takes them.
  Val pair(const Expr& steps, const Expr& word, std::int64_t rounding,
           const std::function<Val(const Expr&)>& operand) {
    const auto bits = [&](Val number) {
      return b.scalar(Opcode::add,
                      {b.convert(Opcode::bitcast, number, i32), b.integer(i32, rounding)});
    };
    const Expr later = word + b.named(ceildiv(steps, 2));
    const Val low = operand(word);
    const Val high = mod(steps, 2) == 0
                         ? operand(later)
                         : b.select(b.scalar(Opcode::slt, {b.index(later), b.index(steps)}),
                                    operand(min(later, steps - 1)), b.real(f32, 0));
    const Val lower = b.scalar(Opcode::lshr, {bits(low), b.integer(i32, 16)});
    const Val upper = b.scalar(Opcode::bit_and, {bits(high), b.integer(i32, -65536)});
    return b.convert(Opcode::bitcast, b.scalar(Opcode::bit_or, {lower, upper}), f32);
  }

  // Rounding may lose a NaN among the weights, but their sum keeps it.
  void pair_rows(Val tile, const Op& product) {
    const Shape shape = map(tile->type.shape);
    Place words = place_of(tile);
    if (!uses_.ends_at(tile, product)) words = allocate(tile, width_);
    for_each_row(shape[0], true, [&](const Expr& row) {
      repeat(b, b.named(ceildiv(shape[1], 2)), [&](const Expr& word) {
        store(words, {row, word}, pair(shape[1], word, 0x8000, [&](const Expr& step) {
                return read(tile, {row, step});
              }));
      });
    });
    places_[tile].words = words.buffer;
  }

  // It keeps the order that its source has.
  void pack(const Op& op, const Op& product) {
    const Shape steps = map(op.result()->type.shape);
    const int along = product.is_transposed ? 1 : 0;
    const int inner = blocking_of(product).runs_along_keys ? 0 : 1;
    Shape shape = steps;
    if (is_paired(product)) shape[along] = b.named(ceildiv(steps[along], 2));
    Place place{.strides = Shape(2, 1)};
    place.strides[1 - inner] = room_for(op.loops[inner]->end) + kRowPadding;
    place.buffer =
        b.alloc(op.result()->element(),
                {room_for(op.loops[1 - inner]->end), place.strides[1 - inner]}, op.result()->name);
    Shape at(2);
    const auto operand = [&](const Expr& step) {
      Shape own = at;
      own[along] = step;
      return element(op, own);
    };
    repeat(b, shape[1 - inner], [&](const Expr& outer) {
      loop(!blocking_.is_scalar, shape[inner], [&](const Expr& index) {
        at[1 - inner] = outer;
        at[inner] = index;
        store(place, at,
              is_paired(product) ? pair(steps[along], at[along], 0, operand) : element(op, at));
      });
    });
    places_[op.result()] = std::move(place);
    if (inner == 1) packed_.push_back(&op);
  }

  // The panels take turns to ask for the next block of what was packed, a few keys at a time.
  void prefetch_next_block(const Expr& panel, const Expr& first) {
    const Expr key = blocking_.block_keys + first + b.named(min(panel, kBlockRows - 1));
    for (const Op* op : packed_) {
      const Op* load = prefetched_load(*op);
      if (!load) continue;
      const int line = kLineBytes / size_of(load->result()->element());
      repeat(b, ceildiv(map(op->loops[1]->end), line),
             [&](const Expr& index) { prefetch(*op, {key, index * line}); });
    }
  }

  // ---- Register blocks ----

  // Calls `body` with each block of `size` indices. The last block may repeat one.
  void for_each_block(const Expr& count, std::int64_t size,
                      const std::function<void(const Shape&)>& body) {
    const bool is_exact = count.as_constant() || mod(count, size) == 0;
    const auto block = [&](const Expr& first, std::int64_t length) {
      Shape indices{first};
      for (int k = 1; k < length; ++k)
        indices.push_back(is_exact ? first + k : b.named(min(first + k, count - 1)));
      body(indices);
    };
    repeat(b, (is_exact ? floordiv : ceildiv)(count, size),
           [&](const Expr& index) { block(index * size, size); });
    if (const std::int64_t rest = count.as_constant().value_or(0) % size; rest > 0)
      block(count - rest, rest);
  }

  // So many keys in a row share what `tile` looks up for them.
  static std::int64_t keys_in_page(const Op& tile) {
    for (const Op* load : tile.body().ops) {
      if (load->code != Opcode::load || is_float(load->result()->element())) continue;
      for (const Term& term : load->indices[0].terms()) {
        const Atom& atom = term.factors[0];
        if (atom.kind == Atom::Kind::floordiv && atom.lhs().uses(tile.loops[0]))
          return atom.rhs().as_constant().value_or(1);
      }
    }
    return 1;
  }

  void write_block(const Op& op, const Shape& rows, const Shape& columns, bool is_along_k) {
    const Place& first = place_of(op.operands[0]);
    const Val second = op.operands[1];
    const Opcode code = is_paired(op) ? Opcode::dot_bf16 : op.combiners[0];
    const auto operands = [&](const Expr& step) {
      Vals xs;
      for (const Expr& row : rows)
        xs.push_back(b.load(is_paired(op) ? first.words : first.buffer, first.offset({row, step})));
      BlockOperands pairs;
      for (const Expr& column : columns) {
        const Shape at = op.is_transposed ? Shape{column, step} : Shape{step, column};
        const Val y = read(second, at);
        // Each block asks for what the next will read, so that memory never stands idle.
        if (!places_.contains(second))
          prefetch(*second->def, {at[0] + blocking_.block_keys, at[1]});
        for (const Val x : xs) pairs.emplace_back(y, x);
      }
      return pairs;
    };
    const auto products = [&](const Expr& step) {
      Vals all;
      for (const auto& [x, y] : operands(step)) all.push_back(b.scalar(Opcode::mul, {x, y}));
      return all;
    };
    const auto for_each_sum = [&](const std::function<void(const Shape&, std::size_t)>& visit) {
      for (std::size_t k = 0; k < rows.size() * columns.size(); ++k)
        visit({rows[k % rows.size()], columns[k / rows.size()]}, k);
    };

    // Sums that are not a constant come in last, so that the products need not wait for them.
    const Val start = op.operands[2];
    const auto known =
        places_.contains(start) ? std::nullopt : start->def->body().yields[0]->as_constant();
    Vals sums(rows.size() * columns.size(),
              b.constant(known.value_or(Scalar{start->element(), 0})));
    const Expr steps = words_of(op);
    const std::int64_t page =
        places_.contains(second) || op.is_transposed ? 1 : keys_in_page(*second->def);
    if (is_along_k) {
      sums = loop(!blocking_.is_scalar, steps, std::vector(sums.size(), code), sums, products);
    } else if (page > 1 && mod(steps, page) == 0) {
      sums = b.for_loop(
          0, floordiv(steps, page), 1, sums, [&](Val outer, std::span<const Val> before) {
            return add_products(
                b, code, {before.begin(), before.end()}, 0, page,
                [&](const Expr& inner) { return operands(Expr(outer) * page + inner); });
          });
    } else {
      sums = add_products(b, code, sums, 0, steps, operands);
    }
    for_each_sum([&](const Shape& at, std::size_t k) {
      if (!known) sums[k] = passes::combine(b, op.combiners[0], {&sums[k], 1}, read(start, at))[0];
    });
    for_each_sum(
        [&](const Shape& at, std::size_t k) { store(place_of(op.result()), at, sums[k]); });
  }

  void contract(const Op& op) {
    if (!op.operands[1]->is(Opcode::generic) || !op.operands[2]->is(Opcode::generic))
      refuse("the last two operands of a contract must be generics");
    place_result(op, *op.operands[2]->def);
    const Shape shape = map(op.result()->type.shape);
    if (width_ > 0) {
      const Expr panel = floordiv(place_of(op.operands[0]).first_row, width_);
      return for_each_block(shape[1], kBlockRows, [&](const Shape& columns) {
        if (op.is_transposed) prefetch_next_block(panel, columns[0]);
        for_each_row(shape[0], true,
                     [&](const Expr& row) { write_block(op, {row}, columns, false); });
      });
    }
    const bool is_along_k = blocking_of(op).runs_along_keys != op.is_transposed || shape[1] == 1;
    for_each_block(shape[0], blocking_.block_rows, [&](const Shape& rows) {
      if (!is_along_k) {
        return loop(!blocking_.is_scalar, shape[1],
                    [&](const Expr& column) { write_block(op, rows, {column}, false); });
      }
      const int side = std::clamp(kStreamedDots / blocking_.block_rows, 1, kStreamedDots / 2);
      for_each_block(shape[1], side,
                     [&](const Shape& columns) { write_block(op, rows, columns, true); });
    });
  }

  const AttentionBlocking blocking_;
  const int width_;  // of a panel; 0 if there are none
  const TileUses uses_;
  std::unordered_map<Val, Place> places_;  // a generic that has none is computed where it is read
  std::vector<const Op*> packed_;          // those that lie by keys
  bool gives_weights_ = false;
};

}  // namespace

void lower_row_tiles(Builder& b, Rewriter& outer, const Op& kernel, const Target& target) {
  RowTiles(b, outer, kernel, target).write();
}

}  // namespace kiln::cpu
