// The `kiln-run` command, which needs nothing but the runtime.
#include <fmt/core.h>
#include <getopt.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <string>
#include <vector>

#include "kiln/version.h"
#include "runner/output.h"
#include "runner/saved.h"
#include "runtime/device.h"
#include "runtime/files.h"
#include "runtime/thread_pool.h"

namespace kiln::runner {
namespace {

constexpr std::string_view kUsage = R"(Calls a function of a saved kiln module.

Usage: kiln-run MODULE [OPTIONS]

  --entry NAME             The function, if there are several
  --target TARGET          The variant; default: the best that this machine can run
  --threads N              Default: one for each usable CPU
  --input FILE.npy|random  The next input; 'random' alone stands for them all
  --dim NAME=SIZE          The size of a dimension of the random inputs
  --output FILE.npy        The next result, or - for stdout; default: print them all
  --bench                  Time the function and each of its kernels
  --json                   The same, and print one JSON object
  --perf-map               Name the kernels for perf, in /tmp/perf-PID.map
  --devices                List the GPUs, and their targets
  --help, --version
)";

constexpr option kFlags[] = {
    {"entry", required_argument, nullptr, 'e'},
    {"target", required_argument, nullptr, 'T'},
    {"threads", required_argument, nullptr, 't'},
    {"input", required_argument, nullptr, 'i'},
    {"dim", required_argument, nullptr, 'd'},
    {"output", required_argument, nullptr, 'o'},
    {"bench", no_argument, nullptr, 'b'},
    {"json", no_argument, nullptr, 'j'},
    {"devices", no_argument, nullptr, 'D'},
    {"help", no_argument, nullptr, 'h'},
    {"version", no_argument, nullptr, 'v'},
    {"perf-map", no_argument, nullptr, 'p'},
    {},
};

// `problem` is empty if getopt has already named it.
int bad_usage(const std::string& problem) {
  if (!problem.empty()) fmt::print(stderr, "kiln-run: {}\n", problem);
  fmt::print(stderr, "Run with --help for more information.\n");
  return kBadUsage;
}

// getopt takes the start of a flag for the flag, which a later flag could make ambiguous.
bool is_abbreviated(std::string_view word) {
  if (!word.starts_with("--")) return false;
  const std::string_view name = word.substr(2, word.find('=') - 2);
  return std::ranges::none_of(kFlags,
                              [&](const option& flag) { return flag.name && flag.name == name; });
}

// 0 unless it is a number of threads that a context can have.
int parse_threads(std::string_view text) {
  int threads = 0;
  const char* const last = text.data() + text.size();
  const bool is_number = std::from_chars(text.data(), last, threads).ptr == last;
  return is_number && threads > 0 && threads <= runtime::ThreadPool::kMaxThreads ? threads : 0;
}

int run_command_line(int argc, char** argv) {
  std::vector<std::string> files;
  Choice choice;
  CallRequest request;
  bool is_timed = false;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread so far
  for (int at = 1, flag = 0; (flag = getopt_long(argc, argv, "-h", kFlags, nullptr)) != -1;
       at = optind) {
    if (flag != '?' && is_abbreviated(argv[at]))
      return bad_usage(fmt::format("unrecognized option '{}'", argv[at]));
    switch (flag) {
      case 1: files.emplace_back(optarg); break;
      case 'e': choice.entry = optarg; break;
      case 'T': choice.target = optarg; break;
      case 'i': request.inputs.emplace_back(optarg); break;
      case 'o': request.outputs.emplace_back(optarg); break;
      case 'b': is_timed = true; break;
      case 'j': is_timed = request.json = true; break;
      case 'p': request.writes_perf_map = true; break;
      case 'D': print_to_stdout(runtime::describe_devices()); return 0;
      case 'h': print_to_stdout(kUsage); return 0;
      case 'v': print_to_stdout("kiln-run " KILN_VERSION "\n"); return 0;
      case 't':
        request.threads = parse_threads(optarg);
        if (request.threads > 0) break;
        return bad_usage(fmt::format("--threads: '{}' is not a number from 1 to {}", optarg,
                                     runtime::ThreadPool::kMaxThreads));
      case 'd':
        if (const std::optional<NamedSize> size = parse_size(optarg)) {
          request.sizes.push_back(*size);
          break;
        }
        return bad_usage(
            fmt::format("--dim: '{}' is not NAME=SIZE with a size of 0 or more", optarg));
      default: return bad_usage({});
    }
  }
  files.insert(files.end(), argv + optind, argv + argc);  // those after "--"
  if (files.size() != 1)
    return bad_usage(fmt::format("needs one MODULE, but got {}", files.size()));
  if (is_timed && !request.outputs.empty()) return bad_usage("a timed run takes no --output");

  request.program = files[0];
  const Callee callee = load_callee(runtime::read_file(files[0]), files[0], choice);
  (is_timed ? bench : run)(callee, request);
  return 0;
}

}  // namespace
}  // namespace kiln::runner

int main(int argc, char** argv) {
  return kiln::runner::run_main(kiln::runner::run_command_line, argc, argv);
}
