#include <cstdint>

#include "cli/shell.h"

using namespace kiln::test;

namespace {

struct Project : Shell {
  Project() {
    write("add.kiln", R"(
      func @add(%x: f32[M, N], %y: f32[K]) -> (f32[M, N], f32[K]) {
        require N == K "the operands share a loop"
        %sum = generic (m < M, n < N) { %x[m, n] + %y[n] }
        return %sum, %y
      })");
    write("two.kiln", R"(
      func @flags() -> (i1[2], i8[]) {
        %a = dense i1[2] [1, 0]
        %b = dense i8[] [-3]
        return %a, %b
      }
      func @count(%n: i64[]) -> i64[N] {
        size N = %n[0]
        %y = generic (i < N) { index(i) }
        return %y
      })");
    write("x.npy", npy("<f4", "(2, 2)", bytes_of<float>({1, 2, 3, 4})));
    write("y.npy", npy("<f4", "(2,)", bytes_of<float>({0.5, -10})));
  }
};

const std::string kAdd = "kiln run add.kiln --target interp ";
const std::string kAddFiles = kAdd + "--input x.npy --input y.npy ";

double json_number(const std::string& json, const std::string& key) {
  const std::size_t at = json.find('"' + key + "\": ");
  REQUIRE(at != std::string::npos);
  return std::stod(json.substr(at + key.size() + 4));
}

}  // namespace

TEST_CASE_METHOD(Project, "help and version succeed, and bad usage exits with 2") {
  CHECK_THAT(output_of("kiln --help"), has("run") && has("compile") && has("bench"));
  CHECK_THAT(output_of("kiln run --help"), has("--input") && has("--dim"));
  CHECK(output_of("kiln --version").starts_with("kiln "));
  CHECK_THAT(error_of("kiln", 2), has("bench"));
  CHECK_THAT(error_of("kiln fly", 2), has("fly"));
  CHECK_THAT(error_of("kiln run", 2), has("PROGRAM"));
  CHECK_THAT(error_of(kAdd + "--fast", 2), has("--fast"));
  CHECK_THAT(error_of(kAdd + "--threads 0", 2), has("--threads"));
  CHECK_THAT(error_of(kAdd + "--dim M", 2), has("NAME=SIZE"));
  CHECK_THAT(error_of(kAdd + "--dim M=-1", 2), has("NAME=SIZE"));
  CHECK_THAT(error_of(kAdd + "--dump-after melt", 2), has("'melt'") && has("fuse, "));
  CHECK_THAT(error_of("kiln compile add.kiln", 2), has("-o"));
  CHECK_THAT(error_of("kiln compile add.kiln -o f --emit pdf", 2), has("pdf"));
}

TEST_CASE_METHOD(Project, "a bad program, target or entry exits with 1") {
  write("bad.kiln", "func @f() -> () {\n  return %nothing\n}");
  CHECK_THAT(error_of("kiln run bad.kiln"), has("bad.kiln:2:10"));
  CHECK_THAT(error_of("kiln run missing.kiln"), has("missing.kiln"));
  CHECK_THAT(error_of("kiln run add.kiln --target abacus"), has("'abacus'"));
  CHECK_THAT(error_of("kiln run two.kiln"), has("--entry: flags, count"));
  CHECK_THAT(error_of(kAdd + "--entry sub"), has("'sub'"));
  CHECK_THAT(error_of(kAdd + "--input x.npy"), has("needs 2 --input") && has("got 1"));
  CHECK_THAT(error_of(kAddFiles + "--output a.npy"), has("needs 2 --output"));
}

TEST_CASE_METHOD(Project, "run prints its results, with the middle of a large one left out") {
  const std::string target = GENERATE("interp", "cpu");
  CHECK(output_of("kiln run --input x.npy --input y.npy add.kiln --threads 3 --target " + target) ==
        "output 0: f32[2, 2]\n[[1.5, -8],\n [3.5, -6]]\noutput 1: f32[2]\n[0.5, -10]\n");
  CHECK(output_of("kiln run two.kiln --entry flags --target " + target) ==
        "output 0: i1[2]\n[true, false]\noutput 1: i8[]\n-3\n");

  const std::string count = "kiln run two.kiln --entry count --input n.npy --target " + target;
  write("n.npy", npy("<i8", "()", bytes_of<std::int64_t>({2000})));
  CHECK(output_of(count) == "output 0: i64[2000]\n[0, 1, 2, ..., 1997, 1998, 1999]\n");
  write("n.npy", npy("<i8", "()", bytes_of<std::int64_t>({std::int64_t{1} << 45})));
  CHECK_THAT(error_of(count), has("out of memory: output 0"));
}

TEST_CASE_METHOD(Project, "outputs appear together or not at all") {
  write("a.npy", "old");
  const std::set<std::string> before = files();
  CHECK_THAT(error_of(kAddFiles + "--output a.npy --output no/b.npy"), has("write 'no/b.npy'"));
  CHECK_THAT(error_of(kAddFiles + "--output a.npy --output /dev/full"), has("No space"));
  CHECK_THAT(error_of(kAddFiles + "--output a.npy --output ."), has("directory"));
  CHECK_THAT(error_of(kAddFiles + "--output a.npy --output ./a.npy"), has("same file"));
  CHECK_THAT(error_of("ulimit -f 1; " + kAdd +
                      "--input random --dim M=99 --dim N=99 --output a.npy --output b.npy"),
             has("too large"));
  CHECK(files() == before);
  CHECK(read("a.npy") == "old");

  output_of("ln -s a.npy link.npy && " + kAddFiles + "--output link.npy --output b.npy");
  CHECK(std::filesystem::is_symlink(path() / "link.npy"));
  CHECK(read("a.npy") == npy("<f4", "(2, 2)", bytes_of<float>({1.5, -8, 3.5, -6})));
  output_of(kAddFiles + "--output /dev/null --output /dev/null");
}

TEST_CASE_METHOD(Project, "no output overwrites an input, under any name") {
  output_of("kiln compile add.kiln -o add.kmod");
  const std::string run_saved = "kiln-run add.kmod --input x.npy --input y.npy ";
  const std::pair<std::string, std::string> cases[] = {
      {"kiln compile add.kiln -o ", "add.kiln"},
      {"kiln compile add.kiln --emit asm -o ", "add.kiln"},
      {"kiln opt add.kiln -o ", "add.kiln"},
      {"kiln explain add.kiln -o ", "add.kiln"},
      {kAddFiles + "--output a.npy --output ", "add.kiln"},
      {kAddFiles + "--output a.npy --output ", "x.npy"},
      {run_saved + "--output a.npy --output ", "add.kmod"},
      {run_saved + "--output a.npy --output ", "y.npy"}};
  for (const auto& [command, input] : cases) {
    const std::string before = read(input);
    output_of(fmt::format("ln -sf {0} soft && ln -f {0} hard", input));
    for (const std::string& name : {input, "./" + input, std::string("soft"), std::string("hard"),
                                    "- >>" + input, "/dev/stdout >>" + input}) {
      CHECK_THAT(error_of(command + name), has("would overwrite the input '" + input + "'"));
    }
    CHECK(read(input) == before);
  }
  CHECK(!files().contains("a.npy"));
}

TEST_CASE_METHOD(Project, "two outputs cannot be one file, under any name") {
  write("a.npy", "old");
  output_of("ln a.npy hard.npy && ln -s new.npy soft.npy");
  for (const char* outputs :
       {"--output a.npy --output hard.npy", "--output new.npy --output soft.npy",
        "--output - --output a.npy >>a.npy"})
    CHECK_THAT(error_of(kAddFiles + outputs), has("two outputs name the same file"));
  CHECK(read("a.npy") == "old");
}

TEST_CASE_METHOD(Project, "a result that updates an input in place may replace its file") {
  write("bump.kiln", R"(
    func @bump(%y: f32[N], %w: f32[M, N]) -> f32[N] alias %y {
      %next = generic (n < N) { %y[n] + %w[0, n] }
      return %next
    })");
  output_of("kiln compile bump.kiln --weight w -o bump.kmod");
  for (const std::string program : {"bump.kiln", "bump.kmod"}) {
    const std::string command = "kiln run " + program + " --input y.npy --input x.npy --output ";
    output_of(command + "y.npy");
    CHECK_THAT(error_of(command + "x.npy"), has("would overwrite"));
  }
  CHECK(read("y.npy") == npy("<f4", "(2,)", bytes_of<float>({2.5, -6})));
}

TEST_CASE_METHOD(Project, "an output named - goes to stdout") {
  const std::string sum = npy("<f4", "(2, 2)", bytes_of<float>({1.5, -8, 3.5, -6}));
  CHECK(output_of(kAddFiles + "--output - --output b.npy") == sum);
  CHECK(output_of("kiln compile add.kiln -o add.kmod && "
                  "kiln-run add.kmod --input x.npy --input y.npy --output - --output - | cat") ==
        sum + read("y.npy"));
  CHECK(!files().contains("-"));
}

TEST_CASE_METHOD(Project, "random inputs take their sizes from --dim, files and equalities") {
  const std::string by_n = output_of(kAdd + "--input random --dim M=2 --dim N=3");
  CHECK_THAT(by_n, has("f32[2, 3]") && has("f32[3]"));
  CHECK(output_of(kAdd + "--input random --input random --dim K=3 --dim M=2") == by_n);
  CHECK_THAT(output_of(kAdd + "--input random --input y.npy --dim M=5"), has("f32[5, 2]"));

  CHECK(error_of(kAdd + "--input random") ==
        "error: add: random inputs need sizes: add --dim M=SIZE --dim N=SIZE\n");
  CHECK_THAT(error_of(kAdd + "--input random --dim Q=1"), has("'Q'") && has("M, N, K"));
  CHECK_THAT(error_of(kAdd + "--input random --dim M=1 --dim N=2 --dim K=3"), has("2 is not 3"));
  CHECK_THAT(error_of(kAddFiles + "--dim M=7"), has("sets M to 7, but it is already 2"));
  CHECK_THAT(error_of(kAdd + "--input random --dim M=99999999999 --dim N=99999999999"),
             has("too large"));
}

TEST_CASE_METHOD(Project, "random integers are valid indices") {
  write("ids.kiln", "func @f(%table: f32[3, 1], %ids: i8[70000]) -> i8[70000] { return %ids }");
  output_of("kiln run ids.kiln --target interp --input random --output ids.npy");
  const std::string data = read("ids.npy").substr(128);
  CHECK(std::set<int>(data.begin(), data.end()) == std::set<int>{0, 1, 2});
}

TEST_CASE_METHOD(Project, "compile writes each artifact") {
  const std::set<std::string> before = files();
  CHECK_THAT(error_of("kiln compile add.kiln -o f --target interp"), has("cannot be saved"));
  CHECK_THAT(error_of("kiln compile add.kiln -o f --emit asm --target interp"), has("only 'ir'"));
  CHECK(files() == before);

  CHECK_THAT(output_of("kiln compile two.kiln -o - --emit ir"), has("@flags") && has("@count"));
  CHECK_THAT(output_of("kiln compile add.kiln -o - --emit llvm"), has("define "));
  CHECK_THAT(output_of("kiln compile add.kiln -o - --emit asm --target cpu:x86-64-v3"), has("ymm"));
  CHECK(output_of("kiln compile add.kiln -o add.o --emit object && cat add.o")
            .starts_with("\177ELF"));

  output_of("kiln compile add.kiln -o low.kiln --emit ir");
  const std::string low = "kiln run low.kiln --input x.npy --input y.npy";
  CHECK(output_of(low + " --target interp") == output_of(kAddFiles));
  CHECK_THAT(error_of(low), has("kernel level"));
}

TEST_CASE_METHOD(Project, "--dump-after prints to stderr") {
  const std::string command = "kiln run add.kiln --input x.npy --input y.npy --dump-after ";
  const Outcome one = run(command + "fuse");
  CHECK(one.out == output_of(kAddFiles));
  CHECK_THAT(one.err, has("// after fuse\nfunc @add") && !has("// after tile"));
  CHECK_THAT(run(command + "all").err, has("// after fuse") && has("// after tile"));
}

TEST_CASE_METHOD(Project, "bench reports the call and its kernels") {
  write("neg.kiln", R"(
    func @neg(%x: f32[N]) -> f32[N] {
      %y = generic (i < N) { neg(%x[i]) }
      return %y
    })");
  const std::string command = "kiln bench neg.kiln --input random --dim N=1000 --threads 2";
  const std::string json = output_of(command + " --json");
  CHECK(json_number(json, "median_ms") >= json_number(json, "min_ms"));
  CHECK(json_number(json, "compile_ms") > 0);
  CHECK(json_number(json, "kernels") == 1);
  CHECK(json_number(json, "workspace_bytes") == 0);
  CHECK(json_number(json, "threads") == 2);
  CHECK(json_number(json, "bytes") == 8000);
  CHECK_THAT(output_of(command), has("median") && has("FLOP/s") && has("8 kB") && has("%"));
}

TEST_CASE_METHOD(Project, "bench gives no rate for an attention that skips blocks") {
  const auto bench = [&](const std::string& score, const std::string& flags) {
    write("attend.kiln", fmt::format(R"(
      func @f(%q: f32[16, 16], %k: f32[256, 16], %v: f32[256, 16], %length: i64) -> f32[16, 16] {{
        %y = attention (i < 16, c < 16; j < 256) from f32(0) {{
          %dot = lanes (d < 16) add from f32(0) {{ %q[i, d] * %k[j, d] }}
          yield {}, %v[j, c]
        }}
        return %y
      }})",
                                     score));
    return output_of("kiln bench attend.kiln --input random " + flags);
  };
  const std::string masked = "select(slt(j, %length), %dot, f32(-inf))";
  for (const std::string flags : {"--json", "--json --target sim:sm_90"}) {
    CHECK(json_number(bench("%dot", flags), "flops") >= 4 * 16 * 16 * 256);
    const std::string json = bench(masked, flags);
    CHECK(json_number(json, "flops") + json_number(json, "bytes") == 0);
  }
  CHECK_THAT(bench(masked, ""), has("-  attention"));
}

TEST_CASE_METHOD(Project, "a weight keeps its place among the inputs") {
  CHECK(output_of(kAddFiles + "--weight x --no-data-tiling") == output_of(kAddFiles));
  CHECK_THAT(error_of(kAddFiles + "--weight z", 1), has("the weight 'z' is not a parameter"));
}

TEST_CASE("bench shows the simulator's counts, and devices names both vendors") {
  const Project project;
  const std::string bench =
      "kiln bench add.kiln --target sim:gfx942 --input random --dim M=8 --dim N=64";
  CHECK_THAT(project.output_of(bench), has("conflicts"));
  CHECK(json_number(project.output_of(bench + " --json"), "uncached_bytes") >= 256);
  CHECK_THAT(project.output_of("kiln devices"), has("cuda") && has("hip"));
}
