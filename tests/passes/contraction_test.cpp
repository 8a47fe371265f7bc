// Contractions: which kernels they get, and that those are right at every edge of every block.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "cpu/compiler.h"
#include "kiln/kiln.h"
#include "passes/harness.h"

namespace kiln::test {
namespace {

using ir::Opcode;

// `factors` are the two parameters, and `product` the body over the loops m, n and k.
std::string matmul(std::string_view factors, std::string_view product,
                   std::string_view type = "f32", std::string_view start = "0") {
  return fmt::format(R"(
    func @f({0}) -> {2}[M, N] {{
      %c = reduce add (m < M, n < N; k < K) from {2}({3}) {{ {1} }}
      return %c
    }})",
                     factors, product, type, start);
}

const std::string kPlain = matmul("%a: f32[M, K], %b: f32[K, N]", "%a[m, k] * %b[k, n]");
const std::string kLinear = matmul("%a: f32[M, K], %b: f32[N, K]", "%a[m, k] * %b[n, k]");
const std::string kBytes = matmul("%a: i8[M, K], %b: i8[K, N]",
                                  "sext<i32>(%a[m, k] - 4) * sext<i32>(%b[k, n] * 37)", "i32", "5");
const std::string kBrain =
    matmul("%a: bf16[K, M], %b: bf16[N, K]", "fcast<f32>(%a[k, m]) * fcast<f32>(%b[n, k])");

// Each strategy, every number of rows in a block, partial panels, and several blocks of the depth.
const std::vector<Sizes> kEdges = {
    {{"M", 0}, {"N", 5}, {"K", 3}},   {{"M", 2}, {"N", 0}, {"K", 3}},
    {{"M", 3}, {"N", 17}, {"K", 0}},  {{"M", 34}, {"N", 3}, {"K", 0}},
    {{"M", 1}, {"N", 70}, {"K", 37}}, {{"M", 7}, {"N", 13}, {"K", 9}},
    {{"M", 10}, {"N", 1}, {"K", 8}},  {{"M", 35}, {"N", 18}, {"K", 7}},
    {{"M", 33}, {"N", 2}, {"K", 530}}};

std::vector<std::string> descriptions(const ir::Function& function) {
  std::vector<std::string> texts;
  for (const ir::Op* kernel : find_ops(function, Opcode::kernel)) texts.push_back(kernel->text);
  return texts;
}

bool packs_rows(const ir::Function& function) {
  return std::ranges::any_of(find_ops(function, Opcode::alloc),
                             [](const ir::Op* op) { return op->result()->name == "rows"; });
}

// A product of known sizes, for 32 registers of 64 bytes.
ir::Function lowered_product(int m, int n, int k) {
  const std::string text = fmt::format(R"(
    func @f(%a: f32[{0}, {2}], %b: f32[{2}, {1}]) -> f32[{0}, {1}] {{
      %c = reduce add (m < {0}, n < {1}; k < {2}) from f32(0) {{ %a[m, k] * %b[k, n] }}
      return %c
    }})",
                                       m, n, k);
  passes::Options options = options_for(64);
  options.target.vector_registers = 32;
  options.target.core_cache_bytes = 1 << 20;
  return lowered(parse_one(text), "lower", options);
}

std::string describe_product(int m, int n, int k) {
  return descriptions(lowered_product(m, n, k))[0];
}

// Returns the fully lowered function.
ir::Function check_lowering(const std::string& text, const std::vector<Sizes>& cases,
                            const passes::Options& options = options_for()) {
  const ir::Function before = parse_one(text);
  ir::Function after = lowered(before, "plan-memory", options);
  check_round_trip(after);
  for (const Sizes& sizes : cases) {
    INFO(fmt::format("{}\nsizes {}", text, sizes));
    const auto arguments = random_arguments(before, sizes);
    REQUIRE(interp::interpret(after, arguments) == interp::interpret(before, arguments));
  }
  return after;
}

TEST_CASE("a product with a dynamic number of rows has one kernel for few and one for many") {
  const int vector_bytes = GENERATE(16, 32, 64);
  passes::Options options = options_for(vector_bytes);
  options.target.vector_registers = vector_bytes == 32 ? 16 : 32;
  const auto plain = descriptions(check_lowering(kPlain, kEdges, options));
  REQUIRE(plain.size() == 2);
  CHECK_THAT(plain[0], has("streams 4 rows"));
  CHECK_THAT(plain[1], has(vector_bytes == 64 ? "6x64 blocks of packed panels"
                                              : "6x16 blocks of packed panels"));
  CHECK_THAT(descriptions(check_lowering(kLinear, kEdges, options))[0], has("dot products"));
}

TEST_CASE("without data tiling nothing is packed, and the results are the same") {
  passes::Options options = options_for();
  options.data_tiling = false;
  for (const std::string& text : {kPlain, kBrain}) {
    const ir::Function function = check_lowering(text, kEdges, options);
    CHECK(count_ops(function, Opcode::kernel) == 1);
    CHECK(count_ops(function, Opcode::alloc) == 2);  // the result and the totals
  }
}

TEST_CASE("narrow factors use the target's dot product") {
  const auto [flag, code] = GENERATE(std::pair(&Target::has_dot_i16, Opcode::dot_i16),
                                     std::pair(&Target::has_dot_i8, Opcode::dot_i8),
                                     std::pair(&Target::has_dot_u8i8, Opcode::dot_u8i8),
                                     std::pair(&Target::has_dot_bf16, Opcode::dot_bf16));
  passes::Options options = options_for();
  options.target.*flag = true;
  std::vector<Sizes> cases = kEdges;
  cases.push_back({{"M", 33}, {"N", 1}, {"K", 2051}});
  CHECK(count_ops(check_lowering(code == Opcode::dot_bf16 ? kBrain : kBytes, cases, options),
                  code) > 0);
  CHECK(count_ops(lowered(parse_one(kPlain), "lower", options), code) == 0);
}

TEST_CASE("pairs of bf16 along a row are read in place") {
  const std::string text = R"(
    func @f(%a: bf16[M, 38], %b: bf16[N, 38]) -> f32[M, N] {
      %c = reduce add (m < M, n < N; k < 38) from f32(0) { fcast<f32>(%a[m, k]) * fcast<f32>(%b[n, k]) }
      return %c
    })";
  passes::Options options = options_for(64);
  options.target.has_dot_bf16 = true;
  const std::vector<Sizes> cases = {{{"M", 23}, {"N", 37}}};
  const ir::Function function = check_lowering(text, cases, options);
  CHECK(count_ops(function, Opcode::dot_bf16) > 0);
  CHECK(!packs_rows(function));
  check_machine_code(text, cases);
}

TEST_CASE("a transposed row factor is packed only if the caches would not hold it") {
  const auto packs = [](int m, int k) {
    const std::string text = fmt::format(R"(
      func @f(%a: f32[{1}, {0}], %b: f32[{1}, 4000]) -> f32[{0}, 4000] {{
        %c = reduce add (m < {0}, n < 4000; k < {1}) from f32(0) {{ %a[k, m] * %b[k, n] }}
        return %c
      }})",
                                         m, k);
    return packs_rows(lowered(parse_one(text), "lower", options_for(64)));
  };
  CHECK(!packs(250, 100));
  CHECK(packs(256, 100));
  CHECK(packs(250, 100000));
}

TEST_CASE("a column factor is packed only for enough rows, and a large one for fewer") {
  CHECK_THAT(describe_product(64, 512, 512), has("ready panels"));
  CHECK_THAT(describe_product(65, 512, 512), has("packed panels"));
  CHECK_THAT(describe_product(12, 1024, 1024), has("streams"));
  CHECK_THAT(describe_product(24, 1024, 1024), has("packed panels"));
  // The last panel is read under a mask.
  CHECK_THAT(describe_product(24, 509, 512), has("ready panels"));
  CHECK_THAT(describe_product(25, 509, 512), has("packed panels"));
}

TEST_CASE("a narrow panel takes more rows, unless they lie whole pages apart") {
  CHECK_THAT(describe_product(48, 16, 1000), has("8x16 blocks"));
  CHECK_THAT(describe_product(48, 16, 1024), has("6x16 blocks"));
  CHECK_THAT(describe_product(48, 64, 1000), has("6x64 blocks"));
}

TEST_CASE("rows that lie whole pages apart are prefetched backwards") {
  const auto step_between_prefetches = [](int k) {
    const ir::Function function = lowered_product(600, 16, k);
    for (const ir::Op* loop : find_ops(function, Opcode::for_loop)) {
      for (const auto& op : loop->body().ops) {
        if (op->code == Opcode::prefetch && op->operands[0]->name == "a")
          return op->indices[0].stride(loop->loops[0]).value_or(0);
      }
    }
    return ir::Expr(0);
  };
  CHECK(step_between_prefetches(1000) == 16);
  CHECK(step_between_prefetches(1024) == -16);
}

TEST_CASE("each processor gets its own dot-product instruction") {
  const auto [name, text, instruction] =
      GENERATE(table<std::string, std::string, std::string>({{"x86-64", kBytes, "pmaddwd"},
                                                             {"x86-64-v3", kBytes, "vpmaddwd"},
                                                             {"alderlake", kBytes, "vpdpbusd"},
                                                             {"znver4", kBytes, "vpdpbusd"},
                                                             {"znver4", kBrain, "vdpbf16ps"},
                                                             {"neoverse-n1", kBytes, "sdot"}}));
  const cpu::Machine machine = cpu::find_machine(name);
  const ir::Function function = lowered(parse_one(text), "plan-memory", {.target = machine.target});
  CHECK(cpu::generate({&function, 1}, machine, cpu::Format::assembly).find(instruction) !=
        std::string::npos);
}

TEST_CASE("compiled products are right across tiles, for each type and layout") {
  std::vector<Sizes> cases = kEdges;
  cases.push_back({{"M", 521}, {"N", 19}, {"K", 5}});
  cases.push_back({{"M", 40}, {"N", 531}, {"K", 6}});
  cases.push_back({{"M", 2}, {"N", 2100}, {"K", 11}});
  const std::string text =
      GENERATE(as<std::string>(), kPlain, kLinear, kBytes, kBrain,
               matmul("%a: f64[K, M], %b: f64[K, N]", "%a[k, m] * %b[k, n]", "f64", "-2"),
               matmul("%a: f16[M, K], %b: f16[N, K]", "%a[m, k] * %b[n, k]", "f16"));
  check_machine_code(text, cases);
}

TEST_CASE("known sizes choose paths of their own, which are right at their edges") {
  const auto [m, n, k, a, b, c] =
      GENERATE(table<int, int, int, std::string, std::string, std::string>({
          {20, 48, 21, "mk", "nk", "mn"},    // transposed straight into the panels
          {20, 48, 21, "mk", "kn", "mn"},    // short rows, which need no packing
          {13, 203, 9, "mk", "kn", "mn"},    // long rows read in place, the last under a mask
          {17, 19, 2100, "mk", "kn", "mn"},  // the same in blocks of the depth
          {31, 61, 20, "mk", "kn", "mn"},    // a nearly whole panel, finished in registers
          {31, 61, 21, "mk", "kn", "mn"},    // and through memory
          {128, 70, 5, "km", "kn", "mn"},    // rows packed in groups, and a narrow last panel
          {101, 70, 5, "km", "kn", "mn"},    // rows that lie side by side, read in place
          {101, 21, 5, "mk", "kn", "nm"},    // a transposed result
          {50, 9, 1200, "mk", "kn", "nm"},   // the same after several blocks of the depth
          {15, 61, 70, "mk", "nk", "mn"},    // the factors change roles
          {7, 9, 1600, "mk", "nk", "mn"},    // dot products in blocks of the depth
          {1, 65, 1030, "mk", "nk", "mn"},   // one column at a time
      }));
  const auto type =
      [sizes = std::map<char, int>{{'m', m}, {'n', n}, {'k', k}}](const std::string& axes) {
        return fmt::format("f32[{}, {}]", sizes.at(axes[0]), sizes.at(axes[1]));
      };
  const std::string text =
      fmt::format(R"(
    func @f(%a: {0}, %b: {1}) -> {2} {{
      %s = reduce add (m < {3}, n < {4}; k < {5}) from f32(2) {{ %a[{6}] * %b[{7}] }}
      %c = generic ({8} < {9}, {10} < {11}) {{ %s[m, n] + 1 }}
      return %c
    }})",
                  type(a), type(b), type(c), m, n, k, fmt::join(a, ", "), fmt::join(b, ", "), c[0],
                  c[0] == 'm' ? m : n, c[1], c[0] == 'm' ? n : m);
  passes::Options options = options_for(64);
  options.target.vector_registers = 32;
  CHECK(count_ops(check_lowering(text, {{}}, options), Opcode::kernel) == 1);
  check_machine_code(text, {{}});
}

TEST_CASE("a worker joins the tiles that share their panels, and that changes no bit") {
  const ir::Function function = lowered(parse_one(kPlain), "lower");
  CHECK(find_ops(function, Opcode::kernel)[1]->body().args.size() == 1);

  constexpr std::int64_t kRows = 601;
  constexpr std::int64_t kColumns = 70;
  constexpr std::int64_t kDepth = 1100;
  std::vector<float> numbers(kRows * kDepth);
  for (std::size_t k = 0; k < numbers.size(); ++k) numbers[k] = std::sin(static_cast<float>(k));
  const CompiledFunction compiled = compile(Program::parse(kPlain)).function("f");
  const auto product_on = [&](int threads) {
    Context context(threads);
    std::vector<float> results(kRows * kColumns);
    compiled({view(numbers, {kRows, kDepth}), view(numbers.data(), {kDepth, kColumns})},
             {view(results, {kRows, kColumns})}, context);
    return results;
  };
  const std::vector<float> alone = product_on(1);
  CHECK(std::ranges::count(alone, 0) == 0);
  for (const int threads : {2, 13}) CHECK((product_on(threads) == alone));
}

TEST_CASE("a prologue and an epilogue run inside the kernel") {
  const std::string text = R"(
    func @f(%x: f32[M, 128], %bytes: i8[N, 64], %scales: f16[N, 4], %bias: f32[N], %c: f32[M, N]) -> (f32[M, N], i8[M, N]) {
      %w = generic (n < N, k < 128) {
        %bits = and(lshr(zext<i32>(%bytes[n, k / 2] * 37), itrunc<i32>(index(k % 2 * 4))), i32(15))
        sitofp<f32>(%bits - 8) * fcast<f32>(%scales[n, k / 32])
      }
      %y = reduce add (m < M, n < N; k < 128) from %c[m, n] { %x[m, k] * %w[n, k] }
      %z = generic (m < M, n < N) { maximum(%y[m, n] + %bias[n], f32(0)) }
      %q = generic (m < M, n < N) { fptosi<i8>(minimum(%z[m, n], f32(127))) }
      return %z, %q
    })";
  const std::vector<Sizes> cases = {
      {{"M", 1}, {"N", 21}}, {{"M", 7}, {"N", 3}}, {{"M", 35}, {"N", 17}}};
  const ir::Function function = check_lowering(text, cases);
  CHECK(count_ops(function, Opcode::kernel) == 2);  // of which a call runs one
  CHECK(temporaries(function).empty());
  CHECK(count_ops(function, Opcode::gather) == 0);
  check_machine_code(text, cases);

  passes::Options options = options_for(64);
  options.target.has_lookup = true;
  const ir::Function with_tables = check_lowering(text, cases, options);
  const auto lookups = find_ops(with_tables, Opcode::lookup);
  CHECK(std::ranges::any_of(lookups,
                            [](const ir::Op* op) { return op->operands[0]->is(Opcode::mul); }));
}

TEST_CASE("an epilogue may update its addend in place, on a last block that repeats a row") {
  check_lowering(R"(
    func @f(%a: f32[M, 5], %b: f32[5, 16], %c: f32[M, 16]) -> f32[M, 16] alias %c {
      %y = reduce add (m < M, n < 16; k < 5) from %c[m, n] { %a[m, k] * %b[k, n] }
      return %y
    })",
                 {{{"M", 17}}, {{"M", 19}}});
}

TEST_CASE("a contraction is recognised however its loops are spelled") {
  const std::string text =
      GENERATE(as<std::string>(),
               // Batched, with the result transposed.
               R"(func @f(%a: f32[3, 14, 9], %b: f32[3, 9, 20]) -> f32[20, 3, 14] {
        %c = reduce add (n < 20, h < 3, m < 14; k < 9) from f32(0) { %b[h, k, n] * %a[h, m, k] }
        return %c })",
               // Two loops of each kind, as packed operands have.
               R"(func @f(%a: f32[2, 5, 8, 2], %b: f32[3, 5, 16, 2]) -> f32[2, 3, 8, 16] {
        %c = reduce add (i < 2, j < 3, m < 8, n < 16; p < 5, k < 2) from f32(1) { %a[i, p, m, k] * %b[j, p, n, k] }
        return %c })",
               // A padded convolution.
               R"(func @f(%x: f32[3, 4, 19], %w: f32[14, 3, 3, 3]) -> f32[14, 4, 19] {
        %c = reduce add (f < 14, i < 4, j < 19; c < 3, p < 3, q < 3) from f32(0) { %x[c, i + p - 1, j + q - 1] * %w[f, c, p, q] }
        return %c })",
               // A matrix and a vector, either way round.
               R"(func @f(%a: f32[67, 45], %x: f32[45]) -> f32[67] {
        %c = reduce add (m < 67; k < 45) from f32(0) { %a[m, k] * %x[k] }
        return %c })",
               R"(func @f(%a: f32[45, 67], %x: f32[45]) -> f32[67] {
        %c = reduce add (m < 67; k < 45) from %x[m] { %x[k] * %a[k, m] }
        return %c })",
               // Gathered rows, and few columns.
               R"(func @f(%a: f32[5, 40], %ids: i64[50], %b: f32[40, 3]) -> f32[50, 3] {
        %c = reduce add (m < 50, n < 3; k < 40) from f32(0) {
          %id = %ids[m]
          %a[%id, k; else 0] * %b[k, n]
        }
        return %c })",
               // One row, and panels of a narrower type.
               R"(func @f(%a: f32[1, 19], %b: bf16[5, 19, 16]) -> f32[1, 70] {
        %c = reduce add (m < 1, n < 70; k < 19) from f32(3) {
          %a[m, k] * fcast<f32>(%b[n / 16, k, n % 16])
        }
        return %c })",
               // A column factor that is in panels already.
               R"(func @f(%a: f32[15, 9], %b: f32[3, 9, 16]) -> f32[15, 41] {
        %c = reduce add (m < 15, n < 41; k < 9) from f32(0) { %a[m, k] * %b[n / 16, k, n % 16] }
        return %c })");
  const auto kernels = descriptions(check_lowering(text, {{}}));
  CHECK_THAT(fmt::format("{}", kernels), has("contraction"));
  check_machine_code(text, {{}});
}

TEST_CASE("untile lets the packs and the unpack around a product cancel") {
  const std::string text = R"(
    func @f(%a: f32[16, 12], %b: f32[12, 48]) -> f32[16, 48] {
      %at = generic (i < 2, p < 3, m < 8, k < 4) { %a[8 * i + m, 4 * p + k] }
      %bt = generic (j < 3, p < 3, n < 16, k < 4) { %b[4 * p + k, 16 * j + n] }
      %ct = reduce add (i < 2, j < 3, m < 8, n < 16; p < 3, k < 4) from f32(0) {
        %at[i, p, m, k] * %bt[j, p, n, k]
      }
      %c = generic (m < 16, n < 48) { %ct[m / 8, n / 16, m % 8, n % 16] + 1 }
      return %c
    })";
  CHECK(find_ops(checked("untile", text), Opcode::reduce)[0]->rank == 2);
  const ir::Function function = check_lowering(text, {{}});
  CHECK(count_ops(function, Opcode::kernel) == 1);
  CHECK(count_ops(function, Opcode::gather) == 0);
  CHECK(find_ops(checked("untile", kPlain, kEdges), Opcode::generic).empty());
}

TEST_CASE("strict floating point keeps a product in index order") {
  passes::Options options = options_for();
  options.strict_fp = true;
  const ir::Function function = lowered(parse_one(kPlain), "lower", options);
  CHECK(count_ops(function, Opcode::fma) == 0);
  CHECK_THAT(descriptions(function)[0], has("fold"));
}

TEST_CASE("reads through a repeat, a small stride or a reversal need no gather") {
  const std::string subscript = GENERATE(as<std::string>(), "i / 2", "i / 32", "2 * i + 1",
                                         "95 - i", "i / 8 * 16 + i % 8", "i / 4 * 4 + 3 - i % 4");
  const std::string text = fmt::format(R"(
    func @f(%x: i16[192]) -> f32[96] {{
      %y = generic (i < 96) {{ sitofp<f32>(%x[{}]) }}
      return %y
    }})",
                                       subscript);
  const ir::Function function = check_lowering(text, {{}});
  CHECK(count_ops(function, Opcode::gather) == 0);
  for (const ir::Op* load : find_ops(function, Opcode::load)) CHECK(load->indices[1] == 1);
  check_machine_code(text, {{}});
}

}  // namespace
}  // namespace kiln::test
