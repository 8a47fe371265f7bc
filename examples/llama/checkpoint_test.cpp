// Writes folders in the ways that published models differ, and checks what is read from them.
#include <unistd.h>

#include <array>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <source_location>

#include "decoder.h"
#include "tokenizer.h"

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
std::string outcome(const Files& files, const std::string& name = "") try {
  const llama::Checkpoint checkpoint(Folder(files).path / name);
  llama::Decoder decoder(checkpoint, {.target = "interp"});
  llama::Sequence sequence{{1}};
  return "logit " + std::to_string(std::lround(decoder.feed(std::array{&sequence})[0])) + ".";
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

void tokens() {
  const llama::Tokenizer tokenizer(llama::Json::parse(R"({
    "decoder": {"type": "Sequence", "decoders": [{"type": "ByteLevel"}]},
    "pre_tokenizer": {"type": "ByteLevel"},
    "model": {"vocab": {"\u0120": 0, "a": 1, "aa": 2, "\u0120a": 3}, "merges": ["a a", ["\u0120", "a"]]},
    "added_tokens": [{"id": 4, "content": "<b>"}]})"),
                                   5);
  const auto pieces = [&](const std::string& text) -> std::string {
    try {
      std::string all = "[";
      for (const std::int64_t token : tokenizer.encode(text)) all += tokenizer.decode(token) + '|';
      return all + ']';
    } catch (const std::exception& error) {
      return error.what();
    }
  };
  expect(pieces("aaa aa  a<b>a"), "[aa|a| |aa| | a|<b>|a|]");
  expect(pieces("a\xff"), "not UTF-8");
  expect(pieces("b"), "lacks a byte");
}

template <class T>
std::string bytes(T number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

// As `with_layer`, but 32 wide. Its embedding has 0.5 times 6 everywhere, if `type` is Q8_0's.
std::string gguf(std::uint32_t type = 8, const std::string& extra = "blk.0.ffn_norm") {
  const auto text = [](const std::string& chars) {
    return bytes<std::uint64_t>(chars.size()) + chars;
  };
  std::string head =
      "GGUF" + bytes<std::uint32_t>(3) + bytes<std::uint64_t>(11) + bytes<std::uint64_t>(6);
  head += text("general.architecture") + bytes(8) + text("llama");
  head += text("tokenizer.ggml.tokens") + bytes(9) + bytes(8) + bytes<std::uint64_t>(2) +
          text("a") + text("b");
  for (const auto& [key, value] : {std::pair{"block_count", 1},
                                   {"embedding_length", 32},
                                   {"feed_forward_length", 32},
                                   {"attention.head_count", 1}})
    head += text(std::string("llama.") + key) + bytes(4) + bytes(value);
  std::string data;
  const auto add = [&](const std::string& name, std::uint64_t rows, std::uint32_t own,
                       const std::string& unit, int count) {
    head += text(name + ".weight") + bytes(rows > 0 ? 2 : 1) + bytes<std::uint64_t>(32) +
            (rows > 0 ? bytes(rows) : "");
    head += bytes(own) + bytes<std::uint64_t>(data.append(-data.size() % 32, 0).size());
    for (int k = 0; k < count; ++k) data += unit;
  };
  add("output_norm", 0, 0, bytes(1.0F), 32);
  for (const std::string& name : {std::string("blk.0.attn_norm"), extra})
    add(name, 0, 0, bytes(0.0F), 32);
  for (const std::string name :
       {"attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"})
    add("blk.0." + name, 32, 1, bytes<std::uint16_t>(0), 32 * 32);
  add("token_embd", 2, type, bytes<std::uint16_t>(0x3800) + std::string(32, 6), 2);
  return head.append(-head.size() % 32, 0) + data;
}

void gguf_files() {
  const auto of_file = [](const std::string& file) {
    return outcome({{"m.gguf", file}}, "m.gguf");
  };
  const std::string whole = gguf();
  expect(of_file(whole), "logit 96.");
  expect(of_file(gguf(10)), "stores token_embd.weight in ggml's type 10");
  expect(of_file(gguf(8, "blk.0.ssm_a")), "has the tensor blk.0.ssm_a.weight");
  expect(of_file("GGML" + whole.substr(4)), "is not a GGUF file");
  expect(of_file("GGUF" + bytes(3 << 24) + whole.substr(8)), "little-endian");
  for (std::size_t size = 4; size < whole.size(); size += size < 1000 ? 1 : 997)
    expect(of_file(whole.substr(0, size)), "is cut short");
  expect(of_file(whole.substr(0, whole.size() - 1)), "is cut short");
}

}  // namespace

int main() try {
  tied_embeddings();
  choice_of_files();
  stop_tokens();
  variants();
  tokens();
  gguf_files();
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
