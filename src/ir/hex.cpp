#include "ir/hex.h"

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

namespace kiln::ir {

std::string encode_hex(std::span<const std::byte> bytes) {
  const auto digit = [](int value) {
    return static_cast<char>(value + (value < 10 ? '0' : 'a' - 10));
  };
  std::string digits(2 * bytes.size(), 0);
  char* next = digits.data();
  for (const std::byte byte : bytes) {
    *next++ = digit(std::to_integer<int>(byte) >> 4);
    *next++ = digit(std::to_integer<int>(byte) & 15);
  }
  return digits;
}

void decode_hex(std::string_view digits, std::span<std::byte> bytes, const SourceLocation& where) {
  using Characters = std::uint8_t __attribute__((vector_size(16)));
  using Pairs = std::uint16_t __attribute__((vector_size(16)));
  using Decoded = std::uint8_t __attribute__((vector_size(8)));
  Characters wrong = {};
  const auto decode = [&](std::size_t at, std::size_t count) {
    Characters text = Characters{} + '0';
    std::memcpy(&text, &digits[2 * at], 2 * count);
    const auto is_letter = std::bit_cast<Characters>(((text | 0x20) - 'a') < 6);
    wrong |= ~(is_letter | std::bit_cast<Characters>((text - '0') < 10));
    const auto pairs = std::bit_cast<Pairs>((text & 15) + (is_letter & 9));
    const auto decoded = __builtin_convertvector(pairs << 4 | pairs >> 8, Decoded);
    std::memcpy(&bytes[at], &decoded, count);
  };
  const bool fits = digits.size() == 2 * bytes.size();
  const std::size_t whole = bytes.size() - bytes.size() % sizeof(Decoded);
  for (std::size_t at = 0; fits && at < whole; at += sizeof(Decoded)) decode(at, sizeof(Decoded));
  if (fits && whole < bytes.size()) decode(whole, bytes.size() - whole);
  if (!fits ||
      std::bit_cast<std::array<std::uint64_t, 2>>(wrong) != std::array<std::uint64_t, 2>{}) {
    throw Error(Error::Kind::program,
                "a constant's data must be \"0x\" and pairs of hexadecimal digits", where);
  }
}

}  // namespace kiln::ir
