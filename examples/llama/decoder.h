// A LLaMA that remembers the tokens that it has seen.
#pragma once

#include <kiln/device.h>
#include <kiln/kiln.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint.h"

namespace llama {

struct Settings {
  std::string target = "cpu";
  bool int8 = false;  // quantizes the matrices, with a scale for each row
  std::int64_t most_tokens = 2048;
  std::optional<int> threads = std::nullopt;
};

class Decoder {
 public:
  // Keeps no reference to the checkpoint.
  Decoder(const Checkpoint& checkpoint, const Settings& settings);

  // Appends `tokens`, and gives the logits of the one that comes next.
  std::span<const float> feed(std::span<const std::int64_t> tokens);

 private:
  struct Layer {
    kiln::CompiledFunction run;
    kiln::View keys;
    kiln::View values;
  };

  // Memory where the model runs.
  kiln::View allocate(kiln::DType type, const kiln::Extents& shape);

  Config config_;
  Settings settings_;
  kiln::Context context_;
  kiln::Module ends_;
  std::vector<kiln::OwnedTensor> on_host_;
  std::vector<kiln::DeviceTensor> on_device_;
  kiln::View stream_;
  kiln::View rotations_;
  std::vector<Layer> layers_;
  std::vector<float> logits_;
  std::int64_t length_ = 0;
};

}  // namespace llama
