// Any bytes are either refused with an `Error`, or are kiln text that prints, parses and prints
// again unchanged.
#include <cstdint>

#include "fuzz/round_trip.h"
#include "ir/parse.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  kiln::fuzz::check_parser(
      [&] { return kiln::ir::parse({reinterpret_cast<const char*>(data), size}, "fuzz.kiln"); });
  return 0;
}
