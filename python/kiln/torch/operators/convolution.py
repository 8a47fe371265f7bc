"""Convolutions and their gradients, and the operators that cut an image into windows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import kiln
from kiln import Index, Tensor
from kiln.torch.dtypes import Value, widen
from kiln.torch.lowering import Site, lowers
from kiln.torch.operators.axes import Place, aten, count_of, each_axis, ravel, static
from kiln.torch.operators.reductions import reduce_axes


@dataclass
class Window:
    taps: list[Any]
    strides: list[int]
    padding: list[Any]
    dilations: list[int]

    @staticmethod
    def of(taps: Place, strides: Place, padding: Place, dilations: Place) -> "Window":
        count = len(taps)
        return Window(
            list(taps),
            static(each_axis(strides or taps, count)),
            each_axis(padding, count),
            static(each_axis(dilations, count)),
        )

    def axes(self) -> list[tuple[Any, int, Any, int]]:
        return list(zip(self.taps, self.strides, self.padding, self.dilations, strict=True))

    def position(self, place: Place, tap: Place) -> list[Any]:
        """Where in the image a tap of the window at `place` lies."""
        return [
            i * stride + k * dilation - padding
            for i, k, (_, stride, padding, dilation) in zip(place, tap, self.axes(), strict=True)
        ]

    def places(self, image: Place) -> list[Any]:
        return [
            (size + 2 * padding - dilation * (taps - 1) - 1) // stride + 1
            for size, (taps, stride, padding, dilation) in zip(image, self.axes(), strict=True)
        ]

    def spread(
        self, shape: Place, places: Place, term: Callable[[Place, Place, Place], Value]
    ) -> Tensor:
        """Sums, at each point of `shape`, term(outer, place, tap) of the windows that cover it."""
        count = len(self.taps)
        # Without a dilation, only every stride-th tap can fall on a given point.
        steps = [stride if dilation == 1 else 1 for _, stride, _, dilation in self.axes()]

        def element(*i: Index) -> Value:
            outer, position, turns = i[: -2 * count], i[-2 * count : -count], i[-count:]
            place, tap, is_hit = [], [], kiln.cast(True, kiln.i1)
            for at, turn, size, step, axis in zip(
                position, turns, places, steps, self.axes(), strict=True
            ):
                taps, stride, padding, dilation = axis
                tap.append((at + padding) % step + turn * step)
                start = at + padding - tap[-1] * dilation
                place.append(start // stride)
                is_hit &= (start % stride == 0) & (tap[-1] < taps)
                is_hit &= (place[-1] >= 0) & (place[-1] < size)
            return kiln.select(is_hit, term(outer, place, tap), 0)

        rounds = [(taps + step - 1) // step for taps, step in zip(self.taps, steps, strict=True)]
        return kiln.reduce("add", shape, rounds, element)


def _convolve(x: Tensor, weight: Tensor, window: Window, groups: int, bias: Value) -> Tensor:
    steps = window.strides, window.dilations
    return kiln.ops.convolution(x, weight, *steps, window.padding, window.padding, groups, bias)


def _convolve_back(
    x: Tensor, weight: Tensor, window: Window, groups: int, bias: Value, shape: Place
) -> Tensor:
    after = [
        (size - 1) * stride + dilation * (taps - 1) + 1 - padding - wanted
        for size, wanted, (taps, stride, padding, dilation) in zip(
            x.shape[2:], shape[2:], window.axes(), strict=True
        )
    ]
    steps = window.strides, window.dilations
    return kiln.ops.transposed_convolution(x, weight, *steps, window.padding, after, groups, bias)


@lowers(aten.convolution, aten._convolution.default)
def _convolution(at: Site, x: Tensor, weight: Tensor, bias: Value, *options: Any) -> Tensor:
    strides, padding, dilations, is_transposed, _, groups = options[:6]
    window = Window.of(weight.shape[2:], strides, padding, dilations)
    if is_transposed:
        return _convolve_back(x, weight, window, static([groups])[0], bias, at.shape)
    return _convolve(x, weight, window, static([groups])[0], bias)


def _filter_gradient(image: Tensor, result: Tensor, window: Window, groups: int) -> Tensor:
    """Of the filters that take `image` to something like `result`."""
    image, result, count = widen(image), widen(result), len(window.taps)
    filters, channels = result.size(1) // groups, image.size(1) // groups

    def term(group: Index, filter_: Index, channel: Index, *rest: Index) -> Value:
        tap, batch, place = rest[:count], rest[count], rest[count + 1 :]
        seen = image[(batch, group * channels + channel, *window.position(place, tap))]
        return result[(batch, group * filters + filter_, *place)] * seen

    reduced = [result.size(0), *result.shape[2:]]
    sums = kiln.reduce("add", [groups, filters, channels, *window.taps], reduced, term)
    return kiln.reshape(sums, [result.size(1), channels, *window.taps])


@lowers(aten.convolution_backward)
def _gradients(at: Site, gradient: Tensor, x: Tensor, weight: Tensor, *options: Any) -> list[Value]:
    _, strides, padding, dilations, is_transposed, _, groups, wanted = options
    window, (groups,) = Window.of(weight.shape[2:], strides, padding, dilations), static([groups])
    if is_transposed:
        whole = _convolve(gradient, weight, window, groups, None)
        of_input = kiln.generic(x.shape, lambda *i: whole[i])
        of_weight = _filter_gradient(gradient, x, window, groups)
    else:
        of_input = _convolve_back(gradient, weight, window, groups, None, x.shape)
        of_weight = _filter_gradient(x, gradient, window, groups)
    of_bias = reduce_axes("add", widen(gradient), [0, *range(2, x.rank)])
    gradients = (of_input, of_weight, of_bias)
    return [each if is_wanted else None for each, is_wanted in zip(gradients, wanted, strict=True)]


@lowers(aten.im2col)
def _to_columns(
    at: Site, x: Tensor, taps: Place, dilations: Place, padding: Place, strides: Place
) -> Tensor:
    window = Window.of(each_axis(taps, 2), strides, padding, dilations)
    outer, places = x.shape[:-2], window.places(x.shape[-2:])
    windows = kiln.generic(
        [*outer, *window.taps, *places],
        lambda *i: x.at_or((*i[:-4], *window.position(i[-2:], i[-4:-2])), 0),
    )
    return kiln.reshape(windows, at.shape)


@lowers(aten.col2im)
def _from_columns(at: Site, x: Tensor, image: Place, taps: Place, *steps: Place) -> Tensor:
    dilations, padding, strides = steps
    window = Window.of(each_axis(taps, 2), strides, padding, dilations)
    x, places = widen(x), window.places(at.shape[-2:])

    def term(outer: Place, place: Place, tap: Place) -> Value:
        row = outer[-1] * count_of(window.taps) + ravel(tap, window.taps)
        return x.at_or((*outer[:-1], row, ravel(place, places)), 0)

    return window.spread(at.shape, places, term)
