// Functions whose result has the class of their widest operand. One implementation serves every
// class, and the overloads only tell a type checker which comes back.
#pragma once

#include <fmt/core.h>

#include <string>
#include <vector>

#include "site.h"

namespace kiln::python {

// In annotations: what stands for an Index, what for a Scalar, and what for a Tensor.
inline constexpr const char* kIndexLike = "kiln.Index | int";
inline constexpr const char* kScalarLike = "kiln.Scalar | kiln.Index | float";
inline constexpr const char* kTensorLike = "kiln.Operand";

// Each of `signatures` is all that follows the name.
template <class Scope, class Function, class... Extras>
void define_overloads(Scope& scope, const char* name, const std::vector<std::string>& signatures,
                      const Function& function, const Extras&... extras) {
  for (const std::string& signature : signatures)
    scope.def(name, function, nb::sig(fmt::format("def {}{}", name, signature).c_str()), extras...);
}

}  // namespace kiln::python
