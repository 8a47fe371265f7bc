#include "runtime/thread_pool.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <latch>
#include <thread>
#include <vector>

#include "support/catch.h"

using kiln::runtime::ThreadPool;
using std::int64_t;

namespace {

template <class Body>
void run(ThreadPool& pool, int64_t tasks, int workers, int pieces, const Body& body) {
  const auto call = [](const void* data, int worker, int64_t begin, int64_t end) {
    (*static_cast<const Body*>(data))(worker, begin, end);
  };
  pool.run({call, &body, tasks, workers, pieces});
}

// Whether every task runs once, on a worker that is allowed and is in no other task.
bool runs_correctly(ThreadPool& pool, int tasks, int workers, int pieces) {
  std::vector<int> runs(tasks);
  std::vector<std::atomic<int>> inside(pool.threads());
  std::atomic<bool> is_right = true;
  run(pool, tasks, workers, pieces, [&](int worker, int64_t begin, int64_t end) {
    if (worker >= workers || inside[worker].fetch_add(1, std::memory_order_relaxed) != 0)
      is_right = false;
    for (int64_t task = begin; task < end; ++task) ++runs[task];
    inside[worker].fetch_sub(1, std::memory_order_relaxed);
  });
  return is_right && std::ranges::count(runs, 1) == tasks;
}

int count_failures(ThreadPool& pool, int rounds) {
  int failures = 0;
  for (int round = 0; round < rounds; ++round) {
    const int workers = 1 + round % pool.threads();
    const int pieces = workers + round % 23;
    failures += !runs_correctly(pool, pieces + round % 101, workers, pieces);
  }
  return failures;
}

}  // namespace

TEST_CASE("every task runs once, however many threads there are") {
  ThreadPool pool(GENERATE(1, 2, 3, 40));
  CHECK(count_failures(pool, 1000) == 0);
}

TEST_CASE("each worker starts at the front of its own share, even after sleeping") {
  ThreadPool pool(4);
  for (int round = 0; round < 3; ++round) {
    std::latch all_started(4);
    std::vector<int64_t> first(4, -1);
    run(pool, 400, 4, 32, [&](int worker, int64_t begin, int64_t) {
      if (first[worker] >= 0) return;
      first[worker] = begin;
      all_started.arrive_and_wait();
    });
    CHECK(first == std::vector<int64_t>{0, 100, 200, 300});
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

TEST_CASE("the share of a worker that is stuck goes to the others") {
  ThreadPool pool(2);
  std::latch unfinished(64);
  std::atomic<int64_t> by_caller = 0;
  run(pool, 64, 2, 64, [&](int worker, int64_t begin, int64_t end) {
    unfinished.count_down(end - begin);
    if (worker != 0) return;
    by_caller += end - begin;
    unfinished.wait();
  });
  CHECK(by_caller <= 16);  // its first claim, of half its share
}

TEST_CASE("callers may share a pool") {
  ThreadPool pool(3);
  std::atomic<int> failures = 0;
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers)
    caller = std::jthread([&] { failures += count_failures(pool, 1000); });
  callers.clear();
  CHECK(failures == 0);
}

#if defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define KILN_THREAD_SANITIZER
#endif
#endif
TEST_CASE("the child of a fork gets workers of its own, though the pool was busy", "[.fork]") {
#if defined(KILN_THREAD_SANITIZER) || defined(__SANITIZE_THREAD__)
  kiln::test::skip("the thread sanitizer does not let the child of a fork start threads");
#endif
  auto pool = std::make_unique<ThreadPool>(2);
  std::latch busy(2);
  std::latch forked(1);
  std::jthread other([&] {
    run(*pool, 2, 2, 2, [&](int, int64_t, int64_t) {
      busy.count_down();
      forked.wait();
    });
  });
  busy.wait();

  const bool child_runs_a_job = GENERATE(true, false);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);  // a deadlock fails the test
    std::latch both(2);
    if (child_runs_a_job)
      run(*pool, 2, 2, 2, [&](int, int64_t, int64_t) { both.arrive_and_wait(); });
    pool.reset();
    _exit(0);
  }
  forked.count_down();
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}
