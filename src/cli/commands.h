// The subcommands, once their flags are parsed.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "kiln/compile.h"
#include "runner/call.h"

namespace kiln::cli {

struct Request {
  std::string program;
  CompileOptions options;
  std::string schedule_file;
  bool is_target_given = false;
  std::vector<std::string> dump_after;

  // For an ONNX model: the files of the inputs that become constants, and the static sizes.
  std::map<std::string, std::string> fixed;
  std::map<std::string, std::int64_t> sizes;

  runner::CallRequest call;  // for `run` and `bench`; `check` takes its inputs too

  // `compile`.
  std::string emit = "module";
  std::string file = "-";  // also for `tune`, `opt` and `explain`

  // `check`.
  std::string from;
  std::string reproducer = "kiln-reproducer";
  bool full_size = false;

  // `tune`.
  double seconds = 30;

  // `opt`.
  std::vector<std::string> passes;

  // `explain`.
  bool html = false;
};

// Throws if it is a compiled module.
Program load_program(const Request& request);

void run(const Request& request);
void compile(const Request& request);
void bench(const Request& request);
void tune(const Request& request);

bool check(const Request& request);  // whether it passed
void opt(const Request& request);
void explain(const Request& request);

}  // namespace kiln::cli
