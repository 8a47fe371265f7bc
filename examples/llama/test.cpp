// Writes a tiny model with random weights, and compares the decoder with plain loops.
#include <unistd.h>

#include <array>
#include <bit>
#include <complex>
#include <fstream>

#include "../example.h"
#include "decoder.h"

namespace {

constexpr int kLayers = 2, kWidth = 32, kHidden = 40, kHeads = 4, kGroups = 2, kDepth = 8;
constexpr int kVocabulary = 50;

using Vector = std::vector<double>;

class TinyModel {
 public:
  explicit TinyModel(const std::filesystem::path& folder) {
    add("model.embed_tokens", {kVocabulary, kWidth});
    add("model.norm", {kWidth});
    for (int layer = 0; layer < kLayers; ++layer) {
      add(name(layer, "input_layernorm"), {kWidth});
      add(name(layer, "self_attn.q_proj"), {kHeads * kDepth, kWidth});
      add(name(layer, "self_attn.k_proj"), {kGroups * kDepth, kWidth});
      add(name(layer, "self_attn.v_proj"), {kGroups * kDepth, kWidth});
      add(name(layer, "self_attn.o_proj"), {kWidth, kHeads * kDepth});
      add(name(layer, "post_attention_layernorm"), {kWidth});
      add(name(layer, "mlp.gate_proj"), {kHidden, kWidth});
      add(name(layer, "mlp.up_proj"), {kHidden, kWidth});
      add(name(layer, "mlp.down_proj"), {kWidth, kHidden});
    }
    std::ofstream(folder / "config.json")
        << R"({"model_type": "llama", "num_hidden_layers": 2, "hidden_size": 32,
               "intermediate_size": 40, "num_attention_heads": 4, "num_key_value_heads": 2,
               "vocab_size": 50, "rms_norm_eps": 1e-5, "rope_theta": 100})";
    std::string header = header_ + '}';
    header.append(8 - header.size() % 8, ' ');
    const std::uint64_t length = header.size();
    std::ofstream(folder / "model.safetensors", std::ios::binary)
            .write(reinterpret_cast<const char*>(&length), sizeof length)
        << header << data_;
  }

  Vector feed(std::int64_t token) {
    const Vector& table = weights_["model.embed_tokens"];
    Vector x(table.begin() + token * kWidth, table.begin() + (token + 1) * kWidth);
    for (int layer = 0; layer < kLayers; ++layer) {
      Vector y = normalized(x, name(layer, "input_layernorm"));
      keys_[layer].push_back(rotated(times(y, name(layer, "self_attn.k_proj"))));
      values_[layer].push_back(times(y, name(layer, "self_attn.v_proj")));
      y = attended(rotated(times(y, name(layer, "self_attn.q_proj"))), layer);
      x = times(y, name(layer, "self_attn.o_proj"), x);
      y = normalized(x, name(layer, "post_attention_layernorm"));
      const Vector gate = times(y, name(layer, "mlp.gate_proj"));
      y = times(y, name(layer, "mlp.up_proj"));
      for (int k = 0; k < kHidden; ++k) y[k] *= gate[k] / (1 + std::exp(-gate[k]));
      x = times(y, name(layer, "mlp.down_proj"), x);
    }
    ++position_;
    return times(normalized(x, "model.norm"), "model.embed_tokens");
  }

 private:
  static std::string name(int layer, const std::string& part) {
    return "model.layers." + std::to_string(layer) + "." + part;
  }

  // In bf16, which is the upper half of a float.
  void add(const std::string& name, const kiln::Extents& shape) {
    header_ += (data_.empty() ? "{\"" : ",\"") + name + ".weight\":" +
               llama::Json{{"dtype", "BF16"},
                           {"shape", std::vector(shape.begin(), shape.end())},
                           {"data_offsets", {data_.size(), data_.size() + 2 * shape.count()}}}
                   .dump();
    for (const float value : random_floats(shape.count())) {
      const unsigned bits = std::bit_cast<unsigned>(shape.rank() > 1 ? value / 6 : value) >> 16;
      weights_[name].push_back(decode(bits, 8, 7, 127));
      data_ += {static_cast<char>(bits), static_cast<char>(bits >> 8)};
    }
  }

  Vector times(const Vector& x, const std::string& matrix, Vector sums = {}) {
    const Vector& weights = weights_[matrix];
    sums.resize(weights.size() / x.size());
    for (std::size_t k = 0; k < weights.size(); ++k)
      sums[k / x.size()] += weights[k] * x[k % x.size()];
    return sums;
  }

  Vector normalized(Vector x, const std::string& weights) {
    double squares = 0;
    for (const double value : x) squares += value * value;
    for (int k = 0; k < kWidth; ++k)
      x[k] *= weights_[weights][k] / std::sqrt(squares / kWidth + 1e-5);
    return x;
  }

  Vector rotated(Vector x) const {
    for (std::size_t k = 0; k < x.size(); ++k) {
      if (k % kDepth >= kDepth / 2) continue;
      const std::complex<double> pair =
          std::complex(x[k], x[k + kDepth / 2]) *
          std::polar(1.0, position_ * std::pow(100, -2.0 * (k % kDepth) / kDepth));
      x[k] = pair.real();
      x[k + kDepth / 2] = pair.imag();
    }
    return x;
  }

  Vector attended(const Vector& q, int layer) const {
    Vector mixed(q.size());
    for (int head = 0; head < kHeads; ++head) {
      const int own = head * kDepth, shared = head / (kHeads / kGroups) * kDepth;
      double sum = 0;
      for (int key = 0; key <= position_; ++key) {
        double dot = 0;
        for (int d = 0; d < kDepth; ++d) dot += q[own + d] * keys_[layer][key][shared + d];
        const double weight = std::exp(dot / std::sqrt(kDepth));
        sum += weight;
        for (int d = 0; d < kDepth; ++d) mixed[own + d] += weight * values_[layer][key][shared + d];
      }
      for (int d = 0; d < kDepth; ++d) mixed[own + d] /= sum;
    }
    return mixed;
  }

  std::string header_;
  std::string data_;
  std::map<std::string, Vector> weights_;
  std::array<std::vector<Vector>, kLayers> keys_;
  std::array<std::vector<Vector>, kLayers> values_;
  int position_ = 0;
};

}  // namespace

// The argument, if there is one, is the target.
int main(int argc, char** argv) try {
  const auto folder =
      std::filesystem::temp_directory_path() / ("tiny-llama-" + std::to_string(getpid()));
  std::filesystem::create_directory(folder);
  TinyModel reference(folder);
  const llama::Checkpoint checkpoint(folder);
  std::filesystem::remove_all(folder);

  const std::string target = argc > 1 ? argv[1] : "cpu";
  llama::Decoder exact(checkpoint, {.target = target, .most_tokens = 1024});
  llama::Decoder quantized(
      checkpoint, {.target = target, .int8 = true, .int8_cache = true, .most_tokens = 1024});
  Checker checker;
  for (const auto [decoder, tolerance] : {std::pair{&exact, 0.005}, {&quantized, 0.2}}) {
    // Two sequences grow by turns, so that their pages alternate.
    std::array references{reference, reference};
    std::array<llama::Sequence, 2> sequences;
    std::int64_t next = 7;
    for (const auto counts : {std::array{19, 2}, {1, 1}, {40, 1}, {3, 520}, {1, 1}}) {
      Vector expected;
      for (int s = 0; s < 2; ++s) {
        Vector last;
        for (int k = 0; k < counts[s]; ++k)
          last = references[s].feed(
              sequences[s].tokens.emplace_back(next = (next * 11 + 3) % kVocabulary));
        expected.insert(expected.end(), last.begin(), last.end());
      }
      const std::span<const float> logits = decoder->feed(std::array{&sequences[0], &sequences[1]});
      for (std::size_t k = 0; k < expected.size(); ++k)
        checker.expect(logits[k], expected[k], tolerance);
    }
  }
  return checker.report();
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
