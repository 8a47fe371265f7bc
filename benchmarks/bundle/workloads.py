"""The workloads to time: those of the CPU's race, and some that are large enough for a GPU.

A large one is named by its sizes: product_MxNxK or product_MxNxK_silu, and
attention_HEADSxTOKENSxSIZE or attention_HEADSxTOKENSxSIZE_causal.
"""

from __future__ import annotations

import re

import numpy as np
from ml_dtypes import bfloat16
from numpy.random import Generator

from benchmarks.gpu import commands, programs  # before PyTorch, for which `commands` may stand in

# isort: split
import torch.nn.functional as F

from benchmarks.kernels.products import sum_tolerance
from benchmarks.kernels.suite import (
    WORKLOADS,
    Array,
    Result,
    Tensor,
    Workload,
    gaussian,
    program_of,
)

NAMES = [
    "product_4096x4096x4096",
    "product_4096x4096x4096_silu",
    *(f"attention_32x4096x{size}{mask}" for size in (128, 64) for mask in ("", "_causal")),
    *WORKLOADS,
]
SIZED = re.compile(r"(product|attention)_(\d+)x(\d+)x(\d+)(_silu|_causal)?")


def product(random: Generator, m: int, n: int, k: int, epilogue: bool) -> Workload:
    a = gaussian(random, (m, k), bfloat16)
    b = (gaussian(random, (k, n)) * k**-0.5).astype(bfloat16)  # so that SiLU bends at the sums
    inputs, exact = [a, b], a.astype(np.float32) @ b.astype(np.float32)
    if epilogue:
        inputs.append(gaussian(random, (n,), bfloat16))
        exact += inputs[2].astype(np.float32)
        exact /= 1 + np.exp(-exact)

    def expression(a: Tensor, b: Tensor, *bias: Tensor) -> Tensor:
        return F.silu(bias[0].addmm(a, b)) if bias else a @ b

    return Workload(
        inputs,
        # Matrix instructions may truncate their sums, and the reference is itself an f32 sum.
        [Result(exact, bfloat16, 2**-8, 8 * sum_tolerance(k) * k**-0.5)],
        expression,
        flops=2 * m * n * k,
    )


def softmax_weights(q: Array, k: Array, causal: bool) -> Array:
    weights = np.exp(q.astype(np.float32) @ k.astype(np.float32).T * q.shape[1] ** -0.5)
    if causal:
        weights = np.tril(weights)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def attention(random: Generator, heads: int, tokens: int, size: int, causal: bool) -> Workload:
    # The heads take turns at three sets of queries and keys, which makes the reference quick.
    turns = np.arange(heads) % 3
    q = (2 * gaussian(random, (3, tokens, size))).astype(np.float16)  # so that few keys count
    k = gaussian(random, (3, tokens, size), np.float16)
    v = random.uniform(-1, 1, (heads, tokens, size)).astype(np.float16)
    weights = [softmax_weights(q[turn], k[turn], causal) for turn in range(3)]
    exact = np.stack([weights[turn] @ v[h].astype(np.float32) for h, turn in enumerate(turns)])

    def expression(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=causal)[0]

    pairs = tokens * (tokens + 1) // 2 if causal else tokens * tokens
    return Workload(
        [q[turns], k[turns], v],
        [Result(exact, np.float16, absolute=2**-10)],
        expression,
        flops=4 * heads * pairs * size,
    )


def make(name: str) -> Workload:
    if not (found := SIZED.fullmatch(name)):
        return commands.make_workload(name)
    maker = product if found[1] == "product" else attention
    x, y, z = map(int, found.group(2, 3, 4))
    return maker(np.random.default_rng(0), x, y, z, bool(found[5]))


def text_of(name: str) -> str:
    if not (found := SIZED.fullmatch(name)):
        return program_of(name).read_text()
    writer = programs.product if found[1] == "product" else programs.attention
    x, y, z = map(int, found.group(2, 3, 4))
    return writer(x, y, z, bool(found[5]))
