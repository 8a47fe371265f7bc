// A C interface for race.py, so that kiln runs in the peers' process and on their input memory.
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "kiln/compile.h"

struct RaceTensor {
  std::byte* data;
  std::size_t bytes;
  const std::int64_t* shape;
  std::size_t rank;
};

// A function, with the arguments of every call.
struct RaceCall {
  kiln::CompiledFunction function;
  kiln::Context context;
  std::vector<kiln::ConstView> inputs;
  std::vector<kiln::View> outputs;
};

namespace {

std::string last_error;

template <class Action>
bool succeeds(const Action& action) {
  try {
    action();
    return true;
  } catch (const std::exception& error) {
    last_error = error.what();
    return false;
  }
}

kiln::View view_of(const RaceTensor& tensor, const kiln::Signature::Parameter& declared) {
  return kiln::view(std::span(tensor.data, tensor.bytes), declared.type,
                    std::span(tensor.shape, tensor.rank));
}

}  // namespace

extern "C" {

// Compiles the function in `text`, or in `file` if that is null. `tensors` are its inputs, then its
// outputs. Null on failure.
RaceCall* kiln_race_open(const char* text, const char* file, const char* target, int threads,
                         const RaceTensor* tensors, int count) {
  std::unique_ptr<RaceCall> call;
  const bool opened = succeeds([&] {
    const kiln::Module module =
        kiln::compile(text ? kiln::Program::parse(text, "workload") : kiln::Program::load(file),
                      {.target = target});
    call = std::make_unique<RaceCall>(
        RaceCall{module.function(module.function_names().front()), kiln::Context(threads)});
    const auto& [inputs, outputs] = call->function.signature();
    if (inputs.size() + outputs.size() != count)
      throw std::invalid_argument("suite.py and the program differ in their number of tensors");
    for (const auto& input : inputs) call->inputs.emplace_back(view_of(*tensors++, input));
    for (const auto& output : outputs) call->outputs.push_back(view_of(*tensors++, output));
  });
  return opened ? call.release() : nullptr;
}

// Zero on failure.
int kiln_race_call(RaceCall* call) {
  return succeeds([&] { call->function(call->inputs, call->outputs, call->context); });
}

void kiln_race_close(RaceCall* call) { delete call; }

const char* kiln_race_error() { return last_error.c_str(); }

}  // extern "C"
