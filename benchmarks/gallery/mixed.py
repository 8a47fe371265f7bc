"""The gallery's programs from signal processing, simulation, training and serving."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from ml_dtypes import bfloat16

from benchmarks.gallery.program import Input, program
from benchmarks.kernels.suite import Tensor

# ---- Training ----


@program(*[Input((2048, 2048), bfloat16)] * 2, Input((2048,), bfloat16))
def rmsnorm_backward(x: Tensor, grad: Tensor, w: Tensor) -> Any:
    rstd = ((x.float() ** 2).mean(-1, keepdim=True) + 1e-5).rsqrt()
    unit, scaled = x.float() * rstd, grad.float() * w.float()
    dx = rstd * (scaled - unit * (scaled * unit).mean(-1, keepdim=True))
    return dx.bfloat16(), (grad.float() * unit).sum(0)


@program(*[Input((512, 5504), bfloat16)] * 3)
def swiglu_backward(gate: Tensor, up: Tensor, grad: Tensor) -> Any:
    x, share = gate.float(), gate.float().sigmoid()
    slope = share * (1 + x * (1 - share))
    return (grad.float() * up.float() * slope).bfloat16(), (grad.float() * x * share).bfloat16()


@program((32, 28, 28, 96), (32, 28, 28, 96), (96,))
def batchnorm_backward(unit: Tensor, grad: Tensor, scale: Tensor) -> Any:
    """The channels are last."""
    return scale * (grad - grad.mean((0, 1, 2)) - unit * (grad * unit).mean((0, 1, 2)))


@program((1024, 1024), (4096, 333), (77777,))
def clip_gradients(a: Tensor, b: Tensor, c: Tensor) -> Any:
    scale = ((a * a).sum() + (b * b).sum() + (c * c).sum()).rsqrt().clamp(max=1)
    return a * scale, b * scale, c * scale


@program((20_000, 91), Input((20_000, 91), np.bool_, (0, 2)))
def focal_loss(logits: Tensor, present: Tensor) -> Any:
    right = torch.where(present, logits, -logits).sigmoid()
    return (-((1 - right) ** 2) * right.log()).mean()


# ---- Serving ----


@program((12, 197, 197), Input((197,), np.bool_, (0.8, 2)))
def masked_softmax(scores: Tensor, keep: Tensor) -> Any:
    return (scores * 0.125).masked_fill(~keep, -1e9).softmax(-1)


@program((64, 1024), (64, 256))
def lstm_cell(gates: Tensor, cell: Tensor) -> Any:
    take, keep, new, show = gates.chunk(4, 1)
    cell = keep.sigmoid() * cell + take.sigmoid() * new.tanh()
    return show.sigmoid() * cell.tanh(), cell


@program(Input((4096, 1024), np.uint8, (0, 256)), Input((4096, 32), np.float16))
def unpack_nibbles(packed: Tensor, scales: Tensor) -> Any:
    codes = torch.stack([packed & 15, packed >> 4], -1).view(4096, 32, 64)
    return ((codes.float() - 8) * scales.float()[..., None]).half().view(4096, 2048)


@program(Input((32, 128, 384), dynamic=(1,)), Input((32, 128), np.int64, (0, 2), dynamic=(1,)))
def pool_sentences(tokens: Tensor, mask: Tensor) -> Any:
    mean = (tokens * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
    return F.normalize(mean)


@program((8, 50257), Input((8, 50257), within=(0.01, 0.99)))
def sample_tokens(logits: Tensor, noise: Tensor) -> Any:
    return (logits / 0.8 - (-noise.log()).log()).argmax(-1)


@program(Input((4, 512, 16, 64), np.float16))
def swap_heads(x: Tensor) -> Any:
    return x.permute(0, 2, 3, 1).contiguous()


@program((1, 3, 80, 80, 85))
def decode_detections(x: Tensor) -> Any:
    odds = x.sigmoid()
    boxes = torch.cat([odds[..., :2] * 2 - 0.5, (odds[..., 2:4] * 2) ** 2], -1)
    return boxes, (odds[..., 5:] * odds[..., 4:5]).amax(-1)


# ---- Signals, images and simulations ----


@program(Input((1_000_000, 2), np.int16, (-30000, 30000)))
def mix_down(stereo: Tensor) -> Any:
    mono = stereo.float().mean(-1) / 32768
    return mono[1:] - 0.97 * mono[:-1]


@program((3000, 257, 2))
def log_spectrum(bins: Tensor) -> Any:
    return ((bins * bins).sum(-1) + 1e-6).log().T.contiguous()


@program((1080, 1920))
def edge_strength(x: Tensor) -> Any:
    down, across = x[:-2] + 2 * x[1:-1] + x[2:], x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]
    return ((down[:, 2:] - down[:, :-2]) ** 2 + (across[2:] - across[:-2]) ** 2).sqrt()


@program((16, 128, 56, 56))
def average_pools(x: Tensor) -> Any:
    return F.avg_pool2d(x, 2), x.mean((2, 3))


@program(Input((1024, 1024), np.int32, (0, 256)))
def integral_image(x: Tensor) -> Any:
    return x.cumsum(0).cumsum(1)


@program(Input((1024, 1024), np.uint8, (0, 2)))
def game_of_life(alive: Tensor) -> Any:
    column = alive + alive.roll(1, 0) + alive.roll(-1, 0)
    around = column + column.roll(1, 1) + column.roll(-1, 1)
    return (around == 3) | ((around == 4) & (alive == 1))


@program((300_000, 3, 3), (300_000, 3))
def rotate_and_cross(turns: Tensor, points: Tensor) -> Any:
    return torch.linalg.cross((turns * points[:, None]).sum(-1), points)


@program((50_000, 8), (32, 8))
def nearest_centre(points: Tensor, centres: Tensor) -> Any:
    return ((points[:, None] - centres) ** 2).sum(-1).amin(-1)


@program((200_000, 7), Input((200_000, 7), np.int64, (0, 200_000)), (200_000,))
def sparse_product(values: Tensor, columns: Tensor, x: Tensor) -> Any:
    return (values * x[columns]).sum(-1)
