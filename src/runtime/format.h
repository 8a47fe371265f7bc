// The bytes of a saved module: a little-endian header, and then a payload.
//
//   offset 0    "\x89KMOD\r\n\x1a"
//          8    the version, in 4 bytes
//          12   the payload's CRC-32, as zlib computes it
//          16   the payload's length, in 8 bytes
//
// The payload is a list of blobs, and then a list of `Variant` records. A blob is its length, zeros
// up to a multiple of 64 bytes from the start of the file, and its bytes.
//
//   integer, flag or enumerator   a zigzag varint, as Protocol Buffers' sint64
//   string or list                its length, then its items
//   optional                      0, or 1 and the value
//   variant                       the alternative's number from 0, then its value
//   blob, in a record             its number from 0
//   record                        the length of the rest in bytes, then its fields (format.cpp)
//
// A reader refuses a field that it does not know. Any change but a new last field needs a new
// version. Only the back end that `Code::architecture` names looks inside an image. A CPU's is code
// and read-only data, which runs at any address that starts a page.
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
