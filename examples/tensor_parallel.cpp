// A tensor-parallel MLP. Each rank holds some of the hidden units, with their rows of both
// matrices, so the ranks' results add up to the whole layer's.
//
//   mpiexec -n 2 example_tensor_parallel
#include <kiln/kiln.h>
#include <mpi.h>

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <span>
#include <vector>

#include "example.h"

namespace {

constexpr int kTokens = 7;
constexpr int kWidth = 64;
constexpr int kHidden = 255;

// `hidden` is dynamic, so one module serves shards of any size.
kiln::Program mlp_shard() {
  kiln::Builder b("mlp");
  const auto hidden = b.dim("hidden");
  const auto x = b.input("x", kiln::f32, {b.dim("tokens"), kWidth});
  const auto up = b.input("up", kiln::f32, {hidden, kWidth});
  const auto down = b.input("down", kiln::f32, {hidden, kWidth});
  b.output(kiln::matmul(kiln::relu(kiln::linear(x, up)), down));
  return b.finish();
}

// Rank 0 compiles for its own processor. For a mixed cluster, list several targets.
kiln::Module compile_once(int rank) {
  std::vector<std::byte> bytes;
  if (rank == 0) bytes = kiln::compile_to_bytes(mlp_shard(), {.weights = {"up", "down"}});
  int size = static_cast<int>(bytes.size());
  MPI_Bcast(&size, 1, MPI_INT, 0, MPI_COMM_WORLD);
  bytes.resize(size);
  MPI_Bcast(bytes.data(), size, MPI_BYTE, 0, MPI_COMM_WORLD);
  return kiln::Module::from_bytes(bytes);
}

std::vector<double> whole_mlp(std::span<const float> x, std::span<const float> up,
                              std::span<const float> down) {
  std::vector<double> y(x.size());
  for (int token = 0; token < kTokens; ++token) {
    for (int unit = 0; unit < kHidden; ++unit) {
      double sum = 0;
      for (int k = 0; k < kWidth; ++k) sum += double{x[token * kWidth + k]} * up[unit * kWidth + k];
      for (int k = 0; k < kWidth; ++k)
        y[token * kWidth + k] += std::max(sum, 0.0) * down[unit * kWidth + k];
    }
  }
  return y;
}

int run(int rank, int ranks) {
  // Every rank draws the same numbers. A real program would read only its own shard.
  const std::vector<float> x = random_floats(kTokens * kWidth);
  const std::vector<float> up = random_floats(kHidden * kWidth);
  const std::vector<float> down = random_floats(kHidden * kWidth);

  const int first = kHidden * rank / ranks;
  const int units = kHidden * (rank + 1) / ranks - first;
  const auto shard = [&](const std::vector<float>& matrix) {
    return kiln::view(matrix.data() + first * kWidth, {units, kWidth});
  };
  kiln::Context context(1);  // one thread for each rank
  const kiln::Module model =
      compile_once(rank).bind({{"up", shard(up)}, {"down", shard(down)}}, context);

  std::vector<float> y(x.size());
  model.function("mlp")({kiln::view(x, {kTokens, kWidth})}, {kiln::view(y, {kTokens, kWidth})},
                        context);
  MPI_Allreduce(MPI_IN_PLACE, y.data(), kTokens * kWidth, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);

  const std::vector<double> expected = whole_mlp(x, up, down);
  Checker checker;
  for (std::size_t i = 0; i < y.size(); ++i) checker.expect(y[i], expected[i], 2e-3);
  std::printf("rank %d of %d, with %d hidden units: ", rank, ranks, units);
  return checker.report();
}

}  // namespace

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int status = run(rank, ranks);
  MPI_Finalize();
  return status;
} catch (const kiln::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return MPI_Abort(MPI_COMM_WORLD, 1);  // or the other ranks would wait for this one
}
