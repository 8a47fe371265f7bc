// Which schedules to try: those that differ from the best so far in one choice, with the largest
// groups and the likeliest changes first, and after them those that differ in several.
#pragma once

#include <map>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "kiln/compile.h"
#include "passes/tile/choices.h"

namespace kiln::tuning {

class Search {
 public:
  Search(const Program& program, const CompileOptions& options);

  const Schedule& best() const { return best_.schedule; }

  // One that has not been tried. None now and then, while it looks among the last few.
  std::optional<Schedule> next();
  bool is_exhausted() const;

  void accept();  // makes the last one the best

 private:
  using Key = std::pair<std::string, std::string>;  // a group's fingerprint, and a choice's name
  using Overrides = std::map<Key, ir::Choice>;

  struct Move {
    Key key;
    ir::Choice answer;
    double rank = 0;  // lower goes first
  };

  struct Point {
    Overrides overrides;
    Schedule schedule = {};
    std::vector<Move> moves = {};  // to its neighbours
  };

  Point visit(const Overrides& overrides);

  const Program& program_;
  const CompileOptions& options_;
  Point best_;
  Point last_;
  std::size_t next_move_ = 0;
  std::map<Key, int> failures_;
  std::set<std::string> tried_;
  int repeats_ = 0;
  std::mt19937_64 random_;
};

}  // namespace kiln::tuning
