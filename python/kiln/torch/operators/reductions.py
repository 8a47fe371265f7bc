"""Reductions and running totals along axes."""

import math
import operator
from collections.abc import Callable, Sequence

import torch

import kiln
from kiln import Index, Tensor, select
from kiln.torch.dtypes import Value, convert, lowest, typed, widen
from kiln.torch.lowering import Site, lowers
from kiln.torch.operators.axes import aten, axes_of, count_of, counter_type, flattened, with_an_axis
from kiln.torch.operators.elementwise import is_nan

Axes = Sequence[int] | int | None

_SHORT_SCAN = 128  # its roundings in f32 stay below 1e-5


def reduce_axes(combiner: str, x: Tensor, axes: Axes, keep: bool = False) -> Tensor:
    reduced = axes_of(x, axes)
    kept = [axis for axis in range(x.rank) if axis not in reduced]
    loop_of = [(kept + reduced).index(axis) for axis in range(x.rank)]
    result = kiln.reduce(
        combiner,
        [x.size(axis) for axis in kept],
        [x.size(axis) for axis in reduced],
        lambda *i: x[[i[loop] for loop in loop_of]],
    )
    return kiln.ops.unsqueeze(result, reduced) if keep else result


def _counted(x: Tensor, axes: Axes) -> Value:
    return kiln.cast(count_of(x.size(axis) for axis in axes_of(x, axes)), x.type)


def _total(combiner: str) -> Callable[..., Value]:
    def rule(at: Site, x: Tensor, axes: Axes = None, keep: bool = False) -> Tensor:
        x = convert(x, at.dtype)
        if x.type == kiln.i1:
            return reduce_axes("bit_or" if combiner == "add" else "bit_and", x, axes, keep)
        return reduce_axes(combiner, widen(x), axes, keep)

    return rule


lowers(aten.sum.dim_IntList)(_total("add"))
lowers(aten.prod.dim_int)(_total("mul"))
lowers(aten.prod.default)(lambda at, x: _total("mul")(at, x))


@lowers(aten.mean.dim)
def _mean(at: Site, x: Tensor, axes: Axes, keep: bool) -> Value:
    x = kiln.cast(x, widen(convert(0, at.dtype)).type)
    return reduce_axes("add", x, axes, keep) / _counted(x, axes)


lowers(aten.mean.default)(lambda at, x: _mean(at, x, None, False))


@lowers(aten.any.default, aten.any.dim, aten.any.dims)
def _any(at: Site, x: Tensor, axes: Axes = None, keep: bool = False) -> Value:
    x = convert(x, torch.bool)
    return x if axes == [] else reduce_axes("bit_or", x, axes, keep)


def _check_filled(x: Tensor, axes: Axes) -> None:
    for axis in axes_of(x, axes):
        kiln.require(x.size(axis) > 0, f"axis {axis} must not be empty")


def _best_and_place(combiner: str, x: Tensor, axis: int, keep: bool) -> list[Tensor]:
    """The first NaN is the best, so this cannot be kiln's own arg-max."""
    x, axis = with_an_axis(x, axis)
    _check_filled(x, axis)
    best = reduce_axes(combiner, x, axis, keep=True)
    counter = counter_type(x.size(axis))
    is_best = (x == best) | is_nan(x)
    places = kiln.generic(
        x.shape,
        lambda *i: select(
            is_best[i], kiln.cast(i[axis], counter), kiln.cast(x.size(axis), counter)
        ),
    )
    place = reduce_axes("minimum", places, axis, keep)
    return [best if keep else kiln.ops.squeeze(best, [axis]), place]


def _extreme(name: str, combiner: str) -> None:
    @lowers(getattr(aten, f"a{name}"), getattr(aten, name).default)
    def value(at: Site, x: Tensor, axes: Axes = None, keep: bool = False) -> Tensor:
        _check_filled(x, axes)
        return reduce_axes(combiner, x, axes, keep)

    @lowers(getattr(aten, name).dim)
    def both(at: Site, x: Tensor, axis: int, keep: bool) -> list[Tensor]:
        return _best_and_place(combiner, x, axis, keep)

    @lowers(getattr(aten, f"arg{name}"))
    def place(at: Site, x: Tensor, axis: int | None, keep: bool) -> Tensor:
        if axis is None:
            return _best_and_place(combiner, flattened(x), 0, keep=False)[1]
        return _best_and_place(combiner, x, axis, keep)[1]

    @lowers(getattr(aten, f"cum{name}").default)
    def running(at: Site, x: Tensor, axis: int) -> list[Tensor]:
        x, axis = with_an_axis(widen(x), axis)

        def step(state: list[Value], *i: Index) -> list[Value]:
            best, place = state
            wins = (i[axis] == 0) | is_nan(x[i]) | (x[i] >= best if name == "max" else x[i] <= best)
            return [select(wins, x[i], best), select(wins, i[axis], place)]

        return kiln.scan(x.shape, axis, [kiln.cast(0, x.type), typed(0)], step)


_extreme("max", "maximum")
_extreme("min", "minimum")


def moments(x: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    """The mean and the sum of squared deviations, with `axes` kept.

    Elements are summed relative to the first. Equal ones then deviate by exactly 0, whereas the
    rounding of their sum would be magnified by a normalization.
    """
    reduced = axes_of(x, axes)
    first = kiln.generic(
        [1 if axis in reduced else size for axis, size in enumerate(x.shape)],
        lambda *i: x.at_or(i, 0),
    )
    first = select(abs(first) < math.inf, first, 0)
    mean = first + reduce_axes("add", x - first, axes, keep=True) / _counted(x, axes)
    deviation = x - mean
    return mean, reduce_axes("add", deviation * deviation, axes, keep=True)


@lowers(aten.var_mean.correction)
def _variance_and_mean(at: Site, x: Tensor, axes: Axes, correction: Value) -> list[Tensor]:
    x = widen(x)
    mean, squares = moments(x, axes)
    freedom = _counted(x, axes) - kiln.cast(typed(1 if correction is None else correction), x.type)
    return [kiln.reshape(each, at.shape) for each in (squares / kiln.maximum(freedom, 0), mean)]


lowers(aten.var.correction)(lambda at, x, axes, less: _variance_and_mean(at, x, axes, less)[0])


def _running(first: Value, combine: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    """PyTorch carries a running f32 total in f64, as kiln does unasked for a long sum."""

    def rule(at: Site, x: Tensor, axis: int) -> Tensor:
        x, axis = with_an_axis(convert(x, at.dtype), axis)
        is_short = (x.size(axis).as_constant() or math.inf) <= _SHORT_SCAN
        is_exact = x.type != kiln.f32 or is_short or combine is operator.add
        x = widen(x) if is_exact else kiln.cast(x, kiln.f64)
        return kiln.scan(x.shape, axis, kiln.cast(first, x.type), lambda y, *i: combine(y, x[i]))

    return rule


def _add_logarithms(a: Value, b: Value) -> Value:
    high, low = kiln.maximum(a, b), kiln.minimum(a, b)
    return select(abs(high) == math.inf, high, high + kiln.log1p(kiln.exp(low - high)))


lowers(aten.cumsum.default)(_running(0, operator.add))
lowers(aten.cumprod.default)(_running(1, operator.mul))
lowers(aten.logcumsumexp.default)(_running(lowest(kiln.f32), _add_logarithms))
