#include "sim/decode.h"

#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/GetElementPtrTypeIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Operator.h>

#include <unordered_map>

#include "sim/actions.h"
#include "sim/arithmetic.h"
#include "sim/hopper.h"
#include "sim/step_writer.h"

namespace kiln::sim {
namespace {

using llvm::cast;
using llvm::dyn_cast;
using llvm::Instruction;
using llvm::isa;

// What an undefined value holds: a NaN as any float, and far out of bounds as an index.
constexpr Word kUndefined = 0x7ff5'7fd5'7fd5'7fd5;

class Decoder {
 public:
  explicit Decoder(llvm::Function& function)
      : function_(function),
        layout_(function.getDataLayout()),
        dominators_(function),
        loops_(dominators_),
        out_(kernel_, layout_) {}

  Kernel run() {
    kernel_.name = function_.getName();
    kernel_.has_fnuz = chip() == "gfx942";
    read_thread_limit();
    // Block 0 sets the constants, and block 1 the arguments.
    order_.resize(2);
    const llvm::ReversePostOrderTraversal<llvm::Function*> blocks(&function_);
    order_blocks({blocks.begin(), blocks.end()}, nullptr);
    kernel_.blocks.resize(order_.size());
    kernel_.blocks[0].edges.push_back({.target = 1});
    kernel_.blocks[1].edges.push_back({.target = 2});
    for (const auto& [header, end] : loop_ends_)
      kernel_.blocks[end].edges.push_back({.target = positions_[header]});

    out_.write_to(kernel_.blocks[1].steps, nullptr);
    for (const llvm::Argument& argument : function_.args()) {
      Step& step = out_.add(set_argument, {}, values_[&argument] = out_.fresh(1));
      step.immediate = kernel_.parameters++;
      kernel_.tensor_maps += argument.hasByValAttr() ? 1 : 0;
      step.out_bits = out_.widths(argument.getType())[0];
    }
    for (std::size_t position = 0; position < order_.size(); ++position) {
      if (order_[position]) decode_block(*order_[position], kernel_.blocks[position]);
    }
    share_registers(kernel_);
    return std::move(kernel_);
  }

 private:
  llvm::StringRef chip() const { return function_.getFnAttribute("target-cpu").getValueAsString(); }

  void read_thread_limit() {
    for (const char* name : {"nvvm.reqntid", "nvvm.maxntid", "amdgpu-flat-work-group-size"}) {
      const llvm::StringRef sizes = function_.getFnAttribute(name).getValueAsString();
      if (!sizes.empty()) sizes.substr(sizes.rfind(',') + 1).getAsInteger(10, kernel_.max_threads);
    }
  }

  void order_blocks(const std::vector<llvm::BasicBlock*>& blocks, const llvm::Loop* loop) {
    for (llvm::BasicBlock* block : blocks) {
      const llvm::Loop* own = loops_.getLoopFor(block);
      if (own == loop) {
        positions_[block] = static_cast<int>(order_.size());
        order_.push_back(block);
      } else if (own && own->getHeader() == block && own->getParentLoop() == loop) {
        order_blocks(blocks, own);
        loop_ends_[block] = static_cast<int>(order_.size());
        order_.push_back(nullptr);
      }
    }
  }

  void decode_block(const llvm::BasicBlock& source, Block& block) {
    for (const Instruction& instruction : source) {
      out_.write_to(block.steps, &instruction);
      if (isa<llvm::PHINode>(instruction) || instruction.isTerminator()) continue;
      Registers result = decode_operation(instruction);
      values_[&instruction] = std::move(result);
    }
    const Instruction* last = source.getTerminator();
    if (const auto* branch = dyn_cast<llvm::BranchInst>(last)) {
      if (branch->isConditional()) {
        block.selector = scalar(branch->getCondition());
        add_edge(block, source, branch->getSuccessor(1), 0);
      }
      add_edge(block, source, branch->getSuccessor(0), 1);
    } else if (const auto* choice = dyn_cast<llvm::SwitchInst>(last)) {
      block.selector = scalar(choice->getCondition());
      for (const auto& option : choice->cases())
        add_edge(block, source, option.getCaseSuccessor(), option.getCaseValue()->getZExtValue());
      add_edge(block, source, choice->getDefaultDest(), 0);
    } else if (!isa<llvm::ReturnInst>(last)) {
      out_.add(reach_unreachable, {}, {});
    }
  }

  void add_edge(Block& block, const llvm::BasicBlock& from, const llvm::BasicBlock* to,
                Word value) {
    const bool goes_back = loop_ends_.contains(to) && loops_.getLoopFor(to)->contains(&from);
    Edge edge{.value = value, .target = goes_back ? loop_ends_[to] : positions_[to]};
    // A constant expression is computed in the block, where it may fill every lane.
    out_.write_to(block.steps, from.getTerminator());
    Registers sources;
    Registers targets;
    for (const llvm::PHINode& phi : to->phis()) {
      sources.append(value_of(phi.getIncomingValueForBlock(&from)));
      targets.append(value_of(&phi));
    }
    out_.write_to(edge.steps, from.getTerminator());
    for (std::size_t k = 0; k < sources.size(); ++k) {
      if (llvm::is_contained(llvm::ArrayRef(targets).take_front(k), sources[k]))
        sources[k] = out_.add(move_active_lanes, sources[k], out_.fresh(1)).out[0];
    }
    for (const auto [source, target] : llvm::zip(sources, targets)) {
      if (source != target) out_.add(move_active_lanes, source, target);
    }
    block.edges.push_back(std::move(edge));
  }

  Registers value_of(const llvm::Value* value) {
    if (const auto* constant = dyn_cast<llvm::Constant>(value)) return decode_constant(*constant);
    const auto [entry, is_new] = values_.try_emplace(value);
    if (is_new && !isa<llvm::PHINode>(value)) out_.refuse("an operand of this kind");
    if (is_new) entry->second = out_.fresh(out_.widths(value->getType()).size());
    return entry->second;
  }

  Register scalar(const llvm::Value* value) {
    const Registers registers = value_of(value);
    if (registers.size() != 1) out_.refuse();
    return registers[0];
  }

  Registers decode_constant(const llvm::Constant& constant) {
    if (isa<llvm::ConstantExpr>(constant)) return decode_operation(constant);
    if (const auto* variable = dyn_cast<llvm::GlobalVariable>(&constant)) {
      if (variable->getAddressSpace() != 3 || !variable->isDeclaration())
        out_.refuse("a variable other than the launch's shared memory");
      return {out_.constant(kSharedStart)};
    }
    Registers parts;
    llvm::Type* type = constant.getType();
    if (type->isVectorTy() || type->isStructTy()) {
      const unsigned count = type->isStructTy()
                                 ? type->getStructNumElements()
                                 : cast<llvm::FixedVectorType>(type)->getNumElements();
      for (unsigned k = 0; k < count; ++k) parts.append(value_of(constant.getAggregateElement(k)));
      return parts;
    }
    for (const int bits : out_.widths(type)) {
      Word word = 0;
      if (const auto* integer = dyn_cast<llvm::ConstantInt>(&constant)) {
        word = integer->getValue().extractBitsAsZExtValue(bits, 64 * parts.size());
      } else if (const auto* real = dyn_cast<llvm::ConstantFP>(&constant)) {
        word = real->getValue().bitcastToAPInt().getZExtValue();
      } else if (isa<llvm::UndefValue>(constant)) {
        word = kUndefined & low_bits(bits);
      } else if (!constant.isNullValue()) {
        out_.refuse("a constant of this kind");
      }
      parts.push_back(out_.constant(word));
    }
    return parts;
  }

  // `name` on each element of the operands. One that is a scalar serves every element.
  Registers elementwise(std::string_view name, llvm::ArrayRef<Registers> operands, llvm::Type* from,
                        llvm::Type* to) {
    const bool is_bitwise = name == "select" || name == "and" || name == "or" || name == "xor";
    Registers result;
    for (const int bits : out_.widths(to)) {
      Registers in;
      for (const Registers& operand : operands)
        in.push_back(operand[operand.size() == 1 ? 0 : result.size()]);
      result.push_back(is_bitwise
                           ? out_.compute(name, in, bits, bits)
                           : out_.compute(name, in, from->getScalarType(), to->getScalarType()));
    }
    return result;
  }

  Registers decode_operation(const llvm::User& user) {
    if (const auto* call = dyn_cast<llvm::CallInst>(&user)) return decode_call(*call);
    if (const auto* address = dyn_cast<llvm::GEPOperator>(&user)) return {decode_address(*address)};
    llvm::SmallVector<Registers, 3> x;
    for (const llvm::Value* operand : user.operands()) x.push_back(value_of(operand));
    llvm::Type* to = user.getType();
    llvm::Type* from = x.empty() ? to : user.getOperand(0)->getType();
    const unsigned opcode = llvm::Operator::getOpcode(&user);
    switch (opcode) {
      case Instruction::Load:
      case Instruction::Store: return decode_access(cast<Instruction>(user), x);
      case Instruction::Fence:
        if (llvm::isReleaseOrStronger(cast<llvm::FenceInst>(user).getOrdering()))
          out_.add(release_fence, {}, {});
        return {};
      case Instruction::Freeze: return x[0];
      case Instruction::ExtractElement:
      case Instruction::InsertElement:
      case Instruction::ShuffleVector:
      case Instruction::ExtractValue: return rearrange(user, x);
      case Instruction::ICmp: {
        const auto predicate = cast<llvm::CmpInst>(user).getPredicate();
        return elementwise("icmp." + llvm::CmpInst::getPredicateName(predicate).str(), x, from, to);
      }
      case Instruction::FCmp:
        x.push_back({out_.constant(cast<llvm::CmpInst>(user).getPredicate())});
        break;
      case Instruction::Shl:
      case Instruction::LShr:
        if (const auto* count = dyn_cast<llvm::ConstantInt>(user.getOperand(1));
            count && count->getBitWidth() > 64) {
          const int shift = static_cast<int>(count->getSExtValue());
          return out_.repack(x[0], out_.widths(to), out_.widths(to),
                             opcode == Instruction::Shl ? -shift : shift);
        }
        break;
      default:
        if (Instruction::isCast(opcode)) return decode_cast(opcode, x[0], from, to);
    }
    return elementwise(Instruction::getOpcodeName(opcode), x, from, to);
  }

  Registers decode_cast(unsigned opcode, Registers value, llvm::Type* from, llvm::Type* to) {
    llvm::Type* element = to->getScalarType();
    switch (opcode) {
      case Instruction::AddrSpaceCast:  // a workgroup's own part of a cluster's memory
        if (from->getPointerAddressSpace() != 3 || to->getPointerAddressSpace() != 7) out_.refuse();
        return value;
      case Instruction::Trunc:
      case Instruction::ZExt:
      case Instruction::PtrToInt:
      case Instruction::IntToPtr:
        if (to->isVectorTy())
          return opcode == Instruction::ZExt ? value : elementwise("copy", value, from, to);
        [[fallthrough]];
      case Instruction::BitCast: return out_.repack(value, out_.widths(from), out_.widths(to));
      case Instruction::FPExt:
      case Instruction::FPTrunc:
        for (Register& part : value)
          part = out_.convert_float(part, from->getScalarType(), element);
        return value;
      case Instruction::SIToFP:
      case Instruction::UIToFP: {
        const std::string name = Instruction::getOpcodeName(opcode);
        if (element->isFloatTy()) return elementwise(name + ".f32", value, from, to);
        llvm::Type* wide = to->getWithNewType(llvm::Type::getDoubleTy(to->getContext()));
        return decode_cast(Instruction::FPTrunc, elementwise(name + ".f64", value, from, wide),
                           wide, to);
      }
      default: return elementwise(Instruction::getOpcodeName(opcode), value, from, to);
    }
  }

  // Moving elements about takes no step, unless their positions are computed.
  Registers rearrange(const llvm::User& user, llvm::MutableArrayRef<Registers> x) {
    if (const auto* shuffle = dyn_cast<llvm::ShuffleVectorInst>(&user)) {
      x[0].append(x[1]);
      Registers result;
      for (const int pick : shuffle->getShuffleMask()) result.push_back(x[0][std::max(pick, 0)]);
      return result;
    }
    if (const auto* member = dyn_cast<llvm::ExtractValueInst>(&user)) {
      const std::size_t size = out_.widths(user.getType()).size();
      if (member->getNumIndices() != 1 ||
          !llvm::all_equal(user.getOperand(0)->getType()->subtypes()))
        out_.refuse();
      return Registers(llvm::ArrayRef(x[0]).slice(member->getIndices()[0] * size, size));
    }
    const bool inserts = isa<llvm::InsertElementInst>(user);
    const auto* known = dyn_cast<llvm::ConstantInt>(user.getOperand(x.size() - 1));
    Register found = x[0][0];
    for (Word k = 0; k < x[0].size(); ++k) {
      if (known && !known->equalsInt(k)) continue;
      Register& changed = inserts ? x[0][k] : found;
      const Register chosen = inserts ? x[1][0] : x[0][k];
      if (known) {
        changed = chosen;
        continue;
      }
      const Register matches = out_.compute("icmp.eq", {x.back()[0], out_.constant(k)}, 64, 1);
      changed = out_.compute("select", {matches, chosen, changed}, 64, 64);
    }
    return inserts ? x[0] : Registers{found};
  }

  Register decode_address(const llvm::GEPOperator& operation) {
    Register address = scalar(operation.getPointerOperand());
    const int bits = out_.widths(operation.getType())[0];
    for (auto level = llvm::gep_type_begin(operation); level != llvm::gep_type_end(operation);
         ++level) {
      const llvm::Value* index = level.getOperand();
      if (level.isStruct()) out_.refuse();
      const Register stride = out_.constant(level.getSequentialElementStride(layout_));
      address = out_.compute("index", {scalar(index), stride, address},
                             out_.widths(index->getType())[0], bits);
    }
    return address;
  }

  Registers decode_access(const Instruction& access, llvm::ArrayRef<Registers> x) {
    llvm::Type* type = llvm::getLoadStoreType(&access);
    const Widths parts = out_.widths(type);
    const Word bytes = layout_.getTypeStoreSize(type);
    const auto space = static_cast<Space>(llvm::getLoadStoreAddressSpace(&access));
    if ((space != Space::global && space != Space::shared) || access.isAtomic() ||
        type->isStructTy() || bytes > kMaxAccessBytes || (parts.size() > 1 && parts[0] % 8 != 0)) {
      out_.refuse();
    }
    Step& step = isa<llvm::LoadInst>(access) ? out_.add(load_value, x[0], out_.fresh(parts.size()))
                                             : out_.add(store_value, x[1], {});
    if (isa<llvm::StoreInst>(access)) step.in.append(x[0]);
    step.in_bits = step.out_bits = parts[0];
    step.immediate = bytes;
    step.space = space;
    step.alignment = static_cast<int>(llvm::getLoadStoreAlignment(&access).value());
    return step.out;
  }

  Registers decode_call(const llvm::CallInst& call) {
    if (const auto* assembly = dyn_cast<llvm::InlineAsm>(call.getCalledOperand())) {
      Registers inputs;
      for (const llvm::Value* argument : call.args()) inputs.push_back(scalar(argument));
      kernel_.is_asynchronous = true;
      return decode_wgmma(*assembly, inputs, out_);
    }
    const auto* intrinsic = dyn_cast<llvm::IntrinsicInst>(&call);
    if (!intrinsic || intrinsic->getIntrinsicID() == llvm::Intrinsic::not_intrinsic)
      out_.refuse("a call");
    if (intrinsic->isAssumeLikeIntrinsic() && call.use_empty()) return {};
    if (intrinsic->getIntrinsicID() == llvm::Intrinsic::fptrunc_round) {
      const llvm::Value* wide = call.getArgOperand(0);
      const llvm::Metadata* mode =
          cast<llvm::MetadataAsValue>(call.getArgOperand(1))->getMetadata();
      if (cast<llvm::MDString>(mode)->getString() != "round.tonearest") out_.refuse();
      return decode_cast(Instruction::FPTrunc, value_of(wide), wide->getType(), call.getType());
    }
    llvm::StringRef name = llvm::Intrinsic::getBaseName(intrinsic->getIntrinsicID());
    const MatrixInstruction matrix = find_matrix_instruction(name, chip());
    llvm::SmallVector<Registers, 3> x;
    Registers all;
    bool has_accumulators = false;
    for (const llvm::Value* argument : call.args()) {
      llvm::Type* type = argument->getType();
      x.push_back(value_of(argument));
      // Several factors may share a word. They come before the accumulators.
      has_accumulators |= type == call.getType() && x.size() > 2;
      const bool is_factor = matrix.run && !has_accumulators && !type->isIntegerTy(1) &&
                             (!call.getType()->isStructTy() ||
                              x.size() + call.getType()->getStructNumElements() <= call.arg_size());
      all.append(is_factor
                     ? out_.repack(x.back(), out_.widths(type),
                                   Widths(layout_.getTypeSizeInBits(type) / matrix.factor_bits,
                                          matrix.factor_bits))
                     : x.back());
    }
    if (const Action action = find_asynchronous(name)) {
      kernel_.is_asynchronous = true;
      return out_.add(action, all, out_.fresh(out_.widths(call.getType()).size())).out;
    }
    if (const Action action = matrix.run ? matrix.run : find_intrinsic(name))
      return out_.add(action, all, out_.fresh(out_.widths(call.getType()).size())).out;
    if (x.empty() || call.getType()->isVoidTy()) out_.refuse();
    if (name == "llvm.amdgcn.sdot4" && cast<llvm::Constant>(call.getArgOperand(3))->isNullValue())
      return {out_.compute("llvm.nvvm.idp4a.s.s", llvm::ArrayRef(all).drop_back(), 32, 32)};
    if (name.consume_front("llvm.vector.reduce.")) {
      const std::string combiner = find_arithmetic(name, 0) ? name.str() : "llvm." + name.str();
      for (const Register next : llvm::drop_begin(all))
        all[0] = out_.compute(combiner, {all[0], next}, call.getType(), call.getType());
      return {all[0]};
    }
    return elementwise(name, x, call.getArgOperand(0)->getType(), call.getType());
  }

  llvm::Function& function_;
  const llvm::DataLayout& layout_;
  llvm::DominatorTree dominators_;
  llvm::LoopInfo loops_;
  Kernel kernel_;
  StepWriter out_;
  std::vector<const llvm::BasicBlock*> order_;  // null for a block of the simulator's own
  llvm::DenseMap<const llvm::BasicBlock*, int> positions_;
  llvm::DenseMap<const llvm::BasicBlock*, int> loop_ends_;  // by header
  std::unordered_map<const llvm::Value*, Registers> values_;
};

}  // namespace

Kernel decode(llvm::Function& function) { return Decoder(function).run(); }

}  // namespace kiln::sim
