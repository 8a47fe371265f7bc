#include "passes/tile/choices.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "ir/bounds.h"
#include "ir/print.h"

namespace kiln::passes {

using namespace ir;

namespace {

std::optional<Choice> sole_answer(const Question& question) {
  if (question.words.size() > 1) return std::nullopt;
  Choice answer{.word = question.words.empty() ? "" : question.words[0]};
  for (const Range& range : question.ranges) {
    if (range.only.empty() ? range.most - range.least >= range.unit : range.only.size() > 1)
      return std::nullopt;
    answer.numbers.emplace_back(range.only.empty() ? range.least : range.only[0]);
  }
  return answer;
}

// In a chain, sizes may depend on the tile. One schedule serves them all.
Choice for_every_tile(Choice choice) {
  for (Expr& number : choice.numbers) number = without_loops(number);
  return choice;
}

std::string alternatives(std::vector<std::string> names) {
  const std::string last = names.back();
  names.pop_back();
  return names.empty() ? last : fmt::format("{} or {}", fmt::join(names, ", "), last);
}

}  // namespace

Range Range::powers_of_two(std::int64_t least, std::int64_t most) {
  Range range = of({least});
  while (range.only.back() * 2 <= most) range.only.push_back(range.only.back() * 2);
  return range;
}

bool Range::admits(const Expr& number) const {
  if (!only.empty()) return std::ranges::count(only, number.as_constant()) > 0;
  const Interval bounds = range(number);
  return bounds.low >= least && bounds.high <= most && mod(number, unit) == 0;
}

std::string Range::describe() const {
  if (only.empty() && most - least >= unit) {
    return fmt::format("{}from {} to {}", unit == 1 ? "" : fmt::format("a multiple of {} ", unit),
                       least, most / unit * unit);
  }
  std::vector<std::string> names;
  for (const std::int64_t value : samples()) names.push_back(std::to_string(value));
  return alternatives(std::move(names));
}

std::vector<std::int64_t> Range::samples() const {
  constexpr std::int64_t kAllUpTo = 8;
  if (!only.empty()) return only;
  std::vector<std::int64_t> values;
  for (std::int64_t count = least / unit; count < most / unit;) {
    values.push_back(count * unit);
    count += count < kAllUpTo ? 1 : count % 3 == 0 ? count / 3 : count / 2;
  }
  values.push_back(std::max(most / unit * unit, least));
  return values;
}

std::string Question::objection(const Choice& answer, const Choice* preferred) const {
  if (!words.empty()) {
    if (std::ranges::count(words, answer.word) > 0) return {};
    std::vector<std::string> names;
    for (const std::string& word : words) names.push_back(print_word(word));
    return "it must be " + alternatives(std::move(names));
  }
  if (!answer.word.empty() || answer.numbers.size() != ranges.size())
    return is_list ? fmt::format("it must be a list of {}", ranges.size()) : "it must be a number";
  if (preferred && answer.numbers == preferred->numbers) return {};
  double product = 1;
  for (std::size_t k = 0; k < ranges.size(); ++k) {
    const Expr& number = answer.numbers[k];
    product *= static_cast<double>(range(number).high);
    if (preferred && number == preferred->numbers[k]) continue;
    const std::string subject = is_list ? fmt::format("its element {}", k) : "it";
    if (!takes_symbols && !number.as_constant()) return subject + " must be a constant";
    if (!ranges[k].admits(number)) {
      return fmt::format("{} must be {}{}{}{}", subject, ranges[k].describe(),
                         number.as_constant() ? "" : " for all sizes", rule.empty() ? "" : ", as ",
                         rule);
    }
  }
  if (most_product > 0 && product > static_cast<double>(most_product))
    return fmt::format("its product must be at most {}", most_product);
  return {};
}

Choice completed(Choice answer, const Choice& preferred) {
  for (std::size_t k = 0; k < std::min(answer.numbers.size(), preferred.numbers.size()); ++k) {
    if (answer.numbers[k] == kAuto) answer.numbers[k] = preferred.numbers[k];
  }
  return answer;
}

Choices::Choices(Schedule given, Propose propose)
    : given_(std::move(given)), propose_(std::move(propose)) {}

Choices& Choices::in(std::string variant) {
  variant_ = std::move(variant);
  return *this;
}

Schedule Choices::within(const std::string& prefix, const std::function<void()>& choose) {
  const auto before = std::ssize(made_);
  prefix_ = prefix;
  variant_.clear();
  choose();
  prefix_.clear();
  Schedule answers(made_.begin() + before, made_.end());
  for (Choice& answer : answers) answer.name.erase(0, prefix.size());
  return answers;
}

Choice Choices::ask(Question question, const Preference<Choice>& prefer) {
  question.name.insert(0, prefix_ + variant_);
  std::optional<Choice> answer = sole_answer(question);
  const bool is_open = !answer;
  const auto given = std::ranges::find(given_, question.name, &Choice::name);
  if (given != given_.end()) {
    if (!question.objection(*given).empty()) {
      const Choice preferred = is_open ? for_every_tile(prefer()) : *answer;
      *given = completed(*given, preferred);
      if (const std::string why = question.objection(*given, &preferred); !why.empty()) {
        throw Error(Error::Kind::argument, fmt::format("{} is not legal: {}", print(*given), why),
                    given->location.source());
      }
    }
    answer = std::move(*given);
    given_.erase(given);
  } else if (is_open) {
    answer = for_every_tile(prefer());
    const std::optional<Choice> proposal = propose_ ? propose_(question, *answer) : std::nullopt;
    if (proposal && question.objection(*proposal, &*answer).empty()) answer = proposal;
  }
  answer->name = question.name;
  answer->is_list = question.is_list;
  if (is_open) made_.push_back(*answer);
  return *answer;
}

bool Choices::flag(const char* name, bool is_possible, const Preference<bool>& prefer) {
  std::vector<std::string> words{"false", "true"};
  words.resize(is_possible ? 2 : 1);
  return word(name, std::move(words), [&] { return prefer() ? "true" : "false"; }) == "true";
}

std::string Choices::word(const char* name, std::vector<std::string> words,
                          const Preference<std::string>& prefer) {
  return ask({name, std::move(words)}, [&] { return Choice{.word = prefer()}; }).word;
}

int Choices::number(const char* name, Range range, const Preference<std::int64_t>& prefer,
                    std::string_view rule) {
  const Choice answer = ask({.name = name, .ranges = {std::move(range)}, .rule = rule},
                            [&] { return Choice{.numbers = {prefer()}}; });
  return static_cast<int>(answer.numbers[0].constant_term());
}

Expr Choices::size(const char* name, Range range, const Preference<Expr>& prefer,
                   std::string_view rule) {
  return ask({.name = name, .ranges = {std::move(range)}, .takes_symbols = true, .rule = rule},
             [&] { return Choice{.numbers = {prefer()}}; })
      .numbers[0];
}

Choices::Numbers Choices::numbers(Question question, const Preference<Numbers>& prefer) {
  question.is_list = true;
  const Choice answer = ask(std::move(question), [&] {
    const Numbers preferred = prefer();
    return Choice{.numbers = {preferred.begin(), preferred.end()}};
  });
  Numbers values;
  for (const Expr& number : answer.numbers) values.push_back(number.constant_term());
  return values;
}

Shape Choices::sizes(Question question, const Preference<Shape>& prefer) {
  question.is_list = question.takes_symbols = true;
  return ask(std::move(question), [&] { return Choice{.numbers = prefer()}; }).numbers;
}

Schedule Choices::finish() const {
  if (given_.empty()) return made_;
  std::vector<std::string> names;
  for (const Choice& choice : made_) names.push_back(choice.name);
  throw Error(Error::Kind::argument,
              fmt::format("this group, as scheduled, has no choice '{}'; it has: {}",
                          given_[0].name, fmt::join(names, ", ")),
              given_[0].location.source());
}

}  // namespace kiln::passes
