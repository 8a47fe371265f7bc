// Runs saved modules on a GPU, many in one process, since opening the driver takes a second.
//
// A request is a line of standard input, with tabs between its words:
//
//   devices                      describes the GPUs
//   open TARGET                  says whether this machine's GPU runs that code
//   copy TARGET BYTES            gives the bytes per second that a copy reads and writes
//   load MODULE                  leaves the module in the driver's cache
//   run MODULE FOLDER INPUT...   writes the results to FOLDER, and gives their types
//   time MODULE FOLDER INPUT...  the same, and then the seconds of one call
//
// An INPUT is a .npy file, "random" or NAME=SIZE. The answer is any text, and then a line that
// starts with "@ done", "@ assertion" or "@ fault". A fault may have spoiled the driver's context
// for good, so it ends the process.
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <sstream>

#include "kiln/device.h"
#include "runner/limits.h"
#include "runner/npy.h"
#include "runner/saved.h"
#include "runtime/access.h"
#include "runtime/median.h"

namespace kiln::bundle {
namespace {

using Words = std::vector<std::string>;

std::vector<OwnedTensor> read_inputs(const runner::Callee& callee,
                                     std::span<const std::string> words) {
  Words sources;
  std::vector<runner::NamedSize> sizes;
  for (const std::string& word : words) {
    const auto size = word.ends_with(".npy") ? std::nullopt : runner::parse_size(word);
    size ? sizes.push_back(*size) : sources.push_back(word);
  }
  return runner::make_inputs(callee.declared, sources, sizes);
}

// A call whose arguments are on the GPU.
class Call {
 public:
  Call(const runner::Callee& callee, const std::vector<OwnedTensor>& inputs)
      : module_(callee.module), function_(module_.function(callee.declared.name)) {
    for (const OwnedTensor& input : inputs) {
      Argument& argument = inputs_.emplace_back(Argument{input});
      if (!runtime::decides_sizes(function_, input_views_.size()))
        argument.copy.emplace(module_, input.view());
      input_views_.emplace_back(argument.view());
    }
    context_.use_stream(nullptr);
  }

  std::vector<OwnedTensor> run() {
    const auto allocate = [&](std::size_t output, DType type, const Extents& shape) {
      const std::optional<std::size_t> alias = function_.signature().outputs[output].alias;
      outputs_.push_back(alias ? inputs_[*alias] : spoiled(type, shape));
      return output_views_.emplace_back(outputs_.back().view());
    };
    function_.call_allocating(input_views_, allocate, context_);
    context_.synchronize();
    std::vector<OwnedTensor> results;
    for (const auto& [host, copy] : outputs_) {
      if (copy) copy->copy_to(host.view());
      results.push_back(host);
    }
    return results;
  }

  // After `run`. It is briefer than `kiln bench`, as there are hundreds of modules to time.
  double time() {
    constexpr double kBatchSeconds = 5e-3;
    constexpr double kAllSeconds = 0.1;
    const int calls = static_cast<int>(kBatchSeconds / time_batch(1)) + 1;
    std::vector<double> times;
    for (double spent = 0; times.size() < 3 || spent < kAllSeconds;)
      spent += times.emplace_back(time_batch(calls));
    return runtime::median(times) / calls;
  }

 private:
  struct Argument {
    OwnedTensor host;
    std::optional<DeviceTensor> copy = std::nullopt;

    View view() const { return copy ? copy->view() : host.view(); }
  };

  // Fresh memory might still hold the right answer, from the module before this one.
  Argument spoiled(DType type, const Extents& shape) const {
    const OwnedTensor host(type, shape);
    std::fill_n(host.data(), host.bytes(), std::byte{0x5a});
    return {host, DeviceTensor(module_, host.view())};
  }

  double time_batch(int calls) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) function_(input_views_, output_views_, context_);
    context_.synchronize();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  Module module_;
  CompiledFunction function_;
  std::vector<Argument> inputs_;
  std::vector<Argument> outputs_;
  std::vector<ConstView> input_views_;
  std::vector<View> output_views_;
  Context context_{1};
};

std::string answer(const Words& request) {
  const std::string& verb = request.at(0);
  if (verb == "devices") {
    fmt::print("{}", runtime::describe_devices());
    return {};
  }
  if (verb == "open") {
    try {
      runtime::open_device(request.at(1));
      return "yes";
    } catch (const Error& error) {
      fmt::print("{}", error.what());
      return "no";
    }
  }
  if (verb == "copy") {
    runtime::Device& device = runtime::open_device(request.at(1));
    return fmt::format("{}", runner::measure_limits(device, std::stoll(request.at(2))).copy_bytes);
  }
  const runner::Callee callee =
      runner::load_callee(runtime::read_file(request.at(1)), request[1], {});
  if (verb == "load") return {};

  const std::string& folder = request.at(2);
  Call call(callee, read_inputs(callee, std::span(request).subspan(3)));
  std::string words;
  for (int position = 0; const OwnedTensor& result : call.run()) {
    runtime::OutputFile file(fmt::format("{}/out{}.npy", folder, position++));
    runner::write_npy(file, result);
    file.commit();
    words += fmt::format("{} ", name_of(result.type()));
  }
  return verb == "time" ? fmt::format("{}{}", words, call.time()) : words;
}

// Returns whether the process can take another.
bool serve(const std::string& line) try {
  Words request;
  std::istringstream words(line);
  for (std::string word; std::getline(words, word, '\t');) request.push_back(word);
  fmt::print("\n@ done {}\n", answer(request));
  return true;
} catch (const std::exception& error) {
  const auto* own = dynamic_cast<const Error*>(&error);
  const bool is_assertion = own && own->kind() == Error::Kind::assertion;
  fmt::print("{}\n@ {}\n", error.what(), is_assertion ? "assertion" : "fault");
  return is_assertion;
}

}  // namespace
}  // namespace kiln::bundle

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    const bool is_sound = kiln::bundle::serve(line);
    std::fflush(stdout);
    if (!is_sound) std::_Exit(1);
  }
  return 0;
}
