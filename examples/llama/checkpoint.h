// A model's folder as Hugging Face publishes it: config.json, and tensors in .safetensors files.
#pragma once

#include <kiln/view.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace llama {

struct Config {
  std::int64_t layers = 0;
  std::int64_t width = 0;
  std::int64_t hidden = 0;  // of the feed-forward block
  std::int64_t heads = 0;
  std::int64_t groups = 0;  // heads of keys and values
  std::int64_t depth = 0;   // of one head
  std::int64_t vocabulary = 0;
  double epsilon = 0;
  std::vector<float> frequencies;  // of the rotary embedding, for each pair in a head
  std::vector<std::int64_t> stop_tokens;
  std::string embedding = "model.embed_tokens";  // the names of the first matrix and the last,
  std::string head = "lm_head";                  // which are one if they are tied
};

// The tensors are mapped, not read, unless they are unaligned.
class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& folder);

  bool has(const std::string& name) const { return tensors_.contains(name); }
  kiln::ConstView tensor(const std::string& name) const;

  Config config;

 private:
  using Tensors = std::map<std::string, kiln::ConstView>;

  void find_tensors(const std::filesystem::path& folder);
  Tensors map_file(const std::filesystem::path& file);

  std::vector<std::shared_ptr<void>> mappings_;
  std::vector<std::vector<char>> copies_;
  Tensors tensors_;
};

// The text of each token, from tokenizer.json. Empty if the folder has none.
std::vector<std::string> read_vocabulary(const std::filesystem::path& folder, std::int64_t size);

}  // namespace llama
