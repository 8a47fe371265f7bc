// What ONNX's own node tests leave open: old versions, quantized forms and fused operators.
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <iterator>

#include "onnx/model.h"
#include "onnx/operators.h"

namespace kiln::test {
namespace {

TEST_CASE("before opset 13, Softmax takes all the later axes") {
  const Message graph = input("x", kFloat, {1, 2, 2}) +
                        node("Softmax", {"x"}, {"y"}, integer("axis", 1)) + output("y");
  const Data zeros{{1, 2, 2}, {0, 0, 0, 0}};
  Runner(read(model(graph, 11))).check({zeros}, {{zeros.shape, {0.25, 0.25, 0.25, 0.25}}});
  Runner(read(model(graph, 13))).check({zeros}, {{zeros.shape, {0.5, 0.5, 0.5, 0.5}}});
}

TEST_CASE("a last window's overhang is no padding") {
  const Message options = integers("kernel_shape", {2}) + integers("strides", {2}) +
                          integer("ceil_mode", 1) + integer("count_include_pad", 1);
  Runner(read(model(input("x", kFloat, {1, 1, "N"}) + node("AveragePool", {"x"}, {"y"}, options) +
                    output("y"))))
      .check({{{1, 1, 3}, {1, 3, 8}}}, {{{1, 1, 2}, {2, 8}}});
}

TEST_CASE("a backward slice clamps its start to the first element") {
  const auto slicing = [](std::int64_t start, std::int64_t end) {
    return Runner(
        read(model(input("x", kFloat, {"N"}) + sizes("start", {start}) + sizes("end", {end}) +
                   sizes("step", {-1}) + node("Slice", {"x", "start", "end", "", "step"}, {"y"}) +
                   output("y"))));
  };
  slicing(-10, INT64_MIN).check({list({1, 2, 3})}, {list({1})});
  slicing(INT64_MAX, INT64_MIN).check({list({1, 2, 3})}, {list({3, 2, 1})});
  slicing(-1, INT64_MIN).check({list({})}, {list({})});
}

TEST_CASE("an index outside its axis is an error at its node") {
  const Runner runner(
      read(model(input("x", kFloat, {3}) + input("i", kInt64, {1}) + node("Relu", {"x"}, {"a"}) +
                 node("Gather", {"a", "i"}, {"y"}) + output("y"))));
  runner.check({list({1, 2, 3}), list({-3})}, {list({1})});
  runner.check_fails({list({1, 2, 3}), list({-4})}, "model.onnx:2:1");
}

TEST_CASE("a product of dequantized bytes is one of integers") {
  const Program program = read(
      model(input("x", kUint8, {"M", 2}) + floats("half", {}, {0.5}) +
            initializer("zero", kUint8, {}, field(5, 100)) +
            initializer("w", kInt8, {2, 2}, field(9, raw<std::int8_t>({1, -2, 3, 4}))) +
            floats("scales", {2}, {1, 3}) + node("DequantizeLinear", {"x", "half", "zero"}, {"a"}) +
            node("DequantizeLinear", {"w", "scales"}, {"b"}, integer("axis", 0)) +
            node("Gemm", {"a", "b"}, {"y"}, integer("transB", 1)) + output("y")));
  CHECK_THAT(program.text(), has("from i32(0)") && !has("from f32(0)"));
  Runner(program).check({{{1, 2}, {104, 98}}}, {{{1, 2}, {4, 6}}});
}

TEST_CASE("an exported softmax that zeroes its NaNs is still an attention") {
  const Program program =
      read(model(input("q", kFloat, {"M", 1}) + input("k", kFloat, {1, 2}) +
                 input("v", kFloat, {2, 2}) + floats("zero", {}, {0}) +
                 node("MatMul", {"q", "k"}, {"scores"}) + node("Softmax", {"scores"}, {"p"}) +
                 node("IsNaN", {"p"}, {"bad"}) + node("Where", {"bad", "zero", "p"}, {"safe"}) +
                 node("MatMul", {"safe", "v"}, {"y"}) + output("y")));
  std::string text;
  compile(program, {.after_pass = [&](std::string_view pass, std::string_view dump) {
            if (pass == "raise-attention") text = dump;
          }});
  CHECK_THAT(text, has("= attention"));
  const Data queries{{4, 1}, {0, NAN, kInfinity, -kInfinity}};
  const Data keys{{1, 2}, {1, 2}};
  const Runner runner(program);
  runner.check({queries, keys, {{2, 2}, {1, 2, 3, 4}}}, {{{4, 2}, {2, 3, 0, 0, 0, 0, 0, 0}}});
  runner.check({queries, keys, {{2, 2}, {1, NAN, 3, 4}}},
               {{{4, 2}, {2, NAN, 0, NAN, 0, NAN, 0, NAN}}});
}

Message fused_model(const Message& graph) { return model(graph) + opset("com.microsoft", 1); }

TEST_CASE("MatMulNBits centers its numbers on 8 by default") {
  const Message options = domain("com.microsoft") + integer("K", 3) + integer("N", 1) +
                          integer("bits", 4) + integer("block_size", 2);
  Runner(read(fused_model(input("x", kFloat, {1, 3}) +
                          initializer("w", kUint8, {1, 2, 1}, field(9, "\xF9\x07")) +
                          floats("scales", {2}, {1, 10}) +
                          node("MatMulNBits", {"x", "w", "scales"}, {"y"}, options) + output("y"))))
      .check({{{1, 3}, {1, 2, 3}}}, {{{1, 1}, {1 + 2 * 7 - 3 * 10}}});
}

TEST_CASE("MatMulNBits rounds its input to bytes only where its accuracy level says so") {
  const int level = GENERATE(0, 4);
  const Message options = domain("com.microsoft") + integer("K", 4) + integer("N", 2) +
                          integer("bits", 4) + integer("block_size", 4) +
                          integer("accuracy_level", level);
  const double last = level == 4 ? 3 : 3.25;
  Runner(read(fused_model(input("x", kFloat, {1, 1, 4}) +
                          initializer("w", kUint8, {2, 1, 2}, field(9, "\xF9\x27\x11\x51")) +
                          floats("scales", {2}, {1, 10}) +
                          initializer("zeros", kUint8, {2}, field(9, "\x03\x01")) +
                          node("MatMulNBits", {"x", "w", "scales", "zeros"}, {"y"}, options) +
                          output("y"))))
      .check({{{1, 1, 4}, {127, 2, -1, 3.25}}},
             {{{1, 1, 2}, {127 * 6 + 2 * 12 - 4 - last, 40 * last}}});
}

TEST_CASE("GroupQueryAttention appends to its cache, and sees only what is filled") {
  const Message options =
      domain("com.microsoft") + integer("num_heads", 2) + integer("kv_num_heads", 1);
  const Runner runner(read(
      fused_model(input("qkv", kFloat, {1, 1, 4}) + input("keys", kFloat, {1, 1, "P", 1}) +
                  input("values", kFloat, {1, 1, "P", 1}) + input("last", kInt32, {1}) +
                  input("total", kInt32, {}) +
                  node("GroupQueryAttention", {"qkv", "", "", "keys", "values", "last", "total"},
                       {"y", "k", "v"}, options) +
                  output("y") + output("v"))));
  const Data cache{{1, 1, 3, 1}, {0, 9, 9}};
  const double weight = std::exp(1) / (1 + std::exp(1));
  runner.check({{{1, 1, 4}, {0, 1, 1, 4}}, cache, cache, list({1}), single(2)},
               {{{1, 1, 2}, {2, 4 * weight}}, {cache.shape, {0, 4, 0}}}, 1e-6);
}

TEST_CASE("a causal MultiHeadAttention with no past starts at the first key") {
  const Message options =
      domain("com.microsoft") + integer("num_heads", 1) + integer("unidirectional", 1);
  Runner(
      read(fused_model(input("q", kFloat, {1, 2, 1}) + input("k", kFloat, {1, 3, 1}) +
                       node("MultiHeadAttention", {"q", "k", "k"}, {"y"}, options) + output("y"))))
      .check({{{1, 2, 1}, {0, 0}}, {{1, 3, 1}, {2, 4, 9}}}, {{{1, 2, 1}, {2, 3}}});
}

TEST_CASE("antialiasing widens the filter by the scale, wherever the samples lie") {
  const Message options = word("mode", "linear") + integer("antialias", 1) +
                          word("coordinate_transformation_mode", "align_corners");
  Runner(read(model(input("x", kFloat, {8}) + sizes("two", {2}) +
                    node("Resize", {"x", "", "", "two"}, {"y"}, options) + output("y"))))
      .check({list({0, 1, 2, 3, 4, 5, 6, 7})}, {list({0.625, 6.375})});
}

TEST_CASE("QLinearMatMul of a vector gives a vector") {
  const Message zero = initializer("zero", kInt8, {}, field(5, 0));
  Runner(read(model(input("a", kInt8, {1}) + input("b", kInt8, {1, 2}) + zero +
                    floats("one", {}, {1}) + floats("each", {2}, {1, 2}) +
                    node("QLinearMatMul", {"a", "one", "zero", "b", "each", "zero", "one", "zero"},
                         {"y"}) +
                    output("y"))))
      .check({list({3}), {{1, 2}, {4, 5}}}, {list({12, 30})});
}

TEST_CASE("the manual lists every operator") {
  std::string names;
  for (const onnx::Operator& op : onnx::operators()) names += std::string(op.name) + '\n';
  const char* const path = KILN_SOURCE "/docs/operators/onnx.txt";
  if (std::getenv("KILN_REFRESH_DOCS")) std::ofstream(path) << names;
  std::ifstream file(path);
  INFO("`./dev docs` writes the list");
  CHECK(std::string(std::istreambuf_iterator<char>(file), {}) == names);
}

}  // namespace
}  // namespace kiln::test
