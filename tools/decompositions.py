"""How PyTorch's operators are spelled before torch-mlir sees them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch_mlir.extras.fx_decomp_util import get_decomposition_table

aten = torch.ops.aten
Tensor = torch.Tensor


def var_mean(
    x: Tensor, dim: Sequence[int] | None = None, *, correction: Any = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    """torch-mlir would compute the variance of every normalization in f64."""
    axes = list(dim or range(x.dim()))
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    mean = wide.mean(axes, keepdim=True)
    count = x.numel() // mean.numel() - (1 if correction is None else correction)
    variance = ((wide - mean) * (wide - mean)).sum(axes, keepdim=keepdim) / count
    return variance.to(x.dtype), (mean if keepdim else mean.squeeze(axes)).to(x.dtype)


def var(x: Tensor, *arguments: Any, **options: Any) -> Tensor:
    return var_mean(x, *arguments, **options)[0]


def decompositions() -> dict[Any, Callable[..., Any]]:
    table = dict(get_decomposition_table())
    del table[aten.scaled_dot_product_attention.default]  # kiln has an op for it
    table[aten.var_mean.correction] = var_mean
    table[aten.var.correction] = var
    return table
