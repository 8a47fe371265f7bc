// Any bytes are either refused with an `Error`, or are a module whose plans can be followed. No
// kernel is run, as nothing can check one.
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "runtime/access.h"
#include "runtime/cpu_executor.h"
#include "runtime/format.h"

namespace {

using namespace kiln;

// Asks all that a function can answer before a call.
void question(const runtime::Plan& plan, const CompiledFunction& function) {
  static const std::vector<std::int64_t> ones(1 << Extents::kMaxRank, 1);
  static const Context context(2);
  std::vector<ConstView> inputs;
  for (const Signature::Parameter& input : plan.signature.inputs)
    inputs.push_back(view(ones, input.type, std::vector<int>(input.shape.size(), 2)));
  function.result_shapes(inputs);
  function.workspace_bytes(inputs, context);
}

void examine(std::span<const std::byte> bytes) {
  const std::vector<runtime::Variant> variants = runtime::read_module(bytes);
  const std::vector<std::byte> again = runtime::write_module(variants);
  if (runtime::write_module(runtime::read_module(again)) != again) std::abort();
  for (const runtime::Variant& variant : variants) {
    std::vector<runtime::Entry> all;
    for (const runtime::Plan& plan : variant.plans) {
      all.push_back({plan, nullptr});
      std::vector<runtime::Entry> one;
      const std::vector<runtime::CpuKernel> kernels(runtime::count_kernels(plan));
      one.push_back({plan, runtime::make_cpu_executor(kernels, nullptr)});
      try {
        question(plan, runtime::make_module(std::move(one)).function(plan.name));
      } catch (const Error& error) {
        if (error.kind() == Error::Kind::internal) throw;
      }
    }
    runtime::make_module(std::move(all), variant.bind_plan);
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const auto* first = reinterpret_cast<const std::byte*>(data);
  std::vector<std::byte> bytes(first, first + size);
  // First as they are, and then with a true header, since no mutation would get past the checksum.
  for (int round = 0; round < 2; ++round) {
    try {
      examine(bytes);
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::program) throw;
    }
    if (size >= runtime::kHeaderBytes) runtime::write_header(bytes);
  }
  return 0;
}
