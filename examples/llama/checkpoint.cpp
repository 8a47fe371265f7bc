#include "checkpoint.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "gguf.h"

namespace llama {

Checkpoint::Checkpoint(const std::filesystem::path& path) {
  if (!is_directory(path)) {
    GgufModel model = read_gguf_model(map_file(path), path.string());
    config = std::move(model.config);
    tokenizer = std::move(model.tokenizer);
    tensors = std::move(model.tensors);
    if (!has("lm_head.weight")) head = embedding;
    return;
  }
  const Json json = read_json(path / "config.json");
  const auto optional = [&](const char* name) {
    return exists(path / name) ? read_json(path / name) : Json::object();
  };
  config = read_config(json, optional("generation_config.json"));
  tokenizer = optional("tokenizer.json");
  find_tensors(path);
  if (config.experts > 0) stack_experts();
  // A file that does not say is tied if it has no head.
  if (setting(json, "tie_word_embeddings", !has("lm_head.weight"))) {
    if (!has(embedding + ".weight")) embedding = head;  // either may be saved
    head = embedding;
  }
}

// A folder may also hold other versions of the weights, under the same names.
void Checkpoint::find_tensors(const std::filesystem::path& folder) {
  const auto index = folder / "model.safetensors.index.json";
  if (exists(folder / "model.safetensors")) {
    tensors = read_safetensors(folder / "model.safetensors");
  } else if (exists(index)) {
    std::map<std::string, Tensors> shards;
    const std::map<std::string, std::string> files = read_json(index).at("weight_map");
    for (const auto& [name, file] : files) {
      if (!shards.contains(file)) shards[file] = read_safetensors(folder / file);
      if (!tensors.insert(shards[file].extract(name)).inserted && name.ends_with(".weight"))
        throw std::runtime_error(file + " has no float tensor " + name + ", as the index says");
    }
  } else {
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      if (entry.path().extension() != ".safetensors") continue;
      Tensors found = read_safetensors(entry.path());
      tensors.merge(found);
      if (!found.empty())
        throw std::runtime_error("several files have the tensor " + found.begin()->first +
                                 ", and no " + index.string() + " chooses one");
    }
  }
}

std::span<const std::byte> Checkpoint::map_file(const std::filesystem::path& file) {
  const std::size_t size = std::filesystem::file_size(file);
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  close(descriptor);
  if (address == MAP_FAILED) throw std::runtime_error("cannot map " + file.string());
  mappings_.push_back({{address, [size](void* start) { munmap(start, size); }}, size});
  return {static_cast<const std::byte*>(address), size};
}

void Checkpoint::release_pages() const {
  for (const auto& [start, size] : mappings_) madvise(start.get(), size, MADV_DONTNEED);
}

// The file is the length of a header, that header in JSON, and the tensors' bytes.
Tensors Checkpoint::read_safetensors(const std::filesystem::path& file) {
  const std::span<const std::byte> mapped = map_file(file);
  const std::size_t size = mapped.size();
  const void* address = mapped.data();
  const auto require = [&](bool holds) {
    if (!holds) throw std::runtime_error(file.string() + " is cut short or damaged");
  };
  std::uint64_t length = 0;
  require(size >= sizeof length);
  std::memcpy(&length, address, sizeof length);
  require(length <= size - sizeof length);
  const char* header = static_cast<const char*>(address) + sizeof length;
  const Json entries = Json::parse(header, header + length);
  const std::map<std::string, kiln::DType> types{
      {"BF16", kiln::bf16}, {"F16", kiln::f16}, {"F32", kiln::f32}};
  Tensors found;
  for (const auto& [name, entry] : entries.items()) {
    const auto type = types.find(setting<std::string>(entry, "dtype", ""));
    if (name == "__metadata__" || type == types.end()) continue;
    const std::vector<std::uint64_t> span = entry.at("data_offsets");
    require(span.size() == 2 && span[0] <= span[1] && span[1] <= size - sizeof length - length);
    std::span bytes(header + length + span[0], span[1] - span[0]);
    if ((sizeof length + length + span[0]) % size_of(type->second) != 0) {
      const char* copy = copies_.emplace_back(bytes.begin(), bytes.end()).data();
      bytes = {copy, bytes.size()};
    }
    found.emplace(name, Stored{kiln::view(bytes, type->second,
                                          entry.at("shape").get<std::vector<std::int64_t>>())});
  }
  return found;
}

// A folder has a tensor for each expert, and a product wants them in one.
void Checkpoint::stack_experts() {
  for (std::int64_t layer = 0; layer < config.layers; ++layer) {
    const std::string prefix = "model.layers." + std::to_string(layer) + ".mlp.experts.";
    for (const std::string name : {"gate_proj.weight", "up_proj.weight", "down_proj.weight"}) {
      const kiln::ConstView first = tensor(prefix + "0." + name).view;
      std::vector<char>& all = copies_.emplace_back();
      for (std::int64_t expert = 0; expert < config.experts; ++expert) {
        const kiln::ConstView own = tensor(prefix + std::to_string(expert) + '.' + name).view;
        if (own.shape().rank() != 2 || own.shape() != first.shape() || own.type() != first.type())
          throw std::runtime_error("the experts of " + prefix + name + " are not matrices alike");
        const auto* bytes = reinterpret_cast<const char*>(own.data());
        all.insert(all.end(), bytes, bytes + own.shape().count() * size_of(own.type()));
      }
      const kiln::Extents shape{config.experts, first.shape()[0], first.shape()[1]};
      tensors.emplace(prefix + name, Stored{kiln::view(all, first.type(), shape)});
    }
  }
}

const Stored& Checkpoint::tensor(const std::string& name) const {
  if (!has(name)) throw std::runtime_error("the model has no float tensor " + name);
  return tensors.at(name);
}

}  // namespace llama
