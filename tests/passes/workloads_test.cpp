// What the whole pipeline promises about the programs that kiln is measured on.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>
#include <unordered_map>
#include <unordered_set>

#include "analysis/cost.h"
#include "cpu/compiler.h"
#include "driver/emit.h"
#include "harness.h"

namespace kiln::test {
namespace {

using ir::Opcode;

std::string source_of(std::string_view name) {
  std::ifstream file(fmt::format("{}/{}.mlir", KILN_WORKLOADS, name));
  return {std::istreambuf_iterator<char>(file), {}};
}

ir::Function imported(const std::string& text) {
  return driver::select_functions(Program::parse(text), {}).at(0);
}

// Counts the instructions of a kernel's tasks, by running only what decides how long its loops are.
class WorkCounter {
 public:
  WorkCounter(const ir::Op& kernel, std::unordered_map<ir::Val, std::int64_t> sizes, int lanes)
      : kernel_(kernel), values_(std::move(sizes)), lanes_(lanes) {
    ir::walk(kernel.body(), [&](const ir::Op& op) {
      ir::Shape bounds;
      for (const ir::Val loop : op.loops) bounds = {loop->begin, loop->end};
      if (op.code == Opcode::transpose) bounds = {op.indices[4], op.indices[5]};
      for (const ir::Expr& bound : bounds)
        bound.for_each_value([&](ir::Val value) { need(value); });
    });
    for (const ir::Val offered : kernel.body().args) values_[offered] = 1;
  }

  std::vector<double> work_of_each_task() {
    std::vector<double> work(value_of(kernel_.loops[0]->end));
    for (std::int64_t task = 0; task < std::ssize(work); ++task) {
      values_[kernel_.loops[0]] = task;
      work[task] = task > 0 && !needed_.contains(kernel_.loops[0]) ? work[0] : run(kernel_.body());
    }
    return work;
  }

 private:
  void need(ir::Val value) {
    if (needed_.insert(value).second && value->def && !value->is(Opcode::ord))
      ir::for_each_use(*value->def, [&](ir::Val used) { need(used); });
  }

  std::int64_t value_of(const ir::Expr& expr) const {
    return expr.evaluate([&](ir::Val value) { return values_.at(value); });
  }

  std::int64_t result_of(const ir::Op& op) const {
    if (op.code == Opcode::index) return value_of(op.indices[0]);
    if (op.code == Opcode::ord) return 1;  // the data holds no NaN
    std::vector<ir::Scalar> operands;
    for (const ir::Val operand : op.operands) {
      const auto known = operand->as_constant();
      operands.push_back(known ? *known
                               : ir::Scalar::integer(operand->element(), values_.at(operand)));
    }
    const auto known = op.result()->as_constant();
    return (known ? *known : ir::evaluate(op.code, operands, op.result()->element())).as_signed();
  }

  double run_loop(const ir::Op& op) {
    const ir::Val index = op.loops[0];
    const std::int64_t step = op.code == Opcode::lanes ? lanes_ : op.step;
    const std::int64_t end = value_of(index->end);
    double work = 0;
    for (std::int64_t at = value_of(index->begin); at < end; at += step) {
      const std::int64_t trips = (end - at + step - 1) / step;
      if (!needed_.contains(index)) return static_cast<double>(trips) * run(op.body());
      values_[index] = at;
      work += run(op.body());
    }
    return work;
  }

  double run(const ir::Region& region) {
    double work = 0;
    for (const ir::Op* op : region.ops) {
      if (op->results.size() == 1 && needed_.contains(op->result()))
        values_[op->result()] = result_of(*op);
      if (op->code == Opcode::transpose)
        work += static_cast<double>(value_of(op->indices[4] * op->indices[5])) / 2;
      work += op->loops.empty() ? analysis::cost(*op) : run_loop(*op);
    }
    return work;
  }

  const ir::Op& kernel_;
  std::unordered_map<ir::Val, std::int64_t> values_;
  int lanes_;
  std::unordered_set<ir::Val> needed_;
};

// From the comment "// dynamic sizes: 8 16", in order of appearance.
std::unordered_map<ir::Val, std::int64_t> dynamic_sizes(const ir::Function& function,
                                                        const std::string& text) {
  std::istringstream numbers(text.substr(std::min(text.find("sizes:"), text.size())));
  numbers.ignore(text.size(), ':');
  std::unordered_map<ir::Val, std::int64_t> sizes;
  for (const ir::Val parameter : function.parameters) {
    for (const ir::Expr& size : parameter->type.shape) {
      size.for_each_value([&](ir::Val symbol) {
        if (!sizes.contains(symbol)) numbers >> sizes[symbol];
      });
    }
  }
  return sizes;
}

TEST_CASE("each workload that is large enough keeps 64 cores busy") {
  constexpr int kCores = 64;
  constexpr double kLargeEnough = kCores * 50'000;  // instructions: some microseconds for each
  passes::Options options{.target = cpu::find_machine(GENERATE("x86-64-v3", "znver4")).target};
  int large = 0;
  for (const auto& file : std::filesystem::directory_iterator(KILN_WORKLOADS)) {
    const std::string name = file.path().stem();
    const std::string text = source_of(name);
    const ir::Function function = lowered(imported(text), "lower", options);
    double total = 0;
    double span = 0;
    for (const ir::Op* kernel : find_ops(function, Opcode::kernel)) {
      // Each task goes to the core that is free first, and the kernel ends with the last core.
      std::array<double, kCores> cores{};
      WorkCounter counter(*kernel, dynamic_sizes(function, text), options.target.lanes());
      for (const double work : counter.work_of_each_task()) {
        *std::ranges::min_element(cores) += work;
        total += work;
      }
      span += std::ranges::max(cores);
    }
    CAPTURE(name, options.target.vector_bytes, total);
    CHECK(total > 0);
    if (total < kLargeEnough) continue;
    ++large;
    CHECK(total / span >= 0.75 * kCores);
  }
  CHECK(large >= 20);
}

TEST_CASE("normalizations are one kernel, with no temporary") {
  const std::string name = GENERATE("rmsnorm_fp8", "softmax", "layernorm");
  const int bytes = GENERATE(16, 32, 64);
  CAPTURE(name, bytes);
  const auto after = lowered(imported(source_of(name)), "plan-memory", options_for(bytes));
  CHECK(count_ops(after, Opcode::kernel) == 1);
  CHECK(temporaries(after).empty());
  CHECK(most_lanes(after) >= bytes / 4);
}

TEST_CASE("gather-softmax finds its maximum once, and stores no row between kernels") {
  constexpr std::int64_t kRow = 128256;
  const auto repetitive = parse_one(R"(
    func @f(%x: f16[4, T, 128256], %at: i64[4]) -> f32[4, 128256] {
      %row = generic (b < 4, v < 128256) { fcast<f32>(%x[b, %at[b], v]) }
      %top = reduce maximum (b < 4; v < 128256) from f32(-inf) { %row[b, v] }
      %sum = reduce add (b < 4; v < 128256) from f32(0) { exp(%row[b, v] - %top[b]) }
      %again = generic (b < 4, v < 128256) { fcast<f32>(%x[b, %at[b], v]) }
      %peak = reduce maximum (b < 4; v < 128256) from f32(-inf) { %again[b, v] }
      %y = generic (b < 4, v < 128256) { exp(%again[b, v] - %peak[b]) / %sum[b] }
      return %y
    })");
  for (const ir::Function& function : {imported(source_of("gather_softmax")), repetitive}) {
    const auto inlined = lowered(function, "inline");
    CHECK(std::ranges::count_if(find_ops(inlined, Opcode::reduce), [](const ir::Op* op) {
            return op->combiners[0] != Opcode::add && is_float(op->result()->element());
          }) == 1);
    const auto after = lowered(function);
    std::int64_t stored = 0;
    for (const ir::Val buffer : temporaries(after))
      stored += ir::product(buffer->type.shape).as_constant().value();
    CHECK(stored < kRow / 100);
  }
}

TEST_CASE("the negative log-likelihood is split and vectorized, and reads the right rows") {
  const passes::Options options = options_for(GENERATE(16, 32, 64));
  std::string text = source_of("nll_loss");
  const auto split = lowered(imported(text), "split-reduction", options);
  CHECK(std::ranges::any_of(find_ops(split, Opcode::reduce), &ir::Op::is_partial));
  CHECK(count_ops(lowered(imported(text), "vectorize", options), Opcode::gather) > 0);

  // The same rows with 8 classes, which is few enough to interpret.
  for (auto at = text.find("x8192"); at != std::string::npos; at = text.find("x8192"))
    text.replace(at, 5, "x8");
  const auto before = imported(text);
  const auto after = lowered(before, "plan-memory", options);
  CHECK(count_ops(after, Opcode::kernel) == 3);  // the parts; their sum, and the labels' check
  CHECK_THAT(find_ops(after, Opcode::kernel)[0]->text, has("reduce add + reduce umax"));
  auto arguments = random_arguments(before, {});
  auto targets = values_of<int>(arguments[1]);
  for (std::size_t row = 0; row < targets.size(); row += 7) targets[row] = -100;
  arguments[1] = make_array(i64, arguments[1].shape, targets);
  CHECK(interp::interpret(after, arguments) == interp::interpret(before, arguments));
}

TEST_CASE("a scaled row minus its maximum is exactly 0 at the maximum") {
  const std::string product = GENERATE("%scaled[i, j]", "%x[i, j] * %s", "%s * %x[i, j]");
  CAPTURE(product);
  const auto after = lowered(parse_one(fmt::format(R"(
    func @f(%x: f32[M, N], %s: f32[]) -> f32[M, N] {{
      %scaled = generic (i < M, j < N) {{ %x[i, j] * %s }}
      %top = reduce maximum (i < M; j < N) from f32(-inf) {{ %scaled[i, j] }}
      %y = generic (i < M, j < N) {{ {} - %top[i] }}
      return %y
    }})",
                                                   product)));
  // No product of these is exact, so a fused one would leave its rounding error.
  constexpr int kRows = 5;
  constexpr int kColumns = 37;
  std::vector<double> x(kRows * kColumns);
  for (std::size_t k = 0; k < x.size(); ++k) x[k] = std::sin(k);
  const auto y = values_of<float>(interp::interpret(
      after, {{make_array(f32, {kRows, kColumns}, x), make_array<double>(f32, {}, {0.3})}})[0]);
  for (auto row = y.begin(); row != y.end(); row += kColumns)
    CHECK(*std::max_element(row, row + kColumns) == 0);
}

}  // namespace
}  // namespace kiln::test
