"""The attention workloads."""

from __future__ import annotations

import numpy as np
import torch.nn.functional as F
from ml_dtypes import bfloat16
from numpy.random import Generator
from numpy.typing import DTypeLike

from benchmarks.kernels.suite import (
    Array,
    Result,
    Tensor,
    Workload,
    gaussian,
    log_sum_exp,
    wide,
    workload,
)

ATTENTION = "attention"


def one_head(q: Array, k: Array, v: Array, causal: bool) -> Array:
    scores = wide(q) @ wide(k).T / np.sqrt(q.shape[1])
    if causal:
        scores[np.triu_indices(len(q), 1)] = -np.inf
    return np.asarray(np.exp(scores - log_sum_exp(scores)) @ wide(v))


def attention(
    random: Generator, sizes: tuple[int, int, int, int], dtype: DTypeLike, causal: bool = False
) -> Workload:
    heads, queries, keys, depth = sizes
    q = (2 * gaussian(random, (heads, queries, depth))).astype(dtype)  # so that few keys count
    k = gaussian(random, (heads, keys, depth), dtype)
    v = random.uniform(-1, 1, (heads, keys, depth)).astype(dtype)
    exact = np.stack([one_head(*head, causal) for head in zip(q, k, v, strict=True)])

    def expression(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=causal)[0]

    def in_f32(q: Tensor, k: Tensor, v: Tensor, y: Tensor) -> Tensor:
        return y.copy_(expression(q.float(), k.float(), v.float()))

    # The weights may be rounded to the type of the values, and then the result is.
    tolerance = 2e-5 + float(np.spacing(np.ones((), dtype)))
    pairs = queries * (keys + 1) // 2 if causal else queries * keys
    return Workload(
        [q, k, v],
        [Result(exact, dtype, absolute=tolerance)],
        expression,
        [] if dtype is np.float32 else [in_f32],
        flops=4 * heads * pairs * depth,
    )


@workload(ATTENTION)
def attention_f32(random: Generator) -> Workload:
    return attention(random, (16, 1024, 1024, 64), np.float32)


@workload(ATTENTION)
def attention_f16(random: Generator) -> Workload:
    return attention(random, (16, 1024, 1024, 64), np.float16)


@workload(ATTENTION)
def attention_causal(random: Generator) -> Workload:
    return attention(random, (8, 2048, 2048, 128), bfloat16, causal=True)


@workload(ATTENTION)
def attention_decode(random: Generator) -> Workload:
    return attention(random, (32, 1, 4096, 128), np.float16)
