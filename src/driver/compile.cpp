// From a program to a module, with a variant for each of its targets.
#include "kiln/compile.h"

#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>

#include <new>
#include <optional>

#include "driver/cache.h"
#include "driver/emit.h"
#include "driver/interp_executor.h"
#include "driver/launch_plan.h"
#include "driver/lower.h"
#include "driver/schedule.h"
#include "driver/strided.h"
#include "runtime/access.h"
#include "runtime/format.h"
#include "runtime/stack.h"

namespace kiln {
namespace driver {
namespace {

// Those of a list with commas between them. None for the interpreter.
std::vector<Toolchain> find_toolchains(const CompileOptions& options) {
  const std::string& targets = options.target;
  llvm::SmallVector<llvm::StringRef> names;
  llvm::StringRef(targets).split(names, ',');
  std::vector<Toolchain> toolchains;
  for (const llvm::StringRef name : names) {
    if (std::optional<Toolchain> found = find_toolchain(name.trim(), options.ptxas)) {
      toolchains.push_back(std::move(*found));
    } else if (names.size() > 1) {
      throw Error(Error::Kind::argument,
                  "the target interp makes no code, so it cannot be a variant");
    }
  }
  return toolchains;
}

std::vector<runtime::Variant> compile_variants(const Program& program,
                                               const CompileOptions& options,
                                               const std::vector<Toolchain>& toolchains) {
  const std::vector<ir::Function> sources = select_functions(program, options.entry);
  const passes::Steering steering = steering_for(program, options.schedule);
  if (steering.file && toolchains.size() > 1)
    throw Error(Error::Kind::argument, "a schedule is for one target, but several are given");
  const std::optional<CacheEntry> cached = find_cache_entry(sources, options, toolchains);
  if (auto variants = cached ? cached->read() : std::nullopt) return std::move(*variants);

  std::vector<runtime::Variant> variants;
  Constants constants(sources);
  for (const Toolchain& toolchain : toolchains) {
    Lowered lowered = lower(sources, options, steering, &toolchain, constants);
    runtime::Variant& variant =
        variants.emplace_back(make_variant(std::move(lowered.functions), toolchain, constants));
    add_flows(std::move(lowered.flows), variant.plans);
    variant.bind_plan = std::move(lowered.bind_plan);
    variant.strict_fp = options.strict_fp;
    plan_strides(sources, options.strided, variant.plans, variant.bind_plan);
  }
  if (cached) cached->write(variants);
  return variants;
}

std::vector<runtime::Variant> compile_to_save(const Program& program,
                                              const CompileOptions& options) {
  const std::vector<Toolchain> toolchains = find_toolchains(options);
  if (toolchains.empty()) {
    throw Error(Error::Kind::argument,
                "the target interp makes no code, so its modules cannot be saved");
  }
  return compile_variants(program, options, toolchains);
}

Module make_interpreted(const Program& program, const CompileOptions& options) {
  const std::vector<ir::Function> sources = select_functions(program, options.entry);
  Constants constants;
  Lowered lowered = lower(sources, options, {}, nullptr, constants);
  // The interpreter gets dense copies, but a call must check strides as it does on any target.
  std::vector<runtime::Plan> plans;
  for (const ir::Function& function : lowered.functions) {
    const bool is_source = plans.size() < sources.size();
    plans.push_back(
        plan_signature(is_source ? read_through_strides(function, options.strided) : function));
  }
  add_flows(std::move(lowered.flows), plans);
  plan_strides(sources, options.strided, plans, lowered.bind_plan);
  std::vector<runtime::Entry> entries;
  for (const ir::Function& function : lowered.functions)
    entries.push_back({std::move(plans[entries.size()]), make_interp_executor(function)});
  return runtime::make_module(std::move(entries), lowered.bind_plan, "interp");
}

template <class Work>
auto compiling(const Work& work) try {
  return runtime::as_compiler(work);
} catch (const std::bad_alloc&) {
  throw Error(Error::Kind::resource, "out of memory while compiling");
}

}  // namespace
}  // namespace driver

Module compile(const Program& program, const CompileOptions& options) {
  return driver::compiling([&] {
    const std::vector<driver::Toolchain> toolchains = driver::find_toolchains(options);
    if (toolchains.empty()) return driver::make_interpreted(program, options);
    return runtime::load_module(driver::compile_variants(program, options, toolchains));
  });
}

std::vector<std::byte> compile_to_bytes(const Program& program, const CompileOptions& options) {
  return driver::compiling(
      [&] { return runtime::write_module(driver::compile_to_save(program, options)); });
}

void compile_to_file(const Program& program, const std::filesystem::path& file,
                     const CompileOptions& options) {
  driver::compiling([&] { runtime::save_module(driver::compile_to_save(program, options), file); });
}

}  // namespace kiln
