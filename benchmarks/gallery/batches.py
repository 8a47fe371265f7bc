"""The gallery's programs over batches: layers that a frontend reshapes, and many small matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from ml_dtypes import bfloat16

from benchmarks.gallery.program import Input, program
from benchmarks.kernels.suite import Tensor


def weights(*shape: int) -> Input:
    return Input(shape, within=(-0.1, 0.1))


# ---- Layers ----


@program(Input((12, 100, 192), dynamic=(0, 1)), weights(768, 192), (768,), weights(192, 768))
def batched_mlp(x: Tensor, up: Tensor, bias: Tensor, down: Tensor) -> Any:
    return x + F.linear(F.gelu(F.linear(F.layer_norm(x, [192]), up, bias)), down)


@program((8, 196, 128), weights(196, 196), (196,))
def mix_tokens(x: Tensor, mixing: Tensor, bias: Tensor) -> Any:
    return x + F.linear(x.mT, mixing, bias).mT


@program((6, 128, 256), weights(768, 256), (768,))
def project_heads(x: Tensor, w: Tensor, bias: Tensor) -> Any:
    return F.linear(x, w, bias).view(6, 128, 3, 4, 64).permute(2, 0, 3, 1, 4).contiguous()


@program((16, 4, 64, 32), (16, 4, 64, 32), (16, 4, 64, 32), (4, 64, 64), weights(128, 128))
def attend_and_project(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, w: Tensor) -> Any:
    heads = (q @ k.mT * 0.18 + bias).softmax(-1) @ v
    return F.linear(heads.transpose(1, 2).flatten(2), w)


@program((4, 96, 28, 28), weights(96, 1, 7, 7), weights(384, 96), weights(96, 384))
def convnext_block(x: Tensor, window: Tensor, up: Tensor, down: Tensor) -> Any:
    y = F.layer_norm(F.conv2d(x, window, padding=3, groups=96).permute(0, 2, 3, 1), [96])
    return x + F.linear(F.gelu(F.linear(y, up)), down).permute(0, 3, 1, 2)


@program((4, 56, 56, 48), weights(96, 192))
def merge_patches(x: Tensor, w: Tensor) -> Any:
    corners = [x[:, i::2, j::2] for i in (0, 1) for j in (0, 1)]
    return F.linear(F.layer_norm(torch.cat(corners, -1), [192]), w)


@program((16, 200, 64), weights(29, 64), (29,))
def letter_scores(x: Tensor, w: Tensor, bias: Tensor) -> Any:
    return F.linear(x, w, bias).log_softmax(-1).transpose(0, 1).contiguous()


@program((8, 64, 40, 40), weights(36, 64, 1, 1), (36,))
def box_head(x: Tensor, w: Tensor, bias: Tensor) -> Any:
    return F.conv2d(x, w, bias).sigmoid().permute(0, 2, 3, 1).reshape(8, -1, 4)


@program((32, 32, 96), (32, 180, 96))
def late_interaction(queries: Tensor, passages: Tensor) -> Any:
    return (queries @ passages.mT).amax(2).sum(1)


@program((8, 300, 256), weights(256, 1, 4), (256,))
def causal_filter(x: Tensor, taps: Tensor, bias: Tensor) -> Any:
    return F.silu(F.conv1d(x.mT, taps, bias, padding=3, groups=256)[..., :300]).mT.contiguous()


@program((16, 1024, 64), weights(128, 64), (128,))
def pool_points(x: Tensor, w: Tensor, bias: Tensor) -> Any:
    return F.linear(x, w, bias).relu().amax(1)


@program(Input((8, 256, 1024), bfloat16))
def gated_halves(x: Tensor) -> Any:
    return F.glu(x.float().view(-1, 1024)).view(8, 256, 4, 128).softmax(-1).bfloat16()


# ---- Small matrices and short records ----


@program((50_000, 4, 4), (50_000, 4, 4))
def chain_transforms(parents: Tensor, children: Tensor) -> Any:
    return parents @ children


@program((80_000, 3, 3), (80_000, 3))
def splat_covariance(rotation: Tensor, scale: Tensor) -> Any:
    stretched = rotation * scale[:, None]
    return stretched @ stretched.mT


@program(Input((12_000, 6, 6), np.float64), Input((6, 6), np.float64))
def predict_covariance(covariance: Tensor, step: Tensor) -> Any:
    return step @ covariance @ step.T + 0.01 * torch.eye(6, dtype=torch.float64)


@program((60_000, 4), Input((60_000, 4), np.int64, (0, 64)), (64, 3, 4), (60_000, 4))
def skin_vertices(shares: Tensor, bones: Tensor, poses: Tensor, points: Tensor) -> Any:
    return ((shares[..., None, None] * poses[bones]).sum(1) * points[:, None]).sum(-1)


@program((600_000, 3))
def bounding_box(points: Tensor) -> Any:
    return points.amin(0), points.amax(0), points.mean(0)


@program(Input((720, 1280, 3), np.uint8, (0, 256)))
def shrink_image(image: Tensor) -> Any:
    return (image.view(180, 4, 320, 4, 3).sum((1, 3)) >> 4).to(torch.uint8)


@program((100_000, 7), (7, 7))
def quadratic_form(x: Tensor, precision: Tensor) -> Any:
    return torch.exp(-0.05 * ((x @ precision) * x).sum(1).abs())


@program((40_000, 16, 3), (40_000, 16))
def shade_harmonics(coefficients: Tensor, basis: Tensor) -> Any:
    return ((coefficients * basis[..., None]).sum(1) + 0.5).clamp(min=0)
