// Makes a function of some ops of another, for outline.h.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include "ir/ir.h"

namespace kiln::driver {

struct Part {
  ir::Function function;
  ir::Vals inputs;  // of the whole function, as a `runtime::Flow::Call` passes them
  ir::Vals sizes;
};

class PartMaker {
 public:
  using Ops = std::vector<const ir::Op*>;

  PartMaker(const ir::Function& whole, std::span<const std::string> weights);

  // Whether each part gets the tensor by itself: a weight is bound to it, and a fill, or what
  // depends on weights and constants alone, is made again. So a loop's weights are packed once.
  bool is_at_hand(ir::Val tensor) const { return at_hand_.contains(tensor); }

  // The tensors that a part with these ops must be passed.
  ir::Vals inputs_of(const Ops& ops) const;

  // `facts` are known to hold, and start with the requirements of the whole. The part may update an
  // input in place if that `is_spent`.
  Part make(const std::string& name, const Ops& ops, const ir::Vals& results,
            std::span<const ir::Requirement> facts,
            const std::function<bool(ir::Val)>& is_spent) const;

 private:
  Ops with_remade(const Ops& ops) const;
  Part write(const std::string& name, const Ops& ops, const ir::Vals& results,
             std::span<const ir::Requirement> facts) const;
  std::string other_than_a_weight(std::string name) const;

  const ir::Function& whole_;
  std::span<const std::string> weights_;
  std::unordered_set<ir::Val> at_hand_;
};

// Whether `op` can end a call, and so must run even if nothing uses it.
bool may_fail(const ir::Op& op);

}  // namespace kiln::driver
