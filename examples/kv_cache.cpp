// Causal attention over a prompt, and then token by token. One function serves both, and appends to
// its cache of keys and values in place.
#include <kiln/kiln.h>

#include <cstdint>

#include "example.h"

namespace {

constexpr std::int64_t kHeads = 4, kGroups = 2, kDepth = 16, kCapacity = 64;

kiln::Program attend_and_remember() {
  kiln::Builder b("step");
  const kiln::Index tokens = b.dim("tokens");
  const kiln::Index past = b.index_input("past");
  const kiln::Tensor q = b.input("q", kiln::f32, {tokens, kHeads, kDepth});
  const kiln::Tensor fresh = b.input("fresh", kiln::f32, {tokens, 2, kGroups, kDepth});
  const kiln::Tensor cache = b.input("cache", kiln::f32, {b.dim("capacity"), 2, kGroups, kDepth});

  const kiln::Tensor updated = kiln::insert(cache, fresh, 0, past);
  const auto part = [&](int which) {  // 0 for the keys, 1 for the values
    return kiln::generic({kGroups, past + tokens, kDepth},
                         [&](const kiln::Index& group, const kiln::Index& token,
                             const kiln::Index& d) { return updated(token, which, group, d); });
  };
  const kiln::Tensor mixed =
      kiln::attention(kiln::transpose(q, {1, 0, 2}), part(0), part(1), {.causal = true});
  b.output(kiln::transpose(mixed, {1, 0, 2}));
  b.output_in_place(cache, updated);
  return b.finish();
}

// One element of the result, for a query that sees the first `seen` tokens.
double expected(const float* query, const std::vector<float>& history, std::int64_t seen,
                std::int64_t group, std::int64_t column) {
  double sum = 0, total = 0;
  for (std::int64_t token = 0; token < seen; ++token) {
    const float* key = &history[(token * 2 * kGroups + group) * kDepth];
    double dot = 0;
    for (int d = 0; d < kDepth; ++d) dot += query[d] * key[d];
    const double weight = std::exp(dot / std::sqrt(kDepth));
    sum += weight;
    total += weight * key[kGroups * kDepth + column];
  }
  return total / sum;
}

}  // namespace

int main() {
  const kiln::CompiledFunction step = kiln::compile(attend_and_remember()).function("step");
  std::vector<float> memory(kCapacity * 2 * kGroups * kDepth);
  const kiln::View cache = kiln::view(memory, {kCapacity, 2, kGroups, kDepth});

  Checker checker;
  std::vector<float> history;
  std::int64_t past = 0;
  for (const std::int64_t tokens : {37, 1, 1, 1}) {
    const std::vector<float> q = random_floats(tokens * kHeads * kDepth);
    const std::vector<float> fresh = random_floats(tokens * 2 * kGroups * kDepth);
    std::vector<float> mixed(q.size());
    step({kiln::view(&past, {}), kiln::view(q, {tokens, kHeads, kDepth}),
          kiln::view(fresh, {tokens, 2, kGroups, kDepth}), cache},
         {kiln::view(mixed, {tokens, kHeads, kDepth}), cache});

    history.insert(history.end(), fresh.begin(), fresh.end());
    for (std::int64_t at = 0; at < std::ssize(mixed); ++at) {
      const std::int64_t row = at / kDepth;
      checker.expect(mixed[at],
                     expected(&q[row * kDepth], history, past + row / kHeads + 1,
                              row % kHeads / (kHeads / kGroups), at % kDepth),
                     1e-5);
    }
    past += tokens;
  }
  return checker.report();
}
