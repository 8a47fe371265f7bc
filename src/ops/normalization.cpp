// Normalizations of images, and rotary embeddings.
#include <fmt/core.h>

#include "ops/common.h"

namespace kiln::ops {
namespace {

Tensor per_channel(const Tensor& vector, const Tensor& x, std::string_view name) {
  expect_rank(vector, 1, name);
  require(vector.size(0) == x.size(1), fmt::format("the {} needs an entry for each channel", name));
  return along(cast(vector, wide_type(x.type())), 1, x.rank());
}

}  // namespace

Moments moments(const Tensor& x, const Axes& axes, Caller at) {
  const Call call("moments", at);
  const Tensor wide = widen(x);
  const Tensor average = mean(wide, axes, true);
  const Tensor centered = wide - average;
  return {average, mean(centered * centered, axes, true)};
}

Tensor batch_norm(const Tensor& x, const Moments& running, const Tensor& weight, const Tensor& bias,
                  double epsilon, Caller at) {
  const Call call("batch_norm", at);
  expect_floats(x, "input");
  const Tensor scale = per_channel(weight, x, "weight") /
                       sqrt(per_channel(running.variance, x, "variance") + epsilon);
  return cast(
      (widen(x) - per_channel(running.mean, x, "mean")) * scale + per_channel(bias, x, "bias"),
      x.type());
}

Tensor group_norm(const Tensor& x, const Index& groups, const Tensor& weight, const Tensor& bias,
                  double epsilon, Caller at) {
  const Call call("group_norm", at);
  expect_floats(x, "input");
  const Tensor scale = per_channel(weight, x, "weight");
  require(groups >= 1, "there must be at least one group");
  require(x.size(1) % groups == 0, "the groups must divide the channels");
  const Index members = x.size(1) / groups;
  const Shape shape = x.shape();
  const Tensor grouped = generic(
      joined(Shape{x.size(0), groups, members}, Indices(shape).subspan(2)), [&](Indices loops) {
        const Shape image{loops[0], loops[1] * members + loops[2]};
        return cast(x(joined(image, loops.subspan(3))), scale.type());
      });
  const auto [average, variance] = moments(grouped, axes_from(2, grouped.rank()));
  const Tensor normal = reshape((grouped - average) * rsqrt(variance + epsilon), shape);
  return cast(normal * scale + per_channel(bias, x, "bias"), x.type());
}

Tensor rotary_embedding(const Tensor& x, const Tensor& cos, const Tensor& sin, bool interleaved,
                        Caller at) {
  const Call call("rotary_embedding", at);
  expect_floats(x, "input");
  const int last = resolve_axis(-1, x.rank());
  const Index pairs = cos.size(-1);
  require(2 * pairs <= x.size(last), "there must be two elements for each angle");
  const Tensor wide = widen(x);
  const auto member = [&](int k) {
    return interleaved ? slice(wide, last, minimum(k, pairs), 2 * pairs, 2)
                       : slice(wide, last, k * pairs, (k + 1) * pairs);
  };
  const Shape shape = replaced(x.shape(), last, pairs);
  const Tensor cosines = broadcast_to(cast(cos, wide.type()), shape);
  const Tensor sines = broadcast_to(cast(sin, wide.type()), shape);
  const Tensor first = member(0) * cosines - member(1) * sines;
  const Tensor second = member(1) * cosines + member(0) * sines;
  const Tensor turned = !interleaved
                            ? concat({first, second}, last)
                            : generic(replaced(shape, last, 2 * pairs), [&](Indices loops) {
                                const Shape pair = replaced(loops, last, loops[last] / 2);
                                return select(loops[last] % 2 == 0, first(pair), second(pair));
                              });
  return cast(concat({turned, slice(wide, last, 2 * pairs, x.size(last))}, last), x.type());
}

}  // namespace kiln::ops
