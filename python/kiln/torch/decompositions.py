"""How the operators that have no rule are spelled in those that do."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch._decomp import core_aten_decompositions, get_decompositions

import kiln.torch.operators  # noqa: F401
from kiln.torch.layout import inverse, memory_order
from kiln.torch.lowering import RULES, Operator
from kiln.torch.tracing import SPELLINGS

aten = torch.ops.aten
Tensor = Any  # a torch.Tensor

# PyTorch has these besides its core set.
_BORROWED = (
    *(aten._addmm_activation, aten._batch_norm_no_update, aten._batch_norm_with_update_functional),
    *(
        aten.as_strided_copy,
        aten.batch_norm_backward,
        aten.dist,
        aten.ldexp,
    ),
    *(aten.narrow_copy, aten.native_batch_norm, aten.permute_copy),
    *(aten.tril_indices, aten.triu_indices, aten.unbind_copy, aten.view_copy),
)


def _dropout(x: Tensor, p: float, is_training: bool | None) -> tuple[Tensor, Tensor]:
    """The mask needs only the shape, so it can be drawn before the kernels run."""
    if is_training is False or p == 0:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    # Eager mode fills it in the order of its memory.
    like = torch.empty_like(x, dtype=torch.bool)
    order = memory_order(like) or list(range(x.dim()))
    mask = aten.bernoulli.p(like.permute(order), 1 - p).permute(inverse(order))
    return x * mask * (0.0 if p == 1 else 1 / (1 - p)), mask


def _soft_margin_loss(x: Tensor, target: Tensor, reduction: int = 1) -> Tensor:
    """Eager mode rounds each step, so a narrow type overflows."""
    loss = (-x * target).exp().log1p()
    return (loss, loss.mean(), loss.sum())[reduction]


def _attention_gradients(
    gradient: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    result: Tensor,
    _log_sums: Tensor,
    _dropout: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    """Computes the probabilities again, so the forward pass keeps nothing but its result."""
    given, wide = (q, k, v), torch.promote_types(q.dtype, torch.float32)
    gradient, q, k, v, result = (x.to(wide) for x in (gradient, q, k, v, result))
    sharing = q.shape[-3] // k.shape[-3]
    if sharing != 1:
        k, v = (x.repeat_interleave(sharing, -3) for x in (k, v))
    scale = 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    scores = q @ k.mT * scale
    if attn_mask is not None:
        scores = scores + attn_mask
    if is_causal:
        rows, columns = (torch.arange(size, device=q.device) for size in scores.shape[-2:])
        scores = torch.where(columns <= rows[:, None], scores, -math.inf)
    weights = scores.softmax(-1) if attn_mask is None else aten._safe_softmax(scores, -1)
    of_scores = weights * (gradient @ v.mT - (gradient * result).sum(-1, keepdim=True)) * scale
    of_keys, of_values = of_scores.mT @ q, weights.mT @ gradient
    if sharing != 1:
        of_keys, of_values = (x.unflatten(-3, (-1, sharing)).sum(-3) for x in (of_keys, of_values))
    # Later views expect the operator's own layout, in which positions come before heads.
    return tuple(
        x.to(like.dtype).transpose(1, 2).contiguous().transpose(1, 2)
        for x, like in zip((of_scores @ k, of_keys, of_values), given, strict=True)
    )


def _multi_head_attention(
    q: Tensor, k: Tensor, v: Tensor, _width: int, heads: int, *rest: Any
) -> tuple[Tensor, Tensor]:
    """The inference path of nn.MultiheadAttention, in which any mask is a boolean one."""
    weight, bias, out_weight, out_bias, *options = rest
    mask, needs_weights, averages, mask_kind = options + [None, True, True, None][len(options) :]
    q, k, v = (
        F.linear(*each).unflatten(-1, (heads, -1)).transpose(1, 2)
        for each in zip((q, k, v), weight.chunk(3), bias.chunk(3), strict=True)
    )
    if mask is not None:
        mask = (mask[:, None, None] if mask_kind == 1 else mask) == 0
    weights = q.new_empty(0)
    if needs_weights:
        scores = q @ k.mT / math.sqrt(q.shape[-1])
        weights = (scores if mask is None else torch.where(mask, scores, -math.inf)).softmax(-1)
        y, weights = weights @ v, weights.mean(1) if averages else weights
    else:
        y = F.scaled_dot_product_attention(q, k, v, mask)
        y = y if mask is None else torch.where(mask.any(-1, keepdim=True), y, math.nan)
    return F.linear(y.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    """The inference path of nn.TransformerEncoderLayer."""
    projections, (uses_gelu, norms_first, eps), weights = rest[:4], rest[4:7], rest[7:15]
    mask, mask_kind = (*rest[15:], None, None)[:2]

    def attend(y: Tensor) -> Tensor:
        options = (mask, False, False, mask_kind)
        return _multi_head_attention(y, y, y, width, heads, *projections, *options)[0]

    def feed_forward(y: Tensor) -> Tensor:
        return F.linear((F.gelu if uses_gelu else F.relu)(F.linear(y, *weights[4:6])), *weights[6:])

    for block, norm in ((attend, weights[:2]), (feed_forward, weights[2:4])):
        if norms_first:
            x = x + block(F.layer_norm(x, [width], *norm, eps))
        else:
            x = F.layer_norm(x + block(x), [width], *norm, eps)
    return x


@functools.cache
def decompositions() -> dict[Operator, Callable[..., Any]]:
    table = {**core_aten_decompositions().materialize(), **get_decompositions(_BORROWED)}
    return {
        **{operator: spelling for operator, spelling in table.items() if operator not in RULES},
        **SPELLINGS,
        aten._native_multi_head_attention.default: _multi_head_attention,
        aten._transformer_encoder_layer_fwd.default: _encoder_layer,
        aten.soft_margin_loss.default: _soft_margin_loss,
        aten.native_dropout.default: _dropout,
        aten._scaled_dot_product_flash_attention_for_cpu_backward.default: _attention_gradients,
    }
