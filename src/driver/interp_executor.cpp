#include "driver/interp_executor.h"

#include <fmt/core.h>

#include <algorithm>
#include <new>

#include "interp/interpreter.h"
#include "runtime/stack.h"
#include "runtime/view.h"

namespace kiln::driver {
namespace {

class InterpExecutor final : public runtime::Executor {
 public:
  explicit InterpExecutor(ir::Function function) : function_(std::move(function)) {}

  void run(const runtime::Call& call) const override {
    const std::vector<interp::Array> results = interpret(call.inputs);
    for (std::size_t output = 0; output < results.size(); ++output) {
      const interp::Array& result = results[output];
      const View& view = call.outputs[output];
      if (Extents(result.shape) != view.shape()) {
        throw Error(
            Error::Kind::internal,
            fmt::format("a bug in kiln: result {} of '{}' is {}, but was planned as {}", output,
                        function_.name, runtime::describe(result.type, result.shape),
                        runtime::describe(view.type(), view.shape())));
      }
      std::ranges::copy(result.data, static_cast<std::byte*>(view.data()));
    }
  }

 private:
  std::vector<interp::Array> interpret(std::span<const ConstView> inputs) const try {
    return runtime::as_compiler(
        [&] { return interp::interpret(function_, copy_arguments(inputs)); });
  } catch (const std::bad_alloc&) {
    throw Error(Error::Kind::resource, function_.name + ": the interpreter is out of memory");
  }

  ir::Function function_;
};

}  // namespace

std::vector<interp::Array> copy_arguments(std::span<const ConstView> inputs) {
  std::vector<interp::Array> arguments;
  for (const ConstView& input : inputs) {
    const std::int64_t bytes = runtime::evaluate(runtime::Instruction::Code::multiply,
                                                 input.shape().count(), size_of(input.type()));
    if (bytes < 0 || (bytes > 0 && !input.data())) {
      throw Error(Error::Kind::argument,
                  fmt::format("input {} ({}) is null, or has an impossible size", arguments.size(),
                              runtime::describe(input.type(), input.shape())));
    }
    runtime::require_memory(bytes, "the interpreter's copy of an input");
    arguments.push_back({input.type(),
                         {input.shape().begin(), input.shape().end()},
                         std::vector<std::byte>(bytes)});
    runtime::copy_elements(input, arguments.back().data.data());
  }
  return arguments;
}

std::unique_ptr<const runtime::Executor> make_interp_executor(ir::Function function) {
  return std::make_unique<InterpExecutor>(std::move(function));
}

}  // namespace kiln::driver
