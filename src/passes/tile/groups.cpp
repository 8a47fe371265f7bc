#include "passes/tile/groups.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "analysis/updates.h"
#include "ir/schedule.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;

// A scatter writes into the buffer of its operand, and an aliased result into its parameter.
class GroupLowerer : public Rewriter {
 public:
  GroupLowerer(Builder& builder, const Function& function, const Options& options, LowerGroup lower)
      : Rewriter(builder), function(function), options(options), prover_(function), lower_(lower) {
    for (const auto& [result, parameter] : function.aliases)
      homes_[first_version(function.body.yields[result])] = parameter;
  }

 protected:
  virtual void visit(const Op& group, const Buffers& outputs) {
    lower(group, outputs, Choices(schedule_of(group)), /*is_written=*/true);
  }

  Schedule schedule_of(const Op& group) const {
    const auto found = function.schedules.find(&group);
    return found == function.schedules.end() ? Schedule() : found->second;
  }

  Schedule lower(const Op& group, const Buffers& outputs, Choices choices, bool is_written,
                 std::vector<std::string>* outline = nullptr) {
    ScheduledGroup schedule(group, prover_, options.target, choices);
    lower_({b, *this, schedule, choices, options, outputs, is_written});
    if (outline) *outline = schedule.outline();
    return choices.finish();
  }

  const Function& function;
  const Options& options;

 private:
  Val buffer_for(Val result, Val member_result) {
    if (const Op* scatter = scatter_behind(result)) return map(scatter->operands[0]);
    if (homes_.contains(result)) return homes_[result];
    return b.alloc(result->element(), result->type.shape, member_result->name);
  }

  Vals rewrite(const Op& op) override {
    if (op.code != Opcode::group) return copy(op);
    Vals results;
    Buffers outputs;
    for (const Val tensor : op.body().yields)
      outputs[tensor] = results.emplace_back(buffer_for(op.results[results.size()], tensor));
    visit(op, outputs);
    return results;
  }

  std::unordered_map<Val, Val> homes_;  // parameters, by the result that is computed in them
  Prover prover_;
  LowerGroup lower_;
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
class Scheduler : public GroupLowerer {
 public:
  using GroupLowerer::GroupLowerer;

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
  void visit(const Op& group, const Buffers& outputs) override {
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
    const Schedule& made = scheduled_.schedules[&group] =
        lower(group, outputs, Choices(given, std::move(propose)), /*is_written=*/false,
              is_observed ? &printed.comments : nullptr);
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

Function choose_schedules(const Function& function, const Options& options, LowerGroup lower) {
  Builder builder(function);
  return Scheduler(builder, function, options, lower).choose();
}

Function write_groups(const Function& function, const Options& options, LowerGroup lower) {
  Builder builder(function);
  return GroupLowerer(builder, function, options, lower).run(function);
}

}  // namespace kiln::passes
