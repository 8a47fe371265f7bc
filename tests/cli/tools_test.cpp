// What a debugger and a profiler learn of kernels, and tuning from the command line.
#include <string>

#include "cli/shell.h"

namespace kiln::test {
namespace {

struct Observed : Shell {
  Observed() {
    write("norm.kiln", R"(
      func @norm(%x: f32[M, N]) -> f32[M, N] {
        %sum = reduce add (i < M; j < N) from f32(0) { exp(%x[i, j]) }
        %y = generic (i < M, j < N) { %x[i, j] / %sum[i] }
        return %y
      })");
  }

  const std::string inputs = " --input random --dim M=2 --dim N=50 --threads 1";
};

TEST_CASE_METHOD(Observed, "gdb stops in a kernel by its name, and finds its callers", "[.gdb]") {
  const std::string gdb = "gdb -nx -batch -iex 'set debuginfod enabled off' ";
  if (run(gdb + "-ex run --args kiln --version").out.find("exited normally") == std::string::npos)
    skip("this needs gdb, and the right to trace a process");
  // Some way in, the kernel has a frame that only its unwind table explains.
  const std::string session =
      run(gdb + "-ex 'set breakpoint pending on' -ex 'break norm_0_y' -ex run -ex 'stepi 30' " +
          "-ex backtrace --args kiln run norm.kiln" + inputs)
          .out;
  CHECK_THAT(session, has(" in norm_0_y ()\n#1 ") && has(" main ("));
}

TEST_CASE_METHOD(Observed, "both commands write a map for perf, and only on request") {
  output_of("kiln compile norm.kiln -o norm.kmod");
  const std::string command = GENERATE("kiln run norm.kiln", "kiln-run norm.kmod");
  const auto map_after = [&](const std::string& flag) {
    return output_of("sh -c 'echo /tmp/perf-$$.map >path; rm -f $(cat path); exec " + command +
                     inputs + flag + "' >/dev/null; " +
                     "if [ -e $(cat path) ]; then cat $(cat path); rm $(cat path); fi");
  };
  CHECK(map_after("").empty());
  CHECK_THAT(map_after(" --perf-map"), has(" norm_0_y\n"));
}

TEST_CASE_METHOD(Observed, "tune writes a schedule that every command takes") {
  CHECK_THAT(run("kiln tune norm.kiln --seconds 0.2 -o s.txt" + inputs).err, has("tuned: "));
  CHECK_THAT(read("s.txt"), has("schedule @norm {"));
  for (const std::string& command : {"run" + inputs, std::string("compile -o m.kmod"),
                                     std::string("explain"), std::string("check")})
    output_of("kiln " + command + " norm.kiln --schedule s.txt");
  CHECK_THAT(error_of("kiln run m.kmod --schedule s.txt" + inputs), has("--schedule cannot apply"));
  CHECK_THAT(error_of("kiln compile norm.kiln --schedule s.txt -o s.txt"), has("s.txt"));
  CHECK_THAT(error_of("kiln tune norm.kiln -o norm.kiln" + inputs), has("norm.kiln"));
  CHECK_THAT(error_of("kiln tune norm.kiln -o missing/s.txt" + inputs), has("missing/s.txt"));
}

TEST_CASE_METHOD(Observed, "an interrupted search keeps its best schedule") {
  // Its temporary file shows that the search is under way.
  const Outcome outcome =
      run("mkdir out; kiln tune norm.kiln --seconds 3600 -o out/s.txt" + inputs +
          " & while kill -0 $! && [ -z \"$(ls -A out)\" ]; do sleep 0.05; done; kill $!; wait $!");
  CHECK(outcome.status == 0);
  CHECK_THAT(outcome.err, has("interrupted: "));
  output_of("kiln run norm.kiln --schedule out/s.txt" + inputs);
}

}  // namespace
}  // namespace kiln::test
