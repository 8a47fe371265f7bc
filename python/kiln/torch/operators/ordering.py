"""Sorting, and what is found by it: order statistics, distinct values, searches and counts."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

import kiln
from kiln import Index, Tensor, select
from kiln.torch.dtypes import Value, convert, widen
from kiln.torch.errors import UnsupportedError
from kiln.torch.layout import example_of
from kiln.torch.lowering import Site, as_tensor, lowers
from kiln.torch.operators.axes import aten, flattened, positions, replaced, with_an_axis
from kiln.torch.operators.elementwise import is_nan
from kiln.torch.operators.reductions import reduce_axes


def _is_below(a: Value, b: Value) -> Value:
    """NaN is above everything."""
    return (a < b) | (is_nan(b) & ~is_nan(a)) if a.type.is_float else a < b


def _sorted(x: Tensor, axis: int, descending: bool = False) -> list[Tensor]:
    def before(a: list[Value], b: list[Value]) -> Value:
        return _is_below(b[0], a[0]) if descending else _is_below(a[0], b[0])

    x, axis = with_an_axis(widen(x), axis)
    return kiln.sort([x, positions(x, axis)], axis, before)


lowers(aten.sort.default)(lambda at, x, axis, descending: _sorted(x, axis, descending))
lowers(aten.sort.stable)(lambda at, x, stable, axis, descending: _sorted(x, axis, descending))


def shows_order_of_ties(node: Node) -> bool:
    """Whether it is likely to give indices that depend on PyTorch's algorithm."""
    return (
        node.target in (aten.topk.default, aten.kthvalue.default)
        and example_of(node)[0].dtype not in (torch.float32, torch.float64)
        and any(user.args[1] == 1 for user in node.users)
    )


def _check_untied(at: Site, x: Tensor, axis: int, chosen: Tensor) -> None:
    """`chosen` is in order, so only the last can be equal to an element that is left out."""
    if not (at.lowering.host.replaces_eager and shows_order_of_ties(at.node)):
        return
    count = chosen.size(axis)
    first = kiln.minimum(count, 1)
    last = kiln.generic(
        replaced(x.shape, axis, 1), lambda *i: chosen.at_or(replaced(i, axis, count - 1), 0)
    )
    problem = "equal elements tie, whose indices only PyTorch can give; allow `fallback`"
    equals = reduce_axes("add", kiln.cast(x == last, kiln.i64), axis)
    at.builder.assert_that(equals * first <= 1, problem)
    later, earlier = (
        kiln.slice(chosen, axis, first, count),
        kiln.slice(chosen, axis, 0, count - first),
    )
    at.builder.assert_that(later != earlier, problem)


@lowers(aten.topk.default)
def _top(at: Site, x: Tensor, k: Value, axis: int, largest: bool) -> list[Tensor]:
    x, axis = with_an_axis(widen(x), axis)
    values, indices = kiln.top_k(x, k, axis, largest)
    _check_untied(at, x, axis, values)
    return [values, indices]


def _pick(at: Site, ordered: list[Tensor], axis: int, rank: Value) -> list[Tensor]:
    """The element of each row at `rank`, which broadcasts to the rows."""
    _, axis = with_an_axis(ordered[0], axis)
    rank = kiln.broadcast_to(as_tensor(rank), replaced(ordered[0].shape, axis, 1))
    return [kiln.reshape(kiln.take_along_axis_or(x, rank, axis, 0), at.shape) for x in ordered]


@lowers(aten.kthvalue.default)
def _kth(at: Site, x: Tensor, k: Value, axis: int) -> list[Tensor]:
    x, axis = with_an_axis(x, axis)
    kiln.require(k <= x.size(axis), "k is out of range")
    found = _pick(at, _sorted(x, axis), axis, k - 1)
    _check_untied(at, widen(x), axis, kiln.reshape(found[0], replaced(x.shape, axis, 1)))
    return found


def _median(ignores_nan: bool) -> Callable[..., Value]:
    def rule(at: Site, x: Tensor, axis: int | None = None) -> Value:
        rows, along = (flattened(x), 0) if axis is None else with_an_axis(x, axis)
        if axis is not None or not x.type.is_float:
            kiln.require(rows.size(along) > 0, f"axis {along} must not be empty")
        if axis is None and rows.size(0).same_as(0):
            return math.nan
        count = reduce_axes("add", kiln.cast(~is_nan(rows), kiln.i64), along, keep=True)
        rank = kiln.maximum(count - 1, 0) // 2
        if not ignores_nan:
            rank = select(count < rows.size(along), count, rank)
        found = _pick(at, _sorted(rows, along), along, rank)
        if axis is not None:
            return found
        return select(rows.size(0) > 0, found[0], math.nan) if x.type.is_float else found[0]

    return rule


lowers(aten.median.default, aten.median.dim)(_median(ignores_nan=False))
lowers(aten.nanmedian.default, aten.nanmedian.dim)(_median(ignores_nan=True))


@lowers(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def _search(at: Site, table: Tensor, x: Value, _: bool, right: bool, *rest: Any) -> Tensor:
    side, sorter = rest
    common = torch.result_type(at.example(0), at.example(1))
    table, x = widen(convert(table, common)), as_tensor(widen(convert(x, common)))
    if sorter is not None:
        table = kiln.take_along_axis(table, sorter, -1)
    size = table.size(-1)

    def halve(state: list[Value], *i: Index) -> list[Value]:
        (low, high), place = state, i[:-1]
        middle = (low + high) >> 1
        entry = table.at_or((*place[: table.rank - 1], middle), 0)
        is_later = ~(entry > x[place]) if right or side == "right" else ~(entry >= x[place])
        is_later &= low < high
        return [select(is_later, middle + 1, low), select(is_later, high, middle)]

    steps = (size.as_constant() or 2**48).bit_length()
    first = [kiln.cast(0, kiln.i64), kiln.cast(size, kiln.i64)]
    return kiln.fold(x.shape, [steps], first, halve)[0]


@lowers(aten.bucketize.Tensor, aten.bucketize.Scalar)
def _bucketize(at: Site, x: Value, table: Tensor, as_i32: bool, right: bool) -> Tensor:
    return _search(at, table, x, as_i32, right, None, None)


def _count(bins: Value, places: Tensor, weights: Value) -> Tensor:
    zeros = kiln.fill([bins], 0, weights.type)
    return kiln.scatter_along(zeros, places, as_tensor(weights), 0, add=True, skip=True)


@lowers(aten.bincount.default)
def _count_values(at: Site, x: Tensor, weights: Tensor | None, least: Value) -> Tensor:
    x = kiln.cast(x, kiln.i64)
    at.builder.assert_that(x >= 0, "bincount only supports non-negative inputs")
    largest = at.builder.size_from(kiln.maximum(reduce_axes("maximum", x, 0), -1))
    bins = kiln.maximum(kiln.maximum(largest + 1, least), 0)
    return _count(bins, x, convert(1 if weights is None else weights, at.dtype))


@lowers(aten.histc.default)
def _histogram(at: Site, x: Tensor, bins: Value, first: Value, last: Value) -> Tensor:
    x = widen(flattened(x)) if x.type.is_float else kiln.cast(flattened(x), kiln.f64)
    low: Value
    high: Value
    low, high = (kiln.cast(convert(limit, torch.float64), x.type) for limit in (first, last))
    if not all(isinstance(limit, int | float) for limit in (first, last)):
        is_given = low != high
    else:
        is_given = kiln.cast(first != last or x.size(0).same_as(0), kiln.i1)
    low = select(is_given, low, reduce_axes("minimum", x, 0))
    high = select(is_given, high, reduce_axes("maximum", x, 0))
    low, high = select(low == high, low - 1, low), select(low == high, high + 1, high)
    at.builder.assert_that(abs(high - low) < math.inf, "histc: the range is not finite")
    place = kiln.cast((x - low) * kiln.cast(bins, x.type) / (high - low), kiln.i64)
    places = select((x >= low) & (x <= high), kiln.minimum(place, bins - 1), -1)
    return _count(bins, places, kiln.cast(1, kiln.i64))


def _runs(at: Site, values: Tensor) -> list[Tensor]:
    """The first of each run of equal values, the run of each value, and the runs' lengths."""
    is_first = kiln.generic(
        values.shape, lambda i: (i == 0) | (values[i] != values.at_or([i - 1], 0))
    )
    starts = kiln.ops.positions_of(at.builder, is_first)
    return [
        kiln.gather_or(values, starts, 0, 0),
        kiln.cumsum(kiln.cast(is_first, kiln.i64), 0) - 1,
        kiln.generic(starts.shape, lambda i: starts.at_or([i + 1], values.size(0)) - starts[i]),
    ]


@lowers(aten._unique2.default)
def _unique(at: Site, x: Tensor, _: bool, has_inverse: bool, has_counts: bool) -> list[Value]:
    values, order = _sorted(flattened(x), 0)
    distinct, runs, counts = _runs(at, values)
    inverse = kiln.scatter_along(kiln.fill(runs.shape, 0, kiln.i64), order, runs, 0, skip=True)
    return [distinct, *_if_asked(kiln.reshape(inverse, x.shape), has_inverse, counts, has_counts)]


@lowers(aten.unique_consecutive.default)
def _unique_neighbours(
    at: Site, x: Tensor, has_inverse: bool, has_counts: bool, axis: int | None
) -> list[Value]:
    if axis is not None and x.rank > 1:
        raise UnsupportedError("kiln compares only single elements")
    distinct, runs, counts = _runs(at, flattened(x))
    return [distinct, *_if_asked(kiln.reshape(runs, x.shape), has_inverse, counts, has_counts)]


def _if_asked(inverse: Tensor, has_inverse: bool, counts: Tensor, has_counts: bool) -> list[Value]:
    return [inverse if has_inverse else None, counts if has_counts else None]
