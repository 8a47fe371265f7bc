#include "codegen/emit_scalar.h"

#include <fmt/core.h>
#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/Intrinsics.h>

#include <algorithm>
#include <bit>

#include "ir/bounds.h"

namespace kiln::codegen {
namespace {

using ir::Opcode;
using llvm::Value;
using Builder = llvm::IRBuilder<>;

[[noreturn]] void not_expanded(const ir::Op& op) {
  throw Error(Error::Kind::internal,
              fmt::format("'{}' on {} reached the emitter", ir::name_of(op.code),
                          name_of(op.operands.back()->element())),
              op.location.source());
}

Value* integer_like(const Value* model, std::int64_t value) {
  return llvm::ConstantInt::getSigned(model->getType(), value);
}

Value* emit_by_name(Builder& b, const ir::Op& op, llvm::ArrayRef<Value*> x, llvm::Type* result) {
  const ir::ScalarOp& row = ir::scalar_op(op.code);
  const bool on_floats = is_float(op.operands[0]->element());
  const llvm::StringRef name = on_floats ? row.llvm_on_floats : row.llvm_on_integers;
  if (name.starts_with("llvm.")) {
    llvm::SmallVector<Value*> arguments(x);
    if (op.code == Opcode::ctlz || op.code == Opcode::cttz)
      arguments.push_back(b.getFalse());  // defined at 0
    return b.CreateIntrinsic(llvm::Intrinsic::lookupIntrinsicID(name), {result}, arguments);
  }
  if (row.is_comparison()) {
    using Compare = llvm::CmpInst;
    for (const auto predicate : on_floats ? Compare::FCmpPredicates() : Compare::ICmpPredicates()) {
      if (Compare::getPredicateName(predicate) == name) return b.CreateCmp(predicate, x[0], x[1]);
    }
  }
  using Instruction = llvm::Instruction;
  for (unsigned code = Instruction::UnaryOpsBegin; code < Instruction::CastOpsEnd; ++code) {
    if (name != Instruction::getOpcodeName(code)) continue;
    if (Instruction::isCast(code))
      return b.CreateCast(static_cast<Instruction::CastOps>(code), x[0], result);
    return b.CreateNAryOp(code, x);
  }
  not_expanded(op);
}

Value* emit_division(Builder& b, const ir::Op& op, Value* x, Value* y) {
  const bool is_signed = op.code == Opcode::sdiv || op.code == Opcode::srem;
  const bool is_quotient = op.code == Opcode::sdiv || op.code == Opcode::udiv;
  const unsigned width = x->getType()->getScalarSizeInBits();
  if (width == 1) return is_quotient ? x : integer_like(x, 0);

  // A lane that a select discards must not trap either.
  Value* undefined = b.CreateICmpEQ(y, integer_like(y, 0));
  if (is_signed) {
    Value* lowest = llvm::ConstantInt::get(x->getType(), llvm::APInt::getSignedMinValue(width));
    Value* is_minus_one = b.CreateICmpEQ(y, integer_like(y, -1));
    const auto* known = llvm::dyn_cast<llvm::Constant>(is_minus_one);
    if (!known || !known->isNullValue())
      undefined = b.CreateOr(undefined, b.CreateAnd(is_minus_one, b.CreateICmpEQ(x, lowest)));
  }
  y = b.CreateSelect(undefined, integer_like(y, 1), y);
  if (lanes_of(x) == 1 || width == 64 || llvm::isa<llvm::Constant>(y))
    return emit_by_name(b, op, {x, y}, x->getType());

  // There is no vector division of integers, but that of floats with twice the bits truncates
  // alike.
  llvm::Type* real = llvm_type(b.getContext(), width == 8 ? f32 : f64, lanes_of(x));
  const auto to_real = [&](Value* value) {
    return is_signed ? b.CreateSIToFP(value, real) : b.CreateUIToFP(value, real);
  };
  Value* exact = b.CreateFDiv(to_real(x), to_real(y));
  Value* quotient =
      is_signed ? b.CreateFPToSI(exact, x->getType()) : b.CreateFPToUI(exact, x->getType());
  return is_quotient ? quotient : b.CreateSub(x, b.CreateMul(quotient, y));
}

Value* emit_float_cast(Builder& b, const ir::Op& op, Value* x, llvm::Type* result) {
  const DType from = op.operands[0]->element();
  const DType to = op.result()->element();
  llvm::Type* half = result->getWithNewType(b.getHalfTy());
  if (from == f16 && to == f32) return b.CreateFPExt(b.CreateBitCast(x, half), result);
  if (from == f32 && to == f16) {
    // Without the fence, LLVM may reach back to an f64 behind `x`, and call a library to narrow it.
    return b.CreateBitCast(b.CreateFPTrunc(b.CreateArithmeticFence(x, x->getType()), half), result);
  }
  if (ir::is_small_float(from) || ir::is_small_float(to)) not_expanded(op);
  return b.CreateFPCast(x, result);
}

// Applies an instruction that exists for `full` lanes only, to as many registers as it takes.
Value* on_whole_registers(Builder& b, llvm::ArrayRef<Value*> operands, int full,
                          llvm::function_ref<Value*(llvm::ArrayRef<Value*>)> emit) {
  const int lanes = lanes_of(operands[0]);
  llvm::SmallVector<Value*> results;
  for (int first = 0; first < lanes; first += full) {
    llvm::SmallVector<int> picks;
    for (int lane = 0; lane < full; ++lane) picks.push_back((first + lane) % lanes);
    llvm::SmallVector<Value*> pieces;
    for (Value* operand : operands)
      pieces.push_back(lanes == 1 ? b.CreateVectorSplat(full, operand)
                                  : b.CreateShuffleVector(operand, picks));
    results.push_back(emit(pieces));
  }
  if (lanes == 1) return b.CreateExtractElement(results[0], std::uint64_t{0});
  Value* all = results.size() == 1 ? results[0] : llvm::concatenateVectors(b, results);
  return b.CreateShuffleVector(all, llvm::createSequentialMask(0, lanes, 0));
}

Value* call(Builder& b, llvm::StringRef intrinsic, llvm::ArrayRef<Value*> arguments,
            llvm::ArrayRef<llvm::Type*> overloads = {}) {
  return b.CreateIntrinsic(llvm::Intrinsic::lookupIntrinsicID(intrinsic), overloads, arguments);
}

Value* emit_scale(Builder& b, llvm::ArrayRef<Value*> operands) {
  constexpr int kCurrentRounding = 4;
  const bool is_double = operands[0]->getType()->getScalarType()->isDoubleTy();
  const int full = is_double ? 8 : 16;
  return on_whole_registers(b, operands, full, [&](llvm::ArrayRef<Value*> x) {
    Value* all = llvm::Constant::getAllOnesValue(b.getIntNTy(full));
    return call(b, fmt::format("llvm.x86.avx512.mask.scalef.{}.512", is_double ? "pd" : "ps"),
                {x[0], x[1], x[0], all, b.getInt32(kCurrentRounding)});
  });
}

// LLVM would turn chains of sums into trees and reorder them, until they no longer fit the
// registers.
Value* in_its_turn(Builder& b, Value* sum) {
  auto* type = llvm::FunctionType::get(sum->getType(), {sum->getType()}, false);
  llvm::CallInst* kept =
      b.CreateCall(llvm::InlineAsm::get(type, "", "=v,0", /*hasSideEffects=*/true), sum);
  kept->setOnlyAccessesInaccessibleMemory();
  kept->setDoesNotThrow();
  kept->addFnAttr(llvm::Attribute::WillReturn);
  return kept;
}

Value* emit_dot(Builder& b, Opcode code, llvm::ArrayRef<Value*> operands, int vector_bytes) {
  return on_whole_registers(b, operands, vector_bytes / 4, [&](llvm::ArrayRef<Value*> x) {
    llvm::Type* part = code == Opcode::dot_bf16  ? b.getBFloatTy()
                       : code == Opcode::dot_i16 ? b.getInt16Ty()
                                                 : b.getInt8Ty();
    llvm::Type* parts =
        llvm::FixedVectorType::get(part, vector_bytes * 8 / part->getScalarSizeInBits());
    Value* y = b.CreateBitCast(x[1], parts);
    Value* z = b.CreateBitCast(x[2], parts);
    switch (code) {
      case Opcode::dot_i8:
        return call(b, "llvm.aarch64.neon.sdot", {x[0], y, z}, {x[0]->getType(), parts});
      case Opcode::dot_u8i8:
        return call(b, fmt::format("llvm.x86.avx512.vpdpbusd.{}", vector_bytes * 8), {x[0], y, z});
      case Opcode::dot_pairs: {
        Value* pairs = call(b,
                            vector_bytes == 64   ? "llvm.x86.avx512.pmaddubs.w.512"
                            : vector_bytes == 32 ? "llvm.x86.avx2.pmadd.ub.sw"
                                                 : "llvm.x86.ssse3.pmadd.ub.sw.128",
                            {y, z});
        Value* sums = b.CreateAdd(b.CreateBitCast(x[0], pairs->getType()), pairs);
        return b.CreateBitCast(in_its_turn(b, sums), x[0]->getType());
      }
      case Opcode::dot_bf16: return call(b, "llvm.x86.avx512bf16.dpbf16ps.512", {x[0], y, z});
      default:
        const char* name = vector_bytes == 64   ? "llvm.x86.avx512.pmaddw.d.512"
                           : vector_bytes == 32 ? "llvm.x86.avx2.pmadd.wd"
                                                : "llvm.x86.sse2.pmadd.wd";
        return in_its_turn(b, b.CreateAdd(x[0], call(b, name, {y, z})));
    }
  });
}

// The instruction gives its second operand for a NaN or a tie. Of its results both ways round, the
// union of the bits keeps a NaN and prefers -0.
Value* emit_x86_extreme(Builder& b, Opcode code, Value* x, Value* y) {
  if (code == Opcode::maximum)
    return b.CreateFNeg(emit_x86_extreme(b, Opcode::minimum, b.CreateFNeg(x), b.CreateFNeg(y)));
  llvm::Type* bits = x->getType()->getWithNewType(b.getIntNTy(x->getType()->getScalarSizeInBits()));
  const auto lesser = [&](Value* first, Value* second) {
    // The fence keeps LLVM from merging the two selects into something slower.
    Value* chosen = b.CreateSelect(b.CreateFCmpOLT(first, second), first, second);
    return b.CreateBitCast(b.CreateArithmeticFence(chosen, chosen->getType()), bits);
  };
  Value* one_way = lesser(x, y);
  return b.CreateBitCast(b.CreateOr(one_way, lesser(y, x)), x->getType());
}

Value* emit_floor_quotient(Builder& b, const ir::Atom& atom, Value* x, Value* y) {
  const ir::Interval divisor = ir::range(atom.rhs());
  Value* zero = b.getInt64(0);
  Value* is_zero = divisor.low > 0 ? b.getFalse() : b.CreateICmpEQ(y, zero);
  Value* quotient = nullptr;
  if (divisor.low >= 0) {
    // For a negative x, floor(x / y) is ~(~x / y).
    Value* sign = ir::range(atom.lhs()).low >= 0 ? zero : b.CreateAShr(x, 63);
    quotient = b.CreateXor(
        b.CreateUDiv(b.CreateXor(x, sign), b.CreateSelect(is_zero, b.getInt64(1), y)), sign);
  } else {
    Value* is_minus_one = b.CreateICmpEQ(y, integer_like(y, -1));
    Value* safe = b.CreateSelect(b.CreateOr(is_zero, is_minus_one), b.getInt64(1), y);
    Value* remainder = b.CreateSRem(x, safe);
    Value* rounded_up = b.CreateAnd(b.CreateICmpNE(remainder, zero),
                                    b.CreateICmpSLT(b.CreateXor(remainder, safe), zero));
    quotient = b.CreateSub(b.CreateSDiv(x, safe), b.CreateZExt(rounded_up, x->getType()));
    quotient = b.CreateSelect(is_minus_one, b.CreateNeg(x), quotient);
  }
  return b.CreateSelect(is_zero, zero, quotient);
}

}  // namespace

llvm::Type* llvm_type(llvm::LLVMContext& context, DType element, int lanes) {
  llvm::Type* scalar = element == f32   ? llvm::Type::getFloatTy(context)
                       : element == f64 ? llvm::Type::getDoubleTy(context)
                                        : llvm::Type::getIntNTy(context, ir::bit_width(element));
  return lanes == 1 ? scalar : llvm::FixedVectorType::get(scalar, lanes);
}

int lanes_of(const Value* value) {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
  return vector ? static_cast<int>(vector->getNumElements()) : 1;
}

llvm::Constant* emit_constant(llvm::LLVMContext& context, ir::Scalar value) {
  llvm::Constant* bits =
      llvm::ConstantInt::get(context, llvm::APInt(ir::bit_width(value.type), value.bits));
  return llvm::ConstantExpr::getBitCast(bits, llvm_type(context, value.type));
}

Value* emit_scalar_op(Builder& b, const ir::Op& op, llvm::ArrayRef<Value*> x,
                      const Features& features) {
  if (ir::is_dot(op.code)) return emit_dot(b, op.code, x, features.instruction_bytes);
  llvm::Type* result = llvm_type(b.getContext(), op.result()->element(), lanes_of(x[0]));
  if (op.code == Opcode::select) return b.CreateSelect(x[0], x[1], x[2]);
  if (op.code == Opcode::bitcast) return b.CreateBitCast(x[0], result);
  if (op.code == Opcode::fcast) return emit_float_cast(b, op, x[0], result);
  if (ir::is_small_float(op.operands[0]->element()) || ir::is_small_float(op.result()->element()))
    not_expanded(op);
  switch (op.code) {
    case Opcode::sdiv:
    case Opcode::udiv:
    case Opcode::srem:
    case Opcode::urem: return emit_division(b, op, x[0], x[1]);
    case Opcode::shl:
    case Opcode::lshr:
    case Opcode::ashr:
      return emit_by_name(b, op, {x[0], b.CreateAnd(x[1], result->getScalarSizeInBits() - 1)},
                          result);
    case Opcode::fptosi:
    case Opcode::fptoui: return b.CreateFreeze(emit_by_name(b, op, x, result));
    case Opcode::maxnum:
    case Opcode::minnum: {
      if (const auto* bound = llvm::dyn_cast<llvm::Constant>(x[1]);
          bound && (bound->isNullValue() || bound->isFiniteNonZeroFP())) {
        Value* stays =
            op.code == Opcode::maxnum ? b.CreateFCmpOGT(x[0], x[1]) : b.CreateFCmpOLT(x[0], x[1]);
        return b.CreateSelect(stays, x[0], x[1]);
      }
      // LLVM's own intrinsics differ between machines on a signalling NaN.
      Value* beats =
          op.code == Opcode::maxnum ? b.CreateFCmpOGT(x[1], x[0]) : b.CreateFCmpOLT(x[1], x[0]);
      return b.CreateSelect(b.CreateFCmpUNO(x[0], x[0]), x[1], b.CreateSelect(beats, x[1], x[0]));
    }
    case Opcode::maximum:
    case Opcode::minimum:
      if (features.is_x86 && op.code == Opcode::maximum && llvm::isa<llvm::Constant>(x[1]) &&
          llvm::cast<llvm::Constant>(x[1])->isNullValue()) {
        // The instruction keeps a NaN and a -0, and the sum makes +0 of that. Without the fence,
        // LLVM would go back to its own longer form.
        Value* chosen = b.CreateSelect(b.CreateFCmpOGT(x[1], x[0]), x[1], x[0]);
        return b.CreateFAdd(b.CreateArithmeticFence(chosen, result), x[1]);
      }
      // Against another constant, LLVM's own form is shorter.
      return features.is_x86 && llvm::none_of(x, llvm::IsaPred<llvm::Constant>)
                 ? emit_x86_extreme(b, op.code, x[0], x[1])
                 : emit_by_name(b, op, x, result);
    case Opcode::scale: return emit_scale(b, x);
    default: return emit_by_name(b, op, x, result);
  }
}

Value* emit_table_read(Builder& b, Value* table, Value* keys, const Features& features) {
  if (features.is_x86 && features.instruction_bytes == 64) {
    const bool is_float = table->getType()->isFPOrFPVectorTy();
    return call(b, fmt::format("llvm.x86.avx512.permvar.{}.512", is_float ? "sf" : "si"),
                {table, keys});
  }
  keys = b.CreateAnd(keys, ir::kTableLanes - 1);
  Value* result = table;
  for (int lane = 0; lane < ir::kTableLanes; ++lane)
    result = b.CreateInsertElement(
        result, b.CreateExtractElement(table, b.CreateExtractElement(keys, lane)), lane);
  return result;
}

Value* emit_index(Builder& b, const ir::Expr& expr,
                  const std::function<Value*(ir::Val)>& value_of) {
  const auto emit_atom = [&](const ir::Atom& atom) -> Value* {
    using Kind = ir::Atom::Kind;
    if (atom.kind == Kind::value) return value_of(atom.value);
    Value* x = emit_index(b, atom.lhs(), value_of);
    Value* y = emit_index(b, atom.rhs(), value_of);
    if (atom.kind == Kind::min) return b.CreateBinaryIntrinsic(llvm::Intrinsic::smin, x, y);
    if (atom.kind == Kind::max) return b.CreateBinaryIntrinsic(llvm::Intrinsic::smax, x, y);
    Value* quotient = emit_floor_quotient(b, atom, x, y);
    return atom.kind == Kind::floordiv ? quotient : b.CreateSub(x, b.CreateMul(quotient, y));
  };

  // Outer values first, so that the partial sums can leave the inner loops.
  std::vector<std::pair<int, const ir::Term*>> terms;
  for (const ir::Term& term : expr.terms()) {
    int newest = 0;
    ir::Expr(term).for_each_value([&](ir::Val value) { newest = std::max(newest, value->id); });
    terms.emplace_back(newest, &term);
  }
  std::ranges::sort(terms);

  std::vector<Value*> parts;
  for (const auto& entry : terms) {
    const ir::Term& term = *entry.second;
    Value* part = term.coefficient == 1 ? nullptr : b.getInt64(term.coefficient);
    for (const ir::Atom& atom : term.factors)
      part = part ? b.CreateMul(emit_atom(atom), part) : emit_atom(atom);
    parts.push_back(part);
  }
  if (parts.empty() || expr.constant_term() != 0) parts.push_back(b.getInt64(expr.constant_term()));
  return emit_sum(b, parts);
}

Value* emit_sum(llvm::IRBuilder<>& b, llvm::ArrayRef<Value*> parts) {
  constexpr std::size_t kLongestChain = 16;
  const std::size_t first =
      parts.size() > kLongestChain ? std::bit_floor(parts.size() - 1) : parts.size() - 1;
  if (first == 0) return parts[0];
  Value* front = emit_sum(b, parts.take_front(first));
  return b.CreateAdd(front, emit_sum(b, parts.drop_front(first)));
}

}  // namespace kiln::codegen
