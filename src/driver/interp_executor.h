// The target "interp": calls that go to the reference interpreter.
#pragma once

#include <memory>

#include "ir/ir.h"
#include "runtime/executor.h"

namespace kiln::driver {

std::unique_ptr<const runtime::Executor> make_interp_executor(ir::Function function);

}  // namespace kiln::driver
