"""Resizing an image, an axis at a time, and its gradient."""

from collections.abc import Sequence
from fractions import Fraction

from torch.fx.experimental.symbolic_shapes import statically_known_true

import kiln
from kiln import Tensor
from kiln.torch.dtypes import Value, typed, widen
from kiln.torch.errors import UnsupportedError
from kiln.torch.layout import inverse, memory_order, permuted
from kiln.torch.lowering import Operator, Site, lowers
from kiln.torch.operators.axes import Place, along, aten, replaced

RESIZES = [
    *(getattr(aten, f"upsample_nearest{count}d") for count in (1, 2, 3)),
    *(getattr(aten, f"_upsample_nearest_exact{count}d") for count in (1, 2, 3)),
    *(aten.upsample_linear1d, aten.upsample_bilinear2d, aten.upsample_trilinear3d),
    *(aten.upsample_bicubic2d, aten._upsample_bilinear2d_aa, aten._upsample_bicubic2d_aa),
]


def gradient_of(resize: Operator) -> Operator:
    return getattr(aten, f"{resize.__name__}_backward").default


def _cubic_weight(distance: Value, is_near: bool, a: float = -0.75) -> Value:
    if is_near:
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a


class _Axis:
    """One axis on its way from shape `old` to `new`. `options` follow the sizes in the schema.

    PyTorch computes positions in floats. Their rounding moves the results for a large image by
    1e-4, or to the next element, so it is repeated here unless they are exact.
    """

    def __init__(
        self, at: Site, axis: int, old: Place, new: Place, options: Sequence[Value]
    ) -> None:
        name, scale = at.node.target.__name__, options[axis - len(new)]
        self.length, self.size = old[axis], new[axis]
        self.scale = None if isinstance(scale, float) and scale <= 0 else scale
        self.filter = next(kind for kind in ("nearest", "linear", "cubic") if kind in name)
        self.is_centred = "exact" in name
        self.smooths = "_aa" in name
        self.corners = self.filter != "nearest" and options[0]
        if self.smooths and self.corners:
            raise UnsupportedError("kiln does not antialias with aligned corners")
        # PyTorch has another kernel for these, which rounds otherwise and has short cuts.
        example = at.example(0)
        is_last = (memory_order(example) or [0])[-1] == 1 and len(new) > 3
        self.is_simple: Value = is_last and statically_known_true(example.shape[1] > 3)
        if len(new) == 4:
            self.is_simple = (sum(new[2:]) <= 128) | self.is_simple

    def exact_factor(self) -> int | None:
        for factor in () if self.corners else (1, 2, 4, 8, 16):
            fits = self.scale is None or (isinstance(self.scale, float) and self.scale == factor)
            if fits and self.size.same_as(self.length * factor):
                return factor
        return None

    def step(self, of: kiln.DType) -> Value:
        ratio = kiln.cast(self.length, of) / kiln.cast(self.size, of)
        if self.scale is None:
            return ratio
        given = kiln.cast(1 / typed(self.scale), of)
        if self.filter != "nearest" or self.is_centred:
            return given
        is_plain = (self.size == self.length) | (self.size == 2 * self.length)
        return kiln.select(is_plain & self.is_simple, ratio, given)

    def taps(self, of: kiln.DType) -> list[tuple[Value, Value]]:
        """For each tap, its source and its weight for every new element. None is a weight of 1."""
        if self.filter == "nearest":
            sources = self._nearest(kiln.f32)
            if of == kiln.f64:
                sources = kiln.select(typed(self.is_simple), sources, self._nearest(of))
            return [(kiln.minimum(sources, self.length - 1), None)]
        i, last = kiln.iota(self.size, of), kiln.cast(self.length - 1, of)
        position: Value = kiln.fma(self.step(of), i + 0.5, -0.5)
        if self.corners:
            position = kiln.select(self.size > 1, last / kiln.cast(self.size - 1, of), 0) * i
        if self.filter == "linear":
            position = kiln.select(self.size == self.length, i, kiln.maximum(position, 0))
        whole = kiln.minimum(kiln.floor(position), last)
        t = kiln.clamp(position - whole, 0, 1)
        weights = {0: 1 - t, 1: t}
        if self.filter == "cubic":
            weights = {k: _cubic_weight(abs(k - t), k in (0, 1)) for k in (-1, 0, 1, 2)}
        first = kiln.cast(whole, kiln.i64)
        return [(kiln.clamp(first + k, 0, self.length - 1), each) for k, each in weights.items()]

    def _nearest(self, of: kiln.DType) -> Value:
        centres = kiln.iota(self.size, of) + (0.5 if self.is_centred else 0)
        return kiln.cast(kiln.cast(centres * self.step(of), kiln.f32), kiln.i64)

    def resize(self, x: Tensor, axis: int) -> Tensor:
        if self.filter != "nearest":
            if not x.type.is_float:
                raise UnsupportedError("PyTorch resizes integers with fixed-point weights")
            x = widen(x)
        if self.smooths or self.exact_factor():
            return self._resize_exactly(x, axis)
        terms = [
            _weighted(kiln.gather_or(x, sources, axis, 0), weights, axis)
            for sources, weights in self.taps(x.type)
        ]
        return sum(terms[1:], terms[0])

    def _resize_exactly(self, x: Tensor, axis: int) -> Tensor:
        if self.filter == "nearest":
            line = kiln.ops.Resampling(axis, self.size, divisor=self.exact_factor() or 1)
        elif self.scale is None or self.size.same_as(self.length):
            line = kiln.ops.align_edges(x, axis, self.size)
        elif isinstance(self.scale, float):
            new, old = Fraction(self.scale).limit_denominator(1 << 20).as_integer_ratio()
            line = kiln.ops.Resampling(axis, self.size, 2 * old, old - new, 2 * new, old, new)
        else:
            raise UnsupportedError("its scale must be a constant")
        sharpness = -0.5 if self.smooths else -0.75
        return kiln.ops.resize(x, [line], self.filter, sharpness, self.smooths, self.smooths)

    def resize_back(self, x: Tensor, axis: int) -> Tensor:
        shape = replaced(x.shape, axis, self.length)
        if self.smooths:  # resizing the identity gives the matrix to transpose
            square = [self.length, self.length]
            matrix = self.resize(kiln.generic(square, lambda i, j: kiln.cast(i == j, x.type)), 1)
            return kiln.reduce(
                "add",
                shape,
                [self.size],
                lambda *i: x[replaced(i[:-1], axis, i[-1])] * matrix[i[axis], i[-1]],
            )
        if self.filter == "nearest" and (factor := self.exact_factor()):
            parts = [kiln.slice(x, axis, k, self.size, factor) for k in range(factor)]
            return sum(parts[1:], parts[0])
        sums = kiln.fill(shape, 0, x.type)
        for sources, weights in self.taps(x.type):
            part = _weighted(x, weights, axis)
            sums = kiln.scatter_along(sums, sources, part, axis, add=True, skip=True)
        return sums


def _weighted(x: Tensor, weights: Tensor | None, axis: int) -> Tensor:
    return x if weights is None else along(weights, axis, x.rank) * x


@lowers(*(packet.default for packet in RESIZES))
def _resize(at: Site, x: Tensor, size: Place, *options: Value) -> Tensor:
    # In the order of the result's memory, so that nothing in between has to be transposed.
    order = memory_order(at.result) or list(range(x.rank))
    y = permuted(x, order)
    for axis in reversed(range(2, x.rank)):
        y = _Axis(at, axis, x.shape, at.shape, options).resize(y, order.index(axis))
    return permuted(y, inverse(order))


@lowers(*map(gradient_of, RESIZES))
def _resize_gradient(at: Site, gradient: Tensor, size: Place, _: Place, *options: Value) -> Tensor:
    y: Tensor = widen(gradient)
    for axis in range(2, y.rank):
        y = _Axis(at, axis, at.shape, gradient.shape, options).resize_back(y, axis)
    return y
