// Values for a function's symbols, and what they cost.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "interp/symbols.h"

namespace kiln::checking {

using interp::Array;
using interp::Symbols;

// The dimensions, then the element symbols.
ir::Vals symbols_of(const ir::Function& function);

// Throws unless each name is that of one of those.
Symbols named_sizes(const ir::Function& function, const std::map<std::string, std::int64_t>& dims);

// Sizes near `wanted` that meet the requirements and make no tensor's size negative, if a short
// search finds some. The symbols in `fixed` keep their values.
std::optional<Symbols> solve_sizes(const ir::Function& function, Symbols wanted,
                                   std::span<const ir::Val> fixed);

// Roughly the scalar ops that one run in the interpreter takes.
double work_of(const ir::Function& function, const Symbols& sizes);

// Arguments of these sizes, with their element symbols set and the rest from `element`.
using Element = std::function<ir::Scalar(std::size_t parameter, std::span<const std::int64_t> at)>;
std::vector<Array> make_arguments(const ir::Function& function, const Symbols& sizes,
                                  const Element& element);

}  // namespace kiln::checking
