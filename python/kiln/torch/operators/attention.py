"""The fused forms of scaled_dot_product_attention."""

import math
from typing import Any

import torch
from torch.fx import Node

import kiln
from kiln import Tensor
from kiln.torch.dtypes import Value, typed
from kiln.torch.errors import UnsupportedError
from kiln.torch.layout import example_of
from kiln.torch.lowering import Site, arguments_of, lowers
from kiln.torch.operators.axes import aten


def _is_filled_with(node: Any, value: float) -> bool:
    is_fill = isinstance(node, Node) and node.target in (
        aten.scalar_tensor.default,
        aten.full.default,
    )
    return is_fill and node.args[-1] == value


def _mask_of(at: Site, node: Node | None) -> Value:
    """PyTorch turns a boolean mask into one to add, from which kiln could skip no block."""
    if node is None:
        return None
    if node.target == aten.where.self and example_of(node.args[0]).dtype == torch.bool:
        condition, kept, removed = node.args
        if _is_filled_with(kept, 0) and _is_filled_with(removed, -math.inf):
            return at.lowering.value(condition)
    return at.lowering.value(node)


@lowers(
    aten._scaled_dot_product_flash_attention_for_cpu,
    aten._scaled_dot_product_flash_attention,
    aten._scaled_dot_product_efficient_attention,
    aten._scaled_dot_product_cudnn_attention,
)
def _attention(at: Site, q: Tensor, k: Tensor, v: Tensor) -> list[Value]:
    schema = at.node.target._schema
    given = dict(zip((each.name for each in schema.arguments), arguments_of(at.node), strict=True))
    if given["dropout_p"]:
        raise UnsupportedError("kiln's attention has no dropout")

    def hide_later_keys(score: Value, *i: Value) -> Value:
        return kiln.select(i[-1] <= i[-2], score, -math.inf)

    scale = given["scale"]
    result = kiln.attention(
        q,
        k,
        v,
        scale=typed(at.lowering.value(scale)) if isinstance(scale, Node) else scale,
        score=hide_later_keys if given["is_causal"] else None,
        mask=_mask_of(at, given.get("attn_mask", given.get("attn_bias"))),
    )
    return [result, *[None] * (len(schema.returns) - 1)]
