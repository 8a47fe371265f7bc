#include "codegen/control_flow.h"

#include <llvm/IR/MDBuilder.h>

namespace kiln::codegen {
namespace {

llvm::BasicBlock* new_block(llvm::IRBuilder<>& b, const char* name) {
  return llvm::BasicBlock::Create(b.getContext(), name, b.GetInsertBlock()->getParent());
}

void add_incoming(const Values& phis, const Values& incoming, llvm::BasicBlock* from) {
  for (std::size_t k = 0; k < phis.size(); ++k)
    llvm::cast<llvm::PHINode>(phis[k])->addIncoming(incoming[k], from);
}

Values make_phis(llvm::IRBuilder<>& b, const Values& incoming, llvm::BasicBlock* from) {
  Values phis;
  for (const llvm::Value* value : incoming) phis.push_back(b.CreatePHI(value->getType(), 2));
  add_incoming(phis, incoming, from);
  return phis;
}

// Goes on in `after`, which both the open block and `before` lead to.
Values meet(llvm::IRBuilder<>& b, llvm::BasicBlock* after, const Values& computed,
            llvm::BasicBlock* before, const Values& fallbacks) {
  llvm::BasicBlock* last = b.GetInsertBlock();
  after->moveAfter(last);
  b.SetInsertPoint(after);
  Values phis = make_phis(b, fallbacks, before);
  add_incoming(phis, computed, last);
  return phis;
}

}  // namespace

Values emit_counted_loop(llvm::IRBuilder<>& b, llvm::Value* begin, llvm::Value* end,
                         std::int64_t step, const Values& initial,
                         llvm::function_ref<Values(llvm::Value*, const Values&)> body) {
  llvm::BasicBlock* before = b.GetInsertBlock();
  llvm::BasicBlock* loop = new_block(b, "loop");
  llvm::BasicBlock* after = new_block(b, "after");
  b.CreateCondBr(b.CreateICmpSLT(begin, end), loop, after);

  b.SetInsertPoint(loop);
  const Values counter = make_phis(b, {begin}, before);
  const Values carried = make_phis(b, initial, before);
  const Values next = body(counter[0], carried);
  llvm::Value* advanced = b.CreateNSWAdd(counter[0], llvm::ConstantInt::get(end->getType(), step));
  b.CreateCondBr(b.CreateICmpSLT(advanced, end), loop, after);
  add_incoming(counter, {advanced}, b.GetInsertBlock());
  add_incoming(carried, next, b.GetInsertBlock());
  return meet(b, after, next, before, initial);
}

Values emit_when(llvm::IRBuilder<>& b, llvm::Value* condition, const Values& fallbacks,
                 llvm::function_ref<Values()> body, bool is_rare) {
  llvm::BasicBlock* before = b.GetInsertBlock();
  llvm::BasicBlock* taken = new_block(b, is_rare ? "rare" : "taken");
  llvm::BasicBlock* after = new_block(b, "after");
  b.CreateCondBr(condition, taken, after,
                 is_rare ? llvm::MDBuilder(b.getContext()).createUnlikelyBranchWeights() : nullptr);
  b.SetInsertPoint(taken);
  const Values computed = body();
  b.CreateBr(after);
  return meet(b, after, computed, before, fallbacks);
}

std::array<ir::Expr, 3> address_steps(const ir::Expr& offset, ir::Val loop) {
  ir::Expr moving;
  for (const ir::Term& term : offset.terms()) {
    if (ir::Expr(term).uses(loop)) moving = moving + ir::Expr(term);
  }
  return {offset - moving - offset.constant_term(), moving, offset.constant_term()};
}

}  // namespace kiln::codegen
