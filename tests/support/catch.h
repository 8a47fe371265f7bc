// Catch2, version 2 or 3.
#pragma once

#ifdef KILN_CATCH2_V2
#include <catch2/catch.hpp>
#else
#include <catch2/catch_all.hpp>
#endif

#include <string>

namespace kiln::test {

// A matcher for strings and, with CHECK_THROWS_WITH, for messages.
inline auto has(const std::string& part) {
#ifdef KILN_CATCH2_V2
  return Catch::Matchers::Contains(part);
#else
  return Catch::Matchers::ContainsSubstring(part);
#endif
}

}  // namespace kiln::test
