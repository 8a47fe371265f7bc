// The subcommands, once their flags are parsed.
#pragma once

#include <string>
#include <vector>

#include "cli/inputs.h"
#include "kiln/compile.h"

namespace kiln::cli {

struct Request {
  std::string program;
  CompileOptions options;
  std::vector<std::string> dump_after;

  // `run` and `bench`.
  int threads = 0;  // 0 for the default
  std::vector<std::string> inputs;
  std::vector<NamedSize> sizes;
  std::vector<std::string> outputs;
  bool json = false;

  // `compile`.
  std::string emit = "module";
  std::string file;
};

void run(const Request& request);
void compile(const Request& request);
void bench(const Request& request);

}  // namespace kiln::cli
