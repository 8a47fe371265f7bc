"""The race's workloads. Each is a function here or beside this file, and one in workloads/."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from ml_dtypes import bfloat16, float8_e4m3fnuz
from numpy.random import Generator
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Tensor = Any  # a torch.Tensor

IGNORED = -100  # the target of a row that a loss leaves out


@dataclass
class Result:
    """A result's exact value, its type, and how far a correct one may be from that value."""

    exact: Array
    dtype: DTypeLike
    relative: float = 0
    absolute: float = 0

    def count_wrong(self, got: Array) -> int:
        if got.shape != self.exact.shape or got.dtype != self.dtype:
            return self.exact.size
        error = np.abs(got.astype(np.float64) - self.exact)
        is_close = error <= self.absolute + self.relative * np.abs(self.exact)  # a NaN is not
        return self.exact.size - int(np.count_nonzero(is_close))


@dataclass
class Product:
    """`a @ b`, then each of the other steps in turn. The operands may be transposed views."""

    a: Array
    b: Array
    bias: Array | None = None
    gelu: bool = False
    scale: float = 1
    addend: Array | None = None


@dataclass
class Workload:
    inputs: Sequence[Array]
    results: Sequence[Result]
    # The PyTorch expression, for eager mode and for torch.compile. With none, neither they nor
    # IREE race.
    expression: Callable[..., Any] | None
    # Other ways to get the results in eager mode. They take the inputs, then buffers to fill.
    in_place: Sequence[Callable[..., Any]] = ()
    # The input bytes that no algorithm can avoid reading, if that is not all of them.
    bytes_read: int | None = None
    # How many of the first input's elements are read with no neighbour, as by a gather.
    lone_elements: int = 0
    # From the inputs to what oneDNN is to compute.
    product: Callable[..., Product] | None = None
    # Two for each multiply-add of a matrix product.
    flops: int = 0
    # Whether a peer's variant is left out if its result is wrong.
    must_be_right: bool = False
    # The program, if it is not a file in workloads/.
    text: str | None = None
    # Eager forms that are quicker on a GPU, though they may round the result further.
    on_gpu: Sequence[Callable[..., Any]] = ()
    # Or a file for each contender that reads one, with a function named "main".
    files: dict[str, Path] = field(default_factory=dict)
    # Whether it is a whole network, whose products are not counted.
    is_model: bool = False

    @property
    def least_bytes(self) -> int:
        read = self.bytes_read or sum(array.nbytes for array in self.inputs)
        return read + sum(r.exact.size * np.dtype(r.dtype).itemsize for r in self.results)


Maker = Callable[[Generator], Workload]
WORKLOADS: dict[str, Maker] = {}
GROUPS: dict[str, str] = {}  # by workload; each group has a table and a mean of its own
MEMORY = "memory-bound"


def workload(group: str) -> Callable[[Maker], Maker]:
    def register(make: Maker) -> Maker:
        WORKLOADS[make.__name__] = make
        GROUPS[make.__name__] = group
        return make

    return register


def program_of(name: str) -> Path:
    return Path(__file__).parents[1] / "workloads" / f"{name}.mlir"


def gaussian(random: Generator, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
    return random.standard_normal(shape, np.float32).astype(dtype, copy=False)


def wide(array: Array) -> Array:
    return array.astype(np.float64)


def log_sum_exp(x: Array) -> Array:
    """Along the rows. In float64, these inputs are far from overflowing."""
    return np.asarray(np.log(np.exp(wide(x)).sum(axis=1, keepdims=True)))


def loss_inputs(random: Generator) -> tuple[Array, Array, Array]:
    """Scores, targets of which one in 20 is ignored, and the rows that count."""
    targets = random.integers(8192, size=4096)
    targets[random.choice(4096, 4096 // 20, replace=False)] = IGNORED
    return gaussian(random, (4096, 8192)), targets, np.nonzero(targets != IGNORED)[0]


@workload(MEMORY)
def nll_loss(random: Generator) -> Workload:
    x, targets, rows = loss_inputs(random)
    x -= 10
    return Workload(
        [x, targets],
        [Result(np.asarray(wide(x[rows, targets[rows]]).sum() / -4096), np.float32, 2e-5)],
        lambda x, t: F.nll_loss(x, t, reduction="sum") / 4096,
        bytes_read=targets.nbytes + 4096 * x.itemsize,
        lone_elements=4096,
    )


@workload(MEMORY)
def cross_entropy(random: Generator) -> Workload:
    x, targets, rows = loss_inputs(random)
    losses = log_sum_exp(x)[rows, 0] - x[rows, targets[rows]]
    return Workload(
        [x, targets],
        [Result(np.asarray(losses.mean()), np.float32, 2e-5)],
        lambda x, t: F.cross_entropy(x, t),
    )


@workload(MEMORY)
def rmsnorm_fp8(random: Generator) -> Workload:
    shape = (4, 8, 32, 4096)
    residual, update = gaussian(random, shape, bfloat16), gaussian(random, shape)
    weights = gaussian(random, (4096,), bfloat16)
    scale, step = np.array(0.7, np.float32), np.array(0.025, np.float32)
    x = wide(residual) + wide(update) * scale
    y = x * (np.square(x).mean(axis=3, keepdims=True) + 1e-5) ** -0.5 * wide(weights)

    def expression(r: Tensor, u: Tensor, s: Tensor, w: Tensor, d: Tensor) -> Any:
        x = r.float() + u * s
        y = F.rms_norm(x, (4096,), w.float(), 1e-5)
        return x, y, (y / d).clamp(-240, 240).to(torch.float8_e4m3fnuz)

    def in_place(r: Tensor, u: Tensor, s: Tensor, w: Tensor, d: Tensor, *out: Tensor) -> Any:
        x = out[0].copy_(r).addcmul_(u, s)
        y = F.rms_norm(x, (4096,), w.float(), 1e-5)
        return x, y, out[2].copy_((y / d).clamp_(-240, 240))

    return Workload(
        [residual, update, scale, weights, step],
        [
            Result(x, np.float32, absolute=2e-6),
            Result(y, np.float32, 1e-5, 4e-6),
            # The type has 3 bits of fraction, and its subnormals are 2^-10 apart.
            Result((y / step).clip(-240, 240), float8_e4m3fnuz, 2**-4, 2**-10),
        ],
        expression,
        [in_place],
    )


@workload(MEMORY)
def gather_softmax(random: Generator) -> Workload:
    # The probabilities are subnormal in f16. A narrow range keeps each above 40 steps of 2^-24,
    # so that rounding it changes its logarithm by less than 1/80.
    x = random.uniform(-0.8, 0.8, (4, 16, 128256)).astype(np.float16)
    lengths = np.array([9, 16, 2, 0])
    last = x[range(4), lengths - 1]
    return Workload(
        [x, lengths],
        [Result(wide(last) - log_sum_exp(last), np.float16, absolute=0.02)],
        lambda x, n: x[torch.arange(4), n - 1].float().softmax(-1).half().log(),
        bytes_read=last.nbytes + lengths.nbytes,
    )


@workload(MEMORY)
def softmax(random: Generator) -> Workload:
    x = 2 * gaussian(random, (4096, 1024))
    return Workload(
        [x],
        [Result(np.exp(wide(x) - log_sum_exp(x)), np.float32, 2e-5)],
        lambda x: x.softmax(-1),
        [lambda x, y: torch.softmax(x, -1, out=y)],
    )


@workload(MEMORY)
def layernorm(random: Generator) -> Workload:
    x = 1 + gaussian(random, (4096, 768))
    weights, biases = gaussian(random, (2, 768))
    mean, variance = wide(x).mean(axis=1, keepdims=True), wide(x).var(axis=1, keepdims=True)
    return Workload(
        [x, weights, biases],
        [Result((x - mean) / np.sqrt(variance + 1e-5) * weights + biases, np.float32, 1e-5, 2e-5)],
        lambda x, w, b: F.layer_norm(x, (768,), w, b),
    )


@workload(MEMORY)
def swiglu(random: Generator) -> Workload:
    gate, up = gaussian(random, (2, 512, 11008), bfloat16)
    exact = wide(up) * wide(gate) * (1 + np.tanh(wide(gate) / 2)) / 2
    return Workload(
        [gate, up],
        [Result(exact, bfloat16, 2 * 2**-8)],  # the activation is rounded, then the product
        lambda gate, up: F.silu(gate) * up,
        [lambda gate, up, y: torch.ops.aten.silu.out(gate, out=y).mul_(up)],
    )


@workload(MEMORY)
def column_sum(random: Generator) -> Workload:
    x = gaussian(random, (4096, 4096))
    return Workload(
        [x],
        [Result(wide(x).sum(axis=0), np.float32, absolute=2e-3)],
        lambda x: x.sum(0),
        [lambda x, y: torch.sum(x, 0, out=y)],
    )


@workload(MEMORY)
def transpose(random: Generator) -> Workload:
    x = gaussian(random, (4096, 4096))
    return Workload(
        [x],
        [Result(wide(x).T, np.float32)],
        lambda x: x.T.contiguous(),
        [lambda x, y: y.copy_(x.T)],
    )


@workload(MEMORY)
def argmax(random: Generator) -> Workload:
    x = gaussian(random, (32, 128256))
    return Workload(
        [x],
        [Result(x.argmax(axis=1), np.int64)],
        lambda x: x.argmax(1),
        [lambda x, y: torch.argmax(x, 1, out=y)],
    )
