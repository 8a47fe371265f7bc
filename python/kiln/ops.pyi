# Written by python/write_stubs.py, from the extension. Do not edit.
"""The operators of neural networks. See docs/builder.md."""

from collections.abc import Callable, Sequence
from typing import overload

import kiln


def concat(parts: Sequence[kiln.Tensor], axis: int) -> kiln.Tensor:
    """Joins tensors along an axis."""

def flip(x: kiln.Tensor, axis: int) -> kiln.Tensor:
    """Reverses an axis."""

def unsqueeze(x: kiln.Tensor, axes: Sequence[int]) -> kiln.Tensor:
    """Adds axes of size 1, counted in the result."""

def squeeze(x: kiln.Tensor, axes: Sequence[int]) -> kiln.Tensor:
    """Drops axes of size 1."""

def pad(x: kiln.Tensor, before: Sequence[kiln.Size], after: Sequence[kiln.Size], value: kiln.Operand = 0) -> kiln.Tensor:
    """
    Adds elements before and after each axis. A negative number removes some.
    """

def pad_border(x: kiln.Tensor, before: Sequence[kiln.Size], after: Sequence[kiln.Size], border: str) -> kiln.Tensor:
    """
    `pad` with the tensor's own elements. `border` is 'edge', 'reflect' or 'wrap'.
    """

def convolution(x: kiln.Tensor, weight: kiln.Tensor, strides: Sequence[int] = (), dilations: Sequence[int] = (), before: Sequence[kiln.Size] = (), after: Sequence[kiln.Size] = (), groups: int = 1, bias: kiln.Tensor | None = None) -> kiln.Tensor:
    """`weight` is [filters, channels / groups, taps...]."""

def transposed_convolution(x: kiln.Tensor, weight: kiln.Tensor, strides: Sequence[int] = (), dilations: Sequence[int] = (), before: Sequence[kiln.Size] = (), after: Sequence[kiln.Size] = (), groups: int = 1, bias: kiln.Tensor | None = None) -> kiln.Tensor:
    """
    `weight` is [channels, filters / groups, taps...]. The padding is cut from the result.
    """

def max_pool(x: kiln.Tensor, taps: Sequence[int], strides: Sequence[int] = (), dilations: Sequence[int] = (), before: Sequence[kiln.Size] = (), after: Sequence[kiln.Size] = (), ceil_mode: bool = False) -> kiln.Tensor:
    """The largest element of each window."""

def sum_pool(x: kiln.Tensor, taps: Sequence[int], strides: Sequence[int] = (), dilations: Sequence[int] = (), before: Sequence[kiln.Size] = (), after: Sequence[kiln.Size] = (), ceil_mode: bool = False) -> kiln.Tensor:
    """The sum of each window."""

def average_pool(x: kiln.Tensor, taps: Sequence[int], strides: Sequence[int] = (), dilations: Sequence[int] = (), before: Sequence[kiln.Size] = (), after: Sequence[kiln.Size] = (), ceil_mode: bool = False, counts_padding: bool = False) -> kiln.Tensor:
    """The mean of each window."""

def max_pool_places(x: kiln.Tensor, taps: Sequence[int], strides: Sequence[int] = (), dilations: Sequence[int] = (), before: Sequence[kiln.Size] = (), after: Sequence[kiln.Size] = (), ceil_mode: bool = False) -> list[kiln.Tensor]:
    """
    Where each window has its first maximum: i64 coordinates for each spatial axis.
    """

class Resampling:
    """
    Element i of a resized axis lies at (step * i + offset) / divisor in the original.

    The scale, which only antialiasing needs, is target / source.
    """

    def __init__(self, axis: int, size: kiln.Size, step: kiln.Size = 1, offset: kiln.Size = 0, divisor: kiln.Size = 1, source: kiln.Size = 1, target: kiln.Size = 1) -> None: ...

    @property
    def axis(self) -> int: ...

    @property
    def size(self) -> kiln.Index: ...

    @property
    def step(self) -> kiln.Index: ...

    @property
    def offset(self) -> kiln.Index: ...

    @property
    def divisor(self) -> kiln.Index: ...

    @property
    def source(self) -> kiln.Index: ...

    @property
    def target(self) -> kiln.Index: ...

def align_edges(x: kiln.Tensor, axis: int, size: kiln.Size) -> Resampling:
    """The resampling at which the images' outer edges meet."""

def align_corners(x: kiln.Tensor, axis: int, size: kiln.Size) -> Resampling:
    """The resampling at which the images' first and last elements meet."""

def resize(x: kiln.Tensor, axes: Sequence[Resampling], filter: str = 'linear', cubic_coefficient: float = -0.75, antialias: bool = False, exclude_outside: bool = False) -> kiln.Tensor:
    """`filter` is 'nearest', 'linear' or 'cubic'."""

def interpolate(x: kiln.Tensor, outer: Sequence[kiln.Operand], position: Sequence[kiln.Scalar | kiln.Index], filter: str, place: Callable[[kiln.Scalar, kiln.Index], kiln.Scalar | kiln.Index] | None = None) -> kiln.Scalar:
    """
    An image's value between its elements, for use in a lambda.

    `outer` subscripts the first axes, and `position` has a float for each other one. place(coordinate, size) may move a tap.
    """

def moments(x: kiln.Tensor, axes: Sequence[int]) -> tuple[kiln.Tensor, kiln.Tensor]:
    """The mean and the population's variance. `axes` stay, with size 1."""

def batch_norm(x: kiln.Tensor, mean: kiln.Tensor, variance: kiln.Tensor, weight: kiln.Tensor, bias: kiln.Tensor, epsilon: float = 1e-05) -> kiln.Tensor:
    """
    (x - mean) / sqrt(variance + epsilon) * weight + bias, with one of each for a channel.
    """

def group_norm(x: kiln.Tensor, groups: kiln.Size, weight: kiln.Tensor, bias: kiln.Tensor, epsilon: float = 1e-05) -> kiln.Tensor:
    """`batch_norm`, with the moments of each image's groups of channels."""

def rotary_embedding(x: kiln.Tensor, cos: kiln.Tensor, sin: kiln.Tensor, interleaved: bool = False) -> kiln.Tensor:
    """
    Turns pairs of the last axis: i and i + pairs or, if interleaved, 2i and 2i + 1.
    """

def rnn(x: kiln.Tensor, input_weight: kiln.Tensor, hidden_weight: kiln.Tensor, input_bias: kiln.Tensor | None = None, hidden_bias: kiln.Tensor | None = None, hidden: kiln.Tensor | None = None, lengths: kiln.Tensor | None = None, reverse: bool = False, gate: Callable[[kiln.Scalar], kiln.Scalar] | None = None, candidate: Callable[[kiln.Scalar], kiln.Scalar] | None = None) -> tuple[kiln.Tensor, kiln.Tensor]:
    """
    One direction of a layer over [steps, batch, inputs]. Gives the outputs and the last state.
    """

def gru(x: kiln.Tensor, input_weight: kiln.Tensor, hidden_weight: kiln.Tensor, input_bias: kiln.Tensor | None = None, hidden_bias: kiln.Tensor | None = None, hidden: kiln.Tensor | None = None, lengths: kiln.Tensor | None = None, reverse: bool = False, gate: Callable[[kiln.Scalar], kiln.Scalar] | None = None, candidate: Callable[[kiln.Scalar], kiln.Scalar] | None = None, resets_product: bool = False) -> tuple[kiln.Tensor, kiln.Tensor]:
    """As `rnn`. The gates are update, reset and candidate."""

def lstm(x: kiln.Tensor, input_weight: kiln.Tensor, hidden_weight: kiln.Tensor, input_bias: kiln.Tensor | None = None, hidden_bias: kiln.Tensor | None = None, hidden: kiln.Tensor | None = None, lengths: kiln.Tensor | None = None, reverse: bool = False, gate: Callable[[kiln.Scalar], kiln.Scalar] | None = None, candidate: Callable[[kiln.Scalar], kiln.Scalar] | None = None, cell: kiln.Tensor | None = None, peepholes: kiln.Tensor | None = None, couples_gates: bool = False, output: Callable[[kiln.Scalar], kiln.Scalar] | None = None) -> tuple[kiln.Tensor, kiln.Tensor, kiln.Tensor]:
    """
    As `rnn`, and gives the last cell too. The gates are input, output, forget and candidate.
    """

def quantize(x: kiln.Tensor, scale: kiln.Tensor, zero_point: kiln.Tensor | None = None, unsigned: bool = False, axis: int = 1, block: int = 0, bits: int = 8) -> kiln.Tensor:
    """x / scale + zero_point, rounded to even and saturated."""

@overload
def dequantize(integers: kiln.Tensor, scale: kiln.Tensor, zero_point: kiln.Tensor | None = None, unsigned: bool = False, axis: int = 1, block: int = 0) -> kiln.Tensor:
    """(integers - zero_point) * scale"""

@overload
def dequantize(matrix: BlockMatrix) -> kiln.Tensor:
    """The same for a matrix in blocks, in f32."""

class Offset:
    """An operand of an integer product: integers - zero_point."""

    def __init__(self, integers: kiln.Tensor, zero_point: kiln.Tensor | None = None, unsigned: bool = False) -> None: ...

def integer_matmul(a: Offset, b: Offset) -> kiln.Tensor:
    """`matmul` of 8-bit integers, in i32."""

def integer_convolution(x: Offset, weight: Offset, strides: Sequence[int] = (), dilations: Sequence[int] = (), before: Sequence[kiln.Size] = (), after: Sequence[kiln.Size] = (), groups: int = 1, bias: kiln.Tensor | None = None) -> kiln.Tensor:
    """`convolution` of 8-bit integers, in i32."""

def pack_bits(numbers: kiln.Tensor, bits: int) -> kiln.Tensor:
    """
    Packs numbers of 1, 2, 4 or 8 bits along the last axis, the first in the lowest bits.
    """

def unpack_bits(bytes: kiln.Tensor, bits: int, count: kiln.Size, unsigned: bool) -> kiln.Tensor:
    """The reverse of `pack_bits`. Each number is an i8."""

def random_bits(shape: Sequence[kiln.Size], seed: kiln.Operand) -> kiln.Tensor:
    """Random i64s, which depend only on their position and the i64 `seed`."""

def random_uniform(shape: Sequence[kiln.Size], seed: kiln.Operand, type: kiln.DType = kiln.f32) -> kiln.Tensor:
    """Random numbers in [0, 1)."""

def random_normal(shape: Sequence[kiln.Size], seed: kiln.Operand, type: kiln.DType = kiln.f32) -> kiln.Tensor:
    """Random numbers of mean 0 and variance 1."""

def fft(complex: kiln.Tensor, axis: int, inverse: bool = False) -> kiln.Tensor:
    """
    A complex tensor has a last axis of size 2, and `axis` counts the others.
    """

def real_fft(real: kiln.Tensor, axis: int) -> kiln.Tensor:
    """The first n // 2 + 1 frequencies."""

def inverse_real_fft(complex: kiln.Tensor, axis: int, length: int) -> kiln.Tensor:
    """The reverse of `real_fft`."""

def positions_of(builder: kiln.Builder, mask: kiln.Tensor) -> kiln.Tensor:
    """The i64 positions at which the i1 vector is true."""

def nonzero(builder: kiln.Builder, x: kiln.Tensor) -> kiln.Tensor:
    """The i64 subscripts of the elements that are not zero: [rank, count]."""

def unique_rows(builder: kiln.Builder, rows: kiln.Tensor, sorted: bool = True) -> tuple[kiln.Tensor, kiln.Tensor, kiln.Tensor]:
    """
    Where each distinct row first occurs, which of them each row is, and their counts.
    """

def non_max_suppression(builder: kiln.Builder, boxes: kiln.Tensor, scores: kiln.Tensor, most: kiln.Size, overlap: kiln.Operand) -> kiln.Tensor:
    """
    Each class's best boxes that overlap no better one, as i64 rows of (batch, class, box).
    """

class BlockMatrix:
    """integers * product(scale) - product(minimum), in blocks."""

    def __init__(self, integers: kiln.Tensor, scale: Sequence[kiln.Tensor], minimum: Sequence[kiln.Tensor] = ()) -> None: ...

def decode_blocks(bytes: kiln.Tensor, format: str) -> BlockMatrix:
    """The matrix that GGUF stores as these rows of bytes, such as 'q4_k'."""

def quantize_blocks(x: kiln.Tensor, length: int = 32) -> BlockMatrix:
    """Rounds each run along the last axis to bytes, with one scale."""

def block_linear(x: kiln.Tensor, matrix: BlockMatrix, experts: kiln.Tensor | None = None) -> kiln.Tensor:
    """
    x * transposed matrix, with x rounded to bytes. With `experts`, each row picks a matrix.
    """

class Pages:
    """Keys or values: [pages, groups, page size, depth], and scales for i8."""

    def __init__(self, elements: kiln.Tensor, scales: kiln.Tensor | None = None) -> None: ...

    @property
    def elements(self) -> kiln.Tensor:
        """The keys or the values."""

    @property
    def scales(self) -> kiln.Tensor | None:
        """For each head of each token, if the elements are i8."""

class Sequences:
    """The new tokens, the whole length and the pages of each sequence."""

    def __init__(self, counts: kiln.Tensor, lengths: kiln.Tensor, pages: kiln.Tensor) -> None: ...

def positions_in(sequences: Sequences, tokens: kiln.Size) -> kiln.Tensor:
    """Where each new token stands in its sequence."""

def append(cache: Pages, sequences: Sequences, x: kiln.Tensor) -> Pages:
    """The cache with the new tokens' x in their places."""

def paged_attention(q: kiln.Tensor, keys: Pages, values: Pages, sequences: Sequences, scale: kiln.Operand | None = None, window: int = 0) -> kiln.Tensor:
    """
    Causal attention of q: [tokens, heads, depth], over caches that hold the new tokens.
    """

def sample(logits: kiln.Tensor, top_k: kiln.Size, uniform: kiln.Tensor, temperature: kiln.Operand = 1.0, top_p: kiln.Operand = 1.0) -> kiln.Tensor:
    """
    Draws one of the likeliest tokens for each row, by its number in [0, 1).
    """
