// Index arithmetic takes 32 bits wherever its range allows, as a GPU has no wider integer units.
// An access is as wide as its offset is known to be aligned.
#include "gpu/emit_thread.h"

#include <fmt/core.h>
#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/Module.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "codegen/control_flow.h"
#include "codegen/emit_scalar.h"
#include "gpu/alignment.h"
#include "gpu/vendor.h"
#include "ir/bounds.h"
#include "passes/kernel/plan_memory.h"

namespace kiln::gpu {
namespace {

constexpr std::size_t kMostArguments = 500;  // within the 4 KiB that both vendors allow

// Leaves room to count one step past the end.
bool fits_32_bits(const ir::Expr& expr) {
  constexpr std::int64_t kLimit = std::int64_t{1} << 30;
  const ir::Interval bounds = ir::range(expr);
  return bounds.low >= -kLimit && bounds.high <= kLimit;
}

llvm::Function* declare_kernel(llvm::Module& module, const std::string& name,
                               llvm::ArrayRef<llvm::Type*> parameters, const Chip& chip) {
  auto* type =
      llvm::FunctionType::get(llvm::Type::getVoidTy(module.getContext()), parameters, false);
  auto* function = llvm::Function::Create(type, llvm::GlobalValue::ExternalLinkage, name, module);
  function->addFnAttr(llvm::Attribute::NoUnwind);
  function->addFnAttr(llvm::Attribute::Convergent);
  function->addFnAttr("no-builtins");
  function->addFnAttr("target-cpu", chip.name);
  return function;
}

class ThreadEmitter {
  using Op = ir::Op;
  using Opcode = ir::Opcode;
  using Val = ir::Val;
  using Value = llvm::Value;
  using Values = codegen::Values;

 public:
  ThreadEmitter(llvm::Module& module, const Chip& chip)
      : module_(module), b(module.getContext()), chip_(chip), vendor_(*chip.vendor) {}

  llvm::Function* emit(const Op& kernel, const std::string& name) {
    const ir::Vals arguments = ir::captures(kernel);
    if (arguments.size() > kMostArguments) {
      throw Error(
          Error::Kind::program,
          fmt::format("this body uses {} tensors and sizes, but a GPU's kernel takes at most {}",
                      arguments.size(), kMostArguments),
          kernel.location.source());
    }
    std::vector<llvm::Type*> types(arguments.size() + 1, b.getInt64Ty());
    for (std::size_t k = 0; k < arguments.size(); ++k) {
      if (arguments[k]->type.is_tensor) types[k] = b.getPtrTy(kGlobalSpace);
    }

    function_ = declare_kernel(module_, name, types, chip_);
    bind_arguments(kernel, arguments);

    b.SetInsertPoint(llvm::BasicBlock::Create(b.getContext(), "entry", function_));
    llvm::Type* task_type = type_for(kernel.loops[0]);
    define_index(kernel.loops[0],
                 b.CreateAdd(b.CreateTrunc(function_->getArg(arguments.size()), task_type),
                             b.CreateZExt(vendor_.workgroup(b), task_type)));
    define_index(kernel.loops[1], vendor_.thread(b));
    ir::Expr offset;
    for (const ir::Expr& bytes : passes::slot_sizes(kernel.body())) {
      slots_.push_back(b.CreatePtrAdd(shared_memory(), index(offset, b.getInt32Ty())));
      offset = offset + bytes;
    }
    vendor_.mark_kernel(*function_, static_cast<int>(kernel.loops[1]->end.constant_term()),
                        offset.constant_term());
    emit_region(kernel.body());
    b.CreateRetVoid();
    return function_;
  }

 private:
  void bind_arguments(const Op& kernel, const ir::Vals& arguments) {
    std::unordered_set<Val> written;
    ir::walk(kernel.body(), [&](const Op& op) {
      if (op.code == Opcode::store) written.insert(op.operands[0]);
    });
    for (std::size_t k = 0; k < arguments.size(); ++k) {
      llvm::Argument* argument = function_->getArg(k);
      argument->setName(arguments[k]->name);
      values_[arguments[k]] = argument;
      // To LLVM, no other thread writes through a `noalias` pointer, even across a barrier.
      if (!arguments[k]->type.is_tensor || written.contains(arguments[k])) continue;
      argument->addAttr(llvm::Attribute::NoAlias);
      argument->addAttr(llvm::Attribute::ReadOnly);
    }
  }

  llvm::GlobalVariable* shared_memory() {
    constexpr const char* kName = "kiln_shared";
    if (llvm::GlobalVariable* known = module_.getNamedGlobal(kName)) return known;
    auto* memory = new llvm::GlobalVariable(
        module_, llvm::ArrayType::get(b.getInt8Ty(), 0), false, llvm::GlobalValue::ExternalLinkage,
        nullptr, kName, nullptr, llvm::GlobalValue::NotThreadLocal, kSharedSpace);
    memory->setAlignment(llvm::Align(kAccessBytes));
    return memory;
  }

  // ---- Indices ----

  llvm::Type* type_for(const ir::Expr& expr) {
    return fits_32_bits(expr) ? b.getInt32Ty() : b.getInt64Ty();
  }

  void define_index(Val value, Value* number) {
    values_[value] = b.CreateSExt(number, b.getInt64Ty());
    if (number->getType()->isIntegerTy(32)) narrow_[value] = number;
  }

  Value* atom(const ir::Atom& atom) {
    using Kind = ir::Atom::Kind;
    if (atom.kind == Kind::value)
      return narrow_.contains(atom.value) ? narrow_[atom.value] : values_.at(atom.value);
    const bool is_narrow = fits_32_bits(atom.lhs()) && fits_32_bits(atom.rhs());
    const bool divides = atom.kind == Kind::floordiv || atom.kind == Kind::mod;
    if (divides && (ir::range(atom.lhs()).low < 0 || ir::range(atom.rhs()).low <= 0))
      return codegen::emit_index(b, ir::Expr(atom), [&](Val value) { return values_.at(value); });
    llvm::Type* type = is_narrow ? b.getInt32Ty() : b.getInt64Ty();
    Value* x = index(atom.lhs(), type);
    Value* y = index(atom.rhs(), type);
    switch (atom.kind) {
      case Kind::floordiv: return b.CreateUDiv(x, y);
      case Kind::mod: return b.CreateURem(x, y);
      case Kind::min: return b.CreateBinaryIntrinsic(llvm::Intrinsic::smin, x, y);
      default: return b.CreateBinaryIntrinsic(llvm::Intrinsic::smax, x, y);
    }
  }

  // Sums and products may wrap on the way to a result that fits.
  Value* index(const ir::Expr& expr, llvm::Type* wanted) {
    llvm::Type* type = wanted->isIntegerTy(32) ? wanted : type_for(expr);
    const auto number = [&](std::int64_t value) {
      return llvm::ConstantInt::get(type, value, /*IsSigned=*/true, /*ImplicitTrunc=*/true);
    };
    Values parts;
    for (const ir::Term& term : expr.terms()) {
      Value* part = nullptr;
      for (const ir::Atom& factor : term.factors) {
        Value* own = b.CreateSExtOrTrunc(atom(factor), type);
        part = part ? b.CreateMul(part, own) : own;
      }
      if (term.coefficient != 1) part = b.CreateMul(part, number(term.coefficient));
      parts.push_back(part);
    }
    if (parts.empty() || expr.constant_term() != 0) parts.push_back(number(expr.constant_term()));
    return b.CreateSExt(codegen::emit_sum(b, parts), wanted);
  }

  // ---- Control flow ----

  Values values(std::span<const Val> originals) const {
    Values found;
    for (const Val original : originals) found.push_back(values_.at(original));
    return found;
  }

  void define(const ir::Vals& originals, const Values& emitted) {
    for (std::size_t k = 0; k < originals.size(); ++k) values_[originals[k]] = emitted[k];
  }

  void emit_loop(const Op& op) {
    const Val loop = op.loops[0];
    const bool is_narrow = fits_32_bits(loop->begin) && fits_32_bits(loop->end + op.step);
    llvm::Type* type = is_narrow ? b.getInt32Ty() : b.getInt64Ty();
    Value* begin = index(loop->begin, type);
    Value* end = index(loop->end, type);
    const Val outer = std::exchange(innermost_loop_, loop);
    const auto body = [&](Value* counter, const Values& carried) {
      counter->setName(loop->name);
      define_index(loop, counter);
      define(op.body().args, carried);
      return emit_region(op.body());
    };
    define(op.results,
           codegen::emit_counted_loop(b, begin, end, op.step, values(op.operands), body));
    innermost_loop_ = outer;
  }

  void emit_if(const Op& op) {
    const auto body = [&] { return emit_region(op.body()); };
    const Values fallbacks = values(std::span(op.operands).subspan(1));
    define(op.results,
           codegen::emit_when(b, values_.at(op.operands[0]), fallbacks, body, /*is_rare=*/true));
  }

  // ---- Memory ----

  // LLVM would pack a vector of i1 into bits.
  llvm::Type* stored_type(DType element, int lanes) {
    return codegen::llvm_type(b.getContext(), element == i1 ? i8 : element, lanes);
  }

  Value* address(Val buffer, const ir::Expr& offset) {
    Value* pointer = values_.at(buffer);
    const bool is_shared = pointer->getType()->getPointerAddressSpace() == kSharedSpace;
    for (const ir::Expr& part : codegen::address_steps(offset, innermost_loop_)) {
      if (part == 0) continue;
      pointer = b.CreateGEP(stored_type(buffer->element(), 1), pointer,
                            index(part, is_shared ? b.getInt32Ty() : b.getInt64Ty()));
    }
    return pointer;
  }

  // A store's guard is the same in every lane.
  Value* guard(const Op& op, std::size_t position) {
    if (op.operands.size() <= position) return nullptr;
    const Val condition = op.operands[position];
    return values_.at(condition->is(Opcode::broadcast) ? condition->def->operands[0] : condition);
  }

  // The elements that one instruction can move.
  static int piece_of(const Op& op, int lanes) {
    const std::int64_t widest = kAccessBytes / size_of(op.operands[0]->element());
    return static_cast<int>(std::min({alignment_of(op.indices[0]), alignment_of(lanes), widest}));
  }

  // Narrow elements travel in whole words, so that LLVM need not take them apart at a branch.
  llvm::Type* moved_type(DType element, int lanes) {
    const int bytes = lanes * size_of(element);
    if (size_of(element) >= 4 || lanes == 1) return stored_type(element, lanes);
    return bytes == 2 ? b.getInt16Ty() : stored_type(i32, bytes / 4);
  }

  Value* emit_load(const Op& op) {
    const DType element = op.result()->element();
    const int lanes = op.result()->type.lanes;
    const int piece = piece_of(op, lanes);
    llvm::Type* moved = moved_type(element, piece);
    Values pieces;
    for (int lane = 0; lane < lanes; lane += piece)
      pieces.push_back(address(op.operands[0], op.indices[0] + lane));
    const auto load_all = [&] {
      for (Value*& at : pieces)
        at = b.CreateAlignedLoad(moved, at, llvm::Align(piece * size_of(element)));
      return pieces;
    };
    const Values zeros(pieces.size(), llvm::Constant::getNullValue(moved));
    Value* condition = guard(op, 1);
    pieces = condition ? codegen::emit_when(b, condition, zeros, load_all) : load_all();
    for (Value*& loaded : pieces) loaded = b.CreateBitCast(loaded, stored_type(element, piece));
    Value* whole = pieces.size() == 1 ? pieces[0]
                   : piece == 1       ? join(pieces)
                                      : llvm::concatenateVectors(b, pieces);
    return element == i1 ? b.CreateIsNotNull(whole) : whole;
  }

  void emit_store(const Op& op) {
    const DType element = op.operands[1]->element();
    const int lanes = op.operands[1]->type.lanes;
    const int piece = piece_of(op, lanes);
    Value* data = values_.at(op.operands[1]);
    if (element == i1) data = b.CreateZExt(data, stored_type(element, lanes));
    const auto store_all = [&] {
      for (int lane = 0; lane < lanes; lane += piece) {
        Value* part = piece == lanes
                          ? data
                          : b.CreateShuffleVector(data, llvm::createSequentialMask(lane, piece, 0));
        b.CreateAlignedStore(b.CreateBitCast(part, moved_type(element, piece)),
                             address(op.operands[0], op.indices[0] + lane),
                             llvm::Align(piece * size_of(element)));
      }
      return Values();
    };
    Value* condition = guard(op, 2);
    condition ? codegen::emit_when(b, condition, {}, store_all) : store_all();
  }

  // ---- Ops ----

  Value* join(llvm::ArrayRef<Value*> scalars) {
    Value* vector =
        llvm::PoisonValue::get(llvm::FixedVectorType::get(scalars[0]->getType(), scalars.size()));
    for (std::size_t lane = 0; lane < scalars.size(); ++lane)
      vector = b.CreateInsertElement(vector, scalars[lane], lane);
    return vector;
  }

  Value* emit_scalar(const Op& op, const Values& x) {
    if (op.code == Opcode::exp2) return b.CreateUnaryIntrinsic(llvm::Intrinsic::exp2, x[0]);
    const DType type = op.result()->element();
    if (op.code != Opcode::fcast || size_of(type) != 2)
      return codegen::emit_scalar_op(b, op, x, {});
    Value* narrow = vendor_.narrow(b, x[0], type == f16 ? b.getHalfTy() : b.getBFloatTy());
    return b.CreateBitCast(narrow, b.getInt16Ty());
  }

  bool has_instruction(const Op& mma) const {
    const Fragment* fragment = chip_.fragment_for(mma.operands[0]->element());
    return fragment && mma.axes == fragment->as_axes() &&
           mma.result()->type.lanes * chip_.subgroup == Fragment::kSide * Fragment::kSide;
  }

  // Null if this chip has no such op.
  Value* emit_value(const Op& op) {
    const Values x = values(op.operands);
    if (ir::is_scalar_op(op.code)) return emit_scalar(op, x);
    switch (op.code) {
      case Opcode::constant:
        return codegen::emit_constant(b.getContext(), {op.result()->element(), op.bits});
      case Opcode::alloc: return slots_.at(op.slot);
      case Opcode::load: return emit_load(op);
      case Opcode::copy:
        return vendor_.copy(b, address(op.operands[0], op.indices[0]),
                            address(op.operands[1], op.indices[1]), guard(op, 2));
      case Opcode::load_matrices:
        return vendor_.load_matrices(b, address(op.operands[0], op.indices[0]), op.is_transposed);
      case Opcode::broadcast: return b.CreateVectorSplat(op.result()->type.lanes, x[0]);
      case Opcode::shuffle: return b.CreateExtractElement(x[0], op.axes[0]);
      case Opcode::join: return join(x);
      case Opcode::exchange: return vendor_.exchange(b, x[0], op.axes[0], chip_.subgroup);
      case Opcode::mma:
        return has_instruction(op) ? vendor_.mma(b, op.operands[0]->element(), x[0], x[1], x[2])
                                   : nullptr;
      default: return nullptr;
    }
  }

  void emit_op(const Op& op) {
    switch (op.code) {
      case Opcode::for_loop: return emit_loop(op);
      case Opcode::if_else: return emit_if(op);
      case Opcode::store: return emit_store(op);
      case Opcode::index:
        return define_index(op.result(), index(op.indices[0], type_for(op.indices[0])));
      case Opcode::barrier:
        if (op.indices.empty()) return vendor_.barrier(b, std::nullopt);
        return vendor_.barrier(b, static_cast<int>(op.indices[0].constant_term()));
      default: break;
    }
    Value* value = emit_value(op);
    if (!value) {
      throw Error(Error::Kind::internal,
                  fmt::format("'{}' reached the emitter for {}", ir::name_of(op.code), chip_.name),
                  op.location.source());
    }
    if (!op.results.empty()) values_[op.result()] = value;
  }

  Values emit_region(const ir::Region& region) {
    for (const Op* op : region.ops) emit_op(*op);
    return values(region.yields);
  }

  llvm::Module& module_;
  llvm::IRBuilder<> b;
  const Chip& chip_;
  const Vendor& vendor_;
  llvm::Function* function_ = nullptr;
  Val innermost_loop_ = nullptr;
  std::vector<Value*> slots_;
  std::unordered_map<Val, Value*> values_;
  std::unordered_map<Val, Value*> narrow_;  // the indices that have a form in 32 bits
};

}  // namespace

llvm::Function* emit_thread(llvm::Module& module, const ir::Op& kernel, const std::string& name,
                            const Chip& chip) {
  return ThreadEmitter(module, chip).emit(kernel, name);
}

void emit_failure_note(llvm::Module& module, const Chip& chip, bool has_index) {
  llvm::IRBuilder<> b(module.getContext());
  llvm::Type* pointer = b.getPtrTy(kGlobalSpace);
  llvm::Type* word = b.getInt64Ty();
  std::vector<llvm::Type*> parameters{pointer, pointer, word};
  if (has_index) parameters.insert(parameters.end(), {pointer, word});
  llvm::Function* kernel = declare_kernel(
      module, has_index ? "kiln_note_stray_index" : "kiln_note_failure", parameters, chip);
  chip.vendor->mark_kernel(*kernel, 1, 0);
  b.SetInsertPoint(llvm::BasicBlock::Create(b.getContext(), "entry", kernel));
  llvm::Value* has_failed = b.CreateIsNull(b.CreateLoad(b.getInt8Ty(), kernel->getArg(0)));
  llvm::Value* failure = kernel->getArg(1);
  llvm::Value* is_first = b.CreateAnd(has_failed, b.CreateIsNull(b.CreateLoad(word, failure)));
  std::vector<llvm::Value*> noted{kernel->getArg(2)};
  if (has_index)
    noted.insert(noted.end(), {b.CreateLoad(word, kernel->getArg(3)), kernel->getArg(4)});
  for (std::size_t k = 0; k < noted.size(); ++k) {
    llvm::Value* place = b.CreateConstGEP1_64(word, failure, k);
    b.CreateStore(b.CreateSelect(is_first, noted[k], b.CreateLoad(word, place)), place);
  }
  b.CreateRetVoid();
}

}  // namespace kiln::gpu
