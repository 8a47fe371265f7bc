// Attention in its many spellings, and rotary embeddings.
#include <fmt/core.h>

#include <cmath>

#include "onnx/operators.h"

namespace kiln::onnx {
namespace {

// Changes a score at [batch, head, query, key].
using Change = std::function<Scalar(const Scalar& score, Indices at)>;

Change then(const Change& first, const Change& second) {
  return [=](const Scalar& score, Indices at) { return second(first(score, at), at); };
}

Change keeping(const std::function<Scalar(Indices)>& condition) {
  return [=](const Scalar& score, Indices at) { return select(condition(at), score, -INFINITY); };
}

Change adding(const Tensor& bias) {
  return [=](const Scalar& score, Indices at) { return score + cast(bias(at), score.type()); };
}

Change soft_cap(const Node& node) {
  return [cap = node.real("softcap", 0)](const Scalar& score, Indices) {
    return cap > 0 ? cap * tanh(score / cap) : score;
  };
}

// Queries, keys and values of [batch, heads, sequence, width].
struct Heads {
  Heads(const Node& node, Tensor queries, Tensor keys, Tensor values)
      : q(std::move(queries)), k(std::move(keys)), v(std::move(values)) {
    for (const Tensor& x : {q, k, v}) ops::expect_rank(x, 4, "queries, keys and values");
    // ONNX Runtime's own operators take 0 for the default.
    const bool is_given = node.has("scale") && (node.version > 1 || node.real("scale", 0) != 0);
    scale = is_given ? cast(node.real("scale", 0), f64) : 1 / sqrt(cast(q.size(3), f64));
  }

  Shape score_shape() const { return {q.size(0), q.size(1), q.size(2), k.size(2)}; }

  Tensor attend(const Change& change) const { return attention(q, k, v, {scale, change}); }

  // The keys or the values, with a head for each of the queries'.
  Tensor repeated(const Tensor& x) const {
    require(x.size(1) >= 1, "the keys and the values need a head");
    require(q.size(1) % x.size(1) == 0, "the keys' heads must divide those of the queries");
    return generic(ops::replaced(x.shape(), 1, q.size(1)), [&](Indices at) {
      return x(ops::replaced(at, 1, at[1] / maximum(q.size(1) / x.size(1), 1)));
    });
  }

  Tensor scores() const {
    return einsum("bhqd,bhkd->bhqk", {q, repeated(k)}) * cast(scale, q.type());
  }

  Tensor q;
  Tensor k;
  Tensor v;
  Scalar scale;
};

Tensor changed(const Tensor& scores, const Change& change) {
  return generic(scores.shape(), [&](Indices at) { return change(scores(at), at); });
}

// A row with no key left is zero.
Tensor probabilities(const Tensor& scores) {
  return select(max(scores, {3}, true) == -INFINITY, 0, softmax(scores));
}

Tensor with_past(const Node& node, int input, const Tensor& x) {
  return node.has(input) ? ops::concat({node[input], x}, 2) : x;
}

// The angles of each token, from a table with a row for each position: [batch, 1, sequence, pairs].
Tensor angles_at(const Tensor& table, const Tensor& positions) {
  ops::expect_rank(table, 2, "table of angles");
  ops::expect_rank(positions, 2, "positions");
  return ops::unsqueeze(gather(table, positions, 0), {1});
}

}  // namespace

Tensor split_heads(const Tensor& x, const Index& heads) {
  ops::expect_rank(x, 3, "input");
  require(heads >= 1, "there must be a head");
  return transpose(reshape(x, {x.size(0), x.size(1), heads, x.size(2) / heads}), {0, 2, 1, 3});
}

Tensor merge_heads(const Tensor& x) {
  return reshape(transpose(x, {0, 2, 1, 3}), {x.size(0), x.size(2), x.size(1) * x.size(3)});
}

Values import_attention(const Node& node) {
  const bool is_merged = node[0].rank() == 3;
  const auto input = [&](int k, std::string_view heads) {
    return is_merged ? split_heads(node[k], node.integer(heads)) : node[k];
  };
  const Heads heads(node, input(0, "q_num_heads"), with_past(node, 4, input(1, "kv_num_heads")),
                    with_past(node, 5, input(2, "kv_num_heads")));
  const Shape shape = heads.score_shape();
  Change change = soft_cap(node);
  if (node.has(3)) {
    // A mask that is too short removes the other keys.
    const Tensor& given = node[3];
    const Shape none(given.rank(), 0);
    const bool is_short = given.rank() > 0 && given.size(-1).as_constant() != 1 &&
                          !ops::is_same(given.size(-1), shape[3]);
    if (is_short) require(given.size(-1) <= shape[3], "the mask must not be longer than the keys");
    if (is_short && !given.size(-1).as_constant())
      require(minimum(shape[3], 2) <= given.size(-1),
              "a mask must be static to be broadcast along the keys");
    const Tensor mask = broadcast_to(
        !is_short ? given
                  : ops::pad(given, none,
                             ops::replaced(none, given.rank() - 1, shape[3] - given.size(-1)),
                             given.type() == i1 ? Operand(false) : Operand(-INFINITY)),
        shape);
    change = then(change,
                  mask.type() == i1 ? keeping([=](Indices at) { return mask(at); }) : adding(mask));
  }
  const Tensor lengths = node.has(6) ? broadcast_to(node[6], {shape[0]}) : Tensor();
  const int left = node.integer("left_window_size", -1);
  const int right = node.flag("is_causal") ? 0 : node.integer("right_window_size", -1);
  change = then(change, keeping([&](Indices at) {
                  Scalar position = at[2] + (node.has(4) ? node[4].size(2) : 0);
                  if (node.has(6) && !node.has(4)) position = lengths(at[0]) - shape[2] + at[2];
                  Scalar is_seen = node.has(6) ? at[3] < lengths(at[0]) : cast(true, i1);
                  if (right >= 0) is_seen = is_seen && at[3] <= position + right;
                  return left >= 0 ? is_seen && at[3] >= position - left : is_seen;
                }));

  const Tensor y = heads.attend(change);
  Values results{is_merged ? merge_heads(y) : y, heads.k, {heads.v, node.value(2).type}};
  if (!node.wants(3)) return results;
  const int stage = node.integer("qk_matmul_output_mode", 0);
  const Tensor scores =
      stage == 0 ? heads.scores() : changed(heads.scores(), stage == 1 ? soft_cap(node) : change);
  results.emplace_back(stage == 3 ? probabilities(scores) : scores);
  return results;
}

Values import_flex_attention(const Node& node) {
  const Heads heads(node, node[0], node[1], node[2]);
  const Type precision = node.type("softmax_precision", type_for(heads.q.type()));
  const auto modified = [&](std::string_view graph, const Tensor& x) {
    if (!node.has(graph)) return x;
    Value argument(cast(x, dtype_of(precision)), precision);
    argument.origin = Origin::unknown(argument.tensor);
    const Values results = node.run(graph, {argument});
    if (results.size() != 1) fail(fmt::format("'{}' must have one output", graph));
    return broadcast_to(cast(results[0].tensor, x.type()), x.shape());
  };
  const Tensor weights = modified("prob_mod", softmax(modified("score_mod", heads.scores())));
  return {matmul(weights, heads.repeated(heads.v))};
}

Values import_multi_head_attention(const Node& node) {
  const int count = node.integer("num_heads");
  // All three may be packed in the first input, or the keys and the values in the second.
  Tensor parts[3];
  Index bias_start = 0;
  for (int k = 0; k < 3; ++k) {
    const int packed = node[0].rank() == 5 ? 0 : k > 0 && node[1].rank() == 5 ? 1 : -1;
    Tensor x = node[packed < 0 ? k : packed];
    if (packed >= 0)
      x = transpose(ops::squeeze(slice(x, 3, k - packed, k - packed + 1), {3}), {0, 2, 1, 3});
    const bool takes_bias = node.has(3) && (x.rank() == 3 || packed >= 0);
    if (x.rank() == 3) x = split_heads(x, count);
    const Index width = x.size(1) * x.size(3);
    if (takes_bias)
      x += reshape(slice(node[3], 0, bias_start, bias_start + width), {count, 1, x.size(3)});
    bias_start += width;
    parts[k] = x;
  }
  const Heads heads(node, parts[0], with_past(node, 6, parts[1]), with_past(node, 7, parts[2]));
  const Shape shape = heads.score_shape();
  Change change = node.has(5) ? adding(broadcast_to(node[5], shape)) : soft_cap(node);
  if (node.has(4)) {
    // It holds the length of each sequence, or a flag for each key, or for each query and key.
    const Tensor& given = node[4];
    const Tensor is_kept =
        given.rank() == 1
            ? iota(shape[3], given.type()) < ops::along(broadcast_to(given, {shape[0]}), 0, 4)
            : ops::unsqueeze(given > 0, given.rank() == 2 ? Axes{1, 2} : Axes{1});
    const Scalar penalty = cast(node.real("mask_filter_value", -10000), f32);
    change = then(change, adding(broadcast_to(select(is_kept, 0, penalty), shape)));
  }
  const Index past = shape[3] - parts[1].size(2);
  if (node.flag("unidirectional"))
    change = then(change, keeping([&](Indices at) { return at[3] <= at[2] + past; }));
  return {merge_heads(heads.attend(change)), heads.k, heads.v};
}

Values import_group_query_attention(const Node& node) {
  if (node.integer("smooth_softmax", 0) == 1 || node.flag("qk_output"))
    fail("a smooth softmax and the output of scores are not supported");
  const std::int64_t counts[] = {node.integer("num_heads"), node.integer("kv_num_heads"),
                                 node.integer("kv_num_heads")};
  Tensor parts[3];
  for (int k = 0, first = 0; k < 3; first += counts[k++]) {
    parts[k] = node.has(1) ? split_heads(node[k], counts[k])
                           : slice(split_heads(node[0], counts[0] + 2 * counts[1]), 1, first,
                                   first + counts[k]);
  }
  const Index batch = parts[0].size(0);
  const Index fresh = parts[0].size(2);
  const Index total = node.size(6);
  const Tensor lengths = cast(reshape(node[5], {batch}), i64) + 1;
  // A first prompt is padded at its end, and starts at 0 whatever its length.
  const Tensor starts = select(total == fresh, 0, lengths - fresh);

  if (node.flag("do_rotary")) {
    Tensor positions = ops::along(starts, 0, 2) + iota(fresh);
    // A first prompt counts on from the first of the given positions.
    if (node.has(9))
      positions = select(total == fresh, node.ranked(9, 2)(0, 0) + positions, node[9]);
    for (const int k : {0, 1}) {
      parts[k] =
          ops::rotary_embedding(parts[k], angles_at(node[7], positions),
                                angles_at(node[8], positions), node.flag("rotary_interleaved"));
    }
  }
  for (const int k : {1, 2}) {
    const Tensor added = parts[k];
    const Index room = maximum(total, node.has(k + 2) ? node.ranked(k + 2, 4).size(2) : 0);
    const Shape shape = ops::replaced(added.shape(), 2, room);
    const Tensor past =
        node.has(k + 2) ? broadcast_to(node[k + 2], ops::replaced(shape, 2, node[k + 2].size(2)))
                        : Tensor();
    parts[k] = generic(shape, [&](Index b, Index h, Index t, Index d) {
      const Scalar recent = added.at_or({b, h, t - starts(b), d}, 0);
      return node.has(k + 2) ? select(t < starts(b), past.at_or({b, h, t, d}, 0), recent) : recent;
    });
  }
  const Heads heads(node, parts[0], parts[1], parts[2]);
  Change change = soft_cap(node);
  if (node.has(10)) {
    const Tensor& bias = node.ranked(10, 4);
    const Shape shape = heads.score_shape();
    change = then(change,
                  adding(broadcast_to(
                      ops::pad(bias, Shape(4, 0), {0, 0, 0, shape[3] - bias.size(3)}, 0), shape)));
  }
  const int window = node.integer("local_window_size", -1);
  change = then(change, keeping([&](Indices at) {
                  const Scalar position = starts(at[0]) + at[2];
                  const Scalar is_seen = at[3] <= position && at[3] < lengths(at[0]);
                  return window >= 0 ? is_seen && at[3] > position - window : is_seen;
                }));
  return {merge_heads(heads.attend(change)), heads.k, heads.v};
}

Values import_rotary_embedding(const Node& node) {
  // ONNX Runtime's has the positions second, and may give only the first of them.
  const bool is_standard = node.version > 1;
  if (node.flag("is_packed_batching") || node.real("scale", 1) != 1)
    fail("packed batches and a scale are not supported");
  const int table = is_standard ? 1 : 2;
  const int width = node.integer("rotary_embedding_dim", 0);
  const bool is_merged = node[0].rank() == 3;
  Index count = node.integer("num_heads", 0);
  if (is_merged && !is_standard && count.as_constant() == 0)
    count = node[0].size(2) / (2 * node[table].size(-1));
  const Tensor x = is_merged ? split_heads(node[0], count) : node.ranked(0, 4);
  std::optional<Tensor> positions = node.optional(is_standard ? 3 : 1);
  if (!is_standard && node[1].rank() < 2)
    positions = ops::along(iota(x.size(2)) + node.scalar(1), 1, 2);
  const auto angles = [&](int input) {
    const Tensor all =
        positions ? angles_at(node[input], *positions) : ops::unsqueeze(node.ranked(input, 3), {1});
    return slice(all, 3, 0, (width > 0 ? width : x.size(3)) / 2);
  };
  const Tensor y =
      ops::rotary_embedding(x, angles(table), angles(table + 1), node.flag("interleaved"));
  return {is_merged ? merge_heads(y) : y};
}

}  // namespace kiln::onnx
