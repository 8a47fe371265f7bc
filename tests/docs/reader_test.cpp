// The manual's tests are worth only what they would catch.
#include "docs/reader.h"

#include <iostream>
#include <string>
#include <utility>

#include "support/catch.h"
#include "support/temporary_directory.h"

namespace kiln::docs {
namespace {

using test::has;

std::string problems_of(const std::string& markdown) {
  const test::TemporaryDirectory directory;
  directory.write("page.md", markdown);
  return Reader(directory.path() / "page.md", /*refresh=*/false).finish();
}

TEST_CASE("the reader reports each kind of mistake in a page") {
  const std::pair<std::string, std::string> mistakes[] = {
      {"text\n```\nplain\n```", "page.md:2: nothing checks this block"},
      {"```python\nprint(1)\n```", "nothing checks this block"},
      {"```sh skip\ntrue\n```", "'skip' needs a value"},
      {"```sh skipped=\"a typo\"\ntrue\n```", "there is no attribute 'skipped'"},
      {"```c file=main.c\nint main() {}\n```", "no later command uses this file"},
      {"<!-- ```sh\nfalse\ntrue\n``` -->", "the exit status is 1"},
      {"```console fails\n$ true\n```", "the exit status is 0"},
      {"```console\n$ echo 1\n2\n```", "would make it:\n$ echo 1\n1\n"},
      {"```output\n1\n```", "the output has changed"},
      {"```kiln\nfunc @f() -> f32 {\n  return %y\n}\n```", "page.md:3:"},
      {"```cmake from=CMakeLists.txt\nproject(oven)\n```", "has no line 'project(oven)'"},
      {"```sh skip=\"a reason\"\nkiln run a --emit ir\n```", "kiln run has no flag --emit"},
      {"```sh skip=\"a reason\"\nif true\n```", "the exit status is 2"},
      {"`./dev bake`", "./dev has no command 'bake'"},
      {"`kiln\nbake`", "kiln has no command 'bake'"},
      {"`kiln-run --emit`", "kiln-run has no flag --emit"},
      {"`--preheat`", "the sources have no '--preheat'"},
      {"`kiln::Oven`", "the sources have no 'Oven'"},
      {"`preheat(x)`", "the sources have no 'preheat'"},
      {"`src/oven.cpp`", "there is no src/oven.cpp"},
      {"[a](other.md)", "there is no file for the link other.md"},
      {"# One\n[a](#two)", "page.md:2: there is no heading for the link #two"},
  };
  for (const auto& [markdown, problem] : mistakes) CHECK_THAT(problems_of(markdown), has(problem));
  CHECK(problems_of("# A `b`, c\n[a](page.md#a-b-c) `kiln run --input F`\n").empty());
}

TEST_CASE("a refresh rewrites the outputs that differ, and nothing else") {
  const std::string kept = "```console\n$ seq 5\n1\n...\n5\n```\n";
  const test::TemporaryDirectory directory;
  directory.write("page.md",
                  "```console\n$ seq \\\n  2\n```\n" + kept + "```output\nold\nold\n```\nend\n");
  {
    Reader reader(directory.path() / "page.md", /*refresh=*/true);
    std::cout << "new \n";
    CHECK(reader.finish().empty());
  }
  CHECK(directory.read("page.md") ==
        "```console\n$ seq \\\n  2\n1\n2\n```\n" + kept + "```output\nnew\n```\nend\n");
}

}  // namespace
}  // namespace kiln::docs
