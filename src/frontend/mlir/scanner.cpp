#include "frontend/mlir/scanner.h"

#include <fmt/core.h>
#include <llvm/ADT/StringExtras.h>

#include <algorithm>
#include <charconv>

namespace kiln::mlir {
namespace {

constexpr std::string_view kOpeners = "([{<";
constexpr std::string_view kClosers = ")]}>";

bool starts_word(char c) { return llvm::isAlpha(c) || c == '_'; }
bool continues_word(char c) { return llvm::isAlnum(c) || c == '_' || c == '.' || c == '$'; }

}  // namespace

Source::Source(std::string_view text, const std::string& file_name)
    : text(text), file_(std::make_shared<const std::string>(file_name)), line_starts_{0} {
  for (std::size_t at = text.find('\n'); at != text.npos; at = text.find('\n', at + 1))
    line_starts_.push_back(at + 1);
}

ir::Location Source::locate(std::size_t offset) const {
  const auto next = std::ranges::upper_bound(line_starts_, offset);
  return {file_, static_cast<int>(next - line_starts_.begin()),
          static_cast<int>(offset - next[-1] + 1)};
}

void Scanner::move_to(std::size_t offset) {
  const std::string_view text = source_->text;
  token_end_ = offset;
  while (offset < text.size()) {
    if (llvm::isSpace(text[offset])) {
      ++offset;
    } else if (text[offset] == '/' && text.substr(offset).starts_with("//")) {
      offset = std::min(text.find_first_of("\r\n", offset), text.size());
    } else {
      break;
    }
  }
  offset_ = offset;
}

std::string_view Scanner::cut(std::size_t count) {
  const std::string_view token = rest().substr(0, count);
  advance(count);
  return token;
}

std::string_view Scanner::text_since(const Scanner& start) const {
  return start.rest().substr(0, token_end_ - start.offset_);
}

bool Scanner::at_digit() const { return !at_end() && llvm::isDigit(rest()[0]); }

std::string_view Scanner::peek_word() const {
  const std::string_view text = rest();
  if (text.empty() || !starts_word(text[0])) return {};
  return {text.begin(), std::ranges::find_if_not(text, continues_word)};
}

bool Scanner::take(std::string_view token) {
  if (!rest().starts_with(token) || (starts_word(token[0]) && peek_word() != token)) return false;
  advance(token.size());
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!take(token)) expected(fmt::format("'{}'", token));
}

std::string_view Scanner::word() {
  const std::size_t length = peek_word().size();
  if (length == 0) expected("a name");
  return cut(length);
}

std::string_view Scanner::name(char sigil) {
  const std::string_view text = rest();
  if (sigil == '@' && text.starts_with("@\"")) {
    advance(1);
    return raw_string();
  }
  std::size_t length = 1;
  while (length < text.size() &&
         (continues_word(text[length]) ||
          (text[length] == '-' && !text.substr(length).starts_with("->")))) {
    ++length;
  }
  if (!at(sigil) || length == 1) expected(fmt::format("a name that starts with '{}'", sigil));
  return cut(length).substr(1);
}

std::string_view Scanner::word_or_string() { return at('"') ? raw_string() : word(); }

std::string_view Scanner::raw_string() {
  if (!at('"')) expected("a string");
  const std::string_view text = rest();
  for (std::size_t end = 1; end < text.size() && text[end] != '\n'; ++end) {
    if (text[end] == '"') return cut(end + 1).substr(1, end - 1);
    if (text[end] == '\\') ++end;
  }
  fail("this string is never closed");
}

std::string Scanner::string() {
  const std::string_view raw = raw_string();
  std::string text;
  for (std::size_t i = 0; i < raw.size(); ++i) {
    char c = raw[i];
    if (c == '\\') {
      c = raw[++i];
      std::uint8_t byte = 0;
      if (i + 1 < raw.size() && llvm::tryGetHexFromNibbles(c, raw[i + 1], byte)) {
        c = static_cast<char>(byte);
        ++i;
      } else if (c == 'n' || c == 't') {
        c = c == 'n' ? '\n' : '\t';
      }
    }
    text += c;
  }
  return text;
}

std::string_view Scanner::number() {
  const std::string_view text = rest();
  std::size_t end = at('-') ? 1 : 0;
  if (end == text.size() || !llvm::isDigit(text[end])) expected("a number");
  const bool is_hex = text.substr(end).starts_with("0x");
  const auto continues = [&](char c, char before) {
    if (is_hex) return llvm::isHexDigit(c) || c == 'x';
    if (c == '+' || c == '-') return llvm::toLower(before) == 'e';
    return llvm::isDigit(c) || c == '.' || llvm::toLower(c) == 'e';
  };
  for (++end; end < text.size() && continues(text[end], text[end - 1]);) ++end;
  return cut(end);
}

std::uint64_t Scanner::unsigned_integer() {
  const Scanner start = *this;
  const std::string_view text = number();
  const bool is_hex = text.starts_with("0x");
  const char* last = text.data() + text.size();
  std::uint64_t value = 0;
  const auto [end, error] =
      std::from_chars(text.data() + (is_hex ? 2 : 0), last, value, is_hex ? 16 : 10);
  if (error == std::errc::result_out_of_range)
    start.fail(fmt::format("{:.40} is too large for 64 bits", text));
  if (error != std::errc() || end != last) start.expected("an integer");
  return value;
}

std::int64_t Scanner::integer() {
  const Scanner start = *this;
  const bool negative = take("-");
  const std::uint64_t magnitude = unsigned_integer();
  if (magnitude > std::uint64_t{INT64_MAX} + (negative ? 1 : 0))
    start.fail(fmt::format("{} is too large for 64 bits", text_since(start)));
  return static_cast<std::int64_t>(negative ? -magnitude : magnitude);
}

void Scanner::skip_brackets() {
  std::string awaited;
  do {
    if (at_end()) expected(fmt::format("'{}'", awaited.back()));
    const char c = rest()[0];
    if (c == '"') {
      raw_string();
      continue;
    }
    if (take("->") || take("<=")) continue;
    if (const std::size_t kind = kOpeners.find(c); kind != kOpeners.npos) {
      awaited += kClosers[kind];
    } else if (!awaited.empty() && c == awaited.back()) {
      awaited.pop_back();
    } else if (!awaited.empty() && c != '>' && kClosers.find(c) != kClosers.npos) {
      expected(fmt::format("'{}'", awaited.back()));
    }
    advance(1);
  } while (!awaited.empty());
}

void Scanner::skip_term() {
  if (at('"')) {
    raw_string();
  } else if (at('-') || at_digit()) {
    number();
  } else if (at('@')) {
    name('@');
  } else if (at('(') || at('[') || at('{') || at('<')) {
    skip_brackets();
  } else if (at('#') || at('!')) {
    name(rest()[0]);
    if (at('<')) skip_brackets();
  } else if (!peek_word().empty()) {
    const std::string_view keyword = word();
    if ((keyword == "distinct" && at('[')) || (keyword == "loc" && at('('))) skip_brackets();
    if (at('<')) skip_brackets();
  } else {
    expected("an attribute or a type");
  }
}

void Scanner::skip_attribute() {
  do skip_term();
  while (take("::") || take(":") || take("->"));
}

void Scanner::fail(const std::string& message) const {
  throw Error(Error::Kind::program, message,
              source_->locate(at_end() ? token_end_ : offset_).source());
}

void Scanner::expected(std::string_view what) const {
  if (at_end()) fail(fmt::format("expected {}, but the text ends here", what));
  const std::string_view text = rest().substr(0, 24);
  const auto end = std::ranges::find_if(text, [](char c) { return c == ' ' || !llvm::isPrint(c); });
  if (end == text.begin()) {
    fail(fmt::format("expected {}, but found the byte 0x{:02X}", what,
                     static_cast<unsigned char>(text[0])));
  }
  fail(fmt::format("expected {}, but found '{}'", what, std::string_view(text.begin(), end)));
}

}  // namespace kiln::mlir
