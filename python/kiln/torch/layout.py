"""Where the elements of a traced tensor lie in memory."""

from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

import kiln

Example = Any  # a fake tensor, or another result of a traced node


def example_of(node: Node) -> Example:
    return node.meta.get("val")


def memory_order(example: Example) -> list[int] | None:
    """The axes from the outermost to the innermost, if the elements fill one block of memory."""
    shape, strides = example.shape, example.stride()
    plain = list(range(len(shape)))
    if any(isinstance(size, int) and size == 0 for size in shape):
        return plain
    left = [axis for axis in plain if not statically_known_true(shape[axis] == 1)]
    found: list[int] = []
    step = padded_step = 1  # PyTorch counts an empty axis as 1 in some strides
    while left:
        fitting = [
            axis
            for axis in left
            if statically_known_true(strides[axis] == step)
            or statically_known_true(strides[axis] == padded_step)
        ]
        if not fitting:
            return None
        left.remove(fitting[-1])
        found.append(fitting[-1])
        step, padded_step = (
            step * shape[found[-1]],
            padded_step * torch.sym_max(1, shape[found[-1]]),
        )
    # An axis of size 1 keeps its place.
    outermost_first = reversed(found)
    return [next(outermost_first) if axis in found else axis for axis in plain]


def inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def permuted(x: kiln.Tensor, order: list[int]) -> kiln.Tensor:
    return x if order == sorted(order) else kiln.transpose(x, order)


def offset_of(place: Any, strides: Any, start: Any = 0) -> Any:
    return sum((index * stride for index, stride in zip(place, strides, strict=True)), start)
