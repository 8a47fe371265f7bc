"""The gallery's programs that chain unlike steps, or give several results."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from ml_dtypes import bfloat16

from benchmarks.gallery.program import Input, program
from benchmarks.kernels.suite import Tensor


@program(*[Input((2, 1024, 1152), bfloat16)] * 2, (2, 3, 1152))
def modulated_norm(x: Tensor, update: Tensor, controls: Tensor) -> Any:
    gate, scale, shift = controls.chunk(3, 1)
    total = x.float() + gate * update.float()
    return total.bfloat16(), (F.layer_norm(total, (1152,)) * (1 + scale) + shift).bfloat16()


@program((30_000, 256), (512, 256), Input((8, 512), np.int64, (0, 30_000)), bytes_read=4608 * 1024)
def embed_and_norm(words: Tensor, places: Tensor, ids: Tensor) -> Any:
    return F.layer_norm(words[ids] + places, (256,))


@program(Input((777, 3000), np.float16, dynamic=(0,)), integer_slack=1)
def quantize_tokens(x: Tensor) -> Any:
    low, high = x.float().amin(-1, keepdim=True), x.float().amax(-1, keepdim=True)
    return ((x.float() - low) * (255 / (high - low))).round().to(torch.uint8), low, high


@program((1024, 2000), Input((1024,), np.int64, (0, 2000)))
def policy_terms(logits: Tensor, actions: Tensor) -> Any:
    logs = logits.log_softmax(-1)
    return logs.gather(1, actions[:, None]), -(logs.exp() * logs).sum(-1)


@program((512, 512))
def balance_matrix(costs: Tensor) -> Any:
    plan = (-costs).exp()
    for _ in range(3):
        plan = plan / plan.sum(1, keepdim=True)
        plan = plan / plan.sum(0)
    return plan


@program((4, 32, 128, 128), (4, 32, 64, 64))
def merge_skip(fine: Tensor, coarse: Tensor) -> Any:
    return torch.cat([fine, F.interpolate(coarse, scale_factor=2)], 1).relu()


@program((16, 64, 56, 56), (16, 64, 28, 28))
def max_pool_backward(x: Tensor, grad: Tensor) -> Any:
    windows = x.view(16, 64, 28, 2, 28, 2)
    is_peak = windows == windows.amax((3, 5), keepdim=True)
    return torch.where(is_peak, grad[:, :, :, None, :, None], 0).view(16, 64, 56, 56)


@program((8, 3, 255, 255))
def total_variation(x: Tensor) -> Any:
    return x.diff(dim=2).abs().mean((1, 2, 3)) + x.diff(dim=3).abs().mean((1, 2, 3))


@program(Input((8192, 96), within=(0, 0.2)), (8192, 96, 3))
def render_rays(opacity: Tensor, colour: Tensor) -> Any:
    weight = opacity * (1 - opacity).cumprod(-1)
    return (weight[..., None] * colour).sum(1)


@program((250_000, 4), (250_000, 4))
def quaternion_product(p: Tensor, q: Tensor) -> Any:
    real = p[:, :1] * q[:, :1] - (p[:, 1:] * q[:, 1:]).sum(-1, keepdim=True)
    turn = p[:, :1] * q[:, 1:] + q[:, :1] * p[:, 1:] + torch.linalg.cross(p[:, 1:], q[:, 1:])
    return torch.cat([real, turn], -1)


@program((512, 2, 512), (512, 2, 512), (512,))
def butterflies(real: Tensor, imaginary: Tensor, angle: Tensor) -> Any:
    turned = real[:, 1] * angle.cos() - imaginary[:, 1] * angle.sin()
    return torch.stack([real[:, 0] + turned, real[:, 0] - turned], 1)


@program((2048, 1024), (2048,), (1024,))
def factored_moments(grad: Tensor, rows: Tensor, columns: Tensor) -> Any:
    rows, columns = rows**2 + (grad**2).mean(1), columns**2 + (grad**2).mean(0)
    return grad * (rows[:, None] * columns / rows.mean()).rsqrt(), rows, columns


@program((1000,), (300,))
def time_embedding(steps: Tensor, rates: Tensor) -> Any:
    angles = steps[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], -1)


@program((4096, 64), Input((4096, 2), np.int64, (0, 64)), (4096, 2, 256))
def combine_experts(scores: Tensor, chosen: Tensor, outputs: Tensor) -> Any:
    return (scores.gather(1, chosen).softmax(-1)[..., None] * outputs).sum(1)
