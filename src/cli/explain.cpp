#include "cli/explain.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>

#include "driver/pipeline.h"
#include "gpu/compiler.h"
#include "ir/combiner.h"
#include "ir/print.h"

namespace kiln::cli {
namespace {

using namespace ir;

// Each pass builds new ops, but keeps this much of them. A strict sum becomes a fold.
using Identity = std::tuple<int, int, std::string, Opcode>;

Identity identity_of(const Op& op) {
  if (is_map(op)) return {op.location.line, op.location.column, op.result()->name, Opcode::generic};
  const Opcode kind = op.code == Opcode::reduce ? merging(op.combiners[0]) : op.code;
  const bool may_be_fold = kind == Opcode::add || kind == Opcode::mul;
  return {op.location.line, op.location.column, "", may_be_fold ? Opcode::fold : kind};
}

std::string kind_of(const Op& op) {
  if (op.code != Opcode::reduce) return std::string(name_of(op.code));
  return fmt::format("{} {}", op.is_partial ? "partial" : "reduce", name_of(op.combiners[0]));
}

std::string name_of_value(Val value) { return value->name.empty() ? "" : '%' + value->name; }

std::string label(const Op& op) {
  const std::string name = name_of_value(op.result());
  return fmt::format("{} (line {})", name.empty() ? kind_of(op) : name, op.location.line);
}

std::vector<const Op*> ops_of(const Function& function, Opcode code) {
  std::vector<const Op*> ops = function.body.ops;
  std::erase_if(ops, [&](const Op* op) { return op->code != code; });
  return ops;
}

class Explainer {
 public:
  Explanation run(const Function& function, passes::Options options) && {
    driver::require_form(function, driver::pipeline()[0].takes, driver::pipeline()[0].name);
    options.remark = [&](const passes::Remark& remark) {
      remarks_[identity_of(remark.op)].insert(
          fmt::format("{} {}{}: {}", label(remark.op), remark.outcome,
                      remark.other ? ' ' + label(*remark.other) : "", remark.reason));
    };
    result_.function = function.name;
    result_.stages.emplace_back("source", function);
    Function grouped = function;
    const Function lowered =
        driver::run_passes(driver::pipeline(options.target), function, options,
                           [&](const driver::Pass& pass, const Function& after) {
                             result_.stages.emplace_back(pass.name, after);
                             if (pass.leaves == Level::graph) grouped = after;
                           });
    const std::vector<const Op*> kernels = ops_of(lowered, Opcode::kernel);
    const std::vector<const Op*> groups = match(ops_of(grouped, Opcode::group), kernels);
    for (int k = 0; k < std::ssize(kernels); ++k) {
      for (const Op* member : members_of(*groups[k])) homes_[identity_of(*member)].insert(k);
    }
    add_nodes(function);
    for (int k = 0; k < std::ssize(kernels); ++k) add_kernel(k, *kernels[k], *groups[k]);
    return std::move(result_);
  }

 private:
  // The group of each kernel. They come in one order, and a kernel has its group's location.
  static std::vector<const Op*> match(const std::vector<const Op*>& groups,
                                      const std::vector<const Op*>& kernels) {
    if (groups.size() == kernels.size()) return groups;
    std::vector<const Op*> matched;
    auto group = groups.begin();
    for (const Op* kernel : kernels) {
      const auto found = std::find_if(group, groups.end(), [&](const Op* other) {
        return other->location.line == kernel->location.line &&
               other->location.column == kernel->location.column;
      });
      if (found != groups.end()) group = found;
      matched.push_back(*group);
    }
    return matched;
  }

  void add_nodes(const Function& function) {
    auto& nodes = result_.nodes;
    const std::set<Val> returned(function.body.yields.begin(), function.body.yields.end());
    std::unordered_map<Val, int> node_of;
    for (const Val parameter : function.parameters) {
      node_of[parameter] = static_cast<int>(nodes.size());
      nodes.push_back({name_of_value(parameter), "input", print(parameter->type)});
    }
    for (const Op* op : function.body.ops) {
      // Fills are mostly initial values, which would only crowd the graph.
      if (op->results.empty() || (op->code == Opcode::fill && !returned.contains(op->result())))
        continue;
      Explanation::Node node{name_of_value(op->result()), kind_of(*op), print(op->result()->type),
                             fmt::format("line {}", op->location.line)};
      for (const Val used : captures(*op)) {
        if (node_of.contains(used)) node.operands.insert(node_of[used]);
      }
      if (is_loop_nest(*op)) {
        node.kernels = homes_[identity_of(*op)];
        node.is_inlined = node.kernels.empty();
      }
      for (const Val result : op->results) node_of[result] = static_cast<int>(nodes.size());
      nodes.push_back(std::move(node));
    }
    for (const Val result : function.body.yields) nodes[node_of[result]].is_result = true;

    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      for (const int operand : node->operands) {
        if (nodes[operand].is_inlined)
          nodes[operand].kernels.insert(node->kernels.begin(), node->kernels.end());
      }
    }
    for (const Explanation::Node& node : nodes) {
      for (const int kernel : node.kernels) {
        if (node.is_inlined)
          inlined_[kernel].push_back(
              fmt::format("{} ({})", node.name.empty() ? node.what : node.name, node.place));
      }
    }
  }

  void add_kernel(int number, const Op& kernel, const Op& group) {
    auto& facts = result_.kernels.emplace_back().facts;
    std::set<std::string> remarks;
    const Op& last = is_chain(group) ? *group.body().ops.back() : group;
    for (const Op* member : members_of(group)) {
      const std::string name = name_of_value(member->result());
      const bool escapes =
          std::ranges::find_first_of(member->results, last.body().yields) != member->results.end();
      facts.emplace_back("computes",
                         fmt::format("{}{} {} (line {}){}", name.empty() ? "" : name + " = ",
                                     kind_of(*member), print(member->result()->type),
                                     member->location.line, escapes ? ", written to memory" : ""));
      remarks.merge(remarks_[identity_of(*member)]);
    }
    if (!inlined_[number].empty())
      facts.emplace_back("inlined", fmt::to_string(fmt::join(inlined_[number], ", ")));
    facts.emplace_back("schedule", kernel.text);
    facts.emplace_back("tasks", print(kernel.loops[0]->end));
    if (kernel.text.find("(scalar)") != std::string::npos)
      facts.emplace_back("slow", "the loops marked (scalar) use no vector instructions");
    if (kernel.text.find(gpu::kSerialMark) != std::string::npos)
      facts.emplace_back("slow", "the loops marked (serial) run in order, one thread to a result");
    for (const std::string& remark : remarks) facts.emplace_back("declined", remark);
  }

  Explanation result_;
  std::map<Identity, std::set<std::string>> remarks_;
  std::map<Identity, std::set<int>> homes_;          // the kernels that an op is a member of
  std::map<int, std::vector<std::string>> inlined_;  // by kernel
};

}  // namespace

Explanation explain_function(const Function& function, passes::Options options) {
  return Explainer().run(function, std::move(options));
}

std::string format_text(const Explanation& explanation) {
  const std::size_t count = explanation.kernels.size();
  std::string text =
      fmt::format("{}: {} kernel{}\n", explanation.function, count, count == 1 ? "" : "s");
  for (std::size_t k = 0; k < count; ++k) {
    text += fmt::format("\nkernel {}\n", k);
    std::string_view last;
    for (const auto& [heading, fact] : explanation.kernels[k].facts) {
      text += fmt::format("  {:<10}{}\n", heading == last ? "" : heading, fact);
      last = heading;
    }
  }
  return text;
}

}  // namespace kiln::cli
