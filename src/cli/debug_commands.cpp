// The subcommands that look inside the compiler.
#include "cli/commands.h"
#include "cli/explain.h"
#include "cli/reproducer.h"
#include "driver/emit.h"
#include "driver/launch_plan.h"
#include "driver/outline.h"
#include "driver/pipeline.h"
#include "driver/schedule.h"
#include "frontend/program_access.h"
#include "passes/sort/sort.h"
#include "runner/output.h"

namespace kiln::cli {
namespace {

driver::Backend backend_of(const Request& request, const Program& program) {
  driver::Backend backend = driver::find_backend(request.options.target, request.options.strict_fp);
  backend.options.data_tiling = request.options.data_tiling;
  backend.options.winograd = request.options.winograd;
  backend.options.tf32 = request.options.tf32;
  backend.options.fast_fp8 = request.options.fast_fp8;
  backend.options.weights = request.options.weights;
  backend.options.steering = driver::steering_for(program, request.options.schedule);
  return backend;
}

// What the passes see of `function`.
std::vector<ir::Function> parts_of(const ir::Function& function, const passes::Options& options) {
  const ir::Function whole = options.target.chip ? passes::sort_by_merging(function) : function;
  return has_flow(whole) ? driver::outline(whole, options).parts : std::vector{whole};
}

CheckReport report_of(const Request& request, const CheckOptions& options) {
  const Program program = load_program(request);
  if (std::ranges::count(request.call.inputs, "random") == std::ssize(request.call.inputs))
    return check_randomly(program, options);
  const std::vector<OwnedTensor> inputs =
      runner::make_inputs(driver::plan_signature(driver::select_function(program, options.entry)),
                          request.call.inputs, request.call.sizes);
  std::vector<ConstView> views;
  for (const OwnedTensor& input : inputs) views.emplace_back(input.view());
  return kiln::check(program, views, options);
}

}  // namespace

bool check(const Request& request) {
  if (request.options.tf32 || request.options.fast_fp8)
    throw Error(
        Error::Kind::argument,
        "a check holds a program to the default rules, so it takes neither --tf32 nor --fast-fp8");
  CheckOptions options{.target = request.options.target,
                       .strict_fp = request.options.strict_fp,
                       .entry = request.options.entry,
                       .from = request.from,
                       .full_size = request.full_size,
                       .schedule = request.options.schedule};
  for (const runner::NamedSize& named : request.call.sizes) options.dims[named.name] = named.size;
  const CheckReport report = report_of(request, options);
  runner::print_to_stdout(report.text);
  if (report.reproducer) {
    std::vector<std::string> files = runner::input_files(request.call.inputs);
    files.push_back(request.program);
    runner::print_to_stdout(
        write_reproducer(*report.reproducer, options, request.reproducer, files));
  }
  return report.passed;
}

void opt(const Request& request) {
  const Program program = load_program(request);
  const passes::Options options = backend_of(request, program).options;
  std::vector<ir::Function> functions;
  for (const ir::Function& function : driver::select_functions(program, request.options.entry))
    std::ranges::copy(parts_of(function, options), std::back_inserter(functions));
  for (ir::Function& function : functions) {
    if (has_flow(function)) continue;  // a sort, which goes through none of them
    for (const std::string& name : request.passes) {
      const driver::Pass& pass = driver::find_pass(name, options.target);
      driver::require_form(function, pass.takes, pass.name);
      function = driver::run_passes({&pass, 1}, function, options);
    }
  }
  runner::write_text(request.file, ProgramAccess::make(std::move(functions)).text());
}

void explain(const Request& request) {
  const Program program = load_program(request);
  const driver::Backend backend = backend_of(request, program);
  if (!backend.load)
    throw Error(Error::Kind::argument, "the target interp makes no kernels to explain");
  const ir::Function function = driver::select_function(program, request.options.entry);
  if (request.html && has_flow(function)) {
    throw Error(Error::Kind::argument,
                "a page shows one part, but '" + function.name +
                    "' is compiled in several; 'kiln opt' writes them as functions");
  }
  std::string text;
  for (const ir::Function& part : parts_of(function, backend.options)) {
    if (!text.empty()) text += '\n';
    if (has_flow(part)) {
      text += part.name + ": 1 kernel, which sorts\n";
      continue;
    }
    const Explanation explanation = explain_function(part, backend.options);
    text += request.html ? format_page(explanation) : format_text(explanation);
  }
  runner::write_text(request.file, text);
}

}  // namespace kiln::cli
