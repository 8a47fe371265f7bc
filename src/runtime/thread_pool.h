// Fork-join over a range of tasks.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "kiln/module.h"

namespace kiln::runtime {

struct Job {
  // Runs the tasks [begin, end), and must not throw. No two threads have the same `worker` at once,
  // and it is less than `workers`.
  void (*run)(const void* data, int worker, std::int64_t begin, std::int64_t end) = nullptr;
  const void* data = nullptr;
  std::int64_t tasks = 0;
  int workers = 1;  // from 1 to the pool's threads

  // The tasks are handed out in this many nearly equal pieces, from `workers` to `kMaxPieces`. More
  // of them balance the load better, and cost more claims.
  int pieces = 1;
};

class ThreadPool {
 public:
  static constexpr int kMaxThreads = 4096;
  static constexpr int kMaxPieces = (1 << 24) - 1;

  // `threads` counts the caller. The others start when a job first needs them, unless they are the
  // host's, which `borrow` lends.
  explicit ThreadPool(int threads, ParallelFor borrow = {});
  ~ThreadPool();

  // The process's pool, of `usable_cpus()` threads. It is never destroyed.
  static ThreadPool& shared();

  int threads() const { return threads_; }

  // Returns when every task is done. The caller is worker 0, and does whatever no other worker
  // takes: all of the job, if the pool is busy with another.
  void run(const Job& job);

 private:
  class Crew;

  const int threads_;
  const ParallelFor borrow_;
  std::unique_ptr<Crew> crew_;

  // Both hold a generation: a number that rises in the child of a fork, where the threads that
  // ran the crew, or that held the pool, do not exist.
  std::atomic<unsigned> held_in_ = 0;
  unsigned crew_made_in_ = 0;
};

}  // namespace kiln::runtime
