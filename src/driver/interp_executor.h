// The target "interp": calls that go to the reference interpreter.
#pragma once

#include <memory>

#include "interp/interpreter.h"
#include "ir/ir.h"
#include "runtime/executor.h"

namespace kiln::driver {

std::vector<interp::Array> copy_arguments(std::span<const ConstView> inputs);

std::unique_ptr<const runtime::Executor> make_interp_executor(ir::Function function);

}  // namespace kiln::driver
