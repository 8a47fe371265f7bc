// A call on the host's terms: with its memory and its threads.
#include <algorithm>
#include <cfenv>
#include <stdexcept>
#include <thread>
#include <vector>

#include "kiln/compile.h"
#include "support/catch.h"

namespace kiln::test::embedding {
namespace {

// Two kernels with a temporary between them, on enough data for several workers.
struct Weighing {
  static constexpr int kRows = 700;
  static constexpr int kColumns = 300;

  Weighing() {
    for (std::size_t i = 0; i < x.size(); ++i) x[i] = 1 / static_cast<float>(i % 97 + 3);
    Context alone(1);
    expected = on(alone);
  }

  std::vector<float> on(Context& context) const {
    std::vector<float> y(kColumns);
    function({input}, {view(y, {kColumns})}, context);
    return y;
  }

  Program program = Program::parse(R"(
    func @weigh(%x: f32[M, N]) -> f32[N] {
      %rows = reduce add (m < M; n < N) from f32(0) { %x[m, n] }
      %y = reduce add (n < N; m < M) from f32(0) { %x[m, n] * %rows[m] }
      return %y
    })");
  CompiledFunction function = compile(program).function("weigh");
  std::vector<float> x = std::vector<float>(kRows * kColumns);
  View input = view(x, {kRows, kColumns});
  std::vector<float> expected;
};

TEST_CASE_METHOD(Weighing, "a call stays inside the caller's workspace, at any alignment") {
  Context context(3);
  const std::int64_t bytes = function.workspace_bytes({input}, context);
  REQUIRE(bytes >= kRows * 4);
  constexpr std::byte kUnused{0xa5};
  for (const int offset : {0, 1, 17, 63}) {
    std::vector<std::byte> memory(bytes + 128, kUnused);
    context.use_workspace(std::span(memory).subspan(offset, bytes));
    CHECK(on(context) == expected);
    CHECK(std::count(memory.begin(), memory.begin() + offset, kUnused) == offset);
    CHECK(std::count(memory.begin() + offset + bytes, memory.end(), kUnused) == 128 - offset);
    CHECK(std::ranges::count(memory, kUnused) < std::ssize(memory));

    context.use_workspace(std::span(memory).first(bytes - 1));
    CHECK_THROWS_WITH(on(context), has("but this call needs " + std::to_string(bytes)));
  }
  context.use_workspace(std::as_writable_bytes(std::span(x)));
  CHECK_THROWS_WITH(on(context), has("the workspace overlaps input 'x'"));
  context.use_workspace({});
  CHECK(on(context) == expected);
}

TEST_CASE_METHOD(Weighing, "the host's threads give the same bits, whatever their rounding") {
  int most = 0;
  Context context(3, [&](int workers, const std::function<void(int)>& work) {
    most = std::max(most, workers);
    std::vector<std::jthread> threads;
    for (int worker = 0; worker < workers; ++worker) {
      threads.emplace_back([&work, worker] {
        std::fesetround(FE_UPWARD);
        work(worker);
      });
    }
  });
  CHECK(context.threads() == 3);
  CHECK(on(context) == expected);
  CHECK(most == 3);
}

TEST_CASE_METHOD(Weighing, "a host that skips work or throws does no harm") {
  bool throws = true;
  Context context(2, [&](int workers, const std::function<void(int)>& work) {
    if (throws) throw std::runtime_error("the pool is closed");
    work(workers);
  });
  CHECK_THROWS_WITH(on(context), "the pool is closed");
  throws = false;
  CHECK(on(context) == expected);
}

TEST_CASE_METHOD(Weighing, "a call can allocate its results, and time its kernels") {
  const std::vector<OwnedTensor> results = function({input});
  REQUIRE(results.size() == 1);
  REQUIRE(results[0].shape() == Extents{kColumns});
  CHECK(std::ranges::equal(std::span(reinterpret_cast<float*>(results[0].data()), kColumns),
                           expected));

  Context context(2);
  Profile profile;
  for (int call = 0; call < 2; ++call) function({input}, {results[0].view()}, context, profile);
  REQUIRE(profile.kernels.size() >= 2);
  CHECK(profile.kernels[0].seconds > 0);
  CHECK(profile.kernels[0].bytes >= kRows * kColumns * 4);
  CHECK(profile.workspace_bytes + 63 == function.workspace_bytes({input}, context));
}

}  // namespace
}  // namespace kiln::test::embedding
