#include "check/stages.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "interp/buffer.h"
#include "ir/print.h"

namespace kiln::checking {
namespace {

using interp::Array;
using interp::Buffer;

void measure(Stage& stage, const interp::Oracle& oracle, std::span<const Array> results,
             std::span<const Array> before) {
  for (std::size_t k = 0; k < std::min(results.size(), oracle.results().size()); ++k) {
    const interp::Oracle::Result& wanted = oracle.results()[k];
    if (results[k].type != wanted.type || results[k].shape != wanted.shape) continue;
    const Buffer actual = Buffer::view(results[k]);
    const Buffer earlier = before.empty() ? actual : Buffer::view(before[k]);
    for (std::int64_t offset = 0; offset < actual.count; ++offset) {
      const ir::Scalar value = actual.get(offset);
      const interp::Permitted& permitted = wanted.elements[offset];
      stage.changed += interp::is_same(value, earlier.get(offset)) ? 0 : 1;
      if (!permitted.is_finite() || permitted.is_unbounded()) continue;
      const double error =
          is_float(value.type)
              ? value.as_double() - (permitted.low + (permitted.high / 2 - permitted.low / 2))
              : static_cast<double>(value.as_signed()) -
                    static_cast<double>(ir::Scalar{value.type, permitted.bits}.as_signed());
      stage.largest_error =
          std::max(stage.largest_error, std::isnan(error) ? INFINITY : std::fabs(error));
    }
  }
}

// Whether no float among them is a NaN, or so large that a short sum of products could overflow.
bool are_moderate(std::span<const Array> arguments) {
  constexpr double kLargest = 1e15;
  return std::ranges::all_of(arguments, [](const Array& array) {
    const Buffer elements = Buffer::view(array);
    for (std::int64_t offset = 0; is_float(array.type) && offset < elements.count; ++offset) {
      if (!(std::fabs(elements.get(offset).as_double()) <= kLargest)) return false;
    }
    return true;
  });
}

// By the norm of each result of floats, and bit for bit otherwise.
bool are_close(std::span<const Array> results, std::span<const Array> before) {
  constexpr double kTolerance = 1e-5;
  return std::ranges::equal(results, before, [](const Array& result, const Array& earlier) {
    if (!is_float(result.type) || result.shape != earlier.shape) return result.data == earlier.data;
    const Buffer found = Buffer::view(result);
    const Buffer wanted = Buffer::view(earlier);
    double error = 0;
    double norm = 0;
    for (std::int64_t offset = 0; offset < found.count; ++offset) {
      error = std::hypot(error, found.get(offset).as_double() - wanted.get(offset).as_double());
      norm = std::hypot(norm, wanted.get(offset).as_double());
    }
    return error <= kTolerance * norm;
  });
}

// The kernel or op that writes `result`.
std::string describe_writer(const ir::Function& function, ir::Val result) {
  int number = 0;
  for (const ir::Op* op : function.body.ops) {
    if (op->code != ir::Opcode::kernel) continue;
    bool writes = false;
    ir::walk(op->body(), [&](const ir::Op& inner) {
      writes |= inner.code == ir::Opcode::store && inner.operands[0] == result;
    });
    if (writes)
      return fmt::format("kernel {} ({}), from {}", number, op->text,
                         interp::describe(op->location));
    ++number;
  }
  const ir::Op* op = result->def;
  if (!op || op->code == ir::Opcode::alloc) return "no op or kernel";
  if (op->code == ir::Opcode::group) op = yield_behind(result)->def;
  return fmt::format("the {} at {}", name_of(op->code), interp::describe(op->location));
}

}  // namespace

std::vector<Array> call(const CompiledFunction& code, std::span<const Array> arguments,
                        Profile* profile) {
  std::vector<ConstView> inputs;
  for (const Array& array : arguments)
    inputs.emplace_back(array.data.data(), array.type, array.shape);
  std::vector<Array> results;
  if (runtime::has_computed_shape(code.signature())) {
    for (const OwnedTensor& result : code(inputs))
      results.push_back({result.type(),
                         {result.shape().begin(), result.shape().end()},
                         {result.data(), result.data() + result.bytes()}});
    return results;
  }
  for (const Extents& shape : code.result_shapes(inputs)) {
    const DType type = code.signature().outputs[results.size()].type;
    const Buffer sized = Buffer::sized(type, {shape.begin(), shape.end()}, {});
    results.push_back({type, sized.shape, std::move(*interp::allocate(sized.bytes(), {}))});
  }
  std::vector<View> outputs;
  for (Array& array : results) {
    if (const auto& alias = code.signature().outputs[outputs.size()].alias) {
      array = arguments[*alias];
      inputs[*alias] = ConstView(array.data.data(), array.type, array.shape);
    }
    outputs.emplace_back(array.data.data(), array.type, array.shape);
  }
  if (profile) {
    Context context(1);
    code(inputs, outputs, context, *profile);
  } else {
    code(inputs, outputs);
  }
  return results;
}

Reference::Reference(const ir::Function& function, std::span<const Array> arguments,
                     bool strict_fp) {
  try {
    oracle.emplace(passes::widen_sums(function, {.strict_fp = strict_fp}), arguments, strict_fp);
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::assertion) throw;
    assertion = error;
  }
}

Stages::Stages(const Compiler& compiler, const ir::Function& source)
    : strict_fp_(compiler.backend.options.strict_fp) {
  stages_.push_back({.name = kSource, .effect = driver::Effect::reordering, .function = source});
  std::string text = ir::print_without_weights(source);
  try {
    ir::Function function = source;
    for (const driver::Pass& pass : compiler.passes) {
      Stage& stage = stages_.emplace_back(Stage{pass.name, pass.effect, function});
      stage.function = function =
          driver::run_passes({&pass, 1}, function, compiler.backend.options);
      stage.is_put_off = compiler.backend.load && ir::has_thread_code(function);
      const std::string earlier = std::exchange(text, ir::print_without_weights(function));
      stage.is_unchanged = text == earlier;
    }
    if (!compiler.backend.load) return;
    // A GPU's matrix instructions and approximations do not round as the interpreter does.
    const auto effect =
        compiler.backend.options.target.chip ? driver::Effect::reordering : driver::Effect::exact;
    Stage& stage = stages_.emplace_back(Stage{kCodegen, effect, function});
    stage.code = compiler.backend.load(stage.function);
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::argument) throw;  // a schedule does not fit
    if (error.kind() != Error::Kind::resource) {
      stages_.back().error = error.what();
    } else if (stages_.back().name == kCodegen) {
      skipped_ = error.what();
      stages_.pop_back();
    } else {
      throw;
    }
  }
}

std::optional<Failure> Stages::compare(std::span<const Array> arguments,
                                       const Reference& reference) {
  if (std::ranges::any_of(stages_, &Stage::is_put_off)) {
    std::vector<Stage> unmeasured = stages_;
    std::optional<Failure> failure = run(arguments, reference);
    if (!failure || !stages_[failure->stage].code) return failure;
    stages_ = std::move(unmeasured);
    for (Stage& stage : stages_) stage.is_put_off = false;
  }
  return run(arguments, reference);
}

std::optional<Failure> Stages::run(std::span<const Array> arguments, const Reference& reference) {
  std::vector<Array> before;
  std::optional<interp::Oracle> raised;
  for (std::size_t index = 0; index < stages_.size(); ++index) {
    Stage& stage = stages_[index];
    if (!stage.error.empty()) return Failure{index, stage.error};
    if (stage.is_put_off) continue;
    std::vector<Array> results;
    const bool raises =
        stage.effect >= driver::Effect::raising && !stage.is_unchanged && !reference.assertion;
    try {
      if (raises) raised.emplace(stage.function, arguments, strict_fp_);
      if (stage.is_unchanged && reference.assertion) continue;
      results = stage.is_unchanged ? before
                : stage.code       ? call(*stage.code, arguments)
                                   : interp::interpret(stage.function, arguments);
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::resource) throw;
      if (error.kind() != Error::Kind::assertion) return Failure{index, error.what()};
      if (reference.assertion) continue;
      // The source follows the numerics only once its accumulators are set.
      if ((raised ? raised : reference.oracle)->may_fail() || index == 0) return std::nullopt;
      return Failure{index, fmt::format("an assertion fails that must hold: {}", error.what())};
    }
    if (reference.assertion) {
      if (index == 0) return std::nullopt;
      return Failure{
          index, fmt::format("an assertion holds that must fail: {}", reference.assertion->what())};
    }
    const interp::Oracle& oracle = raised ? *raised : *reference.oracle;
    measure(stage, oracle, results, before);
    const bool is_excused = raises && stage.effect == driver::Effect::transforming &&
                            (!are_moderate(arguments) || are_close(results, before));
    if (index > 0 && !is_excused) {
      const bool is_exact = stage.effect == driver::Effect::exact;
      const interp::Verdict verdict =
          oracle.judge(raises ? before : results, is_exact ? before : std::span<const Array>());
      if (const auto& wrong = verdict.mismatch) {
        return Failure{index,
                       fmt::format("{} ({} of {} elements wrong)", wrong->message, verdict.wrong,
                                   oracle.count()),
                       wrong->result};
      }
    }
    before = std::move(results);
  }
  return std::nullopt;
}

std::string Stages::describe(const Failure& failure) const {
  const ir::Function& function = stages_[failure.stage].function;
  std::string text = fmt::format("  {}\n", failure.message);
  if (failure.result && *failure.result < function.body.yields.size())
    text += fmt::format("  written by {}\n",
                        describe_writer(function, function.body.yields[*failure.result]));
  return text;
}

}  // namespace kiln::checking
