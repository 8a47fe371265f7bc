// Sizes, fixed inputs, functions and control flow.
#include "onnx/model.h"

namespace kiln::test {
namespace {

Message function(const std::string& name, const Message& rest) {
  return field(25, field(1, name) + field(10, "my") + field(4, "a") + field(5, "b") + rest);
}

TEST_CASE("arithmetic on shapes becomes sizes, with no kernel") {
  // x.reshape(x.shape[0], int(x.shape[1] * 0.5), -1), and an expand to [-1, 2] as exporters write
  // it.
  const Program program =
      read(model(input("x", kFloat, {"B", "N"}) + sizes("zero", {0}) + sizes("one", {1}) +
                 sizes("rest", {-1}) + sizes("two", {2}) + floats("half", {}, {0.5}) +
                 node("Shape", {"x"}, {"shape"}) + node("Gather", {"shape", "zero"}, {"b"}) +
                 node("Slice", {"shape", "one", "two"}, {"n"}) +
                 node("Cast", {"n"}, {"real"}, integer("to", kFloat)) +
                 node("Mul", {"real", "half"}, {"halved"}) +
                 node("Cast", {"halved"}, {"pairs"}, integer("to", kInt64)) +
                 node("Concat", {"b", "pairs", "two"}, {"to"}, integer("axis", 0)) +
                 node("Equal", {"to", "rest"}, {"is_rest"}) +
                 node("Where", {"is_rest", "one", "to"}, {"wanted"}) +
                 node("Reshape", {"x", "wanted"}, {"y"}) + output("y")));
  CHECK_THAT(program.text(), has("f32[B, N / 2, 2]"));
  CHECK_THAT(program.text(), !has("i64["));
  const Runner runner(program);
  for (const int rows : {0, 1, 3}) {
    const Data x = sample({rows, 6});
    runner.check({x}, {{{rows, 3, 2}, x.values}});
  }
  runner.check_fails({sample({1, 3})}, "node 'to y' (Reshape): the new shape must keep");
}

TEST_CASE("the size of a convolution's result is known not to be negative") {
  // Each of these would otherwise spell out what a negative size means.
  const std::string text =
      read(model(input("x", kFloat, {1, 1, "N"}) + floats("w", {1, 1, 3}, {1, 2, 3}) +
                 sizes("zeros", {0, 0, 0}) + node("Conv", {"x", "w"}, {"c"}) +
                 node("Shape", {"c"}, {"shape"}) +
                 node("Slice", {"x", "zeros", "shape"}, {"part"}) +
                 node("Reshape", {"part", "shape"}, {"y"}) + output("y")))
          .text();
  CHECK_THAT(text, has("f32[1, 1, N - 2]"));
  CHECK_THAT(text, !has("max(") && !has("min("));
}

TEST_CASE("a dynamic size of 0 is not taken for a literal 0") {
  const Runner runner(read(model(input("x", kFloat, {"M", "N"}) + sizes("rest", {-1}) +
                                 node("Shape", {"x"}, {"n"}, integer("start", 1)) +
                                 node("Concat", {"n", "rest"}, {"to"}, integer("axis", 0)) +
                                 node("Reshape", {"x", "to"}, {"y"}) + output("y"))));
  runner.check({{{1, 2}, {3, 4}}}, {{{2, 1}, {3, 4}}});
  runner.check_fails({sample({1, 0})}, "a dynamic size must not be 0");
}

TEST_CASE("a slice to a dynamic size is clamped") {
  const Runner runner(read(model(input("x", kFloat, {"N"}) + floats("table", {3}, {1, 2, 3}) +
                                 sizes("zero", {0}) + node("Shape", {"x"}, {"n"}) +
                                 node("Slice", {"table", "zero", "n"}, {"y"}) + output("y"))));
  runner.check({sample({2})}, {list({1, 2})});
  runner.check({sample({5})}, {list({1, 2, 3})});
}

TEST_CASE("sizes may come from an input, or from what a kernel computes") {
  const Runner reshaping(read(model(input("x", kFloat, {2, 6}) + input("to", kInt64, {2}) +
                                    node("Reshape", {"x", "to"}, {"y"}) + output("y"))));
  const Data x = sample({2, 6});
  reshaping.check({x, list({-1, 4})}, {{{3, 4}, x.values}});
  reshaping.check({x, list({0, -1})}, {x});
  reshaping.check_fails({x, list({5, 2})}, "must keep the number of elements");

  const Runner counting(
      read(model(input("x", kInt64, {"N"}) + number("zero", 0) + number("one", 1) +
                 node("ReduceMax", {"x"}, {"most"}, integer("keepdims", 0)) +
                 node("Range", {"zero", "most", "one"}, {"y"}) + output("y"))));
  counting.check({list({1, 3, 2})}, {list({0, 1, 2})});
  counting.check({list({-1})}, {list({})});
}

TEST_CASE("a size from data leaves the others of its list as they are") {
  // The column broadcasts only if its 1 is still static.
  Runner(read(model(input("x", kFloat, {"N", 2}) + input("lengths", kInt64, {"B"}) +
                    sizes("one", {1}) + node("ReduceMax", {"lengths"}, {"most"}) +
                    node("Concat", {"most", "one"}, {"to"}, integer("axis", 0)) +
                    node("ConstantOfShape", {"to"}, {"column"}) +
                    node("Add", {"x", "column"}, {"y"}) + output("y"))))
      .check({sample({3, 2}), list({1, 3})}, {sample({3, 2})});
}

TEST_CASE("a size that is used as data wraps and rounds") {
  Runner(read(model(
             input("x", kFloat, {"N"}) + initializer("odd", kInt32, {}, field(5, 1103515245)) +
             node("Size", {"x"}, {"n"}) + node("Cast", {"n"}, {"narrow"}, integer("to", kInt32)) +
             node("Mul", {"narrow", "odd"}, {"hash"}) +
             node("Cast", {"hash"}, {"y"}, integer("to", kInt64)) +
             node("Cast", {"n"}, {"real"}, integer("to", kFloat)) +
             node("Mul", {"real", "real"}, {"square"}) +
             node("Cast", {"square"}, {"z"}, integer("to", kInt64)) + output("y") + output("z"))))
      .check({sample({4099})},
             {single(static_cast<std::int32_t>(4099U * 1103515245U)), single(16801800)});
}

TEST_CASE("the first element of a dynamic axis broadcasts along it") {
  const Runner runner(
      read(model(input("x", kFloat, {"N"}) + sizes("zero", {0}) + sizes("one", {1}) +
                 node("Slice", {"x", "zero", "one"}, {"first"}) +
                 node("Sub", {"x", "first"}, {"y"}) + output("y"))));
  runner.check({list({3, 4, 6})}, {list({0, 1, 3})});
  runner.check({list({})}, {list({})});
}

TEST_CASE("a long chain of slices and reshapes keeps its sizes short") {
  Message graph = input("x0", kFloat, {"N"}) + input("to", kInt64, {1}) + sizes("one", {1}) +
                  sizes("last", {-1});
  for (int k = 0; k < 16; ++k) {
    const std::string cut = "cut" + std::to_string(k);
    graph += node("Slice", {"x" + std::to_string(k), "one", "last"}, {cut}) +
             node("Reshape", {cut, "to"}, {"x" + std::to_string(k + 1)});
  }
  const Data x = sample({33});
  Runner(read(model(graph + output("x16")))).check({x, list({-1})}, {list({x(16)})});
}

TEST_CASE("an If that squeezes a dynamic axis takes the branch of large sizes") {
  const Message squeezed = node("Squeeze", {"x", "zero"}, {"s"}) + output("s");
  const Runner runner(
      read(model(input("x", kFloat, {"N"}) + sizes("zero", {0}) + number("one", 1) +
                 node("Size", {"x"}, {"n"}) + node("Equal", {"n", "one"}, {"is_one"}) +
                 node("If", {"is_one"}, {"y"},
                      subgraph("then_branch", squeezed) + subgraph("else_branch", output("x"))) +
                 output("y"))));
  runner.check({list({1, 2})}, {list({1, 2})});
  runner.check_fails({list({1})}, "a result of another rank");
}

TEST_CASE("an input that decides an axis must be fixed") {
  const Message bytes =
      model(input("x", kFloat, {"?", "N"}) + input("axes", kInt64, {1}) +
            node("ReduceSum", {"x", "axes"}, {"y"}, integer("keepdims", 0)) + output("y"));
  CHECK_THROWS_WITH(read(bytes), has("'axes' must be known when compiling; fix the input 'axes'"));
  const Numbers last{1};
  LoadOptions options{.fixed = {{"axes", view(last, {1})}}, .sizes = {{"x.0", 1}}};
  CHECK_THAT(read(bytes, options).text(), has("f32[1, N]"));
  Runner(read(bytes, options)).check({{{1, 2}, {3, 4}}}, {list({7})});

  options.sizes = {{"M", 1}};
  CHECK_THROWS_WITH(read(bytes, options), has("no dimension 'M'; the dimensions are: N, x.0"));
  CHECK_THROWS_WITH(read(bytes, {.fixed = {{"axis", view(last, {1})}}}),
                    has("there is no input 'axis'"));
  CHECK_THROWS_WITH(read(bytes, {.fixed = {{"axes", view(last, {1, 1})}}}),
                    has("is i64[1], but got i64[1, 1]"));
  CHECK_THROWS_WITH(Program::parse("func @f", "f.kiln", options), has("is no ONNX model"));
}

TEST_CASE("nodes may be out of order, and an initializer stands for its input") {
  Runner(read(model(node("Neg", {"sum"}, {"y"}) + node("Add", {"x", "w"}, {"sum"}) +
                    input("x", kFloat, {1}) + input("w", kFloat, {1}) + floats("w", {1}, {2}) +
                    output("y"))))
      .check({list({1})}, {list({-3})});
}

TEST_CASE("a function takes its caller's attributes, or its defaults") {
  const Message along = attribute("axis", field(21, "along"));
  const Message twice = function("Twice", field(7, node_body("Concat", {"a", "a"}, {"b"}, along)) +
                                              field(11, field(1, "along") + field(3, 1)));
  const Message graph = input("x", kFloat, {1, 1}) + node("Twice", {"x"}, {"wide"}, domain("my")) +
                        node("Twice", {"x"}, {"tall"}, domain("my") + integer("along", 0)) +
                        output("wide") + output("tall");
  Runner(read(model(graph) + opset("my", 1) + twice))
      .check({{{1, 1}, {5}}}, {{{1, 2}, {5, 5}}, {{2, 1}, {5, 5}}});

  const Message endless =
      function("Twice", field(7, node_body("Twice", {"a"}, {"b"}, domain("my"))));
  CHECK_THROWS_WITH(read(model(graph) + opset("my", 1) + endless), has("nest more than 32 deep"));
}

TEST_CASE("If runs one branch, and only that one's requirements hold") {
  const Message pairs = sizes("to", {-1, 2}) + node("Reshape", {"x", "to"}, {"p"}) + output("p");
  const Message column = sizes("last", {1}) + node("Unsqueeze", {"x", "last"}, {"c"}) + output("c");
  const Runner runner(
      read(model(input("x", kFloat, {"N"}) + input("paired", kBool, {}) +
                 node("If", {"paired"}, {"y"},
                      subgraph("then_branch", pairs) + subgraph("else_branch", column)) +
                 output("y"))));
  runner.check({list({1, 2}), single(1)}, {{{1, 2}, {1, 2}}});
  runner.check({list({1, 2, 3}), single(0)}, {{{3, 1}, {1, 2, 3}}});
  runner.check_fails({list({1, 2, 3}), single(1)}, "(Reshape)");
}

TEST_CASE("Loop runs while its condition holds, and stacks what it gives") {
  const Message body = input("k", kInt64, {}) + input("go", kBool, {}) + input("now", kFloat, {}) +
                       node("Add", {"now", "now"}, {"next"}) +
                       node("Less", {"next", "limit"}, {"again"}) + output("again") +
                       output("next") + output("k");
  const Runner runner(
      read(model(input("most", kInt64, {}) + input("limit", kFloat, {}) + floats("one", {}, {1}) +
                 node("Less", {"one", "limit"}, {"starts"}) +
                 node("Loop", {"most", "starts", "one"}, {"y", "steps"}, subgraph("body", body)) +
                 output("y") + output("steps"))));
  runner.check({single(100), single(7)}, {single(8), list({0, 1, 2})});
  runner.check({single(2), single(7)}, {single(4), list({0, 1})});
  runner.check({single(100), single(0)}, {single(1), list({})});
}

TEST_CASE("a sequence of known length is a list of tensors") {
  Runner(read(model(input("x", kFloat, {3, "N"}) + number("last", -1) +
                    node("SplitToSequence", {"x"}, {"rows"}, integer("keepdims", 0)) +
                    node("SequenceAt", {"rows", "last"}, {"y"}) +
                    node("SequenceErase", {"rows"}, {"fewer"}) +
                    node("ConcatFromSequence", {"fewer"}, {"z"}, integer("axis", 0)) + output("y") +
                    output("z"))))
      .check({{{3, 2}, {1, 2, 3, 4, 5, 6}}}, {list({5, 6}), list({1, 2, 3, 4})});
}

TEST_CASE("each step of a loop draws its own random numbers") {
  const Message body = input("k", kInt64, {}) + input("go", kBool, {}) +
                       node("RandomUniform", {}, {"r"}, integers("shape", {1})) + output("go") +
                       output("r");
  Runner(read(model(number("count", 2) +
                    node("Loop", {"count", ""}, {"both"}, subgraph("body", body)) +
                    node("Split", {"both"}, {"a", "b"}, integer("num_outputs", 2)) +
                    node("Equal", {"a", "b"}, {"y"}) + output("y"))))
      .check({}, {{{1, 1}, {0}}});
}

TEST_CASE("a seed input changes a model's random numbers") {
  const Message shape = integers("shape", {4});
  const Message bytes = model(node("RandomUniform", {}, {"a"}, shape) +
                              node("RandomUniform", {}, {"b"}, shape) + output("a") + output("b"));
  const CompiledFunction function = compile(read(bytes, {.seed_input = "seed"})).function("main");
  const auto draw = [&](std::int64_t seed, int result) {
    const Numbers argument{seed};
    const OwnedTensor numbers = function({view(argument, {})})[result];
    return std::string(reinterpret_cast<const char*>(numbers.data()), numbers.bytes());
  };
  CHECK(draw(1, 0) == draw(1, 0));
  CHECK(draw(1, 0) != draw(2, 0));
  CHECK(draw(1, 0) != draw(1, 1));
  CHECK(draw(2, 0) != draw(1, 1));
}

}  // namespace
}  // namespace kiln::test
