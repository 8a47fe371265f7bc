// Writes kiln text, which docs/ir.md describes. Parsing the text and printing it again gives the
// same text.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "ir/ir.h"

namespace kiln::ir {

std::string print(const Function& function);

// The same, a piece at a time, so that the text of its weights is never in memory at once.
void print(const Function& function, const std::function<void(std::string_view)>& write);

// The same, but a constant whose bytes are deferred reads "elided", which does not parse.
std::string print_without_weights(const Function& function);

// For messages: values go by their name hints, which need not be unique.
std::string print(const Expr& expr);
std::string print(const Type& type);
std::string print(const Choice& choice);

// The names that the text of a function gives its symbols.
class SymbolNames {
 public:
  explicit SymbolNames(const Function& function);

  std::string of(Val symbol) const { return names_.at(symbol); }
  Val find(std::string_view name) const;  // or null

 private:
  std::unordered_map<Val, std::string> names_;
};

std::string print(const Choice& choice, const SymbolNames& symbols);
std::string print_word(const std::string& word);  // of a choice
std::string print_function_name(const std::string& name);

}  // namespace kiln::ir
