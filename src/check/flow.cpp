#include "check/flow.h"

#include <fmt/core.h>

#include <algorithm>

#include "check/random_inputs.h"
#include "driver/interp_executor.h"
#include "driver/launch_plan.h"
#include "driver/outline.h"
#include "frontend/program_access.h"
#include "interp/buffer.h"
#include "runtime/access.h"

namespace kiln::checking {
namespace {

// Scalar ops in one run. Beyond these, parts run as compiled code, only to give the next its
// inputs.
constexpr double kInterpretedWork = 2e7;
constexpr double kRepeatedWork = 1e6;  // a larger part is checked only once
constexpr const char* kNotReached = "not reached\n";
constexpr int kMostRandomCalls = 2'000;  // a loop need not end on random inputs

// What one run of the flow did.
struct Recording {
  std::map<std::size_t, std::vector<Array>> arguments;  // of each part's first call
  std::int64_t most_calls = -1;
  std::int64_t calls = 0;
  double work = 0;

  bool is_interpreted() const { return work <= kInterpretedWork; }
};

double work_on(const ir::Function& part, std::span<const Array> arguments) {
  return work_of(part, interp::bind_symbols(part, arguments));
}

class Recorder final : public runtime::Executor {
 public:
  Recorder(const ir::Function& part, std::size_t number, Recording& recording)
      : part_(part), number_(number), recording_(recording) {}

  void run(const runtime::Call& call) const override {
    if (++recording_.calls == recording_.most_calls) {
      throw Error(Error::Kind::argument,
                  call.plan.name + ": a loop takes too long on random inputs; give it real ones");
    }
    const bool is_first = !recording_.arguments.contains(number_);
    if (is_first || recording_.is_interpreted()) {
      std::vector<Array> arguments = driver::copy_arguments(call.inputs);
      recording_.work += work_on(part_, arguments);
      if (is_first) recording_.arguments[number_] = std::move(arguments);
    }
    if (recording_.is_interpreted()) return driver::make_interp_executor(part_)->run(call);
    if (!compiled_) compiled_ = compile(ProgramAccess::make({part_})).function(part_.name);
    Context context;
    (*compiled_)(call.inputs, call.outputs, context);
  }

 private:
  const ir::Function& part_;
  std::size_t number_;
  Recording& recording_;
  mutable std::optional<CompiledFunction> compiled_;
};

bool have_same_elements(const Array& a, const Array& b) {
  if (a.type != b.type || a.shape != b.shape) return false;
  const interp::Buffer x = interp::Buffer::view(a);
  const interp::Buffer y = interp::Buffer::view(b);
  for (std::int64_t offset = 0; offset < x.count; ++offset) {
    if (!interp::is_same(x.get(offset), y.get(offset))) return false;
  }
  return true;
}

class FlowChecker {
 public:
  FlowChecker(const Compiler& compiler, const ir::Function& function, const CheckOptions& options)
      : compiler_(compiler),
        function_(function),
        options_(options),
        outline_(driver::outline(function, {compiler.backend.options.target})),
        flow_(load()),
        verdicts_(outline_.parts.size(), kNotReached) {}

  // Throws if the arguments do not fit, or fail an assertion.
  void run(std::span<const Array> arguments, int most_calls = -1) {
    recording_ = {.most_calls = most_calls};
    const std::vector<Array> results = call(flow_, arguments);
    ++runs_;
    if (recording_.is_interpreted()) {
      ++whole_runs_;
      if (!std::ranges::equal(results, interp::interpret(function_, arguments), have_same_elements))
        failure_ = {false, "FAILED: the parts do not compute what the whole does\n"};
    }
    for (auto& [number, passed] : recording_.arguments) {
      if (failure_) return;
      const ir::Function& part = outline_.parts[number];
      const bool is_first = verdicts_[number] == kNotReached;
      if (!is_first && !options_.full_size && work_on(part, passed) > kRepeatedWork) continue;
      Compiler compiler = compiler_;
      if (has_flow(part)) compiler.passes = driver::sort_pipeline();
      CheckReport report = check_with(compiler, part, std::move(passed), options_);
      const std::size_t last_line = report.text.rfind('\n', report.text.size() - 2) + 1;
      if (!report.passed) {
        verdicts_[number] = "WRONG\n";
        failure_ = std::move(report);
      } else if (is_first) {
        verdicts_[number] = report.text.substr(last_line);
      }
    }
  }

  // Integers may have to be small to be valid indices and sizes.
  void run_randomly() {
    const ir::Function header = driver::without_body(function_);
    std::optional<Error> refusal;
    std::uint64_t seed = 0;
    for (const Trial& trial : plan_trials(header, named_sizes(function_, options_.dims))) {
      for (const std::int64_t limit : {16, 4, 1}) {
        try {
          if (!failure_) run(random_arguments(header, trial, limit, ++seed), kMostRandomCalls);
          break;
        } catch (const Error& error) {
          if (error.kind() != Error::Kind::argument && error.kind() != Error::Kind::assertion)
            throw;
          if (!refusal) refusal = error;
        }
      }
    }
    if (runs_ == 0) throw Error(*refusal);
  }

  CheckReport finish() {
    std::string text = fmt::format("{} is compiled in {} part{}\n", function_.name,
                                   verdicts_.size(), verdicts_.size() == 1 ? "" : "s");
    for (std::size_t number = 0; number < verdicts_.size(); ++number)
      text += fmt::format("  {}: {}", outline_.parts[number].name, verdicts_[number]);
    if (failure_) return {false, text + '\n' + failure_->text, std::move(failure_->reproducer)};
    return {true, text + fmt::format("passed: {} run{}; the whole was interpreted too in {}\n",
                                     runs_, runs_ == 1 ? "" : "s", whole_runs_)};
  }

 private:
  CompiledFunction load() {
    std::vector<runtime::Plan> plans(1);
    for (const ir::Function& part : outline_.parts) plans.push_back(driver::plan_signature(part));
    driver::add_flows({{0, outline_.plan}}, plans);
    std::vector<runtime::Entry> entries;
    entries.push_back({plans[0], driver::make_interp_executor(function_)});
    for (std::size_t k = 0; k < outline_.parts.size(); ++k)
      entries.push_back(
          {plans[k + 1], std::make_unique<Recorder>(outline_.parts[k], k, recording_)});
    return runtime::make_module(std::move(entries)).function(function_.name);
  }

  const Compiler& compiler_;
  const ir::Function& function_;
  const CheckOptions& options_;
  driver::Outline outline_;
  Recording recording_;
  CompiledFunction flow_;
  std::vector<std::string> verdicts_;  // of each part, from the first run that reached it
  std::optional<CheckReport> failure_;
  int runs_ = 0;
  int whole_runs_ = 0;
};

}  // namespace

CheckReport check_flow(const Compiler& compiler, const ir::Function& function,
                       std::optional<std::vector<Array>> arguments, const CheckOptions& options) {
  FlowChecker checker(compiler, function, options);
  arguments ? checker.run(*arguments) : checker.run_randomly();
  return checker.finish();
}

}  // namespace kiln::checking
