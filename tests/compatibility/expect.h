// Frozen once released: see CMakeLists.txt.
//
// The checks of these programs, in C and in C++. They need nothing that a user would not have.
#pragma once

#include <stdio.h>   // NOLINT(modernize-deprecated-headers): this is C too
#include <stdlib.h>  // NOLINT(modernize-deprecated-headers)

static inline void expect(int holds, const char* condition, const char* file, int line) {
  if (holds != 0) return;
  fprintf(stderr, "%s:%d: expected %s\n", file, line, condition);
  exit(1);
}

#define EXPECT(...) expect((__VA_ARGS__) ? 1 : 0, #__VA_ARGS__, __FILE__, __LINE__)
