// The model, as functions that kiln compiles.
#pragma once

#include <kiln/kiln.h>

#include "checkpoint.h"

namespace llama {

inline constexpr std::int64_t kPageTokens = 32;

struct Settings {
  std::string target = "cpu";
  bool int8 = false;                // quantizes float matrices, with a scale for each 32 weights
  bool int8_cache = false;          // keeps keys and values as bytes, and not in f16
  std::int64_t most_tokens = 2048;  // that the cache holds
  std::int64_t top_k = 40;
  std::optional<int> threads = std::nullopt;
  std::filesystem::path cache = {};  // for compiled code
};

// Its weights are named as in the checkpoint, less a prefix.
struct Network {
  kiln::Program program;
  std::vector<std::string> weights;
};

// embed(rows of the embedding, counts, lengths, pages) gives the residual stream and the rotations.
// predict(stream, tokens) gives the logits after those tokens.
// sample(logits, uniform, temperature, top_p) gives a token for each row.
Network build_ends(const Checkpoint& checkpoint, const Settings& settings);

// layer(stream, rotations, counts, lengths, pages, caches...) updates the stream and the caches.
Network build_layer(const Checkpoint& checkpoint, const Settings& settings,
                    const std::string& prefix);

}  // namespace llama
