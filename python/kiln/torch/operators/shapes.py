"""Views, and the operators that only move elements by their positions."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

import kiln
from kiln import Index, Tensor
from kiln.torch.dtypes import STORED, Value, convert, from_stored, to_stored
from kiln.torch.errors import UnsupportedError
from kiln.torch.layout import example_of, inverse, memory_order, offset_of, permuted
from kiln.torch.lowering import MAX_RANK, Operator, Site, lowers
from kiln.torch.operators.axes import (
    Place,
    aten,
    axes_of,
    flattened,
    inserted,
    replaced,
    unravel,
    without,
)
from kiln.torch.operators.elementwise import bits_of
from kiln.torch.sizes import as_index, expression_of


def is_view(node: Node) -> bool:
    producer = node.args[0] if node.target is operator.getitem else node
    return isinstance(producer.target, torch._ops.OpOverload) and bool(producer.target.is_view)


def readers_of(node: Node, is_seen_through: Callable[[Node], bool] = is_view) -> Iterator[Node]:
    """The users of a node and of its views, those views included."""
    pending = list(node.users)
    while pending:
        yield (user := pending.pop())
        if is_seen_through(user):
            pending += user.users


def base_of(node: Node) -> Node:
    """The node that owns the memory."""
    while is_view(node):
        node = node.args[0]
    return node


lowers(
    *(aten.alias, aten.detach, aten.clone, aten._to_copy, aten.expand, aten.lift_fresh_copy),
    *(aten._conj_physical, aten.conj_physical, torch.ops.prims.convert_element_type),
)(lambda at, x: x)
lowers(aten.copy.default)(lambda at, old, new: new)
lowers(aten._neg_view)(lambda at, x: -x)
lowers(aten.view.default)(lambda at, x: kiln.reshape(x, at.shape))
lowers(aten.permute)(lambda at, x, order: permuted(x, [axis % x.rank for axis in order]))
lowers(aten.unsqueeze)(lambda at, x, axis: kiln.ops.unsqueeze(x, [axis]))


@lowers(aten.squeeze.dims)
def _squeeze(at: Site, x: Tensor, axes: list[int]) -> Tensor:
    listed = axes_of(x, axes) if axes else []
    ones = [axis for axis in listed if statically_known_true(at.example(0).shape[axis] == 1)]
    for axis in sorted(set(listed) - set(ones)):
        is_kept = expression_of(at.example(0).shape[axis] != 1)
        at.lowering.sizes.check(is_kept, f"the trace assumed that axis {axis} is not of size 1")
    return kiln.ops.squeeze(x, ones)


def _from_the_start(at: Site, position: int, size: Index) -> Index:
    """An argument that counts from the end if it is negative."""
    example = at.example(position)
    place = as_index(at.lowering.sizes.value(example))
    if statically_known_true(example >= 0):
        return place
    if statically_known_true(example < 0):
        return place + size
    return place - size * kiln.minimum(kiln.maximum(place, -1), 0)


def _slice_start(at: Site, position: int, size: Index) -> Index:
    """It may lie past the end, since the slice is then empty."""
    if at.example(position) is None:
        return Index(0)
    start = _from_the_start(at, position, size)
    return start if statically_known_true(at.example(position) >= 0) else kiln.maximum(start, 0)


def _note_offset(at: Site, axis: int, first: Index) -> None:
    """A view that starts at a place from data has a symbol for its offset, which is checked."""
    sizes, whole = at.lowering.sizes, at.example(0)
    if sizes.is_new(at.result.storage_offset()):
        offset = sizes.value(whole.storage_offset()) + first * sizes.value(whole.stride(axis))
        sizes.define(at.result.storage_offset(), offset)


@lowers(aten.slice.Tensor)
def _slice(at: Site, x: Tensor, axis: int, start: Value, end: Value, step: Value) -> Tensor:
    size = x.size(axis)
    first = _slice_start(at, 2, size)
    _note_offset(at, axis, kiln.minimum(first, size))
    if at.lowering.sizes.is_new(at.result.shape[axis]):
        is_open = end is None or (isinstance(end, int) and end > 2**48)
        last = size if is_open else kiln.minimum(_from_the_start(at, 3, size), size)
        shape = replaced(x.shape, axis, kiln.maximum((last - first + step - 1) // step, 0))
    else:
        shape = at.shape
    if shape[axis].same_as(size):
        return x
    return kiln.generic(shape, lambda *i: x[replaced(i, axis, first + i[axis] * step)])


def _selected(at: Site, position: int, size: Index) -> Index:
    place = _from_the_start(at, position, size)
    kiln.require(place >= 0, "the index is out of range")
    kiln.require(place < size, "the index is out of range")
    return place


@lowers(aten.select.int)
def _select(at: Site, x: Tensor, axis: int) -> Tensor:
    place = _selected(at, 2, x.size(axis))
    _note_offset(at, axis, place)
    return kiln.generic(without(x.shape, axis), lambda *i: x[inserted(i, axis % x.rank, place)])


@lowers(aten.split_with_sizes)
def _split(at: Site, x: Tensor, sizes: list[Value], axis: int) -> list[Tensor]:
    parts, start = [], Index(0)
    for size in sizes:
        parts.append(kiln.slice(x, axis, start, start + size))
        start += size
    return parts


def _put_slice(x: Tensor, part: Tensor, axis: int, first: Index, step: Value) -> Tensor:
    """A short part is written into `x`, in place if that can be. A long one is fused instead."""
    length, size = part.size(axis).as_constant(), x.size(axis).as_constant()
    if length == 0:
        return x
    if length is not None and (size is None or 4 * length < size):
        return kiln.scatter(
            x,
            part.shape,
            lambda *i: replaced(i, axis, first + i[axis] * step),
            lambda old, *i: part[i],
        )

    def element(*i: Index) -> Value:
        place = i[axis] - first
        is_inside = (place >= 0) & (place // step < part.size(axis)) & (place % step == 0)
        return kiln.select(is_inside, part.at_or(replaced(i, axis, place // step), 0), x[i])

    return kiln.generic(x.shape, element)


@lowers(aten.slice_scatter)
def _slice_scatter(
    at: Site, x: Tensor, part: Tensor, axis: int, start: Value, end: Value, step: Value
) -> Value:
    part = convert(part, at.dtype)
    if part.size(axis).same_as(x.size(axis)):
        return part
    return _put_slice(x, part, axis, _slice_start(at, 3, x.size(axis)), step)


@lowers(aten.select_scatter)
def _select_scatter(at: Site, x: Tensor, part: Tensor, axis: int) -> Tensor:
    part = kiln.ops.unsqueeze(convert(part, at.dtype), [axis % x.rank])
    return _put_slice(x, part, axis, _selected(at, 3, x.size(axis)), 1)


def _on_diagonal(i: Place, offset: int, rows: int, columns: int) -> list[Any]:
    rank = len(i) + 1
    diagonal = {rows % rank: i[-1] + max(-offset, 0), columns % rank: i[-1] + max(offset, 0)}
    others = iter(i)
    return [diagonal[axis] if axis in diagonal else next(others) for axis in range(rank)]


@lowers(aten.diagonal.default)
def _diagonal(at: Site, x: Tensor, offset: int, rows: int, columns: int) -> Tensor:
    return kiln.generic(at.shape, lambda *i: x[_on_diagonal(i, offset, rows, columns)])


@lowers(aten.diagonal_scatter)
def _diagonal_scatter(
    at: Site, x: Tensor, part: Tensor, offset: int, rows: int, columns: int
) -> Tensor:
    part = convert(part, at.dtype)
    return kiln.scatter(
        x, part.shape, lambda *i: _on_diagonal(i, offset, rows, columns), lambda old, *i: part[i]
    )


@lowers(aten.unfold)
def _unfold(at: Site, x: Tensor, axis: int, size: Value, step: Value) -> Tensor:
    if x.rank == 0:
        return x
    axis %= x.rank
    return kiln.generic(at.shape, lambda *i: x[replaced(i[:-1], axis, i[axis] * step + i[-1])])


def _memory_of(at: Site) -> tuple[Tensor, list[int], Value]:
    """The memory of the first argument, the order of its owner's axes, and where it starts."""
    base = base_of(at.node.args[0])
    example = example_of(base)
    order = memory_order(example)
    if order is None or example.dtype != at.dtype or not _is_all_of_its_memory(example):
        raise UnsupportedError("it reaches memory outside the tensor")
    start = at.lowering.sizes.value(at.example(0).storage_offset())
    return permuted(at.lowering.value(base), order), order, start


def _is_all_of_its_memory(example: Any) -> bool:
    size = example.untyped_storage().nbytes()
    return bool(statically_known_true(size == example.numel() * example.element_size()))


@lowers(aten.as_strided.default)
def _as_strided(at: Site, x: Tensor, shape: Place, strides: Place, offset: Value) -> Tensor:
    memory, _, start = _memory_of(at)
    flat, first = flattened(memory), start if offset is None else offset
    return kiln.generic(at.shape, lambda *i: flat[offset_of(i, strides, first)])


@lowers(aten.as_strided_scatter.default)
def _as_strided_scatter(
    at: Site, x: Tensor, part: Tensor, shape: Place, strides: Place, offset: Value
) -> Tensor:
    if is_view(at.node.args[0]):
        raise UnsupportedError("it reaches memory outside the tensor")
    memory, order, _ = _memory_of(at)
    part = convert(part, at.dtype)
    first = 0 if offset is None else offset
    changed = kiln.scatter(
        memory,
        part.shape,
        lambda *i: unravel(as_index(offset_of(i, strides, first)), memory.shape),
        lambda old, *i: part[i],
    )
    return permuted(changed, inverse(order))


@lowers(aten.view.dtype)
def _reinterpret(at: Site, x: Tensor) -> Tensor:
    source, target = to_stored(x, at.example(0).dtype), STORED[at.dtype]
    if kiln.i1 in (source.type, target):
        raise UnsupportedError("kiln does not show the bits of a bool")
    bits, wanted = bits_of(source), bits_of(kiln.cast(0, target)).type
    ratio = max(target.size // source.type.size, source.type.size // target.size)

    def element(*i: Index) -> Value:
        if target.size < source.type.size:
            whole = kiln.cast(bits[(*i[:-1], i[-1] // ratio)], kiln.i64)
            return kiln.cast(whole >> (i[-1] % ratio * 8 * target.size), wanted)
        parts = [bits[(*i[:-1], i[-1] * ratio + k)] for k in range(ratio)]
        width = 8 * source.type.size
        shifted = [kiln.cast_unsigned(part, wanted) << (k * width) for k, part in enumerate(parts)]
        return functools.reduce(operator.or_, shifted)

    moved = bits if ratio == 1 else kiln.generic(at.shape, element)
    return from_stored(kiln.bitcast(moved, target), at.dtype)


@lowers(aten.cat.default)
def _concatenate(at: Site, parts: list[Tensor], axis: int) -> Tensor:
    # An empty vector may stand among tensors of any rank.
    kept = [x for x in parts if x.rank > 1 or x.size(0).as_constant() != 0]
    order = memory_order(at.result) or list(range(at.result.dim()))  # in case it is stored
    joined = [permuted(convert(x, at.dtype), order) for x in kept]
    return permuted(kiln.ops.concat(joined, order.index(axis % len(order))), inverse(order))


@lowers(aten.flip)
def _flip(at: Site, x: Tensor, axes: list[int]) -> Tensor:
    return functools.reduce(kiln.ops.flip, axes if x.rank else [], x)


def _roll_axis(x: Tensor, shift: Value, axis: int) -> Tensor:
    size = x.size(axis)
    cut = size - shift % kiln.maximum(size, 1)
    return kiln.ops.concat([kiln.slice(x, axis, cut, size), kiln.slice(x, axis, 0, cut)], axis)


@lowers(aten.roll)
def _roll(at: Site, x: Tensor, shifts: list[Value], axes: list[int]) -> Tensor:
    if not axes or x.rank == 0:
        return kiln.reshape(_roll_axis(flattened(x), shifts[0], 0), x.shape)
    for shift, axis in zip(shifts, axes, strict=True):
        x = _roll_axis(x, shift, axis)
    return x


@lowers(aten.repeat)
def _repeat(at: Site, x: Tensor, times: list[Value]) -> Tensor:
    x = kiln.ops.unsqueeze(x, list(range(len(times) - x.rank)))
    for axis, count in reversed(list(enumerate(times))):
        if not as_index(count).same_as(1):
            x = _repeat_axis(x, axis, count)
    return x


def _repeat_axis(x: Tensor, axis: int, count: Value) -> Tensor:
    size = x.size(axis)
    shape = replaced(x.shape, axis, count * size)
    if size.as_constant() is not None or x.rank == MAX_RANK:
        return kiln.generic(shape, lambda *i: x[replaced(i, axis, i[axis] % size)])
    # Each copy is a run, where the other way would divide by an unknown size for each element.
    return kiln.scatter(
        kiln.fill(shape, 0, x.type),
        inserted(x.shape, axis, count),
        lambda *i: replaced(without(i, axis), axis, i[axis] * size + i[axis + 1]),
        lambda old, *i: x[without(i, axis)],
    )


def _margins(x: Tensor, padding: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    unpadded = [0] * (x.rank - len(padding) // 2)
    return [*unpadded, *reversed(padding[::2])], [*unpadded, *reversed(padding[1::2])]


@lowers(aten.constant_pad_nd)
def _pad(at: Site, x: Tensor, padding: list[Value], value: Value) -> Tensor:
    before, after = _margins(x, padding)
    for size, *margins in zip(x.shape, before, after, strict=True):
        left = sum((kiln.minimum(as_index(margin), 0) for margin in margins), size)
        kiln.require(left >= 0, "the padding removes more than there is")
    return kiln.ops.pad(x, before, after, convert(value, at.dtype))


def _border(operators: Sequence[Operator], place: Any) -> None:
    @lowers(*operators)
    def rule(at: Site, x: Tensor, padding: list[Value]) -> Tensor:
        before, after = _margins(x, padding)
        if all(statically_known_true(margin >= 0) for margin in at.example(1)):
            return kiln.ops.pad_border(x, before, after, place[0])
        # What a negative padding cuts off is still there to be repeated at the other end.
        return kiln.generic(
            at.shape, lambda *i: x[list(map(place[1], map(operator.sub, i, before), x.shape))]
        )


_border(
    (aten.reflection_pad1d, aten.reflection_pad2d, aten.reflection_pad3d),
    ("reflect", lambda i, size: kiln.minimum(kiln.maximum(i, -i), 2 * size - 2 - i)),
)
_border(
    (aten.replication_pad1d, aten.replication_pad2d, aten.replication_pad3d),
    ("edge", lambda i, size: kiln.minimum(kiln.maximum(i, 0), size - 1)),
)
