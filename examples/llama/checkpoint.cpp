#include "checkpoint.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numbers>
#include <span>
#include <stdexcept>

namespace llama {
namespace {

using Json = nlohmann::json;

Json read_json(const std::filesystem::path& file) {
  std::ifstream stream(file);
  if (!stream) throw std::runtime_error("cannot read " + file.string());
  return Json::parse(stream);
}

// Older files leave a setting out, and newer ones make it null.
template <class T>
T setting(const Json& json, const char* name, const T& otherwise) {
  return json.contains(name) && !json[name].is_null() ? json[name].get<T>() : otherwise;
}

// Each of these changes what a model computes, so it must be absent or have the value here.
void refuse_variants(const Json& json) {
  static const Json plain = Json::parse(R"({
    "model_type": "llama", "hidden_act": "silu", "attention_bias": false, "mlp_bias": false,
    "partial_rotary_factor": 1, "rope_interleaved": false, "rope_traditional": false,
    "is_causal": true, "use_bidirectional_attention": false, "sliding_window": null,
    "attention_chunk_size": null, "quantization_config": null, "quantization": null,
    "transformers_weights": null})");
  const auto refuse = [](const std::string& name, const Json& value) {
    throw std::runtime_error("config.json sets " + name + " to " + value.dump() +
                             ", which is not supported");
  };
  for (const auto& [name, value] : plain.items()) {
    if (setting(json, name.c_str(), value) != value) refuse(name, json[name]);
  }
  for (const Json& kind : setting(json, "layer_types", Json::array())) {
    if (kind != "full_attention") refuse("layer_types", kind);
  }
  for (const Json& kind : setting(json, "architectures", Json::array())) {
    if (kind != "LlamaForCausalLM" && kind != "LLaMAForCausalLM") refuse("architectures", kind);
  }
}

std::vector<float> rotary_frequencies(const Json& json, std::int64_t depth) {
  // Files have these settings in any of three places.
  Json rope = Json::object();
  for (const char* name : {"rope_theta", "original_max_position_embeddings"})
    rope.merge_patch({{name, setting(json, name, Json())}});
  for (const char* place : {"rope_parameters", "rope_scaling"})
    rope.merge_patch(setting(json, place, Json::object()));
  refuse_variants(rope);
  const double theta = setting(rope, "rope_theta", 1e4);
  const auto kind = setting(rope, "rope_type", setting<std::string>(rope, "type", "default"));
  if (kind != "default" && kind != "llama3")
    throw std::runtime_error("the rotary embedding '" + kind + "' is not supported");
  if (depth % 2 != 0) throw std::runtime_error("the rotary embedding needs an even head_dim");
  std::vector<float> frequencies;
  for (std::int64_t pair = 0; pair < depth / 2; ++pair) {
    double frequency = std::pow(theta, -2.0 * pair / depth);
    if (kind == "llama3") {  // slows the waves that turn only a few times in the original context
      const double turns = frequency * rope.at("original_max_position_embeddings").get<double>() /
                           (2 * std::numbers::pi);
      const double low = rope.at("low_freq_factor");
      const double high = rope.at("high_freq_factor");
      frequency *= std::lerp(1 / rope.at("factor").get<double>(), 1.0,
                             std::clamp((turns - low) / (high - low), 0.0, 1.0));
    }
    frequencies.push_back(static_cast<float>(frequency));
  }
  return frequencies;
}

Config read_config(const Json& json, const Json& generation) {
  if (!json.contains("model_type")) throw std::runtime_error("config.json has no model_type");
  refuse_variants(json);
  const auto size = [&](const char* name, std::int64_t otherwise = 0) {
    const std::int64_t value = setting(json, name, otherwise);
    if (value < 1 || value > 1 << 24)
      throw std::runtime_error(std::string("config.json has no usable ") + name);
    return value;
  };
  Config config{size("num_hidden_layers"), size("hidden_size"), size("intermediate_size"),
                size("num_attention_heads")};
  config.groups = size("num_key_value_heads", config.heads);
  config.depth = size("head_dim", config.width / config.heads);
  config.vocabulary = size("vocab_size");
  config.epsilon = setting(json, "rms_norm_eps", 1e-6);
  config.frequencies = rotary_frequencies(json, config.depth);
  for (const Json& token :
       setting(generation, "eos_token_id", setting(json, "eos_token_id", Json::array())))
    config.stop_tokens.push_back(token);
  return config;
}

// A byte-level vocabulary writes each byte that does not print as a letter from U+0100 on.
std::string bytes_of(const std::string& letters) {
  std::string unprintable;
  for (int byte = 0; byte < 256; ++byte) {
    if (byte <= ' ' || (byte >= 127 && byte <= 160) || byte == 173)
      unprintable += static_cast<char>(byte);
  }
  std::string bytes;
  for (std::size_t at = 0; at < letters.size(); ++at) {
    std::size_t code = static_cast<unsigned char>(letters[at]);
    if (code >= 0xC0 && at + 1 < letters.size()) code = (code & 31) << 6 | (letters[++at] & 63);
    bytes += code - 256 < unprintable.size() ? unprintable[code - 256] : static_cast<char>(code);
  }
  return bytes;
}

// SentencePiece marks a space with U+2581, and writes a lone byte as <0x0A>.
std::string text_of_piece(std::string piece) {
  if (piece.size() == 6 && piece.starts_with("<0x"))
    return {static_cast<char>(std::stoi(piece.substr(3), nullptr, 16))};
  const std::string space = "\u2581";
  for (auto at = piece.find(space); at != std::string::npos; at = piece.find(space))
    piece.replace(at, space.size(), " ");
  return piece;
}

}  // namespace

Checkpoint::Checkpoint(const std::filesystem::path& folder) {
  const Json json = read_json(folder / "config.json");
  const auto generation = folder / "generation_config.json";
  config = read_config(json, exists(generation) ? read_json(generation) : Json::object());
  find_tensors(folder);
  // A file that does not say is tied if it has no head.
  if (setting(json, "tie_word_embeddings", !has("lm_head.weight"))) {
    if (!has(config.embedding + ".weight")) config.embedding = config.head;  // either may be saved
    config.head = config.embedding;
  }
}

// A folder may also hold other versions of the weights, under the same names.
void Checkpoint::find_tensors(const std::filesystem::path& folder) {
  const auto index = folder / "model.safetensors.index.json";
  if (exists(folder / "model.safetensors")) {
    tensors_ = map_file(folder / "model.safetensors");
  } else if (exists(index)) {
    std::map<std::string, Tensors> shards;
    const std::map<std::string, std::string> files = read_json(index).at("weight_map");
    for (const auto& [name, file] : files) {
      if (!shards.contains(file)) shards[file] = map_file(folder / file);
      if (!tensors_.insert(shards[file].extract(name)).inserted && name.ends_with(".weight"))
        throw std::runtime_error(file + " has no float tensor " + name + ", as the index says");
    }
  } else {
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      if (entry.path().extension() != ".safetensors") continue;
      Tensors found = map_file(entry.path());
      tensors_.merge(found);
      if (!found.empty())
        throw std::runtime_error("several files have the tensor " + found.begin()->first +
                                 ", and no " + index.string() + " chooses one");
    }
  }
}

// The file is the length of a header, that header in JSON, and the tensors' bytes.
Checkpoint::Tensors Checkpoint::map_file(const std::filesystem::path& file) {
  const std::size_t size = std::filesystem::file_size(file);
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  close(descriptor);
  if (address == MAP_FAILED) throw std::runtime_error("cannot map " + file.string());
  mappings_.emplace_back(address, [size](void* start) { munmap(start, size); });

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
  Tensors tensors;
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
    tensors.emplace(
        name, kiln::view(bytes, type->second, entry.at("shape").get<std::vector<std::int64_t>>()));
  }
  return tensors;
}

kiln::ConstView Checkpoint::tensor(const std::string& name) const {
  if (!has(name)) throw std::runtime_error("the model has no float tensor " + name);
  return tensors_.at(name);
}

std::vector<std::string> read_vocabulary(const std::filesystem::path& folder, std::int64_t size) {
  if (!std::filesystem::exists(folder / "tokenizer.json")) return {};
  const Json tokenizer = read_json(folder / "tokenizer.json");
  const Json& decoder = tokenizer.at("decoder");
  bool is_byte_level = false;
  for (const Json& step : setting(decoder, "decoders", Json::array({decoder})))
    is_byte_level |= step.at("type") == "ByteLevel";
  std::vector<std::string> texts(size);
  for (const auto& [token, id] : tokenizer.at("model").at("vocab").items())
    texts.at(id) = is_byte_level ? bytes_of(token) : text_of_piece(token);
  for (const Json& added : setting(tokenizer, "added_tokens", Json::array())) {
    if (added.at("id") < size && texts.at(added["id"]).empty())
      texts[added["id"]] = added.at("content");
  }
  return texts;
}

}  // namespace llama
