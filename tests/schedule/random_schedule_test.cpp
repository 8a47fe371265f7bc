// Every legal schedule gives a right result. The random programs of tests/fuzz try that too, but
// are seldom products or attentions large enough for every kind of block.
#include "fuzz/random_schedule.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "check/stages.h"
#include "driver/pipeline.h"
#include "driver/schedule.h"
#include "interp/oracle.h"
#include "ir/print.h"
#include "support/programs.h"

namespace kiln::test {
namespace {

using Sizes = std::map<std::string, std::int64_t>;

struct Kind {
  std::string parameters;
  std::string result;
  std::string body;  // defines %y
  std::vector<Sizes> sizes;
};

const std::vector<Sizes> kProductSizes{{{"M", 1}, {"N", 70}, {"K", 38}},
                                       {{"M", 7}, {"N", 33}, {"K", 10}},
                                       {{"M", 29}, {"N", 19}, {"K", 22}},
                                       {{"M", 16}, {"N", 64}, {"K", 16}}};
const std::vector<Sizes> kRowSizes{{{"M", 5}, {"N", 70}}, {{"M", 36}, {"N", 12}}};

Kind product(const std::string& parameters, std::string_view term, std::string_view type = "f32") {
  return {parameters + fmt::format(", %bias: {}[N]", type), fmt::format("{}[M, N]", type),
          fmt::format("%c = reduce add (m < M, n < N; k < K) from {}(1) {{ {} }}\n"
                      "%y = generic (m < M, n < N) {{ %c[m, n] + %bias[n] }}",
                      type, term),
          kProductSizes};
}

Kind attention(std::string_view type, std::string_view score) {
  return {fmt::format("%q: {0}[2, M, 6], %b: {0}[K, 6], %v: {0}[K, N]", type),
          "f32[2, M, N]",
          fmt::format(R"(%y = attention (h < 2, i < M, n < N; j < K) from f32(0) {{
            %dot = lanes (d < 6) add from f32(0) {{ fcast<f32>(%q[h, i, d]) * fcast<f32>(%b[j, d]) }}
            yield {}, fcast<f32>(%v[j, n])
          }})",
                      score),
          {{{"M", 1}, {"K", 75}, {"N", 5}}, {{"M", 19}, {"K", 21}, {"N", 8}}}};
}

std::vector<Kind> kinds() {
  return {
      product("%a: f32[M, K], %b: f32[K, N]", "%a[m, k] * %b[k, n]"),
      product("%a: f32[M, K], %b: f32[N, K]", "%a[m, k] * %b[n, k]"),
      product("%a: f64[K, M], %b: f64[K, N]", "%a[k, m] * %b[k, n]", "f64"),
      product("%a: bf16[M, K], %b: bf16[N, K]", "fcast<f32>(%a[m, k]) * fcast<f32>(%b[n, k])"),
      product("%a: i8[M, K], %b: i8[K, N]", "sext<i32>(%a[m, k] - 4) * sext<i32>(%b[k, n] * 37)",
              "i32"),
      {"%a: f32[M, 2*K], %b: i8[N, K], %k: f32[K]", "f32[M, N]",
       R"(%y = reduce add (m < M, n < N; k < 2*K) from f32(0) {
         %a[m, k] * sitofp<f32>(lshr(%b[n, k / 2], itrunc<i8>(index(k % 2))))
       })",
       kProductSizes},
      {"%a: f32[B, H, 5, 6], %b: f32[3, 2, 6, N]",
       "f32[B, H, 5, N]",
       R"(%y = reduce add (b < B, h < H, w < 5, n < N; r < 3, s < 2, c < 6) from f32(0) {
         %a[b, h + r - 1, w + s - 1, c] * %b[r, s, c, n]
       })",
       {{{"B", 2}, {"H", 4}, {"N", 17}}}},
      {"%a: f32[B, 4, H, 5], %b: f32[N, 4, 3]",
       "f32[B, N, H, 5]",
       R"(%y = reduce add (b < B, n < N, h < H, w < 5; c < 4, r < 3) from f32(0) {
         %a[b, c, h + r - 1, w] * %b[n, c, r]
       })",
       {{{"B", 2}, {"H", 7}, {"N", 18}}}},
      attention("f32", "%dot * 0.125"),
      attention("bf16", "select(sle(index(j), index(i + 2)), %dot * 0.125, f32(-inf))"),
      {"%a: f32[M, N], %b: f32[N, M]", "f32[M, N]",
       "%y = generic (i < M, j < N) { %a[i, j] + %b[j, i] + %a[i, j - 3] }", kRowSizes},
      {"%b: f32[M, N]", "f32[M, N]",
       R"(%top = reduce maximum (i < M; j < N) from f32(-inf) { %b[i, j] }
          %d = generic (i < M, j < N) { %b[i, j] - %top[i] }
          %sum = reduce add (i < M; j < N) from f32(0) { %d[i, j] }
          %y = generic (i < M, j < N) { %d[i, j] * %sum[i] })",
       kRowSizes},
      {"%b: f32[M, N, 4]", "f32[N, 4]",
       "%y = reduce add (j < N, c < 4; i < M) from f32(0) { %b[i, j, c] }", kRowSizes},
      {"%b: f32[M, 4], %a: f32[N]", "f32[M, 4]",
       "%y = reduce add (i < M, c < 4; r < c + 1) from f32(0) { %b[i, c] + %b[i, r] }", kRowSizes},
  };
}

// With `are_static`, the sizes are written into the text.
std::string text_of(const Kind& kind, const Sizes& sizes, bool are_static) {
  const std::string text = fmt::format("func @f({}) -> {} {{\n{}\nreturn %y\n}}", kind.parameters,
                                       kind.result, kind.body);
  std::string written;
  for (const char letter : text) {
    const auto size = sizes.find({letter});
    written +=
        are_static && size != sizes.end() ? std::to_string(size->second) : std::string(1, letter);
  }
  return written;
}

// Calls `run` with each kind of program and each seed, and judges the results.
template <class Run>
void try_kinds(int first_seed, int seeds, const Run& run) {
  int seed = first_seed;
  for (const Kind& kind : kinds()) {
    for (const int last = seed + seeds; seed < last; ++seed) {
      fuzz::Random random(seed);
      const Sizes sizes = random.pick(kind.sizes);
      const std::string text = text_of(kind, sizes, random.one_in(2));
      INFO(fmt::format("seed {}, sizes {}\n{}", seed, sizes, text));
      const ir::Function source = parse_one(text);
      const auto arguments = random_arguments(source, sizes);
      const std::vector<interp::Array> results = run(text, arguments, random);
      const interp::Verdict verdict = interp::Oracle(source, arguments, false).judge(results);
      INFO((verdict.mismatch ? verdict.mismatch->message : ""));
      CHECK(verdict.wrong == 0);
    }
  }
}

// The interpreter also sees an access outside scratch memory, and has every instruction.
void try_interpreted(int first_seed, int seeds) {
  try_kinds(
      first_seed, seeds, [](const std::string& text, const auto& arguments, fuzz::Random& random) {
        passes::Options options{{.vector_bytes = random.pick({16, 32, 64}),
                                 .vector_registers = 32,
                                 .has_fma = true,
                                 .has_dot_i16 = true,
                                 .has_dot_i8 = true,
                                 .has_dot_u8i8 = true,
                                 .has_dot_bf16 = true}};
        if (random.one_in(3)) options.weights = {"b"};
        options.steering = fuzz::random_steering(random.bits());
        const auto show = [](const driver::Pass& pass, const ir::Function& function) {
          if (pass.name == "choose-schedule") UNSCOPED_INFO(ir::print(function));
        };
        return interp::interpret(
            driver::run_passes(driver::pipeline(), parse_one(text), options, show), arguments);
      });
}

// The schedule goes through its text.
void try_compiled(const std::string& target, int first_seed, int seeds) {
  try_kinds(first_seed, seeds,
            [&](const std::string& text, const auto& arguments, fuzz::Random& random) {
              const Program program = Program::parse(text);
              CompileOptions options{.target = target};
              options.schedule =
                  driver::steered_schedule(program, options, fuzz::random_steering(random.bits()));
              UNSCOPED_INFO(options.schedule.text());
              std::vector<interp::Array> results =
                  checking::call(compile(program, options).function("f"), arguments);
              if (schedule_of(program, options).text() != options.schedule.text())
                FAIL_CHECK("it was not obeyed");
              return results;
            });
}

TEST_CASE("random schedules give right results in the interpreter") { try_interpreted(0, 6); }

TEST_CASE("random schedules give right results as machine code") {
  try_compiled("cpu", 100, 3);
  try_compiled("sim:sm_90", 200, 1);
  try_compiled("sim:gfx942", 300, 1);
  try_compiled("sim:sm_90a", 400, 1);
}

TEST_CASE("many more random schedules", "[.many]") {
  try_interpreted(10'000, 150);
  try_compiled("cpu", 20'000, 50);
}

TEST_CASE("many more random schedules on GPUs", "[.many]") {
  try_compiled("sim:sm_90", 30'000, 20);
  try_compiled("sim:gfx942", 40'000, 20);
  try_compiled("sim:sm_90a", 50'000, 20);
}

}  // namespace
}  // namespace kiln::test
