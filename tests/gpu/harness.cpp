#include "gpu/harness.h"

#include "driver/emit.h"
#include "interp/buffer.h"
#include "interp/oracle.h"

namespace kiln::test {

Simulated::Simulated(const std::string& text, const std::string& chip, bool strict_fp)
    : source_(parse_one(text)),
      strict_fp_(strict_fp),
      code_(compile(Program::parse(text), {.target = "sim:" + chip, .strict_fp = strict_fp})
                .function(source_.name)) {}

Launched Simulated::run(const std::map<std::string, std::int64_t>& sizes) const {
  CAPTURE(sizes);
  return run_on(random_arguments(source_, sizes));
}

Launched Simulated::run_on(std::vector<interp::Array> arguments) const {
  const interp::Oracle oracle(source_, arguments, strict_fp_);
  std::vector<ConstView> inputs;
  for (const interp::Array& array : arguments)
    inputs.emplace_back(array.data.data(), array.type, array.shape);
  std::vector<interp::Array> results;
  for (const interp::Oracle::Result& wanted : oracle.results()) {
    const std::size_t bytes = wanted.elements.size() * size_of(wanted.type);
    results.push_back({wanted.type, wanted.shape, std::vector(bytes, std::byte{0xFF})});
  }
  for (const auto& [result, parameter] : source_.aliases) {
    const auto input =
        std::ranges::find(source_.parameters, parameter) - source_.parameters.begin();
    interp::Array& home = results[result] = arguments[input];
    inputs[input] = {home.data.data(), home.type, home.shape};
  }
  std::vector<View> outputs;
  for (interp::Array& array : results)
    outputs.emplace_back(array.data.data(), array.type, array.shape);

  Context context(1);
  Profile profile;
  code_(inputs, outputs, context, profile);
  const interp::Verdict verdict = oracle.judge(results);
  INFO((verdict.mismatch ? verdict.mismatch->message : ""));
  REQUIRE(verdict.wrong == 0);
  REQUIRE(oracle.inconclusive() == 0);

  Launched launched;
  for (const Profile::Kernel& kernel : profile.kernels) {
    const Profile::Traffic traffic = kernel.traffic.value_or(Profile::Traffic());
    launched.descriptions += std::string(kernel.description) + '\n';
    ++launched.kernels;
    launched.traffic.requested_bytes += traffic.requested_bytes;
    launched.traffic.transaction_bytes += traffic.transaction_bytes;
    launched.traffic.shared_accesses += traffic.shared_accesses;
    launched.traffic.bank_conflicts += traffic.bank_conflicts;
  }
  return launched;
}

std::string llvm_of(const std::string& text, const std::string& chip) {
  return driver::emit(Program::parse(text), {.target = "sim:" + chip}, driver::Artifact::llvm_ir);
}

int count_of(const std::string& text, const std::string& part) {
  int count = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

}  // namespace kiln::test
