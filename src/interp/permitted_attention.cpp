// The result is a weighted mean. Moving a weight by d moves the mean by d * (value - mean), over
// the sum of the weights, and so the doubts of the scores count only as far as the values differ.
#include "interp/permitted_attention.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace kiln::interp {
namespace {

using namespace ir;

struct WeightedValue {
  long double least_weight;
  long double most_weight;
  long double value;
  long double doubt;  // of the value
};

// What rounding a weight of at most 1 to the values' own type may do to it.
struct WeightRounding {
  double relative = 0;
  double absolute = 0;
};

WeightRounding weight_rounding(Val value) {
  const DType type = (value->is(Opcode::fcast) ? value->def->operands[0] : value)->element();
  if (type == f32 || type == f64) return {limits_of(type).rounding, limits_of(type).least_normal};
  return {type == f16 ? 0x1p-11 : 0x1p-8, type == bf16 ? 0x1p-126 : 0x1p-25};
}

Permitted weighted_mean(const Op& op, std::span<const Permitted> scores,
                        std::span<const Permitted> values, const Permitted& if_empty) {
  const DType type = op.result()->element();
  const FloatLimits& limits = limits_of(type);
  double highest = -INFINITY;
  long double magnitudes = 0;
  for (std::size_t key = 0; key < scores.size(); ++key) {
    if (scores[key].may_be_nan || scores[key].high == INFINITY || !values[key].is_finite())
      return Permitted::anything(type);
    highest = std::max(highest, scores[key].high);
    magnitudes += std::max(-values[key].low, values[key].high);
  }
  if (highest == -INFINITY) return if_empty;
  if (magnitudes > limits.largest / 2) return Permitted::anything(type);

  // Each key may rescale all before it, with an `exp` and a product.
  const long double step = type == f64 ? 1e-12 : 12 * limits.rounding;
  const long double drift = step * (std::ssize(scores) + 2);
  std::vector<WeightedValue> terms;
  long double least_sum = 0;
  long double most_sum = 0;
  long double total = 0;
  for (std::size_t key = 0; key < scores.size(); ++key) {
    const auto weight = [&](long double score, int sign) {
      return std::exp((score - highest) * (1 - sign * 4.0L * limits.rounding) + sign * drift);
    };
    const long double low = values[key].low;
    const long double doubt = (values[key].high - low) / 2;
    const WeightedValue& term = terms.emplace_back(WeightedValue{
        weight(scores[key].low, -1), weight(scores[key].high, 1), low + doubt, doubt});
    least_sum += term.least_weight;
    most_sum += term.most_weight;
    total += term.most_weight * term.value;
  }
  if (least_sum < 0.25) return Permitted::anything(type);

  const long double mean = total / most_sum;
  const WeightRounding rounding = weight_rounding(op.body().yields[1]);
  long double moved = 0;
  for (const WeightedValue& term : terms) {
    const long double rounded = (std::fabs(term.value) + term.doubt) * (drift + rounding.relative);
    moved += (term.most_weight - term.least_weight) * std::fabs(term.value - mean) +
             term.most_weight * (term.doubt + rounded);
  }
  const long double error = moved / least_sum + std::fabs(mean) * rounding.relative +
                            magnitudes * std::max(rounding.absolute, 2 * limits.least_normal) +
                            std::ssize(terms) * static_cast<long double>(limits.least_normal);
  return Permitted::between(type, static_cast<double>(mean - error),
                            static_cast<double>(mean + error));
}

}  // namespace

Permitted permitted_attention(const Op& op, std::span<const Permitted> scores,
                              std::span<const Permitted> values, const Permitted& if_empty) {
  const auto is_removed = [&](std::size_t key) {
    return scores[key].is_single && scores[key].high == -INFINITY;
  };
  // One that gives NaN for an empty row may stand for a softmax that was spelled out, where a
  // weight of 0 does not hide a NaN.
  std::vector<Permitted> seen(values.begin(), values.end());
  const bool hides_values = !if_empty.is_nan() &&
                            !std::ranges::all_of(values, &Permitted::is_finite) &&
                            may_have_mask(op);
  for (std::size_t key = 0; hides_values && key < scores.size(); ++key) {
    if (is_removed(key)) seen[key] = Permitted::just({seen[key].type, 0});
  }
  Permitted result = weighted_mean(op, scores, seen, if_empty);
  for (std::size_t key = 0; key < scores.size(); ++key) {
    if (is_removed(key)) continue;
    result.inherit(scores[key]);
    result.inherit(values[key]);
  }
  return result;
}

}  // namespace kiln::interp
