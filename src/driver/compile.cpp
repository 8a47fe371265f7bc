// From a program to a module, through the passes and a back end.
#include "kiln/compile.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>

#include <algorithm>
#include <map>
#include <new>
#include <optional>
#include <variant>

#include "driver/cache.h"
#include "driver/constant_folder.h"
#include "driver/emit.h"
#include "driver/interp_executor.h"
#include "driver/launch_plan.h"
#include "driver/pipeline.h"
#include "driver/strided.h"
#include "driver/targets.h"
#include "driver/weight_splitter.h"
#include "frontend/program_access.h"
#include "ir/print.h"
#include "passes/cost.h"
#include "runtime/access.h"
#include "runtime/format.h"

namespace kiln {
namespace driver {
namespace {

// Those of a list with commas between them. None for the interpreter.
std::vector<Toolchain> find_toolchains(const std::string& targets) {
  llvm::SmallVector<llvm::StringRef> names;
  llvm::StringRef(targets).split(names, ',');
  std::vector<Toolchain> toolchains;
  for (const llvm::StringRef name : names) {
    if (std::optional<Toolchain> found = find_toolchain(name.trim())) {
      toolchains.push_back(std::move(*found));
    } else if (names.size() > 1) {
      throw Error(Error::Kind::argument,
                  "the target interp makes no code, so it cannot be a variant");
    }
  }
  return toolchains;
}

std::optional<Toolchain> find_one_toolchain(const std::string& target) {
  if (target.find(',') == std::string::npos) return find_toolchain(target);
  throw Error(Error::Kind::argument,
              fmt::format("only a module can have several targets; choose one of '{}'", target));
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

runtime::Variant make_variant(std::vector<ir::Function> functions, const Toolchain& toolchain,
                              Constants& constants) {
  runtime::Variant variant;
  for (ir::Function& function : functions)
    share_kernels(function, variant.plans.emplace_back(plan_launches(function, constants)));
  variant.code = toolchain.compile(functions);
  return variant;
}

Module load_lowered(std::vector<ir::Function> functions, const Toolchain& toolchain) {
  Constants constants;
  return runtime::load_module({make_variant(std::move(functions), toolchain, constants)});
}

// Rounding is decided for a function as a whole, so parts are taken out of it only after that.
std::span<const Pass> passes_on_whole(const passes::Target& target) {
  const std::span<const Pass> all = pipeline(target);
  return all.first(&find_pass("relax-arithmetic", target) + 1 - all.data());
}

std::span<const Pass> passes_on_parts(const passes::Target& target) {
  return pipeline(target).subspan(passes_on_whole(target).size());
}

Module load_on_host(std::vector<ir::Function> routines, bool strict_fp) {
  const Toolchain host = *find_toolchain("cpu");
  for (ir::Function& routine : routines)
    routine = run_passes(passes_on_parts(host.target), routine, {host.target, strict_fp});
  return load_lowered(std::move(routines), host);
}

// The functions as the target takes them, and after them the routines that `bind` runs.
struct Lowered {
  std::vector<ir::Function> functions;
  runtime::BindPlan bind_plan;
};

// `toolchain` is null for the interpreter.
Lowered lower(std::vector<ir::Function> functions, const CompileOptions& options,
              const Toolchain* toolchain, Constants& constants) {
  const passes::Options pass_options{toolchain ? toolchain->target : passes::Target(),
                                     options.strict_fp, options.data_tiling, options.weights};
  const auto after_pass = [&](const Pass& pass, const ir::Function& function) {
    if (options.after_pass) options.after_pass(pass.name, ir::print_without_weights(function));
  };
  check_strided(functions, options);
  WeightSplitter splitter(options.weights, functions);
  const auto whole = passes_on_whole(pass_options.target);
  const auto parts = passes_on_parts(pass_options.target);
  ConstantFolder folder(constants, [&](std::vector<ir::Function> routines) {
    return load_on_host(std::move(routines), options.strict_fp);
  });
  for (ir::Function& function : functions) {
    const ir::Level level = ir::level_of(function);
    if (level == ir::Level::kernel && toolchain) {
      throw Error(Error::Kind::program,
                  fmt::format("'{}' is written at the kernel level, where no access is checked, so "
                              "it runs only on the target interp",
                              function.name),
                  function.location.source());
    }
    ir::verify(function, level);
    if (toolchain) {
      runtime::require_memory(bytes_to_compile(function),
                              fmt::format("compiling '{}'", function.name));
      function = read_through_strides(function, options.strided);
      function = run_passes(whole, function, pass_options, after_pass);
      function = splitter.split(folder.fold(function));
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

std::vector<runtime::Variant> compile_variants(const Program& program,
                                               const CompileOptions& options,
                                               const std::vector<Toolchain>& toolchains) {
  const std::vector<ir::Function> sources = select_functions(program, options.entry);
  const std::optional<CacheEntry> cached = find_cache_entry(sources, options, toolchains);
  if (auto variants = cached ? cached->read() : std::nullopt) return std::move(*variants);

  std::vector<runtime::Variant> variants;
  Constants constants(sources);
  for (const Toolchain& toolchain : toolchains) {
    Lowered lowered = lower(sources, options, &toolchain, constants);
    runtime::Variant& variant =
        variants.emplace_back(make_variant(std::move(lowered.functions), toolchain, constants));
    variant.bind_plan = std::move(lowered.bind_plan);
    variant.strict_fp = options.strict_fp;
    plan_strides(sources, options.strided, variant.plans, variant.bind_plan);
  }
  if (cached) cached->write(variants);
  return variants;
}

std::vector<runtime::Variant> compile_to_save(const Program& program,
                                              const CompileOptions& options) {
  const std::vector<Toolchain> toolchains = find_toolchains(options.target);
  if (toolchains.empty()) {
    throw Error(Error::Kind::argument,
                "the target interp makes no code, so its modules cannot be saved");
  }
  return compile_variants(program, options, toolchains);
}

Module make_interpreted(const Program& program, const CompileOptions& options) {
  const std::vector<ir::Function> sources = select_functions(program, options.entry);
  Constants constants;
  Lowered lowered = lower(sources, options, nullptr, constants);
  // The interpreter gets dense copies, but a call must check strides as it does on any target.
  std::vector<runtime::Plan> plans;
  for (const ir::Function& function : lowered.functions)
    plans.push_back(plan_signature(read_through_strides(function, options.strided)));
  plan_strides(sources, options.strided, plans, lowered.bind_plan);
  std::vector<runtime::Entry> entries;
  for (const ir::Function& function : lowered.functions)
    entries.push_back({std::move(plans[entries.size()]), make_interp_executor(function)});
  return runtime::make_module(std::move(entries), lowered.bind_plan, "interp");
}

[[noreturn]] void out_of_memory_compiling() {
  throw Error(Error::Kind::resource, "out of memory while compiling");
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
  const std::optional<Toolchain> toolchain = find_one_toolchain(target);
  if (!toolchain) return {{.strict_fp = strict_fp}};
  return {{toolchain->target, strict_fp}, [toolchain](const ir::Function& function) {
            return load_lowered({function}, *toolchain).function(function.name);
          }};
}

std::string emit(const Program& program, const CompileOptions& options, Artifact artifact) {
  const std::optional<Toolchain> toolchain = find_one_toolchain(options.target);
  if (!toolchain && artifact != Artifact::kiln_ir)
    throw Error(Error::Kind::argument, "the target interp makes no code: it can emit only 'ir'");
  Constants constants;
  std::vector<ir::Function> functions = lower(select_functions(program, options.entry), options,
                                              toolchain ? &*toolchain : nullptr, constants)
                                            .functions;
  if (artifact == Artifact::kiln_ir) return ProgramAccess::make(std::move(functions)).text();
  return toolchain->emit(functions, artifact);
}

}  // namespace driver

Module compile(const Program& program, const CompileOptions& options) try {
  const std::vector<driver::Toolchain> toolchains = driver::find_toolchains(options.target);
  if (toolchains.empty()) return driver::make_interpreted(program, options);
  return runtime::load_module(driver::compile_variants(program, options, toolchains));
} catch (const std::bad_alloc&) {
  driver::out_of_memory_compiling();
}

std::vector<std::byte> compile_to_bytes(const Program& program, const CompileOptions& options) try {
  return runtime::write_module(driver::compile_to_save(program, options));
} catch (const std::bad_alloc&) {
  driver::out_of_memory_compiling();
}

void compile_to_file(const Program& program, const std::filesystem::path& file,
                     const CompileOptions& options) try {
  runtime::save_module(driver::compile_to_save(program, options), file);
} catch (const std::bad_alloc&) {
  driver::out_of_memory_compiling();
}

}  // namespace kiln
