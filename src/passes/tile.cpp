// Turns each group into a kernel: loops over buffers, one tile of the shared dimensions per task.
//
//   group { %max = reduce maximum (i < M; j < N) ...   %y = generic (i < M, j < N) ... }
// becomes
//   %y = alloc f32[M, N]
//   kernel (i < M) {
//     %max = alloc f32[1]
//     store %max[0], lanes maximum (j < N) { load %x[N * i + j] }
//     lanes (j < N) { store %y[N * i + j], load %x[N * i + j] - load %max[0] }
//   }
//
// A result that stays in the group takes one tile of scratch memory, or none if it is used only in
// the loop that computes it. Reads that cannot be proved to be in range get a guard. A contraction
// becomes register blocks, in one kernel for few rows and another for many if the call decides. So
// does an attention, whose blocks run in the loop of an online softmax.
// A scatter writes into the buffer of its operand, and an aliased result into its parameter.
#include "passes/tile.h"

#include "passes/attention_writer.h"
#include "passes/contraction_writer.h"
#include "passes/passes.h"
#include "passes/updates.h"

namespace kiln::passes {
namespace {

using namespace ir;

class Tiler : public Rewriter {
 public:
  Tiler(Builder& builder, const Function& function, const Options& options,
        const std::function<void(const GroupToWrite&)>& write)
      : Rewriter(builder), prover_(function), options_(options), write_(write) {
    for (const auto& [result, parameter] : function.aliases)
      homes_[first_version(function.body.yields[result])] = parameter;
  }

 private:
  Val buffer_for(Val result, Val member_result) {
    if (const Op* scatter = scatter_behind(result)) return map(scatter->operands[0]);
    if (homes_.contains(result)) return homes_[result];
    return b.alloc(result->element(), result->type.shape, member_result->name);
  }

  Vals rewrite(const Op& op) override {
    if (op.code != Opcode::group) return copy(op);
    Vals results;
    KernelWriter::Buffers outputs;
    for (const Val tensor : op.body().yields) {
      outputs[tensor] = results.emplace_back(buffer_for(op.results[results.size()], tensor));
    }
    const Schedule schedule(op, prover_, options_.target);
    write_({b, *this, schedule, std::move(outputs)});
    return results;
  }

  std::unordered_map<Val, Val> homes_;  // parameters, by the result that is computed in them
  Prover prover_;
  const Options& options_;
  const std::function<void(const GroupToWrite&)>& write_;
};

}  // namespace

Function write_groups(const Function& function, const Options& options,
                      const std::function<void(const GroupToWrite&)>& write) {
  Builder builder(function);
  return Tiler(builder, function, options, write).run(function);
}

Function tile(const Function& function, const Options& options) {
  return write_groups(function, options, [&](const GroupToWrite& group) {
    const auto& [b, outer, schedule, outputs] = group;
    if (schedule.attention) return write_attention({b, outer, schedule, outputs, options.target});
    if (!schedule.contraction) {
      return KernelWriter(b, outer, schedule, outputs, options.target)
          .write(schedule.tile, 1, schedule.describe());
    }
    for (const Blocking& blocking : choose_blockings(schedule, options)) {
      ContractionWriter(b, outer, schedule, outputs, options.target, blocking).write();
    }
  });
}

}  // namespace kiln::passes
