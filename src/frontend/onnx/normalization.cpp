// Normalizations, with ONNX Runtime's fused ones.
#include "onnx/operators.h"

namespace kiln::onnx {
namespace {

// The result, the mean and the inverse deviation.
Values layer_norm_of(const Tensor& x, int axis, const Tensor& scale,
                     const std::optional<Tensor>& bias, bool centers, double epsilon) {
  const Axes axes = axes_from(axis, x.rank());
  const Tensor average = mean(x, axes, true);
  const Tensor centered = centers ? x - average : x;
  const Tensor inverse = rsqrt(mean(centered * centered, axes, true) + epsilon);
  Tensor y = centered * inverse * broadcast_to(cast(scale, x.type()), x.shape());
  if (bias) y += broadcast_to(cast(*bias, x.type()), x.shape());
  return {y, {average, Type::float32}, {inverse, Type::float32}};
}

}  // namespace

Values import_layer_norm(const Node& node) {
  const bool centers = node.op == "LayerNormalization";
  Values results = layer_norm_of(node[0], node.axis(-1, node[0].rank()), node[1], node.optional(2),
                                 centers, node.real("epsilon", 1e-5F));
  results[0].type = node.value(centers ? 0 : 1).type;
  if (!centers) results.erase(results.begin() + 1);
  for (std::size_t k = 1; k < results.size(); ++k)
    results[k].type = node.type("stash_type", Type::float32);
  return results;
}

Values import_skip_layer_norm(const Node& node) {
  const bool centers = node.op == "SkipLayerNormalization";
  Tensor x = node[0] + node[1];
  if (const auto bias = node.optional(centers ? 4 : 3)) x += *bias;
  Values results = layer_norm_of(x, resolve_axis(-1, x.rank()), node[2],
                                 centers ? node.optional(3) : std::nullopt, centers,
                                 node.real("epsilon", 1e-12F));
  results.emplace_back(x);
  return results;
}

Values import_batch_norm(const Node& node) {
  const double epsilon = node.real("epsilon", 1e-5F);
  const bool is_training = node.version < 14 ? node.wants(1) : node.flag("training_mode");
  // Without `spatial`, each element of an image has statistics of its own.
  const bool merges = !node.flag("spatial", true) || node[0].rank() == 1;
  const Tensor x = merges ? as_matrix(node[0], resolve_axis(0, node[0].rank()) + 1) : node[0];
  const ops::Moments given{flattened(node[3]), flattened(node[4])};
  ops::Moments used = given;
  if (is_training) {
    Axes axes = axes_from(2, x.rank());
    axes.push_back(0);
    used = ops::moments(x, axes);
    used = {flattened(used.mean), flattened(used.variance)};
  }
  const Tensor y = ops::batch_norm(x, used, flattened(node[1]), flattened(node[2]), epsilon);
  Values results{merges ? reshape(y, node[0].shape()) : y};
  if (!is_training) return results;
  const double momentum = node.real("momentum", 0.9F);
  const auto running = [&](int input, const Tensor& old, const Tensor& now) {
    const Tensor next = old * momentum + cast(now, old.type()) * (1 - momentum);
    results.emplace_back(reshape(next, node[input].shape()), node.value(input).type);
  };
  running(3, given.mean, used.mean);
  running(4, given.variance, used.variance);
  return results;
}

Values import_group_norm(const Node& node) {
  const Tensor& x = node[0];
  const bool is_instance = node.op == "InstanceNormalization";
  const Index groups = is_instance ? x.size(1) : node.integer("num_groups");
  // Before opset 21, a group has one scale and one bias.
  const auto per_channel = [&](int input) {
    if (is_instance || node.version >= 21) return node[input];
    const Tensor each = ops::along(broadcast_to(node[input], {groups}), 0, 2);
    return flattened(broadcast_to(each, {groups, x.size(1) / groups}));
  };
  return {ops::group_norm(x, groups, per_channel(1), per_channel(2), node.real("epsilon", 1e-5F))};
}

Values import_mean_variance_norm(const Node& node) {
  Axes axes = node.axes(1).value_or(Axes{0, 2, 3});
  if (axes.empty()) axes = axes_from(0, node[0].rank());
  const auto [average, variance] = ops::moments(node[0], axes);
  return {(node[0] - average) / (sqrt(variance) + node.real("epsilon", 1e-9F))};
}

Values import_lp_norm(const Node& node) {
  const Tensor& x = node[0];
  const int power = node.integer("p", 2);
  if (power != 1 && power != 2) fail("'p' must be 1 or 2");
  const Axes axes{node.axis(-1, x.rank())};
  const Tensor norm = power == 1 ? sum(abs(x), axes, true) : sqrt(sum(x * x, axes, true));
  return {select(norm == 0, 0, x / norm)};
}

Values import_lrn(const Node& node) {
  const Tensor& x = node[0];
  const int size = node.integer("size");
  if (size < 1 || x.rank() < 2) fail("it needs channels, and a positive 'size'");
  const Tensor squares = reduce(Combiner::add, x.shape(), {size}, [&](Indices loops) {
    const Shape place =
        ops::replaced(loops.first(x.rank()), 1, loops[1] + loops.back() - (size - 1) / 2);
    return x(place) * x(place);
  });
  const Tensor base = node.real("bias", 1) + node.real("alpha", 1e-4F) / size * squares;
  return {x / pow(base, node.real("beta", 0.75))};
}

}  // namespace kiln::onnx
