"""Keeps whole the operators that PyTorch would split while tracing, whatever the table says.

Its pieces for a nearest resize disagree with eager mode, and those for a recurrent layer unroll it
at the example's length.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._C import DispatchKey
from torch._decomp.decompositions import upsample_compute_output_size
from torch.utils._pytree import tree_leaves

from kiln.torch.lowering import Operator
from kiln.torch.operators.recurrent import LAYERS
from kiln.torch.operators.resizing import RESIZES, gradient_of

_KEYS = (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd)


def _resize_by_factors(plain: Operator, x: Any, size: Any, *rest: Any) -> Any:
    *corners, factors = rest
    size = upsample_compute_output_size(x.size(), size, factors)
    return plain(x, size, *corners, *(factors or [None] * len(size)))


def _recur(kind: str, usual: Callable[..., Any], *arguments: Any) -> Any:
    x, state, weights, has_biases, layers, dropout, is_training, is_two_way, batch_first = arguments
    is_plain = len(weights) == layers * (1 + is_two_way) * (2 + 2 * has_biases)
    tensors = tree_leaves((x, state, weights))
    has_gradient = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
    if not is_plain or has_gradient or (dropout and is_training):
        return usual(*arguments)
    x = x.transpose(0, 1) if batch_first else x
    y, *last = torch.ops.kiln.recurrent(kind, x, tree_leaves(state), weights, layers, is_two_way)
    return y.transpose(0, 1) if batch_first else y, *last


def _resize_gradient_shape(gradient: Any, _: Any, input_shape: Any, *options: Any) -> Any:
    """PyTorch's own takes no symbolic size."""
    return gradient.new_empty(input_shape)


def _count_windows(size: Any, taps: int, before: int, after: int, *options: Any) -> Any:
    """PyTorch's own asks whether the last one starts inside, which holds for only some sizes."""
    stride, dilation, ceil_mode = options
    room = size + before + after - dilation * (taps - 1) - 1
    if ceil_mode:
        room = torch.sym_min(room + stride - 1, size + before - 1)
    return room // stride + 1


SPELLINGS = {
    **{packet.vec: functools.partial(_resize_by_factors, packet.default) for packet in RESIZES},
    **{
        layer: functools.partial(_recur, kind, layer.py_kernels[DispatchKey.Autograd])
        for kind, layer in LAYERS.items()
    },
}


@contextlib.contextmanager
def whole_operators() -> Iterator[None]:
    with contextlib.ExitStack() as stack:

        def kernels_of(operator: Operator) -> Any:
            operator._dispatch_cache.clear()
            stack.callback(operator._dispatch_cache.clear)
            return stack.enter_context(mock.patch.dict(operator.py_kernels))

        stack.enter_context(
            mock.patch("torch._meta_registrations.pooling_output_shape_pad_lr", _count_windows)
        )
        for operator, spelling in SPELLINGS.items():
            kernels_of(operator).update(dict.fromkeys(_KEYS, spelling))
        for packet in RESIZES:
            kernels = kernels_of(packet.default)
            for key in _KEYS:
                kernels.pop(key, None)
            kernels_of(gradient_of(packet))[DispatchKey.Meta] = _resize_gradient_shape
        yield
