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
  std::string file = "-";  // also for `opt` and `explain`

  // `check`.
  std::string from;
  std::string reproducer = "kiln-reproducer";
  bool full_size = false;

  // `opt`.
  std::vector<std::string> passes;

  // `explain`.
  bool html = false;
};

void run(const Request& request);
void compile(const Request& request);
void bench(const Request& request);

bool check(const Request& request);  // whether it passed
void opt(const Request& request);
void explain(const Request& request);

}  // namespace kiln::cli
