// The checksum of zlib and PNG.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace kiln::runtime {

// `before` is the checksum of the bytes that these follow.
std::uint32_t crc32(std::span<const std::byte> bytes, std::uint32_t before = 0);

}  // namespace kiln::runtime
