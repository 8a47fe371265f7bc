#include "driver/outline.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "driver/part.h"
#include "driver/plan_writer.h"
#include "passes/sort/sort.h"

namespace kiln::driver {
namespace {

using namespace ir;
using runtime::Flow;

constexpr std::string_view kPartInfix = ".part.";

// The ops of one part, or one size, branch or loop.
struct Piece {
  PartMaker::Ops ops;
  std::vector<std::vector<Piece>> regions = {};
  Vals needs = {};  // the tensors of the flow that it reads, at any depth
};

using Pieces = std::vector<Piece>;

std::optional<Requirement> requirement_of(const Op& op) {
  if (op.code == Opcode::requirement)
    return Requirement{op.relation, op.indices[0], op.indices[1], op.text, op.location};
  if (op.code != Opcode::sort) return std::nullopt;
  return Requirement{Relation::at_most, op.indices[0], op.operands[0]->type.shape.back(),
                     "a sort cannot give more elements than it has", op.location};
}

class FlowWriter : public PlanWriter {
 public:
  FlowWriter(const Function& function, std::span<const std::string> weights, std::size_t first_part)
      : PlanWriter(function),
        maker_(function, weights),
        first_part_(first_part),
        facts_(function.requirements) {}

  Outline write() {
    for (const Val parameter : function_.parameters) add_tensor(parameter);
    Vals updated;
    for (const Alias& alias : function_.aliases) updated.push_back(alias.parameter);
    write_region(function_.body, cut(function_.body), updated);
    flow_.results = numbers_of(function_.body.yields);
    plan_.flow = std::move(flow_);
    for (const ElementSymbol& element : function_.elements) needed_.insert(element.parameter);
    std::vector<bool> reads_input;
    for (const Val parameter : function_.parameters)
      reads_input.push_back(needed_.contains(parameter));
    return {finish(), std::move(parts_), std::move(reads_input)};
  }

 private:
  using Numbers = std::vector<Flow::Tensor>;

  // ---- Pieces ----

  // A size is read only once something uses it, so that several can come from one part.
  Pieces cut(const Region& region) {
    Pieces pieces;
    PartMaker::Ops open;
    PartMaker::Ops unread;
    const auto close = [&] {
      if (!open.empty()) pieces.push_back(piece_of(std::exchange(open, {})));
      for (const Op* size : std::exchange(unread, {})) pieces.push_back(piece_of({size}));
    };
    for (const Op* op : region.ops) {
      const bool stands_alone = is_control(*op) || op->code == Opcode::sort;
      bool waits = false;
      for_each_use(*op, [&](Val used) {
        waits |= used->is_computed && std::ranges::any_of(unread, [&](const Op* size) {
                   return size->symbols[0] == used;
                 });
      });
      if (stands_alone || waits) close();
      (op->code == Opcode::size ? unread : open).push_back(op);
      if (stands_alone) close();
    }
    close();
    needed_.insert(region.yields.begin(), region.yields.end());
    return pieces;
  }

  Piece piece_of(PartMaker::Ops ops) {
    const Op& op = *ops[0];
    const bool is_part = !is_control(op) && op.code != Opcode::size;
    Piece piece{.needs = is_part ? maker_.inputs_of(ops) : op.operands};
    piece.ops = std::move(ops);
    for (const Region& region : is_part ? std::span<const Region>() : op.regions) {
      for (const Piece& inner : piece.regions.emplace_back(cut(region)))
        piece.needs.insert(piece.needs.end(), inner.needs.begin(), inner.needs.end());
      piece.needs.insert(piece.needs.end(), region.yields.begin(), region.yields.end());
    }
    needed_.insert(piece.needs.begin(), piece.needs.end());
    return piece;
  }

  // ---- Tensors and sizes ----

  Flow::Tensor add_tensor(Val tensor) { return numbers_[tensor] = flow_.tensors++; }

  Numbers numbers_of(std::span<const Val> tensors) const {
    Numbers numbers;
    for (const Val tensor : tensors) numbers.push_back(numbers_.at(tensor));
    return numbers;
  }

  // Gives the new sizes of `op` the values that they have in these results.
  void measure(const Op& op, std::span<const Val> results) {
    for (const Val result : results) {
      for (int axis = 0; axis < result->type.rank(); ++axis) {
        const Val symbol = result->type.shape[axis].as_value();
        if (std::ranges::count(op.symbols, symbol) > 0)
          flow_.steps.emplace_back(Flow::Read{register_of(symbol), numbers_.at(result), axis});
      }
    }
  }

  // Returns the step, for `land`.
  std::size_t jump_unless(Register condition, std::size_t target = 0) {
    flow_.steps.emplace_back(Flow::Jump{condition, static_cast<int>(target)});
    return flow_.steps.size() - 1;
  }

  void land(std::size_t jump) {
    std::get<Flow::Jump>(flow_.steps[jump]).target = static_cast<int>(flow_.steps.size());
  }

  Register read(Val tensor) {
    const Register value = new_register();
    flow_.steps.emplace_back(Flow::Read{value, numbers_.at(tensor)});
    return value;
  }

  // ---- Steps ----

  // A tensor that the region makes, or that is among `owned`, is released after its last use.
  // Returns those that it still holds, as they are yielded.
  Numbers write_region(const Region& region, const Pieces& pieces, Vals owned) {
    std::unordered_map<Val, const Piece*> last_users;
    for (const Piece& piece : pieces) {
      for (const Val tensor : piece.needs) last_users[tensor] = &piece;
    }
    for (const Val yield : region.yields) last_users[yield] = nullptr;
    const std::size_t outer_facts = facts_.size();
    for (const Piece& piece : pieces) {
      const auto is_spent = [&](Val tensor) {
        const auto last = last_users.find(tensor);
        return last == last_users.end() || last->second == &piece;
      };
      const Vals made = write_piece(piece, [&](Val tensor) {
        return is_spent(tensor) && std::ranges::count(owned, tensor) > 0;
      });
      owned.insert(owned.end(), made.begin(), made.end());
      const auto spent = std::ranges::partition(owned, std::not_fn(is_spent));
      if (!spent.empty()) flow_.steps.emplace_back(Flow::Assign{numbers_of(spent), {}});
      owned.erase(spent.begin(), spent.end());
    }
    facts_.resize(outer_facts);
    return numbers_of(owned);
  }

  // Returns the tensors that it makes.
  Vals write_piece(const Piece& piece, const std::function<bool(Val)>& is_spent) {
    const Op& op = *piece.ops[0];
    for (const Val symbol : op.symbols) values_[symbol] = new_register();
    if (op.code == Opcode::size) {
      flow_.steps.emplace_back(Flow::Read{register_of(op.symbols[0]), numbers_.at(op.operands[0])});
      return {};
    }
    if (!is_control(op)) return write_call(piece.ops, is_spent);
    for (const Val result : op.results) add_tensor(result);
    op.code == Opcode::branch ? write_branch(op, piece) : write_loop(op, piece, is_spent);
    return op.results;
  }

  Vals write_call(const PartMaker::Ops& ops, const std::function<bool(Val)>& is_spent) {
    Vals results;
    for (const Op* op : ops) {
      if (const std::optional<Requirement> stated = requirement_of(*op))
        flow_.steps.emplace_back(compute(facts_.emplace_back(*stated), flow_.steps));
      std::ranges::copy_if(op->results, std::back_inserter(results),
                           [&](Val result) { return needed_.contains(result); });
    }
    if (results.empty() && std::ranges::none_of(ops, [](const Op* op) { return may_fail(*op); }))
      return {};
    Part part =
        maker_.make(function_.name + std::string(kPartInfix) + std::to_string(parts_.size()), ops,
                    results, facts_, is_spent);
    Flow::Call call{static_cast<int>(first_part_ + parts_.size()), numbers_of(part.inputs)};
    for (const Val symbol : part.sizes) call.sizes.push_back(register_of(symbol));
    for (const Val result : results) call.outputs.push_back(add_tensor(result));
    flow_.steps.emplace_back(std::move(call));
    parts_.push_back(std::move(part.function));
    return results;
  }

  // Makes the first of `values` these results of `op`, and releases `held`.
  void arrive(const Op& op, std::span<const Val> results, std::span<const Val> values,
              const Numbers& held) {
    Flow::Assign assign{numbers_of(results), numbers_of(values.first(results.size()))};
    for (const Flow::Tensor tensor : held) {
      if (std::ranges::count(assign.to, tensor) == 0) assign.to.push_back(tensor);
    }
    flow_.steps.emplace_back(std::move(assign));
    measure(op, results);
  }

  void write_branch(const Op& op, const Piece& piece) {
    std::size_t jump = jump_unless(read(op.operands[0]));
    for (const int side : {0, 1}) {
      const Region& region = op.regions[side];
      arrive(op, op.results, region.yields, write_region(region, piece.regions[side], {}));
      land(std::exchange(jump, side == 0 ? jump_unless(constant(0)) : jump));
    }
  }

  // The state lives in the tensors of the results.
  void write_loop(const Op& op, const Piece& piece, const std::function<bool(Val)>& is_spent) {
    const Region& body = op.body();
    const auto state = std::span(op.results).first(op.operands.size());
    const auto stacks = std::span(op.results).subspan(state.size());
    for (const Region& region : op.regions) {
      for (std::size_t k = 0; k < state.size(); ++k)
        numbers_[region.args[k]] = numbers_.at(state[k]);
    }
    const Val counter = op.code == Opcode::sequence ? op.symbols[0] : nullptr;
    const auto set_counter = [&](Register from, std::int64_t step) {
      flow_.steps.emplace_back(
          runtime::Instruction{Code::add, register_of(counter), from, constant(step)});
    };
    if (counter) set_counter(constant(0), 0);
    for (const Val stack : stacks) allocate(op, stack);
    // Handed over, a first value can be updated in place from the first step on.
    Vals spent = op.operands;
    const auto inside = std::span(piece.needs).subspan(op.operands.size());
    std::erase_if(spent, [&](Val first) {
      return !is_spent(first) || std::ranges::count(inside, first) > 0;
    });
    arrive(op, state, op.operands, numbers_of(spent));

    const std::size_t start = flow_.steps.size();
    Register goes_on = 0;
    if (counter) {
      goes_on = compute(op.indices[0] - counter, flow_.steps);
      facts_.push_back({Relation::at_most, Expr(counter) + 1, op.indices[0],
                        "a step must lie inside its loop", op.location});
    } else {
      const Numbers held = write_region(op.regions[0], piece.regions[0], {});
      goes_on = read(op.regions[0].yields[0]);
      arrive(op, {}, {}, held);
    }
    const std::size_t exit = jump_unless(goes_on);
    const Numbers held = write_region(body, piece.regions.back(), body.args);
    for (std::size_t k = state.size(); k < op.results.size(); ++k) {
      flow_.steps.emplace_back(Flow::Stack{numbers_.at(op.results[k]), numbers_.at(body.yields[k]),
                                           register_of(counter), op.location.source()});
    }
    arrive(op, state, body.yields, held);
    if (counter) {
      set_counter(register_of(counter), 1);
      facts_.pop_back();
    }
    jump_unless(constant(0), start);
    land(exit);
    measure(op, stacks);
  }

  // A size that the first step sets is 0 until then.
  void allocate(const Op& loop, Val stack) {
    Flow::Allocate step{numbers_.at(stack), stack->element()};
    for (const Expr& size : stack->type.shape) {
      const bool is_new = std::ranges::count(loop.symbols, size.as_value()) > 0;
      step.shape.push_back(is_new ? constant(0) : compute(size, flow_.steps));
    }
    flow_.steps.emplace_back(std::move(step));
  }

  PartMaker maker_;
  std::size_t first_part_;
  std::vector<Requirement> facts_;  // that have been checked by now
  std::unordered_set<Val> needed_;  // as tensors of the flow
  std::unordered_map<Val, Flow::Tensor> numbers_;
  Flow flow_;
  std::vector<Function> parts_;
};

}  // namespace

Outline outline(const Function& function, const passes::Options& options, std::size_t first_part) {
  Function whole = options.target.chip ? passes::sort_by_merging(function) : function;
  whole.requirements = passes::check_indices(without_body(whole), options).requirements;
  return FlowWriter(whole, options.weights, first_part).write();
}

void add_flows(std::map<std::size_t, runtime::Plan> flows, std::span<runtime::Plan> plans) {
  for (auto& [position, plan] : flows) {
    for (const Flow::Step& step : plan.flow->steps) {
      const auto* call = std::get_if<Flow::Call>(&step);
      if (!call) continue;
      plans[call->part].is_part = true;
      plans[call->part].name = plan.name;  // for its errors
    }
    plans[position] = std::move(plan);
  }
}

Function without_body(Function function) {
  function.body = {};
  function.aliases.clear();
  return function;
}

std::string owner_of(const std::string& part) {
  const std::size_t infix = part.rfind(kPartInfix);
  return infix == std::string::npos ? "" : part.substr(0, infix);
}

}  // namespace kiln::driver
