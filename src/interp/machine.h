// Runs a function of any level. What a scalar is, is up to the domain: plain bits for the
// interpreter, and the set of permitted values for the oracle. A domain has:
//
//   Cell                  one scalar
//   literal, bits         a cell from a known scalar, and the bits of a known integer
//   compute, multiply     a scalar op, and one product of a `contract` or an `mma`
//   outside               what a read gives that is out of range
//   get, set, bytes       cells in a buffer that the machine allocates
//   Total                 a reduction in progress
//   attend                one element of an attention, from its scores and values
//   kHasDoubt             whether an integer can be unknown; if so, is_known, steer and may_fail
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "interp/buffer.h"
#include "interp/flow.h"
#include "interp/stray_indices.h"
#include "interp/symbols.h"
#include "interp/workgroup.h"
#include "ir/blob.h"
#include "ir/combiner.h"
#include "ir/packing.h"
#include "ir/places.h"
#include "ir/print.h"
#include "ir/running_total.h"

namespace kiln::interp::machine {

using namespace ir;

template <typename Domain>
class Machine {
 public:
  using Cell = typename Domain::Cell;
  using Total = typename Domain::Total;
  using Cells = Domain;

  Machine(const Function& function, Domain& domain)
      : function_(function), domain_(domain), homes_(function.arena->next_id) {}

  // A result may be a view of an argument.
  std::vector<Buffer> run(std::span<const Array> arguments) {
    for (const auto& [symbol, size] : bind_symbols(function_, arguments)) {
      make_home(symbol);
      *lanes_of(symbol) = integer_cell(size);
    }
    make_homes();
    for (std::size_t i = 0; i < arguments.size(); ++i)
      buffer(function_.parameters[i]) = Buffer::view(arguments[i]);
    for (const Alias& alias : function_.aliases)
      buffer(alias.parameter) = copy_of(buffer(alias.parameter), function_.location);
    allocate_buffers(function_.body);
    run_and_release(function_.body);
    strays_.raise();
    if constexpr (Domain::kHasDoubt) {
      if (strays_.is_in_doubt()) domain_.may_fail();
    }

    std::vector<Buffer> results;
    for (const Val result : function_.body.yields) results.push_back(buffer(result));
    return results;
  }

 private:
  friend class Flow<Machine>;
  friend class Workgroup<Machine>;
  friend class Producer<Machine>;

  // ---- Values ----

  void make_home(Val value) {
    homes_[value->id] = value->type.is_tensor ? buffers_.size() : next_register_;
    if (value->type.is_tensor) return void(buffers_.emplace_back());
    next_register_ += value->type.lanes;
    bank_size_ = std::max(bank_size_, next_register_);
    registers_.resize(bank_size_);
  }

  // No scalar outlives the op of the function that holds it, so those ops share their registers.
  void make_homes() {
    for (const Val parameter : function_.parameters) make_home(parameter);
    walk(function_.body, [&](const Op& op) {
      for (const Val symbol : op.symbols) make_home(symbol);
    });
    const std::size_t symbols = next_register_;
    for (const Op* outer : function_.body.ops) {
      next_register_ = symbols;
      walk({.ops = {outer}}, [&](const Op& op) {
        for (const Val loop : op.loops) make_home(loop);
        for (const Val result : op.results) make_home(result);
        for (const Region& region : op.regions) {
          for (const Val arg : region.args) make_home(arg);
        }
      });
    }
  }

  Buffer& buffer(Val tensor) { return buffers_[homes_[tensor->id]]; }
  Cell* lanes_of(Val value) { return &registers_[bank_ + homes_[value->id]]; }
  static Cell integer_cell(std::int64_t value) {
    return Domain::literal(Scalar::integer(i64, value));
  }
  static Cell zero(const Op& op) { return Domain::literal({op.result()->element(), 0}); }

  std::int64_t integer(Val value, int lane = 0) {
    return static_cast<std::int64_t>(Domain::bits(lanes_of(value)[lane]));
  }

  std::optional<Scalar> known(Val value) {
    if constexpr (Domain::kHasDoubt) {
      if (!Domain::is_known(*lanes_of(value))) return std::nullopt;
    }
    return Scalar{value->element(), Domain::bits(*lanes_of(value))};
  }

  std::int64_t index(const Expr& expr) {
    return expr.evaluate([this](Val value) { return integer(value); });
  }

  // All at once, since a loop may yield its own arguments in another order.
  void assign(std::span<const Val> to, std::span<const Val> from) {
    in_flight_.clear();
    std::vector<Buffer> tiles;
    for (const Val value : from) {
      if (value->type.is_tensor) {
        tiles.push_back(buffer(value));
        continue;
      }
      in_flight_.insert(in_flight_.end(), lanes_of(value), lanes_of(value) + value->type.lanes);
    }
    const Cell* next = in_flight_.data();
    auto tile = tiles.begin();
    for (const Val value : to) {
      if (value->type.is_tensor) {
        buffer(value) = std::move(*tile++);
        continue;
      }
      std::copy_n(next, value->type.lanes, lanes_of(value));
      next += value->type.lanes;
    }
  }

  Buffer sized(Val tensor) {
    std::vector<std::int64_t> shape;
    for (const Expr& size : tensor->type.shape) shape.push_back(index(size));
    return Buffer::sized(tensor->element(), std::move(shape), tensor->def->location);
  }

  static Buffer copy_of(const Buffer& original, const Location& location) {
    Buffer copy = original;
    copy.place_in(allocate(Domain::bytes(copy), location));
    for (std::int64_t offset = 0; offset < copy.count; ++offset)
      Domain::set(copy, offset, Domain::get(original, offset));
    return copy;
  }

  // ---- Control ----

  void run(const Region& region) {
    if (!checks_indices_) {
      for (const Op* op : region.ops) run(*op);
      return;
    }
    for (const Op* op : region.ops) strays_.run(*op, [&] { run(*op); });
    strays_.yield(region);
  }

  // Frees each tensor after its last use, so that memory does not grow with a program's length.
  void run_and_release(const Region& body) {
    std::unordered_map<Val, const Op*> last_user;
    for (const Op* op : body.ops) for_each_use(*op, [&](Val value) { last_user[value] = op; });
    for (const Val result : body.yields) last_user[result] = nullptr;
    for (const Op* op : body.ops) {
      run(*op);
      for_each_use(*op, [&](Val value) {
        if (value->type.is_tensor && last_user[value] == op) buffer(value) = {};
      });
    }
  }

  void run(const Op& op) {
    if (is_loop_nest(op) && !is_in_kernel_) {
      checks_indices_ = strays_.watch(op);
      execute(op);
      checks_indices_ = false;
      return;
    }
    if constexpr (Domain::kHasDoubt) {
      if (is_steered(op.code)) return run_steered(op);
    }
    execute(op);
  }

  // Whether integers decide what the op does, and not only what it gives.
  static bool is_steered(Opcode code) {
    using enum Opcode;
    return code == read || code == index || code == if_else || code == for_loop || code == load ||
           code == gather || code == any;
  }

  void run_steered(const Op& op) {
    Cell steering = integer_cell(0);
    const auto consult = [&](Val value) {
      if (value->type.is_tensor || (value->role != Role::result && value->role != Role::carried))
        return;
      for (const Cell& lane : std::span(lanes_of(value), value->type.lanes))
        Domain::steer(steering, i64, lane);
    };
    if (op.code == Opcode::if_else) {
      consult(op.operands[0]);
    } else if (op.code == Opcode::for_loop) {
      op.loops[0]->begin.for_each_value(consult);
      op.loops[0]->end.for_each_value(consult);
    } else {
      for_each_use(op, consult);
    }
    if (Domain::is_known(steering)) execute(op);
    for (const Val result : op.results) {
      if (result->type.is_tensor) {
        steer_elements(result, steering);
        continue;
      }
      for (Cell& lane : std::span(lanes_of(result), result->type.lanes))
        Domain::steer(lane, result->element(), steering);
    }
  }

  void steer_elements(Val value, const Cell& steering) {
    Buffer& tensor = buffer(value) =
        Domain::is_known(steering) ? copy_of(buffer(value), {}) : allocated(value);
    for (std::int64_t offset = 0; offset < tensor.count; ++offset) {
      Cell cell = Domain::get(tensor, offset);
      Domain::steer(cell, tensor.type, steering);
      Domain::set(tensor, offset, cell);
    }
  }

  void execute(const Op& op) {
    switch (op.code) {
      case Opcode::constant:
        *lanes_of(op.result()) = Domain::literal({op.result()->element(), op.bits}, &op);
        return;
      case Opcode::index: *lanes_of(op.result()) = integer_cell(index(op.indices[0])); return;
      case Opcode::if_else: return run_if_else(op);
      case Opcode::for_loop: return run_for(op);
      case Opcode::dense:
        buffer(op.result()) = sized(op.result());
        buffer(op.result()).data = op.data->bytes().data();
        return;
      case Opcode::generic:
      case Opcode::reduce:
      case Opcode::scan:
      case Opcode::fold: return run_nest(op);
      case Opcode::fill:
      case Opcode::pack:
      case Opcode::unpack: return run_named_nest(op);
      case Opcode::attention: return run_attention(op);
      case Opcode::scatter: return run_scatter(op);
      case Opcode::read: *lanes_of(op.result()) = read(op); return;
      case Opcode::group: return run_group(op);
      case Opcode::assertion: return run_assertion(op);
      case Opcode::size:
      case Opcode::requirement:
      case Opcode::branch:
      case Opcode::while_loop:
      case Opcode::sequence:
      case Opcode::sort: return Flow<Machine>(*this, op).run();
      case Opcode::contract: return run_contract(op);
      case Opcode::slice:
      case Opcode::insert: return move_rows(op);
      case Opcode::alloc:  // done on entry to its region
      case Opcode::prefetch: return;
      case Opcode::kernel: return run_kernel(op);
      case Opcode::lanes: return run_lanes(op);
      case Opcode::load: return run_load(op);
      case Opcode::load_word: return run_load_word(op);
      case Opcode::store: return run_store(op);
      case Opcode::gather: return run_gather(op);
      case Opcode::transpose: return run_transpose(op);
      case Opcode::multiply_tiles: return run_multiply_tiles(op);
      case Opcode::copy:
      case Opcode::bulk_copy:
      case Opcode::arrive:
      case Opcode::await:
        if (workgroup_) return workgroup_->start(op);
        [[fallthrough]];
      case Opcode::producer:
      case Opcode::start_mma:
      case Opcode::finish_mma:
      case Opcode::barrier:
      case Opcode::exchange:
      case Opcode::load_matrices:
      case Opcode::mma:
        return Workgroup<Machine>::expect(false, op, "needs threads that run it together");
      case Opcode::broadcast:
      case Opcode::iota:
      case Opcode::shuffle:
      case Opcode::lookup:
      case Opcode::join:
      case Opcode::any: return each_lane(op, [&](int lane) { return rearranged(op, lane); });
      default: return each_lane(op, [&](int lane) { return computed(op, lane); });
    }
  }

  template <typename Lane>
  void each_lane(const Op& op, Lane lane_value) {
    Cell* result = lanes_of(op.result());
    for (int lane = 0; lane < op.result()->type.lanes; ++lane) result[lane] = lane_value(lane);
  }

  template <typename Body>
  void each_index(Val loop, std::int64_t step, Body body) {
    const std::int64_t end = index(loop->end);
    for (std::int64_t at = index(loop->begin); at < end;) {
      *lanes_of(loop) = integer_cell(at);
      body();
      if (__builtin_add_overflow(at, step, &at)) return;
    }
  }

  // The last loop runs fastest.
  template <typename Body>
  void each_point(std::span<const Val> loops, const Body& body) {
    if (loops.empty()) return body();
    each_index(loops[0], 1, [&] { each_point(loops.subspan(1), body); });
  }

  Cell computed(const Op& op, int lane) {
    std::array<const Cell*, 3> operands{};
    for (std::size_t i = 0; i < op.operands.size(); ++i)
      operands[i] = lanes_of(op.operands[i]) + lane;
    return domain_.compute(op, std::span(operands).first(op.operands.size()));
  }

  void run_if_else(const Op& op) {
    if (!integer(op.operands[0])) return assign(op.results, std::span(op.operands).subspan(1));
    run(op.body());
    assign(op.results, op.body().yields);
  }

  // Runs `body` once, and carries its yields over to the next time.
  void run_step(const Region& body) {
    run(body);
    assign(body.args, body.yields);
  }

  void run_for(const Op& op) {
    assign(op.body().args, op.operands);
    each_index(op.loops[0], op.step, [&] { run_step(op.body()); });
    assign(op.results, op.body().args);
  }

  // ---- Graph level ----

  void run_assertion(const Op& op) {
    const Cell condition = Domain::get(buffer(op.operands[0]), 0);
    if constexpr (Domain::kHasDoubt) {
      if (!Domain::is_known(condition)) return domain_.may_fail();
    }
    if (Domain::bits(condition)) return;
    std::string message = op.text;
    if (!op.indices.empty()) {
      const auto stray = Domain::bits(Domain::get(buffer(op.operands[1]), 0));
      message =
          with_index_and_size(message, static_cast<std::int64_t>(stray), index(op.indices[0]));
    }
    throw Error(Error::Kind::assertion, message, op.location.source());
  }

  Cell read(const Op& op) {
    const Buffer& tensor = buffer(op.operands[0]);
    std::int64_t offset = 0;
    for (std::size_t axis = 0; axis < op.indices.size(); ++axis) {
      const std::int64_t subscript = index(op.indices[axis]);
      if (subscript < 0 || subscript >= tensor.shape[axis]) {
        if (is_in_kernel_) checked(op, op.operands[0], -1);
        return Domain::outside(op, axis, subscript, tensor.shape[axis]);
      }
      offset = advance(subscript, offset, tensor.shape[axis]);
    }
    return Domain::get(tensor, offset);
  }

  const Cell& yield_of(const Region& region) {
    run(region);
    return *lanes_of(region.yields[0]);
  }

  // Walking the loops of an empty space could take for ever if the other extents are huge.
  bool is_empty(std::span<const Val> loops) {
    return std::ranges::any_of(loops, [&](Val loop) { return index(loop->end) <= 0; });
  }

  void reduce_element(const Op& op, std::int64_t offset) {
    Total total(domain_, op, op.combiners[0], op.result()->element(), yield_of(op.regions[0]));
    if (!is_empty(op.reduced_loops())) {
      std::int64_t position = 0;
      each_point(op.reduced_loops(), [&] { total.take(yield_of(op.body()), position++); });
    }
    Domain::set(buffer(op.results[0]), offset, total.value());
    if (op.results.size() > 1) Domain::set(buffer(op.results[1]), offset, total.position());
  }

  void fold_element(const Op& op, std::int64_t offset) {
    const Vals& carried = op.body().args;
    run(op.regions[0]);
    assign(carried, op.regions[0].yields);
    if (!is_empty(op.reduced_loops())) each_point(op.reduced_loops(), [&] { run_step(op.body()); });
    for (std::size_t i = 0; i < carried.size(); ++i)
      Domain::set(buffer(op.results[i]), offset, *lanes_of(carried[i]));
  }

  // `row` counts the points of the parallel loops.
  void scan_row(const Op& op, std::int64_t row) {
    const std::vector<std::int64_t>& shape = buffer(op.result()).shape;
    std::int64_t stride = 1;
    for (std::size_t axis = op.scan_axis + 1; axis < shape.size(); ++axis) stride *= shape[axis];
    std::int64_t offset = row / stride * stride * shape[op.scan_axis] + row % stride;
    const Vals& carried = op.body().args;
    run(op.regions[0]);
    assign(carried, op.regions[0].yields);
    // A running total is permitted the errors of a reduction, since a GPU regroups its terms.
    const auto running = Domain::kHasDoubt ? as_running_total(op) : std::nullopt;
    std::optional<Total> total;
    const auto restart = [&] {
      total.emplace(domain_, op, running->combiner, carried[0]->element(), *lanes_of(carried[0]));
    };
    if (running) restart();
    each_point(op.reduced_loops(), [&] {
      run_step(op.body());
      if (running && running->is_first && integer(op.loops.back()) == 0) {
        restart();
      } else if (running) {
        total->take(*lanes_of(running->term), 0);
        *lanes_of(carried[0]) = total->value();
      }
      for (std::size_t i = 0; i < carried.size(); ++i)
        Domain::set(buffer(op.results[i]), offset, *lanes_of(carried[i]));
      offset += stride;
    });
  }

  void scatter_point(const Op& op, const Buffer& tensor) {
    std::int64_t offset = 0;
    bool is_inside = true;
    for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      const std::int64_t subscript = integer(op.regions[0].yields[axis]);
      is_inside &= subscript >= 0 && subscript < tensor.shape[axis];
      offset = advance(subscript, offset, tensor.shape[axis]);
    }
    if (op.is_unique && is_inside && !written_places_.insert(offset).second) {
      throw Error(
          Error::Kind::assertion,
          fmt::format("a scatter promises unique places, but writes element {} twice", offset),
          op.location.source());
    }
    *lanes_of(op.body().args[0]) = is_inside ? Domain::get(tensor, offset) : zero(op);
    const Cell& next = yield_of(op.body());
    if (is_inside) Domain::set(tensor, offset, next);
    if (checks_indices_) strays_.write(op);
  }

  void run_scatter(const Op& op) {
    const Buffer& tensor = buffer(op.result()) = copy_of(buffer(op.operands[0]), op.location);
    if (is_empty(op.loops)) return;
    written_places_.clear();
    [[maybe_unused]] Cell steering = integer_cell(0);
    each_point(op.loops, [&] {
      run(op.regions[0]);
      if constexpr (Domain::kHasDoubt) {
        for (const Val subscript : op.regions[0].yields)
          Domain::steer(steering, i64, *lanes_of(subscript));
      }
      scatter_point(op, tensor);
    });
    // A place that is in doubt may be any.
    if constexpr (Domain::kHasDoubt) steer_elements(op.result(), steering);
  }

  Buffer allocated(Val value) {
    Buffer tensor = sized(value);
    tensor.place_in(allocate(Domain::bytes(tensor), value->def->location));
    return tensor;
  }

  void allocate_results(const Op& op) {
    for (const Val result : op.results) buffer(result) = allocated(result);
  }

  void run_nest(const Op& op) {
    if (op.results.empty()) return each_point(op.loops, [&] { run(op.body()); });
    allocate_results(op);
    if (buffer(op.result()).count == 0) return;
    std::int64_t offset = 0;
    each_point(op.parallel_loops(), [&] {
      if (op.code == Opcode::reduce) {
        reduce_element(op, offset);
      } else if (op.code == Opcode::fold) {
        fold_element(op, offset);
      } else if (op.code == Opcode::scan) {
        scan_row(op, offset);
      } else {
        Domain::set(buffer(op.result()), offset, yield_of(op.body()));
      }
      ++offset;
    });
  }

  void run_named_nest(const Op& op) {
    allocate_results(op);
    if (buffer(op.result()).count == 0) return;
    const Buffer* source = op.operands.empty() ? nullptr : &buffer(op.operands[0]);
    const std::vector<Expr> at = source ? source_subscripts(op) : std::vector<Expr>();
    const Cell elsewhere = op.operands.size() > 1
                               ? Domain::get(buffer(op.operands[1]), 0)
                               : Domain::literal({op.result()->element(), op.bits}, &op);
    std::int64_t to = 0;
    each_point(op.loops, [&] {
      std::int64_t from = 0;
      bool is_inside = source != nullptr;
      for (std::size_t axis = 0; axis < at.size(); ++axis) {
        const std::int64_t subscript = index(at[axis]);
        is_inside &= subscript < source->shape[axis];
        from = advance(subscript, from, source->shape[axis]);
      }
      Domain::set(buffer(op.result()), to++, is_inside ? Domain::get(*source, from) : elsewhere);
    });
  }

  void run_attention(const Op& op) {
    allocate_results(op);
    if (is_empty(op.parallel_loops())) return;
    const Region score = backward_slice(op.body(), op.body().yields[0]);
    const Region value = backward_slice(op.body(), op.body().yields[1]);
    std::vector<Cell> scores;
    const auto for_each_key = [&](const Region& part) {
      std::vector<Cell> cells;
      const auto take = [&] { cells.push_back(yield_of(part)); };
      const auto removed = Scalar::real(op.result()->element(), -INFINITY);
      each_index(op.loops.back(), 1, [&] {
        const bool is_unused = checks_indices_ && &part == &value &&
                               Domain::bits(scores[cells.size()]) == removed.bits;
        is_unused ? strays_.discard(take) : take();
      });
      return cells;
    };
    // The elements of a row share their scores, unless those depend on the last loop.
    const bool shares_scores = op.rank > 0 && std::ranges::count(captures({.regions = {score}}),
                                                                 op.loops[op.rank - 1]) == 0;
    std::int64_t offset = 0;
    each_point(op.parallel_loops(), [&] {
      if (!shares_scores || integer(op.loops[op.rank - 1]) == 0) scores = for_each_key(score);
      Domain::set(buffer(op.result()), offset++,
                  Domain::attend(op, scores, for_each_key(value), yield_of(op.regions[0])));
    });
  }

  void run_group(const Op& op) {
    if (!op.indices.empty() && index(op.indices[0]) != 1) return;
    run(op.body());
    for (std::size_t i = 0; i < op.operands.size(); ++i) {
      const Val computed = op.body().yields[i];
      const std::vector<std::int64_t>& part = buffer(computed).shape;
      Buffer& whole = buffer(op.operands[i]);
      std::vector<std::int64_t> origin;
      for (const ir::Expr& start : origin_of(op, i)) origin.push_back(index(start));
      for (std::int64_t offset = 0; offset < buffer(computed).count; ++offset) {
        std::int64_t place = 0;
        std::int64_t later = buffer(computed).count;
        for (std::size_t axis = 0; axis < part.size(); ++axis) {
          later /= part[axis];
          place = advance(origin[axis] + offset / later % part[axis], place, whole.shape[axis]);
        }
        if (place < 0 || place >= whole.count)
          throw Error(Error::Kind::program, "a group writes outside its buffer",
                      op.location.source());
        Domain::set(whole, place, load(op, computed, offset));
      }
    }
    for (std::size_t i = 0; i < op.results.size(); ++i)
      buffer(op.results[i]) = buffer(op.body().yields[i]);
    for (const Op* member : op.body().ops) {
      for (const Val result : member->results) buffer(result) = {};
    }
  }

  // ---- Tile level ----

  void run_contract(const Op& op) {
    const Buffer sums = allocated(op.result());
    const Buffer& a = buffer(op.operands[0]);
    const Buffer& b = buffer(op.operands[1]);
    const std::int64_t columns = sums.shape[1];
    const std::int64_t steps = a.shape[1];
    for (std::int64_t at = 0; at < sums.count; ++at) {
      const std::int64_t column = at % columns;
      Total total(domain_, op, op.combiners[0], sums.type, load(op, op.operands[2], at));
      for (std::int64_t k = 0; k < steps; ++k) {
        const Cell x = Domain::get(a, at / columns * steps + k);
        const Cell y = Domain::get(b, op.is_transposed ? column * steps + k : k * columns + column);
        total.take(domain_.multiply(op, x, y), k);
      }
      Domain::set(sums, at, total.value());
    }
    buffer(op.result()) = sums;
  }

  void move_rows(const Op& op) {
    const Val whole = op.operands[0];
    const bool inserts = op.code == Opcode::insert;
    buffer(op.result()) = inserts ? copy_of(buffer(whole), op.location) : allocated(op.result());
    const Buffer& rows = buffer(inserts ? op.operands[1] : op.result());
    for (std::int64_t offset = 0; offset < rows.count; ++offset) {
      const std::int64_t place = advance(offset, index(op.indices[0]), rows.count / rows.shape[0]);
      if (inserts) {
        Domain::set(checked(op, op.result(), place), place, Domain::get(rows, offset));
      } else {
        Domain::set(rows, offset, load(op, whole, place));
      }
    }
  }

  // ---- Kernel level ----

  // Gives memory to the `alloc` ops directly in `region`, and returns it.
  std::vector<std::shared_ptr<Storage>> allocate_buffers(const Region& region) {
    std::map<int, Vals> by_slot;
    int unshared = 0;
    for (const Op* op : region.ops) {
      if (op->code == Opcode::alloc)
        by_slot[op->slot < 0 ? --unshared : op->slot].push_back(op->result());
    }
    std::vector<std::shared_ptr<Storage>> memory;
    for (const auto& [slot, sharers] : by_slot) {
      std::int64_t bytes = 0;
      for (const Val sharer : sharers) {
        buffer(sharer) = sized(sharer);
        bytes = std::max(bytes, Domain::bytes(buffer(sharer)));
      }
      memory.push_back(allocate(bytes, sharers[0]->def->location));
      for (const Val sharer : sharers) buffer(sharer).place_in(memory.back());
    }
    return memory;
  }

  // Tasks run last to first, and find nothing in scratch, so that one which relies on another
  // shows.
  void run_kernel(const Op& op) {
    const Val task = op.loops[0];
    const std::int64_t begin = index(task->begin);
    std::int64_t end = index(task->end);
    if (begin >= end) return;
    const auto scratch = allocate_buffers(op.body());
    const bool has_threads = op.loops.size() > 1;
    // Two workgroups see to all the tasks of a persistent kernel.
    if (has_threads && !op.body().args.empty()) end = std::min(end, begin + 2);
    // A body that can take several tasks is offered runs of one, two and three.
    const int longest = has_threads || op.body().args.empty() ? 1 : 3;
    for (std::int64_t last = end, length = 1; last > begin;
         last -= length, length = length % longest + 1) {
      for (std::int64_t at = std::max(last - length, begin); at < last;) {
        for (const auto& memory : scratch) std::ranges::fill(*memory, kPoison);
        *lanes_of(task) = integer_cell(at);
        at += run_tasks(op, has_threads ? end - begin : last - at);
      }
    }
  }

  // Returns how many the body took.
  std::int64_t run_tasks(const Op& op, std::int64_t offered) {
    const Region& body = op.body();
    if (!body.args.empty()) *lanes_of(body.args[0]) = integer_cell(offered);
    is_in_kernel_ = true;
    op.loops.size() > 1 ? Workgroup<Machine>(*this, op).run() : run(body);
    is_in_kernel_ = false;
    const std::int64_t taken = body.yields.empty() ? 1 : integer(body.yields[0]);
    if (taken >= 1 && taken <= offered) return taken;
    throw Error(Error::Kind::program,
                fmt::format("a kernel takes {} tasks, but is offered {}", taken, offered),
                op.location.source());
  }

  void run_lanes(const Op& op) {
    std::vector<Total> totals;
    for (std::size_t i = 0; i < op.combiners.size(); ++i)
      totals.emplace_back(domain_, op, op.combiners[i], op.operands[i]->element(),
                          *lanes_of(op.operands[i]));
    each_index(op.loops[0], 1, [&] {
      run(op.body());
      for (std::size_t i = 0; i < totals.size(); ++i)
        totals[i].take(*lanes_of(op.body().yields[i]), integer(op.loops[0]));
    });
    auto result = op.results.begin();
    for (std::size_t i = 0; i < totals.size(); ++i) {
      *lanes_of(*result++) = totals[i].value();
      if (is_arg_combiner(op.combiners[i])) *lanes_of(*result++) = totals[i].position();
    }
  }

  // Whether the guard at `position` among the operands, if there is one, lets `lane` through.
  bool is_active(const Op& op, std::size_t position, int lane) {
    if (position >= op.operands.size()) return true;
    const Val guard = op.operands[position];
    return integer(guard, guard->type.lanes == 1 ? 0 : lane) != 0;
  }

  const Buffer& checked(const Op& op, Val tensor, std::int64_t offset) {
    const Buffer& memory = buffer(tensor);
    if (offset >= 0 && offset < memory.count) return memory;
    throw Error(
        Error::Kind::internal,
        fmt::format("{}: '{}' reaches element {} of {}, which has {} elements", function_.name,
                    name_of(op.code), offset, print(Expr(tensor)), memory.count),
        op.location.source());
  }

  Cell load(const Op& op, Val tensor, std::int64_t offset) {
    return Domain::get(checked(op, tensor, offset), offset);
  }

  void store(const Op& op, std::int64_t offset, const Cell& value) {
    Domain::set(checked(op, op.operands[0], offset), offset, value);
  }

  void run_load(const Op& op) {
    const std::int64_t offset = index(op.indices[0]);
    const std::int64_t stride = index(op.indices[1]);
    each_lane(op, [&](int lane) {
      return is_active(op, 1, lane) ? load(op, op.operands[0], advance(offset, lane, stride))
                                    : zero(op);
    });
  }

  Cell load_word(const Op& op, Val buffer, std::int64_t offset, std::int64_t parts) {
    if (parts == 1) return load(op, buffer, offset);
    const std::int64_t width = 32 / parts;
    std::uint64_t word = 0;
    for (std::int64_t part = 0; part < parts; ++part) {
      const Cell cell = load(op, buffer, advance(offset, 1, part));
      const ir::Scalar number{buffer->element(), Domain::bits(cell)};
      word |= (static_cast<std::uint64_t>(number.as_signed()) & ((1U << width) - 1))
              << part * width;
    }
    return Domain::literal({i32, word});
  }

  void run_load_word(const Op& op) {
    const std::int64_t offset = index(op.indices[0]);
    each_lane(op, [&](int lane) {
      return load_word(op, op.operands[0], advance(offset, lane, op.step), op.step);
    });
  }

  void run_multiply_tiles(const Op& op) {
    std::array<std::int64_t, 7> at{};
    std::ranges::transform(op.indices, at.begin(), [&](const Expr& e) { return index(e); });
    const auto word = [&](int operand, std::int64_t row, std::int64_t column) {
      const int parts = 4 / size_of(op.operands[operand]->element());
      const std::int64_t first = advance(at[2 * operand], row, at[2 * operand + 1]);
      return load_word(op, op.operands[operand], advance(first, column, parts), parts);
    };
    const ir::Value number{.type = ir::Type::scalar(op.operands[0]->element())};
    const Op dot{.code = op.combiners[0], .operands = {3, &number}, .results = {&number}};
    for (std::int64_t point = 0; point < std::int64_t{ir::kTileSide} * ir::kTileSide; ++point) {
      const std::int64_t row = point / ir::kTileSide;
      const std::int64_t column = point % ir::kTileSide;
      Cell sum = word(0, row, column);
      for (std::int64_t w = 0; w < at[6]; ++w) {
        const Cell x = word(1, row, w);
        const Cell y = word(2, w, column);
        std::array<const Cell*, 3> operands{&sum, &x, &y};
        sum = domain_.compute(dot, operands);
      }
      store(op, advance(advance(at[0], row, at[1]), column, 1), sum);
    }
  }

  void run_gather(const Op& op) {
    each_lane(op, [&](int lane) {
      const std::int64_t offset = integer(op.operands[1], lane);
      return is_active(op, 2, lane) ? load(op, op.operands[0], offset) : zero(op);
    });
  }

  void run_store(const Op& op) {
    const Val value = op.operands[1];
    const std::int64_t offset = index(op.indices[0]);
    const std::int64_t stride = index(op.indices[1]);
    for (int lane = 0; lane < value->type.lanes; ++lane) {
      if (is_active(op, 2, lane)) store(op, advance(offset, lane, stride), lanes_of(value)[lane]);
    }
  }

  void run_transpose(const Op& op) {
    std::array<std::int64_t, 6> indices{};
    std::ranges::transform(op.indices, indices.begin(), [&](const Expr& e) { return index(e); });
    const auto [to, to_stride, from, from_stride, rows, columns] = indices;
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t column = 0; column < columns; ++column) {
        store(op, advance(advance(to, row, to_stride), column, 1),
              load(op, op.operands[1], advance(advance(from, column, from_stride), row, 1)));
      }
    }
  }

  Cell rearranged(const Op& op, int lane) {
    if (op.code == Opcode::iota)
      return Domain::literal(Scalar::integer(op.result()->element(), lane));
    if (op.code == Opcode::join) return *lanes_of(op.operands[lane]);
    const std::span<const Cell> first(lanes_of(op.operands[0]), op.operands[0]->type.lanes);
    if (op.code == Opcode::broadcast) return first[0];
    if (op.code == Opcode::any) return std::ranges::max(first, {}, Domain::bits);
    if (op.code == Opcode::lookup)
      return first[lane / kTableLanes * kTableLanes +
                   (integer(op.operands[1], lane) & (kTableLanes - 1))];
    const std::size_t pick = op.axes[lane];
    return pick < first.size() ? first[pick] : lanes_of(op.operands[1])[pick - first.size()];
  }

  const Function& function_;
  Domain& domain_;
  std::vector<std::size_t> homes_;  // by id: a place in `buffers_`, or the first in `registers_`
  std::vector<Buffer> buffers_;
  std::vector<Cell> registers_;  // a bank for each thread, with one for each lane of each value
  std::size_t next_register_ = 0;
  std::size_t bank_size_ = 0;
  std::size_t bank_ = 0;  // the first register of the thread that is running
  Workgroup<Machine>* workgroup_ = nullptr;
  std::vector<Cell> in_flight_;
  StrayIndices strays_{[this](Val value) { return known(value); }};
  std::unordered_set<std::int64_t> written_places_;  // by a scatter that promises unique ones
  bool checks_indices_ = false;                      // in the nest that is running
  bool is_in_kernel_ = false;
};

}  // namespace kiln::interp::machine
