// What the tests that `docs_extract` writes are made of, and what a sample need not include.
#pragma once

#include <kiln/kiln.h>

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <iostream>
#include <span>
#include <string>
#include <vector>

#include "docs/reader.h"
#include "support/catch.h"

namespace kiln::docs {

class PageTest : public Reader {
 public:
  explicit PageTest(const char* name)
      : Reader(std::filesystem::path(KILN_SOURCE) / name, std::getenv("KILN_REFRESH_DOCS")) {}

  void finish() {
    const std::string problems = Reader::finish();
    INFO(problems);
    CHECK(problems.empty());
  }
};

}  // namespace kiln::docs
