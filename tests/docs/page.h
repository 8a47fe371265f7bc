// A page of the manual, as far as its tests need Markdown. docs/testing.md explains the attributes.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::docs {

using Lines = std::vector<std::string>;

// A fenced block, which may be inside an HTML comment.
struct Block {
  int line = 0;  // of its opening fence, from 1
  std::string language;
  std::map<std::string, std::string> attributes;  // the rest of that line: name, name=x, name="x y"
  Lines lines;

  bool has(const std::string& attribute) const { return attributes.contains(attribute); }

  // Whether it is C++ statements, which are compiled into the test.
  bool is_sample() const { return language == "cpp" && !has("file"); }
};

// Some text outside the blocks.
struct Span {
  int line = 0;
  std::string text;
};

struct Page {
  explicit Page(std::filesystem::path source);

  std::filesystem::path path;
  Lines lines;
  std::vector<Block> blocks;
  std::vector<Span> links;  // their destinations
  std::vector<Span> code;   // what is between backticks
  Lines anchors;            // of the headings
};

Lines split(std::string_view text, char separator);  // a last part that is empty is dropped
std::string joined(const Lines& lines);
std::string_view trimmed(std::string_view text);

}  // namespace kiln::docs
