// What a model computes, from the settings that Hugging Face publishes with it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <vector>

namespace llama {

using Json = nlohmann::json;

Json read_json(const std::filesystem::path& file);

// Older files leave a setting out, and newer ones make it null.
template <class T>
T setting(const Json& json, const std::string& name, const T& otherwise) {
  return json.contains(name) && !json[name].is_null() ? json[name].get<T>() : otherwise;
}

struct Config {
  std::int64_t layers = 0;
  std::int64_t width = 0;
  std::int64_t hidden = 0;  // of the feed-forward block, or of each expert
  std::int64_t heads = 0;
  std::int64_t groups = 0;  // heads of keys and values
  std::int64_t depth = 0;   // of one head
  std::int64_t vocabulary = 0;
  std::int64_t experts = 0;
  std::int64_t chosen_experts = 0;  // for each token
  bool normalizes_choices = true;
  double epsilon = 0;
  std::vector<float> frequencies;  // of the rotary embedding, for each pair in a head
  bool pairs_neighbours = false;   // or else elements half a head apart
  std::vector<std::int64_t> stop_tokens;
};

// From config.json and generation_config.json. Throws for a variant that the decoder lacks.
Config read_config(Json json, const Json& generation);

}  // namespace llama
