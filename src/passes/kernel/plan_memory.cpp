// Gives each temporary buffer a slot. Buffers whose lifetimes do not overlap share one.
//
//   %a = alloc f32[N]            %a = alloc f32[N] slot 0
//   %b = alloc f32[N]            %b = alloc f32[N] slot 1
//   %c = alloc f32[N]     ->     %c = alloc f32[N] slot 0
//   kernels: x -> a, a -> b, b -> c, c -> result
//
// The same is done for the scratch buffers inside each kernel.
#include "passes/kernel/plan_memory.h"

#include <algorithm>
#include <unordered_map>

#include "ir/rewriter.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;

constexpr int kAlignment = 64;

Expr bytes_of(Val buffer) { return product(buffer->type.shape) * size_of(buffer->element()); }

struct Lifetime {
  Val buffer;
  int first;
  int last;
};

// In order of first use, counted in ops of `region` or, as threads may be anywhere between two of
// them, in barriers.
std::vector<Lifetime> lifetimes(const Region& region, bool has_threads) {
  std::unordered_map<Val, int> position;  // in `all`, or -1 before the first use
  std::vector<Lifetime> all;
  int time = 0;
  for (const Op* next : region.ops) {
    const Op& op = *next;
    if (!has_threads || op.code == Opcode::barrier) ++time;
    if (op.code == Opcode::alloc && std::ranges::count(region.yields, op.result()) == 0)
      position[op.result()] = -1;
    for_each_use(op, [&](Val value) {
      const auto found = position.find(value);
      if (found == position.end()) return;
      if (found->second < 0) {
        found->second = static_cast<int>(all.size());
        all.push_back({value, time, time});
      }
      all[found->second].last = time;
    });
  }
  return all;
}

class SlotAssigner : public Rewriter {
 public:
  using Rewriter::Rewriter;

  void plan(const Region& region, bool has_threads = false) {
    std::vector<Lifetime> occupants;  // the latest of each slot
    for (const Lifetime& lifetime : lifetimes(region, has_threads)) {
      const auto is_free = [&](const Lifetime& occupant) { return occupant.last < lifetime.first; };
      auto slot = std::ranges::find_if(occupants, [&](const Lifetime& occupant) {
        return is_free(occupant) && bytes_of(occupant.buffer) == bytes_of(lifetime.buffer);
      });
      if (slot == occupants.end()) slot = std::ranges::find_if(occupants, is_free);
      if (slot == occupants.end()) slot = occupants.insert(slot, lifetime);
      *slot = lifetime;
      slots_[lifetime.buffer] = static_cast<int>(slot - occupants.begin());
    }
  }

 private:
  Vals rewrite(const Op& op) override {
    if (op.code == Opcode::kernel) plan(op.body(), op.loops.size() > 1);
    if (op.code != Opcode::alloc || !slots_.contains(op.result())) return copy(op);
    Op placed = op;
    placed.slot = slots_[op.result()];
    return copy(placed);
  }

  std::unordered_map<Val, int> slots_;
};

}  // namespace

std::vector<Expr> slot_sizes(const Region& region) {
  std::vector<std::vector<Expr>> candidates;
  for (const Op* op : region.ops) {
    if (op->code != Opcode::alloc || op->slot < 0) continue;
    if (op->slot >= std::ssize(candidates)) candidates.resize(op->slot + 1);
    const Expr bytes = bytes_of(op->result());
    if (std::ranges::count(candidates[op->slot], bytes) == 0) candidates[op->slot].push_back(bytes);
  }
  std::vector<Expr> sizes;
  for (const std::vector<Expr>& slot : candidates) {
    Expr largest = 0;
    for (const Expr& bytes : slot) largest = max(largest, bytes);
    sizes.push_back(ceildiv(largest, kAlignment) * kAlignment);
  }
  return sizes;
}

Function plan_memory(const Function& function, const Options& /*options*/) {
  Builder builder(function);
  SlotAssigner assigner(builder);
  assigner.plan(function.body);
  return assigner.run(function);
}

}  // namespace kiln::passes
