// Follows a page as a reader would: saves its files, runs its commands and compares their output.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "cli/shell.h"
#include "docs/page.h"

namespace kiln::docs {

// While it lives, the process works in a fresh directory that looks like a built checkout, and
// `std::cout` goes to the page's `output` blocks.
class Reader {
 public:
  // With `refresh`, a quoted output that differs is rewritten in the page, and is no problem.
  Reader(const std::filesystem::path& page, bool refresh);
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader();

  // Follows the blocks up to the next C++ sample, which the caller then runs.
  void reach_sample();

  // Runs a sample that must throw a `kiln::Error`, and prints that.
  void expect_error(const std::function<void()>& sample);

  // Follows the rest of the page, and gives all its problems, each as "file:line: what".
  std::string finish();

 private:
  struct Replacement {
    const Block* block;
    Lines lines;
  };

  void check_attributes(const Block& block);
  void follow(const Block& block);
  void compile_program(const Block& block);
  void check_excerpt(const Block& block);
  void check_skipped(const Block& block);
  void follow_session(const Block& block);
  std::string run(const Block& block, const std::string& script);
  void compare(const Block& block, const Lines& actual);
  void report(int line, const std::string& problem);

  Page page_;
  bool refresh_;
  std::size_t next_ = 0;
  test::Shell shell_;
  std::filesystem::path old_directory_ = std::filesystem::current_path();
  std::stringbuf printed_;
  std::streambuf* old_output_;
  std::vector<Replacement> replacements_;
  std::string problems_;
};

// Whether `text` is `pattern`, in which "..." stands for any text.
bool matches(std::string_view pattern, std::string_view text);

}  // namespace kiln::docs
