"""Softmax, and the normalizations of rows, groups and batches."""

import math

import kiln
from kiln import Tensor
from kiln.torch.dtypes import Value, as_operand, typed, widen
from kiln.torch.layout import example_of
from kiln.torch.lowering import Site, as_tensor, lowers
from kiln.torch.operators.axes import along, aten, count_of, flattened, with_an_axis
from kiln.torch.operators.reductions import moments, reduce_axes

lowers(aten._softmax)(lambda at, x, axis: kiln.softmax(*with_an_axis(widen(x), axis)))
lowers(aten._log_softmax)(lambda at, x, axis: kiln.log_softmax(*with_an_axis(widen(x), axis)))


@lowers(aten._safe_softmax)
def _safe_softmax(at: Site, x: Tensor, axis: int) -> Value:
    x, axis = with_an_axis(as_operand(x, at.dtype), axis)
    is_masked = reduce_axes("maximum", x, axis, keep=True) == -math.inf
    return kiln.select(is_masked, 0, kiln.softmax(x, axis))


def _mean_and_variance(x: Tensor, axes: list[int]) -> tuple[Tensor, Tensor]:
    mean, squares = moments(x, axes)
    return mean, squares / kiln.cast(count_of(map(x.size, axes)), x.type)


def _inverse_deviation(variance: Tensor, epsilon: Value) -> Tensor:
    return kiln.rsqrt(variance + kiln.cast(typed(epsilon), variance.type))


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, axis: int | None) -> Tensor:
    def spread(parameter: Tensor) -> Tensor:
        return kiln.cast(parameter if axis is None else along(parameter, axis, x.rank), x.type)

    x = x if weight is None else x * spread(weight)
    return x if bias is None else x + spread(bias)


@lowers(aten.native_layer_norm)
def _layer_norm(
    at: Site, x: Tensor, row: list[Value], weight: Tensor | None, bias: Tensor | None, eps: Value
) -> list[Tensor]:
    x = widen(x)
    mean, variance = _mean_and_variance(x, list(range(x.rank - len(row), x.rank)))
    if count_of(row).as_constant() == 0:
        mean = kiln.fill(mean.shape, 0, x.type)
    scale = _inverse_deviation(variance, eps)
    return [_affine((x - mean) * scale, weight, bias, None), mean, scale]


@lowers(aten.native_group_norm)
def _group_norm(
    at: Site, x: Tensor, weight: Tensor | None, bias: Tensor | None, *sizes_and_eps: Value
) -> list[Tensor]:
    *_, groups, eps = sizes_and_eps
    images, channels, *rest = x.shape
    grouped = kiln.reshape(widen(x), [images, groups, channels // groups, *rest])
    mean, variance = _mean_and_variance(grouped, list(range(2, grouped.rank)))
    scale = _inverse_deviation(variance, eps)
    y = _affine(kiln.reshape((grouped - mean) * scale, x.shape), weight, bias, 1)
    return [y, *(kiln.reshape(each, [images, groups]) for each in (mean, scale))]


@lowers(aten._native_batch_norm_legit_functional)
def _batch_norm(
    at: Site, x: Tensor, weight: Tensor | None, bias: Tensor | None, *state: Value
) -> list[Value]:
    """Gives the result, the batch's mean and inverse deviation, and the new running moments."""
    old_mean, old_variance, is_training, momentum, eps = state
    x = widen(x)
    if is_training:
        axes = [0, *range(2, x.rank)]
        mean, variance = map(flattened, _mean_and_variance(x, axes))
    else:
        mean, variance = (kiln.cast(as_tensor(each), x.type) for each in (old_mean, old_variance))
    scale = _inverse_deviation(variance, eps)
    factor = _affine(scale, weight, None, 0)
    y = _affine(x - along(mean, 1, x.rank), factor, bias, 1)
    # Outside training the CPU saves nothing, and a GPU the running moments.
    is_saved = at.lowering.sizes.shape(example_of(at.node)[1])[0].as_constant() != 0
    saved = [mean, scale] if is_saved else [kiln.fill([0], 0, x.type)] * 2
    if not is_training or old_mean is None:
        return [y, *saved, old_mean, old_variance]
    count = kiln.cast(count_of(map(x.size, axes)), x.type)
    share = kiln.cast(typed(momentum), x.type)
    moved = [
        share * new + (1 - share) * kiln.cast(old, x.type)
        for old, new in ((old_mean, mean), (old_variance, variance * (count / (count - 1))))
    ]
    return [y, *saved, *moved]


@lowers(aten._native_batch_norm_legit_no_training)
def _batch_norm_by_running_moments(at: Site, *arguments: Value) -> list[Value]:
    return _batch_norm(at, *arguments[:5], False, *arguments[5:])[:3]


@lowers(aten._native_batch_norm_legit.no_stats)
def _batch_norm_by_own_moments(at: Site, *arguments: Value) -> list[Value]:
    return _batch_norm(at, *arguments[:3], None, None, *arguments[3:])[:3]
