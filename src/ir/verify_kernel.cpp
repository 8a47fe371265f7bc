// Verifies the ops of the tile and kernel levels.
#include <algorithm>

#include "ir/combiner.h"
#include "ir/threads.h"
#include "ir/verifier.h"

namespace kiln::ir::verifying {

bool Verifier::is_tile(Val value) {
  return value->type.is_tensor && value->role != Role::parameter && !value->is(Opcode::alloc) &&
         !value->is(Opcode::dense);
}

const Type& Verifier::tile(Val value, int least_rank) const {
  if (!is_tile(value) || value->type.rank() < least_rank)
    fail("{} must be a tile of rank {} or more", describe(value), least_rank);
  return value->type;
}

Type Verifier::check_tile_op(const Op& op) const {
  const Vals& in = op.operands;
  if (op.code == Opcode::slice) {
    expect_parts(op, {.operands = 1, .indices = 2});
    Type type = tile(in[0], 1);
    type.shape[0] = op.indices[1];
    return type;
  }
  if (op.code == Opcode::insert) {
    expect_parts(op, {.operands = 2, .indices = 1});
    Type rows = tile(in[0], 1);
    rows.shape[0] = tile(in[1], 1).shape[0];
    expect_types("its rows", std::span(in).last(1), {rows});
    return in[0]->type;
  }
  expect_parts(op, {.operands = 3});
  const Type& sums = tile(in[2], 2);
  const Expr& steps = tile(in[0], 2).shape[1];
  const auto matrix = [&](const Expr& rows, const Expr& columns) {
    return Type::tensor(sums.element, {rows, columns});
  };
  tile(in[1]);
  expect_types("its operands", in,
               {matrix(sums.shape[0], steps),
                op.is_transposed ? matrix(sums.shape[1], steps) : matrix(steps, sums.shape[1]),
                matrix(sums.shape[0], sums.shape[1])});
  expect_count("combiners", op.combiners.size(), 1);
  expect_combiner(op.combiners[0], Type::scalar(sums.element));
  if (merging(op.combiners[0]) != Opcode::add) fail("it adds its products by add or fma");
  return sums;
}

void Verifier::expect_guard(const Op& op, std::size_t position, int lanes,
                            bool may_be_scalar) const {
  if (position >= op.operands.size()) return;
  if (may_be_scalar && op.operands[position]->type == Type::scalar(i1)) return;
  expect_types("its guard", std::span(op.operands).subspan(position), {Type::scalar(i1, lanes)});
}

void Verifier::expect_writable(Val buffer, DType element) const {
  if (!buffer->is(Opcode::alloc) && !is_aliased(function_, buffer))
    fail("it writes to {}, which is read-only", describe(buffer));
  if (buffer->element() != element)
    fail("it writes {} to {}", kiln::name_of(element), print(buffer->type));
}

Types Verifier::check_access(const Op& op) const {
  const Vals& in = op.operands;
  switch (op.code) {
    case Opcode::load:
      expect_parts(op, {.operands = 1, .indices = 2, .may_have_guard = true});
      expect_guard(op, 1, declared(op).lanes, true);
      return {Type::scalar(tensor(in[0]).element, declared(op).lanes)};
    case Opcode::load_word: {
      expect_parts(op, {.operands = 1, .indices = 1});
      const DType part = tensor(in[0]).element;
      if (!(op.step == 2 && part == i16) && !((op.step == 2 || op.step == 4) && part == i8))
        fail("a word holds two i16, or two or four i8");
      return {Type::scalar(i32, declared(op).lanes)};
    }
    case Opcode::gather: {
      expect_parts(op, {.operands = 2, .may_have_guard = true});
      const int lanes = in[1]->type.lanes;
      expect_types("its offsets", std::span(in).subspan(1, 1), {Type::scalar(i64, lanes)});
      expect_guard(op, 2, lanes, true);
      return {Type::scalar(tensor(in[0]).element, lanes)};
    }
    case Opcode::store:
      expect_parts(op, {.operands = 2, .indices = 3, .may_have_guard = true});
      expect_writable(in[0], number(in[1]).element);
      expect_guard(op, 2, in[1]->type.lanes, false);
      return {};
    case Opcode::transpose:
      expect_parts(op, {.operands = 2, .indices = 6});
      expect_writable(in[0], tensor(in[1]).element);
      return {};
    case Opcode::multiply_tiles: {
      expect_parts(op, {.operands = 3, .indices = 7});
      expect_count("combiners", op.combiners.size(), 1);
      const bool is_float = op.combiners[0] == Opcode::dot_bf16;
      if (!is_float && op.combiners[0] != Opcode::dot_i8) fail("it takes dot_bf16 or dot_i8");
      expect_writable(in[0], is_float ? f32 : i32);
      for (const Val operand : {in[1], in[2]}) {
        if (tensor(operand).element != in[0]->element() && (is_float || operand->element() != i8))
          fail("{} holds no words for it", print(operand->type));
      }
      if (mod(op.indices[6], kTileWords) != 0) fail("it takes {} words at a time", kTileWords);
      return {};
    }
    case Opcode::copy:
      expect_parts(op, {.operands = 2, .indices = 3, .may_have_guard = true});
      expect_writable(in[0], tensor(in[1]).element);
      expect_guard(op, 2, static_cast<int>(op.indices[2].constant_term()), true);
      return {};
    case Opcode::load_matrices:
      expect_parts(op, {.operands = 1, .indices = 1});
      if (size_of(tensor(in[0]).element) > (op.is_transposed ? 2 : 4))
        fail("its elements are too wide");
      return {Type::scalar(in[0]->element(), 16 / size_of(in[0]->element()))};
    default:
      expect_parts(op, {.operands = 1, .indices = 1});
      tensor(in[0]);
      return {};
  }
}

void Verifier::expect_accumulators(Val accumulators, DType operand) const {
  if (size_of(operand) > (is_float(operand) ? 4 : 1))
    fail("it cannot multiply {}", name_of(operand));
  if (number(accumulators).element != (is_float(operand) ? f32 : i32))
    fail("it cannot add products of {} to {}", name_of(operand), print(accumulators->type));
}

Type Verifier::check_mma(const Op& op) const {
  const Vals& in = op.operands;
  expect_parts(op, {.operands = 3});
  expect_types("its operands", in, {number(in[0]), in[0]->type, in[2]->type});
  expect_accumulators(in[2], in[0]->element());
  expect_count("numbers for its layouts", op.axes.size(), 8);
  const int lanes = in[2]->type.lanes;
  if (lanes != 4 && lanes != 8) fail("it takes 4 or 8 accumulators from each thread");
  const int subgroup = Fragment::kSide * Fragment::kSide / lanes;
  for (const std::size_t k : {0, 1}) {
    const Fragment fragment = Fragment::from(std::span(op.axes).subspan(4 * k));
    const bool is_whole = std::ranges::min(op.axes) >= 1 && 4 % fragment.threads_in_row == 0 &&
                          fragment.run <= Fragment::kSide &&
                          in[2 * k]->type.lanes % (fragment.run * fragment.height(subgroup)) == 0;
    if (!is_whole || (k == 1 && fragment.threads_in_row * Fragment::kSide < subgroup))
      fail("its layouts do not fit its operands");
  }
  return in[2]->type;
}

Types Verifier::check_asynchronous(const Op& op) {
  const Vals& in = op.operands;
  if (op.code == Opcode::producer) {
    expect_parts(op, {.regions = 1});
    if (signals_ > 0 || op.axes.empty() || std::ranges::min(op.axes) < 1)
      fail("a kernel may have one, with signals that each wait for an arrival");
    signals_ = op.axes.size();
    is_in_producer_ = true;
    check_body(op.body(), Place::kernel_loop, {});
    is_in_producer_ = false;
    expect_count("yields", op.body().yields.size(), 0);
    return {};
  }
  if (op.code == Opcode::start_mma) return {check_start_mma(op)};
  if (op.code == Opcode::finish_mma) {
    expect_parts(op, {.operands = in.empty() ? 0U : 1U, .indices = 1});
    return in.empty() ? Types() : Types{number(in[0])};
  }
  if (signals_ == 0) fail("it needs the signals of a 'producer'");
  if (op.code != Opcode::bulk_copy) {
    expect_parts(op, {.indices = 2, .may_have_guard = op.code == Opcode::arrive});
    expect_guard(op, 0, 1, true);
    return {};
  }
  expect_parts(op, {.operands = 2, .indices = 3 + 3 * op.axes.size()});
  expect_writable(in[0], tensor(in[1]).element);
  const BulkCopy copy(op);
  if (!is_in_producer_ || copy.box.size() < 2 || copy.box.size() > BulkCopy::kMostAxes ||
      copy.box[0] != kPanelBytes / size_of(in[0]->element()) || copy.strides[0] != 1 ||
      std::ranges::min(copy.box) < 1 || std::ranges::max(copy.box) > 256)
    fail("it takes, in a producer, a box of 2 to 5 axes whose rows are {} bytes", kPanelBytes);
  return {};
}

Type Verifier::check_start_mma(const Op& op) const {
  const Vals& in = op.operands;
  expect_parts(op, {.operands = 3, .indices = 3});
  expect_count("numbers for its tiles", op.axes.size(), 4);
  const DType type = tensor(in[2]).element;
  expect_accumulators(in[0], type);
  const std::int64_t steps = op.indices[0].as_constant().value_or(0);
  const bool is_transposed = op.axes[1] != 0 || op.axes[3] != 0;
  const bool is_held = !in[1]->type.is_tensor;
  if (in[1]->element() != type || steps < 1 || steps > 256 ||
      steps * size_of(type) % kStepBytes != 0 || in[0]->type.lanes % 4 != 0 ||
      in[0]->type.lanes > kWarpgroup || (is_held && in[1]->type.lanes != steps / 2) ||
      ((is_held || is_transposed) && size_of(type) != 2))
    fail("no instruction takes these operands");
  return in[0]->type;
}

Type Verifier::check_vector_op(const Op& op) const {
  const Vals& in = op.operands;
  switch (op.code) {
    case Opcode::broadcast:
      expect_parts(op, {.operands = 1});
      expect_types("its operand", in, {Type::scalar(in[0]->element())});
      return Type::scalar(in[0]->element(), declared(op).lanes);
    case Opcode::iota:
      expect_parts(op, {});
      if (is_float(declared(op).element)) fail("it gives integers, not {}", print(declared(op)));
      return Type::scalar(declared(op).element, declared(op).lanes);
    case Opcode::join:
      expect_parts(op, {.operands = std::max<std::size_t>(in.size(), 2)});
      expect_types("its operands", in, Types(in.size(), Type::scalar(in[0]->element())));
      return Type::scalar(in[0]->element(), static_cast<int>(in.size()));
    case Opcode::lookup: {
      expect_parts(op, {.operands = 2});
      const Type& tables = number(in[0]);
      if (size_of(tables.element) != 4 || tables.lanes % kTableLanes != 0)
        fail("its tables must have {} lanes of 32 bits, but it has {}", kTableLanes,
             describe(in[0]));
      expect_types("its operands", in, {tables, Type::scalar(i32, tables.lanes)});
      return tables;
    }
    case Opcode::exchange:
      expect_parts(op, {.operands = 1});
      expect_count("masks", op.axes.size(), 1);
      expect_types("its operand", in, {Type::scalar(i32)});
      return in[0]->type;
    case Opcode::mma: return check_mma(op);
    case Opcode::shuffle: {
      expect_parts(op, {.operands = 2});
      if (number(in[0]).element != number(in[1]).element)
        fail("it cannot mix {}", describe(types_of(in)));
      const int available = in[0]->type.lanes + in[1]->type.lanes;
      for (const int pick : op.axes) {
        if (pick < 0 || pick >= available) fail("it picks lane {} of {}", pick, available);
      }
      return Type::scalar(in[0]->element(), static_cast<int>(op.axes.size()));
    }
    default:
      expect_parts(op, {.operands = 1});
      expect_types("its operand", in, {Type::scalar(i1, in[0]->type.lanes)});
      return Type::scalar(i1);
  }
}

}  // namespace kiln::ir::verifying
