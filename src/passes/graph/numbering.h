// Value numbering across the bodies of different ops.
#pragma once

#include <map>
#include <utility>

#include "ir/rewriter.h"

namespace kiln::passes {

// Copies bodies into one scratch region, where the builder merges equal computations. Two values
// are then the same function of their loops exactly if `map` gives both the same result.
class Numbering : private ir::Builder, public ir::Rewriter {
 public:
  explicit Numbering(const ir::Function& function)
      : Builder(function), Rewriter(static_cast<Builder&>(*this)) {
    open_region({.code = ir::Opcode::generic}, {});
  }

  // Identifies `loop` with every loop of the same extent that was given the same `role`.
  ir::Val number_loop(ir::Val loop, int role) {
    const ir::Expr end = map(loop->end);
    ir::Val& number = loops_[{role, end}];
    if (!number) number = b.loop(0, end);
    bind(loop, number);
    return number;
  }

  ir::Vals number_region(const ir::Region& region) {
    for (std::size_t position = 0; position < region.args.size(); ++position) {
      const ir::Val arg = region.args[position];
      ir::Val& number = args_[{position, arg->element()}];
      if (!number) number = b.carried(arg->type);
      bind(arg, number);
    }
    return inline_region(region);
  }

 private:
  std::map<std::pair<int, ir::Expr>, ir::Val> loops_;
  std::map<std::pair<std::size_t, DType>, ir::Val> args_;
};

}  // namespace kiln::passes
