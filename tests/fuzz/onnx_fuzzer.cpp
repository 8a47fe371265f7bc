// Any bytes are either refused with an `Error`, or are a model whose import is valid kiln text.
#include <cstdint>

#include "frontend/program_access.h"
#include "fuzz/round_trip.h"
#include "onnx/import.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  kiln::fuzz::check_parser([&] {
    const kiln::Program program =
        kiln::onnx::parse({reinterpret_cast<const char*>(data), size}, "fuzz.onnx");
    return std::vector{*kiln::ProgramAccess::functions(program)[0]};
  });
  return 0;
}
