// Accesses that are strided or gathered along the lanes.
#include <fmt/core.h>

#include <algorithm>

#include "harness.h"
#include "ir/print.h"

namespace kiln::test {
namespace {

using ir::Opcode;

// The vector accesses that take an instruction for each lane.
int count_slow_accesses(const ir::Function& function) {
  int count = count_ops(function, Opcode::gather);
  for (const ir::Op* load : find_ops(function, Opcode::load))
    count += load->result()->type.lanes > 1 && load->indices[1] != 1;
  for (const ir::Op* store : find_ops(function, Opcode::store))
    count += store->operands[1]->type.lanes > 1 && store->indices[1] != 1;
  return count;
}

void check_whole_vectors(const std::string& text, int bytes) {
  CAPTURE(text, bytes);
  const std::vector<Sizes> cases{{{"N", 0}}, {{"N", 5}}, {{"N", 67}}, {{"N", 1400}}};
  checked("lower", text, cases, options_for(bytes));
  const auto after = checked("vectorize", text, cases, options_for(bytes));
  CHECK(most_lanes(after) >= bytes / 4);
  CHECK(count_slow_accesses(after) == 0);
}

TEST_CASE("short rows are loaded and stored as whole vectors") {
  const int bytes = GENERATE(32, 64);
  const int width = GENERATE(2, 3, 4, 5, 6);
  for (const std::string_view program : {
           R"(func @f(%x: f32[N, {0}]) -> f32[N, {0}] {{
                %sum = reduce add (i < N; j < {0}) from f32(0) {{ %x[i, j] }}
                %y = generic (i < N, j < {0}) {{ %x[i, j] * %sum[i] }}
                return %y }})",
           R"(func @f(%x: i8[N, {0}]) -> f32[{0}, N] {{
                %y = generic (j < {0}, i < N) {{ sitofp<f32>(%x[i, j]) }}
                return %y }})",
           R"(func @f(%x: f32[{0}, N]) -> f32[N, {0}] {{
                %y = generic (i < N, j < {0}) {{ %x[j, i] }}
                return %y }})"})
    check_whole_vectors(fmt::format(fmt::runtime(program), width), bytes);
}

TEST_CASE("records of any length are parted and joined again") {
  const std::string text = fmt::format(R"(
    func @f(%x: i32[N, {0}], %planes: i32[{0}, N]) -> (i32[{0}, N], i32[N, {0}]) {{
      %parted = generic (j < {0}, i < N) {{ %x[i, j] * 16 + itrunc<i32>(j) }}
      %joined = generic (i < N, j < {0}) {{ %planes[j, i] * 16 + itrunc<i32>(j) }}
      return %parted, %joined
    }})",
                                       GENERATE(5, 7, 9, 10, 11, 12, 13, 14, 15));
  CAPTURE(text);
  checked("vectorize", text, {{{"N", 67}}}, options_for(GENERATE(32, 64)));
}

TEST_CASE("an odd record takes fewer shuffles for each vector than it has elements") {
  const auto after = checked("vectorize", R"(
    func @f(%x: f32[64, 9]) -> f32[64] {
      %y = reduce add (i < 64; j < 9) from f32(0) { %x[i, j] }
      return %y
    })",
                             {}, options_for(64));
  CHECK(count_slow_accesses(after) == 0);
  CHECK(count_ops(after, Opcode::shuffle) == 9 * 5);
}

TEST_CASE("a batch of tiny matrices, or of short dot products, has one in each lane") {
  check_whole_vectors(fmt::format(R"(
    func @f(%a: f32[N, {0}, {0}], %b: f32[N, {0}, {0}]) -> f32[N, {0}, {0}] {{
      %c = reduce add (n < N, i < {0}, j < {0}; k < {0}) from f32(0) {{ %a[n, i, k] * %b[n, k, j] }}
      return %c
    }})",
                                  GENERATE(2, 3, 4)),
                      64);
  const auto after = checked("fuse", R"(
    func @f(%x: f32[N, 9], %w: f32[9]) -> f32[N, 9] {
      %dot = reduce add (i < N; j < 9) from f32(0) { %x[i, j] * %w[j] }
      %y = generic (i < N, j < 9) { %x[i, j] - %dot[i] }
      return %y
    })");
  CHECK(count_ops(after, Opcode::group) == 1);
}

TEST_CASE("the channels of a pixel share the loop over a window's rows") {
  const std::string text = R"(
    func @f(%x: i8[4, 256, 3]) -> i32[64, 3] {
      %y = reduce add (j < 64, c < 3; r < 4, s < 4) from i32(0) { zext<i32>(%x[r, 4 * j + s, c]) }
      return %y
    })";
  const auto tiled = checked("lower", text, {}, options_for(64));
  CHECK(find_ops(tiled, Opcode::for_loop).back()->results.size() == 3);
  CHECK(count_slow_accesses(checked("vectorize", text, {}, options_for(64))) == 0);
}

TEST_CASE("products with a small matrix fuse with each other, and fill their vectors") {
  const std::string text = R"(
    func @f(%x: f32[96, 6, 6], %m: f32[6, 6]) -> f32[96, 6, 6] {
      %p = reduce add (n < 96, i < 6, j < 6; k < 6) from f32(0) { %m[i, k] * %x[n, k, j] }
      %y = reduce add (n < 96, i < 6, j < 6; k < 6) from f32(0) { %p[n, i, k] * %m[j, k] }
      return %y
    })";
  CHECK(count_ops(checked("fuse", text), Opcode::group) == 1);
  CHECK(count_slow_accesses(checked("vectorize", text, {}, options_for(64))) == 0);
}

TEST_CASE("a depthwise filter over a padded, transposed signal keeps its channels last") {
  const std::string text = R"(
    func @f(%x: f32[40, 32], %taps: f32[4, 32]) -> f32[40, 32] {
      %turned = generic (c < 32, t < 40) { %x[t, c] }
      %padded = generic (c < 32, t < 43) { %turned[c, t - 3] }
      %sum = reduce add (c < 32, t < 40; k < 4) from f32(0) { %padded[c, t + k] * %taps[k, c] }
      %y = generic (t < 40, c < 32) { -%sum[c, t] }
      return %y
    })";
  const ir::Function inlined = checked("inline", text);
  CHECK(count_ops(inlined, Opcode::select) == 0);
  const auto after = checked("channels-last", ir::print(inlined));
  CHECK(find_ops(after, Opcode::reduce).at(0)->result()->type.shape == ir::Shape{40, 32});
}

TEST_CASE("a few long columns are reduced together, with the lanes down them") {
  const std::string text = fmt::format(
      "func @f(%x: f32[M, 96, 5]) -> {}\n return %y }}",
      GENERATE(
          "f32[M, 5] {\n %y = reduce add (i < M, j < 5; k < 96) from %x[i, 0, j] { %x[i, k, j] }",
          "i64[M, 5] {\n %best, %y = reduce ogt (i < M, j < 5; k < 96) from f32(3) { %x[i, k, j] "
          "}"));
  CAPTURE(text);
  const auto tiled = checked("lower", text, {{{"M", 3}}}, options_for(64));
  CHECK(find_ops(tiled, Opcode::lanes).at(0)->combiners.size() == 5);
  CHECK(count_slow_accesses(checked("vectorize", text, {{{"M", 3}}}, options_for(64))) == 0);
}

TEST_CASE("on AVX2, records are taken apart within the halves of a register") {
  const auto after = checked("vectorize", R"(
    func @f(%x: f32[N, 4]) -> f32[N] {
      %y = generic (i < N) { %x[i, 0] * %x[i, 1] - %x[i, 2] * %x[i, 3] }
      return %y
    })");
  int checked_lanes = 0;
  for (const ir::Op* shuffle : find_ops(after, Opcode::shuffle)) {
    for (int lane = 0; shuffle->operands[0]->type.lanes == 8 && lane < 8; ++lane, ++checked_lanes)
      CHECK(shuffle->axes[lane] % 8 / 4 == lane / 4);
  }
  CHECK(checked_lanes > 0);
}

TEST_CASE("a block of short rows joins its lanes once") {
  const std::string text = fmt::format(R"(
    func @f(%x: f32[N, 4, 160]) -> f32[5] {{
      %y = reduce {} (i < 5; n < N, r < 4, j < 32) from f32(2) {{ %x[n, r, 32 * i + j] }}
      return %y
    }})",
                                       GENERATE("add", "maximum", "minnum"));
  const auto after = checked("lower", text);
  const ir::Op& lanes = *find_ops(after, Opcode::lanes).at(0);
  CHECK(lanes.results.size() == 1);
  CHECK(std::ranges::count(lanes.body().ops, Opcode::for_loop, &ir::Op::code) == 1);
  checked("vectorize", text);
}

TEST_CASE("a filter along a signal fills several registers") {
  CHECK(most_lanes(checked("vectorize", R"(
    func @f(%x: f32[2100], %taps: f32[53]) -> f32[2048] {
      %y = reduce add (i < 2048; k < 53) from f32(0) { %x[i + k] * %taps[k] }
      return %y
    })")) >= 32);
}

TEST_CASE("fuse joins siblings that take turns in one tensor") {
  const auto after = checked("fuse", R"(
    func @f(%x: f32[2 * N, 64], %rows: f32[N]) -> (f32[N, 32], f32[N, 32]) {
      %even = generic (i < N, j < 32) { -%x[2 * i, 2 * j] }
      %odd = generic (i < N, j < 32) { -%x[2 * i + 1, 2 * j + 1] }
      return %even, %odd
    })");
  CHECK(count_ops(after, Opcode::group) == 1);
}

TEST_CASE("a column that the data picks reads zero in every lane if it is out of range") {
  check_machine_code(fmt::format(R"(
    func @f(%x: f32[N, {}], %ids: i64[8]) -> f32[8, N] {{
      %y = generic (j < 8, i < N) {{
        %id = and(%ids[j], i64(1)) * 100000 + 1
        %x[i, %id; else 0]
      }}
      return %y
    }})",
                                 GENERATE(3, 8, 9, 16, 17, 200)),
                     {{{"N", 5}}, {{"N", 67}}});
}

TEST_CASE("lookups along a row keep their lanes there, and not across distant planes") {
  const auto after = checked("vectorize", R"(
    func @f(%x: f32[16, 300], %at: i64[320]) -> f32[16, 320] {
      %y = generic (c < 16, i < 320) {
        %j = %at[i]
        %x[c, %j] + %x[c, %j + 1] + %x[c, %j + 20] + %x[c, %j + 21] + %x[c, %j + 40]
      }
      return %y
    })");
  for (const ir::Op* store : find_ops(after, Opcode::store)) CHECK(store->indices[1] == 1);
  CHECK(count_ops(after, Opcode::gather) > 0);
}

TEST_CASE("a loop that takes turns between sequences runs a whole turn in each lane") {
  const int period = GENERATE(2, 3, 4);
  check_whole_vectors(fmt::format(R"(
    func @f(%x: f32[{0}, N]) -> f32[{0} * N] {{
      %y = generic (k < {0} * N) {{ %x[k % {0}, k / {0}] + sitofp<f32>(index(k % {0})) }}
      return %y
    }})",
                                  period),
                      GENERATE(32, 64));
}

TEST_CASE("a scan along rows transposes blocks of them in registers") {
  const std::string text = R"(
    func @f(%x: i32[37, 48]) -> i32[37, 48] {
      %y = scan (i < 37; j < 48) carry (%total = i32(1)) { %total * 3 + %x[i, j] }
      return %y
    })";
  const int bytes = GENERATE(16, 32, 64);
  checked("lower", text, {}, options_for(bytes));
  const auto after = checked("vectorize", text, {}, options_for(bytes));
  CHECK(most_lanes(after) == bytes / 4);
  CHECK(count_slow_accesses(after) == 0);
}

TEST_CASE("a scan of masks is not written out, as they would still be loaded lane by lane") {
  const auto after = checked("lower", R"(
    func @f(%x: i1[70, 48]) -> i1[70, 48] {
      %y = scan (i < 70; j < 48) carry (%seen = i1(false)) { xor(%seen, %x[i, j]) }
      return %y
    })");
  CHECK(count_ops(after, Opcode::load) == 1);
}

TEST_CASE("the edge of a strided loop repeats iterations, unless it updates what it reads") {
  const auto after = [](std::string_view target) {
    return checked("vectorize", fmt::format(R"(
      func @f(%x: f32[42]) -> (f32[21], f32[21]) {{
        %a = alloc f32[21]
        %b = alloc f32[21]
        kernel (task < 1) "" cost (1, 1, 1) {{
          lanes (i < 21) {{
            store %a[i] = f32(1)
            store %b[i] = f32(2)
          }}
          lanes (i < 21) {{
            %old = load %a[i]
            %new = load %x[2 * i]
            store {}[i] = %old + %new
          }}
        }}
        return %a, %b
      }})",
                                            target));
  };
  CHECK(count_slow_accesses(after("%b")) == 0);
  CHECK(count_slow_accesses(after("%a")) == 1);
}

TEST_CASE("a gather that is the same for every row is worked out once for a tile of rows") {
  const auto has_rows_inside = [](std::string_view subscript) {
    const auto after = checked("lower", fmt::format(R"(
      func @f(%x: f32[20, 8], %ids: i64[20, 40]) -> f32[20, 40] {{
        %y = generic (i < 20, j < 40) {{ exp(%x[i, {}]) }}
        return %y
      }})",
                                                    subscript));
    return std::ranges::count(find_ops(after, Opcode::lanes).at(0)->body().ops, Opcode::for_loop,
                              &ir::Op::code) > 0;
  };
  CHECK(has_rows_inside("%ids[0, j]"));
  CHECK(!has_rows_inside("%ids[i, j]"));
}

TEST_CASE("a short sum of lookups is scalar, and written out") {
  const auto after = checked("lower", R"(
    func @f(%x: f32[6], %ids: i64[N, 5]) -> f32[N] {
      %y = reduce add (i < N; j < 5) from f32(0) { %x[%ids[i, j]] }
      return %y
    })");
  CHECK(count_ops(after, Opcode::lanes) == 0);
  CHECK(count_ops(after, Opcode::load) == 10);
}

TEST_CASE("a loop is cut where a concatenation or a padding changes sides") {
  const std::string_view body =
      GENERATE("select(slt(j, 25), %a[i, j], -%b[i, j - 25])", "%a[i, j - 1] + %a[i, j - 40]");
  const std::string text = fmt::format(R"(
    func @f(%a: f32[3, 25], %b: f32[3, 40]) -> f32[3, 65] {{
      %y = generic (i < 3, j < 65) {{ {} }}
      return %y
    }})",
                                       body);
  const auto after = checked("lower", text);
  CHECK(count_ops(after, Opcode::lanes) >= 2);
  CHECK(count_ops(after, Opcode::select) == 0);
  for (const ir::Op* load : find_ops(after, Opcode::load)) CHECK(load->operands.size() == 1);
  checked("vectorize", text);
}

TEST_CASE("fuse does not reorder a large op for the sake of a small table") {
  const auto groups = [](std::string_view loop) {
    const auto before = parse_one(fmt::format(R"(
      func @f(%x: f32[4096, 4096]) -> f32[4096, 4096] {{
        %table = generic (k < 4096) {{ exp(sitofp<f32>(k)) }}
        %y = generic (i < 4096, j < 4096) {{ %x[i, j] * %table[{}] }}
        return %y
      }})",
                                              loop));
    return count_ops(lowered(before, "fuse"), Opcode::group);
  };
  CHECK(groups("i") == 1);
  CHECK(groups("j") == 2);
}

TEST_CASE("a large result bypasses the caches, even from a loop that also reduces") {
  const auto after = lowered(parse_one(R"(
    func @f(%x: f32[4096, 4096]) -> (f32[4096, 4096], f32[4096]) {
      %y = generic (i < 4096, j < 4096) { -%x[i, j] }
      %sum = reduce add (i < 4096; j < 4096) from f32(0) { %y[i, j] }
      return %y, %sum
    })"),
                             "lower");
  REQUIRE(count_ops(after, Opcode::lanes) == 1);
  CHECK(find_ops(after, Opcode::store).at(0)->indices[2].as_constant() > 0);
}

TEST_CASE("tile prefetches from large tensors") {
  const auto prefetches = [](std::string_view result, std::string_view op) {
    const auto before = parse_one(fmt::format(
        "func @f(%x: f32[2048, 2048], %narrow: f32[65536, 128]) -> {} {{\n%y = {}\nreturn %y }}",
        result, op));
    return count_ops(lowered(before, "lower"), Opcode::prefetch);
  };
  CHECK(prefetches("f32[2048, 2048]", "generic (i < 2048, j < 2048) { %x[j, i] }") == 1);
  CHECK(prefetches("f32[2048, 2048]", "generic (i < 2048, j < 2048) { -%x[i, j] }") == 1);
  CHECK(prefetches("f32[8, 2048]", "generic (i < 8, j < 2048) { -%x[i, j] }") == 0);
  CHECK(prefetches("f32[128]", "reduce add (j < 128; i < 65536) from f32(0) { %narrow[i, j] }") ==
        1);
}

TEST_CASE("prefetching follows the loops, and asks for each line once") {
  const auto requests = [](std::string_view shape, std::string_view op) {
    const auto after = lowered(
        parse_one(fmt::format("func @f(%x: f32[4096, 1024], %p: f32[400000, 3]) -> f32[{}] {{\n"
                              "%y = {}\nreturn %y }}",
                              shape, op)),
        "lower");
    std::vector<std::int64_t> distances;
    for (const ir::Op* request : find_ops(after, Opcode::prefetch)) {
      if (request->operands[0] != after.body.yields[0])
        distances.push_back(request->indices[0].constant_term());
    }
    return distances;
  };
  using Distances = std::vector<std::int64_t>;
  // Four rows on, and not in the part of this row that nothing reads.
  CHECK(requests("4096, 128", "generic (i < 4096, j < 128) { exp(%x[i, j]) }") ==
        Distances{4 * 1024});
  CHECK(requests("4094, 1024",
                 "generic (i < 4094, j < 1024) { %x[i, j] + %x[i + 1, j] + %x[i + 2, j] }") ==
        Distances{2 * 1024 + 512});
  CHECK(requests("400000", "reduce add (i < 400000; j < 3) from f32(0) { %p[i, j] }") ==
        Distances{513});
  CHECK(requests("4096, 500", "generic (i < 4096, j < 500) { %x[i, 499 - j] }") ==
        Distances{3 * 1024 + 499});
}

TEST_CASE("what nests with the same lanes hand each other lies along those lanes") {
  constexpr std::string_view kText = R"(
    func @f(%p: f32[N, 4], %c: f32[19, 4]) -> f32[N] {
      %d = reduce add (i < N, j < 19; k < 4) from f32(0) { abs(%p[i, k] - %c[j, k]) }
      %y = reduce minimum (i < N; j < 19) from f32(inf) { %d[i, j] }
      return %y
    })";
  const std::vector<Sizes> cases{{{"N", 0}}, {{"N", 5}}, {{"N", 67}}, {{"N", 300}}};
  const ir::Function after = checked("lower", kText, cases);
  int accesses = 0;
  for (const ir::Op* loop : find_ops(after, Opcode::lanes)) {
    ir::walk(loop->body(), [&](const ir::Op& op) {
      if ((op.code != Opcode::load && op.code != Opcode::store) || op.operands[0]->name != "d")
        return;
      ++accesses;
      CHECK(op.indices[0].stride(loop->loops[0]) == ir::Expr(1));
    });
  }
  CHECK(accesses >= 2);
  check_machine_code(std::string(kText), cases);
}

TEST_CASE("long records are transposed in squares") {
  const auto shuffles = [](int width) {
    std::string sum = "%x[i, 0]";
    for (int k = 1; k < width; ++k) sum += fmt::format(" - %x[i, {}]", k);
    const std::string text = fmt::format(
        "func @f(%x: f32[64, {}]) -> f32[64] {{\n%y = generic (i < 64) {{ {} }}\nreturn %y }}",
        width, sum);
    passes::Options options = options_for(32);
    options.target.shuffle_bytes = 16;
    return count_ops(checked("vectorize", text, {{}}, options), Opcode::shuffle);
  };
  CHECK(shuffles(4) > 0);
  CHECK(shuffles(8) == 2 * shuffles(4));
}

TEST_CASE("a sum down columns is split, although it takes a number from each row") {
  const auto reductions = [](std::string_view subscript) {
    return count_ops(checked("split-reduction",
                             fmt::format(R"(
      func @f(%x: i32[1024, 1024]) -> i32[1024] {{
        %top = reduce smax (a < 1024; b < 1024) from i32(0) {{ %x[{}] }}
        %y = reduce add (j < 1024; i < 1024) from i32(0) {{ smin(%x[i, j], %top[{}]) }}
        return %y
      }})",
                                         subscript == "i" ? "a, b" : "b, a", subscript),
                             {{}}),
                     Opcode::reduce);
  };
  CHECK(reductions("i") == 3);
  CHECK(reductions("j") == 2);
}

TEST_CASE("a tiny table of its own indices is inlined") {
  const auto groups = [](int length) {
    const std::string text = fmt::format(R"(
      func @f(%x: i32[40, {0}]) -> i32[40] {{
        %t = generic (j < {0}) {{ shl(i32(1), itrunc<i32>(j)) * i32(3) + i32(1) }}
        %y = reduce add (i < 40; j < {0}) from i32(0) {{ %x[i, j] * %t[j] }}
        return %y
      }})",
                                         length);
    return count_ops(checked("inline", text, {{}}), Opcode::generic);
  };
  CHECK(groups(8) == 0);
  CHECK(groups(24) == 1);
}

TEST_CASE("tile prefetches large results, unless they may stream") {
  const auto prefetches_result = [](std::string_view rows, std::string_view body) {
    const auto after = lowered(parse_one(fmt::format(R"(
      func @f(%x: f32[{0}, 1024]) -> f32[{0}, 1024] {{
        %sum = reduce add (i < {0}; j < 1024) from f32(0) {{ %x[i, j] }}
        %y = generic (i < {0}, j < 1024) {{ {1} }}
        return %y
      }})",
                                                     rows, body)),
                               "lower");
    return std::ranges::any_of(find_ops(after, Opcode::prefetch), [&](const ir::Op* op) {
      return op->operands[0] == after.body.yields[0];
    });
  };
  for (const char* body : {"-%x[i, j]", "%x[i, j] / %sum[i]"}) {
    CAPTURE(body);
    CHECK(prefetches_result("1024", body));
    CHECK_FALSE(prefetches_result("8", body));
    CHECK_FALSE(prefetches_result("8192", body));
    CHECK_FALSE(prefetches_result("M", body));
  }
  CHECK(prefetches_result("1024", "%x[j, i]"));
}

}  // namespace
}  // namespace kiln::test
