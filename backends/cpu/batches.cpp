#include "cpu/batches.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <functional>
#include <system_error>
#include <thread>

#include "cpu/llvm_machine.h"
#include "runtime/host.h"
#include "runtime/stack.h"

namespace kiln::cpu {
namespace {

constexpr std::int64_t kBatchOps = 300;  // several times what it costs LLVM to start

std::vector<std::vector<NamedKernel>> split_kernels(std::span<const ir::Function> functions) {
  std::vector<std::vector<NamedKernel>> parts;
  std::int64_t ops = kBatchOps;
  for (const NamedKernel& kernel : name_kernels(functions)) {
    if (ops >= kBatchOps) {
      parts.emplace_back();
      ops = 0;
    }
    parts.back().push_back(kernel);
    ir::walk(kernel.op->body(), [&](const ir::Op&) { ++ops; });
  }
  return parts;
}

// As many of `count` as the system allows.
std::vector<std::jthread> start_threads(std::size_t count, const std::function<void()>& work) {
  std::vector<std::jthread> threads;
  try {
    while (threads.size() < count) threads.emplace_back(work);
  } catch (const std::system_error&) {
    return threads;
  }
  return threads;
}

}  // namespace

std::vector<Batch> generate_in_batches(std::span<const ir::Function> functions,
                                       const Machine& machine) {
  const std::vector<std::vector<NamedKernel>> parts = split_kernels(functions);
  std::vector<Batch> batches(parts.size());
  std::vector<std::exception_ptr> errors(parts.size());
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t k = next++; k < parts.size(); k = next++) {
      try {
        for (const NamedKernel& kernel : parts[k]) batches[k].symbols.push_back(kernel.symbol);
        batches[k].object = runtime::as_compiler(
            [&] { return generate_kernels(parts[k], machine, Format::object); });
      } catch (...) {
        errors[k] = std::current_exception();
      }
    }
  };
  {
    const auto threads =
        parts.size() <= 1 ? 1 : std::min<std::size_t>(parts.size(), runtime::usable_cpus());
    const std::vector<std::jthread> helpers = start_threads(threads - 1, work);
    work();
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
  return batches;
}

}  // namespace kiln::cpu
