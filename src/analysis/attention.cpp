#include "analysis/attention.h"

#include <algorithm>
#include <set>

#include "ir/combiner.h"

namespace kiln::analysis {

using namespace ir;

namespace {

bool is_dot_product(const Op& op, DType type) {
  return op.code == Opcode::lanes && op.results.size() == 1 && op.result()->element() == type &&
         merging(op.combiners[0]) == Opcode::add && op.body().yields[0]->is(Opcode::mul) &&
         op.operands[0]->as_constant() == Scalar{type, 0} && op.loops[0]->begin == 0 &&
         is_over_symbols(op.loops[0]->end);
}

void collect_divisors(const Expr& expr, Val loop, std::set<std::int64_t>& divisors) {
  for (const Term& term : expr.terms()) {
    for (const Atom& atom : term.factors) {
      if (atom.kind == Atom::Kind::value || !atom.lhs().uses(loop)) continue;
      collect_divisors(atom.lhs(), loop, divisors);
      if (atom.kind == Atom::Kind::floordiv) divisors.insert(atom.rhs().as_constant().value_or(0));
    }
  }
}

// The largest `size` for which `parts` see only `loop / size`, as in k[head / 4, j, d].
std::int64_t group_size(std::initializer_list<const BodyPart*> parts, Val loop) {
  std::vector<Expr> uses;
  for (const BodyPart* part : parts) {
    uses.emplace_back(part->value());
    for (const Op* op : part->region.ops) {
      if (op->code == Opcode::read || op->code == Opcode::index) {
        uses.insert(uses.end(), op->indices.begin(), op->indices.end());
      } else {
        for_each_use(*op, [&](Val value) { uses.emplace_back(value); });
      }
    }
  }
  std::set<std::int64_t> sizes;
  for (const Expr& use : uses) collect_divisors(use, loop, sizes);
  for (auto size = sizes.rbegin(); size != sizes.rend() && *size > 1; ++size) {
    const Value member{.id = -1, .role = Role::loop, .end = *size};
    const auto is_shared = [&](const Expr& use) {
      return !use.substitute(loop, Expr(loop) * *size + &member).uses(&member);
    };
    if (mod(loop->end, *size) == 0 && std::ranges::all_of(uses, is_shared)) return *size;
  }
  return 1;
}

}  // namespace

Attention::Attention(const Op& op)
    : op(&op), score(op.body(), op.body().yields[0]), value(op.body(), op.body().yields[1]) {
  for (const Op* candidate : score.region.ops) {
    if (dot || !is_dot_product(*candidate, op.result()->element())) continue;
    Region all = score.region;
    all.ops.insert(all.ops.end(), candidate->body().ops.begin(), candidate->body().ops.end());
    const Vals& operands = candidate->body().yields[0]->def->operands;
    BodyPart first(all, operands[0]);
    BodyPart second(all, operands[1]);
    if (first.uses(key_loop())) std::swap(first, second);
    if (first.uses(key_loop())) continue;
    dot = candidate;
    query = std::move(first);
    key = std::move(second);
  }
  for (int position = 0; position < op.rank; ++position) {
    const Val loop = op.loops[position];
    if (loop->end != 1 && !score.uses(loop) && value.uses(loop)) column = position;
    rows.push_back(!value.uses(loop) && !key.uses(loop) ? loop->end
                   : dot                                ? Expr(group_size({&key, &value}, loop))
                                                        : Expr(1));
  }
  if (column >= 0) rows[column] = 1;
}

}  // namespace kiln::analysis
