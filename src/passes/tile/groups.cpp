#include "passes/tile/groups.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "analysis/updates.h"
#include "ir/schedule.h"
#include "passes/tile/nesting.h"
#include "passes/tile/tile_writer.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;

class GroupRewriter : public Rewriter {
 public:
  GroupRewriter(Builder& builder, const Function& function, const Options& options,
                const Backend& backend)
      : Rewriter(builder),
        function(function),
        options(options),
        backend(backend),
        prover_(function) {}

 protected:
  Schedule schedule_of(const Op& group) const {
    const auto found = function.schedules.find(&group);
    return found == function.schedules.end() ? Schedule() : found->second;
  }

  // Runs `use` on the group, whose yields go to `buffers`.
  void arrange(const Op& group, const Vals& buffers, Choices& choices, bool is_written,
               const std::function<void(const GroupToLower&)>& use) {
    Buffers outputs;
    for (std::size_t k = 0; k < buffers.size(); ++k) outputs[group.body().yields[k]] = buffers[k];
    Surroundings around;
    for (std::size_t k = 0; group.indices.size() > 1 && k < buffers.size(); ++k)
      around.homes[group.body().yields[k]->def] = {origin_of(group, k), buffers[k]->type.shape};
    ScheduledGroup schedule(group, prover_, options.target, choices, std::move(around));
    use({b, *this, schedule, choices, options, outputs, is_written,
         group.indices.empty() ? 1 : group.indices[0]});
  }

  // Returns its outline.
  std::vector<std::string> arrange_chain(const Op& chain, const Vals& buffers, Choices& choices,
                                         bool is_written) {
    if (!backend.lower_chain)
      throw Error(Error::Kind::program, "this target runs no chains", chain.location.source());
    std::vector<std::string> outline;
    backend.lower_chain({b, *this, chain, prover_, choices, options, buffers, is_written, outline},
                        backend);
    return outline;
  }

  const Function& function;
  const Options& options;
  const Backend& backend;

 private:
  Prover prover_;
};

// A scatter writes into the buffer of its operand, and an aliased result into its parameter.
class GroupTiler : public GroupRewriter {
 public:
  GroupTiler(Builder& builder, const Function& function, const Options& options,
             const Backend& backend)
      : GroupRewriter(builder, function, options, backend),
        nesting_(find_nesting(function, options.target)) {
    for (const auto& [result, parameter] : function.aliases)
      homes_[first_version(function.body.yields[result])] = parameter;
  }

 protected:
  // `placed` is `group` as it reads and writes the tensors that lie inside others.
  virtual void visit(const Op& group, const Op& placed, const Vals& buffers) {
    bool has_tiles = false;
    Choices choices(schedule_of(group));
    if (may_have_tiles(group)) {
      arrange(placed, buffers, choices, /*is_written=*/true,
              [&](const GroupToLower& arranged) { has_tiles = write_tiles(arranged); });
    }
    if (has_tiles) return void(choices.finish());
    Op kept{.code = Opcode::group, .operands = buffers, .indices = placed.indices};
    if (kept.indices.empty()) kept.indices = {1};
    is_inside_ = true;
    copy_regions(placed, kept);
    is_inside_ = false;
    b.append(std::move(kept), {});
    b.schedule(schedule_of(group));
  }

  // False unless it is a contraction or an attention.
  bool write_tiles(const GroupToLower& group) {
    if (!group.schedule.attention && !group.schedule.contraction) return false;
    for (const Tiling& tiling : backend.choose_tilings(group)) {
      Op merge = (group.schedule.attention ? tile_attention : tile_contraction)(group, tiling);
      if (merge.regions.empty()) continue;
      Schedule made = group.choices.within(tiling.variant + "merge.", [&] {
        arrange(merge, merge.operands, group.choices, /*is_written=*/false, backend.lower_nests);
      });
      b.append(std::move(merge), {});
      b.schedule(std::move(made));
    }
    return true;
  }

 private:
  static bool may_have_tiles(const Op& group) {
    return std::ranges::any_of(group.body().ops, [](const Op* member) {
      return member->code == Opcode::attention ||
             (member->code == Opcode::reduce && member->body().yields[0]->is(Opcode::mul));
    });
  }

  Val buffer_for(Val result) {
    if (const Op* scatter = scatter_behind(result)) return map(scatter->operands[0]);
    if (const auto found = nesting_.places.find(result); found != nesting_.places.end())
      return buffer_for(found->second.whole);
    Val& buffer = homes_[result];
    if (!buffer)
      buffer = b.alloc(result->element(), result->type.shape, yield_behind(result)->name);
    return buffer;
  }

  Vals rewrite(const Op& op) override {
    if (op.code == Opcode::read && nesting_.places.contains(op.operands[0])) {
      Shape at = map(op.indices);
      for (std::size_t k = 0; k < at.size(); ++k)
        at[k] = at[k] + nesting_.places.at(op.operands[0]).origin[k];
      return {b.read(map(op.operands[0]), at, /*is_checked=*/false, op.panel_width)};
    }
    if (op.code != Opcode::group || is_inside_) return copy(op);
    Vals buffers;
    for (const Val result : op.results) buffers.push_back(buffer_for(result));
    if (nesting_.idle.contains(&op)) return buffers;
    const auto is_nested = [&](Val tensor) { return nesting_.places.contains(tensor); };
    const bool writes_inside = std::ranges::any_of(op.results, is_nested);
    if (!writes_inside && std::ranges::none_of(captures(op), is_nested)) {
      visit(op, op, buffers);
      return buffers;
    }
    Op placed{.code = Opcode::group, .indices = {1}, .location = op.location};
    for (const Val result : writes_inside ? op.results : Vals()) {
      std::ranges::copy(
          is_nested(result) ? nesting_.places.at(result).origin : Shape(result->type.rank()),
          std::back_inserter(placed.indices));
    }
    is_inside_ = true;
    copy_regions(op, placed);
    is_inside_ = false;
    visit(op, placed, buffers);
    return buffers;
  }

  const Nesting nesting_;
  std::unordered_map<Val, Val> homes_;  // buffers, by the result that is computed in them
  bool is_inside_ = false;              // a group that is being copied
};

class TileLowerer : public GroupRewriter {
 public:
  using GroupRewriter::GroupRewriter;

 private:
  Vals rewrite(const Op& op) override {
    if (op.code == Opcode::kernel) {
      backend.lower_tiles(b, *this, op, options);
    } else if (is_chain(op)) {
      Choices choices(schedule_of(op));
      arrange_chain(op, map(op.operands), choices, /*is_written=*/true);
      choices.finish();
    } else if (op.code == Opcode::group) {
      Choices choices(schedule_of(op));
      arrange(op, map(op.operands), choices, /*is_written=*/true, [&](const GroupToLower& group) {
        if (!group.schedule.attention && !group.schedule.contraction)
          return backend.lower_nests(group);
        throw Error(Error::Kind::program, "this group must be cut into tiles first, by 'tile'",
                    op.location.source());
      });
      choices.finish();
    } else {
      return copy(op);
    }
    return {};
  }
};

// A long formula of the back end's own tells a reader nothing.
Choice shortened(Choice choice, const Schedule& given) {
  constexpr std::size_t kLongestFormula = 40;
  const auto stated = std::ranges::find(given, choice.name, &Choice::name);
  for (std::size_t k = 0; k < choice.numbers.size(); ++k) {
    if ((stated == given.end() || stated->numbers[k] == kAuto) &&
        print(choice.numbers[k]).size() > kLongestFormula)
      choice.numbers[k] = kAuto;
  }
  return choice;
}

// What it builds is thrown away: choices need to know only which results share a buffer.
class Scheduler : public GroupTiler {
 public:
  using GroupTiler::GroupTiler;

  Function choose() {
    const Steering& steering = options.steering;
    for (const ScheduleFile::Entry& entry :
         steering.file ? std::span(steering.file->entries) : std::span<ScheduleFile::Entry>()) {
      if (entry.function == function.name) entries_[entry.fingerprint] = &entry;
    }
    inline_region(function.body);
    for (const auto& [name, entry] : entries_) {
      if (seen_.contains(name)) continue;
      throw Error(Error::Kind::argument,
                  fmt::format("this schedule is stale: '{}' has no such group. It was written for "
                              "another program, target, set of options or version of kiln",
                              function.name),
                  entry->location.source());
    }
    return std::move(scheduled_);
  }

 private:
  void visit(const Op& group, const Op& placed, const Vals& buffers) override {
    const Steering& steering = options.steering;
    const bool is_steered = !entries_.empty() || steering.propose || steering.observe;
    const std::string name =
        is_steered ? fingerprint(group, symbols_, options.target.chip ? "gpu" : "cpu") : "";
    Schedule given = schedule_of(group);
    if (const auto entry = entries_.find(name); entry != entries_.end())
      given = with_symbols(entry->second->schedule, symbols_);
    Choices::Propose propose;
    if (steering.propose) propose = std::bind_front(steering.propose, name);

    const bool is_observed = seen_.insert(name).second && steering.observe;
    PrintedSchedule printed{function.name, name};
    Choices choices(given, std::move(propose));
    if (is_chain(group)) {
      printed.comments = arrange_chain(placed, buffers, choices, /*is_written=*/false);
    } else {
      arrange(placed, buffers, choices, /*is_written=*/false, [&](const GroupToLower& arranged) {
        if (!write_tiles(arranged)) backend.lower_nests(arranged);
        if (is_observed) printed.comments = arranged.schedule.outline();
      });
    }
    const Schedule& made = scheduled_.schedules[&group] = choices.finish();
    if (!is_observed) return;
    for (const Choice& choice : made)
      printed.choices.push_back(print(shortened(choice, given), symbols_));
    steering.observe(group, std::move(printed));
  }

  Function scheduled_ = function;
  SymbolNames symbols_{function};
  std::map<std::string, const ScheduleFile::Entry*> entries_;
  std::set<std::string> seen_;
};

}  // namespace

Function choose_schedules(const Function& function, const Options& options,
                          const Backend& backend) {
  Builder builder(function);
  return Scheduler(builder, function, options, backend).choose();
}

Function tile_groups(const Function& function, const Options& options, const Backend& backend) {
  Builder builder(function);
  return GroupTiler(builder, function, options, backend).run(function);
}

Function lower_tiles(const Function& function, const Options& options, const Backend& backend) {
  Builder builder(function);
  return TileLowerer(builder, function, options, backend).run(function);
}

}  // namespace kiln::passes
