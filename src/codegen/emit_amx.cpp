// A tile register holds 16 rows of 16 words. Four hold the sums, and two each operand, which is all
// eight. LLVM allocates them, and configures them once for each call of a kernel.
#include "codegen/emit_amx.h"

#include <llvm/IR/IntrinsicsX86.h>

#include "codegen/control_flow.h"
#include "ir/ir.h"

namespace kiln::codegen {

using llvm::Value;

void emit_amx(llvm::IRBuilder<>& b, ir::Opcode dot, const Matrix& sums, const Matrix& left,
              const Matrix& right, Value* words) {
  namespace x86 = llvm::Intrinsic;
  static_assert(ir::kTileSide == 2 * ir::kTileWords);
  Value* rows = b.getInt16(ir::kTileWords);
  Value* bytes = b.getInt16(4 * ir::kTileWords);
  const auto half = [&](int which) { return b.getInt64(std::uint64_t{ir::kTileWords} * which); };
  const auto address = [&](const Matrix& matrix, Value* row, Value* word) {
    return b.CreatePtrAdd(matrix.first,
                          b.CreateAdd(b.CreateMul(row, matrix.row_bytes), b.CreateShl(word, 2)));
  };
  const auto load = [&](const Matrix& matrix, Value* row, Value* word) {
    return b.CreateIntrinsic(x86::x86_tileloadd64_internal,
                             {rows, bytes, address(matrix, row, word), matrix.row_bytes});
  };
  Values first;
  for (int k = 0; k < 4; ++k) first.push_back(load(sums, half(k / 2), half(k % 2)));
  const Values last = emit_counted_loop(
      b, b.getInt64(0), words, ir::kTileWords, first, [&](Value* word, const Values& before) {
        const Values columns{load(right, word, half(0)), load(right, word, half(1))};
        Values after;
        for (int row = 0; row < 2; ++row) {
          Value* own = load(left, half(row), word);
          for (Value* column : columns) {
            after.push_back(b.CreateIntrinsic(
                dot == ir::Opcode::dot_i8 ? x86::x86_tdpbssd_internal : x86::x86_tdpbf16ps_internal,
                {rows, bytes, bytes, before[after.size()], own, column}));
          }
        }
        return after;
      });
  for (int k = 0; k < 4; ++k) {
    b.CreateIntrinsic(
        x86::x86_tilestored64_internal,
        {rows, bytes, address(sums, half(k / 2), half(k % 2)), sums.row_bytes, last[k]});
  }
}

}  // namespace kiln::codegen
