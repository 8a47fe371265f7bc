// The middle of some timings.
#pragma once

#include <algorithm>
#include <vector>

namespace kiln::runtime {

inline double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace kiln::runtime
