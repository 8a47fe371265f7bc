#include "tune/bench.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>

#include "driver/emit.h"
#include "runtime/access.h"
#include "runtime/device.h"
#include "runtime/median.h"

namespace kiln::tuning {
namespace {

using runtime::median;

constexpr double kRoundSeconds = 1e-3;  // hides the clock, and the change of function
constexpr int kMostRestores = 8;        // in a round; each may take far longer than the call

double element(const OwnedTensor& tensor, std::int64_t offset) {
  ir::Scalar value{tensor.type()};
  std::memcpy(&value.bits, tensor.data() + offset * size_of(value.type), size_of(value.type));
  return value.as_double();
}

// Of the largest element. Attention by `dot_bf16` rounds its weights, even for results in f32.
double tolerance(DType type) {
  return type == f64 ? 1e-9 : type == f32 ? 4e-3 : size_of(type) == 2 ? 1.6e-2 : 0.25;
}

}  // namespace

bool is_close(const OwnedTensor& expected, const OwnedTensor& actual) {
  if (expected.shape() != actual.shape()) return false;
  if (std::memcmp(expected.data(), actual.data(), expected.bytes()) == 0) return true;
  if (!is_float(expected.type())) return false;
  double largest = 0;
  double worst = 0;
  for (std::int64_t offset = 0; offset < expected.shape().count(); ++offset) {
    const double x = element(expected, offset);
    const double y = element(actual, offset);
    if (std::isfinite(x) && std::isfinite(y)) {
      largest = std::max(largest, std::abs(x));
      worst = std::max(worst, std::abs(x - y));
    } else if (x != y && !(std::isnan(x) && std::isnan(y))) {
      return false;
    }
  }
  return worst <= tolerance(expected.type()) * largest;
}

Bench::Bench(const Program& program, std::span<const ConstView> inputs,
             const CompileOptions& options, int threads)
    : program_(program),
      options_(options),
      context_(threads > 0 ? Context(threads) : Context()),
      untuned_([&] {
        const ir::Vals parameters = driver::select_function(program, options.entry).parameters;
        if (inputs.size() != parameters.size()) {
          throw Error(Error::Kind::argument,
                      fmt::format("{}: needs {} inputs, but got {}", options.entry,
                                  parameters.size(), inputs.size()));
        }
        for (std::size_t k = 0; k < inputs.size(); ++k) {
          if (std::ranges::count(options.weights, parameters[k]->name) > 0) {
            weights_.push_back({parameters[k]->name, inputs[k]});
          } else {
            inputs_.push_back(inputs[k]);
          }
        }
        return compile(options.schedule);
      }()),
      expected_(untuned_(inputs_, context_)),
      outputs_(untuned_(inputs_, context_)) {
  time(untuned_);
  calls_in_round_ = static_cast<std::int64_t>(kRoundSeconds / std::max(time(untuned_), 1e-8)) + 1;
}

CompiledFunction Bench::compile(const Schedule& schedule) {
  CompileOptions options = options_;
  options.schedule = schedule;
  const Module module = kiln::compile(program_, options);
  const runtime::Device* const device = runtime::device_of(module);
  if (device && device->checks_accesses())
    throw Error(Error::Kind::argument, "a simulated GPU cannot be tuned: its speed says nothing");
  is_on_gpu_ = device != nullptr;
  return module.bind(weights_, context_).function(options.entry);
}

bool Bench::has_same_results(const CompiledFunction& function) {
  return std::ranges::equal(expected_, function(inputs_, context_), is_close);
}

double Bench::time(const CompiledFunction& function) {
  std::vector<ConstView> inputs = inputs_;
  std::vector<View> outputs;
  std::vector<std::pair<const OwnedTensor*, ConstView>> updated;
  for (const OwnedTensor& output : outputs_) {
    if (const auto alias = function.signature().outputs[outputs.size()].alias) {
      updated.emplace_back(&output, inputs[*alias]);
      inputs[*alias] = output.view();
    }
    outputs.push_back(output.view());
  }
  // An input that a call updates starts afresh each time, or an index in it might run away.
  const std::int64_t together = updated.empty() && !is_on_gpu_ ? calls_in_round_ : 1;
  double seconds = 0;
  for (std::int64_t done = 0; done < calls_in_round_; done += together) {
    for (const auto& [copy, original] : updated)
      std::memcpy(copy->data(), original.data(), copy->bytes());
    if (is_on_gpu_) {
      // The copies to and from the GPU do not count.
      Profile profile;
      function(inputs, outputs, context_, profile);
      for (const Profile::Kernel& kernel : profile.kernels) seconds += kernel.seconds;
      return seconds;
    }
    const auto start = std::chrono::steady_clock::now();
    for (std::int64_t call = 0; call < together; ++call) function(inputs, outputs, context_);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    seconds += elapsed.count();
    if (!updated.empty() && done >= kMostRestores) return seconds / static_cast<double>(done + 1);
  }
  return seconds / static_cast<double>(calls_in_round_);
}

Bench::Race Bench::race(const CompiledFunction& first, const CompiledFunction& second, int rounds) {
  std::vector<double> times;
  std::vector<double> ratios;
  for (int round = 0; round < rounds; ++round) {
    // Whichever runs later may find the caches warmer, so they take turns.
    const double early = time(round % 2 == 0 ? first : second);
    const double late = time(round % 2 == 0 ? second : first);
    times.push_back(round % 2 == 0 ? early : late);
    ratios.push_back(round % 2 == 0 ? late / early : early / late);
  }
  return {median(times), median(ratios)};
}

}  // namespace kiln::tuning
