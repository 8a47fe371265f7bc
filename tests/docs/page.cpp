#include "docs/page.h"

#include <algorithm>
#include <cctype>
#include <fstream>
#include <iomanip>
#include <sstream>
#include <stdexcept>
#include <utility>

namespace kiln::docs {
namespace {

constexpr std::string_view kFence = "```";

Block open_block(int line, std::string_view info) {
  Block block{line};
  std::istringstream stream{std::string(info)};
  stream >> block.language;
  while (!(stream >> std::ws).eof() && stream) {
    std::string name;
    while (stream.peek() > ' ' && stream.peek() != '=') name += static_cast<char>(stream.get());
    std::string& value = block.attributes[name];
    if (stream.peek() == '=') stream.ignore() >> std::quoted(value);
  }
  return block;
}

// As GitHub makes it.
std::string anchor_of(std::string_view heading) {
  std::string anchor;
  for (const unsigned char c : trimmed(heading.substr(heading.find(' ')))) {
    if (c == ' ') anchor += '-';
    if (std::isalnum(c) || c == '-' || c == '_') anchor += static_cast<char>(std::tolower(c));
  }
  return anchor;
}

// Backticks can span lines, so this takes all the prose at once.
void find_spans(const std::string& prose, Page& page) {
  int line = 1;
  bool is_code = false;
  for (const std::string& part : split(prose, '`')) {
    const auto line_at = [&](std::size_t at) {
      return line + static_cast<int>(std::count(part.begin(), part.begin() + at, '\n'));
    };
    if (is_code) {
      page.code.push_back({line, part});
      std::ranges::replace(page.code.back().text, '\n', ' ');
    } else {
      for (std::size_t at = 0; (at = part.find("](", at)) != std::string::npos;) {
        at += 2;
        page.links.push_back({line_at(at), part.substr(at, part.find(')', at) - at)});
      }
    }
    line = line_at(part.size());
    is_code = !is_code;
  }
}

}  // namespace

Page::Page(std::filesystem::path source) : path(std::move(source)) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  std::string prose;
  bool is_in_block = false;
  for (std::string line; std::getline(file, line); prose += '\n') {
    lines.push_back(line);
    std::string_view start = trimmed(line);
    if (start.starts_with("<!-- ")) start.remove_prefix(5);
    if (start.starts_with(kFence)) {
      is_in_block = !is_in_block;
      if (is_in_block) blocks.push_back(open_block(lines.size(), start.substr(kFence.size())));
    } else if (is_in_block) {
      blocks.back().lines.push_back(line);
    } else {
      if (line.starts_with('#') && line.find(' ') != std::string::npos)
        anchors.push_back(anchor_of(line));
      prose += line;
    }
  }
  if (is_in_block) throw std::runtime_error(path.string() + " ends inside a block");
  find_spans(prose, *this);
}

Lines split(std::string_view text, char separator) {
  Lines parts;
  std::istringstream stream{std::string(text)};
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

std::string joined(const Lines& lines) {
  std::string text;
  for (const std::string& line : lines) text += line + '\n';
  return text;
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

}  // namespace kiln::docs
