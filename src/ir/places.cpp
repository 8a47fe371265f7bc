#include "ir/places.h"

#include <algorithm>

#include "ir/fold.h"

namespace kiln::ir {

Vals result_loops(const Op& nest) {
  Vals loops(nest.loops.begin(), nest.loops.begin() + nest.rank);
  if (nest.code == Opcode::scan) loops.insert(loops.begin() + nest.scan_axis, nest.loops.back());
  return loops;
}

std::vector<Expr> written_subscripts(const Op& nest) {
  if (nest.code != Opcode::scatter) return as_exprs(result_loops(nest));
  std::vector<Expr> subscripts;
  for (const Val value : nest.regions[0].yields) subscripts.push_back(lift_arithmetic(value));
  return subscripts;
}

Val aliased_parameter(const Function& function, std::size_t result) {
  const auto alias = std::ranges::find(function.aliases, static_cast<int>(result), &Alias::result);
  return alias == function.aliases.end() ? nullptr : alias->parameter;
}

bool is_aliased(const Function& function, Val parameter) {
  return std::ranges::count(function.aliases, parameter, &Alias::parameter) > 0;
}

}  // namespace kiln::ir
