// Splits kiln text into tokens, and lets the parser step through them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ir/ir.h"

namespace kiln::ir {

struct Token {
  enum class Kind : std::uint8_t { word, value, function, number, string, punctuation, end };

  Kind kind = Kind::end;
  std::string_view text;  // as written, with its sigil or quotes
  int line = 0;
  int column = 0;
  bool starts_line = false;  // never inside parentheses or square brackets
};

class Lexer {
 public:
  Lexer(std::string_view text, const std::string& file_name);

  // The last token, of kind `end`, repeats for ever.
  const Token& peek(std::size_t ahead = 0) const;
  const Token& next();

  bool at(std::string_view text) const { return peek().text == text; }
  bool at(Token::Kind kind) const { return peek().kind == kind; }
  bool accept(std::string_view text);

  // For what would also be a valid start of the next statement.
  bool continues_with(std::string_view text) const { return at(text) && !peek().starts_line; }
  bool accept_in_line(std::string_view text) { return continues_with(text) && accept(text); }

  void expect(std::string_view text);
  const Token& expect(Token::Kind kind, std::string_view what);

  // Reads `item, item ...` up to `close`, which it takes too.
  template <typename Item>
  void list_until(std::string_view close, Item item) {
    if (accept(close)) return;
    do {
      item();
    } while (accept(","));
    if (!accept(close)) fail_expected("',' or '" + std::string(close) + '\'');
  }

  // The text between the quotes of a string or of a quoted name.
  std::string unquoted(const Token& token) const;

  Location location(const Token& token) const { return {file_, token.line, token.column}; }
  [[noreturn]] void fail(const Token& token, const std::string& message) const;
  [[noreturn]] void fail_expected(std::string_view what) const;

 private:
  std::shared_ptr<const std::string> file_;
  std::vector<Token> tokens_;
  std::size_t position_ = 0;
};

}  // namespace kiln::ir
