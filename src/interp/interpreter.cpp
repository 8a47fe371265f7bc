#include "interp/interpreter.h"

#include <cmath>

#include "interp/machine.h"

namespace kiln::interp {
namespace {

using namespace ir;

struct Bits {
  using Cell = std::uint64_t;
  class Total;
  static constexpr bool kHasDoubt = false;

  static Cell literal(Scalar value, const Op* /*origin*/ = nullptr) { return value.bits; }
  static std::uint64_t bits(Cell cell) { return cell; }
  static Cell outside(const Op& /*read*/, auto... /*where*/) { return 0; }

  static Cell compute(const Op& op, std::span<const Cell* const> cells) {
    std::array<Scalar, 3> operands;
    for (std::size_t i = 0; i < cells.size(); ++i)
      operands[i] = {op.operands[i]->element(), *cells[i]};
    return evaluate(op.code, std::span(operands).first(cells.size()), op.result()->element()).bits;
  }

  static Cell multiply(const Op& op, Cell x, Cell y) {
    const DType type = op.result()->element();
    return evaluate(Opcode::mul, std::array{Scalar{type, x}, Scalar{type, y}}, type).bits;
  }

  // In a wider type, and rounded once.
  static Cell attend(const Op& op, std::span<const Cell> scores, std::span<const Cell> values,
                     Cell if_empty) {
    const DType type = op.result()->element();
    const auto number = [&](Cell cell) -> long double { return Scalar{type, cell}.as_double(); };
    long double highest = -INFINITY;
    for (const Cell score : scores) highest = std::fmax(highest, number(score));
    long double sum = 0;
    long double total = 0;
    for (std::size_t key = 0; key < scores.size(); ++key) {
      if (number(scores[key]) == -INFINITY) continue;
      const long double weight = std::exp(number(scores[key]) - highest);
      sum += weight;
      total += weight * number(values[key]);
    }
    return sum == 0 ? if_empty : Scalar::real(type, static_cast<double>(total / sum)).bits;
  }

  static Cell get(const Buffer& buffer, std::int64_t offset) { return buffer.get(offset).bits; }
  static void set(const Buffer& buffer, std::int64_t offset, Cell cell) {
    buffer.set(offset, cell);
  }
  static std::int64_t bytes(const Buffer& buffer) { return buffer.bytes(); }
};

// Takes its elements in index order. A sum of floats is carried in f64, so that a long one does not
// drift, and a product of small floats in f32.
class Bits::Total {
 public:
  Total(const Bits& /*domain*/, const Op& /*op*/, Opcode combiner, DType type, Cell initial)
      : combiner_(merging(combiner)),
        type_(type),
        finds_position_(is_arg_combiner(combiner)),
        value_(cast({type, initial}, carried_type())) {}

  void take(Cell cell, std::int64_t position) {
    const Scalar element{type_, cell};
    if (!finds_position_) {
      value_ = evaluate(combiner_, std::array{value_, cast(element, value_.type)}, value_.type);
    } else if (evaluate(combiner_, std::array{element, value_}, i1).bits) {
      value_ = element;
      position_ = position;
    }
  }

  Cell value() const {
    return cast(is_small_float(type_) ? cast(value_, f32) : value_, type_).bits;
  }
  Cell position() const { return position_; }

 private:
  DType carried_type() const {
    if (is_float(type_) && combiner_ == Opcode::add) return f64;
    return is_small_float(type_) && combiner_ == Opcode::mul ? f32 : type_;
  }

  static Scalar cast(Scalar value, DType to) {
    return value.type == to ? value : evaluate(Opcode::fcast, std::array{value}, to);
  }

  Opcode combiner_;
  DType type_;
  bool finds_position_;
  Scalar value_;
  std::int64_t position_ = -1;
};

}  // namespace

std::vector<Array> interpret(const Function& function, std::span<const Array> arguments) {
  Bits domain;
  std::vector<Array> results;
  for (const Buffer& result : machine::Machine(function, domain).run(arguments))
    results.push_back(result.to_array());
  return results;
}

}  // namespace kiln::interp
