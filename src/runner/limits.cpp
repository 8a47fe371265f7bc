#include "runner/limits.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "runtime/memory.h"
#include "runtime/thread_pool.h"

namespace kiln::runner {
namespace {

constexpr std::int64_t kPage = 4096;

using Floats4 [[gnu::vector_size(16)]] = float;
using Floats8 [[gnu::vector_size(32)]] = float;
using Floats16 [[gnu::vector_size(64)]] = float;

// The loops of one vector width. Each leaves its result in `sink`, so that it has to run.
template <class Vector, int kAccumulators>
struct Loops {
  static constexpr int kLanes = sizeof(Vector) / sizeof(float);
  static constexpr int kFlopsPerRound = 2 * kAccumulators * kLanes;

  [[gnu::always_inline]] static void multiply_add(std::int64_t rounds, volatile float* sink) {
    const Vector factor = Vector{} + *sink + 0.5F;
    Vector sums[kAccumulators];
    for (int i = 0; i < kAccumulators; ++i) sums[i] = factor + static_cast<float>(i);
    for (std::int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 32
      for (int i = 0; i < kAccumulators; ++i) sums[i] = sums[i] * factor + factor;
    }
    drain(sums, sink);
  }

  [[gnu::always_inline]] static void read(const std::byte* data, std::int64_t bytes,
                                          volatile float* sink) {
    Vector sums[8] = {};
    for (std::int64_t offset = 0; offset < bytes; offset += sizeof sums) {
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) sums[i] += reinterpret_cast<const Vector*>(data + offset)[i];
    }
    drain(sums, sink);
  }

  template <int kCount>
  [[gnu::always_inline]] static void drain(const Vector (&sums)[kCount], volatile float* sink) {
    Vector total{};
#pragma GCC unroll 32
    for (int i = 0; i < kCount; ++i) total += sums[i];
    for (int lane = 0; lane < kLanes; ++lane) *sink = total[lane];
  }
};

struct Probes {
  void (*multiply_add)(std::int64_t rounds, volatile float* sink);
  void (*read)(const std::byte* data, std::int64_t bytes, volatile float* sink);
  int flops_per_round;
};

#define KILN_PROBES(attributes, ...)                                        \
  Probes {                                                                  \
    [](std::int64_t rounds, volatile float* sink)                           \
        attributes { Loops<__VA_ARGS__>::multiply_add(rounds, sink); },     \
        [](const std::byte* data, std::int64_t bytes, volatile float* sink) \
            attributes { Loops<__VA_ARGS__>::read(data, bytes, sink); },    \
        Loops<__VA_ARGS__>::kFlopsPerRound                                  \
  }

Probes widest_probes() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f"))
    return KILN_PROBES(__attribute__((target("avx512f,fma"))), Floats16, 16);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return KILN_PROBES(__attribute__((target("avx2,fma"))), Floats8, 12);
  return KILN_PROBES(, Floats4, 12);
#else
  return KILN_PROBES(, Floats4, 24);
#endif
}

// The best rate at which all threads together do `task(thread)`, each worth `amount`.
template <class Task>
double best_rate(runtime::ThreadPool& pool, double amount, const Task& task) {
  const auto run = [](const void* data, int /*worker*/, std::int64_t begin, std::int64_t end) {
    for (std::int64_t thread = begin; thread < end; ++thread)
      (*static_cast<const Task*>(data))(thread);
  };
  const int threads = pool.threads();
  double least = 1e9;
  for (double spent = 0; spent < 0.1;) {
    const auto start = std::chrono::steady_clock::now();
    pool.run({run, &task, threads, threads, threads});
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    least = std::min(least, elapsed.count());
    spent += elapsed.count();
  }
  return amount * threads / least;
}

}  // namespace

Limits measure_limits(int threads, std::int64_t footprint_bytes) {
  const Probes probes = widest_probes();
  runtime::ThreadPool pool(threads);
  const std::int64_t footprint = std::min(footprint_bytes, std::int64_t{512} << 20);
  const std::int64_t half = std::max(footprint / threads / (2 * kPage), std::int64_t{1}) * kPage;
  const std::int64_t share = 2 * half;
  const runtime::Buffer buffer(share * threads, "measuring the bandwidth");
  std::memset(buffer.data(), 0, buffer.size());

  // Every task lasts long enough to hide the cost of starting it.
  const std::int64_t repeats = std::max<std::int64_t>((std::int64_t{32} << 20) / share, 1);
  const auto bytes = static_cast<double>(repeats * share);
  constexpr std::int64_t kRounds = 200'000;

  Limits limits;
  limits.read_bytes = best_rate(pool, bytes, [&](std::int64_t thread) {
    volatile float sink = 0;
    for (std::int64_t repeat = 0; repeat < repeats; ++repeat)
      probes.read(buffer.data() + thread * share, share, &sink);
  });
  limits.copy_bytes = best_rate(pool, bytes, [&](std::int64_t thread) {
    std::byte* const from = buffer.data() + thread * share;
    for (std::int64_t repeat = 0; repeat < repeats; ++repeat) {
      std::memcpy(from + half, from, half);
      asm volatile("" ::: "memory");  // the copies are not to be merged
    }
  });
  limits.flops = best_rate(pool, kRounds * probes.flops_per_round, [&](std::int64_t /*thread*/) {
    volatile float sink = 0;
    probes.multiply_add(kRounds, &sink);
  });
  return limits;
}

Limits measure_limits(runtime::Device& device, std::int64_t footprint_bytes) {
  constexpr int kCopies = 100;
  const std::int64_t bytes = std::clamp<std::int64_t>(footprint_bytes / 2, 1, 256 << 20);
  const runtime::Buffer from(bytes, "measuring the GPU", &device);
  const runtime::Buffer to(bytes, "measuring the GPU", &device);
  Limits limits;
  for (int round = 0; round < 3; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int copy = 0; copy < kCopies; ++copy)
      device.copy(runtime::Device::Direction::within_device, to.data(), from.data(), bytes,
                  nullptr);
    device.wait(nullptr);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    limits.copy_bytes =
        std::max(limits.copy_bytes, 2.0 * kCopies * static_cast<double>(bytes) / elapsed.count());
  }
  return limits;
}

}  // namespace kiln::runner
