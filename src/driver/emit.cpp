#include "driver/emit.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "driver/llvm_lifetime.h"
#include "driver/lower.h"
#include "driver/schedule.h"
#include "frontend/program_access.h"

namespace kiln::driver {

std::optional<Toolchain> find_one_toolchain(const std::string& target) {
  if (target.find(',') == std::string::npos) return find_toolchain(target);
  throw Error(Error::Kind::argument,
              fmt::format("only a module can have several targets; choose one of '{}'", target));
}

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
  std::vector<ir::Function> functions =
      lower(select_functions(program, options.entry), options,
            steering_for(program, options.schedule), toolchain ? &*toolchain : nullptr, constants)
          .functions;
  if (artifact == Artifact::kiln_ir) return ProgramAccess::make(std::move(functions)).text();
  const UsingLlvm llvm;
  using enum codegen::Format;
  return toolchain->emit(functions, artifact == Artifact::llvm_ir    ? llvm_ir
                                    : artifact == Artifact::assembly ? assembly
                                                                     : object);
}

}  // namespace kiln::driver
