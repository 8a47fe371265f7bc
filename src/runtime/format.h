// The bytes of a saved module. docs/deployment.md describes them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/variant.h"

namespace kiln::runtime {

inline constexpr std::uint32_t kFormatVersion = 1;
inline constexpr std::size_t kHeaderBytes = 24;

std::vector<std::byte> write_module(const std::vector<Variant>& variants);

// Throws a program error unless `bytes` are a whole module, with at least one variant, all valid.
std::vector<Variant> read_module(std::span<const std::byte> bytes);

// Whether `bytes` start as a module does, and as no text can.
bool looks_like_module(std::span<const std::byte> bytes);

// Fills in the first `kHeaderBytes` of a module, to match the rest.
void write_header(std::span<std::byte> module);

}  // namespace kiln::runtime
