// Operators that carry a state along a sequence.
#include <fmt/core.h>

#include "kiln/control.h"
#include "onnx/operators.h"

namespace kiln::onnx {
namespace {

// Those of each direction in turn. They take their parameters from two shared lists.
std::vector<ops::Activation> activations_of(const Node& node, int directions) {
  std::vector<std::string_view> names{"Tanh"};
  if (node.op != "RNN") names.insert(names.begin(), "Sigmoid");
  if (node.op == "LSTM") names.emplace_back("Tanh");
  const std::size_t each = names.size();
  for (std::size_t k = 0; k < each && directions == 2; ++k) names.push_back(names[k]);
  if (node.has("activations")) names = node.attribute("activations").strings;
  if (names.size() < each * directions)
    fail(fmt::format("it needs {} activations", each * directions));

  std::map<std::string, std::size_t> taken;
  const auto parameter = [&](const char* name, double usual) {
    const std::string list = fmt::format("activation_{}", name);
    const std::size_t next = taken[list]++;
    const bool is_given = node.has(list) && next < node.attribute(list).reals.size();
    return is_given ? node.attribute(list).reals[next] : usual;
  };
  std::vector<ops::Activation> activations;
  for (std::size_t k = 0; k < each * directions; ++k) {
    const ops::Activation plain = activation_named(names[k], parameter);
    const double limit = node.real("clip", 0);
    const bool clips = node.has("clip") && k % each < 2;  // the cell itself is not clipped
    activations.emplace_back(
        [=](const Scalar& x) { return plain(clips ? clamp(x, -limit, limit) : x); });
  }
  return activations;
}

}  // namespace

Values import_recurrent(const Node& node) {
  const std::string_view direction =
      node.word("direction", {"forward", "reverse", "bidirectional"});
  const int directions = direction == "bidirectional" ? 2 : 1;
  const auto time_first = [&](const Tensor& x) {
    return node.flag("layout") ? transpose(x, {1, 0, 2}) : x;
  };
  const std::vector<ops::Activation> activations = activations_of(node, directions);
  const Index rows = node.ranked(1, 3).size(1);
  if (node.has("hidden_size"))
    require(node.ranked(2, 3).size(2) == node.integer("hidden_size"),
            "'hidden_size' must be that of the weights");

  std::vector<Tensor> outputs;
  std::vector<Tensor> states[2];
  for (int d = 0; d < directions; ++d) {
    const auto own = [&](int input) -> std::optional<Tensor> {
      if (!node.has(input)) return std::nullopt;
      const Tensor all = input == 5 || input == 6 ? time_first(node[input]) : node[input];
      require(all.size(0) == directions, "the weights and states need an entry for each direction");
      return ops::squeeze(slice(all, 0, d, d + 1), {0});
    };
    const auto activation = activations.begin() + d * std::ssize(activations) / directions;
    node.ranked(2, 3);
    ops::Recurrence layer{.input_weight = *own(1),
                          .hidden_weight = *own(2),
                          .hidden = own(5),
                          .lengths = node.optional(4),
                          .reverse = d == 1 || direction == "reverse",
                          .gate = activation[0],
                          .candidate = activation[node.op == "RNN" ? 0 : 1]};
    if (const auto bias = own(3)) {
      layer.input_bias = slice(*bias, 0, 0, rows);
      layer.hidden_bias = slice(*bias, 0, rows, bias->size(0));
    }
    const Tensor x = time_first(node[0]);
    const ops::Recurred result =
        node.op == "RNN" ? ops::rnn(x, layer)
        : node.op == "GRU"
            ? ops::gru(x, layer, node.flag("linear_before_reset"))
            : ops::lstm(x, layer, {own(6), own(7), node.flag("input_forget"), activation[2]});
    outputs.push_back(ops::unsqueeze(result.outputs, {1}));
    states[0].push_back(ops::unsqueeze(result.hidden, {0}));
    if (node.op == "LSTM") states[1].push_back(ops::unsqueeze(result.cell, {0}));
  }
  const Tensor y = ops::concat(outputs, 1);
  Values results{node.flag("layout") ? transpose(y, {2, 0, 1, 3}) : y};
  for (const std::vector<Tensor>& state : states) {
    if (!state.empty()) results.emplace_back(time_first(ops::concat(state, 0)));
  }
  return results;
}

Values import_linear_attention(const Node& node) {
  const std::string_view rule =
      node.word("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const std::int64_t key_heads = node.integer("kv_num_heads");
  const std::int64_t query_heads = node.integer("q_num_heads");
  const std::int64_t heads =
      node.integer("v_num_heads", 0) != 0 ? node.integer("v_num_heads") : key_heads;
  const std::int64_t output_heads = std::max(heads, query_heads);
  const Tensor q = split_heads(node[0], query_heads);
  const Index batch = q.size(0);
  const Index steps = q.size(2);
  const Index width = q.size(3);
  const auto input = [&](int k, const Index& count, const Index& size) {
    return broadcast_to(split_heads(node[k], count), {batch, count, steps, size});
  };
  const Tensor k = input(1, key_heads, width);
  const Tensor v = input(2, heads, split_heads(node[2], heads).size(3));
  if (heads % key_heads != 0 || output_heads % heads != 0 || output_heads % query_heads != 0)
    fail("the numbers of heads must divide each other");
  const Tensor decay = rule.starts_with("gated") ? input(4, heads, width) : Tensor();
  const Tensor rate =
      rule.ends_with("delta") ? broadcast_to(node[5], {batch, steps, heads}) : Tensor();
  const Shape shape{batch, heads, width, v.size(3)};
  const Scalar scale = node.real("scale", 0) != 0 ? cast(node.real("scale", 0), q.type())
                                                  : 1 / sqrt(cast(width, q.type()));

  const auto step = [&](const Index& t, const Tensors& carried) {
    const auto key = [&](const Index& b, const Index& h, const Index& i) {
      return k(b, h / (heads / key_heads), t, i);
    };
    Tensor state = carried[0];
    if (rule.starts_with("gated"))
      state = generic(shape, [&](Index b, Index h, Index i, Index j) {
        return state(b, h, i, j) * exp(decay(b, h, t, i));
      });
    const Tensor recalled = reduce(
        Combiner::add, {batch, heads, shape[3]}, {width},
        [&](Index b, Index h, Index j, Index i) { return state(b, h, i, j) * key(b, h, i); });
    const Tensor next = generic(shape, [&](Index b, Index h, Index i, Index j) {
      const Scalar value = v(b, h, t, j);
      return state(b, h, i, j) +
             key(b, h, i) *
                 (rule.ends_with("delta") ? rate(b, t, h) * (value - recalled(b, h, j)) : value);
    });
    const Tensor output = reduce(Combiner::add, {batch, output_heads, shape[3]}, {width},
                                 [&](Index b, Index h, Index j, Index i) {
                                   return q(b, h / (output_heads / query_heads), t, i) *
                                          next(b, h / (output_heads / heads), i, j);
                                 });
    return node.wants(2) ? Tensors{next, output * scale, next} : Tensors{next, output * scale};
  };
  const Tensors results = for_loop(
      steps, {node.has(3) ? broadcast_to(node[3], shape) : fill(shape, 0, q.type())}, step);
  const Type state_type = node.value(node.has(3) ? 3 : 0).type;
  Values values{merge_heads(transpose(results[1], {1, 2, 0, 3})), {results[0], state_type}};
  if (node.wants(2)) values.emplace_back(transpose(results[2], {1, 0, 2, 3, 4}), state_type);
  return values;
}

}  // namespace kiln::onnx
