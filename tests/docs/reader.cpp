#include "docs/reader.h"

#include <fmt/core.h>
#include <kiln/compile.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <set>

#include "docs/references.h"

namespace kiln::docs {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPreamble = "export " KILN_ENVIRONMENT R"(
c++() { "$CXX" $CXXFLAGS -Wall -Werror "$@"; }
cc() { "$CC" $CXXFLAGS -Wall -Werror "$@"; }
)";

bool is_shell(const Block& block) { return block.language == "sh" || block.language == "console"; }

// What a block of shell runs: all of `sh`, and what follows each prompt of a `console`.
Lines commands_of(const Block& block) {
  Lines commands;
  for (const std::string& line : block.lines) {
    if (!commands.empty() && commands.back().ends_with('\\')) {
      commands.back() += '\n' + line;
    } else if (block.language == "sh") {
      commands.push_back(line);
    } else if (line.starts_with("$ ")) {
      commands.push_back(line.substr(2));
    }
  }
  return commands;
}

// Editors drop the spaces at the ends of lines.
Lines lines_of(std::string_view output) {
  Lines lines = split(output, '\n');
  for (std::string& line : lines) line.erase(line.find_last_not_of(' ') + 1);
  while (!lines.empty() && lines.back().empty()) lines.pop_back();
  return lines;
}

}  // namespace

Reader::Reader(const fs::path& page, bool refresh)
    : page_(page), refresh_(refresh), old_output_(std::cout.rdbuf(&printed_)) {
  for (const char* name : {"benchmarks", "docs", "examples", "include"})
    fs::create_directory_symlink(fs::path(KILN_SOURCE) / name, shell_.path() / name);
  fs::create_directory_symlink(KILN_COMMAND_DIRECTORY, shell_.path() / "build");
  fs::current_path(shell_.path());
}

Reader::~Reader() {
  std::cout.rdbuf(old_output_);
  std::error_code ignored;
  fs::current_path(old_directory_, ignored);
}

void Reader::reach_sample() {
  while (next_ < page_.blocks.size()) {
    const Block& block = page_.blocks[next_++];
    check_attributes(block);
    if (block.is_sample()) return;
    follow(block);
  }
}

void Reader::expect_error(const std::function<void()>& sample) {
  try {
    sample();
    report(page_.blocks[next_ - 1].line, "this should have thrown");
  } catch (const Error& error) {
    std::cout << error.what() << '\n';
  }
}

std::string Reader::finish() {
  reach_sample();
  for (const Span& link : page_.links) report(link.line, check_link(page_, link.text));
  for (const Span& code : page_.code) report(code.line, check_names(code.text));
  if (!replacements_.empty()) {
    Lines lines = page_.lines;
    for (auto change = replacements_.rbegin(); change != replacements_.rend(); ++change) {
      const auto first = lines.begin() + change->block->line;
      lines.insert(lines.erase(first, first + std::ssize(change->block->lines)),
                   change->lines.begin(), change->lines.end());
    }
    if (!(std::ofstream(page_.path) << joined(lines) << std::flush)) report(1, "cannot write it");
  }
  return problems_;
}

void Reader::check_attributes(const Block& block) {
  const std::set<std::string> with_value = {"file", "from", "skip", "target"};
  for (const auto& [name, value] : block.attributes) {
    if (name != "fails" && !with_value.contains(name))
      report(block.line, fmt::format("there is no attribute '{}'", name));
    if (with_value.contains(name) && value.empty())
      report(block.line, fmt::format("'{}' needs a value", name));
  }
}

void Reader::follow(const Block& block) {
  if (block.has("file")) shell_.write(block.attributes.at("file"), joined(block.lines));

  if (block.language == "kiln" || block.language == "mlir") {
    compile_program(block);
  } else if (block.has("from")) {
    check_excerpt(block);
  } else if (block.has("skip")) {
    check_skipped(block);
  } else if (block.language == "sh") {
    run(block, joined(block.lines));
  } else if (block.language == "console") {
    follow_session(block);
  } else if (block.language == "output") {
    compare(block, lines_of(printed_.str()));
    printed_.str({});
  } else if (block.has("file")) {
    const std::string name = *fs::path(block.attributes.at("file")).begin();  // or its directory
    const auto uses_it = [&](const Block& later) {
      return is_shell(later) && !later.has("skip") &&
             joined(later.lines).find(name) != std::string::npos;
    };
    if (std::none_of(page_.blocks.begin() + next_, page_.blocks.end(), uses_it))
      report(block.line, "no later command uses this file");
  } else {
    report(block.line, "nothing checks this block; docs/testing.md says how to mark it");
  }
}

void Reader::compile_program(const Block& block) {
  try {
    // The blank lines make an error name the page's own line.
    const Program program =
        Program::parse(std::string(block.line, '\n') + joined(block.lines), page_.path);
    compile(program, {.target = block.has("target") ? block.attributes.at("target") : "cpu"});
  } catch (const Error& error) {
    report(block.line, error.what());
  }
}

void Reader::check_excerpt(const Block& block) {
  const std::string& name = block.attributes.at("from");
  std::ifstream file(fs::path(KILN_SOURCE) / name);
  std::set<std::string> lines = {""};
  for (std::string line; std::getline(file, line);) lines.emplace(trimmed(line));
  for (const std::string& line : block.lines) {
    if (!lines.contains(std::string(trimmed(line))))
      report(block.line, fmt::format("{} has no line '{}'", name, line));
  }
}

void Reader::check_skipped(const Block& block) {
  for (const std::string& line : is_shell(block) ? commands_of(block) : block.lines)
    report(block.line, check_names(line));
  if (is_shell(block)) run(block, "set -n\n" + joined(commands_of(block)));  // only its syntax
}

void Reader::follow_session(const Block& block) {
  Lines actual;
  for (const std::string& command : commands_of(block)) {
    for (const std::string& line : lines_of("$ " + command + '\n' + run(block, command)))
      actual.push_back(line);
  }
  compare(block, actual);
}

std::string Reader::run(const Block& block, const std::string& script) {
  shell_.write(".script", std::string(kPreamble) + script + '\n');
  const test::Outcome outcome = shell_.run("bash -euo pipefail .script 2>&1");
  if ((outcome.status != 0) != block.has("fails")) {
    report(block.line,
           fmt::format("the exit status is {} for\n{}\n{}", outcome.status, script, outcome.out));
  }
  return outcome.out;
}

void Reader::compare(const Block& block, const Lines& actual) {
  if (matches(joined(block.lines), joined(actual))) return;
  if (refresh_) {
    replacements_.push_back({&block, actual});
  } else {
    report(block.line, "the output has changed; `./dev docs` would make it:\n" + joined(actual));
  }
}

void Reader::report(int line, const std::string& problem) {
  if (!problem.empty()) problems_ += fmt::format("{}:{}: {}\n", page_.path.string(), line, problem);
}

bool matches(std::string_view pattern, std::string_view text) {
  constexpr std::string_view kAnything = "...";
  const std::size_t gap = pattern.find(kAnything);
  if (gap == std::string_view::npos) return pattern == text;
  if (!text.starts_with(pattern.substr(0, gap))) return false;
  for (std::size_t at = gap; at <= text.size(); ++at) {
    if (matches(pattern.substr(gap + kAnything.size()), text.substr(at))) return true;
  }
  return false;
}

}  // namespace kiln::docs
