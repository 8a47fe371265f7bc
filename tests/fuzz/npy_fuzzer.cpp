// Any bytes are either refused with an `Error`, or are a .npy file that holds the whole array.
#include <cstdint>
#include <cstdlib>
#include <fstream>

#include "runner/npy.h"
#include "support/temporary_directory.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace kiln;
  static const test::TemporaryDirectory directory;
  const std::filesystem::path path = directory.path() / "fuzz.npy";
  const auto bytes = static_cast<std::streamsize>(size);
  std::ofstream(path, std::ios::binary).write(reinterpret_cast<const char*>(data), bytes);
  for (const DType type : {i1, i16, f32, f64, bf16, f8E5M2}) {
    try {
      if (runner::read_npy(path, type, "the input").bytes() > bytes) std::abort();
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::argument) throw;
    }
  }
  return 0;
}
