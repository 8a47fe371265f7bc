#include "driver/pipeline.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "gpu/compiler.h"
#include "ir/places.h"

namespace kiln::driver {
namespace {

using ir::Level;
using enum Effect;
using enum Form;

// clang-format off
constexpr Pass kPipeline[] = {
    // name              function                  takes    leaves         effect
    {"unify-sizes",      passes::unify_sizes,      nests,   Level::graph,  exact},
    {"set-accumulators", passes::set_accumulators, nests,   Level::graph,  reordering},
    {"simplify",         passes::simplify,         nests,   Level::graph,  exact},
    {"untile",           passes::untile,           nests,   Level::graph,  exact},
    {"raise-attention",  passes::raise_attention,  nests,   Level::graph,  raising},
    {"inline",           passes::inline_producers, nests,   Level::graph,  exact},
    {"channels-last",    passes::channels_last,    nests,   Level::graph,  reordering},
    {"data-tile",        passes::data_tile,        nests,   Level::graph,  exact},
    {"relax-arithmetic", passes::relax_arithmetic, nests,   Level::graph,  reordering},
    {"split-reduction",  passes::split_reduction,  nests,   Level::graph,  reordering},
    {"fuse",             passes::fuse,             nests,   Level::graph,  exact},
    {"keep-rows",        passes::keep_rows,        groups,  Level::graph,  exact},
    {"place-updates",    passes::place_updates,    groups,  Level::graph,  exact},
    {"tile",             passes::tile,             groups,  Level::kernel, reordering},
    {"expand-math",      passes::expand_math,      lanes,   Level::kernel, reordering},
    {"vectorize",        passes::vectorize,        lanes,   Level::kernel, reordering},
    {"plan-memory",      passes::plan_memory,      vectors, Level::kernel, exact},
};
// clang-format on

// A GPU has no panels to pack, keeps rows in registers, and is given one thread's scalar code.
const std::vector<Pass>& gpu_pipeline() {
  static const std::vector<Pass> table = [] {
    std::vector<Pass> passes;
    for (const Pass& pass : kPipeline) {
      if (pass.name == "tile") {
        passes.push_back({"distribute", gpu::distribute, groups, Level::kernel, reordering});
      } else if (pass.name != "data-tile" && pass.name != "keep-rows" && pass.name != "vectorize") {
        passes.push_back(pass);
        if (pass.takes == lanes) passes.back().takes = vectors;
      }
    }
    return passes;
  }();
  return table;
}

// From fusion on, each result is a tensor of its own that a kernel writes, or is its alias.
bool has_own_results(const ir::Function& function, ir::Opcode maker) {
  const ir::Vals& results = function.body.yields;
  return std::ranges::all_of(results, [&](const ir::Val& result) {
    const ir::Val parameter = ir::aliased_parameter(function, &result - results.data());
    if (parameter && (result == parameter || maker == ir::Opcode::alloc))
      return result == parameter;
    return result->is(maker) && result->def->slot < 0 && std::ranges::count(results, result) == 1;
  });
}

}  // namespace

bool has_form(const ir::Function& function, Form form) {
  using ir::Opcode;
  const auto& top = function.body.ops;
  const bool has_nests = std::ranges::any_of(top, [](auto* op) { return ir::is_loop_nest(*op); });
  const bool has_groups = std::ranges::count(top, Opcode::group, &ir::Op::code) > 0;
  const bool is_graph = ir::level_of(function) == Level::graph;
  if (form == nests) return is_graph && !has_groups;
  if (form == groups) return is_graph && !has_nests && has_own_results(function, Opcode::group);
  bool fits = !has_nests && !has_groups && has_own_results(function, Opcode::alloc);
  ir::walk(function.body, [&](const ir::Op& op) {
    fits &= form == lanes ? op.results.empty() || op.result()->type.lanes == 1
                          : op.code != Opcode::lanes;
    if (op.code == Opcode::alloc && form == planned)
      fits &= op.slot >= 0 || std::ranges::count(function.body.yields, op.result()) > 0;
  });
  return fits;
}

std::span<const Pass> pipeline(const passes::Target& target) {
  return target.chip ? std::span(gpu_pipeline()) : std::span<const Pass>(kPipeline);
}

const Pass& find_pass(std::string_view name, const passes::Target& target) {
  std::vector<std::string_view> names;
  for (const Pass& pass : pipeline(target)) {
    if (pass.name == name) return pass;
    names.push_back(pass.name);
  }
  throw Error(Error::Kind::argument, fmt::format("there is no pass '{}'; the passes are: {}", name,
                                                 fmt::join(names, ", ")));
}

bool is_gpu_pass(std::string_view name) {
  return std::ranges::count(gpu_pipeline(), name, &Pass::name) > 0;
}

void require_form(const ir::Function& function, Form form, std::string_view stage) {
  constexpr const char* kForms[] = {
      "tensor ops that are in no group", "groups, as 'fuse' leaves them",
      "kernels on scalars, as 'tile' leaves them", "kernels as 'vectorize' leaves them",
      "kernels as 'plan-memory' leaves them"};
  ir::verify(function, ir::level_of(function));
  if (has_form(function, form)) return;
  throw Error(Error::Kind::program,
              fmt::format("'{}' cannot start at '{}', which takes {}", function.name, stage,
                          kForms[static_cast<int>(form)]),
              function.location.source());
}

ir::Function run_passes(std::span<const Pass> sequence, ir::Function function,
                        const passes::Options& options, const AfterPass& after_pass) {
  for (const Pass& pass : sequence) {
    function = pass.run(function, options);
    if (after_pass) after_pass(pass, function);
    try {
      ir::verify(function, pass.leaves);
    } catch (const Error& error) {
      throw Error(Error::Kind::internal, fmt::format("a bug in kiln: the pass '{}' broke '{}': {}",
                                                     pass.name, function.name, error.what()));
    }
  }
  return function;
}

}  // namespace kiln::driver
