// What every function must survive: being printed and parsed again.
#pragma once

#include <algorithm>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "ir/parse.h"
#include "ir/print.h"

namespace kiln::fuzz {

// Throws unless printing, parsing and printing again gives the same text.
inline void check_round_trip(const ir::Function& function) {
  const std::string text = ir::print(function);
  std::string again;
  try {
    again = ir::print(ir::parse(text, "printed.kiln").at(0));
  } catch (const Error& error) {
    again = error.what();
  }
  if (again == text) return;
  const std::size_t at = std::ranges::mismatch(text, again).in1 - text.begin();
  const std::size_t start = at == 0 ? 0 : text.rfind('\n', at - 1) + 1;
  const auto line = [&](const std::string& of) {
    return of.substr(start, of.find('\n', start) - start);
  };
  throw std::logic_error("printing and parsing changed\n" + line(text) + "\nto\n" + line(again));
}

// Throws unless `parse` gives such functions, or blames its input.
inline void check_parser(const std::function<std::vector<ir::Function>()>& parse) {
  try {
    for (const ir::Function& function : parse()) check_round_trip(function);
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::internal) throw;
  }
}

}  // namespace kiln::fuzz
