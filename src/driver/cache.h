// Compiled modules on disk. An entry is a saved module, named by a hash of all that decides its
// content. It appears whole or not at all, so processes share a directory with no lock.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <vector>

#include "driver/targets.h"
#include "ir/ir.h"
#include "kiln/compile.h"
#include "runtime/variant.h"

namespace kiln::driver {

struct CacheEntry {
  std::filesystem::path file;

  // None if it is missing or damaged.
  std::optional<std::vector<runtime::Variant>> read() const;

  // Does nothing if it cannot, since a full or read-only cache is no reason to fail.
  void write(const std::vector<runtime::Variant>& variants) const;
};

// None if there is no cache, or if the caller wants to watch the passes run.
std::optional<CacheEntry> find_cache_entry(std::span<const ir::Function> functions,
                                           const CompileOptions& options,
                                           std::span<const Toolchain> toolchains);

}  // namespace kiln::driver
