// The bytes of a saved module. docs/deployment.md describes them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "runtime/variant.h"

namespace kiln::runtime {

inline constexpr std::uint32_t kFormatVersion = 1;
inline constexpr std::size_t kHeaderBytes = 24;

std::vector<std::byte> write_module(const std::vector<Variant>& variants);
void save_module(const std::vector<Variant>& variants, const std::filesystem::path& path);

// Throws a program error unless it gets a whole module, with at least one variant, all valid. Their
// constants lie inside `file`, or inside a copy of `bytes`.
std::vector<Variant> read_module(const std::shared_ptr<const Buffer>& file);
std::vector<Variant> read_module(std::span<const std::byte> bytes);

// Whether `bytes` start as a module does, and as no text can.
bool looks_like_module(std::span<const std::byte> bytes);

// Fills in the first `kHeaderBytes` of a module, to match the rest.
void write_header(std::span<std::byte> module);

}  // namespace kiln::runtime
