// Any bytes are either refused with an `Error`, or are MLIR whose import is valid kiln text.
#include <cstdint>

#include "frontend/mlir/import.h"
#include "fuzz/round_trip.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  kiln::fuzz::check_parser(
      [&] { return kiln::mlir::import({reinterpret_cast<const char*>(data), size}, "fuzz.mlir"); });
  return 0;
}
