// Launch plans, run with kernels that are written in C++.
#include <algorithm>
#include <atomic>
#include <limits>
#include <vector>

#include "driver/launch_plan.h"
#include "ir/parse.h"
#include "runtime/access.h"
#include "runtime/cpu_executor.h"
#include "support/catch.h"

using namespace kiln;
using namespace kiln::runtime;
using std::int64_t;
using test::has;

namespace {

CompiledFunction with_kernels(const char* text, const std::vector<CpuKernel>& kernels) {
  std::vector<Entry> entries;
  entries.push_back({driver::plan_launches(ir::parse(text, "plan.kiln")[0]),
                     make_cpu_executor(kernels, nullptr)});
  return make_module(std::move(entries)).function("f");
}

// Its cost and the sizes of its buffers are set by the call.
constexpr const char* kAdjustable = R"(
  func @f(%sizes: i64[4]) -> () {
    size Tasks = %sizes[0]
    size Cost = %sizes[1]
    size Shared = %sizes[2]
    size Own = %sizes[3]
    %shared = alloc i8[Shared] slot 0
    kernel (t < Tasks) "adjustable" cost (Cost*Tasks, 7, 9) {
      %own = alloc i8[Own] slot 0
      %v = load %own[0]
      store %shared[0] = %v
    }
    return
  })";

std::atomic<int64_t> tasks_run = 0;

Profile adjust(int64_t tasks, int64_t cost, int64_t shared = 0, int64_t own = 0) {
  static const CompiledFunction function = with_kernels(  // it holds the profile's descriptions
      kAdjustable,
      {[](const int64_t*, void*, int64_t begin, int64_t end) { tasks_run += end - begin; }});
  const int64_t sizes[] = {tasks, cost, shared, own};
  const ConstView input = view(sizes, {4});
  Context context(4);
  Profile profile;
  tasks_run = 0;
  function({input}, {}, context, profile);
  CHECK(tasks_run == std::max<int64_t>(tasks, 0));
  return profile;
}

}  // namespace

TEST_CASE("instructions round down, and carry an overflow along") {
  using enum Instruction::Code;
  const int64_t a = GENERATE(-7, -6, 0, 1, 6, 7);
  const int64_t b = GENERATE(-3, -1, 0, 1, 3);
  CHECK(evaluate(floordiv, a, b) == ir::floordiv(a, b).constant_term());
  CHECK(evaluate(mod, a, b) == ir::mod(a, b).constant_term());

  const int64_t most = std::numeric_limits<int64_t>::max();
  CHECK(evaluate(add, most, 2) == kOverflow);
  CHECK(evaluate(multiply, most, -2) == kOverflow);
  CHECK(evaluate(max, kOverflow, a) == kOverflow);
  CHECK(evaluate(floordiv, kOverflow, b) == kOverflow);
  CHECK(evaluate(multiply, kOverflow, a) == (a == 0 ? 0 : kOverflow));
}

TEST_CASE("kernels get their captures, with constants and slots in place") {
  // The captures are N, then the buffer that is read, then the one that is written.
  const CpuKernel increment = [](const int64_t* arguments, void*, int64_t begin, int64_t end) {
    for (int64_t t = begin; t < end; ++t)
      reinterpret_cast<int*>(arguments[2])[t] = reinterpret_cast<const int*>(arguments[1])[t] + 1;
  };
  const CompiledFunction function = with_kernels(R"(
    func @f(%x: i32[N]) -> i32[N] {
      %table = dense i32[3] [10, 20, 30]
      %a = alloc i32[N] slot 0
      %b = alloc i32[N] slot 1
      %y = alloc i32[N]
      kernel (t < N) cost (1, 1, 1) {
        %v = load %table[t]
        store %a[t] = %v
      }
      kernel (t < N) cost (1, 1, 1) {
        %v = load %a[t]
        store %b[t] = %v
      }
      kernel (t < N) cost (1, 1, 1) {
        %v = load %b[t]
        store %y[t] = %v
      }
      return %y
    })",
                                                 {increment, increment, increment});
  const std::vector<int> x(3);
  std::vector<int> y(3);
  function({view(x, {3})}, {view(y, {3})});
  CHECK(y == std::vector<int>{13, 23, 33});
}

TEST_CASE("the workers follow the estimate, the tasks and the threads") {
  const auto workers = [](int64_t tasks, int64_t cost) {
    return adjust(tasks, cost).kernels.at(0).workers;
  };
  CHECK(workers(1000, 0) == 1);
  CHECK(workers(1000, -5) == 1);
  CHECK(workers(kInstructionsPerWorker, 1) == 1);
  CHECK(workers(kInstructionsPerWorker, 3) == 3);
  CHECK(workers(2, 100 * kInstructionsPerWorker) == 2);
  CHECK(workers(37, 100 * kInstructionsPerWorker) == 4);
  CHECK(workers(int64_t{1} << 62, 1000) == 4);  // the estimate overflows
  CHECK(adjust(0, 1).kernels.empty());
  CHECK(adjust(-3, 1).kernels.empty());
}

TEST_CASE("a profile counts the slots, and scratch for each worker used") {
  const Profile profile = adjust(3, kInstructionsPerWorker, 100, 65);
  CHECK(profile.workspace_bytes == 128 + 3 * 128);
  CHECK(profile.kernels.at(0).description == "adjustable");
  CHECK(profile.kernels[0].bytes == 7);
  CHECK(profile.kernels[0].flops == 9);
}

TEST_CASE("a launch with no tasks takes no scratch, and is not in the profile") {
  const Profile profile = adjust(0, 1, 0, int64_t{1} << 47);
  CHECK(profile.workspace_bytes == 0);
  CHECK(profile.kernels.empty());
}

TEST_CASE("a workspace beyond the machine is an error") {
  CHECK_THROWS_WITH(adjust(1, 1, int64_t{1} << 47), has("out of memory: the workspace needs"));
  CHECK_THROWS_WITH(adjust(1, 1, 0, int64_t{1} << 47), has("out of memory: a kernel's scratch"));
  CHECK_THROWS_WITH(adjust(1, 1, std::numeric_limits<int64_t>::max()), has("overflows 64 bits"));
  CHECK_THROWS_WITH(adjust(4, kInstructionsPerWorker, 0, int64_t{1} << 62), has("overflows"));
}

TEST_CASE("a context serves one call at a time") {
  static const CompiledFunction* function = nullptr;
  static Context context(1);
  static const int64_t sizes[] = {1, 1, 0, 0};
  const CpuKernel call_again = [](const int64_t*, void*, int64_t, int64_t) {
    CHECK_THROWS_WITH((*function)({view(sizes, {4})}, {}, context), has("in use by another call"));
    ++tasks_run;
  };
  const CompiledFunction reentrant = with_kernels(kAdjustable, {call_again});
  function = &reentrant;
  tasks_run = 0;
  reentrant({view(sizes, {4})}, {}, context);
  CHECK(tasks_run == 1);
}

TEST_CASE("a buffer is aligned, and moves only to grow") {
  const int64_t bytes = GENERATE(1, 1000, 1 << 20, (5 << 20) + 1);
  Buffer buffer;
  std::byte* const data = buffer.reserve(bytes, "a test");
  CHECK(reinterpret_cast<std::uintptr_t>(data) % 64 == 0);
  std::fill_n(data, bytes, std::byte{1});
  CHECK(buffer.reserve(bytes - 1, "a test") == data);
  buffer.reserve(bytes + 1, "a test")[bytes] = std::byte{1};
  CHECK(buffer.size() > bytes);
}
