// The body is traced once, into a region that belongs to no op. The trace shows how each output
// depends on the accumulators, and the part that an output uses is then replayed into the op that
// suits it.
#include "frontend/mlir/nest.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "frontend/mlir/affine_map.h"
#include "ir/combiner.h"
#include "ir/rewriter.h"

namespace kiln::mlir {
namespace {

using Loops = std::span<const Val>;
using NestPoint = std::vector<Expr>;
using Outputs = std::set<int>;

// A comparison that is true if `element` should replace the accumulator.
struct Contest {
  Opcode wins;
  Val element;

  bool operator==(const Contest&) const = default;
};

// A comparison, with its relatives and the op that picks its winner.
struct Order {
  Opcode code, swapped, negated, strict, pick;
};

std::optional<Order> order_of(Opcode code) {
  using enum Opcode;
  // No ordered float comparison is the negation of another; `constant` stands for none.
  constexpr Order kOrders[] = {
      {sgt, slt, sle, sgt, smax},         {sge, sle, slt, sgt, smax},
      {slt, sgt, sge, slt, smin},         {sle, sge, sgt, slt, smin},
      {ugt, ult, ule, ugt, umax},         {uge, ule, ult, ugt, umax},
      {ult, ugt, uge, ult, umin},         {ule, uge, ugt, ult, umin},
      {ogt, olt, constant, ogt, maximum}, {olt, ogt, constant, olt, minimum},
  };
  const auto found = std::ranges::find(kOrders, code, &Order::code);
  return found == std::end(kOrders) ? std::nullopt : std::optional(*found);
}

// An update in which the accumulator meets other values through one combiner alone.
struct Chain {
  struct Link {
    enum class Kind : std::uint8_t { combine, subtract, only_if, unless } kind;
    Val value;
  };

  Opcode combiner = Opcode::constant;
  std::vector<Link> links;  // from the accumulator outward
};

class NestBuilder {
 public:
  NestBuilder(ir::Builder& builder, const Nest& nest) : b(builder), nest_(nest) {}

  Vals build(const Nest::Body& body) {
    trace(body);
    for (const Nest::Check& check : step_.checks) assert_everywhere(check);
    Vals results;
    for (int output = 0; output < std::ssize(nest_.outputs); ++output)
      results.push_back(place(output, compute(output)));
    return results;
  }

 private:
  // The loops that span a result, in the order of its axes, and the others.
  struct Layout {
    std::vector<int> kept;
    std::vector<int> reduced;
  };

  void trace(const Nest::Body& body) {
    const ir::Location location = b.location;
    for (const Nest::Output& output : nest_.outputs) {
      std::vector<int> kept;
      for (const Expr& subscript : output.subscripts) {
        const auto loop = AffineMap::as_input(subscript);
        if (loop && std::ranges::count(kept, *loop) == 0) kept.push_back(*loop);
      }
      const Val accumulator =
          output.initial ? b.carried(ir::Type::scalar(output.initial->element())) : nullptr;
      if (accumulator) needs_[accumulator] = {static_cast<int>(accumulators_.size())};
      accumulators_.push_back(accumulator);
      layouts_.push_back(keeping(kept));
    }
    trace_ = {.code = Opcode::fold, .loops = b.loops(nest_.extents)};
    b.add_region(trace_, {}, [&] {
      step_ = body(ir::as_exprs(trace_.loops), accumulators_);
      Vals live = step_.yields;
      for (const Nest::Check& check : step_.checks) live.push_back(check.condition);
      return live;
    });
    b.location = location;
    for (const ir::Op* op : trace_.body().ops) {
      Outputs needs;
      ir::for_each_use(*op, [&](Val used) { needs.merge(needs_of(used)); });
      if (!needs.empty()) needs_[op->result()] = std::move(needs);
    }
  }

  // The outputs whose accumulators `value` uses.
  Outputs needs_of(Val value) const {
    const auto found = needs_.find(value);
    return found == needs_.end() ? Outputs() : found->second;
  }

  bool is_free(Val value) const { return !needs_.contains(value); }

  // `outputs`, with those that their updates depend on in turn.
  Outputs closure(Outputs outputs) const {
    for (std::vector<int> open(outputs.begin(), outputs.end()); !open.empty();) {
      const int output = open.back();
      open.pop_back();
      for (const int other : needs_of(step_.yields[output])) {
        if (outputs.insert(other).second) open.push_back(other);
      }
    }
    for (const int output : outputs) {
      if (layouts_[output].reduced != layouts_[*outputs.begin()].reduced) {
        throw Error(Error::Kind::program,
                    "outputs that depend on each other must be reduced over the same loops",
                    b.location.source());
      }
    }
    return outputs;
  }

  Layout keeping(std::vector<int> kept) const {
    Layout layout{std::move(kept)};
    for (int loop = 0; loop < std::ssize(nest_.extents); ++loop) {
      if (std::ranges::count(layout.kept, loop) == 0) layout.reduced.push_back(loop);
    }
    return layout;
  }

  ir::Shape extents(const std::vector<int>& loops) const {
    ir::Shape shape;
    for (const int loop : loops) shape.push_back(nest_.extents[loop]);
    return shape;
  }

  // `loops` are the kept ones and then, if they are there, the reduced ones. If not, those are 0.
  NestPoint point_at(const Layout& layout, Loops loops) const {
    NestPoint point(nest_.extents.size());
    const std::size_t rank = layout.kept.size();
    for (std::size_t i = 0; i < loops.size(); ++i)
      point[i < rank ? layout.kept[i] : layout.reduced[i - rank]] = loops[i];
    return point;
  }

  Val initial(int output, const NestPoint& point) {
    const Nest::Output& written = nest_.outputs[output];
    return b.read(written.initial, AffineMap{.results = written.subscripts}(point));
  }

  // `values`, and every traced value that they are computed from.
  static std::unordered_set<Val> sources(Vals values) {
    std::unordered_set<Val> found;
    while (!values.empty()) {
      const Val value = values.back();
      values.pop_back();
      if (!value->type.is_tensor && found.insert(value).second && value->def)
        ir::for_each_use(*value->def, [&](Val used) { values.push_back(used); });
    }
    return found;
  }

  // Builds traced values again, in the open body.
  Vals replay(ir::Rewriter& rewriter, const NestPoint& point, const Vals& values) {
    for (std::size_t loop = 0; loop < point.size(); ++loop)
      rewriter.bind_index(trace_.loops[loop], point[loop]);
    ir::Region part{.yields = values};
    for (const Val value : sources(values)) {
      if (value->def) part.ops.push_back(value->def);
    }
    std::ranges::sort(part.ops, {}, [](const ir::Op* op) { return op->result()->id; });
    return rewriter.inline_region(part);
  }

  // A traced value at `point`, when the accumulators still hold their initial values.
  Val value_at(Val value, const NestPoint& point) {
    ir::Rewriter rewriter(b);
    for (const int output : needs_of(value))
      rewriter.bind(accumulators_[output], initial(output, point));
    return replay(rewriter, point, {value})[0];
  }

  Val generic(const Layout& layout, Val value) {
    return b.generic(extents(layout.kept),
                     [&](Loops loops) { return value_at(value, point_at(layout, loops)); });
  }

  // The result over the output's kept loops.
  Val compute(int output) {
    const Layout& layout = layouts_[output];
    const Outputs members = closure({output});
    if (layout.reduced.empty()) return generic(layout, step_.yields[output]);
    if (const auto chain = find_chain(output)) return reduce(output, *chain);
    if (layout.reduced.size() == 1) {
      if (const auto contest = find_contest(step_.yields[output], output, output);
          contest && is_arm(step_.yields[output], contest->element)) {
        return best(layout, output, *contest)[0];
      }
      if (const Val payload = winning_payload(output)) return payload;
    }
    Vals& results = folds_[{members, layout.kept}];
    if (results.empty()) results = fold(layout, members);
    return results[std::distance(members.begin(), members.find(output))];
  }

  // ---- Sums, products, minima and the like ----

  std::optional<Chain> find_chain(int output) const {
    using Kind = Chain::Link::Kind;
    const Val accumulator = accumulators_[output];
    Chain chain;
    for (Val value = step_.yields[output]; value != accumulator;) {
      if (is_free(value) || !value->def) return std::nullopt;
      const Vals& operands = value->def->operands;
      Opcode code = value->def->code;
      if (code == Opcode::select && is_free(operands[0])) {
        const bool keeps_if_true = operands[1] == accumulator;
        if (!keeps_if_true && operands[2] != accumulator) return std::nullopt;
        chain.links.push_back({keeps_if_true ? Kind::unless : Kind::only_if, operands[0]});
        value = operands[keeps_if_true ? 2 : 1];
        continue;
      }
      if (const auto contest = find_contest(value, output, output);
          contest && !is_float(value->element()) && is_arm(value, contest->element)) {
        code = order_of(contest->wins)->pick;
        chain.links.push_back({Kind::combine, contest->element});
        value = accumulator;
      } else if (operands.size() != 2 || ir::is_arg_combiner(code)) {
        return std::nullopt;
      } else if (is_free(operands[1])) {
        chain.links.push_back({code == Opcode::sub ? Kind::subtract : Kind::combine, operands[1]});
        if (code == Opcode::sub) code = Opcode::add;
        value = operands[0];
      } else if (is_free(operands[0])) {
        chain.links.push_back({Kind::combine, operands[0]});
        value = operands[1];
      } else {
        return std::nullopt;
      }
      // Joining two terms of a float sum before they meet the accumulator would round differently.
      const bool rounds =
          is_float(value->element()) && (code == Opcode::add || code == Opcode::mul);
      const bool may_follow = chain.combiner == code && !rounds;
      if (!ir::is_combiner(code, value->element()) ||
          (chain.combiner != Opcode::constant && !may_follow)) {
        return std::nullopt;
      }
      chain.combiner = code;
    }
    if (chain.combiner == Opcode::constant) return std::nullopt;
    std::ranges::reverse(chain.links);
    return chain;
  }

  Val chain_element(const Chain& chain, DType type, const NestPoint& point) {
    using Kind = Chain::Link::Kind;
    Vals values;
    for (const Chain::Link& link : chain.links) values.push_back(link.value);
    ir::Rewriter rewriter(b);
    replay(rewriter, point, values);
    const Val identity = b.constant(ir::identity(chain.combiner, type));
    Val element = identity;
    for (const Chain::Link& link : chain.links) {
      Val value = rewriter.map(link.value);
      if (link.kind == Kind::only_if) {
        element = b.select(value, element, identity);
      } else if (link.kind == Kind::unless) {
        element = b.select(value, identity, element);
      } else {
        if (link.kind == Kind::subtract) {
          value = is_float(type) ? b.scalar(Opcode::neg, {value})
                                 : b.scalar(Opcode::sub, {identity, value});
        }
        element = element == identity ? value : b.scalar(chain.combiner, {element, value});
      }
    }
    return element;
  }

  Val reduce(int output, const Chain& chain) {
    const Layout& layout = layouts_[output];
    const DType type = accumulators_[output]->element();
    return b.reduce(
        chain.combiner, extents(layout.kept), extents(layout.reduced),
        [&](Loops loops) { return initial(output, point_at(layout, loops)); },
        [&](Loops loops) { return chain_element(chain, type, point_at(layout, loops)); })[0];
  }

  // ---- Arg-min and arg-max ----

  static bool is_arm(Val select, Val value) {
    return select->def->operands[1] == value || select->def->operands[2] == value;
  }

  // Reads `update` as a select that keeps the accumulator of `output` unless an element wins
  // against that of `leader`.
  std::optional<Contest> find_contest(Val update, int output, int leader) const {
    if (!update->is(Opcode::select) || !is_arm(update, accumulators_[output])) return std::nullopt;
    const ir::Op* comparison = update->def->operands[0]->def;
    auto order = comparison ? order_of(comparison->code) : std::nullopt;
    if (!order) return std::nullopt;
    const bool swapped = comparison->operands[0] == accumulators_[leader];
    const Val element = comparison->operands[swapped ? 1 : 0];
    if (comparison->operands[swapped ? 0 : 1] != accumulators_[leader] || !is_free(element))
      return std::nullopt;
    if (swapped) order = order_of(order->swapped);
    if (update->def->operands[1] == accumulators_[output]) order = order_of(order->negated);
    return order ? std::optional(Contest{order->code, element}) : std::nullopt;
  }

  // The combiner by which `leader` keeps the best element of `contest`, if that is all it does.
  std::optional<Opcode> keeps_best(int leader, const Contest& contest) const {
    const Val update = step_.yields[leader];
    if (find_contest(update, leader, leader) == contest && is_arm(update, contest.element))
      return contest.wins;
    const auto chain = find_chain(leader);
    if (!chain || chain->links.size() != 1 || chain->links[0].value != contest.element)
      return std::nullopt;
    const Opcode code = chain->combiner;
    const bool agrees = code == order_of(contest.wins)->pick ||
                        (code == Opcode::maxnum && contest.wins == Opcode::ogt) ||
                        (code == Opcode::minnum && contest.wins == Opcode::olt);
    return agrees ? std::optional(code) : std::nullopt;
  }

  // The best element and its position.
  Vals best(const Layout& layout, int leader, const Contest& contest, bool skips_nan = false) {
    const auto element = [&](Loops loops) {
      return value_at(contest.element, point_at(layout, loops));
    };
    const auto start = [&](Loops loops) {
      const Val given = initial(leader, point_at(layout, loops));
      // maxnum replaces a NaN by the first element, though that element does not win.
      return skips_nan ? b.select(b.scalar(Opcode::ord, {given, given}), given, element(loops))
                       : given;
    };
    return b.reduce(contest.wins, extents(layout.kept), extents(layout.reduced), start, element);
  }

  // If `output` takes a value whenever an element beats the best so far, it ends with that value at
  // the winner's position.
  Val winning_payload(int output) {
    const Val update = step_.yields[output];
    if (!update->is(Opcode::select)) return nullptr;
    const Vals& operands = update->def->operands;
    const Outputs leaders = needs_of(operands[0]);
    const Val payload = operands[operands[1] == accumulators_[output] ? 2 : 1];
    if (leaders.size() != 1 || !is_free(payload)) return nullptr;
    const int leader = *leaders.begin();
    const auto contest = find_contest(update, output, leader);
    if (!contest || order_of(contest->wins)->strict != contest->wins) return nullptr;
    const auto combiner = keeps_best(leader, *contest);
    if (!combiner) return nullptr;

    const Layout& layout = layouts_[output];
    const bool skips_nan = combiner == Opcode::maxnum || combiner == Opcode::minnum;
    const Val positions = best(layout, leader, *contest, skips_nan)[1];
    return b.generic(extents(layout.kept), [&](Loops loops) {
      const Val position = b.read(positions, ir::as_exprs(loops));
      NestPoint point = point_at(layout, loops);
      const Val untouched = initial(output, point);
      point[layout.reduced[0]] = position;
      return b.select(b.scalar(Opcode::slt, {position, b.index(0)}), untouched,
                      value_at(payload, point));
    });
  }

  // ---- Everything else ----

  // With a `condition`, a last result says whether it held throughout.
  Vals fold(const Layout& layout, const Outputs& members, Val condition = nullptr) {
    const auto start = [&](Loops loops) {
      Vals values;
      for (const int output : members) values.push_back(initial(output, point_at(layout, loops)));
      if (condition) values.push_back(b.integer(i1, 1));
      return values;
    };
    const auto step = [&](Loops loops, std::span<const Val> carried) {
      ir::Rewriter rewriter(b);
      auto next = carried.begin();
      Vals values;
      for (const int output : members) {
        rewriter.bind(accumulators_[output], *next++);
        values.push_back(step_.yields[output]);
      }
      if (condition) values.push_back(condition);
      values = replay(rewriter, point_at(layout, loops), values);
      if (condition) values.back() = b.scalar(Opcode::bit_and, {*next, values.back()});
      return values;
    };
    return b.fold(extents(layout.kept), extents(layout.reduced), start, step);
  }

  Val all_of(const ir::Shape& shape, const ir::Builder::Body& body) {
    if (shape.empty()) return b.generic({}, body);
    return b.reduce(Opcode::bit_and, {}, shape, [&](Loops) { return b.integer(i1, 1); }, body)[0];
  }

  void assert_everywhere(const Nest::Check& check) {
    const ir::Location outer = std::exchange(b.location, check.location);
    const Outputs members = closure(needs_of(check.condition));
    Val holds = nullptr;
    if (members.empty() || layouts_[*members.begin()].reduced.empty()) {
      // Along a loop that the condition ignores, one point speaks for all.
      const std::unordered_set<Val> used = sources({check.condition});
      ir::Shape shape = nest_.extents;
      for (std::size_t loop = 0; loop < shape.size() && members.empty(); ++loop) {
        if (!used.contains(trace_.loops[loop])) shape[loop] = min(shape[loop], 1);
      }
      holds = all_of(shape,
                     [&](Loops loops) { return value_at(check.condition, ir::as_exprs(loops)); });
    } else {
      const Val rows = fold(layouts_[*members.begin()], members, check.condition).back();
      holds = all_of(rows->type.shape, [&](Loops at) { return b.read(rows, ir::as_exprs(at)); });
    }
    b.assertion(holds, check.message);
    b.location = outer;
  }

  // Spreads a result over an output that has more axes: constant ones, or those of a diagonal.
  Val place(int output, Val computed) {
    const std::vector<Expr>& subscripts = nest_.outputs[output].subscripts;
    const Val before = nest_.outputs[output].initial;
    const std::vector<int>& kept = layouts_[output].kept;
    if (subscripts.size() == kept.size()) return computed;
    return b.generic(before->type.shape, [&](Loops at) {
      NestPoint point(nest_.extents.size());
      for (std::size_t axis = 0; axis < at.size(); ++axis) {
        if (const auto loop = AffineMap::as_input(subscripts[axis])) point[*loop] = at[axis];
      }
      Val written = b.integer(i1, 1);
      for (std::size_t axis = 0; axis < at.size(); ++axis) {
        const Val subscript = b.index(AffineMap::apply(subscripts[axis], point));
        written = b.scalar(Opcode::bit_and, {written, b.scalar(Opcode::eq, {subscript, at[axis]})});
      }
      NestPoint compact;
      for (const int loop : kept) compact.push_back(point[loop]);
      return b.select(written, b.read(computed, compact), b.read(before, ir::as_exprs(at)));
    });
  }

  ir::Builder& b;
  const Nest& nest_;
  std::vector<Layout> layouts_;
  Vals accumulators_;
  ir::Op trace_;
  Nest::Step step_;
  std::unordered_map<Val, Outputs> needs_;  // absent for a value that needs none
  std::map<std::pair<Outputs, std::vector<int>>, Vals> folds_;
};

}  // namespace

Vals build_nest(ir::Builder& builder, const Nest& nest, const Nest::Body& body) {
  return NestBuilder(builder, nest).build(body);
}

}  // namespace kiln::mlir
