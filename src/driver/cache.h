// Compiled modules on disk. An entry is a saved module, named by a hash of all that decides its
// content. It appears whole or not at all, so processes share a directory with no lock.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "driver/targets.h"
#include "ir/ir.h"
#include "kiln/compile.h"
#include "runtime/variant.h"

namespace kiln::driver {

// A hash of the sources that this kiln was built from, which cmake/SourceDigest.cmake writes.
extern const char kSourceDigest[];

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
                                           std::span<const Toolchain> toolchains,
                                           std::string_view source_digest = kSourceDigest);

}  // namespace kiln::driver
