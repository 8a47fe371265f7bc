#include "tune/search.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "analysis/cost.h"
#include "driver/schedule.h"

namespace kiln::tuning {
namespace {

constexpr int kMostRepeats = 200;  // in a row, after which little can be left
constexpr int kMostMovesAtOnce = 3;

// How much later than a doubling a change to `to` is tried, or none if it is too like another.
std::optional<double> distance(const passes::Range& range, const ir::Expr& from, std::int64_t to) {
  const double now =
      from.as_constant() ? static_cast<double>(from.constant_term()) : analysis::estimate(from);
  const auto wanted = static_cast<double>(to);
  if (from == to) return std::nullopt;
  if (!range.only.empty()) return now > 0 && to > 0 ? std::abs(std::log2(wanted / now)) - 1 : 0;
  if (to == 0) return 0;
  // A choice that is off gives no scale, so powers of four span its range.
  if (now == 0) {
    const auto count = static_cast<std::uint64_t>(to / range.unit);
    if (!std::has_single_bit(count) || (std::countr_zero(count) % 2 != 0 && range.most > 8))
      return std::nullopt;
    return 1;
  }
  return std::abs(std::abs(std::log2(wanted / now)) - 1) * (to == range.most ? 0.3 : 1.5);
}

// The answers that differ from `current` in a word or in one number.
std::vector<std::pair<ir::Choice, double>> neighbours(const passes::Question& question,
                                                      const ir::Choice& current) {
  constexpr double kFarthest = 5;
  std::vector<std::pair<ir::Choice, double>> found;
  for (const std::string& word : question.words) {
    if (word != current.word) found.push_back({{.word = word}, 0});
  }
  for (std::size_t k = 0; k < question.ranges.size(); ++k) {
    for (const std::int64_t value : question.ranges[k].samples()) {
      const std::optional<double> rank = distance(question.ranges[k], current.numbers[k], value);
      if (!rank || *rank > kFarthest) continue;
      found.emplace_back(current, *rank).first.numbers[k] = value;
    }
  }
  return found;
}

double work_of(const ir::Op& group) {
  double work = 1;
  for (const ir::Op* member : members_of(group))
    work += analysis::points(*member) * (analysis::cost(member->body()) + 1);
  return work;
}

// Symbols die with the function that was lowered, so only constants are kept.
ir::Choice without_symbols(ir::Choice choice) {
  for (ir::Expr& number : choice.numbers) {
    if (!number.as_constant()) number = ir::kAuto;
  }
  return choice;
}

}  // namespace

Search::Search(const Program& program, const CompileOptions& options)
    : program_(program), options_(options), best_(visit({})) {
  tried_.insert(best_.schedule.text());
}

Search::Point Search::visit(const Overrides& overrides) {
  Point point;
  std::map<std::string, double> work;
  std::set<Key> asked;
  passes::Steering steering;
  steering.propose = [&](const std::string& group, const passes::Question& question,
                         const ir::Choice& preferred) {
    const Key key{group, question.name};
    ir::Choice answer = preferred;
    if (const auto found = overrides.find(key); found != overrides.end()) {
      const ir::Choice wanted = passes::completed(found->second, preferred);
      // An earlier choice may have made it illegal.
      const bool differs = wanted.word != preferred.word || wanted.numbers != preferred.numbers;
      if (differs && question.objection(wanted, &preferred).empty()) {
        answer = wanted;
        point.overrides.insert(*found);
      }
    }
    if (!asked.insert(key).second) return answer;
    for (const auto& [other, rank] : neighbours(question, answer))
      point.moves.push_back({key, without_symbols(other), rank});
    return answer;
  };
  const auto annotate = [&](const ir::Op& group, ir::PrintedSchedule& entry) {
    work[entry.fingerprint] = work_of(group);
    for (std::string& choice : entry.choices) {
      if (point.overrides.contains({entry.fingerprint, choice.substr(0, choice.find(' '))}))
        choice += "  // tuned";
    }
  };
  point.schedule = driver::steered_schedule(program_, options_, steering, annotate);
  for (Move& move : point.moves) move.rank -= std::log2(work[move.key.first]) / 2;
  return point;
}

std::optional<Schedule> Search::next() {
  std::vector<Move>& moves = best_.moves;
  if (is_exhausted()) return std::nullopt;
  Overrides overrides = best_.overrides;
  if (next_move_ < moves.size()) {
    // A choice that has not helped so far lets the others go first.
    const auto left = moves.begin() + static_cast<std::ptrdiff_t>(next_move_++);
    std::iter_swap(left, std::ranges::min_element(left, moves.end(), {}, [&](const Move& move) {
                     return move.rank + failures_[move.key] / 4.0;
                   }));
    overrides[left->key] = left->answer;
    ++failures_[left->key];
  } else {
    // The moves now lie in the order of their promise.
    for (std::size_t count = 2 + random_() % (kMostMovesAtOnce - 1); count > 0; --count) {
      const Move& move = moves[std::min(random_() % moves.size(), random_() % moves.size())];
      overrides[move.key] = move.answer;
    }
    ++repeats_;
  }
  last_ = visit(overrides);
  if (!tried_.insert(last_.schedule.text()).second) return std::nullopt;
  repeats_ = 0;
  return last_.schedule;
}

bool Search::is_exhausted() const { return best_.moves.empty() || repeats_ >= kMostRepeats; }

void Search::accept() {
  for (const auto& [key, answer] : last_.overrides) failures_[key] = 0;
  best_ = last_;
  next_move_ = 0;
}

}  // namespace kiln::tuning
