#include "gpu/lower/tile_plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "gpu/alignment.h"
#include "gpu/choose/constants.h"
#include "ir/bounds.h"
#include "ir/combiner.h"
#include "passes/tile/attributes.h"

namespace kiln::gpu {

using namespace ir;

namespace {

void expect(bool holds, const Op& op, std::string_view rule) {
  if (holds) return;
  throw Error(Error::Kind::program, fmt::format("on a GPU, this '{}' {}", name_of(op.code), rule),
              op.location.source());
}

// Beyond the largest block, the exact bound does not matter.
int bound_of(const Expr& extent) {
  return static_cast<int>(std::clamp<std::int64_t>(range(extent).high, 1, 2 * kLargestBlock));
}

bool is_at_own_point(const Op& read, const Op& nest) {
  return read.indices.size() <= nest.loops.size() &&
         read.indices == as_exprs(std::span(nest.loops).first(read.indices.size()));
}

void walk_nest(const Op& nest, const std::function<void(const Op&)>& visit) {
  for (const Region& region : nest.regions) walk(region, visit);
}

class TilePlanner {
 public:
  TilePlanner(TilePlan& plan, const Chip& chip) : plan_(plan), blocks_(plan.blocks), chip_(chip) {}

  void run() {
    const Op& kernel = plan_.kernel;
    check_blocks(kernel);
    for (const Op* op : kernel.body().ops) check_op(*op, kernel, /*is_in_branch=*/false);
    place_tiles();
    for (const auto& [op, owner] : ops_) {
      if (is_loop_nest(*op)) check_reads(*op, *owner);
      if (op->code == Opcode::for_loop) find_pipeline(*op);
      if (op->code == Opcode::contract) place_operands(*op, *owner);
    }
  }

 private:
  // ---- What a kernel may hold ----

  void check_blocks(const Op& kernel) const {
    expect(kernel.loops.size() == 1 && kernel.loops[0]->begin == 0 && kernel.body().args.empty(),
           kernel, "must have one loop, over tasks from 0, and take one task at a time");
    expect(!blocks_.uses_matrices || chip_.fragment_for(blocks_.type), kernel,
           fmt::format("has no matrix instructions for {}", name_of(blocks_.type)));
    const auto fits = [](int count, int most) {
      return std::has_single_bit(static_cast<unsigned>(count)) && count <= most;
    };
    const int most_subgroups = blocks_.uses_matrices ? kSubgroupsInBlock : 1;
    expect(
        fits(blocks_.rows, kLargestBlock) && blocks_.stages <= kMostStages &&
            fits(blocks_.subgroups_down, std::min(blocks_.rows / kSmallestBlock, most_subgroups)) &&
            fits(blocks_.subgroups_across, most_subgroups / blocks_.subgroups_down),
        kernel, "has rows, subgroups or stages that no schedule allows");
  }

  static bool is_scalar_work(const Op& op) {
    const bool has_vectors =
        std::ranges::any_of(op.results, [](Val result) { return result->type.lanes > 1; });
    return !has_vectors &&
           (op.code <= Opcode::for_loop || op.code == Opcode::read || op.code == Opcode::load);
  }

  void check_op(const Op& op, const Op& owner, bool is_in_branch) {
    ops_.emplace_back(&op, &owner);
    if (op.code == Opcode::contract) return expect(!is_in_branch, op, "cannot stand under an 'if'");
    if (is_loop_nest(op)) return check_nest(op, owner);
    expect(is_scalar_work(op), op, "cannot stand among tiles");
    for (const Region& region : op.regions) {
      for (const Op* inner : region.ops)
        check_op(*inner, op, is_in_branch || op.code == Opcode::if_else);
    }
  }

  void check_nest(const Op& nest, const Op& owner) {
    expect(!nest.results.empty() || (&owner == &plan_.kernel && nest.rank <= 2), nest,
           "stores, so it must have at most two loops and stand directly in its kernel");
    expect(nest.code == Opcode::generic ||
               (nest.reduced_loops().size() == 1 && nest.rank <= 1 && has_rectangular_loops(nest) &&
                !is_arg_combiner(nest.combiners[0])),
           nest, "must combine the values of one loop, for each row or for all");
    walk_nest(nest, [&](const Op& op) {
      if (op.code != Opcode::store) return expect(is_scalar_work(op), op, "cannot stand in a tile");
      const auto is_other_user = [&](const Op* other) {
        return other != &nest && std::ranges::count(captures(*other), op.operands[0]) > 0;
      };
      expect(plan_.written.insert(op.operands[0]).second &&
                 std::ranges::none_of(plan_.kernel.body().ops, is_other_user),
             op, "must be the only one to its buffer, which no other tile may use");
    });
  }

  void check_reads(const Op& nest, const Op& owner) const {
    const bool is_lazy = !nest.results.empty() && !plan_.layouts.contains(nest.result());
    if (is_lazy) return;
    const Val matrix = plan_.held_operand(nest, 2);
    const bool hands_out = nest.results.empty() && nest.rank == 2;
    walk_nest(nest, [&](const Op& op) {
      if (op.code != Opcode::read || !plan_.layouts.contains(op.operands[0])) return;
      expect(is_at_own_point(op, nest), op, "is of registers, so it must be at its own point");
      expect(!hands_out || op.operands[0] == matrix || op.indices.empty(), op,
             "is of a second tile in registers, but a generic that stores takes only one");
    });
    // It is no larger than a tile that it reads at every point.
    const bool fits = (nest.results.empty() && plan_.held_operand(nest, nest.rank)) ||
                      ((nest.rank < 1 || bound_of(nest.loops[0]->end) <= blocks_.rows) &&
                       (nest.rank < 2 || bound_of(nest.loops[1]->end) <= kLargestBlock));
    expect(nest.rank <= 2 && fits, nest,
           fmt::format("must be at most {} by {}", blocks_.rows, kLargestBlock));
    if (nest.code != Opcode::reduce || !plan_.held_operand(nest, nest.rank + 1)) return;
    expect(nest.rank == 1 || &owner == &plan_.kernel, nest, "must stand directly in its kernel");
    expect(nest.rank == 0 || blocks_.subgroups_across == 1, nest, "needs one subgroup across");
  }

  // ---- Registers ----

  // Tiles that are read at the same points, or that one loop carries, lie alike.
  void link(const Op& op) {
    if (op.code == Opcode::contract) links_.push_back({op.result(), op.operands[2], &op});
    if (op.code == Opcode::for_loop || op.code == Opcode::if_else) {
      const auto initial = std::span(op.operands).last(op.results.size());
      for (std::size_t k = 0; k < op.results.size(); ++k) {
        if (!op.results[k]->type.is_tensor) continue;
        for (const Val other : {initial[k], op.body().yields[k],
                                op.body().args.empty() ? initial[k] : op.body().args[k]})
          links_.push_back({op.results[k], other, &op});
      }
    }
    if (!is_loop_nest(op)) return;
    Val first = op.code == Opcode::generic && !op.results.empty() ? op.result() : nullptr;
    walk_nest(op, [&](const Op& read) {
      if (read.code != Opcode::read || read.indices.size() != op.loops.size() ||
          !is_at_own_point(read, op))
        return;
      if (first) links_.push_back({first, read.operands[0], &op});
      if (!first) first = read.operands[0];
    });
  }

  void hold(Val tile, const Layout& layout) {
    plan_.layouts.try_emplace(tile, layout);
    for (std::size_t known = 0; known < plan_.layouts.size();) {
      known = plan_.layouts.size();
      for (const auto& [x, y, op] : links_) {
        const auto found = plan_.layouts.find(plan_.layouts.contains(x) ? x : y);
        if (found == plan_.layouts.end()) continue;
        const Layout shared = found->second;
        for (const Val either : {x, y}) {
          expect(plan_.layouts.try_emplace(either, shared).first->second == shared, *op,
                 "mixes tiles that lie differently in the threads");
        }
      }
    }
  }

  // Those that are computed from registers stay there.
  void hold_dependents() {
    std::size_t known = 0;
    do {
      known = plan_.layouts.size();
      for (const auto& [op, owner] : ops_) {
        const auto is_held = [&](Val used) { return plan_.layouts.contains(used); };
        if (op->code == Opcode::contract || op->results.empty() ||
            (op->code == Opcode::generic && std::ranges::none_of(captures(*op), is_held)))
          continue;
        for (const Val result : op->results) {
          if (result->type.is_tensor && !is_held(result))
            hold(result, plan_.plain_layout(result->type.shape));
        }
      }
    } while (known < plan_.layouts.size());
  }

  void place_tiles() {
    for (const auto& [op, owner] : ops_) link(*op);
    for (const auto& [op, owner] : ops_) {
      if (op->code != Opcode::contract) continue;
      const Shape& shape = op->result()->type.shape;
      hold(op->result(), {plan_.plain_layout(shape).columns, runs_of_b(*op).is_along_lines});
    }
    hold_dependents();
  }

  // Whether the first operand of `contract` comes from registers, before all are placed.
  bool is_chained(const Op& contract) const {
    const auto is_source = [](Val used) {
      return used->type.is_tensor && !used->is(Opcode::generic);
    };
    const Val a = contract.operands[0];
    if (is_source(a)) return true;
    bool reads_source = false;
    walk(a->def->body(), [&](const Op& op) {
      reads_source |= op.code == Opcode::read && is_source(op.operands[0]);
    });
    return reads_source;
  }

  const Runs& runs_of_b(const Op& contract) const {
    return is_chained(contract) ? blocks_.chained_b : blocks_.b;
  }

  // ---- Shared memory ----

  // A loop fills operands ahead if it can compute them from its index alone.
  void find_pipeline(const Op& loop) {
    const Region& body = loop.body();
    std::unordered_set<Val> late(body.args.begin(), body.args.end());
    for (const auto& [tile, layout] : plan_.layouts) late.insert(tile);
    late = with_dependents(std::move(late), body);
    std::vector<const Op*> contracts;
    for (const Op* op : body.ops) {
      if (op->code != Opcode::contract) continue;
      const auto is_late = [&](Val tile) {
        return late.contains(tile) && !plan_.layouts.contains(tile);
      };
      if (std::ranges::any_of(op->operands, is_late)) return;
      contracts.push_back(op);
    }
    if (loop.step == 1 && std::ssize(contracts) * blocks_.stages > 1)
      plan_.pipelines[&loop] = std::move(contracts);
  }

  // Steps past the end would add +0, which shows if the sum can start from -0.
  static bool could_lose_minus_zero(const Op& contract, const Op& owner) {
    Val start = contract.operands[2];
    const Region& body = owner.body();
    if (body.args == Vals{start} && body.yields == contract.results) start = owner.operands[0];
    const Scalar minus_zero = identity(Opcode::add, start->element());
    return is_float(start->element()) &&
           (!start->is(Opcode::generic) ||
            start->def->body().yields[0]->as_constant().value_or(minus_zero) == minus_zero);
  }

  void place_operands(const Op& op, const Op& owner) {
    const Val a = op.operands[0];
    const Val b = op.operands[1];
    const Layout& layout = plan_.layouts.at(op.result());
    const Expr& extent = a->type.shape[1];
    expect(op.result()->element() == (blocks_.uses_matrices ? f32 : blocks_.type), op,
           fmt::format("cannot take operands of {}", name_of(blocks_.type)));
    expect(!plan_.layouts.contains(b), op, "cannot take its second operand from registers");
    expect(layout.is_along_lines == runs_of_b(op).is_along_lines &&
               bound_of(a->type.shape[0]) <= blocks_.rows &&
               std::max(bound_of(extent), bound_of(op.result()->type.shape[1])) <= kLargestBlock,
           op, fmt::format("must fit the kernel's blocks, in up to {} steps", kLargestBlock));

    const bool is_held = plan_.layouts.contains(a);
    const int unit = std::max(blocks_.uses_matrices ? Fragment::kSide : 8, blocks_.widest());
    const int steps =
        is_held ? plan_.layouts.at(a).columns : (bound_of(extent) + unit - 1) / unit * unit;
    const auto place = [&](Val tile, int lines, const Runs& runs, bool is_transposed) {
      const Expr& along = tile->type.shape[runs.is_along_lines == is_transposed ? 1 : 0];
      const SharedOperand operand{tile,
                                  blocks_.tile(chip_, lines, steps, runs),
                                  plan_.shared_size,
                                  run_within(along, std::min(runs.width, blocks_.widest())),
                                  is_transposed,
                                  plan_.pipelines.contains(&owner) &&
                                      !plan_.layouts.contains(tile) &&
                                      std::ranges::count(owner.body().ops, tile->def) > 0};
      plan_.shared_size += operand.shape.size() * (operand.is_streamed ? blocks_.stages : 1);
      expect(plan_.shared_size * size_of(blocks_.type) <= chip_.shared_bytes, op,
             "needs more shared memory than there is");
      return operand;
    };
    const bool is_direct = is_held && blocks_.uses_matrices && blocks_.subgroups_across == 1;
    SharedOperand first =
        is_direct ? SharedOperand{a} : place(a, blocks_.rows, is_held ? Runs() : blocks_.a, false);
    first.pads_with_minus_zero = extent != steps && could_lose_minus_zero(op, owner);
    plan_.operands[&op] = {first, place(b, layout.columns, runs_of_b(op), !op.is_transposed)};
  }

  struct Link {
    Val x;
    Val y;
    const Op* op;
  };

  TilePlan& plan_;
  const Blocks& blocks_;
  const Chip& chip_;
  std::vector<std::pair<const Op*, const Op*>>
      ops_;  // outside the tiles' bodies, with their owners
  std::vector<Link> links_;
};

}  // namespace

TilePlan::TilePlan(const Op& kernel, const Chip& chip)
    : kernel(kernel), blocks(passes::from_attributes<Blocks>(kernel)) {
  TilePlanner(*this, chip).run();
}

Val TilePlan::held_operand(const Op& nest, int rank) const {
  for (const Val used : captures(nest)) {
    if (layouts.contains(used) && used->type.rank() == rank) return used;
  }
  return nullptr;
}

Layout TilePlan::plain_layout(const Shape& shape) const {
  const unsigned columns = shape.size() == 2 ? bound_of(shape[1]) : 1;
  return {std::max<int>(std::bit_ceil(columns), kSmallestBlock * blocks.subgroups_across)};
}

int run_within(const Expr& extent, int wanted) {
  const unsigned width = std::clamp(wanted, 1, kWidestRun);
  return static_cast<int>(std::min<std::int64_t>(std::bit_floor(width), alignment_of(extent)));
}

}  // namespace kiln::gpu
