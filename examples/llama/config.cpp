#include "config.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <numbers>
#include <stdexcept>

namespace llama {
namespace {

// Each of these changes what a model computes, so it must be absent or have a value here.
void refuse_variants(const Json& json) {
  static const Json supported = Json::parse(R"({
    "model_type": ["llama", "qwen2", "qwen3", "qwen3_moe"], "hidden_act": ["silu"],
    "architectures": [["LlamaForCausalLM"], ["LLaMAForCausalLM"], ["Qwen2ForCausalLM"],
                      ["Qwen3ForCausalLM"], ["Qwen3MoeForCausalLM"]],
    "mlp_bias": [false], "partial_rotary_factor": [1], "rope_interleaved": [false],
    "rope_traditional": [false], "is_causal": [true], "use_bidirectional_attention": [false],
    "decoder_sparse_step": [1], "mlp_only_layers": [[]], "sliding_window": [],
    "attention_chunk_size": [], "quantization_config": [], "quantization": [],
    "transformers_weights": []})");
  const auto refuse = [](const std::string& name, const Json& value) {
    throw std::runtime_error("the model sets " + name + " to " + value.dump() +
                             ", which is not supported");
  };
  for (const auto& [name, values] : supported.items()) {
    const Json value = setting(json, name, Json());
    if (!value.is_null() && std::count(values.begin(), values.end(), value) == 0)
      refuse(name, value);
  }
  for (const Json& kind : setting(json, "layer_types", Json::array())) {
    if (kind != "full_attention") refuse("layer_types", kind);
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

}  // namespace

Json read_json(const std::filesystem::path& file) {
  std::ifstream stream(file);
  if (!stream) throw std::runtime_error("cannot read " + file.string());
  return Json::parse(stream);
}

Config read_config(Json json, const Json& generation) {
  if (!json.contains("model_type")) throw std::runtime_error("config.json has no model_type");
  if (!setting(json, "use_sliding_window", true)) json.erase("sliding_window");
  refuse_variants(json);
  const auto size = [&](const char* name, std::int64_t otherwise = 0) {
    const std::int64_t value = setting(json, name, otherwise);
    if (value < 1 || value > 1 << 24)
      throw std::runtime_error(std::string("the model has no usable ") + name);
    return value;
  };
  const bool has_experts = json["model_type"] == "qwen3_moe";
  Config config{size("num_hidden_layers"), size("hidden_size"),
                size(has_experts ? "moe_intermediate_size" : "intermediate_size"),
                size("num_attention_heads")};
  if (has_experts) {
    config.experts = size("num_experts", setting(json, "num_local_experts", 0));
    config.chosen_experts = size("num_experts_per_tok");
    config.normalizes_choices = setting(json, "norm_topk_prob", false);
  }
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

}  // namespace llama
