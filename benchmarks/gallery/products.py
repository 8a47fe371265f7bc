"""The gallery's programs that are built on matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from ml_dtypes import bfloat16

from benchmarks.gallery.program import Input, program
from benchmarks.kernels.suite import Tensor

SMALL = (-0.05, 0.05)  # weights that keep the sums near 1

# ---- Backward passes ----


@program((512, 768), (1024, 768), (512, 1024))
def linear_backward(x: Tensor, w: Tensor, grad: Tensor) -> Any:
    return grad @ w, grad.T @ x, grad.sum(0)


@program(*[(12, 256, 64)] * 4)
def attention_backward(q: Tensor, k: Tensor, v: Tensor, grad: Tensor) -> Any:
    p = (q @ k.mT / 8).softmax(-1)
    dp = grad @ v.mT
    ds = p * (dp - (p * dp).sum(-1, keepdim=True)) / 8
    return ds @ k, ds.mT @ q, p.mT @ grad


@program((8, 32, 28, 28), (8, 64, 28, 28), flops=2 * 8 * 28 * 28 * 64 * 32 * 9)
def conv_filter_backward(x: Tensor, grad: Tensor) -> Any:
    return F.conv2d(x.transpose(0, 1), grad.transpose(0, 1), padding=1).transpose(0, 1)


# ---- Layers ----


@program((256, 1024), (1024, 1024), (16, 1024), (1024, 16))
def lora(x: Tensor, w: Tensor, down: Tensor, up: Tensor) -> Any:
    return F.linear(x, w) + 0.5 * F.linear(F.linear(x, down), up)


@program(
    Input((37, 576), dynamic=(0,)),
    *[Input((1536, 576), within=SMALL)] * 2,
    Input((576, 1536), within=SMALL),
)
def gated_mlp(x: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Any:
    return x + F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)


@program(Input((8, 4096), bfloat16), Input((4096, 4096), bfloat16))
def batch_decode_bf16(x: Tensor, w: Tensor) -> Any:
    return F.linear(x, w)


@program(Input((384, 768), np.float16), Input((768, 768), np.float16), Input((768,), np.float16))
def linear_f16(x: Tensor, w: Tensor, b: Tensor) -> Any:
    return F.linear(x, w, b)


@program(
    Input((200, 1024), np.int8, (-128, 128)), Input((1024, 1024), np.int8, (-128, 128)), (1024,)
)
def linear_i8(x: Tensor, w: Tensor, scales: Tensor) -> Any:
    return torch._int_mm(x, w.T) * scales


@program(
    (2, 1024), (16, 1024, 1024), Input((2,), np.int64, (0, 16)), bytes_read=2 * 1024 * 1025 * 4
)
def chosen_experts(x: Tensor, w: Tensor, ids: Tensor) -> Any:
    return torch.einsum("tk,tnk->tn", x, w[ids])


# ---- Plain products ----


@program((64, 48, 40), (48, 40, 56), (56, 72))
def tensor_train(a: Tensor, b: Tensor, c: Tensor) -> Any:
    return torch.einsum("aij,ijk,kb->ab", a, b, c)


@program((300, 64), (64, 32, 64), (300, 64))
def bilinear(x: Tensor, w: Tensor, y: Tensor) -> Any:
    return (torch.einsum("bi,ioj->boj", x, w) * y[:, None]).sum(-1)


@program((2048, 12, 12), (2048, 12, 12))
def small_batched(a: Tensor, b: Tensor) -> Any:
    return a @ b


@program(Input((500, 300), np.float64), Input((300, 700), np.float64))
def matmul_f64(a: Tensor, b: Tensor) -> Any:
    return a @ b


@program((20000, 48))
def covariance(x: Tensor) -> Any:
    centred = x - x.mean(0)
    return centred.T @ centred / 19999


@program((4000, 96), (250, 96))
def nearest_distance(points: Tensor, centres: Tensor) -> Any:
    squares = points.square().sum(1, keepdim=True) + centres.square().sum(1)
    return (squares - 2 * points @ centres.T).amin(1)


# ---- Convolutions ----


@program((4, 96, 56, 56), (96, 1, 3, 3), (96,))
def conv_depthwise(x: Tensor, w: Tensor, b: Tensor) -> Any:
    return F.conv2d(x, w, b, padding=1, groups=96).clamp(0, 6)


@program((2, 3, 224, 224), (64, 3, 7, 7))
def conv_stem(x: Tensor, w: Tensor) -> Any:
    return F.conv2d(x, w, stride=2, padding=3).relu()


@program((4, 128, 28, 28), (256, 128, 3, 3))
def conv_strided(x: Tensor, w: Tensor) -> Any:
    return F.conv2d(x, w, stride=2, padding=1)


@program((4, 256, 28, 28), (128, 256, 1, 1), (4, 128, 28, 28))
def conv_pointwise(x: Tensor, w: Tensor, skip: Tensor) -> Any:
    return (F.conv2d(x, w) + skip).relu()


@program((1, 80, 3000), Input((384, 80, 3), within=SMALL), (384,))
def conv_audio(x: Tensor, w: Tensor, b: Tensor) -> Any:
    return F.gelu(F.conv1d(x, w, b, padding=1))


@program((4, 128, 28, 28), (128, 16, 3, 3))
def conv_grouped(x: Tensor, w: Tensor) -> Any:
    return F.conv2d(x, w, padding=1, groups=8)


@program(Input((1, 32, 65, 97), dynamic=(2, 3)), (32, 32, 3, 3))
def conv_dilated(x: Tensor, w: Tensor) -> Any:
    return F.conv2d(x, w, padding=2, dilation=2)


@program((2, 64, 32, 32), (64, 32, 4, 4))
def conv_transposed(x: Tensor, w: Tensor) -> Any:
    return F.conv_transpose2d(x, w, stride=2, padding=1)


@program((1, 16, 16, 32, 32), (32, 16, 3, 3, 3))
def conv_volume(x: Tensor, w: Tensor) -> Any:
    return F.conv3d(x, w, padding=1)


@program(Input((4, 64, 28, 28), bfloat16), Input((128, 64, 3, 3), bfloat16))
def conv_bf16(x: Tensor, w: Tensor) -> Any:
    return F.conv2d(x, w, padding=1)


@program((4, 3, 224, 224), (192, 3, 16, 16))
def conv_patches(x: Tensor, w: Tensor) -> Any:
    return F.conv2d(x, w, stride=16).flatten(2).mT.contiguous()


# ---- Attention ----


@program(*[(64, 3, 49, 32)] * 3, (3, 49, 49), flops=4 * 192 * 49 * 49 * 32)
def attention_small(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Any:
    return F.scaled_dot_product_attention(q, k, v, bias)


@program(*[(1, 8, 1024, 64)] * 3, flops=4 * 8 * 1024 * 128 * 64)
def attention_window(q: Tensor, k: Tensor, v: Tensor) -> Any:
    behind = torch.arange(1024)[:, None] - torch.arange(1024)
    return F.scaled_dot_product_attention(q, k, v, (behind >= 0) & (behind < 128))


@program((4, 32, 1, 128), *[Input((4, 8, 1000, 128), dynamic=(2,))] * 2, flops=4 * 128 * 1000 * 128)
def attention_grouped(q: Tensor, k: Tensor, v: Tensor) -> Any:
    return F.scaled_dot_product_attention(q, k, v, enable_gqa=True)


@program((4, 197, 3, 6, 64), flops=4 * 24 * 197 * 197 * 64)
def attention_patches(qkv: Tensor) -> Any:
    q, k, v = qkv.permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(4, 197, 384)
