#include "driver/pipeline.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "ir/places.h"
#include "passes/sort/sort.h"

namespace kiln::driver {
namespace {

enum class Targets : std::uint8_t { all, cpus, gpus };

constexpr std::pair<Targets, Pass> kPasses[] = {
#define KILN_PASS(name, space, function, targets, takes, leaves, effect) \
  {Targets::targets, {name, space::function, Form::takes, ir::Level::leaves, Effect::effect}},
#include "passes/passes.def"
};

std::vector<Pass> passes_for(Targets kind) {
  std::vector<Pass> chosen;
  for (const auto& [targets, pass] : kPasses) {
    if (targets == kind || targets == Targets::all) chosen.push_back(pass);
  }
  return chosen;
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
  using enum Form;
  using ir::Opcode;
  if (has_flow(function)) return false;
  const auto& top = function.body.ops;
  const bool has_nests = std::ranges::any_of(top, [](auto* op) { return ir::is_loop_nest(*op); });
  const bool has_groups = std::ranges::count(top, Opcode::group, &ir::Op::code) > 0;
  const bool is_graph = ir::level_of(function) == ir::Level::graph;
  if (form == nests) return is_graph && !has_groups;
  if (form == groups && std::ranges::any_of(top, [](auto* op) { return ir::is_chain(*op); }))
    return false;
  if (form == groups || form == chains)
    return is_graph && !has_nests && has_own_results(function, Opcode::group);
  bool fits = !has_nests && has_own_results(function, Opcode::alloc);
  if (form == tiles) {
    return fits && std::ranges::all_of(top, [](const ir::Op* op) {
             return op->code == Opcode::group
                        ? !op->operands.empty()
                        : op->code != Opcode::kernel || !op->attributes.empty();
           });
  }
  fits &= !has_groups && ir::level_of(function) != ir::Level::tile;
  if (form == lanes || form == vectors) fits &= !ir::has_thread_code(function);
  ir::walk(function.body, [&](const ir::Op& op) {
    if (op.code == Opcode::kernel && form == threads) fits &= op.loops.size() == 2;
    fits &= form == lanes ? op.results.empty() || op.result()->type.lanes == 1
                          : op.code != Opcode::lanes;
    if (op.code == Opcode::alloc && form == planned)
      fits &= op.slot >= 0 || std::ranges::count(function.body.yields, op.result()) > 0;
  });
  return fits;
}

std::span<const Pass> pipeline(const Target& target) {
  static const auto& for_cpus = *new auto(passes_for(Targets::cpus));
  static const auto& for_gpus = *new auto(passes_for(Targets::gpus));
  return target.chip ? for_gpus : for_cpus;
}

std::span<const Pass> sort_pipeline() {
  static const std::array passes{
      Pass{"lower-sort", passes::lower_sort, Form::nests, ir::Level::kernel, Effect::exact},
      find_pass("expand-math"), find_pass("vectorize"), find_pass("plan-memory")};
  return passes;
}

const Pass& find_pass(std::string_view name, const Target& target) {
  std::vector<std::string_view> names;
  for (const Pass& pass : pipeline(target)) {
    if (pass.name == name) return pass;
    names.push_back(pass.name);
  }
  throw Error(Error::Kind::argument, fmt::format("there is no pass '{}'; the passes are: {}", name,
                                                 fmt::join(names, ", ")));
}

bool is_gpu_pass(std::string_view name) {
  return std::ranges::count(passes_for(Targets::gpus), name, &Pass::name) > 0;
}

void require_form(const ir::Function& function, Form form, std::string_view stage) {
  constexpr const char* kForms[] = {"tensor ops that are in no group",
                                    "groups, as 'fuse' leaves them",
                                    "groups, as 'fuse' or 'chain' leaves them",
                                    "tiles, as 'tile' leaves them",
                                    "kernels on scalars, as 'lower' leaves them",
                                    "kernels as 'vectorize' leaves them",
                                    "kernels as 'distribute' leaves them",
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
