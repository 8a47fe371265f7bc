// Checks what a page names without running it: files, headings, commands, flags and identifiers.
#pragma once

#include <string>

#include "docs/page.h"

namespace kiln::docs {

// Each gives what is wrong, or nothing.

// A relative link must lead to a file, and to a heading there if it names one.
std::string check_link(const Page& page, const std::string& destination);

// A line of shell, or code in a sentence. The subcommands and flags of the project's commands must
// be in their help, and its paths and identifiers must be in the source tree.
std::string check_names(const std::string& code);

}  // namespace kiln::docs
