#include "ir/schedule.h"

#include <fmt/core.h>
#include <llvm/Support/xxhash.h>

#include <algorithm>
#include <set>

#include "ir/parse_expression.h"
#include "ir/structure.h"

namespace kiln::ir {
namespace {

class ScheduleFileParser : ExpressionParser {
 public:
  explicit ScheduleFileParser(Lexer& lexer) : ExpressionParser(lexer) { in_parameters = true; }

  ScheduleFile run() {
    while (!in.at(Token::Kind::end)) {
      in.expect("schedule");
      const std::string function = function_name();
      in.expect("{");
      while (!in.accept("}")) entry(function);
    }
    return {std::move(entries_), arena};
  }

 private:
  void entry(const std::string& function) {
    const Token& start = in.peek();
    if (!in.accept("group")) in.fail_expected("'group' or '}'");
    ScheduleFile::Entry added{.function = function, .location = in.location(start)};
    added.fingerprint = in.unquoted(in.expect(Token::Kind::string, "a fingerprint in quotes"));
    if (!seen_.emplace(function, added.fingerprint).second)
      in.fail(start, "this group already has a schedule");
    in.expect("{");
    while (!in.accept("}")) {
      choice(added.schedule);
      in.accept(",");
    }
    entries_.push_back(std::move(added));
  }

  std::vector<ScheduleFile::Entry> entries_;
  std::set<std::pair<std::string, std::string>> seen_;
};

}  // namespace

std::string fingerprint(const Op& group, const SymbolNames& symbols, std::string_view backend) {
  std::string text(backend);
  for (const std::int64_t number : structure_of(group)) text += fmt::format("{} ", number);
  const auto add_symbol = [&](Val value) {
    if (value->is_symbol()) text += symbols.of(value) + ' ';
  };
  for (const Val value : captures(group)) {
    add_symbol(value);
    for (const Expr& size : value->type.shape) size.for_each_value(add_symbol);
  }
  return fmt::format("{:012x}", llvm::xxh3_64bits(text) >> 16);
}

ScheduleFile parse_schedule_file(std::string_view text, const std::string& file_name) {
  Lexer lexer(text, file_name);
  try {
    return ScheduleFileParser(lexer).run();
  } catch (const Error& error) {
    if (error.location().line != 0) throw;
    lexer.fail(lexer.peek(), error.what());  // index arithmetic overflowed
  }
}

Schedule with_symbols(Schedule schedule, const SymbolNames& symbols) {
  for (Choice& choice : schedule) {
    for (Expr& number : choice.numbers) {
      const bool is_alone = number.as_value() != nullptr;
      number = number.substitute([&](Val named) {
        if (const Val symbol = symbols.find(named->name)) return Expr(symbol);
        if (is_alone && named->name == "auto") return Expr(kAuto);
        throw Error(
            Error::Kind::argument,
            fmt::format("the function has no size '{}'; a word goes in quotes", named->name),
            choice.location.source());
      });
    }
  }
  return schedule;
}

std::string print_schedule_file(std::span<const PrintedSchedule> entries) {
  std::string text;
  for (std::size_t k = 0; k < entries.size(); ++k) {
    const PrintedSchedule& entry = entries[k];
    const auto continues = [&](std::size_t other) {
      return other < entries.size() && entries[other].function == entry.function;
    };
    if (k > 0) text += '\n';
    if (k == 0 || !continues(k - 1))
      text += fmt::format("schedule {} {{\n", print_function_name(entry.function));
    for (std::string comment : entry.comments) {
      std::ranges::replace_if(comment, [](char c) { return c == '\n' || c == '\r'; }, ' ');
      text += fmt::format("  // {}\n", comment);
    }
    text += fmt::format("  group \"{}\" {{\n", entry.fingerprint);
    for (const std::string& choice : entry.choices) text += fmt::format("    {}\n", choice);
    text += continues(k + 1) ? "  }\n" : "  }\n}\n";
  }
  return text;
}

}  // namespace kiln::ir
