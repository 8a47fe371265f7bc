// Each worker has a share: a range of the job's pieces, in one atomic word. It claims from the
// front of its own share, half of what is left at a time, and then from the back of the others'.
// The caller waits only for pieces that were claimed, so a worker that is asleep, descheduled or
// was never started delays nothing.
//
// A job lasts while any of its pieces is unfinished. So a claim that succeeds, however late, is a
// claim on the current job, and only after one does a worker read the job's description.
#include "runtime/thread_pool.h"

#include <pthread.h>
#include <semaphore.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <functional>
#include <system_error>
#include <thread>
#include <vector>

#include "runtime/float_mode.h"
#include "runtime/host.h"

namespace kiln::runtime {
namespace {

using namespace std::chrono_literals;

// Processors fetch cache lines in pairs.
constexpr std::size_t kApart = 128;

// About twice what it costs to wake a worker.
constexpr auto kWorkerSpin = 200us;
constexpr auto kCallerSpin = 20ms;

std::atomic<unsigned> generation = 1;
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { ++generation; });

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

// Whether `ready` came true within about `patience`.
template <class Ready>
bool spin_until(Ready ready, std::chrono::microseconds patience) {
  const auto burst = [&] {
    for (int spins = 0; spins < 512; ++spins) {
      if (ready()) return true;
      relax();
    }
    return false;
  };
  if (burst()) return true;
  const auto deadline = std::chrono::steady_clock::now() + patience;
  do {
    std::this_thread::yield();  // the thread that we wait for may need this core
    if (burst()) return true;
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

struct Share {
  std::uint64_t begin : 24;
  std::uint64_t end : 24;
  std::uint64_t workers : 16;  // of the job: a worker beyond them has no scratch, and may not claim

  bool is_empty() const { return begin == end; }
};
static_assert(std::atomic<Share>::is_always_lock_free);

Share make_share(std::uint32_t begin, std::uint32_t end, std::uint32_t workers) {
  return {begin, end, workers};
}

// New threads inherit this, and so never run the host's signal handlers.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPROF}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_BLOCK, &blocked, &before_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

std::int64_t first_task(const Job& job, int piece) {
  return job.tasks / job.pieces * piece + job.tasks % job.pieces * piece / job.pieces;
}

}  // namespace

class ThreadPool::Crew {
 public:
  explicit Crew(int threads) : workers_(threads) {}
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  ~Crew() {
    stopping_ = true;
    for (Worker& worker : workers_) {
      worker.wake();
      if (worker.thread.joinable()) worker.thread.join();
    }
  }

  void run(const Job& job) {
    if (started_ < job.workers) start(job.workers);
    deal(job);
    // A worker that is falling asleep either sees its share, or is seen to be asleep.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    for (int worker = 1; worker < job.workers; ++worker) workers_[worker].wake();

    help(0);
    const auto is_done = [&] { return unfinished_.load(std::memory_order_acquire) == 0; };
    if (spin_until(is_done, kCallerSpin)) return;
    while (!is_done()) std::this_thread::sleep_for(100us);
  }

  // The same, on the host's threads. Long runs of tasks share their packing, as on the crew's own.
  void run(const Job& job, const ParallelFor& borrow) {
    deal(job);
    const auto work = [&](int worker) {
      if (worker < 0 || worker >= job.workers) return;  // it would have no scratch
      const DefaultFloatMode mode;
      help(worker);
    };
    borrow(job.workers, std::cref(work));  // a reference, so that nothing is allocated
    work(0);                               // whatever the host left undone
  }

 private:
  struct Worker {
    Worker() { sem_init(&alarm, 0, 0); }
    Worker(const Worker&) = delete;
    Worker& operator=(const Worker&) = delete;
    ~Worker() { sem_destroy(&alarm); }

    void wake() {
      if (asleep.load() && asleep.exchange(false)) sem_post(&alarm);
    }

    alignas(kApart) std::atomic<Share> share = Share{};
    alignas(kApart) std::atomic<bool> asleep = false;
    sem_t alarm{};
    std::thread thread;
  };

  void deal(const Job& job) {
    job_ = job;
    unfinished_.store(job.pieces, std::memory_order_relaxed);
    const auto boundary = [&](std::int64_t worker) { return job.pieces * worker / job.workers; };
    for (int worker = 0; worker < job.workers; ++worker) {
      workers_[worker].share.store(make_share(boundary(worker), boundary(worker + 1), job.workers),
                                   std::memory_order_release);
    }
  }

  void start(int count) {
    const BlockedSignals blocked;
    for (; started_ < count; ++started_) {
      try {
        workers_[started_].thread = std::thread(&Crew::serve, this, started_);
      } catch (const std::system_error&) {
        continue;  // the others take this worker's share
      }
    }
  }

  void serve(int index) {
    pthread_setname_np(pthread_self(), "kiln");
    Worker& self = workers_[index];
    const auto is_called = [&] { return !self.share.load().is_empty() || stopping_; };
    while (!stopping_) {
      help(index);
      if (spin_until(is_called, kWorkerSpin)) continue;
      self.asleep = true;
      if (is_called() && self.asleep.exchange(false)) continue;
      while (sem_wait(&self.alarm) != 0) continue;
    }
  }

  // Works until there is nothing left to claim.
  void help(int self) {
    drain(self, self);
    const int workers = static_cast<int>(workers_[self].share.load().workers);
    for (int step = 1; step < workers; ++step) {
      if (unfinished_.load(std::memory_order_relaxed) == 0) return;
      drain(self, (self + step) % workers);
    }
  }

  void drain(int self, int owner) {
    std::atomic<Share>& share = workers_[owner].share;
    int finished = 0;
    Share left = share.load(std::memory_order_relaxed);
    while (!left.is_empty() && self < static_cast<int>(left.workers)) {
      const int count = static_cast<int>(left.end - left.begin + 1) / 2;
      const int first = static_cast<int>(owner == self ? left.begin : left.end - count);
      const Share rest = owner == self ? make_share(first + count, left.end, left.workers)
                                       : make_share(left.begin, first, left.workers);
      if (!share.compare_exchange_weak(left, rest, std::memory_order_acquire)) continue;
      job_.run(job_.data, self, first_task(job_, first), first_task(job_, first + count));
      finished += count;
      left = rest;
    }
    if (finished > 0) unfinished_.fetch_sub(finished, std::memory_order_release);
  }

  std::vector<Worker> workers_;  // the first is the caller
  int started_ = 1;
  std::atomic<bool> stopping_ = false;
  alignas(kApart) Job job_;
  alignas(kApart) std::atomic<int> unfinished_ = 0;  // pieces
};

ThreadPool::ThreadPool(int threads, ParallelFor borrow)
    : threads_(threads), borrow_(std::move(borrow)) {
  if (!borrow_) return;
  crew_ = std::make_unique<Crew>(threads_);  // now, since no call on the host's terms may allocate
  crew_made_in_ = generation;
}

ThreadPool::~ThreadPool() {
  if (crew_made_in_ != generation) static_cast<void>(crew_.release());
}

ThreadPool& ThreadPool::shared() {
  // Not a guarded static, whose lock a fork could copy while it is held.
  static constinit std::atomic<ThreadPool*> pool = nullptr;
  if (!pool.load()) {
    auto made = std::make_unique<ThreadPool>(std::min(usable_cpus(), kMaxThreads));
    ThreadPool* none = nullptr;
    if (pool.compare_exchange_strong(none, made.get())) return *made.release();
  }
  return *pool.load();
}

void ThreadPool::run(const Job& job) {
  const unsigned now = generation.load(std::memory_order_relaxed);
  if (job.workers == 1 || held_in_.exchange(now, std::memory_order_acquire) == now)
    return job.run(job.data, 0, 0, job.tasks);
  const auto release = [](ThreadPool* pool) { pool->held_in_.store(0, std::memory_order_release); };
  const std::unique_ptr<ThreadPool, decltype(release)> held(this);
  if (crew_made_in_ != now) {
    static_cast<void>(crew_.release());  // its threads, if any, cannot be joined
    crew_ = std::make_unique<Crew>(threads_);
    crew_made_in_ = now;
  }
  borrow_ ? crew_->run(job, borrow_) : crew_->run(job);
}

}  // namespace kiln::runtime
