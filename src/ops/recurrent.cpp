// Recurrent layers. The products with the inputs are one large one, and only those with the hidden
// state are in the loop.
#include <fmt/core.h>

#include "kiln/control.h"
#include "ops/common.h"

namespace kiln::ops {
namespace {

class Layer {
 public:
  // The next state, from the state and one step's products with the input: [batch, gates * hidden].
  using Cell = std::function<Tensors(const Tensors& state, const Tensor& inputs)>;

  Layer(const Tensor& x, const Recurrence& layer, int gates) : x_(x), layer_(layer) {
    expect_floats(x, "input");
    expect_rank(x, 3, "input");
    expect_rank(layer.input_weight, 2, "input's weight");
    expect_rank(layer.hidden_weight, 2, "hidden weight");
    shape = {x.size(1), layer.hidden_weight.size(1)};
    for (const Tensor& weight : {layer.input_weight, layer.hidden_weight})
      require(weight.size(0) == shape[1] * gates, fmt::format("the weights need {} gates", gates));
  }

  Tensor first_state(const std::optional<Tensor>& given) const {
    const DType type = wide_type(x_.type());
    return given ? broadcast_to(cast(*given, type), shape) : fill(shape, 0, type);
  }

  // The products of the hidden state with the weights of `count` gates.
  Tensor recurrent(const Tensor& hidden, int first, int count) const {
    const auto gates = [&](const Tensor& all) {
      return slice(widen(all), 0, shape[1] * first, shape[1] * (first + count));
    };
    if (!layer_.hidden_bias) return linear(hidden, gates(layer_.hidden_weight));
    return linear(hidden, gates(layer_.hidden_weight), gates(*layer_.hidden_bias));
  }

  Tensor block(const Tensor& all, int gate) const {
    return slice(all, -1, shape[1] * gate, shape[1] * (gate + 1));
  }

  Tensor gate(const Tensor& x) const { return layer_.gate ? activate(layer_.gate, x) : sigmoid(x); }
  Tensor candidate(const Tensor& x) const { return activate(layer_.candidate, x); }

  static Tensor activate(const Activation& activation, const Tensor& x) {
    if (!activation) return tanh(x);
    return generic(x.shape(), [&](Indices loops) {
      return Call::current().call_back([&] { return activation(x(loops)); });
    });
  }

  Recurred run(const Tensors& initial, const Cell& cell) const {
    const Tensor weight = widen(layer_.input_weight);
    const Tensor inputs = layer_.input_bias ? linear(widen(x_), weight, widen(*layer_.input_bias))
                                            : linear(widen(x_), weight);
    const Index steps = x_.size(0);
    std::optional<Tensor> lengths;
    if (layer_.lengths) lengths = along(cast(*layer_.lengths, i64), 0, 2);
    // Backwards, a short sequence keeps its first state until its last step comes.
    const Tensors results = for_loop(steps, initial, [&](const Index& k, const Tensors& state) {
      const Index step = layer_.reverse ? steps - 1 - k : k;
      Tensors next = cell(state, generic({shape[0], inputs.size(2)},
                                         [&](Index i, Index j) { return inputs(step, i, j); }));
      Tensor output = next[0];
      if (lengths) {
        const Tensor is_inside = broadcast_to(*lengths > step, shape);
        for (std::size_t i = 0; i < next.size(); ++i)
          next[i] = select(is_inside, next[i], state[i]);
        output = select(is_inside, output, 0);
      }
      next.push_back(output);
      return next;
    });
    const Tensor outputs = layer_.reverse ? flip(results.back(), 0) : results.back();
    return {cast(outputs, x_.type()), cast(results[0], x_.type()),
            initial.size() > 1 ? cast(results[1], x_.type()) : Tensor()};
  }

  Shape shape;  // of a state

 private:
  const Tensor& x_;
  const Recurrence& layer_;
};

}  // namespace

Recurred rnn(const Tensor& x, const Recurrence& layer, Caller at) {
  const Call call("rnn", at);
  const Layer one(x, layer, 1);
  return one.run({one.first_state(layer.hidden)}, [&](const Tensors& state, const Tensor& inputs) {
    return Tensors{one.candidate(inputs + one.recurrent(state[0], 0, 1))};
  });
}

Recurred gru(const Tensor& x, const Recurrence& layer, bool resets_product, Caller at) {
  const Call call("gru", at);
  const Layer one(x, layer, 3);
  return one.run({one.first_state(layer.hidden)}, [&](const Tensors& state, const Tensor& inputs) {
    const Tensor& hidden = state[0];
    const Tensor products = one.recurrent(hidden, 0, resets_product ? 3 : 2);
    const Tensor update = one.gate(one.block(inputs, 0) + one.block(products, 0));
    const Tensor reset = one.gate(one.block(inputs, 1) + one.block(products, 1));
    const Tensor kept =
        resets_product ? reset * one.block(products, 2) : one.recurrent(reset * hidden, 2, 1);
    return Tensors{(1 - update) * one.candidate(one.block(inputs, 2) + kept) + update * hidden};
  });
}

Recurred lstm(const Tensor& x, const Recurrence& layer, const LstmOptions& options, Caller at) {
  const Call call("lstm", at);
  const Layer one(x, layer, 4);
  const Tensors initial{one.first_state(layer.hidden), one.first_state(options.cell)};
  return one.run(initial, [&](const Tensors& state, const Tensor& inputs) {
    const Tensor sums = inputs + one.recurrent(state[0], 0, 4);
    const auto gate = [&](int k, const Tensor& cell) {
      if (!options.peepholes) return one.gate(one.block(sums, k));
      return one.gate(one.block(sums, k) + one.block(widen(*options.peepholes), k) * cell);
    };
    const Tensor input = gate(0, state[1]);
    const Tensor forget = options.couples_gates ? 1 - input : gate(2, state[1]);
    const Tensor cell = forget * state[1] + input * one.candidate(one.block(sums, 3));
    return Tensors{gate(1, cell) * Layer::activate(options.output, cell), cell};
  });
}

}  // namespace kiln::ops
