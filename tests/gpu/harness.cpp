#include "gpu/harness.h"

#include <regex>

#include "check/stages.h"
#include "driver/emit.h"
#include "interp/oracle.h"

namespace kiln::test {

namespace {

Module compile_with(const std::string& text, const std::string& chip, CompileOptions options,
                    const std::vector<std::string>& choices) {
  const Program program = Program::parse(text);
  options.target = "sim:" + chip;
  // Later choices are left to kiln, since they may depend on this one.
  std::string given = choices.empty() ? ""
                                      : std::regex_replace(schedule_of(program, options).text(),
                                                           std::regex(R"(\n +[\w.]+ = .*)"), "");
  for (const std::string& choice : choices)
    given = std::regex_replace(given, std::regex(R"((group.*\{.*))"), "$1\n" + choice);
  if (!choices.empty()) options.schedule = Schedule::parse(given);
  return compile(program, options);
}

}  // namespace

Simulated::Simulated(const std::string& text, const std::string& chip, CompileOptions options,
                     const std::vector<std::string>& choices)
    : source_(parse_one(text)),
      strict_fp_(options.strict_fp),
      code_(compile_with(text, chip, std::move(options), choices).function(source_.name)) {}

Launched Simulated::run(const std::map<std::string, std::int64_t>& sizes) const {
  CAPTURE(sizes);
  return run_on(random_arguments(source_, sizes));
}

Launched Simulated::run_on(const std::vector<interp::Array>& arguments) const {
  const interp::Oracle oracle(source_, arguments, strict_fp_);
  Profile profile;
  const std::vector<interp::Array> results = checking::call(code_, arguments, &profile);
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
