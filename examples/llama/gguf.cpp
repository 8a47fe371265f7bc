// A file is a header, typed settings, a list of tensors, and their aligned data. All numbers are
// little-endian, and a shape lists its fastest axis first.
#include "gguf.h"

#include <bit>
#include <cstring>
#include <regex>
#include <stdexcept>

namespace llama {
namespace {

class Reader {
 public:
  Reader(std::span<const std::byte> file, std::string name) : file_(file), name_(std::move(name)) {
    if (file.size() < 4 || std::memcmp(take(4).data(), "GGUF", 4) != 0) fail("is not a GGUF file");
    if (const auto version = number<std::uint32_t>(); version != 2 && version != 3)
      fail("is not of GGUF's version 2 or 3, in little-endian order");
    const auto tensor_count = number<std::uint64_t>();
    for (auto left = number<std::uint64_t>(); left > 0; --left) {
      const std::string key = text();
      if (settings.contains(key)) fail("sets " + key + " twice");
      settings[key] = value(number<std::uint32_t>(), 0);
    }
    read_tensors(tensor_count);
  }

  [[noreturn]] void fail(const std::string& what) const {
    throw std::runtime_error(name_ + ' ' + what);
  }

  Json settings = Json::object();
  Tensors tensors;

 private:
  std::span<const std::byte> bytes_at(std::uint64_t offset, std::uint64_t count) const {
    if (offset > file_.size() || count > file_.size() - offset) fail("is cut short or damaged");
    return file_.subspan(offset, count);
  }

  std::span<const std::byte> take(std::uint64_t count) {
    return bytes_at(std::exchange(at_, at_ + count), count);
  }

  template <class T>
  T number() {
    T value{};
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  std::string text() {
    const auto bytes = take(number<std::uint64_t>());
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }

  Json value(std::uint32_t type, int depth) {
    switch (type) {
      case 0: return number<std::uint8_t>();
      case 1: return number<std::int8_t>();
      case 2: return number<std::uint16_t>();
      case 3: return number<std::int16_t>();
      case 4: return number<std::uint32_t>();
      case 5: return number<std::int32_t>();
      case 6: return number<float>();
      case 7: return number<std::uint8_t>() != 0;
      case 8: return text();
      case 10: return number<std::uint64_t>();
      case 11: return number<std::int64_t>();
      case 12: return number<double>();
      default:
        if (type != 9 || depth > 8)
          fail("has a setting of the unknown type " + std::to_string(type));
    }
    const auto element = number<std::uint32_t>();
    const auto count = number<std::uint64_t>();
    bytes_at(at_, count);
    Json array = Json::array();
    while (array.size() < count) array.push_back(value(element, depth + 1));
    return array;
  }

  void read_tensors(std::uint64_t count) {
    struct Entry {
      std::vector<std::int64_t> shape;
      std::uint32_t type = 0;
      std::uint64_t offset = 0;
    };
    std::map<std::string, Entry> entries;
    while (entries.size() < count) {
      const auto [entry, is_new] = entries.try_emplace(text());
      auto& [shape, type, offset] = entry->second;
      const auto rank = number<std::uint32_t>();
      if (!is_new || rank < 1 || rank > 4)
        fail("lists " + entry->first + " twice, or with a bad rank");
      while (shape.size() < rank) shape.insert(shape.begin(), number<std::int64_t>());
      type = number<std::uint32_t>();
      offset = number<std::uint64_t>();
    }
    const auto alignment = setting<std::uint32_t>(settings, "general.alignment", 32);
    if (alignment == 0 || alignment % 8 != 0) fail("has an alignment that is no multiple of 8");
    const std::uint64_t start = (at_ + alignment - 1) / alignment * alignment;
    const std::map<std::uint32_t, kiln::DType> floats{
        {0, kiln::f32}, {1, kiln::f16}, {30, kiln::bf16}};
    for (auto& [name, entry] : entries) {
      auto& [shape, type, offset] = entry;
      std::optional<kiln::ops::BlockFormat> format;
      if (!floats.contains(type))
        format = static_cast<kiln::ops::BlockFormat>(std::min(type, 255U));
      const kiln::DType element = format ? kiln::i8 : floats.at(type);
      const auto block = format ? block_size(*format) : kiln::ops::BlockSize{1, 1};
      if (!block) {
        fail("stores " + name + " in ggml's type " + std::to_string(type) +
             "; only F32, F16, BF16, Q4_0, Q5_0, Q8_0, Q4_K, Q5_K and Q6_K are supported");
      }
      if (shape.back() % block->weights != 0 || offset % alignment != 0 || offset > file_.size())
        fail("is cut short or damaged at " + name);
      shape.back() /= block->weights;
      std::uint64_t bytes = block->bytes * size_of(element);
      for (const std::int64_t size : shape) {
        if (size < 1 || __builtin_mul_overflow(bytes, size, &bytes))
          fail("has a bad shape for " + name);
      }
      const auto data = bytes_at(start + offset, bytes);
      shape.back() *= block->bytes;
      tensors.emplace(name, Stored{kiln::view(data, element, shape), format});
    }
  }

  std::span<const std::byte> file_;
  std::string name_;
  std::uint64_t at_ = 0;
};

// Empty for a tensor that the decoder has no use for.
std::string name_in_folder(const std::string& name) {
  static const std::map<std::string, std::string> names{{"token_embd", "model.embed_tokens"},
                                                        {"output_norm", "model.norm"},
                                                        {"output", "lm_head"},
                                                        {"attn_norm", "input_layernorm"},
                                                        {"attn_q", "self_attn.q_proj"},
                                                        {"attn_k", "self_attn.k_proj"},
                                                        {"attn_v", "self_attn.v_proj"},
                                                        {"attn_output", "self_attn.o_proj"},
                                                        {"attn_q_norm", "self_attn.q_norm"},
                                                        {"attn_k_norm", "self_attn.k_norm"},
                                                        {"ffn_norm", "post_attention_layernorm"},
                                                        {"ffn_gate", "mlp.gate_proj"},
                                                        {"ffn_up", "mlp.up_proj"},
                                                        {"ffn_down", "mlp.down_proj"},
                                                        {"ffn_gate_inp", "mlp.gate"},
                                                        {"ffn_gate_exps", "mlp.experts.gate_proj"},
                                                        {"ffn_up_exps", "mlp.experts.up_proj"},
                                                        {"ffn_down_exps", "mlp.experts.down_proj"}};
  static const std::regex form(R"((?:blk\.(\d+\.))?(\w+)(\.weight|\.bias))");
  std::smatch parts;
  if (name.size() > 64 || !std::regex_match(name, parts, form) || !names.contains(parts[2]))
    return "";
  return (parts[1].matched ? "model.layers." : "") + parts.str(1) + names.at(parts[2]) +
         parts.str(3);
}

Config config_of(const Reader& file) {
  const auto kind = setting<std::string>(file.settings, "general.architecture", "");
  const auto own = [&](const char* name) {
    return setting(file.settings, kind + '.' + name, Json());
  };
  Json json{{"model_type", kind == "qwen3moe" ? "qwen3_moe" : kind},
            {"norm_topk_prob", true},
            {"rope_scaling",
             {{"type", own("rope.scaling.type") == "none" ? Json() : own("rope.scaling.type")}}}};
  for (const auto& [name, key] : {std::pair{"num_hidden_layers", "block_count"},
                                  {"hidden_size", "embedding_length"},
                                  {"intermediate_size", "feed_forward_length"},
                                  {"moe_intermediate_size", "expert_feed_forward_length"},
                                  {"num_experts", "expert_count"},
                                  {"num_experts_per_tok", "expert_used_count"},
                                  {"num_attention_heads", "attention.head_count"},
                                  {"num_key_value_heads", "attention.head_count_kv"},
                                  {"head_dim", "attention.key_length"},
                                  {"rms_norm_eps", "attention.layer_norm_rms_epsilon"},
                                  {"sliding_window", "attention.sliding_window"},
                                  {"rope_theta", "rope.freq_base"}})
    json[name] = own(key);
  if (!file.tensors.contains("token_embd.weight")) file.fail("has no token_embd.weight");
  json["vocab_size"] = file.tensors.at("token_embd.weight").view.shape()[0];
  for (const std::string stop : {"eos", "eot", "eom"}) {
    const Json token = setting(file.settings, "tokenizer.ggml." + stop + "_token_id", Json());
    if (!token.is_null()) json["eos_token_id"].push_back(token);
  }
  Config config = read_config(json, Json::object());
  if (const Json turned = own("rope.dimension_count"); !turned.is_null() && turned != config.depth)
    file.fail("rotates only part of each head, which is not supported");
  if (own("rope.scaling.type").is_null() &&
      !(own("rope.scaling.factor").is_null() && own("rope.scale_linear").is_null()))
    file.fail("scales its rotary embedding, which is not supported");
  config.pairs_neighbours = kind == "llama";  // its converter reorders the rows of q and k
  if (const auto found = file.tensors.find("rope_freqs.weight"); found != file.tensors.end()) {
    const kiln::ConstView& factors = found->second.view;
    if (factors.type() != kiln::f32 || factors.shape().count() != config.depth / 2)
      file.fail("has a bad rope_freqs.weight");
    for (std::int64_t k = 0; k < config.depth / 2; ++k)
      config.frequencies[k] /= reinterpret_cast<const float*>(factors.data())[k];
  }
  return config;
}

// The file only names its way of cutting a text into words.
Json pre_tokenizer(const std::string& name) {
  Json words{{"type", "ByteLevel"}};
  if (name == "gpt-2") return words;
  if (name == "smollm")
    return {{"pretokenizers", {{{"type", "Digits"}, {"individual_digits", true}}, words}}};
  if (name != "llama-bpe" && name != "qwen2") return {};
  const std::string pattern = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})" +
                              std::string(name == "qwen2" ? "" : "{1,3}") +
                              R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  return {{"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", pattern}}}};
}

Json tokenizer_of(const Json& settings) {
  const auto own = [&](const std::string& name) {
    return setting(settings, "tokenizer.ggml." + name, Json());
  };
  const Json tokens = own("tokens");
  const Json kinds = own("token_type");
  if (!tokens.is_array()) return Json::object();
  const auto pre = setting<std::string>(settings, "tokenizer.ggml.pre", "");
  Json json{{"decoder", {{"type", own("model") == "gpt2" ? "ByteLevel" : "Metaspace"}}},
            {"pre_tokenizer", pre_tokenizer(pre)},
            {"model",
             {{"vocab", Json::object()},
              {"merges", own("merges")},
              {"ignore_merges", pre == "llama-bpe"}}}};
  for (std::size_t id = 0; id < tokens.size(); ++id) {
    if (id < kinds.size() && (kinds[id] == 3 || kinds[id] == 4)) {  // a control's, or a user's
      json["added_tokens"].push_back({{"id", id}, {"content", tokens[id]}});
    } else {
      json["model"]["vocab"][tokens[id].get<std::string>()] = id;
    }
  }
  if (setting(settings, "tokenizer.ggml.add_bos_token", pre == "llama-bpe")) {
    json["post_processor"]["single"][0]["SpecialToken"]["id"] = "first";
    json["post_processor"]["special_tokens"]["first"]["ids"][0] = own("bos_token_id");
  }
  return json;
}

}  // namespace

GgufModel read_gguf_model(std::span<const std::byte> file, const std::string& name) try {
  const Reader reader(file, name);
  if (setting(reader.settings, "split.count", 1) > 1)
    reader.fail("is one of several parts; join them with llama-gguf-split --merge");
  GgufModel model{config_of(reader), tokenizer_of(reader.settings)};
  for (const auto& [own, stored] : reader.tensors) {
    if (own == "rope_freqs.weight") continue;
    if (name_in_folder(own).empty())
      reader.fail("has the tensor " + own + ", which is not supported");
    model.tensors.emplace(name_in_folder(own), stored);
  }
  return model;
} catch (const Json::exception& error) {
  throw std::runtime_error(name + " has a setting of the wrong type: " + error.what());
}

}  // namespace llama
