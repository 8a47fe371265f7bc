// Results are compared bit for bit, all NaNs being equal. A few passes may change bits, in some
// programs; they cut the pipeline into stretches, and the two ends of each stretch must agree.
// The oracle then bounds what those passes did together.
#include "fuzz/trial.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <optional>
#include <sstream>

#include "driver/emit.h"
#include "driver/launch_plan.h"
#include "driver/pipeline.h"
#include "driver/targets.h"
#include "fuzz/guarded.h"
#include "fuzz/random.h"
#include "fuzz/random_schedule.h"
#include "fuzz/round_trip.h"
#include "interp/oracle.h"
#include "ir/fold.h"
#include "ir/literal.h"
#include "ir/packing.h"
#include "ir/rewriter.h"
#include "ir/running_total.h"
#include "runtime/access.h"
#include "runtime/cpu_executor.h"

namespace kiln::fuzz {
namespace {

using interp::Array;
using Arrays = std::vector<Array>;

// ---- Comparing ----

struct Outcome {
  Arrays results;
  std::string failed_assertion;
};

Outcome outcome_of(const std::function<Arrays()>& run) {
  try {
    return {run(), {}};
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::assertion) throw;
    // Any one of the indices that are out of range may be reported.
    const std::string message = error.what();
    return {{}, message.find("an index is out") == std::string::npos ? message : "an index"};
  }
}

ir::Scalar element_of(const Array& array, std::size_t index) {
  ir::Scalar element{array.type};
  std::memcpy(&element.bits, &array.data[index * size_of(array.type)], size_of(array.type));
  return element;
}

std::optional<std::string> difference(const Outcome& expected, const Outcome& actual) {
  if (expected.failed_assertion != actual.failed_assertion) {
    return fmt::format("the failed assertion is '{}', not '{}'", actual.failed_assertion,
                       expected.failed_assertion);
  }
  for (std::size_t result = 0; result < expected.results.size(); ++result) {
    const Array& wanted = expected.results[result];
    const Array& found = actual.results.at(result);
    if (wanted.type != found.type || wanted.shape != found.shape)
      return fmt::format("result {} has another type", result);
    for (std::size_t index = 0; index < wanted.data.size() / size_of(wanted.type); ++index) {
      const ir::Scalar x = element_of(wanted, index);
      const ir::Scalar y = element_of(found, index);
      if (interp::is_same(x, y)) continue;
      return fmt::format("element {} of result {} is {} ({:#x}), not {} ({:#x})", index, result,
                         ir::print_number(y), y.bits, ir::print_number(x), x.bits);
    }
  }
  return std::nullopt;
}

// ---- Machine code ----

CompiledFunction load(const ir::Function& lowered, const cpu::Machine& machine) {
  const runtime::MappedCode code = cpu::load({&lowered, 1}, machine);
  runtime::Plan plan = driver::plan_launches(lowered);
  // However little work there is, every thread gets some.
  const auto huge = static_cast<runtime::Register>(plan.registers.size());
  plan.registers.push_back(std::int64_t{1} << 40);
  for (auto& step : plan.steps) {
    if (auto* launch = std::get_if<runtime::Launch>(&step)) launch->instructions = huge;
  }
  std::vector<runtime::Entry> entries;
  entries.push_back({std::move(plan), runtime::make_cpu_executor(code.kernels, code.owner)});
  return runtime::make_module(std::move(entries)).function(lowered.name);
}

Arrays call(const CompiledFunction& function, const Arrays& arguments, Guarded::Flush flush,
            Context& context) {
  std::deque<Guarded> memory;
  std::vector<ConstView> inputs;
  for (const Array& argument : arguments) {
    const auto bytes =
        memory.emplace_back(argument.data.size(), size_of(argument.type), flush).bytes();
    std::ranges::copy(argument.data, bytes.begin());
    inputs.emplace_back(bytes.data(), argument.type, argument.shape);
  }
  std::vector<View> outputs;
  std::vector<std::size_t> homes;
  for (const Extents& shape : function.result_shapes(inputs)) {
    const Signature::Parameter& tensor = function.signature().outputs[outputs.size()];
    const DType type = tensor.type;
    homes.push_back(tensor.alias.value_or(memory.size()));
    if (!tensor.alias) memory.emplace_back(shape.count() * size_of(type), size_of(type), flush);
    outputs.emplace_back(memory[homes.back()].bytes().data(), type, shape);
  }
  function(inputs, outputs, context);

  if (!std::ranges::all_of(memory, &Guarded::has_intact_margins))
    throw std::logic_error("the compiled code wrote outside a tensor");
  for (std::size_t input = 0; input < arguments.size(); ++input) {
    if (std::ranges::count(homes, input) == 0 &&
        !std::ranges::equal(memory[input].bytes(), arguments[input].data))
      throw std::logic_error(fmt::format("the compiled code changed input {}", input));
  }
  Arrays results;
  for (const View& output : outputs) {
    const auto bytes = memory[homes[results.size()]].bytes();
    results.push_back({output.type(),
                       {output.shape().begin(), output.shape().end()},
                       {bytes.begin(), bytes.end()}});
  }
  return results;
}

Outcome run_compiled(const ir::Function& lowered, const cpu::Machine& machine,
                     const Arrays& arguments, int threads) {
  static Context alone(1);
  Context together(threads);
  const CompiledFunction function = load(lowered, machine);
  const auto run = [&](Guarded::Flush flush, Context& context) {
    return outcome_of([&] { return call(function, arguments, flush, context); });
  };
  Outcome first = run(Guarded::Flush::end, alone);
  for (const Outcome& other :
       {run(Guarded::Flush::start, together), run(Guarded::Flush::neither, alone)}) {
    if (first.failed_assertion != other.failed_assertion ||
        !std::ranges::equal(first.results, other.results, {}, &Array::data, &Array::data)) {
      throw std::logic_error("the bits depend on the threads or the alignment: " +
                             difference(first, other).value_or("a NaN differs"));
    }
  }
  return first;
}

Outcome run_on_gpu(const ir::Function& lowered, const std::string& target,
                   const Arrays& arguments) {
  const CompiledFunction function = driver::find_backend(target, false).load(lowered);
  Context context(1);
  return outcome_of([&] { return call(function, arguments, Guarded::Flush::end, context); });
}

// ---- The pipeline ----

struct Stage {
  std::string_view name;
  ir::Function function;
  driver::Effect effect = driver::Effect::exact;
};

bool has_op(const ir::Function& function, bool (*is_wanted)(ir::Opcode)) {
  bool found = false;
  ir::walk(function.body, [&](const ir::Op& op) { found |= is_wanted(op.code); });
  return found;
}

bool has_running_total(const ir::Function& function) {
  bool found = false;
  ir::walk(function.body, [&](const ir::Op& op) {
    found |= op.code == ir::Opcode::scan && is_float(op.results[0]->element()) &&
             ir::as_running_total(op);
  });
  return found;
}

// As Winograd's method leaves them. Its sums are never exact.
bool has_float_transform(const ir::Function& function) {
  bool found = false;
  ir::walk(function.body, [&](const ir::Op& op) {
    found |= op.code == ir::Opcode::generic && !op.results.empty() &&
             op.result()->element() == f32 && ir::is_transform(op.result());
  });
  return found;
}

// Some of the passes that are not exact change bits only in certain programs.
bool may_change_bits(const Stage& before, const Stage& after, const Case& program, bool strict_fp,
                     bool is_transformed) {
  if (after.effect == driver::Effect::exact) return false;
  const std::string_view pass = after.name;
  const bool has_math = has_op(before.function, ir::is_approximate);
  const bool has_attention =
      has_op(program.function, [](ir::Opcode code) { return code == ir::Opcode::attention; });
  if (pass == "winograd" && !is_transformed) return false;
  const bool rounds_sums = !strict_fp && (!program.has_exact_sums || is_transformed);
  if (pass == "expand-math") return has_math;
  if (pass == "channels-last" || pass == "split-reduction") return rounds_sums;
  if (pass == "tile" || pass == "lower" || pass == "vectorize") return rounds_sums || has_attention;
  if (pass == "distribute") {
    return rounds_sums || has_attention || has_math ||
           (!strict_fp && has_running_total(before.function));
  }
  return ir::print(before.function) != ir::print(after.function);
}

class Trial {
 public:
  Trial(const Case& program, const Setting& setting, std::uint64_t seed)
      : program_(program),
        setting_(setting),
        has_weights_(seed % 3 == 0),
        seed_(seed),
        threads_(Random(seed).pick({2, 3, 3, 7, 64})),
        arguments_(make_arguments(program, seed)) {}

  void run() try {
    lower();
    for (const Stage& stage : stages_) {
      // One thread's code is long, and the later passes add no new kind of op to it.
      if (stage.name == "distribute" || !ir::has_thread_code(stage.function))
        check_round_trip(stage.function);
    }
    if (!setting_.gpu.empty() && !setting_.can_run) {
      driver::find_toolchain(setting_.gpu)->compile({&stages_.back().function, 1});
      return;
    }
    if (!setting_.gpu.empty()) let_gpu_interpret();
    check_results();
  } catch (const std::logic_error& error) {
    throw std::logic_error(error.what() + describe_schedules());
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::internal) throw;
    throw std::logic_error(error.what() + describe_schedules());
  }

 private:
  std::string describe_schedules() const {
    std::string text;
    for (const Stage& stage : stages_) {
      for (const auto& [group, schedule] : stage.function.schedules) {
        text += "\n  schedule:";
        for (const ir::Choice& choice : schedule) text += ' ' + ir::print(choice) + ';';
      }
    }
    return text;
  }

  // Interpreting every thread is slow, so the GPU speaks for all the passes that make their code.
  void let_gpu_interpret() {
    const Outcome outcome = run_on_gpu(stages_.back().function, setting_.gpu, arguments_);
    stages_.erase(std::ranges::find(stages_, "distribute", &Stage::name) + 1, stages_.end());
    outcomes_[stages_.size() - 1] = outcome;
  }

  void check_results() {
    const ir::Function& lowered = stages_.back().function;
    if (!setting_.can_run) cpu::compile({&lowered, 1}, setting_.machine);  // it must link

    bool is_transformed = false;
    std::size_t first = 0;
    std::size_t contract = 0;  // the stage that says what is permitted
    for (std::size_t next = 1; next < stages_.size(); ++next) {
      const bool transforms = stages_[next].effect == driver::Effect::transforming;
      is_transformed |= transforms && has_float_transform(stages_[next].function) &&
                        ir::print(stages_[next].function) != ir::print(stages_[next - 1].function);
      if (!may_change_bits(stages_[next - 1], stages_[next], program_, setting_.strict_fp,
                           is_transformed))
        continue;
      compare(first, next - 1);
      first = next;
      if (transforms) contract = next;  // its bound is on a norm, which tests/passes checks
      if (stages_[next].effect == driver::Effect::raising)
        check_permitted(contract = next, next - 1);
    }
    // Only the interpreter sees an access outside a temporary buffer.
    compare(first, stages_.size() - 1);
    if (first > 0) check_permitted(contract, stages_.size() - 1);
    if (!setting_.can_run || !setting_.gpu.empty()) return;
    const Outcome compiled = run_compiled(lowered, setting_.machine, arguments_, threads_);
    if (const auto wrong = difference(interpreted(stages_.size() - 1), compiled))
      throw std::logic_error("in the machine code, " + *wrong);
  }

  void lower() {
    ir::verify(program_.function, ir::Level::graph);
    stages_.push_back({"input", program_.function});
    const Target target = setting_.gpu.empty()
                              ? setting_.machine.target
                              : driver::find_backend(setting_.gpu, false).options.target;
    // Weights change only how tensors are laid out, so no `bind` is needed.
    passes::Options options{target, setting_.strict_fp};
    if (Random(~seed_).one_in(2)) options.steering = random_steering(seed_);
    for (const ir::Val parameter : program_.function.parameters) {
      if (has_weights_ && parameter != program_.function.parameters[0])
        options.weights.push_back(parameter->name);
    }
    driver::run_passes(driver::pipeline(target), program_.function, options,
                       [&](const driver::Pass& pass, const ir::Function& function) {
                         stages_.push_back({pass.name, function, pass.effect});
                       });
  }

  void check_permitted(std::size_t contract, std::size_t stage) {
    const Outcome& outcome = interpreted(stage);
    std::optional<interp::Oracle> oracle;
    const Outcome expected = outcome_of([&] {
      oracle.emplace(
          passes::widen_sums(stages_[contract].function, {.strict_fp = setting_.strict_fp}),
          arguments_, setting_.strict_fp);
      return Arrays();
    });
    // Which of several assertions fails first may be open.
    if (!oracle && !outcome.failed_assertion.empty()) return;
    if (oracle && outcome.failed_assertion.empty()) {
      if (const auto wrong = oracle->judge(outcome.results).mismatch)
        throw std::logic_error("beyond the error bounds: " + wrong->message);
    } else if (!oracle || !oracle->may_fail()) {
      throw std::logic_error(*difference(expected, outcome));
    }
  }

  const Outcome& interpreted(std::size_t stage) {
    if (!outcomes_.contains(stage)) {
      outcomes_[stage] =
          outcome_of([&] { return interp::interpret(stages_[stage].function, arguments_); });
    }
    return outcomes_[stage];
  }

  void compare(std::size_t first, std::size_t last) {
    if (first == last || !difference(interpreted(first), interpreted(last))) return;
    for (std::size_t stage = first + 1;; ++stage) {
      if (const auto wrong = difference(interpreted(first), interpreted(stage)))
        throw std::logic_error(fmt::format("after '{}', {}", stages_[stage].name, *wrong));
    }
  }

  const Case& program_;
  const Setting& setting_;
  bool has_weights_;
  std::uint64_t seed_;
  int threads_;
  Arrays arguments_;
  std::vector<Stage> stages_;
  std::map<std::size_t, Outcome> outcomes_;
};

// ---- Flows ----

// The parts go through the passes as any function does, so only the whole is compared. Which of
// several checks fails first may differ.
void run_flow_trial(const Case& program, const Setting& setting, std::uint64_t seed) {
  const ir::Function& function = program.function;
  ir::verify(function, ir::Level::graph);
  check_round_trip(function);
  const Arrays arguments = make_arguments(program, seed);
  CompileOptions options{setting.gpu.empty() ? "cpu:" + setting.machine.name : setting.gpu,
                         setting.strict_fp};
  std::vector<ConstView> inputs;
  std::vector<Weight> weights;
  for (const Array& array : arguments) {
    const ir::Val parameter = function.parameters[&array - arguments.data()];
    const ConstView view(array.data.data(), array.type, array.shape);
    if (seed % 3 == 0 && !inputs.empty()) {
      weights.push_back({options.weights.emplace_back(parameter->name), view});
    } else {
      inputs.push_back(view);
    }
  }
  const auto saved = compile_to_bytes(Program::parse(ir::print(function)), options);
  if (!setting.can_run) return;

  const auto outcome = [](const std::function<Arrays()>& run) -> Outcome {
    try {
      return {run()};
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::assertion && error.kind() != Error::Kind::argument) throw;
      return {{}, error.what()};
    }
  };
  const Outcome expected = outcome([&] { return interp::interpret(function, arguments); });
  const Outcome actual = outcome([&] {
    Arrays results;
    for (const OwnedTensor& result :
         Module::from_bytes(saved).bind(weights).function(function.name)(inputs)) {
      results.push_back({result.type(),
                         {result.shape().begin(), result.shape().end()},
                         {result.data(), result.data() + result.bytes()}});
    }
    return results;
  });
  if (!expected.failed_assertion.empty() && !actual.failed_assertion.empty()) return;
  if (const auto wrong = difference(expected, actual))
    throw std::logic_error("in the flow, " + *wrong);
}

bool host_can_run(const cpu::Machine& machine) {
  try {
    cpu::load({}, machine);
    return true;
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::resource) throw;
    return false;
  }
}

// ---- Shrinking ----

// Replaces one value by one of its op's operands or, if it is a tensor, by a new parameter.
class Cutter : public ir::Rewriter {
 public:
  Cutter(ir::Builder& builder, ir::Val cut, ir::Val replacement)
      : Rewriter(builder), cut_(cut), replacement_(replacement) {}

 private:
  ir::Vals rewrite(const ir::Op& op) override {
    ir::Vals results = copy(op);
    for (std::size_t k = 0; k < results.size(); ++k) {
      if (op.results[k] != cut_) continue;
      results[k] = replacement_           ? map(replacement_)
                   : cut_->type.is_tensor ? b.parameter("cut", cut_->element(), cut_->type.shape)
                                          : b.integer(cut_->element(), 1);
    }
    return results;
  }

  ir::Val cut_;
  ir::Val replacement_;
};

std::vector<ir::Function> variants(const ir::Function& function) {
  std::vector<ir::Function> found;
  for (const ir::Op* op : function.body.ops) {
    for (const ir::Val result : op->results) {
      ir::Function shorter = function;
      std::erase_if(shorter.body.ops, [](const ir::Op* each) { return each->results.empty(); });
      shorter.body.yields = {result};
      std::erase_if(shorter.aliases,
                    [&](const ir::Alias& alias) { return alias.parameter->type != result->type; });
      shorter.aliases.resize(std::min<std::size_t>(shorter.aliases.size(), 1));
      for (ir::Alias& alias : shorter.aliases) alias.result = 0;
      ir::Builder builder(shorter);
      found.push_back(ir::Rewriter(builder).run(shorter));
    }
  }
  ir::walk(function.body, [&](const ir::Op& op) {
    for (const ir::Val result : op.results) {
      ir::Vals replacements = op.operands;
      std::erase_if(replacements, [&](ir::Val value) { return value->type != result->type; });
      replacements.push_back(nullptr);
      for (const ir::Val replacement : replacements) {
        ir::Builder builder(function);
        found.push_back(Cutter(builder, result, replacement).run(function));
      }
    }
  });
  return found;
}

int count_ops(const ir::Function& function) {
  int count = 0;
  ir::walk(function.body,
           [&](const ir::Op& op) { count += op.code == ir::Opcode::constant ? 1 : 2; });
  return count;
}

// The start of the message, which tells one kind of failure from another.
std::string symptom(const Case& program, const Setting& setting, std::uint64_t seed) {
  try {
    run_trial(program, setting, seed);
    return {};
  } catch (const std::exception& error) {
    return std::string(error.what()).substr(0, 12);
  }
}

}  // namespace

const std::vector<Setting>& settings() {
  static const std::vector<Setting> all = [] {
    std::vector<Setting> found;
    const auto add = [&](const std::string& name, const cpu::Machine& machine) {
      const bool can_run = host_can_run(machine);
      found.push_back({name, machine, false, can_run});
      found.push_back({name + ",strict", machine, true, can_run});
    };
    cpu::Machine host = cpu::find_machine({});
    add("host", host);
    host.target.streaming_bytes = 64;
    host.target.takes_every_rewrite = true;
    add("streaming", host);
    host.target.has_dot_u8i8 = false;  // which rules out Winograd's method for integers
    add("every rewrite", host);
    host.target.has_dot_u8i8 = cpu::find_machine({}).target.has_dot_u8i8;
    host.target.vector_bytes = 64;
    host.target.vector_registers = 32;
    add("wide", host);
    for (const char* name :
         {"x86-64", "x86-64-v2", "x86-64-v3", "znver4", "sapphirerapids", "neoverse-n1"})
      add(name, cpu::find_machine(name));
    return found;
  }();
  return all;
}

std::vector<Setting> gpu_settings(const std::string& target) {
  if (!driver::find_backend(target, false).options.target.chip)
    throw std::invalid_argument(target + " is not a GPU");
  bool can_run = true;
  try {
    if (target.find(':') != std::string::npos) runtime::open_device(target);
  } catch (const Error&) {
    can_run = false;
  }
  const std::string name = can_run ? target : target + ",not run";
  return {{name, {}, false, can_run, target}, {name + ",strict", {}, true, can_run, target}};
}

const Setting& setting_for(std::uint64_t seed, const std::vector<Setting>& choices) {
  Random random(~seed);
  while (true) {
    const Setting& setting = choices[random.below(choices.size())];
    if (random.one_in((setting.can_run ? 1 : 3) * (setting.strict_fp ? 2 : 1))) return setting;
  }
}

void run_trial(const Case& program, const Setting& setting, std::uint64_t seed) {
  has_flow(program.function) ? run_flow_trial(program, setting, seed)
                             : Trial(program, setting, seed).run();
}

std::string to_text(const Case& program) {
  std::string text = fmt::format("// exact_sums {:d}", program.has_exact_sums);
  for (const auto& [name, size] : program.sizes) text += fmt::format(" {} {}", name, size);
  return text + '\n' + ir::print(program.function);
}

Case from_text(const std::string& text) {
  Case program{ir::parse(text, "case.kiln").at(0)};
  std::istringstream words(text.substr(0, text.find("func")));
  std::string name;
  words >> name;
  for (std::int64_t value = 0; words >> name >> value;) program.sizes[name] = value;
  const auto flag = program.sizes.extract("exact_sums");
  program.has_exact_sums = flag && flag.mapped() != 0;
  return program;
}

Case shrink(Case program, const Setting& setting, std::uint64_t seed) {
  const std::string original = symptom(program, setting, seed);
  for (bool has_shrunk = true; std::exchange(has_shrunk, false);) {
    std::vector<ir::Function> candidates = variants(program.function);
    std::ranges::sort(candidates, {}, count_ops);
    for (const ir::Function& function : candidates) {
      const Case smaller{function, program.sizes, program.has_exact_sums};
      if (count_ops(function) >= count_ops(program.function)) break;
      if (symptom(smaller, setting, seed) != original) continue;
      program = smaller;
      has_shrunk = true;
      break;
    }
  }
  return program;
}

}  // namespace kiln::fuzz
