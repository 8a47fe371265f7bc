// Writes folders in the ways that published models differ, and checks what is read from them.
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <fstream>
#include <source_location>

#include "decoder.h"

namespace {

using Files = std::map<std::string, std::string>;
using Weights = std::map<std::string, float>;

const std::string kEmbedding = "model.embed_tokens.weight";
const std::string kHead = "lm_head.weight";

// Every size is 2.
std::string config(const std::string& settings = "") {
  return R"({"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 2, "vocab_size": 2,
             "intermediate_size": 2, "num_attention_heads": 1)" +
         (settings.empty() ? "" : ", " + settings) + "}";
}

// Each tensor is filled with its number. The data starts `past` bytes after a multiple of 8.
std::string safetensors(const Weights& weights, int past = 0) {
  std::string header = R"({"__metadata__": {"dtype": "F32"})";
  std::string data;
  for (const auto& [name, value] : weights) {
    const bool is_vector = name.ends_with("norm.weight");
    header += ",\"" + name + R"(": {"dtype": "F32", "shape": )" + (is_vector ? "[2]" : "[2, 2]") +
              R"(, "data_offsets": [)" + std::to_string(data.size());
    for (int k = 0; k < (is_vector ? 2 : 4); ++k)
      data.append(reinterpret_cast<const char*>(&value), sizeof value);
    header += ", " + std::to_string(data.size()) + "]}";
  }
  header += '}';
  header.append(8 - header.size() % 8 + past, ' ');
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

// Its layer adds nothing, so each logit is twice an element of the head, with the embedding's sign.
Weights with_layer(Weights weights) {
  weights.emplace("model.norm.weight", 1);
  for (const std::string name :
       {"input_layernorm", "post_attention_layernorm", "self_attn.q_proj", "self_attn.k_proj",
        "self_attn.v_proj", "self_attn.o_proj", "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"})
    weights.emplace("model.layers.0." + name + ".weight", 0);
  return weights;
}

class Folder {
 public:
  explicit Folder(const Files& files) {
    std::filesystem::create_directory(path);
    for (const auto& [name, bytes] : files) std::ofstream(path / name, std::ios::binary) << bytes;
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() { std::filesystem::remove_all(path); }

  const std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("llama-folder-" + std::to_string(getpid()));
};

// The first logit, rounded, or the error.
std::string outcome(const Files& files) try {
  llama::Decoder decoder(llama::Checkpoint(Folder(files).path), {.target = "interp"});
  const std::int64_t token = 1;
  return "logit " + std::to_string(std::lround(decoder.feed({&token, 1})[0])) + ".";
} catch (const std::exception& error) {
  return error.what();
}

std::string outcome(const std::string& settings, const Weights& weights, int past = 0) {
  return outcome({{"config.json", config(settings)},
                  {"model.safetensors", safetensors(with_layer(weights), past)}});
}

int failures = 0;

void expect(const std::string& text, const std::string& part,
            std::source_location where = std::source_location::current()) {
  if (text.find(part) != std::string::npos) return;
  ++failures;
  std::printf("line %u: expected '%s', but got '%s'\n", where.line(), part.c_str(), text.c_str());
}

void tied_embeddings() {
  const Weights both{{kEmbedding, 3}, {kHead, 5}};
  expect(outcome(R"("tie_word_embeddings": true)", both), "logit 6.");
  expect(outcome(R"("tie_word_embeddings": false)", both), "logit 10.");
  expect(outcome("", both), "logit 10.");
  expect(outcome(R"("tie_word_embeddings": true)", {{kHead, 5}}), "logit 10.");
  expect(outcome(R"("tie_word_embeddings": false)", {{kEmbedding, 3}}), "no float tensor lm_head");
}

void choice_of_files() {
  std::string places = R"({"weight_map": {"lm_head.weight": "b.safetensors")";
  for (const auto& [name, value] : with_layer({{kEmbedding, 3}}))
    places += ", \"" + name + R"(": "a.safetensors")";
  Files files{{"config.json", config()},
              {"a.safetensors", safetensors(with_layer({{kEmbedding, 3}, {kHead, 1}}))},
              {"b.safetensors", safetensors({{kEmbedding, -3}, {kHead, 5}})}};
  expect(outcome(files), "several files have the tensor");
  files["model.safetensors.index.json"] = places + "}}";
  files["old.safetensors"] = "not to be read";
  expect(outcome(files), "logit 10.");
  files["b.safetensors"] = safetensors({});
  expect(outcome(files), "b.safetensors has no float tensor lm_head.weight");
  files["model.safetensors"] = safetensors(with_layer({{kEmbedding, 7}}));
  expect(outcome(files), "logit 14.");
}

void stop_tokens() {
  const auto read = [](const std::string& generation) {
    const Folder folder(
        {{"config.json", config(R"("eos_token_id": 7)")}, {"generation_config.json", generation}});
    std::string text = "[";
    for (const std::int64_t token : llama::Checkpoint(folder.path).config.stop_tokens)
      text += std::to_string(token);
    return text + "]";
  };
  expect(read(R"({"eos_token_id": [8, 9]})"), "[89]");
  expect(read(R"({"eos_token_id": 8})"), "[8]");
  expect(read("{}"), "[7]");
}

void variants() {
  for (const std::string setting :
       {R"("sliding_window": 4)", R"("partial_rotary_factor": 0.5)", R"("is_causal": false)",
        R"("rope_parameters": {"partial_rotary_factor": 0.5})", R"("rope_interleaved": true)",
        R"("rope_parameters": {"rope_theta": 9}, "rope_scaling": {"type": "yarn"})",
        R"("quantization_config": {})", R"("layer_types": ["sliding_attention"])",
        R"("architectures": ["LlamaForSequenceClassification"])", R"("mlp_bias": true)"})
    expect(outcome(setting, {{kEmbedding, 3}}), "is not supported");
  expect(outcome(R"("sliding_window": null, "partial_rotary_factor": 1.0)", {{kEmbedding, 3}}),
         "logit 6.");
}

void added_tokens() {
  const Folder folder({{"tokenizer.json", R"({
    "decoder": {"type": "Sequence", "decoders": [{"type": "ByteLevel"}]},
    "model": {"vocab": {"\u0120a": 0}}, "added_tokens": [{"id": 1, "content": "<b>"}]})"}});
  const std::vector<std::string> texts = llama::read_vocabulary(folder.path, 2);
  expect(texts[0] + texts[1], " a<b>");
}

}  // namespace

int main() try {
  tied_embeddings();
  choice_of_files();
  stop_tokens();
  variants();
  added_tokens();
  for (const int past : {1, 2}) expect(outcome("", {{kEmbedding, 3}}, past), "logit 6.");
  expect(outcome("", {{kEmbedding, 3},
                      {"model.layers.0.input_layernorm.weight", 1},
                      {"model.layers.0.self_attn.v_proj.weight", 1e6}}),
         "too large for f16");
  return failures == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
