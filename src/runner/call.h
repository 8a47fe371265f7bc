// What `kiln run`, `kiln bench` and `kiln-run` do with a function, once they have one.
#pragma once

#include <string>
#include <vector>

#include "kiln/module.h"
#include "runner/inputs.h"
#include "runner/report.h"
#include "runtime/plan.h"

namespace kiln::runner {

struct Callee {
  Module module;
  runtime::Plan declared;  // the function's name, and its parameters in their order
  std::vector<std::string> weights;
  Preparation preparation;
};

struct CallRequest {
  int threads = 0;  // 0 for the default
  std::vector<std::string> inputs;
  std::vector<NamedSize> sizes;
  std::vector<std::string> outputs;
  bool json = false;
  bool writes_perf_map = false;
  std::string program;  // the file that the function came from
};

void run(const Callee& callee, const CallRequest& request);
void bench(const Callee& callee, const CallRequest& request);

}  // namespace kiln::runner
