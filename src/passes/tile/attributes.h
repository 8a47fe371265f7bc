// Carries a back end's decisions on a kernel, from `tile` to the pass that lowers its tiles. They
// are the members of a struct, which lists them as
//
//   void fields(auto&& field) { field("block_rows", block_rows, /*least=*/1); ... }
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include <fmt/format.h>

#include "ir/ir.h"
#include "ir/scalar.h"
#include "kiln/error.h"

namespace kiln::passes {

// On a generic: its `exp` takes no positive number, and gives the weights of a softmax.
inline constexpr const char* kSoftmaxWeights = "softmax_weights";

inline bool has_attribute(const ir::Op& op, std::string_view name) {
  return std::ranges::count(op.attributes, name, &ir::Choice::name) > 0;
}

// Those that are 0 or false are left out.
template <class Decisions>
ir::Schedule to_attributes(Decisions decisions) {
  ir::Schedule attributes;
  decisions.fields([&]<class T>(const char* name, const T& value, int /*least*/ = 0) {
    if (value == T()) return;
    ir::Choice& added = attributes.emplace_back(ir::Choice{name});
    if constexpr (std::is_same_v<T, bool>) {
      added.word = "true";
    } else if constexpr (std::is_enum_v<T>) {
      added.word = name_of(value);
    } else {
      added.numbers = {value};
    }
  });
  return attributes;
}

template <class Decisions>
Decisions from_attributes(const ir::Op& kernel) {
  constexpr std::int64_t kLargest = 1 << 24;
  Decisions decisions;
  decisions.fields([&]<class T>(const char* name, T& value, int least = 0) {
    const auto found = std::ranges::find(kernel.attributes, name, &ir::Choice::name);
    const ir::Choice given = found == kernel.attributes.end() ? ir::Choice() : *found;
    const ir::Expr number = given.numbers.empty() ? 0 : given.numbers[0];
    bool is_valid = true;
    if constexpr (std::is_same_v<T, bool>) {
      value = given.word == "true";
    } else if constexpr (std::is_same_v<T, ir::Opcode>) {
      value = ir::opcode_named(given.word).value_or(T());
    } else if constexpr (std::is_same_v<T, DType>) {
      value = ir::dtype_named(given.word).value_or(T());
    } else if constexpr (std::is_same_v<T, ir::Expr>) {
      value = number;
    } else {
      is_valid = number.as_constant() >= least && number.as_constant() <= kLargest;
      value = static_cast<T>(number.constant_term());
    }
    if (is_valid) return;
    throw Error(Error::Kind::program,
                fmt::format("this kernel needs '{}' to be from {} to {}", name, least, kLargest),
                kernel.location.source());
  });
  return decisions;
}

}  // namespace kiln::passes
