// Chooses what to run, runs it through the stages, and writes the report.
#include "kiln/check.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "check/flow.h"
#include "check/random_inputs.h"
#include "check/shrink.h"
#include "driver/interp_executor.h"
#include "driver/schedule.h"
#include "ir/bounds.h"
#include "ir/indexing.h"
#include "ir/print.h"
#include "runtime/stack.h"

namespace kiln {
namespace checking {
namespace {

const char* name_of(driver::Effect effect) {
  switch (effect) {
    case driver::Effect::exact: return "exact";
    case driver::Effect::reordering: return "reordering";
    case driver::Effect::raising: return "raising";
    case driver::Effect::transforming: break;
  }
  return "transforming";
}

// Scalar ops in one run of the interpreter. A check makes about a dozen runs of each input.
constexpr double kGivenWork = 2e7;
constexpr double kRandomWork = 4e6;

std::string describe(std::span<const Array> arguments) {
  std::vector<std::string> types;
  for (const Array& array : arguments)
    types.push_back(fmt::format("{}[{}]", name_of(array.type), fmt::join(array.shape, ", ")));
  return fmt::format("({})", fmt::join(types, ", "));
}

class Checker {
 public:
  Checker(const Compiler& compiler, const CheckOptions& options)
      : compiler_(compiler), options_(options) {}

  CheckReport run_given(const ir::Function& function, std::vector<Array> arguments) {
    Sized program{function, interp::bind_symbols(function, arguments)};
    if (scale_down(program, kGivenWork)) arguments = crop(program, arguments);
    stages_.emplace(compiler_, program.function);
    const Reference reference(program.function, arguments, strict_fp());
    compare({program, std::move(arguments)}, reference);
    return finish(function);
  }

  CheckReport run_random(const ir::Function& function) {
    const Symbols fixed = named_sizes(function, options_.dims);
    std::vector<Trial> trials = plan_trials(function, fixed);
    Sized program{function, trials[0].sizes};
    if (scale_down(program, fixed.empty() ? kRandomWork : kGivenWork))
      trials = {{program.sizes, Values::whole}, {program.sizes, Values::real}};
    stages_.emplace(compiler_, program.function);
    std::uint64_t seed = 0;
    for (const Trial& trial : trials) {
      // A trial that only a requirement makes far larger than the first adds too little.
      if (seed++ > 0 && !options_.full_size && trial.sizes != trials[0].sizes &&
          work_of(program.function, trial.sizes) > 2 * kRandomWork)
        continue;
      run_trial(program.function, trial, seed);
      if (reproducer_) break;
    }
    return finish(function);
  }

 private:
  bool strict_fp() const { return compiler_.backend.options.strict_fp; }

  // Halves the largest size that can be, until the work fits.
  bool scale_down(Sized& program, double limit) {
    const double work = work_of(program.function, program.sizes);
    if (options_.full_size || compiler_.backend.options.steering.file || work <= limit)
      return false;
    const auto halve = [&](std::int64_t size) {
      const std::optional<Sized> smaller = resize(program, size, halved(size));
      if (smaller) program = *smaller;
      return smaller.has_value();
    };
    while (work_of(program.function, program.sizes) > limit &&
           std::ranges::any_of(sizes_in(program), halve))
      is_scaled_ = true;
    if (!is_scaled_) return false;
    // They may speak of the old sizes.
    program.function = ir::without_index_checks(program.function);
    std::erase_if(program.function.body.ops,
                  [](const ir::Op* op) { return op->code == ir::Opcode::assertion; });
    notes_ += fmt::format(
        "note: one run would interpret about {:.0e} ops, so this is a copy with smaller sizes. Its "
        "schedule may\n"
        "      differ, and its reads and assertions are not checked. --full-size checks the "
        "program itself.\n",
        work);
    return true;
  }

  // Integers that reach a subscript through arithmetic, or an assertion, may have to be smaller
  // than their axis suggests. A fault that remains when they are all zero is the program's own.
  void run_trial(const ir::Function& function, const Trial& trial, std::uint64_t seed) {
    std::vector<Array> last;
    std::optional<Reference> reference;
    for (const std::int64_t limit : {ir::kMaxDimension, std::int64_t{4}, std::int64_t{1}}) {
      std::vector<Array> arguments = random_arguments(function, trial, limit, seed);
      if (reference && std::ranges::equal(arguments, last, {}, &Array::data, &Array::data)) break;
      last = std::move(arguments);
      reference.emplace(function, last, strict_fp());
      if (reference->oracle && !reference->oracle->stray_read()) break;
    }
    // No index into an empty tensor is valid.
    const bool has_empty =
        std::ranges::any_of(trial.sizes, [](const auto& entry) { return entry.second == 0; });
    compare({{function, trial.sizes}, std::move(last)}, *reference, !has_empty);
  }

  void compare(Case tried, const Reference& reference, bool checks_reads = true) {
    const std::string inputs = describe(tried.arguments);
    if (std::ranges::count(inputs_, inputs) == 0) inputs_.push_back(inputs);
    ++runs_;
    if (const auto& oracle = reference.oracle) {
      has_results_ = true;
      elements_ += oracle->count();
      inconclusive_ += oracle->inconclusive();
      if (!not_finite_) not_finite_ = oracle->first_not_finite();
      if (const auto stray = oracle->stray_read(); stray && checks_reads && stray_.empty())
        stray_ =
            fmt::format("FAILED: a read is out of range, on inputs {}\n  {}\n", inputs, *stray);
    } else {
      assertion_ = reference.assertion;
    }
    if (const auto failure = stages_->compare(tried.arguments, reference))
      report(std::move(tried), *failure);
  }

  void report(Case failing, const Failure& failure) {
    bad_stage_ = failure.stage;
    const std::string name(stages_->all()[bad_stage_].name);
    verdict_ = fmt::format("FAILED: '{}' is the first wrong stage, on inputs {}\n{}", name,
                           describe(failing.arguments), stages_->describe(failure));

    Case small = shrink(compiler_, std::move(failing), failure.stage);
    const ir::Function& function = small.program.function;
    Stages again(compiler_, function);
    if (const auto same =
            again.compare(small.arguments, {function, small.arguments, strict_fp()})) {
      verdict_ += fmt::format("shrunk from {} ops to {}, on inputs {}\n{}",
                              stages_->all()[0].function.body.ops.size(), function.body.ops.size(),
                              describe(small.arguments), again.describe(*same));
    }
    const Stage& before = again.all()[std::max<std::size_t>(bad_stage_, 1) - 1];
    reproducer_ = {name, ir::print(function), ir::print(before.function)};
    for (const Array& array : small.arguments) {
      const OwnedTensor& input = reproducer_->inputs.emplace_back(array.type, array.shape);
      std::ranges::copy(array.data, input.data());
    }
  }

  std::string table() const {
    std::string text =
        fmt::format("{:<18}{:<13}{:>9}{:>15}\n", "stage", "effect", "changed", "largest error");
    for (std::size_t index = 0; index < stages_->all().size(); ++index) {
      const Stage& stage = stages_->all()[index];
      const char* effect = index == 0 ? "" : name_of(stage.effect);
      const char* outcome = index > bad_stage_    ? "not reached"
                            : index == bad_stage_ ? "WRONG"
                            : stage.is_put_off    ? "not run alone"
                                                  : "ok";
      text += index > bad_stage_ || stage.is_put_off
                  ? fmt::format("{:<18}{:<37}  {}\n", stage.name, effect, outcome)
                  : fmt::format("{:<18}{:<13}{:>9}{:>15.2g}  {}\n", stage.name, effect,
                                stage.changed, stage.largest_error, outcome);
    }
    return text;
  }

  CheckReport finish(const ir::Function& function) {
    if (!has_results_ && !reproducer_) throw Error(*assertion_);
    if (!stages_->skipped().empty())
      notes_ += fmt::format("note: the compiled code was not run: {}\n", stages_->skipped());
    if (assertion_)
      notes_ += fmt::format("note: some inputs fail an assertion: {}\n", assertion_->what());
    if (not_finite_) notes_ += fmt::format("note: {}\n", *not_finite_);
    const bool passed = !reproducer_ && stray_.empty();
    if (passed) {
      verdict_ = fmt::format("passed: {} elements in {} run{}; {} inconclusive\n", elements_, runs_,
                             runs_ == 1 ? "" : "s", inconclusive_);
    }
    return {passed,
            fmt::format("{} on inputs\n  {}\n\n{}\n{}{}{}", function.name,
                        fmt::join(inputs_, "\n  "), table(), notes_, stray_, verdict_),
            std::move(reproducer_)};
  }

  const Compiler& compiler_;
  const CheckOptions& options_;
  std::optional<Stages> stages_;
  bool is_scaled_ = false;

  std::vector<std::string> inputs_;
  int runs_ = 0;
  bool has_results_ = false;
  std::int64_t elements_ = 0;
  std::int64_t inconclusive_ = 0;
  std::optional<Error> assertion_;
  std::optional<std::string> not_finite_;
  std::size_t bad_stage_ = std::numeric_limits<std::size_t>::max();
  std::optional<Reproducer> reproducer_;
  std::string notes_;
  std::string stray_;
  std::string verdict_;
};

CheckReport check_entry(const Program& program, std::optional<std::vector<Array>> arguments,
                        const CheckOptions& options) {
  ir::Function function = driver::select_function(program, options.entry);
  driver::Backend backend = driver::find_backend(options.target, options.strict_fp);
  backend.options.steering = driver::steering_for(program, options.schedule);
  const Target& target = backend.options.target;
  Compiler compiler{driver::pipeline(target), backend};
  if (has_flow(function) && (options.from.empty() || options.from == compiler.passes[0].name))
    return check_flow(compiler, function, std::move(arguments), options);
  if (options.from == kCodegen) {
    driver::require_form(function, driver::Form::planned, kCodegen);
    driver::require_form(function, compiler.passes.back().takes, kCodegen);
    compiler.passes = {};
  } else {
    if (!options.from.empty())
      compiler.passes = compiler.passes.subspan(&driver::find_pass(options.from, target) -
                                                compiler.passes.data());
    driver::require_form(function, compiler.passes[0].takes, compiler.passes[0].name);
  }
  // Text from further down has had its indices checked.
  if (compiler.passes.size() < driver::pipeline(target).size())
    function = ir::without_index_checks(function);
  return check_with(compiler, function, std::move(arguments), options);
}

}  // namespace

CheckReport check_with(const Compiler& compiler, const ir::Function& function,
                       std::optional<std::vector<Array>> arguments,
                       const CheckOptions& options) try {
  Checker checker(compiler, options);
  return arguments ? checker.run_given(function, std::move(*arguments))
                   : checker.run_random(function);
} catch (const std::bad_alloc&) {
  throw Error(Error::Kind::resource, function.name + ": the check is out of memory");
}

}  // namespace checking

CheckReport check(const Program& program, ViewList<ConstView> inputs, const CheckOptions& options) {
  return runtime::as_compiler(
      [&] { return checking::check_entry(program, driver::copy_arguments(inputs), options); });
}

CheckReport check_randomly(const Program& program, const CheckOptions& options) {
  return runtime::as_compiler(
      [&] { return checking::check_entry(program, std::nullopt, options); });
}

}  // namespace kiln
