#include <fmt/core.h>

#include <fstream>
#include <random>
#include <sstream>

#include "ir/builder.h"
#include "ir/parse.h"
#include "ir/print.h"
#include "support/programs.h"

using namespace kiln;
using namespace kiln::ir;
using namespace kiln::test;

namespace {

// Between them these use every op that is not a scalar op, and every field, as the printer writes.
const std::string kGraph =
    R"(func @graph(%x: f32[M, N], %n: i32[2], %ok: i1[], %z: f16[2*K + 1]) -> (f32[M], i64[M], f32[]) {
  size K = %n[1]
  require K <= N "a \"quoted\" \\ reason\n\x09"
  require N multiple_of 4 ""
  require M == N / 2 "halves"
  %zeros = fill f32[M] -0
  %one = fill f32[] 1
  %tiles = pack %x along [1, 0, 0, 1] into f32[(N + 3) / 4, (M - 1) / K + 1, K, 4] padding %one
  %whole = unpack %tiles along [1, 0, 0, 1] into f32[M, N]
  %panels = pack %whole along [0, 1, 1] into f32[M, N / 4, 4]
  %top = generic (j < N) { %panels[0, j / 4, j % 4; panels 4] }
  %picked = generic (j < 4) { %panels[K, 0, j; else 0; panels 4] }
  %table = dense f32[2, 2] [1.5, -inf, nan, 0x7fc00001]
  %best, %at = reduce ogt (i < M; j < min(N, i + 1)) from f32(-inf) { %x[i, j] }
  %total = reduce add (; i < M, j < N) from f32(0) { %x[i, j] - (%table[i % 2, 0] - f32(1)) }
  %a, %b = fold (i < M; j < N) carry (%p = %zeros[i], %q = i8(-1)) { %p, %q + i8(1) }
  %c = fold (i < M;) carry (%p) from {
    %first = %x[i, 0]
    yield %first * %first
  } { %p }
  %y = group {
    %part = reduce fma (i < M, j < 2; k < (N + 1) / 2) partial axes [0] from f32(-0) { %x[i, 2*k + j] }
    %row = generic (i < M) axes [0] {
      %where = sext<i64>(%n[i]) * index(3 - i)
      %sum = for (1 <= j < K) step 2 carry (%s = f32(0)) { %s + %part[i, %where] }
      %safe = if olt(%sum, f32(0)) else (%sum) { neg(%sum) }
      yield %safe
    }
    yield %row
  }
  %running = scan (i < M; j < N) carry (%p = f32(1)) { %p * %x[i, j] }
  %mean = attention (i < M; j < N) from f32(0) { %x[i, j], %running[i, j] }
  %next = scatter %x (j < N) at { index(M - 1), j } { %mean[j] }
  assert %ok "message"
  return %y, %at, %total
}
)";

const std::string kFlow =
    R"(func @flow(%"a/b:0": u8[N], %"7": i1[], %x: f32[N]) -> ("y \"0\"": f32[S], u64[K], f32[N, W]) {
  %n = reduce add (; i < N) from i64(0) { zext<i64>(%"a/b:0"[i]) }
  size K = %n
  require K <= N "too many"
  %order = sort %x, %"a/b:0" first K by (%a, %b, %c, %d) { or(olt(%a, %c), ult(%b, %d)) }
  %y = if %"7" sizes (S) -> (f32[S]) {
    require N multiple_of 2 "even"
    %grown = while sizes (G) -> (f32[G]) carry (%now = %x) {
      %more = generic () { slt(G, i64(9)) }
      yield %more
    } do {
      %longer = fill f32[G + 1] 0
      yield %longer
    }
    yield %grown
  } else { %x }
  %last, %all = for (k < N) sizes (W) -> (f32[N], f32[N, W]) carry (%state = %x) {
    size L = %n
    %some = generic (i < L) { %state[i + k] }
    yield %state, %some
  }
  return %y, %order, %all
}
)";

const std::string kTiles = R"(func @tiles(%x: f32[N]) -> f32[N] {
  %y = alloc f32[N]
  kernel (t < N / 4) with (block_q = N + 1, streamed = true) {
    %a = generic (i < 2, k < 2) with (softmax_weights = true) {
      %0 = load %x[2*i + 4*t + k]
      yield exp(%0)
    }
    %zeros = generic (i < 1, j < 2) { f32(0) }
    %row = slice %a[1] rows 1
    %sums = for (i < 2) carry (%c = %zeros) {
      %1 = contract fma %row, transposed %a from %c
      yield %1
    }
    %all = insert %a[0] = %sums
    generic (i < 2, j < 2) {
      store %y[2*i + 4*t + j] = %all[i, j]
    }
  }
  group schedule(tile = [8]) into %y if min(1, N % 4) {
    %z = generic (i < N) axes [0] { %x[i] }
    yield %z
  }
  return %y
}
)";

const std::string kKernels = R"(func @"two words"(%x: f32[N]) -> f32[N] {
  %y = alloc f32[N]
  %temporary = alloc f32[N] slot 0
  kernel (t < (N + 7) / 8) "eights" cost (N, 8*N, 0) {
    %tile = alloc f32[4, 4] slot 1
    %lane = iota<i64, 8>()
    %inside = slt(%lane, broadcast<8>(index(N - 8*t)))
    %v = load<8> %x[8*t] if %inside
    %w = load<8> %x[N - 1] stride -1 if any(%inside)
    %g = gather %x[%lane] if %inside
    %table = load<16> %x[0]
    store %y[16*t] = lookup(%table, iota<i32, 16>())
    prefetch %x[8*t + 64]
    transpose (4, 2) %tile[0] stride 4 = %x[t] stride N
    store %y[8*t] stride 2 = %v * %w + %g stream N - 100 if %inside
    %sum, %best, %at = lanes (t <= j < N) add from f32(0), olt from shuffle<9>(%v, %w) {
      %e = load %x[j]
      yield %e, %e
    }
    lanes (j < 4) {
      store %temporary[j] = %sum
    }
  }
  %halves = alloc f16[N]
  kernel (t < N, thread < 64) {
    %shared = alloc f16[512]
    copy<8> %shared[8*thread] = %halves[t] if slt(t, thread)
    barrier pending 1
    %a = load_matrices %shared[8*thread]
    %b = load_matrices %shared[16*thread] transposed
    %bytes = alloc i8[64]
    %words = load_word<2, 8> %bytes[16]
    store %y[0] = bitcast<f32>(%words)
    %sums = alloc i32[1024]
    multiply_tiles dot_i8 (16) %sums[0] stride 32 = %bytes[0] stride 0, %sums[t] stride 32
    %c = mma<2, 4, 4, 1, 2, 4, 4, 1>(%a, %b, broadcast<8>(f32(0)))
    barrier
    for (j < N) {
      %pair = join(bitcast<f32>(exchange<16>(i32(1))), shuffle<0>(%c, %c))
      store %y[j] = %pair
    }
  }
  return %y
}
)";

const std::string kWarpgroups = R"(func @warpgroups(%a: f16[64, 64]) -> f32[4096] {
  %y = alloc f32[4096]
  kernel (task < 1, thread < 128) among %workgroups {
    %tile = alloc f16[4096]
    producer<1> {
      arrive 0 bytes 8192
      bulk_copy<64, 64> %tile[0] signal 0 = %a[0] at (0, 0) of (64, 64) strides (1, 64)
    }
    await 0 phase 0
    %sums = start_mma (64) broadcast<32>(f32(0)), %tile[0] rows 64, %tile[0] rows 64 transposed
    %done = finish_mma(%sums) pending 0
    store %y[32*thread] = %done
  }
  return %y
}
)";

std::string with_body(const std::string& body) {
  return "func @f(%x: f32[N], %k: i32[N]) -> f32[N] {\n%y = generic (i < N) {\n" + body +
         "\n}\nreturn %y }";
}

std::string repeated(const std::string& text, int count) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

// A body of random arithmetic, with awkward and repeated name hints.
Function random_function(std::mt19937& random) {
  const std::vector<std::string> hints{"",    "",    "",      "",     "x",   "x.1", "0",
                                       "7up", "a b", "yield", "for",  "min", "nan", "é",
                                       "i",   "N",   ".",     "size", "f32"};
  const auto any_of = [&](const auto& items) { return items[random() % items.size()]; };
  Builder b(any_of(hints));
  const Expr n = b.dimension(any_of(hints));
  const Expr m = b.dimension(any_of(hints));
  const Val x = b.parameter(any_of(hints), i64, {m + n * 2, m, n});
  const Expr k = b.element_symbol(x, 0, any_of(hints));
  Op op{.code = Opcode::generic, .loops = {b.loop(0, n, any_of(hints))}, .rank = 2};
  op.loops.insert(op.loops.begin(), b.loop(0, min(m, k), any_of(hints)));
  b.add_region(op, {}, [&] {
    std::vector<Expr> indices{op.loops[0], op.loops[1], n, m, k, 3, -2};
    Vals values{b.integer(i64, -7), op.loops[0]};
    for (int step = 0; step < 8; ++step) {
      const Expr lhs = any_of(indices) * indices[random() % 7] - any_of(indices);
      indices.push_back(apply(static_cast<Atom::Kind>(1 + random() % 4), lhs, any_of(indices)));
      const Val element = b.read(x, {indices.back(), any_of(indices), any_of(values)});
      const auto code = any_of(std::vector{Opcode::add, Opcode::sub, Opcode::mul, Opcode::smax});
      values.push_back(b.scalar(code, {values.back(), b.scalar(code, {element, any_of(values)})}));
      b.suggest_name(any_of(values), any_of(hints));
    }
    return Vals{values.back()};
  });
  return b.finish(b.append_nest(std::move(op)));
}

}  // namespace

TEST_CASE("text that is already as the printer writes it comes back unchanged") {
  const std::string text = GENERATE(kGraph, kFlow, kTiles, kKernels, kWarpgroups);
  CHECK(print(parse_one(text)) == text);
}

TEST_CASE("the sample texts use every op that is not a scalar op") {
  const std::vector<Function> functions =
      parse(kGraph + kFlow + kTiles + kKernels + kWarpgroups, "all.kiln");
  for (auto code = Opcode::constant; code <= Opcode::any;
       code = static_cast<Opcode>(static_cast<int>(code) + 1)) {
    CAPTURE(name_of(code));
    CHECK(
        std::ranges::any_of(functions, [&](const Function& f) { return count_ops(f, code) > 0; }));
  }
}

TEST_CASE("random functions keep their text and their meaning") {
  std::mt19937 random(1);
  const std::vector arguments{make_array<int>(i64, {4, 2, 1}, {2, 1, 0, -1, 1, 3, 0, 1})};
  for (int round = 0; round < 200; ++round) {
    const Function function = random_function(random);
    check_round_trip(function);
    CHECK(interp::interpret(parse_one(print(function)), arguments) ==
          interp::interpret(function, arguments));
  }
}

TEST_CASE("shorthands mean what they stand for") {
  const auto [brief, full] = GENERATE(table<std::string, std::string>({
      {"1 - %x[i] * -2.5e-1", "f32(1) - %x[i] * f32(-0.25)"},
      {"-%x[i] / (2)", "neg(%x[i]) / f32(2)"},
      {"select(true, -inf, %x[i])", "select(i1(1), f32(-inf), %x[i])"},
      {"powi(%x[i], 3)", "powi(%x[i], i32(3))"},
      {"sitofp<f32>(-%k[i] / 2)", "sitofp<f32>(sdiv(i32(0) - %k[i], i32(2)))"},
      {"%x[i%2] + // more\n %x[(i\n - 1)]", "%x[i % 2] + %x[i - 1]"},
      {"%x[sext<i64>(%k[i])]", "%0 = sext<i64>(%k[i])\n    yield %x[%0]"},
      {"%a = %x[i]\n -%a", "yield neg(%a)"},
      {"for (j < i) carry (%s = f32(0)) { %s }", "%0 = for (j < i) carry (%s = f32(0)) { %s }"},
      {"%x[-9223372036854775808 * i - (i / 2)]", "%x[-9223372036854775808*i - (i / 2)]"},
  }));
  const Function function = parse_one(with_body(brief));
  CHECK_THAT(print(function), has(full));
  check_round_trip(function);
}

TEST_CASE("a byte order mark and other line endings change nothing") {
  const std::string ending = GENERATE("\r\n", "\r", " // note\r\n\t");
  std::string text = "\xEF\xBB\xBF";
  for (const char c : kGraph) text += c == '\n' ? ending : std::string(1, c);
  CHECK(print(parse_one(text)) == kGraph);
  CHECK_THROWS_WITH(parse_one("func @f() {" + ending + ending + "?"), has("test.kiln:3:"));
}

TEST_CASE("an error in a body gives its place and its cause") {
  const auto [body, message] = GENERATE(table<std::string, std::string>({
      {"%x[i] + %w[i]", "3:9: %w is not defined"},
      {"%x[j]", "3:4: 'j' is not a loop index or a symbol"},
      {"%x[i, i]", "3:1: %x is f32[N], and cannot be read with 2 subscripts"},
      {"%x[%k[i]]", "3:4: an index must be an i64, but this is i32"},
      {"%x[i] + %k[i]", "3:7: 'add' cannot take f32, i32"},
      {"1 + 2", "3:1: nothing here gives 1 a type"},
      {"%k[i] * 1.5", "3:9: 1.5 is not a value of type i32"},
      {"i8(256)", "256 is not a value of type i8"},
      {"f16(1e5)", "1e5 is not a value of type f16"},
      {"f8E4M3FN(inf)", "inf is not a value of type f8E4M3FN"},
      {"gelu(%x[i])", "3:1: 'gelu' is not a scalar operation"},
      {"fcast(%x[i])", "expected a result type"},
      {"exp()", "'exp' has no operands"},
      {"%x = f32(1)", "3:1: %x is already defined"},
      {"%a, %b = f32(1)", "has 1 results, but 2 are named"},
      {"%x[i / 0]", "3:6: this divides by zero"},
      {"%x[4611686018427387904 * 4]", "3:27: a size or index expression is too large"},
      {"%x[18446744073709551615]", "overflows 64 bits"},
      {"%x[i] # 2", "3:7: unexpected character '#'"},
      {"%x[i] \xE2\x88\x92 2", "3:7: unexpected byte 0xe2"},
      {"\"open", "3:1: this string does not end"},
      {"%a = %x[i] * 2\n  - %x[i]", "4:3: a line that starts with '-' is ambiguous"},
      {"%a = %x[i]\n%b = %a * 2\n- %a\n%b", "5:1: a line that starts with '-' is ambiguous"},
      {"%a = lanes (j < N) add from f32(0) { %x[j] }\n-%x[i]", "4:1: a line that starts with '-'"},
      {"%a = lanes (j < N) add from f32(0) { %x[j] } - %x[i]", "3:46: expected the end of this"},
      {"%a = %x[i] * 2 (%x[i] + 1)", "3:16: expected the end of this statement's line"},
      {"", "2:22: this body yields nothing"},
      {"%k[i]", "5:1: result 0 is i32[N], but the signature says f32[N]"},
  }));
  CHECK_THROWS_WITH(parse_one(with_body(body)), has(message));
}

TEST_CASE("a negation is yielded where it cannot be a subtraction") {
  for (const char* body : {"-%x[i]", "%a = %x[i]\nyield -%x[i]", "%a = %x[i]\nyield\n-%x[i]",
                           "%a = %x[i]\n-%a", "%a = %x[i]\n-%x[i] *\n%a", "%a = %x[i] yield -%a"})
    CHECK(count_ops(parse_one(with_body(body)), Opcode::neg) == 1);
}

TEST_CASE("an error outside a body gives its cause") {
  const auto [text, message] = GENERATE(table<std::string, std::string>({
      {"", "1:1: expected 'func', but found the end of the text"},
      {"func @f(%x: float[2]) { return }", "expected an element type such as f32"},
      {"func @f(%x: f32[2]) { return %x }", "returns 1 results, but the signature has 0"},
      {"func @f(%n: i64) -> f32[%n] { return }", "name it first with 'size K = %n[0]'"},
      {"func @f() { %y = generic (i) { i } return }", "expected a loop such as i < N"},
      {"func @f(%x: i8[2]) -> i8[2] { scatter %x () at [0] { i8(1) } return %x }",
       "1:31: a scatter leaves its operand as it is"},
      {"func @f() { return } func @f() { return }", "1:22: @f is already defined"},
      {R"(func @f(%c: i1) { assert %c "\q" return })", "the escapes in a string"},
  }));
  CHECK_THROWS_WITH(parse_one(text), has(message));
}

TEST_CASE("deep nesting is refused, and long programs are not") {
  for (const char* opening : {"(", "-", "exp(", "%x[", "if i1(1) else () {"})
    CHECK_THROWS_WITH(parse_one(with_body(repeated(opening, 20000))), has("nest more than"));
  CHECK_THROWS_WITH(parse_one(with_body("%x[i" + repeated(" / N", 20000) + "]")), has("nest"));
  const std::string doubling = repeated("(i + N) * (", 40) + "i" + repeated(") / N", 40);
  CHECK_THROWS_WITH(parse_one(with_body("%x[" + doubling + "]")), has("factors"));
  check_round_trip(parse_one(with_body("%x[i]" + repeated(" + 1", 10000))));
}

TEST_CASE("damaged text is either read or refused with a location") {
  const std::string text = GENERATE(kGraph, kTiles, kKernels);
  std::mt19937 random(1);
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::string stray = text.substr(random() % text.size(), random() % 8);
    for (const std::string& damaged : {text.substr(0, at), std::string(text).erase(at, 1),
                                       std::string(text).replace(at, random() % 8, stray)}) {
      std::optional<Function> function;
      try {
        function = parse_one(damaged);
      } catch (const Error& error) {
        if (error.location().line == 0) FAIL(damaged << error.what());
      }
      if (function) check_round_trip(*function);
    }
  }
}

TEST_CASE("the manual's examples parse, and it lists every scalar op") {
  std::ostringstream stream;
  stream << std::ifstream(KILN_IR_MANUAL).rdbuf();
  const std::string manual = stream.str();
  int examples = 0;
  for (std::size_t at = 0; (at = manual.find("\nfunc @", at + 1)) != std::string::npos; ++examples)
    check_round_trip(parse_one(manual.substr(at, manual.find("```", at) - at)));
  CHECK(examples > 0);
  for (int code = 0; is_scalar_op(static_cast<Opcode>(code)); ++code) {
    const std::string name = fmt::format("`{}`", name_of(static_cast<Opcode>(code)));
    if (manual.find(name) == std::string::npos) FAIL_CHECK(name << " is missing");
  }
}
