#include <algorithm>

#include "harness.h"

namespace kiln::test {
namespace {

TEST_CASE("scans run along any axis, with any state") {
  Builder b("scans");
  auto x = b.input("x", f32, {b.dim("m"), 3});
  const std::vector<Tensor> peaks = scan(
      x.shape(), 1, {cast(-9, f32), cast(0, i32)},
      [&](std::span<const Scalar> state, Index i, Index j) {
        return std::vector{maximum(state[0], x(i, j)), state[1] + cast(x(i, j) > state[0], i32)};
      });
  const Runner runner = finish(b, {cumsum(x, 0), peaks[0], peaks[1]});
  runner.check({{{2, 3}, {1, 3, 2, -4, -5, 6}}}, {{{2, 3}, {1, 3, 2, -3, -2, 8}},
                                                  {{2, 3}, {1, 3, 3, -4, -4, 6}},
                                                  {{2, 3}, {1, 2, 2, 1, 1, 2}}});
}

TEST_CASE("insert and scatter leave their operand as it was") {
  Builder b("updates");
  auto x = b.input("x", f32, {4});
  auto part = b.input("part", f32, {3});
  auto at = b.input("at", i32, {3});
  const Runner runner = finish(
      b, {insert(x, part, 0, b.index_input("begin")), scatter(x, at, part, 0, OutOfRange::skip),
          scatter_add(x, at, part, 0, OutOfRange::skip), x});
  const auto inputs = [](double begin) {
    return std::vector{list({1, 2, 3, 4}), list({10, 20, 30}), list({2, 7, 2}), single(begin)};
  };
  runner.check(inputs(1), {list({1, 10, 20, 30}), list({1, 2, 30, 4}), list({1, 2, 43, 4}),
                           list({1, 2, 3, 4})});
  runner.check_fails(inputs(2), "the part must end inside axis 0: 5 is more than 4");
}

TEST_CASE("an index that is out of range is an error, unless the program says otherwise") {
  using Make = std::function<Tensor(const Tensor&, const Tensor&)>;
  const auto runner = [](const Make& make) {
    Builder b("lookup");
    const Tensor x = b.input("x", f32, {3});
    return finish(b, {make(x, b.input("at", i32, {2}))});
  };
  const std::vector inputs{list({1, 2, 3}), list({2, -7})};
  for (const Make& make : std::vector<Make>{
           [](auto x, auto at) { return generic({2}, [&](Index i) { return x(at(i)); }); },
           [](auto x, auto at) { return gather(x, at, 0); },
           [](auto x, auto at) { return take_along_axis(x, at, 0); },
           [](auto x, auto at) { return scatter(x, at, fill({2}, 1, f32), 0); },
           [](auto x, auto at) { return scatter_add(x, at, fill({2}, 1, f32), 0); }}) {
    runner(make).check_fails(inputs, "the index is -7, but the size is 3");
    runner(make).check_fails(inputs, "updates_test.cpp:");
  }
  for (const Make& make :
       std::vector<Make>{[](auto x, auto at) {
                           return generic({2}, [&](Index i) { return x.at_or({at(i)}, 9); });
                         },
                         [](auto x, auto at) { return gather_or(x, at, 0, 9); },
                         [](auto x, auto at) { return take_along_axis_or(x, at, 0, 9); }})
    runner(make).check(inputs, {list({3, 9})});
}

TEST_CASE("a cache is updated in the caller's memory") {
  Builder b("append");
  auto cache = b.input("cache", f32, {b.dim("capacity"), 2});
  auto row = b.input("row", f32, {1, 2});
  const Index at = b.index_input("at");
  const Tensor next = insert(cache, row, 0, at);
  b.output_in_place(cache, next);
  b.output(sum(slice(next, 0, 0, at + 1), {0}));
  CHECK_THROWS_WITH(b.output_in_place(cache, next), has("already updated"));
  CHECK_THROWS_WITH(b.output_in_place(next, next), has("must be an input"));
  CHECK_THROWS_WITH(b.output_in_place(row, sum(row, {0})), has("must be that of 'row'"));
  const Program program = b.finish();

  for (const std::string& target : kTargets) {
    const CompiledFunction append = compile(program, {.target = target}).function("append");
    CHECK(append.signature().outputs[0].alias == 0);
    std::vector<float> memory(8, -1);
    std::vector<float> total(2);
    const auto call = [&](std::int64_t position, std::vector<float>& output) {
      const std::vector<float> values{static_cast<float>(position), 10};
      append({view(memory, {4, 2}), view(values, {1, 2}), ConstView(&position, i64, {})},
             {view(output, {4, 2}), view(total, {2})});
    };
    for (const int position : {0, 1, 2}) call(position, memory);
    CHECK(memory == std::vector<float>{0, 10, 1, 10, 2, 10, -1, -1});
    CHECK(total == std::vector<float>{3, 30});
    std::vector<float> other(8);
    CHECK_THROWS_WITH(call(0, other), has("must be the same memory as input 'cache'"));
  }
  CHECK_THROWS_WITH(compile(program, {.weights = {"cache"}}), has("updates it in place"));
}

}  // namespace
}  // namespace kiln::test
