#include "passes/tile/groups.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "analysis/updates.h"
#include "ir/schedule.h"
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
    ScheduledGroup schedule(group, prover_, options.target, choices);
    use({b, *this, schedule, choices, options, outputs, is_written,
         group.indices.empty() ? 1 : group.indices[0]});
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
      : GroupRewriter(builder, function, options, backend) {
    for (const auto& [result, parameter] : function.aliases)
      homes_[first_version(function.body.yields[result])] = parameter;
  }

 protected:
  virtual void visit(const Op& group, const Vals& buffers) {
    bool has_tiles = false;
    Choices choices(schedule_of(group));
    if (may_have_tiles(group)) {
      arrange(group, buffers, choices, /*is_written=*/true,
              [&](const GroupToLower& arranged) { has_tiles = write_tiles(arranged); });
    }
    if (has_tiles) return void(choices.finish());
    Op kept{.code = Opcode::group, .operands = buffers, .indices = {1}};
    copy_regions(group, kept);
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

  Val buffer_for(Val result, Val member_result) {
    if (const Op* scatter = scatter_behind(result)) return map(scatter->operands[0]);
    if (homes_.contains(result)) return homes_[result];
    return b.alloc(result->element(), result->type.shape, member_result->name);
  }

  Vals rewrite(const Op& op) override {
    if (op.code != Opcode::group) return copy(op);
    Vals buffers;
    for (const Val tensor : op.body().yields)
      buffers.push_back(buffer_for(op.results[buffers.size()], tensor));
    visit(op, buffers);
    return buffers;
  }

  std::unordered_map<Val, Val> homes_;  // parameters, by the result that is computed in them
};

class TileLowerer : public GroupRewriter {
 public:
  using GroupRewriter::GroupRewriter;

 private:
  Vals rewrite(const Op& op) override {
    if (op.code == Opcode::kernel) {
      backend.lower_tiles(b, *this, op, options);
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
  void visit(const Op& group, const Vals& buffers) override {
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
    arrange(group, buffers, choices, /*is_written=*/false, [&](const GroupToLower& arranged) {
      if (!write_tiles(arranged)) backend.lower_nests(arranged);
      if (is_observed) printed.comments = arranged.schedule.outline();
    });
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
