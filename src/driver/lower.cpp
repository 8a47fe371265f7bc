#include "driver/lower.h"

#include <fmt/core.h>
#include "passes/sort/sort.h"

#include <map>
#include <variant>

#include "analysis/cost.h"
#include "driver/launch_plan.h"
#include "driver/llvm_lifetime.h"
#include "driver/pipeline.h"
#include "driver/strided.h"
#include "driver/weight_preparer.h"
#include "ir/print.h"
#include "ir/structure.h"

namespace kiln::driver {
namespace {

// A rough guess, so that a program far too large for this machine is refused, and not killed.
std::int64_t bytes_to_compile(const ir::Function& function) {
  constexpr std::int64_t kBytesPerOp = 8 << 10;
  constexpr std::int64_t kBytesPerInstruction = 4 << 10;
  std::int64_t bytes = 0;
  ir::walk(function.body, [&](const ir::Op& op) {
    bytes += kBytesPerOp + (op.regions.empty() ? kBytesPerInstruction * analysis::cost(op) : 0);
  });
  return bytes;
}

// The layers of a model launch the same few kernels. Leaves one of each in `function`.
void share_kernels(ir::Function& function, runtime::Plan& plan) {
  std::map<ir::Structure, int> numbers;
  std::vector<int> shared;  // for each kernel
  std::vector<const ir::Op*> kept;
  for (const ir::Op* op : function.body.ops) {
    if (op->code == ir::Opcode::kernel) {
      const auto [entry, is_new] = numbers.try_emplace(structure_of(*op), numbers.size());
      shared.push_back(entry->second);
      if (!is_new) continue;
    }
    kept.push_back(op);
  }
  function.body.ops = std::move(kept);
  for (auto& step : plan.steps) {
    if (auto* launch = std::get_if<runtime::Launch>(&step)) launch->kernel = shared[launch->kernel];
  }
}

// Rounding is decided for a function as a whole, so parts are taken out of it only after that.
std::span<const Pass> passes_on_whole(const Target& target) {
  const std::span<const Pass> all = pipeline(target);
  return all.first(&find_pass("relax-arithmetic", target) + 1 - all.data());
}

std::span<const Pass> passes_on_parts(const Target& target) {
  return pipeline(target).subspan(passes_on_whole(target).size());
}

Module load_on_host(std::vector<ir::Function> routines, bool strict_fp) {
  const Toolchain host = *find_toolchain("cpu");
  for (ir::Function& routine : routines)
    routine = run_passes(passes_on_parts(host.target), routine, {host.target, strict_fp});
  return load_lowered(std::move(routines), host);
}

}  // namespace

Lowered lower(std::vector<ir::Function> functions, const CompileOptions& options,
              const passes::Steering& steering, const Toolchain* toolchain, Constants& constants) {
  passes::Options pass_options{toolchain ? toolchain->target : Target(), options.strict_fp,
                               options.data_tiling, options.weights};
  pass_options.winograd = options.winograd;
  pass_options.tf32 = options.tf32;
  pass_options.fast_fp8 = options.fast_fp8;
  pass_options.steering = steering;
  const auto after_pass = [&](const Pass& pass, const ir::Function& function) {
    if (options.after_pass) options.after_pass(pass.name, ir::print_without_weights(function));
  };
  check_strided(functions, options);
  const auto whole = passes_on_whole(pass_options.target);
  const auto parts = passes_on_parts(pass_options.target);
  WeightPreparer preparer(options.weights, functions, constants,
                          [&](std::vector<ir::Function> routines) {
                            return load_on_host(std::move(routines), options.strict_fp);
                          });
  const std::size_t sources = functions.size();
  std::map<std::size_t, runtime::Plan> flows;
  for (std::size_t position = 0; position < functions.size(); ++position) {
    ir::Function& function = functions[position];
    const ir::Level level = ir::level_of(function);
    if (level != ir::Level::graph && toolchain) {
      throw Error(Error::Kind::program,
                  fmt::format("'{}' is written at the tile or kernel level, where no access is "
                              "checked, so it runs only on the target interp",
                              function.name),
                  function.location.source());
    }
    ir::verify(function, level);
    if (pass_options.target.chip) function = passes::sort_by_merging(function);
    if (position < sources && has_flow(function)) {
      function = preparer.reorder(function);
      Outline cut = outline(function, pass_options, functions.size());
      preparer.keep_only(cut.reads_input);
      flows[position] = std::move(cut.plan);
      functions.insert(functions.end(), cut.parts.begin(), cut.parts.end());
      continue;
    }
    if (has_flow(function)) {
      function = preparer.reorder(function);
      if (toolchain) function = run_passes(sort_pipeline(), function, pass_options, after_pass);
      continue;
    }
    if (toolchain) {
      runtime::require_memory(bytes_to_compile(function),
                              fmt::format("compiling '{}'", function.name));
      if (position < sources) function = read_through_strides(function, options.strided);
      function = run_passes(whole, function, pass_options, after_pass);
      function = preparer.prepare(function);
      function = run_passes(parts, function, pass_options, after_pass);
      continue;
    }
    // The interpreter needs only the passes that settle what a program means.
    for (const char* name :
         {"check-indices", options.strict_fp ? "set-accumulators" : "widen-sums"}) {
      if (level == ir::Level::graph)
        function = run_passes({&find_pass(name), 1}, function, pass_options, after_pass);
    }
    function = preparer.reorder(function);
  }
  pass_options.steering = {};  // these run only once
  for (const ir::Function& routine : preparer.routines())
    functions.push_back(run_passes(parts, routine, pass_options, after_pass));
  return {std::move(functions), preparer.plan(), std::move(flows)};
}

runtime::Variant make_variant(std::vector<ir::Function> functions, const Toolchain& toolchain,
                              Constants& constants) {
  runtime::Variant variant;
  for (ir::Function& function : functions) {
    runtime::Plan& plan = variant.plans.emplace_back();
    if (has_flow(function)) {
      function.body = {};  // its parts have its kernels, and `add_flows` its plan
      continue;
    }
    share_kernels(function, plan = plan_launches(function, constants));
  }
  const UsingLlvm llvm;
  variant.code = toolchain.compile(functions);
  return variant;
}

Module load_lowered(std::vector<ir::Function> functions, const Toolchain& toolchain) {
  Constants constants;
  return runtime::load_module({make_variant(std::move(functions), toolchain, constants)});
}

}  // namespace kiln::driver
