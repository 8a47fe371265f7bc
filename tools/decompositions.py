"""How PyTorch's operators are spelled before torch-mlir sees them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import torch
from torch_mlir.extras.fx_decomp_util import get_decomposition_table

aten = torch.ops.aten
Tensor = Any  # a torch.Tensor


def var_mean(
    x: Tensor, dim: Sequence[int] | None = None, *, correction: Any = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    """torch-mlir would compute the variance of every normalization in f64."""
    axes = list(dim or range(x.dim()))
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    mean = wide.mean(axes, keepdim=True)
    variance = (wide - mean).square().mean(axes, keepdim=keepdim)
    if correction != 0:
        count = wide.new_full((), math.prod(x.shape[axis] for axis in axes))
        variance = variance * (count / (count - (1 if correction is None else correction)))
    return variance.to(x.dtype), wide.mean(axes, keepdim=keepdim).to(x.dtype)


def var(x: Tensor, *arguments: Any, **options: Any) -> Tensor:
    return var_mean(x, *arguments, **options)[0]


def view(x: Tensor, shape: Sequence[Any]) -> Any:
    """With several dynamic sizes, torch-mlir guesses which axes belong together, often wrongly."""
    counts = [sum(not isinstance(size, int) for size in sizes) for sizes in (x.shape, shape)]
    if x.dim() <= 1 or max(counts) <= 1:
        return NotImplemented
    return torch.ops.prims.collapse(x, 0, x.dim() - 1).view(shape)


def group_norm(
    x: Tensor, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Tensor:
    rows = x.reshape(x.shape[0], groups, -1)
    y = torch.nn.functional.layer_norm(rows, rows.shape[2:], eps=eps).reshape(x.shape)
    by_channel = (-1, *[1] * (x.dim() - 2))
    y = y if weight is None else y * weight.reshape(by_channel)
    return y if bias is None else y + bias.reshape(by_channel)


def convolution(x: Tensor, weight: Tensor, bias: Any, *options: Any) -> Any:
    """torch-mlir spreads out the image of a transposed one with zeros, which multiplies the work.

    Here each position within a stride is a plain convolution, and their results interleave.
    """
    strides, padding, dilation, is_transposed, extra, groups = options
    count, sides = x.dim() - 2, weight.shape[2:]
    if (
        not is_transposed
        or groups != 1
        or max(dilation) > 1
        or max(strides) == 1
        or not len(strides) == len(padding) == len(extra) == count
        or not all(isinstance(size, int) for size in x.shape)
        or any(side % stride for side, stride in zip(sides, strides, strict=True))
        or any(more > less for more, less in zip(extra, padding, strict=True))
    ):
        return NotImplemented
    taps = [side // stride for side, stride in zip(sides, strides, strict=True)]
    tap_axes, phase_axes = range(2, 2 + 2 * count, 2), range(3, 3 + 2 * count, 2)
    split = weight.reshape(*weight.shape[:2], *chain(*zip(taps, strides, strict=True)))
    filters = split.flip(list(tap_axes)).permute(1, *phase_axes, 0, *tap_axes).flatten(0, count)
    ones, border = [1] * count, [tap - 1 for tap in taps]
    phases = aten.convolution(x, filters, None, ones, border, ones, False, [0] * count, 1)
    order = chain(*((2 + count + axis, 2 + axis) for axis in range(count)))
    y = phases.unflatten(1, (-1, *strides)).permute(0, 1, *order)
    for axis, (less, more) in enumerate(zip(padding, extra, strict=True), 2):
        y = y.flatten(axis, axis + 1)
        y = y.narrow(axis, less, y.shape[axis] - 2 * less + more)
    return (y if bias is None else y + bias.reshape(-1, *ones)).contiguous()


def distances(x: Tensor, y: Tensor, p: float, _mode: Any) -> Tensor:
    return torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1)


def power(x: Tensor, exponent: Any) -> Any:
    """torch-mlir raises only floats to a power."""
    if x.is_floating_point() or not isinstance(exponent, int) or not 1 <= exponent <= 64:
        return NotImplemented
    return math.prod([x] * exponent)


def top_k(x: Tensor, k: int, dim: int = -1, largest: bool = True, *_: Any) -> Any:
    """One pass for each element, as kiln cannot sort."""
    if not isinstance(k, int) or not 1 <= k <= 64 or not x.is_floating_point():
        return NotImplemented
    keys = x.transpose(dim, -1) * (1 if largest else -1)
    positions = torch.arange(keys.shape[-1])
    is_left, picks = torch.ones_like(keys, dtype=torch.bool), []
    if not largest:  # NaN counts as the largest value
        keys = torch.where(keys.isnan(), -math.inf, keys)
    for _pick in range(k):
        best = torch.where(is_left, keys, -math.inf).amax(-1, keepdim=True)
        is_best = is_left & ((keys == best) | keys.isnan())
        picks.append(torch.where(is_best, positions, keys.shape[-1]).amin(-1, keepdim=True))
        is_left = is_left & (positions != picks[-1])
    indices = torch.cat(picks, -1).transpose(dim, -1)
    return x.gather(dim, indices), indices


def index_put(x: Tensor, indices: Sequence[Any], *rest: Any) -> Any:
    """torch-mlir passes a negative index on to its scatter, which would skip it."""
    given = [index for index in indices if index is not None]
    if any(index.dtype == torch.bool or hasattr(index, "is_wrapped") for index in given):
        return NotImplemented
    wrapped = list(indices)
    for axis, index in enumerate(indices):
        if index is not None:
            wrapped[axis] = torch.where(index < 0, index + x.shape[axis], index)
            wrapped[axis].is_wrapped = True
    return aten.index_put.default(x, wrapped, *rest)


def convert(usual: Callable[..., Any], x: Tensor, **options: Any) -> Any:
    """torch-mlir would convert a float to a signed byte, which cannot hold 128 and up."""
    if options.get("dtype") == torch.uint8 and x.is_floating_point():
        x = x.to(torch.int32)
    return usual(x, **options)


def respell(graph: Any) -> None:
    """torch-mlir takes no weight as an item of a list, and no power of a size."""

    def add(function: Any, like: Any, *arguments: Any) -> Any:
        added = graph.call_function(function, arguments)
        added.meta["val"] = like.meta["val"]
        return added

    def as_computed(item: Any) -> Any:
        is_input = getattr(item, "op", "") == "placeholder" and torch.is_tensor(item.meta["val"])
        return add(aten.clone.default, item, item) if is_input else item

    for node in [node for node in graph.nodes if node.op == "call_function"]:
        with graph.inserting_before(node):
            for position, argument in enumerate(node.args):
                if isinstance(argument, list):
                    node.update_arg(position, [as_computed(item) for item in argument])
            if node.target is operator.pow and isinstance(node.args[1], int) and node.args[1] > 0:
                product = node.args[0]
                for _ in range(node.args[1] - 1):
                    product = add(operator.mul, node, product, node.args[0])
                node.replace_all_uses_with(product)
                graph.erase_node(node)


def decompositions(keep_attention: bool) -> dict[Any, Callable[..., Any]]:
    table = dict(get_decomposition_table())
    if keep_attention:
        del table[aten.scaled_dot_product_attention.default]
    table[aten.var_mean.correction] = var_mean
    table[aten.var.correction] = var
    table[aten.group_norm.default] = group_norm
    table[aten.convolution.default] = convolution
    table[aten._cdist_forward.default] = distances
    table[aten._to_copy.default] = functools.partial(convert, table[aten._to_copy.default])
    table[aten.index_put.default] = index_put
    table[aten.pow.Tensor_Scalar] = power
    table[aten.__lshift__.Tensor] = torch.bitwise_left_shift
    table[aten.__rshift__.Tensor] = torch.bitwise_right_shift
    table[aten.topk.default] = top_k
    table[aten.view.default] = view
    table[aten.isfinite.default] = lambda x: x * 0 == 0
    return table
