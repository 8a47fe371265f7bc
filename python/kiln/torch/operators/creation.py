"""Operators that make a tensor from numbers, random ones included."""

import torch

import kiln
from kiln import Tensor
from kiln.torch.dtypes import Value, convert, held_type, typed, wide_type, widen
from kiln.torch.errors import UnsupportedError
from kiln.torch.lowering import Site, lowers
from kiln.torch.operators.axes import aten
from kiln.torch.operators.elementwise import float_power

EMPTY = (aten.empty.memory_format, aten.empty_strided.default, aten.empty_permuted.default)

lowers(*EMPTY, aten.new_empty_strided, aten._efficientzerotensor)(lambda at: 0)
lowers(aten.full.default, aten.full_like)(lambda at, size, value: value)
lowers(aten.scalar_tensor)(lambda at, value: value)
lowers(aten._local_scalar_dense)(lambda at, x: kiln.reshape(x, []))


@lowers(aten.arange.start_step)
def _range(at: Site, start: Value, end: Value, step: Value) -> Value:
    if not at.dtype.is_floating_point and any(typed(x).type.is_float for x in (start, step)):
        start, step = convert(start, torch.int64), convert(step, torch.int64)
    if any(typed(x).type.is_float for x in (start, step)):
        start, step = convert(start, torch.float64), convert(step, torch.float64)
        return kiln.generic(at.shape, lambda i: start + step * kiln.cast(i, kiln.f64))
    return kiln.generic(at.shape, lambda i: start + step * i)


def _evenly(at: Site, first: Value, last: Value) -> Tensor:
    """The second half is counted back from the end, which is then exact."""
    (count,), (first, last) = (
        at.shape,
        (kiln.cast(convert(x, at.dtype), kiln.f64) for x in (first, last)),
    )
    step = (last - first) / kiln.cast(kiln.maximum(count - 1, 1), kiln.f64)
    i = kiln.iota(count)
    from_first = first + step * kiln.cast(i, kiln.f64)
    from_last = last - step * kiln.cast(count - 1 - i, kiln.f64)
    result: Tensor = kiln.select(i < kiln.maximum(count // 2, 1), from_first, from_last)
    return result


lowers(aten.linspace)(_evenly)


@lowers(aten.logspace)
def _geometric(at: Site, first: Value, last: Value, count: Value, base: float) -> Value:
    return float_power(typed(base), _evenly(at, first, last))


def _seed(at: Site) -> kiln.Scalar:
    if at.node.kwargs.get("generator") is not None:
        raise UnsupportedError("kiln cannot draw from a given generator")
    if at.lowering.is_nested:
        raise UnsupportedError("kiln draws no random numbers in a branch or a loop")
    return at.lowering.host.seed()


def _uniform(at: Site, of: kiln.DType) -> Tensor:
    return kiln.ops.random_uniform(at.shape, _seed(at), of)


@lowers(aten.randn.default, aten.randn_like.default)
def _normal(at: Site) -> Tensor:
    return kiln.ops.random_normal(at.shape, _seed(at), wide_type(held_type(at.dtype)))


lowers(aten.rand.default, aten.rand_like.default)(lambda at: _uniform(at, held_type(at.dtype)))
lowers(aten.bernoulli.default)(lambda at, p: _uniform(at, widen(p).type) < widen(p))
lowers(aten.bernoulli.p)(lambda at, x, p: _uniform(at, kiln.f32) < convert(p, torch.float32))


@lowers(aten.uniform.default)
def _between(at: Site, x: Tensor, low: float, high: float) -> Value:
    return low + (high - low) * widen(_uniform(at, x.type))


@lowers(aten.normal_functional.default)
def _around(at: Site, x: Tensor, mean: float, deviation: float) -> Value:
    return mean + deviation * _normal(at)


@lowers(aten.randint.low)
def _integer(at: Site, low: Value, high: Value) -> Value:
    return low + kiln.ops.random_bits(at.shape, _seed(at)) % (high - low)


lowers(aten.randint_like.low_dtype)(lambda at, x, low, high: _integer(at, low, high))
lowers(aten.randint_like.default)(lambda at, x, high: _integer(at, 0, high))
lowers(aten.randint.default)(lambda at, high: _integer(at, 0, high))
