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

// The x of `select(x < -126, 0, exp2(x))`, which is one instruction; or null.
ir::Val flushed_power(const ir::Op& op) {
  if (op.code != ir::Opcode::select || !op.operands[0]->is(ir::Opcode::olt) ||
      !op.operands[2]->is(ir::Opcode::exp2))
    return nullptr;
  const ir::Val power = op.operands[2]->def->operands[0];
  const ir::Vals& compared = op.operands[0]->def->operands;
  const bool matches = compared[0] == power &&
                       compared[1]->as_constant() == ir::Scalar::real(f32, -126) &&
                       op.operands[1]->as_constant() == ir::Scalar::real(f32, 0);
  return matches ? power : nullptr;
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

    walk(kernel.body(), [&](const Op& op) {
      if (op.code < Opcode::producer || op.code > Opcode::finish_mma) return;
      if (chip_.warpgroup_instructions.empty()) refuse(op);
      warpgroups_ = vendor_.warpgroups();
    });
    views_ = ir::views_of(kernel);
    types.resize(types.size() + views_.size(), b.getPtrTy());

    function_ = declare_kernel(module_, name, types, chip_);
    for (std::size_t k = 0; k < views_.size(); ++k) warpgroups_->mark_tensor_map(*tensor_map(k));
    bind_arguments(kernel, arguments);

    b.SetInsertPoint(llvm::BasicBlock::Create(b.getContext(), "entry", function_));
    llvm::Type* task_type = type_for(kernel.loops[0]);
    define_index(kernel.loops[0],
                 b.CreateAdd(b.CreateTrunc(function_->getArg(arguments.size()), task_type),
                             b.CreateZExt(vendor_.workgroup(b), task_type)));
    define_index(kernel.loops[1], vendor_.thread(b));
    if (warpgroups_)
      own_warpgroup_ = {floordiv(kernel.loops[1], ir::kWarpgroup),
                        warpgroups_->number(b, vendor_.thread(b))};
    for (const Val count : kernel.body().args) {
      Value* workgroups = vendor_.workgroups(b);
      if (!workgroups) refuse(kernel);
      define_index(count, workgroups);
    }
    ir::Expr offset;
    for (const ir::Expr& bytes : passes::slot_sizes(kernel.body())) {
      slots_.push_back(b.CreatePtrAdd(shared_memory(), index(offset, b.getInt32Ty())));
      offset = offset + bytes;
    }
    signals_ = offset.constant_term();
    if (ir::producer_of(kernel))
      consumers_ = static_cast<int>(kernel.loops[1]->end.constant_term());
    vendor_.mark_kernel(*function_, ir::launched_threads(kernel), offset.constant_term());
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
    memory->setAlignment(
        llvm::Align(chip_.warpgroup_instructions.empty() ? kAccessBytes : ir::kSwizzledAlignment));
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
    if (warpgroups_ && ir::Expr(atom) == own_warpgroup_.first) return own_warpgroup_.second;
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
    if (op.code == Opcode::dot_i8) return vendor_.dot_i8(b, x[0], x[1], x[2]);
    if (const Val power = flushed_power(op)) return vendor_.flushed_exp2(b, values_.at(power));
    const DType type = op.result()->element();
    if (op.code == Opcode::fcast && size_of(type) == 1) return vendor_.round_to_fp8(b, x[0], type);
    if (op.code == Opcode::fcast && size_of(op.operands[0]->element()) == 1)
      return vendor_.widen_fp8(b, x[0], op.operands[0]->element());
    if (op.code != Opcode::fcast || size_of(type) != 2)
      return codegen::emit_scalar_op(b, op, x, {});
    Value* narrow = vendor_.narrow(b, x[0], type == f16 ? b.getHalfTy() : b.getBFloatTy());
    return b.CreateBitCast(narrow, b.getInt16Ty());
  }

  Value* emit_mma(const Op& op, const Values& x) {
    const MatrixInstruction* row = chip_.instruction_for(op.operands[0]->element());
    const bool fits =
        row && row->operand == Fragment::from(op.axes) &&
        row->result == Fragment::from(std::span(op.axes).last(4)) &&
        op.result()->type.lanes * chip_.subgroup == Fragment::kSide * Fragment::kSide &&
        op.operands[0]->type.lanes * row->operand.threads_in_row ==
            row->depth * row->operand.height(chip_.subgroup);
    return fits ? vendor_.mma(b, *row, x[0], x[1], x[2]) : nullptr;
  }

  // ---- Warpgroups ----

  llvm::Argument* tensor_map(std::size_t view) {
    return function_->getArg(function_->arg_size() - views_.size() + view);
  }

  Value* signal(const ir::Expr& number) {
    return b.CreatePtrAdd(shared_memory(), index(number * 8 + signals_, b.getInt32Ty()));
  }

  llvm::BasicBlock* new_block(const char* name) {
    return llvm::BasicBlock::Create(b.getContext(), name, function_);
  }

  void only_if(Value* condition, const std::function<void()>& body) {
    if (!condition) return body();
    codegen::emit_when(b, condition, {}, [&] {
      body();
      return Values();
    });
  }

  // The threads past the kernel's own end in here.
  void emit_producer(const Op& op) {
    Value* thread = vendor_.thread(b);
    Value* is_producer = b.CreateICmpEQ(thread, b.getInt32(consumers_));
    only_if(is_producer, [&] {
      for (int k = 0; k < std::ssize(op.axes); ++k)
        warpgroups_->prepare_signal(b, signal(k), op.axes[k]);
    });
    vendor_.barrier(b, {.serves_warpgroups = true});
    llvm::BasicBlock* producer = new_block("producer");
    llvm::BasicBlock* consumers = new_block("consumers");
    b.CreateCondBr(b.CreateICmpUGE(thread, b.getInt32(consumers_)), producer, consumers);
    b.SetInsertPoint(producer);
    warpgroups_->take_role(b, consumers_, true);
    only_if(is_producer, [&] { emit_region(op.body()); });
    b.CreateRetVoid();
    consumers->moveAfter(&function_->back());
    b.SetInsertPoint(consumers);
    warpgroups_->take_role(b, consumers_, false);
  }

  void emit_bulk_copy(const Op& op) {
    const ir::BulkCopy copy(op);
    Values coordinates;
    for (const ir::Expr& at : copy.coordinates) coordinates.push_back(index(at, b.getInt32Ty()));
    const auto view =
        std::ranges::find_if(views_, std::bind_front(&ir::BulkCopy::has_same_view, copy));
    Value* to = address(op.operands[0], copy.to_offset);
    warpgroups_->bulk_copy(b, to, signal(copy.signal), tensor_map(view - views_.begin()),
                           coordinates);
  }

  void emit_await(const Op& op) {
    Value* awaited = signal(op.indices[0]);
    Value* parity = index(op.indices[1], b.getInt32Ty());
    llvm::BasicBlock* again = new_block("await");
    llvm::BasicBlock* after = new_block("after");
    b.CreateBr(again);
    b.SetInsertPoint(again);
    b.CreateCondBr(warpgroups_->has_left_phase(b, awaited, parity), after, again);
    b.SetInsertPoint(after);
  }

  Value* emit_start_mma(const Op& op, const Values& x) {
    const auto operand = [&](std::size_t k) {
      return Warpgroups::Operand{
          op.operands[k]->type.is_tensor ? address(op.operands[k], op.indices[k]) : x[k],
          op.axes[2 * k - 2], op.axes[2 * k - 1] != 0};
    };
    const Warpgroups::Operand first = operand(1);
    const DType type = op.operands[2]->element();
    if (!chip_.instruction_for(type, /*of_warpgroup=*/true)) return nullptr;
    return warpgroups_->start_mma(b, type, static_cast<int>(op.indices[0].constant_term()), first,
                                  operand(2), x[0]);
  }

  // ---- Any op ----

  [[noreturn]] void refuse(const Op& op) const {
    throw Error(Error::Kind::internal,
                fmt::format("'{}' reached the emitter for {}", ir::name_of(op.code), chip_.name),
                op.location.source());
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
      case Opcode::load_matrices: {
        Value* words =
            vendor_.load_matrices(b, address(op.operands[0], op.indices[0]), op.is_transposed);
        return words ? b.CreateBitCast(words,
                                       stored_type(op.result()->element(), op.result()->type.lanes))
                     : nullptr;
      }
      case Opcode::broadcast: return b.CreateVectorSplat(op.result()->type.lanes, x[0]);
      case Opcode::shuffle:
        return op.axes.size() == 1 ? b.CreateExtractElement(x[0], op.axes[0])
                                   : b.CreateShuffleVector(x[0], x[1], op.axes);
      case Opcode::join: return join(x);
      case Opcode::exchange: return vendor_.exchange(b, x[0], op.axes[0], chip_.subgroup);
      case Opcode::mma: return emit_mma(op, x);
      case Opcode::start_mma: return emit_start_mma(op, x);
      case Opcode::finish_mma:
        return warpgroups_->finish_mma(b, static_cast<int>(op.indices[0].constant_term()),
                                       x.empty() ? nullptr : x[0]);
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
        if (op.indices.empty() || !chip_.has_async_copy)
          return vendor_.barrier(b, {.threads = consumers_});
        return vendor_.barrier(b, {static_cast<int>(op.indices[0].constant_term()), consumers_,
                                   warpgroups_ != nullptr});
      case Opcode::producer: return emit_producer(op);
      case Opcode::bulk_copy: return emit_bulk_copy(op);
      case Opcode::await: return emit_await(op);
      case Opcode::arrive:
        return only_if(guard(op, 0), [&] {
          Value* bytes = op.indices[1] == 0 ? nullptr : index(op.indices[1], b.getInt32Ty());
          warpgroups_->arrive(b, signal(op.indices[0]), bytes);
        });
      default: break;
    }
    Value* value = emit_value(op);
    if (!value) refuse(op);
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
  const Warpgroups* warpgroups_ = nullptr;  // if the kernel uses them
  std::pair<ir::Expr, Value*> own_warpgroup_;
  std::vector<ir::BulkCopy> views_;
  int consumers_ = 0;         // the kernel's own threads, if it has a producer too
  std::int64_t signals_ = 0;  // where they start in shared memory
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
