#include "gpu/alignment.h"

#include <algorithm>

#include "ir/ir.h"

namespace kiln::gpu {
namespace {

constexpr std::int64_t kLargestAlignment = 4096;
constexpr int kNamesFollowed = 4;  // a chain of named indices may branch at every link

std::int64_t lowest_bit(std::int64_t number) {
  const std::int64_t low = (number & (kLargestAlignment - 1)) | kLargestAlignment;
  return low & -low;
}

std::int64_t alignment_within(const ir::Expr& expr, int names_left);

std::int64_t alignment_of_atom(const ir::Atom& atom, int names_left) {
  using Kind = ir::Atom::Kind;
  if (atom.kind == Kind::floordiv) return 1;
  if (atom.kind != Kind::value) {
    return std::min(alignment_within(atom.lhs(), names_left),
                    alignment_within(atom.rhs(), names_left));
  }
  if (atom.value->is(ir::Opcode::index) && names_left > 0)
    return alignment_within(atom.value->def->indices[0], names_left - 1);
  const auto constant = atom.value->as_constant();
  return constant ? lowest_bit(constant->as_signed()) : lowest_bit(atom.value->declared.divisor);
}

std::int64_t alignment_within(const ir::Expr& expr, int names_left) {
  std::int64_t alignment = lowest_bit(expr.constant_term());
  for (const ir::Term& term : expr.terms()) {
    std::int64_t own = lowest_bit(term.coefficient);
    for (const ir::Atom& factor : term.factors) {
      if (own < alignment) own = lowest_bit(own * alignment_of_atom(factor, names_left));
    }
    alignment = std::min(alignment, own);
  }
  return alignment;
}

}  // namespace

std::int64_t alignment_of(const ir::Expr& expr) { return alignment_within(expr, kNamesFollowed); }

}  // namespace kiln::gpu
