#include "cli/reproducer.h"
#include "cli/shell.h"

namespace kiln::test {
namespace {

constexpr const char* kNorm = R"(func @"<script>&"(%x: f32[64, 64]) -> (f32[64, 64], f32[64]) {
  %sum = reduce add (i < 64; j < 64) from f32(0) { %x[i, j] }
  %shifted = generic (i < 64, j < 64) { %x[i, j] - %sum[i] }
  %y = generic (i < 64, j < 64) { %shifted[i, j] * 2 }
  %ok = generic () { oge(%x[0, 0], -9) }
  assert %ok "</pre><img src=x>"
  return %y, %sum
})";

constexpr const char* kCrossed = R"(func @crossed(%x: f32[M, N]) -> f32[N] {
  %rows = reduce add (i < M; j < N) from f32(0) { %x[i, j] }
  %columns = reduce add (j < N; i < M) from f32(0) { %x[i, j] * %rows[i] }
  return %columns
})";

TEST_CASE("check prints a line for each stage, and exits with 1 on a fault") {
  const Shell shell;
  shell.write("norm.kiln", kNorm);
  shell.write(
      "next.kiln",
      "func @next(%x: f32[N]) -> f32[N] {\n%y = generic (i < N) { %x[i + 1] }\nreturn %y\n}");
  CHECK_THAT(shell.output_of("kiln check norm.kiln"),
             has("\nsplit-reduction ") && has("\ncodegen ") && has("\npassed: "));
  const Outcome stray = shell.run("kiln check next.kiln --dim N=4");
  CHECK(stray.status == 1);
  CHECK_THAT(stray.out, has("next.kiln:2:") && has("index 4 is outside axis 0 of %x"));
  CHECK_THAT(shell.error_of("kiln check next.kiln --dim Q=4"), has("no dimension 'Q'"));
  CHECK_THAT(shell.error_of("kiln check next.kiln --from nothing", 2), has("no pass 'nothing'"));
  CHECK(shell.files() == std::set<std::string>{"next.kiln", "norm.kiln"});
}

TEST_CASE("the commands that come with a reproducer run") {
  const Shell shell;
  shell.write("crossed.kiln", kCrossed);
  const OwnedTensor zeros(f32, {2, 3});
  std::fill_n(zeros.data(), zeros.bytes(), std::byte{0});
  const Reproducer reproducer{
      "tile", kCrossed, shell.output_of("kiln opt crossed.kiln --pass fuse"), {zeros}};
  const std::string advice = cli::write_reproducer(reproducer, {}, shell.path() / "case", {});
  CHECK_THROWS_WITH(
      cli::write_reproducer(reproducer, {}, shell.path() / "case", {shell.path() / "case/in0.npy"}),
      has("would overwrite the input"));
  shell.write("replay.sh", advice.substr(advice.find('\n')));
  CHECK_THAT(shell.output_of("cd case && sh -e ../replay.sh"),
             has("(f32[2, 3])") && has("kernel ("));
}

TEST_CASE("a stage refuses text of another form") {
  const Shell shell;
  shell.write("crossed.kiln", kCrossed);
  CHECK_THAT(shell.error_of("kiln opt crossed.kiln --pass tile"), has("cannot start at 'tile'"));
  shell.output_of("kiln opt crossed.kiln --pass fuse --pass tile -o tiled.kiln");
  CHECK_THAT(shell.error_of("kiln opt tiled.kiln --pass fuse"), has("cannot start at 'fuse'"));
  CHECK_THAT(shell.error_of("kiln check tiled.kiln --from codegen"), has("'plan-memory' leaves"));
}

TEST_CASE("explain says what was fused, and why the rest was not") {
  const Shell shell;
  shell.write("norm.kiln", kNorm);
  shell.write("crossed.kiln", kCrossed);
  CHECK_THAT(shell.output_of("kiln explain norm.kiln"), has("%sum = reduce add f32[64] (line 2)") &&
                                                            has("inlined   %shifted (line 3)") &&
                                                            has("schedule  "));
  CHECK_THAT(shell.output_of("kiln explain crossed.kiln"),
             has("%columns (line 3) is not fused with "));
}

TEST_CASE("names stay text in the page") {
  const Shell shell;
  shell.write("norm.kiln", kNorm);
  CHECK_THAT(shell.output_of("kiln explain norm.kiln --html"),
             has("<h1>&#60;script&#62;&#38;</h1>") && has("&#60;img") &&
                 has("<summary>vectorize") && !has("<script") && !has("<img"));
}

}  // namespace
}  // namespace kiln::test
