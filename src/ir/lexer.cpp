#include "ir/lexer.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/literal.h"

namespace kiln::ir {
namespace {

using Kind = Token::Kind;

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

std::size_t name_length(std::string_view text) {
  return std::ranges::find_if_not(text, is_name_character) - text.begin();
}

std::size_t number_length(std::string_view text) {
  const std::size_t length = name_length(text);
  const std::string_view rest = text.substr(length);
  const bool has_signed_exponent = (text[length - 1] == 'e' || text[length - 1] == 'E') &&
                                   (rest.starts_with('-') || rest.starts_with('+')) &&
                                   !text.starts_with("0x");
  return has_signed_exponent ? length + 1 + name_length(rest.substr(1)) : length;
}

// Zero if the line ends first.
std::size_t string_length(std::string_view text) {
  bool escaped = false;
  for (std::size_t at = 1; at < text.size() && text[at] != '\n'; ++at) {
    if (text[at] == '"' && !escaped) return at + 1;
    escaped = text[at] == '\\' && !escaped;
  }
  return 0;
}

// The kind and length of the token that starts `text`. A length of zero means that none does.
std::pair<Kind, std::size_t> scan(std::string_view text, char before) {
  const char first = text[0];
  const std::string_view rest = text.substr(1);
  if (is_digit(first) || first == '.') return {Kind::number, number_length(text)};
  if (is_name_character(first)) return {Kind::word, name_length(text)};
  if (first == '"') return {Kind::string, string_length(text)};
  if (first == '@') {
    const std::size_t length = rest.starts_with('"') ? string_length(rest) : name_length(rest);
    return {Kind::function, length == 0 ? 0 : length + 1};
  }
  // `i%4` is a remainder, and not `i` and then the value `%4`.
  const bool follows_operand = is_name_character(before) || before == ')' || before == ']';
  if (text.starts_with("%\"")) {
    const std::size_t length = string_length(rest);
    return {Kind::value, length == 0 ? 0 : length + 1};
  }
  if (first == '%' && !follows_operand && name_length(rest) > 0)
    return {Kind::value, 1 + name_length(rest)};
  for (const std::string_view pair : {"->", "<=", "=="}) {
    if (text.starts_with(pair)) return {Kind::punctuation, 2};
  }
  return {Kind::punctuation, std::string_view("()[]{}<>,;:=+-*/%").find(first) != text.npos};
}

std::string complaint(std::string_view text) {
  if (text.starts_with('"') || text.starts_with("@\"") || text.starts_with("%\""))
    return "this string does not end on its line";
  if (text[0] > ' ' && text[0] <= '~') return fmt::format("unexpected character '{}'", text[0]);
  return fmt::format("unexpected byte {:#04x}: outside strings and comments, kiln text is ASCII",
                     static_cast<unsigned char>(text[0]));
}

}  // namespace

Lexer::Lexer(std::string_view text, const std::string& file_name)
    : file_(std::make_shared<const std::string>(file_name)) {
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  Token token{.line = 1, .column = 1, .starts_line = true};
  int open_brackets = 0;
  char before = '\n';
  while (!text.empty()) {
    std::size_t length = 1;
    if (text[0] == '\n' || text[0] == '\r') {
      if (text[0] == '\r' || before != '\r') ++token.line;
      token.column = 0;
      token.starts_line = open_brackets == 0;
    } else if (text.starts_with("//")) {
      length = std::min(text.find_first_of("\r\n"), text.size());
    } else if (text[0] != ' ' && text[0] != '\t') {
      std::tie(token.kind, length) = scan(text, before);
      if (length == 0) fail(token, complaint(text));
      token.text = text.substr(0, length);
      if (text[0] == '(' || text[0] == '[') ++open_brackets;
      if (text[0] == ')' || text[0] == ']') --open_brackets;
      tokens_.push_back(token);
      token.starts_line = false;
    }
    before = text[length - 1];
    token.column += static_cast<int>(length);
    text.remove_prefix(length);
  }
  tokens_.push_back({Kind::end, {}, token.line, token.column, true});
}

const Token& Lexer::peek(std::size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& Lexer::next() {
  const Token& token = peek();
  ++position_;
  return token;
}

bool Lexer::accept(std::string_view text) {
  const bool found = at(text);
  if (found) next();
  return found;
}

void Lexer::expect(std::string_view text) {
  if (!accept(text)) fail_expected(fmt::format("'{}'", text));
}

const Token& Lexer::expect(Kind kind, std::string_view what) {
  if (!at(kind)) fail_expected(what);
  return next();
}

std::string Lexer::unquoted(const Token& token) const {
  const std::size_t first = token.text.find('"') + 1;
  const auto text = unquote(token.text.substr(first, token.text.size() - first - 1));
  if (!text) fail(token, R"(the escapes in a string are \", \\, \n and \x with two hex digits)");
  return *text;
}

void Lexer::fail(const Token& token, const std::string& message) const {
  throw Error(Error::Kind::program, message, location(token).source());
}

void Lexer::fail_expected(std::string_view what) const {
  fail(peek(), fmt::format("expected {}, but found {}", what,
                           at(Kind::end) ? "the end of the text"
                                         : fmt::format("'{}'", peek().text.substr(0, 40))));
}

}  // namespace kiln::ir
