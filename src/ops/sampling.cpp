#include <cmath>

#include "kiln/control.h"
#include "kiln/serving.h"
#include "ops/common.h"

namespace kiln::ops {

Tensor sample(const Tensor& logits, const Index& top_k, const Tensor& uniform,
              const Sampling& sampling, Caller at) {
  const Call call("sample", at);
  expect_rank(logits, 2, "logits");
  expect_floats(logits, "logits");
  require(top_k >= 1, "top_k must be at least 1");
  require(logits.size(1) >= 1, "there must be a token to draw");
  const auto of_rows = [&](const Operand& value) {
    return unsqueeze(fill({logits.size(0)}, value, f32), {1});
  };
  const auto [best, tokens] = kiln::top_k(logits, minimum(top_k, logits.size(1)), 1);
  const Tensor behind = cast(best, f32) - cast(slice(best, 1, 0, 1), f32);
  const Tensor temperature = of_rows(sampling.temperature);
  const Tensor weights = select(temperature > 0, exp(behind / temperature), 0);

  // The likeliest is always kept, and is what a row draws whose weights are 0 or NaN.
  const Tensor so_far = cumsum(weights, 1);
  const Tensor is_kept = so_far - weights < of_rows(sampling.top_p) * max(so_far, {1}, true);
  const Tensor kept = max(select(is_kept, so_far, 0), {1}, true);
  const Tensor is_passed = so_far <= of_rows(cast(uniform, f32)) * kept && so_far < kept;
  return squeeze(take_along_axis_or(tokens, sum(cast(is_passed, i64), {1}, true), 1, 0), {1});
}

}  // namespace kiln::ops
