// Miscompiles are planted by wrapping a real stage, and `check` must name that stage.
#include "kiln/check.h"

#include "check/stages.h"
#include "ir/rewriter.h"
#include "support/programs.h"

namespace kiln::test {
namespace {

using namespace ir;

// Rewrites a function with `edit`, which returns nothing for the ops that it leaves alone.
class Mutator : public Rewriter {
 public:
  using Edit = std::optional<Vals> (*)(Mutator&, const Op&);

  static Function apply(const Function& function, Edit edit) {
    Builder builder(function);
    return Mutator(builder, edit).run(function);
  }

  using Rewriter::b;
  using Rewriter::copy;
  using Rewriter::copy_header;
  using Rewriter::copy_regions;
  const Op* nest = nullptr;

 private:
  Mutator(Builder& builder, Edit edit) : Rewriter(builder), edit_(edit) {}

  Vals rewrite(const Op& op) override {
    if (is_loop_nest(op)) nest = &op;
    const std::optional<Vals> edited = edit_(*this, op);
    return edited ? *edited : copy(op);
  }

  Edit edit_;
};

using Edited = std::optional<Vals>;

Edited lose_index_offset(Mutator& m, const Op& op) {
  if (op.code != Opcode::read || !m.nest->is_partial || op.indices.size() != 2) return {};
  Op read = op;
  read.indices[0] = op.indices[0].substitute(m.nest->loops[0], 0);
  return m.copy(read);
}

Edited drop_tail(Mutator& m, const Op& op) {
  if (op.code != Opcode::lanes) return {};
  Op loop = m.copy_header(op);
  loop.loops = {m.b.loop(0, floordiv(m.map(op.loops[0]->end), 8) * 8)};
  m.bind(op.loops, loop.loops);
  m.copy_regions(op, loop);
  return m.b.append(std::move(loop), types_of(op.results));
}

Edited start_each_part_at_three(Mutator& m, const Op& op) {
  if (!op.is_partial) return {};
  Op partial = m.copy_header(op);
  m.b.add_region(partial, {}, [&] { return Vals{m.b.real(f32, 3)}; });
  m.b.add_region(partial, {}, [&] { return m.inline_region(op.body()); });
  return m.b.append_nest(std::move(partial));
}

Edited drop_rounding(Mutator& m, const Op& op) {
  if (op.code != Opcode::fcast || !op.operands[0]->is(Opcode::fcast)) return {};
  return Vals{m.map(op.operands[0]->def->operands[0])};
}

Edited shift_logically(Mutator& m, const Op& op) {
  if (op.code != Opcode::ashr) return {};
  return Vals{m.b.scalar(Opcode::lshr, m.map(op.operands))};
}

Edited divide_by_reciprocal(Mutator& m, const Op& op) {
  if (op.code != Opcode::div) return {};
  return Vals{m.b.scalar(Opcode::div_recip, m.map(op.operands))};
}

Edited drop_assertion(Mutator& /*m*/, const Op& op) {
  return op.code == Opcode::assertion ? Edited(Vals{}) : std::nullopt;
}

Edited load_one_further(Mutator& m, const Op& op) {
  if (op.code != Opcode::load) return {};
  Op load = op;
  load.indices[0] = op.indices[0] + 1;
  return m.copy(load);
}

Edited drop_barrier(Mutator& /*m*/, const Op& op) {
  return op.code == Opcode::barrier ? Edited(Vals{}) : std::nullopt;
}

Edited wait_for_one_batch_less(Mutator& m, const Op& op) {
  if (op.code != Opcode::barrier || op.indices.empty()) return {};
  m.b.barrier(op.indices[0].constant_term() + 1);
  return Vals{};
}

using Run = decltype(driver::Pass::run);

template <Run pass, Mutator::Edit edit>
Function spoil_output(const Function& function, const passes::Options& options) {
  return Mutator::apply(pass(function, options), edit);
}

template <Run pass, Mutator::Edit edit>
Function spoil_input(const Function& function, const passes::Options& options) {
  return pass(Mutator::apply(function, edit), options);
}

std::vector<interp::Array> arguments_of(const Reproducer& reproducer) {
  std::vector<interp::Array> arguments;
  for (const OwnedTensor& input : reproducer.inputs) {
    arguments.push_back({input.type(),
                         {input.shape().begin(), input.shape().end()},
                         {input.data(), input.data() + input.bytes()}});
  }
  return arguments;
}

// Without `planted`, the emitter is given `ashr` as `lshr`.
CheckReport check_planted(std::string_view text, std::string_view stage, Run planted,
                          bool strict_fp = false, const std::string& target = "cpu") {
  const driver::Backend backend = driver::find_backend(target, strict_fp);
  const auto pipeline = driver::pipeline(backend.options.target);
  std::vector<driver::Pass> table(pipeline.begin(), pipeline.end());
  const auto row = std::ranges::find(table, stage, &driver::Pass::name);
  checking::Compiler compiler{table, backend};
  if (planted) {
    row->run = planted;
  } else {
    compiler.backend.load = [load = compiler.backend.load](const Function& function) {
      return load(Mutator::apply(function, shift_logically));
    };
  }
  const CheckReport report = checking::check_with(compiler, parse_one(text), {}, {});
  CAPTURE(report.text);
  CHECK_FALSE(report.passed);
  REQUIRE(report.reproducer);
  CHECK(report.reproducer->stage == stage);

  // The text that the stage received fails by itself, and passes once the fault is gone.
  const Reproducer& small = *report.reproducer;
  CAPTURE(small.before);
  compiler.passes = {row, table.end()};
  const CheckReport replay =
      checking::check_with(compiler, parse_one(small.before), arguments_of(small), {});
  REQUIRE(replay.reproducer);
  CHECK(replay.reproducer->stage == stage);
  CHECK(check_randomly(Program::parse(small.before),
                       {.target = target, .strict_fp = strict_fp, .from = small.stage})
            .passed);
  return report;
}

constexpr std::string_view kLoss = R"(
  func @loss(%scores: f32[4096, 10], %labels: i64[4096]) -> f32[] {
    %total = reduce add (; b < 4096) from f32(3) { select(eq(%labels[b], -100), 0, -%scores[b, %labels[b]]) }
    return %total
  })";

constexpr std::string_view kRoundTrip = R"(
  func @quantize(%x: f32[300], %y: f32[300]) -> (f32[300], f32[300]) {
    %other = generic (i < 300) { %y[i] + 1 }
    %scaled = generic (i < 300) { %x[i] * %y[i] }
    %rounded = generic (i < 300) { fcast<f32>(fcast<bf16>(%scaled[i])) }
    %last = generic (i < 300) { %rounded[i] - %other[i] }
    return %other, %last
  })";

TEST_CASE("a lost index offset is blamed on split-reduction") {
  const CheckReport report = check_planted(
      kLoss, "split-reduction", spoil_output<passes::split_reduction, lose_index_offset>);
  CHECK_THAT(report.text,
             has("result 0 at [] is ") && has(", but must be ") && has("test.kiln:3:"));
  CHECK(report.reproducer->inputs[0].shape().count() < 4096 * 10 / 2);
}

TEST_CASE("an initial value that counts once for each part is blamed on split-reduction") {
  check_planted(R"(
    func @sum(%x: f32[N]) -> f32[] {
      %total = reduce add (; i < N) from f32(3) { %x[i] }
      return %total
    })",
                "split-reduction", spoil_output<passes::split_reduction, start_each_part_at_three>);
}

TEST_CASE("one term dropped from thousands is blamed on vectorize") {
  const CheckReport report = check_planted(R"(
    func @sums(%x: f32[16, 8001]) -> f32[16] {
      %total = reduce add (i < 16; j < 8001) from f32(0) { %x[i, j] }
      return %total
    })",
                                           "vectorize", spoil_input<cpu::vectorize, drop_tail>);
  CHECK_THAT(report.text, has("written by kernel "));
  CHECK(report.reproducer->inputs[0].shape().count() < 64);
}

TEST_CASE("a dropped rounding is blamed on the pass that drops it, exact or not") {
  const CheckReport report =
      check_planted(kRoundTrip, "simplify", spoil_input<passes::simplify, drop_rounding>);
  CHECK_THAT(report.text, has("result 1 at [") && has(", but was ") &&
                              has("shrunk from 4 ops to 1, on inputs (f32[1])"));
  check_planted(kRoundTrip, "expand-math", spoil_input<passes::expand_math, drop_rounding>);
}

constexpr std::string_view kHalve = R"(
  func @halve(%x: i32[N]) -> i32[N] {
    %y = generic (i < N) { ashr(%x[i], 1) }
    return %y
  })";

TEST_CASE("the table names each effect") {
  const CheckReport report = check_randomly(Program::parse(kHalve));
  for (const char* effect : {" exact ", " reordering ", " raising ", " transforming "})
    CHECK_THAT(report.text, has(effect));
}

TEST_CASE("a wrong instruction is blamed on codegen") { check_planted(kHalve, "codegen", nullptr); }

TEST_CASE("on a GPU too, a wrong result is blamed on one stage") {
  const CheckReport report = check_planted(
      kRoundTrip, "distribute", spoil_input<gpu::distribute, drop_rounding>, false, "sim:sm_80");
  CHECK_THAT(report.text, has("'distribute' is the first wrong stage") &&
                              has("not reached\nplan-memory ") && has("shrunk from 4 ops to 1"));
  check_planted(kRoundTrip, "expand-math", spoil_input<passes::expand_math, drop_rounding>, false,
                "sim:gfx942");
  check_planted(kHalve, "plan-memory", spoil_output<passes::plan_memory, shift_logically>, false,
                "sim:gfx942");
  check_planted(kHalve, "codegen", nullptr, false, "sim:sm_80");
}

TEST_CASE("threads that do not wait for their operands are blamed on the pass that wrote them") {
  constexpr std::string_view kProduct = R"(
    func @product(%a: f16[16, 32], %b: f16[32, 32]) -> f32[16, 32] {
      %y = reduce fma (m < 16, n < 32; k < 32) from f32(0) {
        fcast<f32>(%a[m, k]) * fcast<f32>(%b[k, n])
      }
      return %y
    })";
  check_planted(kProduct, "distribute", spoil_output<gpu::distribute, drop_barrier>, false,
                "sim:gfx942");
  check_planted(kProduct, "distribute", spoil_output<gpu::distribute, wait_for_one_batch_less>,
                false, "sim:sm_80");
}

TEST_CASE("a liberty is wrong in an exact pass, and under strict floating point") {
  constexpr std::string_view kText = R"(
    func @scale(%x: f32[100], %s: f32) -> f32[100] {
      %y = generic (i < 100) { %x[i] / %s }
      return %y
    })";
  check_planted(kText, "simplify", spoil_input<passes::simplify, divide_by_reciprocal>);
  check_planted(kText, "relax-arithmetic",
                spoil_input<passes::relax_arithmetic, divide_by_reciprocal>, true);
}

TEST_CASE("an access outside a buffer is blamed on tile") {
  const CheckReport report =
      check_planted(kLoss, "lower", spoil_output<cpu::lower, load_one_further>);
  CHECK_THAT(report.text, has("'load' reaches element"));
}

TEST_CASE("a dropped assertion is blamed on its pass") {
  std::vector<driver::Pass> table{driver::find_pass("simplify")};
  table[0].run = spoil_input<passes::simplify, drop_assertion>;
  const Function function = parse_one(R"(
    func @guarded(%ok: i1) -> i1[] {
      assert %ok "not ok"
      return %ok
    })");
  const std::vector arguments{make_array<int>(i1, {}, {0})};
  CHECK_THAT(checking::check_with({table}, function, arguments, {}).text,
             has("'simplify' is the first wrong") && has("must fail"));
  CHECK_THROWS_WITH(checking::check_with({}, function, arguments, {}), has("not ok"));
}

TEST_CASE("an index that is out of range is reported only if its element is used") {
  const Program program = Program::parse(kLoss, "loss.kiln");
  const std::vector<float> scores(4096 * 10, 0.1F);
  std::vector<std::int64_t> labels(4096, -100);
  const auto run = [&] { return check(program, {view(scores, {4096, 10}), view(labels, {4096})}); };
  CHECK(run().passed);
  labels[7] = 10;
  CHECK_THROWS_WITH(run(), has("loss.kiln:3:") && has("the index is 10, but the size is 10"));
}

TEST_CASE("a read past the end is a finding, unless it has a fill value") {
  const auto passes = [](const std::string& read) {
    return check_randomly(
               Program::parse("func @f(%x: f32[N]) -> f32[N] {\n%y = generic (i < N) { " + read +
                              " }\nreturn %y }"))
        .passed;
  };
  CHECK_FALSE(passes("%x[i + 1]"));
  CHECK(passes("%x[i + 1; else 0]"));
}

TEST_CASE("random inputs meet the requirements, and hold valid indices") {
  const CheckReport report = check_randomly(Program::parse(R"(
    func @pick(%table: f32[R, 2], %ids: i32[N], %pairs: f32[P], %count: i64) -> f32[K] {
      size K = %count[0]
      require P == 2*N + 1
      require N multiple_of 32
      require K <= N
      require 2 <= R
      %y = generic (i < K) { %table[sext<i64>(%ids[i]) + 1, 1] + %pairs[2*i + 1] }
      return %y
    })"),
                                            {.target = "interp", .dims = {{"R", 5}}});
  CAPTURE(report.text);
  CHECK(report.passed);
  CHECK_THAT(report.text, has("(f32[5, 2], i32[32], f32[65], i64[])") && has("; 0 inconclusive"));
}

TEST_CASE("a large static program is scaled down, and the report says so") {
  const CheckReport report = check_randomly(Program::parse(R"(
    func @big(%x: i8[1000000, 1000003]) -> i8[1000000] {
      %y = reduce add (i < 1000000; j < 1000003) from i8(0) { %x[i, j] * %x[i, j] + %x[i, 0] * 3 }
      return %y
    })"));
  CHECK(report.passed);
  CHECK_THAT(report.text, has("a copy with smaller sizes"));
}

}  // namespace
}  // namespace kiln::test
