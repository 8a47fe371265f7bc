// A vector of the kernel IR may be several registers wide. It is emitted as parts of one register
// each, op by op, which interleaves their dependence chains and spares LLVM from splitting masks.
#include "codegen/emit_kernel.h"

#include <fmt/core.h>
#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>

#include <algorithm>
#include <unordered_map>

#include "codegen/control_flow.h"
#include "codegen/emit_amx.h"
#include "codegen/emit_memory.h"
#include "codegen/emit_scalar.h"
#include "ir/bounds.h"
#include "passes/kernel/plan_memory.h"

namespace kiln::codegen {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Val;
using llvm::Value;
using Parts = Values;

class KernelEmitter {
 public:
  KernelEmitter(llvm::Function* function, const Features& features)
      : function_(function),
        b(function->getContext()),
        memory_(b, features),
        features_(features),
        part_lanes_(features.vector_bytes / 4) {}

  void emit(const Op& kernel) {
    b.SetInsertPoint(block("entry"));
    const ir::Vals arguments = ir::captures(kernel);
    for (std::size_t k = 0; k < arguments.size(); ++k) {
      llvm::Type* type =
          arguments[k]->type.is_tensor ? static_cast<llvm::Type*>(b.getPtrTy()) : b.getInt64Ty();
      Value* at = b.CreateConstGEP1_64(b.getInt64Ty(), function_->getArg(0), k);
      values_[arguments[k]] = {b.CreateLoad(type, at, arguments[k]->name)};
    }
    Value* slot = function_->getArg(1);
    for (const ir::Expr& bytes : passes::slot_sizes(kernel.body())) {
      slots_.push_back(slot);
      slot = b.CreatePtrAdd(slot, index(bytes));
    }
    emit_tasks(kernel, function_->getArg(2), function_->getArg(3));
    memory_.finish();
    b.CreateRetVoid();
  }

 private:
  // ---- Values ----

  llvm::BasicBlock* block(const char* name) {
    return llvm::BasicBlock::Create(b.getContext(), name, function_);
  }
  Value* scalar(Val value) { return values_.at(value)[0]; }
  Value* index(const ir::Expr& expr) {
    return emit_index(b, expr, [&](Val value) { return scalar(value); });
  }
  int lanes_per_part(Val value) const { return std::min(value->type.lanes, part_lanes_); }

  Parts regroup(const Parts& parts, int lanes) {
    const int have = lanes_of(parts[0]);
    if (have == lanes) return parts;
    Parts regrouped;
    if (have < lanes) {
      for (std::size_t k = 0; k < parts.size(); k += lanes / have) {
        regrouped.push_back(
            llvm::concatenateVectors(b, llvm::ArrayRef(parts).slice(k, lanes / have)));
      }
      return regrouped;
    }
    for (Value* part : parts) {
      for (int first = 0; first < have; first += lanes)
        regrouped.push_back(
            b.CreateShuffleVector(part, llvm::createSequentialMask(first, lanes, 0)));
    }
    return regrouped;
  }

  Parts parts(Val value) { return regroup(values_.at(value), lanes_per_part(value)); }
  Value* whole(Val value) { return regroup(values_.at(value), value->type.lanes)[0]; }

  Parts flattened(std::span<const Val> values) {
    Parts all;
    for (const Val value : values) all.append(parts(value));
    return all;
  }

  // The inverse of `flattened`.
  void define(const ir::Vals& values, llvm::ArrayRef<Value*> all) {
    for (const Val value : values) {
      const int count = (value->type.lanes - 1) / lanes_per_part(value) + 1;
      values_[value] = Parts(all.take_front(count));
      all = all.drop_front(count);
    }
  }

  // ---- Control flow ----

  void emit_region(const ir::Region& region) {
    for (const Op* op : region.ops) emit_op(*op);
  }

  // A loop over bytes alone fits four times the lanes in a register. 0 if the loop has no vectors.
  int part_lanes_for(const ir::Region& body) const {
    int widest = 0;
    ir::walk(body, [&](const Op& op) {
      // The edge mask is computed from i32 lane numbers, which say nothing about the data.
      if (op.results.empty() || op.result()->type.lanes == 1 || op.code == Opcode::broadcast ||
          op.code == Opcode::iota)
        return;
      widest = std::max(widest, size_of(op.result()->element()));
    });
    return features_.vector_bytes / (widest == 0 ? 4 : std::min(widest, 4));
  }

  void emit_loop(const Op& op, Value* begin, Value* end) {
    const int outer_lanes = std::exchange(part_lanes_, part_lanes_for(op.body()));
    const Val outer_loop = std::exchange(innermost_loop_, op.loops[0]);
    const auto body = [&](Value* counter, const Parts& carried) {
      counter->setName(op.loops[0]->name);
      values_[op.loops[0]] = {counter};
      define(op.body().args, carried);
      emit_region(op.body());
      return flattened(op.body().yields);
    };
    define(op.results, emit_counted_loop(b, begin, end, op.step, flattened(op.operands), body));
    innermost_loop_ = outer_loop;
    part_lanes_ = outer_lanes;
  }

  void emit_tasks(const Op& kernel, Value* begin, Value* end) {
    const ir::Region& region = kernel.body();
    if (region.args.empty()) return emit_loop(kernel, begin, end);
    part_lanes_ = part_lanes_for(region);
    llvm::BasicBlock* before = b.GetInsertBlock();
    llvm::BasicBlock* body = block("tasks");
    llvm::BasicBlock* after = block("after");
    b.CreateCondBr(b.CreateICmpSLT(begin, end), body, after);

    b.SetInsertPoint(body);
    llvm::PHINode* task = b.CreatePHI(b.getInt64Ty(), 2, kernel.loops[0]->name);
    innermost_loop_ = kernel.loops[0];
    values_[kernel.loops[0]] = {task};
    values_[region.args[0]] = {b.CreateNSWSub(end, task)};
    emit_region(region);
    Value* next = b.CreateNSWAdd(task, scalar(region.yields[0]));
    task->addIncoming(begin, before);
    task->addIncoming(next, b.GetInsertBlock());
    b.CreateCondBr(b.CreateICmpSLT(next, end), body, after);
    after->moveAfter(b.GetInsertBlock());
    b.SetInsertPoint(after);
  }

  // A loop that runs once is just its body, and a few trips of a small one are written out.
  bool try_unroll(const Op& op) {
    constexpr std::int64_t kMostOps = 32;
    const Val counter = op.loops[0];
    const std::int64_t length = (counter->end - counter->begin).as_constant().value_or(0);
    const std::int64_t trips = length > 0 ? (length - 1) / op.step + 1 : 0;
    const bool is_flat =
        std::ranges::all_of(op.body().ops, [](const Op* inner) { return inner->regions.empty(); });
    if (trips == 0 ||
        (trips > 1 && (!is_flat || trips > 4 || trips * std::ssize(op.body().ops) > kMostOps)))
      return false;

    const int outer_lanes = std::exchange(part_lanes_, part_lanes_for(op.body()));
    const auto assign = [&](const ir::Vals& to, const ir::Vals& from) {
      std::vector<Parts> current;
      for (const Val value : from) current.push_back(values_.at(value));
      for (std::size_t k = 0; k < to.size(); ++k) values_[to[k]] = current[k];
    };
    for (std::int64_t trip = 0; trip < trips; ++trip) {
      values_[counter] = {index(counter->begin + trip * op.step)};
      assign(op.body().args, trip == 0 ? op.operands : op.body().yields);
      emit_region(op.body());
    }
    assign(op.results, op.body().yields);
    part_lanes_ = outer_lanes;
    return true;
  }

  void emit_if(const Op& op) {
    const Parts fallbacks = flattened(std::span(op.operands).subspan(1));
    const auto body = [&] {
      emit_region(op.body());
      return flattened(op.body().yields);
    };
    define(op.results, emit_when(b, scalar(op.operands[0]), fallbacks, body, /*is_rare=*/true));
  }

  // ---- Ops ----

  void emit_op(const Op& op) {
    switch (op.code) {
      case Opcode::for_loop:
        if (!try_unroll(op)) emit_loop(op, index(op.loops[0]->begin), index(op.loops[0]->end));
        break;
      case Opcode::if_else: emit_if(op); break;
      case Opcode::store: emit_store(op); break;
      case Opcode::multiply_tiles: emit_tiles(op); break;
      case Opcode::prefetch: memory_.prefetch(address(op, op.indices[0])); break;
      default: values_[op.result()] = emit_value(op);
    }
  }

  Parts for_each_part(Val result,
                      const std::function<Value*(int part, int first_lane, int lanes)>& emit) {
    Parts results;
    const int lanes = lanes_per_part(result);
    for (int part = 0; part * lanes < result->type.lanes; ++part)
      results.push_back(emit(part, part * lanes, lanes));
    return results;
  }

  // x86 inserts a lone f16 into a register that it does not clear, which chains the iterations of
  // a loop together. So that is widened after its broadcast.
  Value* splat(Val value, int lanes) {
    if (!value->is(Opcode::fcast) || value->def->operands[0]->element() != f16)
      return b.CreateVectorSplat(lanes, scalar(value));
    return emit_scalar_op(b, *value->def,
                          b.CreateVectorSplat(lanes, scalar(value->def->operands[0])), features_);
  }

  Parts emit_value(const Op& op) {
    const Val result = op.result();
    if (ir::is_scalar_op(op.code)) return emit_elementwise(op);
    switch (op.code) {
      case Opcode::constant: return {emit_constant(b.getContext(), *result->as_constant())};
      case Opcode::index: return {index(op.indices[0])};
      case Opcode::alloc: return {slots_.at(op.slot)};
      case Opcode::load:
      case Opcode::gather: return emit_load(op);
      case Opcode::load_word: return emit_load_word(op);
      case Opcode::shuffle: return emit_shuffle(op);
      case Opcode::lookup: return emit_lookup(op);
      case Opcode::broadcast: {
        const int lanes =
            std::min(result->type.lanes, features_.vector_bytes / size_of(result->element()));
        const int per_part = result->element() == i1 ? lanes_per_part(result)
                                                     : std::max(lanes, lanes_per_part(result));
        return Parts(result->type.lanes / per_part, splat(op.operands[0], per_part));
      }
      case Opcode::iota:
        return for_each_part(result, [&](int, int first_lane, int lanes) {
          llvm::SmallVector<llvm::Constant*> numbers;
          for (int lane = 0; lane < lanes; ++lane)
            numbers.push_back(emit_constant(
                b.getContext(), ir::Scalar::integer(result->element(), first_lane + lane)));
          return llvm::ConstantVector::get(numbers);
        });
      case Opcode::any: return {b.CreateOrReduce(b.CreateOr(parts(op.operands[0])))};
      default:
        throw Error(Error::Kind::internal,
                    fmt::format("'{}' reached the emitter", ir::name_of(op.code)),
                    op.location.source());
    }
  }

  // A bf16 is the upper half of an f32, and AVX-512 collects those of two registers in one step.
  std::optional<Parts> try_upper_halves(const Op& op) {
    if (features_.instruction_bytes < 64 || op.code != Opcode::itrunc ||
        op.result()->type.lanes % 32 != 0 || op.result()->element() != i16 ||
        !op.operands[0]->is(Opcode::lshr))
      return std::nullopt;
    const ir::Vals& shift = op.operands[0]->def->operands;
    if (!shift[1]->is(Opcode::broadcast) ||
        shift[1]->def->operands[0]->as_constant() != ir::Scalar{i32, 16})
      return std::nullopt;
    Parts halves;
    for (Value* pair : regroup(values_.at(shift[0]), 32)) {
      halves.push_back(
          b.CreateShuffleVector(b.CreateBitCast(pair, llvm_type(b.getContext(), i16, 64)),
                                llvm::createStrideMask(1, 2, 32)));
    }
    return halves;
  }

  // Whether integer arithmetic makes `value` of several comparisons' results.
  static bool joins_masks(Val value) {
    using enum Opcode;
    constexpr std::size_t kMostVisited = 64;
    ir::Vals found{value};
    int masks = 0;
    for (std::size_t k = 0; k < std::min(found.size(), kMostVisited); ++k) {
      const Op* op = found[k]->def;
      if (!op || !llvm::is_contained({add, bit_and, bit_or, shl, sext, zext, itrunc}, op->code))
        continue;
      masks += op->code == zext && op->operands[0]->element() == i1;
      found.insert(found.end(), op->operands.begin(), op->operands.end());
    }
    return masks > 1;
  }

  Parts emit_elementwise(const Op& op) {
    if (const auto halves = try_upper_halves(op)) return *halves;
    const Val result = op.result();
    // Narrowing several registers at once lets LLVM pack them.
    const bool packs = op.code == Opcode::itrunc && result->element() != i1;
    const int lanes = packs ? std::clamp(features_.vector_bytes / size_of(result->element()),
                                         lanes_per_part(result), result->type.lanes)
                            : lanes_per_part(result);
    llvm::SmallVector<Parts, 3> operands;
    for (const Val operand : op.operands) operands.push_back(regroup(values_.at(operand), lanes));
    // LLVM would narrow the whole sum, and without mask registers each term then needs packing.
    if (packs && lanes > 1 && features_.instruction_bytes < 64 && joins_masks(op.operands[0])) {
      for (Value*& part : operands[0]) part = b.CreateFreeze(part);
    }
    Parts results;
    for (std::size_t part = 0; part < operands[0].size(); ++part) {
      Parts own;
      for (const Parts& operand : operands) own.push_back(operand[part]);
      results.push_back(emit_scalar_op(b, op, own, features_));
    }
    return results;
  }

  Parts emit_lookup(const Op& op) {
    Parts results = regroup(values_.at(op.operands[0]), ir::kTableLanes);
    const Parts keys = regroup(values_.at(op.operands[1]), ir::kTableLanes);
    for (std::size_t k = 0; k < results.size(); ++k)
      results[k] = emit_table_read(b, results[k], keys[k], features_);
    return results;
  }

  Parts emit_shuffle(const Op& op) {
    const int lanes = op.result()->type.lanes;
    const int first = op.axes[0];
    const Parts source = parts(op.operands[0]);
    const int per_part = lanes_of(source[0]);
    const bool is_slice = first + lanes <= op.operands[0]->type.lanes &&
                          llvm::equal(op.axes, llvm::createSequentialMask(first, lanes, 0));
    if (is_slice && first % per_part == 0 && lanes % per_part == 0) {
      return Parts(source.begin() + first / per_part, source.begin() + (first + lanes) / per_part);
    }
    Value* picked = b.CreateShuffleVector(whole(op.operands[0]), whole(op.operands[1]), op.axes);
    return {lanes == 1 ? b.CreateExtractElement(picked, std::uint64_t{0}) : picked};
  }

  // ---- Memory ----

  // The guard among the operands, if there is one: a value for each part of `data`.
  Parts guards(const Op& op, std::size_t position, Val data) {
    const std::size_t count = data->type.lanes / lanes_per_part(data);
    if (op.operands.size() <= position) return Parts(count, nullptr);
    const Val guard = op.operands[position];
    return guard->type.lanes == 1 ? Parts(count, scalar(guard)) : parts(guard);
  }

  Value* address(const Op& op, const ir::Expr& offset) {
    Value* pointer = scalar(op.operands[0]);
    for (const ir::Expr& part : address_steps(offset, innermost_loop_)) {
      if (part != 0) pointer = memory_.address(op.operands[0]->element(), pointer, index(part));
    }
    return pointer;
  }

  // Where all that a loop loads fits the zeros, a shared guard can choose before the loop. Or null.
  Value* address_or_zeros(const Op& load) {
    if (load.operands.size() < 2 || load.operands[1]->type.lanes > 1 || load.indices[1] != 1)
      return nullptr;
    const DType element = load.result()->element();
    const ir::Expr moving = address_steps(load.indices[0], innermost_loop_)[1];
    const ir::Interval reach = ir::range(moving);
    if (moving == 0 || reach.low < 0 ||
        reach.high > MemoryEmitter::kZeroBytes / size_of(element) - load.result()->type.lanes)
      return nullptr;
    Value* start =
        memory_.or_zeros(scalar(load.operands[1]), address(load, load.indices[0] - moving));
    return memory_.address(element, start, index(moving));
  }

  void emit_tiles(const Op& op) {
    const auto matrix = [&](std::size_t k) {
      const DType element = op.operands[k]->element();
      return Matrix{memory_.address(element, scalar(op.operands[k]), index(op.indices[2 * k])),
                    index(op.indices[2 * k + 1] * size_of(element))};
    };
    emit_amx(b, op.combiners[0], matrix(0), matrix(1), matrix(2), index(op.indices[6]));
  }

  Parts emit_load_word(const Op& op) {
    const DType element = op.operands[0]->element();
    const auto each = static_cast<int>(op.step);
    Value* first = address(op, op.indices[0]);
    return for_each_part(op.result(), [&](int, int first_lane, int lanes) {
      Value* narrow = memory_.load(element, lanes * each,
                                   memory_.address(element, first, b.getInt64(first_lane * each)),
                                   b.getInt64(1), nullptr);
      Value* parts = b.CreateSExt(narrow, narrow->getType()->getWithNewBitWidth(32 / each));
      return b.CreateBitCast(parts, llvm_type(b.getContext(), i32, lanes));
    });
  }

  Parts emit_load(const Op& op) {
    const DType element = op.result()->element();
    if (op.code == Opcode::gather) {
      // What all lanes share goes into the pointer, so that work on the rest can leave a loop.
      Value* base = scalar(op.operands[0]);
      Val own = op.operands[1];
      for (int side = 0; side < 2 && own->is(Opcode::add); ++side) {
        const Val shared = own->def->operands[side];
        if (!shared->is(Opcode::broadcast)) continue;
        base = memory_.address(element, base, scalar(shared->def->operands[0]));
        own = own->def->operands[1 - side];
        break;
      }
      const Parts offsets = parts(own);
      const Parts guard = guards(op, 2, op.result());
      return for_each_part(op.result(), [&](int part, int, int) {
        return memory_.gather(element, base, offsets[part], guard[part]);
      });
    }
    Value* first = address_or_zeros(op);
    const Parts guard = guards(op, first ? 2 : 1, op.result());
    if (!first) first = address(op, op.indices[0]);
    Value* stride = index(op.indices[1]);
    return for_each_part(op.result(), [&](int part, int first_lane, int lanes) {
      return memory_.load(
          element, lanes,
          memory_.address(element, first, b.CreateMul(stride, b.getInt64(first_lane))), stride,
          guard[part]);
    });
  }

  void emit_store(const Op& op) {
    const Val data = op.operands[1];
    const DType element = data->element();
    Value* first = address(op, op.indices[0]);
    Value* stride = index(op.indices[1]);
    const bool is_plain = op.operands.size() == 2 && op.indices[1] == 1;
    const int lanes = is_plain ? std::clamp(features_.vector_bytes / size_of(element),
                                            lanes_per_part(data), data->type.lanes)
                               : lanes_per_part(data);
    const Parts vectors = regroup(values_.at(data), lanes);
    if (is_plain && ir::range(op.indices[2]).high > 0) {
      memory_.store_streaming(element, vectors, first,
                              b.CreateICmpSGT(index(op.indices[2]), b.getInt64(0)));
      return;
    }
    const Parts guard = guards(op, 2, data);
    for (std::size_t part = 0; part < vectors.size(); ++part) {
      memory_.store(element, vectors[part],
                    memory_.address(element, first, b.CreateMul(stride, b.getInt64(part * lanes))),
                    stride, guard[part]);
    }
  }

  llvm::Function* function_;
  llvm::IRBuilder<> b;
  MemoryEmitter memory_;
  Features features_;
  int part_lanes_;
  Val innermost_loop_ = nullptr;
  std::vector<Value*> slots_;
  std::unordered_map<Val, Parts> values_;
};

}  // namespace

llvm::Function* emit_kernel(llvm::Module& module, const Op& kernel, const std::string& name,
                            const Features& features) {
  llvm::IRBuilder<> types(module.getContext());
  auto* type = llvm::FunctionType::get(
      types.getVoidTy(),
      {types.getPtrTy(), types.getPtrTy(), types.getInt64Ty(), types.getInt64Ty()}, false);
  auto* function = llvm::Function::Create(type, llvm::GlobalValue::ExternalLinkage, name, module);
  function->addFnAttr(llvm::Attribute::NoUnwind);
  function->addFnAttr("no-builtins");
  function->addParamAttr(1, llvm::Attribute::NoAlias);
  KernelEmitter(function, features).emit(kernel);
  // In a loop that waits for a select, LLVM would rather bet on a branch.
  if (std::ranges::count(kernel.attributes, "branchless", &ir::Choice::name) > 0) {
    for (llvm::Instruction& instruction : llvm::instructions(function)) {
      if (llvm::isa<llvm::SelectInst>(instruction))
        instruction.setMetadata(llvm::LLVMContext::MD_unpredictable,
                                llvm::MDNode::get(module.getContext(), {}));
    }
  }
  return function;
}

}  // namespace kiln::codegen
