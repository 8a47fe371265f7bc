# mypy: ignore-errors
# ruff: noqa: N803 (Triton's constants are in capitals)
"""Triton's side of machine_code.py. Each kernel is written as its tutorials teach, for speed."""

import triton
import triton.language as tl


@triton.jit
def product(a, b, y, SIZE: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows = tl.program_id(0) * M + tl.arange(0, M)
    columns = tl.program_id(1) * N + tl.arange(0, N)
    steps = tl.arange(0, K)
    left = a + rows[:, None] * SIZE + steps[None, :]
    right = b + steps[:, None] * SIZE + columns[None, :]
    sums = tl.zeros((M, N), tl.float32)
    for _ in range(SIZE // K):
        sums = tl.dot(tl.load(left), tl.load(right), sums)
        left += K
        right += K * SIZE
    tl.store(y + rows[:, None] * SIZE + columns[None, :], sums.to(tl.bfloat16))


@triton.jit
def product_by_tma(a, b, y, SIZE: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    row = tl.program_id(0) * M
    column = tl.program_id(1) * N
    sums = tl.zeros((M, N), tl.float32)
    for step in range(0, SIZE, K):
        sums = tl.dot(a.load([row, step]), b.load([step, column]), sums)
    y.store([row, column], sums.to(tl.bfloat16))


@triton.jit
def take_keys(queries, keys, values, highest, total, sums, D: tl.constexpr):
    scale: tl.constexpr = 1.4426950408889634 / D**0.5
    dots = tl.dot(queries, keys.T)
    top = tl.maximum(highest, tl.max(dots, 1) * scale)
    weights = tl.math.exp2(dots * scale - top[:, None])
    decay = tl.math.exp2(highest - top)
    sums = tl.dot(weights.to(tl.float16), values, sums * decay[:, None])
    return top, total * decay + tl.sum(weights, 1), sums


@triton.jit
def attention(q, k, v, y, SIZE: tl.constexpr, D: tl.constexpr, M: tl.constexpr, N: tl.constexpr):
    head = tl.program_id(1) * SIZE
    own = (head + tl.program_id(0) * M + tl.arange(0, M))[:, None] * D + tl.arange(0, D)[None, :]
    block = (head + tl.arange(0, N))[:, None] * D + tl.arange(0, D)[None, :]
    queries = tl.load(q + own)
    highest = tl.full((M,), -float("inf"), tl.float32)
    total = tl.zeros((M,), tl.float32)
    sums = tl.zeros((M, D), tl.float32)
    for key in range(0, SIZE, N):
        keys, values = tl.load(k + block + key * D), tl.load(v + block + key * D)
        highest, total, sums = take_keys(queries, keys, values, highest, total, sums, D)
    tl.store(y + own, (sums / total[:, None]).to(tl.float16))


@triton.jit
def attention_by_tma(
    q, k, v, y, SIZE: tl.constexpr, D: tl.constexpr, M: tl.constexpr, N: tl.constexpr
):
    head = tl.program_id(1) * SIZE
    row = head + tl.program_id(0) * M
    queries = q.load([row, 0])
    highest = tl.full((M,), -float("inf"), tl.float32)
    total = tl.zeros((M,), tl.float32)
    sums = tl.zeros((M, D), tl.float32)
    for key in range(0, SIZE, N):
        keys, values = k.load([head + key, 0]), v.load([head + key, 0])
        highest, total, sums = take_keys(queries, keys, values, highest, total, sums, D)
    y.store([row, 0], (sums / total[:, None]).to(tl.float16))


@triton.jit
def softmax(x, y, SIZE: tl.constexpr):
    at = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    row = tl.load(x + at)
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(y + at, weights / tl.sum(weights, 0))


@triton.jit
def rms_norm(x, w, y, SIZE: tl.constexpr):
    at = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    row = tl.load(x + at).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row, 0) / SIZE + 1e-6)
    tl.store(y + at, (row * scale * tl.load(w + tl.arange(0, SIZE))).to(tl.bfloat16))
