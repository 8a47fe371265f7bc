"""The gallery's programs on integers, f64 and small floats, and on awkward shapes."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from ml_dtypes import bfloat16

from benchmarks.gallery.program import Input, program
from benchmarks.kernels.suite import Tensor

# ---- Integers and flags ----


@program(
    Input((1024, 4096), np.int32, (-30000, 30000)),
    Input((4096,), within=(0, 0.01)),
    integer_slack=1,
)
def requantize(sums: Tensor, scales: Tensor) -> Any:
    return (sums.float() * scales).round().clamp(-128, 127).to(torch.int8)


@program(*[Input((720, 1280, 4), np.uint8, (0, 256))] * 2)
def blend_pixels(top: Tensor, bottom: Tensor) -> Any:
    alpha = top[..., 3:].int()
    return ((top.int() * alpha + bottom.int() * (255 - alpha) + 128) >> 8).to(torch.uint8)


@program(Input((1_000_000,), np.int64, (0, 1 << 30)))
def hash_keys(keys: Tensor) -> Any:
    mixed = keys * 0x2545F491
    return (mixed ^ (mixed >> 29)) & 0xFFFFF


@program(Input((64, 2048), np.int64, (0, 5), dynamic=(0, 1)))
def position_ids(tokens: Tensor) -> Any:
    return (tokens != 0).long().cumsum(1) * (tokens != 0)


@program((2048, 2048))
def pack_signs(x: Tensor) -> Any:
    bits = (x > 0).int().view(2048, 256, 8) << torch.arange(8, dtype=torch.int32)
    return bits.sum(-1).to(torch.uint8)


@program(Input((4096,), np.int64, (0, 1000)))
def smooth_labels(targets: Tensor) -> Any:
    return (targets[:, None] == torch.arange(1000)).float() * 0.9 + 1e-4


# ---- f64 ----


@program(Input((128, 128, 128), np.float64))
def laplacian(x: Tensor) -> Any:
    inner = slice(1, -1)
    planes = x[2:, inner, inner] + x[:-2, inner, inner] + x[inner, 2:, inner] + x[inner, :-2, inner]
    return planes + x[inner, inner, 2:] + x[inner, inner, :-2] - 6 * x[inner, inner, inner]


@program(Input((3001, 499), np.float64))
def log_sum_exp_columns(x: Tensor) -> Any:
    return x.logsumexp(0)


@program(*[Input((500_000,), np.float64, (-1.5, 1.5))] * 2)
def to_cartesian(latitude: Tensor, longitude: Tensor) -> Any:
    ring = latitude.cos()
    return torch.stack([ring * longitude.cos(), ring * longitude.sin(), latitude.sin()], -1)


@program(Input((600, 4000), np.float64, (0.99, 1.01)))
def compound_returns(growth: Tensor) -> Any:
    return growth.cumprod(0)


# ---- Small floats ----


@program(Input((8192, 40, 24), bfloat16), Input((24,), bfloat16))
def head_norm(x: Tensor, w: Tensor) -> Any:
    return F.layer_norm(x.float(), (24,), w.float()).bfloat16()


@program(Input((1024, 1024), bfloat16))
def block_scales(x: Tensor) -> Any:
    return x.float().view(8, 128, 8, 128).abs().amax((1, 3))


@program(Input((2, 8, 1024, 128), np.float16))
def repeat_heads(x: Tensor) -> Any:
    return x[:, :, None].expand(2, 8, 4, 1024, 128).reshape(2, 32, 1024, 128)


@program(Input((333, 2, 1531), np.float16, dynamic=(0,)))
def gated_gelu(x: Tensor) -> Any:
    return (F.gelu(x[:, 0].float(), approximate="tanh") * x[:, 1].float()).half()


# ---- Awkward shapes ----


@program((1500, 1500))
def symmetric_part(x: Tensor) -> Any:
    return (x + x.T).tril()


@program((8, 96, 57, 57), (96,))
def channels_to_last(x: Tensor, slope: Tensor) -> Any:
    return F.prelu(x, slope).permute(0, 2, 3, 1).contiguous()


@program((64, 16000))
def frame_energy(samples: Tensor) -> Any:
    return (samples.unfold(1, 400, 160) ** 2).sum(-1)


@program((5, 700_001))
def ensemble_spread(x: Tensor) -> Any:
    return x.mean(0), x.std(0)


@program((16, 1, 96), (16, 96, 1))
def tiny_outer_sum(a: Tensor, b: Tensor) -> Any:
    return (a + b).relu().amax(1)


@program((4, 48, 61, 61))
def instance_norm(x: Tensor) -> Any:
    return F.leaky_relu(F.instance_norm(x))
