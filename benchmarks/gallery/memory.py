"""The gallery's programs that hold no matrix product."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from ml_dtypes import bfloat16

from benchmarks.gallery.program import Input, program
from benchmarks.kernels.suite import Tensor

POSITIVE = (0.5, 1.5)

# ---- Backward passes and optimizers ----


@program((4096, 1024), (4096, 1024))
def softmax_backward(y: Tensor, grad: Tensor) -> Any:
    return y * (grad - (y * grad).sum(-1, keepdim=True))


@program((4096, 768), (4096, 768), (768,), (4096, 1), (4096, 1))
def layernorm_backward(x: Tensor, grad: Tensor, w: Tensor, mean: Tensor, rstd: Tensor) -> Any:
    unit, scaled = (x - mean) * rstd, grad * w
    along = (scaled * unit).mean(-1, keepdim=True)
    dx = rstd * (scaled - scaled.mean(-1, keepdim=True) - unit * along)
    return dx, (grad * unit).sum(0), grad.sum(0)


@program((2048, 3072), (2048, 3072))
def gelu_bias_backward(x: Tensor, grad: Tensor) -> Any:
    dx = grad * (0.5 + 0.5 * torch.erf(x * 0.70710678) + x * torch.exp(-0.5 * x * x) * 0.39894228)
    return dx, dx.sum(0)


@program((512, 32003), Input((512,), np.int64, (0, 32003)))
def cross_entropy_backward(x: Tensor, targets: Tensor) -> Any:
    return (x.softmax(-1) - (torch.arange(x.shape[1]) == targets[:, None]).float()) / 512


@program((16384, 256), Input((16384,), np.int64, (0, 8000)))
def embedding_backward(grad: Tensor, ids: Tensor) -> Any:
    return torch.zeros(8000, 256).index_put((ids,), grad, accumulate=True)


@program(*[(3_000_001,)] * 3, Input((3_000_001,), within=POSITIVE))
def adam(p: Tensor, grad: Tensor, m: Tensor, v: Tensor) -> Any:
    m, v = 0.9 * m + 0.1 * grad, 0.99 * v + 0.01 * grad * grad
    return p - 1e-3 * m / (v.sqrt() + 1e-8), m, v


# ---- Short rows and interleaved layouts ----


@program((400_000, 10))
def short_softmax(x: Tensor) -> Any:
    return x.softmax(-1)


@program((1_000_000, 3))
def normalize_points(x: Tensor) -> Any:
    return x * (x * x).sum(-1, keepdim=True).rsqrt()


@program(Input((8, 512, 512, 3), np.uint8, (0, 256)), (3,), (3,))
def image_to_planes(x: Tensor, mean: Tensor, scale: Tensor) -> Any:
    return ((x.float() - mean) * scale).permute(0, 3, 1, 2).contiguous()


@program((8, 3, 512, 512))
def planes_to_image(x: Tensor) -> Any:
    return (x * 64 + 128).clamp(0, 255).to(torch.uint8).permute(0, 2, 3, 1).contiguous()


@program((2_000_000, 2), (2_000_000, 2))
def complex_product(a: Tensor, b: Tensor) -> Any:
    real, imaginary = a[:, 0] * b[:, 0] - a[:, 1] * b[:, 1], a[:, 0] * b[:, 1] + a[:, 1] * b[:, 0]
    return torch.stack([real, imaginary], -1)


@program(Input((1024, 32, 128), bfloat16), (1024, 1, 64), (1024, 1, 64))
def rope_pairs(x: Tensor, cos: Tensor, sin: Tensor) -> Any:
    even, odd = x.float()[..., 0::2], x.float()[..., 1::2]
    pairs = torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1)
    return pairs.flatten(-2).bfloat16()


@program((4096, 1024), integer_slack=1)
def quantize_groups(x: Tensor) -> Any:
    groups = x.view(4096, 32, 32)
    scale = groups.abs().amax(-1, keepdim=True) / 127
    return (groups / scale).round().to(torch.int8).view(4096, 1024), scale


# ---- Images ----


@program((32, 64, 28, 28))
def batchnorm_training(x: Tensor) -> Any:
    return F.batch_norm(x, None, None, training=True)


@program((2, 320, 64, 64), (320,), (320,))
def groupnorm_silu(x: Tensor, w: Tensor, b: Tensor) -> Any:
    return F.silu(F.group_norm(x, 32, w, b))


@program((8, 64, 112, 112))
def max_pool(x: Tensor) -> Any:
    return F.max_pool2d(x, 3, 2, 1)


@program((1, 64, 128, 128))
def upsample(x: Tensor) -> Any:
    return F.interpolate(x, scale_factor=2)


@program((4, 21, 256, 256))
def channel_softmax(x: Tensor) -> Any:
    return x.softmax(1)


@program(Input((1502, 1502), np.float64))
def heat_step(x: Tensor) -> Any:
    return 0.25 * (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:])


# ---- Odd, dynamic and cache-resident sizes ----


@program(Input((2, 1_000_003), dynamic=(0, 1)))
def long_softmax(x: Tensor) -> Any:
    return x.softmax(-1)


@program(Input((7, 1000), np.float16, dynamic=(0,)), Input((1000,), np.float16))
def small_rmsnorm(x: Tensor, w: Tensor) -> Any:
    return F.rms_norm(x.float(), (1000,), w.float(), 1e-5).half()


@program((1024, 4096))
def cumulative_sum(x: Tensor) -> Any:
    return x.cumsum(-1)


@program((4096, 500), (4096, 523))
def concatenate(a: Tensor, b: Tensor) -> Any:
    return torch.cat([a, b], 1)


@program((2048, 3), (2048,))
def gravity(position: Tensor, mass: Tensor) -> Any:
    offset = position[None] - position[:, None]
    pull = mass * ((offset * offset).sum(-1) + 0.01).rsqrt() ** 3
    return (offset * pull[..., None]).sum(1)


# ---- Rearrangements ----


@program((16, 3, 224, 224))
def cut_into_patches(x: Tensor) -> Any:
    return x.view(16, 3, 14, 16, 14, 16).permute(0, 2, 4, 3, 5, 1).reshape(16, 196, 768)


@program((4, 64, 96, 96))
def pixel_shuffle(x: Tensor) -> Any:
    return F.pixel_shuffle(x, 2)


@program((8, 56, 56, 96))
def shift_windows(x: Tensor) -> Any:
    shifted = x.roll((-3, -3), (1, 2))
    return shifted.view(8, 8, 7, 8, 7, 96).transpose(2, 3).reshape(512, 49, 96)


@program((16, 3, 256, 256))
def flip_and_reflect(x: Tensor) -> Any:
    return F.pad(x.flip(-1), (4, 4, 4, 4), "reflect")


@program((4, 3, 360, 640))
def resize_bilinear(x: Tensor) -> Any:
    return F.interpolate(x, (224, 400), mode="bilinear")


@program(Input((1024, 32, 128), np.float16), *[Input((1024, 1, 128), np.float16)] * 2)
def rope_halves(x: Tensor, cos: Tensor, sin: Tensor) -> Any:
    turned = torch.cat([-x[..., 64:], x[..., :64]], -1)
    return (x.float() * cos.float() + turned.float() * sin.float()).half()


# ---- Lookups and counts ----


@program((50_000, 64), Input((4096, 20), np.int64, (0, 50_000)), bytes_read=4096 * 20 * 264)
def embedding_bag(table: Tensor, ids: Tensor) -> Any:
    return F.embedding(ids, table).sum(1)


@program(Input((2_000_000,), np.int64, (0, 256)))
def histogram(bins: Tensor) -> Any:
    return torch.zeros(256).index_put((bins,), torch.ones(2_000_000), accumulate=True)


@program((65536, 8))
def route_to_experts(logits: Tensor) -> Any:
    return logits.softmax(-1).amax(-1), logits.argmax(-1)


@program(*[Input((2048, 2048), np.int32, (0, 4))] * 2)
def count_agreement(a: Tensor, b: Tensor) -> Any:
    return ((a == b) & (a > 0)).sum(1)


# ---- Statistics, losses and formulas ----


@program((100_000, 37))
def column_statistics(x: Tensor) -> Any:
    mean = x.mean(0)
    return mean, ((x - mean) ** 2).mean(0), x.amin(0), x.amax(0)


@program((512, 8000), (512, 8000))
def distillation_loss(student: Tensor, teacher: Tensor) -> Any:
    wanted = (teacher / 2).log_softmax(-1)
    return (wanted.exp() * (wanted - (student / 2).log_softmax(-1))).sum(-1)


@program(*[Input((1_000_000,), np.float64, POSITIVE)] * 3)
def option_prices(spot: Tensor, strike: Tensor, years: Tensor) -> Any:
    spread = 0.3 * years.sqrt()
    upper = ((spot / strike).log() + 0.065 * years) / spread
    paid = strike * (-0.02 * years).exp() * (1 + torch.erf((upper - spread) * 0.5**0.5))
    return 0.5 * (spot * (1 + torch.erf(upper * 0.5**0.5)) - paid)


@program(Input((1500, 4), within=POSITIVE), Input((1500, 4), within=POSITIVE))
def box_overlaps(a: Tensor, b: Tensor) -> Any:
    """A box is a corner and a size."""
    low = torch.maximum(a[:, None, :2], b[:, :2])
    high = torch.minimum((a[:, :2] + a[:, 2:])[:, None], b[:, :2] + b[:, 2:])
    sides = (high - low).clamp(min=0)
    common = sides[..., 0] * sides[..., 1]
    return common / ((a[:, 2] * a[:, 3])[:, None] + b[:, 2] * b[:, 3] - common)
