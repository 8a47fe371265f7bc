#include "frontend/mlir/attribute.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace kiln::mlir {

Scanner Attribute::value() const {
  if (!has_value) start.fail(fmt::format("the attribute '{}' needs a value", name));
  if (!start.at('#')) return start;
  Scanner in = start;
  const std::string_view alias = in.name('#');
  const auto& aliases = in.source().aliases;
  if (const auto found = aliases.find(alias); found != aliases.end())
    return {in.source(), found->second};
  if (!in.at('<') && alias.find('.') == alias.npos)
    start.fail(fmt::format("'#{}' is not defined", alias));
  return start;
}

std::vector<Attribute> Attribute::elements() const {
  std::vector<Attribute> elements;
  Scanner in = value();
  in.list("[", "]", [&] {
    elements.push_back({name, in});
    in.skip_attribute();
  });
  return elements;
}

bool Attribute::flag() const {
  static constexpr std::string_view kTruths[] = {"false", "true", "unit"};
  return !has_value || choice(kTruths) != 0;
}

std::vector<std::int64_t> Attribute::integers() const {
  std::vector<std::int64_t> integers;
  Scanner in = value();
  const auto item = [&] {
    if (in.at('%')) {
      in.name('%');
      if (in.take("#")) in.integer();
      integers.push_back(kDynamic);
    } else {
      integers.push_back(in.integer());
      if (in.take(":")) in.word();
    }
  };
  if (in.take("array")) {
    in.expect("<");
    in.word();
    if (!in.take(">")) in.list(":", ">", item);
  } else {
    in.list("[", "]", item);
  }
  return integers;
}

std::string_view Attribute::keyword() const {
  Scanner in = value();
  if (!in.at('#')) return in.word_or_string();
  in.name('#');
  in.expect("<");
  std::string_view last = in.word();
  while (!in.take(">")) last = in.word();
  return last;
}

int Attribute::choice(std::span<const std::string_view> choices) const {
  Scanner in = value();
  const std::int64_t position =
      in.at_digit() ? in.integer() : std::ranges::find(choices, keyword()) - choices.begin();
  if (position >= std::ssize(choices))
    value().expected(fmt::format("one of {}", fmt::join(choices, ", ")));
  return static_cast<int>(position);
}

}  // namespace kiln::mlir
