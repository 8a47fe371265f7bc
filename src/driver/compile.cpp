// The targets, by name.
#include "kiln/compile.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <new>
#include <optional>

#include "cpu/compiler.h"
#include "driver/emit.h"
#include "driver/interp_executor.h"
#include "driver/launch_plan.h"
#include "driver/pipeline.h"
#include "driver/weight_splitter.h"
#include "frontend/program_access.h"
#include "ir/print.h"
#include "passes/cost.h"
#include "runtime/cpu_executor.h"

namespace kiln {
namespace driver {
namespace {

// None for the interpreter.
std::optional<cpu::Machine> find_machine(std::string_view target) {
  constexpr std::string_view kNamedCpu = "cpu:";
  if (target == "interp") return std::nullopt;
  if (target == "cpu") return cpu::find_machine({});
  if (target.starts_with(kNamedCpu) && target != kNamedCpu)
    return cpu::find_machine(target.substr(kNamedCpu.size()));
  throw Error(Error::Kind::argument,
              fmt::format("there is no target '{}'; the targets are: cpu, cpu:<name> (such as "
                          "cpu:x86-64-v3), interp",
                          target));
}

// A rough guess, so that a program far too large for this machine is refused, and not killed.
std::int64_t bytes_to_compile(const ir::Function& function) {
  constexpr std::int64_t kBytesPerOp = 8 << 10;
  constexpr std::int64_t kBytesPerInstruction = 4 << 10;
  std::int64_t bytes = 0;
  ir::walk(function.body, [&](const ir::Op& op) {
    bytes += kBytesPerOp + (op.regions.empty() ? kBytesPerInstruction * passes::cost(op) : 0);
  });
  return bytes;
}

// The functions as the target takes them, and after them the routines that `bind` runs.
struct Lowered {
  std::vector<ir::Function> functions;
  runtime::BindPlan bind_plan;
};

Lowered lower(const Program& program, const CompileOptions& options,
              const std::optional<cpu::Machine>& machine) {
  const passes::Options pass_options{machine ? machine->target : passes::Target(),
                                     options.strict_fp, options.data_tiling, options.weights};
  const auto after_pass = [&](const Pass& pass, const ir::Function& function) {
    if (options.after_pass) options.after_pass(pass.name, ir::print(function));
  };
  std::vector<ir::Function> functions = select_functions(program, options.entry);
  WeightSplitter splitter(options.weights, functions);
  // Rounding is decided for a function as a whole, so `bind` takes its part only after that.
  const auto whole = pipeline().first(&find_pass("relax-arithmetic") + 1 - pipeline().data());
  const auto parts = pipeline().subspan(whole.size());
  for (ir::Function& function : functions) {
    const ir::Level level = ir::level_of(function);
    if (level == ir::Level::kernel && machine) {
      throw Error(Error::Kind::program,
                  fmt::format("'{}' is written at the kernel level, where no access is checked, so "
                              "it runs only on the target interp",
                              function.name),
                  function.location.source());
    }
    ir::verify(function, level);
    if (machine) {
      runtime::require_memory(bytes_to_compile(function),
                              fmt::format("compiling '{}'", function.name));
      function = splitter.split(run_passes(whole, function, pass_options, after_pass));
      function = run_passes(parts, function, pass_options, after_pass);
      continue;
    }
    if (options.strict_fp && level == ir::Level::graph) {
      function =
          run_passes({&find_pass("set-accumulators"), 1}, function, pass_options, after_pass);
    }
    function = splitter.reorder(function);
  }
  for (const ir::Function& routine : splitter.routines())
    functions.push_back(run_passes(parts, routine, pass_options, after_pass));
  return {std::move(functions), splitter.plan()};
}

std::vector<runtime::Entry> load_on_cpu(std::span<const ir::Function> functions,
                                        const cpu::Machine& machine) {
  const cpu::LoadedCode code = cpu::load(functions, machine);
  std::vector<runtime::Entry> entries;
  auto next = code.kernels.begin();
  for (const ir::Function& function : functions) {
    const auto count = std::ranges::count(function.body.ops, ir::Opcode::kernel, &ir::Op::code);
    entries.push_back(
        {plan_launches(function), runtime::make_cpu_executor({next, next + count}, code.owner)});
    next += count;
  }
  return entries;
}

}  // namespace

std::vector<ir::Function> select_functions(const Program& program, const std::string& entry) {
  if (entry.empty()) {
    std::vector<ir::Function> functions;
    for (const auto& function : ProgramAccess::functions(program)) functions.push_back(*function);
    return functions;
  }
  if (const auto function = ProgramAccess::find(program, entry)) return {*function};
  throw Error(Error::Kind::argument, fmt::format("the program has no function '{}'; it has: {}",
                                                 entry, fmt::join(program.function_names(), ", ")));
}

ir::Function select_function(const Program& program, const std::string& entry) {
  const std::vector<std::string> names = program.function_names();
  if (!entry.empty() || names.size() == 1) return select_functions(program, entry)[0];
  throw Error(Error::Kind::argument,
              fmt::format("the program has {} functions; choose one with --entry: {}", names.size(),
                          fmt::join(names, ", ")));
}

Backend find_backend(const std::string& target, bool strict_fp) {
  const std::optional<cpu::Machine> machine = find_machine(target);
  if (!machine) return {{.strict_fp = strict_fp}};
  return {{machine->target, strict_fp}, [machine](const ir::Function& function) {
            return runtime::Access::make_module(load_on_cpu({&function, 1}, *machine))
                .function(function.name);
          }};
}

std::string emit(const Program& program, const CompileOptions& options, Artifact artifact) {
  const std::optional<cpu::Machine> machine = find_machine(options.target);
  if (!machine && artifact != Artifact::kiln_ir)
    throw Error(Error::Kind::argument, "the target interp makes no code: it can emit only 'ir'");
  std::vector<ir::Function> functions = lower(program, options, machine).functions;
  switch (artifact) {
    case Artifact::kiln_ir: return ProgramAccess::make(std::move(functions)).text();
    case Artifact::llvm_ir: return cpu::generate(functions, *machine, cpu::Format::llvm_ir);
    case Artifact::assembly: return cpu::generate(functions, *machine, cpu::Format::assembly);
    default: return cpu::generate(functions, *machine, cpu::Format::object);
  }
}

}  // namespace driver

Module compile(const Program& program, const CompileOptions& options) try {
  const std::optional<cpu::Machine> machine = driver::find_machine(options.target);
  const auto [functions, bind_plan] = driver::lower(program, options, machine);
  if (machine)
    return runtime::Access::make_module(driver::load_on_cpu(functions, *machine), bind_plan);

  std::vector<runtime::Entry> entries;
  for (const ir::Function& function : functions)
    entries.push_back({driver::plan_signature(function), driver::make_interp_executor(function)});
  return runtime::Access::make_module(std::move(entries), bind_plan);
} catch (const std::bad_alloc&) {
  throw Error(Error::Kind::resource, "out of memory while compiling");
}

}  // namespace kiln
