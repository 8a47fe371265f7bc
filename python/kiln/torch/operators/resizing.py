"""Resizing an image, and sampling it at given positions."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from torch.fx.experimental.symbolic_shapes import statically_known_true

import kiln
from kiln import Index, Tensor
from kiln.torch.dtypes import Value, typed, widen
from kiln.torch.errors import UnsupportedError
from kiln.torch.layout import memory_order
from kiln.torch.lowering import Operator, Site, lowers
from kiln.torch.operators.axes import Place, aten, replaced


def _is_given(scale: Value) -> bool:
    return scale is not None and not (isinstance(scale, float) and scale <= 0)


def _repeat_each(x: Tensor, axis: int, times: int) -> Tensor:
    shape = replaced(x.shape, axis, x.size(axis) * times)
    return kiln.generic(shape, lambda *i: x[replaced(i, axis, i[axis] // times)])


def _nearest_axis(
    x: Tensor, axis: int, size: Index, scale: Value, is_exact: bool, may_ignore_scale: Value
) -> Tensor:
    """PyTorch finds the source in f32, which is not always where exact arithmetic puts it."""
    length = x.size(axis)
    for factor in (1, 2, 4, 8, 16):  # whose inverses are exact
        fits = not _is_given(scale) or (isinstance(scale, float) and scale == factor)
        if fits and size.same_as(length * factor):
            return _repeat_each(x, axis, factor)
    step = kiln.cast(length, kiln.f32) / kiln.cast(size, kiln.f32)
    if _is_given(scale):
        is_ignored = may_ignore_scale & ((size == length) | (size == 2 * length))
        step = kiln.select(is_ignored, step, kiln.cast(1 / typed(scale), kiln.f32))

    def source(i: Index) -> Value:
        centre = kiln.cast(i, kiln.f32) + (0.5 if is_exact else 0)
        return kiln.minimum(kiln.cast(kiln.floor(centre * step), kiln.i64), length - 1)

    return kiln.gather_or(x, kiln.generic([size], source), axis, 0)


def _resampling(x: Tensor, axis: int, size: Index, scale: Value, corners: bool) -> Any:
    if corners:
        return kiln.ops.align_corners(x, axis, size)
    if not _is_given(scale) or size.same_as(x.size(axis)):
        return kiln.ops.align_edges(x, axis, size)
    if not isinstance(scale, float):
        raise UnsupportedError("its scale must be a constant")
    ratio = Fraction(scale).limit_denominator(1 << 20)
    source, target = ratio.denominator, ratio.numerator
    return kiln.ops.Resampling(axis, size, 2 * source, source - target, 2 * target, source, target)


def _resize(at: Site, x: Tensor, axis: int, result: Place, options: Sequence[Value]) -> Tensor:
    """Along one axis, towards the shape `result`. `options` follow the sizes in the schema."""
    name, size, scale = at.node.target.__name__, result[axis], options[axis - len(result)]
    if "nearest" in name:
        # PyTorch's kernel for such images ignores the scale where the size stays or doubles.
        ignores: Value = kiln.cast(False, kiln.i1)
        if x.rank > 3 and "exact" not in name:
            is_wide = statically_known_true(at.example(0).shape[1] > 3)
            is_last = is_wide and (memory_order(at.example(0)) or [0])[-1] == 1
            ignores = (sum(result[2:]) <= 128) | is_last
        return _nearest_axis(x, axis, size, scale, "exact" in name, ignores)
    corners, smooths = options[0], "_aa" in name
    if not x.type.is_float:
        raise UnsupportedError("PyTorch resizes integers with fixed-point weights")
    if smooths and corners:
        raise UnsupportedError("kiln does not antialias with aligned corners")
    line, kind = (
        _resampling(x, axis, size, scale, corners),
        "cubic" if "cubic" in name else "linear",
    )
    return kiln.ops.resize(widen(x), [line], kind, -0.5 if smooths else -0.75, smooths, smooths)


RESIZES = [
    *(getattr(aten, f"upsample_nearest{count}d") for count in (1, 2, 3)),
    *(getattr(aten, f"_upsample_nearest_exact{count}d") for count in (1, 2, 3)),
    *(aten.upsample_linear1d, aten.upsample_bilinear2d, aten.upsample_trilinear3d),
    *(aten.upsample_bicubic2d, aten._upsample_bilinear2d_aa, aten._upsample_bicubic2d_aa),
]


@lowers(*(packet.default for packet in RESIZES))
def _resize_image(at: Site, x: Tensor, size: Place, *options: Value) -> Tensor:
    for axis in reversed(range(2, x.rank)):
        x = _resize(at, x, axis, at.shape, options)
    return x


def gradient_of(resize: Operator) -> Operator:
    return getattr(aten, f"{resize.__name__}_backward").default


@lowers(*map(gradient_of, RESIZES))
def _resize_gradient(at: Site, gradient: Tensor, size: Place, _: Place, *options: Value) -> Tensor:
    result, gradient = gradient.shape, widen(gradient)
    for axis in range(2, gradient.rank):
        gradient = _resize_back(at, gradient, axis, result, options)
    return gradient


def _resize_back(at: Site, x: Tensor, axis: int, result: Place, options: Sequence[Value]) -> Tensor:
    """A resize is linear, so resizing the identity gives the matrix to transpose."""
    length, ones = at.shape[axis], [1] * (x.rank - 1)
    identity = kiln.generic(
        replaced([length, *ones], axis, length), lambda *i: kiln.cast(i[0] == i[axis], x.type)
    )
    weights = kiln.reshape(_resize(at, identity, axis, result, options), [length, result[axis]])
    return kiln.reduce(
        "add",
        replaced(x.shape, axis, length),
        [result[axis]],
        lambda *i: x[replaced(i[:-1], axis, i[-1])] * weights[i[axis], i[-1]],
    )


_ZEROS, _BORDER, _REFLECTION = range(3)


def _keep_inside(position: Value, size: Index, padding: int, corners: bool) -> Value:
    if padding == _ZEROS:
        return position
    last = kiln.cast(size, position.type) - 1
    if padding == _REFLECTION:
        low, span = (0, last) if corners else (-0.5, last + 1)
        distance = abs(position - low)
        rest = kiln.fmod(distance, span)
        is_mirrored = kiln.fmod(kiln.floor(distance / span), 2) == 1
        position = kiln.select(span == 0, 0, kiln.select(is_mirrored, span - rest, rest) + low)
    return kiln.fmin(kiln.fmax(position, 0), last)


@lowers(aten.grid_sampler_2d, aten.grid_sampler_3d)
def _sample(at: Site, x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Tensor:
    if mode == 2 and x.type.size < 4:
        raise UnsupportedError("PyTorch rounds each step of a narrow type's cubic weights")
    # As in eager mode, positions are computed in the grid's own type, however narrow.
    x, kind = widen(x), ("linear", "nearest", "cubic")[mode]

    def move_tap(tap: Value, size: Index) -> Value:
        return kiln.cast(_keep_inside(kiln.cast(tap, grid.type), size, padding, corners), kiln.i64)

    def element(image: Index, channel: Index, *place: Index) -> Value:
        position = []
        for axis, size in enumerate(x.shape[2:]):
            unit, length = (
                grid[(image, *place, len(place) - 1 - axis)] + 1,
                kiln.cast(size, grid.type),
            )
            at = unit / 2 * (length - 1) if corners else (unit * length - 1) / 2
            # A cubic filter moves each of its taps instead.
            position.append(at if kind == "cubic" else _keep_inside(at, size, padding, corners))
        place_tap = move_tap if kind == "cubic" else None
        return kiln.ops.interpolate(x, [image, channel], position, kind, place_tap)

    return kiln.generic(at.shape, element)
