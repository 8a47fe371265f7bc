// Random legal schedules.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "fuzz/random.h"
#include "passes/passes.h"

namespace kiln::fuzz {

// Changes about half of the choices. Small numbers are likelier: they give the most edges.
inline passes::Steering random_steering(std::uint64_t seed) {
  passes::Steering steering;
  steering.propose = [random = Random(seed)](const std::string&, const passes::Question& question,
                                             ir::Choice answer) mutable {
    if (random.one_in(2)) return answer;
    if (!question.words.empty()) answer.word = random.pick(question.words);
    for (std::size_t k = 0; k < question.ranges.size(); ++k) {
      const std::vector<std::int64_t> values = question.ranges[k].samples();
      const std::size_t likely = std::min<std::size_t>(values.size(), random.pick({4, 8, 14}));
      if (!random.one_in(4)) answer.numbers[k] = values[random.below(likely)];
    }
    return answer;
  };
  return steering;
}

}  // namespace kiln::fuzz
