#include "cpu/lower/tile_kernel.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "analysis/cost.h"
#include "kiln/error.h"

namespace kiln::cpu {

using namespace ir;

bool is_gather(const Op& tile, const Op& access) {
  bool is_computed = false;
  access.indices[0].for_each_value(
      [&](Val value) { is_computed |= std::ranges::count(tile.body().ops, value->def) > 0; });
  return is_computed;
}

static const Op* largest_load(const Op& tile) {
  const Op* largest = nullptr;
  const auto size = [](const Op* load) {
    return analysis::estimate(load->operands[0]->type.shape);
  };
  for (const Op* op : tile.body().ops) {
    if (op->code == Opcode::load && (!largest || size(op) > size(largest))) largest = op;
  }
  return largest;
}

const Op* main_load(const Op& tile) {
  const Op* largest = largest_load(tile);
  return largest && !is_gather(tile, *largest) ? largest : nullptr;
}

const Op* prefetched_load(const Op& tile) {
  const Op* largest = largest_load(tile);
  if (!largest || !is_gather(tile, *largest)) return largest;
  const auto along_rows = with_dependents({tile.loops.back()}, tile.body());
  bool looks_up_rows = true;
  largest->indices[0].for_each_value(
      [&](Val value) { looks_up_rows &= !value->def || !along_rows.contains(value); });
  return looks_up_rows ? largest : nullptr;
}

TileKernel::TileKernel(Builder& builder, Rewriter& outer, const Op& kernel, const Target& target)
    : Rewriter(builder), kernel_(kernel), target_(target) {
  for (const Val used : captures(kernel)) bind(used, outer.map(used));
  walk(kernel.body(), [&](const Op& op) {
    if (op.code == Opcode::load) loaded_.insert(op.operands[0]);
  });
}

void TileKernel::write() {
  Op kernel = copy_header(kernel_);
  kernel.attributes.clear();
  const Vals& args = kernel_.body().args;
  launch(b, std::move(kernel), !args.empty(), [&](const Expr& task, Val offered) {
    bind(kernel_.loops[0], b.index(task));
    if (offered) bind(args[0], offered);
    for (const Val buffer : loaded_) b.freeze(map(buffer));
    return inline_region(kernel_.body());
  });
}

void TileKernel::refuse(std::string_view reason) const {
  throw Error(Error::Kind::program, fmt::format("a CPU cannot run these tiles: {}", reason),
              kernel_.location.source());
}

// Several loops may make one run of rows. Finding each from a row is done once, outside the sum.
Expr TileKernel::hoisted(const Expr& original) {
  Expr joined = rejoin(map(original));
  if (count_divisions(joined) == 0) return joined;
  Expr sum = joined.constant_term();
  for (const Term& term : joined.terms()) {
    Expr part = term.coefficient;
    for (const Atom& atom : term.factors) {
      Expr factor(atom);
      const auto is_used = [&](Val value) { return factor.uses(value); };
      if ((atom.kind == Atom::Kind::floordiv || atom.kind == Atom::Kind::mod) && !is_used(lane_) &&
          std::ranges::none_of(moving_, is_used)) {
        const Expr quotient = b.index(floordiv(atom.lhs(), atom.rhs()));
        factor =
            atom.kind == Atom::Kind::mod ? b.index(atom.lhs() - quotient * atom.rhs()) : quotient;
      }
      part = part * factor;
    }
    sum = sum + part;
  }
  return sum;
}

Vals TileKernel::rewrite(const Op& op) {
  const auto guard = [&](std::size_t at) {
    return at < op.operands.size() ? map(op.operands[at]) : nullptr;
  };
  switch (op.code) {
    case Opcode::index: return {b.index(hoisted(op.indices[0]))};
    case Opcode::load: {
      const Val buffer = map(op.operands[0]);
      const Expr offset = address(op);
      // A place that is only asked for may lie past the end of its table.
      return {b.load(
          buffer, offset,
          is_guessing_ ? b.in_range(offset, max(product(buffer->type.shape), 0)) : guard(1))};
    }
    case Opcode::store:
      // A line that is updated in place is in the cache already.
      b.store(map(op.operands[0]), map(op.operands[1]), address(op), guard(2), 1,
              loaded_.contains(op.operands[0]) ? 0 : streams_);
      return {};
    default: return copy(op);
  }
}

void TileKernel::enter(const Op& tile, const Shape& position) {
  for (std::size_t k = 0; k < position.size(); ++k) bind_index(tile.loops[k], position[k]);
}

Val TileKernel::element(const Op& tile, const Shape& position) {
  enter(tile, position);
  const Vals yields = inline_region(tile.body());
  return yields.empty() ? nullptr : yields[0];
}

void TileKernel::prefetch(const Op& tile, const Shape& position) {
  const Op* load = prefetched_load(tile);
  if (!load) return;
  enter(tile, position);
  is_guessing_ = true;
  load->indices[0].for_each_value([&](Val value) {
    if (std::ranges::count(tile.body().ops, value->def) > 0)
      inline_region(backward_slice(tile.body(), value));
  });
  is_guessing_ = false;
  cpu::prefetch(b, map(load->operands[0]), address(*load));
}

Vals TileKernel::loop(bool is_vector, const Expr& count, const std::vector<Opcode>& combiners,
                      const Vals& initial, const std::function<Vals(const Expr&)>& body) {
  if (is_vector)
    return b.lanes(count, combiners, initial, [&](Val index) { return body(lane_ = index); });
  return b.for_loop(0, count, 1, initial, [&](Val index, std::span<const Val> before) {
    Vals next = body(index);
    for (std::size_t k = 0; k < next.size(); ++k) {
      // One instruction, and as good while the largest so far is a number.
      next[k] = combiners[k] == Opcode::maxnum
                    ? b.select(b.scalar(Opcode::ogt, {next[k], before[k]}), next[k], before[k])
                    : passes::combine(b, combiners[k], before.subspan(k), next[k])[0];
    }
    return next;
  });
}

void TileKernel::loop(bool is_vector, const Expr& count, const LoopBody& body) {
  if (count == 1) return body(0);
  loop(is_vector, count, {}, {}, [&](const Expr& index) {
    body(index);
    return Vals{};
  });
}

}  // namespace kiln::cpu
