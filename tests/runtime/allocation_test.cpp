#include <atomic>
#include <cstdlib>
#include <new>
#include <vector>

#include "kiln/compile.h"
#include "kiln/runtime_c.h"
#include "support/catch.h"

namespace {

std::atomic<int> allocations = 0;  // by any thread

void* allocate(std::size_t bytes, std::size_t alignment) {
  ++allocations;
  return std::aligned_alloc(alignment, (bytes / alignment + 1) * alignment);
}

// The test framework has allocated by now, so this holds for all cases or for none.
void require_counting() {
  if (allocations == 0) kiln::test::skip("a sanitizer has its own operator new");
}

}  // namespace

// Weak, because the thread sanitizer's runtime may define them too.
[[gnu::weak]] void* operator new(std::size_t bytes) { return allocate(bytes, 16); }
[[gnu::weak]] void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  return allocate(bytes, 16);
}
[[gnu::weak]] void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return allocate(bytes, static_cast<std::size_t>(alignment));
}
[[gnu::weak]] void* operator new(std::size_t bytes, std::align_val_t alignment,
                                 const std::nothrow_t&) noexcept {
  return allocate(bytes, static_cast<std::size_t>(alignment));
}
[[gnu::weak]] void operator delete(void* data) noexcept { std::free(data); }
[[gnu::weak]] void operator delete(void* data, std::size_t) noexcept { std::free(data); }
[[gnu::weak]] void operator delete(void* data, std::align_val_t) noexcept { std::free(data); }
[[gnu::weak]] void operator delete(void* data, std::size_t, std::align_val_t) noexcept {
  std::free(data);
}

TEST_CASE("a warm call allocates nothing") {
  require_counting();
  // Rows and then columns make two kernels, with a temporary between them.
  const kiln::Module module = kiln::compile(kiln::Program::parse(R"(
    func @weigh(%x: f32[M, N]) -> f32[N] {
      %rows = reduce add (m < M; n < N) from f32(0) { %x[m, n] }
      %y = reduce add (n < N; m < M) from f32(0) { %x[m, n] * %rows[m] }
      return %y
    })"));
  const int columns = 512;
  const std::vector<float> x(1024 * columns, 1);
  std::vector<float> y(columns);
  kiln::Context context(3);
  const auto call = [&](int rows) {
    const kiln::CompiledFunction weigh = module.function("weigh");
    weigh({kiln::view(x, {rows, columns})}, {kiln::view(y, {columns})});
    weigh({kiln::view(x, {rows, columns})}, {kiln::view(y, {columns})}, context);
  };

  const int cold = allocations;
  // The largest shape need not have the largest workspace, so each one is warmed.
  for (const int rows : {37, 1, 0, 1024}) call(rows);
  const int warm = allocations;
  for (const int rows : {1024, 0, 1, 37}) call(rows);
  const int last = allocations;

  CHECK(warm > cold);
  CHECK(last == warm);
  CHECK(y == std::vector<float>(columns, 37 * columns));
}

TEST_CASE("a warm loop allocates nothing") {
  require_counting();
  const kiln::Module module = kiln::compile(kiln::Program::parse(R"(
    func @sums(%x: f32[N]) -> f32[N] {
      %zero = fill f32[] 0
      %total, %all = for (k < N) carry (%sum = %zero) {
        %next = generic () { %sum + %x[k] }
        yield %next, %next
      }
      return %all
    })"));
  const kiln::CompiledFunction sums = module.function("sums");
  const std::vector<float> x(100, 1);
  std::vector<float> y(100);
  const auto call = [&] { sums({kiln::view(x, {100})}, {kiln::view(y, {100})}); };
  call();
  call();
  const int warm = allocations;
  call();
  const int last = allocations;
  CHECK(last == warm);
  CHECK(y.back() == 100);
}

TEST_CASE("a warm call with bound weights allocates nothing") {
  require_counting();
  const kiln::Module module = kiln::compile(kiln::Program::parse(R"(
    func @linear(%x: f32[M, K], %w: f32[N, K]) -> f32[M, N] {
      %y = reduce add (m < M, n < N; k < K) from f32(0) { %x[m, k] * %w[n, k] }
      return %y
    })"),
                                            {.weights = {"w"}});
  const std::vector<float> ones(40 * 40, 1);
  std::vector<float> y(ones.size());
  const kiln::Module bound = module.bind({{"w", kiln::view(ones, {40, 40})}});
  const auto call = [&] {
    bound.function("linear")({kiln::view(ones, {40, 40})}, {kiln::view(y, {40, 40})});
  };
  call();
  const int warm = allocations;
  call();
  const int last = allocations;
  CHECK(last == warm);
  CHECK(y == std::vector<float>(y.size(), 40));
}

TEST_CASE("a warm call from C allocates nothing, on the host's threads and memory too") {
  require_counting();
  kiln_module* module = nullptr;
  const kiln_function* weigh = nullptr;
  kiln_context* context = nullptr;
  const kiln_parallel_for in_turn = [](void*, int workers, void (*work)(void*, int), void* job) {
    for (int worker = 0; worker < workers; ++worker) work(job, worker);
  };
  REQUIRE(kiln_module_load(KILN_VERSION1_MODULE, &module) == KILN_OK);
  REQUIRE(kiln_module_function(module, "weigh", &weigh) == KILN_OK);
  REQUIRE(kiln_context_create_on_pool(3, in_turn, nullptr, &context) == KILN_OK);
  std::vector<float> x(512 * 512, 1);
  std::vector<float> y(512);
  std::vector<char> workspace(1 << 20);
  kiln_context_use_workspace(context, workspace.data(), workspace.size());
  kiln_view input{x.data(), KILN_F32, 2, {1, 512}};
  const kiln_view output{y.data(), KILN_F32, 1, {512}};

  // With the memory given, a small call warms it for any other.
  kiln_function_call(weigh, &input, 1, &output, 1, context);
  input.shape[0] = 512;
  const int warm = allocations;
  kiln_function_call(weigh, &input, 1, &output, 1, context);
  const int last = allocations;
  CHECK(last == warm);
  CHECK(y == std::vector<float>(512, 512 * 512));
  kiln_context_free(context);
  kiln_module_free(module);
}
