// Enumerations, which Python passes as strings.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "frontend/builder/call.h"

namespace kiln::python {

// `names` are in the order of the enumerators.
template <class Enum>
Enum choice_of(std::string_view given, std::initializer_list<std::string_view> names) {
  const auto* const found = std::ranges::find(names, given);
  if (found == names.end())
    frontend::fail(fmt::format("'{}' is none of {}", given, fmt::join(names, ", ")));
  return static_cast<Enum>(found - names.begin());
}

}  // namespace kiln::python
