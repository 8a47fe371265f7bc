#include "interp/interpreter.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>

#include "interp/buffer.h"
#include "interp/symbols.h"
#include "ir/combiner.h"
#include "ir/print.h"

namespace kiln::interp {
namespace {

using namespace ir;

// A reduction in progress, which takes its elements in index order.
class Accumulator {
 public:
  Accumulator(Opcode combiner, Scalar initial)
      : combiner_(merging(combiner)),
        type_(initial.type),
        widened_(is_small_float(type_) && (combiner_ == Opcode::add || combiner_ == Opcode::mul)),
        finds_position_(is_arg_combiner(combiner)),
        value_(cast(initial, f32)) {}

  void take(Scalar element, std::int64_t position) {
    if (!finds_position_) {
      value_ = evaluate(combiner_, std::array{value_, cast(element, f32)}, value_.type);
    } else if (evaluate(combiner_, std::array{element, value_}, i1).bits) {
      value_ = element;
      position_ = position;
    }
  }

  Scalar value() const { return cast(value_, type_); }
  bool finds_position() const { return finds_position_; }
  std::int64_t position() const { return position_; }

 private:
  Scalar cast(Scalar value, DType to) const {
    return widened_ ? evaluate(Opcode::fcast, std::array{value}, to) : value;
  }

  Opcode combiner_;
  DType type_;
  bool widened_;
  bool finds_position_;
  Scalar value_;
  std::int64_t position_ = -1;
};

// The offset of element `count` of a strided run. It wraps, as compiled code does.
std::int64_t advance(std::int64_t offset, std::int64_t count, std::int64_t stride) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(offset) +
                                   static_cast<std::uint64_t>(count) * stride);
}

class Interpreter {
 public:
  explicit Interpreter(const Function& function)
      : function_(function), homes_(function.arena->next_id) {}

  std::vector<Array> run(std::span<const Array> arguments) {
    for (const auto& [symbol, size] : bind_symbols(function_, arguments)) {
      make_home(symbol);
      *lanes_of(symbol) = size;
    }
    make_homes();
    for (std::size_t i = 0; i < arguments.size(); ++i)
      buffer(function_.parameters[i]) = Buffer::view(arguments[i]);
    allocate_buffers(function_.body);
    run_and_release(function_.body);

    std::vector<Array> results;
    for (const Val result : function_.body.yields) results.push_back(buffer(result).to_array());
    return results;
  }

 private:
  // ---- Values ----

  void make_home(Val value) {
    homes_[value->id] = value->type.is_tensor ? buffers_.size() : registers_.size();
    if (value->type.is_tensor) {
      buffers_.emplace_back();
    } else {
      registers_.resize(registers_.size() + value->type.lanes);
    }
  }

  void make_homes() {
    for (const Val parameter : function_.parameters) make_home(parameter);
    walk(function_.body, [&](const Op& op) {
      for (const Val loop : op.loops) make_home(loop);
      for (const Val result : op.results) make_home(result);
      for (const Region& region : op.regions) {
        for (const Val arg : region.args) make_home(arg);
      }
    });
  }

  Buffer& buffer(Val tensor) { return buffers_[homes_[tensor->id]]; }
  std::uint64_t* lanes_of(Val value) { return &registers_[homes_[value->id]]; }
  Scalar scalar(Val value, int lane = 0) { return {value->element(), lanes_of(value)[lane]}; }
  std::int64_t integer(Val value) { return static_cast<std::int64_t>(*lanes_of(value)); }

  std::int64_t index(const Expr& expr) {
    return expr.evaluate([this](Val value) { return integer(value); });
  }

  // All at once, since a loop may yield its own arguments in another order.
  void assign(std::span<const Val> to, std::span<const Val> from) {
    in_flight_.clear();
    for (const Val value : from)
      in_flight_.insert(in_flight_.end(), lanes_of(value), lanes_of(value) + value->type.lanes);
    const std::uint64_t* next = in_flight_.data();
    for (const Val value : to) {
      std::copy_n(next, value->type.lanes, lanes_of(value));
      next += value->type.lanes;
    }
  }

  Buffer sized(Val tensor) {
    std::vector<std::int64_t> shape;
    for (const Expr& size : tensor->type.shape) shape.push_back(index(size));
    return Buffer::sized(tensor->element(), std::move(shape), tensor->def->location);
  }

  // ---- Control ----

  void run(const Region& region) {
    for (const Op* op : region.ops) run(*op);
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
    switch (op.code) {
      case Opcode::constant: *lanes_of(op.result()) = op.bits; return;
      case Opcode::index: *lanes_of(op.result()) = index(op.indices[0]); return;
      case Opcode::if_else: return run_if_else(op);
      case Opcode::for_loop: return run_for(op);
      case Opcode::dense:
        buffer(op.result()) = sized(op.result());
        buffer(op.result()).data = op.data->data();
        return;
      case Opcode::generic:
      case Opcode::reduce:
      case Opcode::fold: return run_nest(op);
      case Opcode::read: *lanes_of(op.result()) = read(op); return;
      case Opcode::group: return run_group(op);
      case Opcode::assertion:
        if (buffer(op.operands[0]).get(0).bits) return;
        throw Error(Error::Kind::assertion, op.text, op.location.source());
      case Opcode::alloc:  // done on entry to its region
      case Opcode::prefetch: return;
      case Opcode::kernel: return run_kernel(op);
      case Opcode::lanes: return run_lanes(op);
      case Opcode::load: return run_load(op);
      case Opcode::store: return run_store(op);
      case Opcode::gather: return run_gather(op);
      case Opcode::transpose: return run_transpose(op);
      case Opcode::broadcast:
      case Opcode::iota:
      case Opcode::shuffle:
      case Opcode::any: return each_lane(op, [&](int lane) { return rearranged(op, lane); });
      default: return each_lane(op, [&](int lane) { return computed(op, lane); });
    }
  }

  template <typename Lane>
  void each_lane(const Op& op, Lane lane_value) {
    std::uint64_t* result = lanes_of(op.result());
    for (int lane = 0; lane < op.result()->type.lanes; ++lane) result[lane] = lane_value(lane);
  }

  template <typename Body>
  void each_index(Val loop, std::int64_t step, Body body) {
    const std::int64_t end = index(loop->end);
    for (std::int64_t at = index(loop->begin); at < end;) {
      *lanes_of(loop) = at;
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

  std::uint64_t computed(const Op& op, int lane) {
    std::array<Scalar, 3> operands;
    for (std::size_t i = 0; i < op.operands.size(); ++i) operands[i] = scalar(op.operands[i], lane);
    return evaluate(op.code, std::span(operands).first(op.operands.size()), op.result()->element())
        .bits;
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

  std::uint64_t read(const Op& op) {
    const Buffer& tensor = buffer(op.operands[0]);
    if (tensor.count == 0) return 0;
    std::int64_t offset = 0;
    for (std::size_t axis = 0; axis < op.indices.size(); ++axis) {
      const std::int64_t subscript = index(op.indices[axis]);
      if (subscript < 0 || subscript >= tensor.shape[axis]) return 0;
      offset = offset * tensor.shape[axis] + subscript;
    }
    return tensor.get(offset).bits;
  }

  Scalar yield_of(const Region& region) {
    run(region);
    return scalar(region.yields[0]);
  }

  // Walking the loops of an empty space could take for ever if the other extents are huge.
  bool is_empty(std::span<const Val> loops) {
    return std::ranges::any_of(loops, [&](Val loop) { return index(loop->end) <= 0; });
  }

  void reduce_element(const Op& op, std::int64_t offset) {
    Accumulator total(op.combiners[0], yield_of(op.regions[0]));
    if (!is_empty(op.reduced_loops())) {
      std::int64_t position = 0;
      each_point(op.reduced_loops(), [&] { total.take(yield_of(op.body()), position++); });
    }
    buffer(op.results[0]).set(offset, total.value().bits);
    if (total.finds_position()) buffer(op.results[1]).set(offset, total.position());
  }

  void fold_element(const Op& op, std::int64_t offset) {
    const Vals& carried = op.body().args;
    run(op.regions[0]);
    assign(carried, op.regions[0].yields);
    if (!is_empty(op.reduced_loops())) each_point(op.reduced_loops(), [&] { run_step(op.body()); });
    for (std::size_t i = 0; i < carried.size(); ++i)
      buffer(op.results[i]).set(offset, scalar(carried[i]).bits);
  }

  void run_nest(const Op& op) {
    for (const Val result : op.results) {
      Buffer& tensor = buffer(result) = sized(result);
      tensor.place_in(allocate(tensor.bytes(), op.location));
    }
    if (is_empty(op.parallel_loops())) return;
    std::int64_t offset = 0;
    each_point(op.parallel_loops(), [&] {
      if (op.code == Opcode::reduce) {
        reduce_element(op, offset);
      } else if (op.code == Opcode::fold) {
        fold_element(op, offset);
      } else {
        buffer(op.result()).set(offset, yield_of(op.body()).bits);
      }
      ++offset;
    });
  }

  void run_group(const Op& op) {
    run(op.body());
    for (std::size_t i = 0; i < op.results.size(); ++i)
      buffer(op.results[i]) = buffer(op.body().yields[i]);
    for (const Op* member : op.body().ops) {
      for (const Val result : member->results) buffer(result) = {};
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
        bytes = std::max(bytes, buffer(sharer).bytes());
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
    const std::int64_t end = index(task->end);
    if (begin >= end) return;
    const auto scratch = allocate_buffers(op.body());
    for (std::int64_t at = end; at > begin; --at) {
      for (const auto& memory : scratch) std::ranges::fill(*memory, kPoison);
      *lanes_of(task) = at - 1;
      run(op.body());
    }
  }

  void run_lanes(const Op& op) {
    std::vector<Accumulator> totals;
    for (std::size_t i = 0; i < op.combiners.size(); ++i)
      totals.emplace_back(op.combiners[i], scalar(op.operands[i]));
    each_index(op.loops[0], 1, [&] {
      run(op.body());
      for (std::size_t i = 0; i < totals.size(); ++i)
        totals[i].take(scalar(op.body().yields[i]), integer(op.loops[0]));
    });
    auto result = op.results.begin();
    for (const Accumulator& total : totals) {
      *lanes_of(*result++) = total.value().bits;
      if (total.finds_position()) *lanes_of(*result++) = total.position();
    }
  }

  // Whether the guard at `position` among the operands, if there is one, lets `lane` through.
  bool is_active(const Op& op, std::size_t position, int lane) {
    if (position >= op.operands.size()) return true;
    const Val guard = op.operands[position];
    return lanes_of(guard)[guard->type.lanes == 1 ? 0 : lane] != 0;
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

  std::uint64_t load(const Op& op, Val tensor, std::int64_t offset) {
    return checked(op, tensor, offset).get(offset).bits;
  }

  void store(const Op& op, std::int64_t offset, std::uint64_t bits) {
    checked(op, op.operands[0], offset).set(offset, bits);
  }

  void run_load(const Op& op) {
    const std::int64_t offset = index(op.indices[0]);
    const std::int64_t stride = index(op.indices[1]);
    each_lane(op, [&](int lane) {
      return is_active(op, 1, lane) ? load(op, op.operands[0], advance(offset, lane, stride)) : 0;
    });
  }

  void run_gather(const Op& op) {
    each_lane(op, [&](int lane) {
      const std::int64_t offset = scalar(op.operands[1], lane).as_signed();
      return is_active(op, 2, lane) ? load(op, op.operands[0], offset) : 0;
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

  std::uint64_t rearranged(const Op& op, int lane) {
    if (op.code == Opcode::iota) return Scalar::integer(op.result()->element(), lane).bits;
    const std::span<const std::uint64_t> first(lanes_of(op.operands[0]),
                                               op.operands[0]->type.lanes);
    if (op.code == Opcode::broadcast) return first[0];
    if (op.code == Opcode::any) return std::ranges::max(first);
    const std::size_t pick = op.axes[lane];
    return pick < first.size() ? first[pick] : lanes_of(op.operands[1])[pick - first.size()];
  }

  const Function& function_;
  std::vector<std::size_t> homes_;  // by id: a place in `buffers_`, or the first in `registers_`
  std::vector<Buffer> buffers_;
  std::vector<std::uint64_t> registers_;  // one for each lane of each value
  std::vector<std::uint64_t> in_flight_;
};

}  // namespace

std::vector<Array> interpret(const Function& function, std::span<const Array> arguments) {
  return Interpreter(function).run(arguments);
}

}  // namespace kiln::interp
