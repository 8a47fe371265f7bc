#include "cpu/lower/tile_storage.h"

#include <algorithm>

#include "analysis/body_part.h"

namespace kiln::cpu {

using namespace ir;

namespace {

std::optional<Expr> capacity_of_atom(const Atom& atom) {
  if (is_over_symbols(Expr(atom))) return Expr(atom);
  if (atom.value && atom.value->is(Opcode::index)) return capacity(atom.value->def->indices[0]);
  if (atom.value) return std::nullopt;
  const std::optional<Expr> x = capacity(atom.lhs());
  const std::optional<Expr> y = capacity(atom.rhs());
  if (atom.kind == Atom::Kind::min && (!x || !y)) return x ? x : y;
  if (!x || !y || atom.kind == Atom::Kind::mod) return std::nullopt;
  if (atom.kind == Atom::Kind::floordiv && !is_over_symbols(atom.rhs())) return std::nullopt;
  return apply(atom.kind, *x, *y);
}

}  // namespace

std::optional<Expr> capacity(const Expr& extent) {
  Expr sum = extent.constant_term();
  for (const Term& term : extent.terms()) {
    if (term.coefficient < 0 && !is_over_symbols(Expr(term))) continue;
    Expr part = term.coefficient;
    for (const Atom& atom : term.factors) {
      const std::optional<Expr> factor = capacity_of_atom(atom);
      if (!factor) return std::nullopt;
      part = part * *factor;
    }
    sum = sum + part;
  }
  return sum;
}

TileUses::TileUses(const Op& kernel) { visit(kernel.body(), 0); }

void TileUses::visit(const Region& region, int depth) {
  for (const Val arg : region.args) uses_[arg].depth = depth;
  const Op* previous = nullptr;
  for (const Op* op : region.ops) {
    depths_[op] = depth;
    for (const Val operand : op->operands) uses_[operand].last = op;
    if (is_loop_nest(*op)) {
      for (const Op* read : analysis::reads_of(*op)) uses_[read->operands[0]].last = op;
    } else if (!op->regions.empty()) {
      visit(op->body(), depth + (op->code == Opcode::for_loop ? 1 : 0));
    }
    for (int k = 0; op->code == Opcode::contract && k < 3; ++k) {
      const Val operand = op->operands[k];
      uses_[operand->is(Opcode::slice) ? operand->def->operands[0] : operand].contracts[k] = op;
    }
    if (op->code == Opcode::reduce && previous && previous->code == Opcode::generic &&
        extents(previous->loops) == extents(op->loops))
      reductions_[previous] = op;
    for (const Val result : op->results) uses_[result].depth = depth;
    previous = op;
  }
  for (const Val yield : region.yields) uses_[yield].last = nullptr;
}

const Op* TileUses::contract_of(Val tile, int position) const {
  return uses_.at(tile).contracts[position];
}

bool TileUses::ends_at(Val tile, const Op& op) const {
  return uses_.at(tile).last == &op && uses_.at(tile).depth == depths_.at(&op);
}

Val TileUses::overwritten_by(const Op& op, const Op& nest) const {
  const std::vector<const Op*> reads = analysis::reads_of(nest);
  Val found = nullptr;
  for (const Op* read : reads) {
    const Val tile = read->operands[0];
    const auto is_elsewhere = [&](const Op* other) {
      return other->operands[0] == tile && other->indices != as_exprs(nest.parallel_loops());
    };
    if (tile->type == op.result()->type && ends_at(tile, nest) &&
        std::ranges::none_of(reads, is_elsewhere) &&
        (!found || !tile->def || tile->is(Opcode::slice)))
      found = tile;
  }
  return found;
}

const Op* TileUses::reduction_after(const Op& generic) const {
  const auto found = reductions_.find(&generic);
  return found == reductions_.end() ? nullptr : found->second;
}

}  // namespace kiln::cpu
