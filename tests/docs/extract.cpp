// docs_extract OUTPUT ROOT PAGE... writes a test for each page, with its C++ samples inside.
//
// Each sample opens a scope in that of the one before, so it may use or hide the earlier names.
#include <fmt/core.h>

#include <cstdio>
#include <exception>
#include <fstream>
#include <string>

#include "docs/page.h"

namespace kiln::docs {
namespace {

std::string test_of(const Page& page, std::string_view name, std::string& includes) {
  std::string test =
      fmt::format("#line 1 \"{1}\"\nTEST_CASE(\"{0}\") {{\nkiln::docs::PageTest manual(\"{0}\");\n",
                  name, page.path.string());
  std::string closing;
  for (const Block& block : page.blocks) {
    if (!block.is_sample()) continue;
    std::string code = fmt::format("#line {} \"{}\"\n", block.line + 1, page.path.string());
    for (const std::string& line : block.lines) {
      if (line.starts_with("#include")) {
        includes += line + '\n';
      } else {
        code += line;
      }
      code += '\n';
    }
    if (block.has("fails")) {
      code = fmt::format("manual.expect_error([&] {{\n{}}});\n", code);
    } else if (block.has("skip")) {
      code = fmt::format("if (false) {{\n{}}}\n", code);
    }
    test += fmt::format("manual.reach_sample();\n{{\n{}", code);
    closing += '}';
  }
  return fmt::format("{}manual.finish();\n{}}}\n", test, closing);
}

}  // namespace
}  // namespace kiln::docs

int main(int argc, char** argv) try {
  std::string includes = "#include \"docs/page_test.h\"\n";
  std::string tests;
  for (int at = 3; at < argc; ++at) {
    const kiln::docs::Page page(std::filesystem::path(argv[2]) / argv[at]);
    tests += kiln::docs::test_of(page, argv[at], includes);
  }
  return argc > 3 && std::ofstream(argv[1]) << includes << tests << std::flush ? 0 : 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "docs_extract: {}\n", error.what());
  return 1;
}
