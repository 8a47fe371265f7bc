#include "network.h"

#include <algorithm>
#include <stdexcept>

namespace llama {
namespace {

namespace ops = kiln::ops;
using kiln::f16, kiln::f32, kiln::i64, kiln::i8, kiln::Index, kiln::Scalar, kiln::Shape,
    kiln::Tensor;

class Function : public kiln::Builder {
 public:
  Function(const std::string& name, const Checkpoint& checkpoint, const Settings& settings,
           std::string prefix = "")
      : Builder(name), checkpoint_(checkpoint), int8_(settings.int8), prefix_(std::move(prefix)) {}

  bool has(const std::string& name) const { return checkpoint_.has(prefix_ + name); }

  // In the form that `stored` has, for a tensor of floats of this shape.
  Tensor input_like(const std::string& name, const Stored& stored, Shape shape) {
    if (const auto block = stored.format ? block_size(*stored.format) : std::nullopt)
      shape.back() = shape.back() / block->weights * block->bytes;
    return input(name, stored.view.type(), shape);
  }

  Tensor weight(const std::string& name, const Shape& shape) {
    return input_like(weights.emplace_back(name), checkpoint_.tensor(prefix_ + name), shape);
  }

  Tensor normalize(const Tensor& x, const std::string& name) {
    return rms_norm(x, cast(weight(name + ".weight", {x.size(-1)}), f32),
                    checkpoint_.config.epsilon);
  }

  // What depends on the weight alone runs once, in `bind`. With `experts`, each row picks a matrix.
  Tensor project(const Tensor& x, const std::string& name, const Index& outputs,
                 const std::optional<Tensor>& experts = std::nullopt) {
    Shape shape{outputs, x.size(1)};
    if (experts) shape.insert(shape.begin(), checkpoint_.config.experts);
    const Tensor matrix = weight(name + ".weight", shape);
    const auto format = checkpoint_.tensor(prefix_ + name + ".weight").format;
    const bool quantizes = int8_ && (x.size(1) % 32).as_constant() == 0 && name != "mlp.gate";
    const Tensor y = format      ? block_linear(x, decode_blocks(matrix, *format), experts)
                     : quantizes ? block_linear(x, ops::quantize_blocks(matrix), experts)
                     : experts   ? reduce(kiln::Combiner::add, {x.size(0), outputs}, {x.size(1)},
                                          [&](const Index& t, const Index& n, const Index& k) {
                                          return x(t, k) * cast(matrix((*experts)(t), n, k), f32);
                                          })
                                 : linear(x, cast(matrix, f32));
    return has(name + ".bias") ? y + cast(weight(name + ".bias", {outputs}), f32) : y;
  }

  ops::Sequences sequences() {
    const Index count = dim("sequences", {.min = 1});
    return {input("counts", i64, {count}), input("lengths", i64, {count}),
            input("pages", i64, {count, dim("most_pages", {.min = 1})})};
  }

  std::vector<std::string> weights;

 private:
  const Checkpoint& checkpoint_;
  bool int8_;
  std::string prefix_;
};

// The element of a head that turns together with `d`.
Index partner(const Index& d, const Config& c) {
  return c.pairs_neighbours ? d + 1 - d % 2 * 2 : (d + c.depth / 2) % c.depth;
}

Tensor feed_forward(Function& f, const Tensor& x, const Config& c, const std::string& name,
                    const std::optional<Tensor>& experts = std::nullopt) {
  const Tensor gate = silu(f.project(x, name + "gate_proj", c.hidden, experts));
  const Tensor gated = gate * f.project(x, name + "up_proj", c.hidden, experts);
  return f.project(gated, name + "down_proj", c.width, experts);
}

Tensor mix_experts(Function& f, const Tensor& x, const Config& c) {
  const Index tokens = x.size(0);
  const auto [shares, chosen] =
      top_k(softmax(f.project(x, "mlp.gate", c.experts)), c.chosen_experts, 1);
  const Tensor copies =
      kiln::generic({tokens * c.chosen_experts, c.width},
                    [&](const Index& t, const Index& k) { return x(t / c.chosen_experts, k); });
  const Tensor each = feed_forward(f, copies, c, "mlp.experts.", reshape(chosen, {copies.size(0)}));
  const Tensor weights = c.normalizes_choices ? shares / sum(shares, {1}, true) : shares;
  return sum(reshape(each, {tokens, c.chosen_experts, c.width}) * ops::unsqueeze(weights, {2}),
             {1});
}

}  // namespace

Network build_layer(const Checkpoint& checkpoint, const Settings& settings,
                    const std::string& prefix) {
  const Config& c = checkpoint.config;
  Function f("layer", checkpoint, settings, prefix);
  const Index tokens = f.dim("tokens", {.min = 1});
  const Tensor stream = f.input("stream", f32, {tokens, c.width});
  const Tensor rotations = f.input("rotations", f32, {tokens, 2, c.depth});
  const ops::Sequences sequences = f.sequences();

  const Tensor x = f.normalize(stream, "input_layernorm");
  const auto heads_of = [&](const std::string& name, std::int64_t heads) {
    const Tensor y =
        reshape(f.project(x, name + "_proj", heads * c.depth), {tokens, heads, c.depth});
    return f.has(name + "_norm.weight") ? f.normalize(y, name + "_norm") : y;
  };
  const auto rotate = [&](const Tensor& y) {
    return kiln::generic(y.shape(), [&](const Index& t, const Index& head, const Index& d) {
      return y(t, head, d) * rotations(t, 0, d) + y(t, head, partner(d, c)) * rotations(t, 1, d);
    });
  };
  const Index capacity = f.dim("capacity", {.min = 1});
  const auto remember = [&](const std::string& name, const Tensor& y) {
    ops::Pages old{
        f.input(name, settings.int8_cache ? i8 : f16, {capacity, c.groups, kPageTokens, c.depth})};
    if (settings.int8_cache)
      old.scales = f.input(name + "_scales", f32, {capacity, c.groups, kPageTokens});
    ops::Pages next = append(old, sequences, y);
    f.output_in_place(old.elements, next.elements);
    if (old.scales && next.scales) f.output_in_place(*old.scales, *next.scales);
    return next;
  };
  const Tensor q = rotate(heads_of("self_attn.q", c.heads));
  const ops::Pages keys = remember("keys", rotate(heads_of("self_attn.k", c.groups)));
  const ops::Pages values = remember("values", heads_of("self_attn.v", c.groups));
  const Tensor mixed =
      reshape(paged_attention(q, keys, values, sequences), {tokens, c.heads * c.depth});
  const Tensor attended = stream + f.project(mixed, "self_attn.o_proj", c.width);

  const Tensor y = f.normalize(attended, "post_attention_layernorm");
  f.output_in_place(
      stream, attended + (c.experts > 0 ? mix_experts(f, y, c) : feed_forward(f, y, c, "mlp.")));
  return {f.finish(), f.weights};
}

Network build_ends(const Checkpoint& checkpoint, const Settings& settings) {
  const Config& c = checkpoint.config;
  Function embed("embed", checkpoint, settings);
  const Index tokens = embed.dim("tokens");
  const Stored& table = checkpoint.tensor(checkpoint.embedding + ".weight");
  const Tensor rows = embed.input_like("rows", table, {tokens, c.width});
  embed.output(table.format ? dequantize(decode_blocks(rows, *table.format)) : cast(rows, f32));
  const Tensor positions = positions_in(embed.sequences(), tokens);
  const Tensor frequencies =
      kiln::constant({c.depth / 2}, std::as_bytes(std::span(c.frequencies)), f32);
  embed.output(kiln::generic(
      {tokens, 2, c.depth}, [&](const Index& t, const Index& is_sine, const Index& d) {
        const Scalar angle =
            cast(positions(t), f32) * frequencies(c.pairs_neighbours ? d / 2 : d % (c.depth / 2));
        return select(is_sine == 0, cos(angle), select(d < partner(d, c), -sin(angle), sin(angle)));
      }));

  Function predict("predict", checkpoint, settings);
  const Tensor stream = predict.input("stream", f32, {predict.dim("tokens"), c.width});
  const Tensor wanted = gather(stream, predict.input("wanted", i64, {predict.dim("rows")}), 0);
  predict.output(
      predict.project(predict.normalize(wanted, "model.norm"), checkpoint.head, c.vocabulary));

  kiln::Builder sample("sample");
  const Index count = sample.dim("rows");
  const Tensor logits = sample.input("logits", f32, {count, c.vocabulary});
  const Tensor uniform = sample.input("uniform", f32, {count});
  sample.output(
      ops::sample(logits, settings.top_k, uniform,
                  {sample.input("temperature", f32, {}), sample.input("top_p", f32, {})}));
  return {kiln::Program::join({embed.finish(), predict.finish(), sample.finish()}),
          predict.weights};
}

}  // namespace llama
