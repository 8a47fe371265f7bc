// Runs a model on several sequences at once, whose keys and values share one pool of pages.
#pragma once

#include <span>

#include "network.h"

namespace llama {

struct Sequence {
  std::vector<std::int64_t> tokens;
  std::int64_t seen = 0;  // of those, by the model
  std::vector<std::int64_t> pages = {};
};

class Decoder {
 public:
  // The checkpoint must outlive it, as the embedding's rows come from there.
  Decoder(const Checkpoint& checkpoint, const Settings& settings);

  // Has the model see every sequence's new tokens. Gives the logits after the last of each or, with
  // `for_all`, after each new token.
  std::span<const float> feed(std::span<Sequence* const> sequences, bool for_all = false);

  // A token for each row of the last logits, by a number in [0, 1) for each.
  std::vector<std::int64_t> sample(std::span<const float> uniform, float temperature, float top_p);

  // Takes its pages back.
  void forget(Sequence& sequence);

 private:
  struct Layer {
    kiln::CompiledFunction run;
    std::vector<kiln::View> caches;
  };

  // Sequences, and so many new tokens of each.
  struct Batch {
    std::vector<Sequence*> sequences;
    std::vector<std::int64_t> counts;
    std::int64_t tokens = 0;
  };

  kiln::Module compile(const Network& network) const;
  kiln::Module bind(const kiln::Module& module, const Network& network, const std::string& prefix);
  kiln::View allocate(kiln::DType type, const kiln::Extents& shape);  // where the model runs
  void run(const Batch& batch, bool for_all);

  const Checkpoint& checkpoint_;
  const Config& config_;
  Settings settings_;
  kiln::Context context_;
  std::optional<kiln::Module> ends_;
  std::vector<kiln::OwnedTensor> on_host_;
  std::vector<kiln::DeviceTensor> on_device_;
  std::optional<kiln::View> stream_;
  std::optional<kiln::View> rotations_;
  std::vector<Layer> layers_;
  std::vector<std::int64_t> free_pages_;
  std::vector<float> logits_;
};

}  // namespace llama
