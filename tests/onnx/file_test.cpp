// Files: where their tensors lie, and what is wrong with bad ones.
#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "onnx/model.h"
#include "support/temporary_directory.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;

TEST_CASE("an ONNX file is known by its contents, and keeps its names") {
  const TemporaryDirectory folder;
  folder.write("net", model(input("in:0", kUint8, {"batch size"}) +
                            node("Identity", {"in:0"}, {"/a \"b\""}) + output("/a \"b\"")));
  const Program program = Program::load(folder.path() / "net");
  for (const Program& each : {program, Program::parse(program.text())}) {
    const Signature signature =
        Module::from_bytes(compile_to_bytes(each)).function("main").signature();
    CHECK(signature.inputs.at(0).name == "in:0");
    CHECK(signature.outputs.at(0).name == "/a \"b\"");
    CHECK(signature.inputs[0].is_unsigned);
    CHECK(signature.outputs[0].is_unsigned);
  }
}

TEST_CASE("ONNX tensors are raw, listed or packed") {
  const std::string pair = raw<float>({1, 2});
  for (const Message& data :
       {field(9, pair), field(4, pair), "\x25" + pair.substr(0, 4) + "\x25" + pair.substr(4)})
    Runner(read(adding(initializer("w", kFloat, {2}, data))))
        .check({list({10, 20})}, {list({11, 22})});
  const Message nibbles = initializer("q", kInt4, {3}, field(9, "\x7F\x08"));
  Runner(read(model(nibbles + node("Cast", {"q"}, {"y"}, integer("to", kFloat)) + output("y"))))
      .check({}, {list({-1, 7, -8})});
  CHECK_THROWS_WITH(read(adding(floats("w", {2}, {1}))),
                    has("the shape of 'w' takes 8 bytes, but it has 4"));
  CHECK_THROWS_WITH(read(adding(floats("w", {-2}, {}))), has("'w' has a negative size"));
}

TEST_CASE("external data is read from the model's folder, and from nowhere else") {
  const TemporaryDirectory root;
  const std::string data = "!" + raw<float>({1, 2});
  root.write("secret", data);
  root.write("model/parts/data", data);
  fs::create_symlink("../secret", root.path() / "model/link");
  mkfifo((root.path() / "model/pipe").c_str(), 0600);
  const auto load = [&](const std::string& location, std::int64_t offset = 1) {
    root.write("model/m.onnx", adding(stored_in("w", {2}, location, offset)));
    return Program::load(root.path() / "model/m.onnx");
  };
  for (const std::string& location :
       Names{"../secret", "parts/../../secret", root.path() / "secret", "link", "pipe", ""})
    CHECK_THROWS_WITH(load(location), has("must be a file inside the model's folder"));
  CHECK_THROWS_WITH(load("none"), has("cannot read the data file 'none'"));
  CHECK_THROWS_WITH(load("parts/data", 2), has("'w' needs 8 bytes from 2 on"));
  CHECK_THROWS_WITH(read(adding(stored_in("w", {2}, "data"))), has("must be loaded from a file"));
  Runner(load("parts/data")).check({list({10, 20})}, {list({11, 22})});

  // A download cache links both files to a folder of its own.
  fs::create_directories(root.path() / "snapshot/parts");
  fs::create_symlink("../model/m.onnx", root.path() / "snapshot/m.onnx");
  fs::create_symlink("../../model/parts/data", root.path() / "snapshot/parts/data");
  Runner(Program::load(root.path() / "snapshot/m.onnx")).check({list({0, 0})}, {list({1, 2})});
}

TEST_CASE("weights beyond 4 GB are not read while loading, and must not change afterwards") {
  const TemporaryDirectory folder;
  constexpr std::int64_t kStart = std::int64_t{5} << 30;
  const std::vector<float> weights(2048, 3);
  std::ofstream(folder.path() / "data").seekp(kStart) << raw(weights);  // a sparse file
  folder.write("m.onnx", model(stored_in("unused", {kStart / 4}, "data") +
                               stored_in("w", {2048}, "data", kStart) +
                               node("ReduceSum", {"w"}, {"y"}) + output("y")));
  const Program program = Program::load(folder.path() / "m.onnx");
  Runner(program).check({}, {list({3 * 2048})});
  const Program stale = Program::load(folder.path() / "m.onnx");
  folder.write("data", "");
  CHECK_THROWS_WITH(compile(stale), has("has changed since the program was loaded"));
}

TEST_CASE("a single file may be larger than protobuf's own libraries allow") {
  const TemporaryDirectory folder;
  constexpr std::uint64_t kGap = std::uint64_t{5} << 30;
  const auto header = [](char tag, std::uint64_t length) {
    std::string bytes(1, tag);
    protozero::add_varint_to_buffer(&bytes, length);
    return bytes;
  };
  // The graph's documentation is a hole in the file, and its contents come after that.
  const Message hole = header('\x52', kGap);
  const Message rest = floats("w", {2048}, std::vector<float>(2048, 3)) +
                       node("ReduceSum", {"w"}, {"y"}) + output("y");
  {
    std::ofstream file(folder.path() / "m.onnx");
    file << field(1, 10) << header('\x3A', hole.size() + kGap + rest.size()) << hole;
    file.seekp(kGap, std::ios::cur) << rest << opset("", 21);
  }
  Runner(Program::load(folder.path() / "m.onnx")).check({}, {list({3 * 2048})});
}

TEST_CASE("a damaged ONNX file is an error that says where") {
  const Message first = node("Relu", {"x"}, {"a"});
  const Message whole =
      model(first + node("Conv", {"a", "w"}, {"y"}, integers("pads", {1, 1})) +
            floats("w", {1, 1, 2}, {1, 2}) + input("x", kFloat, {1, 1, "n"}) + output("y"));
  CHECK_THROWS_WITH(read(whole.substr(0, whole.find(first) + first.size() + 3)),
                    "model.onnx: the file is cut short or damaged after node 'to a' (Relu)");
  for (std::size_t length = 1; length < whole.size(); ++length)
    CHECK_THROWS_AS(read(whole.substr(0, length)), Error);

  int refused = 0;
  for (std::size_t bit = 8; bit < 8 * whole.size(); ++bit) {
    Message changed = whole;
    changed[bit / 8] = static_cast<char>(changed[bit / 8] ^ 1 << bit % 8);
    try {
      read(changed);
    } catch (const Error& error) {
      refused += 1;
      if (error.kind() == Error::Kind::internal) FAIL(error.what());
    }
  }
  CHECK(refused > std::ssize(whole));
}

TEST_CASE("an inconsistent ONNX graph is an error that names the node") {
  const auto graph = [](const Message& nodes, int version = 21) {
    return read(model(input("x", kFloat, {2, 3}) + nodes + output("y"), version));
  };
  CHECK_THROWS_WITH(graph(node("Relu", {"b"}, {"y"}) + node("Add", {"x", "y"}, {"b"})),
                    has("node 'to y' (Relu): it depends on its own result"));
  CHECK_THROWS_WITH(graph(node("Relu", {"z"}, {"y"})),
                    "model.onnx:1:1: node 'to y' (Relu): 'z' is not defined");
  CHECK_THROWS_WITH(graph(node("Relu", {"x"}, {"y"}) + node("Abs", {"x"}, {"y"})),
                    has("(Abs): 'y' is already defined"));
  CHECK_THROWS_WITH(graph(node("MatMul", {"x", "x"}, {"y"})),
                    has("node 'to y' (MatMul): axis 1 of the left"));
  CHECK_THROWS_WITH(graph(node("Add", {"x"}, {"y"})), has("(Add): input 1 is missing"));
  CHECK_THROWS_WITH(graph(node("Relu", {"x", "x"}, {"y"})), has("takes at most 1"));
  CHECK_THROWS_WITH(graph(node("Relu", {"x"}, {"y"}, integer("leak", 1))),
                    has("the attribute 'leak' is not supported"));
  CHECK_THROWS_WITH(graph(node("Add", {"x", "x"}, {"y"}), 6),
                    has("has version 6, but kiln reads 7 to"));
  CHECK_THROWS_WITH(graph(node("Relu", {"x"}, {"y"}), 99), has("has version 99"));
}

TEST_CASE("one error lists every operator that kiln lacks") {
  const Message branch = node("Zeta", {}, {"z"}) + output("z");
  CHECK_THROWS_WITH(
      read(model(node("Alpha", {}, {"a"}) + node("Alpha", {}, {"b"}, domain("my")) +
                 node("If", {"a"}, {"y"}, subgraph("then_branch", branch)) + output("y"))),
      "model.onnx: these operators are not supported: Alpha, Zeta, my.Alpha");
}

}  // namespace
}  // namespace kiln::test
