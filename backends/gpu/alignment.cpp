#include "gpu/alignment.h"

#include <algorithm>

#include "ir/ir.h"

namespace kiln::gpu {
namespace {

constexpr std::int64_t kLargestAlignment = 4096;

std::int64_t lowest_bit(std::int64_t number) {
  const std::int64_t low = (number & (kLargestAlignment - 1)) | kLargestAlignment;
  return low & -low;
}

std::int64_t alignment_of_atom(const ir::Atom& atom) {
  using Kind = ir::Atom::Kind;
  if (atom.kind == Kind::floordiv) return 1;
  if (atom.kind != Kind::value) return std::min(alignment_of(atom.lhs()), alignment_of(atom.rhs()));
  const auto constant = atom.value->as_constant();
  return constant ? lowest_bit(constant->as_signed()) : lowest_bit(atom.value->declared.divisor);
}

}  // namespace

std::int64_t alignment_of(const ir::Expr& expr) {
  std::int64_t alignment = lowest_bit(expr.constant_term());
  for (const ir::Term& term : expr.terms()) {
    std::int64_t own = lowest_bit(term.coefficient);
    for (const ir::Atom& factor : term.factors) own = lowest_bit(own * alignment_of_atom(factor));
    alignment = std::min(alignment, own);
  }
  return alignment;
}

}  // namespace kiln::gpu
