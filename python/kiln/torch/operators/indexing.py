"""Reading and writing at places that come from data. One that is out of range ends the call."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

import kiln
from kiln import Index, Scalar, Tensor, select
from kiln.torch.dtypes import Value, convert, lowest, widen, wrapped
from kiln.torch.errors import UnsupportedError
from kiln.torch.lowering import Site, lowers
from kiln.torch.operators.axes import (
    Place,
    aten,
    count_of,
    entry_of,
    flattened,
    replaced,
    unravel,
    with_an_axis,
)
from kiln.torch.operators.products import norm_of_rows
from kiln.torch.operators.reductions import reduce_axes

Combine = Callable[[Value, Value], Value]
COMBINERS: dict[str, Combine] = {
    "replace": lambda old, new: new,
    **dict.fromkeys(("add", "sum", "mean"), operator.add),
    **dict.fromkeys(("multiply", "prod"), operator.mul),
    "amax": kiln.maximum,
    "amin": kiln.minimum,
}


def _from_the_start(index: Value, size: Index) -> Value:
    """A negative index counts from the end. One that is too negative stays so, for its error."""
    index = kiln.cast(index, kiln.i64)
    return select((index < 0) & (index + size >= 0), index + size, index)


def _broadcast_shape(tensors: Sequence[Tensor]) -> Place:
    return functools.reduce(operator.add, (kiln.cast(x, kiln.i64) for x in tensors)).shape


class _Selection:
    """What `x[indices]` reads, as in NumPy."""

    def __init__(self, at: Site, x: Tensor, indices: Sequence[Tensor | None]) -> None:
        spelled: list[Tensor | None] = []
        for index, example in zip(indices, at.example(1), strict=True):
            if index is None or example.dtype not in (torch.bool, torch.uint8):
                spelled.append(index)
                continue
            if index.rank == 0:
                raise UnsupportedError("a mask has no axis")
            found = kiln.ops.nonzero(at.builder, index)
            spelled += [entry_of(found, axis) for axis in range(index.rank)]
        given = {axis: index for axis, index in enumerate(spelled) if index is not None}
        inner = _broadcast_shape(list(given.values()))
        self._indices = {
            axis: kiln.broadcast_to(_from_the_start(index, x.size(axis)), inner)
            for axis, index in given.items()
        }
        are_adjacent = max(given) - min(given) + 1 == len(given)
        self._rank, self._start = x.rank, min(given) if are_adjacent else 0
        self._end = self._start + len(inner)
        others = [size for axis, size in enumerate(x.shape) if axis not in given]
        self.shape = [*others[: self._start], *inner, *others[self._start :]]

    def place(self, *i: Index) -> list[Any]:
        inner, others = i[self._start : self._end], iter((*i[: self._start], *i[self._end :]))
        return [
            self._indices[axis][inner] if axis in self._indices else next(others)
            for axis in range(self._rank)
        ]


@lowers(aten.index.Tensor)
def _index(at: Site, x: Tensor, indices: list[Tensor | None]) -> Tensor:
    selection = _Selection(at, x, indices)
    return kiln.generic(selection.shape, lambda *i: x[selection.place(*i)])


def _update(x: Tensor, shape: Place, place: Any, new: Callable[..., Value], how: str) -> Tensor:
    """Narrow floats are combined in f32, and rounded once."""
    x, combine = x if how == "replace" else widen(x), COMBINERS[how]
    if x.type == kiln.i8 and how != "replace":  # which may be a bool, and must not wrap to false
        x = kiln.cast(x, kiln.i32)
    return kiln.scatter(x, shape, place, lambda old, *i: combine(old, kiln.cast(new(*i), x.type)))


def _without_leading_ones(x: Tensor, rank: int) -> Tensor:
    return kiln.reshape(x, x.shape[x.rank - rank :]) if x.rank > rank else x


@lowers(aten.index_put.default)
def _index_put(at: Site, x: Tensor, indices: list[Any], values: Tensor, adds: bool) -> Value:
    *skipped, mask = indices
    is_filled = count_of(values.shape).same_as(1) and all(index is None for index in skipped)
    if is_filled and mask is not None and mask.type == kiln.i1:
        mask = kiln.reshape(mask, [*mask.shape, *[1] * (x.rank - len(skipped) - mask.rank)])
        value = convert(kiln.reshape(values, []), at.dtype)
        return select(mask, convert(widen(x) + widen(value), at.dtype) if adds else value, x)
    selection = _Selection(at, x, indices)
    values = _without_leading_ones(convert(values, at.dtype), len(selection.shape))
    spread = kiln.broadcast_to(values, selection.shape)
    how = "add" if adds else "replace"
    return _update(x, selection.shape, selection.place, lambda *i: spread[i], how)


@lowers(aten.index_select.default)
def _index_select(at: Site, x: Tensor, axis: int, index: Tensor) -> Tensor:
    x, axis = with_an_axis(x, axis)
    return kiln.gather(x, flattened(index), axis)


lowers(aten.embedding)(lambda at, table, index: kiln.gather(table, index, 0))


@lowers(aten.embedding_renorm.default)
def _limit_rows(at: Site, table: Tensor, index: Tensor, most: float, p: float) -> Tensor:
    index = _from_the_start(flattened(index), table.size(0))
    rows = widen(kiln.gather(table, index, 0))
    norms = kiln.ops.unsqueeze(norm_of_rows(rows, p), [1])
    limited = select(norms > most, rows * (most / (norms + 1e-7)), rows)
    return kiln.scatter_along(table, index, kiln.cast(limited, table.type), 0)


@lowers(aten.gather.default)
def _gather(at: Site, x: Tensor, axis: int, index: Tensor) -> Tensor:
    (x, axis), (index, _) = with_an_axis(x, axis), with_an_axis(index, 0)
    return kiln.generic(index.shape, lambda *i: x[replaced(i, axis, index[i])])


def _scatter(
    at: Site, x: Tensor, axis: int, index: Tensor, source: Value, how: str, keeps_old: bool = True
) -> Value:
    if count_of(index.shape).same_as(0):
        return x
    (x, axis), (index, _) = with_an_axis(x, axis), with_an_axis(index, 0)
    source = convert(source, at.dtype)
    if isinstance(source, Tensor):
        source, _ = with_an_axis(source, 0)

    def update(start: Tensor, new: Value, combiner: str) -> Tensor:
        return _update(
            start,
            index.shape,
            lambda *i: replaced(i, axis, index[i]),
            lambda *i: new[i] if isinstance(new, Tensor) else new,
            combiner,
        )

    if not keeps_old:
        if how in ("amax", "amin"):
            x = update(x, source, "replace")
        else:
            x = update(x, kiln.cast(int(how == "prod"), x.type), "replace")
    result = update(x, source, how)
    if how != "mean":
        return result
    one = kiln.cast(1, kiln.i64)
    counts = kiln.maximum(update(kiln.fill(x.shape, int(keeps_old), kiln.i64), one, "add"), 1)
    if result.type.is_float:
        return result / kiln.cast(counts, result.type)
    return kiln.cast(wrapped(convert(result, at.dtype), at.dtype), kiln.i64) // counts


lowers(aten.scatter.src, aten.scatter.value)(
    lambda at, x, k, i, y: _scatter(at, x, k, i, y, "replace")
)
lowers(aten.scatter_add.default)(lambda at, x, k, i, y: _scatter(at, x, k, i, y, "add"))
lowers(aten.scatter.reduce, aten.scatter.value_reduce, aten.scatter_reduce.two)(_scatter)


@lowers(aten.index_reduce.default)
def _scatter_slices(
    at: Site, x: Tensor, axis: int, index: Tensor, source: Tensor, how: str, keeps_old: bool = True
) -> Value:
    (source, axis), index = with_an_axis(source, axis), flattened(index)
    spread = kiln.generic(source.shape, lambda *i: index[i[axis]])
    return _scatter(at, x, axis, spread, source, how, keeps_old)


lowers(aten.index_copy.default)(lambda at, x, k, i, y: _scatter_slices(at, x, k, i, y, "replace"))


@lowers(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def _index_fill(at: Site, x: Tensor, axis: int, index: Tensor, value: Value) -> Value:
    x, axis = with_an_axis(x, axis)
    index, value = _from_the_start(flattened(index), x.size(axis)), convert(value, at.dtype)
    source = kiln.fill(replaced(x.shape, axis, index.size(0)), value, x.type)
    return _scatter_slices(at, x, axis, index, source, "replace")


@lowers(aten.index_add.default)
def _index_add(at: Site, x: Tensor, axis: int, index: Tensor, source: Tensor, alpha: Value) -> Any:
    if not (isinstance(alpha, int | float) and alpha == 1):
        source = widen(source) * widen(convert(alpha, at.dtype))
    return _scatter_slices(at, x, axis, index, source, "add")


@lowers(aten.put.default)
def _put(at: Site, x: Tensor, index: Tensor, source: Tensor, adds: bool) -> Tensor:
    flat = flattened(x)
    index = _from_the_start(flattened(index), flat.size(0))
    changed = _scatter(at, flat, 0, index, flattened(source), "add" if adds else "replace")
    return kiln.reshape(changed, x.shape)


def _ranks(mask: Tensor) -> Tensor:
    """How many true elements come before each one, in row-major order."""
    ones = kiln.cast(kiln.cast(flattened(mask), kiln.i1), kiln.i64)
    return kiln.cumsum(ones, 0) - ones


@lowers(aten.masked_scatter.default)
def _masked_scatter(at: Site, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = kiln.broadcast_to(x, at.shape), kiln.broadcast_to(mask, at.shape)
    ranks, source = kiln.reshape(_ranks(mask), at.shape), flattened(source)
    return kiln.generic(at.shape, lambda *i: select(mask[i], source[ranks[i]], x[i]))


@lowers(aten.masked_select.default)
def _masked_select(at: Site, x: Tensor, mask: Tensor) -> Tensor:
    shape = _broadcast_shape([x, mask])
    places = kiln.ops.positions_of(at.builder, flattened(kiln.broadcast_to(mask, shape)))
    return kiln.gather_or(flattened(kiln.broadcast_to(x, shape)), places, 0, 0)


lowers(aten.nonzero.default)(lambda at, x: kiln.transpose(kiln.ops.nonzero(at.builder, x), [1, 0]))


@lowers(aten.nonzero_static.default)
def _first_nonzero(at: Site, x: Tensor, size: Value, filler: int) -> Tensor:
    mask, ranks = kiln.cast(flattened(x), kiln.i1), _ranks(x)
    places = select(mask, ranks, -1)
    none = kiln.fill([size], -1, kiln.i64)
    found = kiln.scatter_along(none, places, kiln.iota(mask.size(0)), 0, skip=True)
    columns = [select(found < 0, filler, column) for column in unravel(found, x.shape)]
    return kiln.ops.concat([kiln.ops.unsqueeze(column, [1]) for column in columns], 1)


def runs_of(starts: Tensor, length: Index) -> Tensor:
    """For each position below `length`, the last of the ascending `starts` that it has reached."""
    zeros, ones = kiln.fill([length], 0, kiln.i64), kiln.fill(starts.shape, 1, kiln.i64)
    return kiln.cumsum(kiln.scatter_along(zeros, starts, ones, 0, add=True, skip=True), 0) - 1


@lowers(aten.repeat_interleave.Tensor)
def _repeat_positions(at: Site, repeats: Tensor, length: Value) -> Tensor:
    repeats = kiln.cast(repeats, kiln.i64)
    at.builder.assert_that(repeats >= 0, "repeats can not be negative")
    total = reduce_axes("add", repeats, 0)
    if length is None:
        length = kiln.maximum(at.builder.size_from(total), 0)
    at.builder.assert_that(total == length, "output_size must be the sum of the repeats")
    return runs_of(kiln.cumsum(repeats, 0) - repeats, length)


@lowers(aten._embedding_bag, aten._embedding_bag_forward_only)
def _bags(at: Site, table: Tensor, index: Tensor, starts: Tensor, *options: Any) -> list[Value]:
    _, mode, _, weights, _, padding = options
    how, table, (bags, width) = ("sum", "mean", "amax")[mode], widen(table), at.shape
    at.builder.assert_that(starts.at_or([0], 0) == 0, "offsets[0] has to be 0")
    at.builder.assert_that(kiln.cast(starts, kiln.i64) <= index.size(0), "an offset is too large")
    length = index.size(0)
    offsets = kiln.clamp(kiln.cast(starts, kiln.i64), 0, length)  # as the loops run in any case
    begin = kiln.generic([bags, 1], lambda b, _: offsets[b])
    end = kiln.generic([bags, 1], lambda b, _: offsets.at_or([b + 1], length))

    # Checked once, in one pass, and not bag by bag.
    rows = kiln.gather(kiln.iota(table.size(0)), index, 0)

    def take(element: Callable[[Index, Index], Any], how: str) -> Callable[..., Any]:
        def step(old: Scalar, _: Index, j: Index, k: Index) -> Any:
            new = COMBINERS[how](old, element(k, j))
            return new if padding < 0 else select(rows.at_or([k], 0) == padding, old, new)

        return step

    def row(k: Index, j: Index) -> Any:
        element = table.at_or([rows.at_or([k], 0), j], 0)
        return (
            element if weights is None else element * kiln.cast(weights.at_or([k], 0), table.type)
        )

    first = kiln.cast(lowest(table.type) if how == "amax" else 0, table.type)
    result = kiln.fold_between([bags, width], begin, end, first, take(row, how))
    if how != "sum":
        none = kiln.cast(0, kiln.i64)
        counts = kiln.fold_between([bags, 1], begin, end, none, take(lambda *_: 1, "sum"))
        counts = kiln.cast(counts, table.type)
        result = select(counts == 0, 0, result / counts if how == "mean" else result)
    return [result, None, None, None]
