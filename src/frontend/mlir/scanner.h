// The tokens of MLIR text. A scanner is a position, so a copy of one is a bookmark.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ir/ir.h"

namespace kiln::mlir {

using ir::Expr;
using ir::Opcode;
using ir::Val;
using ir::Vals;

class ProgramFile;

class Source {
 public:
  Source(std::string_view text, const std::string& file_name);

  ir::Location locate(std::size_t offset) const;

  const std::string_view text;
  const ProgramFile* origin = nullptr;                        // if the text is a file's
  std::unordered_map<std::string_view, std::size_t> aliases;  // where each `#name` has its value
  std::unordered_map<std::string_view, std::string_view> resources;  // as hexadecimal strings

 private:
  std::shared_ptr<const std::string> file_;
  std::vector<std::size_t> line_starts_;
};

// Always stands at a token or at the end: it passes blanks and comments after each step.
class Scanner {
 public:
  Scanner(const Source& source, std::size_t offset) : source_(&source) { move_to(offset); }

  const Source& source() const { return *source_; }
  std::size_t offset() const { return offset_; }
  ir::Location location() const { return source_->locate(offset_); }
  std::string_view rest() const { return source_->text.substr(offset_); }
  std::string_view text_since(const Scanner& start) const;

  bool at_end() const { return rest().empty(); }
  bool at(char c) const { return rest().starts_with(c); }
  bool at_digit() const;
  std::string_view peek_word() const;  // empty if no identifier is next

  // Punctuation, or a whole identifier.
  bool take(std::string_view token);
  void expect(std::string_view token);
  void advance(std::size_t count) { move_to(offset_ + count); }

  std::string_view word();
  std::string_view name(char sigil);  // `%x`, `@f`, `#map` and the like, without the sigil
  std::string_view word_or_string();
  std::string_view raw_string();  // between the quotes, with its escapes
  std::string string();
  std::string_view number();  // with its sign
  std::uint64_t unsigned_integer();
  std::int64_t integer();

  // `open`, items with commas between them, and `close`.
  template <typename Item>
  void list(std::string_view open, std::string_view close, const Item& item) {
    expect(open);
    if (take(close)) return;
    do item();
    while (take(","));
    expect(close);
  }

  void skip_brackets();   // from an opening bracket to past its partner
  void skip_term();       // an attribute or a type, up to any `:`
  void skip_attribute();  // with its type, if it has one

  [[noreturn]] void fail(const std::string& message) const;
  [[noreturn]] void expected(std::string_view what) const;

 private:
  void move_to(std::size_t offset);
  std::string_view cut(std::size_t count);

  const Source* source_;
  std::size_t offset_ = 0;
  std::size_t token_end_ = 0;
};

}  // namespace kiln::mlir
