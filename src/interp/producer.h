// The producer of a GPU's kernel, and its signals. It reads nothing that the other threads write,
// so it runs first, and leaves a list of what it does. That then goes ahead as early as it may, so
// that a missing wait shows.
#pragma once

#include <fmt/core.h>

#include <deque>
#include <vector>

#include "interp/buffer.h"
#include "ir/threads.h"

namespace kiln::interp::machine {

template <typename Machine>
class Producer {
  using Cell = typename Machine::Cell;
  using Op = ir::Op;
  using Opcode = ir::Opcode;

 public:
  explicit Producer(Machine& machine) : m_(machine) {}

  void record(const Op& producer) {
    for (const int arrivals : producer.axes) signals_.push_back({arrivals, arrivals});
    is_recording_ = true;
    m_.run(producer.body());
    is_recording_ = false;
    go_ahead();
  }

  // A `bulk_copy`, an `arrive` or an `await`, of either side.
  void take(const Op& op) {
    if (!m_.is_active(op, op.code == Opcode::bulk_copy ? 2 : 0, 0)) return;
    Deed deed = op.code == Opcode::bulk_copy
                    ? read_box(op)
                    : Deed{&op, m_.index(op.indices[0]), m_.index(op.indices[1])};
    if (deed.signal < 0 || deed.signal >= std::ssize(signals_)) fail(op, "names no signal");
    if (is_recording_) return deeds_.push_back(std::move(deed));
    if (!perform(deed)) fail(op, "would wait for ever");
    go_ahead();
  }

 private:
  struct Signal {
    int arrivals;
    int missing;
    std::int64_t bytes = 0;
    std::int64_t parity = 0;
  };

  struct Deed {
    const Op* op;
    std::int64_t signal;
    std::int64_t number;  // a parity, the bytes to expect, or where the box goes
    std::vector<Cell> box = {};
  };

  [[noreturn]] static void fail(const Op& op, const char* cause) {
    throw Error(Error::Kind::program, fmt::format("this '{}' {}", name_of(op.code), cause),
                op.location.source());
  }

  Deed read_box(const Op& op) {
    const ir::BulkCopy copy(op);
    std::vector<std::optional<std::int64_t>> offsets{m_.index(copy.from_offset)};
    for (std::size_t d = copy.box.size(); d-- > 0;) {
      const std::int64_t first = m_.index(copy.coordinates[d]);
      const std::int64_t size = m_.index(copy.sizes[d]);
      const std::int64_t stride = m_.index(copy.strides[d]);
      for (const std::optional<std::int64_t>& outer : std::exchange(offsets, {})) {
        for (int k = 0; k < copy.box[d]; ++k) {
          const std::int64_t at = advance(first, k, 1);
          offsets.emplace_back();
          if (outer && at >= 0 && at < size) offsets.back() = advance(*outer, at, stride);
        }
      }
    }
    Deed deed{&op, m_.index(copy.signal), m_.index(copy.to_offset)};
    const Cell zero = m_.domain_.literal({copy.from->element(), 0});
    for (const auto& offset : offsets)
      deed.box.push_back(offset ? m_.load(op, copy.from, *offset) : zero);
    return deed;
  }

  // False if it has to wait.
  bool perform(const Deed& deed) {
    Signal& signal = signals_[deed.signal];
    if (deed.op->code == Opcode::await) return signal.parity != deed.number;
    if (deed.op->code == Opcode::arrive) {
      --signal.missing;
      signal.bytes = advance(signal.bytes, deed.number, 1);
    } else {
      const int size = size_of(deed.op->operands[0]->element());
      for (std::int64_t k = 0; k < std::ssize(deed.box); ++k)
        m_.store(*deed.op, ir::swizzled(advance(deed.number, k, 1), size), deed.box[k]);
      signal.bytes = advance(signal.bytes, std::ssize(deed.box), -size);
    }
    if (signal.missing == 0 && signal.bytes == 0)
      signal = {signal.arrivals, signal.arrivals, 0, 1 - signal.parity};
    return true;
  }

  void go_ahead() {
    while (!deeds_.empty() && perform(deeds_.front())) deeds_.pop_front();
  }

  Machine& m_;
  std::vector<Signal> signals_;
  std::deque<Deed> deeds_;
  bool is_recording_ = false;
};

}  // namespace kiln::interp::machine
