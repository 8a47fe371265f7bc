// The command, on ONNX files.
#include "cli/shell.h"
#include "onnx/model.h"

namespace kiln::test {
namespace {

TEST_CASE("run fixes an input by itself, and the other commands when told to") {
  const Shell shell;
  shell.write("m.onnx",
              model(input("x", kFloat, {"M", "N"}) + input("axes", kInt64, {1}) +
                    node("ReduceSum", {"x", "axes"}, {"y"}, integer("keepdims", 0)) + output("y")));
  shell.write("x.npy", npy("<f4", "(1, 2)", raw<float>({30, 4})));
  shell.write("axes.npy", npy("<i8", "(1,)", raw<std::int64_t>({1})));
  CHECK_THAT(shell.output_of("kiln run m.onnx --input x.npy --input axes.npy"), has("34"));
  CHECK_THAT(shell.output_of("cat m.onnx | kiln run /dev/stdin --input x.npy --input axes.npy"),
             has("34"));

  CHECK_THAT(shell.error_of("kiln compile m.onnx -o m.kmod"),
             has("fix the input 'axes', with --fix"));
  shell.output_of("kiln compile m.onnx --fix axes=axes.npy -o m.kmod");
  CHECK_THAT(shell.output_of("kiln run m.kmod --input x.npy"), has("34"));
  CHECK_THAT(shell.output_of("kiln opt m.onnx --fix axes=axes.npy --dim M=5"), has("f32[5, N]"));
  shell.output_of("kiln check m.onnx --fix axes=axes.npy --input random --dim M=5 --dim N=3");

  CHECK_THAT(shell.error_of("kiln run m.kmod --fix axes=axes.npy --input x.npy"),
             has("--fix cannot apply"));
  CHECK_THAT(shell.error_of("kiln compile m.onnx --fix axes -o m.kmod", 2), has("NAME=FILE.npy"));
  CHECK_THAT(shell.error_of("kiln compile m.onnx --fix axes=axes.npy -o axes.npy"),
             has("axes.npy"));
  shell.write("page.onnx", "<html>Not found</html>");
  CHECK_THAT(shell.error_of("kiln run page.onnx"), has("no ONNX model"));
}

TEST_CASE("no output replaces a model's external data") {
  const Shell shell;
  shell.write("weights", raw<float>({1, 2}));
  shell.write("m.onnx", adding(stored_in("w", {2}, "weights")));
  shell.write("x.npy", npy("<f4", "(2,)", raw<float>({10, 20})));
  for (const char* command : {"kiln compile m.onnx -o weights", "kiln opt m.onnx -o ./weights",
                              "kiln run m.onnx --input x.npy --output weights"})
    CHECK_THAT(shell.error_of(command), has("would overwrite the input"));
  CHECK_THAT(shell.output_of("kiln run m.onnx --input x.npy"), has("22"));
}

}  // namespace
}  // namespace kiln::test
