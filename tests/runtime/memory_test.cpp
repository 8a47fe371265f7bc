// What a context holds between calls, as the system counts it.
#include <unistd.h>

#include <cstdint>
#include <fstream>

#include "kiln/compile.h"
#include "kiln/runtime_c.h"
#include "support/catch.h"

namespace kiln::test::memory {
namespace {

std::int64_t resident_megabytes() {
  std::int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE) >> 20;
}

struct Hungry {
  // Fills a temporary of that size.
  template <class... Given>
  void call(std::int64_t megabytes, Given&... context) const {
    const std::int64_t size = megabytes << 17;
    const std::int64_t last = size - 1;
    std::int64_t result = 0;
    function({view(&size, {}), view(&last, {})}, {view(&result, {})}, context...);
    REQUIRE(result == last * 9);
  }

  std::int64_t held() const { return resident_megabytes() - before; }

  CompiledFunction function = compile(Program::parse(R"(
    func @f(%n: i64, %at: i64) -> i64 {
      size N = %n[0]
      %all = fold (i < N; j < 2) carry (%a = i) { %a * 3 }
      %one = generic () { %all[%at] }
      return %one
    })"))
                                  .function("f");
  std::int64_t before = (release_memory(), resident_megabytes());
};

TEST_CASE_METHOD(Hungry, "a context keeps a large workspace only while calls go on needing it") {
  Context context(1);
  call(200, context);
  CHECK(held() < 100);
  call(200, context);
  CHECK(held() > 150);
  for (int round = 0; round < 10; ++round) call(1, context);
  CHECK(held() > 150);
  for (int round = 0; round < 60; ++round) call(1, context);
  CHECK(held() < 100);
}

TEST_CASE_METHOD(Hungry, "a context gives its memory back when asked, the thread's own too") {
  Context context(1);
  call(60, context);
  CHECK(held() > 40);
  context.release_memory();
  CHECK(held() < 20);
  call(1, context);

  call(60);
  CHECK(held() > 40);
  release_memory();
  CHECK(held() < 20);
  call(60);
  CHECK(kiln_context_release_memory(nullptr) == KILN_OK);
  CHECK(held() < 20);
}

}  // namespace
}  // namespace kiln::test::memory
