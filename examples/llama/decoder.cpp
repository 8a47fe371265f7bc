// The model is three functions. `embed` starts the residual stream, `layer` is compiled once and
// bound to each layer's weights, and `predict` gives the logits after the last token.
#include "decoder.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace llama {
namespace {

using kiln::f16, kiln::f32, kiln::Index, kiln::Scalar, kiln::Tensor;

// A long prompt goes through in pieces of this many tokens.
constexpr std::int64_t kMostNewTokens = 512;

// A function whose weights have the names that the checkpoint gives them, less a prefix.
class Network : public kiln::Builder {
 public:
  Network(const std::string& name, const Checkpoint& checkpoint, const Settings& settings,
          std::string prefix = "")
      : Builder(name), checkpoint_(checkpoint), int8_(settings.int8), prefix_(std::move(prefix)) {}

  Tensor weight(const std::string& name, const kiln::Shape& shape) {
    names.push_back(name + ".weight");
    return input(names.back(), checkpoint_.tensor(prefix_ + names.back()).type(), shape);
  }

  Tensor normalize(const Tensor& x, const std::string& name) {
    return kiln::rms_norm(x, cast(weight(name, {x.size(-1)}), f32), checkpoint_.config.epsilon);
  }

  // What depends on the weight alone runs once, in `bind`. Widening it happens inside the product.
  Tensor project(const Tensor& x, const std::string& name, const Index& outputs) {
    const Tensor matrix = cast(weight(name, {outputs, x.size(-1)}), f32);
    if (!int8_) return kiln::linear(x, matrix);
    const Tensor scales = kiln::maximum(kiln::max(abs(matrix), {1}) / 127, 1e-30);
    const Tensor steps = kiln::generic(matrix.shape(), [&](const Index& n, const Index& k) {
      return cast(roundeven(matrix(n, k) / scales(n)), kiln::i8);
    });
    return kiln::linear(x, cast(steps, f32)) * scales;
  }

  std::vector<std::string> names;

 private:
  const Checkpoint& checkpoint_;
  bool int8_;
  std::string prefix_;
};

// [tokens, heads * depth] as [heads, tokens, depth].
Tensor split_heads(const Tensor& x, std::int64_t heads, std::int64_t depth) {
  return kiln::transpose(kiln::reshape(x, {x.size(0), heads, depth}), {1, 0, 2});
}

// Turns element d of each head together with the one half a head away.
Tensor rotate(const Tensor& x, const Tensor& rotations, std::int64_t depth) {
  const std::int64_t half = depth / 2;
  return kiln::generic(x.shape(), [&](const Index& head, const Index& token, const Index& d) {
    return x(head, token, d) * rotations(token, 0, d) +
           x(head, token, (d + half) % depth) * rotations(token, 1, d);
  });
}

kiln::Module compile_layer(const Checkpoint& checkpoint, const Settings& settings,
                           std::vector<std::string>& weights) {
  const Config& c = checkpoint.config;
  Network net("layer", checkpoint, settings, "model.layers.0.");
  const Index tokens = net.dim("tokens", {.min = 1});
  const kiln::Shape cache{c.groups, net.dim("capacity"), c.depth};
  const Tensor stream = net.input("stream", f32, {tokens, c.width});
  const Tensor old_keys = net.input("keys", f16, cache);
  const Tensor old_values = net.input("values", f16, cache);
  const Tensor rotations = net.input("rotations", f32, {tokens, 2, c.depth});
  const Index past = net.index_input("past");

  const Tensor x = net.normalize(stream, "input_layernorm");
  const auto heads_of = [&](const std::string& name, std::int64_t heads) {
    return split_heads(net.project(x, "self_attn." + name, heads * c.depth), heads, c.depth);
  };
  const Tensor q = rotate(heads_of("q_proj", c.heads), rotations, c.depth);
  const Tensor k = rotate(heads_of("k_proj", c.groups), rotations, c.depth);
  const Tensor keys = kiln::insert(old_keys, cast(k, f16), 1, past);
  const Tensor values = kiln::insert(old_values, cast(heads_of("v_proj", c.groups), f16), 1, past);
  const Tensor mixed = kiln::attention(q, kiln::slice(keys, 1, 0, past + tokens),
                                       kiln::slice(values, 1, 0, past + tokens), {.causal = true});
  const Tensor joined =
      kiln::reshape(kiln::transpose(mixed, {1, 0, 2}), {tokens, c.heads * c.depth});
  const Tensor attended = stream + net.project(joined, "self_attn.o_proj", c.width);

  const Tensor y = net.normalize(attended, "post_attention_layernorm");
  const Tensor gate = kiln::silu(net.project(y, "mlp.gate_proj", c.hidden));
  const Tensor gated = gate * net.project(y, "mlp.up_proj", c.hidden);
  net.output_in_place(stream, attended + net.project(gated, "mlp.down_proj", c.width));
  net.output_in_place(old_keys, keys);
  net.output_in_place(old_values, values);
  weights = net.names;
  return kiln::compile(net.finish(), {.target = settings.target, .weights = weights});
}

std::vector<kiln::Weight> weights_of(const Checkpoint& checkpoint, const std::string& prefix,
                                     const std::vector<std::string>& names) {
  std::vector<kiln::Weight> weights;
  for (const std::string& name : names) weights.push_back({name, checkpoint.tensor(prefix + name)});
  return weights;
}

kiln::Module bind_ends(const Checkpoint& checkpoint, const Settings& settings,
                       kiln::Context& context) {
  const Config& c = checkpoint.config;
  Network embed("embed", checkpoint, settings);
  const Index tokens = embed.dim("tokens");
  const Tensor ids = embed.input("ids", kiln::i64, {tokens});
  const Index past = embed.index_input("past");
  embed.output(cast(gather(embed.weight(c.embedding, {c.vocabulary, c.width}), ids, 0), f32));
  const std::int64_t half = c.depth / 2;
  const Tensor frequencies = kiln::constant({half}, std::as_bytes(std::span(c.frequencies)), f32);
  embed.output(kiln::generic(
      {tokens, 2, c.depth}, [&](const Index& token, const Index& is_sine, const Index& d) {
        const Scalar angle = cast(past + token, f32) * frequencies(d % half);
        return select(is_sine == 0, cos(angle), select(d < half, -sin(angle), sin(angle)));
      }));

  Network predict("predict", checkpoint, settings);
  const Index rows = predict.dim("tokens", {.min = 1});
  const Tensor last = kiln::slice(predict.input("stream", f32, {rows, c.width}), 0, rows - 1, rows);
  predict.output(predict.project(predict.normalize(last, "model.norm"), c.head, c.vocabulary));

  std::vector<std::string> names = predict.names;
  if (std::ranges::count(names, embed.names[0]) == 0) names.push_back(embed.names[0]);
  const kiln::Program program = kiln::Program::join({embed.finish(), predict.finish()});
  return kiln::compile(program, {.target = settings.target, .weights = names})
      .bind(weights_of(checkpoint, "", names), context);
}

// The first rows of `memory`.
kiln::View first_rows(const kiln::View& memory, const kiln::Extents& shape) {
  const kiln::View rows(memory.data(), memory.type(), shape);
  return memory.is_on_device() ? rows.on_device() : rows;
}

}  // namespace

Decoder::Decoder(const Checkpoint& checkpoint, const Settings& settings)
    : config_(checkpoint.config),
      settings_(settings),
      context_(settings.threads ? kiln::Context(*settings.threads) : kiln::Context()),
      ends_(bind_ends(checkpoint, settings, context_)),
      stream_(allocate(f32, {kMostNewTokens, config_.width})),
      rotations_(allocate(f32, {kMostNewTokens, 2, config_.depth})),
      logits_(config_.vocabulary) {
  std::vector<std::string> names;
  const kiln::Module layer = compile_layer(checkpoint, settings, names);
  const kiln::Extents cache{config_.groups, settings.most_tokens, config_.depth};
  for (int number = 0; number < config_.layers; ++number) {
    const std::string prefix = "model.layers." + std::to_string(number) + ".";
    layers_.push_back(
        {layer.bind(weights_of(checkpoint, prefix, names), context_).function("layer"),
         allocate(f16, cache), allocate(f16, cache)});
  }
}

kiln::View Decoder::allocate(kiln::DType type, const kiln::Extents& shape) {
  if (settings_.target.starts_with("cpu") || settings_.target == "interp")
    return on_host_.emplace_back(type, shape).view();
  return on_device_.emplace_back(ends_, type, shape).view();
}

std::span<const float> Decoder::feed(std::span<const std::int64_t> tokens) {
  for (const std::int64_t token : tokens) {
    if (token < 0 || token >= config_.vocabulary)
      throw std::out_of_range("the vocabulary has no token " + std::to_string(token));
  }
  while (!tokens.empty()) {
    const std::int64_t count = std::min<std::int64_t>(std::ssize(tokens), kMostNewTokens);
    const kiln::View stream = first_rows(stream_, {count, config_.width});
    const kiln::View rotations = first_rows(rotations_, {count, 2, config_.depth});
    const kiln::ConstView past = kiln::view(&length_, {});
    ends_.function("embed")({kiln::view(tokens, {count}), past}, {stream, rotations}, context_);
    for (const auto& [run, keys, values] : layers_)
      run({stream, keys, values, rotations, past}, {stream, keys, values}, context_);
    length_ += count;
    tokens = tokens.subspan(count);
    if (tokens.empty())
      ends_.function("predict")({stream}, {kiln::view(logits_, {1, config_.vocabulary})}, context_);
  }
  if (!std::ranges::all_of(logits_, [](float logit) { return std::isfinite(logit); }))
    throw std::runtime_error(
        "the logits are not finite: a weight is not, or a key or value is too large for f16");
  return logits_;
}

}  // namespace llama
