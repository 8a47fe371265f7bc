// Times kiln alone on the programs in workloads/. race.py reads its JSON.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <sstream>

#include "driver/emit.h"
#include "driver/launch_plan.h"
#include "kiln/compile.h"
#include "kiln/version.h"
#include "runner/bench.h"
#include "runner/inputs.h"
#include "runner/limits.h"
#include "runtime/thread_pool.h"

namespace kiln::bench {
namespace {

constexpr int kCompilations = 7;
constexpr std::int64_t kBeyondAnyCache = std::int64_t{512} << 20;
constexpr std::string_view kTinyProgram = R"(
  func @square(%x: f32[16]) -> f32[16] {
    %y = generic (i < 16) { %x[i] * %x[i] }
    return %y
  })";

struct Measurement {
  std::string name;
  double run_ms = 0;
  double compile_ms = 0;
  double first_compile_ms = 0;
  std::size_t kernels = 0;
  std::int64_t workspace_bytes = 0;
};

struct Report {
  std::vector<Measurement> workloads;
  double tiny_call_ns = 0;
  int threads = 0;
  double peak_gflops = 0;
  double bandwidth_gb_per_s = 0;
  double read_gb_per_s = 0;
};

// The text of each workload, by name.
std::map<std::string, std::string> read_workloads() {
  std::map<std::string, std::string> workloads;
  for (const auto& file : std::filesystem::directory_iterator(KILN_WORKLOADS)) {
    if (file.path().extension() != ".mlir") continue;
    std::ifstream stream(file.path());
    workloads[file.path().stem()].assign(std::istreambuf_iterator<char>(stream), {});
  }
  return workloads;
}

// The numbers in the comment "// <label>: 8 16", if the text has one.
std::vector<std::int64_t> numbers_after(std::string_view label, std::string_view text) {
  const std::string comment = fmt::format("// {}:", label);
  const std::size_t start = text.find(comment);
  if (start == std::string_view::npos) return {};
  std::istringstream rest(std::string(text.substr(start + comment.size())));
  return {std::istream_iterator<std::int64_t>(rest), {}};
}

std::vector<runner::NamedSize> dynamic_sizes(const Signature& signature, std::string_view text) {
  const std::vector<std::int64_t> sizes = numbers_after("dynamic sizes", text);
  std::vector<runner::NamedSize> named;
  std::set<std::string> seen;
  for (const Signature::Parameter& input : signature.inputs) {
    for (const Signature::Axis& axis : input.shape) {
      if (!axis.size && named.size() < sizes.size() && seen.insert(axis.text).second)
        named.push_back({axis.text, sizes[named.size()]});
    }
  }
  return named;
}

// Indices spread over their whole range, because a narrow one would change what the caches hold.
void spread_indices(std::span<const OwnedTensor> inputs, std::string_view text) {
  const std::vector<std::int64_t> limit = numbers_after("integers below", text);
  std::mt19937_64 engine(1);
  for (const OwnedTensor& input : inputs) {
    if (limit.empty() || input.type() != i64) continue;
    std::generate_n(reinterpret_cast<std::int64_t*>(input.data()), input.shape().count(),
                    [&] { return engine() % limit.front(); });
  }
}

Measurement measure(const std::string& name, std::string_view text, const std::string& target,
                    Context& context) {
  std::optional<Program> program;
  std::optional<Module> module;
  std::vector<double> compile_ms;
  for (int repeat = 0; repeat < kCompilations; ++repeat) {
    module.reset();
    const auto start = std::chrono::steady_clock::now();
    program = Program::parse(text, name);
    module = compile(*program, {.target = target});
    const auto elapsed = std::chrono::steady_clock::now() - start;
    compile_ms.push_back(std::chrono::duration<double, std::milli>(elapsed).count());
  }
  const double first_compile_ms = compile_ms.front();
  std::ranges::sort(compile_ms);

  const CompiledFunction function = module->function(name);
  const runner::Arguments arguments(
      function, runner::make_inputs(driver::plan_signature(driver::select_function(*program, name)),
                                    {"random"}, dynamic_sizes(function.signature(), text)));
  spread_indices(arguments.inputs, text);
  const runner::Timing timing =
      runner::time_calls(function, arguments.input_views, arguments.output_views, context);
  return {.name = name,
          .run_ms = timing.median_seconds * 1e3,
          .compile_ms = compile_ms[kCompilations / 2],
          .first_compile_ms = first_compile_ms,
          .kernels = timing.profile.kernels.size(),
          .workspace_bytes = timing.profile.workspace_bytes};
}

void print_table(const Report& report) {
  fmt::print("{:18}{:>10}{:>14}{:>9}{:>18}\n", "workload", "run, ms", "compile, ms", "kernels",
             "workspace, bytes");
  std::vector<double> compile_ms;
  for (const Measurement& row : report.workloads) {
    fmt::print("{:18}{:10.3f}{:14.1f}{:9}{:18}\n", row.name, row.run_ms, row.compile_ms,
               row.kernels, row.workspace_bytes);
    compile_ms.push_back(row.compile_ms);
  }
  std::ranges::sort(compile_ms);
  const std::size_t count = compile_ms.size();
  fmt::print(
      "\ncompiling   {:.1f} ms in the median, {:.1f} ms the first time in the process\n"
      "tiny call   {:.0f} ns\n"
      "machine     {} threads, {:.0f} GFLOP/s, {:.1f} GB/s from memory\n",
      (compile_ms[(count - 1) / 2] + compile_ms[count / 2]) / 2,
      report.workloads.front().first_compile_ms, report.tiny_call_ns, report.threads,
      report.peak_gflops, report.bandwidth_gb_per_s);
}

void print_json(const Report& report) {
  std::vector<std::string> rows;
  for (const Measurement& row : report.workloads) {
    rows.push_back(fmt::format(
        R"("{}": {{"run_ms": {}, "compile_ms": {}, "kernels": {}, "workspace_bytes": {}}})",
        row.name, row.run_ms, row.compile_ms, row.kernels, row.workspace_bytes));
  }
  fmt::print(R"({{"version": "{}", "threads": {}, "peak_gflops": {}, "bandwidth_gb_per_s": {}, )"
             R"("read_gb_per_s": {}, "first_compile_ms": {}, "tiny_call_ns": {}, )"
             R"("workloads": {{{}}}}})"
             "\n",
             KILN_VERSION, report.threads, report.peak_gflops, report.bandwidth_gb_per_s,
             report.read_gb_per_s, report.workloads.front().first_compile_ms, report.tiny_call_ns,
             fmt::join(rows, ", "));
}

int run(int argc, char** argv) {
  const std::map<std::string, std::string> workloads = read_workloads();
  std::vector<std::string> names;
  for (const auto& [name, text] : workloads) names.push_back(name);
  std::string target = "cpu";
  int threads = 0;
  bool json = false;

  CLI::App app("Times kiln alone on the benchmark workloads.", "kiln_bench");
  app.add_option("WORKLOAD", names, "Default: all of them")->check(CLI::IsMember(names));
  app.add_option("--target", target, "Default: cpu");
  app.add_option("--threads", threads, "Default: one for each usable CPU")
      ->check(CLI::Range(1, runtime::ThreadPool::kMaxThreads));
  app.add_flag("--json", json, "Print one JSON object");
  CLI11_PARSE(app, argc, argv);

  Context context = threads > 0 ? Context(threads) : Context();
  Report report{.threads = context.threads()};
  for (const std::string& name : names)
    report.workloads.push_back(measure(name, workloads.at(name), target, context));
  report.tiny_call_ns = measure("square", kTinyProgram, target, context).run_ms * 1e6;
  const runner::Limits limits = runner::measure_limits(report.threads, kBeyondAnyCache);
  report.peak_gflops = limits.flops / 1e9;
  report.read_gb_per_s = limits.read_bytes / 1e9;
  report.bandwidth_gb_per_s = std::max(limits.read_bytes, limits.copy_bytes) / 1e9;

  (json ? print_json : print_table)(report);
  return 0;
}

}  // namespace
}  // namespace kiln::bench

int main(int argc, char** argv) {
  try {
    return kiln::bench::run(argc, argv);
  } catch (const std::exception& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return 1;
  }
}
