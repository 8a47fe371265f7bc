// Decodes the machine code, so it checks the registers and the configuration that LLVM chose too.
// The encodings and the operations are those of Intel's manual, volume 2. Whatever a processor
// would fault on ends the test.
#include "amx_model.h"

#include <ucontext.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace kiln::test {
namespace {

struct Tile {
  int rows = 0;
  int bytes = 0;
  std::array<std::array<std::uint32_t, 16>, 16> words = {};
};

std::array<Tile, 8> tiles;
int product_count = 0;

void expect(bool holds) {
  if (!holds) std::abort();
}

float flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x; }

float half_of(std::uint32_t word, int half) {
  return flushed(std::bit_cast<float>((word >> 16 * half) << 16));
}

void multiply(Tile& c, const Tile& a, const Tile& b, bool is_float) {
  expect(&c != &a && &c != &b && &a != &b && c.rows > 0);
  expect(c.rows == a.rows && a.bytes == 4 * b.rows && c.bytes == b.bytes);
  ++product_count;
  for (int m = 0; m < c.rows; ++m) {
    for (int n = 0; n < c.bytes / 4; ++n) {
      std::uint32_t& sum = c.words[m][n];
      std::array<float, 2> halves{};  // the even and the odd steps are added up apart
      for (int k = 0; k < b.rows; ++k) {
        const std::uint32_t x = a.words[m][k];
        const std::uint32_t y = b.words[k][n];
        for (int half = 0; is_float && half < 2; ++half)
          halves[half] = flushed(std::fma(half_of(x, half), half_of(y, half), halves[half]));
        for (int shift = 0; !is_float && shift < 32; shift += 8)
          sum += static_cast<std::int8_t>(x >> shift) * static_cast<std::int8_t>(y >> shift);
      }
      if (!is_float) continue;
      const float both = flushed(halves[0] + halves[1]);
      sum = std::bit_cast<std::uint32_t>(flushed(flushed(std::bit_cast<float>(sum)) + both));
    }
  }
}

void configure(const std::uint8_t* description) {
  expect(description[0] == 1 && description[1] == 0);
  for (int k = 0; k < 8; ++k) {
    tiles[k] = {description[48 + k], description[16 + 2 * k] + 256 * description[17 + 2 * k]};
    expect(tiles[k].rows <= 16 && tiles[k].bytes <= 64);
  }
}

void on_illegal_instruction(int /*signal*/, siginfo_t* info, [[maybe_unused]] void* context) {
#ifdef __x86_64__
  constexpr int kRegisters[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                REG_R12, REG_R13, REG_R14, REG_R15};
  greg_t* saved = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  const auto* code = static_cast<const std::uint8_t*>(info->si_addr);
  expect(code[0] == 0xc4 && (code[1] & 0x1f) == 2);  // three bytes of VEX, and the map 0F38
  const int mode = code[4] >> 6;
  Tile& tile = tiles[code[4] >> 3 & 7];
  int base = code[4] & 7;
  int length = 5;
  std::int64_t stride = 0;
  if (mode != 3 && base == 4) {
    const int index = (code[5] >> 3 & 7) + (code[1] & 0x40 ? 0 : 8);
    if (index != 4) stride = saved[kRegisters[index]] << (code[5] >> 6);
    base = code[length++] & 7;
  }
  expect(mode != 0 || base != 5);  // an absolute address
  std::int32_t displacement = mode == 1 ? static_cast<std::int8_t>(code[length++]) : 0;
  if (mode == 2) std::memcpy(&displacement, code + (length += 4) - 4, 4);
  auto* memory = std::bit_cast<std::uint8_t*>(saved[kRegisters[base + (code[1] & 0x20 ? 0 : 8)]] +
                                              displacement);

  const int prefix = code[2] & 3;  // 2 stands for F3, and 3 for F2
  if (code[3] == 0x49 && prefix == 0) {
    mode == 3 ? tiles.fill({}) : configure(memory);
  } else if (code[3] == 0x4b && prefix >= 2) {
    expect(tile.rows > 0);
    for (int row = 0; row < tile.rows; ++row, memory += stride) {
      prefix == 3 ? std::memcpy(tile.words[row].data(), memory, tile.bytes)
                  : std::memcpy(memory, tile.words[row].data(), tile.bytes);
    }
  } else {
    expect((code[3] == 0x5e && prefix == 3) || (code[3] == 0x5c && prefix == 2));
    multiply(tile, tiles[base], tiles[~code[2] >> 3 & 7], code[3] == 0x5c);
  }
  saved[REG_RIP] += length;
#else
  expect(!info);
#endif
}

}  // namespace

AmxModel::AmxModel() {
  struct sigaction action = {};
  action.sa_sigaction = on_illegal_instruction;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGILL, &action, &before_);
  product_count = 0;
}

AmxModel::~AmxModel() { sigaction(SIGILL, &before_, nullptr); }

int AmxModel::products() { return product_count; }
bool AmxModel::is_released() { return tiles[0].rows == 0; }

}  // namespace kiln::test
