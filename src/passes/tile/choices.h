// The one way in which a back end decides anything about a group. It names each choice, says which
// answers are legal, and gives its preference, which counts only if the schedule has no answer yet.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/ir.h"

namespace kiln::passes {

// The legal values of one number.
struct Range {
  std::int64_t least = 0;
  std::int64_t most = 0;
  std::int64_t unit = 1;
  std::vector<std::int64_t> only = {};  // if not empty, these instead

  static Range of(std::vector<std::int64_t> values) { return {.only = std::move(values)}; }
  static Range powers_of_two(std::int64_t least, std::int64_t most);

  bool admits(const ir::Expr& number) const;
  std::string describe() const;

  // In rising order: every value or, if they are many, about two for each doubling.
  std::vector<std::int64_t> samples() const;
};

struct Question {
  std::string name;
  std::vector<std::string> words = {};  // the legal ones, if the answer is a word
  std::vector<Range> ranges = {};       // or else, for each number
  bool is_list = false;
  bool takes_symbols = false;
  std::int64_t most_product = 0;  // of a list, if not 0
  std::string_view rule = {};     // behind the ranges, for messages

  // Why `answer` is not legal; empty if it is. A number that equals the preferred one always is.
  std::string objection(const ir::Choice& answer, const ir::Choice* preferred = nullptr) const;
};

// `answer`, with the preferred number in the place of each `kAuto`.
ir::Choice completed(ir::Choice answer, const ir::Choice& preferred);

class Choices {
 public:
  template <class T>
  using Preference = std::function<T()>;
  using Numbers = std::vector<std::int64_t>;

  // May answer in place of the back end. An illegal proposal is passed over.
  using Propose = std::function<std::optional<ir::Choice>(const Question&, const ir::Choice&)>;

  explicit Choices(ir::Schedule given = {}, Propose propose = {});

  // Puts `variant` before the names that follow. Sizes at the call pick one variant.
  Choices& in(std::string variant);

  // Runs `choose` with `prefix` before all names, and returns its answers without that.
  ir::Schedule within(const std::string& prefix, const std::function<void()>& choose);

  // Where only one answer is legal, these return it, and the schedule leaves it out.
  bool flag(const char* name, bool is_possible, const Preference<bool>& prefer);
  std::string word(const char* name, std::vector<std::string> words,
                   const Preference<std::string>& prefer);
  int number(const char* name, Range range, const Preference<std::int64_t>& prefer,
             std::string_view rule = {});
  ir::Expr size(const char* name, Range range, const Preference<ir::Expr>& prefer,
                std::string_view rule = {});
  Numbers numbers(Question question, const Preference<Numbers>& prefer);
  ir::Shape sizes(Question question, const Preference<ir::Shape>& prefer);

  // All the answers. Throws if one was given to a question that nobody asked.
  ir::Schedule finish() const;

 private:
  ir::Choice ask(Question question, const Preference<ir::Choice>& prefer);

  ir::Schedule given_;
  Propose propose_;
  std::string prefix_;
  std::string variant_;
  ir::Schedule made_;
};

}  // namespace kiln::passes
