"""Recurrent layers, as loops, so that one program serves every length."""

from collections.abc import Sequence
from typing import Any

import torch

import kiln
from kiln import Tensor
from kiln.torch.lowering import Site, lowers
from kiln.torch.operators.axes import aten, entry_of

# Which of PyTorch's blocks of rows each of kiln's gates is.
_GATES = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2), "rnn_tanh": (0,), "rnn_relu": (0,)}
LAYERS = {kind: getattr(aten, kind).input for kind in _GATES}


def _reordered(x: Tensor, order: Sequence[int]) -> Tensor:
    rows = x.size(0) // len(order)
    return kiln.ops.concat([kiln.slice(x, 0, k * rows, (k + 1) * rows) for k in order], 0)


def _direction(
    kind: str, x: Tensor, weights: Sequence[Tensor], state: Sequence[Tensor], reverse: bool
) -> Sequence[Tensor]:
    """The outputs, and then the last state."""
    names = ("input_weight", "hidden_weight", "input_bias", "hidden_bias")
    given: dict[str, Any] = {"hidden": state[0], "reverse": reverse}
    given |= {
        name: _reordered(each, _GATES[kind]) for name, each in zip(names, weights, strict=False)
    }
    if kind == "lstm":
        return kiln.ops.lstm(x, **given, cell=state[1])
    if kind == "gru":
        return kiln.ops.gru(x, **given, resets_product=True)
    return kiln.ops.rnn(x, **given, candidate=kiln.relu if kind == "rnn_relu" else None)


@torch.library.custom_op("kiln::recurrent", mutates_args=())  # type: ignore[untyped-decorator]
def _recurrent(
    kind: str,
    x: torch.Tensor,
    state: list[torch.Tensor],
    weights: list[torch.Tensor],
    layers: int,
    is_two_way: bool,
) -> list[torch.Tensor]:
    """Stands for one of `LAYERS` in a trace, with the steps along the first axis."""
    has_biases = len(weights) == 4 * layers * (1 + is_two_way)
    first = state if kind == "lstm" else state[0]
    return list(LAYERS[kind](x, first, weights, has_biases, layers, 0.0, False, is_two_way, False))


def _shapes(kind: str, x: Any, state: Any, weights: Any, layers: int, two_way: bool) -> list[Any]:
    outputs = x.new_empty(*x.shape[:2], state[0].shape[2] * (1 + two_way))
    return [outputs, *(each.new_empty(each.shape) for each in state)]


_recurrent.register_fake(_shapes)


@lowers(torch.ops.kiln.recurrent)
def _layers(at: Site, kind: str, x: Tensor, first: list[Tensor], *rest: Any) -> list[Tensor]:
    weights, layers, is_two_way = rest
    ways = 1 + is_two_way
    count, last = len(weights) // (layers * ways), []
    for layer in range(layers):
        outputs = []
        for k in range(layer * ways, (layer + 1) * ways):
            own, state = weights[k * count : (k + 1) * count], [entry_of(each, k) for each in first]
            output, *final = _direction(kind, x, own, state, reverse=k % ways == 1)
            outputs.append(output)
            last.append([kiln.ops.unsqueeze(each, [0]) for each in final])
        x = kiln.ops.concat(outputs, 2)
    return [x, *(kiln.ops.concat(list(parts), 0) for parts in zip(*last, strict=True))]
