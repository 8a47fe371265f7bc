// What became of a function's ops, and why.
#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "passes/passes.h"

namespace kiln::cli {

struct Explanation {
  // A parameter or a tensor op of the source.
  struct Node {
    std::string name;  // "%sum"
    std::string what;  // "reduce add"
    std::string type;
    std::string place;  // "line 3"; empty for a parameter
    std::set<int> operands;
    std::set<int> kernels;  // that compute it
    bool is_inlined = false;
    bool is_result = false;
  };

  struct Kernel {
    std::vector<std::pair<std::string, std::string>>
        facts;  // such as {"schedule", "add; tile [4]"}
  };

  std::string function;
  std::vector<Node> nodes;  // operands first
  std::vector<Kernel> kernels;
  std::vector<std::pair<std::string, ir::Function>> stages;  // the source, then after each pass
};

Explanation explain_function(const ir::Function& function, passes::Options options);

std::string format_text(const Explanation& explanation);

// One HTML page, with no script and no link to anything else.
std::string format_page(const Explanation& explanation);

}  // namespace kiln::cli
