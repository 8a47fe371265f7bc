"""The workloads that are built on a matrix product."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from ml_dtypes import bfloat16
from numpy.random import Generator

from benchmarks.kernels.suite import (
    Array,
    Product,
    Result,
    Tensor,
    Workload,
    gaussian,
    wide,
    workload,
)

PLAIN, FUSED, QUANTIZED = "matmul", "fused matmul", "quantized matvec"
CONVOLUTION = "convolution"


def sum_tolerance(terms: int) -> float:
    """For an f32 sum, in any order, of that many products of standard normal numbers."""
    return 1e-6 * terms


def product_result(a: Array, b: Array) -> Result:
    return Result(wide(a) @ wide(b), np.float32, 1e-6, sum_tolerance(a.shape[-1]))


def matmul(a: Array, b: Array, result: Result, *forms: Callable[..., Tensor]) -> Workload:
    flops = 2 * result.exact.size * a.shape[-1]
    return Workload([a, b], [result], forms[0], forms[1:], product=Product, flops=flops)


def matmul_in_f32(a: Array, b: Array) -> Workload:
    return matmul(a, b, product_result(a, b), torch.mm, lambda a, b, c: torch.mm(a, b, out=c))


@workload(PLAIN)
def matmul_f32(random: Generator) -> Workload:
    return matmul_in_f32(*gaussian(random, (2, 1024, 1024)))


@workload(PLAIN)
def matmul_odd(random: Generator) -> Workload:
    return matmul_in_f32(gaussian(random, (1023, 769)), gaussian(random, (769, 517)))


@workload(PLAIN)
def matmul_bf16(random: Generator) -> Workload:
    a, b = gaussian(random, (2, 1024, 1024), bfloat16)
    work = matmul(a, b, product_result(a, b), lambda a, b: a.float() @ b.float())
    work.on_gpu = [torch.mm]
    return work


@workload(PLAIN)
def matmul_i8(random: Generator) -> Workload:
    a, b = random.integers(-128, 128, (2, 1024, 1024), np.int8)
    work = matmul(
        a,
        b,
        Result(wide(a) @ wide(b), np.int32),
        lambda a, b: torch._int_mm(a, b),
        lambda a, b, c: c.copy_(a.float() @ b.float()),  # exact, as no sum can pass 2^24
    )
    work.must_be_right = True  # without VNNI, the fast instruction saturates
    return work


def times_rows(x: Array, rows: int, weights: Callable[[slice], Array]) -> Array:
    """x times the transposed weights, which are too many to widen all at once."""
    blocks = (weights(slice(first, first + 1024)) for first in range(0, rows, 1024))
    return np.concatenate([wide(x) @ block.T for block in blocks], axis=1)


@workload(FUSED)
def matvec_bf16(random: Generator) -> Workload:
    x, w = gaussian(random, (1, 4096), bfloat16), gaussian(random, (14336, 4096), bfloat16)
    exact = times_rows(x, len(w), lambda rows: wide(w[rows]))
    return Workload(
        [x, w],
        [Result(exact, bfloat16, 2**-8, sum_tolerance(4096))],
        lambda x, w: F.linear(x, w),
        [lambda x, w, y: torch.mv(w, x[0], out=y[0])[None]],
        product=lambda x, w: Product(x, w.T),
        flops=2 * w.size,
    )


@workload(FUSED)
def linear_gelu(random: Generator) -> Workload:
    x, b = gaussian(random, (512, 768)), gaussian(random, (3072,))
    w = gaussian(random, (3072, 768)) / 32  # so that the sums fall where GELU bends
    y = wide(x) @ wide(w).T + b
    exact = y * (1 + np.vectorize(math.erf)(y / math.sqrt(2))) / 2
    return Workload(
        [x, w, b],
        [Result(exact, np.float32, 1e-5, sum_tolerance(768) / 32)],
        lambda x, w, b: F.gelu(F.linear(x, w, b)),
        [lambda x, w, b, y: torch.ops.aten.gelu_(torch.addmm(b, x, w.T, out=y))],
        product=lambda x, w, b: Product(x, w.T, bias=b[None], gelu=True),
        flops=2 * len(x) * w.size,
    )


@workload(FUSED)
def llama_scores(random: Generator) -> Workload:
    q, k = gaussian(random, (32, 1024, 128)), gaussian(random, (32, 128, 1024))
    mask, root = gaussian(random, (1, 1, 1024, 1024)), 11.3137083
    exact = wide(q) @ wide(k) / root + mask[0]
    return Workload(
        [q, k, mask],
        [Result(exact, np.float32, 1e-6, sum_tolerance(128) / root)],
        lambda q, k, mask: q @ k / root + mask[0],
        [
            lambda q, k, mask, y: torch.baddbmm(mask[0], q, k, alpha=1 / root, out=y),
            lambda q, k, mask, y: torch.add(mask[0], torch.bmm(q, k, out=y), alpha=1 / root, out=y),
        ],
        product=lambda q, k, mask: Product(q, k, scale=1 / root, addend=mask[0]),
        flops=2 * exact.size * 128,
    )


@workload(CONVOLUTION)
def conv3x3(random: Generator) -> Workload:
    x, w = gaussian(random, (8, 64, 56, 56)), gaussian(random, (64, 64, 3, 3))
    framed = np.pad(wide(x), [(0, 0), (0, 0), (1, 1), (1, 1)])
    exact = sum(
        np.einsum("nchw,kc->nkhw", framed[..., r : r + 56, s : s + 56], w[..., r, s], optimize=True)
        for r, s in np.ndindex(3, 3)
    )

    def channels_last(x: Tensor, w: Tensor, y: Tensor) -> Tensor:
        turned = x.contiguous(memory_format=torch.channels_last)
        return torch.clamp_min(F.conv2d(turned, w, padding=1), 0, out=y)

    return Workload(
        [x, w],
        [Result(np.maximum(exact, 0), np.float32, 1e-6, sum_tolerance(576))],
        lambda x, w: F.relu(F.conv2d(x, w, padding=1)),
        [lambda x, w, y: F.conv2d(x, w, padding=1).relu_(), channels_last],
        flops=2 * x.size * 576,
    )


def quantized(inputs: list[Array], weights: Callable[[slice], Array]) -> Workload:
    """No peer reads these layouts as they are, so the memory's bandwidth is the only yardstick."""
    x = inputs[0]
    exact = times_rows(x, len(inputs[1]), weights)
    result = Result(exact, np.float32, 1e-6, sum_tolerance(x.size))
    return Workload(inputs, [result], None, flops=2 * exact.size * x.size)


@workload(QUANTIZED)
def matvec_i8(random: Generator) -> Workload:
    x, steps = gaussian(random, (1, 8192)), random.integers(-128, 128, (14336, 8192), np.int8)
    scales = random.uniform(0.005, 0.015, 14336).astype(np.float32)
    return quantized([x, steps, scales], lambda rows: wide(steps[rows]) * scales[rows, None])


def matvec_i4(random: Generator, group: int) -> Workload:
    x, pairs = gaussian(random, (1, 8192)), random.integers(-128, 128, (28672, 4096), np.int8)
    scales = random.uniform(0.1, 0.2, (28672, 8192 // group)).astype(np.float16)

    def weights(rows: slice) -> Array:
        bits = np.stack([pairs[rows] & 15, pairs[rows] >> 4 & 15], axis=2)
        groups = (bits - 8).reshape(len(bits), -1, group) * wide(scales[rows, :, None])
        return np.asarray(groups.reshape(len(bits), -1))

    return quantized([x, pairs, scales], weights)


@workload(QUANTIZED)
def matvec_i4_g32(random: Generator) -> Workload:
    return matvec_i4(random, 32)


@workload(QUANTIZED)
def matvec_i4_g128(random: Generator) -> Workload:
    return matvec_i4(random, 128)
