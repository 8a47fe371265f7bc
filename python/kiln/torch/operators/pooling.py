"""Pooling over fixed and adaptive windows, and its gradients."""

from collections.abc import Callable
from typing import Any

import kiln
from kiln import Index, Tensor
from kiln.torch.dtypes import Value, lowest, widen
from kiln.torch.lowering import Site, lowers
from kiln.torch.operators.axes import Place, aten, count_of, counter_type, each_axis, ravel, static
from kiln.torch.operators.convolution import Window
from kiln.torch.operators.elementwise import is_nan


def _spatial_axes(at: Site) -> int:
    return 3 if "3d" in at.node.target.__name__ else 2


def _window(
    at: Site, taps: Place, strides: Place, padding: Place, dilations: Place = (1,)
) -> Window:
    return Window.of(static(each_axis(taps, _spatial_axes(at))), strides, padding, dilations)


def _pool(pool: Callable[..., Any], x: Tensor, window: Window, ceil_mode: bool) -> Any:
    """An image with no batch axis comes back with one, which the caller's shape drops."""
    x = x if x.rank == len(window.taps) + 2 else kiln.ops.unsqueeze(x, [0])
    steps = window.strides, window.dilations
    return pool(x, window.taps, *steps, window.padding, window.padding, ceil_mode)


@lowers(aten.max_pool2d_with_indices, aten.max_pool3d_with_indices)
def _max_pool(at: Site, x: Tensor, *options: Any) -> list[Value]:
    window, ceil_mode = _window(at, *options[:4]), options[4]
    x, count = widen(x), len(window.taps)
    best = kiln.reshape(_pool(kiln.ops.max_pool, x, window, ceil_mode), at.shape)

    def rank(*i: Index) -> Value:
        position = window.position(i[-2 * count : -count], i[-count:])
        is_inside = kiln.cast(True, kiln.i1)
        for k, size in zip(position, x.shape[-count:], strict=True):
            is_inside &= (k >= 0) & (k < size)
        own = _rank(x, (*i[: -2 * count], *position), count, best[i[:-count]])
        return kiln.select(is_inside, own, _last_rank(x, count))

    return [best, _place_of(kiln.reduce("minimum", at.shape, window.taps, rank))]


def _last_rank(x: Tensor, count: int) -> Value:
    area = count_of(x.shape[-count:])
    return kiln.cast(area, counter_type(area))


def _rank(x: Tensor, i: Place, count: int, best: Value) -> Value:
    """It is least for the element that PyTorch names: the last NaN, or else the first maximum."""
    value, last = x.at_or(i, 0), _last_rank(x, count)
    place = kiln.cast(ravel(i[-count:], x.shape[-count:]), last.type)
    return kiln.select(is_nan(value), ~place, kiln.select(value == best, place, last))


def _place_of(rank: Tensor) -> Value:
    return kiln.select(rank < 0, ~rank, rank)


def _add_at_places(at: Site, gradient: Tensor, x: Tensor, places: Tensor) -> Tensor:
    count, gradient = _spatial_axes(at), widen(gradient)
    flat = kiln.scatter(
        kiln.fill([*x.shape[:-count], count_of(x.shape[-count:])], 0, gradient.type),
        gradient.shape,
        lambda *i: (*i[:-count], places[i]),
        lambda old, *i: old + gradient[i],
        skip=True,
    )
    return kiln.reshape(flat, x.shape)


lowers(
    *(aten.max_pool2d_with_indices_backward, aten.max_pool3d_with_indices_backward),
    *(aten.adaptive_max_pool2d_backward, aten.adaptive_max_pool3d_backward),
)(lambda at, gradient, x, *rest: _add_at_places(at, gradient, x, rest[-1]))


def _divisor(window: Window, image: Place, place: Place, counts_padding: bool, given: Any) -> Value:
    if given is not None:
        return kiln.cast(given, kiln.i64)
    counts = []
    for size, i, (taps, stride, padding, _) in zip(image, place, window.axes(), strict=True):
        start, margin = i * stride - padding, padding if counts_padding else 0
        counts.append(kiln.minimum(start + taps, size + margin) - kiln.maximum(start, -margin))
    return count_of(counts)


@lowers(aten.avg_pool2d, aten.avg_pool3d)
def _average_pool(at: Site, x: Tensor, *options: Any) -> Tensor:
    window, (ceil_mode, *divisor) = _window(at, *options[:3]), options[3:]
    count, sums = len(window.taps), _pool(kiln.ops.sum_pool, widen(x), window, ceil_mode)

    def element(*i: Index) -> Value:
        by = kiln.cast(_divisor(window, x.shape[-count:], i[-count:], *divisor), sums.type)
        return sums[i] / by if sums.type.is_float else _truncated_quotient(sums[i], by)

    return kiln.generic(sums.shape, element)


def _truncated_quotient(a: Value, b: Value) -> Value:
    return kiln.select((a < 0) == (b < 0), abs(a) // abs(b), -(abs(a) // abs(b)))


@lowers(aten.avg_pool2d_backward, aten.avg_pool3d_backward)
def _average_pool_gradient(at: Site, gradient: Tensor, x: Tensor, *options: Any) -> Tensor:
    window, gradient = _window(at, *options[:3]), widen(gradient)
    count = len(window.taps)

    def share(*i: Index) -> Value:
        by = _divisor(window, x.shape[-count:], i[-count:], *options[4:])
        return gradient[i] / kiln.cast(by, gradient.type)

    shares = kiln.generic(gradient.shape, share)
    return window.spread(
        x.shape, shares.shape[-count:], lambda outer, place, _: shares.at_or((*outer, *place), 0)
    )


class _Adaptive:
    """Window i of an axis runs from floor(i * size / places) to ceil((i + 1) * size / places)."""

    def __init__(self, image: Place, places: Place) -> None:
        self.axes = list(zip(image, places, strict=True))
        self.taps = [
            size // count if (size % count).same_as(0) else kiln.minimum(size // count + 2, size)
            for size, count in self.axes
        ]

    def bounds(self, place: Place) -> list[tuple[Index, Index]]:
        return [
            (i * size // count, ((i + 1) * size + count - 1) // count)
            for i, (size, count) in zip(place, self.axes, strict=True)
        ]

    def area(self, place: Place, of: kiln.DType) -> Value:
        return kiln.cast(count_of(end - start for start, end in self.bounds(place)), of)

    def reduce(self, combiner: str, shape: Place, term: Callable[..., Value], none: Any) -> Tensor:
        """Combines term(place in the result, place in the image) over each window."""
        count = len(self.taps)

        def element(*i: Index) -> Value:
            position, is_inside = [], kiln.cast(True, kiln.i1)
            for (start, end), k in zip(
                self.bounds(i[-2 * count : -count]), i[-count:], strict=True
            ):
                position.append(start + k)
                is_inside &= start + k < end
            return kiln.select(is_inside, term(i[:-count], (*i[: -2 * count], *position)), none)

        return kiln.reduce(combiner, shape, self.taps, element)


@lowers(aten._adaptive_avg_pool2d, aten._adaptive_avg_pool3d)
def _adaptive_average_pool(at: Site, x: Tensor) -> Tensor:
    x, count = widen(x), _spatial_axes(at)
    windows = _Adaptive(x.shape[-count:], at.shape[-count:])
    sums = windows.reduce("add", at.shape, lambda _, i: x[i], 0)
    return kiln.generic(at.shape, lambda *i: sums[i] / windows.area(i[-count:], x.type))


@lowers(aten._adaptive_avg_pool2d_backward, aten._adaptive_avg_pool3d_backward)
def _adaptive_average_pool_gradient(at: Site, gradient: Tensor, x: Tensor) -> Tensor:
    gradient, count = widen(gradient), _spatial_axes(at)
    windows = _Adaptive(x.shape[-count:], gradient.shape[-count:])
    shares = kiln.generic(
        gradient.shape, lambda *i: gradient[i] / windows.area(i[-count:], gradient.type)
    )
    # The windows that cover a position follow the same formula, with the sizes swapped.
    covering = _Adaptive(gradient.shape[-count:], x.shape[-count:])
    return covering.reduce("add", x.shape, lambda _, i: shares[i], 0)


@lowers(aten.adaptive_max_pool2d, aten.adaptive_max_pool3d)
def _adaptive_max_pool(at: Site, x: Tensor) -> list[Tensor]:
    x, image = widen(x), x.shape[-_spatial_axes(at) :]
    windows = _Adaptive(image, at.shape[-len(image) :])
    best = windows.reduce("maximum", at.shape, lambda _, i: x[i], lowest(x.type))

    def rank(window: Place, i: Place) -> Value:
        return _rank(x, i, len(image), best[window])

    return [best, _place_of(windows.reduce("minimum", at.shape, rank, _last_rank(x, len(image))))]
