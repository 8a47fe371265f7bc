// Catch2, version 2 or 3.
#pragma once

#ifdef KILN_CATCH2_V2
#include <catch2/catch.hpp>
#else
#include <catch2/catch_all.hpp>
#endif

#include <cstdio>
#include <cstdlib>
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

// Ends the process, and CTest reports a skipped test. So a case that calls this runs alone: it has
// a hidden tag, which `kiln_test` lists under MAY_SKIP.
[[noreturn]] inline void skip(const std::string& reason) {
  std::printf("skipped: %s\n", reason.c_str());
  std::fflush(stdout);
  std::_Exit(77);
}

}  // namespace kiln::test
