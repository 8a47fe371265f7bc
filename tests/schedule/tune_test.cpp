// The search for schedules. What it gains is measured in the benchmarks.
#include <cmath>
#include <set>

#include "kiln/kiln.h"
#include "support/programs.h"
#include "tune/bench.h"
#include "tune/search.h"

namespace kiln::test {
namespace {

const char* const kAccumulate = R"(
  func @f(%sums: f32[N], %w: f32[40, N]) -> f32[N] alias %sums {
    %y = reduce add (j < N; i < 40) from %sums[j] { %w[i, j] }
    return %y
  })";

TEST_CASE("the search offers each legal schedule once, and ends") {
  const Program program = Program::parse(R"(
    func @f(%x: f32[2]) -> f32[2] {
      %y = generic (i < 2) { %x[i] + 1 }
      return %y
    })");
  const CompileOptions options;
  tuning::Search search(program, options);
  std::set<std::string> seen{search.best().text()};
  while (!search.is_exhausted()) {
    const std::optional<Schedule> next = search.next();
    if (!next) continue;
    CHECK(seen.insert(next->text()).second);
    CHECK_THAT(next->text(), has("// tuned"));
    CHECK_NOTHROW(schedule_of(program, {.schedule = *next}));
  }
  CHECK(seen.size() > 4);
}

TEST_CASE("the search goes on from what was accepted, and leaves a given choice alone") {
  const Program program = Program::parse(kAccumulate);
  std::string text = schedule_of(program).text();
  text.erase(text.find("{\n", text.find("group")));
  const CompileOptions options{.schedule = Schedule::parse(text + "{ tile = [77] } }")};
  tuning::Search search(program, options);
  for (int step = 0; step < 10; ++step) {
    const std::optional<Schedule> next = search.next();
    if (!next) continue;
    CHECK_THAT(next->text(), has("tile = [77]\n"));
    search.accept();
    CHECK(search.best().text() == next->text());
  }
}

TEST_CASE("tuning binds weights, leaves its inputs alone, and stops when it is told to") {
  const Program program = Program::parse(kAccumulate);
  const std::vector<float> sums(100, 1);
  const std::vector<float> weights(4000, 2);
  TuneOptions options{.compile = {.weights = {"w"}}, .seconds = 3600};
  options.progress = [](const Tuning& state) { return state.candidates < 5; };
  const Tuning tuned = tune(program, {view(sums, {100}), view(weights, {40, 100})}, options);
  CHECK(tuned.candidates == 5);
  CHECK(tuned.mismatches == 0);
  CHECK(tuned.tuned_seconds <= tuned.untuned_seconds);
  CHECK(sums == std::vector<float>(100, 1));

  options.compile.schedule = tuned.schedule;
  const Module module =
      compile(program, options.compile).bind({Weight{"w", view(weights, {40, 100})}});
  const OwnedTensor result = module.function("f")({view(sums, {100})})[0];
  CHECK(reinterpret_cast<const float*>(result.data())[99] == 81);
}

TEST_CASE("with no time, tuning gives kiln's own schedule") {
  const Program program = Program::parse(kAccumulate);
  const std::vector<float> sums(3);
  const std::vector<float> weights(120);
  const std::vector<ConstView> inputs{view(sums, {3}), view(weights, {40, 3})};
  CHECK(tune(program, inputs, {.seconds = 0}).schedule.text() == schedule_of(program).text());
  CHECK_THROWS_WITH(tune(program, {inputs[0]}), has("f: needs 2 inputs, but got 1"));
  CHECK_THROWS_WITH(tune(program, inputs, {.seconds = NAN}), has("must be 0 or more"));
  CHECK_THROWS_WITH(tune(program, inputs, {{.target = "interp"}}), has("has no schedule"));
  CHECK_THROWS_WITH(tune(program, inputs, {{.target = "sim:sm_90"}}),
                    has("its speed says nothing"));
}

TEST_CASE("tuning one function keeps the schedules of the others") {
  std::string other = kAccumulate;
  other.replace(other.find("@f"), 2, "@g");
  const Program program = Program::join({Program::parse(kAccumulate), Program::parse(other)});
  std::string text = schedule_of(program, {.entry = "g"}).text();
  text.erase(text.find("{\n", text.find("group")));
  const CompileOptions options{.entry = "f",
                               .schedule = Schedule::parse(text + "{ tile = [min(N, 7) + 1] } }")};
  const std::vector<float> sums(3);
  const std::vector<float> weights(120);
  const Tuning tuned = tune(program, {view(sums, {3}), view(weights, {40, 3})}, {options, 0});
  for (const Schedule& schedule : {tuned.schedule, schedule_of(program, options)}) {
    CHECK_THAT(schedule.text(), has("schedule @f"));
    CHECK_THAT(schedule_of(program, {.schedule = schedule}).text(), has("tile = [min(7, N) + 1]"));
  }
}

TEST_CASE("a candidate's results may differ by rounding, and by no more") {
  const auto tensor = [](float first, float second, DType type = f32) {
    const OwnedTensor made(type, {2});
    std::ranges::copy(std::array{first, second}, reinterpret_cast<float*>(made.data()));
    return made;
  };
  CHECK(tuning::is_close(tensor(100, 0), tensor(100.001F, 0.001F)));
  CHECK(tuning::is_close(tensor(NAN, 1), tensor(-NAN, 1)));
  CHECK(!tuning::is_close(tensor(100, 0), tensor(100, 1)));
  CHECK(!tuning::is_close(tensor(1, 1), tensor(1, NAN)));
  CHECK(!tuning::is_close(tensor(INFINITY, 1), tensor(INFINITY, 2)));
  CHECK(!tuning::is_close(tensor(1, 1, i32), tensor(1, std::nextafter(1.0F, 2.0F), i32)));
}

}  // namespace
}  // namespace kiln::test
