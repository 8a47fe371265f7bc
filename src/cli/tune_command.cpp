// `kiln tune`.
#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "cli/commands.h"
#include "driver/emit.h"
#include "driver/launch_plan.h"
#include "kiln/tune.h"
#include "runner/output.h"

namespace kiln::cli {
namespace {

volatile std::sig_atomic_t is_interrupted = 0;

// The first signal ends the search, and a second one the process.
void stop_on(int signal) {
  struct sigaction action = {};
  action.sa_handler = [](int) { is_interrupted = 1; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  sigaction(signal, &action, nullptr);
}

std::string describe(const Tuning& state) {
  return fmt::format("{} schedules in {:.0f} s; {} -> {} ({:.2f}x)", state.candidates,
                     state.elapsed_seconds, runner::quantity(state.untuned_seconds, "s"),
                     runner::quantity(state.tuned_seconds, "s"),
                     state.untuned_seconds / state.tuned_seconds);
}

}  // namespace

void tune(const Request& request) {
  std::vector<std::string> sources = request.call.inputs;
  std::vector<std::string> files = runner::input_files(sources);
  files.push_back(request.program);
  runner::check_outputs(files, {request.file});
  const Program program = load_program(request);
  const ir::Function function = driver::select_function(program, request.options.entry);
  if (sources.empty() && !function.parameters.empty()) sources = {"random"};
  const std::vector<OwnedTensor> inputs =
      runner::make_inputs(driver::plan_signature(function), sources, request.call.sizes);
  std::vector<ConstView> views;
  for (const OwnedTensor& input : inputs) views.emplace_back(input.view());
  stop_on(SIGINT);
  stop_on(SIGTERM);
  // A file that cannot be written should not cost a whole search.
  runner::Outputs outputs;
  runtime::OutputFile& output = outputs.add(request.file);

  const bool is_shown = isatty(STDERR_FILENO) != 0;
  const auto progress = [&](const Tuning& state) {
    if (is_shown) fmt::print(stderr, "\r\x1b[Ktuning: {}", describe(state));
    return is_interrupted == 0;
  };
  const Tuning tuned = kiln::tune(
      program, views, {request.options, request.seconds, request.call.threads, progress});
  fmt::print(stderr, "{}{}: {}\n", is_shown ? "\r\x1b[K" : "",
             is_interrupted ? "interrupted" : "tuned", describe(tuned));
  if (tuned.mismatches > 0)
    fmt::print(stderr, "{} of them gave other results, and were dropped\n", tuned.mismatches);
  output.write(tuned.schedule.text());
  outputs.commit();
}

}  // namespace kiln::cli
