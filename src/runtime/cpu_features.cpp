#include "runtime/cpu_features.h"

#ifdef __x86_64__
#include <asm/prctl.h>
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#else
#include <sys/auxv.h>
#endif

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

namespace kiln::runtime {
namespace {

// The words in which a machine reports its features: CPUID's, and Linux's auxiliary vector.
enum Word : std::uint8_t {
  kLeaf1Ecx,
  kLeaf7Ebx,
  kLeaf7Ecx,
  kLeaf7Edx,
  kLeaf7Sub1Eax,
  kLeaf7Sub1Edx,
  kExtendedEcx,
  kAvx10Versions,  // bit n: whether the version is at least n
  kSavedState,     // XCR0: the registers that the operating system preserves
  kHwcap,
  kHwcap2,
  kWordCount,
};
using Words = std::array<std::uint64_t, kWordCount>;

constexpr std::uint64_t kYmm = 0x6;
constexpr std::uint64_t kZmm = 0xe6;
constexpr std::uint64_t kTiles = 3 << 17;
constexpr std::uint64_t kApx = 1 << 19;

struct Feature {
  std::string_view name;
  Word word;
  int bit;
  std::uint64_t state = 0;  // what it needs of `kSavedState`
};

constexpr Feature kX86Features[] = {
    {"sse3", kLeaf1Ecx, 0},
    {"ssse3", kLeaf1Ecx, 9},
    {"sse4.1", kLeaf1Ecx, 19},
    {"sse4.2", kLeaf1Ecx, 20},
    {"movbe", kLeaf1Ecx, 22},
    {"popcnt", kLeaf1Ecx, 23},
    {"lzcnt", kExtendedEcx, 5},
    {"sse4a", kExtendedEcx, 6},
    {"tbm", kExtendedEcx, 21},
    {"bmi", kLeaf7Ebx, 3},
    {"bmi2", kLeaf7Ebx, 8},
    {"gfni", kLeaf7Ecx, 8},
    {"avx", kLeaf1Ecx, 28, kYmm},
    {"f16c", kLeaf1Ecx, 29, kYmm},
    {"fma", kLeaf1Ecx, 12, kYmm},
    {"xop", kExtendedEcx, 11, kYmm},
    {"fma4", kExtendedEcx, 16, kYmm},
    {"avx2", kLeaf7Ebx, 5, kYmm},
    {"avxvnni", kLeaf7Sub1Eax, 4, kYmm},
    {"avxifma", kLeaf7Sub1Eax, 23, kYmm},
    {"avxvnniint8", kLeaf7Sub1Edx, 4, kYmm},
    {"avxneconvert", kLeaf7Sub1Edx, 5, kYmm},
    {"avxvnniint16", kLeaf7Sub1Edx, 10, kYmm},
    {"avx512f", kLeaf7Ebx, 16, kZmm},
    {"avx512dq", kLeaf7Ebx, 17, kZmm},
    {"avx512ifma", kLeaf7Ebx, 21, kZmm},
    {"avx512cd", kLeaf7Ebx, 28, kZmm},
    {"avx512bw", kLeaf7Ebx, 30, kZmm},
    {"avx512vl", kLeaf7Ebx, 31, kZmm},
    {"avx512vbmi", kLeaf7Ecx, 1, kZmm},
    {"avx512vbmi2", kLeaf7Ecx, 6, kZmm},
    {"avx512vnni", kLeaf7Ecx, 11, kZmm},
    {"avx512bitalg", kLeaf7Ecx, 12, kZmm},
    {"avx512vpopcntdq", kLeaf7Ecx, 14, kZmm},
    {"avx512fp16", kLeaf7Edx, 23, kZmm},
    {"avx512bf16", kLeaf7Sub1Eax, 5, kZmm},
    {"amx-bf16", kLeaf7Edx, 22, kTiles},
    {"amx-tile", kLeaf7Edx, 24, kTiles},
    {"amx-int8", kLeaf7Edx, 25, kTiles},
    {"avx10.1", kAvx10Versions, 1, kZmm},
    {"avx10.2", kAvx10Versions, 2, kZmm},
    {"egpr", kLeaf7Sub1Edx, 21, kApx},  // stands for all of APX
};

constexpr Feature kArmFeatures[] = {
    {"neon", kHwcap, 1},       {"fullfp16", kHwcap, 10}, {"rdm", kHwcap, 12},
    {"complxnum", kHwcap, 14}, {"sha3", kHwcap, 17},     {"dotprod", kHwcap, 20},
    {"sve", kHwcap, 22},       {"fp16fml", kHwcap, 23},  {"sve2", kHwcap2, 1},
    {"fptoint", kHwcap2, 8},   {"i8mm", kHwcap2, 13},    {"bf16", kHwcap2, 14},
    {"cssc", kHwcap2, 34},     {"sve2p1", kHwcap2, 36},  {"mops", kHwcap2, 43},
};

std::span<const Feature> features_of(std::string_view architecture) {
  return architecture == kX86Architecture ? std::span<const Feature>(kX86Features) : kArmFeatures;
}

Words read_words() {
  Words words{};
#ifdef __x86_64__
  struct Registers {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  };
  const auto cpuid = [](unsigned leaf, unsigned subleaf) {
    Registers r;  // stays zero for a leaf that the processor does not have
    __get_cpuid_count(leaf, subleaf, &r.eax, &r.ebx, &r.ecx, &r.edx);
    return r;
  };
  const Registers seven = cpuid(7, 0);
  const Registers seven_one = seven.eax >= 1 ? cpuid(7, 1) : Registers();
  words[kLeaf1Ecx] = cpuid(1, 0).ecx;
  words[kLeaf7Ebx] = seven.ebx;
  words[kLeaf7Ecx] = seven.ecx;
  words[kLeaf7Edx] = seven.edx;
  words[kLeaf7Sub1Eax] = seven_one.eax;
  words[kLeaf7Sub1Edx] = seven_one.edx;
  words[kExtendedEcx] = cpuid(0x80000001, 0).ecx;
  if (seven_one.edx >> 19 & 1)
    words[kAvx10Versions] = (2U << std::min(cpuid(0x24, 0).ebx & 0xff, 30U)) - 1;
  if (words[kLeaf1Ecx] & bit_OSXSAVE) {
    Registers state;
    asm("xgetbv" : "=a"(state.eax), "=d"(state.edx) : "c"(0));
    words[kSavedState] = state.eax;
  }
#else
  words[kHwcap] = getauxval(AT_HWCAP);
  words[kHwcap2] = getauxval(AT_HWCAP2);
#endif
  return words;
}

}  // namespace

std::vector<std::string_view> usable_features(std::string_view architecture) {
  std::vector<std::string_view> names;
  for (const Feature& feature : features_of(architecture)) names.push_back(feature.name);
  return names;
}

bool ask_for_tile_registers() {
#ifdef __x86_64__
  constexpr int kTileData = 18;  // its bit in XCR0
  return syscall(SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, kTileData) == 0;
#else
  return false;
#endif
}

bool host_has_feature(std::string_view name) {
  static const Words words = read_words();
  return std::ranges::any_of(features_of(kHostArchitecture), [&](const Feature& feature) {
    return feature.name == name && (words[feature.word] >> feature.bit & 1) &&
           (words[kSavedState] & feature.state) == feature.state;
  });
}

}  // namespace kiln::runtime
