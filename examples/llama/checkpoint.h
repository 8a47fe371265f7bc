// A model's files: one GGUF file, or a folder as Hugging Face publishes it.
#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "config.h"
#include "stored.h"

namespace llama {

// The tensors are mapped, not read, unless they are unaligned or a folder's experts.
class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& path);

  bool has(const std::string& name) const { return tensors.contains(name); }
  const Stored& tensor(const std::string& name) const;

  // What has been read leaves the process's memory, until it is read again.
  void release_pages() const;

  Config config;
  Json tokenizer;  // as in tokenizer.json
  Tensors tensors;
  std::string embedding = "model.embed_tokens";  // the names of the first matrix and the last,
  std::string head = "lm_head";                  // which are one if they are tied

 private:
  void find_tensors(const std::filesystem::path& folder);
  void stack_experts();
  Tensors read_safetensors(const std::filesystem::path& file);
  std::span<const std::byte> map_file(const std::filesystem::path& file);

  std::vector<std::pair<std::shared_ptr<void>, std::size_t>> mappings_;
  std::vector<std::vector<char>> copies_;
};

}  // namespace llama
