#include "driver/pipeline.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

namespace kiln::driver {
namespace {

using ir::Level;

// clang-format off
constexpr Pass kPipeline[] = {
    // name              function                  level it leaves
    {"unify-sizes",      passes::unify_sizes,      Level::graph},
    {"set-accumulators", passes::set_accumulators, Level::graph},
    {"simplify",         passes::simplify,         Level::graph},
    {"inline",           passes::inline_producers, Level::graph},
    {"relax-arithmetic", passes::relax_arithmetic, Level::graph},
    {"split-reduction",  passes::split_reduction,  Level::graph},
    {"fuse",             passes::fuse,             Level::graph},
    {"keep-rows",        passes::keep_rows,        Level::graph},
    {"tile",             passes::tile,             Level::kernel},
    {"expand-math",      passes::expand_math,      Level::kernel},
    {"vectorize",        passes::vectorize,        Level::kernel},
    {"plan-memory",      passes::plan_memory,      Level::kernel},
};
// clang-format on

}  // namespace

std::span<const Pass> pipeline() { return kPipeline; }

const Pass& find_pass(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Pass& pass : kPipeline) {
    if (pass.name == name) return pass;
    names.push_back(pass.name);
  }
  throw Error(Error::Kind::argument, fmt::format("there is no pass '{}'; the passes are: {}", name,
                                                 fmt::join(names, ", ")));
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
