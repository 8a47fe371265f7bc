#include "cpu/batches.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <functional>
#include <system_error>
#include <thread>

#include "codegen/module.h"
#include "runtime/host.h"
#include "runtime/stack.h"

namespace kiln::cpu {
namespace {

constexpr std::int64_t kBatchOps = 300;  // several times what it costs LLVM to start

// Functions that hold only some kernels. There is at least one.
std::vector<ir::Function> split_kernels(std::span<const ir::Function> functions) {
  std::vector<ir::Function> parts(1);
  std::int64_t ops = 0;
  for (const ir::Function& function : functions) {
    for (const ir::Op* op : function.body.ops) {
      if (op->code != ir::Opcode::kernel) continue;
      if (ops >= kBatchOps) {
        parts.emplace_back();
        ops = 0;
      }
      parts.back().body.ops.push_back(op);
      ir::walk(op->body(), [&](const ir::Op&) { ++ops; });
    }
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
  const std::vector<ir::Function> parts = split_kernels(functions);
  std::vector<Batch> batches(parts.size());
  std::vector<std::exception_ptr> errors(parts.size());
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t k = next++; k < parts.size(); k = next++) {
      try {
        const std::span part(&parts[k], 1);
        batches[k] = {codegen::kernel_symbols(part), runtime::as_compiler([&] {
                        return generate(part, machine, Format::object);
                      })};
      } catch (...) {
        errors[k] = std::current_exception();
      }
    }
  };
  {
    const auto threads =
        parts.size() == 1 ? 1 : std::min<std::size_t>(parts.size(), runtime::usable_cpus());
    const std::vector<std::jthread> helpers = start_threads(threads - 1, work);
    work();
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
  return batches;
}

}  // namespace kiln::cpu
