// Tries one small edit at a time, and keeps it if the same stage still fails. An edit need not keep
// the program's meaning, since each candidate is its own reference.
#include "check/shrink.h"

#include <algorithm>
#include <unordered_set>

#include "ir/indexing.h"
#include "ir/rewriter.h"

namespace kiln::checking {
namespace {

using namespace ir;

// What the whole search may interpret at each stage. Compiling an op costs as much as many steps.
constexpr double kSearchWork = 4e7;
constexpr double kWorkPerOp = 1e4;

// Computes `results` alone, with no assertion.
Function returning(const Function& function, const Vals& results) {
  Function cut = function;
  std::erase_if(cut.body.ops, [](const Op* op) { return op->code == Opcode::assertion; });
  cut.body.yields = results;
  cut.aliases.clear();
  for (const auto& [result, parameter] : function.aliases) {
    const auto kept = std::ranges::find(results, function.body.yields[result]);
    if (kept != results.end())
      cut.aliases.push_back({static_cast<int>(kept - results.begin()), parameter});
  }
  Builder builder(cut);
  return Rewriter(builder).run(cut);
}

class Shrinker {
 public:
  Shrinker(Compiler compiler, Case failing, std::size_t stage)
      : compiler_(std::move(compiler)), best_(std::move(failing)), stage_(stage) {
    if (stage > compiler_.passes.size()) return;
    compiler_.passes = compiler_.passes.first(stage);
    compiler_.backend.load = {};
  }

  Case run() && {
    const bool can_edit = has_plain_nests(function());
    // Indices would not fit a smaller tensor.
    adopt([&] { return Case{{without_index_checks(function())}, best_.arguments}; });
    if (can_edit) keep_one_result();
    shrink_sizes();
    if (can_edit) {
      return_earlier_tensor();
      while (pass_tensor_as_argument()) {
      }
      drop_unused_parameters();
      shrink_sizes();
    }
    return std::move(best_);
  }

 private:
  const Function& function() const { return best_.program.function; }

  bool adopt(const std::function<std::optional<Case>()>& edit) {
    if (work_left_ <= 0) return false;
    try {
      std::optional<Case> candidate = edit();
      if (!candidate) return false;
      const Function& edited = candidate->program.function;
      verify(edited, level_of(edited));
      candidate->program.sizes = interp::bind_symbols(edited, candidate->arguments);
      work_left_ -= work_of(edited, candidate->program.sizes) +
                    kWorkPerOp * static_cast<double>(edited.body.ops.size() + 1);
      const Reference reference(edited, candidate->arguments, compiler_.backend.options.strict_fp);
      const auto failure = Stages(compiler_, edited).compare(candidate->arguments, reference);
      if (!failure || failure->stage != stage_) return false;
      best_ = std::move(*candidate);
      return true;
    } catch (const Error&) {
      return false;  // the edit broke the program
    }
  }

  bool adopt_result(Val result) {
    return adopt([&] { return Case{{returning(function(), {result})}, best_.arguments}; });
  }

  void keep_one_result() {
    for (const Val result : Vals(function().body.yields)) {
      if (adopt_result(result)) return;
    }
  }

  Vals computed_tensors() const {
    Vals tensors;
    for (const Op* op : function().body.ops) {
      if (is_loop_nest(*op)) tensors.insert(tensors.end(), op->results.begin(), op->results.end());
    }
    return tensors;
  }

  // The fault is mostly in every tensor from some point on, so that point is found by bisection.
  void return_earlier_tensor() {
    const Case whole = best_;
    const Vals tensors = computed_tensors();
    const auto fails = [&](std::size_t k) {
      return adopt(
          [&] { return Case{{returning(whole.program.function, {tensors[k]})}, whole.arguments}; });
    };
    for (std::size_t low = 0, high = tensors.size(); low < high;) {
      const std::size_t middle = (low + high) / 2;
      fails(middle) ? void(high = middle) : void(low = middle + 1);
    }
  }

  // Replaces the latest op that can go, and so all that only it uses, by its values.
  bool pass_tensor_as_argument() {
    const Vals tensors = computed_tensors();
    return std::any_of(tensors.rbegin(), tensors.rend(), [&](Val tensor) {
      return tensor->def->results.size() == 1 &&
             std::ranges::count(function().body.yields, tensor) == 0 && adopt([&] {
               Function cut = function();
               std::erase(cut.body.ops, tensor->def);
               Builder builder(cut);
               Rewriter rewriter(builder);
               rewriter.bind(
                   tensor, builder.parameter(tensor->name, tensor->element(), tensor->type.shape));
               Case candidate{{rewriter.run(cut)}, best_.arguments};
               candidate.arguments.push_back(
                   interp::interpret(returning(function(), {tensor}), best_.arguments)[0]);
               return candidate;
             });
    });
  }

  // The verifier refuses to lose one that sets a symbol that is still needed.
  void drop_unused_parameters() {
    const std::unordered_set<Val> used = used_values(function());
    for (auto position = std::ssize(function().parameters); position-- > 0;) {
      if (used.contains(function().parameters[position])) continue;
      adopt([&] {
        Case candidate = best_;
        Function& edited = candidate.program.function;
        edited.parameters.erase(edited.parameters.begin() + position);
        candidate.arguments.erase(candidate.arguments.begin() + position);
        const Vals symbols = symbols_of(edited);
        std::erase_if(edited.requirements, [&](const Requirement& requirement) {
          bool is_orphan = false;
          for (const Expr* side : {&requirement.lhs, &requirement.rhs})
            side->for_each_value(
                [&](Val symbol) { is_orphan |= std::ranges::count(symbols, symbol) == 0; });
          return is_orphan;
        });
        return candidate;
      });
    }
  }

  bool adopt_size(std::int64_t from, std::int64_t to) {
    return adopt([&]() -> std::optional<Case> {
      const std::optional<Sized> resized = resize(best_.program, from, to);
      if (!resized) return std::nullopt;
      return Case{*resized, crop(*resized, best_.arguments)};
    });
  }

  void shrink_sizes() {
    for (std::int64_t size : sizes_in(best_.program)) {
      const auto lower = [&](std::int64_t to) {
        if (to >= size || to < 1 || !adopt_size(size, to)) return false;
        size = to;
        return true;
      };
      while (lower(1) || lower(2) || lower(halved(size)) || lower(size - size / 4) ||
             (size < 64 && lower(size - 1))) {
      }
    }
  }

  Compiler compiler_;
  Case best_;
  std::size_t stage_;
  double work_left_ = kSearchWork;
};

}  // namespace

Case shrink(Compiler compiler, Case failing, std::size_t stage) {
  return Shrinker(std::move(compiler), std::move(failing), stage).run();
}

}  // namespace kiln::checking
