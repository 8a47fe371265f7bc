"""Small helpers for shapes and subscripts."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch

import kiln
from kiln import Index, Tensor
from kiln.torch.errors import UnsupportedError
from kiln.torch.sizes import as_index

aten = torch.ops.aten
Place = Sequence[Any]  # a subscript for each axis


def replaced(items: Place, axis: int, item: Any) -> list[Any]:
    copy = list(items)
    copy[axis] = item
    return copy


def without(items: Place, axis: int) -> list[Any]:
    copy = list(items)
    del copy[axis]
    return copy


def inserted(items: Place, axis: int, item: Any) -> list[Any]:
    return [*items[:axis], item, *items[axis:]]


def count_of(sizes: Iterable[Any]) -> Index:
    return as_index(math.prod(sizes))


def counter_type(count: Index) -> kiln.DType:
    """The narrower one, which vectorizes better, if it holds `count`."""
    return kiln.i32 if (count.as_constant() or 2**31) < 2**31 else kiln.i64


def flattened(x: Tensor) -> Tensor:
    return kiln.reshape(x, [count_of(x.shape)])


def with_an_axis(x: Tensor, axis: int) -> tuple[Tensor, int]:
    """PyTorch lets axis 0 or -1 of a tensor of rank 0 stand for an axis of size 1."""
    return (x, axis % x.rank) if x.rank else (flattened(x), 0)


def axes_of(x: Tensor, axes: int | Sequence[int] | None) -> list[int]:
    """None of them means all."""
    listed = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return sorted(axis % x.rank for axis in listed) if x.rank else []


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    return kiln.generic(replaced([1] * rank, axis, vector.size(0)), lambda *i: vector[i[axis]])


def entry_of(x: Tensor, k: Any) -> Tensor:
    """x[k], along the first axis."""
    return kiln.generic(x.shape[1:], lambda *i: x[(k, *i)])


def positions(x: Tensor, axis: int) -> Tensor:
    """Each element's position along an axis."""
    return kiln.generic(x.shape, lambda *i: i[axis])


def ravel(place: Place, shape: Place) -> Any:
    offset: Any = 0
    for index, size in zip(place, shape, strict=True):
        offset = offset * size + index
    return offset


def unravel(offset: Any, shape: Place) -> list[Any]:
    place = []
    for size in reversed(shape[1:]):
        place.append(offset % kiln.maximum(as_index(size), 1))
        offset = offset // kiln.maximum(as_index(size), 1)
    return [offset, *reversed(place)] if shape else []


def each_axis(values: Sequence[Any], count: int) -> list[Any]:
    """One entry stands for every spatial axis."""
    return list(values) * count if len(values) == 1 else list(values)


def static(sizes: Iterable[Any]) -> list[int]:
    known = [as_index(size).as_constant() for size in sizes]
    if None in known:
        raise UnsupportedError("its window must have a static size")
    return [size for size in known if size is not None]
