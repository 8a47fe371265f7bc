#include "analysis/dot_products.h"

#include <algorithm>
#include <array>

namespace kiln::analysis {
namespace {

using namespace ir;

struct Widening {
  Opcode code = Opcode::constant;
  DType from = i8;
};

struct Row {
  DotProduct instruction;
  DType accumulator = i32;
  bool Target::* is_present = nullptr;
  std::array<Widening, 3> operands = {};  // each operand must be one of these
};

// Each is better than those before it.
constexpr Row kDotProducts[] = {
    {{Opcode::dot_bf16, 2}, f32, &Target::has_dot_bf16, {{{Opcode::fcast, bf16}}}},
    {{Opcode::dot_i16, 2},
     i32,
     &Target::has_dot_i16,
     {{{Opcode::sext, i8}, {Opcode::zext, i8}, {Opcode::sext, i16}}}},
    {{Opcode::dot_u8i8, 4}, i32, &Target::has_dot_u8i8, {{{Opcode::sext, i8}}}},
    {{Opcode::dot_i8, 4}, i32, &Target::has_dot_i8, {{{Opcode::sext, i8}}}},
    {{Opcode::dot_bf16, 2, "amx_bf16"}, f32, &Target::has_amx, {{{Opcode::fcast, bf16}}}},
    {{Opcode::dot_i8, 4, "amx_i8"}, i32, &Target::has_amx, {{{Opcode::sext, i8}}}},
};

}  // namespace

std::vector<DotProduct> dot_products(const Contraction& contraction, const Target& target,
                                     bool on_tiles) {
  std::vector<DotProduct> possible;
  for (const Row& row : kDotProducts) {
    const auto fits = [&](Val operand) {
      return operand->element() == row.accumulator &&
             std::ranges::any_of(row.operands, [&](const Widening& widening) {
               return widening.code != Opcode::constant && operand->is(widening.code) &&
                      operand->def->operands[0]->element() == widening.from;
             });
    };
    if (target.*row.is_present && row.instruction.on_tiles.empty() != on_tiles &&
        fits(contraction.row_operand) && fits(contraction.column_operand))
      possible.push_back(row.instruction);
  }
  return possible;
}

}  // namespace kiln::analysis
