"""The gallery's programs that are whole steps of a network, a solver or a codec."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from ml_dtypes import bfloat16

from benchmarks.gallery.program import Input, program
from benchmarks.kernels.suite import Tensor

# ---- Networks ----


@program((16, 240, 28, 28), Input((20, 240), within=(-0.1, 0.1)), (240, 20))
def squeeze_and_excite(x: Tensor, squeeze: Tensor, excite: Tensor) -> Any:
    gates = torch.sigmoid(F.linear(F.silu(F.linear(x.mean((2, 3)), squeeze)), excite))
    return x * gates[:, :, None, None]


@program((48, 256), (48, 256), *[Input((768, 256), within=(-0.1, 0.1))] * 2)
def gru_step(x: Tensor, state: Tensor, from_input: Tensor, from_state: Tensor) -> Any:
    given, kept = F.linear(x, from_input).chunk(3, 1), F.linear(state, from_state).chunk(3, 1)
    reset, update = torch.sigmoid(given[0] + kept[0]), torch.sigmoid(given[1] + kept[1])
    return (1 - update) * torch.tanh(given[2] + reset * kept[2]) + update * state


@program((16, 3072, 16), Input((3072, 16), within=(-2, 0)), (2, 16, 3072), (2, 16, 16))
def state_space_step(state: Tensor, decay: Tensor, token: Tensor, gates: Tensor) -> Any:
    step = F.softplus(token[0])[..., None]
    state = state * torch.exp(step * decay) + step * token[1, ..., None] * gates[0, :, None]
    return state, (state * gates[1, :, None]).sum(-1)


@program(*[(8, 2048, 32)] * 3)
def linear_attention(q: Tensor, k: Tensor, v: Tensor) -> Any:
    q, k = F.elu(q) + 1, F.elu(k) + 1
    return q @ (k.mT @ v) / (q * k.sum(1, keepdim=True)).sum(-1, keepdim=True)


@program((1024, 27, 48))
def feature_interactions(x: Tensor) -> Any:
    return (x @ x.mT).tril(-1)


@program((512, 128), (512, 128))
def contrastive_loss(images: Tensor, texts: Tensor) -> Any:
    images, texts = F.normalize(images), F.normalize(texts)
    logits = 10 * images @ texts.T
    return (logits.logsumexp(0) + logits.logsumexp(1) - 20 * (images * texts).sum(1)).mean()


@program((65536, 3), (32, 3), (32, 32), (4, 32))
def narrow_network(points: Tensor, first: Tensor, second: Tensor, third: Tensor) -> Any:
    return F.linear(F.linear(F.linear(points, first).relu(), second).relu(), third)


@program(Input((8, 28, 28, 384), bfloat16), (384,), (384,))
def response_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Any:
    energy = x.float().square().sum((1, 2), keepdim=True).sqrt()
    return (gain * x.float() * (energy / energy.mean(-1, keepdim=True)) + bias + x).bfloat16()


@program((1024, 1152), (1024, 1152), (1024, 1))
def weight_norm_backward(gradient: Tensor, direction: Tensor, length: Tensor) -> Any:
    norm = direction.square().sum(1, keepdim=True).sqrt()
    along = (gradient * direction).sum(1, keepdim=True) / norm
    return length / norm * (gradient - direction * along / norm), along


@program(
    Input((6, 5, 192, 192), dynamic=(0,)), Input((6, 192, 192), np.int64, (0, 5), dynamic=(0,))
)
def dice_loss(logits: Tensor, labels: Tensor) -> Any:
    shares, truth = logits.softmax(1), labels[:, None] == torch.arange(5)[:, None, None]
    return 1 - 2 * (shares * truth).sum((2, 3)) / (shares + truth).sum((2, 3))


@program(Input((330, 1000, 5), dynamic=(0, 1)))
def standardize_series(x: Tensor) -> Any:
    centred = x - x.mean(1, keepdim=True)
    return centred * torch.rsqrt(centred.square().mean(1, keepdim=True) + 1e-5)


# ---- Solvers ----


@program(*[Input((400_000,), np.float64, (0, 1))] * 4)
def conjugate_gradient_step(x: Tensor, residual: Tensor, direction: Tensor, image: Tensor) -> Any:
    before = residual.square().sum()
    step = before / (direction * image).sum()
    residual = residual - step * image
    return x + step * direction, residual, residual + residual.square().sum() / before * direction


@program(*[(100, 100, 100)] * 3)
def wave_step(now: Tensor, before: Tensor, speed: Tensor) -> Any:
    x, inner = F.pad(now, [1] * 6), slice(1, -1)
    planes = x[2:, inner, inner] + x[:-2, inner, inner] + x[inner, 2:, inner] + x[inner, :-2, inner]
    around = planes + x[inner, inner, 2:] + x[inner, inner, :-2]
    return 2 * now - before + speed * (around - 6 * now)


@program(Input((400, 400, 9), within=(0.5, 1)), (2, 9), (9,))
def lattice_collision(cells: Tensor, directions: Tensor, weights: Tensor) -> Any:
    density = cells.sum(-1, keepdim=True)
    u = (cells * directions[0]).sum(-1, keepdim=True) / density
    v = (cells * directions[1]).sum(-1, keepdim=True) / density
    along = u * directions[0] + v * directions[1]
    settled = density * weights * (1 + 3 * along + 4.5 * along * along - 1.5 * (u * u + v * v))
    return cells + 0.6 * (settled - cells)


@program((256, 75), (75, 75), (256, 75))
def viterbi_step(scores: Tensor, transitions: Tensor, emissions: Tensor) -> Any:
    best, previous = (scores[:, :, None] + transitions).max(1)
    return best + emissions, previous


# ---- Codecs and signals ----


@program((1024, 1024), (8, 8))
def block_transform(image: Tensor, basis: Tensor) -> Any:
    return basis @ image.view(128, 8, 128, 8).transpose(1, 2) @ basis.T


@program((3, 720, 1280))
def haar_wavelet(x: Tensor) -> Any:
    sums, differences = x[..., ::2] + x[..., 1::2], x[..., ::2] - x[..., 1::2]
    rows = [sums[:, ::2], sums[:, 1::2], differences[:, ::2], differences[:, 1::2]]
    return torch.stack([rows[0] + rows[1], rows[0] - rows[1], rows[2] + rows[3], rows[2] - rows[3]])


@program(*[Input((1088, 1920), np.uint8, (0, 256))] * 2)
def block_differences(frame: Tensor, reference: Tensor) -> Any:
    return (frame.int() - reference.int()).abs().view(68, 16, 120, 16).sum((1, 3))


@program(Input((50_000, 96), np.int8, (-128, 128)), Input((96,), np.int8, (-128, 128)))
def search_codes(codes: Tensor, query: Tensor) -> Any:
    return (codes.int() - query.int()).square().sum(1).argmin()


@program((4, 1, 160_000), (1, 1, 63))
def filter_signal(x: Tensor, taps: Tensor) -> Any:
    return F.conv1d(x, taps)
