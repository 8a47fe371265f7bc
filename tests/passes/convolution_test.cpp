// Convolutions: their layout, and the kernels of other products whose rows or sums span much.
#include <fmt/format.h>

#include <algorithm>

#include "ir/print.h"
#include "passes/harness.h"

namespace kiln::test {
namespace {

using ir::Opcode;

// A strided convolution with a bias, a pooling, a 1x1 convolution and a residual.
constexpr std::string_view kNetwork = R"(
  func @f(%x: f32[B, 8, 5, 6], %w: f32[17, 8, 3, 3], %bias: f32[17], %mix: f32[17, 17])
      -> f32[B, 17, 2, 3] {
    %padded = generic (n < B, c < 8, h < 7, v < 8) {
      select(and(ult(index(h - 1), 5), ult(index(v - 1), 6)), %x[n, c, h - 1, v - 1], f32(0))
    }
    %a = reduce add (n < B, k < 17, h < 3, v < 3; c < 8, r < 3, s < 3) from %bias[k] {
      %padded[n, c, 2*h + r, 2*v + s] * %w[k, c, r, s]
    }
    %relu = generic (n < B, k < 17, h < 3, v < 3) { maximum(%a[n, k, h, v], 0) }
    %pool = reduce maximum (n < B, k < 17, h < 2, v < 3; r < 2) from f32(0) { %relu[n, k, h + r, v] }
    %b = reduce add (n < B, k < 17, h < 2, v < 3; c < 17) from f32(0) {
      %pool[n, c, h, v] * %mix[k, c]
    }
    %y = generic (n < B, k < 17, h < 2, v < 3) { %b[n, k, h, v] + %pool[n, k, h, v] }
    return %y
  })";

std::string kernel_texts(const ir::Function& function) {
  std::string texts;
  for (const ir::Op* kernel : find_ops(function, Opcode::kernel)) texts += kernel->text + '\n';
  return texts;
}

TEST_CASE("padding with zeros becomes a view, and other padding does not") {
  const auto choices_left = [](std::string_view condition, std::string_view padding) {
    return count_ops(checked("simplify", fmt::format(R"(
      func @f(%x: f32[N]) -> f32[N + 2] {{
        %y = generic (i < N + 2) {{ select({}, %x[i - 1], f32({})) }}
        return %y
      }})",
                                                     condition, padding)),
                     Opcode::select);
  };
  CHECK(choices_left("ult(index(i - 1), N)", "0") == 0);
  CHECK(choices_left("ult(index(i - 1), N)", "-0") == 1);
  CHECK(choices_left("ult(i, N)", "0") == 1);
  CHECK(choices_left("and(ult(index(i - 1), N), ne(i, 3))", "0") == 1);
}

TEST_CASE("channels stay last from the first convolution to the results") {
  const std::string inlined = ir::print(lowered(parse_one(kNetwork), "inline"));
  const ir::Function function = checked("channels-last", inlined, {{{"B", 0}}, {{"B", 2}}});
  std::vector<std::string> types;
  for (const ir::Op* op : function.body.ops) types.push_back(ir::print(op->result()->type));
  CHECK(types == std::vector<std::string>{"f32[B, 5, 6, 8]", "f32[B, 3, 3, 17]", "f32[B, 3, 3, 17]",
                                          "f32[B, 2, 3, 17]", "f32[B, 2, 3, 17]",
                                          "f32[B, 17, 2, 3]"});
}

TEST_CASE("a convolution runs as a product of its pixels and its packed filter") {
  lowered_and_checked(kNetwork, {{{"B", 1}}, {{"B", 3}}});
  passes::Options roomy = options_for();
  roomy.target.core_cache_bytes = 1 << 30;  // so that it is no chain
  const ir::Function function = lowered(parse_one(kNetwork), "lower", roomy);
  CHECK_THAT(kernel_texts(function), has("contraction + generic; 6x16 blocks of ready panels"));
  CHECK_THAT(kernel_texts(function), !has("scalar"));
}

TEST_CASE("windows that lie inside the image are read in place") {
  const std::string text = R"(
    func @f(%x: f32[H, 9, 16], %w: f32[2, 2, 16, 9]) -> f32[H, 9, 9] {
      %y = reduce add (h < H, v < 9, k < 9; r < 2, s < 2, c < 16) from f32(1) {
        %x[h + r - 1, v + 2*s - 1, c] * %w[r, s, c, k]
      }
      return %y
    })";
  const ir::Function function = lowered_and_checked(text, {{{"H", 1}}, {{"H", 5}}});
  CHECK(std::ranges::any_of(find_ops(function, Opcode::load), [&](const ir::Op* load) {
    return load->operands == ir::Vals{function.parameters[0]} && load->result()->type.lanes == 1;
  }));
}

TEST_CASE("results whose pixels lie side by side are stored as whole vectors") {
  const ir::Function function = lowered_and_checked(R"(
    func @f(%x: f32[2, 8, H, 9], %w: f32[9, 8, 2, 2], %skip: f32[2, 9, H, 9]) -> f32[2, 9, H, 9] {
      %y = reduce add (n < 2, k < 9, h < H, v < 9; c < 8, r < 2, s < 2) from f32(0) {
        %x[n, c, h + r - 1, v + s - 1] * %w[k, c, r, s]
      }
      %z = generic (n < 2, k < 9, h < H, v < 9) { %y[n, k, h, v] + %skip[n, k, h, v] }
      return %z
    })",
                                                    {{{"H", 1}}, {{"H", 13}}});
  CHECK(count_ops(function, Opcode::gather) == 0);
  for (const ir::Op* store : find_ops(function, Opcode::store)) {
    if (store->operands[0] == function.body.yields[0]) CHECK(store->indices[1] == 1);
  }
}

TEST_CASE("short runs of results bypass the caches only if they start on a line") {
  const int length = GENERATE(75000, 75008);
  const ir::Function function = lowered(parse_one(fmt::format(R"(
    func @f(%x: f32[3, {0}], %w: f32[384, 3, 3]) -> f32[384, {0}] {{
      %y = reduce add (k < 384, v < {0}; c < 3, s < 3) from f32(0) {{ %x[c, v + s - 1] * %w[k, c, s] }}
      return %y
    }})",
                                                              length)),
                                        "lower");
  const auto streams = [](const ir::Op* store) { return store->indices[2].constant_term() > 0; };
  CHECK(std::ranges::any_of(find_ops(function, Opcode::store), streams) == (length % 16 == 0));
}

TEST_CASE("grouped and transposed convolutions get their channels last too") {
  const std::string image =
      GENERATE(as<std::string>(), "%x[8*g + c, v + s - 1]",
               "select(eq(index((v + s) % 2), 0), %x[c, (v + s) / 2], f32(0))");
  const ir::Function function = lowered_and_checked(fmt::format(R"(
    func @f(%x: f32[16, 11], %w: f32[2, 9, 8, 3]) -> f32[2, 9, 11] {{
      %y = reduce add (g < 2, k < 9, v < 11; c < 8, s < 3) from f32(0) {{ {} * %w[g, k, c, s] }}
      return %y
    }})",
                                                                image),
                                                    {{}});
  CHECK(ir::print(temporaries(function).at(0)->type) == "f32[11, 16]");
}

TEST_CASE("the words of a dot-product instruction stay within one pixel") {
  const ir::Function before = parse_one(R"(
    func @f(%x: i8[15, 64], %w: i8[3, 64, 9]) -> i32[15, 9] {
      %y = reduce add (v < 15, k < 9; s < 3, c < 64) from i32(0) {
        sext<i32>(%x[v + s - 1, c]) * sext<i32>(%w[s, c, k])
      }
      return %y
    })");
  passes::Options options = options_for();
  options.target.has_dot_u8i8 = true;
  const ir::Function after = lowered(before, "plan-memory", options);
  CHECK(count_ops(after, Opcode::dot_u8i8) > 0);
  CHECK(count_ops(after, Opcode::gather) == 0);
  const auto arguments = random_arguments(before, {});
  CHECK(interp::interpret(after, arguments) == interp::interpret(before, arguments));
}

TEST_CASE("a grouped convolution keeps its channels last, and its epilogue") {
  const ir::Function function = lowered_and_checked(R"(
    func @f(%x: f32[16, 9], %w: f32[2, 8, 8, 2], %mix: f32[8, 16]) -> f32[8, 8] {
      %a = reduce add (g < 2, k < 8, v < 8; c < 8, s < 2) from f32(0) { %x[8*g + c, v + s] * %w[g, k, c, s] }
      %relu = generic (k < 16, v < 8) { maximum(%a[k / 8, k % 8, v], 0) }
      %y = reduce add (k < 8, v < 8; c < 16) from f32(0) { %relu[c, v] * %mix[k, c] }
      return %y
    })",
                                                    {{}});
  const ir::Vals buffers = temporaries(function);
  CHECK(std::ranges::count(buffers, "f32[8, 2, 8]",
                           [](ir::Val buffer) { return ir::print(buffer->type); }) == 1);
  CHECK_THAT(kernel_texts(function), has("contraction + generic"));
}

TEST_CASE("neighbouring points of a depthwise filter share their loads") {
  const int width = GENERATE(14, 13);
  const ir::Function function = lowered_and_checked(fmt::format(R"(
    func @f(%x: f32[9, {0}, 16], %w: f32[16, 3, 3], %bias: f32[16]) -> f32[9, {0}, 16] {{
      %y = reduce add (h < 9, v < {0}, c < 16; r < 3, s < 3) from f32(0) {{
        %x[h + r - 1, v + s - 1, c] * %w[c, r, s]
      }}
      %z = generic (h < 9, v < {0}, c < 16) {{ maximum(%y[h, v, c] + %bias[c], 0) }}
      return %z
    }})",
                                                                width),
                                                    {{}});
  CHECK(ir::print(temporaries(function).at(0)->type) == "f32[3, 3, 16]");
  const ir::Op& filter = *find_ops(function, Opcode::kernel).back();
  int loads = 0;
  int products = 0;
  ir::walk(filter.body(), [&](const ir::Op& op) {
    loads += op.code == Opcode::load;
    products += op.code == Opcode::fma;
    CHECK(op.code != Opcode::alloc);  // the epilogue takes the sums from their registers
  });
  CHECK(2 * loads < 3 * products);  // a single point has two loads for each product
}

TEST_CASE("a large depthwise filter transposes its image, and a run of frames does not") {
  const auto transposes = [](std::string_view loops, std::string_view read) {
    const ir::Function after = checked("channels-last",
                                       fmt::format(R"(
      func @f(%x: f32[16, 6, 40]) -> f32[16, 6, 8] {{
        %y = reduce maximum (c < 16, h < 6, v < 8; {}) from f32(0) {{ {} }}
        return %y
      }})",
                                                   loops, read),
                                       {{}});
    return count_ops(after, Opcode::generic) > 0;
  };
  CHECK(transposes("r < 9, s < 9", "%x[c, h + r - 4, v + s - 4]"));
  CHECK_FALSE(transposes("r < 3, s < 3", "%x[c, h + r - 1, v + s - 1]"));
  CHECK_FALSE(transposes("s < 100", "%x[c, h, 4*v + s]"));
}

TEST_CASE("a gathered image is stored, and a converted one is padded by its own read") {
  const auto inlined = [](std::string_view element) {
    return lowered(parse_one(fmt::format(R"(
      func @f(%x: f16[16, 40], %at: i64[16], %w: f32[16, 16, 3]) -> f32[16, 40] {{
        %image = generic (c < 16, v < 40) {{ {} }}
        %y = reduce add (k < 16, v < 40; c < 16, s < 3) from f32(0) {{
          %image[c, v + s - 1] * %w[k, c, s]
        }}
        return %y
      }})",
                                         element)),
                   "inline");
  };
  const ir::Function converted = inlined("fcast<f32>(%x[c, v])");
  CHECK(count_ops(converted, Opcode::generic) + count_ops(converted, Opcode::select) == 0);
  CHECK(count_ops(inlined("fcast<f32>(%x[%at[c], v; else 0])"), Opcode::generic) == 1);
}

TEST_CASE("weights that slide too are not taken for the image") {
  passes::Options options = options_for();
  options.weights = {"w"};
  const ir::Function after = checked("channels-last", R"(
    func @f(%x: f32[8, 9], %w: f32[48, 8]) -> f32[16, 10] {
      %y = reduce add (k < 16, v < 10; c < 8, s < 3) from f32(0) { %w[k + 16*s, c] * %x[c, v + s - 2] }
      return %y
    })",
                                     {{}}, options);
  CHECK(ir::print(find_ops(after, Opcode::reduce)[0]->result()->type) == "f32[10, 16]");
}

TEST_CASE("a small window with few channels is unrolled") {
  const ir::Function function = lowered_and_checked(R"(
    func @f(%x: f32[3, 5, 33], %w: f32[16, 3, 3, 3]) -> f32[3, 17, 16] {
      %y = reduce add (h < 3, v < 17, k < 16; c < 3, r < 3, s < 3) from f32(0) {
        %x[c, 2*h + r - 1, 2*v + s - 1] * %w[k, c, r, s]
      }
      return %y
    })",
                                                    {{}});
  CHECK(count_ops(function, Opcode::fma) >= 27 * 6);
}

TEST_CASE("a convolution's depth may take several blocks") {
  lowered_and_checked(R"(
    func @f(%x: f32[4, 200], %w: f32[5, 200, 9]) -> f32[2, 9] {
      %y = reduce add (v < 2, k < 9; s < 5, c < 200) from f32(1) { %x[v + s - 1, c] * %w[s, c, k] }
      return %y
    })",
                      {{}});
}

TEST_CASE("a depthwise convolution has its lanes along the channels") {
  const ir::Function function = lowered_and_checked(R"(
    func @f(%x: f32[70, 16], %w: f32[5, 16]) -> f32[66, 16] {
      %y = reduce add (v < 66, c < 16; s < 5) from f32(0) { %x[v + s, c] * %w[s, c] }
      return %y
    })",
                                                    {{}});
  CHECK_THAT(kernel_texts(function), !has("contraction"));
}

TEST_CASE("a pooling and its padding do not fuse into one strip of channels") {
  const ir::Function function = lowered(parse_one(R"(
    func @f(%x: f32[112, 64]) -> f32[56, 64] {
      %p = generic (v < 114, c < 64) { select(ult(index(v - 1), 112), exp(%x[v - 1, c]), f32(-inf)) }
      %y = reduce maximum (v < 56, c < 64; s < 5) from f32(-inf) { %p[2*v + s, c] }
      return %y
    })"),
                                        "fuse");
  CHECK(count_ops(function, Opcode::group) == 2);
}

TEST_CASE("rows that span several loops fill whole register blocks") {
  const ir::Function function = lowered_and_checked(R"(
    func @f(%x: f32[2, 3, 3, 8], %w: f32[8, 16], %shift: f32[3, 16]) -> f32[3, 2, 3, 16] {
      %y = reduce add (t < 3, b < 2, u < 3, n < 16; k < 8) from f32(0) { %x[b, t, u, k] * %w[k, n] }
      %z = generic (t < 3, b < 2, u < 3, n < 16) { %y[t, b, u, n] + %shift[u, n] }
      return %z
    })",
                                                    {{}});
  CHECK_THAT(kernel_texts(function), has("6x16 blocks of ready panels; tile [18, 16]"));
}

TEST_CASE("a product with few results and a long sum is split") {
  const auto product = [](std::string_view depth, int columns = 17) {
    return fmt::format(R"(
      func @f(%a: i32[{0}, 16], %b: i32[{0}, {1}]) -> i32[16, {1}] {{
        %c = reduce add (m < 16, n < {1}; k < {0}) from %a[0, m] {{ %a[k, m] * %b[k, n] }}
        return %c
      }})",
                       depth, columns);
  };
  const auto merges = [](const std::string& text) {
    return count_ops(lowered(parse_one(text), "tile"), Opcode::group);
  };
  for (const char* pass : {"tile", "lower"})
    checked(pass, product("K"), {{{"K", 3}}, {{"K", 4100}}});
  CHECK(merges(product("K")) == 1);
  CHECK(merges(product("65536")) == 1);
  CHECK(merges(product("4096")) == 0);
  CHECK(merges(product("65536", 1024)) == 0);
}

}  // namespace
}  // namespace kiln::test
