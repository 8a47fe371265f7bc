// Writes kiln text, which docs/ir.md describes. Parsing the text and printing it again gives the
// same text.
#pragma once

#include <string>

#include "ir/ir.h"

namespace kiln::ir {

std::string print(const Function& function);

// The same, but a constant whose bytes are deferred reads "elided", which does not parse.
std::string print_without_weights(const Function& function);

// For messages: values go by their name hints, which need not be unique.
std::string print(const Expr& expr);
std::string print(const Type& type);

}  // namespace kiln::ir
