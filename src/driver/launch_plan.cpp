#include "driver/launch_plan.h"

#include <fmt/core.h>

#include "driver/plan_writer.h"
#include "ir/places.h"
#include "ir/threads.h"
#include "passes/kernel/plan_memory.h"

namespace kiln::driver {
namespace {

using ir::Expr;
using ir::Val;

class Planner : public PlanWriter {
 public:
  using PlanWriter::PlanWriter;

  void add_steps(Constants& constants) {
    for (std::size_t output = 0; output < plan_.outputs.size(); ++output) {
      const Val result = function_.body.yields[output];
      if (result == ir::aliased_parameter(function_, output)) continue;
      if (!result->is(ir::Opcode::alloc) ||
          !values_.emplace(result, plan_.outputs[output].address).second) {
        fail(fmt::format("result {} is not a buffer of its own", output));
      }
    }
    for (const Expr& bytes : passes::slot_sizes(function_.body))
      plan_.slots.push_back({new_register(), compute(bytes)});
    for (const ir::Op* op : function_.body.ops) add_step(*op, constants);
  }

 private:
  void add_step(const ir::Op& op, Constants& constants) {
    switch (op.code) {
      case ir::Opcode::dense:
        plan_.constants.push_back({values_[op.result()] = new_register(), constants.keep(op.data)});
        break;
      case ir::Opcode::alloc:
        if (op.slot >= 0) values_.emplace(op.result(), plan_.slots[op.slot].address);
        break;
      case ir::Opcode::kernel: plan_.steps.emplace_back(make_launch(op)); break;
      case ir::Opcode::assertion: plan_.steps.emplace_back(make_assertion(op)); break;
      default: fail(fmt::format("'{}' is outside any kernel", ir::name_of(op.code)));
    }
  }

  runtime::Assertion make_assertion(const ir::Op& op) {
    runtime::Assertion assertion{register_of(op.operands[0]), op.text, op.location.source()};
    if (!op.indices.empty())
      assertion.index = {register_of(op.operands[1]), compute(op.indices[0])};
    return assertion;
  }

  runtime::TensorMap make_map(const ir::BulkCopy& view) {
    runtime::TensorMap map{register_of(view.from), compute(view.from_offset),
                           size_of(view.from->element())};
    for (std::size_t d = 0; d < view.box.size(); ++d)
      map.axes.push_back({compute(view.sizes[d]), compute(view.strides[d]), view.box[d]});
    return map;
  }

  runtime::Launch make_launch(const ir::Op& kernel) {
    runtime::Launch launch{.kernel = kernels_++, .description = kernel.text};
    for (const Val captured : ir::captures(kernel))
      launch.arguments.push_back(register_of(captured));
    launch.tasks = compute(ir::extents(kernel.loops)[0]);
    if (kernel.loops.size() > 1) {
      launch.threads = ir::launched_threads(kernel);
      launch.is_persistent = !kernel.body().args.empty();
    }
    for (const ir::BulkCopy& view : ir::views_of(kernel))
      launch.tensor_maps.push_back(make_map(view));
    Expr scratch_bytes = ir::signal_bytes(kernel);
    for (const Expr& bytes : passes::slot_sizes(kernel.body()))
      scratch_bytes = scratch_bytes + bytes;
    launch.scratch_bytes = compute(scratch_bytes);
    const auto estimate = [&](std::size_t which) {
      return compute(which < kernel.indices.size() ? kernel.indices[which] : Expr());
    };
    launch.instructions = estimate(0);
    launch.bytes = estimate(1);
    launch.flops = estimate(2);
    return launch;
  }

  int kernels_ = 0;
};

}  // namespace

runtime::Plan plan_signature(const ir::Function& function) { return PlanWriter(function).finish(); }

runtime::Plan plan_launches(const ir::Function& function, Constants& constants) {
  Planner planner(function);
  planner.add_steps(constants);
  return planner.finish();
}

runtime::Plan plan_launches(const ir::Function& function) {
  Constants constants;
  return plan_launches(function, constants);
}

}  // namespace kiln::driver
