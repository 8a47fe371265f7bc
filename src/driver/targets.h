// The targets, by name. Only this knows the back ends.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "analysis/target.h"
#include "codegen/module.h"
#include "ir/ir.h"
#include "runtime/variant.h"

namespace kiln::driver {

// What turns fully lowered functions into code for one target.
struct Toolchain {
  using Functions = std::span<const ir::Function>;

  Target target;
  std::string identity;  // all about the machine that decides the code, for the cache
  std::function<std::string(Functions, codegen::Format)> emit;
  std::function<runtime::Code(Functions)> compile;
};

// None for the interpreter.
std::optional<Toolchain> find_toolchain(std::string_view target,
                                        const std::filesystem::path& ptxas = {});

}  // namespace kiln::driver
