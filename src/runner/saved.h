// One function of a saved module, as the commands choose it.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "runner/call.h"

namespace kiln::runner {

struct Choice {
  std::string entry;   // may be empty if there is one function
  std::string target;  // such as "cpu:znver4", "cpu" for any CPU, or empty for any at all
  bool needs_strict_fp = false;
};

// `contents` are those of `file`.
Callee load_callee(const std::shared_ptr<const runtime::Buffer>& contents,
                   const std::filesystem::path& file, const Choice& choice);

}  // namespace kiln::runner
